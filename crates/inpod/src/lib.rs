//! What the executor and the supervisor have in common: flags, logs, the pod's files and variables, and the way to
//! the API server.

pub mod api;
mod container;
pub mod environment;
mod file_watch;
mod files;
mod flags;
pub mod link;
pub mod outputs;
pub mod standing;
pub mod supervisor_status;
mod task_result;
pub mod trace;

pub use container::ContainerFolder;
pub use file_watch::FileWatch;
pub use files::{FileError, Files, write_script};
pub use flags::Flags;
pub use task_result::{Ending, Report, ReportError, Reporter};

/// The exit code of a program of ours that has failed, as opposed to the user's command.
pub const FAILURE: u8 = 64;
/// The exit code of a process that SIGKILL has ended, as the kernel does when memory runs out.
pub const KILLED: u8 = 137;
