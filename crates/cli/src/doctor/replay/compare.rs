//! Where a replay differs from its recording.
//!
//! Messages, times, progress and the links between nodes are left out. They vary with timing and with the version of Argo.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::{Artifact, NodeKind, NodeStatus, Outputs, Parameter, Phase, WorkflowStatus};
use argosy_repair::does_work;
use serde::Serialize;
use serde_json::json;

use super::recording::{Nodes, Recording};

/// The gravest come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, displaydoc::Display)]
#[serde(rename_all = "camelCase")]
pub(super) enum Kind {
    /// Argosy refuses the workflow
    Refused,
    /// The workflow ends in another phase
    Result,
    /// Only Argosy has a node
    ExtraNode,
    /// Only Argo has a node
    MissingNode,
    /// A node ends in another phase
    Phase,
    /// A node has another type or template
    Type,
    /// A loop has another item
    Item,
    /// A step gets another input
    Input,
    /// A node gives another output
    Output,
    /// The workflow gives another global output
    GlobalOutput,
    /// A step is cached under another key
    CacheKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Difference {
    pub kind: Kind,
    /// The node's key. It is empty for the workflow as a whole.
    pub node: String,
    /// Such as `parameters.size`.
    pub field: String,
    pub argo: Option<String>,
    pub argosy: Option<String>,
    /// Of our node or workflow, if that has failed.
    pub message: String,
}

impl Kind {
    /// Whether it is about a user's data, which may be secret.
    pub(super) fn is_of_value(self) -> bool {
        self >= Self::Item
    }
}

struct Comparison<'a> {
    node: &'a str,
    message: &'a str,
    found: Vec<Difference>,
}

/// If the replay did not finish, nothing is said of what it had yet to come to.
pub(super) fn differences(
    recording: &Recording<'_>,
    status: &WorkflowStatus,
    ours: &Nodes<'_>,
    is_finished: bool,
) -> Vec<Difference> {
    let (recorded, theirs) = (recording.status, &recording.nodes);
    let mut comparison = Comparison { node: "", message: &status.message, found: Vec::new() };
    let phases = (Some(recorded.phase.to_string()), Some(status.phase.to_string()));
    if is_finished && status.nodes.is_empty() && !recorded.nodes.is_empty() {
        comparison.add(Kind::Refused, "", phases);
        return comparison.found;
    }
    for (at, (node, key)) in ours.all().zip(&ours.keys).enumerate() {
        (comparison.node, comparison.message) = (key, if node.phase.is_unsuccessful() { &node.message } else { "" });
        match theirs.get(key) {
            Some(recorded) => comparison.nodes(recorded, node),
            None if is_outermost(ours, at, theirs) => comparison.add(Kind::ExtraNode, "", (None, Some(sort(node)))),
            None => {}
        }
    }
    comparison.message = "";
    for (at, (node, key)) in theirs.all().zip(&theirs.keys).enumerate() {
        let is_passed = || {
            is_finished
                || ours
                    .around(key)
                    .next()
                    .is_some_and(|it| it.phase.is_final() && !node.is_hook() && !key.ends_with(".onExit"))
        };
        if ours.place(key).is_none() && is_outermost(theirs, at, ours) && is_passed() {
            comparison.node = key;
            comparison.add(Kind::MissingNode, "", (Some(sort(node)), None));
        }
    }
    (comparison.node, comparison.message) = ("", &status.message);
    if is_finished {
        comparison.values(Kind::GlobalOutput, outputs(recorded.outputs.as_ref()), outputs(status.outputs.as_ref()));
    }
    if is_finished || comparison.found.is_empty() {
        comparison.check(Kind::Result, "", phases);
    }
    comparison.found
}

/// Whether the other side has all that is around this node.
fn is_outermost(own: &Nodes<'_>, at: usize, other: &Nodes<'_>) -> bool {
    own.tree.hooked[at].or(own.tree.parents[at]).is_none_or(|parent| other.place(&own.keys[parent]).is_some())
}

