//! The first process of each of the user's containers: it waits for its turn, runs the command, saves what the
//! supervisor cannot reach, and records the exit code.

mod arguments;
mod artifacts;
mod capture;
mod child;
mod outputs;
mod signals;
pub(crate) mod steps;

use std::ffi::OsString;
use std::time::{Instant, SystemTime};

use argosy_core::layout::{container, env, path};
use argosy_core::{CommandEnd, Object, Template};
use argosy_inpod::environment::{self, VariableError};
use argosy_inpod::supervisor_status::{self, SupervisorStatus};
use argosy_inpod::trace::ContainerSpan;
use argosy_inpod::{ContainerFolder, FAILURE, FileError, Files};
use rustix::process::Signal;
use serde_json::Value;

use self::child::UserCommand;
use self::signals::Signals;

/// Tells the controller that the supervisor is at fault, and not the user's command.
const SUPERVISOR_FAILURE: u8 = 65;

/// Why the container does not end with its command's exit code. The words are Argo's.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("stopped by signal {}", .0.as_raw())]
    Stopped(Signal),
    #[error("supervisor reported pre-main failure: {0}")]
    SupervisorFailed(String),
    #[error("supervisor presumed dead: no status update within {}s", supervisor_status::SILENCE.as_secs())]
    SupervisorSilent,
    #[error("dependency {name:?} exited with non-zero code: {code}")]
    Dependency { name: String, code: u8 },
    #[error("failed to read template: {0}")]
    Template(FileError),
    #[error("failed to read container args: {0}")]
    Arguments(FileError),
    #[error("{0}")]
    RetryStrategy(String),
    #[error("failed to find name in PATH: exec: {name:?}: {reason}")]
    NotFound { name: String, reason: String },
    #[error("failed to start command: {0}")]
    Start(FileError),
    #[error("failed to save an output parameter: {0}")]
    Output(FileError),
    #[error("a worker's main container must have a process namespace of its own")]
    NotFirstProcess,
    #[error("failed to watch the command: {0}")]
    Watch(std::io::Error),
    #[error(transparent)]
    Artifact(#[from] argosy_artifacts::ArtifactError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Variable(#[from] VariableError),
}

/// Returns the container's exit code.
pub(crate) fn run(files: &Files, command: Vec<OsString>) -> u8 {
    files.share_with_all_users();
    let span = ContainerSpan::begin("runMainContainer");
    let code = run_and_record(files, command);
    span.end(&if code == 0 { Ok(()) } else { Err(format!("exit code {code}")) });
    code
}

fn run_and_record(files: &Files, command: Vec<OsString>) -> u8 {
    let mut emissary = match Emissary::new(files) {
        Ok(emissary) => emissary,
        Err(error) => return fail(files, &error),
    };
    let outcome = emissary.work(command);
    let code = outcome.as_ref().map_or_else(|error| fail(files, error), |code| *code);
    // A failure passes down a chain of dependencies with its first exit code.
    let recorded = if let Err(Error::Dependency { code, .. }) = outcome { code } else { code };
    match emissary.folder.write_exit_code(recorded) {
        Err(error) if code == 0 => fail(files, &error.into()),
        _ => code,
    }
}

fn fail(files: &Files, error: &Error) -> u8 {
    let code = match error {
        Error::Stopped(signal) => return child::exit_code_of(signal.as_raw()),
        Error::SupervisorFailed(_) | Error::SupervisorSilent => SUPERVISOR_FAILURE,
        _ => FAILURE,
    };
    tracing::error!("{error}");
    files.write_termination_message(&error.to_string());
    code
}

struct Emissary<'a> {
    files: &'a Files,
    name: String,
    folder: ContainerFolder,
    signals: Signals,
    _lock: std::fs::File,
}

impl<'a> Emissary<'a> {
    fn new(files: &'a Files) -> Result<Self, Error> {
        // Argo's controller does not set the variable in a container that a `podSpecPatch` adds.
        let name = environment::text(env::CONTAINER_NAME).unwrap_or_else(|| "unnamed".to_owned());
        let folder = ContainerFolder::open(files, &name)?;
        let signals = Signals::new(folder.clone()).map_err(Error::Watch)?;
        Ok(Self { files, name, _lock: folder.mark_started()?, folder, signals })
    }

