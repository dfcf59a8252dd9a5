//! The fields that are valid but not honoured yet. A workflow that has one fails rather than run without it.

use argosy_core::{Dict, Template, WorkflowSpec};

use super::problems::{Path, Problem, Problems};
use crate::library::{Library, Reach, Reached};

/// The fields that are not honoured yet, in an assembled spec and in the templates that it can run.
pub fn unsupported(spec: &WorkflowSpec, library: &Library) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_nodes(format_args!("spec"), &spec.node_selector, &mut problems);
    if let Some(defaults) = &spec.template_defaults {
        check_template(format_args!("spec.templateDefaults"), defaults, &mut problems);
    }
    let reach = Reach::new(spec, library);
    for Reached { template, home } in reach.runnable() {
        check_template(format_args!("{}", reach.path(home, template)), template, &mut problems);
    }
    problems.into_vec()
}

fn check_template(path: Path<'_>, template: &Template, problems: &mut Problems) {
    check_nodes(path, &template.node_selector, problems);
    // Kerberos for HDFS is unsupported, because a static program cannot load its library.
    for (side, artifacts) in [("inputs", template.input_artifacts()), ("outputs", template.output_artifacts())] {
        for artifact in artifacts {
            let Some(hdfs) = artifact.unknown.get("hdfs") else { continue };
            for field in ["krbCCacheSecret", "krbKeytabSecret"].into_iter().filter(|field| hdfs[field].is_object()) {
                let path = format_args!("{path}.{side}.artifacts.{}.hdfs.{field}", artifact.name);
                problems.add(path, "is not supported yet");
            }
        }
    }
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

fn check_nodes(path: Path<'_>, selector: &Dict<String>, problems: &mut Problems) {
    if selector.text("kubernetes.io/os") == Some("windows") {
        problems.add(format_args!("{path}.nodeSelector"), "asks for Windows, which is not supported yet");
    }
}
