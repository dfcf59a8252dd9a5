//! What people call the steps of a workflow, and which nodes a name means.

use std::collections::BTreeMap;

use argosy_core::keys::annotation;
use argosy_core::names::PodNames;
use argosy_core::{NodeKind, ObjectMeta};
use argosy_expr::spelling;

use crate::tree::Tree;
use crate::{Refusal, refuse};

const MOST_LISTED: usize = 12;

/// Each list goes by the nodes' places in their [`Tree`].
pub struct Names {
    workflow: String,
    pod_names: PodNames,
    /// The steps that lead to the node, with their items and without their attempts, as in `.each(0:x).load`.
    paths: Vec<String>,
    /// The same without the items, as in `.each.load`.
    outlines: Vec<String>,
    /// Whether the node is in no attempt that another has followed.
    pub is_live: Vec<bool>,
}

/// A node's name without the workflow's, and without the numbers of groups of steps: `build.test(0)`. The entrypoint is
/// called `root`.
pub fn label(workflow: &str, node_name: &str, root: &str) -> String {
    let Some(rest) = node_name.strip_prefix(workflow) else { return node_name.to_owned() };
    let mut label = String::new();
    for piece in rest.split_inclusive("].") {
        let group = piece.strip_suffix("].").and_then(|piece| piece.rsplit_once('['));
        match group.filter(|(_, number)| number.parse::<u32>().is_ok()) {
            Some((before, _)) => label.extend([before, "."]),
            None => label.push_str(piece),
        }
    }
    label.strip_prefix('.').map_or_else(|| root.to_owned() + &label, String::from)
}

impl Names {
    pub fn new(metadata: &ObjectMeta, tree: &Tree<'_>) -> Self {
        let pod_names = metadata.annotations.text(annotation::POD_NAME_FORMAT).and_then(PodNames::parse);
        let (mut paths, mut outlines, mut is_live) = (Vec::<String>::new(), Vec::<String>::new(), Vec::new());
        for at in tree.all() {
            let outer = tree.hooked[at].or(tree.parents[at]);
            let before = outer.map_or(metadata.name.len(), |outer| tree.nodes[outer].name.len());
            let is_silent = tree.is_attempt(at) || tree.kind(at) == NodeKind::StepGroup;
            let own = tree.nodes[at].name.as_str().get(before..).filter(|_| !is_silent).unwrap_or_default();
            let step = own.split('(').next().unwrap_or_default();
            paths.push(outer.map_or("", |outer| &paths[outer]).to_owned() + own);
            outlines.push(outer.map_or("", |outer| &outlines[outer]).to_owned() + step);
            let is_superseded = |parent: usize| tree.is_attempt(at) && tree.last_attempt(parent) != at;
            is_live.push(tree.parents[at].is_none_or(|parent| is_live[parent] && !is_superseded(parent)));
        }
        Self { workflow: metadata.name.to_string(), pod_names: pod_names.unwrap_or_default(), paths, outlines, is_live }
    }

    /// As in `each(0:x).load`. The entrypoint has the workflow's name.
    pub fn path(&self, at: usize) -> &str {
        self.paths[at].strip_prefix('.').unwrap_or(&self.workflow)
    }

    /// As in `each.load`, which all items and attempts share. The entrypoint's is empty.
    pub fn outline(&self, at: usize) -> &str {
        self.outlines[at].trim_start_matches('.')
    }

    /// The path of a step in this steps or DAG template, which need have no node.
    pub(crate) fn path_within(&self, body: usize, step: &str) -> String {
        format!("{}.{step}", self.paths[body])[1..].to_owned()
    }

    /// A name that [`Names::find`] takes for this node's step and no other.
    pub fn unique(&self, tree: &Tree<'_>, at: usize) -> String {
        let means_it = self.find(tree, self.path(at)).is_ok_and(|found| found == [tree.call(at)]);
        if means_it { self.path(at).to_owned() } else { format!("{}{}", self.workflow, self.paths[at]) }
    }

    /// A name that [`Names::find`] takes for all the items of one loop in this group of steps.
    pub fn of_loop(&self, group: usize, step: &str) -> String {
        format!("{}{}.{step}", self.workflow, self.paths[group])
    }

