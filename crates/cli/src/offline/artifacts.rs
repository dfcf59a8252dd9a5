//! The input artifacts that a workflow can be given, and the keys that mocked steps save theirs under.

use anyhow::{Result, bail, ensure};
use argosy_artifacts::archive::Archive;
use argosy_core::location::{self, Driver, Location};
use argosy_core::{Artifact, Template, Workflow};
use argosy_expr::spelling;

use crate::manifests::{Kind, Manifests, Object};

fn entrypoint<'a>(manifests: &'a Manifests, subject: &'a Object, workflow: &Workflow) -> Option<&'a Template> {
    let home = manifests.home(subject).decoded().ok()?;
    home.template(workflow.spec.entrypoint.get().unwrap_or(&home.spec.entrypoint))
}

/// The names of the artifacts that the workflow's arguments have, or that its entrypoint takes.
pub(crate) fn passable(manifests: &Manifests, subject: &Object, workflow: &Workflow) -> Vec<String> {
    let home = manifests.home(subject).decoded().map_or(&workflow.spec, |home| &home.spec);
    let arguments = [&workflow.spec, home].into_iter().flat_map(|spec| &spec.arguments).flat_map(|it| &it.artifacts);
    let inputs = entrypoint(manifests, subject, workflow).map_or(&[][..], Template::input_artifacts);
    arguments.chain(inputs).map(|artifact| artifact.name.to_string()).collect()
}

/// Makes the artifact an argument of the workflow, in place of any of its name.
pub(crate) fn pass(workflow: &mut Workflow, given: Artifact) {
    let artifacts = workflow.spec.arguments.get_or_insert_default().artifacts.edit();
    artifacts.retain(|artifact| artifact.name != given.name);
    artifacts.push(given);
}

/// Passes each name with its key in the repository. It fails if an input that is the submitter's to give is left open.
pub(crate) fn pass_keys<'k>(
    manifests: &Manifests,
    subject: &Object,
    workflow: &mut Workflow,
    keys: impl Iterator<Item = (&'k str, &'k str)>,
) -> Result<()> {
    let known = passable(manifests, subject, workflow);
    let repository = manifests.config.artifact_repository.as_ref().and_then(Location::of);
    for (name, key) in keys {
        let help = spelling::suggestion(name, &known).map(|help| format!("; {help}")).unwrap_or_default();
        ensure!(known.iter().any(|known| known == name), "the workflow takes no input artifact {name}{help}");
        ensure!(!key.is_empty(), "the input artifact {name} is given an empty key");
        let mut given = Artifact { name: name.into(), ..Artifact::default() };
        Location::key_only(repository.as_ref().map_or(Driver::S3, |it| it.driver), key).put_in(&mut given.unknown);
        pass(workflow, given);
    }
    // For an object that runs as it is written, a missing input is a fault of its own.
    let is_as_written = matches!(subject.kind, Kind::Workflow | Kind::CronWorkflow)
        && subject.spec_value()["entrypoint"].as_str() == workflow.spec.entrypoint.get();
    let inputs =
        entrypoint(manifests, subject, workflow).filter(|_| !is_as_written).map_or(&[][..], Template::input_artifacts);
    let known = passable(manifests, subject, workflow);
    let is_open = |input: &&Artifact| {
        let is_passed = known.iter().filter(|known| input.name == known.as_str()).count() > 1;
        !is_passed && input.optional != Some(true) && Location::of(&input.unknown).is_none()
    };
    match inputs.iter().find(is_open) {
        Some(Artifact { name, .. }) => {
            bail!("the input artifact {name} is missing: give it with --artifact {name}=KEY")
        }
        None => Ok(()),
    }
}

pub(crate) fn key(artifact: &Artifact) -> Option<String> {
    Location::of(&artifact.unknown)?.key().map(String::from)
}

/// The output as if it had been saved. Without a key of its own, it goes in the pod's `folder`.
pub(super) fn saved(artifact: &Artifact, folder: Option<&Location>) -> Artifact {
    let mut artifact = artifact.clone();
    if key(&artifact).is_none() {
        let name =
            Archive::of_output(&artifact).map_or(artifact.name.to_string(), |archive| archive.file_name(&artifact));
        let key = location::join(folder.and_then(Location::key).unwrap_or_default(), &name);
        Location::key_only(folder.map_or(Driver::S3, |folder| folder.driver), &key).put_in(&mut artifact.unknown);
    }
    artifact
}
