//! Which Deployments of an install are meant to serve an object.

use argosy_core::ObjectMeta;
use argosy_core::keys::label;
use argosy_runtime::{ApiError, Component};

use super::Cluster;
use super::install::{Deployment, Leases};

#[derive(Default)]
pub(crate) struct Serving {
    pub deployments: Vec<Deployment>,
    /// What each of the component's other Deployments serves instead.
    pub findings: Vec<String>,
    /// `None` if the install serves only other namespaces.
    pub leases: Option<Leases>,
}

impl Deployment {
    /// To begin a sentence with.
    pub(crate) fn title(&self) -> String {
        format!("The Deployment {}/{}", self.namespace, self.name)
    }
}

impl Cluster {
    /// `namespace` is the install's.
    pub(crate) async fn serving(
        &self,
        namespace: &str,
        component: Component,
        object: &ObjectMeta,
    ) -> Result<Serving, ApiError> {
        let instance = object.labels.text(label::INSTANCE_ID).filter(|id| !id.is_empty());
        let kind = if component == Component::Cron { "CronWorkflows" } else { "workflows" };
        let (mut serving, mut is_elsewhere) = (Serving::default(), false);
        for deployment in self.deployments(namespace).await?.into_iter().filter(|it| it.plays(component)) {
            let (name, config) = (deployment.title(), self.config(namespace, deployment.config_map()).await?);
            // If none of its settings can be read, any object may be meant for it.
            let is_foreign = config.as_ref().is_some_and(|config| config.instance_id.get() != instance);
            let config = config.unwrap_or_default();
            if is_foreign {
                let whom = config.instance_id.get().map_or("no instanceID".into(), |id| format!("the instanceID {id}"));
                serving.findings.push(format!("{name} serves {kind} with {whom}"));
            } else if let Some(only) = deployment.managed_namespace(&config).filter(|only| object.namespace != *only) {
                serving.findings.push(format!("{name} serves only the namespace {only}"));
                is_elsewhere = true;
            } else {
                serving.deployments.push(deployment);
            }
        }
        if !serving.deployments.is_empty() || !is_elsewhere {
            serving.leases = Some(self.leases(namespace, instance).await?);
        }
        Ok(serving)
    }
}
