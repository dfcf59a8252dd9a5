//! Tells the differences that the documentation lists as deliberate from all others.

use std::collections::HashMap;

use argosy_core::config::Config;
use argosy_core::{NodeKind, NodeStatus, Phase, WorkflowSpec};

use super::compare::{Difference, Kind};
use super::recording::{Nodes, Recording};
use crate::doctor::differences as known;

const HALT: &str = "Which steps a stop or a deadline cuts short depends on timing";
const FAST_FAILURE: &str = "Which steps have begun when failFast ends a template depends on timing";
const RACE: &str = "Of several steps that set one global output, which is the last depends on timing";
const LEFT_RUNNING: &str = "Argosy ends every node. Argo can end a workflow and leave a node unfinished";
const ESCAPES: &str = "A loop's item is passed as it is. Argo can add JSON's escapes to it";
const NEVER_GIVEN: &str =
    "An output that was never given takes a default, or fails its reader. Argo can pass on the tag";
const ERROR_NODE: &str = "A step or hook whose arguments or condition cannot be worked out gets a node in Error";
const NO_POD: &str = "A pod that cannot be created ends only its own node in Error. Argo gives up its group of steps";

struct Judge<'a> {
    recording: &'a Recording<'a>,
    ours: &'a Nodes<'a>,
    /// The cases that `doctor` finds in the workflow's templates.
    in_spec: Vec<known::Difference>,
    /// By field, the values that nodes have given to a global output.
    globals: HashMap<String, Vec<&'a str>>,
    /// The places of the recorded groups of steps that Argo gave up, because it could not create a pod in them.
    given_up: Vec<usize>,
}

/// For each difference, what the documentation says of it.
pub(super) fn explain(recording: &Recording<'_>, ours: &Nodes<'_>, all: &[Difference]) -> Vec<Option<&'static str>> {
    if all.is_empty() {
        return Vec::new();
    }
    let judge = Judge::new(recording, ours);
    let causes = Vec::from_iter(all.iter().map(|difference| judge.cause(difference)));
    // A group ends as its contents do, so its phase follows from the first of them that ends otherwise.
    let mut inherited = HashMap::new();
    for (difference, cause) in all.iter().zip(&causes) {
        if let Some(cause) = cause.filter(|_| matches!(difference.kind, Kind::Phase)) {
            let key = &difference.node;
            for outer in key.match_indices(['.', '[', '(']).map(|(cut, _)| &key[..cut]).chain([""]) {
                inherited.entry(outer).or_insert(cause);
            }
        }
    }
    let inherit = |it: &Difference| inherited.get(&*it.node).filter(|_| matches!(it.kind, Kind::Phase | Kind::Result));
    all.iter().zip(causes).map(|(difference, cause)| cause.or_else(|| inherit(difference).copied())).collect()
}

impl<'a> Judge<'a> {
    fn new(recording: &'a Recording<'a>, ours: &'a Nodes<'a>) -> Self {
        let templates = recording.templates.all().map(|(_, template)| template.clone()).collect();
        let spec = WorkflowSpec { templates, ..recording.templates.spec.clone() };
        let in_spec = known::in_spec(&spec, &Config::default()).into_iter().map(|(case, _)| case).collect();
        let mut globals = HashMap::<_, Vec<_>>::new();
        for output in recording.nodes.all().filter_map(|node| node.outputs.as_ref()).flat_map(|it| &it.parameters) {
            if let Some((name, value)) = output.global_name.get().zip(output.value.as_deref()) {
                globals.entry(format!("parameters.{name}")).or_default().push(value);
            }
        }
        // Such a group has the pod's message. After a pod that ran, it would only name the child that has failed.
        let tree = &recording.nodes.tree;
        let never_ran = |node: &NodeStatus| {
            node.kind == NodeKind::Pod && node.phase == Phase::Error && node.host_node_name.is_empty()
        };
        let group_of = |pod: usize| {
            let (message, group) = (tree.nodes[pod].message.get()?, tree.parents[tree.call(pod)]?);
            (tree.kind(group) == NodeKind::StepGroup && tree.nodes[group].message.ends_with(message)).then_some(group)
        };
        let given_up = tree.all().filter(|&at| never_ran(tree.nodes[at])).filter_map(group_of).collect();
        Self { recording, ours, in_spec, globals, given_up }
    }

