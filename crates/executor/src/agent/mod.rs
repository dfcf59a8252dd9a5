//! The agent, which runs HTTP and plugin templates.
//!
//! [`runner`] runs one task and knows nothing of where it came from. [`task_set`] feeds it from one WorkflowTaskSet, and
//! [`results`] writes the answers there. This file owns the two commands of an agent's pod.

mod http;
mod plugin;
mod results;
mod runner;
mod task_set;
#[cfg(test)]
mod tests;

use std::fs::{self, Permissions};
use std::num::NonZeroU16;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use argosy_core::layout::{agent, env, path};
use argosy_inpod::environment::{self, VariableError};
use argosy_inpod::{FileError, Files, Flags, api};
use tokio::signal::unix::{SignalKind, signal};

use self::plugin::Plugins;
use self::runner::{Runner, Workflow};
use crate::rest::RestError;

const DEFAULT_WORKERS: u16 = 16;

#[derive(Clone, Copy, clap::Subcommand)]
pub(crate) enum Command {
    /// Write a token for each plugin
    Init,
    /// Run the tasks of the workflow's task set
    Main,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentError {
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
    #[error("cannot make a Kubernetes client: {0}")]
    Kubernetes(#[from] kube::Error),
    #[error("cannot make an HTTP client: {0}")]
    Http(#[from] reqwest::Error),
    #[error("cannot make a token: the system has no source of randomness")]
    Randomness,
    #[error(transparent)]
    Variable(#[from] VariableError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot watch the task set: {0}")]
    Watch(RestError),
    #[error("cannot write results to the task set: {0}")]
    Publish(RestError),
}

pub(crate) fn run(flags: &Flags, files: &Files, command: Command) -> Result<(), AgentError> {
    let names = list(agent::PLUGIN_NAMES)?;
    match command {
        Command::Init => names.iter().try_for_each(|name| write_token(files, name)),
        Command::Main => api::runtime()?.block_on(serve(flags, files, names)),
    }
}

async fn serve(flags: &Flags, files: &Files, plugin_names: Vec<String>) -> Result<(), AgentError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = api::client(flags, files).await?;
    let workflow = Workflow {
        name: environment::required(env::WORKFLOW_NAME)?,
        namespace: client.default_namespace().to_owned(),
        uid: environment::required(env::WORKFLOW_UID)?,
    };
    let mut plugins = Plugins::new()?;
    for (name, address) in plugin_names.into_iter().zip(list(agent::PLUGIN_ADDRESSES)?) {
        let file = token_folder(files, &name).join("token");
        plugins.add(name, &address, fs::read_to_string(&file).map_err(FileError::at("open", &file))?);
    }
    let workers = environment::parsed(agent::TASK_WORKERS, str::parse)?.map_or(DEFAULT_WORKERS, NonZeroU16::get);
    let http = http::Caller::new(client.clone(), &files.at(agent::CERTIFICATES))?;
    let runner = Arc::new(Runner::new(http, plugins, workers));
    let stopped = async {
        terminate.recv().await;
        runner.drain().await;
    };
    task_set::serve(&client, &runner, workflow, stopped).await
}

/// Argo's controller writes an empty list as `null`.
fn list(variable: &'static str) -> Result<Vec<String>, VariableError> {
    Ok(environment::parsed(variable, |json| serde_json::from_str::<Option<_>>(json))?.flatten().unwrap_or_default())
}

fn token_folder(files: &Files, plugin: &str) -> PathBuf {
    files.under(path::SHARED, plugin)
}

/// The plugin may run as any user. No other plugin mounts its folder.
fn write_token(files: &Files, plugin: &str) -> Result<(), AgentError> {
    let mut secret = [0; 16];
    #[allow(deprecated, reason = "the other provider needs a C toolchain and cmake")]
    let random = rustls::crypto::ring::default_provider().secure_random;
    random.fill(&mut secret).map_err(|_| AgentError::Randomness)?;
    let folder = token_folder(files, plugin);
    let file = folder.join("token");
    fs::create_dir_all(&folder)
        .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o755)))
        .and_then(|()| fs::write(&file, format!("{:032x}", u128::from_le_bytes(secret))))
        .and_then(|()| fs::set_permissions(&file, Permissions::from_mode(0o644)))
        .map_err(|error| FileError::at("write", &file)(error).into())
}
