//! Servers that fall silent or become read-only, statements that are only slow, and what a burst of work costs.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use argosy_core::config::{self, Dialect};
use argosy_core::sql::{Login, Logins, Offload};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::database::{Database, login};
use crate::relay::Relay;
use crate::server::is_mariadb;
use crate::server::{PASSWORD, Server};

on_both!(
    a_statement_that_a_silent_failover_has_lost_is_repeated,
    a_statement_fails_while_the_whole_address_is_silent,
    one_dead_connection_condemns_the_others_of_its_age,
    a_slow_statement_is_asked_about_and_left_alone,
    bursts_share_their_connections_and_the_spare_ones_go_after_a_rest,
);

/// How long a statement is quiet before its server is asked.
const PATIENCE: Duration = Duration::from_secs(15);
/// Only keeps a broken test from hanging.
const LONG: Duration = Duration::from_secs(300);

struct CountedLogins(AtomicUsize);

impl Logins for CountedLogins {
    fn login<'a>(
        &'a self,
        _: &'a config::Database,
    ) -> Pin<Box<dyn Future<Output = Result<Login, String>> + Send + 'a>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Box::pin(async { Ok(Login::clone(&login("argo", PASSWORD))) })
    }
}

fn count_logins(database: &mut Database) -> impl Fn() -> usize + use<> {
    let logins = Arc::new(CountedLogins(AtomicUsize::new(0)));
    database.access.logins = logins.clone();
    move || logins.0.load(Ordering::Relaxed)
}

/// Moves the clock of the test's runtime on.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

async fn behind_a_relay(database: &mut Database, settings: Value) -> (Relay, Offload) {
    let relay = Relay::to(Server::shared(database.dialect).port).await;
    database.server["port"] = relay.port.into();
    let offload = Offload::new(database.pool(settings), "default");
    offload.save("ns", "uid", "v1", "1").await.unwrap();
    (relay, offload)
}

