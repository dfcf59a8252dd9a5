//! Whether any controller serves a CronWorkflow and in which zone, by the Leases and Deployments that can be seen.

use std::collections::BTreeSet;

use argosy_core::ObjectMeta;
use argosy_runtime::{ApiError, Component};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cluster::Cluster;
use crate::cluster::install::{Deployment, Product};

#[derive(Debug, Default)]
pub(crate) struct Controller {
    pub is_running: bool,
    /// Whether something shows that one ought to be running. One outside the cluster may leave no trace.
    pub is_expected: bool,
    /// Whether the Deployment that serves it is Argo's, which knows nothing of backfills.
    pub is_argos: bool,
    /// What the Deployments show.
    pub findings: Vec<String>,
    /// What to do, if a Deployment exists that should serve it.
    pub remedy: Option<String>,
    /// What kept the search from being complete.
    pub refusal: Option<ApiError>,
    zone: Option<TimeZone>,
}

impl Controller {
    /// `home` is the controller's namespace, if the user has named it.
    pub(crate) async fn find(cluster: &Cluster, cron: &ObjectMeta, home: Option<&str>) -> Self {
        let (namespaces, refusal) = match home {
            Some(given) => (BTreeSet::from([given.to_owned()]), None),
            None => cluster.install_namespaces().await,
        };
        let mut found = Self { refusal, ..Self::default() };
        for namespace in &namespaces {
            found.refusal = found.search(cluster, namespace, cron).await.err().or(found.refusal);
        }
        found
    }

    /// The zone of a schedule that names none.
    pub(crate) fn zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }

    async fn search(&mut self, cluster: &Cluster, namespace: &str, cron: &ObjectMeta) -> Result<(), ApiError> {
        let serving = cluster.serving(namespace, Component::Cron, cron).await?;
        self.findings.extend(serving.findings);
        for deployment in &serving.deployments {
            self.examine(cluster, deployment, &deployment.title()).await;
        }
        if let Some(leases) = serving.leases {
            let now = Timestamp::now();
            self.is_running |= leases.alive(now).any(|(group, _)| group.component == Component::Cron);
            // Argo's controller, and a replica that is alone, have only Argo's Lease.
            self.is_running |= leases.holder(now).is_some() && leases.alive(now).next().is_none();
            self.is_expected |= !serving.deployments.is_empty() || leases.argos.is_some() || !leases.groups.is_empty();
        }
        Ok(())
    }

    async fn examine(&mut self, cluster: &Cluster, deployment: &Deployment, name: &str) {
        self.is_running |= deployment.ready > 0 && !deployment.elects();
        if deployment.ready == 0 {
            self.findings.push(format!("{name} has 0 of {} replicas ready", deployment.wanted));
            self.findings.extend(cluster.troubles(deployment).await);
            self.findings.extend(cluster.bad_settings(deployment, Component::Cron).await);
        }
        // One that is scaled to zero, such as Argo's after a switch, matters only if there is no other.
        if deployment.wanted > 0 || self.remedy.is_none() {
            self.remedy = Some(deployment.remedy());
            self.is_argos = deployment.product == Product::Argo;
            self.zone = deployment.environment.get("TZ").and_then(|name| TimeZone::get(name).ok());
        }
    }
}
