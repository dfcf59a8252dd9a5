//! Follows the worker sets of the standing workers, so that a controller knows where it need not start a pod.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use argosy_core::standing::{Job, Presence, WorkerSet};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{Change, Environment, Resource, Watch, lock};

/// Pods can do the work, so nothing waits longer than this for the first list.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StandingWorkers {
    /// By namespace, with the Lease's UID.
    by_namespace: Mutex<HashMap<String, (String, WorkerSet)>>,
    listed: CancellationToken,
}

impl StandingWorkers {
    /// Returns only if we may not read the Leases, as under Argo's own role. Then there are no standing workers.
    pub async fn follow(&self, environment: &Environment, job: Job) {
        let leases = Watch::new(Resource::LEASES, &environment.managed_namespace);
        let leases = leases.fields(format!("metadata.name={}", job.lease()));
        let refusal = leases.run_if_allowed(environment.client.clone(), |change| self.note(change)).await;
        tracing::info!(lease = job.lease(), reason = %refusal, "standing workers are not used");
        self.listed.cancel();
    }

    /// Waits until [`Self::presence`] can be believed.
    pub async fn listed(&self) {
        let _ = tokio::time::timeout(LIST_TIMEOUT, self.listed.cancelled()).await;
        self.listed.cancel();
    }

    pub fn presence(&self, namespace: &str, service_account: &str) -> Presence {
        let sets = lock(&self.by_namespace);
        sets.get(namespace).map_or(Presence::Absent, |(_, workers)| workers.presence(service_account, Instant::now()))
    }

    fn note(&self, change: Change) {
        let mut by_namespace = lock(&self.by_namespace);
        match change {
            Change::Applied(object) => {
                let (uid, workers) = by_namespace.entry(object.header.namespace).or_default();
                *uid = object.header.uid;
                let lease = serde_json::from_slice(&object.body).unwrap_or_default();
                workers.update(&lease, Instant::now(), Timestamp::now());
            }
            Change::Left(header) => by_namespace.retain(|_, (uid, _)| *uid != header.uid),
            Change::Listed => self.listed.cancel(),
        }
    }
}
