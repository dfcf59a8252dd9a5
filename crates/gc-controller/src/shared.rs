//! What the watches, the jobs and the sweeps have in common.

use std::sync::Arc;

use argosy_core::Workflow;
use argosy_runtime::nodes::{NodeStore, Policy};
use argosy_runtime::{ApiError, Call, Client, Databases, Environment, Held, Lane, Object, Resource};
use tokio::sync::watch;

use crate::archive::Archiver;
use crate::desk::{Desk, Duty};
use crate::options::Options;
use crate::pods::Selectors;

pub(crate) const WORKFLOWS: Resource = Resource::of::<Workflow>();

pub(crate) struct Shared {
    pub environment: Environment,
    pub client: Client,
    pub options: Options,
    pub databases: Databases,
    pub nodes: NodeStore,
    pub archiver: Archiver,
    pub selectors: Selectors,
    pub desk: Arc<Desk>,
    /// What was held when the workflows were last listed.
    pub listed: watch::Sender<Held>,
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
            desk: Arc::new(Desk::new(Duty::OwnBuckets)),
            listed: watch::Sender::default(),
        })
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
