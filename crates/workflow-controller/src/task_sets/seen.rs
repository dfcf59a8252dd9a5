//! A task set and an agent's pod, cut down to what decisions need.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::keys::label;
use argosy_core::layout::container;
use argosy_core::standing::{DECLINED, Job};
use argosy_core::{NodeResult, ObjectMeta, Phase};
use argosy_engine::WorkflowContext;
use argosy_runtime::{Change, Object, is_newer};
use serde_json::Value;

/// An agent that has crashed this often will not get better.
const MAX_CRASHES: u64 = 3;

#[derive(Debug)]
pub(super) struct Seen<T> {
    pub(super) metadata: ObjectMeta,
    pub(super) content: T,
}

pub(super) trait Content {
    fn read(object: Value) -> Self;
}

impl<T> Seen<T> {
    pub(super) fn is_owned_by(&self, uid: &str) -> bool {
        self.metadata.workflow_uid() == Some(uid)
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it is left from another workflow of the name, or another attempt. Argo's objects name no attempt.
    pub(super) fn is_stale(&self, workflow: &WorkflowContext) -> bool {
        let labels = &self.metadata.labels;
        !self.is_owned_by(&workflow.uid)
            || labels.text(label::COMPLETED) == Some("true")
            || labels.text(label::ATTEMPT).is_some_and(|attempt| attempt != workflow.attempt)
    }
}

/// Takes in a change, unless a reply to one of our own requests has shown a later state.
pub(super) fn note<T: Content>(slot: &mut Option<Seen<T>>, change: Change) {
    match change {
        Change::Applied(Object { header, body: json }) => {
            if slot.as_ref().is_none_or(|seen| is_newer(&header.resource_version, &seen.metadata.resource_version)) {
                let mut object: Value = serde_json::from_slice(&json).unwrap_or_default();
                let metadata = object.get_mut("metadata").map(Value::take).unwrap_or_default();
                match serde_json::from_value(metadata) {
                    Ok(metadata) => *slot = Some(Seen { metadata, content: T::read(object) }),
                    Err(error) => tracing::warn!(name = header.name, %error, "cannot decode an object"),
                }
            }
        }
        Change::Left(header) => drop(slot.take_if(|seen| seen.metadata.uid == *header.uid)),
        Change::Listed => {}
    }
}

#[derive(Debug, Default)]
pub(super) struct TaskSet {
    pub(super) tasks: BTreeSet<String>,
    pub(super) results: BTreeMap<String, NodeResult>,
    /// A standing agent has found that the set needs a pod.
    pub(super) is_declined: bool,
}

impl Content for TaskSet {
    fn read(mut object: Value) -> Self {
        let is_declined = Job::Http.holder(&object) == Some(DECLINED);
        let mut entries = |pointer| match object.pointer_mut(pointer).map(Value::take) {
            Some(Value::Object(entries)) => entries,
            _ => serde_json::Map::new(),
        };
        let decode = |result| {
            serde_json::from_value(result)
                .unwrap_or_else(|error| error_result(&format!("invalid task result: {error}")))
        };
        Self {
            tasks: entries("/spec/tasks").into_iter().map(|(id, _)| id).collect(),
            results: entries("/status/nodes").into_iter().map(|(id, result)| (id, decode(result))).collect(),
            is_declined,
        }
    }
}

pub(super) fn error_result(message: &str) -> NodeResult {
    NodeResult { phase: Phase::Error, message: message.into(), ..NodeResult::default() }
}

/// How an agent's pod is doing.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Agent {
    Working,
    /// Not at work, for this reason if one is known.
    Starting(String),
    Failed(String),
    /// It took its task set for closed, and Kubernetes will not start it again.
    Exited,
}

impl Content for Agent {
    fn read(pod: Value) -> Self {
        let status = &pod["status"];
        let containers = || list(&status["initContainerStatuses"]).chain(list(&status["containerStatuses"]));
        let is_main = |container: &&Value| container["name"] == container::MAIN;
        let is_ours = |container: &&Value| is_main(container) || container["name"] == container::INIT;
        let is_hopeless = |container: &&Value| {
            container["state"]["waiting"]["reason"] == "CrashLoopBackOff"
                && container["restartCount"].as_u64().is_some_and(|restarts| restarts + 1 >= MAX_CRASHES)
        };
        let main = containers().find(is_main).unwrap_or(&Value::Null);
        if status["phase"] == "Failed" {
            let cause = explain(status).or_else(|| containers().find_map(crash));
            Self::Failed(cause.unwrap_or_default())
        } else if status["phase"] == "Succeeded" || main["state"]["terminated"]["exitCode"] == 0 {
            Self::Exited
        } else if let Some(container) = containers().filter(is_ours).find(is_hopeless) {
            Self::Failed(crash(container).unwrap_or_default())
        } else if let Some(reason) = containers().find_map(delay) {
            Self::Starting(reason)
        } else if main["state"]["running"].is_object() {
            Self::Working
        } else {
            let unscheduled = list(&status["conditions"]).find(|condition| condition["type"] == "PodScheduled");
            Self::Starting(unscheduled.and_then(explain).unwrap_or_default())
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// `<reason>: <message>`, or the one that there is.
fn explain(state: &Value) -> Option<String> {
    let parts: Vec<&str> = [&state["reason"], &state["message"]].into_iter().filter_map(Value::as_str).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

/// How the container last failed, unless it is running again.
fn crash(container: &Value) -> Option<String> {
    let past = container["state"]["waiting"].is_object().then_some(&container["lastState"]["terminated"]);
    let end = past.unwrap_or(&container["state"]["terminated"]);
    let code = end["exitCode"].as_i64().filter(|code| *code != 0)?;
    Some(format!("{}: {} (exit code {code})", container["name"].as_str()?, explain(end).unwrap_or_default()))
}

fn delay(container: &Value) -> Option<String> {
    crash(container).or_else(|| explain(&container["state"]["waiting"]))
}
