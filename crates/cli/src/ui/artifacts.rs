//! Hands an artifact to the browser, always as a download.

use std::fs::{self, File};
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use argosy_core::location::{Driver, Location};
use argosy_core::{Artifact, NodeStatus};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use tokio_util::io::ReaderStream;

use super::address::Address;
use super::runs::{Run, Source};
use super::{Site, pages};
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

pub(super) async fn download(site: &Site, here: &Address, run: &Run) -> Response {
    match fetch(site, here, run).await {
        Ok((name, length, file)) => {
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter), "_");
            let headers = [
                (CONTENT_TYPE, "application/octet-stream".to_owned()),
                (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
                (CONTENT_LENGTH, length.to_string()),
            ];
            (headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 16)))
                .into_response()
        }
        Err(error) => pages::frame::failure(site, here, "The artifact cannot be downloaded", &error),
    }
}

async fn fetch(site: &Site, here: &Address, run: &Run) -> Result<(String, u64, File)> {
    let subject = &run.found().subject;
    let node = subject.status.nodes.get(here.get("node")).context("the run no longer has this step")?;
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
    let (name, file) = match fs::symlink_metadata(&path).context("the store does not have it")?.is_file() {
        true => (name.into_owned(), File::open(&path)?),
        false => (format!("{name}.tgz"), pack(&path, &name)?),
    };
    Ok((name, file.metadata()?.len(), file))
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
    let mut file = archive.into_inner()?.finish()?;
    file.rewind()?;
    Ok(file)
}
