//! Schedules that parse, and are not due when their author thinks.

use argosy_core::CronSpec;
use argosy_engine::schedule::Timetable;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Warnings, removed};
use crate::manifests::{Path, Trail};

pub(super) fn check(spec: &Value, out: &mut Warnings) {
    let path = Path::of(&["spec"]);
    let (at, zone) = (Trail::Start(&path), spec["timezone"].as_str().unwrap_or_default());
    removed::check_cron(spec, &at, out);
    if let Some(text) = spec["schedule"].as_str() {
        check_one(text, zone, &at.key("schedule"), out);
    }
    for (index, text) in spec["schedules"].as_array().into_iter().flatten().enumerate() {
        check_one(text.as_str().unwrap_or_default(), zone, &at.key("schedules").index(index), out);
    }
}

fn check_one(text: &str, zone: &str, at: &Trail<'_>, out: &mut Warnings) {
    // In UTC, its ticks are the times that it asks of the clocks.
    let (now, spec) = (Timestamp::now(), CronSpec { schedules: vec![text.to_owned()].into(), ..CronSpec::default() });
    let Ok(timetable) = Timetable::new(&spec, now, &TimeZone::UTC) else { return };
    if timetable.next_after(now).is_none() {
        return out.add(at, "no such date exists, so this is never due", "the day comes before the month".to_owned());
    }
    let [minute, hour, day, month, weekday] = text.split_whitespace().collect::<Vec<_>>()[..] else { return };
    let is_open = |field: &str| matches!(field, "*" | "?" | "*/1");
    let is_past = |field: &str, count| {
        field.split_once('/').is_some_and(|(_, step)| step.parse().is_ok_and(|it: u32| it > count))
    };
    if is_open(minute) && !is_open(hour) && (!hour.contains('-') || hour.contains('/')) {
        out.add(at, "this is due in every minute of those hours", "the first field is the minute: write 0".to_owned());
    } else if is_past(minute, 60) || is_past(hour, 24) {
        let message = "a step begins again in each hour or day, so this is due more often than it says";
        out.add(at, message, "write such a period as in `@every 90m`".to_owned());
    } else if !is_open(day) && !is_open(weekday) {
        let help = "to ask for both, leave one as `*`, and test it in the CronWorkflow's `when`".to_owned();
        out.add(at, "this is due on those days of the month, and also on each of those days of the week", help);
    } else if is_open(day) && is_open(month) && hour.parse::<u8>().is_ok() {
        check_clock_changes(&timetable, zone, now, at, out);
    }
}

/// Looks at the zone's next two changes.
fn check_clock_changes(timetable: &Timetable, name: &str, now: Timestamp, at: &Trail<'_>, out: &mut Warnings) {
    let Ok(zone) = TimeZoneDatabase::bundled().get(name) else { return };
    let mut before = zone.to_offset(now);
    let mut fates = Vec::new();
    for change in zone.following(now).take(2) {
        let clock = |offset: jiff::tz::Offset| change.timestamp() + SignedDuration::from_secs(offset.seconds().into());
        let (old, new) = (clock(before), clock(change.offset()));
        if timetable.next_after(old.min(new) - SignedDuration::from_secs(1)).is_some_and(|tick| tick < old.max(new)) {
            fates.push(if old < new { "is skipped when they go forward" } else { "comes twice when they go back" });
        }
        before = change.offset();
    }
    fates.sort_unstable_by(|one, other| other.cmp(one));
    if !fates.is_empty() {
        let message = format!("by the clocks of {name}, this time {}", fates.join(", and "));
        out.add(at, message, "pick an hour in which the clocks do not change, or use UTC".to_owned());
    }
}
