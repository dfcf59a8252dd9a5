//! Finds functions and methods by name: expr-lang's built-ins, and those that Argo adds.

pub(crate) mod collections;
mod conversions;
mod numbers;
pub(crate) mod strings;
pub(crate) mod times;

use crate::error::{Error, Result};
use crate::function::{self, Function};
use crate::sprig::semver;
use crate::value::Value;

pub(crate) fn find(name: &str) -> Result<&'static Function> {
    let tables =
        [conversions::FUNCTIONS, strings::FUNCTIONS, numbers::FUNCTIONS, collections::FUNCTIONS, times::FUNCTIONS];
    function::find(&tables, name).ok_or_else(|| Error::new(format!("unknown name {name}")))
}

/// A method is a function whose first argument is its receiver.
pub(crate) fn find_method(receiver: &Value, name: &str) -> Result<&'static Function> {
    const STRINGER: &[Function] = &[function::function("String", 1..=1, |call| Ok(call.value(0).to_key().into()))];
    let tables: &[&[Function]] = match receiver {
        Value::Time(_) => &[times::TIME_METHODS, STRINGER],
        Value::Duration(_) => &[times::DURATION_METHODS, STRINGER],
        Value::Version(_) => &[semver::METHODS, STRINGER],
        Value::Location(_) | Value::Month(_) | Value::Weekday(_) => &[STRINGER],
        _ => &[],
    };
    function::find(tables, name).ok_or_else(|| Error::new(format!("cannot fetch {name} from {}", receiver.type_name())))
}
