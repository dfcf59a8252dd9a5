//! Reads dates and times as people type them, and refuses one that could mean two things.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, ToSpan};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// Which end of a range a date is. That matters for one that names a whole day or month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    /// Its first moment.
    Start,
    /// Its last moment, so that the range includes it.
    End,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub(crate) struct DateError {
    text: String,
    problem: Problem,
}

#[derive(Debug, PartialEq, Eq, displaydoc::Display)]
enum Problem {
    #[displaydoc("is not a date. Write one like 2026-03-01, \"1 Mar 2026 06:30\", yesterday or \"7d ago\"")]
    Unreadable,
    #[displaydoc("needs a year of four digits")]
    NoYear,
    #[displaydoc("is not in the calendar")]
    NoSuchDay,
    #[displaydoc("has a time that no clock shows")]
    NoSuchTime,
    #[displaydoc("has the wrong day of the week: {0} is a {1}")]
    WrongWeekday(Date, String),
    #[displaydoc("is ambiguous. Write {0} or {1}")]
    DayOrMonth(String, String),
    #[displaydoc("is ambiguous, since the clocks show that time twice. Write {0} or {1}")]
    Repeated(String, String),
    #[displaydoc("does not exist, since the clocks skip that time. Write {0} or {1}")]
    Skipped(String, String),
}

/// What is left of a text without its time and zone.
enum Period {
    Day(Date),
    /// By its first day.
    Month(Date),
}

impl From<jiff::Error> for Problem {
    fn from(_: jiff::Error) -> Self {
        Self::NoSuchDay
    }
}

/// The moment that a text names. `zone` is that of a text which names none.
pub(crate) fn parse(text: &str, zone: &TimeZone, now: Timestamp, edge: Edge) -> Result<Timestamp, DateError> {
    moment(text.trim(), zone, now, edge).map_err(|problem| DateError { text: text.to_owned(), problem })
}

/// In RFC 3339 with the zone's offset, which [`parse`] reads back exactly and a shell needs no quotes for.
pub(crate) fn exact(moment: Timestamp, zone: &TimeZone) -> String {
    match zone.to_offset(moment) {
        Offset::UTC => moment.to_string(),
        offset => moment.display_with_offset(offset).to_string(),
    }
}

fn moment(text: &str, zone: &TimeZone, now: Timestamp, edge: Edge) -> Result<Timestamp, Problem> {
    if let Some(moment) = whole(text, zone, now) {
        return Ok(moment);
    }
    let (text, own_zone) = split_zone(text);
    let (text, zone) = (text.to_lowercase(), own_zone.as_ref().unwrap_or(zone));
    let (date, time) = split_time(&text)?;
    let (first, length) = match (period(date, zone.to_datetime(now).date())?, time) {
        (Period::Day(day), Some(time)) => return on_the_clock(day.to_datetime(time), zone),
        (Period::Month(_), Some(_)) => return Err(Problem::Unreadable),
        (Period::Day(day), None) => (day, 1.day()),
        (Period::Month(first), None) => (first, 1.month()),
    };
    let start = |day: Date| day.to_zoned(zone.clone()).map(|start| start.timestamp());
    Ok(match edge {
        Edge::Start => start(first)?,
        Edge::End => start(first.checked_add(length)?)?.checked_sub(SignedDuration::from_nanos(1))?,
    })
}

/// The forms that are one moment as they stand: `now`, Unix seconds, RFC 3339 or 9557, and a time ago.
fn whole(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let lower = text.to_lowercase();
    if lower == "now" {
        return Some(now);
    }
    if text.len() == 10 && is_number(text) {
        // One that is yet to come is far more likely a date and an hour, such as 2026030106.
        return Timestamp::from_second(text.parse().ok()?).ok().filter(|moment| *moment <= now);
    }
    if let Ok(span) = lower.parse::<Span>() {
        return Some(now.to_zoned(zone.clone()).checked_sub(span.abs()).ok()?.timestamp())
            .filter(|_| !text.starts_with('+'));
    }
    text.parse().ok()
}

/// Takes a last word such as `UTC`, `+0100` or `Europe/Berlin` off a text, or an offset that is joined to its time.
fn split_zone(text: &str) -> (&str, Option<TimeZone>) {
    let as_word = text.rfind(' ').map(|space| space + 1);
    let joined = text.find(':').and_then(|colon| Some(colon + text[colon..].find(['+', '-', 'Z', 'z'])?));
    let mut splits = as_word.into_iter().chain(joined).map(|at| text.split_at(at));
    splits.find_map(|(rest, name)| Some((rest.trim_end(), Some(zone_named(name)?)))).unwrap_or((text, None))
}

/// An abbreviation is no name: CST is the time of Chicago, of Havana and of Shanghai.
fn zone_named(name: &str) -> Option<TimeZone> {
    if ["z", "utc", "gmt"].contains(&name.to_lowercase().as_str()) {
        return Some(TimeZone::UTC);
    }
    let is_name = name.starts_with(['+', '-']) || name.contains('/');
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).ok().filter(|_| is_name)
}

