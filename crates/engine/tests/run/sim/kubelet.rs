//! Plays the kubelet and the supervisor.

use std::sync::Arc;

use argosy_core::keys::{annotation, label};
use argosy_core::{CommandEnd, Outputs, WorkflowTaskResult};
use argosy_engine::execution::Plan;
use argosy_pods::observed::Pod;
use argosy_pods::{PodEvent, StopScope};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Sim;

pub(crate) struct SimPod {
    pub json: Value,
    pub is_retired: bool,
    script: Vec<String>,
    captures_result: bool,
    replaced_pods: i32,
    outputs: Vec<Value>,
    /// When it next changes.
    due: Option<Timestamp>,
}

impl SimPod {
    pub(crate) fn observed(&self) -> Arc<Pod> {
        Arc::new(serde_json::from_value(self.json.clone()).unwrap())
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.script.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    }

    fn is(&self, what: &str) -> bool {
        self.script.iter().any(|line| line == what)
    }

    pub(super) fn code_after_sigterm(&self) -> i32 {
        self.setting("onterm").map_or(143, |code| code.parse().unwrap())
    }

    pub(super) fn is_running(&self, container: &str) -> bool {
        let mut statuses = self.json["status"]["containerStatuses"].as_array().into_iter().flatten();
        statuses.any(|status| status["name"] == container && !status["state"]["running"].is_null())
    }

    /// Keeps it from changing by itself.
    pub(crate) fn freeze(&mut self) {
        self.due = None;
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.json["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
    }

    fn set_state(&mut self, phase: &str, state: impl Fn(&str) -> Value) {
        let containers = self.json["spec"]["containers"].as_array().unwrap().iter().map(|container| {
            let name = container["name"].as_str().unwrap();
            json!({"name": name, "ready": true, "state": state(name)})
        });
        self.json["status"] =
            json!({"phase": phase, "podIP": "10.0.0.7", "containerStatuses": containers.collect::<Vec<_>>()});
    }
}

impl Sim {
    pub(super) fn add_pod(&mut self, mut json: Value, plan: Plan) {
        let container = plan.template.container.as_ref().or(plan.template.script.as_ref());
        let container = container.or(plan.template.container_set.as_ref().and_then(|set| set.containers.first()));
        let args = container.and_then(|container| container.get("args")?.as_array()).into_iter().flatten();
        let mut script: Vec<String> = args.map(|line| line.as_str().unwrap().to_owned()).collect();
        if self.plans.iter().any(|earlier| earlier.pod_name == plan.pod_name) {
            script.retain(|line| line != "slow" && line != "staging");
        }
        json["metadata"]["uid"] = format!("pod-{}", self.plans.len()).into();
        json["metadata"]["creationTimestamp"] = json!(self.now);
        json["status"] = json!({"phase": "Pending"});
        json["spec"]["nodeName"] = format!("host-{}", self.plans.len()).into();
        let outputs = plan.template.output_parameters().iter().map(|output| json!(output)).collect();
        let starts = !script.iter().any(|line| line == "pending" || line == "slow");
        let (captures_result, replaced_pods) = (plan.captures_result, plan.replacements);
        let due = starts.then_some(self.now + SignedDuration::from_millis(500));
        let name = plan.pod_name.clone();
        self.pods.insert(
            name.clone(),
            SimPod { json, is_retired: false, script, captures_result, replaced_pods, outputs, due },
        );
        self.plans.push(plan);
        self.publish(&name);
        self.most_pods_at_once = self.most_pods_at_once.max(self.pods.values().filter(|pod| !pod.has_ended()).count());
    }

    pub(crate) fn publish(&mut self, name: &str) {
        self.version += 1;
        let pod = self.pods.get_mut(name).unwrap();
        pod.json["metadata"]["resourceVersion"] = self.version.to_string().into();
        if !pod.is_retired {
            self.watches[0].push_back(PodEvent::Applied(pod.observed()));
        }
    }

    pub(super) fn next_pod_change(&self) -> Option<Timestamp> {
        self.pods.values().filter_map(|pod| pod.due).min()
    }

    pub(super) fn move_pods(&mut self) {
        let due: Vec<String> = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.due.is_some_and(|due| due <= self.now))
            .map(|(name, _)| name.clone())
            .collect();
        for name in due {
            let (now, pod) = (self.now, self.pods.get_mut(&name).unwrap());
            if pod.json["status"]["phase"] == "Running" || pod.is("unseen") {
                let code = pod.setting("exit").map_or(0, |code| code.parse().unwrap());
                if (pod.is("late") || pod.is("unseen")) && !pod.is("silent") {
                    pod.due = Some(now + SignedDuration::from_secs(1));
                    self.report(&name, code, CommandEnd::Ended);
                    self.pods.get_mut(&name).unwrap().script.push("silent".to_owned());
                    continue;
                }
                self.end_pod(&name, code, CommandEnd::Ended);
                continue;
            }
            if pod.is("rejected") {
                let reason = pod.setting("reason").map_or("OutOfcpu".to_owned(), String::from);
                pod.json["status"] = json!({"phase": "Failed", "reason": reason, "message": "the node is full"});
                pod.due = None;
            } else {
                pod.set_state("Running", |_| json!({"running": {"startedAt": now}}));
                pod.due = Some(
                    now + SignedDuration::from_secs(pod.setting("secs").map_or(2, |seconds| seconds.parse().unwrap())),
                );
            }
            self.publish(&name);
        }
    }

