//! Answers the reads and small changes that a run waits for.

mod baseline;
mod cache;
mod repository;

use std::sync::Arc;

use argosy_core::{ClusterWorkflowTemplate, WorkflowTemplate};
use argosy_engine::{Reply, Request};
use argosy_runtime::{ApiError, ApiRequest, Backoff, BucketGuard, Client, Resource, is_owned};
use serde_json::Value;

pub(crate) use self::baseline::Baselines;
pub(crate) use self::cache::MemoizationCache;
use crate::handle::WorkflowId;
use crate::lookups::Lookups;
use crate::notices::Notices;
use crate::settings::LiveSettings;
use crate::task_sets::TaskSets;

pub(crate) struct Requests {
    pub(crate) client: Client,
    pub(crate) settings: LiveSettings,
    pub(crate) lookups: Lookups,
    pub(crate) notices: Notices,
    pub(crate) task_sets: Arc<TaskSets>,
    pub(crate) cache: Arc<MemoizationCache>,
    /// `None` if durations are not estimated.
    pub(crate) baselines: Option<Baselines>,
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

fn done<T>(outcome: Result<T, impl ToString>) -> Result<Reply, String> {
    outcome.map(|_| Reply::Done).map_err(text)
}

impl Requests {
    /// After a restart, thousands of runs may wait here for the same template. The other requests are boxed, which
    /// keeps this future small.
    pub(crate) async fn answer(
        &self,
        bucket_guard: &BucketGuard,
        workflow: &Arc<WorkflowId>,
        request: Request,
    ) -> Result<Reply, String> {
        let namespace = workflow.namespace.as_str();
        let lookups = &self.lookups;
        match request {
            Request::ConfigMap { name } => Reply::config_map(
                &name,
                lookups.fresh(Resource::CONFIG_MAPS, namespace, &name).await.map_err(text)?.as_deref(),
            ),
            Request::ArtifactRepository(reference) => {
                let found = repository::find(lookups, &self.settings.current(), namespace, reference.as_ref()).await;
                found.map(|found| Reply::ArtifactRepository(Box::new(found))).map_err(text)
            }
            // These are not cached, since a template that was applied just before its workflow must be seen.
            Request::Template(key) => {
                let (resource, namespace) = if key.cluster {
                    (Resource::of::<ClusterWorkflowTemplate>(), "")
                } else {
                    (Resource::of::<WorkflowTemplate>(), namespace)
                };
                Reply::template(&key, lookups.fresh(resource, namespace, &key.name).await.map_err(text)?.as_deref())
            }
            Request::CacheEntry { name, key } => {
                let found = Box::pin(self.cache.read(&name, &key)).await.map_err(text)?;
                Reply::cache_entry(&name, &key, found.as_deref())
            }
            Request::Baseline { label, value } => match &self.baselines {
                Some(baselines) => Ok(Reply::Baseline(Box::pin(baselines.find(namespace, label, &value)).await)),
                None => Ok(Reply::Baseline(None)),
            },
            Request::WriteCache { name, key, node, outputs } => {
                done(Box::pin(self.cache.write(&name, &key, &node, outputs.as_deref())).await)
            }
            Request::CreateVolumeClaim(claim) => done(Box::pin(self.create_claim(workflow, claim)).await),
            Request::DeleteVolumeClaim { name } => done(self.delete(workflow, Resource::VOLUME_CLAIMS, &name).await),
            Request::CreateBudget(budget) => done(Box::pin(self.create(workflow, Resource::BUDGETS, &budget)).await),
            Request::DeleteBudget { name } => done(self.delete(workflow, Resource::BUDGETS, &name).await),
            Request::CloseTasks => {
                Box::pin(self.task_sets.close(bucket_guard, workflow)).await;
                Ok(Reply::Done)
            }
        }
    }

    async fn create_claim(&self, workflow: &Arc<WorkflowId>, claim: Value) -> Result<(), String> {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        let mut backoff = Backoff::default();
        while !self.create(workflow, Resource::VOLUME_CLAIMS, &claim).await.map_err(text)? {
            match self.lookups.get(Resource::VOLUME_CLAIMS, &workflow.namespace, name).await.map_err(text)? {
                // Left by the last attempt, or by a deleted workflow of the same name.
                Some(found) if !found["metadata"]["deletionTimestamp"].is_null() => {
                    self.wait(workflow, &mut backoff, format!("the earlier claim {name} is still being deleted")).await;
                }
                Some(found) if is_owned(&found, &workflow.uid) => break,
                Some(_) => return Err(format!("{name} pvc already exists with different ownerreference")),
                None => {}
            }
        }
        Ok(())
    }

    /// Returns whether the object is new. A quota can keep this waiting for long.
    async fn create(&self, workflow: &Arc<WorkflowId>, resource: Resource, object: &Value) -> Result<bool, ApiError> {
        let request = ApiRequest::create(resource, &workflow.namespace, object).metadata_only();
        let mut backoff = Backoff::default();
        loop {
            match self.client.send(&request).await {
                Ok(_) => return Ok(true),
                Err(error) if error.is_already_exists() => return Ok(false),
                Err(error) if error.is_transient() => self.wait(workflow, &mut backoff, error.to_string()).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Backs off, and says why the first time.
    async fn wait(&self, workflow: &Arc<WorkflowId>, backoff: &mut Backoff, reason: String) {
        if backoff.is_fresh() {
            tracing::info!(reason, "waiting");
            self.notices.warn(workflow, "WorkflowWaiting", reason);
        }
        backoff.wait().await;
    }

    /// Deletes the object if it is this workflow's.
    async fn delete(&self, workflow: &WorkflowId, resource: Resource, name: &str) -> Result<(), ApiError> {
        Box::pin(self.client.delete_owned(resource, &workflow.namespace, name, &workflow.uid)).await
    }
}
