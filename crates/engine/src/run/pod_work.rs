//! A Pod node: creates the pod, follows it, and ends when it does.

use std::sync::Arc;
use std::task::{Poll, ready};

use argosy_core::keys::{annotation, label};
use argosy_core::{Phase, Text, WorkflowTaskResult};
use jiff::Timestamp;
use serde::Deserialize;

use super::activity::{Ending, Job};
use super::limits::{GateId, Halt};
use super::nodes::Progress;
use super::pods::{Origin, Presence};
use super::store::Ticket;
use super::verdict::Members;
use super::{Run, resources, time, verdict};
use crate::observed::{Pod, PodPhase};
use crate::{Creation, Effect, Request};

/// How long the task result of a pod that has ended may take to show, in seconds, and when the node says so.
const RESULT_WAIT: i64 = 120;
const RESULT_NOTICE: i64 = 5;
/// How long after its grace period a pod that was told to stop is given up for.
const STOP_MARGIN: i64 = 30;
/// How long the supervisor gets to notice by itself that the work has failed, which saves a signal.
const SELF_STOP: i64 = 2;
const LONGEST_BACKOFF: i64 = 30;
const DEFAULT_MAX_RESTARTS: i32 = 3;

#[derive(Default)]
pub(super) struct PodWork {
    name: String,
    ticket: Option<Ticket>,
    is_creating: bool,
    failures: u32,
    create_at: Option<Timestamp>,
    /// When this run first saw that the pod had ended.
    ended_at: Option<Timestamp>,
    /// When it first saw that a main container had failed.
    failed_at: Option<Timestamp>,
    has_signalled: bool,
}

fn is_complete(result: &WorkflowTaskResult) -> bool {
    result.metadata.labels.text(label::REPORT_OUTPUTS_COMPLETED) == Some("true")
}

fn exit_code(result: &WorkflowTaskResult) -> Option<&str> {
    result.metadata.annotations.text(annotation::EXIT_CODE)
}

/// A complete task result outlives its pod. Unless the deletion itself ended the work, it tells how that went.
fn reported_ending(result: Option<&WorkflowTaskResult>, is_daemon: bool) -> Ending {
    let ending = match (result, result.and_then(exit_code)) {
        (Some(result), Some("0")) if result.phase.is_unsuccessful() => {
            Ending::new(result.phase, result.message.as_str())
        }
        (_, Some("0")) if !is_daemon => Ending::new(Phase::Succeeded, ""),
        (_, None | Some("0" | "137" | "143")) => Ending::new(Phase::Error, verdict::POD_DELETED),
        (_, Some(code)) => Ending::new(Phase::Failed, format!("main: Error (exit code {code})")),
    };
    let moment = result.and_then(|result| result.metadata.annotations.text(annotation::FINISHED_AT)?.parse().ok());
    Ending { moment, ..ending }
}

impl Run {
    pub(super) fn begin_pod(&mut self, job: &Job) -> PodWork {
        let id = self.nodes[job.node].id.to_string();
        let name = self.pod_name(&job.locals.compiled, &id);
        self.pods.tracked.entry(name.clone()).or_default().frame = Some(job.frame);
        self.pods.waiting.insert(id, job.frame);
        self.add_container_nodes(job);
        PodWork { name, ..PodWork::default() }
    }

    pub(super) fn close_pod(&mut self, job: &Job, work: &PodWork) {
        let node = self.nodes.edit(job.node);
        (node.task_result_synced, node.restarting_pod_uid) = (Some(true), Text::default());
        self.pods.waiting.remove(node.id.as_str());
        self.pods.results.remove(node.id.as_str());
        self.end_container_nodes(job);
        if let Some(tracked) = self.pods.tracked.get_mut(&work.name) {
            tracked.frame = None;
            tracked.pod.take_if(|_| tracked.presence == Presence::Missing);
            self.dispose_of(&work.name);
        }
    }

    pub(super) fn turn_pod(&mut self, job: &Job, work: &mut PodWork) -> Poll<Result<Ending, String>> {
        self.hear_of_creation(job, work)?;
        let tracked = self.pods.tracked.get(&work.name);
        let (pod, presence) = tracked.map(|tracked| (tracked.pod.clone(), tracked.presence)).unwrap_or_default();
        let result = ready!(self.task_result(job, presence));
        if let Some(pod) = &pod {
            if pod.metadata.annotations.text(annotation::NODE_NAME) != Some(&self.nodes[job.node].name) {
                return Poll::Ready(Err(format!("pod {} belongs to another node", work.name)));
            }
            self.hold_slot(job);
            self.mirror_pod(job, pod, result.as_deref());
            if pod.has_ended() {
                return self.judge_pod(job, work, pod, result.as_deref()).map(Ok);
            }
        }
        let has_run = self.nodes[job.node].phase != Phase::Pending || result.as_deref().is_some_and(is_complete);
        let is_in_doubt = presence == Presence::Doubted || (pod.is_none() && has_run && presence == Presence::Assumed);
        if is_in_doubt && !work.is_creating {
            self.set_presence(work, Presence::Checking);
            self.effects.push(Effect::ReadPod { name: work.name.clone() });
        } else if presence == Presence::Missing {
            if has_run {
                return Poll::Ready(Ok(self.judge_lost_pod(job, result.as_deref())));
            }
            self.forget_pod(work);
            return self.create_pod(job, work);
        }
        match pod {
            Some(pod) => self.follow_pod(job, work, &pod),
            None if has_run => {
                self.hold_slot(job);
                Poll::Pending
            }
            None => self.create_pod(job, work),
        }
    }

