//! When a CronWorkflow is due. A *tick* is one such moment, in whole seconds.
//!
//! Five fields are due whenever the zone's clocks show a time that they match: twice in an hour that is repeated, and
//! never in one that is skipped.

mod backfill;
mod fields;
mod log;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BinaryHeap};

use argosy_core::{CronSpec, CronStatus, Dict, ObjectMeta, Time};
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde_json::json;

pub use self::backfill::{BACKFILL, BackfillRun, Backfills};
use self::fields::{Direction, Fields};
pub use self::log::{Entry, Fate, LogError, TICKS, TickLog};

/// The annotation that asks for missed ticks to be run.
pub const CATCH_UP: &str = "argosy.io/catch-up";
const DEFAULT_CATCH_UP: usize = 100;
const MAX_CATCH_UP: usize = 1000;
const MAX_SCHEDULES: usize = 1000;

/// The tick that a workflow of this CronWorkflow is named after, if any.
pub fn tick_of(workflow: &str, cron: &str) -> Option<Timestamp> {
    let digits = workflow.strip_prefix(cron)?.strip_prefix('-')?;
    // A generated name ends in five characters, which may all be digits.
    Timestamp::from_second(digits.parse().ok().filter(|_| digits.len() > 5)?).ok()
}

/// What a CronWorkflow's `when` and `stopStrategy` can read.
pub fn variables(own: &ObjectMeta, status: &CronStatus, zone: &TimeZone) -> BTreeMap<String, argosy_expr::Value> {
    let mut variables = BTreeMap::new();
    let mut set = |name: &str, value: argosy_expr::Value| variables.insert(format!("cronworkflow.{name}"), value);
    set("name", own.name.as_str().into());
    set("namespace", own.namespace.as_str().into());
    set("succeeded", status.succeeded.unwrap_or(0).into());
    set("failed", status.failed.unwrap_or(0).into());
    let local = |moment| argosy_expr::Time::new(moment, argosy_expr::Location::local(zone.clone())).into();
    set("lastScheduledTime", status.last_scheduled_time.and_then(Time::get).map(local).unwrap_or_default());
    let maps: [(&str, &Dict<String>); 2] = [("labels", &own.labels), ("annotations", &own.annotations)];
    for (name, entries) in maps {
        for (key, value) in entries.iter() {
            set(&format!("{name}.{key}"), value.as_str().into());
        }
        set(&format!("{name}.json"), json!(entries).to_string().into());
    }
    variables
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("must have at least one schedule")]
    None,
    #[error("must not have more than {MAX_SCHEDULES} schedules")]
    TooMany,
    #[error("invalid timezone {0:?}")]
    Zone(String),
    /// Without a position, it is the singular `schedule`.
    #[error("cron schedule {text} is malformed: {problem}")]
    Malformed { position: Option<usize>, text: String, problem: String },
}

impl ScheduleError {
    /// The field that is wrong.
    pub fn path(&self) -> String {
        match self {
            Self::None | Self::TooMany => "spec.schedules".to_owned(),
            Self::Zone(_) => "spec.timezone".to_owned(),
            Self::Malformed { position: Some(position), .. } => format!("spec.schedules[{position}]"),
            Self::Malformed { position: None, .. } => "spec.schedule".to_owned(),
        }
    }
}

/// The ticks of all of a CronWorkflow's schedules.
#[derive(Clone, Debug)]
pub struct Timetable(Vec<Schedule>);

#[derive(Clone, Debug)]
enum Schedule {
    Calendar(Fields, TimeZone),
    /// Both in seconds.
    Every {
        period: i64,
        origin: i64,
    },
}

impl Timetable {
    /// `@every` counts from `origin`. `local` is the zone of a schedule that names none.
    pub fn new(spec: &CronSpec, origin: Timestamp, local: &TimeZone) -> Result<Self, Vec<ScheduleError>> {
        let mut errors = Vec::new();
        match texts(spec).count() {
            0 => errors.push(ScheduleError::None),
            1..=MAX_SCHEDULES => {}
            _ => return Err(vec![ScheduleError::TooMany]),
        }
        let zone = spec.timezone.get().map_or(Some(local.clone()), |name| find_zone(name, local));
        if zone.is_none() {
            errors.push(ScheduleError::Zone(spec.timezone.to_string()));
        }
        let mut schedules = Vec::new();
        for (position, text) in texts(spec).enumerate() {
            match Schedule::parse(text, origin, zone.as_ref().unwrap_or(local), local) {
                Ok(schedule) => schedules.push(schedule),
                Err(problem) => {
                    let position = (!spec.schedules.is_empty()).then_some(position);
                    errors.push(ScheduleError::Malformed { position, text: text.to_owned(), problem });
                }
            }
        }
        if errors.is_empty() { Ok(Self(schedules)) } else { Err(errors) }
    }

    /// The zone of the first schedule that follows a zone's clocks, as `@every` does not.
    pub fn zone(&self) -> Option<&TimeZone> {
        self.0.iter().find_map(|schedule| match schedule {
            Schedule::Calendar(_, zone) => Some(zone),
            Schedule::Every { .. } => None,
        })
    }