fn sort(node: &NodeStatus) -> String {
    let template = Some(node.template()).filter(|name| !name.is_empty()).map(|name| format!(" of {name}"));
    node.kind.as_str().to_owned() + &template.unwrap_or_default()
}

type Pair = (Option<String>, Option<String>);
type Values = BTreeMap<String, String>;

impl Comparison<'_> {
    fn add(&mut self, kind: Kind, field: &str, (argo, argosy): Pair) {
        let (node, field, message) = (self.node.to_owned(), field.to_owned(), self.message.to_owned());
        self.found.push(Difference { kind, node, field, argo, argosy, message });
    }

    /// Says whether the two are the same.
    fn check(&mut self, kind: Kind, field: &str, pair: Pair) -> bool {
        let is_same = pair.0 == pair.1;
        if !is_same {
            self.add(kind, field, pair);
        }
        is_same
    }

    fn values(&mut self, kind: Kind, mut argo: Values, mut ours: Values) {
        for field in BTreeSet::from_iter(argo.keys().chain(ours.keys()).cloned()) {
            self.check(kind, &field, (argo.remove(&field), ours.remove(&field)));
        }
    }

    fn nodes(&mut self, argo: &NodeStatus, ours: &NodeStatus) {
        let both = |read: fn(&NodeStatus) -> Option<String>| (read(argo), read(ours));
        // The item's own node shows this, and all that are inside it would again.
        if self.node.ends_with("…)") {
            self.check(Kind::Item, "", both(|node| Some(node.name.rsplit_once('(')?.1.trim_end_matches(')').into())));
        }
        // A node that did not run has whatever type and template its controller had worked out by then.
        let is_idle = |node: &NodeStatus| node.kind == NodeKind::Skipped;
        let has_same_phase =
            !ours.phase.is_final() || self.check(Kind::Phase, "", both(|it| Some(it.phase.to_string())));
        if is_idle(argo) && is_idle(ours) {
            return;
        }
        if argo.kind != ours.kind || (does_work(argo.kind) && argo.template() != ours.template()) {
            if has_same_phase && !(ours.phase == Phase::Error && (is_idle(argo) || is_idle(ours))) {
                self.add(Kind::Type, "", both(|node| Some(sort(node))));
            }
            return;
        }
        let inputs = |node: &NodeStatus| node.inputs.as_ref().map(|it| data(&it.parameters, &it.artifacts));
        self.values(Kind::Input, inputs(argo).unwrap_or_default(), inputs(ours).unwrap_or_default());
        if argo.memoization_status.is_some() && ours.memoization_status.is_some() {
            self.check(Kind::CacheKey, "", both(|node| Some(node.memoization_status.as_ref()?.key.to_string())));
        }
        // The outputs of a step that does work are the recorded ones.
        if has_same_phase && ours.phase == Phase::Succeeded && !does_work(ours.kind) {
            self.values(Kind::Output, outputs(argo.outputs.as_deref()), outputs(ours.outputs.as_deref()));
        }
    }
}

fn outputs(outputs: Option<&Outputs>) -> Values {
    let Some(outputs) = outputs else { return Values::new() };
    let mut values = data(&outputs.parameters, &outputs.artifacts);
    values.extend(outputs.result.clone().map(|result| ("result".to_owned(), result)));
    values
}

/// An artifact counts by where it is.
fn data(parameters: &[Parameter], artifacts: &[Artifact]) -> Values {
    let parameters =
        parameters.iter().filter_map(|it| Some((format!("parameters.{}", it.name), it.value.as_deref()?.into())));
    let place = |artifact: &Artifact| {
        let mut stores = artifact.unknown.clone();
        stores.retain(|_, store| store.is_object());
        (!stores.is_empty()).then(|| json!(stores).to_string())
    };
    let artifacts = artifacts.iter().filter_map(|it| Some((format!("artifacts.{}", it.name), place(it)?)));
    parameters.chain(artifacts).collect()
}
