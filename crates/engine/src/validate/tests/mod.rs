//! The validator's verdicts.

mod examples;
