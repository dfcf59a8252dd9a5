//! Creates, reads, stops, labels and deletes the pods of workflows.

mod collection;
mod create;
mod image_volumes;
mod init_needs;
mod quota;
mod retire;
mod stop;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use argosy_core::{List, WorkflowTaskResult};
use argosy_engine::NodeId;
use argosy_pods::observed::Pod;
use argosy_pods::{PodEvent, StopScope};
use argosy_runtime::{ApiError, ApiRequest, Backoff, Client, Priority, Resource};
use serde::Deserialize;
use serde_json::json;

pub(crate) use self::create::{Creations, PodCreator, token_secret};
pub(crate) use self::retire::Retirement;
use crate::background::BackgroundTasks;
use crate::handle::{RunHandle, WorkflowId};
use crate::settings::LiveSettings;

/// Argo can put this on its pods, which we may have taken over.
const STATUS_FINALIZER: &str = "workflows.argoproj.io/status";

/// Acts on pods that exist already. [`PodCreator`] makes them.
pub(crate) struct PodClient {
    client: Client,
    settings: LiveSettings,
    background: BackgroundTasks,
    /// The stops that are under way, by the pod's UID.
    stopping: Mutex<HashSet<(String, StopScope)>>,
}

impl PodClient {
    pub(crate) fn new(client: &Client, settings: &LiveSettings, background: &BackgroundTasks) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            settings: settings.clone(),
            background: background.clone(),
            stopping: Mutex::default(),
        })
    }

    /// Tells the backend what the API server has under this name.
    pub(crate) fn read(&self, run: &RunHandle, node: NodeId, name: String) {
        let client = self.client.clone();
        let asker = run.clone();
        run.spawn(async move {
            let request = ApiRequest::get(Resource::PODS, &asker.workflow().namespace, &name);
            let mut backoff = Backoff::default();
            loop {
                match client.read(&request).await {
                    Ok(pod) => return asker.send_to_pods(PodEvent::Read(node, pod)),
                    Err(error) => tracing::warn!(pod = name, %error, "cannot read a pod; trying again"),
                }
                backoff.wait().await;
            }
        });
    }

    /// Argo's role may list task results, but not get them.
    pub(crate) fn read_result(&self, run: &RunHandle, node: NodeId) {
        #[derive(Deserialize)]
        struct Results {
            items: List<Arc<WorkflowTaskResult>>,
        }
        let client = self.client.clone();
        let asker = run.clone();
        run.spawn(async move {
            let request = ApiRequest::list(Resource::of::<WorkflowTaskResult>(), &asker.workflow().namespace);
            let list =
                client.read::<Results>(&request.query("fieldSelector", &format!("metadata.name={}", &*node))).await;
            let result = list.ok().flatten().and_then(|list| list.items.first().cloned());
            asker.send_to_pods(PodEvent::ResultRead(node, result));
        });
    }

    /// A run may be waiting to use the name again, so this does not queue behind labels.
    pub(crate) fn delete(self: &Arc<Self>, workflow: &Arc<WorkflowId>, name: String, uid: String, is_forced: bool) {
        let pods = self.clone();
        let workflow = workflow.clone();
        let grace = if is_forced { Some(0) } else { self.settings.current().config.pod_gc_grace_period_seconds };
        self.background.spawn(async move {
            pods.delete_now(&workflow.namespace, &name, &uid, grace).await;
        });
    }

    /// `grace` is in seconds, and by default the pod's own. Returns whether the API server agreed.
    async fn delete_now(&self, namespace: &str, name: &str, uid: &str, grace: Option<i64>) -> bool {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace});
        let request = ApiRequest::delete_with(Resource::PODS, namespace, name, &options)
            .metadata_only()
            .priority(Priority::PodCreation);
        let outcome = async {
            let reply = self.client.send_with_retry(&request).await?;
            if serde_json::from_slice(&reply).is_ok_and(|pod| has_status_finalizer(&pod)) {
                let patch =
                    json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [STATUS_FINALIZER]}});
                self.client
                    .send_with_retry(&ApiRequest::strategic_patch(Resource::PODS, namespace, name, &patch))
                    .await?;
            }
            Ok(())
        };
        let outcome = outcome.await;
        let is_deleted = outcome.is_ok();
        report(outcome, "delete", name);
        is_deleted
    }
}

fn has_status_finalizer(pod: &Pod) -> bool {
    pod.metadata.finalizers.iter().any(|finalizer| finalizer == STATUS_FINALIZER)
}

/// That the pod is gone or replaced is no failure.
fn report(outcome: Result<(), ApiError>, action: &str, pod: &str) {
    match outcome {
        Err(error) if !error.is_not_found() && !error.is_conflict() && !error.to_string().contains("metadata.uid") => {
            tracing::warn!(pod, %error, "cannot {action} a pod");
        }
        _ => {}
    }
}
