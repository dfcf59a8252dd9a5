//! The documents inside a template that validation passes over once they have a tag: manifests and JSON bodies.

use argosy_core::{Http, ResourceTemplate, Step, Template, yaml};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::patches::{TAG, check_pod_spec};
use super::{Warnings, is_fixed};
use crate::manifests::{Path, Trail, with_samples};

/// What a tag in JSON may stand for: a value, nothing, or members of an object.
const JSON_SAMPLES: [&str; 3] = ["1", "", "\"a\":1"];

pub(super) fn check(template: &Template, at: &Trail<'_>, out: &mut Warnings) {
    if let Some(resource) = &template.resource {
        check_manifest(resource, &at.key("resource").key("manifest"), out);
    }
    let Some(body) = template.http.as_deref().and_then(json_body) else { return };
    let faults = JSON_SAMPLES.map(|sample| json_fault(&with_samples(body, |_| sample)));
    if let [Some(fault), Some(_), Some(_)] = faults {
        out.add(&at.key("http").key("body"), format!("the body is not JSON, as its Content-Type says: {fault}"), None);
    }
}

/// A value goes into a body as it is, with no quotes or escapes.
pub(super) fn check_call(step: &Step, callee: &Template, at: &Trail<'_>, out: &mut Warnings) {
    let Some(body) = callee.http.as_deref().and_then(json_body) else { return };
    let argument = |tag: &str| {
        let name = tag.strip_prefix("inputs.parameters.")?;
        step.parameters().iter().find(|it| it.name == name)?.value.as_deref().filter(|value| is_fixed(value))
    };
    let filled = with_samples(body, |tag| argument(tag).unwrap_or("1"));
    if json_fault(&with_samples(body, |_| "1")).is_none() && json_fault(&filled).is_some() {
        let message = format!("with these arguments, the body that {} sends is not JSON", callee.name);
        out.add(&at.key("arguments"), message, "there, write a text as in {{=toJson(inputs.parameters.a)}}".to_owned());
    }
}

fn json_body(http: &Http) -> Option<&str> {
    let mut types = http.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("content-type"));
    http.body
        .get()
        .filter(|body| !body.contains("{{{") && types.any(|header| header.value.starts_with("application/json")))
}

fn json_fault(text: &str) -> Option<serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).err()
}

fn check_manifest(resource: &ResourceTemplate, at: &Trail<'_>, out: &mut Warnings) {
    let manifest = resource.manifest.as_str();
    // A tag that begins a line may bring any keys.
    let is_open = manifest.lines().any(|line| line.trim_start().starts_with("{{")) || manifest.contains("{{{");
    if is_open || !["create", "apply", "replace"].contains(&resource.action.as_str()) {
        return;
    }
    let is_nested = manifest.split("}}").any(|part| part.matches("{{").count() > 1);
    let documents = match yaml::embedded_documents(&with_samples(manifest, |_| TAG)) {
        Ok(documents) => documents,
        Err(_) if is_fixed(manifest) || is_nested => return,
        Err(error) => return out.add(at, format!("the manifest is not YAML, so the step will fail: {error}"), None),
    };
    if let Some(field) = documents.iter().find_map(lacking) {
        out.add(
            at,
            format!("the manifest has no {field}, so the step will fail"),
            "see how its lines are indented".to_owned(),
        );
    }
    for object in &documents {
        let metadata = &object["metadata"];
        if resource.action != "create" && metadata["name"].is_null() && metadata["generateName"].is_string() {
            let message = format!("the action {} needs a name, so the step will fail", resource.action);
            out.add_at_word(at, "generateName", message, "give a `name`, or use `action: create`".to_owned());
        }
        // A flag may turn validation off, and an object that is applied may be only a part of one that exists.
        if resource.flags.is_empty() && resource.action != "apply" {
            check_workload(manifest, object, at, out);
        }
    }
}

/// Checks the pod of one of Kubernetes' own kinds.
fn check_workload(manifest: &str, object: &Value, at: &Trail<'_>, out: &mut Warnings) {
    let keys: &[_] = match object["apiVersion"].as_str().zip(object["kind"].as_str()) {
        Some(("v1", "Pod")) => &["spec"],
        Some(("batch/v1", "Job") | ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet")) => {
            &["spec", "template", "spec"]
        }
        Some(("batch/v1", "CronJob")) => &["spec", "jobTemplate", "spec", "template", "spec"],
        _ => return,
    };
    let spec = keys.iter().fold(object, |value, key| &value[key]);
    if !spec.is_object() {
        return;
    }
    check_pod_spec(manifest, spec, &Path::of(&[&["manifest"], keys].concat()), at, out);
    if object["apiVersion"] == "batch/v1" && spec["restartPolicy"].as_str().is_none_or(|policy| policy == "Always") {
        let message = "a Job's pod must have the restartPolicy Never or OnFailure, so the step will fail";
        out.add(at, message, "set it beside `containers`".to_owned());
    }
}

fn lacking(object: &Value) -> Option<&'static str> {
    let (metadata, kind) = (&object["metadata"], object["kind"].as_str().unwrap_or_default());
    let needs_name =
        !kind.ends_with("List") && !kind.ends_with("Review") && (metadata.is_null() || metadata.is_object());
    let is_nameless = needs_name && metadata["name"].is_null() && metadata["generateName"].is_null();
    ["apiVersion", "kind"].into_iter().find(|key| object[key].is_null()).or(is_nameless.then_some("metadata.name"))
}
