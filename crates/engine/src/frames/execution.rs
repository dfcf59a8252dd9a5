//! The node of a container or the like: starts its execution, shows how that goes, and stops or replaces it.

use std::task::{Poll, ready};

use argosy_core::Phase;
use jiff::Timestamp;

use super::job::Job;
use super::winding_up::WindingUp;
use super::{Context, budgets, members};
use crate::execution::{
    Action, DEADLINE_EXCEEDED, Disruption, ExecutionKind, ExecutionReport, ExecutionState, Outcome,
};
use crate::scheduler::{GateId, Halt};
use crate::status::{Durability, Ending, NodeId, Progress, WriteNumber};
use crate::time;

/// How often an execution is replaced that machines have turned away, unless `failedPodRestart` says.
const DEFAULT_MAX_REPLACEMENTS: i32 = 10;
/// The longest wait before a replacement, in seconds.
const LONGEST_PAUSE: i64 = 30;
/// In the message of a node that has ended, this comes between why it did and what it still waits for.
const THEN_WAITING: &str = ". Waiting ";

pub(super) struct Execution {
    node: NodeId,
    stage: Stage,
}

enum Stage {
    /// There is no execution, as far as the run knows.
    Unstarted {
        not_before: Option<Timestamp>,
        awaited_write: Option<WriteNumber>,
    },
    /// It is being made.
    Starting,
    /// It exists, and may have to be stopped.
    Live,
    /// The node has ended, and keeps its locks and slots until the execution has too.
    Stopping,
    /// The backend is finding out what has become of it.
    Unknown,
    /// Its outcome is certain, so the node need not wait for its end.
    Foreseen,
    Ended,
}

impl Execution {
    pub(super) fn begin(cx: &mut Context, job: &Job) -> Self {
        let node = cx.status.nodes.id(job.node).clone();
        cx.scheduler.executions.open(node.clone(), cx.scheduler.queue.current);
        members::add(cx, job);
        Self { node, stage: Stage::Unstarted { not_before: None, awaited_write: None } }
    }

    pub(super) fn poll(&mut self, cx: &mut Context, job: &mut Job) -> Poll<Result<Ending, String>> {
        if let Some(report) = cx.scheduler.executions.take_report(&self.node)
            && let Some(ending) = self.hear(cx, job, *report)
        {
            return Poll::Ready(Ok(ending));
        }
        let may_exist =
            cx.scheduler.executions.is_found(&self.node) || cx.status.nodes[job.node].phase != Phase::Pending;
        match self.stage {
            Stage::Unstarted { .. } if may_exist => {
                self.command(cx, Action::Follow(job.execution_spec(cx, job.template().clone())?));
                cx.scheduler.executions.await_report(self.node.clone());
                self.stage = Stage::Unknown;
            }
            Stage::Unstarted { .. } | Stage::Starting => match self.reason_to_stop(cx, job)? {
                Some(ending) => return Poll::Ready(Ok(ending)),
                None => ready!(self.start(cx, job))?,
            },
            Stage::Live if cx.status.nodes[job.node].phase.is_final() => self.stop(cx),
            Stage::Live => match self.reason_to_stop(cx, job)? {
                // Nothing need wait for a daemon that has done its job, unless a lock depends on it.
                Some(ending)
                    if ending.phase == Phase::Succeeded && cx.status.locks_over(&cx.workflow, job.node).is_none() =>
                {
                    return Poll::Ready(Ok(ending));
                }
                Some(ending) => {
                    cx.status.nodes.finish_ahead_of_execution(job.node, &ending);
                    self.stop(cx);
                }
                None => {}
            },
            Stage::Stopping | Stage::Unknown | Stage::Foreseen | Stage::Ended => {}
        }
        Poll::Pending
    }

    pub(super) fn close(&self, cx: &mut Context, job: &mut Job) {
        cx.status.nodes.close_execution(job.node);
        members::end_with_node(cx, job);
        if matches!(self.stage, Stage::Foreseen) {
            return WindingUp::start(cx, self.node.clone(), std::mem::take(&mut job.slots.in_workflow));
        }
        cx.scheduler.executions.close(&self.node);
        if matches!(self.stage, Stage::Starting) {
            self.command(cx, Action::Cancel);
        }
        // The execution stops only when it is released, which waits for the next write.
        if matches!(self.stage, Stage::Starting | Stage::Live) {
            cx.status.batch.hurry();
        }
        self.command(cx, Action::Release);
    }

