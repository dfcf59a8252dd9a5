//! What every kind of work knows of the call that it belongs to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use argosy_core::{Phase, Template};
use jiff::Timestamp;

use super::Context;
use super::place::Place;
use crate::execution::{ExecutionSpec, Ingredients};
use crate::json::to_json;
use crate::scheduler::GateId;
use crate::scope::{Evaluator, Locals, Target};
use crate::status::{Ending, NodeKey};
use crate::time;

pub(super) struct Job {
    pub node: NodeKey,
    pub place: Place,
    pub target: Target,
    pub locals: Locals,
    pub slots: Slots,
}

/// Which limits of `parallelism` a call counts against.
#[derive(Default)]
pub(super) struct Slots {
    pub in_template: bool,
    pub in_workflow: bool,
}

impl Slots {
    pub(super) fn take_in_workflow(&mut self, cx: &mut Context) {
        if !self.in_workflow {
            self.in_workflow = true;
            cx.scheduler.gates.take_slot(GateId::Workflow);
        }
    }

    pub(super) fn free(&self, cx: &mut Context, place: &Place) {
        if self.in_workflow {
            cx.scheduler.gates.free_slot(GateId::Workflow);
        }
        if let Some(gate) = place.gate().filter(|_| self.in_template) {
            cx.scheduler.gates.free_slot(gate);
        }
    }
}

impl Job {
    pub(super) fn template(&self) -> &Arc<Template> {
        &self.locals.compiled.template
    }

    pub(super) fn is_daemon(&self) -> bool {
        self.template().daemon == Some(true)
    }

    /// Whether this template or one around it has a lock or a `parallelism`.
    pub(super) fn is_under_template_limit(&self) -> bool {
        let template = self.template();
        template.synchronization.is_some()
            || template.parallelism.is_some_and(|limit| limit > 0)
            || self.place.body.as_ref().is_some_and(|body| body.is_under_limit)
    }

    pub(super) fn evaluator<'a>(&'a self, cx: &'a Context, field: &str) -> Evaluator<'a> {
        cx.evaluator(Some(&self.locals), field)
    }

    /// The hosts on which the nearest retried call above has failed.
    pub(super) fn avoided_hosts(&self) -> &[String] {
        match (&self.place.attempt, &self.place.body) {
            (Some(attempt), _) => &attempt.avoided_hosts,
            (None, Some(body)) => &body.avoided_hosts,
            (None, None) => &[],
        }
    }

    /// How a halt ends this work, if there is one.
    pub(super) fn halted(&self, cx: &Context) -> Option<Ending> {
        cx.halt(self.place.on_exit).map(|halt| Ending::failure(halt.message()))
    }

    /// When the template's `timeout` or `pendingTimeout` ends for this node.
    fn timeout(&self, cx: &Context, text: &str) -> Result<Option<Timestamp>, String> {
        if text.is_empty() {
            return Ok(None);
        }
        let text = self.evaluator(cx, "timeout").text(text)?;
        if text.is_empty() {
            return Ok(None);
        }
        let duration = time::parse(&text).map_err(|error| format!("invalid timeout format {error}"))?;
        Ok(Some(time::after(cx.status.nodes[self.node].started_at.get().unwrap_or(cx.now()), duration)))
    }

    /// Ends a node that is still Pending after either of its timeouts. Until then, sets the alarm.
    pub(super) fn timed_out(&self, cx: &mut Context) -> Result<Option<Ending>, String> {
        if cx.status.nodes[self.node].phase != Phase::Pending {
            return Ok(None);
        }
        let limits = [self.timeout(cx, &self.template().timeout)?, self.timeout(cx, &self.template().pending_timeout)?];
        let is_late = limits.into_iter().flatten().min().is_some_and(|limit| cx.scheduler.queue.has_come(limit));
        Ok(is_late.then(|| Ending::failure("timeout")))
    }

    /// The steps or DAG template around the node.
    pub(super) fn boundary(&self) -> Option<&Arc<Template>> {
        self.place.body.as_ref().map(|body| &body.compiled().template)
    }

    pub(super) fn execution_spec(&self, cx: &Context, template: Arc<Template>) -> Result<ExecutionSpec, String> {
        let node = &cx.status.nodes[self.node];
        let ingredients = Ingredients {
            workflow: cx.workflow.clone(),
            account: cx.scope.meter.account.clone(),
            is_charged: AtomicBool::new(false),
            globals: cx.scope.globals.clone(),
            locals: self.locals.clone(),
            template,
            boundary: self.boundary().cloned(),
            node_id: node.id.to_string(),
            has_begun: node.phase != Phase::Pending,
            replacements: node.failed_pod_restarts.unwrap_or(0),
            replaced_instance: node.restarting_pod_uid.clone(),
            locks: cx.status.locks_over(&cx.workflow, self.node).as_ref().map(to_json),
            workflow_deadline: cx.limits.deadline.filter(|_| !self.place.on_exit),
            retry_deadline: self.place.attempt.as_ref().and_then(|attempt| attempt.deadline),
            timeout: self.timeout(cx, &self.template().timeout)?,
            captures_result: self.place.captures_result,
            on_exit: self.place.on_exit,
            volumes: self.place.volumes.clone(),
            claims: cx.status.fields.persistent_volume_claims.to_vec(),
            avoided_hosts: self.avoided_hosts().to_vec(),
        };
        Ok(ExecutionSpec { ingredients: Arc::new(ingredients), now: cx.now() })
    }
}
