//! Speaks to MySQL and MariaDB.

mod options;
mod tunnel;

use std::pin::pin;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Compression, Conn, DriverError, OptsBuilder, SslOpts, Value};

pub(super) use self::options::Options;
use super::Login;
use super::error::{Fault, Kind};
use super::session::{Parameter, Row};
use super::tls::{Certificates, KEEPALIVE, Mode};
use super::watchdog::unless_quiet_for;
use crate::config::Database;

/// What a packet needs beside its parameters, at most.
const PACKET_OVERHEAD: usize = 1024;
const ACCESS_DENIED: u16 = 1045;

pub(super) struct Connection {
    inner: Conn,
    max_packet: usize,
    read_timeout: Option<Duration>,
    /// A server whose binary log holds statements refuses to write at `read committed`.
    pub logs_statements: bool,
}

pub(super) async fn connect(database: &Database, login: &Login, files: &Certificates) -> Result<Connection, Fault> {
    let setup = |problem| Fault::new(Kind::Setup, problem);
    let options = Options::parse(&database.server.options).map_err(setup)?;
    argosy_net::install_crypto();
    let tls = match options.tls {
        Mode::Disable => None,
        Mode::Prefer | Mode::Require => Some(SslOpts::default().with_danger_accept_invalid_certs(true)),
        Mode::VerifyAuthority | Mode::VerifyFull => {
            let trust = files.trust().map_err(setup)?;
            let roots = trust.certificates().iter().map(|root| root.to_vec().into());
            Some(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots.collect()))
        }
    };
    let plain = OptsBuilder::default()
        .ip_or_hostname(database.host())
        .tcp_port(database.port())
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .user(Some(&login.user))
        .pass(Some(&login.password))
        .db_name(database.server.database.get())
        .enable_cleartext_plugin(options.allows_cleartext)
        .secure_auth(!options.allows_old_passwords)
        .compression(options.compresses.then(Compression::fast))
        .init(options.statements);
    let plain = options.attributes.into_iter().fold(plain, |plain, (key, value)| plain.connect_attribute(key, value));
    let may_fall_back = options.may_fall_back || options.tls == Mode::Prefer;
    let connect = |plain: OptsBuilder, tls: Option<SslOpts>| async move {
        Ok::<_, Fault>(match Conn::new(plain.clone().ssl_opts(tls)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if may_fall_back => {
                Conn::new(plain).await
            }
            Err(error)
                if cfg!(target_os = "linux") && argosy_net::describe(&error).contains("invalid peer certificate") =>
            {
                tunnel::connect(plain, database.host(), database.port(), files.tls(options.tls).map_err(setup)?).await
            }
            connected => connected,
        })
    };
    let connected = match connect(plain.clone(), tls.clone()).await? {
        // The driver cuts a last zero off the server's challenge, which spoils one ed25519 login in 256.
        Err(mysql_async::Error::Server(error)) if error.code == ACCESS_DENIED => connect(plain, tls).await?,
        connected => connected,
    };
    let mut inner = connected.map_err(fault)?;
    let servers = inner.query_first("select @@max_allowed_packet").await.map_err(fault)?;
    let max_packet = servers.into_iter().chain(options.max_packet).min().unwrap_or(usize::MAX);
    let logs_statements = match inner.query_first("select @@log_bin and @@binlog_format = 'STATEMENT'").await {
        // Not every server that speaks the protocol has a binary log.
        Err(mysql_async::Error::Server(_)) => false,
        answer => answer.map_err(fault)? == Some(Value::Bytes(b"1".into())),
    };
    Ok(Connection { inner, max_packet, read_timeout: options.read_timeout, logs_statements })
}

impl Connection {
    pub(super) async fn send(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, u64), Fault> {
        let Some(limit) = self.read_timeout else { return self.exchange(sql, parameters).await };
        let silence = || Err(Fault::new(Kind::Connection, format!("no answer in {limit:?} (readTimeout)")));
        unless_quiet_for(limit, pin!(self.exchange(sql, parameters))).await.unwrap_or_else(silence)
    }

    async fn exchange(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, u64), Fault> {
        // The server would only hang up, which looks like an outage.
        let (size, limit) = (Parameter::total_size(parameters), self.max_packet);
        if !parameters.is_empty() && size + PACKET_OVERHEAD > limit {
            let problem = format!("it has {size} bytes, and the server takes {limit}: raise max_allowed_packet");
            return Err(Fault::new(Kind::Data, problem));
        }
        let values = parameters.iter().map(|parameter| match parameter {
            Parameter::Number(number) => Value::Int(*number),
            Parameter::Text(_) | Parameter::Time(_) => Value::Bytes(parameter.text().into_owned().into_bytes()),
        });
        let values: Vec<_> = values.collect();
        let rows: Vec<mysql_async::Row> =
            if values.is_empty() { self.inner.query(sql).await } else { self.inner.exec(sql, values).await }
                .map_err(fault)?;
        let rows = rows.into_iter().map(|row| row.unwrap_raw().into_iter().map(cell).collect());
        Ok((rows.collect::<Result<_, _>>()?, self.inner.affected_rows()))
    }
}

fn cell(value: Option<Value>) -> Result<String, Fault> {
    match value {
        None | Some(Value::NULL) => Ok(String::new()),
        Some(Value::Bytes(bytes)) => String::from_utf8(bytes).map_err(|error| Fault::new(Kind::Data, error)),
        Some(other) => Ok(other.as_sql(true)),
    }
}

fn fault(error: mysql_async::Error) -> Fault {
    let mysql_async::Error::Server(refusal) = &error else { return Fault::connection(&error) };
    let kind = match (refusal.code, refusal.state.get(..2).unwrap_or_default()) {
        // A column or an index is there already, or an index is gone already.
        (1060 | 1061 | 1091, _) => Kind::Repeated,
        // The packet is too large, or the table's character set lacks a character.
        (1153 | 1267 | 1366 | 3988, _) | (_, "22" | "23") => Kind::Data,
        (_, "40") => Kind::Conflict,
        // The server has no room for another connection, but those that it has are sound.
        (1040, _) => Kind::Setup,
        // The server has become a replica, or has ended the session.
        (1290 | 1792 | 1836 | 1927 | 4031, _) | (_, "08" | "70") => Kind::Connection,
        _ => Kind::Setup,
    };
    Fault::new(kind, format!("{} (error {})", refusal.message, refusal.code))
}
