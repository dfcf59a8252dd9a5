//! An empty database for one test: the stores under test, and a connection of the test's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use argosy_core::config::Dialect;
use argosy_core::sql::{
    self, Access, Archive, ArchiveRecord, Certificates, LockStore, Login, Offload, Pool, PostgresVariables,
};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::server::{PASSWORD, Server, is_mariadb};

pub(crate) struct Database {
    pub dialect: Dialect,
    /// What goes under `postgresql` or `mysql`.
    pub server: Value,
    pub access: Access,
    pub name: String,
    port: u16,
}

pub(crate) enum Session {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

pub(crate) fn login(user: &str, password: &str) -> Arc<Login> {
    Arc::new(Login { user: user.into(), password: password.into() })
}

impl Database {
    pub(crate) async fn new(dialect: Dialect) -> Self {
        Self::on(Server::shared(dialect)).await
    }

    pub(crate) async fn on(server: &Server) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let system = if server.dialect == Dialect::Postgres { "postgres" } else { "mysql" };
        Session::open(server.dialect, server.port, system).await.query(&format!("create database {name}")).await;
        Self::at(server.dialect, server.port, name)
    }

    pub(crate) fn at(dialect: Dialect, port: u16, name: String) -> Self {
        let secret = json!({"name": "unused", "key": "unused"});
        let server = json!({
            "host": "127.0.0.1", "port": port, "database": name, "tableName": "argo_workflows",
            "userNameSecret": secret, "passwordSecret": secret,
        });
        let access = Access {
            logins: login("argo", PASSWORD),
            certificates: Certificates::default(),
            postgres: PostgresVariables::default(),
        };
        Self { dialect, server, access, name, port }
    }

    /// A new pool, as another replica would have.
    pub(crate) fn pool(&self, more: Value) -> Pool {
        let settings = serde_json::from_value(self.settings(more)).unwrap();
        sql::check_persistence(&settings).unwrap();
        Pool::for_persistence(&settings, self.access.clone()).unwrap()
    }

    pub(crate) fn offload(&self) -> Offload {
        Offload::new(self.pool(json!({})), "default")
    }

    pub(crate) fn archive(&self) -> Archive {
        Archive::new(self.pool(json!({})), "default", "")
    }

    pub(crate) fn locks(&self, controller: &str) -> LockStore {
        let settings = serde_json::from_value(self.settings(json!({"controllerName": controller}))).unwrap();
        sql::check_synchronization(&settings).unwrap();
        LockStore::new(&settings, self.access.clone()).unwrap()
    }

    pub(crate) async fn session(&self) -> Session {
        Session::open(self.dialect, self.port, &self.name).await
    }

    pub(crate) async fn query(&self, sql: &str) -> Vec<String> {
        self.session().await.query(sql).await
    }

    pub(crate) fn either<T>(&self, postgres: T, mysql: T) -> T {
        if self.dialect == Dialect::Postgres { postgres } else { mysql }
    }

    /// Returns once a statement of this database waits for a lock on a row or a table.
    pub(crate) async fn until_blocked(&self) {
        // MySQL counts only the seconds that have begun.
        let is_slow = if is_mariadb() { "time_ms > 200" } else { "time > 1" };
        let on_mysql = format!(
            "select 1 from information_schema.processlist where db = database() and id <> connection_id() \
             and info is not null and {is_slow}"
        );
        let sql = self.either(
            "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
            &on_mysql,
        );
        let mut session = self.session().await;
        for _ in 0..3000 {
            if !session.query(sql).await.is_empty() {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        panic!("nothing waits for a lock");
    }

    /// The IDs of the sessions whose insert waits for a lock.
    pub(crate) async fn waiting_inserts(&self) -> Vec<String> {
        self.query(self.either(
            "select pid from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
            "select id from information_schema.processlist where db = database() and info like '/* argosy % insert%'",
        ))
        .await
    }

    /// How many there are beside the one that asks.
    pub(crate) async fn connections(&self) -> usize {
        let others = self.either(
            "select 1 from pg_stat_activity where datname = current_database() and application_name = 'argosy'",
            "select 1 from information_schema.processlist where db = database() and id <> connection_id()",
        );
        self.query(others).await.len()
    }

    fn settings(&self, mut more: Value) -> Value {
        more[self.either("postgresql", "mysql")] = self.server.clone();
        more
    }
}

impl Session {
    async fn open(dialect: Dialect, port: u16, database: &str) -> Self {
        if dialect == Dialect::MySql {
            let options =
                mysql_async::OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(port).prefer_socket(false);
            let options = options.user(Some("argo")).pass(Some(PASSWORD)).db_name(Some(database));
            return Self::MySql(mysql_async::Conn::new(options).await.unwrap());
        }
        let mut config = tokio_postgres::Config::new();
        config.host("127.0.0.1").port(port).user("argo").password(PASSWORD).dbname(database);
        let (client, socket) = config.connect(NoTls).await.unwrap();
        tokio::spawn(socket);
        Self::Postgres(client)
    }

    /// Each row, with its columns joined by spaces.
    pub(crate) async fn query(&mut self, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres(client) => {
                let text = |message| {
                    let SimpleQueryMessage::Row(row) = message else { return None };
                    Some((0..row.len()).filter_map(|column| row.get(column)).collect::<Vec<_>>().join(" "))
                };
                client.simple_query(sql).await.unwrap().into_iter().filter_map(text).collect()
            }
            Self::MySql(connection) => {
                let text = |row: mysql_async::Row| {
                    let columns = row.unwrap().into_iter().filter_map(mysql_async::from_value::<Option<String>>);
                    columns.collect::<Vec<_>>().join(" ")
                };
                connection.query_map(sql, text).await.unwrap()
            }
        }
    }
}

/// A workflow of the namespace `ns` that finished on a day of January 2024.
pub(crate) fn finished(uid: &str, day: u8, labels: Value, message: &str) -> ArchiveRecord {
    let workflow = json!({
        "metadata": {"namespace": "ns", "name": uid, "uid": uid, "labels": labels, "creationTimestamp": "2023-12-30T01:02:03Z"},
        "status": {
            "phase": "Succeeded", "message": message,
            "startedAt": "2023-12-31T23:00:00Z", "finishedAt": format!("2024-01-{day:02}T00:00:00Z"),
        },
    });
    ArchiveRecord::new(serde_json::from_value(workflow).unwrap()).unwrap()
}
