//! Copies the files of the template's outputs to the shared volume, before the container's file system is gone.

use std::fs::File;
use std::path::Path;

use argosy_core::Template;
use argosy_inpod::{FileError, Files, outputs};
use argosy_work::outputs::{read_parameter, source};

/// Files on volumes are copied too, since the supervisor's user may not be allowed to read them there.
pub(super) fn save(files: &Files, template: &Template) -> Result<(), FileError> {
    for source in template.output_parameters().iter().filter_map(source) {
        match save_parameter(files, source) {
            // The supervisor decides: there may be a default, or it may find the file on the volume.
            Err(error) if error.is_not_found() || template.is_on_volume(source) => tracing::debug!(%error),
            outcome => outcome?,
        }
    }
    Ok(())
}

fn save_parameter(files: &Files, source: &str) -> Result<(), FileError> {
    let path = if source.starts_with('/') { &files.at(source) } else { Path::new(source) };
    let file = File::open(path).map_err(FileError::at("open", path))?;
    let content = read_parameter(file).map_err(FileError::at("read", path))?;
    Files::publish(&outputs::saved_copy(files, source), 0o644, content.as_slice()).map(drop)
}
