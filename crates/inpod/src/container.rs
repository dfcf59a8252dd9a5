//! `/var/run/argo/ctr/<name>`: the folder through which a container's emissary and the rest of the pod talk.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use argosy_core::CommandEnd;
use argosy_core::layout::path;
use jiff::Timestamp;
use rustix::process::Signal;

use crate::{FileError, Files};

const STARTED: &str = "started";
const EXIT_CODE: &str = "exitcode";
const SIGNAL: &str = "signal";
/// Whether the command may begin, and how it ended. The emissary and the supervisor both write these, and the first
/// write must win. So they are symbolic links: creating one is atomic, and fails if it exists.
const BEGINNING: &str = "beginning";
const END: &str = "end";
const BEGUN: &str = "begun";

#[derive(Clone, Debug)]
pub struct ContainerFolder(PathBuf);

impl ContainerFolder {
    /// Makes the folder if its container has not started yet.
    pub fn open(files: &Files, name: &str) -> Result<Self, FileError> {
        let folder = files.under(&format!("{}/ctr", path::SHARED), name);
        fs::create_dir_all(&folder).map_err(FileError::at("mkdir", &folder))?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The copy of the command's standard output.
    pub fn stdout(&self) -> PathBuf {
        self.0.join("stdout")
    }

    /// The copy of the command's standard output and error.
    pub fn combined(&self) -> PathBuf {
        self.0.join("combined")
    }

    /// Records the start, and returns a locked file. The kernel releases the lock however this process ends, so others
    /// can tell a container that was killed from one that runs.
    pub fn mark_started(&self) -> Result<File, FileError> {
        Files::publish_with(&self.0.join(STARTED), 0o644, |file| {
            if let Err(error) = file.lock() {
                tracing::debug!(%error, "the shared volume has no locks");
            }
            Ok(())
        })
    }

    /// Whether the lock of [`Self::mark_started`] is held, as far as this container can see.
    pub fn is_locked(&self) -> bool {
        File::open(self.0.join(STARTED))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.modified(STARTED)
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        self.modified(EXIT_CODE)
    }

    pub fn write_exit_code(&self, code: u8) -> Result<(), FileError> {
        Files::publish(&self.0.join(EXIT_CODE), 0o644, code.to_string().as_bytes()).map(drop)
    }

    pub fn exit_code(&self) -> Option<u8> {
        self.number(EXIT_CODE)
    }

    /// Records that the command begins, and returns false if it must not.
    pub fn begin_command(&self) -> bool {
        self.set_once(BEGINNING, BEGUN) == BEGUN
    }

    pub fn has_begun(&self) -> bool {
        fs::read_link(self.0.join(BEGINNING)).is_ok_and(|word| word == Path::new(BEGUN))
    }

    /// Keeps the command from beginning, and returns false if it has begun already.
    pub fn prevent_command(&self) -> bool {
        self.set_once(BEGINNING, CommandEnd::NotBegun.as_str()) != BEGUN
    }

    /// Records why the command ends, unless that is known already, and returns the reason that is recorded.
    pub fn end_command(&self, end: CommandEnd) -> CommandEnd {
        CommandEnd::parse(&self.set_once(END, end.as_str())).unwrap_or(end)
    }

    fn set_once(&self, file: &str, word: &str) -> String {
        let link = self.0.join(file);
        let earlier = std::os::unix::fs::symlink(word, &link).err().and_then(|_| fs::read_link(&link).ok());
        earlier.map_or_else(|| word.to_owned(), |earlier| earlier.to_string_lossy().into_owned())
    }

    /// Asks the emissary to signal its command.
    pub fn send(&self, signal: Signal) -> Result<(), FileError> {
        Files::publish(&self.0.join(SIGNAL), 0o666, signal.as_raw().to_string().as_bytes()).map(drop)
    }

    pub fn take_signal(&self) -> Option<Signal> {
        let signal = Signal::from_named_raw(self.number(SIGNAL)?.into())?;
        fs::remove_file(self.0.join(SIGNAL)).ok().map(|()| signal)
    }

    fn number(&self, file: &str) -> Option<u8> {
        fs::read_to_string(self.0.join(file)).ok()?.trim().parse().ok()
    }

    fn modified(&self, file: &str) -> Option<Timestamp> {
        fs::metadata(self.0.join(file)).and_then(|file| file.modified()).ok()?.try_into().ok()
    }
}
