//! Turns a container of a pod into an engine's terms.

use anyhow::{Result, ensure};
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType, PortBinding};
use serde_json::Value;

use super::Image;
use crate::container::Recipe;

/// What a pod says of its network.
pub(crate) struct Network {
    pub hostname: String,
    /// The pod's other fields.
    pub pod: Value,
    /// The ports that probes use. They are published on 127.0.0.1, since on macOS, and without root, this machine has no
    /// route to a container.
    pub probed_ports: Vec<u16>,
}

pub(super) fn tcp(port: u16) -> String {
    format!("{port}/tcp")
}

pub(super) fn of_container(recipe: &Recipe, image: &Image) -> Result<ContainerCreateBody> {
    let mut words = match (&recipe.command[..], &recipe.args[..]) {
        ([], []) => [&image.entrypoint[..], &image.cmd].concat(),
        ([], args) => [&image.entrypoint[..], args].concat(),
        (command, args) => [command, args].concat(),
    };
    ensure!(
        !words.is_empty(),
        "container '{}' has no command, and neither has image \"{}\"",
        recipe.name,
        recipe.image
    );
    let context = &recipe.fields["securityContext"];
    let user = context["runAsUser"].as_i64().map(|user| match context["runAsGroup"].as_i64() {
        Some(group) => format!("{user}:{group}"),
        None => user.to_string(),
    });
    let bind = |mount: &crate::container::Mount| Mount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.to_string_lossy().into_owned()),
        target: Some(mount.target.clone()),
        read_only: Some(mount.is_read_only),
        ..Mount::default()
    };
    let host_config = HostConfig {
        // Under SELinux a container could read no folder of the user's, and relabelling those would change them.
        security_opt: (!recipe.mounts.is_empty()).then(|| vec!["label=disable".to_owned()]),
        mounts: Some(recipe.mounts.iter().map(bind).collect()),
        privileged: context["privileged"].as_bool(),
        cap_add: texts(&context["capabilities"]["add"]),
        cap_drop: texts(&context["capabilities"]["drop"]),
        // We keep the log ourselves.
        log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
        ..HostConfig::default()
    };
    Ok(ContainerCreateBody {
        image: Some(image.id.clone()),
        cmd: Some(words.split_off(1)),
        entrypoint: Some(words),
        env: Some(recipe.variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        working_dir: recipe.working_dir.clone(),
        user,
        tty: Some(recipe.is_shell && super::terminal::is_present()),
        open_stdin: Some(recipe.is_shell),
        stdin_once: Some(recipe.is_shell),
        attach_stdin: Some(recipe.is_shell),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    })
}

pub(super) fn of_sleeper(image: &Image) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.id.clone()),
        entrypoint: Some(vec!["sleep".to_owned()]),
        cmd: Some(vec![i32::MAX.to_string()]),
        // As a container's first process it ignores SIGTERM, for which Podman would wait before removing it.
        stop_signal: Some("SIGKILL".to_owned()),
        ..ContainerCreateBody::default()
    }
}

pub(super) fn connect(config: &mut ContainerCreateBody, network: &Network, owner: Option<&str>) {
    let host = config.host_config.get_or_insert_default();
    if network.pod["hostNetwork"] == true {
        host.network_mode = Some("host".to_owned());
        return;
    }
    if let Some(owner) = owner {
        host.network_mode = Some(format!("container:{owner}"));
        return;
    }
    // Without root, Podman's default is a network in which containers cannot reach each other.
    host.network_mode = Some("bridge".to_owned());
    let aliases = network.pod["hostAliases"].as_array().into_iter().flatten().flat_map(|alias| {
        let address = alias["ip"].as_str().unwrap_or_default();
        texts(&alias["hostnames"]).into_iter().flatten().map(move |name| format!("{name}:{address}"))
    });
    host.extra_hosts = Some(aliases.collect());
    let any_port = || Some(vec![PortBinding { host_ip: Some("127.0.0.1".to_owned()), host_port: None }]);
    host.port_bindings = Some(network.probed_ports.iter().map(|port| (tcp(*port), any_port())).collect());
    config.exposed_ports = Some(network.probed_ports.iter().copied().map(tcp).collect());
    config.hostname = Some(network.hostname.clone());
}

fn texts(list: &Value) -> Option<Vec<String>> {
    Some(list.as_array()?.iter().filter_map(|item| Some(item.as_str()?.to_owned())).collect())
}
