//! Where a run's artifacts go, and the inputs that the user gives it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use argosy_artifacts::FOLDER_STORE;
use argosy_core::location::{Driver, Location};
use argosy_core::{Artifact, Workflow};
use argosy_engine::repository;
use argosy_expr::spelling;
use serde_json::{Value, json};

use super::folder::Request;
use crate::manifests::{Kind, Manifests, Object};
use crate::offline;

/// A location in the local store.
fn local(field: &str, key: String) -> Location {
    let settings = [("name", FOLDER_STORE.to_owned()), ("configuration", "local".to_owned()), (field, key)];
    Location {
        driver: Driver::Plugin,
        settings: settings.into_iter().map(|(field, text)| (field.into(), text.into())).collect(),
    }
}

/// The entry of the `artifactDrivers` setting that the local store needs. No container of it ever runs.
pub(super) fn driver() -> Value {
    json!({"name": FOLDER_STORE, "image": "none"})
}

/// The repository that the files name, or else the run's own folder. `reference` is the workflow's `artifactRepositoryRef`.
pub(super) fn repository(
    manifests: &Manifests,
    subject: &Object,
    reference: Option<&argosy_core::Object>,
    run_id: &str,
) -> Result<argosy_core::Object, String> {
    let (name, key) = repository::named_by(reference);
    let config_map = manifests.find(subject, Kind::ConfigMap, name);
    let selected = config_map.map(|config_map| repository::select(&config_map.value, key)).transpose()?;
    if let (Some(None), Some(key)) = (&selected, key) {
        return Err(format!("ConfigMap {name} has no artifact repository under the key {key}"));
    }
    let named = selected.flatten().and_then(|status| status["artifactRepository"].as_object().cloned());
    let mut repository = named.or(manifests.config.artifact_repository.clone()).unwrap_or_default();
    if Location::of(&repository).is_none() {
        local("keyFormat", format!("{run_id}/{{{{pod.name}}}}")).put_in(&mut repository);
    }
    Ok(repository)
}

/// Points the workflow at the files that the user gave. Returns the key that each must have in the local store.
pub(super) fn attach(
    manifests: &Manifests,
    subject: &Object,
    workflow: &mut Workflow,
    request: &Request,
    ours: &Path,
) -> Result<Vec<(String, PathBuf)>> {
    let passed = offline::artifacts::passable(manifests, subject, workflow);
    let mut inputs = Vec::new();
    for (name, path) in &request.artifacts {
        let mut stamp = DefaultHasher::new();
        hash_tree(path, ours, &mut stamp)
            .with_context(|| format!("--artifact {name}: cannot read {}", path.display()))?;
        // The key changes with the files, so that a resumed run sees a new input.
        let key = format!("{}/inputs/{:016x}", request.id(workflow), stamp.finish());
        let mut given = Artifact { name: name.as_str().into(), ..Artifact::default() };
        local("key", key.clone()).put_in(&mut given.unknown);
        let declared = workflow.spec.templates.iter_mut().flat_map(|template| &mut template.inputs);
        let located =
            declared.flat_map(|inputs| inputs.artifacts.iter_mut()).filter(|it| Location::of(&it.unknown).is_some());
        let mut known = passed.clone();
        for input in located {
            known.push(input.name.to_string());
            if input.name == given.name {
                input.unknown = given.unknown.clone();
            }
        }
        let help = spelling::suggestion(name, &known).map(|help| format!("; {help}")).unwrap_or_default();
        ensure!(known.contains(name), "the workflow takes no input artifact {name}{help}");
        if passed.contains(name) {
            offline::artifacts::pass(workflow, given);
        }
        inputs.push((key, path.clone()));
    }
    Ok(inputs)
}

/// By the names, sizes and times of its files. It passes over our own folder, which changes with every run.
fn hash_tree(path: &Path, ours: &Path, stamp: &mut DefaultHasher) -> std::io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    path.hash(stamp);
    if !found.is_dir() {
        (found.len(), found.modified()?).hash(stamp);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().filter(|entry| *entry != ours).try_for_each(|entry| hash_tree(entry, ours, stamp))
}
