//! The rules for templates that call no others.

use std::collections::HashMap;

use argosy_core::{ContainerSet, IntOrString, Object, ResourceTemplate, Template, yaml};
use serde_json::Value;

use super::graph::{Graph, report_undefined_dependency};
use super::names::Naming;
use super::problems::{Path, ProblemKind, Problems};
use crate::library::{Reach, has_tag};

const ACTIONS: [&str; 6] = ["get", "create", "apply", "delete", "replace", "patch"];

pub(super) fn check(path: Path<'_>, template: &Template, home: usize, reach: &Reach<'_>, problems: &mut Problems) {
    let defaults = || [Reach::OWN, home].into_iter().filter_map(|home| reach.spec(home).template_defaults.as_deref());
    let has_image =
        |container: &Option<Object>| container.as_ref().is_some_and(|fields| !text(fields, "image").is_empty());
    if let Some(container) = &template.container {
        if !has_image(&template.container) && !defaults().any(|defaults| has_image(&defaults.container)) {
            problems.add(format_args!("{path}.container.image"), "may not be empty");
        }
        check_container_mounts(path, container, template, problems);
    }
    if template.script.is_some()
        && !has_image(&template.script)
        && !defaults().any(|defaults| has_image(&defaults.script))
    {
        problems.add(format_args!("{path}.script.image"), "may not be empty");
    }
    if let Some(set) = &template.container_set {
        check_container_set(format_args!("{path}.containerSet"), set, template, problems);
    }
    if let Some(resource) = &template.resource {
        check_resource(format_args!("{path}.resource"), resource, template, problems);
    }
    if let Some(plugin) = template.plugin.as_ref().filter(|plugin| plugin.len() != 1) {
        problems.add(format_args!("{path}.plugin"), format_args!("expected exactly one key, got {}", plugin.len()));
    }
    check_types(path, template, problems);
    check_reserved_names(format_args!("{path}.sidecars"), &template.sidecars, problems);
    if let Some(deadline) = &template.active_deadline_seconds {
        let is_tagged = matches!(deadline, IntOrString::String(text) if has_tag(text));
        if !is_tagged && deadline.to_int().is_none_or(|seconds| seconds < 0) {
            let path = format_args!("{path}.activeDeadlineSeconds");
            problems.add(path, "must be a positive integer > 0 or an argo variable");
        }
    }
}

/// A field of a Kubernetes object, or the empty string.
pub(super) fn text<'a>(object: &'a Object, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn has_main(set: &ContainerSet) -> bool {
    set.containers.iter().map(|container| text(container, "name")).any(|name| name == "main" || has_tag(name))
}

fn list<'a>(object: &'a Object, field: &str) -> &'a [Value] {
    object.get(field).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn check_container_mounts(path: Path<'_>, container: &Object, template: &Template, problems: &mut Problems) {
    let mut mounted = check_mounts(format_args!("{path}.container"), list(container, "volumeMounts"), problems);
    for artifact in template.input_artifacts().iter().filter(|artifact| !artifact.path.is_empty()) {
        if let Some((list, earlier)) = mounted.insert(&artifact.path, ("inputs.artifacts", &artifact.name)) {
            let message = format_args!("'{}' already mounted in {list}.{earlier}", artifact.path);
            problems.add(format_args!("{path}.inputs.artifacts.{}.path", artifact.name), message);
        }
    }
}

/// Gives, for each path, the list and name of what is mounted there.
fn check_mounts<'a>(
    path: Path<'_>,
    mounts: &'a [Value],
    problems: &mut Problems,
) -> HashMap<&'a str, (&'a str, &'a str)> {
    let mut mounted = HashMap::new();
    for (position, mount) in mounts.iter().enumerate() {
        let [at, name] = ["mountPath", "name"].map(|field| mount[field].as_str().unwrap_or_default());
        if let Some((list, earlier)) = mounted.insert(at, ("volumeMounts", name)) {
            let message = format_args!("'{at}' already mounted in {list}.{earlier}");
            problems.add(format_args!("{path}.volumeMounts[{position}].mountPath"), message);
        }
    }
    mounted
}

