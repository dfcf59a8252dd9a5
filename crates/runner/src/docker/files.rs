//! Puts files into a container before it starts, and takes them out when it has ended.

use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use argosy_core::location;
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::{Container, is_missing, reason};

/// As many as Linux follows in a row.
const MAX_LINKS: usize = 40;
const CHUNK: usize = 256 << 10;

impl Container<'_> {
    fn absolute(&self, path: &str) -> String {
        location::join(
            "/",
            &if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", self.working_dir) },
        )
    }

    pub(crate) fn place_of(&self, path: &str) -> PathBuf {
        self.folder.join("in").join(self.absolute(path).trim_start_matches('/'))
    }

    /// The archive has no entry for the folders above an input, so that those of the image keep their modes.
    pub(crate) async fn deliver(&self) -> Result<()> {
        let inputs = self.recipe.inputs.iter().map(|path| (self.place_of(path), self.absolute(path)));
        let inputs: Vec<_> = inputs.filter(|(place, _)| place.symlink_metadata().is_ok()).collect();
        if inputs.is_empty() {
            return Ok(());
        }
        let mut archive = tar::Builder::new(tempfile::tempfile_in(&self.folder)?);
        let pack = move || {
            for (place, path) in inputs {
                append(&mut archive, &place, Path::new(path.trim_start_matches('/')))?;
            }
            let mut file = archive.into_inner()?;
            file.rewind().map(|()| file)
        };
        let file = tokio::fs::File::from_std(spawn_blocking(pack).await?.context("cannot pack the inputs")?);
        let options = UploadToContainerOptions { path: "/".to_owned(), ..UploadToContainerOptions::default() };
        let body = bollard::body_try_stream(ReaderStream::with_capacity(file, CHUNK));
        let sent = self.client().upload_to_container(self.id(), Some(options), body).await;
        sent.map_err(|error| anyhow!("cannot give container {} its inputs: {}", self.recipe.name, reason(&error)))
    }

    /// A link is followed in the container, never here, where it could lead to the user's own files.
    pub(crate) async fn fetch(&self, path: &str) -> Result<Option<(PathBuf, PathBuf)>> {
        let wanted = self.absolute(path);
        let mut path = wanted.clone();
        fs::create_dir_all(&self.folder)?;
        for _ in 0..MAX_LINKS {
            let Some(archive) = self.download(&path).await? else { return Ok(None) };
            let folder = tempfile::tempdir_in(&self.folder)?.keep();
            let target = folder.join("entry");
            let unpacked = spawn_blocking(move || tar::Archive::new(archive).unpack(&target).map(|()| target)).await?;
            let unpacked = unpacked.with_context(|| format!("cannot unpack {path}"))?;
            let entry =
                fs::read_dir(unpacked)?.next().with_context(|| format!("{path} is of no use as an output"))??;
            if let Ok(link) = fs::read_link(entry.path()) {
                let parent = Path::new(&path).parent().unwrap_or(Path::new("/"));
                path = location::clean(&parent.join(link).to_string_lossy());
                continue;
            }
            let root = folder.join("root");
            let place = root.join(wanted.trim_start_matches('/'));
            fs::create_dir_all(place.parent().unwrap_or(&root))?;
            fs::rename(entry.path(), &place)?;
            return Ok(Some((place, root)));
        }
        bail!("{wanted}: too many levels of symbolic links")
    }

    async fn download(&self, path: &str) -> Result<Option<File>> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let mut chunks = self.client().download_from_container(self.id(), Some(options));
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&self.folder)?);
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Ok(chunk) => file.write_all(&chunk).await?,
                Err(error) if is_missing(&error) => return Ok(None),
                Err(error) => bail!("cannot take {path} from the container: {}", reason(&error)),
            }
        }
        file.flush().await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(Some(file))
    }
}

/// As in a pod, the files belong to root, and keep their modes.
fn append(archive: &mut tar::Builder<File>, place: &Path, name: &Path) -> std::io::Result<()> {
    let metadata = place.symlink_metadata()?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&metadata);
    header.set_uid(0);
    header.set_gid(0);
    if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(place)?)
    } else if metadata.is_dir() {
        archive.append_data(&mut header, name, std::io::empty())?;
        for entry in fs::read_dir(place)? {
            let entry = entry?;
            append(archive, &entry.path(), &name.join(entry.file_name()))?;
        }
        Ok(())
    } else {
        archive.append_data(&mut header, name, File::open(place)?)
    }
}
