//! The stores against real PostgreSQL and MariaDB servers, which `e2e/install databases` installs.
//! `cargo xtask test mysql` runs them with MySQL in place of MariaDB.

#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers of tests may fail as tests do")]

/// Makes two tests of each function, one for each kind of server.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn postgres() {
                super::$test(argosy_core::config::Dialect::Postgres).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(argosy_core::config::Dialect::MySql).await;
            }
        }
    )*};
}

mod connections;
mod database;
mod failover;
mod locks;
mod migration;
mod mysql;
mod postgres;
mod relay;
mod rows;
mod server;
mod settings;
