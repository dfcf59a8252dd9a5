//! What the operators do to values.

use std::cmp::Ordering;
use std::ops::Range;

use crate::error::{Error, Result, bail};
use crate::function::Resources;
use crate::limits;
use crate::value::Value;

/// The operators that evaluate both sides.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Operator {
    #[strum(to_string = "==")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = "<")]
    Less,
    #[strum(to_string = "<=")]
    LessOrEqual,
    #[strum(to_string = ">")]
    Greater,
    #[strum(to_string = ">=")]
    GreaterOrEqual,
    In,
    Matches,
    Contains,
    StartsWith,
    EndsWith,
    #[strum(to_string = "..")]
    Range,
    #[strum(to_string = "+")]
    Add,
    #[strum(to_string = "-")]
    Subtract,
    #[strum(to_string = "*")]
    Multiply,
    #[strum(to_string = "/")]
    Divide,
    #[strum(to_string = "%")]
    Modulo,
    #[strum(to_string = "**", serialize = "^")]
    Power,
}

impl Operator {
    pub(super) fn is_ordering(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual)
    }

    pub(super) fn apply(self, left: &Value, right: &Value, resources: &mut Resources<'_>) -> Result<Value> {
        resources.budget.read(match (self, right) {
            (Self::In, Value::Map(_)) => left.weight(),
            (Self::In | Self::Contains, _) => left.weight().saturating_add(right.weight()),
            _ => left.weight().min(right.weight()),
        })?;
        let has_nil = left.is_nil() || right.is_nil();
        let holds = match (self, left, right) {
            (Self::Equal, ..) => equal(left, right),
            (Self::NotEqual, ..) => !equal(left, right),
            (Self::Less, ..) => self.compare(left, right)?.is_some_and(Ordering::is_lt),
            (Self::LessOrEqual, ..) => self.compare(left, right)?.is_some_and(Ordering::is_le),
            (Self::Greater, ..) => self.compare(left, right)?.is_some_and(Ordering::is_gt),
            (Self::GreaterOrEqual, ..) => self.compare(left, right)?.is_some_and(Ordering::is_ge),
            (Self::In, _, Value::Nil) => false,
            (Self::In, _, Value::Array(items)) => items.iter().any(|item| equal(item, left)),
            (Self::In, _, Value::Map(entries)) => entries.contains_key(&left.to_key()),
            (Self::In, ..) => bail!("operator \"in\" not defined on {}", right.type_name()),
            (Self::Matches, Value::String(text), Value::String(pattern)) => {
                resources.patterns.get(pattern, text, resources.budget)?.is_match(text)
            }
            (Self::Contains, Value::String(text), Value::String(part)) => text.contains(&**part),
            (Self::StartsWith, Value::String(text), Value::String(part)) => text.starts_with(&**part),
            (Self::EndsWith, Value::String(text), Value::String(part)) => text.ends_with(&**part),
            (Self::Matches | Self::Contains | Self::StartsWith | Self::EndsWith, ..) if has_nil => false,
            _ => return resources.budget.admit(self.compute(left, right)?),
        };
        Ok(Value::Bool(holds))
    }

    /// `None` if either is NaN.
    pub(crate) fn compare(self, left: &Value, right: &Value) -> Result<Option<Ordering>> {
        Ok(match (left, right) {
            (Value::Int(left), Value::Int(right)) | (Value::Duration(left), Value::Duration(right)) => {
                Some(left.cmp(right))
            }
            (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
            (Value::Time(left), Value::Time(right)) => Some(left.instant.cmp(&right.instant)),
            _ => match (comparable_number(left), comparable_number(right)) {
                (Some(left), Some(right)) => left.partial_cmp(&right),
                _ => return Err(self.mismatch(left, right)),
            },
        })
    }

    pub(crate) fn compute(self, left: &Value, right: &Value) -> Result<Value> {
        use Value::{Duration, Float, Int, Time};
        Ok(match (self, left, right) {
            (Self::Add, Int(left), Int(right)) => Int(left.wrapping_add(*right)),
            (Self::Subtract, Int(left), Int(right)) => Int(left.wrapping_sub(*right)),
            (Self::Multiply, Int(left), Int(right)) => Int(left.wrapping_mul(*right)),
            (Self::Modulo, Int(_), Int(0)) => bail!("runtime error: integer divide by zero"),
            (Self::Modulo, Int(left), Int(right)) => Int(left.wrapping_rem(*right)),
            (Self::Add, Value::String(left), Value::String(right)) => [&**left, &**right].concat().into(),
            (Self::Add, Time(time), Duration(nanos)) | (Self::Add, Duration(nanos), Time(time)) => {
                time.add(*nanos)?.into()
            }
            (Self::Subtract, Time(time), Duration(nanos)) => time.add(nanos.wrapping_neg())?.into(),
            (Self::Subtract, Time(left), Time(right)) => Duration(left.since(right)),
            (Self::Add, Duration(left), Duration(right)) => Duration(left.wrapping_add(*right)),
            (Self::Subtract, Duration(left), Duration(right)) => Duration(left.wrapping_sub(*right)),
            (Self::Multiply, Duration(left), Int(right) | Duration(right))
            | (Self::Multiply, Int(left), Duration(right)) => Duration(left.wrapping_mul(*right)),
            (Self::Multiply, Duration(nanos), Float(factor)) | (Self::Multiply, Float(factor), Duration(nanos)) => {
                Float(*nanos as f64 * factor)
            }
            (Self::Range, ..) => {
                let range = to_index(left)?..=to_index(right)?;
                limits::check_items(range.size_hint().0)?;
                range.collect()
            }
            _ => match (self, left.as_float().zip(right.as_float())) {
                (Self::Add, Some((left, right))) => Float(left + right),
                (Self::Subtract, Some((left, right))) => Float(left - right),
                (Self::Multiply, Some((left, right))) => Float(left * right),
                (Self::Divide, Some((left, right))) => Float(left / right),
                (Self::Power, Some((left, right))) => Float(left.powf(right)),
                _ => return Err(self.mismatch(left, right)),
            },
        })
    }

    fn mismatch(self, left: &Value, right: &Value) -> Error {
        Error::new(format!("invalid operation: {} {self} {}", left.type_name(), right.type_name()))
    }
}

