//! One connection to either kind of server, and the values that go to it and come back.

use std::borrow::Cow;

use deadpool::managed::Object;
use jiff::Timestamp;

use super::error::{Fault, Kind};
use super::pool::Connector;
use super::{mysql, postgres};
use crate::config::Dialect;

/// A connection's buffers never shrink, so one that has carried more than this is closed.
const LARGE: usize = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) enum Parameter<'a> {
    Text(&'a str),
    Number(i64),
    Time(Timestamp),
}

impl Parameter<'_> {
    /// Argo's columns have no zone, and hold UTC.
    pub(super) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Number(number) => number.to_string().into(),
            Self::Time(time) => time.strftime("%Y-%m-%d %H:%M:%S").to_string().into(),
        }
    }

    pub(super) fn total_size(parameters: &[Self]) -> usize {
        parameters.iter().map(|parameter| parameter.text().len()).sum()
    }
}

/// A row's columns as text. A boolean is `0` or `1`, and `NULL` is empty.
pub(super) type Row = Vec<String>;

/// The columns of a row whose query names `N`.
pub(super) fn columns<const N: usize>(row: Row) -> [String; N] {
    let mut row = row.into_iter();
    std::array::from_fn(|_| row.next().unwrap_or_default())
}

/// The first column of the first row.
pub(super) fn number(rows: &[Row]) -> Option<i64> {
    rows.first()?.first()?.parse().ok()
}

pub(super) enum Connection {
    Postgres(postgres::Connection),
    MySql(mysql::Connection),
}

impl Connection {
    /// Returns the rows, and how many rows were changed.
    pub(super) async fn send(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, u64), Fault> {
        match self {
            Self::Postgres(connection) => connection.send(sql, parameters).await,
            Self::MySql(connection) => connection.send(sql, parameters).await,
        }
    }
}

/// A connection on loan from a pool. It goes back only if it is known to be idle; otherwise it is closed, which also
/// rolls back its transaction and frees its locks.
pub(super) struct Session {
    connection: Option<Object<Connector>>,
    pub dialect: Dialect,
    is_spent: bool,
    /// Whether the server keeps something for this connection.
    pub is_engaged: bool,
}

impl Session {
    pub(super) fn new(connection: Object<Connector>, dialect: Dialect) -> Self {
        Self { connection: Some(connection), dialect, is_spent: false, is_engaged: false }
    }

    /// Each `?` in `sql` stands for a parameter.
    pub(super) async fn query(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Fault> {
        Ok(self.send(sql, parameters).await?.0)
    }

    /// Returns how many rows it changed.
    pub(super) async fn execute(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<u64, Fault> {
        Ok(self.send(sql, parameters).await?.1)
    }

    /// Inserts a row, or gives the one with its key these values.
    pub(super) async fn upsert(
        &mut self,
        table: &str,
        key: &[(&str, Parameter<'_>)],
        values: &[(&str, Parameter<'_>)],
        touched: Option<&str>,
    ) -> Result<(), Fault> {
        let (names, parameters): (Vec<_>, Vec<_>) = key.iter().chain(values).copied().unzip();
        let (key, values) = names.split_at(key.len());
        let (clause, changes): (_, Vec<_>) = match self.dialect {
            Dialect::Postgres => (
                format!("on conflict ({}) do update set", key.join(", ")),
                values.iter().map(|name| format!("{name} = excluded.{name}")).collect(),
            ),
            Dialect::MySql => (
                "on duplicate key update".to_owned(),
                values.iter().map(|name| format!("{name} = values({name})")).collect(),
            ),
        };
        let touch = touched.map(|name| format!(", {name} = current_timestamp")).unwrap_or_default();
        let (marks, names, changes) = (marks(names.len()), names.join(", "), changes.join(", "));
        let sql = format!("insert into {table} ({names}) values ({marks}) {clause} {changes}{touch}");
        self.execute(&sql, &parameters).await.map(drop)
    }

    /// Inserts a row of these columns and one more, which comes in pieces. Only PostgreSQL can, and in a transaction.
    pub(super) async fn copy_row(
        &mut self,
        target: &str,
        columns: &[&str],
        last: impl Iterator<Item = Cow<'_, str>>,
    ) -> Result<(), Fault> {
        match self.connection.as_deref_mut() {
            Some(Connection::Postgres(connection)) => connection.copy_row(target, columns, last).await,
            _ => Err(Fault::new(Kind::Setup, "only PostgreSQL has COPY")),
        }
    }

    pub(super) async fn begin(&mut self, isolation: &str) -> Result<(), Fault> {
        self.is_engaged = true;
        if self.dialect == Dialect::Postgres {
            return self.execute(&format!("begin isolation level {isolation}"), &[]).await.map(drop);
        }
        self.execute(&format!("set transaction isolation level {isolation}"), &[]).await?;
        self.execute("start transaction", &[]).await.map(drop)
    }

    pub(super) async fn commit(&mut self) -> Result<(), Fault> {
        self.execute("commit", &[]).await?;
        self.is_engaged = false;
        Ok(())
    }

    async fn send(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, u64), Fault> {
        let connection = self.connection.as_mut().expect("only dropping a session takes its connection");
        // It stays so if the caller stops waiting.
        let was_spent = std::mem::replace(&mut self.is_spent, true);
        let outcome = connection.send(sql, parameters).await;
        let received: usize = outcome.iter().flat_map(|(rows, _)| rows).flatten().map(String::len).sum();
        let is_broken = outcome.as_ref().is_err_and(|fault| fault.kind == Kind::Connection);
        self.is_spent = was_spent || is_broken || received + Parameter::total_size(parameters) > LARGE;
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let is_spare = Object::pool(&connection).is_none_or(|pool| pool.status().available >= pool.manager().max_idle);
        if self.is_spent || self.is_engaged || is_spare {
            drop(Object::take(connection));
        }
    }
}

/// `?, ?, ?`
pub(super) fn marks(count: usize) -> String {
    vec!["?"; count].join(", ")
}
