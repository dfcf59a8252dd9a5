//! Puts in place what the other containers need before they begin.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use argosy_core::Template;
use argosy_core::layout::path;
use argosy_inpod::supervisor_status::{HEARTBEAT, SupervisorStatus};
use argosy_inpod::trace::Operation;
use argosy_inpod::{FileError, Files};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use crate::Error;
use crate::artifacts::{self, Inputs};

/// The exit code of a process that SIGTERM ended.
const TERMINATED: i32 = 143;
const OVERTAKING_CHECK: Duration = Duration::from_millis(100);

/// Does the work, unless SIGTERM comes first: then the process says its `before_exit` and exits. A container's first
/// process would ignore the signal, and go on loading inputs for the whole grace period.
pub(crate) fn unless_stopped<T>(
    work: impl FnOnce() -> Result<T, Error>,
    before_exit: impl FnOnce() + Send,
) -> Result<T, Error> {
    let mut signals = Signals::new([SIGTERM]).map_err(Error::Signals)?;
    let listening = signals.handle();
    thread::scope(|scope| {
        scope.spawn(move || {
            if signals.forever().next().is_some() {
                before_exit();
                std::process::exit(TERMINATED);
            }
        });
        let outcome = work();
        listening.close();
        outcome
    })
}

/// Copies a program, from beside this one, to the shared volume.
pub(crate) fn program(files: &Files, name: &str, target: &str) -> Result<(), Error> {
    let own = std::env::current_exe().map_err(FileError::at("find", Path::new(name)))?;
    let source = own.with_file_name(name);
    let program = File::open(&source).map_err(FileError::at("open", &source))?;
    Files::publish(&files.at(target), 0o555, program)?;
    Ok(())
}

/// Writes the template and its script, loads its artifacts, and returns the template.
pub(crate) fn inputs(files: &Files, which: Inputs) -> Result<Template, Error> {
    let template = files.template()?;
    Operation::begin("stageFiles").around(|| template_and_script(files, &template))?;
    artifacts::load(files, &template, which)?;
    Ok(template)
}

fn template_and_script(files: &Files, template: &Template) -> Result<(), Error> {
    Files::publish(&files.at(path::TEMPLATE), 0o444, files.template_json()?.as_slice())?;
    Ok(argosy_inpod::write_script(files, template)?)
}

/// Does `init`'s work in `wait`, and returns the template. The executor comes last, so that no command can begin
/// before all else is there. A container that the kubelet makes too early leaves a folder in the executor's place.
pub(crate) fn under_hook(files: &Files) -> Result<Template, Error> {
    let target = files.at(path::COPIED_EXECUTOR);
    if target.is_file() {
        // This container has been restarted.
        return Ok(files.template()?);
    }
    let leave_if_overtaken = || {
        if target.is_dir() {
            std::process::exit(crate::fail(files, &Error::Overtaken).into());
        }
    };
    let stage = || {
        let template = inputs(files, Inputs::All)?;
        // A file cannot be renamed onto a folder.
        program(files, "executor", path::COPIED_EXECUTOR).map(|()| template)
    };
    unless_stopped(|| meanwhile(OVERTAKING_CHECK, leave_if_overtaken, stage), || ())
        .map_err(|cause| if target.is_dir() { Error::Overtaken } else { Error::NotStaged(cause.into()) })
}

/// Does the work, and the chore at each interval until that is done.
fn meanwhile<T>(interval: Duration, chore: impl Fn() + Send, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                chore();
            }
        });
        work()
    })
}

/// Prepares an init-less pod, whose other containers have started and wait to hear how it went.
pub(crate) fn while_others_wait<T>(files: &Files, prepare: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let heartbeat = || {
        if let Err(error) = SupervisorStatus::Preparing.write(files) {
            tracing::warn!(%error, "cannot tell the other containers to go on waiting");
        }
    };
    let prepared = meanwhile(HEARTBEAT, heartbeat, prepare);
    let status =
        prepared.as_ref().map_or_else(|error| SupervisorStatus::Failed(error.to_string()), |_| SupervisorStatus::Ready);
    let told = status.write(files);
    let prepared = prepared?;
    told?;
    Ok(prepared)
}
