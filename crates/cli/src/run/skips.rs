//! `run --resume --skip`: the repair of `argosy retry`, applied to the status that the last run left.

use anyhow::{Context, Result};
use argosy_core::{Workflow, WorkflowStatus};
use argosy_repair::{Current, Tree, Wishes};
use jiff::Timestamp;

/// Gives the workflow the skipped nodes of its last run, with what encloses them. It needs no others, since the journal
/// stands in for each step that is kept, and also notices what has changed.
pub(super) fn carry_over(last: Workflow, wishes: &Wishes, workflow: &mut Workflow) -> Result<()> {
    let repair =
        argosy_repair::repair(last, wishes, &Current::default(), Timestamp::now()).context("cannot skip that")?;
    let nodes = repair.workflow.status.unwrap_or_default().nodes;
    let tree = Tree::new(&nodes);
    let mut is_needed = vec![false; tree.nodes.len()];
    for skip in &repair.plan.skipped {
        let skipped = tree.nodes.binary_search_by_key(&skip.node.as_str(), |node| node.name.as_str());
        for outer in skipped.into_iter().flat_map(|at| tree.outwards(at)) {
            is_needed[outer] = true;
        }
    }
    // A step that is retried goes on from its last attempt.
    for at in tree.all().filter(|&at| tree.is_attempt(at)) {
        is_needed[at] = is_needed[tree.call(at)];
    }
    let needed =
        tree.all().filter(|&at| is_needed[at]).map(|at| (tree.nodes[at].id.to_string(), tree.nodes[at].clone()));
    workflow.status = Some(WorkflowStatus { nodes: needed.collect(), ..WorkflowStatus::default() });
    Ok(())
}
