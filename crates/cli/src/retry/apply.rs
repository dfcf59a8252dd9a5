//! Repairs a workflow on the cluster. The update is conditional, and a conflict has all of it worked out again.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail};
use argosy_core::keys::{annotation, label};
use argosy_core::{ObjectMeta, Workflow};
use argosy_repair::{Plan, Repair, Wishes, running_spec};
use argosy_runtime::{ApiError, ApiRequest, Object, Resource};
use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::store::{Form, Store, WORKFLOWS};

pub(super) const MOST_TRIES: usize = 10;
const DELETIONS_AT_ONCE: usize = 32;
const SELF_REVIEWS: Resource = Resource { prefix: "/apis/authentication.k8s.io/v1", plural: "selfsubjectreviews" };

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    #[serde(flatten)]
    pub plan: Plan,
}

pub(crate) async fn carry_out(
    cluster: &Cluster,
    store: &Store,
    given: &str,
    mut wishes: Wishes,
    dry_run: bool,
) -> Result<Report> {
    let mut workflow = cluster.workflow(given).await?;
    let ObjectMeta { namespace, name, uid, labels, .. } = workflow.metadata.clone();
    let refused = || format!("cannot retry {namespace}/{name}");
    if !dry_run {
        wishes.user = user(cluster).await;
    }
    for _ in 0..MOST_TRIES {
        let (Repair { workflow: repaired, mut plan }, form) =
            work_out(cluster, store, workflow, &wishes).await.with_context(refused)?;
        if dry_run || write(cluster, repaired, &form, &mut plan).await.with_context(refused)? {
            return Ok(Report { namespace: namespace.to_string(), name: name.to_string(), dry_run, plan });
        }
        workflow = cluster.workflow(&name).await?;
        if workflow.metadata.uid != uid || workflow.metadata.labels.text(label::ATTEMPT) != labels.text(label::ATTEMPT)
        {
            return Err(anyhow!("someone else has just run it again").context(refused()));
        }
    }
    Err(anyhow!("something else changed it during each of {MOST_TRIES} tries").context(refused()))
}

async fn work_out(cluster: &Cluster, store: &Store, mut workflow: Workflow, wishes: &Wishes) -> Result<(Repair, Form)> {
    let (current, refusal) =
        cluster.current_templates(&workflow.metadata, &[&workflow.spec, running_spec(&workflow)]).await;
    if let Some(error) = refusal.filter(|_| wishes.refreshes_templates) {
        return Err(error).context("its templates cannot be refreshed");
    }
    let form = store.load_nodes(cluster, &workflow.metadata, workflow.status.get_or_insert_default()).await?;
    let mut repair = argosy_repair::repair(workflow, wishes, &current, Timestamp::now())?;
    if wishes.refreshes_templates && current.library.is_empty() && current.cron.is_none() {
        repair.plan.notes.push("It has only templates of its own, so there were none to refresh".to_owned());
    }
    Ok((repair, form))
}

/// Returns whether the workflow was still as it had been read.
///
/// The old pods go first, since Argo's controller would take one for the step that runs again. A rehearsal of the
/// update comes before that, so that none is deleted for a repair which the server refuses.
async fn write(cluster: &Cluster, mut workflow: Workflow, form: &Form, plan: &mut Plan) -> Result<bool> {
    form.pack(&mut workflow).await?;
    // Listed now, they cannot be those of an attempt that someone else has begun.
    let pods = spent_pods(cluster, &workflow.metadata, &plan.spent_nodes).await;
    let update = update(&workflow);
    if pods.as_ref().is_ok_and(|pods| !pods.is_empty())
        && !send(cluster, &update.clone().query("dryRun", "All")).await?
    {
        return Ok(false);
    }
    if let Err(error) = async { delete(cluster, pods?).await }.await {
        plan.notes.push(format!("Its old pods are left, for Argosy's controller to replace: {error}"));
    }
    send(cluster, &update).await
}

/// It is conditional on the workflow's `resourceVersion`.
pub(super) fn update(workflow: &Workflow) -> ApiRequest {
    let metadata = &workflow.metadata;
    ApiRequest::update(WORKFLOWS, &metadata.namespace, &metadata.name, &json!(workflow))
        .without_warnings()
        .metadata_only()
}

/// Returns whether the workflow was still as it had been read.
pub(super) async fn send(cluster: &Cluster, update: &ApiRequest) -> Result<bool> {
    match cluster.bytes(update).await {
        Ok(reply) => Ok(reply.is_some()),
        Err(error) if error.is_conflict() => Ok(false),
        Err(error @ ApiError::Unreachable(_)) => bail!("{error}. The change may have been made all the same"),
        Err(error) => Err(error.into()),
    }
}

async fn spent_pods(cluster: &Cluster, workflow: &ObjectMeta, nodes: &[String]) -> Result<Vec<ApiRequest>, ApiError> {
    let nodes: HashSet<&str> = nodes.iter().map(String::as_str).collect();
    let mut deletions = Vec::new();
    let take = |object: Object| {
        let pod = argosy_runtime::metadata(&object.body);
        let is_spent = pod.annotations.text(annotation::NODE_ID).is_some_and(|id| nodes.contains(id));
        if is_spent && pod.owner_references.iter().any(|owner| owner.uid == workflow.uid) {
            deletions
                .push(ApiRequest::delete(Resource::PODS, &workflow.namespace, &pod.name, &pod.uid).metadata_only());
        }
    };
    if !nodes.is_empty() {
        let selector = format!("{}={}", label::WORKFLOW, workflow.name);
        let list = ApiRequest::list(Resource::PODS, &workflow.namespace).query("labelSelector", &selector);
        cluster.each(&list.metadata_only(), take).await?;
    }
    Ok(deletions)
}

async fn delete(cluster: &Cluster, deletions: Vec<ApiRequest>) -> Result<(), ApiError> {
    let sent = stream::iter(deletions).map(|deletion| async move { cluster.bytes(&deletion).await });
    let mut replies = sent.buffer_unordered(DELETIONS_AT_ONCE);
    while let Some(reply) = replies.next().await {
        // A conflict means that another pod has the name by now.
        reply.err().filter(|error| !error.is_conflict()).map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Whom the API server takes the caller for.
pub(super) async fn user(cluster: &Cluster) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reply = cluster.get::<Value>(&ApiRequest::create(SELF_REVIEWS, "", &review)).await.ok()??;
    reply["status"]["userInfo"]["username"].as_str().map(String::from)
}
