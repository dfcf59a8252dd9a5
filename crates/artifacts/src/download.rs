//! An input between its download and its place.

use std::path::{Path, PathBuf};

use argosy_core::Artifact;
use argosy_core::location::{Driver, Location};
use tempfile::TempDir;

use crate::archive::{Archive, unpack};
use crate::error::{ArtifactError, Error, Result, blocking};
use crate::tree;

/// It lies in a folder beside its target, which goes when this is dropped.
#[must_use]
pub struct Download {
    staging: TempDir,
    artifact: Artifact,
    declared: Option<Archive>,
    is_by_plugin: bool,
    target: PathBuf,
}

impl Download {
    /// Makes a folder on the target's file system, from which a rename reaches it. The target may be a mount point.
    pub(crate) fn prepare(artifact: &Artifact, location: &Location, target: &Path) -> Result<Self> {
        let declared = Archive::declared(artifact)?;
        let parent = if target.is_dir() { target } else { target.parent().unwrap_or(target) };
        std::fs::create_dir_all(parent).map_err(Error::file("create", parent))?;
        let staging =
            tempfile::Builder::new().prefix(".argosy-").tempdir_in(parent).map_err(Error::file("write in", parent))?;
        let is_by_plugin = location.driver == Driver::Plugin && location.plugin() != Some(crate::FOLDER_STORE);
        // A plugin may run as another user.
        tree::set_mode(staging.path(), if is_by_plugin { 0o777 } else { 0o700 })?;
        Ok(Self { staging, artifact: artifact.clone(), declared, is_by_plugin, target: target.to_owned() })
    }

    /// Where the driver is to put it.
    pub(crate) fn path(&self) -> PathBuf {
        self.staging.path().join("download")
    }

    pub fn archive(&self) -> Archive {
        Archive::of_download(&self.path(), self.declared)
    }

    /// The input appears at its target only when it is whole.
    pub async fn extract(self) -> Result<(), ArtifactError> {
        let name = self.artifact.name.clone();
        blocking(|| self.put_in_place()).await.map_err(|cause| cause.of_artifact(&name, "load"))
    }

    fn put_in_place(self) -> Result<()> {
        let staged = unpack(&self.path(), self.archive(), &self.staging.path().join("extracted"))?;
        if self.is_by_plugin && self.artifact.mode.is_none() && staged.is_file() {
            // Argo opens a plugin's file to all. One that belongs to another user keeps its mode.
            let _ = tree::set_mode(&staged, 0o666);
        }
        tree::move_into_place(&staged, &self.target)?;
        drop(self.staging);
        match self.artifact.mode.map(i32::cast_unsigned) {
            Some(mode) if self.artifact.recurse_mode == Some(true) => tree::set_modes(&self.target, mode),
            Some(mode) => tree::set_mode(&self.target, mode),
            None => Ok(()),
        }
    }
}
