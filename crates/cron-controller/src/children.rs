//! What is kept of a CronWorkflow's workflows, and which of them its history has no room for.

use std::cmp::Reverse;
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{CronSpec, CronWorkflow, CustomResource, ObjectMeta, Time};
use argosy_engine::schedule::{BACKFILL, BackfillRun, Fate};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Active,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug)]
pub(crate) struct Child {
    pub uid: Arc<str>,
    pub name: Box<str>,
    pub version: Box<str>,
    pub state: State,
    /// When it was seen to end, or else when it was created: metadata has no `finishedAt`.
    pub ended: Timestamp,
    /// A backfill's workflow is in neither the status nor the history.
    pub backfill: Option<BackfillRun>,
    pub is_in_history: bool,
    pub awaits_archive: bool,
    /// It was deleted, and is kept until its ending has been counted.
    pub is_gone: bool,
}

/// How many finished workflows to keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    succeeded: usize,
    failed: usize,
}

/// How the tick of a workflow has fared, by the workflow's labels.
pub fn fate_of(workflow: &ObjectMeta) -> Fate {
    State::of(workflow).into()
}

impl State {
    fn of(workflow: &ObjectMeta) -> Self {
        match (workflow.labels.text(label::COMPLETED), workflow.labels.text(label::PHASE)) {
            (Some("true"), Some("Succeeded")) => Self::Succeeded,
            (Some("true"), _) => Self::Failed,
            _ => Self::Active,
        }
    }
}

impl From<State> for Fate {
    fn from(state: State) -> Self {
        match state {
            State::Active => Self::Running,
            State::Succeeded => Self::Succeeded,
            State::Failed => Self::Failed,
        }
    }
}

impl Child {
    /// The UID of the CronWorkflow that controls a workflow, and the workflow.
    pub(crate) fn of(metadata: &ObjectMeta) -> Option<(String, Self)> {
        let labels = &metadata.labels;
        let mut owners = metadata.owner_references.iter();
        let owner = owners.find(|owner| owner.controller == Some(true) && owner.kind == CronWorkflow::KIND)?;
        let labelled_owner = labels.text(label::CRON_WORKFLOW)?;
        let backfill = BackfillRun::of(&metadata.name, labels.text(BACKFILL));
        let child = Self {
            uid: metadata.uid.as_str().into(),
            name: metadata.name.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            state: State::of(metadata),
            ended: metadata.creation_timestamp.and_then(Time::get).unwrap_or_default(),
            backfill,
            is_in_history: backfill.is_none() && owner.name == labelled_owner && metadata.deletion_timestamp.is_none(),
            awaits_archive: labels.text(label::ARCHIVING_STATUS) == Some("Pending"),
            is_gone: false,
        };
        Some((owner.uid.to_string(), child))
    }
}

impl History {
    pub(crate) fn of(spec: &CronSpec) -> Self {
        let limit = |given: Option<i32>, default| given.and_then(|limit| limit.try_into().ok()).unwrap_or(default);
        Self {
            succeeded: limit(spec.successful_jobs_history_limit, 3),
            failed: limit(spec.failed_jobs_history_limit, 1),
        }
    }

    /// The children to delete now.
    pub(crate) fn surplus(self, children: &[Child]) -> Vec<&Child> {
        let mut surplus = Vec::new();
        for (state, limit) in [(State::Succeeded, self.succeeded), (State::Failed, self.failed)] {
            let mut kept: Vec<_> =
                children.iter().filter(|child| child.state == state && child.is_in_history && !child.is_gone).collect();
            if kept.len() > limit {
                kept.sort_by_key(|child| Reverse((child.ended, &child.name)));
                surplus.extend(kept.into_iter().skip(limit).filter(|child| !child.awaits_archive));
            }
        }
        surplus
    }
}
