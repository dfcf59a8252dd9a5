//! `run --resume` with `--skip` or `--from`: the repair of `argosy retry`, applied to the status that the last run left.

use anyhow::{Context, Result};
use argosy_core::{Phase, Workflow, WorkflowStatus};
use argosy_repair::{Current, Repair, Tree, Wishes, is_skipped, run_on};
use jiff::Timestamp;

/// A local run keeps its claims and artifacts, and one whose process was killed has failed.
pub(crate) fn plan_repair(mut last: Workflow, wishes: &Wishes) -> Result<Repair> {
    let status = last.status.get_or_insert_default();
    if !status.phase.is_final() {
        status.phase = Phase::Failed;
    }
    let wishes = Wishes { is_forced: true, ..wishes.clone() };
    argosy_repair::repair(last, &wishes, &Current::default(), Timestamp::now())
        .context("cannot resume the run in this way")
}

/// Gives the workflow the skipped nodes of its last run, with what encloses them, and returns the names of the nodes that
/// are to run again. It needs no others, since the journal stands in for each step that is kept.
pub(super) fn carry_over(last: Workflow, wishes: &Wishes, workflow: &mut Workflow) -> Result<Vec<String>> {
    let Repair { workflow: repaired, plan } = plan_repair(last, wishes)?;
    let nodes = repaired.status.unwrap_or_default().nodes;
    let tree = Tree::new(&nodes);
    let mut is_needed = vec![false; tree.nodes.len()];
    for outer in tree.all().filter(|&at| is_skipped(tree.nodes[at])).flat_map(|at| tree.outwards(at)) {
        is_needed[outer] = true;
    }
    let is_around = is_needed.clone();
    // A step that is retried goes on from its last attempt.
    for at in tree.all().filter(|&at| tree.is_attempt(at)) {
        is_needed[at] = is_needed[tree.call(at)];
    }
    let needed = tree.all().filter(|&at| is_needed[at]).map(|at| {
        let mut node = tree.nodes[at].clone();
        // What encloses an earlier skip has ended, but its other steps have yet to come from the journal.
        if is_around[at] && !is_skipped(&node) {
            run_on(&mut node, Timestamp::now());
        }
        (node.id.to_string(), node)
    });
    if is_needed.contains(&true) {
        workflow.status = Some(WorkflowStatus { nodes: needed.collect(), ..WorkflowStatus::default() });
    }
    Ok(plan.run_again.into_iter().map(|rerun| rerun.node).collect())
}
