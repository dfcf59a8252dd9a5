//! Writes the pod's WorkflowTaskResult, with no right but to create and patch.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use argosy_core::keys::{annotation, label};
use argosy_core::layout::env;
use argosy_core::worker::StepHeader;
use argosy_core::{API_VERSION, CommandEnd, CustomResource, Outputs, Phase, Workflow, WorkflowTaskResult};
use http::Method;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::api::{self, ApiError, ApiRequest};
use crate::environment::{self, VariableError};
use crate::trace::Operation;

/// How often creating and patching may alternate, while someone else deletes and creates the result.
const MAX_ROUNDS: usize = 5;

/// As in Argo, the API server's words come first.
#[derive(Debug, thiserror::Error)]
#[error("{reason} (while writing task result {name})")]
pub struct ReportError {
    name: String,
    reason: String,
}

/// All that a task result says. Each report replaces the one before.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub outputs: Option<Outputs>,
    /// As `N/M`.
    pub progress: Option<String>,
    /// Why the supervisor fails, whatever the main container's exit code.
    pub error: Option<String>,
    /// What the work waits for, for the node's message.
    pub obstacle: Option<String>,
    /// Makes the result complete.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    /// Unknown if the main container never started, or has outlived the supervisor.
    pub exit_code: Option<u8>,
    pub command: CommandEnd,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

pub struct Reporter {
    client: Client,
    node_id: String,
    owner: Value,
    labels: BTreeMap<&'static str, String>,
    /// Tells this pod's result from those of the pods that it replaces.
    replaced_pods: Option<String>,
    /// Whether the result is known to exist, so that creating it would be a wasted request.
    exists: AtomicBool,
}

impl Reporter {
    pub fn from_environment(client: Client) -> Result<Self, VariableError> {
        let workflow = environment::required(env::WORKFLOW_NAME)?;
        let uid = environment::required(env::WORKFLOW_UID)?;
        let node_id = environment::required(env::NODE_ID)?;
        Ok(Self::new(client, workflow, &uid, environment::text(env::STAMP).as_deref(), node_id))
    }

    /// For a step that a worker has run.
    pub fn of_step(client: Client, step: &StepHeader) -> Self {
        Self::new(
            client,
            step.workflow_name.to_string(),
            &step.id.workflow,
            Some(&step.stamp),
            step.id.node.to_string(),
        )
    }

    fn new(client: Client, workflow: String, uid: &str, stamp: Option<&str>, node_id: String) -> Self {
        let owner = json!({"apiVersion": API_VERSION, "kind": Workflow::KIND, "name": workflow, "uid": uid});
        let mut labels = BTreeMap::from([(label::WORKFLOW, workflow)]);
        labels.extend(environment::text(env::INSTANCE_ID).map(|id| (label::INSTANCE_ID, id)));
        let mut stamp = stamp.iter().flat_map(|stamp| stamp.split('/')).map(str::to_owned);
        labels.extend([label::BUCKET, label::POOL, label::ATTEMPT].into_iter().zip(&mut stamp));
        Self { client, node_id, owner, labels, replaced_pods: stamp.next(), exists: false.into() }
    }

    /// Creates the result, or replaces the one that is there. Transient errors are retried without end.
    pub async fn write(&self, report: &Report) -> Result<(), ReportError> {
        let written = self.create_or_replace(&self.result(report)).await;
        written.map_err(|error| {
            let outputs = report.outputs.as_ref().filter(|_| error.trouble() == api::Trouble::TooLarge);
            let excess =
                outputs.and_then(|outputs| outputs.excess("the API server")).map(|excess| format!(": {excess}"));
            ReportError { name: self.node_id.clone(), reason: error.into_message() + &excess.unwrap_or_default() }
        })
    }

    fn result(&self, report: &Report) -> Value {
        let mut result = json!({
            "apiVersion": API_VERSION,
            "kind": WorkflowTaskResult::KIND,
            "metadata": {"name": self.node_id, "labels": self.labels, "ownerReferences": [self.owner]},
        });
        result["metadata"]["labels"][label::REPORT_OUTPUTS_COMPLETED] = report.ending.is_some().to_string().into();
        if let Some(count) = &self.replaced_pods {
            result["metadata"]["annotations"][annotation::REPLACED_PODS] = count.as_str().into();
        }
        if let Some(ending) = report.ending {
            let annotations = &mut result["metadata"]["annotations"];
            annotations[annotation::COMMAND] = ending.command.as_str().into();
            annotations[annotation::STARTED_AT] = ending.started_at.to_string().into();
            annotations[annotation::FINISHED_AT] = ending.finished_at.to_string().into();
            if let Some(code) = ending.exit_code {
                annotations[annotation::EXIT_CODE] = code.to_string().into();
            }
        }
        if let Some(outputs) = report.outputs.as_ref().filter(|outputs| **outputs != Outputs::default()) {
            result["outputs"] = json!(outputs);
        }
        if let Some(progress) = &report.progress {
            result["progress"] = json!(progress);
        }
        if let Some(error) = &report.error {
            result["phase"] = json!(Phase::Error);
            result["message"] = json!(error);
        } else if let Some(obstacle) = &report.obstacle {
            result["message"] = json!(obstacle);
        }
        result
    }

    async fn create_or_replace(&self, result: &Value) -> Result<(), ApiError> {
        let namespace = self.client.default_namespace();
        let collection = format!("/apis/{API_VERSION}/namespaces/{namespace}/{}", WorkflowTaskResult::PLURAL);
        let object = format!("{collection}/{}", self.node_id);
        let mut outcome = Ok(());
        for _ in 0..MAX_ROUNDS {
            let exists = self.exists.load(Ordering::Relaxed);
            let request = if exists {
                ApiRequest::new(Method::PATCH, &object).body(api::JSON_PATCH, &replacement(result))
            } else {
                ApiRequest::new(Method::POST, &collection).body(api::JSON, result)
            };
            let operation = Operation::begin(if exists { "patchTaskResult" } else { "createTaskResult" });
            outcome = request.send_idempotent(&self.client).await.map(drop);
            operation.end(&outcome);
            let guessed_wrong = match &outcome {
                Err(error) if exists => error.is_not_found(),
                Err(error) => error.is_already_exists(),
                Ok(()) => false,
            };
            if !guessed_wrong {
                break;
            }
            self.exists.store(!exists, Ordering::Relaxed);
        }
        outcome.inspect(|()| self.exists.store(true, Ordering::Relaxed))
    }
}

/// A JSON patch that turns any task result into this one. A merge patch would keep an older attempt's outputs.
fn replacement(result: &Value) -> Value {
    let fields = [
        ("/metadata/labels", json!({})),
        ("/metadata/annotations", json!({})),
        ("/metadata/ownerReferences", json!([])),
        ("/outputs", json!({})),
        ("/progress", json!("")),
        ("/phase", json!("")),
        ("/message", json!("")),
    ];
    let mut operations = Vec::new();
    for (path, empty) in fields {
        let value = result.pointer(path);
        operations.push(json!({"op": "add", "path": path, "value": value.unwrap_or(&empty)}));
        // Removing a field that is not there is an error, so it has been added first.
        if value.is_none() {
            operations.push(json!({"op": "remove", "path": path}));
        }
    }
    operations.into()
}
