//! Gives a new Workflow or CronWorkflow the labels that say which replica serves it.

use argosy_core::keys::label;
use argosy_core::names;
use serde_json::{Value, json};

use crate::review::{Kind, Request, Undecoded};

/// A bucket that the object brings is kept. A pool is not: only its namespace may choose that.
pub(crate) fn patch(request: &Request<'_>, object: &Undecoded<'_>, pool: &str) -> Vec<Value> {
    let given = &object.metadata.labels;
    let mut labels = given.clone();
    let has_bucket = given.text(label::BUCKET).and_then(names::parse_bucket).is_some();
    if !has_bucket && matches!(request.kind(), Kind::Workflow | Kind::CronWorkflow) {
        // It has no UID yet, and with `generateName` no name.
        let name = object.metadata.name.get().unwrap_or(&request.uid);
        labels.insert(label::BUCKET.to_owned(), names::bucket(&format!("{}/{name}", request.namespace)).to_string());
    }
    if request.kind() == Kind::Workflow {
        labels.insert(label::POOL.to_owned(), pool.to_owned());
    }
    let is_changed = *labels != **given;
    Vec::from_iter(is_changed.then(|| json!({"op": "add", "path": "/metadata/labels", "value": labels})))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::review::Review;
    use crate::review::tests::review;

    fn stamped(kind: &str, metadata: Value) -> Value {
        let mut object = json!({"metadata": metadata});
        let text = review(kind, &object, None);
        let Review { request } = serde_json::from_str(&text).unwrap();
        let operations = patch(&request, request.candidate().unwrap(), "gold");
        json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(operations.into()).unwrap())
            .unwrap();
        object["metadata"]["labels"].take()
    }

    #[test]
    fn each_kind_gets_its_labels_and_keeps_its_own() {
        let bucket = names::bucket("team/a").to_string();
        assert_eq!(stamped("Workflow", json!({"name": "a"})), json!({label::BUCKET: bucket, label::POOL: "gold"}));
        let bad = json!({"name": "a", "labels": {"own": "x", label::BUCKET: "64"}});
        assert_eq!(stamped("CronWorkflow", bad), json!({"own": "x", label::BUCKET: bucket}));
        let chosen = json!({"labels": {label::BUCKET: "7", label::POOL: "other"}});
        assert_eq!(stamped("Workflow", chosen), json!({label::BUCKET: "7", label::POOL: "gold"}));
        assert_eq!(stamped("WorkflowTemplate", json!({})), Value::Null);
    }
}
