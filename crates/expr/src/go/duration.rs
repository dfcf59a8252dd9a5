//! Go's durations, such as `1h30m`.

use jiff::SignedDuration;

use super::quote::quote;
use crate::error::{Error, Result, bail};

pub(crate) const SECOND: i64 = 1_000_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;

/// Go's `time.ParseDuration`.
pub fn parse_duration(text: &str) -> Result<SignedDuration> {
    parse_nanos(text).map(SignedDuration::from_nanos)
}

pub(crate) fn parse_nanos(text: &str) -> Result<i64> {
    let invalid = || Error::new(format!("time: invalid duration {}", quote(text)));
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    match rest {
        "" => return Err(invalid()),
        "0" => return Ok(0),
        _ => {}
    }
    let mut total = 0_i128;
    while !rest.is_empty() {
        let whole = take(&mut rest, |next| next.is_ascii_digit());
        let mut fraction = "";
        if let Some(after) = rest.strip_prefix('.') {
            rest = after;
            fraction = take(&mut rest, |next| next.is_ascii_digit());
        }
        if whole.is_empty() && fraction.is_empty() {
            return Err(invalid());
        }
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().map_err(|_| invalid())? };
        let unit = match take(&mut rest, |next| next != '.' && !next.is_ascii_digit()) {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            "" => bail!("time: missing unit in duration {}", quote(text)),
            unit => bail!("time: unknown unit {} in duration {}", quote(unit), quote(text)),
        };
        let fraction = &fraction[..fraction.len().min(18)];
        let part = fraction.parse::<i128>().unwrap_or(0) * i128::from(unit) / 10_i128.pow(fraction.len() as u32);
        total += i128::from(whole) * i128::from(unit) + part;
        if total > 1 << 63 {
            return Err(invalid());
        }
    }
    i64::try_from(if text.starts_with('-') { -total } else { total }).map_err(|_| invalid())
}

fn take<'a>(rest: &mut &'a str, wanted: fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|next| !wanted(next)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// Go's `Duration.String`.
pub fn format_duration(duration: SignedDuration) -> String {
    let sign = if duration.is_negative() { "-" } else { "" };
    let nanos = duration.as_nanos().abs();
    let (minute, hour) = (i128::from(MINUTE), i128::from(HOUR));
    let seconds = decimal(nanos % minute, 9);
    match nanos {
        0 => "0s".to_owned(),
        1..1_000 => format!("{sign}{nanos}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(nanos, 3)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", decimal(nanos, 6)),
        _ if nanos < minute => format!("{sign}{seconds}s"),
        _ if nanos < hour => format!("{sign}{}m{seconds}s", nanos / minute),
        _ => format!("{sign}{}h{}m{seconds}s", nanos / hour, nanos % hour / minute),
    }
}

fn decimal(scaled: i128, places: usize) -> String {
    let scale = 10_i128.pow(places as u32);
    format!("{}.{:0places$}", scaled / scale, scaled % scale).trim_end_matches('0').trim_end_matches('.').to_owned()
}
