//! What a finished workflow tells of its run: how it was submitted, what it read, and what ended it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use argosy_core::keys::{annotation, label};
use argosy_core::{Dict, NodeKind, NodeStatus, Phase, Template, Workflow, WorkflowStatus};
use argosy_engine::library::LibraryKey;
use argosy_engine::time::seconds_after;
use argosy_repair::{Templates, Tree};
use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

use super::verdict::{Obstacle, Reason};

/// The nodes of one run, each known by its *key*: its name without the texts of loop items. So a node is found on both
/// sides even if its item is spelt otherwise, and a key gives away no value.
pub(super) struct Nodes<'a> {
    pub tree: Tree<'a>,
    pub keys: Vec<Cow<'a, str>>,
    places: HashMap<Cow<'a, str>, usize>,
}

pub(super) struct Recording<'a> {
    pub workflow: &'a Workflow,
    pub status: &'a WorkflowStatus,
    pub templates: Templates<'a>,
    pub nodes: Nodes<'a>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub halt: Option<Halt>,
}

/// What ended the work early.
pub(super) struct Halt {
    pub moment: Timestamp,
    /// The field of the spec that someone set then, with its value. A deadline needs none.
    pub edit: Option<(&'static str, Value)>,
    spares_exit_handler: bool,
}

pub(super) fn key_of(name: &str) -> Cow<'_, str> {
    // An item's text has no parentheses.
    static ITEM: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\((\d+):[^)]*\)").expect("it is a valid pattern"));
    if name.contains(':') { ITEM.replace_all(name, "($1:…)") } else { name.into() }
}

impl<'a> Nodes<'a> {
    pub(super) fn new(nodes: &'a Dict<NodeStatus>) -> Self {
        let tree = Tree::new(nodes);
        let keys = Vec::from_iter(tree.nodes.iter().map(|node| key_of(&node.name)));
        Self { places: keys.iter().cloned().zip(0..).collect(), keys, tree }
    }

    pub(super) fn place(&self, key: &str) -> Option<usize> {
        self.places.get(key).copied()
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a NodeStatus> {
        Some(self.tree.nodes[self.place(key)?])
    }

    /// Those of its nodes that a node with this key would be inside or hooked to, from the nearest on.
    pub(super) fn around(&self, key: &str) -> impl Iterator<Item = &'a NodeStatus> {
        key.rmatch_indices(['.', '[', '(']).filter_map(|(cut, _)| self.get(&key[..cut]))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'a NodeStatus> {
        self.tree.nodes.iter().copied()
    }
}

impl<'a> Recording<'a> {
    pub(super) fn new(workflow: &'a Workflow) -> Result<Self, Obstacle> {
        let untimed = || Obstacle::new(Reason::Unreadable, "status.finishedAt");
        let status = workflow.status.as_ref().ok_or_else(untimed)?;
        let end = status.finished_at.get().ok_or_else(untimed)?;
        let start = status.started_at.get().unwrap_or(end);
        let (templates, nodes) = (Templates::of(workflow), Nodes::new(&status.nodes));
        let mut recording = Self { workflow, status, templates, nodes, start, end, halt: None };
        recording.halt = recording.find_halt();
        recording.obstacle().map_or(Ok(recording), |reason| Err(Obstacle::new(reason, "")))
    }

    fn obstacle(&self) -> Option<Reason> {
        let metadata = &self.workflow.metadata;
        // A retry sets the workflow's start anew, and keeps the nodes that had succeeded.
        let is_older = |node: &NodeStatus| node.started_at.get().is_some_and(|start| start < self.start);
        let is_copied = |node: &NodeStatus| node.kind == NodeKind::Skipped && node.message.starts_with("original pod");
        let is_unended = self.nodes.get(&metadata.name).is_none_or(|root| !root.phase.is_final());
        if metadata.annotations.contains_key(annotation::REPAIRS) || self.nodes.all().any(is_older) {
            Some(Reason::Retried)
        } else if self.nodes.all().any(is_copied) {
            Some(Reason::Resubmitted)
        } else if self.status.nodes.is_empty() {
            let reason = if self.status.phase == Phase::Succeeded { Reason::NoNodes } else { Reason::NeverBegan };
            (!self.status.message.starts_with("invalid spec")).then_some(reason)
        } else {
            (self.status.phase == Phase::Error && is_unended).then_some(Reason::ControllerError)
        }
    }

