//! What stays fixed while a workflow runs.

use std::sync::Arc;

use argosy_core::config::{Availability, Config};
use argosy_core::names::PodNames;
use argosy_core::{Object, OwnerReference, WorkflowSpec};
use jiff::Timestamp;

/// The controller's ConfigMap, flags and environment, as far as they change what a workflow does.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub config: Config,
    /// From `argosy-config`.
    pub availability: Availability,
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
    pub packing: Packing,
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

/// One attempt of a workflow, as its pods, tasks and locks see it.
#[derive(Clone, Debug, Default)]
pub struct WorkflowContext {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub created: Timestamp,
    pub bucket: u32,
    pub pool: String,
    pub attempt: String,
    /// The spec that runs, with global variables put in and without its templates.
    pub spec: WorkflowSpec,
    /// The workflow's artifact repository. It is empty if there is none.
    pub artifact_repository: Object,
    pub settings: Arc<Settings>,
}

impl WorkflowContext {
    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference::workflow(&self.name, &self.uid)
    }
}
