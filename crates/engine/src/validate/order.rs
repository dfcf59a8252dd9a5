//! Warnings of a step or task that reads from another which may not have ended yet. Argo refuses only some of these.

use std::collections::HashSet;

use argosy_core::Step;

use super::graph::{Descent, Graph};
use super::problems::{Path, ProblemKind, Problems};
use super::variables::{Siblings, expressions, for_each_string, for_each_text, json, parse, variables};

/// `group` holds the names of steps that run beside this one.
pub(super) fn check_step(path: Path<'_>, step: &Step, group: &HashSet<&str>, problems: &mut Problems) {
    for_each_read(path, step, "steps.", &mut |path, variable, other| {
        if group.contains(other) {
            let message = format_args!("reads {variable}, but {other} is in the same group, and runs at the same time");
            problems.warn(ProblemKind::ReadTooEarly(variable.to_owned()), path, message);
        }
    });
}

/// `is_refused` says whether a task's reading of another is an error already.
pub(super) fn check_tasks(
    tasks: Path<'_>,
    siblings: &Siblings<'_>,
    (graph, order): (&Graph, &[usize]),
    is_refused: impl Fn(Descent) -> bool,
    problems: &mut Problems,
) {
    let mut claims = Vec::new();
    let mut reads = Vec::new();
    for (node, (task, _)) in siblings.calls.iter().enumerate() {
        let direct: HashSet<_> = graph.dependencies(node).iter().collect();
        for_each_read(format_args!("{tasks}.{}", task.name), task, "tasks.", &mut |path, variable, other| {
            let ancestor = siblings.positions.get(other).filter(|ancestor| !direct.contains(ancestor));
            if let Some(claim) = ancestor.map(|&ancestor| Descent { node, ancestor }).filter(|it| !is_refused(*it)) {
                claims.push(claim);
                reads.push((path.to_string(), variable.to_owned()));
            }
        });
    }
    for refuted in graph.refute(order, &claims) {
        let ((path, variable), other) = (&reads[refuted], &siblings.calls[claims[refuted].ancestor].0.name);
        let message = format_args!("reads {variable}, but the task does not depend on {other}");
        problems.warn(ProblemKind::ReadTooEarly(variable.clone()), path, message);
    }
}

/// Visits each variable of a sibling that the step needs in order to start, with that sibling's name.
fn for_each_read(path: Path<'_>, step: &Step, root: &str, visit: &mut dyn FnMut(Path<'_>, &str, &str)) {
    let mut read = |path: Path<'_>, variable: &str| {
        let other = variable.strip_prefix(root).and_then(|rest| rest.split_once('.')).map(|(other, _)| other);
        if let Some(other) = other.filter(|other| step.name != *other && !path.to_string().contains(".hooks.")) {
            visit(path, variable, other);
        }
    };
    for artifact in step.arguments.iter().flat_map(|arguments| &arguments.artifacts) {
        for variable in parse(&artifact.from_expression).iter().flat_map(|expression| expression.variables()) {
            read(format_args!("{path}.arguments.{}.fromExpression", artifact.name), &variable);
        }
    }
    let mut read_all = |path: Path<'_>, text: &str| {
        for variable in variables(text) {
            read(path, variable);
        }
        for variable in expressions(text).iter().flat_map(|expression| expression.variables()) {
            read(path, &variable);
        }
    };
    for_each_text(path, step, &mut read_all);
    // One that has steps or tasks of its own means those.
    if let Some(inline) = step.inline.as_ref().filter(|inline| inline.calls().next().is_none()) {
        for_each_string(format_args!("{path}.inline"), &json(inline), &mut read_all);
    }
}
