//! Finds every workflow that may hold a lock after a takeover, whatever its labels say.
//!
//! Argo's workflows have no bucket or pool until the intake labels them, so a bucket's own list may miss a holder. And
//! a pool may have holders before it has a replica. A bucket's first owner therefore lists them all, and waits for its
//! own.

use std::collections::BTreeSet;
use std::time::Duration;

use argosy_core::Workflow;
use argosy_core::keys::label;
use argosy_core::names::DEFAULT_POOL;
use argosy_runtime::{ApiError, ApiRequest, Environment, Object, Resource, lock};
use tokio::time::{Instant, sleep};

use super::Locks;
use crate::home::Home;

const INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(15);

/// Names the pool that serves a namespace.
pub(super) type PoolOf<'a> = &'a (dyn Fn(&str) -> String + Send + Sync);

/// Lists the unfinished workflows that a controller has written to, and that `more` selects.
pub(super) fn started(environment: &Environment, more: &str) -> ApiRequest {
    let (completed, phase, instance) = (label::COMPLETED, label::PHASE, environment.instance_selector());
    let selector = format!("{completed}!=true,{phase} in (Pending,Running),{instance},{more}");
    let all = ApiRequest::list(Resource::of::<Workflow>(), &environment.managed_namespace);
    all.query("labelSelector", selector.trim_end_matches(','))
}

/// Never returns.
pub(super) async fn serve(locks: &Locks, pool_of: PoolOf<'_>) {
    let wanted = lock(&locks.0.state).start.wants_scan.clone();
    let is_needed = || {
        let state = lock(&locks.0.state);
        state.start.needs_scan(&state.replica)
    };
    loop {
        wanted.notified().await;
        let mut warns_at = Instant::now() + WARNING_INTERVAL;
        while is_needed() {
            match take(locks, pool_of).await {
                Ok(Some(workflow)) if Instant::now() >= warns_at => {
                    tracing::warn!(
                        workflow,
                        "admitting nothing until this workflow is labelled and its locks are known"
                    );
                    warns_at = Instant::now() + WARNING_INTERVAL;
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot list the workflows that may hold locks; trying again"),
            }
            sleep(INTERVAL).await;
        }
    }
}

/// Returns a workflow that the listed buckets still wait for.
async fn take(locks: &Locks, pool_of: PoolOf<'_>) -> Result<Option<String>, ApiError> {
    let environment = &locks.0.environment;
    let own_pool = environment.shard.pool().unwrap_or(DEFAULT_POOL);
    let (mut pools, mut own) = (BTreeSet::new(), Vec::new());
    let note = |workflow: Object| match Home::of(&workflow, pool_of) {
        Home { pool, bucket } if pool == own_pool => own.push((workflow.header, bucket)),
        Home { pool, .. } => drop(pools.insert(pool)),
    };
    environment.client.list(&started(environment, "").metadata_only(), note).await?;
    let mut awaited = None;
    locks.change(|state| {
        own.retain(|(workflow, _)| !state.listeners.contains_key(&workflow.uid));
        let first = own.iter().find(|(_, bucket)| state.start.is_listed(*bucket));
        awaited = first.map(|(workflow, _)| format!("{}/{}", workflow.namespace, workflow.name));
        state.start.scanned(own.into_iter().map(|(workflow, bucket)| (workflow.uid, bucket)).collect());
        state.replica.expect_pools(pools);
    });
    Ok(awaited)
}
