//! The fields that are valid but not honoured yet. A workflow that has one fails rather than run without it.

use argosy_core::{Dict, Object, Synchronization, Template, WorkflowSpec};
use serde_json::Value;

use super::problems::{Path, Problem, Problems};
use super::workflow::TemplatePath;
use crate::library::{Library, Reach, Reached};

/// The fields that are not honoured yet, in an assembled spec and in the templates that it can run.
pub fn unsupported(spec: &WorkflowSpec, library: &Library) -> Vec<Problem> {
    let mut problems = Problems::default();
    let path = format_args!("spec");
    let policies = [("ttlStrategy", &spec.ttl_strategy), ("podGC", &spec.pod_gc), ("artifactGC", &spec.artifact_gc)];
    report(path, policies.map(|(field, policy)| (field, is_set(policy))), &mut problems);
    check_locks_and_nodes(path, spec.synchronization.as_ref(), &spec.node_selector, &mut problems);
    check_artifacts(path, Holder::Spec(spec), &mut problems);
    if let Some(defaults) = &spec.template_defaults {
        check_template(format_args!("spec.templateDefaults"), defaults, &mut problems);
    }
    let reach = Reach::new(spec, library);
    for Reached { template, home } in reach.runnable() {
        check_template(format_args!("{}", TemplatePath(reach.key(home), template)), template, &mut problems);
    }
    problems.into_vec()
}

enum Holder<'a> {
    Spec(&'a WorkflowSpec),
    Template(&'a Template),
}

/// All that needs artifact storage.
fn check_artifacts(path: Path<'_>, holder: Holder<'_>, problems: &mut Problems) {
    match holder {
        Holder::Spec(spec) => {
            let fields = [
                ("archiveLogs", spec.archive_logs == Some(true)),
                ("artifactRepositoryRef", spec.artifact_repository_ref.is_some()),
            ];
            report(path, fields, problems);
        }
        Holder::Template(template) => {
            let fields = [
                ("inputs.artifacts", template.inputs.as_ref().is_some_and(|inputs| !inputs.artifacts.is_empty())),
                ("outputs.artifacts", template.outputs.as_ref().is_some_and(|outputs| !outputs.artifacts.is_empty())),
                ("data", template.data.is_some()),
                (
                    "resource.manifestFrom",
                    template.resource.as_ref().is_some_and(|resource| resource.manifest_from.is_some()),
                ),
                ("archiveLocation", is_set(&template.archive_location)),
            ];
            report(path, fields, problems);
        }
    }
}

fn check_template(path: Path<'_>, template: &Template, problems: &mut Problems) {
    check_locks_and_nodes(path, template.synchronization.as_ref(), &template.node_selector, problems);
    check_artifacts(path, Holder::Template(template), problems);
    for (group, steps) in template.steps.iter().enumerate() {
        for (name, inline) in steps.0.iter().filter_map(|step| Some((&step.name, step.inline.as_ref()?))) {
            check_template(format_args!("{path}.steps[{group}].{name}.inline"), inline, problems);
        }
    }
    let tasks = template.dag.iter().flat_map(|dag| &dag.tasks);
    for (name, inline) in tasks.filter_map(|task| Some((&task.name, task.inline.as_ref()?))) {
        check_template(format_args!("{path}.tasks.{name}.inline"), inline, problems);
    }
}

fn check_locks_and_nodes(
    path: Path<'_>,
    locks: Option<&Synchronization>,
    selector: &Dict<String>,
    problems: &mut Problems,
) {
    if let Some(locks) = locks {
        let semaphores = locks.semaphores.iter().enumerate().filter(|(_, semaphore)| semaphore.database.is_some());
        let mutexes = locks.mutexes.iter().enumerate().filter(|(_, mutex)| mutex.database == Some(true));
        for (list, position) in
            semaphores.map(|(at, _)| ("semaphores", at)).chain(mutexes.map(|(at, _)| ("mutexes", at)))
        {
            report(format_args!("{path}.synchronization.{list}[{position}]"), [("database", true)], problems);
        }
    }
    if selector.text("kubernetes.io/os") == Some("windows") {
        problems.add(format_args!("{path}.nodeSelector"), "asks for Windows, which is not supported yet");
    }
}

fn report<const N: usize>(path: Path<'_>, fields: [(&str, bool); N], problems: &mut Problems) {
    for (field, _) in fields.into_iter().filter(|(_, is_used)| *is_used) {
        problems.add(format_args!("{path}.{field}"), "is not supported yet");
    }
}

/// Whether a setting asks for anything. `{}` and `{archiveLogs: false}` do not.
fn is_set(setting: &Option<Object>) -> bool {
    setting.iter().flat_map(Object::values).any(|value| !matches!(value, Value::Null | Value::Bool(false)))
}
