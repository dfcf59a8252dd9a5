//! The backend that runs each execution in a pod of its own. Like the engine, it has no client and no clock.
//!
//! [`Pods`] takes the engine's commands and the API server's news, and answers with [`PodEffect`]s: requests for the
//! shell to send, and reports for the engine. [`build`] turns an execution's plan into its pod.

mod backend;
pub mod build;
mod conclusion;
mod disruption;
mod execution;
mod imagined;
mod members;
pub mod observed;
mod protocol;
mod resources;
mod result;
mod tracker;
mod verdict;

pub use backend::Pods;
pub use disruption::{disruption_of, is_disruption};
pub use imagined::{ImaginedContainer, ImaginedPod};
pub use members::{EXECUTOR_FAILED, pending_reason};
pub use protocol::*;
pub use resources::{quantity, requests_of, usage_of};
pub use result::TaskResult;
pub use verdict::STOPPED_FROM_OUTSIDE;
