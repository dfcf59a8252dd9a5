//! One execution's way from a request to a pod that has ended. `conclusion` then decides how it went.

use std::sync::Arc;

use argosy_core::keys::annotation;
use argosy_core::{Phase, Template};
use argosy_engine::execution::{ExecutionReport, ExecutionSpec, ExecutionState, Outcome};
use argosy_engine::{NodeId, time};
use jiff::Timestamp;

use crate::conclusion::{self, Conclusion, Subject};
use crate::members::{Members, pending_reason};
use crate::observed::{Pod, PodPhase};
use crate::tracker::{Presence, Tracked};
use crate::{Creation, PodEffect, Stop, StopScope, TaskResult};

/// How long after its grace period a pod that has not stopped counts as out of reach. All times are in seconds.
const STOP_MARGIN: i64 = 30;
/// How long the supervisor gets to notice by itself that the work has failed, which saves a signal.
const SELF_STOP: i64 = 2;
/// How long a pod may outlast its work before the node says why.
const LINGER_NOTICE: i64 = 10;
const LONGEST_BACKOFF: i64 = 30;

enum State {
    /// There is no pod, and none is wanted.
    Absent,
    Wanted(ExecutionSpec),
    /// The shell is creating the pod, and may have given a reason for a delay.
    Creating(Option<String>),
    /// The shell has replied. `is_stranger` says whether a pod in that reply belongs to another workflow.
    Answered {
        creation: Creation,
        is_stranger: bool,
    },
    BackingOff {
        until: Timestamp,
        reason: String,
    },
    /// The pod is there, and has not ended.
    Following,
    /// The pod should be there and is not in the watch, so the API server is being asked.
    Checking {
        /// Whether it has left the watch since the question went out, so that the answer may be out of date.
        has_left_again: bool,
    },
    /// The pod has ended, is gone, or is out of reach.
    Concluding(Conclusion),
    /// The last report is made.
    Done,
}

pub(crate) struct Execution {
    /// The name of its pod.
    pub name: String,
    node_name: String,
    pub subject: Subject,
    state: State,
    /// How many creations have failed.
    failures: u32,
    /// Whether the node is past Pending.
    has_run: bool,
    /// Whether the run has asked to stop it, and when that was first acted on.
    is_stopped: bool,
    stopped_at: Option<Timestamp>,
    /// When its main containers were first seen to have ended, or one of them to have failed.
    work_ended_at: Option<Timestamp>,
    /// How much of what outlasts the work has been told to stop.
    signalled: Option<StopScope>,
}

/// What an execution is polled with.
pub(crate) struct Turn<'a> {
    pub now: Timestamp,
    /// When to poll it again.
    pub alarm: Option<Timestamp>,
    pub effects: &'a mut Vec<PodEffect>,
    /// What the run is to be told.
    pub report: ExecutionReport,
}

impl Turn<'_> {
    /// Whether these seconds have passed since `start`. If not, sets the alarm for then.
    pub(crate) fn has_passed(&mut self, start: Timestamp, seconds: i64) -> bool {
        let moment = time::seconds_after(start, seconds);
        if self.now < moment {
            self.alarm = Some(self.alarm.map_or(moment, |alarm| alarm.min(moment)));
        }
        self.now >= moment
    }
}

impl Execution {
    pub(crate) fn new(node: NodeId, spec: &ExecutionSpec, result: Option<Arc<TaskResult>>) -> Self {
        Self {
            name: spec.pod_name().to_owned(),
            node_name: spec.node_name().to_owned(),
            subject: Subject::new(node, spec, result),
            state: State::Absent,
            failures: 0,
            has_run: spec.has_begun(),
            is_stopped: false,
            stopped_at: None,
            work_ended_at: None,
            signalled: None,
        }
    }

    pub(crate) fn start(&mut self, spec: ExecutionSpec) {
        if matches!(self.state, State::Absent) {
            self.state = State::Wanted(spec);
        }
    }

    pub(crate) fn cancel(&mut self) -> Option<PodEffect> {
        match self.state {
            State::Creating(_) | State::Answered { creation: Creation::Delayed(_), .. } => {
                return Some(PodEffect::Cancel { name: self.name.clone() });
            }
            State::Wanted(_) => self.state = State::Done,
            _ => {}
        }
        None
    }

    pub(crate) fn stop(&mut self) {
        self.is_stopped = true;
        self.has_run = true;
    }

    /// The hashes of two nodes' names can collide, and with them the names of their pods.
    pub(crate) fn owns(&self, pod: &Pod) -> bool {
        pod.metadata.annotations.text(annotation::NODE_NAME) == Some(&self.node_name)
    }

    pub(crate) fn note_creation(&mut self, creation: Creation, is_stranger: bool) {
        if matches!(self.state, State::Creating(_) | State::Answered { .. }) {
            self.state = State::Answered { creation, is_stranger };
        }
    }

