//! Offloaded nodes and the archive.

use std::time::Duration;

use argosy_core::NodeStatus;
use argosy_core::config::Dialect;
use argosy_core::pages::{NodesJson, Page, Part};
use argosy_core::sql::{Archive, Offload, OffloadRow, offload_version};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::database::{Database, finished};
use crate::server::is_mariadb;

on_both!(
    nodes_come_back_as_they_were_saved,
    nodes_in_pages_come_back_whole_even_where_copying_is_forbidden,
    only_rows_that_are_still_old_are_swept,
    archiving_again_replaces_the_row_and_its_labels,
    the_newest_workflow_of_a_name_is_found_however_large,
    nul_is_archived_as_argo_does_it,
    data_that_the_server_refuses_is_a_lasting_error_and_stores_nothing,
    expiry_keeps_to_its_own_installation,
);

const AWKWARD: &str = r#"'; drop table argo_workflows; -- ? $1 \ " é 🚢"#;
const HOUR: Duration = Duration::from_secs(3600);

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Byte for byte, except that MySQL itself keeps neither the spacing of JSON nor the order of its keys.
fn is_same(dialect: Dialect, read: &str, saved: &str) -> bool {
    if dialect == Dialect::Postgres || is_mariadb() { read == saved } else { parsed(read) == parsed(saved) }
}

async fn the_newest_workflow_of_a_name_is_found_however_large(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let archive = database.archive();
    archive.save(&finished("older", 1, json!({}), "")).await.unwrap();
    archive.save(&finished("newer", 1, json!({}), &"x".repeat(2 << 20))).await.unwrap();
    database.query("update argo_archived_workflows set name = 'twice'").await;
    database.query("update argo_archived_workflows set startedat = finishedat where uid = 'newer'").await;
    // Among many other names, the server picks the index of names and has to sort.
    for number in 0..50 {
        archive.save(&finished(&format!("other-{number}"), 1, json!({}), "")).await.unwrap();
    }
    assert_eq!(parsed(&archive.find("ns", "twice").await.unwrap().unwrap())["metadata"]["uid"], "newer");
    assert_eq!(archive.find("ns", "never").await, Ok(None));
}

async fn nodes_come_back_as_they_were_saved(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let offload = database.offload();
    // The second is more than one packet of MySQL's.
    for message in [format!("{AWKWARD}\0"), "x".repeat(17 << 20)] {
        let nodes = format!(
            r#"{{"a":{{"message":"{}"}}}}"#,
            message.replace('\\', r"\\").replace('"', "\\\"").replace('\0', r"\u0000")
        );
        let version = offload_version([&message[..20]]);
        offload.save(AWKWARD, AWKWARD, &version, &nodes).await.unwrap();
        assert!(is_same(dialect, &offload.get(AWKWARD, &version).await.unwrap().unwrap(), &nodes));
        assert_eq!(Offload::new(database.pool(json!({})), "other").get(AWKWARD, &version).await, Ok(None));
    }
    assert_eq!(offload.get(AWKWARD, "fnv:0").await, Ok(None));
}

async fn nodes_in_pages_come_back_whole_even_where_copying_is_forbidden(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let (offload, namespace) = (database.offload(), format!("{AWKWARD}\t\n"));
    let save = async |count: usize| {
        let message = format!("{AWKWARD}\t\r\n\\.\n");
        let node = |id: usize| NodeStatus {
            id: id.to_string().into(),
            message: message.as_str().into(),
            ..Default::default()
        };
        let parts = (0..count).map(|id| Part::Packed(Page::pack(&[node(id)]))).collect();
        let nodes = NodesJson::Paged { parts, order: (0..count).map(|part| (part, 0)).collect() };
        offload.save_pieces(&namespace, AWKWARD, "v1", &nodes).await.unwrap();
        assert!(is_same(dialect, &offload.get(AWKWARD, "v1").await.unwrap().unwrap(), &nodes.whole()));
        assert_eq!(offload.list_old(&namespace, HOUR).await, Ok(Vec::new()));
    };
    save(2).await;
    if dialect == Dialect::MySql {
        return save(2000).await;
    }
    let refuse = |verb: &str| {
        format!(
            "create or replace function refuse() returns trigger language plpgsql as \
             $$ begin if current_query() like '{verb}%' then raise 'refused'; end if; return new; end $$"
        )
    };
    database.query(&refuse("insert")).await;
    database
        .query("create trigger refuse before insert on argo_workflows for each row execute function refuse()")
        .await;
    save(2000).await;
    database.query(&refuse("copy")).await;
    save(3).await;
}

