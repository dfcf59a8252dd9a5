//! What stays fixed while a workflow runs.

use std::sync::Arc;

use argosy_core::compression::Method;
use argosy_core::config::{Availability, Config};
use argosy_core::names::PodNames;
use argosy_core::{Object, OwnerReference, WorkflowSpec};
use argosy_expr::{Context, Seed};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::own_templates::SharedTemplates;

/// The controller's ConfigMap, flags and environment, as far as they change what a workflow does.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub config: Config,
    /// From `argosy-config`.
    pub availability: Availability,
    /// From there too.
    pub keeps_init_container: bool,
    /// The controller's own namespace.
    pub namespace: String,
    pub executor_image: String,
    pub executor_image_pull_policy: String,
    pub log_level: String,
    pub log_format: String,
    /// `POD_NAMES`.
    pub pod_names: PodNames,
    /// `--executor-plugins`.
    pub executor_plugins: bool,
    /// `ARGO_WORKFLOW_LEVEL_EXECUTOR_PLUGINS`.
    pub workflow_level_executor_plugins: bool,
    /// `DISABLE_MAX_RECURSION`.
    pub unlimited_recursion: bool,
    /// `ARGO_ARTIFACT_GC_ENABLED=false`.
    pub artifact_gc_disabled: bool,
    /// `RETRY_HOST_NAME_LABEL_KEY`.
    pub retry_host_label: Option<String>,
    /// The `ARGO_PROGRESS_*_TICK_DURATION` variables that are set, for supervisors to inherit.
    pub progress_variables: Vec<(&'static str, String)>,
    /// `TRANSIENT_ERROR_PATTERN`.
    pub transient_error_pattern: Option<String>,
    /// `TZ`.
    pub zone: Zone,
    /// The secret from which every random value is derived. All replicas have the same, also after a restart.
    pub random_key: Seed,
    /// `None` if nodes can be offloaded.
    pub status_room: Option<StatusRoom>,
    pub packing: Packing,
    pub templates: SharedTemplates,
}

/// The time zone in which variables and expressions show dates.
#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Zone {
    /// In RFC 3339, as Go writes it.
    pub(crate) fn spell(&self, moment: Timestamp) -> String {
        let offset = self.0.to_offset(moment);
        if offset.is_zero() { moment.to_string() } else { moment.display_with_offset(offset).to_string() }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

/// What a workflow may take once its nodes are compressed.
#[derive(Clone, Copy, Debug)]
pub struct StatusRoom {
    /// `MAX_WORKFLOW_SIZE`.
    pub bytes: usize,
    pub compression: Method,
}

/// How a run compresses its finished nodes in memory. It changes no result.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    /// A page has two to this power of nodes.
    pub page_bits: u32,
    /// How many of the latest pages are left as they are. Packing begins at twice as many.
    pub spared_pages: usize,
}

impl Packing {
    /// From 1,024 nodes on.
    pub const WHEN_LARGE: Self = Self { page_bits: 4, spared_pages: 32 };
}

/// Never.
impl Default for Packing {
    fn default() -> Self {
        Self { spared_pages: usize::MAX, ..Self::WHEN_LARGE }
    }
}

/// One attempt of a workflow, as its executions and locks see it.
#[derive(Clone, Debug, Default)]
pub struct WorkflowContext {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub created: Timestamp,
    pub bucket: u32,
    pub pool: String,
    pub attempt: String,
    /// Whether the attempt began with this run, so that nothing of it is stored yet.
    pub is_new_attempt: bool,
    /// Whether, moreover, the workflow has never started before.
    pub is_first_start: bool,
    pub pod_names: PodNames,
    /// A repair that has memoized work run again makes the results from before it stale.
    pub cache_cutoff: Option<Timestamp>,
    /// The spec that runs, with global variables put in and without its templates.
    pub spec: WorkflowSpec,
    /// The workflow's artifact repository. It is empty if there is none.
    pub artifact_repository: Object,
    pub settings: Arc<Settings>,
}

impl WorkflowContext {
    /// For the expressions of one `field` of one `node`. Their random values come out the same after a restore, and
    /// tell nothing of those of any other field, node or attempt.
    pub fn expressions(&self, node: &str, field: &str, now: Timestamp) -> Context {
        let seed = self.settings.random_key.with([self.uid.as_str(), &self.attempt, node, field]);
        Context::new(now, seed).in_zone(self.settings.zone.0.clone())
    }

    /// The name under which the workflow holds locks.
    pub(crate) fn holder(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub(crate) fn node_holder(&self, node_id: &str) -> String {
        format!("{}/{}/{node_id}", self.namespace, self.name)
    }

    /// The value of `pod.name`, which clients also work out from a node.
    pub(crate) fn pod_name(&self, template: &str, node_id: &str) -> String {
        self.pod_names.pod_name(&self.name, template, node_id)
    }

    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference::workflow(&self.name, &self.uid)
    }
}
