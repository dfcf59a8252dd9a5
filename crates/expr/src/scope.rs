//! Where variables come from.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::value::Value;

/// Variables under flat dotted names, such as `tasks.a-b.outputs.result`, looked up only when they are read.
pub trait Scope {
    /// `Some(Value::Nil)` is a variable that is present but has no value, such as a skipped step's output.
    fn get(&self, name: &str) -> Option<Value>;

    /// The full names that start with `prefix` and a dot. The empty prefix, which only `$env` asks for, means all.
    fn names_under(&self, prefix: &str) -> Vec<String>;

    /// Whether `names_under` has any. A large scope should answer this without listing them: it is asked of `tasks`
    /// and `steps` when a name below them is missing.
    fn has_names_under(&self, prefix: &str) -> bool {
        !self.names_under(prefix).is_empty()
    }
}

impl Scope for BTreeMap<String, Value> {
    fn get(&self, name: &str) -> Option<Value> {
        BTreeMap::get(self, name).cloned()
    }

    fn names_under(&self, prefix: &str) -> Vec<String> {
        keys_under(self, prefix).cloned().collect()
    }

    fn has_names_under(&self, prefix: &str) -> bool {
        keys_under(self, prefix).next().is_some()
    }
}

fn keys_under<'a>(variables: &'a BTreeMap<String, Value>, prefix: &str) -> impl Iterator<Item = &'a String> {
    let start = if prefix.is_empty() { String::new() } else { format!("{prefix}.") };
    let from_start = variables.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
    from_start.map(|(name, _)| name).take_while(move |name| name.starts_with(&start))
}