    pub(super) fn stop_pod(&mut self, name: &str, scope: StopScope) {
        let Some(pod) = self.pods.get(name).filter(|pod| !pod.is("deaf")) else { return };
        if scope == StopScope::Pod || !pod.is("lingers") {
            self.end_pod(name, pod.code_after_sigterm(), CommandEnd::Interrupted);
        }
    }

    fn end_pod(&mut self, name: &str, code: i32, end: CommandEnd) {
        let now = self.now;
        let Some(pod) = self.pods.get_mut(name).filter(|pod| !pod.has_ended()) else { return };
        let (started, lingers) = (pod.json["metadata"]["creationTimestamp"].clone(), pod.is("lingers"));
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        pod.due = None;
        pod.set_state(if lingers { "Running" } else { phase }, |container| {
            let code = if container == "wait" { 0 } else { code };
            let reason = if code == 0 { "Completed" } else { "Error" };
            match lingers && container == "wait" {
                true => json!({"running": {"startedAt": started}}),
                false => {
                    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}})
                }
            }
        });
        self.report(name, code, end);
        // A pod that has ended may be collected before anyone has seen it end.
        if self.chance(8) && code < 128 && self.pods[name].json["spec"]["containers"].as_array().unwrap().len() == 2 {
            self.remove_pod(name);
        } else {
            self.publish(name);
        }
    }

    /// Writes the pod's task result.
    pub(super) fn report(&mut self, name: &str, code: i32, end: CommandEnd) {
        let pod = &self.pods[name];
        if pod.is("silent") {
            return;
        }
        let mut parameters = pod.outputs.clone();
        for output in &mut parameters {
            output["value"] =
                pod.setting(&format!("out.{}", output["name"].as_str().unwrap())).unwrap_or_default().into();
        }
        let outputs = json!({
            "parameters": (!parameters.is_empty()).then_some(parameters),
            "result": pod.captures_result.then(|| pod.setting("result").unwrap_or_default()),
        });
        let outputs = Some(serde_json::from_value(outputs).unwrap()).filter(|_| !pod.is("staging"));
        let mut result = task_result(&pod.observed(), outputs, code, self.now);
        let (metadata, end) = (&mut result.metadata, if pod.is("staging") { CommandEnd::NotBegun } else { end });
        metadata.annotations.insert(annotation::COMMAND.into(), end.as_str().into());
        if pod.replaced_pods > 0 {
            metadata.annotations.insert(annotation::REPLACED_PODS.into(), pod.replaced_pods.to_string());
        }
        if pod.is("argoexec") {
            metadata.labels.retain(|key, _| !key.starts_with("argosy.io/"));
            metadata.annotations.clear();
        }
        self.version += 1;
        metadata.resource_version = self.version.to_string().into();
        let result = Arc::new(result);
        self.watches[1].push_back(PodEvent::ResultApplied(Arc::clone(&result)));
        self.results.insert(result.metadata.name.to_string(), result);
    }

    pub(crate) fn remove_pod(&mut self, name: &str) {
        if let Some(pod) = self.pods.remove(name) {
            let uid = pod.json["metadata"]["uid"].as_str().unwrap().to_owned();
            self.watches[0].push_back(PodEvent::Left { name: name.to_owned(), uid });
        }
    }
}

/// What a pod's supervisor reports once the work has ended.
fn task_result(pod: &Pod, outputs: Option<Outputs>, exit_code: i32, now: Timestamp) -> WorkflowTaskResult {
    let mut result = WorkflowTaskResult { outputs, ..WorkflowTaskResult::default() };
    let metadata = &mut result.metadata;
    metadata.name = pod.metadata.annotations.text(annotation::NODE_ID).unwrap_or_default().into();
    metadata.owner_references = pod.metadata.owner_references.clone();
    metadata.labels.insert(label::REPORT_OUTPUTS_COMPLETED.into(), "true".into());
    metadata.labels.extend(pod.metadata.labels.text(label::ATTEMPT).map(|it| (label::ATTEMPT.into(), it.into())));
    metadata.annotations.insert(annotation::EXIT_CODE.into(), exit_code.to_string());
    metadata.annotations.insert(annotation::FINISHED_AT.into(), now.to_string());
    result
}
