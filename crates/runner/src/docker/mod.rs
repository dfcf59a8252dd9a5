//! Runs containers through Docker's API, which Podman serves too. Nothing of ours runs inside them.

mod config;
mod files;
mod find;
mod images;
mod terminal;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use argosy_pods::EXECUTOR_FAILED;
use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ContainerState, ContainerStateStatusEnum, ExecConfig};
use bollard::query_parameters::{
    AttachContainerOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::Sender;
use tokio_util::task::TaskTracker;

pub(crate) use self::config::Network;
pub(crate) use self::images::Image;
use crate::backend::News;
use crate::container::{Exit, Recipe, start_failure};
use crate::log::{Log, Stream};

/// Its value is the ID of the run.
const RUN_LABEL: &str = "argosy.io/run";
/// The exit code of a command that SIGKILL has ended.
const KILLED: i32 = 137;
/// How the inits of Docker and Podman begin to say that they cannot start the command.
const INIT_ERRORS: [&str; 2] = ["[FATAL tini (", "ERROR (catatonit:"];

pub(crate) struct Engine {
    client: Docker,
    run: String,
    images: images::Images,
    news: Sender<News>,
    /// Whether the engine has turned out to lack the small init that passes signals on to a command.
    lacks_init: AtomicBool,
    removals: TaskTracker,
    _service: Option<find::Service>,
}

/// It is removed when this is dropped.
pub(crate) struct Handle<'a> {
    engine: &'a Engine,
    id: String,
}

pub(crate) struct Container<'a> {
    handle: Handle<'a>,
    recipe: &'a Recipe,
    /// The container whose network it is in, which may be itself.
    network_owner: String,
    /// The first word of its command.
    program: String,
    working_dir: String,
    /// For the files on their way in and out.
    folder: PathBuf,
    attachment: Mutex<Option<AttachContainerResults>>,
}

impl Engine {
    pub(crate) async fn find(run: &str, news: Sender<News>) -> Result<Self> {
        let (client, service) = find::connect().await?;
        Ok(Self {
            client,
            run: run.to_owned(),
            images: images::Images::default(),
            news,
            lacks_init: AtomicBool::new(false),
            removals: TaskTracker::new(),
            _service: service,
        })
    }

    /// The container joins the network of `owner`, or else has one of its own.
    pub(crate) async fn create<'a>(
        &'a self,
        recipe: &'a Recipe,
        image: &Image,
        network: &Network,
        owner: Option<&str>,
        folder: PathBuf,
    ) -> Result<Container<'a>> {
        let mut config = config::of_container(recipe, image)?;
        config::connect(&mut config, network, owner);
        let working_dir = config.working_dir.clone().unwrap_or_else(|| image.working_dir.clone());
        let program = config.entrypoint.iter().flatten().cloned().collect();
        let handle = match self.create_with_init(config.clone()).await {
            // Podman has its init in a package of its own. Without one, a command may have to be killed to stop.
            Err(error) if reason(&error).contains("container-init") || reason(&error).contains("catatonit") => {
                self.lacks_init.store(true, Ordering::Relaxed);
                self.create_as_is(config).await
            }
            created => created,
        };
        let handle = handle.map_err(|error| anyhow!("cannot create container {}: {}", recipe.name, reason(&error)))?;
        let network_owner = owner.unwrap_or(&handle.id).to_owned();
        Ok(Container { handle, recipe, network_owner, program, working_dir, folder, attachment: Mutex::default() })
    }

    /// A container that only keeps a network alive for others, as a pod's sandbox does. It takes the `sleep` of one of
    /// their images, so there is none if that image lacks it.
    pub(crate) async fn hold_network(&self, image: &Image, network: &Network) -> Option<Handle<'_>> {
        let mut config = config::of_sleeper(image);
        config::connect(&mut config, network, None);
        let handle = self.create_as_is(config).await.ok()?;
        self.client.start_container(&handle.id, None).await.ok().map(|_| handle)
    }

    async fn create_with_init(&self, mut config: ContainerCreateBody) -> Result<Handle<'_>, Error> {
        config.host_config.get_or_insert_default().init = Some(!self.lacks_init.load(Ordering::Relaxed));
        self.create_as_is(config).await
    }

    async fn create_as_is(&self, config: ContainerCreateBody) -> Result<Handle<'_>, Error> {
        let labels = Some(HashMap::from([(RUN_LABEL.to_owned(), self.run.clone())]));
        let client = self.client.clone();
        // In a task of its own, so that a step which is stopped meanwhile cannot leave a container that comes too late
        // for the last sweep.
        let creation = async move { client.create_container(None, ContainerCreateBody { labels, ..config }).await };
        let created = self.removals.spawn(creation).await.map_err(std::io::Error::other)??;
        Ok(Handle { engine: self, id: created.id })
    }
}

