//! Reads an artifact repository from a ConfigMap, in the form that `status.artifactRepositoryRef` keeps it in.

use argosy_core::{Object, yaml};
use serde_json::{Value, json};

const DEFAULT_CONFIG_MAP: &str = "artifact-repositories";
const DEFAULT_KEY_ANNOTATION: &str = "workflows.argoproj.io/default-artifact-repository";

/// The ConfigMap and the key that a workflow's `artifactRepositoryRef` names.
pub fn named_by(reference: Option<&Object>) -> (&str, Option<&str>) {
    let field = |name| reference?.get(name)?.as_str().filter(|text| !text.is_empty());
    (field("configMap").unwrap_or(DEFAULT_CONFIG_MAP), field("key"))
}

/// Nothing, if the ConfigMap lacks the key.
pub fn select(config_map: &Value, key: Option<&str>) -> Result<Option<Value>, String> {
    let metadata = &config_map["metadata"];
    let key = key.or(metadata["annotations"][DEFAULT_KEY_ANNOTATION].as_str()).unwrap_or_default();
    let Some(text) = config_map["data"][key].as_str() else { return Ok(None) };
    let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
    // The parser's message would quote the text, which may be from a namespace that the workflow's owner cannot read.
    let repository = match yaml::parse(text) {
        Ok(Value::Object(repository)) => repository,
        Ok(Value::Null) => Object::new(),
        _ => return Err(format!("key {key:?} of ConfigMap {namespace}/{name} is not a YAML object")),
    };
    Ok(Some(json!({"namespace": namespace, "configMap": name, "key": key, "artifactRepository": known(repository)})))
}

/// Only a repository's own fields, so that a reference cannot copy other settings into a workflow's status.
fn known(mut repository: Object) -> Object {
    let drivers = argosy_core::location::Driver::ALL.map(|driver| driver.field());
    repository.retain(|field, _| field == "archiveLogs" || drivers.contains(&field.as_str()));
    repository
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(key: Option<&str>) -> Result<Option<Value>, String> {
        let metadata = json!({"namespace": "ns", "name": "map", "annotations": {DEFAULT_KEY_ANNOTATION: "usual"}});
        select(&json!({"metadata": metadata, "data": {"usual": "s3: {bucket: b}\nother: 1", "broken": "["}}), key)
    }

    #[test]
    fn a_reference_without_a_key_takes_the_annotated_one() {
        let expected = json!({"namespace": "ns", "configMap": "map", "key": "usual", "artifactRepository": {"s3": {"bucket": "b"}}});
        assert_eq!(selected(None).unwrap(), Some(expected));
    }

    #[test]
    fn a_missing_key_is_passed_over_and_a_broken_one_is_an_error() {
        assert_eq!(selected(Some("missing")).unwrap(), None);
        assert_eq!(selected(Some("broken")).unwrap_err(), r#"key "broken" of ConfigMap ns/map is not a YAML object"#);
    }
}
