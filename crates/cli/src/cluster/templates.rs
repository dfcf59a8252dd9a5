//! Reads what a workflow's templates come from, as it is now.

use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{ClusterWorkflowTemplate, CronWorkflow, ObjectMeta, WorkflowSpec, WorkflowTemplate};
use argosy_engine::library::LibraryKey;
use argosy_repair::Current;
use argosy_runtime::{ApiError, ApiRequest, Resource};
use futures::future::join_all;

use super::Cluster;

impl Cluster {
    /// All that these specs of a workflow refer to, and its CronWorkflow. What may not be read is left out, and the
    /// first such refusal is returned too.
    pub(crate) async fn current_templates(
        &self,
        workflow: &ObjectMeta,
        specs: &[&WorkflowSpec],
    ) -> (Current, Option<ApiError>) {
        let (mut current, mut refusal, mut unreadable) = (Current::default(), None, Vec::new());
        if let Some(name) = workflow.labels.text(label::CRON_WORKFLOW) {
            match self
                .get::<CronWorkflow>(&ApiRequest::get(Resource::of::<CronWorkflow>(), &workflow.namespace, name))
                .await
            {
                Ok(cron) => current.cron = cron.and_then(|cron| Some(cron.spec?.workflow_spec)),
                Err(error) => refusal = Some(error),
            }
        }
        loop {
            let specs = specs.iter().copied().chain(&current.cron);
            let mut missing = Vec::from_iter(specs.flat_map(|spec| current.library.missing(spec)));
            missing.sort();
            missing.dedup();
            missing.retain(|key| !unreadable.contains(key));
            if missing.is_empty() {
                return (current, refusal);
            }
            let found = join_all(missing.iter().map(|key| self.template_spec(&workflow.namespace, key))).await;
            for (key, found) in missing.into_iter().zip(found) {
                match found {
                    Ok(spec) => current.library.insert(key, spec.map(Arc::new)),
                    Err(error) => {
                        refusal.get_or_insert(error);
                        unreadable.push(key);
                    }
                }
            }
        }
    }

    async fn template_spec(&self, namespace: &str, key: &LibraryKey) -> Result<Option<WorkflowSpec>, ApiError> {
        let request = match key.cluster {
            true => ApiRequest::get(Resource::of::<ClusterWorkflowTemplate>(), "", &key.name),
            false => ApiRequest::get(Resource::of::<WorkflowTemplate>(), namespace, &key.name),
        };
        Ok(self.get::<WorkflowTemplate>(&request).await?.map(|template| template.spec))
    }
}
