//! Builds a run from what the API server has, and begins a new attempt where one is due.

use std::sync::Arc;

use argosy_core::keys::{annotation, label};
use argosy_core::names::{self, PodNames};
use argosy_core::pages::StoredNodes;
use argosy_core::{NodeKind, Phase, Time, Workflow};

use super::{Bounds, Life, Run};
use crate::execution::{Action, ExecutionKind};
use crate::frames::{Context, Source};
use crate::status::Status;
use crate::{Settings, WorkflowContext};

/// What the API server has of a workflow.
#[derive(Debug, Default)]
pub struct Stored {
    pub workflow: Workflow,
    /// Its nodes, if they were compressed or offloaded and so are not in `workflow`.
    pub nodes: Option<StoredNodes>,
    /// The pool that its namespace names. It counts only when an attempt begins.
    pub pool: String,
}

impl Run {
    /// Before the run first advances, it must be told of the executions that its backends have [found](crate::Event::Found).
    pub fn restore(stored: Stored, settings: Arc<Settings>) -> Self {
        let context = identify(&stored, settings);
        let Stored { mut workflow, nodes, .. } = stored;
        let stored_spec = workflow.status.as_mut().and_then(|status| status.stored_workflow_template_spec.take());
        let status = Status::restore(&mut workflow, nodes, &context);
        let Workflow { metadata, mut spec, .. } = workflow;
        if metadata.deletion_timestamp.and_then(Time::get).is_some() {
            spec.shutdown = "Terminate".into();
        }
        let mut cx = Context::new(context, status, Source::new(metadata, spec, stored_spec));
        // The last run may have stored a task's end and been dropped before it could release the task.
        for node in cx.status.nodes.keys() {
            if matches!(cx.status.nodes.kind(node), NodeKind::Http | NodeKind::Plugin) && cx.status.nodes.is_over(node)
            {
                cx.command(cx.status.nodes.id(node).clone(), ExecutionKind::Task, Action::Release);
            }
        }
        Self { cx, bounds: Bounds::default(), life: Life::Active }
    }
}

fn identify(stored: &Stored, settings: Arc<Settings>) -> WorkflowContext {
    let Workflow { metadata, status, .. } = &stored.workflow;
    let is_new_attempt = status.as_ref().is_none_or(|status| status.phase == Phase::Unset);
    let has_started = stored.nodes.is_some()
        || status.as_ref().is_some_and(|status| !status.nodes.is_empty() || status.started_at.get().is_some());
    let pod_names = metadata.annotations.text(annotation::POD_NAME_FORMAT).and_then(PodNames::parse);
    let number = |key| metadata.labels.text(key).and_then(|text| text.parse::<u32>().ok());
    let attempt = number(label::ATTEMPT).map_or(1, |attempt| attempt.wrapping_add(is_new_attempt.into()));
    let pool = metadata.labels.text(label::POOL).filter(|_| !is_new_attempt).unwrap_or(&stored.pool);
    let bucket = metadata.labels.text(label::BUCKET).and_then(names::parse_bucket);
    WorkflowContext {
        name: metadata.name.to_string(),
        namespace: metadata.namespace.to_string(),
        uid: metadata.uid.to_string(),
        created: metadata.creation_timestamp.and_then(Time::get).unwrap_or_default(),
        bucket: bucket.unwrap_or_else(|| names::bucket(&metadata.uid)),
        pool: if pool.is_empty() { names::DEFAULT_POOL } else { pool }.to_owned(),
        attempt: attempt.to_string(),
        is_new_attempt,
        is_first_start: is_new_attempt && !has_started,
        pod_names: pod_names.unwrap_or(settings.pod_names),
        cache_cutoff: metadata.annotations.text(annotation::CACHE_CUTOFF).and_then(|time| time.parse().ok()),
        spec: argosy_core::WorkflowSpec::default(),
        artifact_repository: argosy_core::Object::new(),
        settings,
    }
}
