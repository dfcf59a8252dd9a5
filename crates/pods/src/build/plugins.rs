//! The containers of artifact driver plugins. Each sees the files of the container that calls it, at the same paths.

use std::collections::BTreeSet;

use argosy_core::Object;
use argosy_core::layout::{container, env, path};
use argosy_core::location::{Driver, Location};
use serde_json::Value;

use super::spec::{Container, Mount, Spec};
use super::{BuildError, Layout, Plan, Staging, containers, invalid, volumes};

/// The plugin's entry in the `artifactDrivers` setting.
pub(super) fn driver<'a>(plan: &'a Plan, name: &str) -> Option<&'a Value> {
    plan.workflow.settings.config.artifact_drivers.iter().find(|driver| driver["name"] == name)
}

pub(super) fn image<'a>(plan: &'a Plan, name: &str) -> Result<&'a str, BuildError> {
    let image = driver(plan, name).and_then(|driver| driver["image"].as_str());
    image.ok_or_else(|| invalid(format!("artifact driver {name} not found")))
}

/// The folder of the plugin's socket. Its volume is named like the plugin's sidecar.
pub(super) fn socket_mount(name: &str) -> Mount {
    Mount::new(&format!("{}{name}", container::PLUGIN_SIDECAR_PREFIX), &format!("{}/{name}", path::PLUGINS))
}

/// Gives a plugin's location the setting's connect timeout, unless it has its own.
pub(super) fn add_timeout(plan: &Plan, holder: &mut Object) {
    const FIELD: &str = "connectionTimeoutSeconds";
    let Some(Value::Object(location)) = holder.get_mut(Driver::Plugin.field()) else { return };
    let setting = location.get("name").and_then(|name| driver(plan, name.as_str()?)?.get(FIELD));
    if let Some(seconds) = setting.filter(|_| location.get(FIELD).and_then(Value::as_i64).unwrap_or(0) == 0) {
        location.insert(FIELD.to_owned(), seconds.clone());
    }
}

/// Adds an init container for each plugin that `init` would need, and a sidecar for each other one.
pub(super) fn add(plan: &Plan, layout: Layout, spec: &mut Spec) -> Result<(), BuildError> {
    let (loading, mut serving) = names(plan, layout);
    for name in loading.union(&serving) {
        spec.volumes.push(volumes::empty(&socket_mount(name).name));
    }
    if layout.staging == Staging::ImageVolume {
        serving.extend(loading);
    } else {
        for (name, position) in loading.iter().zip(spec.init_containers.len().min(1)..) {
            let mut plugin = beside(plan, container::PLUGIN_INIT_PREFIX, name, spec.init_containers.first())?;
            // The sidecar must not find this one's socket.
            plugin.mount(socket_mount(name).sub_path(container::INIT));
            spec.init_containers.edit().insert(position, plugin);
        }
    }
    let mut sidecars = Vec::new();
    // The first container is the supervisor, or a data template's main container.
    let Some(caller) = spec.containers.first_mut().filter(|_| !serving.is_empty()) else { return Ok(()) };
    for name in &serving {
        let mut plugin = beside(plan, container::PLUGIN_SIDECAR_PREFIX, name, Some(caller))?;
        plugin.mount(socket_mount(name));
        caller.mount(socket_mount(name));
        sidecars.push(plugin);
    }
    let names: Vec<_> = sidecars.iter().map(|sidecar| sidecar.name.as_str()).collect();
    caller.add_variable(env::ARTIFACT_PLUGIN_NAMES, names.join(","));
    spec.containers.edit().extend(sidecars);
    Ok(())
}

/// The plugins that load the inputs, and those that are called after that.
fn names(plan: &Plan, layout: Layout) -> (BTreeSet<String>, BTreeSet<String>) {
    let template = &plan.template;
    let folder = template.archive_location.as_ref().and_then(Location::of);
    let completed = |holder: &Object| Location::of(holder)?.completed(folder.as_ref());
    let plugin = |location: Option<Location>| Some(location?.plugin()?.to_owned());
    let loading = template.input_artifacts().iter().filter_map(|artifact| plugin(completed(&artifact.unknown)));
    let outputs = template.output_artifacts().iter().map(|artifact| completed(&artifact.unknown).or(folder.clone()));
    let saving = outputs.chain([folder.clone().filter(|_| template.archives_logs())]).filter(|_| layout.supervised);
    (loading.collect(), saving.chain(template.data_source().map(completed)).filter_map(plugin).collect())
}

/// A container of the plugin's image, which has our containers' settings and the caller's files.
fn beside(plan: &Plan, prefix: &str, name: &str, caller: Option<&Container>) -> Result<Container, BuildError> {
    let image = image(plan, name)?;
    let own = containers::own_container(plan, &format!("{prefix}{name}"), &[])?;
    let mut plugin = Container { image: image.into(), command: Default::default(), ..own };
    let is_shared =
        |mount: &&Mount| mount.mount_path == path::INPUT_ARTIFACTS || mount.mount_path.starts_with(path::MAIN_VOLUMES);
    plugin.mount_all(caller.iter().flat_map(|caller| &caller.volume_mounts).filter(is_shared).cloned());
    Ok(plugin)
}