    /// For a pod that is gone, the result is all there is to go by, and the watch may not have brought it yet.
    fn task_result(&mut self, job: &Job, presence: Presence) -> Poll<Option<Arc<WorkflowTaskResult>>> {
        let known = |run: &Self| run.pods.results.get(run.nodes[job.node].id.as_str()).cloned();
        if presence == Presence::Missing && !known(self).is_some_and(|result| is_complete(&result)) {
            let node_id = self.nodes[job.node].id.to_string();
            let found = ready!(self.ask(job.frame, Request::TaskResult { node_id })).ok().flatten();
            if let Some(result) = found.and_then(|json| WorkflowTaskResult::deserialize(&*json).ok()) {
                self.track_result(Arc::new(result));
            }
            self.asks.forget(job.frame);
        }
        Poll::Ready(known(self))
    }

    fn hold_slot(&mut self, job: &Job) {
        if !job.has_pod_slot.replace(true) {
            self.take_slot(GateId::Pods);
        }
    }

    fn set_presence(&mut self, work: &PodWork, presence: Presence) {
        self.pods.tracked.get_mut(&work.name).into_iter().for_each(|tracked| tracked.presence = presence);
    }

    /// Makes way for another pod of the same name.
    fn forget_pod(&mut self, work: &mut PodWork) {
        if let Some(tracked) = self.pods.tracked.get_mut(&work.name) {
            tracked.replaced = tracked.pod.take().map(|pod| pod.metadata.uid.to_string());
            tracked.presence = Presence::Assumed;
        }
        work.ticket = None;
    }

    fn hear_of_creation(&mut self, job: &Job, work: &mut PodWork) -> Result<(), String> {
        let Some(tracked) = self.pods.tracked.get_mut(&work.name) else { return Ok(()) };
        let Some(creation) = tracked.creation.take() else { return Ok(()) };
        let is_tracked = tracked.pod.is_some();
        work.is_creating = matches!(creation, Creation::Delayed(_));
        let obstacle = match creation {
            _ if is_tracked => return Ok(()),
            Creation::Refused(message) => return Err(message),
            Creation::Delayed(message) | Creation::Failed(message) => message,
            Creation::Exists(pod) if self.origin(&pod) == Origin::Stranger => {
                format!("Waiting for pod {} to go: it does not belong to this workflow", work.name)
            }
            Creation::Exists(pod) => {
                self.effects.push(Effect::DeletePod { name: work.name.clone(), uid: pod.metadata.uid.to_string() });
                format!("Waiting for an earlier pod {} to be deleted", work.name)
            }
        };
        // A restarted pod keeps the message that says why.
        if self.nodes[job.node].restarting_pod_uid.is_empty() {
            self.nodes.set_message(job.node, &obstacle);
        }
        if !work.is_creating {
            work.create_at =
                Some(time::seconds_after(self.now, 2_i64.saturating_pow(work.failures).min(LONGEST_BACKOFF)));
            work.failures += 1;
        }
        Ok(())
    }

    fn create_pod(&mut self, job: &Job, work: &mut PodWork) -> Poll<Result<Ending, String>> {
        if let Some(ending) = self.reason_to_stop(job, false)? {
            return Poll::Ready(Ok(ending));
        }
        if work.is_creating || self.holds_back(job.frame) {
            return Poll::Pending;
        }
        if !job.has_pod_slot.get() && !self.has_room(GateId::Pods, job.frame, job.place.boundary()) {
            return Poll::Pending;
        }
        self.hold_slot(job);
        if work.create_at.is_some_and(|moment| !self.has_come(job.frame, moment)) {
            return Poll::Pending;
        }
        ready!(self.await_facts_and_budget(job, &mut work.ticket))?;
        // A pod needs whole seconds to its deadline.
        if self.deadline.is_some_and(|deadline| !job.place.on_exit && time::seconds_after(self.now, 1) > deadline) {
            return Poll::Pending;
        }
        let request = self.pod_request(job, work.name.clone())?;
        self.set_presence(work, Presence::Assumed);
        self.effects.push(Effect::CreatePod(request));
        work.is_creating = true;
        Poll::Pending
    }

