//! Where a run meets what spans workflows: task sets.
//!
//! A workflow's task makes these calls in order, so none may block.

use std::sync::Arc;

use argosy_core::{Template, Workflow};
use argosy_engine::WorkflowContext;

use crate::handle::{RunHandle, WorkflowId};
use crate::shared::Shared;
use crate::task_sets;

/// Why a workflow has no run any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Its final status is stored. `argo retry` may bring it back.
    Finished,
    Deleted,
    /// It belongs to another installation, or has a status that we cannot read.
    Untouched,
}

/// A run is about to be restored from this workflow. Handles to its earlier runs are dead.
pub(crate) fn restoring(shared: &Arc<Shared>, run: &RunHandle, workflow: &Workflow) {
    task_sets::restoring(shared, run, workflow);
}

/// The workflow needs nothing more. This also comes for one that never had a run in this process.
pub(crate) fn ended(shared: &Arc<Shared>, workflow: &Arc<WorkflowId>, ending: Ending) {
    task_sets::ended(shared, workflow, ending);
}

pub(crate) fn start_task(
    shared: &Arc<Shared>,
    run: &RunHandle,
    workflow: Arc<WorkflowContext>,
    node_id: String,
    template: Template,
) {
    task_sets::start(shared, run, workflow, node_id, template);
}

pub(crate) fn forget_task(shared: &Arc<Shared>, run: &RunHandle, node_id: String) {
    task_sets::forget(shared, run, vec![node_id]);
}
