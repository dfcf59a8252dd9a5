//! Turns a template into the pod that runs it.

pub mod agent;
pub mod artifact_gc;
mod artifacts;
mod containers;
mod declared;
mod exec;
mod layout;
mod metadata;
mod offload;
mod patch;
mod placement;
mod plugins;
mod spec;
mod staging;
mod users;
mod variables;
mod volumes;
mod worker;
mod wrap;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use argosy_core::config::ImageCommand;
use serde_json::{Value, json};

pub use self::declared::{Declared, INPUTS_VOLUME, SCRIPT_VOLUME, as_declared};
use self::layout::{Layout, Staging};
use self::spec::Spec;
pub use self::worker::{PoolSpec, Pooled, for_worker};
use argosy_engine::availability::Coverage;
use argosy_engine::execution::{ExecutionSpec, Plan};

/// A patch with more YAML aliases (`*`) than this may expand to a huge document.
const FEW_ALIASES: usize = 16;
/// The name of an init-less pod's image volume.
pub const EXECUTOR_VOLUME: &str = volumes::EXECUTOR;

/// What the shell has looked up in answer to a [`Need`].
#[derive(Clone, Debug, Default)]
pub struct LookedUp {
    /// By image.
    pub image_commands: BTreeMap<String, ImageCommand>,
    /// The name of the token Secret, by service account.
    pub token_secrets: BTreeMap<String, String>,
    /// The cluster cannot run an init-less pod. Building never asks for this.
    pub lacks_image_volumes: bool,
    /// A pod of this template has failed to start without `init`. Building never asks for this either.
    pub needs_init: bool,
}

/// Something that building must have looked up.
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
    /// Look it up and build again.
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
    /// Whether `wait` stages under a hook, in place of `init`.
    pub has_hook: bool,
}

/// Builds the pod, in the layout that the settings choose.
pub fn build(plan: &Plan, looked_up: &LookedUp) -> Result<Built, BuildError> {
    let plan = &*artifacts::complete(plan)?;
    let with_init = Layout::with_init(&plan.template)?;
    variables::refuse_unresolved(plan)?;
    // A patch that fails may be for a container that only `init`'s layout has, which then has the last word.
    let try_out = |layout| draft(plan, looked_up, layout).ok().filter(|draft| draft.suits_layout);
    let faster = with_init.faster_ones(plan, looked_up).find_map(try_out);
    let Draft { layout, mut metadata, mut spec, .. } = faster.map_or_else(|| draft(plan, looked_up, with_init), Ok)?;

    // A patch may change any image, command or argument, so what depends on those comes after it.
    wrap::apply(plan, looked_up, layout, &mut spec)?;
    staging::apply(layout, &mut metadata, &mut spec);
    users::suggest_for_step(plan, layout.loader(), &mut metadata, &mut spec);
    let config_map = offload::apply(plan, &mut spec)?;
    exec::prepare(&mut spec)?;
    if let Some(coverage) = Coverage::of(&plan.workflow, &plan.template) {
        coverage.apply(&mut metadata, &mut spec.rest);
    }
    placement::avoid_failed_hosts(plan, &mut spec)?;
    placement::apply_timeout(plan, &mut spec)?;

    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    pod["metadata"] = metadata;
    pod["spec"] = spec::to_json(&spec)?;
    Ok(Built { pod, config_map, has_hook: layout.staging == Staging::Hook })
}

/// [`build`] or [`for_worker`].
pub type Builder<T> = fn(&Plan, &LookedUp) -> Result<T, BuildError>;

/// Fills in the spec's tags, and builds from that.
pub fn from_spec<T>(spec: &ExecutionSpec, looked_up: &LookedUp, build: Builder<T>) -> Result<T, BuildError> {
    build(&spec.plan().map_err(invalid)?, looked_up)
}

/// The same, unless that could take more than a few milliseconds.
pub fn lightly<T>(spec: &ExecutionSpec, looked_up: &LookedUp, build: Builder<T>) -> Option<Result<T, BuildError>> {
    let may_multiply = |patch: &str| patch.contains('&') && patch.matches('*').count() > FEW_ALIASES;
    match spec.plan_lightly()? {
        Ok(plan) if may_multiply(&plan.pod_spec_patch) || may_multiply(&plan.template.pod_spec_patch) => None,
        Ok(plan) => Some(build(&plan, looked_up)),
        Err(message) => Some(Err(invalid(message))),
    }
}

/// A pod as the patches leave it.
struct Draft {
    layout: Layout,
    metadata: Value,
    spec: Spec,
    suits_layout: bool,
}

fn draft(plan: &Plan, looked_up: &LookedUp, layout: Layout) -> Result<Draft, BuildError> {
    let mut spec = Spec::default();
    volumes::add_own(plan, looked_up, layout, &mut spec)?;
    let main_containers = containers::main_containers(plan)?;
    placement::apply(plan, &main_containers, &mut spec)?;
    volumes::add_referenced(plan, &main_containers, &mut spec)?;
    let metadata = metadata::of_pod(plan, &main_containers)?;
    containers::arrange(plan, layout, main_containers, &mut spec)?;
    let unpatched = spec.containers.first().cloned().unwrap_or_default();
    let spec = patch::apply(plan, spec, |patch| layout::retarget(plan, layout, patch))?;
    Ok(Draft { layout, suits_layout: layout.suits(plan, &spec, &unpatched), metadata, spec })
}

fn invalid(message: impl Into<String>) -> BuildError {
    BuildError::Invalid(message.into())
}
