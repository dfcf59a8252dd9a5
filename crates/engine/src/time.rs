//! Durations as templates write them and as messages show them.

use argosy_core::NodeStatus;
use jiff::{SignedDuration, Timestamp};

/// A whole number of seconds, or a Go duration such as `1m30s`.
pub fn parse(text: &str) -> Result<SignedDuration, String> {
    match text.parse() {
        Ok(seconds) => Ok(SignedDuration::from_secs(seconds)),
        Err(_) => {
            argosy_expr::parse_duration(text).map_err(|error| format!("unable to parse {text} as a duration: {error}"))
        }
    }
}

/// The `deleteDelayDuration` of `podGC`, unless it is unreadable or negative.
pub fn gc_delay(text: &str) -> Option<SignedDuration> {
    parse(text).ok().filter(|delay| !delay.is_negative())
}

/// `start + duration`, or the end of time.
pub fn after(start: Timestamp, duration: SignedDuration) -> Timestamp {
    start.checked_add(duration).unwrap_or(if duration.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn seconds_after(start: Timestamp, seconds: i64) -> Timestamp {
    after(start, SignedDuration::from_secs(seconds))
}

/// How long a node took, in seconds, or has taken by `now`.
pub(crate) fn elapsed(node: &NodeStatus, now: Timestamp) -> i64 {
    let end = node.finished_at.get().unwrap_or(now);
    node.started_at.get().map_or(0, |start| end.as_second() - start.as_second())
}

/// In the two largest units, such as `1 minute 30 seconds`.
pub(crate) fn in_words(duration: SignedDuration) -> String {
    let count = |number: i64, unit: &str| format!("{number} {unit}{}", if number == 1 { "" } else { "s" });
    match duration.as_secs() {
        seconds @ ..60 => count(seconds, "second"),
        seconds @ ..3600 => format!("{} {} seconds", count(seconds / 60, "minute"), seconds % 60),
        seconds @ ..86_400 => format!("{} {} minutes", count(seconds / 3600, "hour"), seconds / 60 % 60),
        seconds => format!("{} {} hours", count(seconds / 86_400, "day"), seconds / 3600 % 24),
    }
}
