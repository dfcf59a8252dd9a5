//! The store of a local run: a folder with a file, or a folder, at each key. Its locations are those of a driver plugin
//! that needs no program, so a status that names them is one that Argo can read.

use std::fs;
use std::path::{Component, Path, PathBuf};

use argosy_core::location::{self, Location};

use crate::environment::Environment;
use crate::error::{Error, Result, blocking};
use crate::tree::{self, MainFiles};

/// The name of that plugin.
pub const FOLDER_STORE: &str = "argosy-folder";

pub(crate) struct FolderStore {
    key: String,
    path: PathBuf,
    /// The folder around the store, which has the runs too.
    home: PathBuf,
}

impl FolderStore {
    /// `None` if the location is another plugin's.
    pub(crate) fn open(location: &Location, environment: &Environment) -> Result<Option<Self>> {
        let Some(root) = environment.folder_store.as_ref().filter(|_| location.plugin() == Some(FOLDER_STORE)) else {
            return Ok(None);
        };
        let key = location::clean(location.key().unwrap_or_default().trim_start_matches('/'));
        if Path::new(&key).components().any(|part| part == Component::ParentDir) {
            return Err(Error::Failed(format!("the key {key} leads out of the store")));
        }
        Ok(Some(Self { path: root.join(&key), key, home: root.parent().unwrap_or(root).to_owned() }))
    }

    pub(crate) async fn load(self, target: &Path) -> Result<()> {
        let target = target.to_owned();
        blocking(move || {
            let missing = |_| Error::NotFound(format!("no key {} in the local store", self.key));
            let source = self.path.canonicalize().map_err(missing)?;
            // A key may lead to the user's project, which has our own folders in it.
            let ours = [Some(self.home.as_path()), target.parent()].into_iter().flatten();
            let ours = Vec::from_iter(ours.filter_map(|folder| folder.canonicalize().ok()));
            tree::copy_without(&source, &ours, &target, &MainFiles(source.clone()))
        })
        .await
    }

    /// As in a bucket, a folder's files join those that are under its key already.
    pub(crate) async fn save(self, source: &Path) -> Result<()> {
        let source = source.to_owned();
        blocking(move || {
            let folder = self.path.parent().unwrap_or(&self.path);
            fs::create_dir_all(folder).map_err(Error::file("create", folder))?;
            let staging = tempfile::tempdir_in(folder).map_err(Error::file("write in", folder))?;
            let copy = staging.path().join("copy");
            tree::copy(&source, &copy, &MainFiles(source.clone()))?;
            drop_links_out_of(&copy)?;
            tree::move_into_place(&copy, &self.path)
        })
        .await
    }

    pub(crate) async fn list(self) -> Result<Vec<String>> {
        blocking(move || {
            let mut keys = Vec::new();
            tree::walk(&self.path, |entry| {
                keys.extend(
                    entry.metadata.is_file().then(|| location::join(&self.key, &entry.relative.to_string_lossy())),
                );
                Ok(())
            })?;
            Ok(keys)
        })
        .await
    }
}

/// A container chose these links. By one of them, a later step's `subPath` could reach any file of the user's.
fn drop_links_out_of(root: &Path) -> Result<()> {
    let inside = root.canonicalize().map_err(Error::file("read", root))?;
    tree::walk(root, |entry| {
        let stays =
            |link: PathBuf| link.is_relative() && entry.path.canonicalize().is_ok_and(|to| to.starts_with(&inside));
        match entry.link().is_none_or(stays) {
            true => Ok(()),
            false => fs::remove_file(&entry.path).map_err(Error::file("remove", &entry.path)),
        }
    })
}
