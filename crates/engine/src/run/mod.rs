//! One workflow's state machine.

use std::sync::Arc;

use argosy_core::{Workflow, WorkflowTaskResult};
use jiff::Timestamp;

use crate::observed::Pod;
use crate::pod::{self, BuildError, Built, Facts, Plan};
use crate::{Effect, Event, Settings};

/// What the API server has of a workflow.
#[derive(Debug, Default)]
pub struct Stored {
    /// With its nodes uncompressed.
    pub workflow: Workflow,
    /// Its pods that are not labelled completed, and any that the shell has created but not yet seen in a watch.
    pub pods: Vec<Arc<Pod>>,
    pub results: Vec<Arc<WorkflowTaskResult>>,
    /// The pool that its namespace names. It counts only when an attempt begins.
    pub pool: String,
}

/// A pod that is yet to be built.
#[derive(Debug)]
pub struct PodRequest(Box<Plan>);

impl PodRequest {
    pub fn name(&self) -> &str {
        &self.0.pod_name
    }

    pub fn build(&self, facts: &Facts) -> Result<Built, BuildError> {
        pod::build(&self.0, facts)
    }
}

/// One workflow's state. It is only a cache: dropping it and restoring it gives the same result.
pub struct Run(Vec<Event>);

impl Run {
    pub fn restore(_stored: Stored, _settings: Arc<Settings>) -> Self {
        Self(Vec::new())
    }

    pub fn observe(&mut self, event: Event) {
        self.0.push(event);
    }

    /// Acts on what was observed and on the time. One call does a bounded amount of work.
    pub fn advance(&mut self, _now: Timestamp) -> Vec<Effect> {
        Vec::new()
    }

    /// When to call [`Run::advance`] if nothing is observed before. A moment in the past means there is more to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        None
    }

    /// Has the next advance write what is unstored, without waiting to batch it.
    pub fn flush(&mut self) {}

    /// Whether everything is stored.
    pub fn is_stored(&self) -> bool {
        true
    }

    /// All the nodes as a JSON object. Called right after an advance, it agrees with the write which that gave.
    pub fn nodes_json(&self) -> String {
        String::new()
    }
}
