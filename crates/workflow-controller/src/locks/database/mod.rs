//! Serves the claims on locks in the database, which controllers in other clusters share.
//!
//! [`DatabaseClaims`] knows what this replica's workflows hold and want. Each round reads the tables, decides, and
//! makes this replica's rows match. So a crash, a write with an unknown outcome and a row that someone else deleted are
//! all mended in one way.

mod claims;
mod grant;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use argosy_core::sql::{Error, LockRow, LockStore};
use argosy_engine::{DatabaseLock, LockKind};
use argosy_runtime::{Backoff, Databases, lock};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

pub(super) use self::claims::DatabaseClaims;
use self::grant::{Queue, Reading, RowChanges, Tables};
use self::sweep::{Cluster, Verdict};
use super::Locks;

/// Between two rounds, so that a burst of claims is served together.
const PAUSE: Duration = Duration::from_millis(20);
/// How often to look whether a database has been named.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Only the table tells of another replica's release.
const REPLICA_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// After a sweep that failed, or that found pods in its way.
const SWEEP_RETRY_DELAY: Duration = Duration::from_secs(3);

/// Never returns.
pub(super) async fn serve(locks: &Locks) {
    let databases = Databases::new(&locks.0.environment);
    let mut rounds = Rounds { locks, databases: &databases, limits: BTreeMap::new(), sweeps_at: Instant::now() };
    tokio::join!(beat(&databases), rounds.run());
}

async fn beat(databases: &Databases) {
    let mut backoff = Backoff::default();
    loop {
        let Some(store) = databases.locks() else {
            sleep(IDLE_INTERVAL).await;
            continue;
        };
        match store.heartbeat(Timestamp::now()).await {
            Ok(()) => {
                backoff.reset();
                sleep(store.settings().heartbeat_interval()).await;
            }
            Err(error) => {
                tracing::error!(%error, "the synchronization database is not usable");
                backoff.wait().await;
            }
        }
    }
}

struct Rounds<'a> {
    locks: &'a Locks,
    databases: &'a Databases,
    /// Each semaphore's limit, and when it was read.
    limits: BTreeMap<DatabaseLock, (usize, Instant)>,
    sweeps_at: Instant,
}

