//! What the keys of Argo's ConfigMap mean, and which component needs which.

mod alarm;
mod availability;
mod follow;
mod own;
mod reading;
mod spelling;

use argosy_core::config::Config;
use argosy_core::config::ignored::{self, Weight};
use argosy_core::{Dict, Object, Wire, go_types, sql};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::follow::{Feed, follow};
pub use self::reading::{Fault, Format, Reader, Reading};
use crate::{Component, parse_duration};

/// They say which objects are this install's.
const KEYS_OF_ALL: &[&str] = &["instanceID", "namespace"];
const CRON_KEYS: &[&str] = &["workflowDefaults"];
const WEBHOOK_KEYS: &[&str] = &["workflowDefaults", "workflowRestrictions"];
/// The last four shape the pods of artifact GC.
const GC_KEYS: &[&str] = &[
    "retentionPolicy",
    "podGCGracePeriodSeconds",
    "persistence",
    "executor",
    "artifactDrivers",
    "images",
    "kubeConfig",
];
/// The workflow-controller needs every other key that is known.
const NOT_WORKFLOW_KEYS: &[&str] = &["retentionPolicy", "metricsConfig", "telemetryConfig"];

/// Keys that stay JSON here, with their types in Argo. They are copied into pods and statuses.
const GO_TYPES: &[(&str, &str)] = &[
    ("executor", "Container"),
    ("mainContainer", "Container"),
    ("artifactRepository", "ArtifactRepository"),
    ("workflowDefaults", "Workflow"),
];

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("the key \"config\" must be the only one, or absent")]
    ConfigNotAlone,
    #[error("{key}: {problem}")]
    Invalid { key: String, problem: String },
}

/// The settings in the `data` of Argo's ConfigMap, if every key is valid.
pub fn parse_config(data: &Dict<String>) -> Result<Config, SettingsError> {
    Reading::of(data).into_result()
}

impl Format for Config {
    const IS_OPTIONAL: bool = false;
    /// Only Argo Server reads them.
    const FOREIGN_KEYS: &'static [&'static str] = &["links", "columns", "navColor", "sso"];

    fn of(mut fields: Object) -> Result<(Self, Vec<String>), SettingsError> {
        let unknown = spelling::respell(&mut fields);
        fields.retain(|_, value| !value.is_null());
        for key in ["instanceID", "namespace", "initialDelay", "podGCDeleteDelayDuration"] {
            if let Some(value) = fields.get_mut(key).filter(|value| value.is_number() || value.is_boolean()) {
                *value = value.to_string().into();
            }
        }
        check_go_types(&fields)?;
        let config: Config = typed(fields)?;
        check(&config)?;
        let weighty = ignored::in_config(&config).into_iter().filter(|setting| setting.weight > Weight::Note);
        let mut warnings: Vec<_> = weighty.map(|setting| setting.to_string()).collect();
        warnings.extend(unknown.iter().map(|path| format!("the setting {path} is unknown, and ignored")));
        let temporality = config.metrics_config.as_ref().and_then(|metrics| metrics.temporality.get());
        if temporality.is_some_and(|name| !matches!(name.to_ascii_lowercase().as_str(), "cumulative" | "delta")) {
            let warning = "metricsConfig.temporality is neither Cumulative nor Delta, and is taken as Cumulative";
            warnings.push(warning.into());
        }
        Ok((config, warnings))
    }

    fn is_needed(key: Option<&str>, reader: Reader) -> bool {
        let Some(key) = key else { return true };
        let is_among = |keys: &[&str]| keys.iter().any(|known| known.eq_ignore_ascii_case(key));
        match reader {
            Reader::Metrics => is_among(&["metricsConfig"]),
            Reader::Component(_) if is_among(KEYS_OF_ALL) => true,
            Reader::Component(Component::Cron) => is_among(CRON_KEYS),
            Reader::Component(Component::Webhook) => is_among(WEBHOOK_KEYS),
            Reader::Component(Component::Gc) => is_among(GC_KEYS),
            Reader::Component(Component::Workflow) => {
                !is_among(NOT_WORKFLOW_KEYS) && Self::known_keys().iter().any(|known| known.eq_ignore_ascii_case(key))
            }
        }
    }

    /// The Lease, the watches and the listening sockets were chosen by these keys.
    fn keep_fixed(&mut self, running: &Self) {
        for (key, new, old) in [
            ("instanceID", &mut self.instance_id, &running.instance_id),
            ("namespace", &mut self.namespace, &running.namespace),
        ] {
            if new.as_str() != old.as_str() {
                tracing::warn!(key, "this setting changes only at a restart");
                new.clone_from(old);
            }
        }
        if self.metrics_config != running.metrics_config {
            tracing::warn!(key = "metricsConfig", "the metrics server changes only at a restart");
        }
    }
}

