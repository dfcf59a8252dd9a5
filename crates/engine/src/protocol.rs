//! What a run is told, and what it asks of its shell.

use std::collections::BTreeMap;

use argosy_core::Phase;
use argosy_core::lock::{Claim, LockState};
use jiff::Timestamp;

use crate::execution::{Command, ExecutionReport, Found};
use crate::request::{Reply, Request, RequestId};
use crate::status::{NodeId, Write};

/// Something that happened. It must go only to the run that it is meant for, never to one restored since.
#[derive(Clone, Debug)]
pub enum Event {
    Found(Found),
    Execution(NodeId, Box<ExecutionReport>),
    /// The reply to [`Effect::Request`], or an error that a retry will not mend.
    Reply(RequestId, Result<Reply, String>),
    /// The reply to [`Effect::Acquire`], sent again whenever it changes.
    Lock {
        holder: String,
        state: LockState,
    },
    /// A backend has no room for more executions until those that have ended are released.
    Crowded,
    /// An [`Effect::Metric`] clashes with a metric of the same name.
    MetricRefused(String),
    /// The status will soon be too large to store.
    SizeWarning(String),
    /// The nodes no longer fit anywhere, so writes leave them out. All work ends but the exit handlers.
    TooLarge(String),
    /// The last [`Effect::Write`] is stored. After a conflict or an unknown outcome, restore the run instead.
    Written,
}

/// Something for the shell to do. Whatever must wait for a stored status is held back until then, so the shell
/// carries out each effect at once, and retries it on transient errors unless it says otherwise.
#[derive(Debug)]
pub enum Effect {
    /// Store these changes, on condition of the last `resourceVersion`. One is outstanding at most.
    Write(Box<Write>),
    Execution(Command),
    Request(RequestId, Request),
    Acquire(Claim),
    /// Give up what this holder has or waits for.
    Release {
        holder: String,
    },
    /// Record a Kubernetes event. It may be dropped under load.
    Notify(Box<Notice>),
    Metric(Box<Sample>),
    /// Work began to wait for a limit. This is worth a line at info level, and is no error.
    Waiting {
        node: String,
        reason: String,
    },
    /// The final status is stored. Release every lock and every execution, and drop the run.
    Finished(Phase),
    /// The run is given up, and does nothing more. Restore another from the last write.
    Overrun(Overrun),
}

/// Why a run was given up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overrun {
    /// It was told to [keep light](crate::Run::keep_light), and cannot. The next run needs a thread that can wait.
    NotLight,
    /// The workflow has passed the bound that this message names. The next run must [wind down](crate::Run::wind_down).
    Limit(String),
}

/// A Kubernetes event about the workflow.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub reason: String,
    pub message: String,
    pub warning: bool,
    pub annotations: BTreeMap<String, String>,
    /// The pod that the event is about, under `nodeEvents.sendAsPod`.
    pub pod: Option<String>,
}

/// One observation of a user's metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub help: String,
    pub labels: Vec<(String, String)>,
    pub value: SampleValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SampleValue {
    Count(f64),
    SetGauge(f64),
    AddToGauge(f64),
    Observe {
        value: f64,
        buckets: Vec<f64>,
    },
    /// A gauge that shows the seconds since this moment, until it is set or its workflow is gone.
    Elapsed {
        since: Timestamp,
    },
}
