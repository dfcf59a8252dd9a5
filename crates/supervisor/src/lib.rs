//! Does what surrounds a template's work: [`stage`]s its inputs, [`monitor`]s its main containers, collects its
//! [`outputs`] and [`report`]s them. This file owns the command line, and the order of those steps.

mod artifact_gc;
mod artifacts;
mod data;
mod monitor;
mod outputs;
mod plugins;
mod progress;
mod report;
mod stage;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

use argosy_core::layout::{NOT_STAGED, env, path};
use argosy_core::{CommandEnd, Template};
use argosy_inpod::environment::{self, VariableError};
use argosy_inpod::trace::{ContainerSpan, Operation};
use argosy_inpod::{Ending, FAILURE, FileError, Files, Flags, Report, ReportError};
use clap::Parser;
use jiff::Timestamp;

use crate::artifacts::Inputs;
use crate::monitor::Monitor;
use crate::report::Connection;

const INIT_SPAN: &str = "runInitContainer";

/// Prepares a workflow pod, and reports its outputs
#[derive(Parser)]
#[command(name = "supervisor", version)]
struct CommandLine {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put the executor, the template and the inputs in place
    Init,
    /// Wait for the main containers, and report their outputs
    Wait {
        /// First do what `init` does, while a hook holds back the other containers
        #[arg(long)]
        stage: bool,
    },
    /// Do both, in a pod that has no init container
    Supervisor,
    /// Take steps from controllers, and do both for each
    Worker(worker::Options),
    /// Do a data template's work
    Data,
    /// Delete the artifacts of finished workflows
    #[command(subcommand)]
    Artifact(artifact_gc::Command),
    /// Run an artifact driver plugin, and load the inputs that it stores
    ArtifactPluginInit {
        #[arg(long)]
        plugin_name: String,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

impl Command {
    fn begin_trace(&self) -> ContainerSpan {
        match self {
            Self::Init | Self::ArtifactPluginInit { .. } => ContainerSpan::begin(INIT_SPAN),
            Self::Wait { .. } => ContainerSpan::begin("runWaitContainer"),
            Self::Supervisor => ContainerSpan::begin("runSupervisorContainer"),
            Self::Data | Self::Worker(_) => ContainerSpan::join(),
            Self::Artifact(_) => ContainerSpan::begin("deleteArtifacts"),
        }
    }
}

/// Why the container fails. The text becomes its termination message, and so the node's.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Artifact(#[from] argosy_artifacts::ArtifactError),
    #[error(transparent)]
    ArtifactGc(#[from] artifact_gc::TaskError),
    #[error(transparent)]
    Data(#[from] argosy_work::data::DataError),
    #[error("artifact plugin {name} {what}")]
    Plugin { name: String, what: String },
    #[error(transparent)]
    NotStaged(Box<Error>),
    #[error("the pod's other containers were made before its inputs were in place")]
    Overtaken,
    #[error("cannot start the runtime: {0}")]
    Runtime(std::io::Error),
    #[error(transparent)]
    ParameterTooLarge(#[from] argosy_work::outputs::TooLarge),
    #[error("cannot connect to the API server: {0}")]
    Connect(String),
    #[error("a worker's socket has failed: {0}")]
    Worker(std::io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Variable(#[from] VariableError),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let CommandLine { flags, command } = CommandLine::parse();
    flags.start_logging();
    // This line and the error's begin as argoexec's do, since log searches and alerts match on those.
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "Starting Workflow Executor");
    let files = Files::from_environment();
    files.share_with_all_users();
    let span = command.begin_trace();
    let outcome = match command {
        Command::Init => stage::unless_stopped(|| init(&files), || ()),
        Command::Wait { stage } => plugins::using(&files, || wait(&flags, &files, stage)),
        Command::Supervisor => plugins::using(&files, || supervisor(&flags, &files)),
        Command::Worker(options) => worker::run(&flags, &files, &options),
        Command::Data => plugins::using(&files, || data::run(&flags, &files)),
        Command::Artifact(command) => plugins::using(&files, || artifact_gc::run(&flags, &files, command)),
        Command::ArtifactPluginInit { plugin_name, command } => plugins::load_inputs(&files, &plugin_name, &command),
    };
    span.end(&outcome);
    outcome.map_or_else(|error| fail(&files, &error).into(), |()| ExitCode::SUCCESS)
}

/// Says why the container fails, and returns its exit code.
fn fail(files: &Files, error: &Error) -> u8 {
    tracing::error!("Error: {error}");
    files.write_termination_message(&error.to_string());
    if matches!(error, Error::NotStaged(_) | Error::Overtaken) { NOT_STAGED } else { FAILURE }
}

fn init(files: &Files) -> Result<(), Error> {
    stage::program(files, "executor", path::COPIED_EXECUTOR)?;
    let template = stage::inputs(files, Inputs::WithoutPlugins)?;
    plugins::prepare(files, &template)
}

fn wait(flags: &Flags, files: &Files, stages: bool) -> Result<(), Error> {
    let monitor = Monitor::new()?;
    let template =
        if stages { ContainerSpan::in_place_of(INIT_SPAN, || stage::under_hook(files))? } else { files.template()? };
    monitor_and_report(files, &template, monitor, &Connection::new(flags, files)?)
}

fn supervisor(flags: &Flags, files: &Files) -> Result<(), Error> {
    let (template, monitor, connection) = stage::while_others_wait(files, || {
        let (monitor, connection) = (Monitor::new()?, Connection::new(flags, files)?);
        let template = stage::unless_stopped(|| stage::inputs(files, Inputs::All), || report_not_begun(&connection))?;
        Ok((template, monitor, connection))
    })?;
    monitor_and_report(files, &template, monitor, &connection)
}

/// In an init-less pod the containers show as running while they wait, so the controller needs this report to know that
/// no command began.
fn report_not_begun(connection: &Connection) {
    let now = Timestamp::now();
    let ending = Ending { exit_code: None, command: CommandEnd::NotBegun, started_at: now, finished_at: now };
    connection.send_best_effort(&Report { ending: Some(ending), ..Report::default() });
}

/// Follows the main containers to their end, and writes the complete result even if some outputs are missing.
fn monitor_and_report(
    files: &Files,
    template: &Template,
    mut monitor: Monitor,
    connection: &Connection,
) -> Result<(), Error> {
    let mut progress = progress::Progress::new(files)?;
    let ending = Operation::begin("waitWorkload").around(|| monitor.run(files, template, &mut progress, connection))?;
    tracing::info!(exit_code = ending.exit_code, command = ending.command.as_str(), "the main containers have ended");
    if ending.command == CommandEnd::NotBegun {
        return connection.complete(Report { ending: Some(ending), ..Report::default() });
    }
    let (outputs, failure) = outputs::collect(files, template, environment::is_true(env::INCLUDE_SCRIPT_OUTPUT));
    // Outputs that are missing because the command has failed are not the cause of the node's failure.
    let cause = failure.as_ref().filter(|_| ending.exit_code.is_none_or(|code| code == 0));
    connection.complete(Report {
        outputs: Some(outputs),
        progress: progress.latest(),
        error: cause.map(Error::to_string),
        ending: Some(ending),
        obstacle: None,
    })?;
    failure.map_or(Ok(()), Err)
}
