//! A workflow as `argo get` shows it.

use std::collections::HashMap;

use argosy_core::names::{self, PodNames};
use argosy_core::{NodeKind, NodeStatus, Parameter, Phase, Time, Workflow, WorkflowStatus};
pub(crate) use argosy_repair::label;
use jiff::SignedDuration;

use crate::output::{self, Tone, plain};

pub(crate) fn elapsed(start: Time, end: Time) -> SignedDuration {
    start.get().zip(end.get()).map_or(SignedDuration::ZERO, |(start, end)| end.duration_since(start))
}

pub(crate) fn icon(node: &NodeStatus) -> (&'static str, Tone) {
    match node.phase {
        Phase::Running if node.kind == NodeKind::Suspend => ("ǁ", Tone::Active),
        Phase::Unset | Phase::Pending => ("◷", Tone::Warning),
        Phase::Running => ("●", Tone::Active),
        Phase::Succeeded => ("✔", Tone::Good),
        Phase::Skipped | Phase::Omitted => ("○", Tone::Faint),
        Phase::Failed => ("✖", Tone::Bad),
        Phase::Error => ("⚠", Tone::Bad),
    }
}

pub(crate) fn render(workflow: &Workflow, status: &WorkflowStatus) -> String {
    let name = workflow.metadata.name.as_str();
    let mut facts = vec![("Name:".to_owned(), name.to_owned()), ("Status:".to_owned(), status.phase.to_string())];
    facts.extend(status.message.get().map(|message| ("Message:".to_owned(), message.to_owned())));
    let duration = output::duration(elapsed(status.started_at, status.finished_at));
    facts.extend(status.phase.is_final().then(|| ("Duration:".to_owned(), duration)));
    let spec = status.stored_workflow_template_spec.as_deref().unwrap_or(&workflow.spec);
    let outputs = status.outputs.as_ref().map_or(&[][..], |outputs| &outputs.parameters);
    for (title, parameters) in [("Parameters:", spec.parameters()), ("Outputs:", outputs)] {
        facts.extend((!parameters.is_empty()).then(|| (title.to_owned(), String::new())));
        let fact = |it: &Parameter| Some((format!("  {}:", it.name), it.value.as_deref()?.to_owned()));
        facts.extend(parameters.iter().filter_map(fact));
    }
    let facts: Vec<_> = facts.iter().map(|(key, value)| vec![plain(key).into(), plain(value).into()]).collect();
    let steps = steps(name, status);
    output::table(&facts) + &if steps.is_empty() { steps } else { format!("\n{steps}") }
}

/// The table of the nodes, or nothing if there are none.
pub(crate) fn steps(name: &str, status: &WorkflowStatus) -> String {
    let header = ["STEP", "TEMPLATE", "PODNAME", "DURATION", "MESSAGE"].map(|title| Tone::Strong.paint(title));
    let mut tree = Tree { workflow: name, branches: branches(status), rows: vec![header.into()] };
    for root in
        [name.to_owned(), names::node_id(name, &format!("{name}.onExit"))].iter().filter_map(|id| status.nodes.get(id))
    {
        tree.rows.extend((tree.rows.len() > 1).then(Vec::new));
        tree.add(root, " ", " ");
    }
    if tree.rows.len() > 1 { output::table(&tree.rows) } else { String::new() }
}

/// Whether a [`label`] is that of the step, of one of its items or attempts, or of a step inside it.
pub(crate) fn is_within(label: &str, step: &str) -> bool {
    let label = format!(".{label}.");
    [".", "("].iter().any(|after| label.contains(&format!(".{step}{after}")))
}

/// By ID, the nodes that hang under a node: a group's or a retry's children, or else all within its boundary.
fn branches(status: &WorkflowStatus) -> HashMap<&str, Vec<&NodeStatus>> {
    let holders = status.nodes.values().filter(|node| matches!(node.kind, NodeKind::StepGroup | NodeKind::Retry));
    let holders: HashMap<_, _> =
        holders.flat_map(|holder| holder.children.iter().map(|child| (child.as_str(), holder.id.as_str()))).collect();
    let mut branches = HashMap::<_, Vec<_>>::new();
    for node in status.nodes.values().filter(|node| !matches!(node.kind, NodeKind::TaskGroup | NodeKind::Container)) {
        branches.entry(holders.get(node.id.as_str()).copied().unwrap_or(&node.boundary_id)).or_default().push(node);
    }
    for nodes in branches.values_mut() {
        nodes.sort_by_cached_key(|&node| {
            let (step, rest) = node.display_name.split_once('(').unwrap_or((&node.display_name, ""));
            (node.started_at, step, rest.split([':', ')']).next().and_then(|index| index.parse::<usize>().ok()), rest)
        });
    }
    branches
}

struct Tree<'a> {
    workflow: &'a str,
    branches: HashMap<&'a str, Vec<&'a NodeStatus>>,
    rows: Vec<Vec<String>>,
}

impl Tree<'_> {
    /// `lead` goes before the first row, and `indent` before the others.
    fn add(&mut self, node: &NodeStatus, lead: &str, indent: &str) {
        let is_group = node.kind == NodeKind::StepGroup;
        let is_hidden =
            is_group || node.phase == Phase::Omitted || (node.kind == NodeKind::Retry && node.children.len() == 1);
        if !is_hidden {
            self.rows.push(self.row(node, lead));
        }
        let children = self.branches.remove(node.id.as_str()).unwrap_or_default();
        for (position, child) in children.iter().enumerate() {
            let (twig, stem) = match (position == 0, position + 1 == children.len()) {
                _ if is_hidden && !is_group => ("", ""),
                (true, true) if is_group => ("──", "  "),
                (true, false) if is_group => ("┬─", "│ "),
                (_, true) => ("└─", "  "),
                (_, false) => ("├─", "│ "),
            };
            let lead = if is_hidden && position == 0 { lead } else { indent };
            self.add(child, &format!("{lead}{twig}"), &format!("{indent}{stem}"));
        }
    }

    fn row(&self, node: &NodeStatus, lead: &str) -> Vec<String> {
        let (icon, tone) = icon(node);
        let library = node.template_ref.as_ref().map(|reference| format!("{}/", reference.name)).unwrap_or_default();
        let (mut pod, mut duration) = (String::new(), String::new());
        if node.kind == NodeKind::Pod {
            pod = PodNames::default().pod_name(self.workflow, node.template(), &node.id);
            duration
                .extend(node.phase.is_final().then(|| output::duration(elapsed(node.started_at, node.finished_at))));
        }
        let is_cached = node.memoization_status.as_ref().is_some_and(|status| status.hit == Some(true));
        let message = node.message.get().unwrap_or(if is_cached { "from the cache" } else { "" });
        let step = format!("{lead}{} {}", tone.paint(icon), plain(&node.display_name));
        vec![step, plain(&(library + node.template())).into(), pod, duration, plain(message).into()]
    }
}
