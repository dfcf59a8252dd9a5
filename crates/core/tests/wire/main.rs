//! Resources survive a read and write-back, and values are read as Argo and kubectl read them.

mod examples;
mod round_trip;
mod values;
mod yaml;

use argosy_core::{
    ClusterWorkflowTemplate, CronWorkflow, Workflow, WorkflowArtifactGCTask, WorkflowEventBinding, WorkflowTaskResult,
    WorkflowTaskSet, WorkflowTemplate,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The object after a trip through its type as text, or `None` if its kind is not one of the eight.
fn written_back(object: &Value) -> Option<serde_json::Result<Value>> {
    fn through<T: Serialize + DeserializeOwned>(object: &Value) -> serde_json::Result<Value> {
        serde_json::from_str(&serde_json::to_string(&serde_json::from_str::<T>(&object.to_string())?)?)
    }
    Some(match object["kind"].as_str()? {
        "Workflow" => through::<Workflow>(object),
        "WorkflowTemplate" => through::<WorkflowTemplate>(object),
        "ClusterWorkflowTemplate" => through::<ClusterWorkflowTemplate>(object),
        "CronWorkflow" => through::<CronWorkflow>(object),
        "WorkflowEventBinding" => through::<WorkflowEventBinding>(object),
        "WorkflowTaskResult" => through::<WorkflowTaskResult>(object),
        "WorkflowTaskSet" => through::<WorkflowTaskSet>(object),
        "WorkflowArtifactGCTask" => through::<WorkflowArtifactGCTask>(object),
        _ => return None,
    })
}

/// A field that is null means the same as one that is missing.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !field.is_null());
            set.map(|(name, field)| (name.clone(), without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}
