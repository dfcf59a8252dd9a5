//! The pod's volumes: ours, the template's, and those of the workflow that a container refers to.

use argosy_core::config::KubeConfig;
use argosy_core::layout::path;
use argosy_core::{Object, location};
use serde_json::{Value, json};

use super::spec::{Container, Mount, Spec};
use super::{BuildError, Layout, LookedUp, Need, Plan, Staging, containers, invalid};

pub(super) const SHARED: &str = "var-run-argo";
pub(super) const TMP: &str = "tmp-dir-argo";
pub(super) const STAGING: &str = "argo-staging";
pub(super) const EXECUTOR: &str = "argoexec-bin";
pub(super) const TOKEN: &str = "exec-sa-token";
pub(super) const OFFLOAD: &str = "argo-env-config";

pub(super) fn empty(name: &str) -> Value {
    json!({"name": name, "emptyDir": {}})
}

pub(super) fn secret(name: &str, secret: &str) -> Value {
    json!({"name": name, "secret": {"secretName": secret}})
}

pub(super) fn kubeconfig(setting: &KubeConfig) -> &str {
    setting.volume_name.get().unwrap_or("kubeconfig")
}

/// The service account whose token our containers get in place of the pod's.
pub(super) fn executor_service_account(plan: &Plan) -> Option<&str> {
    let configs = [&plan.template.executor, &plan.workflow.spec.executor];
    configs.into_iter().flatten().find_map(|executor| executor.service_account_name.get())
}

/// Adds our volumes and the template's.
pub(super) fn add_own(plan: &Plan, looked_up: &LookedUp, layout: Layout, spec: &mut Spec) -> Result<(), BuildError> {
    let volumes = spec.volumes.edit();
    if let Some(setting) = &plan.workflow.settings.config.kube_config {
        volumes.push(secret(kubeconfig(setting), &setting.secret_name));
    }
    volumes.extend([empty(SHARED), empty(TMP)]);
    volumes.extend_from_slice(&plan.template.volumes);
    if layout.staging == Staging::ImageVolume {
        let mut image = json!({"reference": containers::executor_image(plan)});
        if let Some(policy) = containers::executor_pull_policy(plan) {
            image["pullPolicy"] = policy.into();
        }
        volumes.push(json!({"name": EXECUTOR, "image": image}));
    }
    if let Some(account) = executor_service_account(plan) {
        let need = || BuildError::Needs(Need::TokenSecret { service_account: account.to_owned() });
        volumes.push(secret(TOKEN, looked_up.token_secrets.get(account).ok_or_else(need)?));
    }
    Ok(())
}

/// Adds the workflow's volumes that the containers use.
pub(super) fn add_referenced(plan: &Plan, mains: &[Container], spec: &mut Spec) -> Result<(), BuildError> {
    let template = &plan.template;
    let mut add = |name: &str| match plan.volumes.iter().find(|volume| volume["name"] == name) {
        _ if spec.has_volume(name) => true,
        Some(volume) => {
            spec.volumes.push(volume.clone());
            true
        }
        None => false,
    };
    let declared = || template.container.iter().chain(&template.script);
    let companions = || template.init_containers.iter().chain(&template.sidecars);
    let shared =
        template.container_set.iter().flat_map(|set| &set.volume_mounts).filter_map(|mount| mount["name"].as_str());
    for name in shared.chain(declared().chain(companions()).flat_map(|fields| names_in(fields, "volumeMounts"))) {
        if !add(name) {
            return Err(invalid(format!("volume '{name}' not found in workflow spec")));
        }
    }
    // Argo does not look these up, so a patch may be what brings their volumes.
    let mounted = mains.iter().flat_map(|main| &main.volume_mounts).map(|mount| mount.name.as_str());
    let devices = mains.iter().map(|main| &main.rest).chain(companions());
    for name in mounted.chain(devices.flat_map(|fields| names_in(fields, "volumeDevices"))) {
        add(name);
    }
    Ok(())
}

fn names_in<'a>(container: &'a Object, list: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    container.get(list).and_then(Value::as_array).into_iter().flatten().filter_map(|item| item["name"].as_str())
}

/// A mount of the main container, where the supervisor looks for outputs on it.
pub(super) fn for_supervisor(mount: &Mount) -> Mount {
    let inner = location::clean(&format!("/{}", mount.mount_path));
    let mount_path = format!("{}{}", path::MAIN_VOLUMES, inner.trim_end_matches('/')).into();
    let mut mirrored = Mount { mount_path, ..mount.clone() };
    // The runtime must be able to make the mount point of a volume that is nested in this one.
    mirrored.rest.retain(|field, _| field != "readOnly" && field != "recursiveReadOnly");
    mirrored
}
