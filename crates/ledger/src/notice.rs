//! Tells waiters why they wait. Each new message costs a workflow a status write, so few are repeated.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use argosy_core::lock::{LockName, LockState};

use super::limit::LimitState;
use super::{GRACE, Limit, Replica};

/// Finding places takes a walk along the queue, so newcomers are told together, this often at most.
const NEWCOMER_INTERVAL: Duration = Duration::from_millis(250);
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESHES_PER_INTERVAL: usize = 50;
/// Up to this place a message follows every change. Further back, it waits until the place has halved or doubled.
const FRONT: usize = 3;
const HOLDERS_NAMED: usize = 3;

/// The locks whose waiters' places must be worked out again.
#[derive(Debug, Default)]
pub(super) struct Notices {
    with_newcomers: BTreeSet<LockName>,
    changed: BTreeSet<LockName>,
    next_welcome: Duration,
    next_refresh: Duration,
    report_wait: ReportWait,
}

/// Buckets usually report within moments, which is not worth a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ReportWait {
    #[default]
    Complete,
    QuietUntil(Duration),
    Overdue,
}

impl Notices {
    pub(super) fn expect_newcomers(&mut self, lock: &LockName) {
        self.with_newcomers.insert(lock.clone());
    }

    pub(super) fn expect_changes(&mut self, lock: &LockName) {
        self.changed.insert(lock.clone());
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let welcome = (!self.with_newcomers.is_empty()).then_some(self.next_welcome);
        let report_wait = if let ReportWait::QuietUntil(deadline) = self.report_wait { Some(deadline) } else { None };
        [welcome, (!self.changed.is_empty()).then_some(self.next_refresh), report_wait].into_iter().flatten().min()
    }
}

/// What a waiter last heard.
#[derive(Debug)]
pub(super) enum LastMessage {
    Never,
    /// Its status has a message from an earlier process. Replacing all of those at once would flood the API server.
    BeforeRestart,
    At(Box<Position>),
}

#[derive(Debug)]
pub(super) struct Position {
    place: usize,
    status: LockStatus,
}

/// What all the waiters at a lock are told.
#[derive(Clone, Debug, PartialEq, Eq)]
struct LockStatus {
    lock: LockName,
    limit: Limit,
    held: usize,
    named: Vec<String>,
    uncounted: Option<String>,
    /// Whether other replicas have waiters too. The ledger shows only some of those, so a place is a lower bound.
    is_shared: bool,
}

impl LastMessage {
    pub(super) fn state(&self) -> Option<LockState> {
        let Self::At(position) = self else { return None };
        let Position { place, status } = &**position;
        let message = status.message(*place);
        Some(LockState::Waiting { lock: status.lock.clone(), holders: status.named.clone(), message })
    }

    fn is_outdated(&self, status: &LockStatus, place: usize) -> bool {
        let Self::At(last_message) = self else { return true };
        if place <= FRONT {
            return last_message.place != place || last_message.status != *status;
        }
        last_message.status.lock != status.lock
            || last_message.status.limit != status.limit
            || last_message.status.uncounted != status.uncounted
            || place * 2 <= last_message.place
            || place >= last_message.place * 2
    }
}

impl LockStatus {
    /// Clients match on the opening words, which are Argo's.
    fn message(&self, place: usize) -> String {
        const POSTPONED: &str = "Workflow processing has been postponed because too many workflows are already running";
        let limit = match &self.limit {
            Limit::AtMost(limit) => *limit,
            Limit::Unreadable(reason) => return format!("Waiting to acquire the synchronization lock. {reason}"),
            Limit::Unknown | Limit::Unlimited => 0,
        };
        if let Some(pool) = &self.uncounted {
            return format!("Waiting for {} lock. Pool {pool} has yet to report its holders", self.lock);
        }
        let opening = match &self.lock {
            LockName::Parallelism => format!("{POSTPONED}. The controller's parallelism is {limit}"),
            LockName::NamespaceParallelism { namespace } => {
                format!("{POSTPONED}. The parallelism of namespace {namespace} is {limit}")
            }
            lock => format!("Waiting for {lock} lock. Lock status: {}/{limit}", limit.saturating_sub(self.held)),
        };
        let holders = match (self.named.join(", "), self.held.saturating_sub(self.named.len())) {
            (named, 0) if named.is_empty() && limit > 0 => "Kept for an earlier waiter".to_owned(),
            (named, 0) if named.is_empty() => "Held by nobody".to_owned(),
            (named, 0) => format!("Held by {named}"),
            (named, more) if named.is_empty() => format!("Held by {more} on other replicas"),
            (named, more) => format!("Held by {named} and {more} more"),
        };
        let bound = if self.is_shared { "at least " } else { "" };
        format!("{opening}. {holders}. Place in queue: {bound}{place}")
    }
}

