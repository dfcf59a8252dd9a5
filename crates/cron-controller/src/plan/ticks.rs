//! Sorts the ticks that have come since the last settled one into those that may still fire and those that are missed.

use argosy_core::CronSpec;
use argosy_engine::schedule::Timetable;
use jiff::Timestamp;

/// A tick is on time for this many seconds, which outlast a restart or a change of leader.
const GRACE: i64 = 60;
/// The most ticks that fire late after the API server has refused them for a while.
const MAX_OWED: usize = 100;
/// Missed ticks are counted up to here, so that a long gap costs no more than a short one.
const MAX_COUNTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Concurrency {
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub concurrency: Concurrency,
    /// `startingDeadlineSeconds`, unless it is 0.
    pub deadline: Option<i64>,
    pub catch_up: usize,
    /// The latest tick has had to wait for a backfill, which does not make it late.
    pub is_behind_backfill: bool,
}

/// Ticks in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: usize,
    /// More came before `first`.
    pub is_cut_short: bool,
}

#[derive(Debug, Default)]
pub(super) struct Due {
    /// Latest first.
    pub open: Vec<Timestamp>,
    /// All before the open ones.
    pub missed: Option<Span>,
}

impl Policy {
    pub(super) fn new(spec: &CronSpec, catch_up: usize, is_backfill_in_the_way: bool) -> Self {
        let concurrency = match spec.concurrency_policy.as_str() {
            "Forbid" => Concurrency::Forbid,
            "Replace" => Concurrency::Replace,
            _ => Concurrency::Allow,
        };
        // Each tick would end the workflow of the one before it.
        let catch_up = if concurrency == Concurrency::Replace { catch_up.min(1) } else { catch_up };
        let deadline = spec.starting_deadline_seconds.filter(|seconds| *seconds > 0);
        let is_behind_backfill = is_backfill_in_the_way && concurrency != Concurrency::Allow;
        Self { concurrency, deadline, catch_up, is_behind_backfill }
    }

    /// The ticks after `settled`, up to `now`. The time since `queued_at` was spent in our own queue, and is forgiven.
    /// So is the time since `blocked`, in which the API server would take no workflow, unless a deadline says
    /// otherwise.
    pub(super) fn due(
        self,
        timetable: &Timetable,
        settled: Timestamp,
        blocked: Option<Timestamp>,
        queued_at: Timestamp,
        now: Timestamp,
    ) -> Due {
        let is_open = |position: usize, tick: Timestamp| {
            let is_within = |seconds: i64, of: Timestamp| of.as_second() - tick.as_second() < seconds;
            let most_owed = if self.concurrency == Concurrency::Allow { MAX_OWED } else { 1 };
            if self.deadline.is_none() && position < most_owed && blocked.is_some_and(|since| is_within(GRACE, since)) {
                return true;
            }
            if position == 0 && self.is_behind_backfill {
                true
            } else if position < self.catch_up {
                self.deadline.is_none_or(|deadline| is_within(deadline, queued_at))
            } else if position == 0 {
                is_within(self.deadline.unwrap_or(GRACE), queued_at)
            } else {
                self.concurrency == Concurrency::Allow && is_within(self.deadline.unwrap_or(GRACE).min(GRACE), now)
            }
        };
        let mut ticks = timetable.back_from(now).take_while(|tick| *tick > settled).peekable();
        let mut due = Due::default();
        while let Some(tick) = ticks.next_if(|tick| is_open(due.open.len(), *tick)) {
            due.open.push(tick);
        }
        due.missed = ticks.next().map(|last| {
            let earlier = ticks.by_ref().take(MAX_COUNTED - 1);
            let (first, count) = earlier.fold((last, 1), |(_, count), tick| (tick, count + 1));
            Span { first, last, count, is_cut_short: ticks.next().is_some() }
        });
        due
    }
}

impl From<Timestamp> for Span {
    fn from(tick: Timestamp) -> Self {
        Self { first: tick, last: tick, count: 1, is_cut_short: false }
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self { count: 1, last, .. } => write!(formatter, "the tick of {last}"),
            Self { count, last, is_cut_short: true, .. } => write!(formatter, "over {count} ticks up to {last}"),
            Self { count, first, last, .. } => write!(formatter, "{count} ticks from {first} to {last}"),
        }
    }
}
