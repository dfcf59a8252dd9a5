//! Says what worker pools mean for handing back to Argo.

use std::collections::BTreeSet;

use argosy_core::keys::label;
use argosy_runtime::{ApiRequest, Resource};

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;
use crate::cluster::pod::Pod;
use crate::output;

/// `None` if there are no workers, or they may not be listed.
pub(super) async fn check(cluster: &Cluster, install: &Install) -> Option<Check> {
    let request = ApiRequest::list(Resource::PODS, install.managed_namespace().unwrap_or_default());
    let pods = cluster.items::<Pod>(&request.query("labelSelector", label::WORKER_POOL)).await.ok()?;
    let pool_of =
        |pod: &Pod| Some(format!("{}/{}", pod.metadata.namespace, pod.metadata.labels.text(label::WORKER_POOL)?));
    let pools = BTreeSet::from_iter(pods.iter().filter_map(pool_of));
    let summary = format!("Steps run on {}, which Argo cannot take over", output::count(pools.len(), "worker pool"));
    let advice = format!(
        "Before you hand back to Argo, let their workflows finish, then: kubectl delete pods -A -l {}",
        label::WORKER_POOL
    );
    (!pools.is_empty()).then(|| Status::Note.says(summary).details(pools).advice(advice))
}
