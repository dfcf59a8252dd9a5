//! Speaks to PostgreSQL.

use std::borrow::Cow;
use std::fmt::Write;
use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Login;
use super::error::{Fault, Kind};
use super::session::{Parameter, Row};
use super::tls::{Certificates, KEEPALIVE, Mode};
use crate::config::Database;

/// How long the peer's kernel may leave data unacknowledged. A slow query is not affected.
const DEAD_AFTER: Duration = Duration::from_secs(60);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Connection {
    client: Client,
    socket: AbortHandle,
}

pub(super) fn tls_mode(database: &Database) -> Result<Mode, String> {
    let has_token = database.azure_token().is_some() || database.aws_rds_token().is_some();
    let named = if database.server.ssl == Some(true) { database.server.ssl_mode.get() } else { Some("disable") };
    match named {
        // A token is sent as it is.
        None if has_token => Ok(Mode::Require),
        Some("disable") if has_token && database.server.ssl != Some(true) => Ok(Mode::Require),
        Some("disable") => Ok(Mode::Disable),
        None | Some("allow" | "prefer") => Ok(Mode::Prefer),
        Some("require") => Ok(Mode::Require),
        Some("verify-ca") => Ok(Mode::VerifyAuthority),
        Some("verify-full") => Ok(Mode::VerifyFull),
        Some(_) => Err("it must be disable, allow, prefer, require, verify-ca or verify-full".to_owned()),
    }
}

pub(super) async fn connect(database: &Database, login: &Login, files: &Certificates) -> Result<Connection, Fault> {
    let setup = |problem| Fault::new(Kind::Setup, problem);
    let mode = tls_mode(database).map_err(setup)?;
    let tls = MakeRustlsConnect::new(files.client_config(mode).map_err(setup)?);
    let mut config = Config::new();
    config.host(database.host()).port(database.port()).user(&login.user).password(&login.password);
    config.application_name("argosy").keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE);
    config.tcp_user_timeout(DEAD_AFTER).ssl_mode(match mode {
        Mode::Disable => SslMode::Disable,
        Mode::Prefer => SslMode::Prefer,
        Mode::Require | Mode::VerifyAuthority | Mode::VerifyFull => SslMode::Require,
    });
    if let Some(name) = database.server.database.get() {
        config.dbname(name);
    }
    let (client, socket) = config.connect(tls).await.map_err(fault)?;
    Ok(Connection { client, socket: tokio::spawn(socket).abort_handle() })
}

impl Connection {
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
        target: &str,
        columns: &[&str],
        last: impl Iterator<Item = Cow<'_, str>>,
    ) -> Result<(), Fault> {
        let statement = format!("copy {target} from stdin");
        let mut sink = pin!(self.client.copy_in::<_, Bytes>(&statement).await.map_err(fault)?);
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