/// Whether a comparison, given by its symbol, holds of two values that have this order. `None` is the order of NaN.
pub(crate) fn satisfies(symbol: &str, ordering: Option<Ordering>) -> bool {
    match ordering {
        Some(Ordering::Less) => matches!(symbol, "<" | "<=" | "!="),
        Some(Ordering::Equal) => matches!(symbol, "<=" | "==" | ">="),
        Some(Ordering::Greater) => matches!(symbol, ">" | ">=" | "!="),
        None => false,
    }
}

/// The arithmetic of `when` and of JSONPath, in which every number is a float.
pub(crate) fn arithmetic(symbol: &str, left: f64, right: f64) -> f64 {
    match symbol {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        "%" => left % right,
        "**" => left.powf(right),
        "&" => (left as i64 & right as i64) as f64,
        "|" => (left as i64 | right as i64) as f64,
        "^" => (left as i64 ^ right as i64) as f64,
        "<<" => (left as u64).unbounded_shl(right as u32) as f64,
        _ => (left as u64).unbounded_shr(right as u32) as f64,
    }
}

fn comparable_number(value: &Value) -> Option<f64> {
    match value {
        Value::Month(number) | Value::Weekday(number) => Some(f64::from(*number)),
        other => other.as_float(),
    }
}

pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Int(whole), Value::Float(float)) | (Value::Float(float), Value::Int(whole)) => *whole as f64 == *float,
        (Value::Int(whole), Value::Month(number) | Value::Weekday(number))
        | (Value::Month(number) | Value::Weekday(number), Value::Int(whole)) => *whole == i64::from(*number),
        (Value::Time(left), Value::Time(right)) => left.instant == right.instant,
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right.iter()).all(|(left, right)| equal(left, right))
        }
        _ => left == right,
    }
}

