//! Reads a template's manifest into documents and objects.

use argosy_core::{OwnerReference, ResourceTemplate, Template};
use serde_json::{Value, json};

use super::{Result, invalid};
use argosy_inpod::api::{items, text};

/// The manifest's documents, with `List`s opened and the owner set. A document may also be a patch.
pub(super) async fn read(
    template: &Template,
    resource: &ResourceTemplate,
    owner: &OwnerReference,
) -> Result<Vec<Value>> {
    let source = match &resource.manifest_from {
        Some(from) => read_artifact(template, text(from, "/artifact/name")).await?,
        None => resource.manifest.to_string(),
    };
    let parsed = argosy_core::yaml::documents(&source)
        .or_else(|error| invalid(format!("the manifest is not valid YAML or JSON: {error}")))?;
    let mut documents = Vec::new();
    for document in parsed {
        open_lists(document, &mut documents);
    }
    if resource.set_owner_reference == Some(true) {
        for document in &mut documents {
            set_owner(document, owner)?;
        }
    }
    Ok(documents)
}

/// The object under `key`, made if it is missing.
pub(super) fn section<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value> {
    let Some(fields) = parent.as_object_mut() else {
        return invalid("each document of the manifest must be an object");
    };
    let section = fields.entry(key).or_insert(Value::Null);
    if section.is_null() {
        *section = json!({});
    }
    if section.is_object() { Ok(section) } else { invalid(format!("the manifest's `{key}` must be an object")) }
}

async fn read_artifact(template: &Template, name: &str) -> Result<String> {
    let Some(artifact) = template.input_artifacts().iter().find(|artifact| artifact.name == name) else {
        return invalid(format!("manifestFrom names '{name}', which is not an input artifact"));
    };
    let source = tokio::fs::read_to_string(artifact.path.as_str()).await;
    source.or_else(|error| invalid(format!("cannot read the manifest at {}: {error}", artifact.path)))
}

fn open_lists(mut document: Value, documents: &mut Vec<Value>) {
    let is_list = text(&document, "/kind").ends_with("List");
    match document.get_mut("items") {
        Some(Value::Array(members)) if is_list => {
            for member in members.drain(..) {
                open_lists(member, documents);
            }
        }
        _ => documents.push(document),
    }
}

fn set_owner(document: &mut Value, owner: &OwnerReference) -> Result<()> {
    let metadata = section(document, "metadata")?;
    let mut owners = items(&metadata["ownerReferences"]).to_vec();
    if !owners.iter().any(|other| owner.uid == text(other, "/uid")) {
        owners.push(json!(owner));
        metadata["ownerReferences"] = owners.into();
    }
    Ok(())
}
