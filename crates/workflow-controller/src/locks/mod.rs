//! Serves the runs' claims on mutexes, semaphores and parallelism: the I/O around the `argosy_ledger` crate.

mod database;
mod handle;
mod leases;
mod metrics;
mod parallelism;
mod semaphores;
mod start;
mod store;
mod takeover;
#[cfg(test)]
mod tests;
mod vacancy;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::names::{BUCKETS, DEFAULT_POOL};
use argosy_engine::{Claim, Event};
use argosy_ledger::{Replica, Swap};
use argosy_runtime::{BucketGuard, Environment, lock};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::database::DatabaseClaims;
use self::leases::LeaseStore;
use self::takeover::PoolOf;

pub(crate) use self::handle::LockHandle;
use self::semaphores::Semaphores;
use self::start::Start;
use self::store::{InMemory, News, Store, Swapped};

/// Until when a pod with this deletion time keeps a deleted workflow's locks. The wait is bounded, since a pod on a
/// lost node never goes.
pub(crate) fn may_still_run(due: Timestamp) -> Timestamp {
    due.checked_add(SignedDuration::from_secs(60)).unwrap_or(Timestamp::MAX)
}

/// A handle that is cheap to clone. Nothing is granted until [`Locks::serve`] runs.
#[derive(Clone)]
pub(crate) struct Locks(Arc<Shared>);

struct Shared {
    environment: Environment,
    state: Mutex<State>,
    wake: Notify,
    started: Instant,
}

struct State {
    replica: Replica,
    /// The workflows that have said what they hold, by UID.
    listeners: HashMap<String, Listener>,
    semaphores: Semaphores,
    database_claims: DatabaseClaims,
    /// For each of our buckets, adopted or not, the token that is cancelled when it must go.
    endings: BTreeMap<u32, CancellationToken>,
    start: Start,
    /// The pools without a replica that this one stands in for.
    vacant: BTreeSet<String>,
}

/// Where a workflow's answers go.
struct Listener {
    bucket: u32,
    tell: Box<dyn Fn(Event) + Send>,
}

impl Locks {
    pub(crate) fn new(environment: &Environment) -> Self {
        let state = State {
            replica: Replica::new(environment.shard.pool().unwrap_or(DEFAULT_POOL), BUCKETS),
            listeners: HashMap::new(),
            semaphores: Semaphores::default(),
            database_claims: DatabaseClaims::default(),
            endings: BTreeMap::new(),
            start: Start::new(!environment.shard.is_alone()),
            vacant: BTreeSet::new(),
        };
        let (environment, state) = (environment.clone(), Mutex::new(state));
        let locks = Self(Arc::new(Shared { environment, state, wake: Notify::new(), started: Instant::now() }));
        metrics::register(&locks);
        locks
    }

    /// Call this as soon as the watch shows a workflow, so that its bucket's adoption waits to hear what it holds.
    pub(crate) fn join(&self, uid: &str, guard: &BucketGuard) -> LockHandle {
        let mut state = lock(&self.0.state);
        if state.enter(guard) && !state.replica.owns(guard.bucket()) {
            state.start.expect(uid, guard.bucket());
        }
        LockHandle::new(self.clone(), uid, guard)
    }

    /// Every workflow that a list showed in these buckets has joined. Naming a bucket again does no harm.
    pub(crate) fn listed(&self, guards: impl IntoIterator<Item = BucketGuard>) {
        self.change(|state| {
            for guard in guards {
                if state.enter(&guard) && !state.replica.owns(guard.bucket()) {
                    state.start.workflows_listed(guard.bucket(), guard.epoch());
                }
            }
        });
    }

    /// Grants claims until shutdown begins. `pool_of` names the pool that serves a namespace.
    pub(crate) async fn serve(self, pool_of: impl Fn(&str) -> String + Send + Sync) {
        tokio::select! {
            biased;
            () = self.0.environment.shutdown.cancelled() => {}
            () = parallelism::follow(&self) => {}
            () = semaphores::retire_idle(&self) => {}
            () = database::serve(&self) => {}
            () = self.use_store(&pool_of) => {}
        }
        lock(&self.0.state).semaphores = Semaphores::default();
    }