/// Takes a time such as `06:30`, `6:30:15` or `6 pm` off the end of a text.
fn split_time(text: &str) -> Result<(&str, Option<Time>), Problem> {
    let mut halves = [("am", 0), ("pm", 12)].into_iter();
    let half = halves.find_map(|(suffix, hours)| Some((text.strip_suffix(suffix)?.trim_end(), hours)));
    let rest = half.map_or(text, |(rest, _)| rest);
    let date = rest.trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, ':' | '.'));
    let clock = &rest[date.len()..];
    if half.is_none() && !clock.contains(':') {
        return Ok((text, None));
    }
    let (hour, minutes) = clock.split_once(':').unwrap_or((clock, "00"));
    let hour = match (hour.parse::<u8>().map_err(|_| Problem::Unreadable)?, half) {
        (hour, None) => hour,
        (hour @ 1..=12, Some((_, hours))) => hour % 12 + hours,
        _ => return Err(Problem::NoSuchTime),
    };
    let time = format!("{hour:02}:{minutes}").parse().map_err(|_| Problem::NoSuchTime)?;
    let before_t = date.strip_suffix('t').filter(|date| date.ends_with(|last: char| last.is_ascii_digit()));
    let date = before_t.unwrap_or(date).trim_end();
    Ok((date.strip_suffix(" at").unwrap_or(date), Some(time)))
}

fn period(text: &str, today: Date) -> Result<Period, Problem> {
    let mut words: Vec<_> = text.split([' ', ',', '-', '/', '.']).filter(|word| !matches!(*word, "" | "of")).collect();
    let weekday = words.first().and_then(|word| position(WEEKDAYS, word));
    words.drain(..usize::from(weekday.is_some()));
    let period = match words[..] {
        ["today"] => Period::Day(today),
        ["yesterday"] => Period::Day(today.yesterday()?),
        ["tomorrow"] => Period::Day(today.tomorrow()?),
        [digits] if digits.len() == 8 && is_number(digits) => {
            Period::Day(day_of(&digits[..4], &digits[4..6], &digits[6..])?)
        }
        [year, month] | [month, year] if is_year(year) => Period::Month(day_of(year, month, "1")?),
        [year, month, day] if is_year(year) => Period::Day(day_of(year, month, day)?),
        [one, other, year] if is_year(year) => Period::Day(in_either_order(one, other, year)?),
        [one, other] | [one, other, _] if in_either_order(one, other, "2000") != Err(Problem::Unreadable) => {
            return Err(Problem::NoYear);
        }
        _ => return Err(Problem::Unreadable),
    };
    match (weekday, &period) {
        (Some(weekday), Period::Day(day)) if weekday != day.weekday().to_monday_one_offset() => {
            Err(Problem::WrongWeekday(*day, day.strftime("%A").to_string()))
        }
        _ => Ok(period),
    }
}

/// A day and a month, where only one order makes a date.
fn in_either_order(one: &str, other: &str, year: &str) -> Result<Date, Problem> {
    let choice = |day: Date| day.strftime("%F (%-d %B)").to_string();
    match (day_of(year, other, one), day_of(year, one, other)) {
        (Ok(first), Ok(second)) if first != second => Err(Problem::DayOrMonth(choice(first), choice(second))),
        (Ok(day), _) | (_, Ok(day)) => Ok(day),
        (Err(Problem::Unreadable), Err(problem)) | (Err(problem), _) => Err(problem),
    }
}

fn day_of(year: &str, month: &str, day: &str) -> Result<Date, Problem> {
    let day = ["st", "nd", "rd", "th"].into_iter().find_map(|suffix| day.strip_suffix(suffix)).unwrap_or(day);
    match (year.parse(), position(MONTHS, month).or(month.parse().ok()), day.parse()) {
        (Ok(year), Some(month), Ok(day)) => Ok(Date::new(year, month, day)?),
        _ => Err(Problem::Unreadable),
    }
}

fn on_the_clock(time: DateTime, zone: &TimeZone) -> Result<Timestamp, Problem> {
    let choice = |offset: Offset| offset.to_timestamp(time).map(|moment| exact(moment, zone));
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset.to_timestamp(time)?),
        AmbiguousOffset::Fold { before, after } => Err(Problem::Repeated(choice(before)?, choice(after)?)),
        AmbiguousOffset::Gap { before, after } => Err(Problem::Skipped(choice(after)?, choice(before)?)),
    }
}

/// Which of the names, from 1, a word of three letters or more begins.
fn position(names: &str, word: &str) -> Option<i8> {
    (1..).zip(names.split(' ')).find(|(_, name)| word.len() >= 3 && name.starts_with(word)).map(|(number, _)| number)
}

