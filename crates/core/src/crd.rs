//! The CustomResourceDefinitions of the eight resources.
//!
//! The schemas are open, like those of Argo's minimal CRDs: the API server keeps every field, and the engine validates.

use serde_json::{Value, json};

use crate::{
    ClusterWorkflowTemplate, CronWorkflow, CustomResource, GROUP, VERSION, Workflow, WorkflowArtifactGCTask,
    WorkflowEventBinding, WorkflowTaskResult, WorkflowTaskSet, WorkflowTemplate,
};

/// Every definition, as the manifest to apply.
pub fn definitions() -> Vec<Value> {
    let spec = || schema(json!({"spec": open_object()}), &["metadata", "spec"]);
    let spec_and_status = || schema(json!({"spec": open_object(), "status": open_object()}), &["metadata", "spec"]);
    let text = json!({"type": "string"});
    let result = json!({"phase": text, "message": text, "progress": text, "outputs": open_object()});
    // Workflows and CronWorkflows have no status subresource: clients change spec and status in one update.
    let status_subresource = || json!({"subresources": {"status": {}}});
    let workflow_view = json!({"additionalPrinterColumns": workflow_columns(), "subresources": {}});
    vec![
        definition::<ClusterWorkflowTemplate>(spec(), json!({})),
        definition::<CronWorkflow>(spec_and_status(), json!({})),
        definition::<WorkflowArtifactGCTask>(spec_and_status(), status_subresource()),
        definition::<WorkflowEventBinding>(spec(), json!({})),
        definition::<Workflow>(spec_and_status(), workflow_view),
        definition::<WorkflowTaskResult>(schema(result, &["metadata"]), json!({})),
        definition::<WorkflowTaskSet>(spec_and_status(), status_subresource()),
        definition::<WorkflowTemplate>(spec(), json!({})),
    ]
}

/// `version` holds the printer columns and subresources, if there are any.
fn definition<R: CustomResource>(schema: Value, mut version: Value) -> Value {
    version["name"] = VERSION.into();
    version["served"] = true.into();
    version["storage"] = true.into();
    version["schema"] = json!({"openAPIV3Schema": schema});
    let mut names = json!({
        "kind": R::KIND,
        "listKind": format!("{}List", R::KIND),
        "plural": R::PLURAL,
        "singular": R::KIND.to_lowercase(),
    });
    if !R::SHORT_NAMES.is_empty() {
        names["shortNames"] = R::SHORT_NAMES.into();
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", R::PLURAL)},
        "spec": {
            "group": GROUP,
            "names": names,
            "scope": if R::NAMESPACED { "Namespaced" } else { "Cluster" },
            "versions": [version],
        },
    })
}

fn schema(mut properties: Value, required: &[&str]) -> Value {
    properties["apiVersion"] = json!({"type": "string"});
    properties["kind"] = json!({"type": "string"});
    properties["metadata"] = json!({"type": "object"});
    json!({"type": "object", "properties": properties, "required": required})
}

/// Atomic, so that `managedFields` holds one entry for the object instead of one for each field of each node.
fn open_object() -> Value {
    json!({"type": "object", "x-kubernetes-map-type": "atomic", "x-kubernetes-preserve-unknown-fields": true})
}

fn workflow_columns() -> Value {
    json!([
        {"name": "Status", "type": "string", "jsonPath": ".status.phase", "description": "The workflow's phase"},
        {
            "name": "Age",
            "type": "date",
            "format": "date-time",
            "jsonPath": ".status.startedAt",
            "description": "The time since the workflow started",
        },
        {"name": "Message", "type": "string", "jsonPath": ".status.message", "description": "Why it is in this phase"},
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_resources_that_pods_report_to_have_a_status_subresource() {
        let definitions = definitions();
        let with_status: Vec<_> = definitions
            .iter()
            .filter(|definition| definition.pointer("/spec/versions/0/subresources/status").is_some())
            .map(|definition| &definition["spec"]["names"]["kind"])
            .collect();
        assert_eq!(with_status, ["WorkflowArtifactGCTask", "WorkflowTaskSet"]);
    }
}
