//! Finds the workflows to count, in the cluster and in its archives.

use std::collections::HashSet;

use anyhow::{Context, Result};
use argosy_core::Workflow;
use argosy_core::keys::{annotation, label};
use argosy_core::sql::ArchiveFilter;
use argosy_pods::observed::Pod;
use argosy_runtime::{ApiRequest, Object, Resource, decode};

use super::tally::Tally;
use crate::cluster::Cluster;
use crate::cluster::selector::Selector;
use crate::cluster::store::{self, Settings, Store, WORKFLOWS};

pub(super) struct Selection {
    pub workflow: Option<String>,
    pub all_namespaces: bool,
    pub selector: Selector,
    pub reads_archive: bool,
}

impl Selection {
    /// Adds each workflow once. Returns what could not be counted.
    pub(super) async fn gather(&self, cluster: &Cluster, store: &Store, tally: &mut Tally) -> Result<Vec<String>> {
        let namespace = if self.all_namespaces { "" } else { cluster.namespace() };
        if let Some(given) = &self.workflow {
            let (mut workflow, _) = store.live_or_archived(cluster, given).await?;
            add_running_pods(cluster, namespace, &format!("{}={}", label::WORKFLOW, workflow.metadata.name), tally)
                .await;
            let loaded = store.load_nodes(cluster, &workflow.metadata, workflow.status.get_or_insert_default()).await;
            loaded.with_context(|| format!("cannot count {namespace}/{}", workflow.metadata.name))?;
            tally.add(&workflow);
            return Ok(Vec::new());
        }
        add_running_pods(cluster, namespace, label::WORKFLOW, tally).await;
        let (mut gaps, mut counted, mut offloaded) = (Vec::new(), HashSet::new(), Vec::new());
        let take = |Object { header, body }| match decode::<Workflow>(&body) {
            Ok(workflow) if workflow.status.as_ref().is_some_and(|it| !it.offload_node_status_version.is_empty()) => {
                offloaded.push(workflow)
            }
            decoded => match decoded.map_err(anyhow::Error::msg).and_then(|workflow| add(workflow, tally)) {
                Ok(()) => drop(counted.insert(header.uid)),
                Err(error) => gaps.push(format!("{}/{}: {error:#}", header.namespace, header.name)),
            },
        };
        let list = ApiRequest::list(WORKFLOWS, namespace).query("labelSelector", &self.selector.text);
        cluster.each(&list, take).await.context("cannot list the workflows")?;
        for mut workflow in offloaded {
            counted.insert(workflow.metadata.uid.to_string());
            match store.load_nodes(cluster, &workflow.metadata, workflow.status.get_or_insert_default()).await {
                Ok(_) => tally.add(&workflow),
                Err(error) => {
                    gaps.push(format!("{}/{}: {error:#}", workflow.metadata.namespace, workflow.metadata.name))
                }
            }
        }
        if self.reads_archive {
            let archives = async {
                for settings in store.settings(cluster).await?.iter().filter(|it| it.persistence.archives()) {
                    self.add_archive(cluster, store, settings, &counted, tally, &mut gaps).await?;
                }
                anyhow::Ok(())
            };
            let failure = archives.await.err();
            gaps.extend(failure.map(|error| format!("the archive: {error:#}. --no-archive leaves it out")));
        }
        Ok(gaps)
    }

    async fn add_archive(
        &self,
        cluster: &Cluster,
        store: &Store,
        settings: &Settings,
        counted: &HashSet<String>,
        tally: &mut Tally,
        gaps: &mut Vec<String>,
    ) -> Result<()> {
        let database = store.open(cluster, settings).await?;
        let namespace = if self.all_namespaces { "" } else { cluster.namespace() };
        let filter = ArchiveFilter { namespace, ended_after: tally.since, created_before: tally.until };
        let take = |json: &str| {
            let workflow = decode::<Workflow>(json.as_bytes()).map_err(anyhow::Error::msg);
            let added = workflow
                .and_then(|it| if self.selector.selects(&it.metadata.labels) { add(it, tally) } else { Ok(()) });
            gaps.extend(added.err().map(|error| format!("an archived workflow: {error:#}")));
        };
        database.each_archived(&filter, |uid| !counted.contains(uid), take).await
    }
}

fn add(mut workflow: Workflow, tally: &mut Tally) -> Result<()> {
    store::inflate(workflow.status.get_or_insert_default())?;
    tally.add(&workflow);
    Ok(())
}

/// A node has its usage only once it has ended. Without the right to list pods, the others are estimated.
async fn add_running_pods(cluster: &Cluster, namespace: &str, selector: &str, tally: &mut Tally) {
    let selector = format!("{selector},{}=false", label::COMPLETED);
    let take = |object: Object| {
        let pod: Pod = serde_json::from_slice(&object.body).unwrap_or_default();
        if let Some((workflow, node)) = pod.workflow_uid().zip(pod.metadata.annotations.text(annotation::NODE_ID)) {
            let usage = Some(argosy_pods::usage_of(&pod, None, tally.now)).filter(|_| !pod.spec.node_name.is_empty());
            tally.running.entry(workflow.to_owned()).or_default().extend(usage.map(|usage| (node.to_owned(), usage)));
        }
    };
    let _ = cluster.each(&ApiRequest::list(Resource::PODS, namespace).query("labelSelector", &selector), take).await;
}
