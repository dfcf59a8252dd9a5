//! Finds what a workflow needs that this machine lacks, before anything starts.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use argosy_core::location::Location;
use argosy_core::{Hook, Template, Workflow, WorkflowSpec};
use argosy_expr::spelling;
use argosy_runner::{IGNORED_FIELDS, volume_refusal};
use serde_json::Value;

use super::Arguments;
use super::folder::Request;
use crate::manifests::{Finding, Manifests, Object, Path, Remark, render_all};
use crate::offline::Mock;
use crate::output;

/// A template that the workflow can reach.
struct Reached<'a> {
    home: &'a Object,
    template: &'a Template,
    /// The name of the step that calls it.
    step: &'a str,
    /// Its own place in its file, or that of the template which has it inline.
    path: Path,
}

/// Shows what cannot run, or will run otherwise than in a cluster. It fails for the first kind.
pub(super) fn check(
    manifests: &Manifests,
    subject: &Object,
    workflow: &Workflow,
    request: &Request,
    mocks: &[Mock],
    arguments: &Arguments,
) -> Result<()> {
    let home = manifests.home(subject);
    let specs = [&workflow.spec, home.decoded().map_or(&workflow.spec, |home| &home.spec)];
    let reached = reach(manifests, home, specs);
    let volumes = |template| volumes_of(template, specs);
    check_flags(&reached, specs, request, arguments)?;

    let mut findings = Vec::new();
    let mut said = HashSet::new();
    for Reached { home, template, step, path } in &reached {
        if mocks.iter().any(|mock| mock.may_pick(step, &template.name)) {
            continue;
        }
        let name = template.name.get().unwrap_or(step);
        let unmapped = volumes(template).filter(|volume| !request.volumes.contains_key(text(&volume["name"])));
        let obstacles =
            obstacle(template, manifests, arguments.host).into_iter().chain(unmapped.filter_map(volume_refusal));
        let errors =
            obstacles.map(|reason| Remark::error(path.clone(), format!("template {name} cannot run here: {reason}")));
        let fields =
            IGNORED_FIELDS.into_iter().filter(|field| containers(template).any(|each| each.contains_key(*field)));
        let warnings = fields
            .map(|field| Remark::warning(path.clone(), format!("the {field} of template {name} has no effect here")));
        findings.extend(
            errors.chain(warnings).filter(|remark| said.insert(remark.message.clone())).map(|it| home.place(it)),
        );
    }
    for line in render_all(&findings).lines() {
        output::note(line);
    }
    ensure!(
        !findings.iter().any(Finding::is_error),
        "nothing was started. With --mocks, a mock can stand in for a step"
    );
    Ok(())
}

