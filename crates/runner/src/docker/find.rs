//! Finds Docker or Podman as their own commands do.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use tokio::process::{Child, Command};

const ADVICE: &str =
    "Start one, or pass --host to run the steps' commands on this machine, where they touch your real files";
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
/// An engine answers a wait only when the container ends, and an upload when it is whole.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// A service that we have started ends by itself after this many idle seconds, should we be killed.
const SERVICE_IDLE_SECONDS: &str = "86400";

/// Podman's command needs no service, so there may be none but one that we start.
pub(super) struct Service {
    _process: Child,
    _folder: tempfile::TempDir,
}

/// An engine that the user has named is the only one that is tried.
pub(super) async fn connect() -> Result<(Docker, Option<Service>)> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| (name, value));
    let named = match (variable("DOCKER_HOST").or(variable("DOCKER_CONTEXT")), variable("CONTAINER_HOST")) {
        (Some(setting), _) => Some((setting, Docker::connect_with_defaults())),
        (None, Some(setting)) => Some((setting.clone(), Docker::connect_with_host(&setting.1))),
        (None, None) => None,
    };
    if let Some(((name, value), client)) = named {
        let refusal = |error| anyhow!("no container engine answers at {name}={value}: {error:#}\n{ADVICE}");
        return Ok((greet(client).await.map_err(refusal)?, None));
    }
    let without_docker = match greet(Docker::connect_with_defaults()).await {
        Ok(client) => return Ok((client, None)),
        Err(error) => error,
    };
    for socket in podman_sockets() {
        if let Ok(client) = greet(Docker::connect_with_host(&format!("unix://{}", socket.display()))).await {
            return Ok((client, None));
        }
    }
    let refusal =
        |error| anyhow!("no container engine answers. Docker: {without_docker:#}. Podman: {error:#}\n{ADVICE}");
    start_podman().await.map(|(client, service)| (client, Some(service))).map_err(refusal)
}

async fn greet(client: Result<Docker, bollard::errors::Error>) -> Result<Docker> {
    let greeting = client?.with_timeout(GREETING_TIMEOUT).negotiate_version().await;
    Ok(greeting.map_err(|error| anyhow!(argosy_net::root_cause(&error)))?.with_timeout(REQUEST_TIMEOUT))
}

/// This user's on Linux, and that of a Podman machine on macOS.
fn podman_sockets() -> [PathBuf; 2] {
    let user = rustix::process::geteuid();
    let usual = if user.is_root() { "/run".to_owned() } else { format!("/run/user/{}", user.as_raw()) };
    let runtime = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR").unwrap_or(usual.into()));
    [runtime.join("podman/podman.sock"), std::env::temp_dir().join("podman/podman-machine-default-api.sock")]
}

async fn start_podman() -> Result<(Docker, Service)> {
    let folder = tempfile::Builder::new().prefix("argosy-podman-").tempdir()?;
    let address = format!("unix://{}/socket", folder.path().display());
    let mut command = Command::new("podman");
    command.args(["system", "service", "--time", SERVICE_IDLE_SECONDS, &address]);
    // In a group of its own, it outlasts Ctrl-C, after which we still need it.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut process = command.spawn().context("cannot run podman")?;
    let serving = async {
        while process.try_wait()?.is_none() {
            if let Ok(client) = greet(Docker::connect_with_host(&address)).await {
                return Ok(client);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(anyhow!("`podman system service` fails"))
    };
    let client = tokio::time::timeout(GREETING_TIMEOUT, serving).await.context("its service does not start")??;
    Ok((client, Service { _process: process, _folder: folder }))
}
