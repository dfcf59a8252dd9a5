//! The limits of this process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most that every version of macOS accepts.
const OPEN_MAX: u64 = 10_240;

/// macOS starts a program with room for 256 open files, and each running step takes several.
pub(crate) fn allow_more_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(OPEN_MAX).min(OPEN_MAX);
    if cfg!(target_os = "macos") && current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
