//! Puts together the spec and the templates that run, from what the user wrote and the defaults beneath it.

mod restrictions;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::mem::take;

use argosy_core::config::Config;
use argosy_core::{Artifact, Parameter, Template, TemplateKind, WorkflowSpec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::library::LibraryKey;
use crate::merge::{Shape, overlay};

/// The keys under which an artifact may have its location.
pub(crate) const ARTIFACT_STORES: [&str; 10] =
    ["s3", "git", "http", "artifactory", "hdfs", "raw", "oss", "gcs", "azure", "plugin"];

/// The spec that runs: the workflow's own, over the one that its `workflowTemplateRef` names, over `workflowDefaults`.
/// Argo ends a workflow as Failed when the message starts with `invalid spec: `, and as Error otherwise.
pub(crate) fn assemble(
    own: &WorkflowSpec,
    referenced: Option<&WorkflowSpec>,
    config: &Config,
) -> Result<WorkflowSpec, String> {
    restrictions::check(own, config)?;
    join(own, referenced, config)
}

/// The spec that runs, without the `templateReferencing` restriction, which binds only workflows.
pub fn join(own: &WorkflowSpec, referenced: Option<&WorkflowSpec>, config: &Config) -> Result<WorkflowSpec, String> {
    let defaults = config.workflow_defaults.as_ref().map(|workflow| &workflow.spec);
    let mut spec = own.clone();
    for base in referenced.into_iter().chain(defaults) {
        spec = spec_over(spec, base)?;
    }
    let Some(reference) = &own.workflow_template_ref else { return Ok(spec) };
    let Some(referenced) = referenced else {
        let plural = if LibraryKey::from(reference).cluster { "clusterworkflowtemplates" } else { "workflowtemplates" };
        return Err(format!("{plural}.argoproj.io \"{}\" not found", reference.name));
    };
    if !own.templates.is_empty() {
        return Err(
            "invalid spec: Templates is invalid field in spec if workflow referred WorkflowTemplate reference".into()
        );
    }
    // Resuming clears the workflow's own field, so an inherited one would suspend it for ever.
    spec.suspend = own.suspend;
    keep_one_source_per_argument(&mut spec, [own, referenced]);
    Ok(spec)
}

/// The template over `templateDefaults`, of which the parts for other kinds of template do not apply.
pub fn with_template_defaults(template: &Template, defaults: &Template) -> Result<Template, String> {
    let kind = template.kind();
    let mut defaults = defaults.clone();
    defaults.container.take_if(|_| kind != Some(TemplateKind::Container));
    defaults.container_set.take_if(|_| kind != Some(TemplateKind::ContainerSet));
    defaults.script.take_if(|_| kind != Some(TemplateKind::Script));
    defaults.resource.take_if(|_| kind != Some(TemplateKind::Resource));
    defaults.dag.take_if(|_| kind != Some(TemplateKind::Dag));
    defaults.suspend.take_if(|_| kind != Some(TemplateKind::Suspend));
    defaults.data.take_if(|_| kind != Some(TemplateKind::Data));
    defaults.http.take_if(|_| kind != Some(TemplateKind::Http));
    defaults.plugin.take_if(|_| kind != Some(TemplateKind::Plugin));

    // Steps and tasks can be many, so they do not go through JSON unless they have to merge.
    let mut template = template.clone();
    let steps = take(&mut template.steps);
    let merges_tasks = defaults.dag.as_ref().is_some_and(|dag| !dag.tasks.is_empty());
    let tasks = template.dag.as_mut().filter(|_| !merges_tasks).map(|dag| take(&mut dag.tasks));
    let mut merged = laid_over(&template, &defaults, Shape::Template)
        .map_err(|error| format!("cannot apply templateDefaults to template {}: {error}", template.name))?;
    merged.steps = steps;
    if let (Some(dag), Some(tasks)) = (&mut merged.dag, tasks) {
        dag.tasks = tasks;
    }
    Ok(merged)
}

fn spec_over(mut spec: WorkflowSpec, base: &WorkflowSpec) -> Result<WorkflowSpec, String> {
    // Templates are nearly all of a spec, so they do not go through JSON unless they have to merge.
    let mut base = base.clone();
    let templates = match (spec.templates.is_empty(), base.templates.is_empty()) {
        (_, true) => Some(take(&mut spec.templates)),
        (true, false) => Some(take(&mut base.templates)),
        (false, false) => None,
    };
    let mut merged = laid_over(&spec, &base, Shape::WorkflowSpec)
        .map_err(|error| format!("cannot merge the workflow's spec with its template and defaults: {error}"))?;
    if let Some(templates) = templates {
        merged.templates = templates;
    }
    Ok(merged)
}

fn laid_over<T: Serialize + DeserializeOwned>(over: &T, base: &T, shape: Shape) -> serde_json::Result<T> {
    let mut merged = serde_json::to_value(base)?;
    overlay(&mut merged, serde_json::to_value(over)?, shape);
    serde_json::from_value(merged)
}

/// As `JoinWorkflowSpec`: a `value` from one layer must not end up beside a `valueFrom` from another, nor one store's
/// location beside another's.
fn keep_one_source_per_argument(spec: &mut WorkflowSpec, layers: [&WorkflowSpec; 2]) {
    let Some(arguments) = &mut spec.arguments else { return };
    let layers = || layers.iter().filter_map(|layer| layer.arguments.as_ref());
    // Argo's validator lets the workflow repeat a name here.
    if !arguments.parameters.is_empty() {
        let mut seen = HashSet::new();
        arguments.parameters.edit().retain(|parameter| seen.insert(parameter.name.to_string()));
    }
    let given = layers().rev().flat_map(|layer| &layer.parameters).filter(|parameter| has_value(parameter));
    let winners: HashMap<&str, &Parameter> = given.map(|parameter| (parameter.name.as_str(), parameter)).collect();
    for parameter in arguments.parameters.iter_mut() {
        if let Some(winner) = winners.get(parameter.name.as_str()) {
            *parameter = (*winner).clone();
        }
    }
    for artifact in arguments.artifacts.iter_mut() {
        if let Some(winner) = layers().flat_map(|layer| &layer.artifacts).find(|given| given.name == artifact.name) {
            *artifact = with_merged_location(winner, artifact);
        }
    }
}

fn has_value(parameter: &Parameter) -> bool {
    parameter.value.is_some() || parameter.default.is_some() || parameter.value_from.is_some()
}

fn with_merged_location(winner: &Artifact, merged: &Artifact) -> Artifact {
    let mut artifact = winner.clone();
    for store in ARTIFACT_STORES {
        if let (Some(location), Some(filled)) = (artifact.unknown.get_mut(store), merged.unknown.get(store)) {
            location.clone_from(filled);
        }
    }
    artifact
}
