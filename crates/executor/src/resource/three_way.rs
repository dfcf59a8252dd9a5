//! The patch that takes a live object to a manifest, removing only what an earlier apply had set.
//!
//! With a schema the result is a strategic merge patch. With none, every list is one value, as in a JSON merge patch.

use argosy_core::Object;
use serde_json::{Value, json};

use argosy_inpod::api::{items, text};

/// A place in an OpenAPI v3 document.
#[derive(Clone, Copy, Default)]
pub(super) struct Schema<'a> {
    document: &'a Value,
    node: &'a Value,
}

impl<'a> Schema<'a> {
    pub(super) fn new(document: &'a Value, node: &'a Value) -> Self {
        Self { document, node }
    }

    fn field(self, name: &str) -> Self {
        let reference = self.node["$ref"].as_str().or(self.node["allOf"][0]["$ref"].as_str());
        let referred = reference.and_then(|pointer| self.document.pointer(pointer.trim_start_matches('#')));
        Self { node: &referred.unwrap_or(self.node)["properties"][name], ..self }
    }

    fn item(self) -> Self {
        Self { node: &self.node["items"], ..self }
    }

    fn has_strategy(self, strategy: &str) -> bool {
        text(self.node, "/x-kubernetes-patch-strategy").split(',').any(|own| own == strategy)
    }

    fn merge_key(self) -> Option<&'a str> {
        self.node["x-kubernetes-patch-merge-key"].as_str()
    }
}

/// `applied` is the manifest of the last apply, or null.
pub(super) fn patch(applied: &Value, wanted: &Value, live: &Value, schema: Schema<'_>) -> Object {
    let mut changes = Object::new();
    for name in fields(applied).map(|field| field.0) {
        if wanted.get(name).is_none() && live.get(name).is_some() {
            changes.insert(name.clone(), Value::Null);
        }
    }
    for (name, value) in fields(wanted) {
        let before = &applied[name];
        let now = &live[name];
        let schema = schema.field(name);
        match (value, now) {
            _ if value == now => {}
            (Value::Object(_), Value::Object(_)) if !schema.has_strategy("replace") => {
                let inner = patch_object(before, value, now, schema, schema.has_strategy("retainKeys"));
                changes.extend((!inner.is_empty()).then(|| (name.clone(), inner.into())));
            }
            (Value::Array(wanted), Value::Array(live)) if schema.has_strategy("merge") => {
                let list = List { name, applied: items(before), wanted, live };
                match schema.merge_key() {
                    Some(key) => list.merge_objects(key, schema, &mut changes),
                    None => list.merge_scalars(&mut changes),
                }
            }
            _ => drop(changes.insert(name.clone(), value.clone())),
        }
    }
    changes
}

/// In a union such as a volume's source, `$retainKeys` clears the members that the manifest does not set.
fn patch_object(applied: &Value, wanted: &Value, live: &Value, schema: Schema<'_>, is_union: bool) -> Object {
    let mut changes = patch(applied, wanted, live, schema);
    let retained: Vec<&String> = fields(wanted).filter(|field| !field.1.is_null()).map(|field| field.0).collect();
    if is_union
        && !retained.is_empty()
        && (!changes.is_empty() || fields(live).any(|field| !retained.contains(&field.0)))
    {
        changes.insert("$retainKeys".into(), json!(retained));
    }
    changes
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The three versions of a list that merges.
struct List<'a> {
    name: &'a str,
    applied: &'a [Value],
    wanted: &'a [Value],
    live: &'a [Value],
}

