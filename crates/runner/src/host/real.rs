//! An input or output that must be at its real path on this machine. Steps take turns with it. Afterwards it is taken
//! away, but only if it was not there before.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::scratch::{Scratch, remove_all};

/// Longer than a tick of the clock that stamps files.
const TICK: Duration = Duration::from_millis(10);
/// Begins the name of a link, in the run's scratch folder, to an input that we have put at a real path.
const RECORD: &str = "input-";

pub(super) struct RealPath {
    pub declared: PathBuf,
    is_input: bool,
    /// The stamp of what was there before the step.
    before: Option<u64>,
    scratch: PathBuf,
    /// The lock, and the folder that it is moved to. `None` if another container of the step has those.
    turn: Option<(File, PathBuf)>,
}

impl RealPath {
    pub(super) async fn take(
        run: &Scratch,
        declared: PathBuf,
        is_input: bool,
        leavings: Option<PathBuf>,
    ) -> Result<Self> {
        let mut turn = None;
        if let Some(leavings) = leavings {
            let lock = run.lock_of(&std::path::absolute(&declared)?).context("cannot make a lock file")?;
            while lock.try_lock().is_err() {
                sleep(TICK).await;
            }
            turn = Some((lock, leavings));
        }
        let before = stamp(&declared);
        ensure!(
            !is_input || before.is_none(),
            "cannot put an input at {}, since this machine has something there. If the command names an absolute path, \
             the step gets a private one",
            declared.display()
        );
        if before.is_some() {
            sleep(TICK).await;
        }
        Ok(Self { declared, is_input, before, scratch: run.path.clone(), turn })
    }

    /// Records the input, so that a later run removes it if we are killed and it has not changed.
    pub(super) fn note_delivery(&self) {
        if self.is_input
            && let Some((stamp, path)) = stamp(&self.declared).zip(std::path::absolute(&self.declared).ok())
        {
            let _ = symlink(path, self.scratch.join(format!("{RECORD}{stamp}")));
        }
    }

    pub(super) fn is_stale(&self) -> bool {
        self.before.is_some() && stamp(&self.declared) == self.before
    }
}

impl Drop for RealPath {
    /// Someone else may have written there meanwhile, so it is kept where a rename can do that.
    fn drop(&mut self) {
        let Some((_, leavings)) = self.turn.as_ref().filter(|_| self.before.is_none()) else { return };
        let kept = leavings.join(self.declared.file_name().unwrap_or_default());
        let keep = || fs::create_dir_all(leavings).and_then(|()| fs::rename(&self.declared, &kept));
        if self.declared.symlink_metadata().is_ok() && keep().is_err() {
            remove_all(&self.declared);
        }
    }
}

/// Changes whenever the file, or anything in the folder, is written or replaced.
fn stamp(path: &Path) -> Option<u64> {
    let found = fs::symlink_metadata(path).ok()?;
    let mut hasher = DefaultHasher::new();
    (found.ino(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
    let entries = found.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    Some(entries.filter_map(|entry| stamp(&entry.path())).fold(hasher.finish(), u64::wrapping_add))
}

pub(super) fn clear(run: &Scratch) {
    for entry in fs::read_dir(&run.path).into_iter().flatten().flatten() {
        if let Some(recorded) = entry.file_name().to_string_lossy().strip_prefix(RECORD)
            && let Ok(input) = fs::read_link(entry.path())
            && stamp(&input).is_some_and(|stamp| stamp.to_string() == recorded)
        {
            remove_all(&input);
        }
    }
}
