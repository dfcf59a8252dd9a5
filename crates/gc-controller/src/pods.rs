//! Deletes the pods that `podGC` has no more use for.

use argosy_core::keys::label;
use argosy_core::names;
use argosy_core::selector::LabelSelector;
use argosy_runtime::{ApiError, ApiRequest, Resource};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::record::{Identity, Metadata, NO_ATTEMPT, Outline, Retired, UNLABELLED, Uid};
use crate::shared::{Shared, WORKFLOWS};

/// The selector of the workflow that was last read for one. A workflow's pods tend to be due together.
pub(crate) type LastSelector = Mutex<Option<(Uid, Option<LabelSelector>)>>;

pub(crate) async fn delete(shared: &Shared, pod: &Retired) -> Result<(), ApiError> {
    let Identity { namespace, name, uid, version, .. } = &pod.id;
    if pod.attempt == NO_ATTEMPT && !is_selected(shared, pod).await? {
        let patch = json!({"metadata": {"resourceVersion": version, "labels": {label::POD_GC: null}}});
        return shared.change(ApiRequest::merge_patch(Resource::PODS, namespace, name, &patch)).await.map(drop);
    }
    let grace = shared.environment.config.borrow().pod_gc_grace_period_seconds;
    let options =
        json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace, "propagationPolicy": "Background"});
    if shared.change(ApiRequest::delete_with(Resource::PODS, namespace, name, &options)).await? {
        tracing::debug!("deleted the pod");
    }
    Ok(())
}

/// Gives a pod that Argo's controller made the bucket of its workflow, so that the replica which sees the workflow end
/// also sees the pod.
pub(crate) async fn label(shared: &Shared, pod: &Retired) -> Result<(), ApiError> {
    let (Identity { namespace, name, version, .. }, Some((owner, uid))) = (&pod.id, &pod.workflow) else {
        return Ok(());
    };
    let workflow = shared.read(ApiRequest::get(WORKFLOWS, namespace, owner).metadata_only()).await?;
    let Some(workflow) = workflow.filter(|workflow| workflow.header.uid == **uid) else { return Ok(()) };
    let bucket = match Metadata::of(&workflow).labels.text(label::COMPLETED) {
        Some("true") => UNLABELLED.home(&workflow.header),
        // As the workflow-controller will label it.
        _ => workflow.header.bucket.unwrap_or_else(|| names::bucket(uid)),
    };
    let patch = json!({"metadata": {"resourceVersion": version, "labels": {label::BUCKET: bucket.to_string()}}});
    shared.change(ApiRequest::merge_patch(Resource::PODS, namespace, name, &patch)).await.map(drop)
}

/// A pod that Argo's controller made does not carry its workflow's selector, so it was marked without regard to that.
async fn is_selected(shared: &Shared, pod: &Retired) -> Result<bool, ApiError> {
    let Some(selector) = selector(shared, pod).await? else { return Ok(false) };
    if selector == LabelSelector::default() {
        return Ok(true);
    }
    let live = shared.read(ApiRequest::get(Resource::PODS, &pod.id.namespace, &pod.id.name).metadata_only()).await?;
    Ok(live.map(|live| Metadata::of(&live).labels).is_some_and(|labels| selector.selects(|key| labels.text(key))))
}

/// `None` if the workflow is gone or its selector cannot be read.
async fn selector(shared: &Shared, pod: &Retired) -> Result<Option<LabelSelector>, ApiError> {
    let Some((name, uid)) = &pod.workflow else { return Ok(None) };
    let mut last = shared.last_selector.lock().await;
    if let Some((_, selector)) = last.as_ref().filter(|(known, _)| known == uid) {
        return Ok(selector.clone());
    }
    let workflow = shared.read(ApiRequest::get(WORKFLOWS, &pod.id.namespace, name)).await?;
    let outline = workflow.filter(|it| it.header.uid == **uid).and_then(|workflow| Outline::of(&workflow).ok());
    let selector = outline.and_then(|outline| Option::<LabelSelector>::deserialize(outline.pod_selector()).ok());
    Ok(last.insert((uid.clone(), selector.map(Option::unwrap_or_default))).1.clone())
}