    fn cause(&self, difference: &Difference) -> Option<&'static str> {
        let Difference { kind, node: key, .. } = difference;
        let (argo, ours) = (self.recording.nodes.get(key), self.ours.get(key));
        let case = |case: known::Difference, fits: bool| (fits && self.in_spec.contains(&case)).then_some(case.1);
        if kind.is_of_value() {
            return self.cause_of_value(difference, ours);
        }
        if key.is_empty() {
            return None;
        }
        let is_lone = matches!(kind, Kind::ExtraNode | Kind::MissingNode);
        let owner = self.recording.nodes.around(key).next();
        let suffix =
            key.rsplit_once('.').map_or("", |(before, last)| if before.ends_with(".hooks") { "hook" } else { last });
        let is_hook = is_lone && suffix == "hook";
        let is_owned_by = |kind| owner.is_some_and(|owner| owner.kind == kind);
        let is_attempt_of_hooked = *kind == Kind::MissingNode
            && argo.is_some_and(NodeStatus::is_attempt)
            && self.ours.around(key).next().is_some_and(|retry| retry.phase == Phase::Succeeded);
        let is_late = argo.is_some_and(|node| node.kind == NodeKind::Suspend) && self.is_cut_short(key, argo, ours);
        let failed_in_argo = |node: Option<&NodeStatus>| node.is_some_and(|node| node.phase == Phase::Error);
        let gives_plain_output = argo.and_then(|node| self.recording.templates.of_node(node)).is_some_and(|template| {
            template.output_parameters().iter().any(|output| output.value.is_some() && output.value_from.is_none())
        });
        let is_error_node = ours.is_some_and(|node| node.kind == NodeKind::Skipped && node.phase == Phase::Error);
        // A step that both sides have come to is skipped or run alike, whenever that was.
        let is_skipped = argo.into_iter().chain(ours).any(|node| node.phase == Phase::Skipped);
        let is_fast =
            (is_lone || (*kind == Kind::Phase && !is_skipped)) && self.recording.fast_failure_around(key).is_some();
        let mut inputs = argo.and_then(|node| node.inputs.as_ref()).into_iter().flat_map(|it| &it.parameters);
        let got_open_tag = inputs.any(|input| input.value.as_deref().is_some_and(has_open_tag));
        let is_left = argo.is_some_and(|node| !node.phase.is_final());
        [
            case(known::RETRIED_HOOK, (is_hook && is_owned_by(NodeKind::Retry)) || is_attempt_of_hooked),
            case(known::RUNNING_HOOK, is_hook && *kind == Kind::ExtraNode),
            case(
                known::LOOP_HOOK,
                *kind == Kind::MissingNode && suffix == "onExit" && is_owned_by(NodeKind::TaskGroup),
            ),
            case(known::SUSPENDED_DEADLINE, is_late),
            (*kind == Kind::Phase && failed_in_argo(argo) && gives_plain_output).then_some(known::PLAIN_OUTPUT.1),
            (*kind == Kind::ExtraNode && is_error_node && failed_in_argo(owner)).then_some(ERROR_NODE),
            (*kind == Kind::Phase && is_error_node && got_open_tag).then_some(NEVER_GIVEN),
            self.follows_giving_up(difference).then_some(NO_POD),
            self.is_cut_short(key, argo, ours).then_some(HALT),
            case(known::FAIL_FAST, is_fast),
            is_fast.then_some(FAST_FAILURE),
            (*kind == Kind::Phase && is_left).then_some(LEFT_RUNNING),
        ]
        .into_iter()
        .find_map(|cause| cause)
    }

    /// Whether it is the phase of a group that Argo gave up, a step that it left out of that, or the group after it.
    fn follows_giving_up(&self, Difference { kind, node: key, .. }: &Difference) -> bool {
        let Nodes { tree, keys, .. } = &self.recording.nodes;
        let owner = self.recording.nodes.around(key).next();
        let is_owner = |at: usize| owner.is_some_and(|owner| owner.id == tree.nodes[at].id);
        self.given_up.iter().any(|&group| match kind {
            Kind::Phase => keys[group] == **key,
            Kind::ExtraNode => is_owner(group) || tree.parents[group].is_some_and(is_owner),
            _ => false,
        })
    }

    /// Whether the node was still open at a halt in the recording. For one that only we have, the node around it counts.
    fn is_cut_short(&self, key: &str, argo: Option<&NodeStatus>, ours: Option<&NodeStatus>) -> bool {
        let Some(halt) = self.recording.halt_of(key) else { return false };
        let is_open = |node: &NodeStatus| node.finished_at.get().is_none_or(|end| end >= halt);
        argo.or_else(|| ours.and(self.recording.nodes.around(key).next())).is_some_and(is_open)
    }

    fn cause_of_value(&self, difference: &Difference, ours: Option<&NodeStatus>) -> Option<&'static str> {
        let Difference { kind, node: key, field, argo, argosy, .. } = difference;
        let Some((argo, argosy)) = argo.as_deref().zip(argosy.as_deref()) else {
            let is_new = *kind == Kind::GlobalOutput && argo.is_none() && self.in_spec.contains(&known::DAG_GLOBAL);
            return is_new.then_some(known::DAG_GLOBAL.1);
        };
        if *kind == Kind::Input && has_open_tag(argo) && !has_open_tag(argosy) {
            return Some(NEVER_GIVEN);
        }
        let is_escaped = key.contains('…') && argo.len() > argosy.len() && unescaped(argo) == unescaped(argosy);
        let is_race = |values: &Vec<&str>| values.contains(&argo) && values.contains(&argosy);
        let is_race = match ours {
            None => self.globals.get(field).is_some_and(is_race),
            Some(_) => *kind == Kind::Input && self.globals.values().any(is_race),
        };
        is_escaped.then_some(ESCAPES).or(is_race.then_some(RACE))
    }
}

/// Whether a step's output was to be put in here, and was not.
fn has_open_tag(value: &str) -> bool {
    let mut tags =
        value.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim_start_matches(['=', ' '])));
    tags.any(|tag| (tag.starts_with("steps.") || tag.starts_with("tasks.")) && tag.contains(".outputs."))
}

/// The text without the escapes that Go's JSON has, and without any other backslash.
fn unescaped(text: &str) -> String {
    let escapes = [(r"\n", "\n"), (r"\r", "\r"), (r"\t", "\t"), (r"\u003c", "<"), (r"\u003e", ">"), (r"\u0026", "&")];
    escapes.iter().fold(text.to_owned(), |text, (escape, letter)| text.replace(escape, letter)).replace('\\', "")
}
