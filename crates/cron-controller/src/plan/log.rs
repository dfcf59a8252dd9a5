//! Keeps the log of what became of the schedule's ticks, which outlasts their workflows and their events.

use std::collections::BTreeMap;

use argosy_core::ObjectMeta;
use argosy_engine::schedule::{Fate, TickLog, tick_of};
use jiff::Timestamp;

use crate::children::Child;

/// The log is part of every write of every CronWorkflow, so it is kept under two kilobytes.
const MAX_STRETCHES: usize = 50;
/// The most deleted workflows that one reconcile notes, since an edited log may claim any number.
const MAX_DELETED: usize = 1000;

pub(super) struct Log(TickLog);

impl Log {
    /// The stored log, with what the children show.
    pub(super) fn new(cron: &ObjectMeta, children: &[Child], now: Timestamp) -> Self {
        let ticks = children.iter().filter_map(|child| Some((tick_of(&child.name, &cron.name)?, child.state.into())));
        let shown: BTreeMap<Timestamp, Fate> = ticks.filter(|(tick, _)| *tick <= now).collect();
        let mut log = TickLog::of(cron);
        let running = log.select(|entry| entry.fate == Fate::Running).map(|(tick, _)| tick);
        let deleted: Vec<_> = running.filter(|tick| !shown.contains_key(tick)).take(MAX_DELETED).collect();
        for (tick, fate) in deleted.into_iter().map(|tick| (tick, Fate::Deleted)).chain(shown) {
            log.set(tick, fate.into());
        }
        Self(log)
    }

    pub(super) fn note(&mut self, ticks: impl IntoIterator<Item = Timestamp>, fate: Fate) {
        for tick in ticks {
            self.0.set(tick, fate.into());
        }
    }

    pub(super) fn has_fired(&self, tick: Timestamp) -> bool {
        self.0.get(tick).is_some_and(|entry| entry.fate.has_fired())
    }

    /// The annotation, if there is anything to put in it.
    pub(super) fn text(&self) -> Option<String> {
        let mut log = self.0.clone();
        log.keep_latest(MAX_STRETCHES);
        (!log.is_empty()).then(|| log.to_string())
    }
}
