//! The values that expressions compute with.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::error::Result;
use crate::go::time::{Location, MONTHS, Time, WEEKDAYS};
use crate::go::{duration, json, number};
use crate::sprig::semver::Version;

/// An immutable value that is cheap to clone. It displays as Go's `%v`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Arc<str>),
    Array(Arc<Measured<Vec<Value>>>),
    Map(Arc<Measured<Entries>>),
    Bytes(Arc<[u8]>),
    Time(Arc<Time>),
    /// Nanoseconds.
    Duration(i64),
    Location(Location),
    /// January is 1.
    Month(u8),
    /// Sunday is 0.
    Weekday(u8),
    Version(Arc<Version>),
}

pub(crate) type Entries = BTreeMap<Arc<str>, Value>;

/// Containers record their full size, because sharing lets a small expression build a value that is vast when written
/// out.
#[derive(Debug, PartialEq)]
pub struct Measured<T> {
    content: T,
    weight: usize,
    depth: usize,
}

impl<T> Deref for Measured<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.content
    }
}

impl Value {
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The value as Go would marshal it. A number that JSON cannot hold becomes null.
    pub fn to_json(&self) -> serde_json::Value {
        use serde_json::Value as Json;
        match self {
            Self::Nil => Json::Null,
            Self::Bool(flag) => Json::Bool(*flag),
            Self::Int(number) | Self::Duration(number) => Json::from(*number),
            // Go writes a whole float without a fraction.
            Self::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => Json::from(*number as i64),
            Self::Float(number) => Json::from(*number),
            Self::String(text) => Json::from(&**text),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => entries.iter().map(|(key, value)| (&**key, value.to_json())).collect(),
            Self::Bytes(bytes) => Json::from(json::base64(bytes)),
            Self::Time(time) => Json::from(time.rfc3339()),
            Self::Version(version) => Json::from(version.to_string()),
            Self::Location(_) => Json::Object(serde_json::Map::new()),
            Self::Month(number) | Self::Weekday(number) => Json::from(*number),
        }
    }

    /// The value as an expression tag writes it: a string or a time as it is, and anything else as JSON.
    pub fn to_text(&self) -> Result<String> {
        match self {
            Self::String(text) => Ok(text.to_string()),
            Self::Time(time) => Ok(time.rfc3339()),
            Self::Bytes(bytes) => Ok(json::base64(bytes)),
            Self::Version(version) => Ok(version.to_string()),
            other => json::marshal(other, json::Style::COMPACT),
        }
    }

    /// The name of the Go type, for messages.
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::String(_) => "string",
            Self::Array(_) => "[]interface {}",
            Self::Map(_) => "map[string]interface {}",
            Self::Bytes(_) => "[]uint8",
            Self::Time(_) => "time.Time",
            Self::Duration(_) => "time.Duration",
            Self::Location(_) => "*time.Location",
            Self::Month(_) => "time.Month",
            Self::Weekday(_) => "time.Weekday",
            Self::Version(_) => "*semver.Version",
        }
    }

    /// The name of the `reflect.Kind`.
    pub(crate) fn kind_name(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::Array(_) | Self::Bytes(_) => "slice",
            Self::Map(_) => "map",
            Self::Time(_) => "struct",
            Self::Duration(_) => "int64",
            Self::Month(_) | Self::Weekday(_) => "int",
            Self::Location(_) | Self::Version(_) => "ptr",
            Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::String(_) => self.type_name(),
        }
    }

    pub(crate) fn as_float(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// Whether it is a string that nothing else shares, and so one that has just been made.
    pub(crate) fn is_sole_string(&self) -> bool {
        matches!(self, Self::String(text) if Arc::strong_count(text) == 1)
    }

    /// The value as the key of a map.
    pub(crate) fn to_key(&self) -> Arc<str> {
        match self {
            Self::String(text) => text.clone(),
            other => other.to_string().into(),
        }
    }

    /// Roughly the bytes that the value would take if nothing in it were shared.
    pub fn weight(&self) -> usize {
        size_of::<Self>().saturating_add(match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Array(array) => array.weight,
            Self::Map(map) => map.weight,
            Self::Time(_) => size_of::<Time>(),
            Self::Version(version) => version.weight(),
            _ => 0,
        })
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Array(array) => array.depth,
            Self::Map(map) => map.depth,
            _ => 0,
        }
    }

    /// Go's strings are bytes and ours are text, so what is not UTF-8 is replaced, as Go does on the way into JSON.
    pub(crate) fn from_utf8(bytes: &[u8]) -> Self {
        Self::from(&*String::from_utf8_lossy(bytes))
    }
}

impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => out.write_str("<nil>"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Int(number) => write!(out, "{number}"),
            Self::Float(number) => out.write_str(&number::general(*number, None)),
            Self::String(text) => out.write_str(text),
            Self::Array(items) => write_list(out, items),
            Self::Bytes(bytes) => write_list(out, bytes),
            Self::Map(entries) => {
                out.write_str("map[")?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    write!(out, "{}{key}:{value}", if index == 0 { "" } else { " " })?;
                }
                out.write_str("]")
            }
            Self::Time(time) => write!(out, "{time}"),
            Self::Version(version) => write!(out, "{version}"),
            Self::Duration(nanos) => out.write_str(&duration::format_duration(SignedDuration::from_nanos(*nanos))),
            Self::Location(location) => out.write_str(location.name()),
            Self::Month(month) => out.write_str(MONTHS[(usize::from(*month) + 11) % 12]),
            Self::Weekday(day) => out.write_str(WEEKDAYS[usize::from(*day) % 7]),
        }
    }
}

fn write_list<T: Display>(out: &mut fmt::Formatter<'_>, items: &[T]) -> fmt::Result {
    out.write_str("[")?;
    for (index, item) in items.iter().enumerate() {
        write!(out, "{}{item}", if index == 0 { "" } else { " " })?;
    }
    out.write_str("]")
}

macro_rules! convert {
    ($($source:ty => |$from:ident| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($from: $source) -> Self {
                $value
            }
        }
    )*};
}

convert! {
    bool => |flag| Self::Bool(flag);
    i64 => |number| Self::Int(number);
    f64 => |number| Self::Float(number);
    &str => |text| Self::String(text.into());
    String => |text| Self::String(text.into());
    Arc<str> => |text| Self::String(text);
    Time => |time| Self::Time(Arc::new(time));
    Version => |version| Self::Version(Arc::new(version));
    Timestamp => |instant| Time::new(instant, Location::utc()).into();
}

impl From<Vec<Value>> for Value {
    fn from(content: Vec<Value>) -> Self {
        let weight = content.iter().map(Value::weight).fold(0, usize::saturating_add);
        let depth = 1 + content.iter().map(Value::depth).max().unwrap_or(0);
        Self::Array(Arc::new(Measured { content, weight, depth }))
    }
}

impl From<BTreeMap<Arc<str>, Value>> for Value {
    fn from(content: Entries) -> Self {
        let weights = content.iter().map(|(key, value)| value.weight().saturating_add(size_of::<Self>() + key.len()));
        let weight = weights.fold(0, usize::saturating_add);
        let depth = 1 + content.values().map(Value::depth).max().unwrap_or(0);
        Self::Map(Arc::new(Measured { content, weight, depth }))
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::from(items.into_iter().map(Into::into).collect::<Vec<Value>>())
    }
}

/// Whole numbers stay integers.
impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Nil,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => {
                number.as_i64().map_or_else(|| Self::Float(number.as_f64().unwrap_or_default()), Self::Int)
            }
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Self::from).collect(),
            Json::Object(entries) => {
                entries.iter().map(|(key, value)| (key.as_str().into(), value.into())).collect::<Entries>().into()
            }
        }
    }
}
