//! What became of a CronWorkflow's ticks, in a form that fits in an annotation.
//!
//! Evenly spaced ticks that fared alike are one *stretch*, written `<Unix seconds>+<step>*<count>=<fate>/<backfill>`.
//! So a log names its ticks exactly, and means the same after a change of schedule.

use std::fmt;
use std::str::FromStr;

use argosy_core::ObjectMeta;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The annotation of a CronWorkflow that has the log of the ticks that its schedules have settled.
pub const TICKS: &str = "argosy.io/ticks";

/// What became of a tick. The names are stored, and scripts match on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// A backfill is to run it, unless the schedule does so first.
    Queued,
    /// A backfill is to run it, although it has run before.
    QueuedAgain,
    Running,
    Succeeded,
    Failed,
    /// It ran, and its workflow was deleted before its end was recorded.
    Deleted,
    Suspended,
    Forbid,
    When,
    Missed,
    SpecError,
    SubmissionError,
    AlreadyExists,
    /// It waited for a backfill's workflow until a later tick took its place.
    BehindBackfill,
    /// The schedule left it out, since a backfill had run it.
    Backfilled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub fate: Fate,
    /// The number of the backfill that asked for the tick, or 0 for the schedule.
    pub backfill: u32,
}

/// An entry for each of a set of ticks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TickLog(Vec<Stretch>);

/// In a log, each ends before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stretch {
    first: i64,
    /// It is 1 where there is only one tick.
    step: i64,
    count: i64,
    entry: Entry,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a stretch of ticks, or is out of order")]
pub struct LogError(String);

impl Fate {
    /// Whether a workflow was created for the tick.
    pub fn has_fired(self) -> bool {
        matches!(self, Self::Running | Self::Succeeded | Self::Failed | Self::Deleted)
    }

    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Queued | Self::QueuedAgain | Self::Running)
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl From<Fate> for Entry {
    fn from(fate: Fate) -> Self {
        Self { fate, backfill: 0 }
    }
}

impl TickLog {
    /// The log in a CronWorkflow's annotation [`TICKS`]. One that cannot be read counts as empty.
    pub fn of(cron: &ObjectMeta) -> Self {
        cron.annotations.text(TICKS).and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many stretches it has, which is what its text grows with.
    pub fn stretches(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, tick: Timestamp) -> Option<Entry> {
        let second = tick.as_second();
        let stretch = self.0.get(self.0.partition_point(|stretch| stretch.last() < second))?;
        (stretch.first <= second && (second - stretch.first) % stretch.step == 0).then_some(stretch.entry)
    }

    /// The ticks whose entry is wanted, earliest first. The others cost nothing, however many they are.
    pub fn select(&self, is_wanted: impl Fn(Entry) -> bool) -> impl DoubleEndedIterator<Item = (Timestamp, Entry)> {
        self.0.iter().filter(move |stretch| is_wanted(stretch.entry)).flat_map(|stretch| {
            let tick = |position| Timestamp::from_second(stretch.first + position * stretch.step).ok();
            (0..stretch.count).filter_map(move |position| Some((tick(position)?, stretch.entry)))
        })
    }

    /// Earliest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Timestamp, Entry)> {
        self.select(|_| true)
    }

    /// The entry of each stretch.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().map(|stretch| stretch.entry)
    }

    pub fn set(&mut self, tick: Timestamp, entry: Entry) {
        if self.get(tick) != Some(entry) {
            let position = self.cut(tick.as_second());
            self.0.insert(position, Stretch::new(tick.as_second(), 1, 1, entry));
            let position = position - usize::from(position > 0 && self.join(position - 1));
            self.join(position);
        }
    }

    pub fn remove(&mut self, tick: Timestamp) {
        if self.get(tick).is_some() {
            self.cut(tick.as_second());
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(Entry) -> bool) {
        self.0.retain(|stretch| is_kept(stretch.entry));
    }

    /// Drops all but the latest stretches.
    pub fn keep_latest(&mut self, stretches: usize) {
        self.0.drain(..self.0.len().saturating_sub(stretches));
    }

    /// Leaves no stretch at or around this second, and says where one that is at it belongs.
    fn cut(&mut self, second: i64) -> usize {
        let position = self.0.partition_point(|stretch| stretch.last() < second);
        let Some(&Stretch { first, step, count, entry }) = self.0.get(position).filter(|it| it.first <= second) else {
            return position;
        };
        let (before, up_to) = ((second - first + step - 1) / step, (second - first) / step + 1);
        let parts =
            [Stretch::new(first, step, before, entry), Stretch::new(first + up_to * step, step, count - up_to, entry)];
        self.0.splice(position..=position, parts.into_iter().filter(|part| part.count > 0));
        position + usize::from(before > 0)
    }

    /// Makes one stretch of this one and the next, if they allow it.
    fn join(&mut self, position: usize) -> bool {
        let Some(&[one, next]) = self.0.get(position..position + 2) else { return false };
        let step = next.first - one.last();
        let fits = one.entry == next.entry && [one, next].iter().all(|part| part.count == 1 || part.step == step);
        if fits {
            self.0[position] = Stretch::new(one.first, step, one.count + next.count, one.entry);
            self.0.remove(position + 1);
        }
        fits
    }
}

