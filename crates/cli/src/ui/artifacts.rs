//! Fetches an artifact for the browser to download.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use argosy_core::location::{Driver, Location};
use argosy_core::{Artifact, NodeStatus};
use axum::response::Response;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::address::Address;
use super::runs::{Run, Source};
use super::{Site, download};
use crate::logs::Archive;

/// Cloning a repository would use this machine's own logins.
pub(super) fn can_download(artifact: &Artifact) -> bool {
    artifact.deleted != Some(true) && Location::of(&artifact.unknown).is_some_and(|it| it.driver != Driver::Git)
}

pub(super) fn of_side<'a>(node: &'a NodeStatus, side: &str) -> &'a [Artifact] {
    match side {
        "inputs" => node.inputs.as_ref().map_or(&[], |inputs| &inputs.artifacts),
        _ => node.outputs.as_ref().map_or(&[], |outputs| &outputs.artifacts),
    }
}

pub(super) async fn download(site: &Site, here: &Address, run: &Run) -> Result<Response> {
    let subject = &run.found().subject;
    let node = run.node(here.get("node"))?;
    let artifact = of_side(node, here.get("side")).iter().find(|artifact| artifact.name == here.get("name"));
    let artifact = artifact.context("the step has no such artifact")?;
    ensure!(can_download(artifact), "it has been deleted, or is a git repository");
    let folder = tempfile::tempdir()?;
    let path = match &run.found().source {
        Source::Cluster(cluster) => {
            Archive::new(cluster, site.asking.log_store.as_deref()).load(subject, node, artifact, folder.path()).await?
        }
        Source::Folder(local) => local.load(subject.locate(node, artifact)?, artifact, folder.path()).await?,
    };
    let name = Path::new(artifact.path.as_str())
        .file_name()
        .map_or(artifact.name.as_str().into(), |name| name.to_string_lossy());
    // The open file outlives its folder.
    match fs::symlink_metadata(&path).context("the store does not have it")?.is_file() {
        true => download::of(&name, File::open(&path)?),
        false => download::of(&format!("{name}.tgz"), pack(&path, &name)?),
    }
}

/// A link in it stays a link, so that no file of this machine goes with it.
fn pack(path: &Path, name: &str) -> Result<File> {
    let mut archive = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, Compression::fast()));
    archive.follow_symlinks(false);
    if path.is_symlink() {
        archive.append_path_with_name(path, name)?
    } else {
        archive.append_dir_all(name, path)?
    }
    Ok(archive.into_inner()?.finish()?)
}
