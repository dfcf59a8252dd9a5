//! Gathers what is needed to judge a pod that has ended, is gone or is out of reach, and makes its last report.

use std::sync::Arc;

use argosy_core::{Outputs, Phase, Template};
use argosy_engine::NodeId;
use argosy_engine::execution::{Disruption, ExecutionReport, ExecutionSpec, ExecutionState, Outcome};
use jiff::Timestamp;

use crate::execution::Turn;
use crate::members::Members;
use crate::observed::{ContainerStatus, Pod};
use crate::tracker::Tracked;
use crate::verdict::{Findings, Verdict};
use crate::{PodEffect, TaskResult, resources};

/// How long the task result of a pod that has ended may take to show, in seconds, and when the node says so.
const RESULT_WAIT: i64 = 120;
const RESULT_NOTICE: i64 = 5;
/// How long a kubelet may take to hear that a pod is gone, and to kill it after its grace period.
const KILL_MARGIN: i64 = 5;

/// What is known of an execution apart from its pod.
pub(crate) struct Subject {
    pub node: NodeId,
    pub template: Arc<Template>,
    pub is_under_lock: bool,
    needs_outputs: bool,
    replacements: i32,
    pub result: Option<Arc<TaskResult>>,
    /// Whether a main container was ever seen to start.
    pub has_started: bool,
    /// Whether we signalled a container set while one of its members was still at work.
    pub has_stopped_members: bool,
}

impl Subject {
    pub(crate) fn new(node: NodeId, spec: &ExecutionSpec, result: Option<Arc<TaskResult>>) -> Self {
        Self {
            node,
            template: spec.template().clone(),
            is_under_lock: spec.is_under_lock(),
            needs_outputs: spec.needs_outputs(),
            replacements: spec.replacements(),
            result: result.filter(|result| result.follows(spec.replacements())),
            has_started: false,
            has_stopped_members: false,
        }
    }

    /// Takes the result, unless it is stale or is that of a pod which has been replaced.
    pub(crate) fn offer(&mut self, result: &Arc<TaskResult>) {
        if result.follows(self.replacements) && self.result.as_ref().is_none_or(|known| !known.is_newer_than(result)) {
            self.result = Some(result.clone());
        }
    }

    /// Whether the container's clean exit may be no more than its answer to our signal.
    pub(crate) fn may_have_cut_short(&self, container: &ContainerStatus) -> bool {
        self.has_stopped_members && container.state.terminated.as_ref().is_some_and(|exit| exit.exit_code == 0)
    }
}

#[derive(Default, PartialEq, Eq)]
enum ResultRead {
    #[default]
    NotAsked,
    Asked,
    Answered,
}

#[derive(Default)]
pub(crate) struct Conclusion {
    read: ResultRead,
    /// When it first had to wait.
    since: Option<Timestamp>,
}

impl Conclusion {
    pub(crate) fn note_result_read(&mut self) {
        self.read = ResultRead::Answered;
    }

    /// `tracked` is the last that was seen of the pod, if anything was.
    pub(crate) fn poll(&mut self, subject: &Subject, name: &str, tracked: Option<&Tracked>, turn: &mut Turn<'_>) {
        let pod = tracked.map(|tracked| &*tracked.pod);
        let members = pod.map(|pod| Members::of(&subject.template, pod));
        let findings = Findings {
            members: members.as_ref(),
            disruption: tracked.and_then(|tracked| tracked.disruption.as_deref()),
            result: subject.result.as_deref(),
            has_started: subject.has_started,
            is_daemon: subject.template.daemon == Some(true),
            needs_outputs: subject.needs_outputs,
        };
        turn.report.state = ExecutionState::Concluding;
        if self.has_evidence(subject, &findings, turn) && self.is_surely_dead(subject, &findings, pod, turn) {
            if findings.disruption.is_none() && findings.failure_to_stage().is_some() {
                turn.effects.push(PodEffect::NeedsInit(subject.template.clone()));
            }
            judge(subject, name, &findings, pod, &mut turn.report);
            if let ExecutionState::Ended(outcome) | ExecutionState::Disrupted(outcome, _) = &mut turn.report.state {
                outcome.usage =
                    pod.map(|pod| resources::usage_of(pod, findings.result.and_then(TaskResult::work), turn.now));
            }
        }
    }

    /// Whether there is a complete task result, or it is no use waiting longer for one.
    fn has_evidence(&mut self, subject: &Subject, findings: &Findings, turn: &mut Turn<'_>) -> bool {
        if findings.failure_to_stage().is_some() {
            return true;
        }
        if findings.lacks_result() {
            let since = *self.since.get_or_insert(turn.now);
            if turn.has_passed(since, RESULT_NOTICE) {
                turn.report.wait = Some("Waiting for the task result of the pod, which has ended".to_owned());
            }
            return turn.has_passed(since, RESULT_WAIT);
        }
        if findings.complete_result().is_some() || findings.is_calm() && !findings.has_started {
            return true;
        }
        // Nothing shows whether a pod that did not end well has written a result, and the watch may not have brought it.
        if self.read == ResultRead::NotAsked {
            self.read = ResultRead::Asked;
            turn.effects.push(PodEffect::ReadResult(subject.node.clone()));
        }
        self.read == ResultRead::Answered
    }

    /// A pod that is removed by force, or with its Node, may run on until its kubelet has given it its grace period.
    /// That matters only under a lock.
    fn is_surely_dead(
        &mut self,
        subject: &Subject,
        findings: &Findings,
        pod: Option<&Pod>,
        turn: &mut Turn<'_>,
    ) -> bool {
        let may_run = findings.members.map_or(findings.has_started, Members::may_run);
        let is_idle = findings.reported_exit_code().is_some() || findings.failure_to_stage().is_some();
        if !subject.is_under_lock || !may_run || is_idle {
            return true;
        }
        let since = *self.since.get_or_insert(turn.now);
        let grace = pod.map_or(Pod::DEFAULT_GRACE_SECONDS, Pod::grace_seconds);
        turn.report.wait =
            Some("Waiting out the grace period of a pod that was removed while it ran under a lock".to_owned());
        turn.has_passed(since, grace.saturating_add(KILL_MARGIN))
    }
}

