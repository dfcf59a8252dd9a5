//! Decides, with no I/O, what the tasks' results mean for a workflow: its marks, condition, finalizer and next try.

use std::sync::LazyLock;
use std::time::Duration;

use argosy_core::artifact_gc::{CONDITION, FINALIZER, Strategy};
use argosy_core::{Condition, Time, Workflow, WorkflowArtifactGCTask};
use argosy_runtime::Backoff;
use argosy_runtime::metrics::{self, Counted};
use jiff::{SignedDuration, Timestamp};
use prometheus::IntGauge;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::backlog::{self, Backlog};

/// A pod that has not started after this long has failed.
const START_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

static FAILING: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "Workflows with an artifact that could not be deleted, and is tried again.";
    metrics::gauge("artifact_gc_failing_workflows", help, &[]).with_label_values(&[""; 0])
});

/// Why some artifacts are still there, in the words of the condition and of the event.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    pub(super) condition: String,
    pub(super) event: String,
}

impl Failure {
    pub(super) fn new(strategy: Strategy, cause: impl std::fmt::Display) -> Self {
        let message = format!("Artifact Garbage Collection failed for strategy {}, {cause}", strategy.as_str());
        Self { condition: message.clone(), event: message }
    }

    /// The first error in the tasks' results.
    pub(super) fn of_tasks(strategy: Strategy, tasks: &[WorkflowArtifactGCTask]) -> Option<Self> {
        tasks.iter().find_map(|task| {
            let result = task.results().filter_map(|(_, _, result)| result).find(|it| it.success != Some(true))?;
            let error = result.error.as_deref().unwrap_or("no reason was given");
            let condition = format!("{error} (artifactGCTask: {})", task.metadata.name);
            Some(Self { condition, ..Self::new(strategy, format_args!("err:{error}")) })
        })
    }

    /// Of a pod whose tasks are not all answered. Nothing, if they may still be.
    pub(super) fn of_pod(strategy: Strategy, pod: &Value, now: Timestamp) -> Option<Self> {
        let (name, status) = (pod["metadata"]["name"].as_str()?, &pod["status"]);
        let containers =
            || ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&status[list]));
        let created: Timestamp = pod["metadata"]["creationTimestamp"].as_str()?.parse().ok()?;
        let (what, detail) = match status["phase"].as_str() {
            Some("Failed") => {
                let ends = containers().map(|container| &container["state"]["terminated"]);
                ("exited with non-zero exit code", [status].into_iter().chain(ends).find_map(message))
            }
            Some("Succeeded") => ("ended without reporting its results", None),
            Some("Running") => return None,
            _ if now.duration_since(created) < START_TIMEOUT => return None,
            _ => {
                let waits = containers().map(|container| &container["state"]["waiting"]);
                ("has not started", waits.chain(items(&status["conditions"])).find_map(message))
            }
        };
        let detail = detail.unwrap_or("check pod logs for more information");
        Some(Self::new(strategy, format_args!("pod {name} {what}: {detail}")))
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn message(state: &Value) -> Option<&str> {
    state["message"].as_str().filter(|text| !text.is_empty())
}

/// Marks what the task has deleted. Returns whether that changed the workflow.
pub(super) fn mark_deleted(workflow: &mut Workflow, task: &WorkflowArtifactGCTask) -> bool {
    let mut is_news = false;
    for (id, name, _) in task.results().filter(|(_, _, result)| result.is_some_and(|it| it.success == Some(true))) {
        let outputs = workflow.status.as_mut().and_then(|status| status.nodes.get_mut(id)?.outputs.as_mut());
        for artifact in outputs.into_iter().flat_map(|outputs| outputs.artifacts.iter_mut()) {
            is_news |= artifact.name == name && artifact.deleted.replace(true) != Some(true);
        }
    }
    is_news
}

/// How a workflow's batches stand.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) failure: Option<Failure>,
    /// Whether a batch is being worked on, or is about to be.
    pub(super) is_under_way: bool,
    /// The pods whose results are taken.
    pub(super) recouped: Vec<String>,
}

impl Outcome {
    /// Whether the finalizer goes. Argo's `forceFinalizerRemoval` would also give up on what waits for the deletion.
    pub(super) fn releases(&self, workflow: &Workflow, left: &Backlog) -> bool {
        let policies = [&workflow.spec.artifact_gc, &backlog::spec(workflow).artifact_gc];
        let is_forced = policies.into_iter().flatten().any(|it| it.get("forceFinalizerRemoval") == Some(&json!(true)));
        !left.has_later && (!left.has_due() || (is_forced && self.failure.is_some() && !self.is_under_way))
    }

    /// The fields of the status that change, as a merge patch. The condition stays while a failure is tried again.
    pub(super) fn status_patch(&self, workflow: &Workflow, left: &Backlog) -> Value {
        let mut patch = json!({});
        let Some(status) = &workflow.status else { return patch };
        let stored = status.artifact_gc_status.as_ref().unwrap_or(&Value::Null);
        let processed = backlog::due_strategies(workflow).iter().map(|it| ("strategiesProcessed", it.as_str()));
        for (field, key) in processed.chain(self.recouped.iter().map(|pod| ("podsRecouped", pod.as_str()))) {
            if stored[field][key] != true {
                patch["artifactGCStatus"][field][key] = true.into();
            }
        }
        if self.failure.is_some() || !left.has_due() {
            let others = status.conditions.iter().filter(|condition| condition.kind != CONDITION).cloned();
            let own = self.failure.as_ref().map(|failure| Condition {
                kind: CONDITION.into(),
                status: "True".into(),
                message: failure.condition.as_str().into(),
                ..Condition::default()
            });
            let conditions: Vec<_> = others.chain(own).collect();
            if conditions != *status.conditions {
                patch["conditions"] = json!(conditions);
            }
        }
        patch
    }
}

/// The workflow's finalizers without ours.
pub(super) fn other_finalizers(workflow: &Workflow) -> Value {
    workflow.metadata.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned().collect()
}

/// Spaces out one workflow's tries. After a restart they begin again at the shortest pause.
pub(super) struct Retries {
    failures: Backoff,
    /// For reconciles that the API server has cut short.
    pub(super) api_errors: Backoff,
    due: Option<Instant>,
    has_seen_deletion: bool,
    failing: Option<Counted>,
}

impl Default for Retries {
    fn default() -> Self {
        let failures = Backoff::doubling(Duration::from_secs(10), Duration::from_secs(3600));
        let api_errors = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(300));
        Self { failures, api_errors, due: None, has_seen_deletion: false, failing: None }
    }
}

impl Retries {
    /// Whether what has failed is to be tried again now. A workflow's deletion does not wait out the pause.
    pub(super) fn is_due(&mut self, deletion: Option<Time>, now: Instant) -> bool {
        if deletion.is_some() && !std::mem::replace(&mut self.has_seen_deletion, true) {
            self.failures.reset();
            self.due = self.due.and(Some(now));
        }
        self.due.is_some_and(|due| due <= now)
    }

    pub(super) fn begin_again(&mut self) {
        self.due = None;
    }

    /// Returns whether the failure is a new one.
    pub(super) fn fail(&mut self, now: Instant) -> bool {
        self.failing.get_or_insert_with(|| Counted::new(FAILING.clone()));
        let is_new = self.due.is_none();
        if is_new {
            self.due = Some(now + self.failures.next_delay());
        }
        is_new
    }

    pub(super) fn succeed(&mut self) {
        self.failures.reset();
        self.due = None;
        self.failing = None;
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }
}
