//! Numbers as Go's `strconv` writes and reads them.

/// The `%g` format. No precision means the fewest digits that read back exactly.
pub(crate) fn general(number: f64, precision: Option<usize>) -> String {
    if let Some(name) = special(number) {
        return name.to_owned();
    }
    let precision = precision.map(|digits| digits.max(1));
    let (mantissa, exponent) = scientific_parts(number, precision.map(|digits| digits - 1));
    if exponent < -4 || i64::from(exponent) >= precision.unwrap_or(SHORTEST_EXPONENT_THRESHOLD) as i64 {
        return format!("{}e{exponent:+03}", without_trailing_zeros(&mantissa));
    }
    match precision {
        None => number.to_string(),
        Some(digits) => {
            let decimals = (digits as i64 - 1 - i64::from(exponent)).max(0) as usize;
            without_trailing_zeros(&format!("{number:.decimals$}")).to_owned()
        }
    }
}

const SHORTEST_EXPONENT_THRESHOLD: usize = 6;

/// The `%e` format.
pub(crate) fn scientific(number: f64, decimals: usize) -> String {
    special(number).map(str::to_owned).unwrap_or_else(|| {
        let (mantissa, exponent) = scientific_parts(number, Some(decimals));
        format!("{mantissa}e{exponent:+03}")
    })
}

/// The `%f` format.
pub(crate) fn fixed(number: f64, decimals: usize) -> String {
    special(number).map_or_else(|| format!("{number:.decimals$}"), str::to_owned)
}

/// A finite number as `encoding/json` writes it.
pub(crate) fn json(number: f64) -> String {
    if number == 0.0 || (1e-6..1e21).contains(&number.abs()) {
        return number.to_string();
    }
    let (mantissa, exponent) = scientific_parts(number, None);
    format!("{mantissa}e{exponent:+}")
}

/// `strconv.ParseInt` with base 0: the prefix picks the base, and a leading zero means octal.
pub(crate) fn parse_prefixed_int(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, &unsigned[..]),
    };
    if unsigned.starts_with('_') || digits.ends_with('_') || digits.contains("__") || digits.contains(['+', '-']) {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(&digits.replace('_', ""), radix).ok()?);
    i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
}

fn special(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("+Inf"),
        f64::NEG_INFINITY => Some("-Inf"),
        _ => number.is_nan().then_some("NaN"),
    }
}

fn scientific_parts(number: f64, decimals: Option<usize>) -> (String, i32) {
    let text = decimals.map_or_else(|| format!("{number:e}"), |decimals| format!("{number:.decimals$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}
