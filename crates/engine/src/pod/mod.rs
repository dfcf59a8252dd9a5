//! Turns a template into the pod that runs it.

pub mod agent;
mod artifacts;
mod containers;
mod metadata;
mod offload;
mod patch;
mod placement;
mod plugins;
mod spec;
mod variables;
mod volumes;
mod wrap;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use argosy_core::config::ImageCommand;
use argosy_core::{Template, TemplateKind};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::spec::Spec;
pub(crate) use self::spec::mistyped_field;
use crate::WorkflowContext;

/// The name of an init-less pod's image volume.
pub const EXECUTOR_VOLUME: &str = volumes::EXECUTOR;

/// All that a node's pod depends on, with every variable put in.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub workflow: Arc<WorkflowContext>,
    /// With `templateDefaults` applied and the inputs' values.
    pub template: Template,
    /// The steps or DAG template around the node, whose `nodeSelector`, `affinity` and `tolerations` come between the
    /// template's and the workflow's.
    pub boundary: Option<Arc<Template>>,
    pub node_name: String,
    pub node_id: String,
    pub pod_name: String,
    pub now: Timestamp,
    /// The workflow's deadline. An exit handler's pod has none.
    pub workflow_deadline: Option<Timestamp>,
    /// When the `maxDuration` of the retry's backoff ends.
    pub retry_deadline: Option<Timestamp>,
    /// When the template's `timeout` ends.
    pub timeout: Option<Timestamp>,
    /// Whether something reads the node's `result`.
    pub captures_result: bool,
    /// Whether the pod is part of an exit handler.
    pub on_exit: bool,
    /// The workflow's volumes and claims, in place of `workflow.spec.volumes`.
    pub volumes: Vec<Value>,
    /// The workflow's patch, in place of `workflow.spec.pod_spec_patch`.
    pub pod_spec_patch: String,
    /// Hosts on which earlier attempts failed, under `nodeAntiAffinity`.
    pub avoided_hosts: Vec<String>,
}

/// What the shell has looked up in answer to a [`Need`].
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// By image.
    pub image_commands: BTreeMap<String, ImageCommand>,
    /// The name of the token Secret, by service account.
    pub token_secrets: BTreeMap<String, String>,
    /// The cluster cannot run an init-less pod. Building never asks for this.
    pub lacks_image_volumes: bool,
}

/// A fact that building lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// From the image's registry, since the container has no `command` and the config does not list the image.
    ImageCommand {
        image: String,
        service_account: String,
        pull_secrets: Vec<String>,
    },
    TokenSecret {
        service_account: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BuildError {
    /// Add the fact and build again.
    #[error("building the pod needs {0:?}")]
    Needs(Need),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Built {
    pub pod: Value,
    /// A ConfigMap to create first, with what is too large for an environment variable or argument.
    pub config_map: Option<Value>,
}

/// Builds the pod, in the layout that the settings choose.
pub fn build(plan: &Plan, facts: &Facts) -> Result<Built, BuildError> {
    let plan = &*artifacts::complete(plan)?;
    let layout = Layout::of(plan, facts)?;
    variables::refuse_unresolved(plan)?;
    let mut spec = Spec::default();
    volumes::add_own(plan, facts, layout, &mut spec)?;
    let main_containers = containers::main_containers(plan)?;
    placement::apply(plan, &main_containers, &mut spec)?;
    volumes::add_referenced(plan, &main_containers, &mut spec)?;
    let metadata = metadata::of_pod(plan, &main_containers)?;
    containers::arrange(plan, layout, main_containers, &mut spec)?;

    // A patch may change any image, command or argument, so what depends on those comes after it.
    let mut spec = patch::apply(plan, spec)?;
    wrap::apply(plan, facts, layout, &mut spec)?;
    let config_map = offload::apply(plan, &mut spec)?;
    placement::avoid_failed_hosts(plan, &mut spec)?;
    placement::apply_timeout(plan, &mut spec)?;

    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    pod["metadata"] = metadata;
    pod["spec"] = spec::to_json(&spec)?;
    Ok(Built { pod, config_map })
}

/// Which of our containers a pod has.
#[derive(Clone, Copy)]
struct Layout {
    /// The executor comes from an image volume, and not from an `init` container.
    initless: bool,
    /// There is a `wait` or `supervisor` container. Without one, the main container reports for itself.
    supervised: bool,
}

impl Layout {
    fn of(plan: &Plan, facts: &Facts) -> Result<Self, BuildError> {
        let supervised = match plan.template.kind() {
            Some(TemplateKind::Container | TemplateKind::Script | TemplateKind::ContainerSet) => true,
            Some(TemplateKind::Resource) => plan.template.archives_logs(),
            Some(TemplateKind::Data) => false,
            _ => return Err(invalid(format!("template '{}' does not run in a pod", plan.template.name))),
        };
        let initless = plan.workflow.settings.config.is_initless()
            && !facts.lacks_image_volumes
            && !artifacts::need_init(&plan.template);
        Ok(Self { initless, supervised })
    }
}

fn invalid(message: impl Into<String>) -> BuildError {
    BuildError::Invalid(message.into())
}
