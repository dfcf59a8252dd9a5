//! Joins the pods and task results of one workflow to the executions of its run.

use std::collections::BTreeSet;
use std::sync::Arc;

use argosy_core::WorkflowTaskResult;
use argosy_core::keys::{annotation, label};
use argosy_engine::execution::{Action, ExecutionSpec, Found};
use argosy_engine::{Event, NodeId, WorkflowContext};
use foldhash::HashMap;
use jiff::Timestamp;

use crate::execution::{Execution, Turn};
use crate::observed::Pod;
use crate::tracker::{Presence, Source, Tracked, Tracker};
use crate::{Creation, PodEffect, PodEvent, Stop, TaskResult};

/// All that is known of one workflow's pods. Call [`Pods::advance`] after telling it anything.
pub struct Pods {
    workflow_uid: Box<str>,
    tracker: Tracker,
    results: HashMap<NodeId, Arc<TaskResult>>,
    run: Option<Box<Attached>>,
    effects: Vec<PodEffect>,
}

/// What is kept for as long as one run lasts.
#[derive(Default)]
struct Attached {
    attempt: String,
    is_new_attempt: bool,
    is_first_start: bool,
    executions: HashMap<NodeId, Execution>,
    /// The names of the pods that the run was told of, and has not asked about.
    announced: HashMap<NodeId, String>,
    /// The executions to look at again, and when. One with news has `Timestamp::MIN`, so it is due at once.
    agenda: BTreeSet<(Timestamp, NodeId)>,
}

impl Attached {
    /// Argo's pods and results name no attempt, and count as this one's unless it has only just begun.
    fn is_this_attempt(&self, attempt: Option<&str>) -> bool {
        attempt.map_or(!self.is_new_attempt, |attempt| attempt == self.attempt)
    }

    fn is_current(&self, tracked: &Tracked) -> bool {
        !tracked.is_discarded && self.is_this_attempt(tracked.pod.metadata.labels.text(label::ATTEMPT))
    }

    /// Returns the node's execution, if it has one, and has that looked at.
    fn wake(&mut self, node: &NodeId) -> Option<&mut Execution> {
        let execution = self.executions.get_mut(node)?;
        self.agenda.insert((Timestamp::MIN, node.clone()));
        Some(execution)
    }
}

/// An agent's pod belongs to the workflow, but to no node.
fn node_of(pod: &Pod) -> Option<NodeId> {
    let id = pod.metadata.annotations.text(annotation::NODE_ID)?;
    (!pod.metadata.labels.contains_key(label::COMPONENT)).then(|| id.into())
}

impl Pods {
    pub fn new(workflow_uid: &str) -> Self {
        let workflow_uid = workflow_uid.into();
        Self { workflow_uid, tracker: Tracker::default(), results: HashMap::default(), run: None, effects: Vec::new() }
    }

    /// Begins to serve a run that has just been restored, and tells it of all that is left of its attempt.
    pub fn attach(&mut self, workflow: &WorkflowContext) {
        let WorkflowContext { ref attempt, is_new_attempt, is_first_start, .. } = *workflow;
        let run = Attached { attempt: attempt.clone(), is_new_attempt, is_first_start, ..Attached::default() };
        let results = self.results.iter().filter(|(_, result)| run.is_this_attempt(result.attempt.get()));
        let mut results = Vec::from_iter(results.map(|(node, _)| node.clone()));
        results.sort_unstable();
        self.run = Some(Box::new(run));
        self.tracker.start_over();
        for name in BTreeSet::from_iter(self.tracker.pods.keys().cloned()) {
            self.route(&name);
        }
        self.effects.extend(results.into_iter().map(found_result));
    }

    /// Tells that the run is gone.
    pub fn detach(&mut self) {
        self.run = None;
    }

    pub fn command(&mut self, node: NodeId, action: Action) {
        match action {
            Action::Start(spec) => self.follow(node, &spec).map(|execution| execution.start(spec)),
            Action::Follow(spec) => self.follow(node, &spec).map(drop),
            Action::Cancel => self.cancel(&node),
            Action::Stop => self.stop(&node),
            Action::Discard => self.discard(&node),
            Action::Release => self.release(&node),
        };
    }

