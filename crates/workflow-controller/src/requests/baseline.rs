//! Finds the workflow that durations are estimated from. Finished workflows are not watched, so this lists them.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::keys::label;
use argosy_core::{List, Text, Time, Workflow, WorkflowStatus};
use argosy_runtime::{Call, Resource};
use serde::Deserialize;
use serde_json::Value;

use super::Found;
use crate::memo::Memo;
use crate::shared::Shared;
use crate::stored;

/// An estimate from a run that is not quite the newest is as good.
const MAX_AGE: Duration = Duration::from_secs(30);
const WORKFLOWS: Resource = Resource::of::<Workflow>();

/// By namespace and selector. An absence counts as an error, which is not kept.
pub(super) type Baselines = Memo<(String, String), Arc<Value>, ()>;

#[derive(Default, Deserialize)]
struct Candidates {
    items: List<Candidate>,
}

#[derive(Default, Deserialize)]
struct Candidate {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Text,
    creation_timestamp: Time,
}

pub(super) async fn find(shared: &Shared, namespace: &str, key: &str, value: &str) -> Found {
    let is_label_value = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if !shared.options.estimates_durations || !is_label_value {
        return None;
    }
    let selector = format!("{key}={value},{}=Succeeded,{}", label::PHASE, shared.environment.instance_selector());
    let look_up = async { newest(shared, namespace, &selector).await.ok_or(()) };
    shared.requests.baselines.get((namespace.to_owned(), selector.clone()), MAX_AGE, look_up).await.ok()
}

/// The workflow without its spec and templates.
async fn newest(shared: &Shared, namespace: &str, selector: &str) -> Found {
    let list = Call::list(WORKFLOWS, namespace).query("labelSelector", selector).query("resourceVersion", "0");
    let found: Candidates = serde_json::from_slice(&shared.client.send(&list.metadata_only()).await.ok()?).ok()?;
    let newest = found.items.iter().max_by_key(|candidate| candidate.metadata.creation_timestamp)?;
    let json = shared.client.send(&Call::get(WORKFLOWS, namespace, &newest.metadata.name)).await.ok()?;
    let trim = move || {
        let (Workflow { metadata, status, .. }, _) = stored::decode(&json).ok()?;
        let WorkflowStatus { phase, started_at, finished_at, nodes, .. } = status?;
        let status = WorkflowStatus { phase, started_at, finished_at, nodes, ..WorkflowStatus::default() };
        serde_json::to_value(Workflow { metadata, status: Some(status), ..Workflow::default() }).ok().map(Arc::new)
    };
    tokio::task::spawn_blocking(trim).await.ok()?
}