impl List<'_> {
    fn merge_objects(&self, key: &str, schema: Schema<'_>, changes: &mut Object) {
        let mut entries = Vec::new();
        for (position, item) in self.wanted.iter().enumerate() {
            // Keys can repeat (one port for TCP and UDP), so the nth item with a key pairs with the nth.
            let same_key = |other: &&Value| other[key] == item[key];
            let nth = self.wanted[..position].iter().filter(same_key).count();
            let Some(live) = self.live.iter().filter(same_key).nth(nth) else {
                entries.push(item.clone());
                continue;
            };
            let applied = self.applied.iter().filter(same_key).nth(nth).unwrap_or_default();
            let mut entry = patch_object(applied, item, live, schema.item(), schema.has_strategy("retainKeys"));
            if !entry.is_empty() {
                entry.insert(key.into(), item[key].clone());
                entries.push(entry.into());
            }
        }
        let keys = |list: &[Value]| list.iter().map(|item| item[key].clone()).collect::<Vec<_>>();
        let (wanted, mut live) = (keys(self.wanted), keys(self.live));
        let dropped = keys(self.applied).into_iter().filter(|old| !wanted.contains(old) && live.contains(old));
        entries.extend(dropped.map(|old| json!({key: old, "$patch": "delete"})));
        live.retain(|present| wanted.contains(present));
        if !wanted.is_empty() && (!entries.is_empty() || live != wanted) {
            changes.insert(self.directive("setElementOrder"), wanted.iter().map(|own| json!({key: own})).collect());
        }
        if !entries.is_empty() {
            changes.insert(self.name.into(), entries.into());
        }
    }

    fn merge_scalars(&self, changes: &mut Object) {
        let added: Vec<&Value> = self.wanted.iter().filter(|item| !self.live.contains(item)).collect();
        let dropped: Vec<&Value> =
            self.applied.iter().filter(|item| !self.wanted.contains(item) && self.live.contains(item)).collect();
        if !self.live.iter().filter(|item| self.wanted.contains(item)).eq(self.wanted) {
            changes.insert(self.directive("setElementOrder"), json!(self.wanted));
        }
        if !added.is_empty() {
            changes.insert(self.name.into(), json!(added));
        }
        if !dropped.is_empty() {
            changes.insert(self.directive("deleteFromPrimitiveList"), json!(dropped));
        }
    }

    fn directive(&self, directive: &str) -> String {
        format!("${directive}/{}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strategic(applied: Value, wanted: Value, live: Value) -> Value {
        let document = json!({
            "box": {"properties": {
                "env": {"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"},
            }},
            "root": {"properties": {
                "boxes": {
                    "x-kubernetes-patch-strategy": "merge",
                    "x-kubernetes-patch-merge-key": "name",
                    "items": {"allOf": [{"$ref": "#/box"}]},
                },
                "finalizers": {"x-kubernetes-patch-strategy": "merge"},
                "strategy": {"x-kubernetes-patch-strategy": "retainKeys"},
            }},
        });
        patch(&applied, &wanted, &live, Schema::new(&document, &document["root"])).into()
    }

    #[test]
    fn only_fields_that_were_applied_are_removed() {
        let applied = json!({"spec": {"old": 1, "kept": 1, "list": [1]}});
        let wanted = json!({"spec": {"kept": 1, "new": 1, "list": [1]}});
        let live = json!({"spec": {"old": 1, "kept": 2, "theirs": 1, "list": [1, 2]}});
        let changes = Value::from(patch(&applied, &wanted, &live, Schema::default()));
        assert_eq!(changes, json!({"spec": {"old": null, "kept": 1, "new": 1, "list": [1]}}));
    }

    #[test]
    fn keyed_lists_merge_at_every_depth() {
        let changes = strategic(
            json!({"boxes": [{"name": "a", "env": [{"name": "X"}, {"name": "Y"}]}, {"name": "b"}]}),
            json!({"boxes": [{"name": "a", "env": [{"name": "X"}]}]}),
            json!({"boxes": [{"name": "a", "env": [{"name": "X"}, {"name": "Y"}]}, {"name": "b"}, {"name": "theirs"}]}),
        );
        let first =
            json!({"name": "a", "$setElementOrder/env": [{"name": "X"}], "env": [{"name": "Y", "$patch": "delete"}]});
        assert_eq!(
            changes,
            json!({"$setElementOrder/boxes": [{"name": "a"}], "boxes": [first, {"name": "b", "$patch": "delete"}]})
        );
    }

    #[test]
    fn what_others_added_is_no_change() {
        let manifest = json!({"boxes": [{"name": "a"}], "finalizers": ["x"]});
        let live = json!({"boxes": [{"name": "theirs"}, {"name": "a", "default": 1}], "finalizers": ["y", "x"]});
        assert_eq!(strategic(manifest.clone(), manifest, live), json!({}));
    }

    #[test]
    fn scalar_lists_and_unions_use_their_directives() {
        let changes = strategic(
            json!({"finalizers": ["old"]}),
            json!({"finalizers": ["new"], "strategy": {"type": "Recreate"}}),
            json!({"finalizers": ["old", "theirs"], "strategy": {"type": "RollingUpdate", "rollingUpdate": {}}}),
        );
        let expected = json!({
            "finalizers": ["new"],
            "$setElementOrder/finalizers": ["new"],
            "$deleteFromPrimitiveList/finalizers": ["old"],
            "strategy": {"type": "Recreate", "$retainKeys": ["type"]},
        });
        assert_eq!(changes, expected);
    }
}
