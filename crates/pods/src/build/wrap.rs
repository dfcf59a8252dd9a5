//! Runs each of the user's containers under the executor's `emissary`.

use argosy_core::config::ImageCommand;
use argosy_core::layout::{command, container, env, path};
use argosy_core::{List, Object};
use serde_json::Value;

use super::spec::{Container, Mount, Spec};
use super::{BuildError, Layout, LookedUp, Need, Plan, Staging, containers, invalid, plugins, volumes};

pub(super) fn apply(plan: &Plan, looked_up: &LookedUp, layout: Layout, spec: &mut Spec) -> Result<(), BuildError> {
    for each in spec.init_containers.iter_mut() {
        wrap_plugin(plan, looked_up, layout, &spec.rest, each)?;
    }
    for (index, each) in spec.containers.iter_mut().enumerate() {
        if each.name != container::WAIT && each.name != container::SUPERVISOR {
            if !wrap_plugin(plan, looked_up, layout, &spec.rest, each)? {
                containers::complete_variables(plan, layout, each)?;
                complete_command(plan, looked_up, &spec.rest, each)?;
                prepend_executor(plan, layout, &["emissary"], each);
            }
            if layout.staging == Staging::ImageVolume && layout.supervised {
                each.add_variable(env::WAIT_FOR_READY, "true");
            }
            if layout.staging == Staging::ImageVolume {
                each.mount(Mount::new(volumes::EXECUTOR, path::IMAGE_VOLUME).read_only());
            }
        }
        connect(plan, index, spec.termination_grace_period_seconds, each);
    }
    Ok(())
}

/// Gives the pod's container at this index what our programs need in every container.
pub(super) fn connect(plan: &Plan, index: usize, grace_seconds: Option<i64>, target: &mut Container) {
    if target.image == containers::executor_image(plan) {
        target.mount(Mount::new(volumes::TMP, "/tmp").sub_path(&index.to_string()));
    }
    target.mount(Mount::new(volumes::SHARED, path::SHARED));
    if let Some(seconds) = grace_seconds {
        target.add_variable(env::GRACE_PERIOD_SECONDS, seconds.to_string());
    }
}

/// A plugin is its image's entrypoint, with the path of its socket for an argument.
///
/// Returns false, and changes nothing, if the container is not a plugin's.
fn wrap_plugin(
    plan: &Plan,
    looked_up: &LookedUp,
    layout: Layout,
    pod: &Object,
    target: &mut Container,
) -> Result<bool, BuildError> {
    let own_name = target.name.clone();
    let (name, words) = match own_name.strip_prefix(container::PLUGIN_INIT_PREFIX) {
        Some(name) => (Some(name), &["artifact-plugin-init", "--plugin-name", name][..]),
        None => (own_name.strip_prefix(container::PLUGIN_SIDECAR_PREFIX), &["artifact-plugin-sidecar"][..]),
    };
    let Some(name) = name.filter(|name| plugins::driver(plan, name).is_some()) else { return Ok(false) };
    let args = std::mem::take(&mut target.args);
    // An empty list keeps the image's `cmd` out.
    target.args.edit();
    complete_command(plan, looked_up, pod, target)?;
    target.args = args;
    prepend_executor(plan, layout, words, target);
    target.command.push(format!("{}/{name}/socket", path::PLUGINS));
    Ok(true)
}

fn prepend_executor(plan: &Plan, layout: Layout, words: &[&str], target: &mut Container) {
    let executor = match layout.staging {
        Staging::ImageVolume => path::MOUNTED_EXECUTOR,
        Staging::Hook | Staging::Init => path::COPIED_EXECUTOR,
        Staging::Needless => command::PROGRAM,
    };
    let prefix = [executor].into_iter().chain(words.iter().copied()).chain(containers::log_flags(plan)).chain(["--"]);
    target.command.edit().splice(..0, prefix.map(str::to_owned));
}

/// Spells out what the runtime would have taken from the image, had the emissary not taken the command's place.
pub(super) fn complete_command(
    plan: &Plan,
    looked_up: &LookedUp,
    pod: &Object,
    target: &mut Container,
) -> Result<(), BuildError> {
    if !target.command.is_empty() {
        return Ok(());
    }
    let Some(image) = target.image.get() else {
        return Err(invalid(format!("container '{}' has no image", target.name)));
    };
    let known = plan.workflow.settings.config.images.get(image).or_else(|| looked_up.image_commands.get(image));
    let ImageCommand { entrypoint, cmd, .. } = known.ok_or_else(|| BuildError::Needs(image_command(image, pod)))?;
    target.command = List::clone(entrypoint);
    if !target.args.is_present() {
        target.args = cmd.clone();
    }
    if target.command.is_empty() && target.args.is_empty() {
        return Err(invalid(format!("container '{}' has no command, and neither has image \"{image}\"", target.name)));
    }
    Ok(())
}

/// The registry is asked with the credentials that the kubelet will pull with.
fn image_command(image: &str, pod: &Object) -> Need {
    let secrets = pod.get("imagePullSecrets").and_then(Value::as_array).into_iter().flatten();
    Need::ImageCommand {
        image: image.to_owned(),
        service_account: pod.get("serviceAccountName").and_then(Value::as_str).unwrap_or("default").to_owned(),
        pull_secrets: secrets.filter_map(|secret| Some(secret["name"].as_str()?.to_owned())).collect(),
    }
}
