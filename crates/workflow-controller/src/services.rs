//! Where a run meets what spans workflows: task sets.
//!
//! A workflow's task makes these calls in order, so none may block.

use std::sync::Arc;

use argosy_core::{Template, Workflow};
use argosy_engine::WorkflowContext;

use crate::handle::{RunHandle, WorkflowId};
use crate::shared::Shared;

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
pub(crate) fn restoring(_shared: &Arc<Shared>, _run: &RunHandle, _workflow: &Workflow) {}

/// The workflow needs nothing more. This also comes for one that never had a run in this process.
pub(crate) fn ended(_shared: &Arc<Shared>, _workflow: &Arc<WorkflowId>, _ending: Ending) {}

pub(crate) fn start_task(
    _shared: &Arc<Shared>,
    _run: &RunHandle,
    _workflow: Arc<WorkflowContext>,
    _node_id: String,
    _template: Template,
) {
}

pub(crate) fn forget_task(_shared: &Arc<Shared>, _run: &RunHandle, _node_id: String) {}
