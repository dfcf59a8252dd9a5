//! Makes Argo's tables where there are none. Those of an older Argo stay as they are, unless an upgrade is asked for.
//!
//! Argo numbers its changes, and keeps the number of the last one in a row. Its later changes drop indexes by name, so
//! the names here are its own. MySQL cannot roll back a change to a schema, so each statement is safe to repeat.

use super::error::{Fault, Kind};
use super::locks::Tables;
use super::session::{Session, number};
use crate::config::Dialect;

pub(super) const ARCHIVE: &str = "argo_archived_workflows";
pub(super) const LABELS: &str = "argo_archived_workflows_labels";
/// Argo's number for a database without tables.
const EMPTY: i64 = -1;
/// The advisory lock that replicas migrate under: "argosy" in ASCII.
const POSTGRES_LOCK: i64 = 0x6172_676f_7379;

/// Which schemas a migration changes. Each that it does change ends at the latest version.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// Only one that the stores cannot work on.
    Usable,
    Latest,
}

pub(super) struct Schema {
    /// The table with the version row.
    history: &'static str,
    /// The first version that the stores can work on.
    oldest: i64,
    latest: i64,
    /// What makes the latest version from nothing.
    creation: Vec<String>,
    /// The last changes, up to `latest`. `None` if `creation` completes any earlier version.
    changes: Option<Vec<Option<String>>>,
}

impl Schema {
    pub(super) fn persistence(dialect: Dialect, offload: &str) -> Self {
        const NOW: &str = "timestamp not null default current_timestamp";
        let is_postgres = dialect == Dialect::Postgres;
        let (document, created) =
            if is_postgres { ("jsonb", "timestamp default current_timestamp") } else { ("json", NOW) };
        let index = |table: &str, number: u8, columns| {
            let name = format!("{}_i{number}", table.rsplit('.').next().unwrap_or(table));
            create_index(dialect, "index", &name, table, columns)
        };
        let drop_index = |number: u8| match dialect {
            Dialect::Postgres => format!("drop index if exists {ARCHIVE}_i{number}"),
            Dialect::MySql => format!("drop index {ARCHIVE}_i{number} on {ARCHIVE}"),
        };
        let by_namespace = index(ARCHIVE, 1, "clustername, instanceid, namespace, startedat desc");
        let by_start = index(ARCHIVE, 4, "clustername, startedat");
        let by_creation = index(ARCHIVE, 5, "creationtimestamp");
        let creation = vec![
            format!(
                "create table if not exists {offload} (uid varchar(128) not null, namespace varchar(256) not null, \
                 creationtimestamp timestamp default current_timestamp, clustername varchar(64) not null, \
                 version varchar(64) not null, nodes json not null, updatedat {NOW}, \
                 primary key (clustername, uid, version))"
            ),
            index(offload, 1, "clustername, namespace, updatedat"),
            format!(
                "create table if not exists {ARCHIVE} (uid varchar(128) not null, name varchar(256) not null, \
                 phase varchar(25) not null, namespace varchar(256) not null, workflow {document} not null, \
                 startedat {NOW}, finishedat {NOW}, clustername varchar(64) not null, instanceid varchar(64) not null, \
                 creationtimestamp {created}, primary key (clustername, uid))"
            ),
            index(ARCHIVE, 2, "clustername, instanceid, finishedat"),
            index(ARCHIVE, 3, "clustername, instanceid, name"),
            by_start.clone(),
            by_creation.clone(),
            by_namespace.clone(),
            format!(
                "create table if not exists {LABELS} (clustername varchar(64) not null, uid varchar(128) not null, \
                 name varchar(317) not null, value varchar(63) not null, primary key (clustername, uid, name), \
                 foreign key (clustername, uid) references {ARCHIVE} (clustername, uid) on delete cascade)"
            ),
            index(LABELS, 1, "name, value"),
        ];
        let alter = |change: &str| format!("alter table {ARCHIVE} {change}");
        // From 60 on.
        let changes = vec![
            is_postgres.then(|| alter("alter column workflow type jsonb using workflow::jsonb")),
            Some(drop_index(4)),
            Some(by_start),
            Some(alter("add column creationtimestamp timestamp null")),
            Some(format!("update {ARCHIVE} set creationtimestamp = startedat where creationtimestamp is null")),
            Some(match dialect {
                Dialect::Postgres => alter("alter column creationtimestamp set default current_timestamp"),
                Dialect::MySql => alter(&format!("modify column creationtimestamp {NOW}")),
            }),
            Some(by_creation),
            Some(drop_index(1)),
            Some(by_namespace),
        ];
        Self { history: "schema_history", oldest: 59, latest: 68, creation, changes: Some(changes) }
    }