    fn reason_to_stop(&mut self, job: &Job, has_pod: bool) -> Result<Option<Ending>, String> {
        if job.place.boundary().is_some_and(|boundary| self.nodes[boundary].phase.is_final()) {
            // Only a daemon outlives its template, and it has done its job.
            return Ok(Some(Ending::new(Phase::Succeeded, "")));
        }
        let message = match self.halt(job.place.on_exit) {
            // Argo has the second space.
            Some(Halt::Shutdown(strategy)) => {
                format!("workflow shutdown with strategy:{}{strategy}", if has_pod { "  " } else { " " })
            }
            Some(halt) => halt.message(),
            None => return self.pending_too_long(job),
        };
        Ok(Some(Ending::new(Phase::Failed, message)))
    }

    /// Copies into the node what the pod and its result say so far.
    fn mirror_pod(&mut self, job: &Job, pod: &Pod, result: Option<&WorkflowTaskResult>) {
        let node = &self.nodes[job.node];
        if node.host_node_name != pod.spec.node_name.as_str() {
            self.nodes.edit(job.node).host_node_name = pod.spec.node_name.clone();
        }
        if self.nodes[job.node].phase.is_final() {
            return;
        }
        let declared = || pod.metadata.annotations.text(annotation::PROGRESS);
        if let Some(progress) =
            result.and_then(|result| result.progress.get()).or_else(declared).and_then(Progress::parse)
        {
            self.nodes.set_progress(job.node, progress);
        }
        self.mirror_containers(job, pod);
        let is_daemon = job.locals.compiled.template.daemon == Some(true) && job.place.body.is_some();
        match pod.status.phase {
            PodPhase::Pending => self.nodes.set_message(job.node, &verdict::pending_reason(pod)),
            PodPhase::Running if self.nodes[job.node].phase == Phase::Running => {}
            PodPhase::Running
                if is_daemon && !pod.status.container_statuses.iter().all(|container| container.ready) =>
            {
                self.nodes.set_message(job.node, "Waiting for the daemon's containers to be ready");
            }
            PodPhase::Running => {
                if is_daemon {
                    let node = self.nodes.edit(job.node);
                    (node.daemoned, node.pod_ip) = (Some(true), pod.status.pod_ip.clone());
                    self.store.note_fact();
                }
                self.end_node(job.node, Phase::Running, "");
            }
            PodPhase::Succeeded | PodPhase::Failed | PodPhase::Unknown => {}
        }
    }

    /// Follows a pod that has not ended.
    fn follow_pod(&mut self, job: &Job, work: &mut PodWork, pod: &Pod) -> Poll<Result<Ending, String>> {
        if !self.nodes[job.node].phase.is_final() {
            match self.reason_to_stop(job, true)? {
                None if pod.status.phase == PodPhase::Unknown => {
                    return Poll::Ready(Err(format!("Unexpected pod phase for {}: Unknown", work.name)));
                }
                None => {
                    self.stop_leftovers(job, work, pod);
                    return Poll::Pending;
                }
                Some(ending) if ending.phase == Phase::Succeeded => return Poll::Ready(Ok(ending)),
                Some(ending) => {
                    // The node shows its end at once, but keeps its locks and its place until the pod has stopped.
                    self.finish_node(job.node, &ending);
                    self.nodes.edit(job.node).task_result_synced = Some(false);
                }
            }
        }
        self.stop_pod(pod);
        let since = self.nodes[job.node].finished_at.get().unwrap_or(self.now);
        let grace = pod.spec.termination_grace_period_seconds.unwrap_or(30).saturating_add(STOP_MARGIN);
        if !self.has_come(job.frame, time::seconds_after(since, grace)) {
            return Poll::Pending;
        }
        self.after_write(Effect::DeletePod { name: work.name.clone(), uid: pod.metadata.uid.to_string() });
        Poll::Ready(Ok(self.stored_ending(job)))
    }

    /// Signals the containers that run on after the work is over: injected sidecars, or the rest of a failed set.
    fn stop_leftovers(&mut self, job: &Job, work: &mut PodWork, pod: &Pod) {
        let members = Members::of(&job.locals.compiled.template, pod);
        // A pod is Pending until all its containers have started, even if main has ended. Stopping it would delete it.
        let is_due = if work.has_signalled || pod.status.phase != PodPhase::Running {
            false
        } else if members.has_failure() {
            let noticed = *work.failed_at.get_or_insert(self.now);
            !members.have_ended() || self.has_come(job.frame, time::seconds_after(noticed, SELF_STOP))
        } else {
            members.have_ended() && members.only_others_run()
        };
        if is_due {
            work.has_signalled = true;
            self.effects.push(Effect::StopPod { name: work.name.clone() });
        }
    }

