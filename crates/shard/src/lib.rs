//! Divides a controller's work among its replicas, by bucket.
//!
//! Each replica keeps a member Lease. One of them, the planner, writes the group's plan, which grants each bucket to a
//! member. Work on an object holds a [`BucketGuard`] of its bucket. To move a bucket, the planner recalls it; its
//! holder cancels that work, waits until all guards are dropped, and reports that. Only then is it granted again.

mod argos_lease;
mod component;
mod follow;
mod guard;
mod lease;
mod member;
mod membership;
mod metrics;
pub mod placement;
mod plan;
mod scaling;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

use std::collections::BTreeSet;
use std::sync::Arc;

use argosy_core::Buckets;
use argosy_core::keys::label;
use argosy_core::names::{BUCKETS, DEFAULT_POOL};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::argos_lease::{ArgosLease, SHARED_IDENTITY};
pub use self::component::Component;
pub use self::follow::{ShardedWatch, Unlabelled};
use self::guard::BucketGrant;
pub use self::guard::BucketGuard;
pub use self::lease::{Installation, LeaseConfig};
pub use self::member::{Evicted, LocalMember, Planning};
pub use self::membership::{BucketPlan, GROUP_LABEL, Group, GroupLease, Load, Member, Membership, Report, Slot};
pub use self::scaling::{Placed, SCALING, Scaling};

/// This replica's share of the work, as it changes. It is cheap to clone.
#[derive(Clone)]
pub struct Shard {
    held: watch::Receiver<HeldBuckets>,
    /// Keeps the channel of a replica that is alone open.
    alone: Option<Arc<watch::Sender<HeldBuckets>>>,
    pool: Option<Arc<str>>,
    term: u64,
}

/// The buckets that a replica holds at one moment. It is cheap to clone.
#[derive(Clone, Default)]
pub struct HeldBuckets {
    /// By bucket, or empty if none is held.
    grants: Arc<[Option<Arc<BucketGrant>>]>,
    /// The workflow-controller's pools that have a replica.
    pools: Arc<BTreeSet<String>>,
}

impl Shard {
    /// Holds every bucket of every pool until the shutdown.
    pub fn alone(shutdown: &CancellationToken) -> Self {
        let grants = (0..BUCKETS).map(|bucket| Some(BucketGrant::begin(bucket, 1, shutdown))).collect();
        let (sender, held) = watch::channel(HeldBuckets { grants, pools: Arc::default() });
        Self { held, alone: Some(Arc::new(sender)), pool: None, term: 0 }
    }

    /// Whether no other replica can act, so that nothing needs to be shared.
    pub fn is_alone(&self) -> bool {
        self.alone.is_some()
    }

    /// The pool that this replica serves. `None` means all: it is alone, or its component has no pools.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// The same in all replicas. It changes whenever a controller that shares nothing, such as Argo's, may have acted.
    pub fn term(&self) -> u64 {
        self.term
    }

    /// What is held now. A watch may not have listed it yet.
    pub fn held(&self) -> HeldBuckets {
        self.held.borrow().clone()
    }

    /// Wakes at each change of what is held, or of the pools that have a replica.
    pub fn changes(&self) -> watch::Receiver<HeldBuckets> {
        self.held.clone()
    }

    /// Runs work that only one replica of the group may do, whenever this one holds bucket 0. The work is dropped when
    /// that bucket must go. Never returns.
    pub async fn run_singleton<F: Future<Output = ()>>(&self, mut work: impl FnMut(BucketGuard) -> F) {
        let mut changes = self.changes();
        loop {
            let guard = changes.borrow_and_update().guard(0);
            if let Some(guard) = guard {
                guard.ending().run_until_cancelled(work(guard.clone())).await;
                guard.ending().cancelled().await;
            } else if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Selects this replica's pool. The default pool also sees objects with no pool, or one that has no replica.
    pub fn pool_selector(&self, held: &HeldBuckets) -> String {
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

    pub fn in_term(self, term: u64) -> Self {
        Self { term, ..self }
    }
}

impl HeldBuckets {
    pub fn buckets(&self) -> Buckets {
        self.grants.iter().flatten().map(|grant| grant.bucket).collect()
    }

    /// Grows each time the bucket is granted.
    pub fn epoch(&self, bucket: u32) -> Option<u64> {
        self.grant(bucket).map(|grant| grant.epoch)
    }

    /// `None` if the bucket was not held then, or has had to go since.
    pub fn guard(&self, bucket: u32) -> Option<BucketGuard> {
        BucketGuard::of(self.grant(bucket)?)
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
        if let Some(grant) = self.grant(bucket) {
            grant.count_objects(change);
        }
    }

    fn grant(&self, bucket: u32) -> Option<&Arc<BucketGrant>> {
        self.grants.get(bucket as usize)?.as_ref()
    }
}