/// Removes all containers of a run. Without an engine, it looks for one.
pub(crate) async fn remove_containers(engine: Option<&Engine>, run: &str) -> Result<()> {
    let (client, _service) = match engine {
        Some(engine) => {
            engine.removals.close();
            engine.removals.wait().await;
            (engine.client.clone(), None)
        }
        None => find::connect().await?,
    };
    let filters = Some(HashMap::from([("label".to_owned(), vec![format!("{RUN_LABEL}={run}")])]));
    let options = ListContainersOptions { all: true, filters, ..ListContainersOptions::default() };
    let ids = client.list_containers(Some(options)).await?.into_iter().filter_map(|container| container.id);
    let removals = futures::future::join_all(ids.map(|id| remove(client.clone(), id))).await;
    Ok(removals.into_iter().collect::<Result<(), _>>()?)
}

async fn remove(client: Docker, id: String) -> Result<(), Error> {
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    client
        .remove_container(&id, Some(options))
        .await
        .or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })
}

impl Handle<'_> {
    pub(crate) fn id(&self) -> &str {
        &self.id
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        self.engine.removals.spawn(remove(self.engine.client.clone(), std::mem::take(&mut self.id)));
    }
}

impl Container<'_> {
    pub(crate) fn id(&self) -> &str {
        &self.handle.id
    }

    fn client(&self) -> &Docker {
        &self.handle.engine.client
    }

    pub(crate) async fn start(&self) -> Result<()> {
        let stdin = self.recipe.is_shell;
        let options = AttachContainerOptions { stream: true, stdin, stdout: true, stderr: true, ..Default::default() };
        let explain = |error| anyhow!(reason(&error));
        let attachment = self.client().attach_container(self.id(), Some(options)).await.map_err(explain)?;
        self.client().start_container(self.id(), None).await.map_err(explain)?;
        *self.attachment.lock().unwrap_or_else(PoisonError::into_inner) = Some(attachment);
        Ok(())
    }

    pub(crate) async fn wait(&self, log: &mut Log) -> Result<Exit> {
        let attachment = self.attachment.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut attachment = attachment.context("the container has not been started")?;
        let lost = |error| anyhow!("lost the container engine: {}", reason(&error));
        if self.recipe.is_shell {
            terminal::join(self.client(), self.id(), &mut attachment).await?;
        }
        let mut init_error = None;
        let mut is_first = true;
        while let Some(chunk) = attachment.output.try_next().await.map_err(lost)? {
            let stream = if matches!(chunk, LogOutput::StdErr { .. }) { Stream::Errors } else { Stream::Output };
            let bytes = chunk.into_bytes();
            if std::mem::take(&mut is_first) && INIT_ERRORS.iter().any(|start| bytes.starts_with(start.as_bytes())) {
                init_error = Some(String::from_utf8_lossy(&bytes).into_owned());
            }
            log.write(stream, &bytes).await;
        }
        let state = self.last_state().await.map_err(lost)?;
        let mut exit =
            Exit { code: state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1), ..Exit::default() };
        if let Some(error) = init_error.filter(|_| exit.code != 0) {
            exit.code = EXECUTOR_FAILED;
            exit.message = start_failure(&self.program, error.rsplit(": ").next().unwrap_or_default().trim());
        } else if exit.code == KILLED {
            exit.is_out_of_memory = state.oom_killed == Some(true);
        }
        Ok(exit)
    }

    /// Podman's own `wait` looks only four times a second, which would double the time of a short step.
    async fn last_state(&self) -> Result<ContainerState, Error> {
        let began = Instant::now();
        loop {
            let state = self.client().inspect_container(self.id(), None).await?.state.unwrap_or_default();
            if state.running != Some(true) && state.status != Some(ContainerStateStatusEnum::STOPPING) {
                return Ok(state);
            }
            tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
        }
    }

    pub(crate) async fn stop(&self, is_forced: bool) {
        let signal = if is_forced { "SIGKILL" } else { "SIGTERM" }.to_owned();
        // It fails if the container has just ended.
        let _ = self.client().kill_container(self.id(), Some(KillContainerOptions { signal })).await;
    }

    pub(crate) async fn passes(&self, command: Vec<String>) -> Result<bool> {
        let config = ExecConfig { cmd: Some(command), attach_stdout: Some(true), ..ExecConfig::default() };
        let id = self.client().create_exec(self.id(), config).await?.id;
        if let StartExecResults::Attached { output, .. } = self.client().start_exec(&id, None).await? {
            output.count().await;
        }
        Ok(self.client().inspect_exec(&id).await?.exit_code == Some(0))
    }

    pub(crate) async fn address(&self, probed: Option<u16>) -> Result<(String, Option<u16>)> {
        let found = self.client().inspect_container(&self.network_owner, None).await?;
        let settings = found.network_settings.unwrap_or_default();
        let mut addresses = settings.networks.into_iter().flatten().filter_map(|(_, network)| network.ip_address);
        let published = || {
            let bindings = settings.ports?.remove(&config::tcp(probed?))??;
            bindings.into_iter().find_map(|binding| binding.host_port?.parse().ok())
        };
        // In the host's network, a container has no address of its own.
        let address = addresses.find(|address| !address.is_empty()).unwrap_or_else(|| "127.0.0.1".to_owned());
        Ok((address, published().or(probed)))
    }
}

fn is_missing(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// The engine's own words, where it gave any.
fn reason(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            message.clone()
        }
        other => argosy_net::root_cause(other),
    }
}