pub(super) fn truth(value: &Value) -> Result<bool> {
    match value {
        Value::Bool(flag) => Ok(*flag),
        other => bail!("invalid operation: bool({})", other.type_name()),
    }
}

pub(super) fn negate(value: &Value) -> Result<Value> {
    match value {
        Value::Int(number) => Ok(Value::Int(number.wrapping_neg())),
        Value::Float(number) => Ok(Value::Float(-number)),
        Value::Duration(nanos) => Ok(Value::Duration(nanos.wrapping_neg())),
        other => bail!("invalid operation: - {}", other.type_name()),
    }
}

fn to_index(value: &Value) -> Result<i64> {
    match value {
        Value::Int(number) => Ok(*number),
        Value::Float(number) => Ok(*number as i64),
        other => bail!("invalid operation: int({})", other.type_name()),
    }
}

/// `value[key]`. A negative index counts from the end, and a string is indexed by byte.
pub(crate) fn member(value: &Value, key: &Value) -> Result<Value> {
    let position = |length: usize| {
        let index = to_index(key)?;
        let index = if index < 0 { index + length as i64 } else { index };
        let position = usize::try_from(index).ok().filter(|position| *position < length);
        position.ok_or_else(|| Error::new(format!("index out of range: {index} (array length is {length})")))
    };
    match value {
        Value::Map(entries) => Ok(entries.get(&key.to_key()).cloned().unwrap_or_default()),
        Value::Array(items) => Ok(items[position(items.len())?].clone()),
        Value::String(text) if key.as_str().is_none() => Ok(Value::Int(text.as_bytes()[position(text.len())?].into())),
        Value::Bytes(bytes) => Ok(Value::Int(bytes[position(bytes.len())?].into())),
        // Kubernetes wraps its times in a struct with this one field.
        Value::Time(_) if key.as_str() == Some("Time") => Ok(value.clone()),
        other => bail!("cannot fetch {key} from {}", other.type_name()),
    }
}

pub(super) fn slice(value: &Value, from: &Value, to: &Value) -> Result<Value> {
    let (from, to) = (to_index(from)?, to_index(to)?);
    let range = |length: usize| -> Range<usize> {
        let clamp = |index: i64| (if index < 0 { index + length as i64 } else { index }).clamp(0, length as i64);
        clamp(from).min(clamp(to)) as usize..clamp(to) as usize
    };
    match value {
        Value::Array(items) => Ok(items[range(items.len())].to_vec().into()),
        Value::String(text) => Ok(Value::from_utf8(&text.as_bytes()[range(text.len())])),
        Value::Bytes(bytes) => Ok(Value::Bytes(bytes[range(bytes.len())].into())),
        other => bail!("cannot slice {}", other.type_name()),
    }
}

/// The items in the order of their keys. Equal keys keep their order.
pub(crate) fn sort_by_keys(keys: &[Value], items: &[Value], order: &str) -> Result<Value> {
    if !matches!(order, "asc" | "desc") {
        bail!("invalid order {order}, expected asc or desc");
    }
    for pair in keys.windows(2) {
        Operator::Less.compare(&pair[0], &pair[1])?;
    }
    // The sort may panic unless the order is total, which NaN and a mix of huge integers and floats would break.
    let all_whole = keys.iter().all(|key| matches!(key, Value::Int(_)));
    let compare = |left: &Value, right: &Value| match comparable_number(left).zip(comparable_number(right)) {
        Some((left, right)) if !all_whole => left.total_cmp(&right),
        _ => Operator::Less.compare(left, right).ok().flatten().unwrap_or(Ordering::Equal),
    };
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|left, right| if order == "asc" { compare(left.0, right.0) } else { compare(right.0, left.0) });
    Ok(pairs.into_iter().map(|(_, item)| item.clone()).collect())
}
