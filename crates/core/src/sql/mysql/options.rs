//! Reads `mysql.options`, which are the options of Go's driver and, under any other name, system variables.

use std::collections::HashMap;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::config::ignored;
use crate::sql::tls::Mode;
use crate::{AnyString, Dict};

#[derive(Default)]
pub(in crate::sql) struct Options {
    pub(super) tls: Mode,
    pub(super) may_fall_back: bool,
    pub(super) allows_cleartext: bool,
    pub(super) allows_old_passwords: bool,
    pub(super) compresses: bool,
    pub(super) attributes: HashMap<String, String>,
    pub(super) max_packet: Option<usize>,
    pub(super) read_timeout: Option<Duration>,
    pub write_timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    /// The zone of the times in the tables. Without one they are in UTC.
    pub zone: Option<TimeZone>,
    /// What each connection begins with.
    pub(super) statements: Vec<String>,
}

impl Options {
    pub(in crate::sql) fn parse(given: &Dict<AnyString>) -> Result<Self, String> {
        let mut options = Self { statements: vec!["set names utf8mb4".to_owned()], ..Self::default() };
        for (name, value) in given.iter() {
            options.set(name, value).map_err(|expected| format!("{name} must be {expected}"))?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        match name {
            "tls" => self.tls = tls_mode(value)?,
            "allowFallbackToPlaintext" => self.may_fall_back = switch(value)?,
            "allowCleartextPasswords" => self.allows_cleartext = switch(value)?,
            "allowOldPasswords" => self.allows_old_passwords = switch(value)?,
            "compress" => self.compresses = switch(value)?,
            "connectionAttributes" => {
                let pairs = value.split(',').filter_map(|pair| pair.split_once(':'));
                self.attributes = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            }
            "maxAllowedPacket" => {
                let bytes: i64 = value.parse().map_err(|_| "a number of bytes")?;
                self.max_packet = usize::try_from(bytes).ok().filter(|bytes| *bytes > 0);
            }
            "readTimeout" => self.read_timeout = duration(value)?,
            "writeTimeout" => self.write_timeout = duration(value)?,
            "timeout" => self.connect_timeout = duration(value)?,
            "loc" => self.zone = Some(zone(value).ok_or("UTC, Local or a time zone such as Asia/Shanghai")?),
            "serverPubKey" => return Err("left out, since it names a key that only a program in Go can register"),
            // An option of Go's driver that has no effect, and so no system variable.
            _ if ignored::names(ignored::Place::MySqlOption).any(|known| known == name) => {}
            // The value is SQL, as it is for Argo: a string needs its own quotes.
            _ => self.statements.push(format!("set {name} = {value}")),
        }
        Ok(())
    }
}

fn tls_mode(value: &str) -> Result<Mode, &'static str> {
    match (switch(value), value.to_lowercase().as_str()) {
        (Ok(true), _) => Ok(Mode::VerifyFull),
        (Ok(false), _) => Ok(Mode::Disable),
        (_, "skip-verify") => Ok(Mode::Require),
        (_, "preferred") => Ok(Mode::Prefer),
        _ => Err("true, false, skip-verify or preferred"),
    }
}

fn switch(value: &str) -> Result<bool, &'static str> {
    match value.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

/// Zero or less means no limit.
fn duration(value: &str) -> Result<Option<Duration>, &'static str> {
    let duration = crate::duration::parse_signed(value).map_err(|_| "a duration such as 30s")?;
    Ok(duration.is_positive().then(|| duration.unsigned_abs()))
}

/// As Go's `LoadLocation` reads it.
fn zone(name: &str) -> Option<TimeZone> {
    match name {
        "" => Some(TimeZone::UTC),
        "Local" => Some(TimeZone::try_system().unwrap_or(TimeZone::UTC)),
        name => TimeZone::get(name).ok(),
    }
}
