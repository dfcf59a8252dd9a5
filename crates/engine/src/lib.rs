//! Decides what a workflow does next. The engine has no client, clock or random source.
//!
//! A [`Run`] is restored from what the API server has, is told each [`Event`], and answers with [`Effect`]s for its
//! shell to carry out. Work is done by backends, which the engine knows only through [`execution`].
//!
//! Imports run one way: `run`, `frames`, `scheduler`, `execution`, `scope`, `status`.

pub mod availability;
mod context;
pub mod execution;
mod frames;
mod json;
pub mod library;
pub mod merge;
mod own_templates;
pub mod pod_spec;
mod protocol;
pub mod repository;
mod request;
mod run;
pub mod schedule;
mod scheduler;
mod scope;
mod spec;
mod status;
pub mod time;
pub mod validate;
pub mod worker_pool;

pub use argosy_core::lock::{Claim, DatabaseLock, LockKind, LockName, LockState};
pub use argosy_expr::Seed;
pub use context::{Packing, Settings, StatusRoom, WorkflowContext, Zone};
pub use protocol::*;
pub use request::*;
pub use run::{Run, Stored};
pub use scope::item_label;
pub use spec::{join as join_specs, with_template_defaults};
pub use status::{Change, Footprint, NodeId, Section, Write};
