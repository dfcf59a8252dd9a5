//! Starts a controller, and plays the user, the kubelet and the executor.

use std::sync::Arc;

use argosy_core::keys::{annotation, label};
use argosy_runtime::{Client, CommonFlags, Environment, Shard};
use argosy_workflow_controller::{Flags, Options};
use clap::{Args, FromArgMatches};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::api::Api;

pub(crate) struct Controller {
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl Controller {
    pub(crate) fn start(api: &Api) -> Self {
        Self::with(api, json!({}), |_| {})
    }

    pub(crate) fn with(api: &Api, config: Value, adjust: impl FnOnce(&mut Options)) -> Self {
        Self::with_flags(api, config, Flags::default(), adjust)
    }

    pub(crate) fn with_flags(api: &Api, config: Value, flags: Flags, adjust: impl FnOnce(&mut Options)) -> Self {
        let matches = CommonFlags::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
        let mut options = Options::new(flags, &CommonFlags::from_arg_matches(&matches).unwrap()).unwrap();
        adjust(&mut options);
        let shutdown = CancellationToken::new();
        let environment = Environment {
            client: Client::at(api.url.parse().unwrap()).unwrap(),
            namespace: "argo".to_owned(),
            managed_namespace: String::new(),
            config: watch::channel(Arc::new(serde_json::from_value(config).unwrap())).1,
            own_config: watch::channel(Arc::default()).1,
            shard: Shard::alone(&shutdown),
            shutdown: shutdown.clone(),
        };
        Self { shutdown, task: tokio::spawn(argosy_workflow_controller::run(environment, options)) }
    }

    pub(crate) async fn stop(self) {
        self.shutdown.cancel();
        self.task.await.unwrap();
    }
}

/// A template named `work`.
pub(crate) fn work() -> Value {
    json!({"name": "work", "container": {"image": "example.invalid/work", "command": ["work"]}})
}

/// A workflow whose entrypoint is its first template.
pub(crate) fn workflow(name: &str, templates: &[Value]) -> Value {
    json!({"metadata": {"name": name}, "spec": {"entrypoint": templates[0]["name"], "templates": templates}})
}

/// A workflow of `count` pods at once.
pub(crate) fn fan_out(name: &str, count: usize) -> Value {
    let step = json!({"name": "each", "template": "work", "withSequence": {"count": count}});
    workflow(name, &[json!({"name": "main", "steps": [[step]]}), work()])
}

pub(crate) fn is_completed(object: &Value) -> bool {
    object["metadata"]["labels"][label::COMPLETED] == "true"
}

impl Api {
    pub(crate) async fn pod(&self, name: &str) -> Value {
        self.object("pods", name, |pod| pod["status"].is_null()).await
    }

    /// Waits for this many pods that have not ended.
    pub(crate) async fn pods(&self, count: usize) -> Vec<Value> {
        self.until(|state| {
            let pods: Vec<_> = state.all("pods").filter(|pod| pod["status"].is_null()).cloned().collect();
            (pods.len() >= count).then_some(pods)
        })
        .await
    }

    pub(crate) fn finish(&self, pod: &Value, exit_code: i32) {
        let metadata = &pod["metadata"];
        let mut labels = metadata["labels"].clone();
        labels[label::REPORT_OUTPUTS_COMPLETED] = json!("true");
        let name = &metadata["annotations"][annotation::NODE_ID];
        let result = json!({"name": name, "labels": labels, "ownerReferences": metadata["ownerReferences"]});
        self.create("workflowtaskresults", json!({"metadata": result}));

        let now = &metadata["creationTimestamp"];
        let ended = |name: &str, code: i32| json!({"name": name, "state": {"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now}}});
        let status = json!({
            "phase": if exit_code == 0 { "Succeeded" } else { "Failed" },
            "containerStatuses": [ended("wait", 0), ended("main", exit_code)],
        });
        self.merge("pods", metadata["name"].as_str().unwrap(), &json!({"status": status}));
    }

    /// Waits for the workflow to end, and returns its status.
    pub(crate) async fn outcome(&self, name: &str) -> Value {
        self.object("workflows", name, is_completed).await["status"].take()
    }
}
