//! What is stored of a CronWorkflow's backfills, which run ticks of the past, and the names of their workflows.
//!
//! `argosy backfill` adds ticks to the queue. The cron-controller moves each to the runs, and records its end there.

use argosy_core::{ObjectMeta, names};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::log::{Entry, Fate, TickLog};

/// The annotation of a CronWorkflow that has its [`Backfills`], and the label of a workflow that has the number of its
/// backfill.
pub const BACKFILL: &str = "argosy.io/backfill";
/// A workflow's name is also the value of a label.
const MAX_NAME: usize = 63;

/// The record of all the backfills of one CronWorkflow. They are numbered from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backfills {
    /// The CronWorkflow's, so that a copy of it does not run them too.
    pub uid: String,
    /// The last one that was asked for.
    pub latest: u32,
    /// The last one that a controller has taken up.
    pub seen: u32,
    /// The last one whose runs were dropped to keep the record small.
    pub forgotten: u32,
    /// How many of their workflows may be active at once.
    pub parallelism: u32,
    /// The ticks that are yet to fire.
    pub queue: TickLog,
    /// The latest run of each tick that has fired.
    pub runs: TickLog,
    /// Whether a tick of the schedule waits for one of their workflows, and so is not late.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_tick: bool,
    /// What keeps the queue from moving, other than the parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// Why the controller did not accept the latest one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The workflow that one backfill has for one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackfillRun {
    pub tick: Timestamp,
    pub backfill: u32,
}

impl Backfills {
    /// The most ticks that may be queued or running.
    pub const MAX_TICKS: usize = 3000;
    pub const MAX_PARALLELISM: u32 = 100;

    /// The record of the CronWorkflow with this UID, from the text of its annotation [`BACKFILL`].
    pub fn read(annotation: Option<&str>, uid: &str) -> serde_json::Result<Option<Self>> {
        let record: Option<Self> = annotation.map(serde_json::from_str).transpose()?;
        Ok(record.filter(|record| record.uid == uid))
    }

    pub fn of(cron: &ObjectMeta) -> serde_json::Result<Option<Self>> {
        Self::read(cron.annotations.text(BACKFILL), &cron.uid)
    }

    /// The text of the annotation.
    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The runs that have fired, and are not known to have ended.
    pub fn running(&self) -> impl Iterator<Item = BackfillRun> {
        self.runs.select(|entry| entry.fate == Fate::Running).take(Self::MAX_TICKS).map(BackfillRun::from)
    }

    /// Whether the record is the place for news of this run: no later backfill has run its tick.
    pub fn follows(&self, run: BackfillRun) -> bool {
        run.backfill > self.forgotten && self.runs.get(run.tick).is_none_or(|entry| entry.backfill <= run.backfill)
    }

    /// Whether the run's workflow is still the only sign that its tick has fired, or of how it ended.
    pub fn awaits_end(&self, run: BackfillRun) -> bool {
        let is_its_end = |entry: Entry| entry.backfill == run.backfill && !entry.fate.is_unfinished();
        self.follows(run) && !self.runs.get(run.tick).is_some_and(is_its_end)
    }
}

impl BackfillRun {
    /// The run that a workflow with this name and this label [`BACKFILL`] is. One that `argo resubmit` made of it has
    /// the label too, and is none.
    pub fn of(name: &str, label: Option<&str>) -> Option<Self> {
        let (_, second) = name.strip_suffix(label?)?.strip_suffix("-b")?.rsplit_once('-')?;
        Some(Self { tick: Timestamp::from_second(second.parse().ok()?).ok()?, backfill: label?.parse().ok()? })
    }

    /// The name is what makes a backfill fire a tick once.
    pub fn name(self, cron: &str) -> String {
        let suffix = format!("-{}-b{}", self.tick.as_second(), self.backfill);
        if cron.len() + suffix.len() <= MAX_NAME {
            return format!("{cron}{suffix}");
        }
        let hash = format!("{:08x}", names::hash(cron));
        format!("{}{hash}{suffix}", &cron[..cron.floor_char_boundary(MAX_NAME - suffix.len() - hash.len())])
    }

    pub fn entry(self, fate: Fate) -> Entry {
        Entry { fate, backfill: self.backfill }
    }
}

impl From<(Timestamp, Entry)> for BackfillRun {
    fn from((tick, entry): (Timestamp, Entry)) -> Self {
        Self { tick, backfill: entry.backfill }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_in_a_label_and_gives_its_run_back() {
        let run = BackfillRun { tick: Timestamp::from_second(1_772_323_200).unwrap(), backfill: 12 };
        let names = ["job".to_owned(), "x".repeat(52), "x".repeat(51) + "y"].map(|cron| run.name(&cron));
        assert_eq!(names[0], "job-1772323200-b12");
        assert_ne!(names[1], names[2]);
        for name in names {
            assert!(name.len() <= MAX_NAME);
            assert_eq!(BackfillRun::of(&name, Some("12")), Some(run));
            assert_eq!(BackfillRun::of(&format!("{name}-x7k2p"), Some("12")), None);
            assert_eq!(BackfillRun::of(&name, None), None);
        }
    }
}
