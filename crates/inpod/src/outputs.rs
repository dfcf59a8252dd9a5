//! Where an output's file is, for the emissary that saves it and the supervisor that collects it.

use std::path::PathBuf;

use argosy_core::Artifact;
use argosy_core::layout::path;

use crate::Files;

/// Where the emissary leaves its copy of that file.
pub fn saved_copy(files: &Files, source: &str) -> PathBuf {
    files.under(&format!("{}/outputs/parameters", path::SHARED), source)
}

/// Where an output artifact waits, in the form that it is stored in.
pub fn packed_artifact(files: &Files, artifact: &Artifact) -> PathBuf {
    files.under(&format!("{}/outputs/artifacts", path::SHARED), &artifact.name)
}

/// Where the `resource` command leaves its outputs, in a pod that has a supervisor to report them.
pub fn of_resource(files: &Files) -> PathBuf {
    files.at(path::SHARED).join("outputs/resource.json")
}
