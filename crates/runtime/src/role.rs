//! One controller's work within a process, from joining its group to having stored everything.

use argosy_shard::LocalMember;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::metrics::{Counted, ROLE_ACTIVE};
use crate::{Component, Environment, Group, ProcessError, Shard};

/// A component and its work, which returns once [`Environment::shutdown`] is cancelled and it has stored what it has.
/// Work that returns or panics before that ends the process, so a process that is healthy runs all its roles.
pub struct Role {
    pub(crate) group: Group,
    work: Box<dyn FnOnce(Environment) -> BoxFuture<'static, ()> + Send>,
}

/// What every role of a process gets from Argo's Lease.
#[derive(Clone)]
pub(crate) struct Leadership {
    pub(crate) term: u64,
    /// `None` if there is no election.
    pub(crate) deadline: Option<watch::Receiver<Instant>>,
}

impl Role {
    pub fn new<F>(component: Component, work: impl FnOnce(Environment) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { group: Group { component, pool: None }, work: Box::new(|environment| work(environment).boxed()) }
    }

    /// Shares the work only with the replicas of this pool.
    pub fn in_pool(mut self, pool: String) -> Self {
        self.group.pool = Some(pool);
        self
    }

    /// Works once the process leads, as a member of its group if it has joined one.
    pub(crate) async fn run(
        self,
        process: &Environment,
        joined: Option<(LocalMember, Shard)>,
        leadership: impl Future<Output = Leadership>,
    ) -> Result<(), ProcessError> {
        let (component, done) = (self.group.component, CancellationToken::new());
        let (local_member, shard) = joined.unzip();
        let own_deadline = local_member.as_ref().map(LocalMember::deadline);
        let planning = local_member.as_ref().map(LocalMember::planning);
        let active = ROLE_ACTIVE.with_label_values(&[component.to_string()]);
        let work = async {
            if let Some(Leadership { term, deadline }) = process.shutdown.run_until_cancelled(leadership).await {
                let _active = Counted::new(active);
                let shard = shard.unwrap_or_else(|| process.shard.clone()).in_term(term);
                let client = process.client.sibling(deadline.into_iter().chain(own_deadline).collect());
                let environment = Environment { client, shard, ..process.clone() };
                let _autoscaler = planning.map(|planning| {
                    let config = environment.own_config.clone();
                    let autoscaler = argosy_autoscaler::run(environment.installation(), config, self.group, planning);
                    AbortOnDropHandle::new(tokio::spawn(autoscaler))
                });
                // A task of its own, so that no long turn delays a renewal.
                let ended = tokio::spawn((self.work)(environment)).await;
                if ended.is_err() || !process.shutdown.is_cancelled() {
                    return Err(ProcessError::Ended(component));
                }
            }
            done.cancel();
            Ok(())
        };
        let serve = async {
            let Some(local_member) = local_member else { return Ok(()) };
            local_member.serve(done.clone()).await.map_err(|_| ProcessError::Evicted(component))
        };
        tokio::try_join!(work, serve).map(drop)
    }
}
