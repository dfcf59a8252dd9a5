//! Decodes a workflow as the API server has it.

use argosy_core::keys::label;
use argosy_core::{Dict, Workflow, compression};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::patch::Shape;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    /// The workflow can never run.
    #[error("invalid spec: {0}")]
    Invalid(String),
    /// A controller with other abilities wrote the status, and could go on with it.
    #[error("cannot read the workflow's nodes, so it is left untouched: {0}")]
    Unsupported(String),
}

/// The workflow with its nodes uncompressed, and what a patch must know of its stored form.
pub(crate) fn decode(json: &[u8]) -> Result<(Workflow, Shape), DecodeError> {
    let mut workflow: Workflow = parse(json).map_err(DecodeError::Invalid)?;
    let shape = Shape::measure(json, &workflow).map_err(|error| DecodeError::Invalid(error.to_string()))?;
    workflow.metadata.unknown.remove("managedFields");
    if let Some(status) = &mut workflow.status {
        let compressed = std::mem::take(&mut status.compressed_nodes);
        if !status.offload_node_status_version.is_empty() {
            return Err(DecodeError::Unsupported("they are offloaded to a database".to_owned()));
        }
        if status.nodes.is_empty() && !compressed.is_empty() {
            let place = |problem: String| format!("status.compressedNodes: {problem}");
            let nodes = compression::decompress(&compressed).map_err(|error| match error {
                compression::Error::Unsupported(_) => DecodeError::Unsupported(place(error.to_string())),
                _ => DecodeError::Invalid(place(error.to_string())),
            })?;
            status.nodes = parse(&nodes).map_err(|problem| DecodeError::Invalid(place(problem)))?;
        }
    }
    Ok((workflow, shape))
}

/// Tracking the path costs time, so only a failure is decoded again to find it.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|first| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)) {
            Ok(_) => first.to_string(),
            Err(error) => {
                // A position in the server's JSON means nothing to someone who wrote YAML.
                let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
                format!("{}: {}", error.path(), error.inner().to_string().trim_end_matches(&position))
            }
        }
    })
}

/// Any object's labels.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Labelled {
    metadata: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    labels: Dict<String>,
}

impl Labelled {
    /// The API server has checked every object's metadata.
    pub(crate) fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.text(key)
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.label(label::COMPLETED) == Some("true")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn decoded(workflow: &Value) -> Result<Workflow, DecodeError> {
        decode(workflow.to_string().as_bytes()).map(|(workflow, _)| workflow)
    }

    #[test]
    fn a_bad_field_is_named_by_its_path() {
        let error = decoded(&json!({"spec": {"templates": [{"name": "a"}, {"name": []}]}})).unwrap_err();
        assert_eq!(
            error.to_string(),
            "invalid spec: spec.templates[1].name: invalid type: sequence, expected a string"
        );
    }

    #[test]
    fn compressed_nodes_are_expanded() {
        let compressed = compression::compress(r#"{"a": {"name": "first"}}"#, 1);
        let status = decoded(&json!({"status": {"compressedNodes": compressed}})).unwrap().status.unwrap();
        assert!(status.nodes["a"].name == "first" && status.compressed_nodes.is_empty());
    }

    #[test]
    fn a_status_that_argo_could_read_is_not_called_invalid() {
        for status in [json!({"compressedNodes": "KLUv/QAA"}), json!({"offloadNodeStatusVersion": "fnv:1"})] {
            assert!(matches!(decoded(&json!({"status": status})), Err(DecodeError::Unsupported(_))));
        }
        assert!(matches!(decoded(&json!({"status": {"compressedNodes": "H4sIAAAA"}})), Err(DecodeError::Invalid(_))));
    }
}