    /// The first tick after the moment. There is none for 30 February.
    pub fn next_after(&self, moment: Timestamp) -> Option<Timestamp> {
        let from = moment.as_second() + 1;
        Timestamp::from_second(self.0.iter().filter_map(|one| one.nearest(from, Direction::Later)).min()?).ok()
    }

    /// The ticks up to and including the moment, latest first. One that several schedules share comes once.
    pub fn back_from(&self, moment: Timestamp) -> impl Iterator<Item = Timestamp> {
        let earlier = |position: usize, from| Some((self.0[position].nearest(from, Direction::Earlier)?, position));
        let mut heads: BinaryHeap<_> =
            (0..self.0.len()).filter_map(|position| earlier(position, moment.as_second())).collect();
        std::iter::from_fn(move || {
            let tick = heads.peek()?.0;
            while heads.peek().is_some_and(|head| head.0 == tick) {
                let (_, position) = heads.pop()?;
                heads.extend(earlier(position, tick - 1));
            }
            Timestamp::from_second(tick).ok()
        })
    }
}

/// The schedules and their zone in one text, as Argo's annotation `last-used-schedule` has them.
pub fn summary(spec: &CronSpec) -> String {
    let prefix = spec.timezone.get().map(|zone| format!("CRON_TZ={zone} ")).unwrap_or_default();
    texts(spec).map(|text| format!("{prefix}{text}")).collect::<Vec<_>>().join(",")
}

/// How many missed ticks the annotation [`CATCH_UP`] asks for. Without it, 0.
pub fn catch_up(metadata: &ObjectMeta) -> Result<usize, String> {
    match metadata.annotations.text(CATCH_UP) {
        None | Some("false") => Ok(0),
        Some("true") => Ok(DEFAULT_CATCH_UP),
        Some(text) => match text.parse() {
            Ok(limit @ ..=MAX_CATCH_UP) => Ok(limit),
            _ => Err(format!("must be true, false or a number of ticks up to {MAX_CATCH_UP}, not {text:?}")),
        },
    }
}

/// The schedules. Argo 4 ignores `schedule`, so beside `schedules` we do too.
pub fn texts(spec: &CronSpec) -> impl Iterator<Item = &str> {
    spec.schedules.iter().map(String::as_str).chain(spec.schedule.get().filter(|_| spec.schedules.is_empty()))
}

/// As Go's `time.LoadLocation`, to which case matters.
fn find_zone(name: &str, local: &TimeZone) -> Option<TimeZone> {
    match name {
        "" => Some(TimeZone::UTC),
        "Local" => Some(local.clone()),
        _ => TimeZoneDatabase::bundled().get(name).ok().filter(|zone| zone.iana_name() == Some(name)),
    }
}

impl Schedule {
    /// As `ParseStandard` of robfig/cron, with its messages.
    fn parse(mut text: &str, origin: Timestamp, zone: &TimeZone, local: &TimeZone) -> Result<Self, String> {
        let mut zone = zone.clone();
        if text.is_empty() {
            return Err("empty spec string".to_owned());
        }
        if let Some(rest) = text.strip_prefix("TZ=").or_else(|| text.strip_prefix("CRON_TZ=")) {
            let (name, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            zone = find_zone(name, local).ok_or_else(|| format!("provided bad location {name}: unknown time zone"))?;
            text = rest.trim();
        }
        if let Some(period) = text.strip_prefix("@every ") {
            let period = argosy_expr::parse_duration(period)
                .map_err(|error| format!("failed to parse duration {text}: {error}"))?;
            return Ok(Self::Every { period: period.as_secs().max(1), origin: origin.as_second() });
        }
        let fields = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.starts_with('@') => return Err(format!("unrecognized descriptor: {text}")),
            _ => text,
        };
        Ok(Self::Calendar(Fields::parse(fields)?, zone))
    }

    /// The tick at this second, or else the nearest one in that direction.
    fn nearest(&self, from: i64, direction: Direction) -> Option<i64> {
        match *self {
            Self::Calendar(ref fields, ref zone) => nearest_in_zone(fields, zone, from, direction),
            Self::Every { period, origin } => Some(match direction {
                Direction::Later => from + (origin - from).rem_euclid(period),
                Direction::Earlier => from - (from - origin).rem_euclid(period),
            }),
        }
    }
}

/// Between two changes of its offset, a zone's clocks run evenly. So search one such stretch after another.
fn nearest_in_zone(fields: &Fields, zone: &TimeZone, mut from: i64, direction: Direction) -> Option<i64> {
    loop {
        let moment = Timestamp::from_second(from).ok()?;
        let offset = zone.to_offset(moment);
        let tick = offset.to_timestamp(fields.nearest(offset.to_datetime(moment), direction)?).ok()?.as_second();
        let beyond = match direction {
            Direction::Later => {
                let change = zone.following(moment).next().map(|change| change.timestamp().as_second());
                change.filter(|change| *change <= tick)
            }
            Direction::Earlier => {
                let change = zone.preceding(Timestamp::from_second(from + 1).ok()?).next();
                change.map(|change| change.timestamp().as_second() - 1).filter(|before| *before >= tick)
            }
        };
        match beyond {
            Some(second) => from = second,
            None => return Some(tick),
        }
    }
}
