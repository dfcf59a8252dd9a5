//! Gives a step its inputs and collects its outputs, with the storage drivers that the supervisor has.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use argosy_artifacts::archive::Archive;
use argosy_artifacts::{Error as Cause, MainFiles};
use argosy_core::layout::container;
use argosy_core::location::Location;
use argosy_core::{Artifact, Outputs, Parameter, Template};
use argosy_work::outputs;

use super::recipes::{Content, Member, Role};
use super::store::Store;
use super::volumes::{confine, within, write};
use crate::Setup;
use crate::container::Container;
use crate::log::Log;

pub(super) struct Files<'a> {
    setup: &'a Setup,
    template: &'a Template,
    /// The execution's own.
    folder: &'a Path,
}

impl<'a> Files<'a> {
    pub(super) fn new(setup: &'a Setup, template: &'a Template, folder: &'a Path) -> Self {
        Self { setup, template, folder }
    }

    pub(super) fn store(&self) -> Result<Store> {
        let Self { setup, template, folder } = *self;
        let archive_location = template.archive_location.as_ref();
        let locations = template.artifact_holders().chain(archive_location).filter_map(Location::of);
        Store::open(&setup.objects, locations, archive_location, Some(&setup.artifacts), folder)
    }

    pub(super) async fn give(&self, members: &[Member], containers: &[Container<'_>]) -> Result<()> {
        let artifacts = self.template.input_artifacts();
        let mains = members.iter().filter(|member| member.role == Role::Main);
        let chief =
            mains.min_by_key(|member| member.recipe.name != container::MAIN).context("there is no container")?;
        for artifact in artifacts {
            if let Some((mount, rest)) = chief.recipe.mount_of(&artifact.path) {
                let target: std::path::PathBuf = mount.source.components().chain(rest.components()).collect();
                confine(&target, &mount.source).with_context(|| artifact.path.to_string())?;
                self.store()?.load(artifact, &target).await?;
            } else if artifact.optional != Some(true) && !chief.recipe.inputs.iter().any(|path| artifact.path == **path)
            {
                // No container has it. Loading it tells whether it was never supplied.
                self.store()?.load(artifact, &self.folder.join("unused")).await?;
            }
        }
        for (Member { recipe, contents, .. }, container) in members.iter().zip(containers) {
            for (path, content) in recipe.inputs.iter().zip(contents) {
                let place = container.place_of(path);
                match content {
                    Content::Artifact(name) => {
                        if let Some(artifact) = artifacts.iter().find(|artifact| artifact.name == **name) {
                            self.store()?.load(artifact, &place).await?;
                        }
                    }
                    Content::Script => {
                        write(&place, container.adapt(recipe.script.as_deref().unwrap_or_default()).as_bytes(), 0o755)?;
                    }
                    Content::Text(text) => write(&place, text.as_bytes(), 0o644)?,
                }
            }
            container.deliver().await?;
        }
        Ok(())
    }

    /// Returns all that there is, and the first reason why something is missing. `logs` are those of the main containers.
    pub(super) async fn collect(
        &self,
        main: Option<(&Container<'_>, Option<&[u8]>)>,
        logs: Vec<(&str, &mut Log)>,
    ) -> (Outputs, Option<anyhow::Error>) {
        let mut outputs = self.template.outputs.clone().unwrap_or_default();
        let mut failures = Vec::new();
        let mut saved = Vec::new();
        if let Some((main, stdout)) = main {
            outputs.result = stdout.map(|stdout| main.disguises().remove(outputs::result(stdout)));
            for parameter in outputs.parameters.iter_mut() {
                failures.extend(fill(main, parameter).await.err());
            }
            for artifact in self.template.output_artifacts() {
                match self.save_output(main, artifact).await {
                    Ok(artifact) => saved.extend(artifact),
                    Err(error) => failures.push(error),
                }
            }
        }
        for (name, log) in logs {
            if self.template.archives_logs() {
                match self.save_log(name, log).await {
                    Ok(artifact) => saved.push(artifact),
                    Err(error) => failures.push(error),
                }
            }
            failures.extend(log.failure.take().map(|error| anyhow!("cannot write {}: {error}", log.path.display())));
        }
        outputs.artifacts = saved.into();
        (outputs, failures.into_iter().next())
    }

    /// Returns `None` for an optional artifact that is missing.
    async fn save_output(&self, main: &Container<'_>, artifact: &Artifact) -> Result<Option<Artifact>> {
        let explain = |cause: Cause| cause.of_artifact(&artifact.name, "save");
        let Some((source, root)) = main.fetch(&artifact.path).await? else {
            let missing = Cause::NotFound(format!("{}: no such file or directory{}", artifact.path, hint(main)));
            return if artifact.optional == Some(true) { Ok(None) } else { Err(explain(missing).into()) };
        };
        let archive = Archive::of_output(artifact).map_err(explain)?;
        let packed = within(&self.folder.join("outputs"), &artifact.name)?;
        let target = packed.clone();
        tokio::task::spawn_blocking(move || archive.pack(&source, &target, &MainFiles(root)))
            .await?
            .map_err(explain)?;
        Ok(Some(self.store()?.save(artifact, &packed, archive.file_name(artifact)).await?))
    }

    async fn save_log(&self, container: &str, log: &mut Log) -> Result<Artifact> {
        log.append(b"");
        let artifact = Artifact { name: format!("{container}-logs").into(), ..Artifact::default() };
        self.store()?.save(&artifact, &log.path, format!("{container}.log")).await
    }
}

async fn fill(main: &Container<'_>, parameter: &mut Parameter) -> Result<()> {
    let Some(source) = outputs::source(parameter).map(String::from) else { return Ok(()) };
    let content = match main.fetch(&source).await? {
        Some((file, _)) => {
            outputs::open(&file).and_then(outputs::read_parameter).with_context(|| format!("open {source}"))
        }
        None => Err(anyhow!("open {source}: no such file or directory{}", hint(main))),
    };
    outputs::fill(parameter, content)?;
    parameter.value = parameter.value.take().map(|value| main.disguises().remove(value.to_string()).into());
    Ok(())
}

fn hint(main: &Container<'_>) -> &'static str {
    match main {
        Container::OnHost(process) if process.paths.is_redirecting() => {
            ". With --host, a path that the command names is private to the step, and a program must be given it"
        }
        _ => "",
    }
}