fn typed<T: DeserializeOwned>(fields: Object) -> Result<T, SettingsError> {
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| invalid(&error.path().to_string(), error.inner()))
}

fn check_go_types(fields: &Object) -> Result<(), SettingsError> {
    for (key, go_type) in GO_TYPES {
        let Some(value) = fields.get(*key) else { continue };
        let json = serde_json::value::to_raw_value(value).map_err(|error| invalid(key, error))?;
        if let Some(mismatch) = go_types::mismatches(go_type, key, &json).first() {
            return Err(invalid(&mismatch.path, &mismatch.problem));
        }
    }
    Ok(())
}

fn check(config: &Config) -> Result<(), SettingsError> {
    if let Some(delay) = config.initial_delay.get() {
        parse_duration(delay).map_err(|problem| invalid("initialDelay", problem))?;
    }
    if let Some(delay) = config.pod_gc_delete_delay_duration.get() {
        parse_duration(delay).map_err(|problem| invalid("podGCDeleteDelayDuration", problem))?;
    }
    if let Some(key) = config.retention_policy.iter().flat_map(|policy| policy.unknown.keys()).next() {
        let problem = "it must be completed, failed or errored, since a count that is left out deletes every workflow";
        return Err(invalid(&format!("retentionPolicy.{key}"), problem));
    }
    if config.resource_rate_limit.as_ref().and_then(|rate| rate.limit).is_some_and(|limit| limit <= 0.0) {
        return Err(invalid("resourceRateLimit.limit", "it must be above 0, or no pod could start"));
    }
    let referencing = config.workflow_restrictions.as_ref().and_then(|rules| rules.template_referencing.get());
    if referencing.is_some_and(|mode| !matches!(mode, "Strict" | "Secure")) {
        return Err(invalid("workflowRestrictions.templateReferencing", "it must be Strict or Secure"));
    }
    let below = |setting: &str, bad: sql::BadSetting| invalid(&format!("{setting}.{}", bad.key), bad.problem);
    config.persistence.iter().try_for_each(sql::check_persistence).map_err(|bad| below("persistence", bad))?;
    config.synchronization.iter().try_for_each(sql::check_synchronization).map_err(|bad| below("synchronization", bad))
}

