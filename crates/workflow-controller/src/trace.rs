//! The trace of one attempt of a workflow, with Argo's names for spans and attributes.
//!
//! IDs are derived from the workflow's UID, the attempt and the node's ID, and times come from the status. So whichever
//! replica stores a node's end can send its whole span, and a restart or a move leaves no gap.

use std::time::SystemTime;

use argosy_core::keys::label;
use argosy_core::layout::env;
use argosy_core::{NodeStatus, Phase};
use argosy_engine::{PodRequest, Write};
use argosy_otlp::{Context, Span, TRACEPARENT};
use argosy_runtime::Traces;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::handle::WorkflowId;

const TRACE_ID: &str = "workflows.argoproj.io/trace-id";
const SPAN_ID: &str = "workflows.argoproj.io/span-id";

pub(crate) struct Trace {
    traces: &'static Traces,
    root: Context,
    attempt: String,
    started: Timestamp,
    phase: Phase,
    message: String,
    /// The write in flight, and the nodes whose end it carries.
    writing: Option<(Span, Vec<Span>)>,
}

/// The span of a pod's creation, which is the parent of its containers' spans.
pub(crate) struct PodSpan(&'static Traces, Span);

fn root(traces: &Traces, uid: &str, attempt: &str) -> Context {
    traces.root(&format!("{uid}/{attempt}"))
}

impl Trace {
    /// `None` while tracing is off, or if this attempt is not sampled.
    pub(crate) fn resume(id: &WorkflowId, attempt: &str, started: Option<Timestamp>) -> Option<Box<Self>> {
        let traces = Traces::get()?;
        let root = Some(root(traces, &id.uid, attempt)).filter(|root| root.is_sampled)?;
        // The nodes' times are whole seconds, and none is to lie before this.
        let started = started.or_else(|| Timestamp::from_second(Timestamp::now().as_second()).ok())?;
        let (attempt, phase, message) = (attempt.to_owned(), Phase::Unset, String::new());
        Some(Box::new(Self { traces, root, attempt, started, phase, message, writing: None }))
    }

    pub(crate) fn writing(&mut self, id: &WorkflowId, write: &Write) {
        if let Some((_, message)) = write.fields.iter().find(|(name, _)| *name == "message") {
            self.message = message.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        }
        let ended = write.ended.iter().filter_map(|index| serde_json::from_str(&write.nodes.get(*index)?.1).ok());
        let nodes = ended.map(|node| node_span(self.root, id, &node, Timestamp::now())).collect();
        self.writing = Some((Span::child("persist_updates", self.root), nodes));
    }

    /// After a failure, the next run's write carries those nodes again.
    pub(crate) fn written(&mut self, error: Option<&str>) {
        let Some((write, nodes)) = self.writing.take() else { return };
        self.traces.record(write.end(SystemTime::now(), error));
        nodes.into_iter().filter(|_| error.is_none()).for_each(|node| self.traces.record(node));
    }

    pub(crate) fn explain(&mut self, message: &str) {
        message.clone_into(&mut self.message);
    }

    pub(crate) fn finished(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub(crate) fn end(self, id: &WorkflowId, is_deleted: bool) {
        let error = if is_deleted { Some("deleted") } else { self.phase.is_unsuccessful().then_some(&*self.message) };
        let span = Span::new("workflow", self.root, None)
            .with("name", &id.name)
            .with("namespace", &id.namespace)
            .with("uid", &id.uid)
            .with("attempt", &self.attempt)
            .with("phase", self.phase.as_str());
        self.traces.record(span.since(self.started.into()).end(SystemTime::now(), error));
    }
}

fn node_span(root: Context, id: &WorkflowId, node: &NodeStatus, now: Timestamp) -> Span {
    let parent = node.boundary_id.get().map_or(root, |boundary| root.named(boundary));
    // The stored end is rounded down, and the spans of the node's pod are to lie inside.
    let finished = node.finished_at.get().and_then(|time| time.checked_add(SignedDuration::from_secs(1)).ok());
    let finished = finished.map_or(now, |time| time.min(now));
    Span::new("node", root.named(&node.id), Some(parent))
        .with("name", &id.name)
        .with("namespace", &id.namespace)
        .with("node_id", &node.id)
        .with("node_name", &node.name)
        .with("node_type", node.kind.as_str())
        .with("node_phase", node.phase.as_str())
        .since(node.started_at.get().unwrap_or(finished).into())
        .end(finished.into(), node.phase.is_unsuccessful().then_some(node.message.as_str()))
}

impl PodSpan {
    /// `None` while tracing is off. A pod that is not sampled is still told so, for the user's own code to follow.
    pub(crate) fn begin(request: &PodRequest) -> Option<Box<Self>> {
        let (traces, workflow) = (Traces::get()?, request.workflow());
        let node = root(traces, &workflow.uid, &workflow.attempt).named(request.node_id());
        let span = Span::child("create_workflow_pod", node).with("node_id", request.node_id());
        Some(Box::new(Self(traces, span.with("pod_name", request.name()))))
    }

    pub(crate) fn mark(&self, pod: &mut Value) {
        mark(pod, self.1.context());
    }

    pub(crate) fn end(self, error: Option<&str>) {
        self.0.record(self.1.end(SystemTime::now(), error));
    }
}

/// A container that has a `TRACEPARENT` of its own keeps it. Ours also get the two names that only their spans need.
fn mark(pod: &mut Value, context: Context) {
    if let Some(annotations) = pod.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.insert(TRACE_ID.to_owned(), context.trace_id().into());
        annotations.insert(SPAN_ID.to_owned(), context.span_id().into());
    }
    let workflow = pod["metadata"]["labels"][label::WORKFLOW].clone();
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            let own_name = container.get("name").cloned().unwrap_or_default();
            let Some(variables) = container.entry("env").or_insert_with(|| json!([])).as_array_mut() else { continue };
            let parent = context.to_string().into();
            for (name, value) in
                [(env::CONTAINER_NAME, own_name), (env::WORKFLOW_NAME, workflow.clone()), (TRACEPARENT, parent)]
            {
                if !value.is_null() && variables.iter().all(|variable| variable["name"] != name) {
                    variables.push(json!({"name": name, "value": value}));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_container_is_told_its_parent_unless_it_has_one() {
        let text = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let (ours, own) =
            (json!([{"name": TRACEPARENT, "value": text}]), json!([{"name": TRACEPARENT, "value": "own"}]));
        let mut pod = json!({"metadata": {"annotations": {}}, "spec": {"containers": [{}, {"env": own}]}});
        mark(&mut pod, Context::parse(text).unwrap());
        assert_eq!(pod["spec"], json!({"containers": [{"env": ours}, {"env": own}]}));
        assert_eq!(pod["metadata"]["annotations"], json!({TRACE_ID: text[3..35], SPAN_ID: text[36..52]}));
    }

    #[test]
    fn a_lean_container_gets_the_names_for_its_span() {
        let text = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let spec = json!({"initContainers": [{"name": "init"}]});
        let mut pod = json!({"metadata": {"labels": {label::WORKFLOW: "wf"}}, "spec": spec});
        mark(&mut pod, Context::parse(text).unwrap());
        let wanted = [(env::CONTAINER_NAME, "init"), (env::WORKFLOW_NAME, "wf"), (TRACEPARENT, text)];
        let wanted = json!(wanted.map(|(name, value)| json!({"name": name, "value": value})));
        assert_eq!(pod["spec"]["initContainers"][0]["env"], wanted);
    }
}
