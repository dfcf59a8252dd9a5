//! Saves a folder as one object for each file. A store has no links, so a link stands for what it leads to.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};

use super::{Bucket, is_folder_marker};
use crate::error::{Error, Result, blocking};
use crate::tree::{self, Entry, MainFiles};

/// What goes at one key.
struct Object {
    /// Its path in the folder. An empty folder's ends in a slash.
    name: String,
    /// Where the content is, if a link leads to it.
    behind_link: Option<PathBuf>,
}

impl Bucket<'_> {
    /// After a failure, what has been written stays. It may have replaced older objects, which deleting it would lose.
    pub(super) async fn upload_folder(&self, source: &Path) -> Result<()> {
        for key in self.object_keys() {
            // An error is ignored, because the account may be allowed only to write.
            if self.head(key).await.is_ok_and(|headers| !is_folder_marker(key, &headers)) {
                let bucket = &self.name;
                return Err(Error::Failed(format!("the file {bucket}/{key} would be loaded in place of this folder")));
            }
        }
        let root = source.to_owned();
        let main_files = self.environment.main_files.clone();
        let prefix = self.folder();
        // Argo fails on a broken link only on GCS. In the other stores it leaves out every link.
        let needs_every_link = self.is_gcs();
        let objects = blocking(move || Listing::of(&root, &main_files, needs_every_link)).await?;
        let has_failed = AtomicBool::new(false);
        let upload = |Object { name, behind_link }| {
            let (key, path) = (format!("{prefix}{name}"), behind_link.unwrap_or_else(|| source.join(name)));
            async move { if key.ends_with('/') { self.mark_folder(&key).await } else { self.upload(&key, &path).await } }
        };
        // Uploads that are under way run to their end, so that none leaves its parts behind.
        let uploads = objects.into_iter().take_while(|_| !has_failed.load(Ordering::Relaxed)).map(upload);
        let mut outcomes = stream::iter(uploads).buffer_unordered(self.objects_at_once());
        let mut outcome = Ok(());
        while let Some(next) = outcomes.next().await {
            has_failed.fetch_or(next.is_err(), Ordering::Relaxed);
            outcome = outcome.and(next);
        }
        outcome
    }
}

struct Listing<'a> {
    root: PathBuf,
    main_files: &'a MainFiles,
    needs_every_link: bool,
    objects: Vec<Object>,
}

impl<'a> Listing<'a> {
    fn of(root: &Path, main_files: &'a MainFiles, needs_every_link: bool) -> Result<Vec<Object>> {
        let root = root.canonicalize().map_err(Error::file("read", root))?;
        let mut listing = Self { root: root.clone(), main_files, needs_every_link, objects: Vec::new() };
        tree::walk(&root, |entry| listing.add(entry, None))?;
        Ok(listing.objects)
    }

    /// `through` is the link to a folder that the entry was reached by. A second one is not followed, so that links
    /// cannot multiply.
    fn add(&mut self, entry: &Entry, through: Option<&Path>) -> Result<()> {
        let relative: PathBuf =
            through.into_iter().flat_map(Path::components).chain(entry.relative.components()).collect();
        if entry.metadata.is_file() || entry.metadata.is_dir() {
            return self.push(&relative, entry.metadata.is_dir(), through.map(|_| entry.path.clone()));
        }
        if !entry.metadata.is_symlink() {
            return Ok(());
        }
        match self.main_files.follow(&entry.path, &self.root) {
            Some(target) if target.is_file() => self.push(&relative, false, Some(target)),
            // A folder elsewhere is not the output, and may be a whole data set.
            Some(target) if through.is_none() && target.starts_with(&self.root) && !entry.path.starts_with(&target) => {
                tree::walk(&target, |inner| self.add(inner, Some(&relative)))
            }
            _ if self.needs_every_link => Err(Error::Failed(format!(
                "the link {} leads to neither a file on the pod's volumes nor a folder of the artifact",
                relative.display()
            ))),
            _ => {
                tracing::warn!(link = %relative.display(), "leaving out a link that leads to nothing that can be saved");
                Ok(())
            }
        }
    }

    /// Only an empty folder needs an object, so a folder's marker is dropped when its first entry arrives.
    fn push(&mut self, path: &Path, is_folder: bool, behind_link: Option<PathBuf>) -> Result<()> {
        let name =
            path.to_str().ok_or_else(|| Error::Failed(format!("the name of {} is not UTF-8", path.display())))?;
        self.objects.pop_if(|last| (last.name.is_empty() || last.name.ends_with('/')) && name.starts_with(&last.name));
        let name = if is_folder && !name.is_empty() { format!("{name}/") } else { name.to_owned() };
        self.objects.push(Object { name, behind_link });
        Ok(())
    }
}