fn is_year(word: &str) -> bool {
    word.len() == 4 && is_number(word)
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As it is read in Berlin, on the morning after the clocks went forward.
    fn read(text: &str, edge: Edge) -> String {
        let (zone, now) = (TimeZone::get("Europe/Berlin").unwrap(), "2026-03-30T10:00+02".parse().unwrap());
        parse(text, &zone, now, edge).map_or_else(|error| error.problem.to_string(), |moment| exact(moment, &zone))
    }

    #[test]
    fn a_day_is_read_in_every_usual_form_and_includes_its_end() {
        let forms = "2026-03-13|2026/3/13|2026.03.13|20260313|13 Mar 2026|13-MAR-2026|March 13, 2026|13th of March 2026\
            |Fri, 13 Mar 2026|13/03/2026|3/13/2026|13.3.2026| 2026-03-13 ";
        for text in forms.split('|') {
            assert_eq!(read(text, Edge::Start), "2026-03-13T00:00:00+01:00", "{text}");
            assert_eq!(read(text, Edge::End), "2026-03-13T23:59:59.999999999+01:00", "{text}");
        }
    }

    #[test]
    fn a_time_is_one_moment_at_either_edge() {
        let forms = "2026-03-01 18:00|2026-03-01T18:00:00|1 Mar 2026 at 6pm|March 1, 2026 6:00 PM|2026-03-01T17:00Z\
            |2026-03-01 17:00 UTC|2026/3/1 12:00-05:00|2026/3/1 12:00 -0500|2026-03-02 2:00 Asia/Tokyo|1772384400\
            |Sun, 01 Mar 2026 17:00:00 GMT|2026-03-01T18:00+01:00[Europe/Berlin]|20260301T170000Z";
        for text in forms.split('|') {
            assert_eq!([read(text, Edge::Start), read(text, Edge::End)], ["2026-03-01T18:00:00+01:00"; 2], "{text}");
        }
    }

    #[test]
    fn months_and_relative_dates_follow_the_clocks() {
        for (text, edge, expected) in [
            ("2026-03", Edge::End, "2026-03-31T23:59:59.999999999+02:00"),
            ("Feb 2026", Edge::Start, "2026-02-01T00:00:00+01:00"),
            ("03/03/2026", Edge::Start, "2026-03-03T00:00:00+01:00"),
            ("2026-03-01 UTC", Edge::Start, "2026-03-01T01:00:00+01:00"),
            ("Today", Edge::Start, "2026-03-30T00:00:00+02:00"),
            ("yesterday", Edge::Start, "2026-03-29T00:00:00+01:00"),
            ("yesterday", Edge::End, "2026-03-29T23:59:59.999999999+02:00"),
            ("yesterday 12am", Edge::End, "2026-03-29T00:00:00+01:00"),
            ("now", Edge::End, "2026-03-30T10:00:00+02:00"),
            ("7d ago", Edge::Start, "2026-03-23T10:00:00+01:00"),
            ("2 weeks ago", Edge::End, "2026-03-16T10:00:00+01:00"),
            ("48h", Edge::Start, "2026-03-28T09:00:00+01:00"),
        ] {
            assert_eq!(read(text, edge), expected, "{text}");
        }
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_begins_when_the_clocks_say() {
        let zone = TimeZone::get("America/Santiago").unwrap();
        let start = parse("2024-09-08", &zone, Timestamp::UNIX_EPOCH, Edge::Start).unwrap();
        assert_eq!(exact(start, &zone), "2024-09-08T01:00:00-03:00");
    }

    #[test]
    fn what_is_ambiguous_or_wrong_is_refused_with_the_reason() {
        for (text, expected) in [
            ("03/04/2026", "Write 2026-04-03 (3 April) or 2026-03-04 (4 March)"),
            ("2025-10-26 02:30", "twice. Write 2025-10-26T02:30:00+02:00 or 2025-10-26T02:30:00+01:00"),
            ("2026-03-29 02:30", "skip that time. Write 2026-03-29T01:30:00+01:00 or 2026-03-29T03:30:00+02:00"),
            ("2026-02-30", "not in the calendar"),
            ("31 Feb 2026", "not in the calendar"),
            ("9999-12-31", "not in the calendar"),
            ("Mon, 1 Mar 2026", "2026-03-01 is a Sunday"),
            ("1 Mar", "needs a year"),
            ("13/02/26", "needs a year"),
            ("2026-03-01 25:00", "no clock shows"),
            ("2026-03-01 13pm", "no clock shows"),
        ] {
            assert!(read(text, Edge::End).contains(expected), "{text}: {}", read(text, Edge::End));
        }
        for text in ["", "soon", "06:30", "2026", "+7d", "2026030106", "2026-03-01 06:30 CST", "éé:é", "99999y ago"]
        {
            assert_eq!(read(text, Edge::Start), Problem::Unreadable.to_string(), "{text}");
        }
    }
}
