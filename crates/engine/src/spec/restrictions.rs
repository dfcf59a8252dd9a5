//! What a workflow may set for itself under `templateReferencing: Strict` or `Secure`.

use argosy_core::WorkflowSpec;
use argosy_core::config::Config;
use serde_json::Value;

use crate::merge::is_unset;

/// Leaves, so that a field which a later version adds beside one of them starts out refused.
const ALLOWED: [&str; 23] = [
    "activeDeadlineSeconds",
    "archiveLogs",
    "arguments.artifacts",
    "arguments.parameters",
    "artifactGC.forceFinalizerRemoval",
    "artifactGC.strategy",
    "entrypoint",
    "metrics.prometheus",
    "podGC.deleteDelayDuration",
    "podGC.labelSelector",
    "podGC.strategy",
    "priority",
    "shutdown",
    "suspend",
    "ttlStrategy.secondsAfterCompletion",
    "ttlStrategy.secondsAfterFailure",
    "ttlStrategy.secondsAfterSuccess",
    "volumeClaimGC.strategy",
    "workflowMetadata.annotations",
    "workflowMetadata.labels",
    "workflowMetadata.labelsFrom",
    "workflowTemplateRef.clusterScope",
    "workflowTemplateRef.name",
];

pub(super) fn check(own: &WorkflowSpec, config: &Config) -> Result<(), String> {
    let Some(restrictions) = &config.workflow_restrictions else { return Ok(()) };
    if !matches!(restrictions.template_referencing.as_str(), "Strict" | "Secure") {
        return Ok(());
    }
    if own.workflow_template_ref.is_none() {
        return Err(
            "workflows must use workflowTemplateRef to be executed when the controller is in reference mode".into()
        );
    }
    let Ok(Value::Object(fields)) = serde_json::to_value(own) else {
        return Err("cannot check the spec against the templateReferencing restriction".into());
    };
    let mut refused = Vec::new();
    for (name, value) in fields.iter().filter(|(_, value)| !is_unset(value)) {
        let leaves: Vec<_> =
            ALLOWED.iter().filter_map(|path| path.strip_prefix(name.as_str())?.strip_prefix('.')).collect();
        match value {
            Value::Object(inner) if !leaves.is_empty() => {
                let others = inner.iter().filter(|(leaf, value)| !is_unset(value) && !leaves.contains(&leaf.as_str()));
                refused.extend(others.map(|(leaf, _)| format!("{}.{}", go_name(name), go_name(leaf))));
            }
            _ if ALLOWED.contains(&name.as_str()) || restrictions.allowed_overrides.contains(name) => {}
            _ => refused.push(go_name(name)),
        }
    }
    if refused.is_empty() {
        return Ok(());
    }
    refused.sort();
    let refused = refused.join(" ");
    Err(format!(
        "fields [{refused}] are not permitted when using workflowTemplateRef with templateReferencing restriction"
    ))
}

/// Argo's message names the fields of its Go types.
fn go_name(field: &str) -> String {
    let capitals = if field.starts_with("dns") || field.starts_with("ttl") { 3 } else { 1 };
    let letters = field.chars().enumerate();
    letters.map(|(position, letter)| if position < capitals { letter.to_ascii_uppercase() } else { letter }).collect()
}