    pub fn observe(&mut self, event: PodEvent) {
        match event {
            PodEvent::Applied(pod) => self.put(pod, Source::Watch),
            PodEvent::Left { name, uid } => {
                let lost = self.leave(&name, &uid).filter(|tracked| !tracked.is_deleted);
                let lost = lost.map(|tracked| PodEffect::Lost(tracked.pod.clone()));
                self.effects.extend(lost);
            }
            PodEvent::Relisted => {
                // The watch may never say that these are gone.
                let unwatched = self.tracker.existing().filter(|known| known.presence == Presence::Unwatched);
                for pod in Vec::from_iter(unwatched.map(|known| known.pod.clone())) {
                    self.leave(&pod.metadata.name, &pod.metadata.uid);
                }
            }
            PodEvent::ResultApplied(result) => self.put_result(&result),
            PodEvent::ResultLeft { name, uid } => {
                if self.results.get(name.as_str()).is_some_and(|result| result.uid == *uid) {
                    self.results.remove(name.as_str());
                }
            }
            PodEvent::Created(node, creation) => self.note_creation(&node, creation),
            PodEvent::Read(node, pod) => self.note_read(&node, pod),
            PodEvent::ResultRead(node, result) => {
                if let Some(result) = result.filter(|result| result.metadata.workflow_uid() == Some(&self.workflow_uid))
                {
                    self.offer_result(&node, &Arc::new(TaskResult::of(&result)));
                }
                if let Some(execution) = self.wake(&node) {
                    execution.note_result_read();
                }
            }
        }
    }

    /// Acts on what it was told and on the time.
    pub fn advance(&mut self, now: Timestamp) -> Vec<PodEffect> {
        while self.next_deadline().is_some_and(|due| due <= now)
            && let Some(run) = &mut self.run
            && let Some((_, node)) = run.agenda.pop_first()
        {
            let Some(name) = run.executions.get(&node).map(|execution| &execution.name) else { continue };
            let tracked = self.tracker.pods.get_mut(name).filter(|tracked| run.is_current(tracked));
            let mut turn = Turn { now, alarm: None, effects: &mut self.effects, report: Default::default() };
            let report = run.executions.get_mut(&node).and_then(|execution| execution.poll(tracked, &mut turn));
            run.agenda.extend(turn.alarm.map(|alarm| (alarm, node.clone())));
            self.effects.extend(report.map(|report| PodEffect::Tell(Event::Execution(node, Box::new(report)))));
        }
        std::mem::take(&mut self.effects)
    }

