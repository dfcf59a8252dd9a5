//! A run's temporary folder, which also records that the run is alive. It is locked for as long as the process lives,
//! so a later run can tell what a killed one has left behind.

use std::fs::{self, DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::host::is_plain;

const LOCK: &str = "lock";
/// A link to the folder that holds the volumes of the run's steps.
const WORK: &str = "work";
/// It exists if the run may have containers.
const CONTAINERS: &str = "containers";
/// Beside the runs' folders, it holds a lock for each real path that steps take turns with.
const PATH_LOCKS: &str = "paths";
const LINKS: &str = "links";

pub(crate) struct Scratch {
    pub id: String,
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub(crate) fn create(id: &str, work: &Path, has_containers: bool) -> Result<Self> {
        let path = parent()?.join(id);
        // Under another name until it is locked, or a run that starts meanwhile would clear it.
        let draft = path.with_file_name(format!(".{id}"));
        let create = || {
            fs::create_dir(&draft)?;
            let lock = File::create(draft.join(LOCK))?;
            lock.lock()?;
            symlink(work, draft.join(WORK))?;
            if has_containers {
                File::create(draft.join(CONTAINERS))?;
            }
            fs::rename(&draft, &path).map(|()| lock)
        };
        remove_all(&draft);
        remove_all(&path);
        let lock = create().with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { id: id.to_owned(), path, _lock: lock })
    }

    /// Those of this user's runs whose processes have died.
    pub(crate) fn abandoned() -> Result<Vec<Self>> {
        let take = |entry: fs::DirEntry| {
            let id = entry.file_name().into_string().ok().filter(|id| !id.starts_with('.'))?;
            let lock = File::open(entry.path().join(LOCK)).ok().filter(|lock| lock.try_lock().is_ok())?;
            Some(Self { id, path: entry.path(), _lock: lock })
        };
        Ok(fs::read_dir(parent()?)?.flatten().filter_map(take).collect())
    }

    pub(crate) fn may_have_containers(&self) -> bool {
        self.path.join(CONTAINERS).exists()
    }

    /// The file that all of this user's runs lock while a step uses this real path.
    pub(crate) fn lock_of(&self, real: &Path) -> std::io::Result<File> {
        File::create(self.entry_for(PATH_LOCKS, real)?)
    }

    /// A link to the folder, at a path that has no odd character. It lasts, since a step may have saved that path.
    pub(crate) fn link_to(&self, folder: &Path) -> std::io::Result<PathBuf> {
        let link = self.entry_for(LINKS, folder)?;
        symlink(folder, &link).or_else(|error| if link.is_symlink() { Ok(()) } else { Err(error) }).map(|()| link)
    }

    fn entry_for(&self, table: &str, path: &Path) -> std::io::Result<PathBuf> {
        let folder = self.path.with_file_name(table);
        fs::create_dir_all(&folder)?;
        Ok(folder.join(format!("{:.24x}", Sha256::digest(path.as_os_str().as_bytes()))))
    }

    pub(crate) fn remove(&self) {
        if let Ok(work) = fs::read_link(self.path.join(WORK)) {
            remove_all(&work);
        }
        remove_all(&self.path);
    }
}

/// Other users can write to the temporary folder, so ours must really be ours.
fn parent() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    // Its path goes into shell text without quotes.
    let temporary = Some(std::path::absolute(std::env::temp_dir())?).filter(|path| is_plain(path.as_os_str()));
    let path = temporary.unwrap_or_else(|| "/tmp".into()).join(format!("argosy-{user}"));
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    let found = created.and_then(|()| fs::symlink_metadata(&path));
    let found = found.with_context(|| format!("cannot create {}", path.display()))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{} is not a private folder of yours. Remove it, or set TMPDIR",
        path.display()
    );
    // A step's `pwd` has no links, and must begin with this path to be restored. On macOS, `/var` and `/tmp` are links.
    path.canonicalize().with_context(|| format!("cannot resolve {}", path.display()))
}

/// Removes what it can of a file or folder, and follows no link. What a container has written as another user may stay.
pub(crate) fn remove_all(path: &Path) {
    let Ok(found) = fs::symlink_metadata(path) else { return };
    if !found.is_dir() {
        let _ = fs::remove_file(path);
    } else if fs::remove_dir_all(path).is_err() {
        // Some tools, such as Go, leave folders that are read-only.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            remove_all(&entry.path());
        }
        let _ = fs::remove_dir(path);
    }
}
