//! Reads what can be read of a workflow with fields of the wrong type, so that it need not keep its finalizer.

use std::collections::BTreeMap;

use argosy_core::Workflow;
use argosy_runtime::decode;
use serde_json::value::RawValue;

use super::backlog;

/// Without these, it is not known which artifacts there are.
const NODE_FIELDS: [&str; 3] = ["nodes", "compressedNodes", "offloadNodeStatusVersion"];
/// Without these, it is not known where they are, or whether they are to go.
const STATUS_FIELDS: [&str; 3] = ["storedWorkflowTemplateSpec", "storedTemplates", "artifactRepositoryRef"];
const SPEC_FIELDS: [&str; 5] = ["artifactGC", "templates", "templateDefaults", "arguments", "serviceAccountName"];

/// Why the fields that artifact GC needs were left out, if any were.
#[derive(Default)]
pub(super) struct Losses {
    nodes: Option<String>,
    rules: Option<String>,
}

/// Each part is still text here, so even one that nests too deeply spoils no other.
type Parts<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn read(json: &[u8]) -> Result<(Workflow, Losses), String> {
    if let Ok(workflow) = serde_json::from_slice(json) {
        return Ok((workflow, Losses::default()));
    }
    let parts: Parts<'_> = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    let (spec, spec_faults) = sift("spec", &parts);
    let (status, status_faults) = sift("status", &parts);
    let metadata = parts.get("metadata").map_or("{}", |part| part.get());
    let workflow: Workflow =
        decode(format!(r#"{{"metadata":{metadata},"spec":{spec},"status":{status}}}"#).as_bytes())?;

    let cause = |faults: &BTreeMap<String, String>, fields: &[&str]| {
        fields.iter().chain(&[""]).find_map(|field| faults.get(*field)).map(|fault| format!("cannot decode {fault}"))
    };
    let is_spec_used = workflow.status.as_ref().is_none_or(|status| status.stored_workflow_template_spec.is_none());
    let rules = cause(&status_faults, &STATUS_FIELDS).or(cause(&spec_faults, &SPEC_FIELDS).filter(|_| is_spec_used));
    Ok((workflow, Losses { nodes: cause(&status_faults, &NODE_FIELDS), rules }))
}

/// The part with only its sound fields, and the faults of the others. A fault of the whole has the empty name.
fn sift(name: &str, parts: &Parts<'_>) -> (String, BTreeMap<String, String>) {
    let mut faults = BTreeMap::new();
    let fields = serde_json::from_str::<Option<Parts<'_>>>(parts.get(name).map_or("null", |part| part.get()));
    let fields = fields.map_err(|_| faults.insert(String::new(), format!("{name}: it is not an object")));
    let mut sound = Vec::new();
    for (field, value) in fields.ok().flatten().unwrap_or_default() {
        let entry = format!("{}:{value}", serde_json::Value::from(field.as_str()));
        match decode::<Workflow>(format!(r#"{{"{name}":{{{entry}}}}}"#).as_bytes()) {
            Ok(_) => sound.push(entry),
            Err(fault) => drop(faults.insert(field, fault)),
        }
    }
    (format!("{{{}}}", sound.join(",")), faults)
}

impl Losses {
    /// Why nothing may be deleted: a guess might delete the wrong thing. The workflow must have its nodes.
    pub(super) fn obstacle(&self, workflow: &Workflow) -> Option<String> {
        self.nodes.clone().or_else(|| self.rules.clone().filter(|_| backlog::has_artifacts(workflow)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn obstacle(spec: &Value, status: &Value) -> Option<String> {
        let json = json!({"metadata": {"name": "wf"}, "spec": spec, "status": status}).to_string();
        let (workflow, losses) = read(json.as_bytes()).unwrap();
        assert_eq!(workflow.metadata.name, "wf");
        losses.obstacle(&workflow)
    }

    #[test]
    fn only_a_field_that_the_deletion_depends_on_stands_in_its_way() {
        let nodes = json!({"a": {"type": "Pod", "outputs": {"artifacts": [{"name": "a", "s3": {"key": "a"}}]}}});
        let (with_artifact, bad) = (json!({"nodes": nodes}), json!({"templates": 7}));
        assert_eq!(obstacle(&bad, &json!({})), None);
        assert_eq!(obstacle(&json!(7), &Value::Null), None);
        assert_eq!(obstacle(&json!({"parallelism": []}), &json!({"nodes": nodes, "conditions": 7})), None);
        assert_eq!(obstacle(&bad, &json!({"nodes": nodes, "storedWorkflowTemplateSpec": {}})), None);
        assert!(obstacle(&bad, &with_artifact).unwrap().starts_with("cannot decode spec.templates: "));
        assert!(obstacle(&json!({}), &json!({"nodes": 7})).unwrap().starts_with("cannot decode status.nodes: "));
        assert_eq!(obstacle(&json!({}), &json!(7)).unwrap(), "cannot decode status: it is not an object");
    }

    #[test]
    fn the_order_to_give_up_survives_a_field_that_nests_too_deeply() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let json =
            format!(r#"{{"metadata":{{}},"spec":{{"volumes":{deep},"artifactGC":{{"forceFinalizerRemoval":true}}}}}}"#);
        let (workflow, _) = read(json.as_bytes()).unwrap();
        assert_eq!(workflow.spec.artifact_gc.unwrap()["forceFinalizerRemoval"], true);
    }
}
