//! Draws the nodes of a workflow, and which comes after which.

use std::collections::HashMap;

use argosy_core::{NodeKind, NodeStatus, Phase, WorkflowStatus};

use crate::offline::tree::icon;
use crate::output::plain;

const FILLS: [(Phase, &str); 7] = [
    (Phase::Pending, "#fff3c4"),
    (Phase::Running, "#d6ecff"),
    (Phase::Succeeded, "#d8f5dc"),
    (Phase::Skipped, "#eeeeee"),
    (Phase::Omitted, "#eeeeee"),
    (Phase::Failed, "#ffd9d9"),
    (Phase::Error, "#ffd9d9"),
];

pub(super) struct Graph<'a> {
    /// In the order of starting.
    nodes: Vec<&'a NodeStatus>,
    edges: Vec<(usize, usize)>,
}

impl<'a> Graph<'a> {
    pub(super) fn of(status: &'a WorkflowStatus) -> Self {
        let mut nodes: Vec<_> = status.nodes.values().collect();
        nodes.sort_by_key(|node| (node.started_at, node.name.as_str()));
        let numbers: HashMap<_, _> = nodes.iter().map(|node| node.id.as_str()).zip(0..).collect();
        let mut edges = Vec::new();
        for (from, node) in nodes.iter().enumerate() {
            edges.extend(node.children.iter().filter_map(|child| Some((from, *numbers.get(child.as_str())?))));
        }
        Self { nodes, edges }
    }

    pub(super) fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for (number, node) in self.nodes.iter().enumerate() {
            let escape =
                |letter: char| if "\"#<>&`".contains(letter) { format!("#{};", letter as u32) } else { letter.into() };
            let shape = label(node).map(|label| format!("[\"{}\"]", label.chars().map(escape).collect::<String>()));
            lines.push(format!("  n{number}{}:::{}", shape.as_deref().unwrap_or("((\" \"))"), node.phase));
        }
        lines.extend(self.edges.iter().map(|(from, to)| format!("  n{from} --> n{to}")));
        let used = FILLS.iter().filter(|(phase, _)| self.nodes.iter().any(|node| node.phase == *phase));
        lines.extend(used.map(|(phase, fill)| format!("  classDef {phase} fill:{fill},color:#000")));
        lines.join("\n") + "\n"
    }

    pub(super) fn dot(&self) -> String {
        let mut lines = vec!["digraph {".to_owned(), "  node [shape=box, style=\"rounded,filled\"];".to_owned()];
        for (number, node) in self.nodes.iter().enumerate() {
            let fill = FILLS.iter().find(|(phase, _)| *phase == node.phase).map_or("white", |(_, fill)| fill);
            let shape =
                label(node).map(|label| format!("label=\"{}\"", label.replace('\\', "\\\\").replace('"', "\\\"")));
            lines.push(format!("  n{number} [{}, fillcolor=\"{fill}\"];", shape.as_deref().unwrap_or("shape=point")));
        }
        lines.extend(self.edges.iter().map(|(from, to)| format!("  n{from} -> n{to};")));
        lines.join("\n") + "\n}\n"
    }
}

/// A group of steps is a dot, where the lines from one row of steps to the next meet.
fn label(node: &NodeStatus) -> Option<String> {
    (node.kind != NodeKind::StepGroup).then(|| format!("{} {}", icon(node).0, plain(&node.display_name)))
}