    /// Never returns.
    async fn use_store(&self, pool_of: PoolOf<'_>) {
        if self.0.environment.shard.is_alone() {
            return self.keep_ledgers(&InMemory::default()).await;
        }
        let leases = LeaseStore::new(&self.0.environment);
        let ledgers = self.keep_ledgers(&leases);
        tokio::join!(ledgers, takeover::serve(self, pool_of), vacancy::serve(self, &leases, pool_of));
    }

    /// Never returns.
    async fn keep_ledgers(&self, store: &impl Store) {
        let take = |news| {
            self.change(|state| match news {
                News::Changed(key, snapshot) => state.replica.observe(&key, snapshot),
                News::Listed { version, ledgers } => {
                    state.replica.observe_all(version, ledgers);
                    state.start.ledgers_listed();
                }
            });
        };
        tokio::join!(store.follow(take), self.write_ledgers(store));
    }

    /// Each ledger has one write under way at most, and its next takes in all that happened meanwhile.
    async fn write_ledgers(&self, store: &impl Store) {
        let mut buckets = self.0.environment.shard.changes();
        let mut writes = FuturesUnordered::new();
        let mut outcomes = Vec::new();
        loop {
            let (swaps, deadline) = {
                let mut state = lock(&self.0.state);
                for (key, Swapped { outcome, refusal }) in outcomes.drain(..) {
                    if let Some(reason) = &refusal {
                        state.replica.explain_refusal(&key, reason);
                    }
                    state.replica.swapped(&key, outcome);
                }
                state.advance(self.now())
            };
            for swap in swaps {
                let key = swap.key.clone();
                writes.push(store.swap(swap).map(|swapped| (key, swapped)));
            }
            tokio::select! {
                Some(outcome) = writes.next() => outcomes.push(outcome),
                Ok(()) = buckets.changed() => {}
                () = self.0.wake.notified() => {}
                () = sleep_until(self.0.started + deadline.unwrap_or_default()), if deadline.is_some() => {}
            }
            outcomes.extend(std::iter::from_fn(|| writes.next().now_or_never().flatten()));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) {
        change(&mut lock(&self.0.state));
        self.0.wake.notify_one();
    }

    fn now(&self) -> Duration {
        self.0.started.elapsed()
    }
}

impl State {
    /// Notes a bucket as ours, and returns whether it still is.
    fn enter(&mut self, guard: &BucketGuard) -> bool {
        if self.endings.get(&guard.bucket()).is_some_and(CancellationToken::is_cancelled) {
            self.abandon_ended();
        }
        let is_ours = !guard.ending().is_cancelled();
        if is_ours {
            self.endings.entry(guard.bucket()).or_insert_with(|| guard.ending().clone());
        }
        is_ours
    }

    /// Forgets the buckets that must go. It frees nothing, since their workflows' statuses still hold.
    fn abandon_ended(&mut self) {
        for (bucket, _) in self.endings.extract_if(.., |_, ending| ending.is_cancelled()) {
            self.replica.abandon(bucket);
            self.database_claims.abandon(bucket);
            self.start.abandon(bucket);
            self.listeners.retain(|_, listener| listener.bucket != bucket);
        }
    }

    fn ask_ledgers(&mut self, claim: Claim, locks: &Locks) {
        let wanted = claim.locks.clone();
        self.replica.acquire(claim);
        for name in &wanted {
            self.semaphores.want(name, &mut self.replica, locks);
        }
    }

    /// Sends the answers that are due. Returns what to write, and when to come back.
    fn advance(&mut self, now: Duration) -> (Vec<Swap>, Option<Duration>) {
        self.abandon_ended();
        if let Some(buckets) = self.start.take_ready(now, &self.replica) {
            self.replica.adopt(buckets);
            self.database_claims.ask_for_sweep();
        }
        let mut progress = self.replica.advance(now);
        if !progress.lost.is_empty() {
            tracing::warn!(buckets = ?progress.lost, "a ledger shows a newer owner, so these buckets get no more locks");
        }
        self.database_claims.amend(&mut progress, now);
        for answer in progress.answers {
            if let Some(listener) = self.listeners.get(&*answer.uid) {
                (listener.tell)(Event::Lock { holder: answer.holder, state: answer.state });
            }
        }
        for taken in &progress.taken {
            metrics::count_taken(taken);
        }
        (progress.swaps, [self.replica.next_deadline(), self.start.deadline()].into_iter().flatten().min())
    }
}
