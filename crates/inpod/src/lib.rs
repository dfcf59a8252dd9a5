//! What the executor and the supervisor have in common: flags, logs, the pod's files and variables, and the way to
//! the API server.

pub mod api;
mod container;
pub mod environment;
mod file_watch;
mod files;
mod flags;
pub mod outputs;
pub mod standing;
pub mod supervisor_status;
mod task_result;
pub mod trace;

pub use container::ContainerFolder;
pub use file_watch::FileWatch;
pub use files::{FileError, Files};
pub use flags::Flags;
pub use task_result::{Ending, Report, ReportError, Reporter};

/// The exit code of a program of ours that has failed, as opposed to the user's command.
pub const FAILURE: u8 = 64;
