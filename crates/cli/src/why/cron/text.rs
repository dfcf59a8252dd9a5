//! The report of a CronWorkflow as text.

use super::{CronCause, CronReason, CronReport};
use crate::cron::tick::Tick;
use crate::output::{self, Tone, plain};

impl CronReport {
    pub(super) fn text(&self) -> String {
        let schedules = plain(&output::some_of(&self.schedules)).into_owned();
        let policy = plain(&self.concurrency_policy);
        let title = Tone::Strong.paint(format!("{}/{}", self.namespace, self.name));
        let (state, tone) = self.state();
        let heading =
            format!("{title} is {}\nSchedule: {schedules} in {}, {policy}\n", tone.paint(state), self.timezone);
        let mut parts = vec![heading];
        parts.extend(self.causes.iter().map(|cause| cause.text(self.repair.as_ref())));
        parts.push(self.ticks());
        parts.extend(self.backfill.iter().map(|backfill| {
            let waiting = backfill.waiting.iter().map(|waiting| format!("  Waiting: {}\n", plain(waiting)));
            let (first, last, waiting) = (backfill.first.date(), backfill.last.date(), String::from_iter(waiting));
            format!("Backfill of {first} to {last}: {}\n{waiting}", backfill.tally)
        }));
        for (title, report) in [("What it waits for:", &self.blocker), ("Its latest failure:", &self.latest_failure)] {
            parts.extend(report.iter().map(|report| {
                let text = report.text();
                let lines = text.lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n"));
                format!("{title}\n{}", String::from_iter(lines))
            }));
        }
        parts.push(self.notes.iter().map(|note| format!("{} {}\n", Tone::Faint.paint("note:"), plain(note))).collect());
        parts.extend(self.repair.iter().map(|it| format!("To repair it: {}\n", Tone::Strong.paint(plain(it)))));
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    }

    /// What to say after "is".
    pub(crate) fn state(&self) -> (&'static str, Tone) {
        use CronReason::*;
        match self.causes.first().map(|cause| cause.reason) {
            None | Some(When) => ("on schedule", Tone::Good),
            Some(RunFailed | TicksMissed) => ("on schedule, and has ticks to repair", Tone::Bad),
            Some(Forbid | Backfill | Overdue) => ("held up", Tone::Warning),
            Some(_) => ("not running", Tone::Bad),
        }
    }

    fn ticks(&self) -> String {
        let row = |mark: String, tick: &Tick, words: String| {
            vec![format!("{mark} {}", tick.date()), words, tick.workflow.clone().unwrap_or_default()]
        };
        let past = |tick: &Tick| {
            let by = tick.backfill.map(|number| format!(" (backfill {number})")).unwrap_or_default();
            row(tick.mark(), tick, format!("{}{by}", tick.words()))
        };
        let due = self.due.iter().map(|tick| row(Tone::Warning.paint("◷"), tick, "has not fired".to_owned()));
        let next = self.next.iter().map(|tick| row(Tone::Faint.paint("·"), tick, "to come".to_owned()));
        output::table(&Vec::from_iter(self.recent.iter().map(past).chain(due).chain(next)))
    }
}

impl CronCause {
    pub(crate) fn is_wait(&self) -> bool {
        use CronReason::*;
        matches!(self.reason, Suspended | Forbid | Backfill | When | Overdue)
    }

    /// `last` is the command that the report ends with.
    fn text(&self, last: Option<&String>) -> String {
        let mark = if self.is_wait() { Tone::Warning.paint("◷") } else { Tone::Bad.paint("✖") };
        let details = self.details.iter().flat_map(|detail| detail.lines()).map(|line| format!("  {}\n", plain(line)));
        let repair = self.repair.iter().filter(|command| Some(*command) != last);
        let repair = repair.map(|command| format!("  {} {}\n", Tone::Active.paint("→"), plain(command)));
        format!("{mark} {}\n{}", plain(&self.summary), String::from_iter(details.chain(repair)))
    }
}
