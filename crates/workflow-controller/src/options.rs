//! The controller's own flags and environment.

use std::time::Duration;

use argosy_core::config::{Config, Persistence};
use argosy_core::layout::env;
use argosy_core::names::PodNames;
use argosy_core::{Wire, WorkflowSpec};
use argosy_engine::{Packing, Seed, Settings, StatusRoom, Zone};
use argosy_runtime::nodes::Policy;
use argosy_runtime::{CommonFlags, FlagError, env_text, is_false, local_zone, parse_duration};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

const OVERRIDES: &str = "WORKFLOW_USER_OVERRIDE_ALLOWLIST";

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub struct Flags {
    /// Run the executor plugins that ConfigMaps declare
    #[arg(long, env = "ARGO_EXECUTOR_PLUGINS", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub executor_plugins: bool,
    /// Run the executor plugins that workflows declare
    #[arg(long, env = "ARGO_WORKFLOW_LEVEL_EXECUTOR_PLUGINS", action = ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_value = "false", default_missing_value = "true",
        value_parser = BoolishValueParser::new())]
    pub workflow_level_executor_plugins: bool,
    /// Serve the namespaces whose label argosy.io/pool has this value [default: default]
    #[arg(long, env = "ARGOSY_POOL", value_name = "NAME", value_parser = pool_name)]
    pub pool: Option<String>,
}

/// What is fixed for the life of the process.
#[derive(Clone, Debug)]
pub struct Options {
    common: CommonFlags,
    /// Without the ConfigMap's part.
    settings: Settings,
    allowed_overrides: Vec<String>,
    pub nodes: Policy,
    /// The bytes that the process may take.
    pub memory_limit: Option<usize>,
    pub(crate) estimates_durations: bool,
    pub(crate) stalled_after: Duration,
}

impl Options {
    /// Reads the environment too.
    pub fn new(flags: Flags, common: &CommonFlags) -> Result<Self, FlagError> {
        let is = |name, value| env_text(name).as_deref() == Some(value);
        let settings = Settings {
            executor_image_pull_policy: common.executor_image_pull_policy.clone().unwrap_or_default(),
            log_level: common.loglevel.as_str().to_owned(),
            log_format: common.log_format.as_str().to_owned(),
            pod_names: variable("POD_NAMES", "v1 or v2", PodNames::parse)?.unwrap_or_default(),
            executor_plugins: flags.executor_plugins,
            workflow_level_executor_plugins: flags.workflow_level_executor_plugins,
            unlimited_recursion: is("DISABLE_MAX_RECURSION", "true"),
            artifact_gc_disabled: env_text(argosy_core::artifact_gc::SWITCH).as_deref().is_some_and(is_false),
            retry_host_label: env_text("RETRY_HOST_NAME_LABEL_KEY"),
            progress_variables: [env::PROGRESS_PATCH_TICK, env::PROGRESS_FILE_TICK]
                .into_iter()
                .filter_map(|name| Some((name, env_text(name)?)))
                .collect(),
            transient_error_pattern: env_text("TRANSIENT_ERROR_PATTERN"),
            zone: Zone(local_zone()?),
            packing: Packing::WHEN_LARGE,
            ..Settings::default()
        };
        Ok(Self {
            common: common.clone(),
            settings,
            allowed_overrides: spec_fields(&env_text(OVERRIDES).unwrap_or_default())?,
            nodes: Policy::from_env()?,
            memory_limit: variable("ARGOSY_MEMORY_LIMIT", "a number of bytes", |text| text.parse().ok())?
                .or_else(crate::memory::container_limit)
                .filter(|&bytes| bytes > 0),
            estimates_durations: !is("SKIP_WORKFLOW_DURATION_ESTIMATION", "true"),
            stalled_after: variable("ARGOSY_STALLED_AFTER", "a duration such as 5m", |text| parse_duration(text).ok())?
                .unwrap_or(Duration::from_secs(300)),
        })
    }

    pub(crate) fn config_map(&self) -> &str {
        &self.common.configmap
    }

    pub(crate) fn set_random_key(&mut self, key: Seed) {
        self.settings.random_key = key;
    }

    /// Joins the ConfigMap's settings to ours.
    pub(crate) fn settings(&self, config: &Config, namespace: &str) -> Settings {
        let mut settings =
            Settings { config: config.clone(), namespace: namespace.to_owned(), ..self.settings.clone() };
        settings.executor_image = self.common.executor_image(config).to_owned();
        let room = StatusRoom { bytes: self.nodes.max_size, compression: self.nodes.compression };
        settings.status_room = Some(room).filter(|_| !config.persistence.as_ref().is_some_and(Persistence::offloads));
        if let Some(restrictions) = &mut settings.config.workflow_restrictions {
            restrictions.allowed_overrides = self.allowed_overrides.clone().into();
        }
        settings
    }
}

/// It becomes a label's value and a part of Leases' names.
fn pool_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label = (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text;
    is_label.then(|| text.to_owned()).ok_or("a pool's name is 1 to 63 lower-case letters, digits and inner hyphens")
}

/// Reads a list of fields of a workflow's spec. A misspelt one would silently stay forbidden.
fn spec_fields(list: &str) -> Result<Vec<String>, FlagError> {
    let known = WorkflowSpec::known_keys();
    let fields: Vec<String> =
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
    let Some(name) = fields.iter().find(|name| !known.contains(name)) else { return Ok(fields) };
    Err(FlagError { name: OVERRIDES, problem: format!("{name:?} is not a field of a workflow's spec") })
}

fn variable<T>(name: &'static str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, FlagError> {
    env_text(name)
        .map(|text| parse(&text).ok_or_else(|| FlagError { name, problem: format!("{text:?} is not {expected}") }))
        .transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pools_name_is_a_dns_label() {
        assert_eq!(pool_name("team-2").unwrap(), "team-2");
        for bad in ["", "Gold", "a,b", "a.b", "-a", "a-", &"a".repeat(64)] {
            assert!(pool_name(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn overrides_must_be_fields_of_the_spec() {
        assert_eq!(spec_fields("podSpecPatch, podGC,").unwrap(), ["podSpecPatch", "podGC"]);
        assert!(spec_fields("volumes,PodGC").unwrap_err().to_string().contains("\"PodGC\" is not a field"));
    }
}
