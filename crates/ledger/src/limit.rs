//! One limit as one replica sees it, and the rule for who may take a slot.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use argosy_core::lock::LockName;

use super::cache::CachedLedger;
use super::{Entry, Ledger, Rank};

/// How many may hold a lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    /// Not read yet. Claims wait.
    #[default]
    Unknown,
    /// Not read yet, for this reason, which may pass.
    Unreadable(String),
    AtMost(usize),
    Unlimited,
}

/// The limits on running workflows. Zero is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parallelism {
    pub total: usize,
    pub per_namespace: usize,
    /// Namespaces with a limit of their own.
    pub namespaces: BTreeMap<String, usize>,
}

impl Parallelism {
    /// The limit of any lock but a semaphore.
    pub(super) fn limit(&self, lock: &LockName) -> Option<Limit> {
        let limit = match lock {
            LockName::Parallelism => self.total,
            LockName::NamespaceParallelism { namespace } => {
                self.namespaces.get(namespace).copied().unwrap_or(self.per_namespace)
            }
            LockName::Mutex { .. } => 1,
            LockName::Semaphore { .. } | LockName::Database(_) => return None,
        };
        Some(if limit == 0 { Limit::Unlimited } else { Limit::AtMost(limit) })
    }
}

/// What a ledger says of the buckets that others own.
#[derive(Debug, Default)]
pub(super) struct Others {
    pub holders: usize,
    /// One for each replica that has a waiter.
    pub queues: Vec<QueueSummary>,
    keeper: Option<Rank>,
}

/// What an [`Entry`] says of a replica's queue.
#[derive(Debug)]
pub(super) struct QueueSummary {
    pub best: Rank,
    pub demand: usize,
    pub marks: Vec<Rank>,
}

impl QueueSummary {
    /// At most this many of its waiters rank before this one.
    fn ahead_of(&self, rank: &Rank) -> usize {
        let mut places = iter::once(&self.best).chain(&self.marks).zip((0..usize::BITS).map(|power| 1usize << power));
        places.find(|(mark, _)| *mark >= rank).map_or(self.demand, |(_, place)| (place - 1).min(self.demand))
    }
}

impl Others {
    /// At least this many of their waiters rank before this one.
    pub(super) fn surely_ahead_of(&self, rank: &Rank) -> usize {
        let marks_before =
            |queue: &QueueSummary| iter::once(&queue.best).chain(&queue.marks).filter(|mark| *mark < rank).count();
        // The marks are at the places 1, 2, 4 and so on.
        self.queues.iter().map(|queue| (1_usize << marks_before(queue).min(32)) / 2).sum()
    }

    pub(super) fn new(ledger: Option<&Ledger>, own_pool: &str, owned: &BTreeMap<u32, u64>) -> Self {
        let entries = ledger.into_iter().flat_map(Ledger::entries);
        let entries = entries.filter(|(pool, bucket, _)| *pool != own_pool || !owned.contains_key(bucket));
        let entries = entries.map(|(_, _, entry)| entry);
        let summary = |entry: &Entry| {
            Some(QueueSummary { best: entry.waiter.clone()?, demand: entry.demand.max(1), marks: entry.marks.clone() })
        };
        Self {
            holders: entries.clone().fold(0, |sum, entry| entry.holders.saturating_add(sum)),
            queues: entries.clone().filter_map(summary).collect(),
            keeper: entries.filter_map(|entry| entry.keeper.as_ref()).min().cloned(),
        }
    }

    /// How many slots to leave for those who may rank before this waiter.
    fn ahead_of(&self, rank: &Rank) -> usize {
        self.queues.iter().fold(0, |sum, queue| queue.ahead_of(rank).saturating_add(sum))
    }
}

#[derive(Debug, Default)]
pub(super) struct LimitState {
    pub limit: Limit,
    /// How many claims name this lock, at any stage.
    pub users: usize,
    /// Claims that have a slot, oldest first. Some may still be reserving their other locks.
    pub holders: BTreeSet<u64>,
    pub holders_by_bucket: BTreeMap<u32, usize>,
    /// Claims that were promised a slot which the ledger does not count yet.
    pub promised: BTreeSet<Rank>,
    /// The heads of the queues that wait here: first those that are not nested, then those that are.
    pub parked: [BTreeSet<Rank>; 2],
    /// Heads of queues that wait elsewhere and have a slot kept here.
    pub keepers: BTreeSet<Rank>,
    pub others: Others,
    /// A pool that has not reported this lock's holders. Until it has, no slot is known to be free.
    pub uncounted: Option<String>,
    pub cache: CachedLedger,
}

impl LimitState {
    /// Whether it is this waiter's turn, after `promised` slots have gone to others.
    pub(super) fn admits(&self, rank: &Rank, is_nested: bool, promised: usize) -> bool {
        let spoken_for = self.others.ahead_of(rank).saturating_add(self.keeps_slot_from(rank, is_nested).into());
        self.limit == Limit::Unlimited || self.free(promised) > spoken_for
    }

    /// The claims whose slot has gone to another replica, or to a lower limit, since it was promised.
    pub(super) fn broken_promises(&self, is_nested: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut broken = Vec::new();
        for (index, rank) in self.promised.iter().enumerate() {
            if !self.admits(rank, is_nested(rank.claim_id), index - broken.len()) {
                broken.push(rank.claim_id);
            }
        }
        broken
    }

    fn free(&self, promised: usize) -> usize {
        match self.limit {
            Limit::AtMost(limit) if self.uncounted.is_none() => {
                limit.saturating_sub(self.others.holders).saturating_sub(self.holders.len() + promised)
            }
            Limit::Unlimited => usize::MAX,
            Limit::AtMost(_) | Limit::Unknown | Limit::Unreadable(_) => 0,
        }
    }

    /// No slot is kept from a nested claim: the keeper may be waiting for what that claim's workflow holds.
    fn keeps_slot_from(&self, rank: &Rank, is_nested: bool) -> bool {
        !is_nested && self.keepers.first().into_iter().chain(&self.others.keeper).any(|keeper| keeper < rank)
    }

    /// The best parked waiter of each kind, and whether it is nested.
    pub(super) fn fronts(&self) -> impl Iterator<Item = (&Rank, bool)> {
        self.parked.iter().zip([false, true]).filter_map(|(heads, is_nested)| Some((heads.first()?, is_nested)))
    }

    /// The parked waiter that other replicas must let go first. One that a kept slot holds back is left out, or it
    /// would in turn hold back their nested claims.
    pub(super) fn best_waiter(&self) -> Option<&Rank> {
        let has_spare = self.free(self.promised.len()) > 1;
        let unhindered = self.fronts().filter(|(rank, is_nested)| has_spare || !self.keeps_slot_from(rank, *is_nested));
        unhindered.map(|(rank, _)| rank).min()
    }

    /// How many more slots this replica may want, once `reserved` more are counted.
    pub(super) fn demand(&self, reserved: usize) -> usize {
        let rounded = self.users.saturating_sub(self.holders.len() + reserved).next_power_of_two();
        if let Limit::AtMost(limit) = self.limit { rounded.min(limit) } else { rounded }
    }

    pub(super) fn add_holder(&mut self, claim: u64, bucket: u32) {
        if self.holders.insert(claim) {
            *self.holders_by_bucket.entry(bucket).or_default() += 1;
        }
    }

    pub(super) fn remove_holder(&mut self, claim: u64, bucket: u32) {
        if self.holders.remove(&claim) {
            match self.holders_by_bucket.get_mut(&bucket) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders_by_bucket.remove(&bucket)),
            }
        }
    }
}
