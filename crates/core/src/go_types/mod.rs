//! Finds the values that Argo's Go clients cannot decode. One such object fails every list that has it.
//!
//! Our own types cannot tell: they keep Kubernetes' parts as JSON, and take wider numbers.

mod scalars;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::sync::LazyLock;

use serde_json::value::RawValue;

pub use self::scalars::is_quantity;

/// Values that lie deeper are not looked at. Only `inline` templates can nest so far, and no controller runs those.
const MAX_DEPTH: usize = 128;
/// The most mismatches that one check finds.
const MAX_MISMATCHES: usize = 1000;
const STEP: &str = "WorkflowStep";

/// By struct, its fields as `key:type`, between spaces. A type is a struct or a rule, after `[]` for a list and `{}`
/// for a map.
static STRUCTS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("table.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

/// The fields that Argo 3.6 has and the table does not, each after its struct.
const REMOVED: [(&str, &str); 5] = [
    ("CronWorkflowSpec", "schedule:string"),
    ("Synchronization", "mutex:Mutex"),
    ("Synchronization", "semaphore:SemaphoreRef"),
    ("Template", "priority:int32"),
    ("WorkflowSpec", "podPriority:int32"),
];

/// A value that Go's decoder refuses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Mismatch {
    /// Such as `spec.templates[0].name`.
    pub path: String,
    pub problem: String,
}

/// The type of one field of a struct, such as a kind's `spec`.
pub fn field_type(of_struct: &str, key: &str) -> Option<&'static str> {
    fields(of_struct).find_map(|(name, kind)| (name == key).then_some(kind))
}

/// What keeps the value at `path` from being decoded as this type.
pub fn mismatches(go_type: &str, path: &str, value: &RawValue) -> Vec<Mismatch> {
    let mut walk = Walk { path: path.to_owned(), ..Walk::default() };
    walk.check(go_type, value);
    walk.found
}

fn fields(of_struct: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let (name, current) = STRUCTS.get_key_value(of_struct).map_or(("", ""), |(name, fields)| (*name, *fields));
    let removed = REMOVED.into_iter().filter_map(move |(holder, field)| (holder == name).then_some(field));
    current.split(' ').chain(removed).filter_map(|field| field.split_once(':'))
}

/// Each level is parsed by itself, so that a value of any depth in a free-form field hides nothing beside it.
#[derive(Default)]
struct Walk {
    path: String,
    depth: usize,
    /// Argo hands steps to `encoding/json`, which matches keys in any case. Kubernetes' decoder does not.
    is_in_steps: bool,
    found: Vec<Mismatch>,
}

impl Walk {
    fn check(&mut self, go_type: &str, value: &RawValue) {
        if go_type == "any" || value.get() == "null" || self.depth > MAX_DEPTH {
            return;
        }
        if let Some(item_type) = go_type.strip_prefix("[]") {
            self.check_list(item_type, value);
        } else if let Some(entry_type) = go_type.strip_prefix("{}") {
            for (key, entry) in self.entries(value).unwrap_or_default() {
                self.descend(format_args!(".{key}"), |walk| walk.check(entry_type, entry));
            }
        } else if go_type == "steps" {
            let outer = std::mem::replace(&mut self.is_in_steps, true);
            self.check_list(STEP, value);
            self.is_in_steps = outer;
        } else if go_type == "plugin" {
            if let Some(entries) = self.entries(value).filter(|entries| entries.len() != 1) {
                self.report(format!("expected exactly one key, got {}", entries.len()));
            }
        } else if go_type == "bytes" && value.get().starts_with('[') {
            self.check_list("uint8", value);
        } else if STRUCTS.contains_key(go_type) {
            self.check_struct(go_type, value);
        } else if let Err(expected) = scalars::check(go_type, value) {
            self.report_unexpected(expected, value);
        }
    }

    fn check_list(&mut self, item_type: &str, value: &RawValue) {
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) else {
            return self.report_unexpected("list", value);
        };
        for (index, item) in items.into_iter().enumerate() {
            self.descend(format_args!("[{index}]"), |walk| walk.check(item_type, item));
        }
    }

    fn check_struct(&mut self, name: &str, value: &RawValue) {
        // As Argo's `ParallelSteps`. Every other struct passes over the keys that it does not know.
        let is_strict = name == STEP;
        let folds_case = self.is_in_steps && !is_strict;
        for (key, field) in self.entries(value).unwrap_or_default() {
            let folded = || fields(name).find(|(known, _)| folds_case && known.eq_ignore_ascii_case(&key));
            let go_type = field_type(name, &key).or_else(|| folded().map(|(_, go_type)| go_type));
            self.descend(format_args!(".{key}"), |walk| match go_type {
                Some(go_type) => walk.check(go_type, field),
                None if is_strict => walk.report("a step has no such field".to_owned()),
                None => {}
            });
        }
    }

    fn entries<'a>(&mut self, value: &'a RawValue) -> Option<BTreeMap<String, &'a RawValue>> {
        let entries = serde_json::from_str(value.get()).ok();
        if entries.is_none() {
            self.report_unexpected("map", value);
        }
        entries
    }

    fn descend(&mut self, step: fmt::Arguments<'_>, check: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        // Writing to a string cannot fail.
        let _ = self.path.write_fmt(step);
        self.depth += 1;
        check(self);
        self.depth -= 1;
        self.path.truncate(length);
    }

    /// In the words of the API server's own check. A string is not quoted, since it may be a secret.
    fn report_unexpected(&mut self, expected: &str, value: &RawValue) {
        let found = match value.get().as_bytes().first() {
            Some(b'{') => "map",
            Some(b'[') => "list",
            Some(b'"') if value.get().contains("{{") => "a string with a tag",
            Some(b'"') => "string",
            _ => value.get(),
        };
        self.report(format!("expected {expected}, got {found:.40}"));
    }

    fn report(&mut self, problem: String) {
        if self.found.len() < MAX_MISMATCHES {
            self.found.push(Mismatch { path: format!("{:.500}", self.path), problem });
        }
    }
}
