//! Finds the mistakes in `availability` that would otherwise fail every pod, or be dropped by the API server unseen.

use argosy_core::config::{Availability, AvailabilityNames};
use k8s_openapi::api::core::v1::{Affinity, TopologySpreadConstraint};
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{SettingsError, invalid};

const ANY_NAMES: AvailabilityNames<'_> = AvailabilityNames { workflow: "a", namespace: "a", uid: "a", template: "a" };
const SELECTOR_OPERATORS: &[&str] = &["In", "NotIn", "Exists", "DoesNotExist"];
const NODE_OPERATORS: &[&str] = &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub(super) fn check(settings: &Availability) -> Result<(), SettingsError> {
    for (key, part) in [("workflowPods", &settings.workflow_pods), ("daemonPods", &settings.daemon_pods)] {
        let key = |field: &str| format!("availability.{key}.{field}");
        check_as::<Affinity>(&key("affinity"), part.affinity.as_ref())?;
        let spread = part.topology_spread_constraints.as_ref();
        check_as::<Vec<TopologySpreadConstraint>>(&key("topologySpreadConstraints"), spread)?;
        check_as::<PodDisruptionBudgetSpec>(&key("podDisruptionBudget"), part.pod_disruption_budget.as_ref())?;

        let Some(budget) = part.pod_disruption_budget.as_ref().filter(|budget| **budget != json!({})) else { continue };
        // Kubernetes works the other forms out from the owner's replicas, and a workflow has none.
        if !budget["maxUnavailable"].is_null() {
            let problem = "Kubernetes cannot apply it to a workflow's pods; use minAvailable";
            return Err(invalid(&key("podDisruptionBudget.maxUnavailable"), problem));
        } else if !budget["minAvailable"].is_u64() {
            return Err(invalid(&key("podDisruptionBudget.minAvailable"), "it must be a whole number of pods"));
        }
    }
    Ok(())
}

fn check_as<T: DeserializeOwned + Serialize>(key: &str, given: Option<&Value>) -> Result<(), SettingsError> {
    let Some(given) = given else { return Ok(()) };
    let typed: T = serde_path_to_error::deserialize(given).map_err(|error| {
        let path = error.path().to_string();
        let dot = if path.starts_with('[') { "" } else { "." };
        invalid(format!("{key}{dot}{path}").trim_end_matches('.'), error.inner())
    })?;
    compare(key, given, &json!(typed))
}

/// `read` is `given` after a trip through its type, which drops unknown fields and adds the required ones.
fn compare(key: &str, given: &Value, read: &Value) -> Result<(), SettingsError> {
    match given {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                let key = format!("{key}.{name}");
                if name.contains("{{") {
                    return Err(invalid(&key, "a key cannot have a tag"));
                }
                compare(&key, field, read.get(name).ok_or_else(|| invalid(&key, "unknown field"))?)?;
                if let Some(problem) = out_of_range(&key, name, field, given) {
                    return Err(invalid(&key, problem));
                }
            }
            let missing = read.as_object().into_iter().flatten().find(|(name, _)| given[*name].is_null());
            missing.map_or(Ok(()), |(name, _)| Err(invalid(&format!("{key}.{name}"), "it is required")))
        }
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(at, item)| compare(&format!("{key}[{at}]"), item, &read[at]))
        }
        Value::String(text) => ANY_NAMES.fill(text).map(drop).map_err(|problem| invalid(key, problem)),
        _ => Ok(()),
    }
}

fn out_of_range(key: &str, name: &str, value: &Value, holder: &Value) -> Option<String> {
    let one_of = |words: &[&str]| {
        (!words.iter().any(|word| value == word)).then(|| format!("it must be one of {}", words.join(", ")))
    };
    let has_values = holder["values"].as_array().is_some_and(|values| !values.is_empty());
    match name {
        // These names are the user's.
        _ if key.contains(".matchLabels.") => None,
        "operator" => {
            one_of(if key.contains(".nodeAffinity.") { NODE_OPERATORS } else { SELECTOR_OPERATORS }).or_else(|| {
                let takes_values = value != "Exists" && value != "DoesNotExist";
                (takes_values != has_values)
                    .then(|| if takes_values { "it needs values" } else { "it takes no values" }.into())
            })
        }
        "whenUnsatisfiable" => one_of(&["DoNotSchedule", "ScheduleAnyway"]),
        "nodeAffinityPolicy" | "nodeTaintsPolicy" => one_of(&["Honor", "Ignore"]),
        "unhealthyPodEvictionPolicy" => one_of(&["IfHealthyBudget", "AlwaysAllow"]),
        "weight" if !(1..=100).contains(&value.as_i64()?) => Some("it must be from 1 to 100".into()),
        "maxSkew" | "minDomains" if value.as_i64()? < 1 => Some("it must be at least 1".into()),
        "topologyKey" | "key" if value == "" => Some("it must not be empty".into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use argosy_core::yaml;

    use super::*;

    fn verdict(part: &str) -> Result<(), String> {
        let settings = serde_json::from_value(yaml::parse(&format!("daemonPods: {{{part}}}")).unwrap()).unwrap();
        check(&settings).map_err(|error| error.to_string())
    }

    fn spread(fields: &str) -> String {
        format!("topologySpreadConstraints: [{{topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, {fields}}}]")
    }

    #[test]
    fn sound_and_empty_settings_pass() {
        let term = "{weight: 1, preference: {matchExpressions: [{key: a, operator: Gt, values: ['1']}]}}";
        for part in [
            "affinity: {}, topologySpreadConstraints: [], podDisruptionBudget: {}",
            "podDisruptionBudget: {minAvailable: 0, selector: {matchLabels: {operator: 'x-{{ template.name }}'}}}",
            &spread("maxSkew: 1, minDomains: null"),
            &format!("affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}"),
        ] {
            assert_eq!(verdict(part), Ok(()), "{part}");
        }
    }

    #[test]
    fn a_mistake_is_reported_with_its_key() {
        let selected = |selector: &str| format!("podDisruptionBudget: {{minAvailable: 1, selector: {{{selector}}}}}");
        for (part, start) in [
            ("affinity: 7", "affinity: invalid type"),
            ("affinity: {podAntiAfinity: {}}", "affinity.podAntiAfinity: unknown field"),
            (&spread("maxSkew: one"), "topologySpreadConstraints[0].maxSkew: invalid type"),
            (&spread("maxSkew: 0"), "topologySpreadConstraints[0].maxSkew: it must be at least 1"),
            (&spread("minDomains: 1"), "topologySpreadConstraints[0].maxSkew: it is required"),
            ("podDisruptionBudget: {maxUnavailable: 1}", "podDisruptionBudget.maxUnavailable: Kubernetes cannot"),
            ("podDisruptionBudget: {minAvailable: 50%}", "podDisruptionBudget.minAvailable: it must be a whole"),
            (&selected("matchLabels: {a: '{{pod.name}}'}"), "podDisruptionBudget.selector.matchLabels.a: the tag"),
            (&selected("matchLabels: {a: '{{workflow'}"), "podDisruptionBudget.selector.matchLabels.a: a tag is not"),
            (
                &selected("matchExpressions: [{key: a, operator: In}]"),
                "podDisruptionBudget.selector.matchExpressions[0].operator: it needs values",
            ),
        ] {
            let error = verdict(part).unwrap_err();
            assert!(error.starts_with(&format!("availability.daemonPods.{start}")), "{error}");
        }
    }
}
