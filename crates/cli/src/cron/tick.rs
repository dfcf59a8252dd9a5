//! One tick of a CronWorkflow, as data and in words.

use argosy_engine::schedule::Fate;
use jiff::Timestamp;
use serde::Serialize;

use crate::output::Tone;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Tick {
    pub time: Timestamp,
    /// The same in RFC 3339, with the offset of the CronWorkflow's zone.
    pub local: String,
    /// It is absent if there is no record of the tick.
    pub state: Option<Fate>,
    /// The number of the backfill that ran it last, or is to run it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<u32>,
    /// The workflow of that run, while it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// The command that repairs it, if it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
}

/// How far a set of ticks has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tally {
    pub succeeded: usize,
    pub failed: usize,
    pub running: usize,
    pub queued: usize,
    /// Those that were skipped or cancelled, or whose end is not known.
    pub other: usize,
}

impl Tick {
    /// Such as `2026-03-01 06:30 +01:00`.
    pub(crate) fn date(&self) -> String {
        let (date, time) = self.local.split_once('T').unwrap_or_default();
        let (clock, offset) = time.split_at(time.find(['+', '-', 'Z']).unwrap_or(time.len()));
        let clock = clock.strip_suffix(":00").unwrap_or(clock);
        format!("{date} {clock} {}", if offset == "Z" { "UTC" } else { offset })
    }

    /// Whether it did not run, although the spec did not ask for that.
    pub(crate) fn is_lost(&self) -> bool {
        use Fate::*;
        matches!(self.state, Some(Missed | SpecError | SubmissionError | AlreadyExists | BehindBackfill))
    }

    pub(crate) fn is_backfilling(&self) -> bool {
        self.backfill.is_some() && self.state.is_some_and(Fate::is_unfinished)
    }

    pub(crate) fn mark(&self) -> String {
        match self.state {
            Some(Fate::Succeeded) => Tone::Good.paint("✔"),
            Some(Fate::Running) => Tone::Active.paint("●"),
            Some(Fate::Queued | Fate::QueuedAgain) => Tone::Warning.paint("◷"),
            _ if self.repair.is_some() || self.is_lost() => Tone::Bad.paint("✖"),
            _ => Tone::Faint.paint("○"),
        }
    }

    /// What became of it.
    pub(crate) fn words(&self) -> &'static str {
        match self.state {
            None => "no record of a run",
            Some(Fate::Queued | Fate::QueuedAgain) => "queued",
            Some(Fate::Running) => "running",
            Some(Fate::Succeeded) => "succeeded",
            Some(Fate::Failed) => "failed",
            Some(Fate::Deleted) => "ran, and was deleted with no record of its end",
            Some(Fate::Suspended) => "skipped: the CronWorkflow was suspended",
            Some(Fate::Forbid) => "skipped: concurrencyPolicy is Forbid, and a workflow was active",
            Some(Fate::When) => "skipped: `when` was false",
            Some(Fate::Missed) => "missed: no controller fired it in time",
            Some(Fate::SpecError) => "missed: the spec was not valid",
            Some(Fate::SubmissionError) => "missed: its workflow could not be submitted",
            Some(Fate::AlreadyExists) => "missed: a workflow of another owner had its name",
            Some(Fate::BehindBackfill) => "missed: it waited for a backfill's workflow until the next tick",
            Some(Fate::Backfilled) => "skipped: a backfill had run it",
        }
    }
}

impl Tally {
    pub(crate) fn of<'a>(ticks: impl IntoIterator<Item = &'a Tick>) -> Self {
        let mut tally = Self::default();
        for tick in ticks {
            *match tick.state {
                Some(Fate::Succeeded) => &mut tally.succeeded,
                Some(Fate::Running) => &mut tally.running,
                Some(Fate::Queued | Fate::QueuedAgain) => &mut tally.queued,
                _ if tick.repair.is_some() => &mut tally.failed,
                _ => &mut tally.other,
            } += 1;
        }
        tally
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { succeeded, failed, running, queued, other } = *self;
        let parts =
            [(succeeded, "succeeded"), (failed, "failed"), (running, "running"), (queued, "queued"), (other, "other")];
        let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}"));
        formatter.write_str(&Vec::from_iter(parts).join(", "))
    }
}
