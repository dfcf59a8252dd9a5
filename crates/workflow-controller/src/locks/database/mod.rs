//! Serves the claims on locks in the database, which controllers in other clusters share.
//!
//! The [`Desk`] knows what this controller's workflows hold and want. Each round reads the tables, lets the desk
//! decide, and makes this controller's rows say the same. So a crash, a write with an unknown outcome and a row that
//! someone else deleted are all mended in one way.

mod desk;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::BTreeMap;
use std::time::Duration;

use argosy_core::sql::{Error, LockStore};
use argosy_engine::{DatabaseLock, LockKind};
use argosy_runtime::{Backoff, Databases, lock};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

pub(super) use self::desk::Desk;
use self::turns::{Plan, Queue, Reading, Survey};
use super::Locks;

/// Between two rounds, so that a burst of claims is served together.
const PAUSE: Duration = Duration::from_millis(20);
/// How often to look whether a database has been named.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

/// Never returns.
pub(super) async fn serve(locks: &Locks) {
    let databases = Databases::new(&locks.0.environment);
    let mut rounds = Rounds { locks, databases: &databases, limits: BTreeMap::new() };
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
                backoff = Backoff::default();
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
}

impl Rounds<'_> {
    async fn run(&mut self) {
        let news = lock(&self.locks.0.state).desk.news();
        let mut backoff = Backoff::default();
        loop {
            let store = self.databases.locks();
            let mut rest = store.as_ref().map_or(IDLE_INTERVAL, |store| store.settings().poll_interval());
            match self.round(store.as_ref()).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    if backoff.is_fresh() {
                        tracing::warn!(%error, "database locks are waiting for the database");
                    }
                    self.locks.change(|state| state.desk.postpone(&error.to_string(), &mut state.replica));
                    rest = rest.min(backoff.next_delay());
                }
            }
            sleep(PAUSE).await;
            let lapse = lock(&self.locks.0.state).desk.next_lapse();
            tokio::select! {
                () = news.notified() => {}
                () = sleep(lapse.map_or(rest, |lapse| lapse.saturating_sub(self.locks.now()).min(rest))) => {}
            }
        }
    }

    async fn round(&mut self, store: Option<&LockStore>) -> Result<(), Error> {
        let wanted = {
            let mut state = lock(&self.locks.0.state);
            state.desk.drop_lapsed(self.locks.now());
            // Until every workflow has said what it holds, any row may be a holder's.
            if state.start.is_some() {
                return Ok(());
            }
            state.desk.wanted()
        };
        let survey = match store {
            Some(store) => self.survey(store, wanted).await?,
            None => Survey { locks: wanted.into_iter().map(without_database).collect(), ..Survey::default() },
        };
        let mut plan = Plan::default();
        self.locks.change(|state| {
            // Checked under the lock: a member that shutdown has dropped must free nothing.
            if !self.locks.0.environment.shutdown.is_cancelled() {
                plan = state.desk.plan(survey, self.locks.now(), &mut state.replica);
                plan.ask.drain(..).for_each(|claim| state.ask_ledgers(claim, self.locks));
            }
        });
        let Some(store) = store else { return Ok(()) };
        self.carry_out(store, plan).await
    }

    async fn survey(&mut self, store: &LockStore, wanted: Vec<DatabaseLock>) -> Result<Survey, Error> {
        let cache_time = store.settings().limit_cache_time();
        self.limits.retain(|name, (_, read)| read.elapsed() < cache_time || wanted.binary_search(name).is_ok());
        let controller = store.settings().controller_name.to_string();
        let mut survey = Survey { controller, own: store.own_rows().await?, locks: BTreeMap::new() };
        for name in wanted {
            let reading = match self.read(store, &name).await {
                Err(error) if !error.is_transient() => Err(error.to_string()),
                reading => reading?,
            };
            survey.locks.insert(name, reading);
        }
        Ok(survey)
    }

    async fn read(&mut self, store: &LockStore, name: &DatabaseLock) -> Result<Reading, Error> {
        let Some(limit) = self.limit(store, name).await? else {
            let key = name.key();
            return Ok(Err(format!(
                "failed to initialize semaphore {name} with limit: the database has none for {key}"
            )));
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

    async fn carry_out(&self, store: &LockStore, plan: Plan) -> Result<(), Error> {
        // A process that was frozen past its Lease must leave its successor's rows alone.
        let may_act = || self.locks.0.environment.client.may_act();
        for row in plan.remove.iter().take_while(|_| may_act()) {
            store.remove(row).await?;
        }
        for (ticket, row) in plan.put.iter().take_while(|_| may_act()) {
            if row.is_held {
                tracing::warn!(lock = row.lock, holder = row.holder, "restoring a holder that the database lacks");
            }
            self.unless_refused(ticket, store.put(row).await)?;
        }
        for (ticket, grant) in plan.take.iter().take_while(|_| may_act()) {
            if let Some(is_taken) = self.unless_refused(ticket, store.take(grant).await)? {
                self.locks.change(|state| state.desk.took(ticket, is_taken, &mut state.replica));
            }
        }
        Ok(())
    }

    /// A row that the database will not store fails its own claim alone.
    fn unless_refused<T>(&self, ticket: &desk::TicketId, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if !error.is_transient() => {
                self.locks.change(|state| state.desk.refuse(ticket, error.to_string(), &mut state.replica));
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