    /// Nothing records when a workflow was stopped, but for the ends of the nodes that this cut short.
    fn find_halt(&self) -> Option<Halt> {
        let first_end = |words: &str| {
            let cut = self.nodes.all().filter(|node| node.phase.is_unsuccessful() && node.message.contains(words));
            cut.filter_map(|node| node.finished_at.get()).min()
        };
        let spec = &self.workflow.spec;
        let last = || self.nodes.get(&self.workflow.metadata.name)?.finished_at.get();
        let last = || last().filter(|_| self.status.phase.is_unsuccessful());
        let shutdown = spec.shutdown.get().and_then(|strategy| {
            let moment = first_end("with strategy").or_else(last)?;
            Some(Halt { moment, edit: Some(("shutdown", strategy.into())), spares_exit_handler: strategy == "Stop" })
        });
        let deadline = match spec.active_deadline_seconds.or(self.templates.spec.active_deadline_seconds) {
            // That is how Kubeflow terminates a workflow.
            Some(0) => first_end("deadline").or_else(last).map(|at| (at, Some(("activeDeadlineSeconds", 0.into())))),
            seconds => seconds.map(|it| (seconds_after(self.start, it), None)).filter(|(at, _)| *at <= self.end),
        };
        shutdown.or(deadline.map(|(moment, edit)| Halt { moment, edit, spares_exit_handler: true }))
    }

    /// The moment from which a halt ends the node with this key.
    pub(super) fn halt_of(&self, key: &str) -> Option<Timestamp> {
        let inner = key.strip_prefix(self.workflow.metadata.name.as_str()).unwrap_or_default();
        let is_spared = |halt: &Halt| halt.spares_exit_handler && inner.starts_with(".onExit");
        self.halt.as_ref().filter(|halt| !is_spared(halt)).map(|halt| halt.moment)
    }

    /// The failed template with `failFast` that is around the node with this key.
    pub(super) fn fast_failure_around(&self, key: &str) -> Option<&'a NodeStatus> {
        let fails_fast = |node| self.templates.of_node(node).is_some_and(|it| it.fail_fast == Some(true));
        self.nodes.around(key).find(|node| node.phase.is_unsuccessful() && fails_fast(node))
    }

    /// The workflow before anything had happened to it. Its defaults are in its spec already.
    pub(super) fn submitted(&self) -> Workflow {
        let Workflow { metadata, spec, .. } = self.workflow;
        let mut workflow = Workflow { metadata: metadata.clone(), spec: spec.clone(), ..Workflow::default() };
        workflow.metadata.deletion_timestamp = None;
        let is_progress = |key: &str| [label::PHASE, label::COMPLETED, label::ATTEMPT].contains(&key);
        workflow.metadata.labels.retain(|key, _| !is_progress(key));
        let mut stored = self.status.stored_workflow_template_spec.clone();
        for spec in stored.as_deref_mut().into_iter().chain([&mut workflow.spec]) {
            spec.shutdown = Default::default();
            spec.suspend = None;
            spec.active_deadline_seconds.take_if(|seconds| *seconds == 0);
        }
        let repository = self.status.artifact_repository_ref.clone();
        workflow.status = Some(WorkflowStatus {
            stored_workflow_template_spec: stored,
            artifact_repository_ref: repository.filter(|it| it["artifactRepository"].is_object()),
            ..WorkflowStatus::default()
        });
        workflow
    }

    /// The WorkflowTemplates as far as the status has copies of them, by their keys among a host's objects.
    pub(super) fn library(&self) -> impl Iterator<Item = (String, Arc<Value>)> {
        let named = self.workflow.spec.workflow_template_ref.as_ref().map(LibraryKey::from);
        let mut holders = BTreeMap::<LibraryKey, BTreeMap<&str, &Template>>::new();
        for (scope, template) in self.templates.all() {
            let key = scope.and_then(|scope| scope.split_once('/'));
            let key = key.map(|(reach, name)| LibraryKey { cluster: reach == "cluster", name: name.to_owned() });
            if let Some(key) = key.or_else(|| named.clone()) {
                holders.entry(key).or_default().entry(&template.name).or_insert(template);
            }
        }
        holders.into_iter().map(|(key, templates)| {
            (key.to_string(), json!({"spec": {"templates": Vec::from_iter(templates.values())}}).into())
        })
    }

    /// By a ConfigMap's name and key, the values that inputs have read there. There are several if it has changed.
    pub(super) fn read_values(&self) -> BTreeMap<(&'a str, &'a str), Vec<&'a str>> {
        let mut read = BTreeMap::<_, Vec<_>>::new();
        for input in self.nodes.all().filter_map(|node| node.inputs.as_ref()).flat_map(|it| &it.parameters) {
            let selector = input.value_from.as_ref().and_then(|from| from.config_map_key_ref.as_ref());
            if let Some((selector, value)) = selector.zip(input.value.as_deref()) {
                let values = read.entry((selector.name.as_str(), selector.key.as_str())).or_default();
                if !values.contains(&value) {
                    values.push(value);
                }
            }
        }
        read
    }
}
