//! What the command did and how the ticks stand, as data and as text.

use argosy_engine::schedule::Fate;
use jiff::Timestamp;
use serde::Serialize;

use super::request::Action;
use crate::cron::CronView;
use crate::cron::tick::{Tally, Tick};
use crate::output::{self, Tone, plain};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    namespace: String,
    name: String,
    timezone: String,
    dry_run: bool,
    tally: Tally,
    ticks: Vec<Row>,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Row {
    action: Action,
    #[serde(flatten)]
    tick: Tick,
}

impl Report {
    pub(super) fn new(view: &CronView, actions: &[(Timestamp, Action)], dry_run: bool, notes: Vec<String>) -> Self {
        let ticks = Vec::from_iter(actions.iter().map(|&(time, action)| Row { action, tick: view.tick(time) }));
        Self {
            namespace: view.metadata.namespace.to_string(),
            name: view.metadata.name.to_string(),
            timezone: view.zone_name().to_owned(),
            dry_run,
            tally: Tally::of(ticks.iter().map(|row| &row.tick)),
            ticks,
            notes,
        }
    }

    /// Whether a tick has failed, or was asked for and has not run.
    pub(super) fn has_findings(&self) -> bool {
        self.ticks.iter().any(|row| row.tick.repair.is_some() || row.is_undone())
    }

    /// What is about to happen, for a report that was made before the request.
    pub(super) fn plan(&self) -> String {
        let count = |action| self.ticks.iter().filter(|row| row.action == action).count();
        let will = if self.dry_run { "would" } else { "will" };
        let summary = match (count(Action::Cancel), count(Action::Run)) {
            _ if self.ticks.is_empty() => "no tick is queued, so there is nothing to cancel".to_owned(),
            (0, 0) => "there is nothing new to run".to_owned(),
            (0, runs) => format!("{runs} of {} {will} run", output::count(self.ticks.len(), "tick")),
            (cancelled, _) => format!("{} {will} not run after all", output::count(cancelled, "queued tick")),
        };
        let table = self.table(|row| match (row.action, row.tick.state) {
            (Action::Cancel, _) => format!("{will} be cancelled"),
            (Action::Run, Some(state)) if state.has_fired() => format!("{will} run again ({})", row.tick.words()),
            (Action::Run, _) => format!("{will} run"),
            (Action::Skip, Some(Fate::Succeeded | Fate::When | Fate::Backfilled)) => {
                format!("{}; --rerun all runs it", row.history())
            }
            (Action::Skip, Some(Fate::Failed | Fate::Deleted)) => format!("{}; --rerun failed runs it", row.history()),
            (Action::Skip, _) => row.history(),
        });
        format!("{}: {summary}\n{table}{}", self.title(), self.note_lines())
    }

    pub(super) fn text(&self) -> String {
        let total = output::count(self.ticks.len(), "tick");
        let table = self.table(|row| if row.is_undone() { row.undone() } else { row.history() });
        let failed = self.ticks.iter().filter_map(|row| Some(vec![row.tick.date(), row.tick.repair.clone()?]));
        let repairs = match output::table(&Vec::from_iter(failed)) {
            table if table.is_empty() => table,
            table => format!("\n{}\n{table}", Tone::Bad.paint("To repair those that failed:")),
        };
        format!("{}: {total}: {}\n{table}{}{repairs}", self.title(), self.tally, self.note_lines())
    }

    fn title(&self) -> String {
        format!("{} in {}", Tone::Strong.paint(format!("{}/{}", self.namespace, self.name)), self.timezone)
    }

    /// A line for each set of ticks in a row of which the same is said.
    fn table(&self, say: impl Fn(&Row) -> String) -> String {
        let said: Vec<_> = self.ticks.iter().map(|row| (&row.tick, say(row))).collect();
        let line = |alike: &[(&Tick, String)]| {
            let ((first, words), (last, _)) = (alike.first()?, alike.last()?);
            let until = if alike.len() > 1 { format!(" to {}", last.date()) } else { String::new() };
            let dates = format!("{} {}{until}", first.mark(), first.date());
            Some(vec![dates, output::count(alike.len(), "tick"), words.clone()])
        };
        output::table(&Vec::from_iter(said.chunk_by(|one, next| one.1 == next.1).filter_map(line)))
    }

    fn note_lines(&self) -> String {
        self.notes.iter().map(|note| format!("{} {}\n", Tone::Faint.paint("note:"), plain(note))).collect()
    }
}

impl Row {
    fn is_undone(&self) -> bool {
        let is_done = self.tick.state.is_some_and(|state| state.has_fired() || state.is_unfinished());
        self.action == Action::Run && !is_done
    }

    fn undone(&self) -> String {
        if self.tick.backfill.is_some() { self.tick.words().to_owned() } else { "was cancelled".to_owned() }
    }

    /// What became of it, and at whose hands.
    fn history(&self) -> String {
        match (self.tick.backfill, self.tick.state) {
            (Some(number), _) => format!("{} (backfill {number})", self.tick.words()),
            (None, Some(state)) if state.has_fired() => format!("{} (on schedule)", self.tick.words()),
            (None, _) => self.tick.words().to_owned(),
        }
    }
}
