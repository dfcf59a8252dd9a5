//! Deletes the artifacts that WorkflowArtifactGCTasks list: in a pod for one workflow, or as a standing worker.

use std::path::Path;
use std::time::Duration;

use argosy_artifacts::{Environment, Storage};
use argosy_core::artifact_gc::{self, Owner, POD_LABEL, POD_VARIABLE};
use argosy_core::location::Location;
use argosy_core::standing::Job;
use argosy_core::{Artifact, NodeArtifacts, WorkflowArtifactGCTask};
use argosy_inpod::api::{self, ApiError, ApiRequest, escape, items};
use argosy_inpod::standing::{self, Assignment, Identity, StandingError};
use argosy_inpod::{Files, Flags, environment};
use argosy_net::Memo;
use futures::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, artifacts};

/// For each task. Tasks share nothing, so a store that does not answer holds up only its own.
const DELETIONS_AT_ONCE: usize = 8;
/// How long the result of a deletion is remembered, which is longer than any task takes.
const WHOLE_TASK: Duration = Duration::from_hours(24);
/// A task has room for an error of this length for each of its artifacts.
const MAX_ERROR_BYTES: usize = 500;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Delete the artifacts of this pod's tasks
    Delete,
    /// Delete those of the namespace's workflows, in place of a pod for each
    Standing(Identity),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TaskError {
    #[error("cannot list the artifact GC tasks: {0}")]
    List(ApiError),
    #[error("cannot decode an artifact GC task: {0}")]
    Decode(#[from] serde_json::Error),
    #[error("cannot write the results of artifact GC task {0}: {1}")]
    Report(String, ApiError),
    #[error(transparent)]
    Standing(#[from] StandingError),
}

#[derive(Clone)]
struct Worker {
    client: kube::Client,
    environment: Environment,
}

pub(crate) fn run(flags: &Flags, files: &Files, command: Command) -> Result<(), Error> {
    api::runtime().map_err(Error::Runtime)?.block_on(async {
        let client = api::client(flags, files).await.map_err(|error| Error::Connect(argosy_net::describe(&error)))?;
        let worker = Worker { client: client.clone(), environment: artifacts::environment(files)? };
        match command {
            Command::Delete => worker.serve_pod(&environment::required(POD_VARIABLE)?).await?,
            Command::Standing(identity) => {
                let work = move |assignment| worker.clone().serve_claimed(assignment).boxed();
                standing::serve(client, Job::ArtifactGc, identity, work).await.map_err(TaskError::from)?;
            }
        }
        Ok(())
    })
}

impl Worker {
    /// As in Argo, a failed deletion is reported in its task, and does not fail the pod.
    async fn serve_pod(&self, hash: &str) -> Result<(), TaskError> {
        let request = ApiRequest::get(standing::collection(&self.client, Job::ArtifactGc));
        let request = request.query("labelSelector", &format!("{POD_LABEL}={hash}"));
        let list = request.send(&self.client).await.map_err(TaskError::List)?;
        for task in items(&list["items"]) {
            self.carry_out(&WorkflowArtifactGCTask::deserialize(task)?).await?;
        }
        Ok(())
    }

    /// A deletion can be repeated, so a replica that stops leaves the task to the next.
    async fn serve_claimed(self, Assignment { object, mut stopping }: Assignment) -> Result<(), String> {
        let task = WorkflowArtifactGCTask::deserialize(&**object.borrow()).map_err(|error| error.to_string())?;
        if let Some((secret, key)) = missing_secret(&task, &self.environment.secrets) {
            return Err(format!("key {key:?} of Secret {secret:?} is not mounted"));
        }
        tokio::select! {
            outcome = self.carry_out(&task) => outcome.map_err(|error| error.to_string()),
            _ = stopping.wait_for(|stopping| *stopping) => Ok(()),
        }
    }

    async fn carry_out(&self, task: &WorkflowArtifactGCTask) -> Result<(), TaskError> {
        if task.is_answered() {
            return Ok(());
        }
        let owner = &task.owner();
        let done = &Memo::default();
        let mut deletions = Vec::new();
        for (id, node) in task.spec.iter().flat_map(|spec| spec.artifacts_by_node.iter()) {
            for (name, artifact) in node.artifacts.iter() {
                // The items of a loop often save to one key, and all their objects there go together.
                let location = node.location_of(artifact);
                let place = location.map(|it| json!([it.settings, artifact_gc::identity(artifact)]).to_string());
                let place = place.unwrap_or_else(|| format!("{id} {name}"));
                let deletion = done.get(place, WHOLE_TASK, self.delete(node, artifact, owner));
                deletions.push(async move { (id, name, deletion.await.err()) }.boxed());
            }
        }
        let mut deletions = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE);
        let mut nodes = json!({});
        while let Some((id, name, error)) = deletions.next().await {
            nodes[id]["artifactResults"][name] = json!({"name": name, "success": error.is_none(), "error": error});
        }
        let name = task.metadata.name.as_str();
        let path = format!("{}/{}/status", standing::collection(&self.client, Job::ArtifactGc), escape(name));
        let patch: Value = json!({"status": {"artifactResultsByNode": nodes}});
        let patched = ApiRequest::merge_patch(path, &patch).send_if_found(&self.client).await;
        patched.map(drop).map_err(|error| TaskError::Report(name.to_owned(), error))
    }

    async fn delete(&self, node: &NodeArtifacts, artifact: &Artifact, owner: &Owner) -> Result<(), String> {
        let storage = Storage::new(self.environment.clone(), node.archive_location.as_ref());
        let Err(error) = storage.delete(artifact, owner).await else {
            tracing::info!(name = %artifact.name, "deleted an artifact");
            return Ok(());
        };
        let mut error = error.to_string();
        tracing::warn!("{error}");
        error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
        Err(error)
    }
}

/// The name and key of a Secret that the task needs, and that is not in the folder.
fn missing_secret(task: &WorkflowArtifactGCTask, folder: &Path) -> Option<(String, String)> {
    let nodes = task.spec.iter().flat_map(|spec| spec.artifacts_by_node.values());
    let mut needed = nodes.flat_map(NodeArtifacts::locations).flat_map(|location: Location| location.secrets());
    needed.find(|(secret, key)| !folder.join(secret).join(key).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_needs_only_the_secrets_of_the_stores_that_it_uses() {
        let s3 = |secret| json!({"endpoint": "e", "bucket": "b", "key": "k", "accessKeySecret": {"name": secret, "key": "id"}});
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("mounted")).unwrap();
        std::fs::write(folder.path().join("mounted/id"), "").unwrap();
        let missing = |location: Value| {
            let node = json!({"archiveLocation": {"s3": s3("other")}, "artifacts": {"a": {"s3": location}}});
            let task = serde_json::from_value(json!({"spec": {"artifactsByNode": {"n": node}}})).unwrap();
            missing_secret(&task, folder.path())
        };
        assert_eq!(missing(s3("mounted")), None);
        assert_eq!(missing(json!({"key": "k"})), Some(("other".into(), "id".into())));
    }
}
