//! The files `schemas/argo-*.txt` describe the tables that Argo 4.1's controller made in an empty database.

use argosy_core::config::Dialect;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::database::{Database, finished};

on_both!(
    replicas_that_start_together_make_argos_schema,
    the_schema_of_argo_3_6_is_migrated_with_its_rows,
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

async fn assert_is_argos(database: &Database) {
    let (describe, expected) = database.either(
        (include_str!("schemas/describe-postgres.sql"), include_str!("schemas/argo-postgres.txt")),
        (include_str!("schemas/describe-mysql.sql"), include_str!("schemas/argo-mariadb.txt")),
    );
    let mut found = database.query(describe).await;
    found.sort();
    assert_eq!(found, expected.lines().collect::<Vec<_>>());
}

async fn replicas_that_start_together_make_argos_schema(dialect: Dialect) {
    let database = Database::new(dialect).await;
    migrate(&database).await;
    assert_is_argos(&database).await;
}

async fn the_schema_of_argo_3_6_is_migrated_with_its_rows(dialect: Dialect) {
    let database = Database::new(dialect).await;
    database.archive().save(&finished("old", 1, json!({}), "")).await.unwrap();
    let mut session = database.session().await;
    let on_table = database.either("", "on argo_archived_workflows");
    // Undoes Argo's changes from 60 on.
    for statement in [
        "alter table argo_archived_workflows drop column creationtimestamp",
        &format!("drop index argo_archived_workflows_i1 {on_table}"),
        "create index argo_archived_workflows_i1 on argo_archived_workflows (clustername, instanceid, namespace)",
        &format!("drop index argo_archived_workflows_i4 {on_table}"),
        "create index argo_archived_workflows_i4 on argo_archived_workflows (startedat)",
        database.either("alter table argo_archived_workflows alter column workflow type json", "select 1"),
        "update schema_history set schema_version = 59",
    ] {
        session.query(statement).await;
    }
    migrate(&database).await;
    assert_is_argos(&database).await;
    let rows = session.query("select uid, creationtimestamp from argo_archived_workflows").await;
    assert_eq!(rows, ["old 2023-12-31 23:00:00"]);
}

async fn a_migration_that_was_cut_short_is_finished(dialect: Dialect) {
    let database = Database::new(dialect).await;
    migrate(&database).await;
    // Only MySQL can be left with a change to a table that the version row does not have.
    for version in database.either([-1, 66, 67], [-1, 62, 65]) {
        database.query(&format!("update schema_history set schema_version = {version}")).await;
        database.query("update sync_schema_history set schema_version = 4").await;
        migrate(&database).await;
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
