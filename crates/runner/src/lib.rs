//! The backend of `argosy run`. It runs each execution on this machine: its containers on Docker or Podman, or their
//! commands as processes.
//!
//! [`Runner`] takes the engine's commands. Each execution is a task that does what a kubelet and our supervisor would do
//! for its pod, and describes the result as a pod, so that phases and messages are those of a cluster.

mod backend;
mod container;
mod docker;
mod host;
mod journal;
mod limits;
mod lineage;
mod log;
mod objects;
mod scratch;
mod step;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::backend::Runner;
pub use self::journal::{Journal, KEPT, are_intact, fingerprint};
pub use self::log::log_path;
pub use self::objects::Objects;
pub use self::step::{IGNORED_FIELDS, Store, volume_refusal};

/// What a run is given.
pub struct Setup {
    /// Marks the run's containers and processes.
    pub id: String,
    /// The run's own folder.
    pub folder: PathBuf,
    /// Holds the artifacts that are in no other store, by key.
    pub artifacts: PathBuf,
    /// Holds a folder for each claim that the workflow does not make itself.
    pub claims: PathBuf,
    /// The folders that the user has given, by the name of a volume or a claim.
    pub volumes: BTreeMap<String, PathBuf>,
    pub objects: Objects,
    /// Whether commands run as processes of this machine, in place of containers.
    pub is_on_host: bool,
    /// How many executions may work at once. Daemons that are ready do not count.
    pub jobs: usize,
    /// Whether a shell on the user's terminal takes the place of the main container's command.
    pub opens_shell: bool,
}

/// Something to show to the user.
#[derive(Debug)]
pub enum Notice {
    /// Whole lines of a container's output. `container` is empty for `main`.
    Output {
        node_name: Arc<str>,
        container: Arc<str>,
        text: String,
    },
    /// Something may not go as it would in a cluster.
    Warning(String),
    /// How many bytes of an image have come, of those known so far.
    Pulling {
        image: String,
        done: u64,
        total: u64,
    },
    Pulled {
        image: String,
    },
}
