//! Speaks to PostgreSQL.

mod target;
mod variables;

use std::borrow::Cow;
use std::fmt::Write;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};

use self::target::Target;
pub(super) use self::target::tls_mode;
pub use self::variables::PostgresVariables;
use super::error::{Fault, Kind};
use super::session::{Parameter, Row, number};
use super::{Access, Login};
use crate::config::Database;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Connection {
    client: Client,
    socket: AbortHandle,
}

/// Connects to the first of the hosts that answers and has the role that is asked for.
pub(super) async fn connect(database: &Database, login: &Login, access: &Access) -> Result<Connection, Fault> {
    let keywords = access.postgres.keywords(database, login);
    let target = keywords.and_then(|keywords| Target::new(database, keywords, &access.certificates));
    let target = target.map_err(|problem| Fault::new(Kind::Setup, problem))?;
    // A silent host must leave the others their share of the time.
    let share = database.connection_timeout / u32::try_from(target.servers.len()).unwrap_or(u32::MAX).max(1);
    let mut outcome = Err(Fault::silence(share));
    for server in &target.servers {
        outcome = match timeout(share, Connection::open(server, &target)).await {
            Ok(Ok((connection, true))) => return Ok(connection),
            _ if outcome.is_ok() => continue,
            Ok(Ok((connection, false))) if target.role.is_optional => Ok(connection),
            Ok(Ok(_)) => {
                let problem = format!("the server is not {} (PGTARGETSESSIONATTRS)", target.role.name);
                Err(Fault::new(Kind::Connection, problem))
            }
            Ok(Err(fault)) => Err(fault),
            Err(_) => Err(Fault::silence(share)),
        };
    }
    outcome
}

impl Connection {
    /// With whether the server has the target's role.
    async fn open(server: &Config, target: &Target) -> Result<(Self, bool), Fault> {
        let (client, socket) = server.connect(target.tls.clone()).await.map_err(fault)?;
        let connection = Self { client, socket: tokio::spawn(socket).abort_handle() };
        let Some(condition) = target.role.condition else { return Ok((connection, true)) };
        let (rows, _) = connection.send(&format!("select {condition}"), &[]).await?;
        Ok((connection, number(&rows) == Some(1)))
    }

    /// Statements are unnamed, so a pooler such as PgBouncer may stand in between.
    pub(super) async fn send(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, u64), Fault> {
        let typed: Vec<_> = parameters.iter().map(|parameter| (*parameter, Type::UNKNOWN)).collect();
        let mut stream = pin!(self.client.query_typed_raw(&numbered(sql), typed).await.map_err(fault)?);
        let mut rows = Vec::new();
        while let Some(row) = stream.try_next().await.map_err(fault)? {
            let cells = (0..row.len()).map(|column| row.try_get(column).map(|Cell(text)| text));
            rows.push(cells.collect::<Result<_, _>>().map_err(|error| Fault::new(Kind::Setup, error))?);
        }
        Ok((rows, stream.rows_affected().unwrap_or(0)))
    }

    pub(super) async fn copy_row(
        &mut self,
        statement: &str,
        columns: &[&str],
        last: impl Iterator<Item = Cow<'_, str>>,
    ) -> Result<(), Fault> {
        let mut sink = pin!(self.client.copy_in::<_, Bytes>(statement).await.map_err(fault)?);
        let first: String = columns.iter().map(|column| copy_text(column) + "\t").collect();
        for piece in [first].into_iter().chain(last.map(|piece| copy_text(&piece))).chain(["\n".to_owned()]) {
            sink.send(piece.into()).await.map_err(fault)?;
        }
        sink.finish().await.map(drop).map_err(fault)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// In `COPY`'s text format.
fn copy_text(text: &str) -> String {
    text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r")
}

fn numbered(sql: &str) -> String {
    let mut numbered = String::with_capacity(sql.len());
    for (number, part) in sql.split('?').enumerate() {
        let _ = if number == 0 { numbered.write_str(part) } else { write!(numbered, "${number}{part}") };
    }
    numbered
}

/// Only the message is kept: the detail may quote a workflow.
fn fault(error: tokio_postgres::Error) -> Fault {
    let Some(refusal) = error.as_db_error() else { return Fault::connection(&error) };
    let code = refusal.code().code();
    let kind = match code.get(..2).unwrap_or_default() {
        "22" | "23" | "54" => Kind::Data,
        "40" => Kind::Conflict,
        "08" | "57" => Kind::Connection,
        // The server has become a standby, and a new connection may find the primary.
        _ if code == "25006" => Kind::Connection,
        _ => Kind::Setup,
    };
    Fault::new(kind, format!("{} (SQLSTATE {code})", refusal.message()))
}

/// Every parameter goes as text, which the server reads as the type that the statement needs.
impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(self.text().as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

struct Cell(String);

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(match *kind {
            Type::BOOL => u8::from(bool::from_sql(kind, raw)?).to_string(),
            Type::INT4 => i32::from_sql(kind, raw)?.to_string(),
            Type::INT8 => i64::from_sql(kind, raw)?.to_string(),
            // Its text follows a byte with the format's version.
            Type::JSONB => String::from_sql(kind, raw.get(1..).unwrap_or_default())?,
            _ => String::from_sql(kind, raw)?,
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(String::new()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
