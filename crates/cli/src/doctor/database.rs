//! Whether the databases that the settings name can be logged in to, and have their tables.

use argosy_core::config::{Database, Dialect};
use argosy_core::sql::Offload;

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;
use crate::cluster::database::{Connection, Error};

pub(super) async fn check(cluster: &Cluster, install: &Install, address: Option<&str>) -> Vec<Check> {
    let Some(config) = &install.config else {
        return vec![Check::unknown("the database", "the settings cannot be read")];
    };
    let mut checks = Vec::new();
    let store = config.persistence.as_ref().and_then(|settings| Some((settings, settings.database()?)));
    if let Some((settings, database)) = &store {
        let uses = [(settings.offloads(), "offloaded nodes"), (settings.archives(), "the archive")];
        let uses: Vec<_> = uses.into_iter().filter_map(|(is_on, name)| is_on.then_some(name)).collect();
        let title = title(database, &if uses.is_empty() { "nothing yet".to_owned() } else { uses.join(" and ") });
        checks.push(match connect(cluster, install, database, address, &title).await {
            Ok(connection) => match Offload::new(connection.pool.clone(), settings.cluster()).get("", "").await {
                Ok(_) => Status::Ok.says(format!("{title} takes the login, and has its table of nodes")),
                Err(error) => (if settings.skip_migration == Some(true) { Status::Problem } else { Status::Warning })
                    .says(format!("{title} takes the login, but its table of nodes cannot be read"))
                    .details([connection.describe(&error)])
                    .advice("A controller makes the tables when it starts, unless skipMigration is set"),
            },
            Err(check) => check,
        });
    }
    if let Some(database) = config.synchronization.as_ref().and_then(|settings| settings.database()) {
        // `--database` applies to this server only if it is the same as that of `persistence`.
        let is_first = |first: &Database| (first.host(), first.port()) == (database.host(), database.port());
        let address = address.filter(|_| store.as_ref().is_none_or(|(_, first)| is_first(first)));
        let title = title(&database, "locks");
        let outcome = connect(cluster, install, &database, address, &title).await;
        checks.push(outcome.err().unwrap_or_else(|| Status::Ok.says(format!("{title} takes the login"))));
    }
    if checks.is_empty() {
        let summary = "There is none, so there is no archive, and a workflow must fit in 1 MiB compressed";
        checks.push(Status::Note.says(summary));
    }
    checks
}

fn title(database: &Database, uses: &str) -> String {
    let kind = if database.dialect == Dialect::Postgres { "PostgreSQL" } else { "MySQL" };
    format!("{kind} at {}:{} (for {uses})", database.host(), database.port())
}

async fn connect(
    cluster: &Cluster,
    install: &Install,
    database: &Database,
    address: Option<&str>,
    title: &str,
) -> Result<Connection, Check> {
    cluster.database(&install.namespace, database, address).await.map_err(|error| match error {
        Error::Broken(cause) => {
            Status::Problem.says(format!("The controllers cannot log in to {title}")).details([cause])
        }
        Error::OutOfReach(cause) => Check::unknown(format_args!("{title} from this machine"), cause),
    })
}
