//! Walks, copies and moves folders, and finds what the links in them lead to.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};

/// As many as Linux follows in a row.
const MAX_LINKS: usize = 40;

pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    /// Empty for the root.
    pub(crate) relative: PathBuf,
    pub(crate) metadata: Metadata,
}

impl Entry {
    /// Its target, if it is a link.
    pub(crate) fn link(&self) -> Option<PathBuf> {
        self.metadata.is_symlink().then(|| fs::read_link(&self.path).ok()).flatten()
    }
}

/// The folder under which this process sees the main container's files, each at its own path. A link that the user's
/// command made is followed only within it: elsewhere the supervisor has its own secrets.
#[derive(Clone)]
pub struct MainFiles(pub PathBuf);

impl MainFiles {
    /// Where a path of the main container's leads, by links that are absolute there.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        self.resolve(&self.0, path.strip_prefix("/").unwrap_or(path), &mut 0)
    }

    fn resolve(&self, folder: &Path, path: &Path, links: &mut usize) -> Option<PathBuf> {
        let mut resolved = folder.to_owned();
        for part in path.components() {
            let next = if part == Component::RootDir { self.0.clone() } else { resolved.join(part) };
            resolved = match fs::read_link(&next) {
                Ok(_) if *links == MAX_LINKS => return None,
                Ok(target) => {
                    *links += 1;
                    self.resolve(&resolved, &target, links)?
                }
                Err(_) => next,
            };
        }
        resolved.canonicalize().ok()
    }

    /// What the link leads to, if that exists here or in the `artifact`.
    pub(crate) fn follow(&self, link: &Path, artifact: &Path) -> Option<PathBuf> {
        let path = self.resolve(link.parent()?, link.file_name()?.as_ref(), &mut 0)?;
        let is_within = |folder: &Path| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
        (is_within(artifact) || is_within(&self.0) && !may_be_secret(&path, artifact)).then_some(path)
    }

    /// The link as an entry for the file that it leads to, if it leads to one.
    fn file_behind(&self, link: &Entry, artifact: &Path) -> Option<Entry> {
        let path = self.follow(&link.path, artifact)?;
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        Some(Entry { path, relative: link.relative.clone(), metadata })
    }
}

/// Whoever wrote a repository or an archive chose its links, and must not get the pod's secrets by them. Kubernetes keeps
/// Secrets and tokens on file systems in memory, and `/proc` has the variables.
fn may_be_secret(path: &Path, artifact: &Path) -> bool {
    const IN_MEMORY: [u32; 3] = [0x0102_1994, 0x9fa0, 0x6265_6572]; // tmpfs, proc and sysfs
    let device = |path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    device(path) != device(artifact)
        && rustix::fs::statfs(path).ok().is_none_or(|it| IN_MEMORY.contains(&(it.f_type as u32)))
}

/// Whether the target of a link at this name, as it is written, stays in the folder that the name counts from.
pub(crate) fn stays_inside(name: &Path, target: &Path) -> bool {
    let depth = name.components().filter(|part| matches!(part, Component::Normal(_))).count().checked_sub(1);
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::ParentDir => depth.checked_sub(1),
        Component::CurDir => Some(depth),
        Component::RootDir | Component::Prefix(_) => None,
    };
    depth.and_then(|depth| target.components().try_fold(depth, step)).is_some()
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
pub(crate) fn walk(root: &Path, visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
    walk_without(root, &[], visit)
}

fn walk_without(root: &Path, left_out: &[PathBuf], mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let entry = if relative.as_os_str().is_empty() {
            Entry { path: root.to_owned(), relative, metadata: inspect(root)? }
        } else {
            let path = root.join(&relative);
            if left_out.contains(&path) {
                continue;
            }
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

/// Copies files, folders and links. Anyone may read the copy, since another container's user will. That container could
/// not follow a link out of the folder, so one to a file becomes the file.
pub(crate) fn copy(source: &Path, target: &Path, main_files: &MainFiles) -> Result<()> {
    copy_without(source, &[], target, main_files)
}

pub(crate) fn copy_without(source: &Path, left_out: &[PathBuf], target: &Path, main_files: &MainFiles) -> Result<()> {
    walk_without(source, left_out, |entry| {
        let leads_out = entry.link().is_some_and(|link| !stays_inside(&entry.relative, &link));
        let behind = leads_out.then(|| main_files.file_behind(entry, source)).flatten();
        let entry = behind.as_ref().unwrap_or(entry);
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
