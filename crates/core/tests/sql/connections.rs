//! Logins, TLS, timeouts and outages.

use std::time::Duration;

use argosy_core::config::Dialect;
use argosy_core::sql::{Archive, Certificates, Offload};
use futures::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::database::{Database, finished, login};
use crate::server::{PASSWORD, Server};

on_both!(
    a_self_signed_certificate_passes_if_it_is_trusted,
    a_server_that_never_answers_fails_within_the_timeout,
    a_slow_query_is_left_alone,
    a_wrong_password_is_an_outage_and_is_not_quoted,
    an_abandoned_transaction_is_rolled_back,
    the_pool_keeps_to_its_size,
    a_write_survives_the_servers_death,
);

const LOCK_THE_LABELS: [&str; 2] = [
    "begin; lock table argo_archived_workflows_labels",
    "begin; select * from argo_archived_workflows_labels for update",
];

async fn a_server_that_never_answers_fails_within_the_timeout(dialect: Dialect) {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let database = Database::at(dialect, silent.local_addr().unwrap().port(), "argo".into());
    tokio::time::pause();
    for (settings, seconds) in [(json!({}), 5), (json!({"connectionTimeoutSeconds": 1}), 1)] {
        let started = tokio::time::Instant::now();
        let error = database.pool(settings).prepare().await.unwrap_err();
        assert_eq!(started.elapsed().as_secs(), seconds);
        assert!(error.is_transient() && error.to_string().ends_with("(connectionTimeoutSeconds)"), "{error}");
    }
}

async fn a_slow_query_is_left_alone(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let offload = Offload::new(database.pool(json!({"connectionTimeoutSeconds": 3})), "default");
    offload.save("ns", "uid", "v1", "1").await.unwrap();
    let mut blocker = database.session().await;
    blocker.query("begin; update argo_workflows set nodes = '2'").await;
    let hold_up = async {
        database.until_blocked().await;
        let before = database.waiting_inserts().await;
        sleep(Duration::from_secs(4)).await;
        assert!(before.len() == 1 && database.waiting_inserts().await == before);
        blocker.query("commit").await;
    };
    tokio::join!(offload.save("ns", "uid", "v1", "3"), hold_up).0.unwrap();
    assert_eq!(database.query("select nodes from argo_workflows").await, ["3"]);
}

async fn a_wrong_password_is_an_outage_and_is_not_quoted(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    database.access.logins = login("argo", "hunter2");
    let error = database.pool(json!({})).prepare().await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains(database.either("28P01", "1045")), "{error}");
    assert!(!format!("{error:?}").contains("hunter2"));
}

async fn an_abandoned_transaction_is_rolled_back(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let archive = Archive::new(database.pool(json!({"connectionPool": {"maxOpenConns": 1}})), "default", "");
    archive.save(&finished("first", 1, json!({}), "")).await.unwrap();
    let mut blocker = database.session().await;
    blocker.query(database.either(LOCK_THE_LABELS[0], LOCK_THE_LABELS[1])).await;
    let abandoned = finished("abandoned", 1, json!({}), "");
    tokio::select! {
        outcome = archive.save(&abandoned) => panic!("{outcome:?}"),
        () = database.until_blocked() => {}
    }
    blocker.query("commit").await;
    archive.save(&finished("second", 1, json!({}), "")).await.unwrap();
    assert_eq!(database.query("select uid from argo_archived_workflows order by uid").await, ["first", "second"]);
}

async fn the_pool_keeps_to_its_size(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let mut observer = database.session().await;
    let others = database.either(
        "select pid from pg_stat_activity where datname = current_database() and application_name = 'argosy'",
        "select id from information_schema.processlist where db = database() and id <> connection_id()",
    );
    let pool = database.pool(json!({"connectionPool": {"maxOpenConns": 2, "connMaxLifetime": "1h"}}));
    let offload = Offload::new(pool, "default");
    assert!(join_all((0..20).map(|_| offload.get("uid", "v1"))).await.iter().all(Result::is_ok));
    assert_eq!(observer.query(others).await.len(), 2);

    // An idle connection that the server has ended is replaced unseen.
    for id in observer.query(others).await {
        observer.query(&database.either(format!("select pg_terminate_backend({id})"), format!("kill {id}"))).await;
    }
    assert_eq!(offload.get("uid", "v1").await, Ok(None));
}

