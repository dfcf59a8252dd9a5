//! Copies a finished workflow to the archive, with its nodes whole, and then labels it archived.

use argosy_core::Workflow;
use argosy_core::keys::label;
use argosy_core::sql::{self, ArchiveRecord};
use argosy_runtime::nodes::LoadError;
use argosy_runtime::{ApiError, ApiRequest, Backoff};
use serde_json::{Value, json};

use crate::record::{Finished, Identity};
use crate::shared::{Shared, WORKFLOWS};

/// A worker tries this often before it turns to another workflow. That also paces the workers during an outage.
const TRIES: usize = 5;
/// In the archive, this annotation holds a spec that Argo Server could not decode.
const UNREADABLE_SPEC: &str = "argosy.io/unreadable-spec";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArchiveError {
    #[error("persistence.archive is off")]
    Off,
    #[error("this replica's Lease has run out")]
    Lapsed,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("it cannot be decoded: {0}")]
    Decode(#[from] serde_json::Error),
    #[error(transparent)]
    Nodes(#[from] LoadError),
    #[error(transparent)]
    Sql(#[from] sql::Error),
}

/// Saving again replaces the row, so this may be cut short anywhere. If the workflow has changed meanwhile, it
/// keeps its label, and its next version is saved over this one.
pub(crate) async fn archive(shared: &Shared, workflow: &Finished) -> Result<(), ArchiveError> {
    let Identity { namespace, name, version, .. } = &workflow.id;
    let live = shared.read(ApiRequest::get(WORKFLOWS, namespace, name)).await?;
    // Only this very version will do: after a newer one, the watch could bring an older to be saved over it.
    let Some(live) = live.filter(|live| live.header.resource_version == **version) else { return Ok(()) };
    let (mut backoff, mut tries) = (Backoff::default(), 1);
    while let Err(error) = save(shared, &live.body).await {
        if tries == TRIES || !error.is_transient() {
            return Err(error);
        }
        tries += 1;
        backoff.wait().await;
    }
    let patch = json!({"metadata": {"resourceVersion": version, "labels": {label::ARCHIVING_STATUS: "Archived"}}});
    if shared.change(ApiRequest::merge_patch(WORKFLOWS, namespace, name, &patch)).await? {
        tracing::info!("archived the workflow");
    }
    Ok(())
}

async fn save(shared: &Shared, json: &[u8]) -> Result<(), ArchiveError> {
    let archive = shared.databases.archive().ok_or(ArchiveError::Off)?;
    let mut workflow = decode(json)?;
    let status = workflow.status.as_ref();
    let is_packed =
        status.is_some_and(|it| !it.compressed_nodes.is_empty() || !it.offload_node_status_version.is_empty());
    let _permit = if is_packed { shared.unpacking.acquire().await.ok() } else { None };
    shared.nodes.load(&mut workflow).await?;
    let record = tokio::task::block_in_place(|| ArchiveRecord::new(workflow))?;
    // Another replica may have saved a later version by now.
    if !shared.client.may_act() {
        return Err(ArchiveError::Lapsed);
    }
    Ok(archive.save(&record).await?)
}

impl ArchiveError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Nodes(error) => error.is_transient(),
            Self::Sql(error) => error.is_transient(),
            Self::Off | Self::Lapsed | Self::Api(_) | Self::Decode(_) => false,
        }
    }
}

/// A workflow that failed because its spec has the wrong types must be archived too, or it could never be deleted.
fn decode(json: &[u8]) -> serde_json::Result<Workflow> {
    let mut workflow: Workflow = serde_json::from_slice(json).or_else(|_| {
        let mut object: Value = serde_json::from_slice(json)?;
        let spec = std::mem::replace(&mut object["spec"], json!({}));
        object["metadata"]["annotations"][UNREADABLE_SPEC] = spec.to_string().into();
        serde_json::from_value(object)
    })?;
    workflow.metadata.unknown.remove("managedFields");
    Ok(workflow)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_with_wrong_types_is_kept_as_text() {
        let workflow =
            decode(br#"{"metadata":{},"spec":{"templates":7},"status":{"message":"invalid spec"}}"#).unwrap();
        assert_eq!(workflow.metadata.annotations.text(UNREADABLE_SPEC), Some(r#"{"templates":7}"#));
        assert_eq!(workflow.status.unwrap().message, "invalid spec");
        assert!(decode(br#"{"metadata":{},"status":{"nodes":7}}"#).is_err());
    }
}
