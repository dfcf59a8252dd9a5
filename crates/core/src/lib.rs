//! Argo's resources and settings as Rust types, and the names that its clients rely on.
//!
//! The types mirror the wire. Each keeps the fields that it does not know, so a read and write-back loses nothing.
//! Kubernetes' own types (containers, volumes, affinity) stay JSON for the same reason: a newer cluster's fields pass
//! through.

#[macro_use]
mod parts;

pub mod artifact_gc;
mod buckets;
mod call;
mod command_end;
#[cfg(feature = "compression")]
pub mod compression;
pub mod config;
pub mod crd;
mod data;
pub mod duration;
pub mod go_types;
pub mod json;
pub mod keys;
pub mod layout;
pub mod location;
pub mod lock;
pub mod names;
#[cfg(feature = "compression")]
pub mod pages;
pub mod resource_version;
mod resources;
pub mod selector;
mod spec;
#[cfg(feature = "sql")]
pub mod sql;
pub mod standing;
mod status;
pub mod sync;
mod template;
pub mod usage;
mod wire;
pub mod worker;
#[cfg(feature = "yaml")]
pub mod yaml;

pub use buckets::Buckets;
pub use call::*;
pub use command_end::CommandEnd;
pub use data::*;
pub use parts::Wire;
pub use resources::*;
pub use spec::*;
pub use status::*;
pub use template::*;
pub use wire::{AnyString, Dict, IntOrString, List, Object, Text, Time};
