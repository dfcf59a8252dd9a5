//! Works through the queue of a CronWorkflow's backfills, oldest tick first, and records how their runs end.
//!
//! A workflow is created first and recorded afterwards. If a reconcile dies in between, the next one finds the
//! workflow, which the gc-controller keeps until its end is in the record.

use std::sync::Arc;

use argosy_engine::schedule::{BackfillRun, Backfills, Entry, Fate, Timetable};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::Outcome;
use crate::children::{Child, State};

const MAX_MESSAGE: usize = 1024;

pub(super) struct Backfiller {
    /// Absent if no backfill was ever asked for.
    record: Option<Backfills>,
    /// The UIDs of the backfills' active workflows, also of those that a retry has revived.
    active: Vec<Arc<str>>,
    /// The run whose outcome is awaited.
    firing: Option<BackfillRun>,
    is_refused: bool,
}

impl Backfiller {
    /// Brings the record up to date with the children.
    pub(super) fn new(mut record: Option<Backfills>, children: &[Child]) -> Self {
        let runs: Vec<_> = children.iter().filter_map(|child| Some((child.backfill?, child))).collect();
        if let Some(record) = &mut record {
            let deleted = record.running().filter(|run| runs.iter().all(|(shown, _)| shown != run));
            let deleted: Vec<_> = deleted.map(|run| (run, Fate::Deleted)).collect();
            for (run, fate) in deleted.into_iter().chain(runs.iter().map(|(run, child)| (*run, child.state.into()))) {
                note(record, run, fate);
            }
        }
        let active = runs.iter().filter(|(_, child)| child.state == State::Active);
        Self { record, active: active.map(|(_, child)| child.uid.clone()).collect(), firing: None, is_refused: false }
    }

    /// Accepts the backfills that are new, unless their ticks are not ours. The command has to guess the controller's
    /// zone where the CronWorkflow names none. Once accepted, ticks run even if the schedule changes.
    pub(super) fn take_up(&mut self, timetable: &Timetable, zone: &TimeZone) {
        let Some(record) = self.record.as_mut().filter(|record| record.seen < record.latest) else { return };
        let seen = std::mem::replace(&mut record.seen, record.latest);
        let is_new = |entry: Entry| entry.backfill > seen;
        let is_due = |tick: Timestamp| {
            tick.checked_sub(SignedDuration::from_secs(1))
                .is_ok_and(|before| timetable.next_after(before) == Some(tick))
        };
        let stray = record.queue.select(is_new).take(Backfills::MAX_TICKS).find(|(tick, _)| !is_due(*tick));
        record.refusal = stray.map(|(tick, _)| {
            let zone = timetable.zone().unwrap_or(zone).iana_name().unwrap_or("the controller's zone");
            format!("{tick} is not a tick of the schedules in {zone}. Name the zone in spec.timezone, and ask again")
        });
        if stray.is_some() {
            record.queue.retain(|entry| !is_new(entry));
        }
    }

    /// The run to start now, if there is room for one. `obstacle` says why none may start.
    pub(super) fn next(
        &mut self,
        obstacle: Option<String>,
        is_exclusive: bool,
        has_schedule_fired: impl Fn(Timestamp) -> bool,
    ) -> Option<BackfillRun> {
        let record = self.record.as_mut().filter(|_| !self.is_refused)?;
        let head = loop {
            let head = record.queue.iter().next();
            match head {
                Some((tick, entry)) if entry.fate == Fate::Queued && has_schedule_fired(tick) => {
                    record.queue.remove(tick);
                }
                _ => break head,
            }
        };
        record.waiting = obstacle.filter(|_| head.is_some()).map(shortened);
        let limit = if is_exclusive { 1 } else { record.parallelism.clamp(1, Backfills::MAX_PARALLELISM) };
        let has_room = record.waiting.is_none() && self.active.len() < limit as usize;
        self.firing = head.filter(|_| has_room).map(BackfillRun::from);
        self.firing
    }

    pub(super) fn is_firing(&self) -> bool {
        self.firing.is_some()
    }

    /// Records the result of the last firing. A tick that is refused stays at the head of the queue.
    pub(super) fn record(&mut self, outcome: Outcome) {
        let (Some(run), Some(record)) = (self.firing.take(), &mut self.record) else { return };
        match outcome {
            Outcome::Started(child) => {
                self.active.push(child.uid);
                note(record, run, Fate::Running);
            }
            Outcome::NameTaken => note(record, run, Fate::AlreadyExists),
            Outcome::Refused(message) | Outcome::OverQuota(message) => {
                record.waiting = Some(shortened(message));
                self.is_refused = true;
            }
        }
    }

    /// Notes whether a tick of the schedule is waiting for its turn, so that no restart makes it late.
    pub(super) fn hold_tick(&mut self, is_held: bool) {
        if let Some(record) = &mut self.record {
            record.holds_tick = is_held;
        }
    }

    /// Whether a backfill's workflow is active, or a tick of the schedule has been waiting for one.
    pub(super) fn is_in_the_way(&self) -> bool {
        !self.active.is_empty() || self.record.as_ref().is_some_and(|record| record.holds_tick)
    }

    pub(super) fn has_fired(&self, tick: Timestamp) -> bool {
        self.record.as_ref().and_then(|record| record.runs.get(tick)).is_some_and(|entry| entry.fate.has_fired())
    }

    pub(super) fn has_queue(&self) -> bool {
        self.record.as_ref().is_some_and(|record| !record.queue.is_empty())
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &str> {
        self.active.iter().map(|uid| &**uid)
    }

    /// The record to store.
    pub(super) fn stored(&self) -> Option<&Backfills> {
        self.record.as_ref()
    }
}

/// Moves a run from the queue to the runs, or updates it there.
fn note(record: &mut Backfills, run: BackfillRun, fate: Fate) {
    // A tick that was cancelled just as it fired, and then asked for anew, has had its one run.
    let is_answered = |entry: Entry| entry.backfill <= run.backfill || entry.fate == Fate::Queued;
    if record.queue.get(run.tick).is_some_and(is_answered) {
        record.queue.remove(run.tick);
    }
    if record.follows(run) {
        record.runs.set(run.tick, run.entry(fate));
    }
}

fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    message
}
