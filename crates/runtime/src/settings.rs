//! Reads Argo's ConfigMap, and follows it as it changes.

mod availability;
pub(crate) mod own;

use std::sync::Arc;

use argosy_core::config::{Config, Persistence, RetentionPolicy};
use argosy_core::{Dict, Object, Wire, sql, yaml};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use crate::{ApiError, Call, Change, Client, Resource, Watch, parse_duration};

/// Keys that only Argo Server reads.
const SERVER_KEYS: &[&str] = &["links", "columns", "navColor", "sso"];

/// Keys that are accepted and not acted on, with what follows from that.
const UNHONOURED_KEYS: &[(&str, &str)] = &[("telemetryConfig", "all metrics are served as metricsConfig says")];

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    Read(#[from] ApiError),
    #[error("the key \"config\" must be the only one, or absent")]
    ConfigNotAlone,
    #[error("{key}: {problem}")]
    Invalid { key: String, problem: String },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    data: Dict<String>,
}

/// Reads the settings, and keeps them current from then on. A bad change is reported, and the last good one stays.
pub(crate) async fn follow(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<watch::Receiver<Arc<Config>>, SettingsError> {
    let found: Option<ConfigMap> = client.read(&Call::get(Resource::CONFIG_MAPS, namespace, name)).await?;
    if found.is_none() {
        tracing::warn!(namespace, configmap = name, "the ConfigMap does not exist, so every setting has its default");
    }
    let mut data = found.unwrap_or_default().data;
    let (sender, receiver) = watch::channel(Arc::new(parse(&data).map(report)?));

    let changes = changes(namespace, name);
    let name = name.to_owned();
    tokio::spawn(changes.run(client.clone(), move |change| {
        let Change::Applied(object) = change else { return };
        let Ok(changed) = serde_json::from_slice::<ConfigMap>(&object.body) else { return };
        if *changed.data == *data {
            return;
        }
        data = changed.data;
        match parse(&data).map(report) {
            Ok(config) => {
                sender.send_modify(|current| *current = Arc::new(keep_fixed(config, current)));
                tracing::info!(configmap = name, "reloaded the settings");
            }
            Err(error) => tracing::error!(configmap = name, %error, "keeping the last good settings"),
        }
    }));
    Ok(receiver)
}

fn changes(namespace: &str, name: &str) -> Watch {
    Watch::new(Resource::CONFIG_MAPS, namespace).fields(format!("metadata.name={name}"))
}

struct Parsed {
    config: Config,
    warnings: Vec<String>,
}

/// The settings in the `data` of Argo's ConfigMap, and the warnings that a controller would log for them.
pub fn parse_config(data: &Dict<String>) -> Result<(Config, Vec<String>), SettingsError> {
    parse(data).map(|parsed| (parsed.config, parsed.warnings))
}

fn report(parsed: Parsed) -> Config {
    for warning in parsed.warnings {
        tracing::warn!("{warning}");
    }
    parsed.config
}

/// The Lease, the watches and the listening sockets were chosen by these keys.
fn keep_fixed(mut config: Config, current: &Config) -> Config {
    for (key, new, old) in [
        ("instanceID", &mut config.instance_id, &current.instance_id),
        ("namespace", &mut config.namespace, &current.namespace),
    ] {
        if new.as_str() != old.as_str() {
            tracing::warn!(key, "this setting changes only at a restart");
            new.clone_from(old);
        }
    }
    if config.metrics_config != current.metrics_config {
        tracing::warn!(key = "metricsConfig", "the metrics server changes only at a restart");
    }
    config
}

fn parse(data: &Dict<String>) -> Result<Parsed, SettingsError> {
    let mut fields = fields(data)?;
    respell::<Config>(Some(&mut fields));
    respell::<Persistence>(fields.get_mut("persistence").and_then(Value::as_object_mut));
    respell::<RetentionPolicy>(fields.get_mut("retentionPolicy").and_then(Value::as_object_mut));
    fields.retain(|key, value| !value.is_null() && !SERVER_KEYS.contains(&key.as_str()));
    for key in ["instanceID", "namespace", "initialDelay", "podGCDeleteDelayDuration"] {
        if let Some(value) = fields.get_mut(key).filter(|value| value.is_number() || value.is_boolean()) {
            *value = value.to_string().into();
        }
    }
    let mut warnings: Vec<_> = UNHONOURED_KEYS
        .iter()
        .filter(|(key, _)| fields.contains_key(*key))
        .map(|(key, effect)| format!("the setting {key} is not supported yet: {effect}"))
        .collect();
    let config: Config = typed(fields)?;
    check(&config)?;
    warnings.extend(config.unknown.keys().map(|key| format!("the setting {key} is unknown, and ignored")));
    let persistence = config.persistence.iter().map(|settings| ("persistence", &settings.unknown, settings.database()));
    let locks =
        config.synchronization.iter().map(|settings| ("synchronization", &settings.unknown, settings.database()));
    for (setting, unknown, database) in persistence.chain(locks) {
        let keys = unknown.keys().chain(database.iter().flat_map(|database| database.server.unknown.keys()));
        warnings.extend(keys.map(|key| format!("the setting {key} under {setting} is unknown, and ignored")));
    }
    Ok(Parsed { config, warnings })
}

fn typed<T: DeserializeOwned>(fields: Object) -> Result<T, SettingsError> {
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| invalid(&error.path().to_string(), error.inner()))
}

