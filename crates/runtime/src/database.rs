//! The databases that the settings name, with their credentials from Secrets.

mod login;

use std::sync::{Arc, Mutex};

use argosy_core::config::{Config, Dialect, OwnConfig, Persistence, SyncConfig};
use argosy_core::sql::{Access, Archive, Certificates, LockStore, Offload, Pool, PostgresVariables};
use tokio::sync::watch;

use self::login::Secrets;
use crate::{Backoff, Environment, lock};

/// A handle that is cheap to clone. Ask it for a store at each use: that costs no I/O, and follows the settings. A
/// store connects and migrates when it is first used.
#[derive(Clone)]
pub struct Databases(Arc<Inner>);

struct Inner {
    config: watch::Receiver<Arc<Config>>,
    secrets: Arc<Secrets>,
    pool: Mutex<Option<(Persistence, Pool)>>,
    locks: Mutex<Option<(SyncConfig, LockStore)>>,
}

impl Databases {
    pub fn new(environment: &Environment) -> Self {
        let secrets = Arc::new(Secrets::new(environment.client.clone(), environment.namespace.clone()));
        let config = environment.config.clone();
        Self(Arc::new(Inner { config, secrets, pool: Mutex::default(), locks: Mutex::default() }))
    }

    /// Whether `nodeStatusOffLoad` lets nodes be written to the offload store.
    pub fn offloads(&self) -> bool {
        self.config().persistence.as_ref().is_some_and(Persistence::offloads)
    }

    /// `None` if `persistence` names no database. Rows can be read even if [`Self::offloads`] is false.
    pub fn offload(&self) -> Option<Offload> {
        let config = self.config();
        Some(Offload::new(self.pool(&config)?, config.persistence.as_ref()?.cluster()))
    }

    /// `None` unless `persistence.archive` is true.
    pub fn archive(&self) -> Option<Archive> {
        let config = self.config();
        let settings = config.persistence.as_ref().filter(|settings| settings.archives())?;
        Some(Archive::new(self.pool(&config)?, settings.cluster(), &config.instance_id))
    }

    /// `None` if `synchronization` names no database.
    pub fn locks(&self) -> Option<LockStore> {
        current(&self.0.locks, self.config().synchronization.as_ref(), |settings| {
            LockStore::new(settings, self.access(settings.database()?.dialect))
        })
    }

    /// Prepares the `persistence` database now, and whenever the settings change: Argo Server needs the tables and never
    /// makes them. Never returns.
    pub async fn keep_migrated(self, mut own_config: watch::Receiver<Arc<OwnConfig>>) {
        let mut changes = self.0.config.clone();
        loop {
            let config = changes.borrow_and_update().clone();
            let upgrades = own_config.borrow_and_update().upgrade_database;
            let migrate = async {
                let (pool, mut backoff) = (self.pool(&config), Backoff::default());
                while let Some(pool) = &pool
                    && let Err(error) = if upgrades { pool.upgrade().await } else { pool.prepare().await }
                {
                    tracing::error!(%error, "the persistence database is not usable");
                    backoff.wait().await;
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = own_config.changed() => {}
                () = migrate => {}
            }
        }
    }

    fn config(&self) -> Arc<Config> {
        self.0.config.borrow().clone()
    }

    fn pool(&self, config: &Config) -> Option<Pool> {
        current(&self.0.pool, config.persistence.as_ref(), |settings| {
            Pool::for_persistence(settings, self.access(settings.database()?.dialect))
        })
    }

    fn access(&self, dialect: Dialect) -> Access {
        let certificates =
            if dialect == Dialect::Postgres { Certificates::for_postgres() } else { Certificates::default() };
        Access { logins: self.0.secrets.clone(), certificates, postgres: PostgresVariables::from_environment() }
    }
}

/// What was made from these settings, made anew if they have changed. Old connections close with their last user.
fn current<S: Clone + PartialEq, T: Clone>(
    slot: &Mutex<Option<(S, T)>>,
    settings: Option<&S>,
    make: impl FnOnce(&S) -> Option<T>,
) -> Option<T> {
    let mut slot = lock(slot);
    if slot.as_ref().map(|(known, _)| known) != settings {
        *slot = settings.and_then(|settings| Some((settings.clone(), make(settings)?)));
    }
    slot.as_ref().map(|(_, made)| made.clone())
}
