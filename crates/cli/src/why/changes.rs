//! Which templates have changed since a workflow stored them.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::{Template, Workflow};
use argosy_repair::{Current, Templates, refreshed};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Change {
    /// With its WorkflowTemplate's name before a slash, if it is in another than the workflow's own.
    pub template: String,
    /// The first field that differs.
    pub field: String,
}

/// The workflow is without its nodes.
pub(super) fn changes(workflow: &Workflow, current: &Current) -> Vec<Change> {
    let Ok(next) = refreshed(workflow, current) else { return Vec::new() };
    let now: BTreeMap<_, _> =
        Templates::of(&next).all().map(|(library, it)| ((library, it.name.as_str()), it)).collect();
    let change = |(library, old): (Option<&str>, &Template)| {
        let field = difference(&json!(old), &json!(now.get(&(library, old.name.as_str()))?))?;
        let holder = library.and_then(|scope| scope.split_once('/')).map(|(_, name)| format!("{name}/"));
        Some(Change {
            template: holder.unwrap_or_default() + &old.name,
            field: field.trim_start_matches('.').to_owned(),
        })
    };
    Templates::of(workflow).all().filter_map(change).collect()
}

/// The path of the first field that differs. Argo's programs respell what they write: they add empty fields, make text
/// of numbers, and write `0.5` as `500m`.
fn difference(old: &Value, new: &Value) -> Option<String> {
    if old.is_object() || new.is_object() {
        let keys: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        return keys.into_iter().find_map(|key| Some(format!(".{key}{}", difference(&old[key], &new[key])?)));
    }
    if old.is_array() || new.is_array() {
        let length = [old, new].into_iter().filter_map(Value::as_array).map(Vec::len).max()?;
        return (0..length).find_map(|index| Some(format!("[{index}]{}", difference(&old[index], &new[index])?)));
    }
    let text = |value: &Value| match value {
        Value::Null | Value::Bool(false) => String::new(),
        Value::String(text) if text == "false" => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let (old, new) = (text(old), text(new));
    let is_same_amount = argosy_pods::quantity(&old).is_some_and(|amount| Some(amount) == argosy_pods::quantity(&new));
    (old != new && !is_same_amount).then(String::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_respelling_is_no_change() {
        let old = json!({"inputs": {}, "container": {"name": "", "args": ["a", "b"], "resources": {"requests": {"cpu": "500m"}}}});
        let new = |last: &str| json!({"container": {"args": ["a", last], "resources": {"requests": {"cpu": 0.5}}}});
        assert_eq!(difference(&old, &new("b")), None);
        assert_eq!(difference(&old, &new("c")).as_deref(), Some(".container.args[1]"));
    }
}