    pub(crate) fn note_departure(&mut self) {
        if let State::Checking { has_left_again } = &mut self.state {
            *has_left_again = true;
        }
    }

    pub(crate) fn must_read_again(&self) -> bool {
        matches!(self.state, State::Checking { has_left_again: true })
    }

    pub(crate) fn note_read(&mut self, exists: bool) {
        if let State::Checking { has_left_again } = self.state {
            self.state =
                if exists || has_left_again { State::Following } else { State::Concluding(Conclusion::default()) };
        }
    }

    pub(crate) fn note_result_read(&mut self) {
        if let State::Concluding(conclusion) = &mut self.state {
            conclusion.note_result_read();
        }
    }

    /// `tracked` is the last view of the execution's pod. Returns a report, unless there is nothing new to say.
    pub(crate) fn poll(&mut self, mut tracked: Option<&mut Tracked>, turn: &mut Turn<'_>) -> Option<ExecutionReport> {
        if matches!(self.state, State::Done) {
            return None;
        }
        match tracked.as_deref_mut() {
            Some(tracked) if !self.owns(&tracked.pod) => {
                return self.fail(format!("pod {} belongs to another node", self.name));
            }
            Some(tracked) => self.follow(tracked, turn),
            None if matches!(self.state, State::Checking { .. } | State::Concluding(_)) => {
                turn.report.state = ExecutionState::Concluding
            }
            None => return self.make_pod(turn),
        }
        if let State::Concluding(conclusion) = &mut self.state {
            self.subject.has_started |= self.has_run;
            conclusion.poll(&self.subject, &self.name, tracked.as_deref(), turn);
        }
        if turn.report.state.outcome().is_some() {
            self.state = State::Done;
        }
        Some(std::mem::take(&mut turn.report))
    }

    fn fail(&mut self, message: String) -> Option<ExecutionReport> {
        self.state = State::Done;
        Some(ExecutionState::Ended(Outcome::new(Phase::Error, message)).into())
    }

    fn check(&mut self, turn: &mut Turn<'_>) {
        self.state = State::Checking { has_left_again: false };
        turn.effects.push(PodEffect::Read { node: self.subject.node.clone(), name: self.name.clone() });
    }

    /// Asks for the pod, and again after a backoff, until one is seen.
    fn make_pod(&mut self, turn: &mut Turn<'_>) -> Option<ExecutionReport> {
        let has_had_pod = self.has_run || self.subject.result.as_ref().is_some_and(|result| result.shows_work());
        let starting = |reason: &str| {
            Some(ExecutionReport { message: Some(reason.to_owned()), ..ExecutionState::Starting.into() })
        };
        self.state = match std::mem::replace(&mut self.state, State::Absent) {
            State::Creating(delay) => State::Creating(delay),
            State::Answered { creation: Creation::Delayed(reason), .. } => State::Creating(Some(reason)),
            State::Answered { creation: Creation::Refused(message), .. } => return self.fail(message),
            State::Answered { creation: Creation::Failed(reason), .. } => self.back_off(turn, reason),
            State::Answered { is_stranger: true, .. } => {
                self.back_off(turn, format!("Waiting for pod {} to go: it does not belong to this workflow", self.name))
            }
            State::Answered { creation: Creation::Exists(pod), .. } => {
                turn.effects.push(PodEffect::delete(&pod, false));
                self.back_off(turn, format!("Waiting for an earlier pod {} to be deleted", self.name))
            }
            state if has_had_pod || matches!(state, State::Following) => {
                self.check(turn);
                return Some(ExecutionState::Concluding.into());
            }
            State::Wanted(spec) => {
                turn.effects.push(PodEffect::Create(spec));
                State::Creating(None)
            }
            state => state,
        };
        match &self.state {
            State::Creating(delay) => starting(delay.as_deref()?),
            State::BackingOff { until, reason } if !turn.has_passed(*until, 0) => starting(reason),
            _ => {
                self.state = State::Absent;
                Some(ExecutionState::Absent.into())
            }
        }
    }

    fn back_off(&mut self, turn: &Turn<'_>, reason: String) -> State {
        let until = time::seconds_after(turn.now, 2_i64.saturating_pow(self.failures).min(LONGEST_BACKOFF));
        self.failures += 1;
        State::BackingOff { until, reason }
    }

