//! The rules for a DAG: its dependencies, and which task may read from which.

use std::collections::HashSet;

use argosy_core::{Dag, Step};
use argosy_expr::{Depends, TaskResult};

use super::calls::add_item_keys;
use super::graph::{Descent, Graph, report_undefined_dependency};
use super::names::{Names, Naming};
use super::problems::{Path, ProblemKind, Problems};
use super::variables::{Scope, Siblings, for_each_text, variables};
use super::workflow::Validator;
use crate::library::has_tag;

/// What a task reads from another, which must therefore be one of its ancestors.
#[derive(Clone, Copy)]
enum Need<'a> {
    Parameter(&'a str),
    Artifact(&'a str),
    Status,
}

impl<'a> Validator<'a> {
    pub(super) fn check_dag(
        &self,
        path: Path<'_>,
        dag: &'a Dag,
        home: usize,
        scope: Scope<'_>,
        problems: &mut Problems,
    ) {
        if dag.tasks.is_empty() {
            return problems.add(path, "must have at least one task");
        }
        let tasks = format_args!("{path}.tasks");
        let positions = Naming::Node.check_list(tasks, dag.tasks.iter().map(|task| task.name.as_str()), problems);
        let has_tagged_name = dag.tasks.iter().any(|task| has_tag(&task.name));
        let mut callee = |task: &'a Step| self.callee(format_args!("{tasks}.{}", task.name), home, task, problems);
        let calls = dag.tasks.iter().map(|task| (task, callee(task))).collect();
        let siblings = Siblings { root: "tasks", calls, positions, has_tagged_name };

        check_style(tasks, dag, scope.depth() > 0, problems);
        let (graph, is_whole) = dependency_graph(tasks, &siblings, problems);
        if let Some(order) = graph.sort(tasks, |position| &dag.tasks[position].name, problems).filter(|_| is_whole) {
            check_ancestry(tasks, &siblings, &graph, &order, problems);
        }
        for call @ (task, _) in siblings.calls.iter().copied() {
            let mut items = Names::default();
            add_item_keys(task, &mut items);
            let scope = scope.among(&siblings, None, &items);
            self.check_call(format_args!("{tasks}.{}", task.name), home, call, scope, problems);
        }

        let no_items = Names::default();
        let scope = scope.among(&siblings, None, &no_items);
        scope.check_text(format_args!("{path}.targets"), &dag.target, problems);
        if !has_tag(&dag.target) && !siblings.has_tagged_name {
            for target in dag.target.split_whitespace().filter(|target| !siblings.positions.contains_key(target)) {
                let kind = ProblemKind::BadDependency(target.to_owned());
                problems.add_as(kind, format_args!("{path}.targets"), format_args!("target '{target}' is not defined"));
            }
        }
        scope.check_outputs(path, problems);
    }
}

/// A DAG uses either `depends`, or `dependencies` and `continueOn`.
fn check_style(tasks: Path<'_>, dag: &Dag, is_inline: bool, problems: &mut Problems) {
    let uses_depends = dag.tasks.iter().any(|task| !task.depends.is_empty());
    for task in &dag.tasks {
        let path = format_args!("{tasks}.{}", task.name);
        let has_dependencies = !task.dependencies.is_empty();
        if (uses_depends || has_dependencies) && task.name.starts_with(|first: char| first.is_ascii_digit()) {
            problems.add(path, "name cannot begin with a digit when using either 'depends' or 'dependencies'");
        }
        // Argo skips all but the first inline template, and runs a mix of the two.
        if uses_depends && has_dependencies && !is_inline {
            problems.add(path, "cannot use both 'depends' and 'dependencies' in the same DAG template");
        }
        if uses_depends && task.continue_on.is_some() && !is_inline {
            let advice = "Instead use 'dep-task.Failed'/'dep-task.Errored'";
            problems.add(path, format_args!("cannot use 'continueOn' when using 'depends'. {advice}"));
        }
    }
}

/// The graph, and whether it has every dependency: some may be faulty, or left to a tag.
fn dependency_graph(tasks: Path<'_>, siblings: &Siblings<'_>, problems: &mut Problems) -> (Graph, bool) {
    let mut graph = Graph::default();
    let mut is_whole = true;
    for (task, _) in &siblings.calls {
        let path = format_args!("{tasks}.{}", task.name);
        let depends = match task.depends.get().map(Depends::parse).transpose() {
            Ok(depends) => depends,
            Err(error) => {
                is_whole = false;
                if !has_tag(&task.depends) {
                    problems.beyond_argo(|problems| problems.add(path, error));
                }
                None
            }
        };
        graph.add_node();
        for name in depends.as_ref().map_or(&*task.dependencies, Depends::tasks) {
            let position = siblings.positions.get(name.as_str());
            is_whole &= position.is_some();
            match position {
                Some(position) => graph.add_dependency(*position),
                None if siblings.has_tagged_name || has_tag(name) => {}
                None => report_undefined_dependency(path, name, problems),
            }
        }
        if let Some(depends) = &depends {
            check_item_results(path, depends, siblings, problems);
        }
    }
    (graph, is_whole)
}

fn check_item_results(path: Path<'_>, depends: &Depends, siblings: &Siblings<'_>, problems: &mut Problems) {
    let is_single =
        |name: &str| siblings.positions.get(name).is_some_and(|position| !siblings.calls[*position].0.is_loop());
    let faulty = depends.mentions().filter(|(name, result)| {
        matches!(result, Some(TaskResult::AnySucceeded | TaskResult::AllFailed)) && is_single(name)
    });
    // As Argo's GetTaskDependencies, where a bare mention of the task excuses the others.
    let bare: Names<'_> = depends.mentions().filter(|(_, result)| result.is_none()).map(|(name, _)| name).collect();
    for (name, _) in faulty.filter(|(name, _)| !bare.contains(name)) {
        let message =
            "uses an items-based condition such as .AnySucceeded or .AllFailed but does not contain any items";
        let kind = ProblemKind::BadDependency(name.to_owned());
        problems.add_as(kind, path, format_args!("dependency '{name}' {message}"));
    }
}

fn check_ancestry(tasks: Path<'_>, siblings: &Siblings<'_>, graph: &Graph, order: &[usize], problems: &mut Problems) {
    let mut claims = Vec::new();
    let mut needs = Vec::new();
    // Most tasks read from their direct dependencies, which this settles at once.
    let mut last_dependent = vec![None; siblings.calls.len()];
    for (node, (task, _)) in siblings.calls.iter().enumerate() {
        for dependency in graph.dependencies(node) {
            last_dependent[*dependency] = Some(node);
        }
        for_each_need(task, |name, need| {
            let Some(ancestor) = siblings.positions.get(name).copied() else { return };
            // Argo has the status of a task with hooks in scope for the whole DAG.
            let is_public = matches!(need, Need::Status) && !siblings.calls[ancestor].0.hooks.is_empty();
            if last_dependent[ancestor] != Some(node) && !is_public {
                claims.push(Descent { node, ancestor });
                needs.push(need);
            }
        });
    }
    if problems.is_of_warnings {
        let asked: HashSet<_> = claims.iter().map(|claim| (claim.node, claim.ancestor)).collect();
        let is_refused = |claim: Descent| asked.contains(&(claim.node, claim.ancestor));
        return super::order::check_tasks(tasks, siblings, (graph, order), is_refused, problems);
    }
    for refuted in graph.refute(order, &claims) {
        let [task, other] =
            [claims[refuted].node, claims[refuted].ancestor].map(|position| &siblings.calls[position].0.name);
        let purpose = match needs[refuted] {
            Need::Parameter(name) => format!("parameter '{name}'"),
            Need::Artifact(name) => format!("artifact '{name}'"),
            Need::Status => format!("{{{{tasks.{other}.status}}}}"),
        };
        problems.add(format_args!("{tasks}.{task}"), format_args!("missing dependency '{other}' for {purpose}"));
    }
}

/// Argo asks for a dependency only where an argument starts with another task's variable, or a status is read.
fn for_each_need<'a>(task: &'a Step, mut need: impl FnMut(&str, Need<'a>)) {
    let source = |text: &'a str| Some(text.strip_prefix("{{tasks.")?.split_once('.')?.0);
    for parameter in task.parameters() {
        if let Some(name) = parameter.value.as_deref().and_then(source) {
            need(name, Need::Parameter(&parameter.name));
        }
    }
    for artifact in task.arguments.iter().flat_map(|arguments| &arguments.artifacts) {
        if let Some(name) = source(&artifact.from) {
            need(name, Need::Artifact(&artifact.name));
        }
    }
    for_each_text(format_args!(""), task, &mut |_, text| {
        for name in variables(text).filter_map(|variable| variable.strip_prefix("tasks.")?.strip_suffix(".status")) {
            need(name, Need::Status);
        }
    });
}
