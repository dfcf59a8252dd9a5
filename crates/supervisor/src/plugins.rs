//! The supervisor's side of the containers that run artifact driver plugins.

use std::ffi::OsString;

use argosy_core::Template;
use argosy_core::layout::{container, env, path};
use argosy_inpod::{ContainerFolder, FAILURE, FileError, Files, environment};

use crate::artifacts::{Inputs, Transfers};
use crate::{Error, stage};

/// Does the work, and then lets the plugins' sidecars end. They also end if this process is killed.
pub(crate) fn using(files: &Files, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    if environment::text(env::ARTIFACT_PLUGIN_NAMES).is_none() {
        return work();
    }
    let folder = ContainerFolder::open(files, container::SUPERVISOR)?;
    let _lock = folder.mark_started()?;
    let outcome = work();
    let told = folder.write_exit_code(if outcome.is_ok() { 0 } else { FAILURE });
    outcome.and(told.map_err(Error::from))
}

/// Leaves this program beside the executor, if a plugin's init container will need it to load inputs.
pub(crate) fn prepare(files: &Files, template: &Template) -> Result<(), Error> {
    if template.input_artifacts().is_empty() {
        return Ok(());
    }
    let storage = Transfers::new(files, template)?.storage;
    if template.input_artifacts().iter().any(|artifact| storage.plugin_of(artifact).is_some()) {
        stage::program(files, "supervisor", &format!("{}/supervisor", path::SHARED))?;
    }
    Ok(())
}

/// Runs in the plugin's own image, as an init container.
pub(crate) fn load_inputs(files: &Files, name: &str, command: &[OsString]) -> Result<(), Error> {
    let template = files.template()?;
    let transfers = Transfers::new(files, &template)?;
    let sockets = files.under(path::PLUGINS, name);
    std::fs::create_dir_all(&sockets).map_err(FileError::at("mkdir", &sockets))?;
    let failure = |what| Error::Plugin { name: name.to_owned(), what };
    transfers.runtime.block_on(async {
        let mut plugin = tokio::process::Command::new(command.first().cloned().unwrap_or_default());
        let plugin = plugin.args(command.iter().skip(1)).kill_on_drop(true).spawn();
        let mut plugin = plugin.map_err(|cause| failure(format!("cannot start: {cause}")))?;
        tokio::select! {
            outcome = transfers.load(Inputs::OfPlugin(name)) => outcome,
            Ok(status) = plugin.wait() => Err(failure(format!("ended before its inputs were loaded ({status})"))),
        }
    })
}
