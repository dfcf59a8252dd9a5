//! Collects the outputs of the main container: `result`, the parameters and the artifacts.

use std::io;
use std::path::Path;

use argosy_core::layout::{container, path};
use argosy_core::{List, Outputs, Parameter, Template};
use argosy_inpod::trace::Operation;
use argosy_inpod::{ContainerFolder, FileError, Files, outputs};
use argosy_work::outputs::{self as work, MAX_RESULT_BYTES};

use crate::{Error, artifacts};

/// Returns all that there is, and the first reason why something is missing.
pub(crate) fn collect(files: &Files, template: &Template, captures_result: bool) -> (Outputs, Option<Error>) {
    let mut outputs = match template.resource {
        Some(_) => of_resource(files).unwrap_or_default(),
        None => template.outputs.clone().unwrap_or_default(),
    };
    let mut failures = Vec::new();
    // As in Argo, the span is there whether or not anything refers to the result.
    let capture = Operation::begin("captureScriptResult");
    if captures_result && template.main_containers().contains(&container::MAIN) {
        outputs.result = result(files).map_err(|error| failures.push(error.into())).ok();
    }
    capture.end(&failures.first().map_or(Ok(()), Err));
    for parameter in outputs.parameters.iter_mut() {
        failures.extend(fill(files, template, parameter).err());
    }
    let saved = artifacts::save(files, template, &mut failures);
    outputs.artifacts = if saved.is_empty() { List::default() } else { saved.into() };
    (outputs, failures.into_iter().next())
}

/// There are none if the command has failed.
fn of_resource(files: &Files) -> Option<Outputs> {
    serde_json::from_slice(&read(files, &outputs::of_resource(files)).ok()?).ok()
}

fn result(files: &Files) -> Result<String, FileError> {
    let stdout = ContainerFolder::open(files, container::MAIN)?.stdout();
    confine(files, &stdout).map_err(FileError::at("open", &stdout))?;
    let tail = work::tail(&stdout, MAX_RESULT_BYTES as u64 + 1).map_err(FileError::at("read", &stdout))?;
    Ok(work::result(&tail))
}

fn fill(files: &Files, template: &Template, parameter: &mut Parameter) -> Result<(), Error> {
    let Some(source) = work::source(parameter) else { return Ok(()) };
    let copy = outputs::saved_copy(files, source);
    // The volume comes first, since other containers may have written to it after `main` had ended.
    let content = if template.is_on_volume(source) {
        read(files, &files.under(path::MAIN_VOLUMES, source)).or_else(|error| read(files, &copy).or(Err(error)))
    } else {
        read(files, &copy)
    };
    work::fill(parameter, content.map_err(Error::from))
}

fn read(files: &Files, path: &Path) -> Result<Vec<u8>, FileError> {
    let file = confine(files, path).and_then(|()| work::open(path)).map_err(FileError::at("open", path))?;
    work::read_parameter(file).map_err(FileError::at("read", path))
}

/// A link that the user's command has made resolves here in the supervisor's file system, which has its token.
pub(crate) fn confine(files: &Files, path: &Path) -> io::Result<()> {
    let target = path.canonicalize()?;
    let mut shared =
        [path::SHARED, path::MAIN_VOLUMES].into_iter().filter_map(|folder| files.at(folder).canonicalize().ok());
    if shared.any(|folder| target.starts_with(folder)) {
        Ok(())
    } else {
        Err(io::Error::other("a link leads out of the pod's volumes"))
    }
}
