//! Applies `retentionPolicy`, whose counts span all buckets. While there is one, a single replica watches the metadata
//! of every finished workflow.

use std::sync::Arc;

use argosy_runtime::{Held, Sighting, Tenure};

use crate::desk::{Desk, Duty};
use crate::record::Finished;
use crate::schedule::Schedule;
use crate::shared::Shared;
use crate::{jobs, watches};

/// Never returns.
pub(crate) async fn run(shared: Arc<Shared>) {
    let shared = &shared;
    let work = |tenure: Tenure| async move {
        tenure.ending().run_until_cancelled(while_set(shared, &tenure)).await;
    };
    shared.environment.shard.while_first(work).await;
}

async fn while_set(shared: &Arc<Shared>, tenure: &Tenure) {
    let mut config = shared.environment.config.clone();
    while config.wait_for(|config| config.retention_policy.is_some()).await.is_ok() {
        let desk = Arc::new(Desk::new(Duty::Retention(tenure.clone())));
        tokio::select! {
            () = watch(shared, &desk) => {}
            () = jobs::work(shared.clone(), desk.clone()) => {}
            true = async { config.wait_for(|config| config.retention_policy.is_none()).await.is_ok() } => {}
        }
    }
}

async fn watch(shared: &Shared, desk: &Desk) {
    let no_load = Held::default();
    let take = |sighting| match sighting {
        Sighting::ListBegan => desk.tell(Schedule::workflow_list_began),
        Sighting::Present(object) => {
            let workflow = Finished::of_metadata(&object);
            desk.show(&no_load, |schedule| schedule.workflow_seen(workflow));
        }
        Sighting::Gone(header) => desk.show(&no_load, |schedule| schedule.workflow_left(&header.uid)),
        Sighting::ListEnded => drop(desk.show(&no_load, Schedule::workflow_list_ended)),
        Sighting::Dropped(_) | Sighting::Extended => {}
    };
    watches::finished(shared).metadata_only().run_bare(shared.client.clone(), take).await;
}