pub(crate) fn invalid(key: &str, problem: impl ToString) -> SettingsError {
    SettingsError::Invalid { key: key.to_owned(), problem: problem.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Parsed {
        config: Config,
        warnings: Vec<String>,
    }

    fn read(data: &[(&str, &str)]) -> Result<Parsed, String> {
        let data = data.iter().map(|(key, text)| ((*key).to_owned(), (*text).to_owned())).collect();
        let reading = Reading::<Config>::of(&data);
        let warnings = reading.warnings.clone();
        Ok(Parsed { config: reading.into_result().map_err(|error| error.to_string())?, warnings })
    }

    #[test]
    fn both_forms_give_the_same_settings() {
        let whole = read(&[("config", "instanceID: 7\nparallelism: 3\nnodeEvents:\n  enabled: false\n")]).unwrap();
        let split =
            read(&[("instanceID", "7"), ("parallelism", "3"), ("nodeEvents", "enabled: false\n"), ("images", "")]);
        assert_eq!(whole.config, split.unwrap().config);
        assert!(whole.config.instance_id == "7" && !whole.config.sends_node_events() && whole.warnings.is_empty());
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (key, text, place) in [
            ("nodeEvents", "enabled: [1]", "nodeEvents.enabled: "),
            ("executor", "{a: ", "executor: "),
            ("executor", "resources: {limits: {memory: 1GB}}", "executor.resources.limits.memory: "),
            ("mainContainer", "env: {A: b}", "mainContainer.env: "),
            ("artifactRepository", "s3: {insecure: 'true'}", "artifactRepository.s3.insecure: "),
            (
                "workflowDefaults",
                "spec: {ttlStrategy: {secondsAfterSuccess: 1d}}",
                "workflowDefaults.spec.ttlStrategy.",
            ),
            ("config", "parallelism: many", "parallelism: "),
            ("retentionPolicy", "failed: -1", "retentionPolicy.failed: "),
            ("retentionPolicy", "succeeded: 100", "retentionPolicy.succeeded: "),
            ("podGCDeleteDelayDuration", "soon", "podGCDeleteDelayDuration: "),
            ("initialDelay", "soon", "initialDelay: "),
            ("metricsConfig", "metricsTTL: soon", "metricsConfig.metricsTTL: "),
            ("metricsConfig", "modifiers: {gauge: {disabled: 3}}", "metricsConfig.modifiers.gauge.disabled: "),
            ("persistence", "archive: true", "persistence.postgresql: "),
            ("persistence", "archiveTTL: a week", "persistence.archiveTTL: "),
            ("synchronization", "mysql: {host: db}", "synchronization.mysql.userNameSecret: "),
            ("resourceRateLimit", "limit: 0", "resourceRateLimit.limit: "),
            ("workflowRestrictions", "templateReferencing: strict", "workflowRestrictions.templateReferencing: "),
        ] {
            let error = read(&[(key, text)]).err().unwrap();
            assert!(error.starts_with(place), "{error}");
        }
        assert!(read(&[("config", ""), ("parallelism", "1")]).err().unwrap().contains("only one"));
    }

    #[test]
    fn keys_without_effect_are_warned_of_except_the_servers() {
        let warnings =
            read(&[("telemetryConfig", "port: 1"), ("paralelism", "1"), ("sso", "issuer: x")]).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [first, second] if first.contains("telemetryConfig") && second.contains("paralelism"))
        );
        assert_eq!(read(&[("metricsConfig", "temporality: LowMemory")]).unwrap().warnings.len(), 1);
    }

    #[test]
    fn a_key_at_any_depth_is_read_in_any_case_or_named() {
        let metrics = "metricsTtl: 1d\nmodifiers: {Gauge: {Disabled: true, buckets: []}}";
        let written = [("metricsConfig", metrics), ("nodeEvents", "Enabled: false\nasPod: true")];
        let Parsed { config, warnings } = read(&written).unwrap();
        let metrics = config.metrics_config.as_ref().unwrap();
        assert_eq!(metrics.metrics_ttl.unwrap().0.as_secs(), 86_400);
        assert!(metrics.modifiers["Gauge"].disabled == Some(true) && !config.sends_node_events());
        let unknown = ["metricsConfig.modifiers.Gauge.buckets", "nodeEvents.asPod"];
        assert_eq!(warnings, unknown.map(|path| format!("the setting {path} is unknown, and ignored")));
    }

    #[test]
    fn the_keys_that_decide_what_is_deleted_are_read_in_any_case() {
        let written = [("instanceId", "7"), ("RetentionPolicy", "Completed: 9"), ("persistence", "clustername: east")];
        let Parsed { config, warnings } = read(&written).unwrap();
        assert_eq!((config.instance_id.as_str(), config.retention_policy.unwrap().completed), ("7", Some(9)));
        assert_eq!((config.persistence.unwrap().cluster(), warnings.len()), ("east", 0));
    }
}
