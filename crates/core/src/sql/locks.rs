//! The rows of the mutexes and semaphores that controllers in several clusters share.
//!
//! A controller writes only its own rows. What keeps a lock within its limit is that every controller, Argo's too,
//! counts the holders and adds one in a serializable transaction.

use std::sync::Arc;

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::error::Fault;
use super::schema::Schema;
use super::session::Parameter::{Number, Text, Time};
use super::session::{Parameter, Row, Session, columns, number};
use super::{Access, Error, Pool};
use crate::config::{Dialect, SyncConfig};

pub(super) struct Tables {
    pub limit: String,
    pub state: String,
    pub controller: String,
    /// Only Argo uses it.
    pub lock: String,
}

impl Tables {
    pub(super) fn new(settings: &SyncConfig) -> Self {
        let name = |given: &crate::Text, default| given.get().unwrap_or(default).to_owned();
        Self {
            limit: name(&settings.limit_table_name, "sync_limit"),
            state: name(&settings.state_table_name, "sync_state"),
            controller: name(&settings.controller_table_name, "sync_controller"),
            lock: name(&settings.lock_table_name, "sync_lock"),
        }
    }
}

/// A holder of a lock, or a waiter for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockRow {
    /// `mtx/<namespace>/<name>` or `sem/<namespace>/<key>`.
    pub lock: String,
    /// `<namespace>/<workflow>`, or `<namespace>/<workflow>/<node ID>`.
    pub holder: String,
    pub controller: String,
    pub is_held: bool,
    pub priority: i32,
    /// When the workflow was created.
    pub created: Timestamp,
}

/// The rows that one holder needs together, each with its lock's limit.
pub type Grant = Vec<(LockRow, usize)>;

/// One controller's view of the tables.
#[derive(Clone)]
pub struct LockStore(Arc<Inner>);

struct Inner {
    pool: Pool,
    tables: Tables,
    settings: SyncConfig,
}

impl LockStore {
    /// The width of the columns for a lock's name and its holder.
    pub const MAX_NAME: usize = 256;

    /// `None` if the settings name no server. They must have passed
    /// [`check_synchronization`](super::check_synchronization).
    pub fn new(settings: &SyncConfig, access: Access) -> Option<Self> {
        let (database, tables) = (settings.database()?, Tables::new(settings));
        let schema =
            (settings.skip_migration != Some(true)).then(|| Schema::synchronization(database.dialect, &tables));
        Some(Self(Arc::new(Inner { pool: Pool::new(database, access, schema), tables, settings: settings.clone() })))
    }

    pub fn settings(&self) -> &SyncConfig {
        &self.0.settings
    }

    /// Tells the other controllers that this one's waiters still count.
    pub async fn heartbeat(&self, now: Timestamp) -> Result<(), Error> {
        let beat = |mut session: Session| async move {
            let key = [("controller", self.controller())];
            session.upsert(&self.0.tables.controller, &key, &[("time", self.0.pool.time(now))], None).await.map(drop)
        };
        self.0.pool.run("record the controller's heartbeat", beat).await
    }

    /// The size of the semaphore `<namespace>/<key>`, if it has one.
    pub async fn limit(&self, semaphore: &str) -> Result<Option<usize>, Error> {
        let sql = format!("select sizelimit from {} where name = ?", self.0.tables.limit);
        let action = format!("read the limit of semaphore {semaphore}");
        let rows = self.0.pool.query(&action, &sql, &[Text(semaphore)]).await?;
        Ok(number(&rows).map(|limit| usize::try_from(limit).unwrap_or(0)))
    }

    /// All of this controller's rows.
    pub async fn own_rows(&self) -> Result<Vec<LockRow>, Error> {
        let sql = format!("select {} from {} where controller = ?", self.columns(), self.0.tables.state);
        let rows = self.0.pool.query("read the controller's locks", &sql, &[self.controller()]).await?;
        Ok(rows.into_iter().map(|row| lock_row(row, self.0.pool.zone())).collect())
    }

    /// A lock's holders, and the waiters of the other controllers that are alive. A holder counts even if its
    /// controller is not, since its pods may run on.
    pub async fn rivals(&self, lock: &str, now: Timestamp) -> Result<Vec<LockRow>, Error> {
        let Tables { state, controller, .. } = &self.0.tables;
        let alive = format!("select controller from {controller} where controller <> ? and time > ?");
        let columns = self.columns();
        let sql = format!("select {columns} from {state} where name = ? and (held = true or controller in ({alive}))");
        let since = now.checked_sub(self.0.settings.inactive_after()).unwrap_or_default().max(Timestamp::UNIX_EPOCH);
        let parameters = [Text(lock), self.controller(), self.0.pool.time(since)];
        let rows = self.0.pool.query(&format!("read lock {lock}"), &sql, &parameters).await?;
        Ok(rows.into_iter().map(|row| lock_row(row, self.0.pool.zone())).collect())
    }

