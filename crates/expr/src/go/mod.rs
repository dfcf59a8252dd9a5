//! The parts of Go's standard library whose formats reach Argo's users.

pub(crate) mod duration;
pub(crate) mod json;
pub(crate) mod layout;
pub(crate) mod number;
pub(crate) mod printf;
pub(crate) mod quote;
pub(crate) mod regexp;
pub(crate) mod time;
