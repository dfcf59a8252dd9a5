//! One of a step's containers: what it is to run, and how it is driven, on an engine or as a process.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use crate::log::Log;
use crate::{docker, host};

/// A container with its variables put in and its volumes found.
#[derive(Default, serde::Serialize)]
pub(crate) struct Recipe {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// The names of those whose values are from Secrets.
    pub secret_variables: Vec<String>,
    pub working_dir: Option<String>,
    pub mounts: Vec<Mount>,
    /// The container's other fields, with the pod's `securityContext` beneath its own.
    pub fields: Value,
    /// The paths at which it is given files before it starts.
    pub inputs: Vec<String>,
    /// The paths that are read when it has ended.
    pub outputs: Vec<String>,
    /// The text of a script, for the paths that it names.
    pub script: Option<String>,
    pub is_shell: bool,
}

#[derive(serde::Serialize)]
pub(crate) struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub is_read_only: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Exit {
    pub code: i32,
    pub is_out_of_memory: bool,
    pub message: String,
}

/// In the emissary's words, which retry expressions may match.
pub(crate) fn start_failure(program: &str, reason: &str) -> String {
    match reason.starts_with("No such file") {
        true => format!("failed to find name in PATH: exec: {program:?}: executable file not found in $PATH"),
        false => format!("failed to start command: {program}: {reason}"),
    }
}

pub(crate) enum Container<'a> {
    OnEngine(docker::Container<'a>),
    OnHost(host::Process<'a>),
}

impl Recipe {
    /// The innermost mount that holds the path, and the rest of the path.
    pub(crate) fn mount_of<'a>(&self, path: &'a str) -> Option<(&Mount, &'a Path)> {
        let holders =
            self.mounts.iter().filter_map(|mount| Some((mount, Path::new(path).strip_prefix(&mount.target).ok()?)));
        holders.max_by_key(|(mount, _)| mount.target.len())
    }

    /// All the user's text in which a path can be named.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        let values =
            self.variables.iter().filter(|(name, _)| !self.secret_variables.contains(name)).map(|(_, value)| value);
        self.command.iter().chain(&self.args).chain(values).chain(&self.working_dir).chain(&self.script)
    }
}

impl Container<'_> {
    /// Where on this machine to put an input, for [`Self::deliver`].
    pub(crate) fn place_of(&self, path: &str) -> PathBuf {
        match self {
            Self::OnEngine(container) => container.place_of(path),
            Self::OnHost(process) => process.paths.place_of(path),
        }
    }

    /// The text as the container's command must read it.
    pub(crate) fn adapt(&self, text: &str) -> String {
        match self {
            Self::OnEngine(_) => text.to_owned(),
            Self::OnHost(process) => process.paths.redirect(text),
        }
    }

    /// For the reverse, in what the command has written.
    pub(crate) fn disguises(&self) -> host::Disguises {
        match self {
            Self::OnEngine(_) => host::Disguises::default(),
            Self::OnHost(process) => process.paths.disguises(),
        }
    }

    /// Gives the container its inputs.
    pub(crate) async fn deliver(&self) -> Result<()> {
        match self {
            Self::OnEngine(container) => container.deliver().await,
            Self::OnHost(process) => {
                process.paths.note_delivery();
                Ok(())
            }
        }
    }

    /// It can be started again once it has ended.
    pub(crate) async fn start(&self) -> Result<()> {
        match self {
            Self::OnEngine(container) => container.start().await,
            Self::OnHost(process) => process.start(),
        }
    }

    /// Copies its output to the log until it ends.
    pub(crate) async fn wait(&self, log: &mut Log) -> Result<Exit> {
        match self {
            Self::OnEngine(container) => container.wait(log).await,
            Self::OnHost(process) => process.wait(log).await,
        }
    }

    /// Sends SIGTERM, or SIGKILL if it `is_forced`.
    pub(crate) async fn stop(&self, is_forced: bool) {
        match self {
            Self::OnEngine(container) => container.stop(is_forced).await,
            Self::OnHost(process) => process.stop(is_forced),
        }
    }

    /// Whether this command succeeds beside the container's own.
    pub(crate) async fn passes(&self, command: Vec<String>) -> bool {
        match self {
            Self::OnEngine(container) => container.passes(command).await.unwrap_or(false),
            Self::OnHost(process) => process.passes(&command).await.unwrap_or(false),
        }
    }

    /// The address at which other steps reach it, and the port of 127.0.0.1 at which we reach the one that is probed.
    pub(crate) async fn address(&self, probed: Option<u16>) -> Result<(String, Option<u16>)> {
        match self {
            Self::OnEngine(container) => container.address(probed).await,
            Self::OnHost(_) => Ok(("127.0.0.1".to_owned(), probed)),
        }
    }

    /// Where on this machine an output is, if the container has left one, and the folder that stands for its `/`.
    pub(crate) async fn fetch(&self, path: &str) -> Result<Option<(PathBuf, PathBuf)>> {
        match self {
            Self::OnEngine(container) => container.fetch(path).await,
            Self::OnHost(process) => Ok(process.paths.find(path).map(|found| (found, "/".into()))),
        }
    }
}
