//! The steps that made a simulated workflow fail, for the formats that show no tree.

use std::collections::HashSet;

use argosy_core::{NodeKind, NodeStatus, WorkflowStatus};

use crate::offline::tree;
use crate::output::plain;

const MOST_LISTED: usize = 10;

/// A line for each node that has failed by itself, the earliest first. Of a retry, only the last attempt counts.
pub(super) fn lines(workflow: &str, status: &WorkflowStatus) -> String {
    let failed = || status.nodes.values().filter(|node| node.phase.is_unsuccessful());
    let mut others: HashSet<&str> = failed().map(|node| node.boundary_id.as_str()).collect();
    for retry in status.nodes.values().filter(|node| node.kind == NodeKind::Retry) {
        let attempts = retry.children.iter().filter(|id| status.nodes.get(*id).is_some_and(NodeStatus::is_attempt));
        others.extend(attempts.rev().skip(1).map(String::as_str));
    }
    let is_cause = |node: &&NodeStatus| {
        let is_group = matches!(node.kind, NodeKind::StepGroup | NodeKind::TaskGroup | NodeKind::Retry);
        (!is_group || node.children.is_empty()) && !others.contains(node.id.as_str())
    };
    let mut causes = Vec::from_iter(failed().filter(is_cause));
    causes.sort_by_key(|node| (node.finished_at, node.name.as_str()));
    let line = |node: &&NodeStatus| {
        let ((icon, tone), label) = (tree::icon(node), tree::label(workflow, &node.name, node.template()));
        let message = node.message.get().unwrap_or(node.phase.as_str());
        format!("  {} {}: {}\n", tone.paint(icon), plain(&label), plain(message))
    };
    let rest = (causes.len() > MOST_LISTED).then(|| format!("  and {} more\n", causes.len() - MOST_LISTED));
    causes.iter().take(MOST_LISTED).map(line).chain(rest).collect()
}
