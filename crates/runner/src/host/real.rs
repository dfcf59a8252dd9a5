//! An input or output that must be at its real path on this machine. Steps take turns with it, and we remove it
//! afterwards only if it was not there before.

use std::fs::{self, File};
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
    before: Option<String>,
    scratch: PathBuf,
    _turn: File,
}

impl RealPath {
    pub(super) async fn take(run: &Scratch, declared: PathBuf, is_input: bool) -> Result<Self> {
        let turn = run.lock_of(&std::path::absolute(&declared)?).context("cannot make a lock file")?;
        while turn.try_lock().is_err() {
            sleep(TICK).await;
        }
        let before = stamp(&declared);
        ensure!(
            !is_input || before.is_none(),
            "cannot put an input at {}, since this machine has something there. If the command names the path, the \
             step gets a private one",
            declared.display()
        );
        if before.is_some() {
            sleep(TICK).await;
        }
        Ok(Self { declared, is_input, before, scratch: run.path.clone(), _turn: turn })
    }

    /// Records the input, so that a later run removes it if we are killed and it has not changed.
    pub(super) fn note_delivery(&self) -> Result<()> {
        if let Some(stamp) = stamp(&self.declared).filter(|_| self.is_input) {
            symlink(std::path::absolute(&self.declared)?, self.scratch.join(format!("{RECORD}{stamp}")))?;
        }
        Ok(())
    }

    pub(super) fn is_stale(&self) -> bool {
        self.declared.is_file() && stamp(&self.declared) == self.before
    }
}

impl Drop for RealPath {
    fn drop(&mut self) {
        if self.before.is_none() {
            remove_all(&self.declared);
        }
    }
}

/// Changes whenever the file is written or replaced.
fn stamp(path: &Path) -> Option<String> {
    let found = fs::symlink_metadata(path).ok()?;
    Some(format!("{}-{}-{}", found.ino(), found.ctime(), found.ctime_nsec()))
}

pub(super) fn clear(run: &Scratch) {
    for entry in fs::read_dir(&run.path).into_iter().flatten().flatten() {
        if let Some(recorded) = entry.file_name().to_string_lossy().strip_prefix(RECORD)
            && let Ok(input) = fs::read_link(entry.path())
            && stamp(&input).is_some_and(|stamp| stamp == recorded)
        {
            remove_all(&input);
        }
    }
}
