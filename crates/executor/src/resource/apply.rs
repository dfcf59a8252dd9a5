//! The apply action, on the client as kubectl does by default, or on the server.

use http::Method;
use serde_json::Value;

use super::actions::Kubectl;
use super::manifest::section;
use super::target::Target;
use super::three_way::{self, Schema};
use super::{ResourceError, Result, invalid};
use argosy_inpod::api::{self, ApiRequest, BACKOFF, items};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const CLIENT_MANAGER: &str = "kubectl-client-side-apply";
/// How often a race with another writer is run again.
const CONFLICT_RETRIES: u32 = 5;

pub(super) async fn apply(kubectl: &Kubectl<'_>, target: &Target, mut object: Value) -> Result<Value> {
    if kubectl.flags.server_side {
        let request = kubectl
            .writing(Method::PATCH, target.path()?, "kubectl")
            .query("force", if kubectl.flags.force_conflicts { "true" } else { "" })
            .body("application/apply-patch+yaml", &object);
        return Ok(request.send(kubectl.client).await?);
    }
    record(&mut object)?;
    let mut backoff = BACKOFF;
    let mut outcome = merge(kubectl, target, &object).await;
    for _ in 0..CONFLICT_RETRIES {
        if code(&outcome) != Some(409) {
            break;
        }
        backoff.wait().await;
        outcome = merge(kubectl, target, &object).await;
    }
    if kubectl.flags.force && matches!(code(&outcome), Some(409 | 422)) {
        return recreate(kubectl, target, &object).await;
    }
    outcome
}

pub(super) fn is_recorded(object: &Value) -> bool {
    object["metadata"]["annotations"][LAST_APPLIED].is_string()
}

/// Stores the object's own text in its annotation, from which the next apply learns what to remove.
pub(super) fn record(object: &mut Value) -> Result<()> {
    if let Some(annotations) = section(section(object, "metadata")?, "annotations")?.as_object_mut() {
        annotations.remove(LAST_APPLIED);
    }
    object["metadata"]["annotations"][LAST_APPLIED] = format!("{object}\n").into();
    Ok(())
}

fn code(outcome: &Result<Value>) -> Option<u16> {
    match outcome {
        Err(ResourceError::Server(error)) => error.code(),
        _ => None,
    }
}

async fn merge(kubectl: &Kubectl<'_>, target: &Target, wanted: &Value) -> Result<Value> {
    let Some(live) = ApiRequest::get(target.path()?).send_if_found(kubectl.client).await? else {
        return kubectl.create(target, wanted, CLIENT_MANAGER).await;
    };
    let applied = match live["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap_or_default() {
        "" => Value::Null,
        applied => serde_json::from_str(applied)
            .or_else(|error| invalid(format!("the annotation {LAST_APPLIED} of {target} is not JSON: {error}")))?,
    };
    // Every account may read the OpenAPI document of a group and version.
    let openapi = ApiRequest::get(format!("/openapi/v3{}", target.kind.root()));
    let document = openapi.send_if_found(kubectl.client).await?.unwrap_or_default();
    let schema = strategic_schema(&document, target);
    let patch = three_way::patch(&applied, wanted, &live, schema.unwrap_or_default());
    if patch.is_empty() {
        return Ok(live);
    }
    let media_type = if schema.is_some() { api::STRATEGIC_PATCH } else { api::MERGE_PATCH };
    let request = kubectl.writing(Method::PATCH, target.path()?, CLIENT_MANAGER).body(media_type, &patch.into());
    Ok(request.send(kubectl.client).await?)
}

/// `--force`: deletes the object and creates the new one, or else puts the old one back.
async fn recreate(kubectl: &Kubectl<'_>, target: &Target, wanted: &Value) -> Result<Value> {
    let Some(mut old) = ApiRequest::get(target.path()?).send_if_found(kubectl.client).await? else {
        return kubectl.create(target, wanted, CLIENT_MANAGER).await;
    };
    kubectl.delete(vec![target.clone()], true, true).await?;
    let created = kubectl.create(target, wanted, CLIENT_MANAGER).await;
    if let Err(cause) = &created {
        section(&mut old, "metadata")?["resourceVersion"] = Value::Null;
        if let Err(error) = kubectl.create(target, &old, CLIENT_MANAGER).await {
            return invalid(format!("{cause}; and the deleted {target} could not be restored: {error}"));
        }
    }
    created
}

/// The kind's schema, if the kind takes strategic merge patches. Custom resources do not.
fn strategic_schema<'a>(document: &'a Value, target: &Target) -> Option<Schema<'a>> {
    const KIND: &str = "x-kubernetes-group-version-kind";
    let kind = &target.kind;
    let is_kind = |named: &Value| {
        named["group"] == *kind.group && named["version"] == *kind.version && named["kind"] == *kind.kind
    };
    let mut patches = document["paths"].as_object()?.values().map(|path| &path["patch"]);
    patches.find(|patch| is_kind(&patch[KIND]))?["requestBody"]["content"].get(api::STRATEGIC_PATCH)?;
    let mut schemas = document["components"]["schemas"].as_object()?.values();
    schemas.find(|schema| items(&schema[KIND]).iter().any(is_kind)).map(|schema| Schema::new(document, schema))
}