    /// When to call [`Pods::advance`] if nothing is told before.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.run.as_ref()?.agenda.first().map(|(due, _)| *due)
    }

    /// For a workflow that is finished or gone: retires the pods that have ended, and stops the others. A pod is retired
    /// only once it has ended, so that after a crash it is found and stopped again. Returns those that are newly stopped.
    pub fn abandon_all(&mut self) -> Vec<Arc<Pod>> {
        let mut stopped = Vec::new();
        for pod in Vec::from_iter(self.pods().cloned()) {
            let (name, uid) = (pod.metadata.name.as_str(), pod.metadata.uid.as_str());
            if pod.has_ended() {
                self.effects.extend(self.tracker.retire(name));
            } else if let Some(tracked) =
                self.tracker.pods.get_mut(name).filter(|tracked| !tracked.is_abandoned && !tracked.is_winding_up())
            {
                tracked.is_abandoned = true;
                if pod.metadata.deletion_timestamp.get().is_none() {
                    self.effects.push(PodEffect::Stop(Stop::whole(name, uid)));
                }
                stopped.push(pod);
            }
        }
        stopped
    }

    /// The pods that exist and are not retired.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.tracker.existing().map(|tracked| &tracked.pod)
    }

    /// The last view of the pod of this name, unless it is retired.
    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.tracker.pods.get(name).map(|tracked| &*tracked.pod)
    }

    /// The task results that no stored node has made needless yet.
    pub fn results(&self) -> impl Iterator<Item = (&NodeId, &TaskResult)> {
        self.results.iter().map(|(node, result)| (node, &**result))
    }

    /// Whether the execution has a pod or a task result.
    pub fn has_trace_of(&self, spec: &ExecutionSpec) -> bool {
        let Some(run) = &self.run else { return false };
        self.tracker.pods.get(spec.pod_name()).is_some_and(|tracked| run.is_current(tracked))
            || self.results.get(spec.node_id()).is_some_and(|result| run.is_this_attempt(result.attempt.get()))
    }

    pub fn forget_results(&mut self) {
        self.results = HashMap::default();
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.pods().next().is_none()
    }

    fn wake(&mut self, node: &NodeId) -> Option<&mut Execution> {
        self.run.as_mut()?.wake(node)
    }

    fn follow(&mut self, node: NodeId, spec: &ExecutionSpec) -> Option<&mut Execution> {
        let run = self.run.as_mut()?;
        run.announced.remove(&node);
        // The last run may have stored a replacement and been dropped before it could discard the pod.
        let tracked = self.tracker.pods.get_mut(spec.pod_name());
        if let Some(tracked) = tracked.filter(|tracked| tracked.pod.metadata.uid.get() == spec.replaced_instance()) {
            tracked.discard(&mut self.effects);
        }
        let result = self.results.get(&node).filter(|result| run.is_this_attempt(result.attempt.get())).cloned();
        run.executions.entry(node.clone()).or_insert_with(|| Execution::new(node.clone(), spec, result));
        run.wake(&node)
    }

    fn cancel(&mut self, node: &NodeId) -> Option<()> {
        let cancellation = self.run.as_mut()?.executions.get_mut(node)?.cancel();
        self.effects.extend(cancellation);
        Some(())
    }

    fn stop(&mut self, node: &NodeId) -> Option<()> {
        let run = self.run.as_mut()?;
        if let Some(execution) = run.wake(node) {
            execution.stop();
            return Some(());
        }
        let name = run.announced.get(node)?.clone();
        self.stop_unfollowed(&name)
    }

    fn stop_unfollowed(&mut self, name: &str) -> Option<()> {
        let tracked =
            self.tracker.pods.get_mut(name).filter(|tracked| !tracked.pod.has_ended() && !tracked.is_winding_up())?;
        self.effects.extend(tracked.stop(Stop::whole(name, &tracked.pod.metadata.uid)));
        Some(())
    }

    fn discard(&mut self, node: &NodeId) -> Option<()> {
        let run = self.run.as_mut()?;
        let name = run.executions.remove(node)?.name;
        self.tracker.pods.get_mut(&name).filter(|tracked| run.is_current(tracked))?.discard(&mut self.effects);
        Some(())
    }

    /// A pod that is stopped here is announced again when it ends, and is retired by the release that follows.
    fn release(&mut self, node: &NodeId) -> Option<()> {
        let has_succeeded = self.results.remove(node).is_some_and(|result| result.is_success());
        if self.results.capacity() > 8 * self.results.len().max(256) {
            self.results.shrink_to_fit();
        }
        let run = self.run.as_mut()?;
        let execution = run.executions.remove(node);
        let name = run.announced.remove(node).or(execution.as_ref().map(|execution| execution.name.clone()))?;
        let tracked = self.tracker.pods.get_mut(&name).filter(|tracked| run.is_current(tracked))?;
        if execution.is_some_and(|execution| !execution.owns(&tracked.pod)) {
            return None;
        }
        tracked.has_succeeded |= has_succeeded;
        if tracked.pod.has_ended() || tracked.presence == Presence::Left {
            self.effects.extend(self.tracker.retire(&name));
        }
        self.stop_unfollowed(&name)
    }

    fn put(&mut self, pod: Arc<Pod>, source: Source) {
        if self.tracker.put(pod.clone(), source, &mut self.effects) {
            self.route(&pod.metadata.name);
        }
    }

    /// Brings news of a pod to its execution, or else to the run. A pod of an earlier attempt is only in the way.
    fn route(&mut self, name: &str) -> Option<()> {
        let run = self.run.as_mut()?;
        let tracked = self.tracker.pods.get_mut(name).filter(|tracked| !tracked.is_discarded)?;
        let node = node_of(&tracked.pod)?;
        let is_followed = run.wake(&node).is_some();
        if !run.is_current(tracked) {
            let effect = if tracked.pod.has_ended() { self.tracker.retire(name)? } else { tracked.delete(false) };
            self.effects.push(effect);
        } else if !is_followed {
            let metadata = &tracked.pod.metadata;
            let node_name = metadata.annotations.text(annotation::NODE_NAME).map(String::from);
            run.announced.insert(node.clone(), name.to_owned());
            let found = Found { node, node_name, created: metadata.creation_timestamp.get() };
            self.effects.push(PodEffect::Tell(Event::Found(found)));
        }
        Some(())
    }

    /// Returns the pod if its departure is news to a run.
    fn leave(&mut self, name: &str, uid: &str) -> Option<&Tracked> {
        let tracked = self.tracker.leave(name, uid, &mut self.effects)?;
        if let Some(execution) = self.run.as_mut()?.wake(&node_of(&tracked.pod)?) {
            execution.note_departure();
        }
        Some(tracked)
    }

    /// Whether a pod from a reply is one that the watch would show too.
    fn is_watchable(&self, pod: &Pod) -> bool {
        pod.workflow_uid() == Some(&self.workflow_uid) && pod.metadata.labels.text(label::COMPLETED) == Some("false")
    }

    fn note_creation(&mut self, node: &NodeId, creation: Creation) {
        let mut is_stranger = false;
        if let Creation::Exists(pod) = &creation {
            is_stranger = pod.workflow_uid() != Some(&self.workflow_uid);
            if self.is_watchable(pod) {
                self.put(pod.clone(), Source::Creation);
            }
        }
        if let Some(execution) = self.wake(node) {
            execution.note_creation(creation, is_stranger);
        }
    }

    fn note_read(&mut self, node: &NodeId, pod: Option<Arc<Pod>>) {
        let is_outdated = self.wake(node).is_some_and(|execution| execution.must_read_again());
        // Someone else may have labelled our pod completed, or taken its name. Unless it has ended, we hear no more of it.
        let is_known =
            |pod: &Pod| self.pod(&pod.metadata.name).is_some_and(|known| known.metadata.uid == pod.metadata.uid);
        let is_ours = |pod: &Arc<Pod>| {
            let attempt = pod.metadata.labels.text(label::ATTEMPT);
            let is_current = self.run.as_ref().is_some_and(|run| run.is_this_attempt(attempt));
            self.is_watchable(pod) && is_current || is_known(pod) && pod.has_ended()
        };
        let pod = pod.filter(|pod| !is_outdated && is_ours(pod));
        if let Some(pod) = &pod {
            self.put(pod.clone(), Source::Read);
        }
        let tracked = pod.and_then(|pod| self.tracker.pods.get(pod.metadata.name.as_str()));
        let exists = tracked.is_some_and(|tracked| !tracked.is_discarded);
        if let Some(execution) = self.wake(node) {
            execution.note_read(exists);
        }
    }

    fn put_result(&mut self, result: &WorkflowTaskResult) {
        let node = NodeId::from(result.metadata.name.as_str());
        let is_ours = result.metadata.workflow_uid() == Some(&self.workflow_uid);
        let result = Arc::new(TaskResult::of(result));
        if !is_ours || self.results.get(&node).is_some_and(|known| known.is_newer_than(&result)) {
            return;
        }
        self.offer_result(&node, &result);
        self.results.insert(node, result);
    }

    fn offer_result(&mut self, node: &NodeId, result: &Arc<TaskResult>) {
        let Some(run) = &mut self.run else { return };
        let is_current = run.is_this_attempt(result.attempt.get());
        let tracked = run.executions.get(node).and_then(|execution| self.tracker.pods.get(&execution.name));
        // Argo may have begun a pod and stored nothing, so its executor's result counts only once we have our own pod.
        let is_of_argos_executor =
            run.is_first_start && result.attempt.is_empty() && tracked.is_some_and(|tracked| run.is_current(tracked));
        match run.wake(node) {
            Some(execution) if is_current || is_of_argos_executor => execution.subject.offer(result),
            None if is_current => self.effects.push(found_result(node.clone())),
            _ => {}
        }
    }
}

fn found_result(node: NodeId) -> PodEffect {
    PodEffect::Tell(Event::Found(Found { node, node_name: None, created: None }))
}