    fn stored_ending(&self, job: &Job) -> Ending {
        Ending::new(self.nodes[job.node].phase, self.nodes[job.node].message.as_str())
    }

    fn judge_pod(
        &mut self,
        job: &Job,
        work: &mut PodWork,
        pod: &Arc<Pod>,
        result: Option<&WorkflowTaskResult>,
    ) -> Poll<Ending> {
        let template = &job.locals.compiled.template;
        let members = Members::of(template, pod);
        let is_open = !self.nodes[job.node].phase.is_final();
        if is_open && members.never_started() && self.restarts(job, work, pod) {
            return Poll::Pending;
        }
        let mut ending = if is_open { members.ending(template.daemon == Some(true)) } else { self.stored_ending(job) };
        if !result.is_some_and(is_complete) && members.owes_result() {
            let since = *work.ended_at.get_or_insert(self.now);
            if !self.has_come(job.frame, time::seconds_after(since, RESULT_WAIT)) {
                if self.has_come(job.frame, time::seconds_after(since, RESULT_NOTICE)) && is_open {
                    self.nodes.set_message(job.node, "Waiting for the task result of the pod, which has ended");
                }
                return Poll::Pending;
            }
            self.store.note_fact();
            if ending.phase == Phase::Succeeded && (template.outputs.is_some() || job.place.captures_result) {
                ending = Ending::new(
                    Phase::Error,
                    format!("pod {} has ended, but its outputs never came in a task result", work.name),
                );
            }
        }
        self.set_outputs(job, result, members.exit_code().map(|code| code.to_string()));
        self.nodes.set_resources(job.node, resources::used_by(pod).into());
        // The kubelet and we enforce the workflow's deadline at the same moment. Whoever is first, it reads the same.
        if is_open
            && ending.phase.is_unsuccessful()
            && self.halt(job.place.on_exit) == Some(Halt::Deadline)
            && pod.status.reason == "DeadlineExceeded"
        {
            ending.message = Halt::Deadline.message();
        }
        // Were each failed attempt a fact, a large workflow of flaky steps would do little but write its status.
        if job.place.attempt.is_some() && template.daemon != Some(true) && ending.phase == Phase::Failed {
            let reported = reported_ending(result.filter(|result| is_complete(result)), false);
            ending.is_evident = reported.phase == ending.phase && reported.message == ending.message;
        }
        Poll::Ready(ending)
    }

    fn judge_lost_pod(&mut self, job: &Job, result: Option<&WorkflowTaskResult>) -> Ending {
        self.store.note_fact();
        let result = result.filter(|result| is_complete(result));
        self.set_outputs(job, result, result.and_then(exit_code).map(String::from));
        if self.nodes[job.node].phase.is_final() {
            return self.stored_ending(job);
        }
        reported_ending(result, job.locals.compiled.template.daemon == Some(true))
    }

    fn set_outputs(&mut self, job: &Job, result: Option<&WorkflowTaskResult>, exit_code: Option<String>) {
        let outputs = result.and_then(|result| result.outputs.clone());
        if outputs.is_some() || exit_code.is_some() {
            let kept = self.nodes.edit(job.node).outputs.get_or_insert_default();
            if let Some(outputs) = outputs {
                **kept = outputs;
            }
            kept.exit_code = exit_code.or(kept.exit_code.take());
        }
    }

    /// Replaces a pod that the cluster turned away before its work began, if `failedPodRestart` allows.
    fn restarts(&mut self, job: &Job, work: &mut PodWork, pod: &Pod) -> bool {
        let policy =
            self.context.settings.config.failed_pod_restart.as_ref().filter(|policy| policy.enabled == Some(true));
        let Some(most) = policy.map(|policy| policy.max_restarts.unwrap_or(DEFAULT_MAX_RESTARTS)) else { return false };
        let node = &self.nodes[job.node];
        if node.restarting_pod_uid != pod.metadata.uid {
            let restarts = node.failed_pod_restarts.unwrap_or(0);
            let is_cluster_fault = matches!(
                pod.status.reason.as_str(),
                "Evicted" | "NodeShutdown" | "NodeAffinity" | "UnexpectedAdmissionError"
            );
            if !is_cluster_fault || restarts >= most {
                return false;
            }
            self.end_node(
                job.node,
                Phase::Pending,
                &format!("Pod auto-restarting due to {}: {}", pod.status.reason, pod.status.message),
            );
            let node = self.nodes.edit(job.node);
            (node.failed_pod_restarts, node.restarting_pod_uid) = (Some(restarts + 1), pod.metadata.uid.clone());
            self.store.note_fact();
        }
        self.after_write(Effect::DeletePod { name: work.name.clone(), uid: pod.metadata.uid.to_string() });
        self.forget_pod(work);
        self.frames.wake(job.frame);
        true
    }
}
