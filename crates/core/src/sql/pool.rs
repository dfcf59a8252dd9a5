//! Opens connections, lends them, and repeats an operation whose connection broke.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Manager, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::error::{Error, Fault, Kind};
use super::schema::{self, Goal, Schema};
use super::session::{Connection, Parameter, Row, Session};
use super::watchdog::{self, Watchdog};
use super::{Certificates, PostgresVariables, mysql, postgres};
use crate::config::{Database, Dialect, Persistence, Ttl};

const DEFAULT_MAX_OPEN: usize = 16;
/// Without `maxIdleConns`, this many stay for good, and the others until they have been idle for `SPARE_IDLE_TIME`.
const KEPT_IDLE: usize = 4;
const SPARE_IDLE_TIME: Duration = Duration::from_secs(60);
/// A connection that has been idle for longer must answer a ping before it is used.
const PING_AFTER_IDLE: Duration = Duration::from_secs(1);
const CONFLICT_TRIES: u32 = 8;

/// Not `Debug`, so that it reaches no log.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    /// A password or a token.
    pub password: String,
}

/// Asked for each new connection, so a changed password or a fresh token needs no restart.
pub trait Logins: Send + Sync {
    fn login<'a>(&'a self, database: &'a Database) -> Pin<Box<dyn Future<Output = Result<Login, String>> + Send + 'a>>;
}

impl Logins for Login {
    fn login<'a>(&'a self, _: &'a Database) -> Pin<Box<dyn Future<Output = Result<Login, String>> + Send + 'a>> {
        Box::pin(async { Ok(self.clone()) })
    }
}

/// What a connection needs beyond its settings.
#[derive(Clone)]
pub struct Access {
    pub logins: Arc<dyn Logins>,
    pub certificates: Certificates,
    pub postgres: PostgresVariables,
}

/// The connections to one database. A handle that is cheap to clone.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    connections: managed::Pool<Connector>,
    /// `None` with `skipMigration`.
    schema: Option<Schema>,
    migrated: OnceCell<()>,
    /// Whether the archive is known to have its latest column.
    has_creation_time: AtomicBool,
    has_connected: AtomicBool,
    zone: TimeZone,
    /// How long a statement may be quiet before the watchdog asks about it.
    quiet_limit: Duration,
}

impl Pool {
    /// The pool that the offload store and the archive share, if the settings name a server. They must have passed
    /// [`check_persistence`](super::check_persistence).
    pub fn for_persistence(settings: &Persistence, access: Access) -> Option<Self> {
        let database = settings.database()?;
        let schema = Schema::persistence(database.dialect, &database.server.table_name);
        Some(Self::new(database, access, Some(schema).filter(|_| settings.skip_migration != Some(true))))
    }

    pub(super) fn new(database: Database, access: Access, schema: Option<Schema>) -> Self {
        let count = |given: Option<i32>| usize::try_from(given?).ok().filter(|count| *count > 0);
        let max_open = count(database.pool.max_open_conns).unwrap_or(DEFAULT_MAX_OPEN).min(u16::MAX.into());
        let options = mysql::Options::parse(&database.server.options).ok();
        let options = options.filter(|_| database.dialect == Dialect::MySql).unwrap_or_default();
        let connector = Connector {
            max_idle: count(database.pool.max_idle_conns),
            connect_timeout: options.connect_timeout,
            database,
            access,
            watchdog: Watchdog::default(),
            generation: AtomicU64::new(0),
            is_trimming: AtomicBool::new(false),
        };
        // The most recently used connection goes first, so that spare ones stay idle and can be closed.
        let builder = managed::Pool::builder(connector).max_size(max_open).queue_mode(QueueMode::Lifo);
        Self(Arc::new(Inner {
            connections: builder.build().expect("only a pool with timeouts of its own needs a runtime"),
            schema,
            migrated: OnceCell::new(),
            has_creation_time: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
            zone: options.zone.unwrap_or(TimeZone::UTC),
            // The watchdog enforces `writeTimeout`: if a statement was not written, the server is not running it.
            quiet_limit: options.write_timeout.unwrap_or(Duration::MAX).min(watchdog::QUIET_LIMIT),
        }))
    }

