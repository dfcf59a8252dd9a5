//! Divides a controller's work among its replicas, by bucket.
//!
//! Each replica keeps a member Lease. One of them, the planner, writes the group's plan, which grants each bucket to a
//! member. Work on an object holds a [`Tenure`] of its bucket. To move a bucket, the planner recalls it; its holder
//! ends the tenures, waits until they are dropped, and reports that; and only then is it granted again.

pub(crate) mod autoscaler;
mod buckets;
mod follow;
mod member;
mod metrics;
mod plan;
mod roster;
mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::names::{BUCKETS, DEFAULT_POOL};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::autoscaler::{Placed, Scaling};
pub use self::buckets::{Buckets, parse_bucket};
pub use self::follow::{ShardedWatch, Unlabelled};
pub(crate) use self::member::Membership;
pub use self::plan::{Plan, Slot};
pub use self::roster::{GROUP_LABEL, Group, GroupLease, Load, Member, Report, Roster};
pub use self::terms::Tenure;
use self::terms::Term;

/// This replica's share of the work, as it changes. It is cheap to clone.
#[derive(Clone)]
pub struct Shard {
    held: watch::Receiver<Held>,
    /// Keeps the channel of a replica that is alone open.
    alone: Option<Arc<watch::Sender<Held>>>,
    pool: Option<Arc<str>>,
    era: u64,
}

/// The buckets that a replica holds at one moment. It is cheap to clone.
#[derive(Clone)]
pub struct Held {
    /// By bucket.
    terms: Arc<[Option<Arc<Term>>]>,
    /// The workflow-controller's pools that have a replica.
    pools: Arc<BTreeSet<String>>,
}

impl Shard {
    /// Holds every bucket of every pool until the shutdown.
    pub fn alone(shutdown: &CancellationToken) -> Self {
        let terms = (0..BUCKETS).map(|bucket| Some(Term::begin(bucket, 1, shutdown))).collect();
        let (sender, held) = watch::channel(Held { terms, pools: Arc::default() });
        Self { held, alone: Some(Arc::new(sender)), pool: None, era: 0 }
    }

    /// Whether no other replica can act, so that nothing needs to be shared.
    pub fn is_alone(&self) -> bool {
        self.alone.is_some()
    }

    /// The pool that this replica serves. `None` means all: it is alone, or its part has no pools.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// The same in all replicas. It changes whenever a controller that shares nothing, such as Argo's, may have acted.
    pub fn era(&self) -> u64 {
        self.era
    }

    /// What is held now. A watch may not have listed it yet.
    pub fn held(&self) -> Held {
        self.held.borrow().clone()
    }

    /// Wakes at each change of what is held, or of the pools that have a replica.
    pub fn changes(&self) -> watch::Receiver<Held> {
        self.held.clone()
    }

    /// Runs the work whenever this replica holds bucket 0, and so does what only one of its group may. Never returns.
    /// The work should return soon after its tenure ends, and is dropped when that is overdue.
    pub async fn while_first<F: Future<Output = ()>>(&self, mut work: impl FnMut(Tenure) -> F) {
        let mut changes = self.changes();
        loop {
            let tenure = changes.borrow_and_update().tenure(0);
            if let Some(tenure) = tenure {
                tenure.bound(work(tenure.clone())).await;
                tenure.ending().cancelled().await;
            } else if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Selects this replica's pool. The default pool also sees objects with no pool, or one that has no replica.
    pub fn pool_selector(&self, held: &Held) -> String {
        match self.pool() {
            None => String::new(),
            Some(DEFAULT_POOL) => {
                let others: Vec<_> =
                    held.pools.iter().map(String::as_str).filter(|pool| *pool != DEFAULT_POOL).collect();
                if others.is_empty() { String::new() } else { format!("{} notin ({})", label::POOL, others.join(",")) }
            }
            Some(pool) => format!("{}={pool}", label::POOL),
        }
    }

    pub(crate) fn in_era(self, era: u64) -> Self {
        Self { era, ..self }
    }
}

impl Default for Held {
    fn default() -> Self {
        Self { terms: (0..BUCKETS).map(|_| None).collect(), pools: Arc::default() }
    }
}

impl Held {
    pub fn buckets(&self) -> Buckets {
        self.terms.iter().flatten().map(|term| term.bucket).collect()
    }

    /// Grows each time the bucket is granted.
    pub fn epoch(&self, bucket: u32) -> Option<u64> {
        self.term(bucket).map(|term| term.epoch)
    }

    /// `None` if the bucket was not held then, or has had to go since.
    pub fn tenure(&self, bucket: u32) -> Option<Tenure> {
        Tenure::of(self.term(bucket)?)
    }

    /// The buckets that the other has too, under the same grant.
    pub fn shared_with(&self, other: &Self) -> Buckets {
        self.buckets().iter().filter(|bucket| self.epoch(*bucket) == other.epoch(*bucket)).collect()
    }

    /// The workflow-controller's pools that have a replica. Only its own replicas know them.
    pub fn pools(&self) -> &BTreeSet<String> {
        &self.pools
    }

    /// Counts objects that came to a bucket, or left it, toward its load. [`ShardedWatch::run`] does so itself.
    pub fn count_objects(&self, bucket: u32, change: i64) {
        if let Some(term) = self.term(bucket) {
            term.count_objects(change);
        }
    }

    fn term(&self, bucket: u32) -> Option<&Arc<Term>> {
        self.terms.get(bucket as usize)?.as_ref()
    }
}
