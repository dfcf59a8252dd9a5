//! Resumes and stops a workflow on the cluster, as `argo resume` and `argo stop` do.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use argosy_core::{NodeKind, NodeResult, NodeStatus, ObjectMeta, Parameter, Phase};
use argosy_runtime::ApiRequest;
use jiff::Timestamp;
use serde_json::json;

use super::apply::{MOST_TRIES, send, update, user};
use crate::cluster::Cluster;
use crate::cluster::store::{Store, WORKFLOWS};
use crate::run::suspend;

/// What a Suspend node ends with, if it waits and these values fit it.
pub(crate) fn answer(node: Option<&NodeStatus>, values: &BTreeMap<String, String>) -> Result<NodeResult> {
    let node = node.filter(|node| node.kind == NodeKind::Suspend && node.phase == Phase::Running);
    match suspend::answer(node.context("the step does not wait any more")?, values) {
        refusal if refusal.phase != Phase::Succeeded => bail!("{}", refusal.message),
        answer => Ok(answer),
    }
}

/// Resumes the Suspend node with this ID, or if that is empty the workflow as a whole.
pub(crate) async fn resume(
    cluster: &Cluster,
    store: &Store,
    name: &str,
    id: &str,
    values: &BTreeMap<String, String>,
) -> Result<()> {
    let by = user(cluster).await.unwrap_or_else(|| "a person".to_owned());
    for _ in 0..MOST_TRIES {
        let mut workflow = cluster.workflow(name).await?;
        if id.is_empty() {
            workflow.spec.suspend = None;
        } else {
            let status = workflow.status.get_or_insert_default();
            let form = store.load_nodes(cluster, &workflow.metadata, status).await?;
            let outputs = answer(status.nodes.get(id), values)?.outputs;
            for output in outputs.iter().flat_map(|it| &it.parameters).filter(|it| !it.global_name.is_empty()) {
                let globals = status.outputs.get_or_insert_default().parameters.edit();
                globals.retain(|global| global.name != output.global_name);
                globals.push(Parameter {
                    name: output.global_name.clone(),
                    value: output.value.clone(),
                    ..Parameter::default()
                });
            }
            if let Some(node) = status.nodes.get_mut(id) {
                node.phase = Phase::Succeeded;
                node.message = format!("Resumed by {by}").into();
                node.finished_at = Timestamp::now().into();
                node.outputs = outputs.map(Box::new);
            }
            form.pack(&mut workflow).await?;
        }
        if send(cluster, &update(&workflow)).await? {
            return Ok(());
        }
    }
    bail!("something else changed it during each of {MOST_TRIES} tries")
}

/// `strategy` is `Stop` or `Terminate`.
pub(crate) async fn stop(cluster: &Cluster, workflow: &ObjectMeta, strategy: &str) -> Result<()> {
    let patch = json!({"metadata": {"uid": workflow.uid}, "spec": {"shutdown": strategy}});
    let request = ApiRequest::merge_patch(WORKFLOWS, &workflow.namespace, &workflow.name, &patch).metadata_only();
    cluster.bytes(&request).await?.map(drop).context("it has been deleted")
}
