//! Finds what is wrong with a spec before anything runs.
//!
//! The rules are Argo's, but each template is checked once and as written, where Argo checks it for every call with
//! the arguments put in. So a rule passes over any text that holds a tag, and the cost is linear in the spec's size.
//!
//! A WorkflowTemplate that the [`Library`] has not looked up is taken on trust; one known to be absent is a problem.

mod arguments;
mod calls;
mod cron;
mod dag;
mod graph;
mod interface;
mod leaf;
mod names;
mod order;
mod problems;
mod spelling;
mod template;
#[cfg(test)]
mod tests;
mod unsupported;
mod variables;
mod warnings;
mod workflow;

use argosy_core::config::Config;
use argosy_core::{CronWorkflow, ObjectMeta, WorkflowSpec};

use crate::library::{Library, LibraryKey, Reach};
use crate::spec;
pub use names::{is_cache_key, is_label_value};
use problems::Problems;
pub use problems::{MAX_PROBLEMS, Problem, ProblemKind};
pub use unsupported::unsupported;
pub use warnings::{cron_warnings, warnings};
use workflow::{Purpose, Validator};

/// A workflow's name is the value of a label.
const MAX_NAME: usize = 63;

/// The problems of an assembled spec.
pub fn validate(metadata: &ObjectMeta, spec: &WorkflowSpec, library: &Library) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_name(metadata, MAX_NAME, &mut problems);
    Validator::new(metadata, &Reach::new(spec, library), Purpose::Run).check(&mut problems);
    problems.into_vec()
}

/// The problems of a Workflow as it is submitted.
pub fn validate_workflow(
    metadata: &ObjectMeta,
    own: &WorkflowSpec,
    library: &Library,
    config: &Config,
) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_name(metadata, MAX_NAME, &mut problems);
    check_unassembled(metadata, own, library, config, Purpose::Run, spec::assemble, &mut problems);
    problems.into_vec()
}

/// The problems of a WorkflowTemplate or ClusterWorkflowTemplate, which may leave its entrypoint and arguments open.
pub fn validate_template(
    metadata: &ObjectMeta,
    own: &WorkflowSpec,
    library: &Library,
    config: &Config,
) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_name(metadata, MAX_NAME, &mut problems);
    check_unassembled(metadata, own, library, config, Purpose::Library, spec::join, &mut problems);
    problems.into_vec()
}

/// The problems of a CronWorkflow.
pub fn validate_cron(cron: &CronWorkflow, library: &Library, config: &Config) -> Vec<Problem> {
    let mut problems = Problems::default();
    check_name(&cron.metadata, cron::MAX_NAME, &mut problems);
    match &cron.spec {
        Some(spec) => {
            cron::check(&cron.metadata, spec, &mut problems);
            let metadata = spec.workflow_metadata.clone().unwrap_or_default();
            check_unassembled(&metadata, &spec.workflow_spec, library, config, Purpose::Run, spec::join, &mut problems);
        }
        None => problems.add("spec", "is required"),
    }
    problems.into_vec()
}

/// The variables that expressions read and that do not exist, and those that a step reads before they have a value.
/// Argo accepts these. `is_template` says whether other workflows bring the entrypoint and arguments.
pub fn variable_warnings(
    metadata: &ObjectMeta,
    own: &WorkflowSpec,
    library: &Library,
    config: &Config,
    is_template: bool,
) -> Vec<Problem> {
    let mut problems = Problems::of_warnings();
    let purpose = if is_template { Purpose::Library } else { Purpose::Run };
    check_unassembled(metadata, own, library, config, purpose, spec::join, &mut problems);
    problems.into_vec()
}

fn check_name(metadata: &ObjectMeta, limit: usize, problems: &mut Problems) {
    let (name, length) = (metadata.name.as_str(), metadata.name.len());
    if length > limit {
        let message = format_args!("{name:?} must not be more than {limit} characters long (currently {length})");
        problems.add("metadata.name", message);
    }
}

fn check_unassembled(
    metadata: &ObjectMeta,
    own: &WorkflowSpec,
    library: &Library,
    config: &Config,
    purpose: Purpose,
    assemble: fn(&WorkflowSpec, Option<&WorkflowSpec>, &Config) -> Result<WorkflowSpec, String>,
    problems: &mut Problems,
) {
    let key = own.workflow_template_ref.as_ref().map(LibraryKey::from);
    if key.as_ref().is_some_and(|key| !library.knows(key)) {
        return;
    }
    let mut metadata = metadata.clone();
    if let Some(defaults) = &config.workflow_defaults {
        metadata.labels.extend(defaults.metadata.labels.clone());
        metadata.annotations.extend(defaults.metadata.annotations.clone());
    }
    let referenced = key.as_ref().and_then(|key| library.get(key));
    match assemble(own, referenced.map(AsRef::as_ref), config) {
        Ok(mut spec) => {
            // The defaults may name templates that only whole workflows have.
            if purpose == Purpose::Library {
                spec.entrypoint = own.entrypoint.clone();
                spec.on_exit = own.on_exit.clone();
            }
            Validator::new(&metadata, &Reach::new(&spec, library), purpose).check(problems);
        }
        Err(message) => {
            let is_absent = key.is_some() && referenced.is_none();
            let kind = if is_absent { ProblemKind::UndefinedWorkflowTemplate } else { ProblemKind::Invalid };
            problems.add_as(kind, "spec.workflowTemplateRef", message.trim_start_matches("invalid spec: "));
        }
    }
}
