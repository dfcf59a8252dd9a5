//! What the steps or tasks of one running template share: what they can read of each other, and their daemons.

use std::sync::Arc;
use std::task::Poll;

use argosy_core::NodeKind;
use foldhash::HashMap;
use serde_json::Value;

use super::Context;
use super::job::Job;
use super::place::Place;
use crate::scheduler::{FrameId, GateId, Halt};
use crate::scope::{Compiled, Evaluator, Locals, Siblings, StepRecord};
use crate::status::NodeKey;

/// What a running template keeps for each of its steps, begun or not.
const STEP_BYTES: usize = 48;

/// One running steps or DAG template, as its steps see it.
pub(super) struct Body {
    /// The frame that runs the template.
    pub frame: FrameId,
    /// The boundary of its steps' nodes.
    pub node: NodeKey,
    pub locals: Locals,
    pub on_exit: bool,
    pub depth: usize,
    pub volumes: Option<Arc<Vec<Value>>>,
    pub avoided_hosts: Vec<String>,
    /// As [`Job::is_under_template_limit`].
    pub is_under_limit: bool,
}

/// The part of a [`Body`] that changes.
#[derive(Default)]
pub(super) struct BodyState {
    records: Vec<StepRecord>,
    /// Whether a step has failed under `failFast`, so that no other may start.
    has_failed_fast: bool,
    daemons: Vec<FrameId>,
    /// Whether one of them has a lock of its own.
    has_locked_daemon: bool,
    /// Whether the template has nothing left to do but wait for its daemons to stop.
    is_closing: bool,
    /// The Retry nodes of its daemons, and the steps that wait while one of those is between attempts.
    retried_daemons: Vec<NodeKey>,
    daemon_waiters: Vec<FrameId>,
}

/// The state of each template that runs. A daemon may still hold the [`Body`] of one that has ended.
pub(super) type Bodies = HashMap<FrameId, BodyState>;

impl Body {
    pub(super) fn open(cx: &mut Context, job: &Job) -> Arc<Self> {
        let frame = cx.scheduler.queue.current;
        let steps = job.locals.compiled.step_count();
        cx.status.nodes.set_running(job.node);
        cx.scope.meter.note_copy(steps * STEP_BYTES);
        cx.scheduler.gates.open(GateId::Template(frame), job.template().parallelism.filter(|&limit| limit > 0));
        let records = std::iter::repeat_with(StepRecord::default).take(steps).collect();
        cx.bodies.insert(frame, BodyState { records, ..BodyState::default() });
        Arc::new(Self {
            frame,
            node: job.node,
            locals: job.locals.clone(),
            on_exit: job.place.on_exit,
            depth: job.place.depth(),
            volumes: job.place.volumes.clone(),
            avoided_hosts: job.avoided_hosts().to_vec(),
            is_under_limit: job.is_under_template_limit(),
        })
    }

    /// Ends the template, and with it its daemons.
    pub(super) fn close(&self, cx: &mut Context) {
        cx.scheduler.gates.close(GateId::Template(self.frame));
        if let Some(state) = cx.bodies.remove(&self.frame) {
            cx.scheduler.queue.wake_each(state.daemons);
        }
    }

    pub(super) fn compiled(&self) -> &Compiled {
        &self.locals.compiled
    }

    /// The place of a node in this template.
    pub(super) fn place(self: &Arc<Self>, container: NodeKey, parents: Vec<NodeKey>) -> Place {
        Place {
            body: Some(self.clone()),
            container: Some(container),
            parents,
            on_exit: self.on_exit,
            volumes: self.volumes.clone(),
            ..Place::default()
        }
    }