/// This server also shows what happens without TLS.
async fn a_write_survives_the_servers_death(dialect: Dialect) {
    let mut server = Server::new(dialect, false);
    let mut database = Database::on(&server).await;
    let patient = json!({"reconnectionConfig": {"maxRetries": 200, "maxDelaySeconds": 1}});
    let archive = Archive::new(database.pool(patient), "default", "");
    let impatient = Offload::new(database.pool(json!({"reconnectionConfig": {"maxRetries": 1}})), "default");
    impatient.save("ns", "uid", "v1", "{}").await.unwrap();
    archive.save(&finished("before", 1, json!({}), "")).await.unwrap();

    // The workflow's row is written, and its labels are not.
    let mut blocker = database.session().await;
    blocker.query(database.either(LOCK_THE_LABELS[0], LOCK_THE_LABELS[1])).await;
    let writing = tokio::spawn(async move { archive.save(&finished("during", 1, json!({"a": "b"}), "")).await });
    database.until_blocked().await;
    server.kill();
    assert!(impatient.get("uid", "v1").await.unwrap_err().is_transient());
    server.start();

    timeout(Duration::from_secs(60), writing).await.unwrap().unwrap().unwrap();
    let joined = "select uid, count(*) from argo_archived_workflows join argo_archived_workflows_labels using (uid)";
    assert_eq!(database.query(&format!("{joined} group by uid order by uid")).await, ["before 1", "during 2"]);
    assert_eq!(impatient.get("uid", "v1").await, Ok(Some("{}".into())));

    for (postgres, mysql, works) in [("prefer", "preferred", true), ("require", "skip-verify", false)] {
        set_tls(&mut database, postgres, mysql);
        assert_eq!(database.pool(json!({})).prepare().await.is_ok(), works, "{postgres}");
    }
}

fn set_tls(database: &mut Database, postgres: &str, mysql: &str) {
    if database.dialect == Dialect::Postgres {
        (database.server["ssl"], database.server["sslMode"]) = (true.into(), postgres.into());
    } else {
        database.server["options"] = json!({"tls": mysql});
    }
}

/// Each case is a mode, a host, a file of roots and whether it connects.
async fn check_tls(dialect: Dialect, cases: &[(&str, &str, Option<&str>, bool)]) {
    let mut database = Database::new(dialect).await;
    database.access.logins = login("secure", PASSWORD);
    for case @ &(mode, host, roots, connects) in cases {
        set_tls(&mut database, mode, mode);
        database.server["host"] = host.into();
        database.access.certificates.roots = roots.map(|file| Server::shared(dialect).path(file));
        let outcome = database.pool(json!({"skipMigration": true})).prepare().await;
        assert_eq!(outcome.is_ok(), connects, "{case:?}: {outcome:?}");
    }
}

#[tokio::test]
async fn postgres_verifies_what_its_mode_asks_for() {
    let cases = [
        ("disable", "localhost", None, false),
        ("", "127.0.0.1", None, true),
        ("prefer", "127.0.0.1", Some("stranger.crt"), true),
        ("require", "127.0.0.1", None, true),
        ("require", "localhost", Some("stranger.crt"), false),
        ("verify-ca", "127.0.0.1", Some("ca.crt"), true),
        ("verify-ca", "localhost", Some("stranger.crt"), false),
        ("verify-ca", "localhost", Some("missing.crt"), false),
        ("verify-full", "localhost", Some("ca.crt"), true),
        ("verify-full", "127.0.0.1", Some("ca.crt"), false),
        ("verify-full", "localhost", None, false),
    ];
    check_tls(Dialect::Postgres, &cases).await;
}

#[tokio::test]
async fn mysql_verifies_what_its_mode_asks_for() {
    let cases = [
        ("false", "localhost", None, false),
        ("preferred", "127.0.0.1", None, true),
        ("skip-verify", "127.0.0.1", None, true),
        ("true", "localhost", Some("ca.crt"), true),
        ("true", "127.0.0.1", Some("ca.crt"), false),
        ("true", "localhost", Some("stranger.crt"), false),
    ];
    check_tls(Dialect::MySql, &cases).await;
}

async fn a_self_signed_certificate_passes_if_it_is_trusted(dialect: Dialect) {
    let options = match dialect {
        Dialect::Postgres => "--ssl_cert_file=FOLDER/self-signed.crt --ssl_key_file=FOLDER/self-signed.key",
        Dialect::MySql => "--ssl-cert=FOLDER/self-signed.crt --ssl-key=FOLDER/self-signed.key",
    };
    let server = Server::with_options(dialect, true, options);
    let mut database = Database::on(&server).await;
    set_tls(&mut database, "verify-full", "true");
    for (host, roots, password, cause) in [
        ("localhost", "stranger.crt", PASSWORD, "UnknownIssuer"),
        ("127.0.0.1", "self-signed.crt", PASSWORD, "not valid for name"),
        ("localhost", "self-signed.crt", "wrong", "secure"),
        ("localhost", "self-signed.crt", PASSWORD, ""),
    ] {
        database.server["host"] = host.into();
        database.access.logins = login("secure", password);
        database.access.certificates.roots = Some(server.path(roots));
        let said = database.pool(json!({})).prepare().await.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(said.contains(cause) && said.is_empty() == cause.is_empty(), "{host} {roots}: {said}");
    }
    database.archive().save(&finished("uid", 2, json!({}), &"large".repeat(200_000))).await.unwrap();
}

#[tokio::test]
async fn postgres_takes_a_client_certificate() {
    let (server, mut database) = (Server::shared(Dialect::Postgres), Database::new(Dialect::Postgres).await);
    set_tls(&mut database, "require", "");
    database.access.logins = login("certified", "");
    assert!(database.pool(json!({})).prepare().await.is_err());
    let identity = Some((server.path("client.crt"), server.path("client.key")));
    database.access.certificates = Certificates { identity, roots: None };
    database.pool(json!({})).prepare().await.unwrap();
}