    /// Writes one of this controller's rows, whatever the lock's limit.
    pub async fn put(&self, row: &LockRow) -> Result<(), Error> {
        let put = |mut session| async move { self.write(&mut session, row).await };
        self.0.pool.run(format!("record {} at lock {}", row.holder, row.lock), put).await
    }

    /// Deletes one of this controller's rows, unless another replica has granted it or given it to a later workflow of
    /// the same name.
    pub async fn remove(&self, row: &LockRow) -> Result<(), Error> {
        let unchanged = format!("held = {} and (time >= ? and time < ? or time >= ? and time < ?)", row.is_held);
        let table = &self.0.tables.state;
        let sql = format!("delete from {table} where name = ? and workflowkey = ? and controller = ? and {unchanged}");
        // Times are sent as whole seconds, and Argo may have stored a fraction.
        let second = |zone: &TimeZone| {
            let start = zone.to_datetime(row.created);
            [Time(start), Time(start.saturating_add(SignedDuration::from_secs(1)))]
        };
        let names = [Text(&row.lock), Text(&row.holder), self.controller()];
        let key = [&names[..], &second(self.0.pool.zone()), &second(&TimeZone::UTC)].concat();
        self.0.pool.query(&format!("remove {} from lock {}", row.holder, row.lock), &sql, &key).await.map(drop)
    }

    /// Writes all the rows, or none if one of their locks is full. Returns whether it did.
    pub async fn take(&self, grant: &Grant) -> Result<bool, Error> {
        let table = &self.0.tables.state;
        let others = &format!(
            "select count(*) from {table} where name = ? and held = true and not (workflowkey = ? and controller = ?)"
        );
        let take = |mut session: Session| async move {
            session.begin("serializable").await?;
            for (row, limit) in grant {
                let holders = session.query(others, &[Text(&row.lock), Text(&row.holder), self.controller()]).await?;
                if number(&holders).and_then(|count| usize::try_from(count).ok()).is_none_or(|count| count >= *limit) {
                    return session.commit().await.map(|()| false);
                }
            }
            for (row, _) in grant {
                self.write(&mut session, row).await?;
            }
            session.commit().await.map(|()| true)
        };
        let locks: Vec<_> = grant.iter().map(|(row, _)| row.lock.as_str()).collect();
        self.0.pool.run(format!("take lock {}", locks.join(" and ")), take).await
    }

    async fn write(&self, session: &mut Session, row: &LockRow) -> Result<(), Fault> {
        let key = [("name", Text(&row.lock)), ("workflowkey", Text(&row.holder)), ("controller", self.controller())];
        let values = [
            ("held", Number(row.is_held.into())),
            ("priority", Number(row.priority.into())),
            ("time", self.0.pool.time(row.created)),
        ];
        session.upsert(&self.0.tables.state, &key, &values, None).await.map(drop)
    }

    /// PostgreSQL's own text for a time depends on `DateStyle`.
    fn columns(&self) -> String {
        let time = match self.0.pool.database().dialect {
            Dialect::Postgres => "to_char(time, 'YYYY-MM-DD HH24:MI:SS.US')",
            Dialect::MySql => "cast(time as char(26))",
        };
        format!("name, workflowkey, controller, held, priority, {time}")
    }

    fn controller(&self) -> Parameter<'_> {
        Text(&self.0.settings.controller_name)
    }
}

fn lock_row(row: Row, zone: &TimeZone) -> LockRow {
    let [lock, holder, controller, held, priority, time] = columns(row);
    let created = time.trim().parse::<DateTime>().and_then(|time| instant(time, zone)).unwrap_or_default();
    LockRow { lock, holder, controller, is_held: held == "1", priority: priority.parse().unwrap_or(0), created }
}

/// A time that the zone's clocks skip was written in UTC, as Argosy's first release wrote all. [`LockStore::remove`]
/// looks for it as that.
fn instant(time: DateTime, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    let candidates = zone.to_ambiguous_timestamp(time);
    match candidates.offset() {
        AmbiguousOffset::Gap { .. } => Offset::UTC.to_timestamp(time),
        _ => candidates.compatible(),
    }
}
