//! How to reach a workflow's task.

use std::sync::Arc;

use argosy_engine::{Event, NodeId, Overrun};
use argosy_pods::{Creation, PodEvent};
use argosy_runtime::{Header, Object};
use tokio::sync::SetOnce;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::patch::{Receipt, WriteError};

/// One workflow object. Its name may be used again after it is deleted; its UID never is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WorkflowId {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

/// Why a workflow has no run any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Its final status is stored. `argo retry` may bring it back.
    Finished,
    Deleted,
    /// It belongs to another installation, pool or bucket.
    Untouched,
}

/// Messages are boxed, since even an idle mailbox has room for 32.
pub(crate) type Sender = UnboundedSender<Box<Message>>;
pub(crate) type Mailbox = UnboundedReceiver<Box<Message>>;

#[derive(Debug)]
pub(crate) enum Message {
    Applied(Kind, Object),
    Left(Kind, Header),
    /// The watch of pods had a gap.
    PodsListed,
    /// For the run with this number only.
    Reply(u64, Event),
    /// The same, for its pod backend.
    PodReply(u64, PodEvent),
    /// A creation has ended, or was given up (`None`).
    Created(NodeId, Option<Creation>),
    Written(Result<Receipt, WriteError>),
    /// The run with this number must be given up.
    Overrun(u64, Overrun),
    /// A pod is too heavy to build on the spot.
    HeavyPod,
    /// A worker waits until its steps are in the stored status.
    Flush,
    /// No worker has a step of the ended workflow any more.
    WorkersStopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Workflow,
    Pod,
    TaskResult,
}

/// Reaches one run of a workflow. It is cheap to clone, and does nothing once that run is dropped or restored.
#[derive(Clone, Debug)]
pub(crate) struct RunHandle {
    workflow: Arc<WorkflowId>,
    number: u64,
    sender: Sender,
    dropped: CancellationToken,
    /// Set once its pods may be built on a side thread.
    heavy_pods: Arc<SetOnce<()>>,
}

impl RunHandle {
    pub(crate) fn new(workflow: Arc<WorkflowId>, number: u64, sender: Sender) -> Self {
        Self { workflow, number, sender, dropped: CancellationToken::new(), heavy_pods: Arc::default() }
    }

    pub(crate) fn workflow(&self) -> &Arc<WorkflowId> {
        &self.workflow
    }

    /// Tells the run. It never blocks.
    pub(crate) fn send(&self, event: Event) {
        self.post(Message::Reply(self.number, event));
    }

    pub(crate) fn send_to_pods(&self, event: PodEvent) {
        self.post(Message::PodReply(self.number, event));
    }

    /// Does some work for the run, and abandons it if the run is dropped.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.dropped.clone().run_until_cancelled_owned(Box::pin(work)).in_current_span());
    }

    /// Cancelled when the run is dropped.
    pub(crate) fn dropped(&self) -> &CancellationToken {
        &self.dropped
    }

    pub(crate) fn has_heavy_pods(&self) -> bool {
        self.heavy_pods.initialized()
    }

    /// Waits until the workflow's record shows that it has demanding work.
    pub(crate) async fn ask_for_heavy_pods(&self) {
        if !self.has_heavy_pods() {
            self.post(Message::HeavyPod);
            self.heavy_pods.wait().await;
        }
    }

    pub(crate) fn allow_heavy_pods(&self) {
        // It fails only if they are allowed already.
        let _ = self.heavy_pods.set(());
    }

    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn post(&self, message: Message) {
        // It fails only if the workflow's task has ended, and then nobody wants the message.
        let _ = self.sender.send(Box::new(message));
    }
}
