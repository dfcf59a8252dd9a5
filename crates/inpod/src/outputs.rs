//! Where an output's file is, for the emissary that saves it and the supervisor that collects it.

use std::path::{Path, PathBuf};

use argosy_core::layout::path;
use argosy_core::{Parameter, Template};

use crate::Files;

/// The most that a parameter's file may hold: the API server takes no larger request.
pub const MAX_PARAMETER_BYTES: u64 = 3 << 20;

/// The file in the main container that an output parameter comes from, if it comes from one.
pub fn source(parameter: &Parameter) -> Option<&str> {
    parameter.value_from.as_ref()?.path.get()
}

/// Where the emissary leaves its copy of that file.
pub fn saved_copy(files: &Files, source: &str) -> PathBuf {
    files.under(&format!("{}/outputs/parameters", path::SHARED), source)
}

/// Whether the file is on one of the template's volumes, which the supervisor mounts too.
pub fn is_on_volume(template: &Template, source: &str) -> bool {
    let own = template.container.iter().chain(&template.script).filter_map(|main| main.get("volumeMounts")?.as_array());
    let shared = template.container_set.iter().flat_map(|set| &set.volume_mounts);
    own.flatten()
        .chain(shared)
        .filter_map(|mount| mount["mountPath"].as_str())
        .any(|at| Path::new(source).starts_with(at))
}
