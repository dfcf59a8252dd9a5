//! Applies `retentionPolicy`, whose counts span all buckets. While there is one, a single replica watches the metadata
//! of every finished workflow.

use std::sync::Arc;

use argosy_runtime::{BucketGuard, HeldBuckets, WatchEvent};

use crate::record::Finished;
use crate::schedule::Schedule;
use crate::shared::Shared;
use crate::work_queue::{Scope, WorkQueue};
use crate::{jobs, watches};

/// Never returns.
pub(crate) async fn run(shared: Arc<Shared>) {
    shared.environment.shard.run_singleton(|guard| while_set(&shared, guard)).await;
}

async fn while_set(shared: &Arc<Shared>, guard: BucketGuard) {
    let mut config = shared.environment.config.clone();
    while config.wait_for(|config| config.retention_policy.is_some()).await.is_ok() {
        let work_queue = Arc::new(WorkQueue::new(Scope::Retention(guard.clone())));
        tokio::select! {
            () = watch(shared, &work_queue) => {}
            () = jobs::work(shared.clone(), work_queue.clone()) => {}
            true = async { config.wait_for(|config| config.retention_policy.is_none()).await.is_ok() } => {}
        }
    }
}

async fn watch(shared: &Shared, work_queue: &WorkQueue) {
    let no_load = HeldBuckets::default();
    let take = |event| match event {
        WatchEvent::ListBegan => work_queue.tell(Schedule::workflow_list_began),
        WatchEvent::Present(object) => {
            let workflow = Finished::of_metadata(&object);
            work_queue.show(&no_load, |schedule| schedule.workflow_seen(workflow));
        }
        WatchEvent::Gone(header) => work_queue.show(&no_load, |schedule| schedule.workflow_left(&header.uid)),
        WatchEvent::ListEnded => drop(work_queue.show(&no_load, Schedule::workflow_list_ended)),
        WatchEvent::Dropped(_) | WatchEvent::Extended => {}
    };
    watches::finished(shared).metadata_only().run_raw(shared.client.clone(), take).await;
}
