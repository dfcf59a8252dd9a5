//! A pod without our own programs, for a backend that does their work itself.

use argosy_core::Template;
use argosy_core::layout::container;
use serde_json::Value;

use super::spec::{Container, Spec};
use super::{BuildError, Draft, Layout, LookedUp, Plan, artifacts, draft, placement, variables, volumes};

/// A mount of this volume stands for the input artifact that its `subPath` names.
pub const INPUTS_VOLUME: &str = artifacts::INPUTS;
/// A mount of this volume stands for the script.
pub const SCRIPT_VOLUME: &str = volumes::STAGING;

pub struct Declared {
    /// With its `archiveLocation`.
    pub template: Template,
    pub metadata: Value,
    /// The user's containers as the patches leave them, with their own commands.
    pub spec: Spec,
}

pub fn as_declared(plan: &Plan) -> Result<Declared, BuildError> {
    let plan = artifacts::complete(plan)?;
    let token = volumes::executor_service_account(&plan).map(|account| (account.to_owned(), account.to_owned()));
    let looked_up = LookedUp { token_secrets: token.into_iter().collect(), ..LookedUp::default() };
    let layout = Layout::with_init(&plan.template)?;
    variables::refuse_unresolved(&plan)?;
    let Draft { metadata, mut spec, .. } = draft(&plan, &looked_up, layout)?;
    placement::apply_timeout(&plan, &mut spec)?;
    let is_users = |each: &Container| {
        let prefixes = [container::PLUGIN_INIT_PREFIX, container::PLUGIN_SIDECAR_PREFIX];
        ![container::INIT, container::WAIT, container::SUPERVISOR].contains(&&*each.name)
            && !prefixes.iter().any(|prefix| each.name.starts_with(prefix))
    };
    for containers in [spec.init_containers.edit(), spec.containers.edit()] {
        containers.retain(is_users);
        for each in containers {
            each.volume_mounts.edit().retain(|mount| mount.name != volumes::SHARED);
        }
    }
    Ok(Declared { template: plan.template.clone(), metadata, spec })
}
