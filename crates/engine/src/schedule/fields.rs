//! The five fields of a schedule, and the times on a clock that they match.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

/// Eight years can pass without a 29 February.
const SEARCH_YEARS: i16 = 8;

const MINUTES: Bounds = Bounds { min: 0, max: 59, names: &[] };
const HOURS: Bounds = Bounds { min: 0, max: 23, names: &[] };
const DAYS: Bounds = Bounds { min: 1, max: 31, names: &[] };
const MONTHS: Bounds = Bounds {
    min: 1,
    max: 12,
    names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAYS: Bounds = Bounds { min: 0, max: 6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Later,
    Earlier,
}

#[derive(Clone, Debug)]
pub(super) struct Fields {
    minutes: Set,
    hours: Set,
    days: Set,
    months: Set,
    weekdays: Set,
}

#[derive(Clone, Copy, Debug, Default)]
struct Set {
    bits: u64,
    /// Whether it was written with `*` or `?`, and no step above 1.
    is_open: bool,
}

struct Bounds {
    min: i64,
    max: i64,
    /// From `min` up.
    names: &'static [&'static str],
}

impl Fields {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(format!("expected exactly 5 fields, found {}: [{}]", fields.len(), fields.join(" ")));
        };
        Ok(Self {
            minutes: MINUTES.list(minutes)?,
            hours: HOURS.list(hours)?,
            days: DAYS.list(days)?,
            months: MONTHS.list(months)?,
            weekdays: WEEKDAYS.list(weekdays)?,
        })
    }

    /// This time if it matches, or else the nearest match in that direction.
    pub(super) fn nearest(&self, from: DateTime, direction: Direction) -> Option<DateTime> {
        let is_later = direction == Direction::Later;
        // Seconds are dropped below, which going forward must round up.
        let from = if is_later { from.checked_add(SignedDuration::from_secs(59)).ok()? } else { from };
        let (mut date, mut time) = (from.date(), (from.hour(), from.minute()));
        while (date.year() - from.year()).abs() <= SEARCH_YEARS {
            if !self.months.has(date.month()) {
                date = if is_later { date.last_of_month() } else { date.first_of_month() };
            } else if self.has_day(date)
                && let Some((hour, minute)) = self.time_of_day(time, direction)
            {
                return Some(date.at(hour, minute, 0, 0));
            }
            (date, time) = if is_later { (date.tomorrow().ok()?, (0, 0)) } else { (date.yesterday().ok()?, (23, 59)) };
        }
        None
    }

    /// Where both the day of the month and of the week are restricted, either will do.
    fn has_day(&self, date: Date) -> bool {
        let (day, weekday) = (self.days.has(date.day()), self.weekdays.has(date.weekday().to_sunday_zero_offset()));
        if self.days.is_open || self.weekdays.is_open { day && weekday } else { day || weekday }
    }

    fn time_of_day(&self, (hour, minute): (i8, i8), direction: Direction) -> Option<(i8, i8)> {
        if self.hours.has(hour)
            && let Some(minute) = self.minutes.nearest(minute, direction)
        {
            return Some((hour, minute));
        }
        let (hour, minute) = if direction == Direction::Later { (hour + 1, 0) } else { (hour - 1, 59) };
        Some((self.hours.nearest(hour, direction)?, self.minutes.nearest(minute, direction)?))
    }
}

impl Set {
    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }

    fn nearest(self, from: i8, direction: Direction) -> Option<i8> {
        match direction {
            Direction::Later => (from..60).find(|value| self.has(*value)),
            Direction::Earlier => (0..=from).rfind(|value| self.has(*value)),
        }
    }
}

impl Bounds {
    fn list(&self, text: &str) -> Result<Set, String> {
        text.split(',').filter(|range| !range.is_empty()).try_fold(Set::default(), |all, range| {
            let one = self.range(range)?;
            Ok(Set { bits: all.bits | one.bits, is_open: all.is_open || one.is_open })
        })
    }

    /// `*`, `N` or `N-M`, and perhaps `/STEP`. `N/STEP` runs to the maximum.
    fn range(&self, text: &str) -> Result<Set, String> {
        let Self { min, max, .. } = *self;
        let (span, step) = text.split_once('/').map_or((text, None), |(span, step)| (span, Some(step)));
        let ends: Vec<_> = span.split('-').collect();
        let (start, end) = match ends[..] {
            // As robfig/cron's `getRange`, which does not look past the star.
            ["*" | "?", ..] => (min, max),
            [only] if step.is_some() => (self.value(only)?, max),
            [only] => (self.value(only)?, self.value(only)?),
            [first, last] => (self.value(first)?, self.value(last)?),
            _ => return Err(format!("too many hyphens: {text}")),
        };
        let step = match step {
            Some(step) if step.contains('/') => return Err(format!("too many slashes: {text}")),
            Some(step) => number(step)?,
            None => 1,
        };
        let problem = if start < min {
            format!("beginning of range ({start}) below minimum ({min})")
        } else if end > max {
            format!("end of range ({end}) above maximum ({max})")
        } else if start > end {
            format!("beginning of range ({start}) beyond end of range ({end})")
        } else if step == 0 {
            "step of range should be a positive number".to_owned()
        } else {
            let values = (start..=end).filter(|value| (value - start) % step == 0);
            let bits = values.fold(0, |bits, value| bits | 1 << value);
            return Ok(Set { bits, is_open: matches!(ends[0], "*" | "?") && step == 1 });
        };
        Err(format!("{problem}: {text}"))
    }

    fn value(&self, text: &str) -> Result<i64, String> {
        let named = (self.min..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map_or_else(|| number(text), |(value, _)| Ok(value))
    }
}

fn number(text: &str) -> Result<i64, String> {
    match text.parse() {
        Ok(number @ 0..) => Ok(number),
        Ok(number) => Err(format!("negative number ({number}) not allowed: {text}")),
        Err(_) => Err(format!("failed to parse int from {text}")),
    }
}
