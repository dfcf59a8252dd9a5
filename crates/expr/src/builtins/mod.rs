//! Finds functions and methods by name: expr-lang's built-ins, and those that Argo adds.

mod conversions;

use crate::error::{Error, Result};
use crate::function::{self, Function};
use crate::value::Value;

pub(crate) fn find(name: &str) -> Result<&'static Function> {
    let tables = [conversions::FUNCTIONS];
    function::find(&tables, name).ok_or_else(|| Error::new(format!("unknown name {name}")))
}

pub(crate) fn find_sprig(name: &str) -> Result<&'static Function> {
    Err(Error::new(format!("unknown name sprig.{name}")))
}

pub(crate) fn find_method(receiver: &Value, name: &str) -> Result<&'static Function> {
    Err(Error::new(format!("cannot fetch {name} from {}", receiver.type_name())))
}
