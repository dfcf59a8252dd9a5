//! Checks each effect before the host carries it out, and plays the API server for the pod backend.

use argosy_core::keys::{annotation, label};
use argosy_engine::execution::{Action, Command, ExecutionKind, ExecutionSpec};
use argosy_engine::{Claim, Effect, LockName, Request, Write};
use argosy_pods::build::{self, LookedUp};
use argosy_pods::observed::Pod;
use argosy_pods::{Creation, PodEffect, PodEvent};

use super::Sim;

impl Sim {
    pub(super) fn carry_out(&mut self, effect: Effect) {
        match &effect {
            Effect::Write(write) => self.check_write(write),
            Effect::Request(_, Request::CloseTasks) => {
                assert!(self.tasks.is_empty() || self.random.is_some(), "the task set is closed with answers unstored");
            }
            Effect::Overrun(overrun) => assert!(!self.overruns.contains(overrun), "{overrun:?} again"),
            Effect::Finished(phase) => assert_eq!(self.workflow["status"]["phase"], phase.as_str()),
            _ => {}
        }
        let is_write = matches!(effect, Effect::Write(_));
        let is_question = matches!(effect, Effect::Request(..) | Effect::Acquire(_));
        match self.host.carry_out(effect) {
            Some(Effect::Execution(command)) => self.command(command),
            Some(Effect::Notify(notice)) => self.notices.push(*notice),
            Some(Effect::Metric(sample)) => self.samples.push(*sample),
            _ => {}
        }
        if let Some(answers) = self.late_answers.as_mut().filter(|_| is_question) {
            answers.extend(self.host.events.pop_back());
        }
        if is_write && self.chance(6) {
            self.crash();
        }
        // Nothing is restored once the workflow has left the watch.
        let has_left =
            is_write && self.random.is_some() && self.workflow["metadata"]["labels"][label::COMPLETED] == "true";
        if self.is_finished || has_left {
            self.host.finish();
            self.results.clear();
            self.forgotten.clear();
            self.crash();
        }
    }

    fn check_write(&mut self, write: &Write) {
        self.writes += 1;
        let begins_attempt = write.labels.contains_key(label::ATTEMPT);
        for (name, _) in write.fields.iter().filter(|(_, value)| value.is_none()) {
            assert!(self.status().get(name).is_some(), "{name} is removed but is not there");
        }
        for (id, node) in &write.nodes {
            let (id, node): (&str, serde_json::Value) = (id, serde_json::from_str(node).unwrap());
            let before = &self.status()["nodes"][id]["phase"];
            let was_final = !matches!(before.as_str(), None | Some("Pending" | "Running"));
            let is_group = node["type"] == "StepGroup";
            assert!(
                !was_final || is_group || begins_attempt || *before == node["phase"],
                "node {id} changes after it was {before}"
            );
        }
    }

    fn command(&mut self, Command { node, kind, action }: Command) {
        let node_id = node.to_string();
        match (kind, action) {
            (ExecutionKind::Container, action) => {
                let has_pod =
                    self.backend.pods().any(|pod| pod.metadata.annotations.text(annotation::NODE_ID) == Some(&node_id));
                if matches!(action, Action::Release) && self.results.contains_key(&node_id) && !has_pod {
                    let stored = self.workflow["status"]["nodes"][&node_id]["phase"].as_str();
                    assert!(!matches!(stored, None | Some("Pending" | "Running")), "result {node_id} is still needed");
                    self.forgotten.insert(node_id);
                }
                self.backend.command(node, action);
                self.advance_backend();
            }
            (ExecutionKind::Task, Action::Start(spec)) => {
                assert!(
                    self.workflow["status"]["nodes"].get(&node_id).is_some(),
                    "a task starts before its node is stored"
                );
                self.task_starts.insert(node_id.clone());
                self.tasks.insert(node_id, spec.template().as_ref().clone());
            }
            (ExecutionKind::Task, _) => drop(self.tasks.remove(&node_id)),
        }
    }

