//! Labels a finished pod completed, which takes it out of the watch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use argosy_core::keys::label;
use argosy_engine::observed::{Pod, PodPhase};
use argosy_runtime::{ApiError, Call, Lane, Resource, protobuf};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{STATUS_FINALIZER, collection, has_status_finalizer, report};
use crate::handle::WorkflowId;
use crate::shared::Shared;

/// For all originals together, in bytes. It holds some 400 small pods.
static ROOM: Semaphore = Semaphore::const_new(1 << 20);

/// A finished pod as the watch sent it. Sending that back with a label costs the API server less than a patch,
/// for which it turns the whole pod into JSON and back.
pub(crate) struct Original {
    body: Bytes,
    _room: SemaphorePermit<'static>,
}

impl Original {
    pub(crate) fn keep(pod: &Pod, body: &Bytes) -> Option<Self> {
        let size = body.len().try_into().ok().filter(|_| pod.has_ended() && protobuf::is_protobuf(body))?;
        Some(Self { _room: ROOM.try_acquire_many(size).ok()?, body: body.clone() })
    }
}

/// What retiring sets in a pod's metadata.
#[derive(Default)]
pub(super) struct Marks {
    pub(super) labels: Vec<(&'static str, String)>,
    pub(super) annotations: Vec<(&'static str, String)>,
}

/// Retires a pod that we no longer have, as after a gap in the watch. Only the pod says whether `podGC` applies to it.
pub(crate) fn read_and_retire(shared: &Arc<Shared>, workflow: &Arc<WorkflowId>, name: String, uid: String) {
    let (owned, workflow) = (shared.clone(), workflow.clone());
    shared.chore(async move {
        let call = Call::get(Resource::PODS, &workflow.namespace, &name).lane(Lane::Background);
        match owned.client.read::<Pod>(&call).await {
            Ok(Some(pod)) if pod.metadata.uid == *uid => retire(&owned, &workflow, &pod, None),
            outcome => report(outcome.map(drop), "read", &name),
        }
    });
}

/// Either way clears the record of who set each field. It is half of a pod, and updating it half of a write's cost.
pub(crate) fn retire(shared: &Arc<Shared>, workflow: &WorkflowId, pod: &Pod, original: Option<Original>) {
    let mut marks = Marks { labels: vec![(label::COMPLETED, "true".to_owned())], ..Marks::default() };
    collection::mark(pod, Timestamp::now(), &mut marks);
    let failed = pod.status.phase == PodPhase::Failed;
    let logs_spec = shared
        .settings()
        .config
        .pod_spec_log_strategy
        .as_ref()
        .is_some_and(|strategy| strategy.all_pods == Some(true) || failed && strategy.failed_pod == Some(true));
    let finish = |call: Call| if logs_spec { call } else { call.metadata_only() }.lane(Lane::Background);

    let update = original.filter(|_| !has_status_finalizer(pod)).and_then(|Original { body, _room }| {
        let body = protobuf::amended(&body, &marks.labels, &marks.annotations).ok()?;
        Some((finish(Call::update_in_protobuf(Resource::PODS, &workflow.namespace, &pod.metadata.name, body)), _room))
    });
    let patch = finish(patch(workflow, pod, &marks));
    let (owned, name) = (shared.clone(), pod.metadata.name.to_string());
    shared.chore(async move {
        let outcome = send(&owned, update, &patch).await.map(|reply| {
            if logs_spec && let Ok(pod) = serde_json::from_slice::<Value>(&reply) {
                tracing::info!(pod = name, spec = %pod["spec"], "pod spec");
            }
        });
        report(outcome, "label", &name);
    });
}

fn patch(workflow: &WorkflowId, pod: &Pod, marks: &Marks) -> Call {
    // With the UID, the patch fails on a later pod of the same name.
    let mut patch = json!({"metadata": {"uid": pod.metadata.uid, "managedFields": [{}]}});
    for (field, entries) in [("labels", &marks.labels), ("annotations", &marks.annotations)] {
        entries.iter().for_each(|(key, value)| patch["metadata"][field][key] = value.as_str().into());
    }
    if has_status_finalizer(pod) {
        patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = json!([STATUS_FINALIZER]);
        Call::strategic_patch(Resource::PODS, &workflow.namespace, &pod.metadata.name, &patch)
    } else {
        Call::merge_patch(Resource::PODS, &workflow.namespace, &pod.metadata.name, &patch)
    }
}

/// The update holds the pod's version, so it fails if anyone has changed the pod since. The patch then follows.
async fn send(shared: &Shared, update: Option<(Call, SemaphorePermit<'_>)>, patch: &Call) -> Result<Bytes, ApiError> {
    let lacks_update = &shared.pods.lacks_update;
    if let Some((update, _room)) = update.filter(|_| !lacks_update.load(Ordering::Relaxed)) {
        match shared.client.send(&update).await {
            Err(error) if error.is_denial() && !lacks_update.swap(true, Ordering::Relaxed) => {
                tracing::info!(%error, "labelling pods by patch, which costs the API server more");
            }
            Err(error) if !error.is_not_found() => tracing::debug!(%error, "labelling a pod by patch"),
            outcome => return outcome,
        }
    }
    shared.client.persist(patch).await
}