    /// Connects, and makes the tables if there are none.
    pub async fn prepare(&self) -> Result<(), Error> {
        self.run("prepare the database", |_| async { Ok(()) }).await
    }

    /// Makes the changes that Argo has made to the schema since the version that is there. `skipMigration` forbids it.
    pub async fn upgrade(&self) -> Result<(), Error> {
        let Some(schema) = &self.0.schema else { return self.prepare().await };
        self.run("upgrade the database", |mut session| async move { schema.migrate(&mut session, Goal::Latest).await })
            .await
    }

    /// Asks the server each time until it says yes, since another process may upgrade the schema at any moment.
    pub(super) async fn has_creation_time(&self, session: &mut Session) -> Result<bool, Fault> {
        let known = &self.0.has_creation_time;
        if !known.load(Ordering::Relaxed) && schema::has_creation_time(session).await? {
            known.store(true, Ordering::Relaxed);
        }
        Ok(known.load(Ordering::Relaxed))
    }

    pub(super) fn database(&self) -> &Database {
        &self.0.connections.manager().database
    }

    /// The zone of the times in the tables, whose columns have none.
    pub(super) fn zone(&self) -> &TimeZone {
        &self.0.zone
    }

    /// A time as the tables have it.
    pub(super) fn time(&self, time: Timestamp) -> Parameter<'static> {
        Parameter::Time(self.0.zone.to_datetime(time))
    }

    pub(super) fn access(&self) -> &Access {
        &self.0.connections.manager().access
    }

    /// Runs `work` until it is done, fails for good, or has used up the tries of `reconnectionConfig`. A server that has
    /// never answered gets one try, so that a wrong address is reported at once.
    pub(super) async fn run<T, F>(&self, action: impl Display, work: impl Fn(Session) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut delays = self.database().reconnection.delays();
        let mut conflicts = 0;
        let mut quiet_limit = self.0.quiet_limit;
        loop {
            let began = Instant::now();
            // Boxed, so that a caller's future does not grow by the drivers'.
            let fault = match Box::pin(async { work(self.session(quiet_limit).await?).await }).await {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            // Behind a balancer the watchdog may ask the wrong server. A slow statement must still get to finish.
            if fault.kind == Kind::Connection && began.elapsed() >= quiet_limit {
                quiet_limit = quiet_limit.saturating_mul(4);
            }
            let delay = match fault.kind {
                Kind::Connection if self.0.has_connected.load(Ordering::Relaxed) => delays.next(),
                Kind::Conflict if conflicts < CONFLICT_TRIES => {
                    conflicts += 1;
                    Some(Duration::from_millis(2 << conflicts))
                }
                _ => None,
            };
            let Some(delay) = delay else { return Err(Error::new(action, fault)) };
            sleep(delay).await;
        }
    }

    pub(super) async fn query(&self, action: &str, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        self.run(action, |mut session| async move { session.query(sql, parameters).await }).await
    }

    async fn session(&self, quiet_limit: Duration) -> Result<Session, Fault> {
        let connection = self.0.connections.get().await.map_err(|error| match error {
            PoolError::Backend(fault) => fault,
            _ => Fault::new(Kind::Connection, "the pool is closed"),
        })?;
        self.0.has_connected.store(true, Ordering::Relaxed);
        let mut session = Session::new(self.0.connections.clone(), connection, quiet_limit);
        if let Some(schema) = &self.0.schema {
            self.0.migrated.get_or_try_init(|| schema.migrate(&mut session, Goal::Usable)).await?;
        }
        Ok(session)
    }
}

/// A connection in the pool.
pub(super) struct Pooled {
    pub connection: Connection,
    /// What its statements begin with, for the watchdog.
    pub tag: String,
    generation: u64,
}