    fn work(&mut self, command: Vec<OsString>) -> Result<u8, Error> {
        let command = arguments::complete(self.files, command).map_err(Error::Arguments)?;
        if environment::is_true(env::WAIT_FOR_READY) {
            self.await_supervisor()?;
        }
        let template = self.files.template().map_err(Error::Template)?;
        if self.name == container::MAIN && environment::is_true(env::WAIT_FOR_READY) {
            artifacts::link_inputs(self.files, &template)?;
        }
        self.await_dependencies(&template)?;
        self.pause("ARGO_DEBUG_PAUSE_BEFORE", "before")?;
        if !self.folder.begin_command() {
            return Err(Error::Stopped(Signal::TERM));
        }
        let code = self.run_with_retries(&template, &command);
        // Saving the outputs can take long, and a signal in that time has not cut the work short.
        self.folder.end_command(CommandEnd::Ended);
        self.pause("ARGO_DEBUG_PAUSE_AFTER", "after")?;
        let code = code?;
        if self.name == container::MAIN {
            outputs::save(self.files, &template).map_err(Error::Output)?;
            artifacts::pack_outputs(self.files, &template)?;
        }
        Ok(code)
    }

    fn await_supervisor(&mut self) -> Result<(), Error> {
        let began = SystemTime::now();
        self.signals.watch(&self.files.at(path::SHARED));
        self.signals.wait_for(None, || {
            match SupervisorStatus::read(self.files).unwrap_or((SupervisorStatus::Preparing, began)) {
                (SupervisorStatus::Ready, _) => Some(Ok(())),
                (SupervisorStatus::Failed(reason), _) => Some(Err(Error::SupervisorFailed(reason))),
                (SupervisorStatus::Preparing, heard) => heard
                    .elapsed()
                    .is_ok_and(|silence| silence > supervisor_status::SILENCE)
                    .then_some(Err(Error::SupervisorSilent)),
            }
        })?
    }

    fn await_dependencies(&mut self, template: &Template) -> Result<(), Error> {
        let own = self.find(template.container_set.iter().flat_map(|set| &set.containers));
        let dependencies = own.and_then(|own| own.get("dependencies")?.as_array());
        for name in dependencies.into_iter().flatten().filter_map(Value::as_str) {
            let dependency = self.watch_container(name)?;
            let code = self.signals.wait_for(None, || dependency.exit_code())?;
            if code != 0 {
                return Err(Error::Dependency { name: name.to_owned(), code });
            }
        }
        Ok(())
    }

    /// Waits, if the variable asks for it, until the user makes this file in the container's folder.
    fn pause(&mut self, variable: &str, release: &str) -> Result<(), Error> {
        if !environment::is_true(variable) || self.signals.is_stopping() {
            return Ok(());
        }
        let release = self.folder.path().join(release);
        tracing::info!("paused until {} exists", release.display());
        self.signals.wait_for(None, || release.exists().then_some(()))
    }

    fn run_with_retries(&mut self, template: &Template, command: &[OsString]) -> Result<u8, Error> {
        let (retries, delay) = argosy_work::container_retries(template).map_err(Error::RetryStrategy)?;
        let is_sidecar = self.find(&template.sidecars).is_some();
        let mains = template.main_containers().into_iter().filter(|_| is_sidecar);
        let serves = mains.map(|name| self.watch_container(name)).collect::<Result<_, _>>()?;
        let is_archived = template.archives_logs() && !is_sidecar;
        let captured = (is_archived || environment::is_true(env::INCLUDE_SCRIPT_OUTPUT)).then(|| self.folder.clone());
        let user_command = UserCommand { command, variables: Vec::new(), captured, serves };
        let mut code = user_command.run(&mut self.signals)?;
        for _ in 0..retries {
            if code == 0 || self.signals.is_stopping() {
                break;
            }
            tracing::info!(code, "retrying the command");
            let again = Instant::now().checked_add(delay);
            self.signals.wait_for(again, || again.filter(|again| Instant::now() >= *again))?;
            code = user_command.run(&mut self.signals)?;
        }
        Ok(code)
    }

    fn find<'t>(&self, containers: impl IntoIterator<Item = &'t Object>) -> Option<&'t Object> {
        containers.into_iter().find(|each| each.get("name").is_some_and(|name| *name == self.name))
    }

    fn watch_container(&mut self, name: &str) -> Result<ContainerFolder, Error> {
        let folder = ContainerFolder::open(self.files, name)?;
        self.signals.watch(folder.path());
        Ok(folder)
    }
}
