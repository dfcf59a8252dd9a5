//! The files `schemas/argo-*.txt` describe the tables that Argo 4.1's controller made in an empty database.

use argosy_core::config::Dialect;
use argosy_core::sql::ArchiveFilter;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::database::{Database, finished};
use crate::server::is_mariadb;

on_both!(
    replicas_that_start_together_make_argos_schema,
    the_schema_of_argo_3_6_is_used_as_it_is,
    an_upgrade_keeps_the_rows_and_running_replicas_follow_it,
    a_migration_that_was_cut_short_is_finished,
    other_versions_are_left_alone,
);

/// Starts four replicas at once.
async fn migrate(database: &Database) {
    let start = async |_| {
        database.pool(json!({})).prepare().await.unwrap();
        database.locks("east").heartbeat(Timestamp::now()).await.unwrap();
    };
    join_all((0..4).map(start)).await;
}

async fn upgrade(database: &Database) {
    join_all((0..4).map(async |_| database.pool(json!({})).upgrade().await.unwrap())).await;
}

async fn describe(database: &Database) -> Vec<String> {
    let sql =
        database.either(include_str!("schemas/describe-postgres.sql"), include_str!("schemas/describe-mysql.sql"));
    let mut found = database.query(sql).await;
    found.sort();
    found
}

async fn assert_is_argos(database: &Database) {
    let mysql =
        if is_mariadb() { include_str!("schemas/argo-mariadb.txt") } else { include_str!("schemas/argo-mysql.txt") };
    let expected = database.either(include_str!("schemas/argo-postgres.txt"), mysql);
    assert_eq!(describe(database).await, expected.lines().collect::<Vec<_>>());
}

async fn replicas_that_start_together_make_argos_schema(dialect: Dialect) {
    let database = Database::new(dialect).await;
    migrate(&database).await;
    assert_is_argos(&database).await;
}

/// A database with the row `old`, as Argo 3.6 left it: at version 59 in its first releases, and at 60 in the later ones.
async fn of_argo_3_6(dialect: Dialect, version: u8) -> Database {
    let database = Database::new(dialect).await;
    migrate(&database).await;
    database.archive().save(&finished("old", 1, json!({}), "")).await.unwrap();
    let mut session = database.session().await;
    let on_table = database.either("", "on argo_archived_workflows");
    for statement in [
        "alter table argo_archived_workflows drop column creationtimestamp",
        &format!("drop index argo_archived_workflows_i1 {on_table}"),
        "create index argo_archived_workflows_i1 on argo_archived_workflows (clustername, instanceid, namespace)",
        &format!("drop index argo_archived_workflows_i4 {on_table}"),
        "create index argo_archived_workflows_i4 on argo_archived_workflows (startedat)",
        &format!("update schema_history set schema_version = {version}"),
    ] {
        session.query(statement).await;
    }
    if version < 60 && dialect == Dialect::Postgres {
        session.query("alter table argo_archived_workflows alter column workflow type json").await;
    }
    database
}

async fn the_schema_of_argo_3_6_is_used_as_it_is(dialect: Dialect) {
    for version in [59, 60] {
        let database = of_argo_3_6(dialect, version).await;
        database.query("alter table argo_workflows drop column creationtimestamp").await;
        let before = describe(&database).await;
        migrate(&database).await;

        let archive = database.archive();
        for message in ["first", "second"] {
            archive.save(&finished("new", 3, json!({"team": "a"}), message)).await.unwrap();
        }
        assert!(archive.find("ns", "new").await.unwrap().unwrap().contains("second"));
        let until = |time: &str| ArchiveFilter { created_before: time.parse().ok(), ..ArchiveFilter::default() };
        assert_eq!(archive.list(&until("2023-12-31T23:00:00Z")).await.unwrap().len(), 2);
        assert!(archive.list(&until("2023-12-29T00:00:00Z")).await.unwrap().is_empty());
        assert_eq!(archive.delete_expired("", "2024-01-02T00:00:00Z".parse().unwrap()).await.unwrap(), 1);
        database.offload().save("ns", "uid", "v", "{}").await.unwrap();
        assert_eq!(database.offload().get("uid", "v").await.unwrap().as_deref(), Some("{}"));
        assert_eq!(describe(&database).await, before);
    }
}

async fn an_upgrade_keeps_the_rows_and_running_replicas_follow_it(dialect: Dialect) {
    let database = of_argo_3_6(dialect, 59).await;
    let archive = database.archive();
    archive.save(&finished("before", 1, json!({}), "")).await.unwrap();
    database.pool(json!({"skipMigration": true})).upgrade().await.unwrap();
    assert_eq!(database.query("select * from schema_history").await, ["59"]);

    upgrade(&database).await;
    assert_is_argos(&database).await;
    archive.save(&finished("after", 1, json!({}), "")).await.unwrap();
    let rows = database.query("select uid, creationtimestamp from argo_archived_workflows order by uid").await;
    assert_eq!(rows, ["after 2023-12-30 01:02:03", "before 2023-12-31 23:00:00", "old 2023-12-31 23:00:00"]);
}

async fn a_migration_that_was_cut_short_is_finished(dialect: Dialect) {
    let database = Database::new(dialect).await;
    migrate(&database).await;
    // Only MySQL can be left with a change to a table that the version row does not have.
    for version in database.either([-1, 66, 67], [-1, 62, 65]) {
        database.query(&format!("update schema_history set schema_version = {version}")).await;
        database.query("update sync_schema_history set schema_version = 4").await;
        migrate(&database).await;
        upgrade(&database).await;
        assert_is_argos(&database).await;
    }
}

async fn other_versions_are_left_alone(dialect: Dialect) {
    let database = Database::new(dialect).await;
    database.pool(json!({"skipMigration": true})).prepare().await.unwrap();
    database.query("create table schema_history (schema_version int primary key)").await;
    database.query("insert into schema_history values (40)").await;
    let pool = database.pool(json!({}));
    let error = pool.prepare().await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("version 40 is older than Argo 3.6's"), "{error}");

    database.query("update schema_history set schema_version = 70").await;
    pool.prepare().await.unwrap();
    assert_eq!(database.query("select * from schema_history").await, ["70"]);
    assert!(database.offload().get("uid", "version").await.unwrap_err().to_string().contains("argo_workflows"));
}
