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

    /// Those of this user's runs whose processes have died. If another run is clearing what the run `own` left before it
    /// was resumed, this waits, or that one would clear the new work too.
    pub(crate) fn abandoned(own: &str) -> Result<Vec<Self>> {
        let parent = parent()?;
        let take = |id: String| {
            let path = parent.join(&id);
            let lock = File::open(path.join(LOCK)).ok()?;
            let is_taken = if id == own { lock.lock().is_ok() } else { lock.try_lock().is_ok() };
            // Whoever had the lock may have removed the folder.
            (is_taken && lock.metadata().ok()?.nlink() > 0).then_some(Self { id, path, _lock: lock })
        };
        let ids = fs::read_dir(&parent)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        // It waits while it holds no other lock, so two runs cannot wait for each other.
        let others = ids.filter(|id| id != own && !id.starts_with('.'));
        Ok(std::iter::once(own.to_owned()).chain(others).filter_map(take).collect())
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

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_resumed_run_waits_until_another_has_cleared_what_it_left() {
        let (id, work) = (format!("test-{}", std::process::id()), tempfile::tempdir().unwrap());
        let being_cleared = Scratch::create(&id, work.path(), false).unwrap();
        let (sender, has_own) = mpsc::channel();
        std::thread::spawn(move || sender.send(Scratch::abandoned(&id).unwrap().iter().any(|each| each.id == id)));
        assert!(has_own.recv_timeout(Duration::from_millis(200)).is_err());
        being_cleared.remove();
        drop(being_cleared);
        assert_eq!(has_own.recv(), Ok(false));
    }
}
