//! MySQL's options, logins and binary log.

use std::path::PathBuf;

use argosy_core::config::Dialect;
use argosy_core::sql::LockRow;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::database::{Database, finished, login};
use crate::server::{Server, is_mariadb};

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

fn row(controller: &str, holder: &str, created: &str) -> LockRow {
    let (lock, holder, controller) = ("mtx/ns/a".into(), holder.into(), controller.into());
    LockRow { lock, holder, controller, is_held: false, priority: 0, created: at(created) }
}

#[tokio::test]
async fn other_options_are_system_variables() {
    let mut database = Database::new(Dialect::MySql).await;
    database.server["options"] = json!({"parseTime": true, "collation": "utf8mb4_bin", "time_zone": "'+02:00'"});
    database.archive().save(&finished("uid", 2, json!({}), "")).await.unwrap();
    let seconds = database.query("select unix_timestamp(finishedat) from argo_archived_workflows").await;
    assert_eq!(seconds, [(1_704_153_600 - 7200).to_string()]);
}

#[tokio::test]
async fn times_are_in_the_zone_of_loc() {
    let mut database = Database::new(Dialect::MySql).await;
    database.server["options"] = json!({"loc": "Asia/Shanghai"});
    database.archive().save(&finished("uid", 2, json!({}), "")).await.unwrap();
    let times = database.query("select creationtimestamp, startedat, finishedat from argo_archived_workflows").await;
    assert_eq!(times, ["2023-12-30 09:02:03 2024-01-01 07:00:00 2024-01-02 08:00:00"]);

    let (east, west, waiter) =
        (database.locks("east"), database.locks("west"), row("west", "ns/a", "2024-01-01T10:00:00Z"));
    west.put(&waiter).await.unwrap();
    west.heartbeat(at("2024-01-01T11:00:00Z")).await.unwrap();
    let times = database.query("select s.time, c.time from sync_state s, sync_controller c").await;
    assert_eq!(times, ["2024-01-01 18:00:00 2024-01-01 19:00:00"]);
    assert_eq!(east.rivals("mtx/ns/a", at("2024-01-01T11:09:00Z")).await.unwrap(), [waiter]);
    assert_eq!(east.rivals("mtx/ns/a", at("2024-01-01T11:11:00Z")).await.unwrap(), []);
}

#[tokio::test]
async fn a_workflow_that_was_archived_in_utc_expires_no_earlier_under_loc() {
    let mut database = Database::new(Dialect::MySql).await;
    database.archive().save(&finished("in-utc", 2, json!({}), "")).await.unwrap();
    database.server["options"] = json!({"loc": "Asia/Shanghai"});
    let archive = database.archive();
    archive.save(&finished("in-the-zone", 2, json!({}), "")).await.unwrap();
    assert_eq!(archive.delete_expired("", at("2024-01-01T23:59:59Z")).await, Ok(0));
    assert_eq!(archive.delete_expired("ns", at("2024-01-02T00:00:01Z")).await, Ok(2));
}

#[tokio::test]
async fn a_locks_row_can_be_removed_whatever_the_clocks_do_at_its_time() {
    let mut database = Database::new(Dialect::MySql).await;
    // Written in UTC, at a time that New York's clocks skip and at an ordinary one.
    for (holder, time) in [("ns/skipped", "2024-03-10T02:30:00Z"), ("ns/ordinary", "2024-06-01T02:30:00Z")] {
        database.locks("east").put(&row("east", holder, time)).await.unwrap();
    }
    database.server["options"] = json!({"loc": "America/New_York"});
    let store = database.locks("east");
    // The last second before its clocks go back, and a time of the hour that they repeat.
    for (holder, time) in [("ns/last", "2024-11-03T05:59:59Z"), ("ns/repeated", "2024-11-03T06:30:00Z")] {
        store.put(&row("east", holder, time)).await.unwrap();
    }
    let rows = store.own_rows().await.unwrap();
    assert_eq!(rows.len(), 4);
    for row in rows {
        store.remove(&row).await.unwrap();
    }
    assert_eq!(store.own_rows().await.unwrap(), []);
}

#[tokio::test]
async fn a_connection_is_compressed_and_keeps_to_its_own_packet_size() {
    let mut database = Database::new(Dialect::MySql).await;
    database.offload().get("uid", "v1").await.unwrap();
    let schema = if is_mariadb() { "information_schema" } else { "performance_schema" };
    let compression = format!("select variable_value from {schema}.session_status where variable_name = 'Compression'");
    let trigger = "create trigger noted before insert on argo_workflows for each row set new.namespace =";
    database.query(&format!("{trigger} ({compression})")).await;
    database.server["options"] = json!({"compress": true, "maxAllowedPacket": 100_000});
    let (offload, nodes) = (database.offload(), |length| format!("\"{}\"", "x".repeat(length)));
    offload.save("ns", "uid", "v1", &nodes(90_000)).await.unwrap();
    assert_eq!(offload.get("uid", "v1").await, Ok(Some(nodes(90_000))));
    assert_eq!(database.query("select namespace from argo_workflows").await, ["ON"]);
    assert!(offload.save("ns", "uid", "v2", &nodes(110_000)).await.is_err_and(|error| !error.is_transient()));
}

#[tokio::test]
async fn a_server_of_its_own_logs_statements_and_takes_ed25519_and_attributes() {
    let plugins = tempfile::tempdir().unwrap();
    std::fs::copy(ed25519_plugin(), plugins.path().join("auth_ed25519.so")).unwrap();
    std::fs::set_permissions(plugins.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut options = "--log-bin --binlog-format=STATEMENT --performance-schema".to_owned();
    if is_mariadb() {
        options += &format!(" --plugin-dir={} --plugin-load-add=auth_ed25519", plugins.path().display());
    }
    let server = Server::with_options(Dialect::MySql, false, &options);
    let mut database = Database::on(&server).await;
    if is_mariadb() {
        database.query("grant all on *.* to edwards identified via ed25519 using password('curve')").await;
        database.access.logins = login("edwards", "curve");
    }
    database.server["options"] = json!({"connectionAttributes": "team:data"});

    let archive = database.archive();
    let records: Vec<_> = (0..40).map(|number| finished(&format!("uid-{number}"), 1, json!({"a": "b"}), "")).collect();
    for outcome in join_all(records.iter().map(|record| archive.save(record))).await {
        outcome.unwrap();
    }
    archive.save(&finished("uid-0", 2, json!({}), "")).await.unwrap();
    assert_eq!(database.query("select count(*) from argo_archived_workflows_labels where name = 'a'").await, ["39"]);
    let team = "select distinct attr_value from performance_schema.session_connect_attrs where attr_name = 'team'";
    assert_eq!(database.query(team).await, ["data"]);
}

/// The machine's own, or the one that `e2e/install databases` has unpacked.
fn ed25519_plugin() -> PathBuf {
    let variable = std::env::var;
    let cache = variable("XDG_CACHE_HOME").or_else(|_| variable("HOME").map(|home| home + "/.cache")).unwrap();
    let unpacked = variable("LAB_TOOLS").unwrap_or(cache + "/argosy-lab") + "/mariadb";
    let places = ["", &unpacked].map(|root| PathBuf::from(format!("{root}/usr/lib/mysql/plugin/auth_ed25519.so")));
    places.into_iter().find(|path| path.exists()).expect("`e2e/install databases` has been run")
}
