//! Reads durations such as `1h30m`, as Go's `time.ParseDuration` does.

use std::time::Duration;

use jiff::SignedDuration;

const SECOND: i64 = 1_000_000_000;

/// The text is Go's, because it reaches the messages of workflows.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DurationError(String);

/// Refuses a negative one.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    parse_signed(text)?.try_into().map_err(|_| DurationError(format!("the duration {text:?} is negative")))
}

/// Reads the value of a flag or a setting, which may be up to a year.
pub fn parse_setting(text: &str) -> Result<Duration, String> {
    let duration = parse(text).ok().filter(|duration| *duration <= Duration::from_hours(366 * 24));
    duration.ok_or_else(|| format!("{text:?} is not a duration such as 30s or 5m"))
}

pub fn parse_signed(text: &str) -> Result<SignedDuration, DurationError> {
    let invalid = || DurationError(format!("time: invalid duration {text:?}"));
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    match rest {
        "" => return Err(invalid()),
        "0" => return Ok(SignedDuration::ZERO),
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
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            "" => return Err(DurationError(format!("time: missing unit in duration {text:?}"))),
            unit => return Err(DurationError(format!("time: unknown unit {unit:?} in duration {text:?}"))),
        };
        let fraction = &fraction[..fraction.len().min(18)];
        let part = fraction.parse::<i128>().unwrap_or(0) * i128::from(unit) / 10_i128.pow(fraction.len() as u32);
        total += i128::from(whole) * i128::from(unit) + part;
        if total > 1 << 63 {
            return Err(invalid());
        }
    }
    let total = if text.starts_with('-') { -total } else { total };
    i64::try_from(total).map(SignedDuration::from_nanos).map_err(|_| invalid())
}

fn take<'a>(rest: &mut &'a str, wanted: fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|next| !wanted(next)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_in_go() {
        assert_eq!(parse_setting("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse_setting("100ms"), Ok(Duration::from_millis(100)));
        assert!(parse_setting("-1s").is_err() && parse_setting("soon").is_err());
    }

    #[test]
    fn units_may_come_in_any_order_and_any_may_have_a_fraction() {
        for (text, milliseconds) in [("0", 0), ("1.5m30s", 120_000), ("30s1m", 90_000), (".5s", 500)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        assert!(["", "5", "1d", "-1s", "PT1H"].into_iter().all(|text| parse(text).is_err()));
    }
}