impl Rounds<'_> {
    async fn run(&mut self) {
        let news = lock(&self.locks.0.state).database_claims.news.clone();
        let mut backoff = Backoff::default();
        loop {
            let store = self.databases.locks();
            let mut rest = store.as_ref().map_or(IDLE_INTERVAL, |store| store.settings().poll_interval());
            match self.round(store.as_ref()).await {
                Ok(soon) => {
                    backoff.reset();
                    rest = rest.min(soon);
                }
                Err(error) => {
                    if backoff.is_fresh() {
                        tracing::warn!(%error, "database locks are waiting for the database");
                    }
                    self.locks.change(|state| state.database_claims.postpone(&error.to_string(), &mut state.replica));
                    rest = rest.min(backoff.next_delay());
                }
            }
            sleep(PAUSE).await;
            let lapse = lock(&self.locks.0.state).database_claims.next_lapse();
            tokio::select! {
                () = news.notified() => {}
                () = sleep(lapse.map_or(rest, |lapse| lapse.saturating_sub(self.locks.now()).min(rest))) => {}
            }
        }
    }

    /// Returns the longest that the next round may wait.
    async fn round(&mut self, store: Option<&LockStore>) -> Result<Duration, Error> {
        let wanted = {
            let mut state = lock(&self.locks.0.state);
            state.database_claims.drop_lapsed(self.locks.now());
            if std::mem::take(&mut state.database_claims.is_sweep_due) {
                self.sweeps_at = Instant::now();
            }
            state.database_claims.wanted()
        };
        let tables = match store {
            Some(store) => self.read_tables(store, wanted).await?,
            None => Tables { locks: wanted.into_iter().map(without_database).collect(), ..Tables::default() },
        };
        let mut changes = RowChanges::default();
        self.locks.change(|state| {
            state.abandon_ended();
            changes = state.database_claims.plan(tables, self.locks.now(), &mut state.replica);
            for claim in changes.ask.drain(..) {
                state.ask_ledgers(claim, self.locks);
            }
        });
        let Some(store) = store else { return Ok(Duration::MAX) };
        self.carry_out(store, &changes).await?;
        if changes.unknown.is_empty() {
            return Ok(Duration::MAX);
        }
        if self.sweeps_at <= Instant::now() {
            let is_done = self.sweep(store, &changes.unknown).await?;
            self.sweeps_at = Instant::now() + if is_done { SWEEP_INTERVAL } else { SWEEP_RETRY_DELAY };
        }
        let soon = self.sweeps_at.saturating_duration_since(Instant::now());
        Ok(if changes.awaits_others { soon.min(REPLICA_POLL_INTERVAL) } else { soon })
    }

    /// Returns whether each row's fate is settled.
    async fn sweep(&self, store: &LockStore, rows: &[LockRow]) -> Result<bool, Error> {
        let environment = &self.locks.0.environment;
        let place = |uid: &str, pool: &str| {
            let state = lock(&self.locks.0.state);
            let bucket = state.listeners.get(uid).map(|listener| listener.bucket);
            (bucket.filter(|bucket| state.replica.owns(*bucket)), state.vacant.contains(pool))
        };
        let cluster = match Cluster::read(environment, place).await {
            Ok(cluster) => cluster,
            Err(error) => {
                tracing::warn!(%error, "cannot find out which rows of database locks are left over; trying again");
                return Ok(false);
            }
        };
        let mut is_done = true;
        for row in rows {
            match cluster.judge(row) {
                Verdict::Keep => {}
                Verdict::Ours(bucket) => self.locks.change(|state| state.database_claims.recognize(row, bucket)),
                Verdict::Remove if environment.client.may_act() => {
                    tracing::info!(lock = row.lock, holder = row.holder, "removing a row that was left over");
                    store.remove(row).await?;
                    lock(&self.locks.0.state).database_claims.wake();
                }
                Verdict::Remove | Verdict::KeepForNow => is_done = false,
            }
        }
        Ok(is_done)
    }

    async fn read_tables(&mut self, store: &LockStore, wanted: Vec<DatabaseLock>) -> Result<Tables, Error> {
        let cache_time = store.settings().limit_cache_time();
        self.limits.retain(|name, (_, read)| read.elapsed() < cache_time || wanted.binary_search(name).is_ok());
        let controller = store.settings().controller_name.to_string();
        let mut tables = Tables { controller, own: store.own_rows().await?, locks: BTreeMap::new() };
        for name in wanted {
            let reading = match self.read(store, &name).await {
                Err(error) if !error.is_transient() => Err(error.to_string()),
                reading => reading?,
            };
            tables.locks.insert(name, reading);
        }
        Ok(tables)
    }

    async fn read(&mut self, store: &LockStore, name: &DatabaseLock) -> Result<Reading, Error> {
        let Some(limit) = self.limit(store, name).await? else {
            let key = name.key();
            let reason = format!("failed to initialize semaphore {name} with limit: the database has none for {key}");
            return Ok(Err(reason));
        };
        Ok(Ok(Queue { limit, rivals: store.rivals(&name.row_name(), Timestamp::now()).await? }))
    }

    /// A semaphore with waiters keeps its last limit, so replacing the row does not fail a whole queue.
    async fn limit(&mut self, store: &LockStore, name: &DatabaseLock) -> Result<Option<usize>, Error> {
        if name.kind == LockKind::Mutex {
            return Ok(Some(1));
        }
        let is_fresh = |(_, read): &(usize, Instant)| read.elapsed() < store.settings().limit_cache_time();
        if !self.limits.get(name).is_some_and(is_fresh)
            && let Some(limit) = store.limit(&name.key()).await?
        {
            self.limits.insert(name.clone(), (limit, Instant::now()));
        }
        Ok(self.limits.get(name).map(|(limit, _)| *limit))
    }

    async fn carry_out(&self, store: &LockStore, changes: &RowChanges) -> Result<(), Error> {
        let bucket_of = |claim| lock(&self.locks.0.state).database_claims.bucket_of(claim);
        for (bucket, row) in &changes.remove {
            self.as_owner(Some(*bucket), store.remove(row)).await.transpose()?;
        }
        for (claim, row) in &changes.put {
            let Some(outcome) = self.as_owner(bucket_of(claim), store.put(row)).await else { continue };
            if self.unless_refused(claim, outcome)?.is_some() && row.is_held {
                tracing::warn!(lock = row.lock, holder = row.holder, "restored a holder that the database lacked");
            }
        }
        for (claim, grant) in &changes.take {
            let Some(outcome) = self.as_owner(bucket_of(claim), store.take(grant)).await else { continue };
            if let Some(is_taken) = self.unless_refused(claim, outcome)? {
                self.locks.change(|state| state.database_claims.took(claim, is_taken, &mut state.replica));
            }
        }
        Ok(())
    }

    /// Makes a change only while the bucket is ours and our Lease lasts, and keeps the bucket until it is made.
    async fn as_owner<T>(&self, bucket: Option<u32>, change: impl Future<Output = T>) -> Option<T> {
        let environment = &self.locks.0.environment;
        let guard = environment.shard.held().guard(bucket?).filter(|_| environment.client.may_act())?;
        guard.run(change).await
    }

    /// A row that the database will not store fails its own claim alone.
    fn unless_refused<T>(&self, claim: &claims::ClaimId, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if !error.is_transient() => {
                self.locks.change(|state| state.database_claims.refuse(claim, error.to_string(), &mut state.replica));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

fn without_database(name: DatabaseLock) -> (DatabaseLock, Reading) {
    let kind = name.kind.as_str();
    let reason = format!("database session is not available for {kind} {name}: the setting synchronization names none");
    (name, Err(reason))
}
