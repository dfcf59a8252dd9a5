//! A controller's process: flags, settings, databases, events, health, logs and shutdown.
//!
//! A controller's `main` hands its [`Role`] to [`Process::run`], which starts it once this replica leads. This crate
//! also exports what a controller uses of the client, the sharding and the metrics, so that it needs none of those.

mod database;
mod decode;
mod election;
mod events;
mod flags;
mod logging;
mod metrics_endpoint;
mod namespaces;
pub mod nodes;
mod process;
mod role;
pub mod server;
mod settings;
mod standing;
mod templates;
mod traces;

pub use argosy_client::{
    ApiError, ApiRequest, Change, Client, Header, Object, Owner, Priority, Rate, RateLimiter, Resource, TextStream,
    Watch, WatchEvent, is_owned,
};
pub use argosy_core::Buckets;
pub use argosy_core::duration::parse_setting as parse_duration;
pub use argosy_core::names::parse_bucket;
pub use argosy_core::resource_version::is_newer;
pub use argosy_core::sync::lock;
pub use argosy_kube::Trouble;
pub use argosy_metrics as metrics;
pub use argosy_net::Backoff;
pub use argosy_shard::{
    BucketGuard, Component, GROUP_LABEL, Group, GroupLease, HeldBuckets, Installation, Load, Member, Membership,
    Report, Scaling, Shard, Unlabelled,
};
pub use database::Databases;
pub use decode::{decode, metadata};
pub use events::{Event, Events, Subject};
pub use flags::{CommonFlags, FlagError, LogFormat, LogLevel, Query, env_or_warn, env_text, is_false, local_zone};
pub use namespaces::NamespaceLabel;
pub use process::{Environment, Process, ProcessError};
pub use role::Role;
pub use settings::{Fault, Format, Reader, Reading, SettingsError, parse_config};
pub use standing::StandingWorkers;
pub use templates::Templates;
pub use traces::Traces;