    fn command(&self, cx: &mut Context, action: Action) {
        cx.command(self.node.clone(), ExecutionKind::Container, action);
    }

    fn start(&mut self, cx: &mut Context, job: &mut Job) -> Poll<Result<(), String>> {
        let Stage::Unstarted { not_before, awaited_write } = &mut self.stage else { return Poll::Ready(Ok(())) };
        if cx.holds_back() || !job.slots.in_workflow && !cx.has_room(GateId::Workflow, job.place.boundary()) {
            return Poll::Pending;
        }
        job.slots.take_in_workflow(cx);
        if not_before.is_some_and(|moment| !cx.scheduler.queue.has_come(moment)) {
            return Poll::Pending;
        }
        let budget = budgets::record(cx, job);
        ready!(cx.await_write(awaited_write, |status| status.barrier()));
        if let Some(budget) = budget {
            ready!(budgets::create(cx, budget))?;
        }
        // An execution's deadline is in whole seconds, so with less than one left the workflow's is awaited here.
        let deadline = cx.limits.deadline.filter(|_| !job.place.on_exit);
        if cx.scheduler.is_handing_over || deadline.is_some_and(|deadline| time::seconds_after(cx.now(), 1) > deadline)
        {
            return Poll::Pending;
        }
        self.command(cx, Action::Start(job.execution_spec(cx, job.template().clone())?));
        self.stage = Stage::Starting;
        Poll::Ready(Ok(()))
    }

    fn stop(&mut self, cx: &mut Context) {
        cx.status.batch.hurry();
        self.command(cx, Action::Stop);
        self.stage = Stage::Stopping;
    }

    fn reason_to_stop(&self, cx: &mut Context, job: &Job) -> Result<Option<Ending>, String> {
        let is_daemoned = cx.status.nodes[job.node].is_daemoned();
        // Only a daemon outlives its template, and it has then done its job. So has one in no template, once it is ready.
        if job.place.has_outlived_template(cx) || (is_daemoned && job.place.body.is_none()) {
            return Ok(Some(Ending::success()));
        }
        // A halt ends the daemon's template, whose exit hooks may need it until then.
        if is_daemoned {
            return Ok(None);
        }
        match cx.halt(job.place.on_exit) {
            Some(Halt::Shutdown(strategy)) => {
                // Argo's message has a second space if the step had started.
                let space = if matches!(self.stage, Stage::Live) { "  " } else { " " };
                Ok(Some(Ending::failure(format!("workflow shutdown with strategy:{space}{strategy}"))))
            }
            Some(halt) => Ok(Some(Ending::failure(halt.message()))),
            None => job.timed_out(cx),
        }
    }

    /// Shows the report in the node, and returns its ending if that was the last.
    fn hear(&mut self, cx: &mut Context, job: &mut Job, report: ExecutionReport) -> Option<Ending> {
        let nodes = &mut cx.status.nodes;
        let is_open = !nodes[job.node].phase.is_final();
        if let Some(host) = &report.host {
            nodes.set_host(job.node, host);
        }
        if let Some(progress) = Progress::parse(&report.progress).filter(|_| is_open) {
            nodes.set_progress(job.node, progress);
        }
        if !matches!(report.state, ExecutionState::Absent) {
            job.slots.take_in_workflow(cx);
        }
        // A template's lock or slot is freed with its node, so under those the node lasts as long as the execution.
        if let Some(outcome) = report.foreseen.filter(|_| is_open && !job.is_under_template_limit()) {
            self.stage = Stage::Foreseen;
            members::show(cx, job, &report.members);
            return Some(conclude(cx, job, *outcome));
        }
        let live = if matches!(self.stage, Stage::Stopping) { Stage::Stopping } else { Stage::Live };
        self.stage = match report.state {
            ExecutionState::Absent => Stage::Unstarted { not_before: None, awaited_write: None },
            ExecutionState::Starting => Stage::Starting,
            ExecutionState::Running { ip } if is_open && cx.status.nodes[job.node].phase != Phase::Running => {
                if job.is_daemon() {
                    cx.status.nodes.set_daemon_ready(job.node, ip);
                }
                cx.status.nodes.derive(job.node, Phase::Running, "");
                live
            }
            ExecutionState::Broken(message) if is_open => {
                cx.status.nodes.finish_ahead_of_execution(job.node, &Ending::error(message));
                live
            }
            ExecutionState::Pending | ExecutionState::Running { .. } | ExecutionState::Broken(_) => live,
            ExecutionState::Concluding => Stage::Unknown,
            ExecutionState::Disrupted(outcome, disruption) if is_open && may_replace(cx, job, &disruption) => {
                self.replace(cx, job, disruption, &outcome.message);
                return None;
            }
            ExecutionState::Ended(outcome) | ExecutionState::Disrupted(outcome, _) => {
                self.stage = Stage::Ended;
                members::show(cx, job, &report.members);
                return Some(conclude(cx, job, outcome));
            }
        };
        if !cx.status.nodes[job.node].phase.is_final() {
            members::show(cx, job, &report.members);
            if let Some(message) = report.wait.or(report.message) {
                cx.status.nodes.set_message(job.node, &message);
            }
        } else if let Some(wait) = report.wait {
            let why = stored_ending(cx, job).message;
            cx.status.nodes.set_message(job.node, &if why.is_empty() { wait } else { format!("{why}. {wait}") });
        }
        None
    }

