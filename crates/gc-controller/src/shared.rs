//! What the watches, the jobs and the sweeps have in common.

use std::sync::{Arc, Mutex};

use argosy_core::Workflow;
use argosy_runtime::nodes::{NodeStore, Policy};
use argosy_runtime::{ApiError, Call, Client, Databases, Environment, Lane, Object, Resource, lock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::archive::Archiver;
use crate::options::Options;
use crate::pods::Selectors;
use crate::schedule::Schedule;

pub(crate) const WORKFLOWS: Resource = Resource::of::<Workflow>();

pub(crate) struct Shared {
    pub environment: Environment,
    pub client: Client,
    pub options: Options,
    pub databases: Databases,
    pub nodes: NodeStore,
    pub archiver: Archiver,
    pub selectors: Selectors,
    pub schedule: Mutex<Schedule>,
    /// Says that the schedule may have a job, or another deadline.
    pub changed: Notify,
    /// Cancelled once the first list of workflows has ended.
    pub listed: CancellationToken,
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
            archiver: Archiver::default(),
            selectors: Selectors::default(),
            schedule: Mutex::default(),
            changed: Notify::new(),
            listed: CancellationToken::new(),
        })
    }

    pub(crate) fn tell<T>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let outcome = change(&mut lock(&self.schedule));
        self.changed.notify_one();
        outcome
    }

    /// Reads an object as it is now. `None` means that there is none.
    pub(crate) async fn read(&self, call: Call) -> Result<Option<Object>, ApiError> {
        match self.client.persist(&call).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => Object::parse(reply?).map(Some),
        }
    }

    /// Makes a change that has preconditions. That the object has changed or gone is no failure.
    /// It is tried once, so that a namespace whose admission webhook is down keeps no worker from the others.
    pub(crate) async fn change(&self, call: Call) -> Result<bool, ApiError> {
        match self.client.send(&call.metadata_only().lane(Lane::Background)).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(false),
            reply => reply.map(|_| true),
        }
    }
}