    pub(super) fn synchronization(dialect: Dialect, Tables { limit, state, controller, lock }: &Tables) -> Self {
        let table = |name, columns| format!("create table if not exists {name} ({columns})");
        let unique = |name, table, column| create_index(dialect, "unique index", name, table, column);
        let mut creation = vec![
            table(limit, "name varchar(256) not null, sizelimit int, primary key (name)"),
            unique("ilimit_name", limit, "name"),
            table(controller, "controller varchar(64) not null, time timestamp, primary key (controller)"),
            unique("icontroller_name", controller, "controller"),
            table(lock, "name varchar(256), controller varchar(64) not null, time timestamp, primary key (name)"),
            unique("ilock_name", lock, "name"),
            table(
                state,
                "name varchar(256), workflowkey varchar(256), controller varchar(64) not null, held boolean, \
                 priority int, time timestamp, primary key (name, workflowkey, controller)",
            ),
        ];
        let index = |column| create_index(dialect, "index", &format!("istate_{column}"), state, column);
        creation.extend(["name", "workflowkey", "controller", "held"].map(index));
        Self { history: "sync_schema_history", oldest: 10, latest: 10, creation, changes: None }
    }

    /// A schema that has reached the goal is left alone, and needs no right to change it.
    pub(super) async fn migrate(&self, session: &mut Session, goal: Goal) -> Result<(), Fault> {
        let enough = match goal {
            Goal::Usable => self.oldest,
            Goal::Latest => self.latest,
        };
        let found = session.query(&format!("select max(schema_version) from {}", self.history), &[]).await;
        if found.is_ok_and(|rows| number(&rows) >= Some(enough)) {
            return Ok(());
        }
        self.migrate_alone(session, enough).await.map_err(|fault| {
            // A row that cannot be converted is not the fault of the workflow that came first.
            let kind = if fault.kind == Kind::Data { Kind::Setup } else { fault.kind };
            Fault::new(kind, format!("migrating the schema: {}", fault.message))
        })
    }

    async fn migrate_alone(&self, session: &mut Session, enough: i64) -> Result<(), Fault> {
        if session.dialect == Dialect::Postgres {
            session.begin("read committed").await?;
            session.query(&format!("select pg_advisory_xact_lock({POSTGRES_LOCK})"), &[]).await?;
            self.apply(session, enough).await?;
            return session.commit().await;
        }
        const NAME: &str = "left(concat('argosy/', database()), 64)";
        session.holds_server_state = true;
        if number(&session.query(&format!("select get_lock({NAME}, 600)"), &[]).await?) != Some(1) {
            return Err(Fault::new(Kind::Setup, "another replica is still at it"));
        }
        self.apply(session, enough).await?;
        session.query(&format!("select release_lock({NAME})"), &[]).await?;
        session.holds_server_state = false;
        Ok(())
    }

    async fn apply(&self, session: &mut Session, enough: i64) -> Result<(), Fault> {
        let Self { history, latest, .. } = *self;
        let columns = "schema_version int not null, primary key (schema_version)";
        change(session, &format!("create table if not exists {history} ({columns})")).await?;
        // Argo's controller changes this row before each of its own steps, so it waits here too.
        let read = format!("select schema_version from {history} order by schema_version desc for update");
        let found = number(&session.query(&read, &[]).await?);
        if found.is_none() {
            session.execute(&format!("insert into {history} values ({EMPTY})"), &[]).await?;
        }
        let version = found.unwrap_or(EMPTY);
        if version >= enough {
            return Ok(());
        }
        tracing::info!(table = history, from = version, to = latest, "migrating the database's schema");
        let record = |version| format!("update {history} set schema_version = {version}");
        let Some(changes) = self.changes.as_ref().filter(|_| version != EMPTY) else {
            for statement in &self.creation {
                change(session, statement).await?;
            }
            return change(session, &record(latest)).await;
        };
        let Some(done) = usize::try_from(latest - version).ok().and_then(|due| changes.len().checked_sub(due)) else {
            let problem = format!("version {version} is older than Argo 3.6's: run Argo 3.6 or later on it once");
            return Err(Fault::new(Kind::Setup, problem));
        };
        for (statement, reached) in changes[done..].iter().zip(version + 1..) {
            if let Some(statement) = statement {
                change(session, statement).await?;
            }
            change(session, &record(reached)).await?;
        }
        Ok(())
    }
}

/// Whether the archive has the column `creationtimestamp`, which came with Argo 3.7. Under `skipMigration` there may be no
/// version to go by.
pub(super) async fn has_creation_time(session: &mut Session) -> Result<bool, Fault> {
    let columns = match session.dialect {
        Dialect::Postgres => format!("pg_attribute where attrelid = to_regclass('{ARCHIVE}') and attname"),
        Dialect::MySql => format!(
            "information_schema.columns where table_schema = database() and table_name = '{ARCHIVE}' and column_name"
        ),
    };
    let found = session.query(&format!("select count(*) from {columns} = 'creationtimestamp'"), &[]).await?;
    Ok(number(&found) > Some(0))
}

fn create_index(dialect: Dialect, kind: &str, name: &str, table: &str, columns: &str) -> String {
    let unless_there = if dialect == Dialect::Postgres { " if not exists" } else { "" };
    format!("create {kind}{unless_there} {name} on {table} ({columns})")
}

async fn change(session: &mut Session, statement: &str) -> Result<(), Fault> {
    match session.execute(statement, &[]).await {
        Err(fault) if fault.kind != Kind::Repeated => Err(fault),
        _ => Ok(()),
    }
}