    /// The node of the step that `name` means, or those of all its items. An attempt stands for its step.
    pub fn find(&self, tree: &Tree<'_>, name: &str) -> Result<Vec<usize>, Refusal> {
        let mut meanings = self.meanings(tree, name);
        if meanings.len() > 1 {
            let shown = meanings.iter().take(MOST_LISTED + 1).map(|(meaning, _)| match &meaning[1..] {
                path if path == name => format!("{}{meaning}", self.workflow),
                path => path.to_owned(),
            });
            refuse!("`{name}` could be any of these steps: {}", listed(shown.collect(), meanings.len()));
        }
        meanings.pop_first().map(|(_, nodes)| nodes).ok_or_else(|| self.unknown(tree, name))
    }

    /// The nodes that `name` may mean, by a fuller name that begins with a dot.
    pub(crate) fn meanings(&self, tree: &Tree<'_>, name: &str) -> BTreeMap<String, Vec<usize>> {
        let candidates = tree.all().filter(|&at| tree.kind(at) != NodeKind::StepGroup && self.is_live[tree.call(at)]);
        let qualified = name.strip_prefix(&self.workflow).filter(|rest| rest.is_empty() || rest.starts_with('.'));
        let ending = format!(".{name}");
        let matches = |path: &str| qualified.map_or(path.ends_with(&ending), |whole| path == whole);
        let mut meanings = BTreeMap::<String, Vec<usize>>::new();
        for at in candidates {
            let (node, call) = (tree.nodes[at], tree.call(at));
            let is_pod = || self.pod_names.pod_name(&self.workflow, node.template(), &node.id) == name;
            if node.id == name || node.name == name || node.kind == NodeKind::Pod && qualified.is_none() && is_pod() {
                return BTreeMap::from([(ending, vec![call])]);
            }
            let is_item = tree.hooked[call].is_none()
                && tree.parents[call].is_some_and(|it| tree.kind(it) == NodeKind::TaskGroup);
            let meaning = if matches(&self.outlines[at]) {
                // The loop of a task has a node of its own.
                Some(self.outlines[call].as_str()).filter(|_| !is_item || node.kind == NodeKind::Container)
            } else if let Some(step) = loop_of(&self.paths[call]).filter(|step| !is_item && matches(step)) {
                // A loop among steps has no node, and this one is within an item of another.
                Some(step)
            } else {
                let is_named = node.display_name == name
                    || self.paths[at].is_empty() && node.template() == name
                    || matches(&self.paths[at])
                    || name.contains('(') && matches(&without_labels(&self.paths[at]))
                    || name.contains('(') && label(&self.workflow, &node.name, node.template()) == name;
                is_named.then_some(self.paths[call].as_str())
            };
            if let Some(meaning) = meaning {
                let meaning = if meaning.is_empty() { format!(".{}", self.workflow) } else { meaning.to_owned() };
                let nodes = meanings.entry(meaning).or_default();
                nodes.extend((nodes.last() != Some(&call)).then_some(call));
            }
        }
        meanings
    }

    fn unknown(&self, tree: &Tree<'_>, name: &str) -> Refusal {
        let steps = tree.all().filter(|&at| self.is_live[at] && !self.outline(at).is_empty());
        let mut outlines = Vec::from_iter(steps.map(|at| self.outline(at)));
        outlines.sort_unstable();
        outlines.dedup();
        let last_parts = outlines.iter().filter_map(|outline| outline.rsplit('.').next());
        let meant = spelling::nearest(name, outlines.iter().copied().chain(last_parts));
        let meant = meant.map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default();
        let all = listed(outlines.iter().map(ToString::to_string).collect(), outlines.len());
        let all = if outlines.is_empty() {
            format!("Its only step is {}", self.workflow)
        } else {
            format!("It has reached: {all}")
        };
        Refusal::Other(format!("it has reached no step `{name}`.{meant} {all}"))
    }
}

/// `each(0:x).load`, of `each(0:x).load(1:y)`.
fn loop_of(path: &str) -> Option<&str> {
    Some(path.strip_suffix(')')?.rsplit_once('(')?.0)
}

/// `each(0).load`, of `each(0:x).load`.
fn without_labels(path: &str) -> String {
    let shorten = |part: &'_ str| match part.split_once('(').zip(part.strip_suffix(')')) {
        Some(((step, item), _)) => format!("{step}({})", item.split([':', ')']).next().unwrap_or_default()),
        None => part.to_owned(),
    };
    path.split_inclusive(')').map(shorten).collect()
}

/// The first few of `count` names, and how many more there are.
pub(crate) fn listed(mut names: Vec<String>, count: usize) -> String {
    names.truncate(MOST_LISTED);
    let more = if count > names.len() { format!(" and {} more", count - names.len()) } else { String::new() };
    names.join(", ") + &more
}
