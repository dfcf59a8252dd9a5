//! The two dialects of JSONPath that a workflow meets.

pub(crate) mod kubectl;