/// Has this many statements in flight at once, by making them wait for a row.
async fn burst(database: &Database, offload: &Offload, count: usize) {
    let mut blocker = database.session().await;
    blocker.query("begin; update argo_workflows set nodes = '2'").await;
    let release = async {
        while database.waiting_inserts().await.len() < count {
            sleep(Duration::from_millis(20)).await;
        }
        blocker.query("commit").await;
    };
    let saves = join_all((0..count).map(|_| offload.save("ns", "uid", "v1", "3")));
    let (outcomes, ()) = timeout(LONG, async { tokio::join!(saves, release) }).await.unwrap();
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

async fn a_statement_that_a_silent_failover_has_lost_is_repeated(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    let (relay, offload) = behind_a_relay(&mut database, json!({"connectionTimeoutSeconds": 600})).await;
    offload.get("uid", "v1").await.unwrap();
    relay.cut().await;
    let wait = async {
        relay.until_a_statement_is_lost().await;
        skip(PATIENCE).await;
    };
    timeout(LONG, async { tokio::join!(offload.save("ns", "uid", "v1", "2"), wait) }).await.unwrap().0.unwrap();
    assert_eq!(database.query("select nodes from argo_workflows").await, ["2"]);
}

async fn a_statement_fails_while_the_whole_address_is_silent(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    let (relay, offload) = behind_a_relay(&mut database, json!({"reconnectionConfig": {"maxRetries": 1}})).await;
    offload.get("uid", "v1").await.unwrap();
    relay.set_silent(true);
    relay.cut().await;
    // Nothing will answer, so from here on the clock goes straight to each deadline.
    tokio::time::pause();
    let outcome = timeout(Duration::from_secs(60), offload.get("uid", "v1")).await.expect("it ends within a minute");
    tokio::time::resume();
    assert!(outcome.unwrap_err().is_transient());
    relay.set_silent(false);
    assert_eq!(offload.get("uid", "v1").await, Ok(Some("1".into())));
}

async fn one_dead_connection_condemns_the_others_of_its_age(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    let (relay, offload) = behind_a_relay(&mut database, json!({"connectionTimeoutSeconds": 600})).await;
    burst(&database, &offload, 4).await;
    relay.cut().await;
    // After this rest a connection is pinged before it is lent.
    sleep(Duration::from_millis(1100)).await;
    let wait = async {
        relay.until_a_statement_is_lost().await;
        skip(PATIENCE).await;
    };
    timeout(LONG, async { tokio::join!(offload.get("uid", "v1"), wait) }).await.unwrap().0.unwrap();
    assert_eq!(relay.dead_in_use(), 1);
}

async fn a_slow_statement_is_asked_about_and_left_alone(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    let logins = count_logins(&mut database);
    let offload = Offload::new(database.pool(json!({"connectionTimeoutSeconds": 600})), "default");
    offload.save("ns", "uid", "v1", "1").await.unwrap();
    let mut blocker = database.session().await;
    blocker.query("begin; update argo_workflows set nodes = '2'").await;
    let hold_up = async {
        database.until_blocked().await;
        let (before, others) = (database.waiting_inserts().await, database.connections().await);
        skip(PATIENCE).await;
        // A question has a connection of its own, which is closed once it is answered.
        while logins() < 2 || database.connections().await > others {
            sleep(Duration::from_millis(200)).await;
        }
        sleep(Duration::from_secs(1)).await;
        assert!(before.len() == 1 && database.waiting_inserts().await == before);
        blocker.query("commit").await;
    };
    timeout(LONG, async { tokio::join!(offload.save("ns", "uid", "v1", "3"), hold_up) }).await.unwrap().0.unwrap();
    assert_eq!((database.query("select nodes from argo_workflows").await, logins()), (vec!["3".to_owned()], 2));
}

async fn bursts_share_their_connections_and_the_spare_ones_go_after_a_rest(dialect: Dialect) {
    let mut database = Database::new(dialect).await;
    let logins = count_logins(&mut database);
    let offload = database.offload();
    offload.save("ns", "uid", "v1", "1").await.unwrap();
    for _ in 0..3 {
        burst(&database, &offload, 8).await;
    }
    assert_eq!(logins(), 8);
    let rest = async {
        while database.connections().await != 4 {
            skip(Duration::from_secs(60)).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(LONG * 100, rest).await.unwrap();
}

#[tokio::test]
async fn mysql_gives_up_a_statement_at_its_read_timeout() {
    let mut database = Database::new(Dialect::MySql).await;
    database.offload().save("ns", "uid", "v1", "1").await.unwrap();
    database.server["options"] = json!({"readTimeout": "500ms"});
    let offload = Offload::new(database.pool(json!({"reconnectionConfig": {"maxRetries": 1}})), "default");
    let mut blocker = database.session().await;
    blocker.query("begin; update argo_workflows set nodes = '2'").await;
    let error = offload.save("ns", "uid", "v1", "3").await.unwrap_err();
    assert!(error.is_transient() && error.to_string().ends_with("no answer in 500ms (readTimeout)"), "{error}");
}

#[tokio::test]
async fn mysql_gives_up_a_statement_that_has_not_arrived_at_its_write_timeout() {
    let mut database = Database::new(Dialect::MySql).await;
    database.server["options"] = json!({"writeTimeout": "2s", "timeout": "3s"});
    let (relay, offload) = behind_a_relay(&mut database, json!({"reconnectionConfig": {"maxRetries": 1}})).await;
    offload.get("uid", "v1").await.unwrap();
    relay.set_silent(true);
    relay.cut().await;
    tokio::time::pause();
    let error = timeout(PATIENCE, offload.get("uid", "v1")).await.expect("it ends before the usual patience");
    let error = error.unwrap_err();
    assert!(error.to_string().ends_with("no answer in 3s (timeout)"), "{error}");
}

#[tokio::test]
async fn mysql_replaces_a_connection_that_is_read_only() {
    let mut database = Database::new(Dialect::MySql).await;
    database.offload().save("ns", "uid", "v1", "1").await.unwrap();
    database.query("create table replica as select 1 as yes").await;
    let variable = if is_mariadb() { "tx_read_only" } else { "transaction_read_only" };
    database.server["options"] = json!({variable: "(select count(*) from replica)"});
    let offload = database.offload();
    offload.get("uid", "v1").await.unwrap();
    database.query("delete from replica").await;
    offload.save("ns", "uid", "v1", "2").await.unwrap();
    assert_eq!(database.query("select nodes from argo_workflows").await, ["2"]);
}
