//! Does a template's work inside its pod. This file owns the command line, which is that of Argo's `argoexec`.
//!
//! The program is in every container, so nothing is set up before a command needs it: one that talks to the API server
//! starts its own runtime with [`argosy_inpod::api::runtime`].

mod agent;
mod emissary;
mod hook;
mod resource;
mod storage_plugin;
#[cfg(test)]
mod test_server;

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use argosy_core::layout::{command, env};
use argosy_inpod::{ContainerFolder, FAILURE, Files, Flags, environment};
use clap::Parser;
use rustix::process::{Pid, Signal};

/// Does a template's work inside its pod
#[derive(Parser)]
#[command(name = "executor", version)]
struct CommandLine {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a container's command, and tell the rest of the pod how it ended
    Emissary {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Return once `wait` has staged the pod, or after a few seconds
    #[command(name = command::AWAIT_STAGING)]
    AwaitStaging,
    /// Run a worker's steps, one after another
    Steps(emissary::steps::Options),
    /// Do a resource template's work
    Resource { action: String },
    /// Run HTTP and plugin templates
    #[command(subcommand)]
    Agent(agent::Command),
    /// Send a signal, by number, to a process
    Kill { signal: i32, pid: i32 },
    /// Run the supervisor's command of this name
    #[command(visible_aliases = ["init", "wait", "data", "artifact", "artifact-plugin-init", "worker"])]
    Supervisor {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run an artifact driver plugin for as long as the supervisor needs it
    ArtifactPluginSidecar {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let CommandLine { flags, command } = CommandLine::parse();
    flags.start_logging();
    let files = Files::from_environment();
    match command {
        Command::Emissary { command } => emissary::run(&files, command).into(),
        Command::AwaitStaging => hook::await_staging(&files),
        Command::Steps(options) => emissary::steps::run(&files, &options).into(),
        Command::Resource { action } => match resource::run(&flags, &files, &action) {
            Ok(code) => code.into(),
            Err(error) => conclude(&files, Err(error)),
        },
        Command::Agent(command) => conclude(&files, agent::run(&flags, &files, command)),
        Command::Kill { signal, pid } => conclude(&files, kill(&files, signal, pid)),
        Command::Supervisor { .. } => conclude(&files, become_supervisor()),
        Command::ArtifactPluginSidecar { command } => conclude(&files, storage_plugin::run(&files, &command)),
    }
}

/// Turns a command's error into the container's termination message and exit code.
fn conclude(files: &Files, outcome: Result<(), impl Display>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    tracing::error!("{error}");
    files.write_termination_message(&error.to_string());
    FAILURE.into()
}

fn kill(files: &Files, signal: i32, pid: i32) -> Result<(), String> {
    let known = Signal::from_named_raw(signal).ok_or_else(|| format!("{signal} is not a signal"))?;
    let process = Pid::from_raw(pid.max(0)).ok_or_else(|| format!("{pid} is not a process ID"))?;
    // The kernel drops a SIGKILL that a container's first process gets from inside, so the emissary is asked instead.
    if known == Signal::KILL
        && process.is_init()
        && let Some(name) = environment::text(env::CONTAINER_NAME)
    {
        let asked = ContainerFolder::open(files, &name).and_then(|folder| folder.send(known));
        return asked.map_err(|error| error.to_string());
    }
    rustix::process::kill_process(process, known).map_err(|error| format!("cannot signal process {pid}: {error}"))
}

/// Pods call both programs `argoexec`. This returns only if the supervisor cannot be started.
fn become_supervisor() -> Result<(), String> {
    let executor = std::env::current_exe().map_err(|error| format!("cannot find the supervisor: {error}"))?;
    let supervisor = executor.with_file_name("supervisor");
    let error = std::process::Command::new(&supervisor).args(std::env::args_os().skip(1)).exec();
    Err(format!("cannot start {}: {error}", supervisor.display()))
}
