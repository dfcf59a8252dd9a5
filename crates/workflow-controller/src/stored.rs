//! Reads and decodes a workflow as the API server has it.

use argosy_core::{Dict, Workflow};
pub(crate) use argosy_runtime::decode as parse;
use argosy_runtime::{ApiError, ApiRequest, Client, Object};
use serde::Deserialize;

use crate::patch::Shape;

/// `None` if there is no such workflow.
pub(crate) async fn read(client: &Client, get: &ApiRequest) -> Result<Option<Object>, ApiError> {
    match client.send_with_retry(get).await {
        Err(error) if error.is_not_found() => Ok(None),
        // A forged owner reference can give a name that no workflow could have.
        Err(ApiError::Invalid(_)) => Ok(None),
        reply => Object::parse(reply?).map(Some),
    }
}

/// The workflow, whose nodes may yet have to be loaded, and what a patch must know of its stored form.
pub(crate) fn decode(json: &[u8]) -> Result<(Workflow, Shape), String> {
    let mut workflow: Workflow = parse(json)?;
    let shape = Shape::measure(json, &workflow).map_err(|error| error.to_string())?;
    workflow.metadata.unknown.remove("managedFields");
    Ok((workflow, shape))
}

/// Any object's labels, without the cost of its other metadata. The API server has checked them.
pub(crate) fn labels(json: &[u8]) -> Dict<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Labelled {
        metadata: Metadata,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metadata {
        labels: Dict<String>,
    }
    serde_json::from_slice::<Labelled>(json).unwrap_or_default().metadata.labels
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_field_is_named_by_its_path() {
        let workflow = json!({"spec": {"templates": [{"name": "a"}, {"name": []}]}});
        let problem = decode(workflow.to_string().as_bytes()).unwrap_err();
        assert_eq!(problem, "spec.templates[1].name: invalid type: sequence, expected a string");
    }
}
