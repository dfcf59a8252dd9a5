//! The fields of the pod as a whole: where it runs, as whom, and for how long.

use argosy_core::{Dict, Template, Text};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::spec::{Container, Spec, list_at};
use super::{BuildError, Plan, invalid, variables, volumes};

const DEFAULT_HOST_LABEL: &str = "kubernetes.io/hostname";
pub(super) const DEBUG_PAUSES: [&str; 2] = ["ARGO_DEBUG_PAUSE_BEFORE", "ARGO_DEBUG_PAUSE_AFTER"];

/// Copies the fields that the template or the workflow sets, except for those that are `left_out`.
pub(super) fn inherit(plan: &Plan, left_out: &[&str], spec: &mut Spec) -> Result<(), BuildError> {
    let (template, workflow) = (&plan.template, &plan.workflow.spec);
    let text = |text: &Text| text.get().map(Value::from);
    let list = |items: &[Value]| (!items.is_empty()).then(|| Value::from(items));
    let map = |entries: &Dict<String>| (!entries.is_empty()).then(|| json!(entries));
    let nearest =
        |field: &dyn Fn(&Template) -> Option<Value>| field(template).or_else(|| field(plan.boundary.as_ref()?));
    let fields = [
        ("nodeSelector", nearest(&|from| map(&from.node_selector)).or_else(|| map(&workflow.node_selector))),
        ("affinity", nearest(&|from| from.affinity.clone()).or_else(|| workflow.affinity.clone())),
        ("tolerations", nearest(&|from| list(&from.tolerations)).or_else(|| list(&workflow.tolerations))),
        ("schedulerName", text(&template.scheduler_name).or_else(|| text(&workflow.scheduler_name))),
        ("priorityClassName", text(&template.priority_class_name).or_else(|| text(&workflow.pod_priority_class_name))),
        ("priority", template.priority.or(workflow.pod_priority).map(Value::from)),
        ("serviceAccountName", text(&template.service_account_name).or_else(|| text(&workflow.service_account_name))),
        ("securityContext", template.security_context.clone().or_else(|| workflow.security_context.clone())),
        ("resources", template.pod_resources.clone().or_else(|| workflow.pod_resources.clone())),
        ("resourceClaims", list(&template.resource_claims).or_else(|| list(&workflow.resource_claims))),
        ("hostAliases", list(&[&workflow.host_aliases[..], &template.host_aliases[..]].concat())),
        ("imagePullSecrets", list(&workflow.image_pull_secrets)),
        ("hostNetwork", workflow.host_network.filter(|on| *on).map(Value::from)),
        ("dnsPolicy", text(&workflow.dns_policy)),
        ("dnsConfig", workflow.dns_config.clone()),
    ];
    for (field, value) in fields {
        if let Some(value) = value.filter(|_| !left_out.contains(&field)) {
            spec.set(field, variables::filled(plan, value)?);
        }
    }
    Ok(())
}

pub(super) fn apply(plan: &Plan, mains: &[Container], spec: &mut Spec) -> Result<(), BuildError> {
    let (template, workflow) = (&plan.template, &plan.workflow.spec);
    inherit(plan, &[], spec)?;
    spec.set("restartPolicy", "Never");

    if template.automount_service_account_token.or(workflow.automount_service_account_token) == Some(false) {
        if volumes::executor_service_account(plan).is_none() {
            return Err(invalid(
                "executor.serviceAccountName must not be empty if automountServiceAccountToken is false",
            ));
        }
        spec.set("automountServiceAccountToken", false);
    }
    let deadline = active_deadline(plan)?;
    let is_debugged = mains.iter().any(|main| DEBUG_PAUSES.iter().any(|pause| main.has_variable(pause)));
    spec.active_deadline_seconds = deadline.filter(|_| !is_debugged);
    Ok(())
}

fn active_deadline(plan: &Plan) -> Result<Option<i64>, BuildError> {
    let own = plan.template.active_deadline_seconds.as_ref().map(|seconds| {
        seconds.to_int().ok_or_else(|| invalid(format!("activeDeadlineSeconds must be a number, and is '{seconds}'")))
    });
    // Kubernetes refuses zero. The run fails the node at the deadline itself.
    let workflow = plan.workflow_deadline.filter(|_| !plan.on_exit).map(|end| seconds_until(plan, end).max(1));
    Ok(own.transpose()?.into_iter().chain(workflow).min())
}

fn seconds_until(plan: &Plan, end: Timestamp) -> i64 {
    end.duration_since(plan.now).as_secs()
}

/// Holds the pod to what is left of the template's `timeout`, whatever a patch has said.
pub(super) fn apply_timeout(plan: &Plan, spec: &mut Spec) -> Result<(), BuildError> {
    let Some(left) = plan.timeout.map(|end| seconds_until(plan, end)) else { return Ok(()) };
    if left <= 1 {
        return Err(invalid(format!("{} exceeded its deadline", plan.node_name)));
    }
    spec.active_deadline_seconds = Some(spec.active_deadline_seconds.map_or(left, |seconds| seconds.min(left)));
    Ok(())
}

/// Keeps a retry off the hosts where it has failed. A host need match only one term, so each term excludes them.
pub(super) fn avoid_failed_hosts(plan: &Plan, spec: &mut Spec) -> Result<(), BuildError> {
    let label = plan.workflow.settings.retry_host_label.as_deref().unwrap_or(DEFAULT_HOST_LABEL);
    let hosts: Vec<&str> = plan.avoided_hosts.iter().map(String::as_str).filter(|host| !host.is_empty()).collect();
    if label.is_empty() || hosts.is_empty() {
        return Ok(());
    }
    let affinity = spec.rest.entry("affinity").or_insert(Value::Null);
    exclude(affinity, label, &hosts).ok_or_else(|| invalid("invalid affinity: cannot add the hosts to avoid"))
}

fn exclude(affinity: &mut Value, label: &str, hosts: &[&str]) -> Option<()> {
    let required = ["nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = list_at(affinity, &required, "nodeSelectorTerms")?;
    if terms.is_empty() {
        terms.push(Value::Null);
    }
    for term in terms {
        let rules = list_at(term, &[], "matchExpressions")?;
        let position = rules.iter().position(|rule| rule["key"] == label && rule["operator"] == "NotIn");
        let position = position.unwrap_or_else(|| {
            rules.push(json!({"key": label, "operator": "NotIn"}));
            rules.len() - 1
        });
        let values = list_at(&mut rules[position], &[], "values")?;
        for &host in hosts {
            if !values.iter().any(|value| value == host) {
                values.push(host.into());
            }
        }
    }
    Some(())
}