pub(super) struct Connector {
    pub database: Database,
    access: Access,
    max_idle: Option<usize>,
    /// MySQL's option `timeout`.
    connect_timeout: Option<Duration>,
    pub watchdog: Watchdog,
    /// Counts the outages. What was opened before the last one is not used again.
    generation: AtomicU64,
    is_trimming: AtomicBool,
}

impl Connector {
    pub(super) async fn connect(&self) -> Result<Connection, Fault> {
        let (database, access) = (&self.database, &self.access);
        let login = access.logins.login(database).await.map_err(|problem| Fault::new(Kind::Setup, problem))?;
        let connect = async {
            match database.dialect {
                Dialect::Postgres => postgres::connect(database, &login, access).await.map(Connection::Postgres),
                Dialect::MySql => mysql::connect(database, &login, &access.certificates).await.map(Connection::MySql),
            }
        };
        let (limit, silence) = match self.connect_timeout.filter(|limit| *limit < database.connection_timeout) {
            Some(limit) => (limit, Fault::new(Kind::Connection, format!("no answer in {limit:?} (timeout)"))),
            None => (database.connection_timeout, Fault::silence(database.connection_timeout)),
        };
        timeout(limit, connect).await.unwrap_or(Err(silence)).map_err(|fault| {
            let kind = if fault.kind == Kind::Connection { Kind::Connection } else { Kind::Setup };
            Fault::new(kind, format!("connecting to {}:{}: {}", database.host(), database.port(), fault.message))
        })
    }

    /// Discards every connection of this broken one's generation, since each would otherwise have to time out by
    /// itself.
    pub(super) fn note_broken(&self, broken: &Pooled) {
        self.generation.fetch_max(broken.generation + 1, Ordering::Relaxed);
    }
}

impl Manager for Connector {
    type Type = Pooled;
    type Error = Fault;

    async fn create(&self) -> Result<Pooled, Fault> {
        let generation = self.generation.load(Ordering::Relaxed);
        Ok(Pooled { connection: self.connect().await?, tag: watchdog::new_tag(), generation })
    }

    async fn recycle(&self, pooled: &mut Pooled, metrics: &Metrics) -> RecycleResult<Fault> {
        let lifetime = self.database.pool.conn_max_lifetime.and_then(Ttl::get);
        if pooled.generation < self.generation.load(Ordering::Relaxed)
            || lifetime.is_some_and(|lifetime| metrics.age() >= lifetime)
        {
            return Err(RecycleError::message("it is too old"));
        }
        if metrics.last_used() > PING_AFTER_IDLE {
            let limit = self.database.connection_timeout.min(watchdog::QUIET_LIMIT);
            let Ok(answer) = timeout(limit, pooled.connection.send("select 1", &[])).await else {
                self.note_broken(pooled);
                return Err(RecycleError::message("it does not answer"));
            };
            answer?;
        }
        Ok(())
    }
}

/// Whether a connection that has done its work may go back. Spare ones are closed only after some idle time, since each
/// new one costs a login, two reads of Secrets and perhaps a cloud's token.
pub(super) fn has_room(pool: &managed::Pool<Connector>) -> bool {
    let (connector, idle) = (pool.manager(), pool.status().available);
    if let Some(most) = connector.max_idle {
        return idle < most;
    }
    if idle >= KEPT_IDLE
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
        && !connector.is_trimming.swap(true, Ordering::Relaxed)
    {
        runtime.spawn(trim(pool.weak()));
    }
    true
}

/// Closes the spare connections that have been idle for `SPARE_IDLE_TIME`, until there are none.
async fn trim(pool: managed::WeakPool<Connector>) {
    loop {
        let began = std::time::Instant::now();
        sleep(SPARE_IDLE_TIME).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut spare = pool.status().available.saturating_sub(KEPT_IDLE);
        pool.retain(|_, metrics| {
            let goes = spare > 0 && metrics.recycled.unwrap_or(metrics.created) < began;
            spare -= usize::from(goes);
            !goes
        });
        if pool.status().size <= KEPT_IDLE {
            return pool.manager().is_trimming.store(false, Ordering::Relaxed);
        }
    }
}