fn judge(subject: &Subject, name: &str, findings: &Findings, pod: Option<&Pod>, report: &mut ExecutionReport) {
    let verdict = findings.verdict();
    let is_own_end = matches!(verdict, Verdict::Ended(_));
    let has_begun = !matches!(verdict, Verdict::NotBegun(_));
    let mut outcome = match verdict {
        Verdict::Ended(outcome)
            if outcome.phase == Phase::Succeeded && findings.lacks_result() && findings.needs_outputs =>
        {
            Outcome::new(Phase::Error, format!("pod {name} has ended, but its outputs never came in a task result"))
        }
        Verdict::Ended(outcome) => outcome,
        Verdict::NotBegun(cause) | Verdict::CutShort(cause) => Outcome::new(Phase::Error, cause),
    };
    // The pod may be deleted before a restore, so a failure is reproducible only if the task result alone shows it.
    let is_in_result = || {
        let without_pod = Findings { members: None, ..*findings }.verdict();
        matches!(without_pod, Verdict::Ended(same) if same.phase == outcome.phase && same.message == outcome.message)
    };
    outcome.is_reproducible =
        findings.is_calm() && !findings.lacks_result() && (outcome.phase == Phase::Succeeded || is_in_result());
    outcome.outputs = findings.result.and_then(|result| result.outputs.clone());
    if let Some(code) = findings.reported_exit_code().filter(|_| !findings.is_calm()) {
        outcome.outputs.get_or_insert_default().exit_code = Some(code.to_owned());
    }
    if let Some((pod, members)) = pod.zip(findings.members) {
        // A member that is left out gets the phase of the pod's node.
        let was_whole = is_own_end && (findings.is_calm() || outcome.phase == Phase::Succeeded);
        report.members = members.reports(|container| {
            let has_failed = container.state.terminated.as_ref().is_some_and(|exit| exit.exit_code != 0);
            was_whole && !subject.may_have_cut_short(container)
                || is_own_end && has_failed
                || findings.disruption.is_some_and(|disruption| disruption.came_after(container))
        });
        add_what_the_pod_shows(&mut outcome, pod, members);
    }
    report.state = if is_own_end {
        ExecutionState::Ended(outcome)
    } else {
        let is_by_host = findings.disruption.is_some_and(|disruption| disruption.is_by_node);
        let instance = pod.map(|pod| pod.metadata.uid.clone()).unwrap_or_default();
        ExecutionState::Disrupted(outcome, Disruption { has_begun, is_by_host, instance })
    };
}

/// The outcome that [`judge`] will come to, if the task result leaves no doubt before the kubelet has reported.
///
/// A failure waits, since only the kubelet knows its reason.
pub(crate) fn foresee(subject: &Subject, tracked: &Tracked, members: &Members) -> Option<Box<Outcome>> {
    let result =
        subject.result.as_ref().filter(|result| !result.attempt.is_empty() && members.have_succeeded_by(result))?;
    if tracked.disruption.is_some() || !frees_nothing_scarce(&tracked.pod) {
        return None;
    }
    let mut outputs = result.outputs.clone();
    if members.has_one_named_main() {
        outputs.get_or_insert_default().exit_code = Some(result.exit_code.to_string());
    }
    Some(Box::new(Outcome {
        outputs,
        finished_at: result.finished_at,
        resources: resources::used_by(&tracked.pod, result.work()).into(),
        usage: result.work().map(|work| resources::usage_of(&tracked.pod, Some(work), work.1)),
        is_reproducible: true,
        ..Outcome::new(Phase::Succeeded, "")
    }))
}

/// The next pod might share a volume that this one's leftover processes write to, or have a machine added for a device
/// that is about to be free.
fn frees_nothing_scarce(pod: &Pod) -> bool {
    let mut limits = pod.spec.containers.iter().flat_map(|container| container.resources.limits.keys());
    pod.spec.volumes.iter().all(|volume| volume.private.is_some())
        && pod.spec.resource_claims.is_empty()
        && !limits.any(|name| name.contains('/'))
}

fn add_what_the_pod_shows(outcome: &mut Outcome, pod: &Pod, members: &Members) {
    outcome.resources = resources::used_by(pod, None).into();
    outcome.is_past_deadline = members.is_past_deadline() && outcome.phase != Phase::Succeeded;
    if let Some(code) = members.exit_code() {
        outcome.outputs.get_or_insert_default().exit_code = Some(code.to_string());
    }
}

/// The report for containers that nothing outside has disturbed, so that other backends can word theirs as pods do.
/// `outputs` count once the pod has ended.
pub(crate) fn report_undisturbed(template: &Template, pod: &Pod, outputs: Option<&Outputs>) -> ExecutionReport {
    let members = Members::of(template, pod);
    let mut state = ExecutionState::Running { ip: pod.status.pod_ip.clone() };
    if pod.has_ended() {
        let outputs = outputs.cloned().map(Box::new);
        let mut outcome = Outcome { outputs, is_reproducible: true, ..members.outcome(template.daemon == Some(true)) };
        add_what_the_pod_shows(&mut outcome, pod, &members);
        state = ExecutionState::Ended(outcome);
    }
    ExecutionReport { host: Some(pod.spec.node_name.clone()), members: members.reports(|_| true), ..state.into() }
}
