//! What the watches, the jobs and the sweeps have in common.

use std::sync::Arc;

use argosy_core::Workflow;
use argosy_runtime::nodes::{NodeStore, Policy};
use argosy_runtime::{ApiError, ApiRequest, Client, Databases, Environment, HeldBuckets, Object, Priority, Resource};
use tokio::sync::{Semaphore, watch};

use crate::options::Options;
use crate::pods::LastSelector;
use crate::work_queue::{Scope, WorkQueue};

pub(crate) const WORKFLOWS: Resource = Resource::of::<Workflow>();

pub(crate) struct Shared {
    pub environment: Environment,
    pub client: Client,
    pub options: Options,
    pub databases: Databases,
    pub nodes: NodeStore,
    pub work_queue: Arc<WorkQueue>,
    /// The buckets that this replica held when the workflows were last listed.
    pub listed: watch::Sender<HeldBuckets>,
    /// Nodes that did not fit in their workflow can take hundreds of megabytes, so one such is archived at a time.
    pub unpacking: Semaphore,
    pub last_selector: LastSelector,
}

impl Shared {
    pub(crate) fn new(environment: Environment, options: Options, policy: Policy) -> Arc<Self> {
        let databases = Databases::new(&environment);
        Arc::new(Self {
            client: environment.client.clone(),
            nodes: NodeStore::new(databases.clone(), policy),
            databases,
            environment,
            options,
            work_queue: Arc::new(WorkQueue::new(Scope::OwnBuckets)),
            listed: watch::Sender::default(),
            unpacking: Semaphore::new(1),
            last_selector: LastSelector::default(),
        })
    }

    /// Reads an object as it is now. `None` means that there is none.
    pub(crate) async fn read(&self, request: ApiRequest) -> Result<Option<Object>, ApiError> {
        ApiError::optional(self.client.send_with_retry(&request).await)?.map(Object::parse).transpose()
    }

    /// Makes a change that has preconditions. That the object has changed or gone is no failure.
    /// It is tried once, so that a namespace whose admission webhook is down keeps no worker from the others.
    pub(crate) async fn change(&self, request: ApiRequest) -> Result<bool, ApiError> {
        match self.client.send(&request.metadata_only().priority(Priority::Background)).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(false),
            reply => reply.map(|_| true),
        }
    }
}
