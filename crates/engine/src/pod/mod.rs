//! Turns a template into the pod that runs it.

use std::collections::BTreeMap;
use std::sync::Arc;

use argosy_core::Template;
use argosy_core::config::ImageCommand;
use jiff::Timestamp;
use serde_json::Value;

use crate::WorkflowContext;

/// All that a node's pod depends on, with every variable put in.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub workflow: Arc<WorkflowContext>,
    /// With `templateDefaults` applied and the inputs' values.
    pub template: Template,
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
pub fn build(plan: &Plan, _facts: &Facts) -> Result<Built, BuildError> {
    Err(BuildError::Invalid(format!("cannot build pod {}", plan.pod_name)))
}