/// The ConfigMap holds either one document under `config`, or one for each field.
fn fields(data: &Dict<String>) -> Result<Object, SettingsError> {
    let document = |key: &str, text: &str| yaml::parse(text).map_err(|error| invalid(key, error));
    match data.get("config") {
        Some(_) if data.len() > 1 => Err(SettingsError::ConfigNotAlone),
        Some(text) => match document("config", text)? {
            Value::Object(fields) => Ok(fields),
            Value::Null => Ok(Object::new()),
            _ => Err(invalid("config", "expected a map of settings")),
        },
        None => data
            .iter()
            .filter(|(key, _)| !SERVER_KEYS.contains(&key.as_str()))
            .map(|(key, text)| Ok((key.clone(), document(key, text)?)))
            .collect(),
    }
}

/// Argo matches keys whatever their case. To miss an `instanceID` or a `clusterName` would be to delete what is another's.
fn respell<T: Wire>(fields: Option<&mut Object>) {
    let Some(fields) = fields else { return };
    for known in T::known_keys() {
        let written = fields.keys().find(|key| key.eq_ignore_ascii_case(&known)).cloned();
        if let Some(value) = written.filter(|_| !fields.contains_key(&known)).and_then(|key| fields.remove(&key)) {
            fields.insert(known, value);
        }
    }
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

    fn read(data: &[(&str, &str)]) -> Result<Parsed, String> {
        let data = data.iter().map(|(key, text)| ((*key).to_owned(), (*text).to_owned())).collect();
        parse(&data).map_err(|error| error.to_string())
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
            ("config", "parallelism: many", "parallelism: "),
            ("retentionPolicy", "failed: -1", "retentionPolicy.failed: "),
            ("retentionPolicy", "succeeded: 100", "retentionPolicy.succeeded: "),
            ("podGCDeleteDelayDuration", "soon", "podGCDeleteDelayDuration: "),
            ("initialDelay", "soon", "initialDelay: "),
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
    }

    #[test]
    fn the_keys_that_decide_what_is_deleted_are_read_in_any_case() {
        let written = [("instanceId", "7"), ("RetentionPolicy", "Completed: 9"), ("persistence", "clustername: east")];
        let Parsed { config, warnings } = read(&written).unwrap();
        assert_eq!((config.instance_id.as_str(), config.retention_policy.unwrap().completed), ("7", Some(9)));
        assert_eq!((config.persistence.unwrap().cluster(), warnings.len()), ("east", 0));
    }

    #[test]
    fn a_reload_keeps_the_instance_id() {
        let before = read(&[("instanceID", "blue")]).unwrap().config;
        let after = keep_fixed(read(&[("instanceID", "green"), ("parallelism", "2")]).unwrap().config, &before);
        assert_eq!((after.instance_id.as_str(), after.parallelism), ("blue", Some(2)));
    }
}
