//! Argo's tables on PostgreSQL, MySQL and MariaDB: offloaded nodes, the archive, and locks that span clusters.
//!
//! Each store is a handle that is cheap to clone. It connects and migrates when it is first used. Every operation is
//! safe to repeat and to cancel. Names and labels reach the server only as parameters.

mod archive;
mod error;
mod locks;
mod mysql;
mod offload;
mod pool;
mod postgres;
mod schema;
mod session;
mod tls;
mod watchdog;

pub use self::archive::{Archive, ArchiveFilter, ArchiveRecord};
pub use self::error::Error;
pub use self::locks::{Grant, LockRow, LockStore};
pub use self::offload::{Offload, OffloadRow, offload_version};
pub use self::pool::{Access, Login, Logins, Pool};
pub use self::postgres::PostgresVariables;
pub use self::tls::Certificates;
use crate::config::{Database, Dialect, Persistence, SyncConfig};

/// A setting that cannot work.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadSetting {
    /// Its path below `persistence` or `synchronization`.
    pub key: String,
    pub problem: String,
}

/// Finds what is wrong with the settings without connecting.
pub fn check_persistence(settings: &Persistence) -> Result<(), BadSetting> {
    let Some(database) = settings.database() else {
        let is_needed = settings.archives() || settings.offloads();
        return require(!is_needed, "postgresql", "it or mysql is needed to archive or offload");
    };
    check_database(&database)?;
    check_table(&server_key(&database, "tableName"), &database.server.table_name)?;
    check_name("clusterName", settings.cluster())
}

/// Finds what is wrong with the settings without connecting.
pub fn check_synchronization(settings: &SyncConfig) -> Result<(), BadSetting> {
    let Some(database) = settings.database() else { return Ok(()) };
    check_database(&database)?;
    let locks::Tables { limit, state, controller, lock } = locks::Tables::new(settings);
    for (kind, table) in [("limit", limit), ("state", state), ("controller", controller), ("lock", lock)] {
        check_table(&format!("{kind}TableName"), &table)?;
    }
    check_name("controllerName", &settings.controller_name)
}

fn check_database(database: &Database) -> Result<(), BadSetting> {
    let (server, key) = (&database.server, |field| server_key(database, field));
    require(!database.host().is_empty(), &key("host"), "it is required")?;
    let (azure, aws) = (database.azure_token().is_some(), database.aws_rds_token().is_some());
    for (field, secret, is_needed) in [
        ("userNameSecret", &server.user_name_secret, true),
        ("passwordSecret", &server.password_secret, !azure && !aws),
    ] {
        let is_given = secret.as_ref().is_some_and(|secret| !secret.name.is_empty() && !secret.key.is_empty());
        require(is_given || !is_needed, &key(field), "its name and key are required")?;
    }
    let bad = |field, problem| BadSetting { key: key(field), problem };
    if database.dialect == Dialect::MySql {
        require(!azure && !aws, "mysql", "token logins are for PostgreSQL")?;
        return mysql::Options::parse(&server.options).map(drop).map_err(|problem| bad("options", problem));
    }
    require(!(azure && aws), &key("azureToken"), "only one of azureToken or awsRDSToken may be enabled, not both")?;
    require(!aws || server.ssl == Some(true), &key("ssl"), "it must be true with awsRDSToken")?;
    postgres::tls_mode(database).map(drop).map_err(|problem| bad("sslMode", problem))
}

/// A table's name cannot be a parameter, and Argo does not quote it.
fn check_table(key: &str, name: &str) -> Result<(), BadSetting> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| !first.is_ascii_digit())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    require(name.splitn(2, '.').all(is_word), key, "it must be a name of letters, digits and _, such as argo_workflows")
}

fn check_name(key: &str, name: &str) -> Result<(), BadSetting> {
    require(name.chars().count() <= 64 && !name.contains('\0'), key, "it must be text of at most 64 characters")
}

fn server_key(database: &Database, field: &str) -> String {
    format!("{}.{field}", if database.dialect == Dialect::Postgres { "postgresql" } else { "mysql" })
}

fn require(holds: bool, key: &str, problem: &str) -> Result<(), BadSetting> {
    if holds { Ok(()) } else { Err(BadSetting { key: key.to_owned(), problem: problem.to_owned() }) }
}
