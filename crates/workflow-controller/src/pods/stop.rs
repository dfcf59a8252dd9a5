//! Stops a pod as Argo does: by running a command in each container that signals its first process.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::keys::annotation;
use argosy_core::{Dict, List, OwnerReference, Text};
use argosy_engine::observed::{PodPhase, Status};
use argosy_runtime::{Call, Resource, lock};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};

use crate::handle::WorkflowId;
use crate::shared::Shared;

const SIGTERM: u8 = 15;
const SIGKILL: u8 = 9;
const DEFAULT_GRACE_SECONDS: u32 = 30;
const SIGNAL_TRIES: u32 = 3;
const SIGNAL_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: Text,
    annotations: Dict<String>,
    owner_references: List<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: List<Container>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    volume_mounts: List<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    mount_path: Text,
}

/// Stops the workflow's pod of this name, unless that is under way. `uid` is the pod's, if we know it.
pub(crate) fn stop(shared: &Arc<Shared>, workflow: &Arc<WorkflowId>, name: String, uid: Option<String>) {
    if uid.as_ref().is_some_and(|uid| lock(&shared.pods.stopping).contains(uid)) {
        return;
    }
    let mut target = Target { shared: shared.clone(), workflow: workflow.clone(), name, uid };
    shared.chore(async move {
        let Some(pod) = target.read().await else { return };
        let uid = pod.metadata.uid.to_string();
        if lock(&target.shared.pods.stopping).insert(uid.clone()) {
            target.uid = Some(uid.clone());
            target.stop(pod).await;
            lock(&target.shared.pods.stopping).remove(&uid);
        }
    });
}

struct Target {
    shared: Arc<Shared>,
    workflow: Arc<WorkflowId>,
    name: String,
    uid: Option<String>,
}

impl Target {
    async fn stop(&self, pod: Pod) {
        if pod.status.phase == PodPhase::Pending {
            // There is nothing to signal yet, and only deletion keeps it from starting.
            return super::delete_now(&self.shared, &self.workflow.namespace, &self.name, &pod.metadata.uid).await;
        }
        if pod.running().next().is_none() {
            return;
        }
        let grace = pod.spec.termination_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok());
        let deadline = Instant::now() + Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE_SECONDS).into());
        self.signal(pod, SIGTERM).await;
        sleep_until(deadline).await;
        if let Some(pod) = self.read().await {
            self.signal(pod, SIGKILL).await;
        }
    }

    /// The command can fail because it worked and its container ended, so only a fresh read tells whom to try again.
    async fn signal(&self, mut pod: Pod, signal: u8) {
        let mut containers: Vec<String> = pod.running().map(String::from).collect();
        for tries in 1..=SIGNAL_TRIES {
            let sent = containers.iter().map(|container| self.signal_container(&pod, container, signal));
            let mut failed = futures::future::join_all(sent).await.into_iter().map(|delivered| !delivered);
            containers.retain(|_| failed.next() == Some(true));
            if containers.is_empty() || tries == SIGNAL_TRIES {
                return;
            }
            sleep(SIGNAL_RETRY_DELAY).await;
            let Some(fresh) = self.read().await else { return };
            pod = fresh;
            containers.retain(|container| pod.running().any(|name| name == container));
        }
    }

    async fn signal_container(&self, pod: &Pod, container: &str, signal: u8) -> bool {
        let command = pod.kill_command(container, signal);
        let outcome = self.shared.client.exec(&self.workflow.namespace, &self.name, container, &command).await;
        match &outcome {
            Ok(()) => tracing::info!(pod = self.name, container, signal, "signalled a container"),
            Err(error) => tracing::info!(pod = self.name, container, signal, %error, "could not signal a container"),
        }
        outcome.is_ok()
    }

    /// The pod, unless it is gone or another has its name.
    async fn read(&self) -> Option<Pod> {
        let found = self.shared.client.read(&Call::get(Resource::PODS, &self.workflow.namespace, &self.name)).await;
        let pod: Pod =
            found.inspect_err(|error| tracing::warn!(pod = self.name, %error, "cannot stop a pod")).ok()??;
        let owned = pod.metadata.owner_references.iter().any(|owner| owner.uid == *self.workflow.uid);
        (owned && self.uid.as_deref().is_none_or(|uid| pod.metadata.uid == uid)).then_some(pod)
    }
}

impl Pod {
    fn running(&self) -> impl Iterator<Item = &str> {
        let statuses = self.status.container_statuses.iter();
        statuses.filter(|status| status.state.running.is_some()).map(|status| status.name.as_str())
    }

    /// As Argo's `killCommand`, except that an annotation which is not a command is passed over.
    fn kill_command(&self, container: &str, signal: u8) -> Vec<String> {
        let key = format!("{}{container}", annotation::KILL_COMMAND_PREFIX);
        let given = self.metadata.annotations.text(&key).and_then(|json| {
            let command = serde_json::from_str::<Vec<String>>(json).ok().filter(|words| !words.is_empty());
            if command.is_none() {
                tracing::warn!(annotation = key, "ignoring an annotation that is not a JSON list of strings");
            }
            command
        });
        let command = given.unwrap_or_else(|| self.usual_command(container).iter().map(ToString::to_string).collect());
        command.iter().map(|word| word.replace("%d", &signal.to_string())).collect()
    }

    fn usual_command(&self, name: &str) -> &'static [&'static str] {
        let container = self.spec.containers.iter().find(|container| container.name == name);
        let mounts = |path| container.is_some_and(|it| it.volume_mounts.iter().any(|mount| mount.mount_path == path));
        match name {
            "wait" | "supervisor" => &["argoexec", "kill", "%d", "1"],
            _ if mounts("/argo-bin") => &["/argo-bin/bin/argoexec", "kill", "%d", "1"],
            _ if mounts("/var/run/argo") => &["/var/run/argo/argoexec", "kill", "%d", "1"],
            _ => &["/bin/sh", "-c", "kill -%d 1"],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn command(container: &str, annotation: Option<&str>) -> String {
        let annotations = annotation.map(|json| json!({format!("workflows.argoproj.io/kill-cmd-{container}"): json}));
        let containers = json!([
            {"name": "main", "volumeMounts": [{"mountPath": "/var/run/argo"}]},
            {"name": "initless", "volumeMounts": [{"mountPath": "/var/run/argo"}, {"mountPath": "/argo-bin"}]},
        ]);
        let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}});
        serde_json::from_value::<Pod>(pod).unwrap().kill_command(container, SIGTERM).join("|")
    }

    #[test]
    fn the_executor_is_used_where_the_container_has_it() {
        assert_eq!(command("wait", None), "argoexec|kill|15|1");
        assert_eq!(command("main", None), "/var/run/argo/argoexec|kill|15|1");
        assert_eq!(command("initless", None), "/argo-bin/bin/argoexec|kill|15|1");
        assert_eq!(command("injected", None), "/bin/sh|-c|kill -15 1");
    }

    #[test]
    fn an_annotation_overrides_unless_it_is_bad() {
        assert_eq!(command("main", Some(r#"["sh", "-c", "kill -%d $(pidof x)"]"#)), "sh|-c|kill -15 $(pidof x)");
        for bad in ["kill", "[]", "[1]", "null"] {
            assert_eq!(command("main", Some(bad)), command("main", None));
        }
    }
}
