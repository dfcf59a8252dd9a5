//! Whether a template asks for a worker pool, and what in a template rules one out.

use argosy_core::keys::annotation;
use argosy_core::layout::path;
use argosy_core::{Object, Template, TemplateKind, WorkerPool, yaml};
use serde_json::Value;

const MAX_NAME: usize = 35;
/// The most workers that a pool may be given.
const MAX_REPLICAS: i64 = 1000;
/// These act on a container as a whole, and a worker's outlives its steps.
const CONTAINER_FIELDS: [&str; 10] = [
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "restartPolicy",
    "restartPolicyRules",
    "stdin",
    "tty",
    "terminationMessagePath",
    "volumeDevices",
];

/// The annotation's values that are no names.
const ON: [&str; 4] = ["true", "yes", "on", "1"];
const OFF: [&str; 7] = ["false", "no", "off", "0", "null", "none", ""];

fn is_one_of(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn annotation_of(template: &Template) -> Option<&str> {
    template.metadata.as_ref()?.annotations.text(annotation::WORKER_POOL).map(str::trim)
}

/// The annotation overrides the field, so that a template can opt out of an inherited pool.
pub fn is_requested(template: &Template) -> bool {
    annotation_of(template).map_or(template.pool.is_some(), |text| !is_one_of(&OFF, text))
}

/// The settings of a template that [is_requested]. An error names the one that is wrong.
pub fn settings(template: &Template) -> Result<WorkerPool, String> {
    let pool = match annotation_of(template).filter(|text| !is_one_of(&ON, text)) {
        None => template.pool.as_deref().cloned().unwrap_or_default(),
        Some(text) if text.contains([':', '{']) => {
            let fields = yaml::parse_embedded(text).map_err(|error| error.to_string())?;
            serde_path_to_error::deserialize(fields)
                .map_err(|error| error.to_string().replace("i64", "a whole number"))?
        }
        Some(name) => WorkerPool { name: name.into(), ..WorkerPool::default() },
    };
    if let Some(field) = pool.unknown.keys().next() {
        return Err(format!("{field} is not one of name, initialReplicas, maxReplicas and retentionSeconds"));
    }
    let is_allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    let name = pool.name.as_str();
    if name.len() > MAX_NAME || !name.chars().all(is_allowed) || name.trim_matches('-') != name {
        return Err(format!("name '{name}' must be a DNS label of at most {MAX_NAME} characters"));
    }
    for (field, count) in [("initialReplicas", pool.initial_replicas), ("maxReplicas", pool.max_replicas)] {
        if count.is_some_and(|count| !(1..=MAX_REPLICAS).contains(&count)) {
            return Err(format!("{field} must be between 1 and {MAX_REPLICAS}"));
        }
    }
    if pool.initial_replicas.zip(pool.max_replicas).is_some_and(|(initial, most)| initial > most) {
        return Err("initialReplicas must not be more than maxReplicas".to_owned());
    }
    if pool.retention_seconds.is_some_and(|seconds| seconds < 0) {
        return Err("retentionSeconds must not be negative".to_owned());
    }
    Ok(pool)
}

/// Why the template cannot run on a worker, as far as it shows without its patches.
pub fn obstacle(template: &Template) -> Option<String> {
    if !matches!(template.kind(), Some(TemplateKind::Container | TemplateKind::Script)) {
        return Some("it is not a container or script template".to_owned());
    }
    let own = [
        ("daemon", template.daemon == Some(true)),
        ("sidecars", !template.sidecars.is_empty()),
        ("initContainers", !template.init_containers.is_empty()),
    ];
    let found = own.into_iter().find(|(_, is_set)| *is_set).map(|(field, _)| format!("it has {field}"));
    found.or_else(|| container_obstacle(template.container.as_ref().or(template.script.as_ref())?))
}

/// The same for the fields of a main container.
pub fn container_obstacle(fields: &Object) -> Option<String> {
    let is_set = |value: &Value| match value {
        Value::Array(items) => !items.is_empty(),
        value => !value.is_null() && *value != false && *value != "" && *value != path::TERMINATION_LOG,
    };
    let at = |field: &str| fields.get(field).unwrap_or(&Value::Null);
    let context = at("securityContext");
    let field = match CONTAINER_FIELDS.into_iter().find(|field| is_set(at(field))) {
        Some(field) => field,
        None if at("terminationMessagePolicy") == "FallbackToLogsOnError" => "terminationMessagePolicy",
        // Such a step could change what a worker cannot see or undo, such as its mounts.
        None if is_set(&context["privileged"]) => "securityContext.privileged",
        None if is_set(&context["capabilities"]["add"]) => "securityContext.capabilities.add",
        None => return None,
    };
    Some(format!("its container has {field}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn annotated(text: &str) -> Template {
        let fields = json!({"pool": {"name": "field"}, "metadata": {"annotations": {annotation::WORKER_POOL: text}}});
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn the_annotation_is_a_switch_a_name_or_the_fields() {
        assert!(["false", "False", "off", "no", ""].iter().all(|text| !is_requested(&annotated(text))));
        assert_eq!(settings(&annotated("True")).unwrap().name, "field");
        assert_eq!(settings(&annotated(" fast\n")).unwrap().name, "fast");
        for text in
            ["{name: fast, maxReplicas: 3}", "name: fast\r\nmaxReplicas: 3\r\n", r#"{"name":"fast","maxReplicas":3}"#]
        {
            let pool = settings(&annotated(text)).unwrap();
            assert_eq!((pool.name.as_str(), pool.max_replicas), ("fast", Some(3)), "{text}");
        }
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (text, named) in [
            ("Fast", "name 'Fast'"),
            ("{replicas: 2}", "replicas is not one of"),
            ("{maxReplicas: 0}", "maxReplicas must be"),
            ("{maxReplicas: many}", "maxReplicas"),
            ("{initialReplicas: 3, maxReplicas: 2}", "must not be more"),
            ("{retentionSeconds: -1}", "retentionSeconds"),
        ] {
            let error = settings(&annotated(text)).unwrap_err();
            assert!(error.contains(named), "{text}: {error}");
        }
    }

    #[test]
    fn what_outlives_a_step_rules_out_a_pool() {
        let of = |fields| obstacle(&serde_json::from_value(fields).unwrap());
        assert_eq!(of(json!({"script": {"tty": false, "securityContext": {"capabilities": {"drop": ["ALL"]}}}})), None);
        assert_eq!(of(json!({"container": {}, "daemon": true})).unwrap(), "it has daemon");
        assert_eq!(of(json!({"container": {"lifecycle": {}}})).unwrap(), "its container has lifecycle");
        assert!(of(json!({"container": {"securityContext": {"privileged": true}}})).unwrap().contains("privileged"));
        assert!(of(json!({"suspend": {}})).unwrap().contains("not a container"));
    }
}