impl Stretch {
    fn new(first: i64, step: i64, count: i64, entry: Entry) -> Self {
        Self { first, step: if count == 1 { 1 } else { step }, count, entry }
    }

    fn last(&self) -> i64 {
        self.first + (self.count - 1) * self.step
    }

    fn parse(text: &str) -> Option<Self> {
        let (ticks, entry) = text.split_once('=')?;
        let (first, spacing) = ticks.split_once('+').unwrap_or((ticks, "1*1"));
        let (step, count) = spacing.split_once('*')?;
        let (fate, backfill) = entry.split_once('/').unwrap_or((entry, "0"));
        let entry = Entry { fate: serde_json::from_value(fate.into()).ok()?, backfill: backfill.parse().ok()? };
        let [first, step, count] = [first, step, count].map(|number| number.parse::<i64>().ok());
        let (first, step, count) = (first?, step.filter(|step| *step > 0)?, count.filter(|count| *count > 0)?);
        let last = (count - 1).checked_mul(step)?.checked_add(first)?;
        Timestamp::from_second(first).and(Timestamp::from_second(last)).ok()?;
        Some(Self::new(first, step, count, entry))
    }
}

impl fmt::Display for TickLog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Stretch { first, step, count, entry }) in self.0.iter().enumerate() {
            write!(formatter, "{}{first}", if position == 0 { "" } else { " " })?;
            if *count > 1 {
                write!(formatter, "+{step}*{count}")?;
            }
            write!(formatter, "={}", entry.fate)?;
            if entry.backfill > 0 {
                write!(formatter, "/{}", entry.backfill)?;
            }
        }
        Ok(())
    }
}

impl FromStr for TickLog {
    type Err = LogError;

    fn from_str(text: &str) -> Result<Self, LogError> {
        let mut stretches = Vec::<Stretch>::new();
        for word in text.split_whitespace() {
            let stretch = Stretch::parse(word).filter(|it| stretches.last().is_none_or(|last| last.last() < it.first));
            stretches.push(stretch.ok_or_else(|| LogError(word.to_owned()))?);
        }
        Ok(Self(stretches))
    }
}

impl TryFrom<String> for TickLog {
    type Error = LogError;

    fn try_from(text: String) -> Result<Self, LogError> {
        text.parse()
    }
}

impl From<TickLog> for String {
    fn from(log: TickLog) -> Self {
        log.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_log_agrees_with_a_plain_map_after_any_edits() {
        let (mut log, mut map) = (TickLog::default(), BTreeMap::new());
        for turn in 0..5000 {
            let draw = argosy_core::names::hash(&format!("{turn} turns")) >> 4;
            let tick = at(i64::from(draw % 40) * if turn < 2500 { 3 } else { 2 });
            match draw / 40 % 6 {
                0 => {
                    log.remove(tick);
                    map.remove(&tick);
                }
                other => {
                    let entry = Entry { fate: Fate::Failed, backfill: u32::from(other == 1) };
                    log.set(tick, entry);
                    map.insert(tick, entry);
                }
            }
            assert!(log.iter().eq(map.clone()), "{log}");
            assert!((0..120).all(|second| log.get(at(second)) == map.get(&at(second)).copied()), "{log}");
        }
        assert_eq!(log.to_string().parse(), Ok(log));
    }

    #[test]
    fn ticks_that_end_alike_in_any_order_are_one_stretch() {
        let mut log: TickLog = "100+10*5=Running/2".parse().unwrap();
        for second in [120, 100, 130, 110, 140] {
            log.set(at(second), Entry { fate: Fate::Succeeded, backfill: 2 });
        }
        log.set(at(150), Fate::Missed.into());
        assert_eq!(log.to_string(), "100+10*5=Succeeded/2 150=Missed");
    }

    #[test]
    fn a_text_that_is_no_log_is_refused() {
        let huge = format!("5+{0}*{0}=Failed", i64::MAX);
        for text in ["5", "5=Lost", "5+0*2=Failed", "5+1*0=Failed", "5+5*3=Failed 12=Failed", "5=Failed/x", &huge] {
            assert!(text.parse::<TickLog>().is_err(), "{text}");
        }
    }
}
