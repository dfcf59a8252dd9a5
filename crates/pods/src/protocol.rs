//! What the backend is told of the cluster, and what it asks of its shell.

use std::sync::Arc;

use argosy_core::{Template, WorkflowTaskResult};
use argosy_engine::execution::ExecutionSpec;
use argosy_engine::{Event, NodeId};

use crate::observed::Pod;

/// Watch events may come late or twice. A reply must not outlive the run that it was asked for.
#[derive(Clone, Debug)]
pub enum PodEvent {
    /// The watch shows a pod.
    Applied(Arc<Pod>),
    /// A pod has left the watch. That alone does not prove that it is gone.
    Left {
        name: String,
        uid: String,
    },
    /// The watch of pods had a gap, and has listed them all again.
    Relisted,
    ResultApplied(Arc<WorkflowTaskResult>),
    ResultLeft {
        name: String,
        uid: String,
    },
    /// The reply to [`PodEffect::Create`]. This one must be told even if its run is gone, since the next needs the pod.
    Created(NodeId, Creation),
    /// The reply to [`PodEffect::Read`].
    Read(NodeId, Option<Arc<Pod>>),
    /// The reply to [`PodEffect::ReadResult`].
    ResultRead(NodeId, Option<Arc<WorkflowTaskResult>>),
}

/// How creating a pod went.
#[derive(Clone, Debug)]
pub enum Creation {
    /// The new pod or, after AlreadyExists, the pod that has the name.
    Exists(Arc<Pod>),
    /// Not yet, for this reason, such as a quota. The shell keeps trying, and replies again.
    Delayed(String),
    /// Not now (a failing webhook, an unreachable API server). It is asked for again after a backoff.
    Failed(String),
    /// Never: the pod cannot be built, or is invalid.
    Refused(String),
}

/// Something for the shell to do at once. It retries on transient errors unless this says otherwise.
#[derive(Debug)]
pub enum PodEffect {
    /// Tell the run.
    Tell(Event),
    Create(ExecutionSpec),
    /// Give up a creation that is [`Creation::Delayed`]. If it is too late for that, the pod comes by the watch.
    Cancel {
        name: String,
    },
    /// Read a pod from the API server, not from a cache.
    Read {
        node: NodeId,
        name: String,
    },
    /// The same for a node's task result. Any trouble counts as its absence.
    ReadResult(NodeId),
    Stop(Stop),
    /// `is_forced` says whether it is to go at once, without a word from its kubelet.
    Delete {
        name: String,
        uid: String,
        is_forced: bool,
    },
    /// The stored status has all that the pod can tell. Label it completed, which takes it out of the watch.
    Retire(Arc<Pod>),
    /// A pod of this template could not start without `init`, so the next ones should have that at once.
    NeedsInit(Arc<Template>),
    /// For metrics: a pod has appeared, changed or left.
    Changed {
        before: Option<Arc<Pod>>,
        after: Option<Arc<Pod>>,
    },
    /// For metrics: a pod that a run needed has left, and not at our request.
    Lost(Arc<Pod>),
    /// For metrics: a pod that the cluster has failed is being replaced.
    Replaced(Arc<Pod>),
}

/// Send SIGTERM until it arrives, SIGKILL after the grace period, and delete the pod if it outlasts those.
#[derive(Debug)]
pub struct Stop {
    pub name: String,
    pub uid: String,
    /// The containers that do the work. They and the supervisor go first, since they may need the others.
    pub mains: Vec<String>,
    pub scope: StopScope,
}

/// How much of a pod a [`Stop`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StopScope {
    /// The main containers. The supervisor is told, and may take as long as it needs over the outputs.
    Work,
    /// Every container.
    Pod,
}

impl Stop {
    /// For a pod whose template is not at hand.
    pub fn whole(name: &str, uid: &str) -> Self {
        let mains = vec![argosy_core::layout::container::MAIN.to_owned()];
        Self { name: name.to_owned(), uid: uid.to_owned(), mains, scope: StopScope::Pod }
    }
}

impl PodEffect {
    pub(crate) fn delete(pod: &Pod, is_forced: bool) -> Self {
        Self::Delete { name: pod.metadata.name.to_string(), uid: pod.metadata.uid.to_string(), is_forced }
    }
}