async fn only_rows_that_are_still_old_are_swept(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let offload = database.offload();
    for (namespace, uid) in [("a", "gone"), ("b", "saved-again")] {
        offload.save(namespace, uid, "v1", "{}").await.unwrap();
    }
    database.query("update argo_workflows set updatedat = '2024-01-01 00:00:00'").await;
    offload.save("a", "new", "v1", "{}").await.unwrap();
    let row =
        |namespace: &str, uid: &str| OffloadRow { namespace: namespace.into(), uid: uid.into(), version: "v1".into() };
    assert_eq!(offload.list_old("", HOUR).await.unwrap(), [row("a", "gone"), row("b", "saved-again")]);
    assert_eq!(offload.list_old("a", HOUR).await.unwrap(), [row("a", "gone")]);
    assert_eq!(offload.list_old("", Duration::MAX).await.unwrap(), []);

    offload.save("b", "saved-again", "v1", "{}").await.unwrap();
    assert_eq!(offload.delete("gone", "v1", HOUR).await, Ok(true));
    assert_eq!(offload.delete("saved-again", "v1", HOUR).await, Ok(false));
    assert_eq!(database.query("select uid from argo_workflows order by uid").await, ["new", "saved-again"]);
}

async fn archiving_again_replaces_the_row_and_its_labels(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let archive = database.archive();
    archive.save(&finished("uid", 1, json!({"old": "x", "Old": "y"}), "")).await.unwrap();
    let record = finished("uid", 2, json!({"team": AWKWARD}), "");
    assert!(join_all((0..4).map(|_| archive.save(&record))).await.iter().all(Result::is_ok));
    let columns = "clustername, namespace, name, phase, creationtimestamp, startedat, finishedat";
    assert_eq!(
        database.query(&format!("select {columns} from argo_archived_workflows where instanceid = ''")).await,
        ["default ns uid Succeeded 2023-12-30 01:02:03 2023-12-31 23:00:00 2024-01-02 00:00:00"]
    );
    assert_eq!(
        database.query("select name, value from argo_archived_workflows_labels order by name").await,
        [&format!("team {AWKWARD}"), "workflows.argoproj.io/workflow-archiving-status Persisted"]
    );
}

async fn nul_is_archived_as_argo_does_it(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let message = "nul \0, letters \\u0000, both \\\0";
    database.archive().save(&finished("uid", 1, json!({}), message)).await.unwrap();
    let stored = database.query("select workflow from argo_archived_workflows").await.remove(0);
    let expected = message.replace('\0', database.either("ARGO_POSTGRES_NULL_REPLACEMENT", "\0"));
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap()["status"]["message"], expected);
}

async fn data_that_the_server_refuses_is_a_lasting_error_and_stores_nothing(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let archive = database.archive();
    let error = archive.save(&finished("bad", 1, json!({"long": "x".repeat(64)}), "")).await.unwrap_err();
    assert!(!error.is_transient() && error.to_string().starts_with("cannot archive workflow ns/bad: "), "{error}");
    archive.save(&finished("good", 1, json!({}), "")).await.unwrap();
    assert_eq!(database.query("select uid from argo_archived_workflows").await, ["good"]);

    assert!(!database.offload().save("ns", "uid", "v1", "not JSON").await.unwrap_err().is_transient());
    if dialect == Dialect::MySql {
        let error = database.offload().save("ns", "uid", "v1", &"1".repeat(32 << 20)).await.unwrap_err();
        assert!(!error.is_transient() && error.to_string().ends_with("33554432: raise max_allowed_packet"), "{error}");
    }
}

async fn expiry_keeps_to_its_own_installation(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let pool = database.pool(json!({}));
    let archive = |cluster, instance| Archive::new(pool.clone(), cluster, instance);
    for (cluster, instance, uid, day) in
        [("a", "", "kept", 9), ("b", "", "other-cluster", 1), ("a", "blue", "other-instance", 1)]
    {
        archive(cluster, instance).save(&finished(uid, day, json!({}), "")).await.unwrap();
    }
    let ours = archive("a", "");
    // More than one batch.
    for number in 0..501 {
        ours.save(&finished(&number.to_string(), 1, json!({}), "")).await.unwrap();
    }
    let cutoff = "2024-01-05T00:00:00Z".parse().unwrap();
    assert_eq!(ours.delete_expired("elsewhere", cutoff).await, Ok(0));
    assert_eq!(ours.delete_expired("", jiff::Timestamp::MIN).await, Ok(0));
    assert_eq!(ours.delete_expired("ns", cutoff).await, Ok(501));
    let left = database.query("select uid from argo_archived_workflows_labels order by uid").await;
    assert_eq!(left, ["kept", "other-cluster", "other-instance"]);
}
