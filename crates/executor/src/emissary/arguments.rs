//! Adds the arguments that were too large for the pod's spec.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use argosy_core::layout::{MAX_ARGUMENT_BYTES, env, path};
use argosy_inpod::{FileError, Files, environment};

/// One that is too large even for `exec` goes to a file, and the command gets `@<file>` in its place.
pub(super) fn complete(files: &Files, mut command: Vec<OsString>) -> Result<Vec<OsString>, FileError> {
    let Some(file) = environment::text(env::CONTAINER_ARGS_FILE).map(|file| files.at(&file)) else {
        return Ok(command);
    };
    let json = fs::read(&file).map_err(FileError::at("open", &file))?;
    let more: Vec<String> =
        serde_json::from_slice(&json).map_err(|error| FileError::at("decode", &file)(error.into()))?;
    command.extend(more.into_iter().map(OsString::from));

    let container = environment::text(env::CONTAINER_NAME).unwrap_or_default();
    for (index, argument) in command.iter_mut().skip(1).enumerate().filter(|(_, each)| each.len() >= MAX_ARGUMENT_BYTES)
    {
        let write = |folder: &str| {
            let file = files.at(folder).join(format!("argo_arg_{index}.txt"));
            Files::publish(&file, 0o644, argument.as_bytes()).map(|_| file)
        };
        // Argo's place is `/tmp`, which a read-only root does not offer.
        let file = write("/tmp").or_else(|_| write(&format!("{}/ctr/{container}", path::SHARED)))?;
        *argument = "@".into();
        argument.push(file);
    }
    Ok(command)
}