    fn replace(&mut self, cx: &mut Context, job: &Job, disruption: Disruption, cause: &str) {
        let earlier = cx.status.nodes[job.node].failed_pod_restarts.unwrap_or(0);
        cx.status.nodes.replace_execution(job.node, disruption.instance, cause);
        self.command(cx, Action::Discard);
        // One deletion is no reason to wait, but something that deletes every execution must not make us spin.
        let pause = 2_i64.saturating_pow(earlier.unsigned_abs() + u32::from(disruption.is_by_host)) - 1;
        let not_before = Some(time::seconds_after(cx.now(), pause.min(LONGEST_PAUSE)));
        self.stage = Stage::Unstarted { not_before, awaited_write: None };
    }
}

/// One that was deleted is always replaced. Machines could turn executions away for ever, so that has a limit.
fn may_replace(cx: &Context, job: &Job, disruption: &Disruption) -> bool {
    let policy = cx.workflow.settings.config.failed_pod_restart.as_ref();
    let most = policy.and_then(|policy| policy.max_restarts).unwrap_or(DEFAULT_MAX_REPLACEMENTS);
    let is_allowed = policy.is_none_or(|policy| policy.enabled != Some(false))
        && cx.status.nodes[job.node].failed_pod_restarts.unwrap_or(0) < most;
    !disruption.has_begun && (is_allowed || !disruption.is_by_host)
}

fn conclude(cx: &mut Context, job: &Job, outcome: Outcome) -> Ending {
    let durability = if outcome.is_reproducible { Durability::Derivable } else { Durability::MustPersist };
    cx.status.nodes.set_resources(job.node, outcome.resources);
    if let Some(usage) = &outcome.usage {
        cx.status.nodes.set_usage(job.node, usage);
    }
    if outcome.outputs.is_some() {
        cx.status.nodes.set_outputs(job.node, outcome.outputs, durability);
    }
    if cx.status.nodes[job.node].phase.is_final() {
        return stored_ending(cx, job);
    }
    let mut ending = Ending { moment: outcome.finished_at, ..Ending::new(outcome.phase, outcome.message) };
    // The backend and we both enforce the workflow's deadline. The message must not depend on who is first.
    if outcome.is_past_deadline && cx.halt(job.place.on_exit) == Some(Halt::Deadline) {
        ending.message = DEADLINE_EXCEEDED.to_owned();
    } else if ending.phase == Phase::Succeeded
        || ending.phase == Phase::Failed && job.place.attempt.is_some() && !job.is_daemon()
    {
        // If each failed attempt had to persist, a large workflow of flaky steps would do little but write its status.
        ending.durability = durability;
    }
    ending
}

/// The ending of a node that has ended ahead of its execution, without what it has waited for since.
fn stored_ending(cx: &Context, job: &Job) -> Ending {
    let node = &cx.status.nodes[job.node];
    let why = node.message.split(THEN_WAITING).next().filter(|_| node.phase.is_unsuccessful());
    Ending::new(node.phase, why.unwrap_or_default())
}
