//! Runs one HTTP or plugin template to its end.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::{NodeResult, Phase, Template};
use serde_json::Value;
use tokio::sync::{RwLock, Semaphore};

use super::http::Caller;
use super::plugin::Plugins;

/// The workflow that a task belongs to.
#[derive(Debug)]
pub(super) struct Workflow {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) uid: String,
}

pub(super) struct Runner {
    http: Arc<Caller>,
    plugins: Arc<Plugins>,
    slots: Semaphore,
    /// Held for reading by every call under way.
    busy: RwLock<()>,
}

impl Runner {
    pub(super) fn new(http: Arc<Caller>, plugins: Arc<Plugins>, workers: u16) -> Self {
        Self { http, plugins, slots: Semaphore::new(workers.into()), busy: RwLock::default() }
    }

    /// Reports each result. There are several where a plugin asks to be called again; it holds no slot in between.
    pub(super) async fn run(&self, workflow: &Workflow, template: &Value, report: impl Fn(NodeResult)) {
        let mut reported = NodeResult::default();
        while let Ok(slot) = self.slots.acquire().await {
            let busy = self.busy.read().await;
            let (result, requeue) = self.call(workflow, template).await;
            if result.phase != Phase::Unset && result != reported {
                report(result.clone());
                reported = result;
            }
            drop((slot, busy));
            match requeue {
                Some(pause) if !reported.phase.is_final() => tokio::time::sleep(pause).await,
                _ => return,
            }
        }
    }

    /// Begins no more calls, and waits until those under way have reported.
    pub(super) async fn drain(&self) {
        self.slots.close();
        drop(self.busy.write().await);
    }

    async fn call(&self, workflow: &Workflow, template: &Value) -> (NodeResult, Option<Duration>) {
        let outcome = match serde_json::from_value(template.clone()) {
            Ok(Template { http: Some(http), .. }) => {
                let result = self.http.call(&workflow.namespace, &http).await;
                result.map(|result| (result, None)).map_err(|error| ended(Phase::Failed, error))
            }
            Ok(Template { plugin: Some(_), .. }) => {
                self.plugins.call(workflow, template).await.map_err(|error| ended(Phase::Failed, error))
            }
            Ok(_) => Err(ended(Phase::Error, "the agent runs only http and plugin templates")),
            Err(error) => Err(ended(Phase::Error, format!("cannot decode the template: {error}"))),
        };
        outcome.unwrap_or_else(|failure| (failure, None))
    }
}

pub(super) fn ended(phase: Phase, message: impl ToString) -> NodeResult {
    NodeResult { phase, message: message.to_string().into(), ..NodeResult::default() }
}
