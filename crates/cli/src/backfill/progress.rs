//! Shows on standard error how a backfill is going: a line for each change, and on a terminal a bar below them.

use std::collections::HashMap;

use argosy_engine::schedule::{BackfillRun, Fate};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use crate::cron::tick::{Tally, Tick};
use crate::output::{self, Tone, plain};

pub(super) struct Progress {
    bar: ProgressBar,
    cron: String,
    /// As they were last shown.
    states: HashMap<Timestamp, Option<Fate>>,
    obstacle: Option<String>,
}

impl Progress {
    pub(super) fn new(cron: &str, ticks: &[Tick]) -> Self {
        let bar = output::progress("");
        if let Ok(style) = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} {wide_msg}") {
            bar.set_style(style);
        }
        bar.set_length(ticks.len() as u64);
        let states = ticks.iter().map(|tick| (tick.time, tick.state)).collect();
        Self { bar, cron: cron.to_owned(), states, obstacle: None }
    }

    /// Says whether anything has changed.
    pub(super) fn show(&mut self, ticks: &[Tick]) -> bool {
        let tally = Tally::of(ticks);
        let done = ticks.len() - tally.running - tally.queued;
        let changed: Vec<_> =
            ticks.iter().filter(|it| self.states.insert(it.time, it.state) != Some(it.state)).collect();
        for tick in &changed {
            let run = tick.backfill.map(|backfill| BackfillRun { tick: tick.time, backfill }.name(&self.cron));
            let (count, run) = (Tone::Faint.paint(format!("[{done}/{}]", ticks.len())), run.unwrap_or_default());
            self.say(format!("{count} {} {}  {}  {run}", tick.mark(), tick.date(), tick.words()).trim_end());
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(tally.to_string());
        !changed.is_empty()
    }

    /// Says what holds the backfill up, each time that changes.
    pub(super) fn wait_for(&mut self, obstacle: Option<String>) {
        if let Some(news) = obstacle.as_ref().filter(|_| obstacle != self.obstacle) {
            self.say(&format!("{} Waiting: {}", Tone::Warning.paint("◷"), plain(news)));
        }
        self.obstacle = obstacle;
    }

    pub(super) fn say(&self, line: &str) {
        self.bar.suspend(|| output::note(line));
    }
}
