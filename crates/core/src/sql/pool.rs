//! Opens connections, lends them, and repeats an operation whose connection broke.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{self, Manager, Metrics, PoolError, RecycleError, RecycleResult};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::error::{Error, Fault, Kind};
use super::schema::Schema;
use super::session::{Connection, Session};
use super::{Certificates, mysql, postgres};
use crate::config::{Database, Dialect, Persistence, Ttl};

const DEFAULT_MAX_OPEN: usize = 16;
const DEFAULT_MAX_IDLE: usize = 4;
/// A connection that has rested for longer must answer a ping before it is lent.
const TRUSTED_REST: Duration = Duration::from_secs(1);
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
}

/// The connections to one database. A handle that is cheap to clone.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    connections: managed::Pool<Connector>,
    /// `None` with `skipMigration`.
    schema: Option<Schema>,
    migrated: OnceCell<()>,
    has_connected: AtomicBool,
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
        let max_idle = count(database.pool.max_idle_conns).unwrap_or(DEFAULT_MAX_IDLE);
        let builder = managed::Pool::builder(Connector { database, access, max_idle }).max_size(max_open);
        let connections = builder.build().expect("only a pool with timeouts of its own needs a runtime");
        Self(Arc::new(Inner { connections, schema, migrated: OnceCell::new(), has_connected: AtomicBool::new(false) }))
    }

    /// Connects, and brings the schema up to date.
    pub async fn prepare(&self) -> Result<(), Error> {
        self.run("prepare the database", |_| async { Ok(()) }).await
    }

    pub(super) fn database(&self) -> &Database {
        &self.0.connections.manager().database
    }

    /// Runs `work` until it is done, fails for good, or has used up the tries of `reconnectionConfig`. A server that has
    /// never answered gets one try, so that a wrong address is reported at once.
    pub(super) async fn run<T, F>(&self, action: impl Display, work: impl Fn(Session) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (mut delays, mut conflicts) = (self.database().reconnection.delays(), 0);
        loop {
            // Boxed, so that a caller's future does not grow by the drivers'.
            let fault = match Box::pin(async { work(self.session().await?).await }).await {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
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

    async fn session(&self) -> Result<Session, Fault> {
        let connection = self.0.connections.get().await.map_err(|error| match error {
            PoolError::Backend(fault) => fault,
            _ => Fault::new(Kind::Connection, "the pool is closed"),
        })?;
        self.0.has_connected.store(true, Ordering::Relaxed);
        let mut session = Session::new(connection, self.database().dialect);
        if let Some(schema) = &self.0.schema {
            self.0.migrated.get_or_try_init(|| schema.migrate(&mut session)).await?;
        }
        Ok(session)
    }
}

pub(super) struct Connector {
    database: Database,
    access: Access,
    pub max_idle: usize,
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Fault;

    async fn create(&self) -> Result<Connection, Fault> {
        let (database, certificates) = (&self.database, &self.access.certificates);
        let login = self.access.logins.login(database).await.map_err(|problem| Fault::new(Kind::Setup, problem))?;
        let connect = async {
            match database.dialect {
                Dialect::Postgres => postgres::connect(database, &login, certificates).await.map(Connection::Postgres),
                Dialect::MySql => mysql::connect(database, &login, certificates).await.map(Connection::MySql),
            }
        };
        let limit = database.connection_timeout;
        let silence =
            |_| Err(Fault::new(Kind::Connection, format!("no answer in {limit:?} (connectionTimeoutSeconds)")));
        timeout(limit, connect).await.unwrap_or_else(silence).map_err(|fault| {
            let kind = if fault.kind == Kind::Connection { Kind::Connection } else { Kind::Setup };
            Fault::new(kind, format!("connecting to {}:{}: {}", database.host(), database.port(), fault.message))
        })
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<Fault> {
        if self.database.pool.conn_max_lifetime.and_then(Ttl::get).is_some_and(|lifetime| metrics.age() >= lifetime) {
            return Err(RecycleError::message("it is too old"));
        }
        if metrics.last_used() > TRUSTED_REST {
            let ping = timeout(self.database.connection_timeout, connection.send("select 1", &[]));
            ping.await.map_err(|_| RecycleError::message("it does not answer"))??;
        }
        Ok(())
    }
}