    /// Returns whether the backend had anything to do.
    pub(super) fn advance_backend(&mut self) -> bool {
        let effects = self.backend.advance(self.host.now);
        let has_effects = !effects.is_empty();
        for effect in effects {
            match effect {
                PodEffect::Changed { .. } | PodEffect::Lost(_) | PodEffect::Replaced(_) | PodEffect::Cancel { .. } => {}
                PodEffect::NeedsInit(template) => self.needing_init.push(template.name.to_string()),
                PodEffect::Tell(event) => {
                    if let Some(run) = &mut self.host.run {
                        run.observe(event);
                    }
                }
                _ if self.dies() => {}
                PodEffect::Create(spec) => {
                    let outcome = self.create_pod(&spec);
                    self.pod_replies.push_back(PodEvent::Created(spec.node_id().into(), outcome));
                }
                PodEffect::Read { node, name } => {
                    self.pod_replies.push_back(PodEvent::Read(node, self.pods.get(&name).map(|pod| pod.observed())))
                }
                PodEffect::ReadResult(node) => {
                    let result = self.results.get(&*node).cloned();
                    self.pod_replies.push_back(PodEvent::ResultRead(node, result));
                }
                PodEffect::Stop(order) => self.stop_pod(&order.name, order.scope),
                PodEffect::Delete { name, uid, is_forced } => {
                    if self.pods.get(&name).is_some_and(|pod| pod.json["metadata"]["uid"] == uid) {
                        self.serve_deletion(&name, is_forced);
                    }
                }
                PodEffect::Retire(pod) => self.retire(&pod),
            }
        }
        has_effects
    }

    fn create_pod(&mut self, request: &ExecutionSpec) -> Creation {
        assert_eq!(
            self.workflow["metadata"]["labels"][label::ATTEMPT],
            request.workflow().attempt,
            "the attempt is not stored"
        );
        if let Some(quota) = self.quota.clone() {
            return Creation::Failed(quota);
        }
        if !self.pods.contains_key(request.pod_name()) {
            match build::from_spec(request, &LookedUp::default(), build::build) {
                Ok(built) => self.add_pod(built.pod, request.plan().unwrap()),
                Err(error) => return Creation::Refused(error.to_string()),
            }
        }
        Creation::Exists(self.pods[request.pod_name()].observed())
    }

    fn retire(&mut self, retired: &Pod) {
        let (name, uid) = (retired.metadata.name.to_string(), retired.metadata.uid.to_string());
        let node_id = retired.metadata.annotations.text(annotation::NODE_ID).unwrap();
        let Some(pod) = self.pods.get_mut(&name).filter(|pod| pod.json["metadata"]["uid"] == uid) else { return };
        // An empty phase has begun the next attempt, whose number may have yet to be stored.
        let is_this_attempt = self.host.workflow["status"]["phase"].as_str().is_some_and(|phase| !phase.is_empty())
            && pod.json["metadata"]["labels"][label::ATTEMPT]
                == self.host.workflow["metadata"]["labels"][label::ATTEMPT];
        let stored = self.host.workflow["status"]["nodes"][node_id]["phase"].as_str();
        assert!(
            !is_this_attempt || !matches!(stored, None | Some("Pending" | "Running")),
            "pod {name} is retired before its node is stored"
        );
        pod.is_retired = true;
        pod.json["metadata"]["labels"][label::COMPLETED] = "true".into();
        self.watches[0].push_back(PodEvent::Left { name, uid });
    }

    /// Has another workflow hold a mutex.
    pub(crate) fn hold_mutex(&mut self, name: &str) {
        let locks = vec![LockName::Mutex { namespace: "ns".into(), name: name.into() }];
        let claim =
            Claim { holder: "ns/other".into(), locks, priority: 0, created: self.now, uid: "other".into(), bucket: 0 };
        self.locks.acquire(claim);
    }

    pub(crate) fn give_late_answers(&mut self) {
        self.host.events.extend(self.late_answers.iter_mut().flat_map(std::mem::take));
    }

    /// Sets how many workflows the controller runs at once.
    pub(crate) fn set_parallelism(&mut self, limit: usize) {
        self.host.events.extend(self.host.locks.set_limit(LockName::Parallelism, limit));
    }
}
