//! What artifacts add to a pod: the template's `archiveLocation`, and the volumes for inputs and secrets.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use argosy_core::layout::{container, path};
use argosy_core::location::{self, Driver, Location};
use argosy_core::{Artifact, Object, Template, names};
use serde_json::{Value, json};

use super::spec::{Container, Mount, Spec};
use super::{BuildError, Plan, invalid, plugins, variables, volumes};

pub(super) const INPUTS: &str = "input-artifacts";

/// The plan with clean paths, and with the repository as its template's `archiveLocation` if anything needs that.
pub(super) fn complete(plan: &Plan) -> Result<Cow<'_, Plan>, BuildError> {
    let archives_logs = archives_logs(plan);
    if !archives_logs && plan.template.artifact_holders().next().is_none() && plan.template.archive_location.is_none() {
        return Ok(Cow::Borrowed(plan));
    }
    let mut template = plan.template.clone();
    let is_complete = |holder: &Object| Location::of(holder).is_some_and(|location| location.is_complete());
    if !template.archive_location.as_ref().is_some_and(is_complete)
        && (archives_logs || !template.artifact_holders().all(is_complete))
    {
        let mut folder = Object::from_iter([("archiveLogs".to_owned(), archives_logs.into())]);
        if let Some(location) = Location::of_repository(&plan.workflow.artifact_repository) {
            location.put_in(&mut folder);
        }
        template.archive_location = Some(folder);
    }
    if let Some(folder) = &mut template.archive_location
        && let Value::Object(filled) = variables::filled(plan, folder.clone().into())?
    {
        *folder = filled;
        plugins::add_timeout(plan, folder);
    }
    let inputs = template.inputs.iter_mut().flat_map(|inputs| inputs.artifacts.iter_mut());
    for artifact in inputs.chain(template.outputs.iter_mut().flat_map(|outputs| outputs.artifacts.iter_mut())) {
        artifact.path = clean_path(artifact)?.into();
        plugins::add_timeout(plan, &mut artifact.unknown);
    }
    Ok(Cow::Owned(Plan { template, ..plan.clone() }))
}

/// As Argo's `IsArchiveLogs`: a repository that asks for logs cannot be overruled.
fn archives_logs(plan: &Plan) -> bool {
    let setting = |holder: &Object| holder.get("archiveLogs")?.as_bool();
    let asked = plan.template.archive_location.as_ref().and_then(setting).or(plan.workflow.spec.archive_logs);
    setting(&plan.workflow.artifact_repository) == Some(true) || asked == Some(true)
}

/// A path may have `..`, but may not end outside what comes before the first one.
fn clean_path(artifact: &Artifact) -> Result<String, BuildError> {
    let cleaned = location::clean(&artifact.path);
    let path = format!("{}/", artifact.path);
    match path.split_once("/../") {
        Some((before, _)) if !cleaned.starts_with(&format!("{before}/")) => Err(invalid(format!(
            "Artifact '{}' attempted to use a path containing '..'. Directory traversal is not permitted",
            artifact.name
        ))),
        _ if cleaned.is_empty() && !artifact.path.is_empty() => Ok(".".to_owned()),
        _ => Ok(cleaned),
    }
}

/// Whether the input says where it is. An optional one need not.
pub(super) fn is_supplied(artifact: &Artifact) -> bool {
    Location::of(&artifact.unknown).is_some_and(|location| location.is_complete() || location.key().is_some())
}

/// Gives the `loader` all that it writes inputs to, and mounts each input in the main container.
pub(super) fn mount_inputs(
    template: &Template,
    loader: Option<&mut Container>,
    mains: &mut [Container],
    spec: &mut Spec,
) {
    let Some(loader) = loader.filter(|_| !template.input_artifacts().is_empty()) else { return };
    spec.volumes.push(volumes::empty(INPUTS));
    loader.mount(Mount::new(INPUTS, path::INPUT_ARTIFACTS));
    let main = mains.iter().find(|main| main.name == container::MAIN).or(mains.first());
    loader.mount_all(main.iter().flat_map(|main| &main.volume_mounts).map(volumes::for_supervisor));
    let uses_git = template.input_artifacts().iter().any(|artifact| artifact.unknown.contains_key(Driver::Git.field()));
    if uses_git && loader.name == container::INIT {
        // For the copy of an SSH key, even where the root is read-only.
        loader.mount(Mount::new(volumes::TMP, "/tmp").sub_path(container::INIT));
    }
    let Some(main) = mains.iter_mut().find(|main| main.name == container::MAIN) else { return };
    for artifact in template.input_artifacts() {
        if is_supplied(artifact) && !template.is_on_volume(&artifact.path) {
            main.mount(Mount::new(INPUTS, &artifact.path).sub_path(&artifact.name));
        }
    }
}

/// Mounts the keys that the drivers read, and no others, in our containers.
pub(super) fn mount_secrets<'a>(template: &Template, users: impl Iterator<Item = &'a mut Container>, spec: &mut Spec) {
    let mut keys = BTreeMap::<String, BTreeSet<String>>::new();
    for location in template.artifact_holders().chain(&template.archive_location).filter_map(Location::of) {
        for (name, key) in location.secrets() {
            keys.entry(name).or_default().insert(key);
        }
    }
    let mut mounts = Vec::new();
    for (secret, keys) in keys {
        // Argo names the volume like the Secret, and patches rely on that. Not every Secret's name can be a volume's.
        let is_usable = secret.len() <= 63 && !secret.contains('.') && !spec.has_volume(&secret);
        let name = if is_usable { secret.clone() } else { format!("artifact-secret-{}", names::hash(&secret)) };
        let items: Vec<_> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
        spec.volumes.push(json!({"name": name, "secret": {"secretName": secret, "items": items}}));
        mounts.push(Mount::new(&name, &format!("{}/{secret}", path::SECRETS)).read_only());
    }
    for user in users {
        user.mount_all(mounts.iter().cloned());
    }
}
