//! Walks, copies and moves folders, without following the links in them.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    /// Empty for the root.
    pub(crate) relative: PathBuf,
    pub(crate) metadata: Metadata,
}

/// What the path leads to, which must be a file or a folder.
pub(crate) fn inspect(root: &Path) -> Result<Metadata> {
    match fs::metadata(root) {
        Ok(metadata) if metadata.is_file() || metadata.is_dir() => Ok(metadata),
        Ok(_) => Err(Error::Failed(format!("{} is not a regular file or directory", root.display()))),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
            Err(Error::NotFound(format!("{}: no such file or directory", root.display())))
        }
        Err(cause) => Err(Error::file("read", root)(cause)),
    }
}

/// Visits the root, which may be a link, and then all below it in order of name. A folder comes before its entries.
pub(crate) fn walk(root: &Path, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let entry = if relative.as_os_str().is_empty() {
            Entry { path: root.to_owned(), relative, metadata: inspect(root)? }
        } else {
            let path = root.join(&relative);
            let metadata = fs::symlink_metadata(&path).map_err(Error::file("read", &path))?;
            Entry { path, relative, metadata }
        };
        visit(&entry)?;
        if entry.metadata.is_dir() {
            pending.extend(names_in(&entry.path)?.into_iter().rev().map(|name| entry.relative.join(name)));
        }
    }
    Ok(())
}

/// In order.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name().into())).collect());
    let mut names: Vec<PathBuf> = names.map_err(Error::file("list", folder))?;
    names.sort();
    Ok(names)
}

/// Copies files, folders and links. Anyone may read the copy, since another container's user will.
pub(crate) fn copy(source: &Path, target: &Path) -> Result<()> {
    walk(source, |entry| {
        let copy: PathBuf = target.components().chain(entry.relative.components()).collect();
        if entry.metadata.is_dir() {
            fs::create_dir(&copy).map_err(Error::file("create", &copy))?;
            set_mode(&copy, 0o755)
        } else if entry.metadata.is_file() {
            fs::copy(&entry.path, &copy).map_err(Error::file("copy", &entry.path))?;
            set_mode(&copy, entry.metadata.permissions().mode() | 0o444)
        } else if entry.metadata.is_symlink() {
            fs::read_link(&entry.path).and_then(|link| symlink(link, &copy)).map_err(Error::file("copy", &entry.path))
        } else {
            Ok(())
        }
    })
}

/// Renames the source. A folder that is already there, such as a mount point, gets the source's entries instead.
pub(crate) fn move_into_place(source: &Path, target: &Path) -> Result<()> {
    let is_folder = |path| fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
    if is_folder(source) && is_folder(target) {
        return names_in(source)?.iter().try_for_each(|name| move_into_place(&source.join(name), &target.join(name)));
    }
    fs::rename(source, target).map_err(Error::file("create", target))
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode & 0o777)).map_err(Error::file("change the mode of", path))
}

/// Sets the mode of everything but links. Folders come last, since the mode may close them.
pub(crate) fn set_modes(root: &Path, mode: u32) -> Result<()> {
    let mut folders = Vec::new();
    walk(root, |entry| {
        if entry.metadata.is_dir() {
            folders.push(entry.path.clone());
        } else if !entry.metadata.is_symlink() {
            set_mode(&entry.path, mode)?;
        }
        Ok(())
    })?;
    folders.iter().rev().try_for_each(|folder| set_mode(folder, mode))
}
