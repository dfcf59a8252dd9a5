//! Reads a stored workflow as a tree of steps, and edits a finished one so that some of them run again. It has no I/O.
//!
//! [`repair`] gives the edited workflow, and the [`Plan`] of what will happen. The edits are those of `argo retry`: nodes
//! are dropped or reopened, and the phase is emptied. So any controller can take the result from there.

mod calls;
mod changes;
mod edit;
mod fates;
mod images;
mod names;
mod needs;
mod plan;
mod refresh;
mod skip;
mod templates;
mod tree;

use argosy_core::{Dict, NodeStatus, Phase, Time, Workflow};
use argosy_engine::validate;
use jiff::Timestamp;

pub use self::calls::{Calls, dependencies, item_index, step_name};
pub use self::edit::{is_skipped, run_on};
use self::fates::Fates;
pub use self::names::{Names, label};
pub use self::plan::{Cause, Plan, Rerun, Skip};
pub use self::refresh::{Current, refreshed};
pub use self::templates::{Templates, running_spec};
pub use self::tree::{Tree, does_work};

/// What a person asks for, beyond running the failed steps again. Steps go by any of their [`Names`].
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Failed steps that are to count as succeeded.
    pub skip: Vec<String>,
    /// The outputs of those, each under `NAME` or `STEP.NAME`.
    pub outputs: Vec<(String, String)>,
    /// Steps that are to run again, with all that comes after them.
    pub from: Vec<String>,
    /// By step.
    pub images: Vec<(String, String)>,
    /// New values of the workflow's parameters.
    pub parameters: Vec<(String, String)>,
    pub refreshes_templates: bool,
    /// Whether to go on although files of kept steps are gone.
    pub is_forced: bool,
    /// Who asks, for the record.
    pub user: Option<String>,
}

#[derive(Debug)]
pub struct Repair {
    /// With its nodes in `status.nodes`.
    pub workflow: Workflow,
    pub plan: Plan,
}

/// Why a repair cannot work, and what to do.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("skipping {step} leaves an output without a value: {readers}. Add {flags}")]
    MissingOutputs { step: String, readers: String, flags: String },
    #[error("{0}")]
    Other(String),
}

macro_rules! refuse {
    ($($words:tt)*) => {
        return Err($crate::Refusal::Other(format!($($words)*)))
    };
}
use refuse;

/// A finished workflow's nodes, and what is known of each. They go by their places in the tree.
struct Run<'a> {
    tree: Tree<'a>,
    names: Names,
    /// By the templates that it ran with.
    old: Calls<'a>,
    /// By those that it will run with.
    new: Calls<'a>,
}

/// The workflow must have its nodes in `status.nodes`.
pub fn repair(mut workflow: Workflow, wishes: &Wishes, current: &Current, now: Timestamp) -> Result<Repair, Refusal> {
    let nodes: Dict<NodeStatus> = std::mem::take(&mut workflow.status.get_or_insert_default().nodes);
    let phase = check_phase(&workflow, wishes)?;
    let mut next = if wishes.refreshes_templates { refreshed(&workflow, current)? } else { workflow.clone() };
    edit::set_parameters(&mut next, &wishes.parameters)?;
    // The controller checks each attempt against the WorkflowTemplates as they are now, though it runs the stored ones.
    if let Some(problem) = validate::validate(&next.metadata, running_spec(&next), &current.library).first() {
        refuse!("the controller would refuse its spec: {problem}");
    }

    let tree = Tree::new(&nodes);
    let (old, new) = (Calls::new(&tree, Templates::of(&workflow)), Calls::new(&tree, Templates::of(&next)));
    let run = Run { names: Names::new(&workflow.metadata, &tree), tree, old, new };
    let skipped = skip::choose(&run, &wishes.skip)?;
    let mut chosen = Vec::new();
    for name in &wishes.from {
        chosen.extend(run.names.find(&run.tree, name)?);
    }
    let effects = changes::effects(&run, wishes.refreshes_templates);
    let fates = Fates::decide(&run, &skipped, &chosen, phase != Phase::Succeeded, &effects);
    let mut plan = Plan::new(&run, &fates, &effects);
    let outputs = skip::outputs(&run, &fates, &skipped, wishes, &next, &mut plan)?;
    if wishes.refreshes_templates {
        refresh::check_fit(&run, &fates)?;
    }
    if !wishes.is_forced {
        needs::check_files(&run, &fates, &workflow)?;
    }

    let mut repaired = next.clone();
    images::replace(&run, &fates, &wishes.images, &mut repaired, &mut plan)?;
    edit::reopen(&mut repaired, &run, &fates, &outputs, wishes, now);
    Ok(Repair { workflow: repaired, plan })
}

fn check_phase(workflow: &Workflow, wishes: &Wishes) -> Result<Phase, Refusal> {
    match workflow.status.as_ref().map_or(Phase::Unset, |status| status.phase) {
        _ if workflow.metadata.deletion_timestamp.and_then(Time::get).is_some() => refuse!("it is being deleted"),
        Phase::Unset => refuse!("it is about to start. Wait for its end, or stop it"),
        phase if !phase.is_final() => refuse!("it is {phase}. Wait for its end, or stop it"),
        Phase::Succeeded if wishes.from.is_empty() && wishes.skip.is_empty() => {
            refuse!("it has succeeded. Name the step to run again with --from")
        }
        phase => Ok(phase),
    }
}
