//! Plays the kubelet and the supervisor.

use std::sync::Arc;

use argosy_engine::observed::Pod;
use argosy_engine::pod::Plan;
use argosy_engine::{Event, simulated};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Sim;

pub(crate) struct SimPod {
    pub json: Value,
    pub is_retired: bool,
    script: Vec<String>,
    captures_result: bool,
    outputs: Vec<Value>,
    /// When it next changes.
    due: Option<Timestamp>,
}

impl SimPod {
    pub(super) fn observed(&self) -> Arc<Pod> {
        Arc::new(serde_json::from_value(self.json.clone()).unwrap())
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.script.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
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
        let args = container.and_then(|container| container.get("args")?.as_array()).into_iter().flatten();
        let mut script: Vec<String> = args.map(|line| line.as_str().unwrap().to_owned()).collect();
        if self.plans.iter().any(|earlier| earlier.pod_name == plan.pod_name) {
            script.retain(|line| line != "evict");
        }
        json["metadata"]["uid"] = format!("pod-{}", self.plans.len()).into();
        json["metadata"]["creationTimestamp"] = json!(self.now);
        json["spec"]["nodeName"] = format!("host-{}", self.plans.len()).into();
        let outputs = plan.template.output_parameters().iter().map(|output| json!(output)).collect();
        let due = (!script.contains(&"pending".to_owned())).then_some(self.now + SignedDuration::from_millis(500));
        let name = plan.pod_name.clone();
        self.pods.insert(
            name.clone(),
            SimPod { json, is_retired: false, script, captures_result: plan.captures_result, outputs, due },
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
            self.watches[0].push_back(Event::Pod(pod.observed()));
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
            if pod.json["status"]["phase"] == "Running" {
                let code = pod.setting("exit").map_or(0, |code| code.parse().unwrap());
                self.end_pod(&name, code);
                continue;
            }
            if pod.script.contains(&"evict".to_owned()) {
                pod.json["status"] =
                    json!({"phase": "Failed", "reason": "Evicted", "message": "the node is short of disk"});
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

    pub(super) fn end_pod(&mut self, name: &str, code: i32) {
        let now = self.now;
        let Some(pod) = self.pods.get_mut(name).filter(|pod| !pod.has_ended()) else { return };
        let started = pod.json["metadata"]["creationTimestamp"].clone();
        pod.due = None;
        pod.set_state(if code == 0 { "Succeeded" } else { "Failed" }, |container| {
            let code = if container == "wait" { 0 } else { code };
            let reason = if code == 0 { "Completed" } else { "Error" };
            json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}})
        });
        let mut parameters = pod.outputs.clone();
        for output in &mut parameters {
            output["value"] =
                pod.setting(&format!("out.{}", output["name"].as_str().unwrap())).unwrap_or_default().into();
        }
        let outputs = json!({
            "parameters": (!parameters.is_empty()).then_some(parameters),
            "result": pod.captures_result.then(|| pod.setting("result").unwrap_or_default()),
        });
        if !pod.script.contains(&"silent".to_owned()) {
            let outputs = serde_json::from_value(outputs).unwrap();
            let mut result = simulated::task_result(&pod.observed(), Some(outputs), code, now);
            if pod.script.contains(&"argoexec".to_owned()) {
                result.metadata.labels.retain(|key, _| !key.starts_with("argosy.io/"));
                result.metadata.annotations.clear();
            }
            let result = Arc::new(result);
            self.watches[1].push_back(Event::TaskResult(Arc::clone(&result)));
            self.results.insert(result.metadata.name.to_string(), result);
        }
        // A pod that has ended may be collected before anyone has seen it end.
        if self.chance(8) && code < 128 && self.pods[name].json["spec"]["containers"].as_array().unwrap().len() == 2 {
            self.delete_pod(name);
        } else {
            self.publish(name);
        }
    }

    pub(crate) fn delete_pod(&mut self, name: &str) {
        if self.pods.remove(name).is_some() {
            self.watches[0].push_back(Event::PodLeft { name: name.to_owned() });
        }
    }
}
