//! The rows of locks, beside those of other controllers.

use argosy_core::config::Dialect;
use argosy_core::sql::LockRow;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use crate::database::Database;

on_both!(
    controllers_that_race_never_exceed_a_limit,
    a_grant_is_all_or_none_and_may_be_repeated,
    a_transaction_like_argos_and_ours_cannot_both_win,
    a_dead_controllers_holders_count_and_its_waiters_do_not,
);

fn row(controller: &str, lock: &str, holder: &str, is_held: bool) -> LockRow {
    let created = "2024-01-01T10:00:00Z".parse().unwrap();
    LockRow { lock: lock.into(), holder: holder.into(), controller: controller.into(), is_held, priority: -3, created }
}

async fn controllers_that_race_never_exceed_a_limit(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let stores = ["a", "b", "c", "d", "e", "f"].map(|name| database.locks(name));
    for round in 0..8 {
        let lock = &format!("sem/ns/{round}");
        let takes = stores.iter().map(|store| async move {
            store.take(&vec![(row(&store.settings().controller_name, lock, "ns/wf", true), 2)]).await.unwrap()
        });
        assert_eq!(join_all(takes).await.into_iter().filter(|is_taken| *is_taken).count(), 2);
    }
    assert_eq!(database.query("select count(*) from sync_state where held").await, ["16"]);
}

async fn a_grant_is_all_or_none_and_may_be_repeated(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let (east, west) = (database.locks("east"), database.locks("west"));
    let theirs = row("west", "mtx/ns/b", "ns/wf", true);
    west.put(&theirs).await.unwrap();
    let waiting = row("east", "mtx/ns/b", "ns/wf", false);
    east.put(&waiting).await.unwrap();
    let grant = ["mtx/ns/a", "mtx/ns/b"].map(|lock| (row("east", lock, "ns/wf", true), 1)).to_vec();
    assert_eq!(east.take(&grant).await, Ok(false));
    assert_eq!(east.own_rows().await.unwrap(), [waiting]);

    west.remove(&LockRow { is_held: false, ..theirs.clone() }).await.unwrap();
    west.remove(&LockRow { created: Timestamp::from_second(86_400).unwrap(), ..theirs.clone() }).await.unwrap();
    assert_eq!(east.take(&grant).await, Ok(false), "a row that differs from the one that was read stays");
    west.remove(&theirs).await.unwrap();
    assert_eq!((east.take(&grant).await, east.take(&grant).await), (Ok(true), Ok(true)));
    assert_eq!(west.rivals("mtx/ns/b", Timestamp::now()).await.unwrap(), [grant[1].0.clone()]);
}

async fn a_transaction_like_argos_and_ours_cannot_both_win(dialect: Dialect) {
    let database = Database::new(dialect).await;
    let east = database.locks("east");
    database.locks("argo").put(&row("argo", "mtx/ns/m", "ns/theirs", false)).await.unwrap();
    let mut argo = database.session().await;
    argo.query(database.either("begin isolation level serializable", "set transaction isolation level serializable"))
        .await;
    argo.query(database.either("select 1", "start transaction")).await;
    assert!(argo.query("select workflowkey from sync_state where held = true and name = 'mtx/ns/m'").await.is_empty());
    argo.query("update sync_state set held = true where name = 'mtx/ns/m' and controller = 'argo'").await;

    // This stops our transaction before its write, with Argo's still open.
    let mut bystander = database.session().await;
    if dialect == Dialect::Postgres {
        bystander.query("begin; insert into sync_state values ('mtx/ns/m', 'ns/ours', 'east')").await;
    }
    let grant = vec![(row("east", "mtx/ns/m", "ns/ours", true), 1)];
    let meanwhile = async {
        database.until_blocked().await;
        argo.query("commit").await;
        bystander.query("rollback").await;
    };
    assert_eq!(tokio::join!(east.take(&grant), meanwhile).0, Ok(false));
    assert_eq!(database.query("select controller from sync_state where held").await, ["argo"]);
}

async fn a_dead_controllers_holders_count_and_its_waiters_do_not(dialect: Dialect) {
    let (database, now) = (Database::new(dialect).await, Timestamp::now());
    for (controller, silence) in [("east", 0), ("alive", 590), ("dead", 610)] {
        let store = database.locks(controller);
        store.heartbeat(now - SignedDuration::from_hours(1)).await.unwrap();
        store.heartbeat(now - SignedDuration::from_secs(silence)).await.unwrap();
        for (holder, is_held) in [("holder", true), ("waiter", false)] {
            store.put(&row(controller, "sem/ns/s", holder, is_held)).await.unwrap();
        }
    }
    let east = database.locks("east");
    let rivals = east.rivals("sem/ns/s", now).await.unwrap();
    let mut rivals: Vec<_> = rivals.iter().map(|row| format!("{} {}", row.controller, row.holder)).collect();
    rivals.sort();
    assert_eq!(rivals, ["alive holder", "alive waiter", "dead holder", "east holder"]);

    database.query("insert into sync_limit values ('ns/s', 3), ('ns/null', null), ('ns/negative', -1)").await;
    for (semaphore, limit) in [("ns/s", Some(3)), ("ns/null", None), ("ns/negative", Some(0)), ("' or ''='", None)] {
        assert_eq!(east.limit(semaphore).await, Ok(limit));
    }
}