    fn follow(&mut self, tracked: &mut Tracked, turn: &mut Turn<'_>) {
        let pod = tracked.pod.clone();
        let template = self.subject.template.clone();
        let members = Members::of(&template, &pod);
        self.subject.has_started |= members.have_started();
        let reported = self.subject.result.as_ref().and_then(|result| result.progress.get());
        turn.report.progress =
            reported.or(pod.metadata.annotations.text(annotation::PROGRESS)).unwrap_or_default().into();
        turn.report.host = Some(pod.spec.node_name.clone());
        let command = self.subject.result.as_ref().and_then(|result| result.command);
        let is_undisturbed = tracked.disruption.is_none();
        match self.state {
            State::Concluding(_) => return,
            _ if pod.has_ended() || is_undisturbed && members.failure_to_stage(command).is_some() => {
                self.state = State::Concluding(Conclusion::default());
                return;
            }
            State::Checking { .. } => {}
            _ if tracked.presence == Presence::Left => self.check(turn),
            _ => self.state = State::Following,
        }
        // Once the supervisor has gone too, a member's end may be part of a disruption that is yet to show.
        let shows_ends = is_undisturbed && members.supervisor().is_some();
        turn.report.members = members.reports(|container| {
            shows_ends && !self.subject.may_have_cut_short(container) && !members.may_lack_executor(container)
        });
        if matches!(self.state, State::Following) && !self.is_stopped {
            turn.report.foreseen = conclusion::foresee(&self.subject, tracked, &members);
        }
        self.show_phase(&template, &pod, &mut turn.report);
        if let Some(due) = pod.metadata.deletion_timestamp.get() {
            self.follow_deletion(&pod, &members, due, turn);
        } else if self.is_stopped {
            turn.effects.extend(tracked.stop(self.order(&pod, &members, StopScope::Pod)));
            let since = *self.stopped_at.get_or_insert(turn.now);
            if turn.has_passed(since, pod.grace_seconds().saturating_add(STOP_MARGIN)) {
                turn.report.wait = Some(format!("Waiting for pod {} to stop", self.name));
            }
        // A pod is Pending until all its containers have started, even if main has ended. Stopping it would delete it.
        } else if pod.status.phase == PodPhase::Running {
            self.stop_leftovers(&pod, &members, turn);
        }
    }

    fn show_phase(&mut self, template: &Template, pod: &Pod, report: &mut ExecutionReport) {
        let is_ready = template.daemon != Some(true) || pod.status.container_statuses.iter().all(|each| each.ready);
        report.state = ExecutionState::Pending;
        match pod.status.phase {
            PodPhase::Unknown => {
                report.state = ExecutionState::Broken(format!("Unexpected pod phase for {}: Unknown", self.name))
            }
            _ if pod.metadata.deletion_timestamp.get().is_some() => {}
            PodPhase::Running if is_ready || self.has_run => {
                self.has_run = true;
                report.state = ExecutionState::Running { ip: pod.status.pod_ip.clone() };
            }
            PodPhase::Running => report.message = Some("Waiting for the daemon's containers to be ready".to_owned()),
            _ => report.message = Some(pending_reason(pod)),
        }
    }

    /// Only its kubelet can end a pod that is being deleted, so one on a node that is cut off stays as it is.
    fn follow_deletion(&mut self, pod: &Pod, members: &Members, due: Timestamp, turn: &mut Turn<'_>) {
        let name = &self.name;
        if !turn.has_passed(due, STOP_MARGIN) {
            turn.report.message = Some(format!("Waiting for pod {name} to stop: it is being deleted"));
        } else if self.subject.is_under_lock && !members.have_ended() {
            turn.report.wait = Some(format!(
                "Waiting for pod {name} to stop, since it runs under a lock: node {} does not answer. If that machine \
                 is off, delete its Node or force-delete the pod",
                pod.spec.node_name
            ));
        } else {
            self.state = State::Concluding(Conclusion::default());
        }
    }

    /// Stops what runs on after the work is over: the rest of a failed set at once, and sidecars after the supervisor.
    fn stop_leftovers(&mut self, pod: &Pod, members: &Members, turn: &mut Turn<'_>) {
        if !members.have_ended() && !members.has_failure() {
            if self.has_run {
                let result = self.subject.result.as_ref().filter(|result| !result.is_complete);
                turn.report.message = Some(result.map(|result| result.message.to_string()).unwrap_or_default());
            }
            return;
        }
        let since = *self.work_ended_at.get_or_insert(turn.now);
        let Some(running) = members.supervisor().or_else(|| members.first_running()) else { return };
        let scope = if members.supervisor().is_none() {
            Some(StopScope::Pod)
        } else {
            let is_due = members.has_failure() && (!members.have_ended() || turn.has_passed(since, SELF_STOP));
            is_due.then_some(StopScope::Work)
        };
        if let Some(scope) = scope.filter(|_| scope > self.signalled) {
            self.signalled = Some(scope);
            self.subject.has_stopped_members |= !members.have_ended();
            turn.effects.push(PodEffect::Stop(self.order(pod, members, scope)));
        }
        if turn.has_passed(since, LINGER_NOTICE) {
            let task = match members.supervisor() {
                Some(_) => "save the outputs and reach the API server. Its log says what keeps it",
                None => "stop",
            };
            turn.report.message = Some(format!("Waiting for container {running} to {task}"));
        }
    }

    fn order(&self, pod: &Pod, members: &Members, scope: StopScope) -> Stop {
        Stop { name: self.name.clone(), uid: pod.metadata.uid.to_string(), mains: members.main_names(), scope }
    }
}
