//! Works out what each of a pod's containers is to run.

use anyhow::{Context, Result};
use argosy_core::layout::{MAX_ARGUMENT_BYTES, container, env, path};
use argosy_engine::execution::Plan;
use argosy_engine::pod_spec::Container;
use argosy_pods::build::{Declared, INPUTS_VOLUME, SCRIPT_VOLUME};
use argosy_work::variables::expand;
use serde_json::Value;

use super::probe::Probe;
use super::variables::Sources;
use super::volumes::Volumes;
use crate::Setup;
use crate::container::{Mount, Recipe};

pub(super) const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    /// An init container that restarts, and so runs beside the others.
    EarlySidecar,
    Main,
    Sidecar,
}

pub(super) struct Member {
    pub recipe: Recipe,
    pub role: Role,
    /// In a container set, the members that it waits for.
    pub dependencies: Vec<String>,
    /// Only a daemon's containers are probed.
    pub probe: Option<Probe>,
    /// What goes to each of the recipe's `inputs`.
    pub contents: Vec<Content>,
}

pub(super) enum Content {
    /// With its name.
    Artifact(String),
    Script,
    Text(String),
}

/// In the order in which they start.
pub(super) fn of(setup: &Setup, declared: &Declared, plan: &Plan, volumes: &Volumes<'_>) -> Result<Vec<Member>> {
    let Declared { template, spec, .. } = declared;
    let mains = template.main_containers();
    let inits = spec.init_containers.iter().map(|each| {
        let restarts = each.rest.get("restartPolicy").is_some_and(|policy| policy == "Always");
        (each, if restarts { Role::EarlySidecar } else { Role::Init })
    });
    let others = spec
        .containers
        .iter()
        .map(|each| (each, if mains.contains(&&*each.name) { Role::Main } else { Role::Sidecar }));
    let sources = Sources { objects: &setup.objects, declared, plan };
    let member = |(each, role): (&Container, Role)| {
        member(setup, &sources, volumes, each, role).with_context(|| format!("container {}", each.name))
    };
    inits.chain(others).map(member).collect()
}

fn member(
    setup: &Setup,
    sources: &Sources<'_>,
    volumes: &Volumes<'_>,
    given: &Container,
    role: Role,
) -> Result<Member> {
    let Declared { template, spec, .. } = sources.declared;
    let (variables, secret_variables) = sources.variables_of(given)?;
    let expanded = |words: &[String]| words.iter().map(|word| expand(word, &variables)).collect();
    let contexts = [&spec.rest, &given.rest].map(|fields| fields.get("securityContext").and_then(Value::as_object));
    let mut fields = Value::Object(given.rest.clone());
    fields["securityContext"] =
        contexts.into_iter().flatten().flatten().map(|(key, value)| (key, value.clone())).collect();
    let mut recipe = Recipe {
        name: given.name.to_string(),
        image: given.image.to_string(),
        command: expanded(&given.command),
        args: expanded(&given.args),
        working_dir: fields["workingDir"].as_str().filter(|folder| !folder.is_empty()).map(String::from),
        fields,
        secret_variables,
        ..Recipe::default()
    };
    if let Some(known) =
        sources.plan.workflow.settings.config.images.get(&recipe.image).filter(|_| recipe.command.is_empty())
    {
        let args = if recipe.args.is_empty() { &known.cmd[..] } else { &recipe.args };
        recipe.command = [&known.entrypoint[..], args].concat();
        recipe.args.clear();
    }
    let mut contents = Vec::new();
    for mount in &given.volume_mounts {
        let text = |field| mount.rest.get(field).and_then(Value::as_str);
        let sub_path = text("subPathExpr").map(|path| expand(path, &variables));
        let sub_path = sub_path.as_deref().or(text("subPath")).unwrap_or_default();
        match mount.name.as_str() {
            INPUTS_VOLUME => {
                recipe.inputs.push(mount.mount_path.to_string());
                contents.push(Content::Artifact(sub_path.to_owned()));
            }
            SCRIPT_VOLUME => {
                recipe.script =
                    template.script.as_ref().and_then(|script| script.get("source")?.as_str()).map(String::from);
                recipe.inputs.extend(recipe.script.as_ref().map(|_| path::SCRIPT.to_owned()));
                contents.extend(recipe.script.as_ref().map(|_| Content::Script));
            }
            name => recipe.mounts.push(Mount {
                source: volumes.source(name, sub_path)?,
                target: mount.mount_path.to_string(),
                is_read_only: mount.rest.get("readOnly") == Some(&Value::Bool(true)),
            }),
        }
    }
    // As the emissary does, an argument that is too long for `exec` goes to a file.
    for (index, word) in recipe.command.iter_mut().chain(&mut recipe.args).skip(1).enumerate() {
        if word.len() >= MAX_ARGUMENT_BYTES {
            let file = format!("/tmp/argo_arg_{index}.txt");
            contents.push(Content::Text(std::mem::replace(word, format!("@{file}"))));
            recipe.inputs.push(file);
        }
    }
    if recipe.name == container::MAIN {
        let parameters =
            template.output_parameters().iter().filter_map(|output| output.value_from.as_ref()?.path.get());
        let artifacts = template.output_artifacts().iter().filter_map(|output| output.path.get());
        recipe.outputs = parameters.chain(artifacts).map(String::from).collect();
    }
    // The first two are for our executor, and the deadline would make each run's fingerprint another.
    let is_passed = |name: &str| ![env::DEADLINE, env::TEMPLATE, env::PROGRESS_FILE].contains(&name);
    recipe.variables = variables.into_iter().filter(|(name, _)| is_passed(name)).collect();
    share_files(&mut recipe, volumes)?;
    if setup.opens_shell && recipe.name == container::MAIN {
        recipe.is_shell = true;
        let words =
            std::mem::replace(&mut recipe.command, vec!["sh".to_owned()]).into_iter().chain(recipe.args.drain(..));
        let quoted: Vec<_> = words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        recipe.variables.push(("ARGOSY_COMMAND".to_owned(), quoted.join(" ")));
    }
    let members = template.container_set.iter().flat_map(|set| &set.containers);
    let own = members.filter(|member| member.get("name").is_some_and(|name| *name == recipe.name));
    let dependencies = own.filter_map(|own| own.get("dependencies")?.as_array()).flatten();
    Ok(Member {
        dependencies: dependencies.filter_map(|name| Some(name.as_str()?.to_owned())).collect(),
        probe: Probe::of(&recipe.fields)?.filter(|_| template.daemon == Some(true) && role != Role::Init),
        recipe,
        role,
        contents,
    })
}

/// Mounts the progress file and the termination log for a container whose text names them. A mount needs an engine that
/// sees this machine's files, so the other containers go without.
fn share_files(recipe: &mut Recipe, volumes: &Volumes<'_>) -> Result<()> {
    let names = |word: &str| recipe.texts().any(|text| text.contains(word));
    let (has_progress, has_message) = (names(env::PROGRESS_FILE) || names(path::SHARED), names(TERMINATION_LOG));
    let progress = if has_progress { path::PROGRESS } else { "/dev/null" };
    recipe.variables.push((env::PROGRESS_FILE.to_owned(), progress.to_owned()));
    let mount = |source, target: &str| Mount { source, target: target.to_owned(), is_read_only: false };
    if has_progress {
        recipe.mounts.push(mount(volumes.shared(), path::SHARED));
    }
    if has_message {
        recipe.mounts.push(mount(volumes.termination_log(&recipe.name)?, TERMINATION_LOG));
    }
    Ok(())
}
