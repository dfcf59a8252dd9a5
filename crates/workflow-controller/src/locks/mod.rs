//! Serves the runs' claims on mutexes, semaphores and parallelism: the shell around the engine's ledgers.

mod database;
mod metrics;
mod parallelism;
mod semaphores;
mod start;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::Workflow;
use argosy_core::keys::label;
use argosy_core::names::{self, BUCKETS};
use argosy_engine::ledger::{Replica, Swap, holdings};
use argosy_engine::{Claim, Event};
use argosy_runtime::{Environment, lock};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use self::database::Desk;
use self::semaphores::Semaphores;
use self::start::Start;
pub(crate) use self::store::{InMemory, Store};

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
    /// Where each workflow's answers go, by UID.
    listeners: HashMap<String, Box<dyn Fn(Event) + Send>>,
    semaphores: Semaphores,
    desk: Desk,
    /// Present until this replica has adopted its buckets.
    start: Option<Start>,
}

/// One workflow's part in the locks. Dropping it leaves, so a task that panics leaks nothing.
pub(crate) struct Member {
    locks: Locks,
    uid: String,
    /// A member that has left must not touch the claims of its successor, which `argo retry` gives the same UID.
    is_restored: bool,
}

impl Locks {
    pub(crate) fn new(environment: &Environment) -> Self {
        let state = State {
            replica: Replica::new(BUCKETS),
            listeners: HashMap::new(),
            semaphores: Semaphores::default(),
            desk: Desk::default(),
            start: Some(Start::default()),
        };
        let (environment, state) = (environment.clone(), Mutex::new(state));
        let locks = Self(Arc::new(Shared { environment, state, wake: Notify::new(), started: Instant::now() }));
        metrics::register(&locks);
        locks
    }

    /// Call this as soon as the watch shows a workflow, so that a start waits to hear what it holds.
    pub(crate) fn join(&self, uid: &str) -> Member {
        if let Some(start) = &mut lock(&self.0.state).start {
            start.expect(uid);
        }
        Member { locks: self.clone(), uid: uid.to_owned(), is_restored: false }
    }

    /// Every workflow that existed at the start has joined.
    pub(crate) fn listed(&self) {
        self.change(|state| state.start.as_mut().map(Start::workflows_listed));
    }

    /// Grants claims until shutdown begins. Runs that stop then drop their members, but their statuses still hold.
    pub(crate) async fn serve(self, store: impl Store) {
        tokio::select! {
            biased;
            () = self.0.environment.shutdown.cancelled() => {}
            () = parallelism::follow(&self) => {}
            () = semaphores::retire_idle(&self) => {}
            () = database::serve(&self) => {}
            () = self.keep_ledgers(store) => {}
        }
        lock(&self.0.state).semaphores = Semaphores::default();
    }

    async fn keep_ledgers(&self, store: impl Store) {
        let mut writes = FuturesUnordered::new();
        let mut outcomes = Vec::new();
        loop {
            let (swaps, deadline) = {
                let mut state = lock(&self.0.state);
                for (key, outcome) in outcomes.drain(..) {
                    state.replica.swapped(&key, outcome);
                }
                // Checked under the lock: a member that shutdown has dropped must free nothing for another.
                if self.0.environment.shutdown.is_cancelled() {
                    return;
                }
                state.advance(self.now())
            };
            for swap in swaps {
                let key = swap.key.clone();
                writes.push(store.swap(swap).map(|outcome| (key, outcome)));
            }
            tokio::select! {
                Some(outcome) = writes.next() => outcomes.push(outcome),
                (key, snapshot) = store.next_change() => lock(&self.0.state).replica.observe(&key, snapshot),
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
    fn ask_ledgers(&mut self, claim: Claim, locks: &Locks) {
        let wanted = claim.locks.clone();
        self.replica.acquire(claim);
        for name in &wanted {
            self.semaphores.want(name, &mut self.replica, locks);
        }
    }

    /// Sends the answers that are due. Returns what to write, and when to come back.
    fn advance(&mut self, now: Duration) -> (Vec<Swap>, Option<Duration>) {
        if self.start.take_if(|start| start.is_over(now)).is_some() {
            // The ledgers are as new as this process, so no epoch came before.
            self.replica.adopt(0..BUCKETS, 1);
            self.desk.wake();
        }
        let mut progress = self.replica.advance(now);
        self.desk.amend(&mut progress, now);
        for answer in progress.answers {
            if let Some(listener) = self.listeners.get(&*answer.uid) {
                listener(Event::Lock { holder: answer.holder, state: answer.state });
            }
        }
        progress.taken.iter().for_each(metrics::count_taken);
        let deadlines = [self.replica.next_deadline(), self.start.as_ref().and_then(Start::deadline)];
        (progress.swaps, deadlines.into_iter().flatten().min())
    }
}

impl Member {
    /// Makes the workflow hold what its stored status holds. From here on, answers go to `listener` alone, which must
    /// not block.
    pub(crate) fn restore(&mut self, workflow: &Workflow, listener: impl Fn(Event) + Send + 'static) {
        self.is_restored = true;
        let mut holdings = holdings(workflow);
        let labelled = workflow.metadata.labels.get(label::BUCKET).and_then(|bucket| bucket.parse().ok());
        let bucket = labelled.unwrap_or_else(|| names::bucket(&self.uid));
        self.locks.change(|state| {
            state.desk.restore(&self.uid, workflow, &mut holdings, self.locks.now());
            state.replica.restore(&self.uid, bucket, &holdings, self.locks.now());
            state.listeners.insert(self.uid.clone(), Box::new(listener));
            state.start.as_mut().map(|start| start.reported(&self.uid, holdings.will_ask))
        });
    }

    /// The workflow cannot be read, so a start need not wait for it. It keeps what it is known to hold.
    pub(crate) fn excuse(&self) {
        self.locks.change(|state| {
            if !self.is_restored {
                state.desk.excuse(&self.uid);
            }
            state.start.as_mut().map(|start| start.reported(&self.uid, false))
        });
    }

    pub(crate) fn acquire(&self, claim: Claim) {
        self.locks.change(|state| {
            if let Some(claim) = state.desk.acquire(claim, &mut state.replica) {
                state.ask_ledgers(claim, &self.locks);
            }
            state.start.as_mut().map(|start| start.reported(&self.uid, false))
        });
    }

    pub(crate) fn release(&self, holder: &str) {
        self.locks.change(|state| {
            state.desk.release(&self.uid, holder);
            state.replica.release(&self.uid, holder);
        });
    }

    /// Releases all that the workflow holds or waits for.
    pub(crate) fn leave(&mut self) {
        let was_restored = std::mem::take(&mut self.is_restored);
        self.locks.change(|state| {
            state.desk.mark_read(&self.uid);
            if was_restored {
                state.desk.forget(&self.uid);
                state.replica.forget(&self.uid);
                state.listeners.remove(&self.uid);
            }
            state.start.as_mut().map(|start| start.reported(&self.uid, false))
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave();
    }
}
