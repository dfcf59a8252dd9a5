//! The rules for a template's inputs and outputs.

use argosy_core::{Artifact, Object, Parameter, Template, TemplateKind};
use serde_json::Value;

use super::arguments::check_names;
use super::names::Naming;
use super::problems::{Path, ProblemKind, Problems};
use super::template::{is_leaf, kind_name};
use crate::merge::is_unset;

const GC_STRATEGIES: &[&str] = &["OnWorkflowCompletion", "OnWorkflowDeletion", "Never"];
const SOURCES: &str = "choose one of: path, jqFilter, jsonPath, parameter, supplied, expression";

pub(super) fn check_inputs(path: Path<'_>, template: &Template, kind: TemplateKind, problems: &mut Problems) {
    let Some(inputs) = &template.inputs else { return };
    check_names(format_args!("{path}.inputs"), &inputs.parameters, &inputs.artifacts, problems);
    for artifact in &inputs.artifacts {
        let path = format_args!("{path}.inputs.artifacts.{}", artifact.name);
        check_file_path(path, artifact, kind, problems);
        if !artifact.from.is_empty() {
            problems.add(format_args!("{path}.from"), "not valid in inputs");
        }
        check_location(path, &artifact.unknown, problems);
    }
}

pub(super) fn check_outputs(path: Path<'_>, template: &Template, kind: TemplateKind, problems: &mut Problems) {
    let Some(outputs) = &template.outputs else { return };
    check_names(format_args!("{path}.outputs"), &outputs.parameters, &outputs.artifacts, problems);
    for parameter in &outputs.parameters {
        let path = format_args!("{path}.outputs.parameters.{}", parameter.name);
        check_output_parameter(path, parameter, kind, problems);
        check_global_name(path, &parameter.global_name, problems);
    }
    for artifact in &outputs.artifacts {
        let path = format_args!("{path}.outputs.artifacts.{}", artifact.name);
        check_file_path(path, artifact, kind, problems);
        check_global_name(path, &artifact.global_name, problems);
        check_artifact_gc(path, artifact.artifact_gc.as_ref().and_then(Value::as_object), problems);
    }
}

/// A misspelt strategy would silently keep the artifact.
pub(super) fn check_artifact_gc(path: Path<'_>, policy: Option<&Object>, problems: &mut Problems) {
    let name = policy.and_then(|policy| policy.get("strategy")?.as_str()).unwrap_or_default();
    if !name.is_empty() && !name.contains("{{") && !GC_STRATEGIES.contains(&name) {
        problems.beyond_argo(|problems| {
            let message = format_args!("unknown strategy '{name}'");
            problems.add_as(ProblemKind::NotOneOf(GC_STRATEGIES), format_args!("{path}.artifactGC.strategy"), message);
        });
    }
}

pub(super) fn check_location(path: Path<'_>, location: &Object, problems: &mut Problems) {
    let store = |name| location.get(name).filter(|store| store.is_object());
    if store("git").is_some_and(|git| is_unset(&git["repo"])) {
        problems.add(format_args!("{path}.git.repo"), "is required");
    }
    if let Some(hdfs) = store("hdfs") {
        check_hdfs(format_args!("{path}.hdfs"), hdfs, problems);
    }
}

fn check_hdfs(path: Path<'_>, hdfs: &Value, problems: &mut Problems) {
    let has = |field: &str| !is_unset(&hdfs[field]);
    let mut required = vec!["addresses", "path"];
    if has("krbKeytabSecret") || has("krbCCacheSecret") {
        required.extend(["krbServicePrincipalName", "krbConfigConfigMap"]);
    } else if !has("hdfsUser") {
        problems.add(path, "needs one of: hdfsUser, krbCCacheSecret, krbKeytabSecret");
    }
    if has("krbKeytabSecret") {
        required.extend(["krbUsername", "krbRealm"]);
    }
    for field in required.into_iter().filter(|field| !has(field)) {
        problems.add(format_args!("{path}.{field}"), "is required");
    }
    if hdfs["path"].as_str().is_some_and(|file| !file.is_empty() && !file.starts_with(['/', '{'])) {
        problems.add(format_args!("{path}.path"), "must be an absolute file path");
    }
}

fn check_output_parameter(path: Path<'_>, parameter: &Parameter, kind: TemplateKind, problems: &mut Problems) {
    let source = match (&parameter.value, &parameter.value_from) {
        (Some(_), None) => return,
        (Some(_), Some(_)) => return problems.add(path, "has both valueFrom and value specified, choose one"),
        (None, None) => return problems.add(path, "does not have valueFrom or value specified"),
        (None, Some(source)) => source,
    };
    let [file, jq, json_path, other, expression] =
        [&source.path, &source.jq_filter, &source.json_path, &source.parameter, &source.expression]
            .map(|text| !text.is_empty());
    match [file, jq, json_path, other, expression, source.supplied.is_some()].iter().filter(|given| **given).count() {
        0 => return problems.add(path, format_args!("valueFrom type unspecified. {SOURCES}")),
        1 => {}
        _ => return problems.add(path, format_args!("multiple valueFrom types specified. {SOURCES}")),
    }
    let wanted = match kind {
        TemplateKind::Container | TemplateKind::ContainerSet | TemplateKind::Script if !file => "path",
        TemplateKind::Resource if !jq && !json_path => "jqFilter or jsonPath",
        TemplateKind::Steps | TemplateKind::Dag if !other && !expression => "parameter or expression",
        _ => return,
    };
    let kind = kind_name(kind);
    problems.add(format_args!("{path}.valueFrom"), format_args!("{wanted} must be specified for {kind} templates"));
}

fn check_global_name(path: Path<'_>, name: &str, problems: &mut Problems) {
    if let Some(fault) = Naming::Data.fault(name) {
        let kind = ProblemKind::BadName(name.to_owned());
        problems.add_as(kind, format_args!("{path}.globalName"), format_args!("'{name}' is invalid: {fault}"));
    }
}

fn check_file_path(path: Path<'_>, artifact: &Artifact, kind: TemplateKind, problems: &mut Problems) {
    let fault = match (artifact.path.get(), is_leaf(kind)) {
        (None, true) => "is required",
        (Some(_), false) => "only valid in container/script templates",
        (Some(file), true) if climbs_out(file) => {
            "leaves its directory with '..'. Directory traversal is not permitted"
        }
        _ => return,
    };
    problems.add(format_args!("{path}.path"), fault);
}

/// As Argo's `CleanPath`: whether the path ends up outside the directory before its first `..`.
fn climbs_out(file: &str) -> bool {
    let parts: Vec<&str> = file.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let Some(first_climb) = parts.iter().position(|part| *part == "..") else { return false };
    let directory = &parts[..first_climb];
    let mut cleaned = Vec::new();
    for part in &parts {
        match *part {
            ".." => drop(cleaned.pop()),
            name => cleaned.push(name),
        }
    }
    let stays_inside = cleaned.starts_with(directory) && cleaned.len() > directory.len();
    !directory.is_empty() && !stays_inside
}
