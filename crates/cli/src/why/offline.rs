//! What can be said of a run that no cluster has: a local one, or a simulation.

use argosy_core::NodeKind;
use argosy_repair::Tree;
use jiff::Timestamp;

use super::report::{Cause, Report};
use super::subject::Subject;
use super::{MOST_CAUSES, TAIL_LINES, failure, fold, waits};
use crate::run::LocalRun;

/// The folder of a local run has its logs.
pub(crate) fn explain_offline(subject: &Subject, tree: &Tree<'_>, folder: Option<&LocalRun>) -> Report {
    let (now, mut notes) = (Timestamp::now(), Vec::new());
    let states = if subject.status.phase.is_final() { Vec::new() } else { waits::states(subject, tree, None, now) };
    // The advice is that of commands for a cluster.
    let states = fold(states, MOST_CAUSES, &mut notes).into_iter().map(|(cause, _)| Cause { advice: None, ..cause });
    let mut causes = Vec::from_iter(states);
    let mut steps = Vec::new();
    for (mut cause, node) in
        fold(failure::failed_steps(subject, tree, failure::outermost(subject, tree)), MOST_CAUSES, &mut notes)
    {
        let tail = |folder: &LocalRun| folder.tail(&subject.pod_name(node), TAIL_LINES as usize).ok();
        if let Some(tail) =
            folder.filter(|_| node.kind == NodeKind::Pod).and_then(tail).filter(|it| !it.lines.is_empty())
        {
            failure::add_log(&mut cause, &tail, "Its log");
        }
        steps.push(cause);
    }
    causes.extend(failure::with_whole(subject, steps));
    Report::new(subject, causes, notes, now)
}