fn check_container_set(path: Path<'_>, set: &ContainerSet, template: &Template, problems: &mut Problems) {
    check_mounts(path, &set.volume_mounts, problems);
    let path = format_args!("{path}.containers");
    if set.containers.is_empty() {
        return problems.add(path, "must have at least one container");
    }
    let names: Vec<&str> = set.containers.iter().map(|container| text(container, "name")).collect();
    let positions = Naming::Node.check_list(path, names.iter().copied(), problems);
    check_reserved_names(path, &set.containers, problems);

    let has_tagged_name = names.iter().any(|name| has_tag(name));
    let mut graph = Graph::default();
    for (container, name) in set.containers.iter().zip(&names) {
        graph.add_node();
        for dependency in list(container, "dependencies").iter().filter_map(Value::as_str) {
            match positions.get(dependency) {
                Some(position) => graph.add_dependency(*position),
                None if has_tagged_name || has_tag(dependency) => {}
                None => report_undefined_dependency(format_args!("{path}.{name}"), dependency, problems),
            }
        }
    }
    graph.sort(path, |position| names[position], problems);

    let takes_files = !template.input_artifacts().is_empty();
    let gives_files = !template.output_parameters().is_empty() || !template.output_artifacts().is_empty();
    if (takes_files || gives_files) && !has_main(set) {
        problems.add(path, "must have a container named \"main\" for input or output");
    }
}

fn check_reserved_names(path: Path<'_>, containers: &[Object], problems: &mut Problems) {
    for name in containers.iter().map(|container| text(container, "name")) {
        if matches!(name, "wait" | "supervisor") || name.starts_with("artifact-plugin-") {
            problems.add(path, format_args!("{name:?} is a reserved Argo container name"));
        }
    }
}

fn check_resource(path: Path<'_>, resource: &ResourceTemplate, template: &Template, problems: &mut Problems) {
    // A tag may stand for `get` or `delete`, which need no manifest.
    if has_tag(&resource.action) || resource.action == "get" || resource.action == "delete" {
        return;
    }
    if !ACTIONS.contains(&resource.action.as_str()) {
        let message = format!("must be one of: {}", ACTIONS.join(", "));
        problems.add_as(ProblemKind::NotOneOf(&ACTIONS), format_args!("{path}.action"), message);
    }
    match (resource.manifest.get(), &resource.manifest_from) {
        (None, None) => problems.add(path, "either manifest or manifestFrom must be specified"),
        (Some(_), Some(_)) => problems.add(path, "shouldn't have both `manifest` and `manifestFrom` specified"),
        (Some(manifest), None) if has_tag(manifest) => {}
        (Some(manifest), None) => {
            if let Err(error) = yaml::embedded_documents(manifest) {
                problems.add(format_args!("{path}.manifest"), format_args!("must be a valid yaml: {error}"));
            }
        }
        (None, Some(source)) => {
            if let Some(name) = source["artifact"]["name"].as_str().filter(|name| !has_tag(name))
                && !template.input_artifacts().iter().any(|artifact| artifact.name == name)
            {
                let path = format_args!("{path}.manifestFrom");
                problems.add(path, format_args!("artifact '{name}' is not one of the inputs"));
            }
        }
    }
}

/// Containers are kept as JSON, so decoding the workflow has not looked inside them.
fn check_types(path: Path<'_>, template: &Template, problems: &mut Problems) {
    let mut check = |place: Path<'_>, container: &Object| {
        if let Some((field, message)) = crate::pod_spec::mistyped_field(container) {
            problems.add(format_args!("{path}.{place}.{field}"), message);
        }
    };
    if let Some(container) = &template.container {
        check(format_args!("container"), container);
    }
    if let Some(script) = &template.script {
        check(format_args!("script"), script);
    }
    let members = template.container_set.as_ref().map_or(&[][..], |set| &set.containers);
    for (list, containers) in [
        ("containerSet.containers", members),
        ("initContainers", &template.init_containers),
        ("sidecars", &template.sidecars),
    ] {
        for (index, container) in containers.iter().enumerate() {
            check(format_args!("{list}[{index}]"), container);
        }
    }
}
