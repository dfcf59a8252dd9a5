//! Follows the rosters of the standing workers, so that a controller knows where it need not start a pod.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use argosy_core::standing::{Job, Presence, Roster};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{Change, Environment, Resource, Watch, lock};

/// Pods can do the work, so nothing waits longer than this for the first list.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StandingWorkers {
    /// By namespace, with the Lease's UID.
    rosters: Mutex<HashMap<String, (String, Roster)>>,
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
        let rosters = lock(&self.rosters);
        rosters.get(namespace).map_or(Presence::Absent, |(_, roster)| roster.presence(service_account, Instant::now()))
    }

    fn note(&self, change: Change) {
        let mut rosters = lock(&self.rosters);
        match change {
            Change::Applied(object) => {
                let (uid, roster) = rosters.entry(object.header.namespace).or_default();
                *uid = object.header.uid;
                roster.update(
                    &serde_json::from_slice(&object.body).unwrap_or_default(),
                    Instant::now(),
                    Timestamp::now(),
                );
            }
            Change::Left(header) => rosters.retain(|_, (uid, _)| *uid != header.uid),
            Change::Listed => self.listed.cancel(),
        }
    }
}