    /// What is known of each step, by its index.
    pub(super) fn records<'a>(&self, cx: &'a Context) -> &'a [StepRecord] {
        cx.bodies.get(&self.frame).map_or(&[], |state| &state.records)
    }

    pub(super) fn record(&self, cx: &mut Context, index: usize, record: StepRecord) {
        if let Some(state) = cx.bodies.get_mut(&self.frame) {
            state.records[index] = record;
        }
    }

    /// An evaluator that also sees the steps that have settled. `node` and `field` seed its random values.
    pub(super) fn evaluator<'a>(&'a self, cx: &'a Context, node: &str, field: &str) -> Evaluator<'a> {
        let mut evaluator = cx.evaluator_at(Some(&self.locals), node, field, cx.now());
        evaluator.variables.siblings = self.siblings(cx);
        evaluator
    }

    pub(super) fn siblings<'a>(&'a self, cx: &'a Context) -> Option<Siblings<'a>> {
        Some(Siblings {
            nodes: &cx.status.nodes,
            meter: &cx.scope.meter,
            zone: &cx.workflow.settings.zone,
            compiled: self.compiled(),
            records: &cx.bodies.get(&self.frame)?.records,
            own: None,
        })
    }

    /// Notes how a step has ended, once its retries are used up.
    pub(super) fn note_step_ended(&self, cx: &mut Context, node: NodeKey) {
        if self.compiled().template.fail_fast == Some(true)
            && cx.status.nodes.phase(node).is_unsuccessful()
            && let Some(state) = cx.bodies.get_mut(&self.frame)
        {
            state.has_failed_fast = true;
            cx.scheduler.queue.wake_each(cx.scheduler.gates.take_waiters(GateId::Template(self.frame)));
        }
    }

    pub(super) fn has_failed_fast(&self, cx: &Context) -> bool {
        cx.bodies.get(&self.frame).is_some_and(|state| state.has_failed_fast)
    }

    /// Whether a step that has not begun is never to begin.
    pub(super) fn is_abandoned(&self, cx: &Context) -> bool {
        self.has_failed_fast(cx) || matches!(cx.halt(self.on_exit), Some(Halt::Limit(_)))
    }

    /// Whether the template has ended, or waits only for its daemons.
    pub(super) fn is_done(&self, cx: &Context) -> bool {
        cx.status.nodes.phase(self.node).is_final() || cx.bodies.get(&self.frame).is_some_and(|state| state.is_closing)
    }

    /// Adds the current frame, which runs this job.
    pub(super) fn add_daemon(&self, cx: &mut Context, job: &Job) {
        let Some(state) = cx.bodies.get_mut(&self.frame) else { return };
        state.daemons.push(cx.scheduler.queue.current);
        state.has_locked_daemon |= job.template().synchronization.is_some();
        if cx.status.nodes.kind(job.node) == NodeKind::Retry {
            state.retried_daemons.push(job.node);
        }
    }

    pub(super) fn remove_daemon(&self, cx: &mut Context) {
        let Some(state) = cx.bodies.get_mut(&self.frame) else { return };
        state.daemons.retain(|&daemon| daemon != cx.scheduler.queue.current);
        if state.is_closing {
            cx.scheduler.queue.wake(self.frame);
        }
    }

    /// Under a lock, a template ends only once its daemons have stopped.
    pub(super) fn stop_locked_daemons(&self, cx: &mut Context) -> Poll<()> {
        let Some(state) = cx.bodies.get_mut(&self.frame) else { return Poll::Ready(()) };
        if state.daemons.is_empty()
            || !state.has_locked_daemon && cx.status.locks_over(&cx.workflow, self.node).is_none()
        {
            return Poll::Ready(());
        }
        if !state.is_closing {
            state.is_closing = true;
            cx.scheduler.queue.wake_each(state.daemons.iter().copied());
        }
        Poll::Pending
    }

    /// Whether a daemon that was ready is being started again. New steps wait for it, since they may need its address.
    pub(super) fn awaits_daemon(&self, cx: &mut Context) -> bool {
        let Some(state) = cx.bodies.get_mut(&self.frame) else { return false };
        let nodes = &cx.status.nodes;
        let is_away = |&retry: &NodeKey| {
            nodes[retry].is_daemoned()
                && !nodes.children(retry).any(|attempt| nodes[attempt].is_attempt() && nodes[attempt].is_daemoned())
        };
        let waits = state.retried_daemons.iter().any(is_away);
        if waits {
            state.daemon_waiters.push(cx.scheduler.queue.current);
        }
        waits
    }

    pub(super) fn wake_daemon_waiters(&self, cx: &mut Context) {
        if let Some(state) = cx.bodies.get_mut(&self.frame) {
            cx.scheduler.queue.wake_each(state.daemon_waiters.drain(..));
        }
    }
}
