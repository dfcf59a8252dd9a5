//! The backend that runs steps on pools of worker pods. Like the engine, it has no client and no clock.
//!
//! A [`Dispatcher`] serves one namespace. It is told what runs want, what the watch of worker pods shows and what the
//! workers say, and answers with [`Effect`]s. Each replica of the controller has its own, and they share the workers.

mod dispatcher;
mod pool;
mod queue;
mod verdict;
mod worker;
mod workflow;

use argosy_core::worker::{Name, Order};
use argosy_engine::Event;
use serde_json::Value;

pub use crate::dispatcher::{Dispatcher, PoolCounts};
pub use crate::workflow::{Share, StepFacts};

/// Something for the shell to do at once, in order. Workers and workflows are named by their UIDs.
#[derive(Debug)]
pub enum Effect {
    Tell(Name, Event),
    /// Have the workflow's status written now, since a worker waits to be rid of its steps.
    Flush(Name),
    /// No step of this abandoned workflow runs any more.
    Stopped(Name),
    /// Tell the workflow's user why a step that asked for a pool runs as a pod.
    Warn(Name, String),
    /// Find out whether the workflow is over or gone, and if so call [`Dispatcher::release_all`].
    Check {
        workflow: Name,
        name: Name,
    },
    /// Keep a connection to the worker, and open it again whenever it fails.
    Connect {
        worker: Name,
        name: Name,
    },
    Disconnect(Name),
    Send(Name, Order),
    /// Answer with [`Dispatcher::note_creation`].
    Create {
        pool: Name,
        name: Name,
        pod: Value,
    },
    Delete {
        worker: Name,
        name: Name,
    },
}

/// Why a worker's pod was not created.
#[derive(Clone, Debug)]
pub enum CreationFailure {
    OverQuota(String),
    Transient(String),
    Refused(String),
}
