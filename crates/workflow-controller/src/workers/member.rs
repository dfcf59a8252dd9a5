//! One workflow's way to its namespace's dispatcher. A workflow that has no use for workers never joins it.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::worker::Name;
use argosy_engine::execution::{Action, ExecutionSpec};
use argosy_engine::{WorkflowContext, worker_pool};
use argosy_pods::build::Pooled;
use argosy_runtime::Backoff;
use argosy_workers::{Dispatcher, Share, StepFacts};
use tokio::time::Instant;

use super::Workers;
use crate::handle::{RunHandle, WorkflowId};

/// How long a restored run waits for the workers to say what they have. After that, only its pooled steps wait.
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const ANSWER_POLL: Backoff = Backoff::doubling(Duration::from_millis(5), Duration::from_secs(1));

pub(crate) struct Member {
    workers: Arc<Workers>,
    id: Arc<WorkflowId>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Another process may have sent steps of the workflow.
    Unknown,
    /// No worker has any.
    Outside,
    Attached,
    Detached,
    Abandoned,
}

/// Where a command goes.
pub(crate) enum Route {
    Pods(Action),
    /// It is for a worker, and must be built. [`Member::receiver`] takes the result.
    Build(ExecutionSpec),
    Taken,
}

impl Member {
    pub(crate) fn new(workers: &Arc<Workers>, id: &Arc<WorkflowId>) -> Self {
        Self { workers: workers.clone(), id: id.clone(), state: State::Unknown }
    }

    /// Begins to serve a run that has just been restored. What the workers have of it is in its mailbox afterwards.
    pub(crate) async fn attach(&mut self, run: &RunHandle, workflow: &WorkflowContext) {
        let mut may_have_sent = self.state == State::Unknown && !workflow.is_new_attempt;
        if may_have_sent {
            self.workers.listed.wait().await;
            may_have_sent = self.workers.has_workers(&self.id.namespace);
        }
        if !may_have_sent && !self.has_joined() {
            self.state = State::Outside;
            return;
        }
        self.join(run, workflow, may_have_sent);
        let mut pause = ANSWER_POLL;
        let given_up = Instant::now() + ANSWER_WAIT;
        while may_have_sent && self.with(|it, uid| it.awaits_answers(uid)) && Instant::now() < given_up {
            pause.wait().await;
        }
    }

    /// Tells that the run is gone.
    pub(crate) fn detach(&mut self) {
        if self.state == State::Attached {
            self.state = State::Detached;
            self.with(|it, uid| it.detach(uid));
        }
    }

    pub(crate) fn hand_over(&self) {
        if self.has_joined() {
            self.with(|it, uid| it.hand_over(uid));
        }
    }

    /// Stops the steps of a workflow that is finished or gone.
    pub(crate) fn abandon(&mut self) {
        if self.has_joined() {
            self.state = State::Abandoned;
            self.with(|it, uid| it.abandon(uid));
        }
    }

    /// Leaves the workflow's steps to another replica or installation.
    pub(crate) fn leave(&mut self) {
        if self.has_joined() {
            self.workers.with(&self.id.namespace, |it| {
                it.runs.remove(self.id.uid.as_str());
                it.dispatcher.forget(&self.id.uid);
            });
        }
        self.state = State::Unknown;
    }

    /// Whether steps of an abandoned workflow still run.
    pub(crate) fn is_stopping(&self) -> bool {
        self.state == State::Abandoned && self.with(|it, uid| it.has_steps(uid))
    }

    /// `has_pod` says whether the pod backend has a pod or a task result of an execution.
    pub(crate) fn route(
        &mut self,
        run: &RunHandle,
        node: &str,
        action: Action,
        has_pod: impl FnOnce(&ExecutionSpec) -> bool,
    ) -> Route {
        let (Action::Start(spec) | Action::Follow(spec)) = &action else {
            // Either backend ignores a node that it does not have.
            match action {
                Action::Stop | Action::Cancel if self.has_joined() => self.with(|it, uid| it.stop(uid, node)),
                Action::Release if self.has_joined() => self.with(|it, uid| it.release(uid, node)),
                _ => None,
            };
            return Route::Pods(action);
        };
        let template = spec.template();
        let is_pooled =
            worker_pool::is_requested(template) && worker_pool::obstacle(template).is_none() && !has_pod(spec);
        if !self.has_joined() {
            if !is_pooled {
                return Route::Pods(action);
            }
            self.join(run, spec.workflow(), false);
        }
        let facts = StepFacts {
            node: node.into(),
            node_name: spec.node_name().to_owned(),
            template: template.name.as_str().into(),
            is_under_lock: spec.is_under_lock(),
        };
        self.with(|it, uid| {
            if it.has_step(uid, node) {
                it.follow(uid, facts);
                return Route::Taken;
            }
            let is_admitted = is_pooled && it.admit(uid, facts, matches!(action, Action::Start(_)));
            match action {
                action if !is_admitted => Route::Pods(action),
                Action::Start(spec) => Route::Build(spec),
                _ => Route::Taken,
            }
        })
    }

    /// Takes a step once it is built, or the reason why it needs a pod.
    pub(crate) fn receiver(&self, run: &RunHandle) -> impl FnOnce(&str, Result<(Pooled, Share), String>) + use<> {
        let (workers, run) = (self.workers.clone(), run.clone());
        move |node, built| {
            let id = run.workflow();
            // A later run may be building the same node, perhaps from another spec.
            workers.with(&id.namespace, |it| {
                (!run.dropped().is_cancelled()).then(|| it.dispatcher.note_built(&id.uid, node, built))
            });
        }
    }

    pub(crate) fn note_task_result(&self, node: &str) {
        if self.has_joined() {
            self.with(|it, uid| it.note_task_result(uid, node));
        }
    }

    fn has_joined(&self) -> bool {
        !matches!(self.state, State::Unknown | State::Outside)
    }

    fn join(&mut self, run: &RunHandle, workflow: &WorkflowContext, may_have_sent: bool) {
        self.state = State::Attached;
        let uid = Name::from(self.id.uid.as_str());
        self.workers.with(&self.id.namespace, |it| {
            it.dispatcher.attach(&uid, &workflow.attempt, may_have_sent);
            it.runs.insert(uid, run.clone());
        });
    }

    fn with<T>(&self, tell: impl FnOnce(&mut Dispatcher, &str) -> T) -> T {
        self.workers.with(&self.id.namespace, |it| tell(&mut it.dispatcher, &self.id.uid))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave();
    }
}