impl Replica {
    pub(super) fn tell_waiters(&mut self, now: Duration) {
        self.notices.report_wait = match self.notices.report_wait {
            _ if self.owned.is_empty() || self.reported.is_unanimous() => ReportWait::Complete,
            ReportWait::Complete => ReportWait::QuietUntil(now + GRACE),
            ReportWait::QuietUntil(deadline) if deadline <= now => {
                for lock in self.limits.keys() {
                    self.notices.expect_newcomers(lock);
                }
                ReportWait::Overdue
            }
            unchanged => unchanged,
        };
        if !self.notices.changed.is_empty() && now >= self.notices.next_refresh {
            self.notices.next_refresh = now + REFRESH_INTERVAL;
            self.refresh();
        }
        if !self.notices.with_newcomers.is_empty() && now >= self.notices.next_welcome {
            self.notices.next_welcome = now + NEWCOMER_INTERVAL;
            for lock in mem::take(&mut self.notices.with_newcomers) {
                self.welcome(&lock);
            }
        }
    }

    fn welcome(&mut self, lock: &LockName) {
        let Some((status, waiters)) = self.walk(lock) else { return };
        for (id, place) in waiters {
            if self.claims.get(&id).is_some_and(|claim| matches!(claim.last_message, LastMessage::Never)) {
                self.tell(id, &status, place);
            }
        }
        for head in self.limits.get(lock).into_iter().flat_map(|state| &state.parked).flatten() {
            if let Some(queue) = self.claims.get(&head.claim_id).and_then(|claim| self.queues.get_mut(&claim.lock_set))
            {
                queue.has_newcomers = false;
            }
        }
    }

    /// Renews the outdated messages that are nearest to the front of their queues.
    fn refresh(&mut self) {
        let walks: Vec<_> = mem::take(&mut self.notices.changed).iter().filter_map(|lock| self.walk(lock)).collect();
        let mut outdated = Vec::new();
        for (status, waiters) in &walks {
            let is_outdated = |(id, place): &&(u64, usize)| {
                self.claims.get(id).is_some_and(|claim| claim.last_message.is_outdated(status, *place))
            };
            outdated.extend(waiters.iter().filter(is_outdated).map(|&(id, place)| (place, id, status)));
        }
        outdated.sort_unstable_by_key(|(place, id, _)| (*place, *id));
        for (index, (place, id, status)) in outdated.into_iter().enumerate() {
            if index < REFRESHES_PER_INTERVAL {
                self.tell(id, status, place);
            } else {
                self.notices.expect_changes(&status.lock);
            }
        }
    }

    /// The claims that wait at a lock, in order and with their places. There is nothing to say while its limit is being read.
    fn walk(&self, lock: &LockName) -> Option<(LockStatus, Vec<(u64, usize)>)> {
        let state = self.limits.get(lock).filter(|state| state.limit != Limit::Unknown)?;
        if state.uncounted.is_some() && self.notices.report_wait != ReportWait::Overdue {
            return None;
        }
        let routes = state.parked.iter().flatten().filter_map(|head| Some(&self.claims.get(&head.claim_id)?.lock_set));
        let mut waiters: Vec<_> =
            routes.filter_map(|lock_set| self.queues.get(lock_set)).flat_map(|queue| &queue.waiters).collect();
        waiters.sort();
        let places = waiters.into_iter().zip(1..);
        let places = places.map(|(rank, place)| (rank.claim_id, place + state.others.surely_ahead_of(rank)));
        Some((self.describe(lock, state), places.collect()))
    }

    fn describe(&self, lock: &LockName, state: &LimitState) -> LockStatus {
        let holders = state.holders.iter().chain(state.promised.iter().map(|rank| &rank.claim_id));
        let named = holders.filter_map(|id| self.claims.get(id)).take(HOLDERS_NAMED);
        LockStatus {
            lock: lock.clone(),
            limit: state.limit.clone(),
            held: state.others.holders.saturating_add(state.holders.len() + state.promised.len()),
            named: named.map(|claim| claim.holder.clone()).collect(),
            uncounted: state.uncounted.clone(),
            is_shared: !state.others.queues.is_empty(),
        }
    }

    fn tell(&mut self, id: u64, status: &LockStatus, place: usize) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        claim.last_message = LastMessage::At(Box::new(Position { place, status: status.clone() }));
        if let Some(state) = claim.last_message.state() {
            self.answer(id, state);
        }
    }
}