/// A misspelt name would silently do nothing.
fn check_flags(
    reached: &[Reached<'_>],
    specs: [&WorkflowSpec; 2],
    request: &Request,
    arguments: &Arguments,
) -> Result<()> {
    let templates = || reached.iter().map(|reached| reached.template);
    let declared =
        specs.iter().flat_map(|spec| &spec.volumes).chain(templates().flat_map(|template| &template.volumes));
    let names = declared.flat_map(|volume| [&volume["name"], &volume["persistentVolumeClaim"]["claimName"]]);
    let claims = specs.iter().flat_map(|spec| &spec.volume_claim_templates).map(|claim| &claim["metadata"]["name"]);
    let volumes: BTreeSet<_> = names.chain(claims).filter_map(Value::as_str).collect();
    let suspends = templates().filter(|template| template.suspend.is_some());
    let outputs = suspends.flat_map(Template::output_parameters).map(|output| output.name.as_str()).collect();
    let given_volumes = request.volumes.keys().map(|name| (name.as_str(), "volume or claim", &volumes));
    let given_outputs = arguments.answers.names().map(|name| (name, "Suspend step with the output", &outputs));
    for (name, noun, known) in given_volumes.chain(given_outputs) {
        if !known.contains(name) && !known.iter().any(|known| known.contains("{{")) {
            let help = spelling::suggestion(name, known).map(|help| format!("; {help}"));
            bail!("the workflow has no {noun} {name}{}", help.unwrap_or_default());
        }
    }
    Ok(())
}

fn obstacle(template: &Template, manifests: &Manifests, is_on_host: bool) -> Option<String> {
    let plugin = |location: Location| location.plugin().map(String::from);
    let is_listed = |image: &Value| manifests.config.images.contains_key(text(image));
    let lacks_command = |each: &&argosy_core::Object| {
        let has_command = each.get("command").and_then(Value::as_array).is_some_and(|words| !words.is_empty());
        !has_command && !each.get("image").is_some_and(is_listed) && template.pod_spec_patch.is_empty()
    };
    Some(if template.resource.is_some() {
        "a resource template needs a cluster".to_owned()
    } else if template.plugin.is_some() {
        "a plugin template needs its plugin's pod".to_owned()
    } else if let Some(name) = template.artifact_holders().filter_map(Location::of).find_map(plugin) {
        format!("the artifact driver plugin {name} needs a pod")
    } else if template.node_selector.text("kubernetes.io/os") == Some("windows") {
        "it needs Windows".to_owned()
    } else {
        let image = containers(template).find(lacks_command).filter(|_| is_on_host)?.get("image")?;
        format!("it has no command, and --host cannot take one from the image {}", text(image))
    })
}

fn containers(template: &Template) -> impl Iterator<Item = &argosy_core::Object> {
    let members = template.container_set.iter().flat_map(|set| &set.containers);
    template
        .container
        .iter()
        .chain(&template.script)
        .chain(members)
        .chain(&template.init_containers)
        .chain(&template.sidecars)
}

/// Those that its containers mount.
fn volumes_of<'a>(template: &'a Template, specs: [&'a WorkflowSpec; 2]) -> impl Iterator<Item = &'a Value> {
    let own = containers(template).filter_map(|each| each.get("volumeMounts")?.as_array()).flatten();
    let mounts = own.chain(template.container_set.iter().flat_map(|set| &set.volume_mounts));
    mounts.filter_map(move |mount| {
        let mut declared = template.volumes.iter().chain(specs.into_iter().flat_map(|spec| &spec.volumes));
        declared.find(|volume| volume["name"] == mount["name"])
    })
}

/// A template whose name is known only as the workflow runs is refused then.
fn reach<'a>(manifests: &'a Manifests, home: &'a Object, specs: [&'a WorkflowSpec; 2]) -> Vec<Reached<'a>> {
    let called = |home, name: &str, reference, step| {
        let (home, template) = manifests.callee(home, name, reference)?;
        let position = home.decoded().ok()?.spec.templates.iter().position(|each| std::ptr::eq(each, template))?;
        Some(Reached { home, template, step, path: home.spec_path().key("templates").index(position) })
    };
    let hooked = |home, (name, hook): (&'a String, &'a Hook)| {
        called(home, &hook.template, hook.template_ref.as_ref(), if name == "exit" { "onExit" } else { name.as_str() })
    };
    let first = |field: fn(&'a WorkflowSpec) -> Option<&'a str>| specs.into_iter().find_map(field).unwrap_or_default();
    let mut pending = Vec::from_iter(called(home, first(|spec| spec.entrypoint.get()), None, ""));
    pending.extend(called(home, first(|spec| spec.on_exit.get()), None, "onExit"));
    pending.extend(specs.iter().flat_map(|spec| spec.hooks.iter()).filter_map(|hook| hooked(home, hook)));
    let mut opened = HashSet::new();
    let mut reached = Vec::new();
    while let Some(next) = pending.pop() {
        let Reached { home, template, .. } = next;
        let is_new = opened.insert(std::ptr::from_ref(template));
        for step in template.calls().filter(|_| is_new) {
            let inline = step.inline.as_deref().map(|template| Reached {
                home,
                template,
                step: &step.name,
                path: next.path.clone(),
            });
            pending.extend(inline.or_else(|| called(home, &step.template, step.template_ref.as_ref(), &step.name)));
            pending.extend(called(home, &step.on_exit, None, "onExit"));
            pending.extend(step.hooks.iter().filter_map(|hook| hooked(home, hook)));
        }
        reached.push(next);
    }
    reached
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
