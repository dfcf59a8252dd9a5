//! One controller's work within a process, from taking its Lease to having stored everything.

use std::fmt;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::lease::{Lease, Terms};
use crate::{Environment, ProcessError, metrics};

/// The controllers that Argosy is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[non_exhaustive]
pub enum Part {
    /// Runs workflows
    #[value(alias = "workflow-controller")]
    Workflow,
    /// Starts the workflows of CronWorkflows
    #[value(alias = "cron-controller")]
    Cron,
    /// Archives and cleans up what has finished
    #[value(alias = "gc-controller")]
    Gc,
    /// Validates at admission
    Webhook,
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Workflow => "workflow-controller",
            Self::Cron => "cron-controller",
            Self::Gc => "gc-controller",
            Self::Webhook => "webhook",
        })
    }
}

/// A part and its work, which returns once [`Environment::shutdown`] is cancelled and it has stored what it has.
/// Work that returns or panics before that ends the process, so a process that is healthy plays all its roles.
pub struct Role {
    part: Part,
    work: Box<dyn FnOnce(Environment) -> BoxFuture<'static, ()> + Send>,
}

impl Role {
    pub fn new<F>(part: Part, work: impl FnOnce(Environment) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { part, work: Box::new(|environment| work(environment).boxed()) }
    }

    /// Returns the Lease that it still holds.
    pub(crate) async fn play(self, process: &Environment, terms: Option<Terms>) -> Result<Option<Lease>, ProcessError> {
        let Self { part, work } = self;
        let environment = Environment { client: process.client.sibling(), ..process.clone() };
        let instance_id = process.config.borrow().instance_id.clone();
        let mut lease = terms
            .filter(|_| part != Part::Webhook)
            .map(|terms| Lease::new(environment.client.clone(), &process.namespace, part, instance_id.get(), terms));
        if let Some(lease) = &mut lease
            && process.shutdown.run_until_cancelled(lease.acquire()).await.is_none()
        {
            return Ok(None);
        }
        if part != Part::Webhook {
            metrics::IS_LEADER.set(1);
        }
        let lost = async {
            match &mut lease {
                Some(lease) => lease.keep().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = lost => return Err(ProcessError::LeaseLost(part)),
            // A task of its own, so that no long turn delays a renewal.
            ended = tokio::spawn(work(environment)) => {
                if ended.is_err() || !process.shutdown.is_cancelled() {
                    return Err(ProcessError::Ended(part));
                }
            }
        }
        Ok(lease)
    }
}
