//! Watches finished workflows and the pods that are marked for deletion. The workflow-controller watches neither.

use std::sync::Arc;

use argosy_core::keys::label;
use argosy_runtime::{Resource, Sighting, Watch};

use crate::artifacts::Collector;
use crate::record::{Finished, Retired};
use crate::schedule::Schedule;
use crate::shared::{Shared, WORKFLOWS};

pub(crate) async fn workflows(shared: Arc<Shared>, artifacts: Arc<Collector>) {
    let selector = format!("{}=true,{}", label::COMPLETED, shared.environment.instance_selector());
    let watch = Watch::new(WORKFLOWS, &shared.environment.managed_namespace).labels(selector);
    let forget = |uid: &str| {
        shared.archiver.forget(uid);
        artifacts.forget(uid);
    };
    let take = |sighting| match sighting {
        Sighting::Dropped(_) | Sighting::Extended => {}
        Sighting::ListBegan => shared.tell(Schedule::workflow_list_began),
        Sighting::Present(object) => {
            let workflow = Finished::of(&object);
            let id = &workflow.id;
            match workflow.has_artifacts {
                true => artifacts.observe(&id.namespace, &id.name, &id.uid, workflow.is_being_deleted),
                false => artifacts.forget(&id.uid),
            }
            shared.archiver.forget(&id.uid);
            if workflow.awaits_archive {
                shared.archiver.expect(&shared, &object);
            }
            shared.tell(|schedule| schedule.workflow_seen(workflow));
        }
        Sighting::Gone(header) => {
            forget(&header.uid);
            shared.tell(|schedule| schedule.workflow_left(&header.uid));
        }
        Sighting::ListEnded => {
            let (missing, counts) = shared.tell(|schedule| (schedule.workflow_list_ended(), schedule.counts()));
            missing.iter().for_each(|uid| forget(uid));
            shared.listed.cancel();
            tracing::info!(workflows = counts.iter().sum::<usize>(), "listed the finished workflows");
        }
    };
    watch.run_bare(shared.client.clone(), take).await;
}

pub(crate) async fn pods(shared: Arc<Shared>) {
    let selector = format!("{},{}=true,{}", label::POD_GC, label::COMPLETED, shared.environment.instance_selector());
    let watch = Watch::new(Resource::PODS, &shared.environment.managed_namespace).labels(selector).metadata_only();
    let take = |sighting| match sighting {
        Sighting::Dropped(_) | Sighting::Extended => {}
        Sighting::ListBegan => shared.tell(Schedule::pod_list_began),
        Sighting::Present(object) => match Retired::of(&object) {
            Some(pod) => shared.tell(|schedule| schedule.pod_seen(pod)),
            None => shared.tell(|schedule| schedule.pod_left(&object.header.uid)),
        },
        Sighting::Gone(header) => shared.tell(|schedule| schedule.pod_left(&header.uid)),
        Sighting::ListEnded => shared.tell(Schedule::pod_list_ended),
    };
    watch.run_bare(shared.client.clone(), take).await;
}
