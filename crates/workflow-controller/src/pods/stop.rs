//! Stops a pod as Argo does, by running a command in each container that signals its first process. If that cannot be
//! done or does not help, it deletes the pod, which costs the containers' logs but leaves the rest to the kubelet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use argosy_core::keys::annotation;
use argosy_core::layout::{command, container};
use argosy_core::{Dict, List, OwnerReference, Text, Time};
use argosy_pods::observed::{self, PodPhase, Status};
use argosy_pods::{Stop, StopScope};
use argosy_runtime::{ApiRequest, Resource, lock};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::PodClient;
use crate::handle::WorkflowId;

const SIGTERM: u8 = 15;
const SIGKILL: u8 = 9;
/// How long SIGTERM is sent again before the pod is deleted. A new node's kubelet may be out of reach for a while.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(30);
/// How long after its grace period a container may still run. SIGKILL reaches only those under our emissary.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long after the grace period the supervisor of a pod that must stop may go on saving.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);
/// The same for a failed step's supervisor that no signal reaches. It may be waiting for a main that never started.
const UNSIGNALLED_UPLOAD_PATIENCE: Duration = Duration::from_secs(600);
/// The pod is read again after a quarter of the time that the stop has taken so far, within these bounds.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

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
    deletion_timestamp: Time,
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

impl PodClient {
    /// Stops the workflow's pod, unless that is under way.
    pub(crate) fn stop(self: &Arc<Self>, workflow: &Arc<WorkflowId>, order: Stop) {
        let target = Target { pods: self.clone(), workflow: workflow.clone(), order };
        self.background.spawn(async move {
            let Some(pod) = target.read().await else { return };
            let key = (pod.metadata.uid.to_string(), target.order.scope);
            if lock(&target.pods.stopping).insert(key.clone()) {
                target.stop(pod).await;
                lock(&target.pods.stopping).remove(&key);
            }
        });
    }
}

fn is_supervisor(name: &str) -> bool {
    [container::WAIT, container::SUPERVISOR].contains(&name)
}

/// How far the stop of each container has come.
#[derive(Default)]
struct Escalation(HashMap<String, Progress>);

struct Progress {
    /// When its stop began or, once SIGTERM has arrived, when that was.
    since: Instant,
    /// The last signal that arrived.
    delivered: Option<u8>,
}

#[derive(Debug, PartialEq, Eq)]
enum Next {
    Done,
    /// With this grace period in place of the pod's own.
    Delete(Option<i64>),
    /// Send these, and look again after this long at the latest.
    Signal(Vec<(String, u8)>, Duration),
}

impl Escalation {
    fn next(&mut self, order: &Stop, pod: &Pod, now: Instant) -> Next {
        let goes_first = |name: &&str| is_supervisor(name) || order.mains.iter().any(|main| main == name);
        let mut targets: Vec<&str> = pod.running().filter(goes_first).collect();
        if targets.is_empty() && order.scope == StopScope::Pod {
            targets = pod.running().collect();
        }
        let is_supervised = pod.running().any(is_supervisor);
        let grace = pod.spec.termination_grace_period_seconds.unwrap_or(observed::Pod::DEFAULT_GRACE_SECONDS);
        let grace = Duration::from_secs(grace.clamp(0, u32::MAX.into()).unsigned_abs());
        let (mut signals, mut pause) = (Vec::new(), None::<Duration>);
        for name in targets {
            let progress = self.0.entry(name.to_owned()).or_insert(Progress { since: now, delivered: None });
            let (elapsed, is_told) = (now - progress.since, progress.delivered.is_some());
            let patience = match (is_supervisor(name), order.scope, is_told) {
                (true, StopScope::Work, true) => continue,
                (true, StopScope::Work, false) => UNSIGNALLED_UPLOAD_PATIENCE,
                (_, _, false) => DELIVERY_PATIENCE,
                (true, StopScope::Pod, true) => grace + UPLOAD_PATIENCE,
                (false, _, true) => grace + KILL_PATIENCE,
            };
            if elapsed >= patience {
                // Containers that have had their grace period get no second one.
                return Next::Delete((is_told && !is_supervised).then_some(1));
            }
            let is_to_kill = is_told && elapsed >= grace && !is_supervisor(name);
            let signal = if is_to_kill { SIGKILL } else { SIGTERM };
            if progress.delivered != Some(signal) {
                signals.push((name.to_owned(), signal));
            }
            let until_due = if elapsed < grace { grace.min(patience) } else { patience } - elapsed;
            let look = (elapsed / 4).clamp(PAUSE.0, PAUSE.1).min(until_due);
            pause = Some(pause.map_or(look, |pause| pause.min(look)));
        }
        pause.map_or(Next::Done, |pause| Next::Signal(signals, pause))
    }

    fn delivered(&mut self, name: &str, signal: u8, now: Instant) {
        if let Some(progress) = self.0.get_mut(name)
            && progress.delivered.replace(signal).is_none()
        {
            progress.since = now;
        }
    }
}

struct Target {
    pods: Arc<PodClient>,
    workflow: Arc<WorkflowId>,
    order: Stop,
}

impl Target {
    /// A command can fail because it worked and its container ended, so only a fresh read tells what is left to do.
    async fn stop(&self, mut pod: Pod) {
        let mut escalation = Escalation::default();
        loop {
            let next = match pod.status.phase {
                _ if pod.metadata.deletion_timestamp.get().is_some() => Next::Done,
                PodPhase::Succeeded | PodPhase::Failed => Next::Done,
                // There may be nothing to signal yet, and only deletion keeps it from starting.
                PodPhase::Pending | PodPhase::Unknown => Next::Delete(None),
                PodPhase::Running => escalation.next(&self.order, &pod, Instant::now()),
            };
            let (signals, pause) = match next {
                Next::Done => return,
                Next::Delete(grace) => {
                    tracing::info!(pod = self.order.name, "deleting a pod to stop it");
                    let (namespace, name) = (&self.workflow.namespace, &self.order.name);
                    if self.pods.delete_now(namespace, name, &pod.metadata.uid, grace).await {
                        return;
                    }
                    // A policy may refuse that for now, so the whole stop begins again.
                    escalation = Escalation::default();
                    (Vec::new(), PAUSE.1)
                }
                Next::Signal(signals, pause) => (signals, pause),
            };
            let sent = signals.iter().map(|(container, signal)| self.signal_container(&pod, container, *signal));
            for ((container, signal), has_arrived) in signals.iter().zip(futures::future::join_all(sent).await) {
                if has_arrived {
                    escalation.delivered(container, *signal, Instant::now());
                }
            }
            sleep(pause).await;
            let Some(fresh) = self.read().await else { return };
            pod = fresh;
        }
    }

    async fn signal_container(&self, pod: &Pod, container: &str, signal: u8) -> bool {
        let command = pod.kill_command(container, signal);
        let outcome = self.pods.client.exec(&self.workflow.namespace, &self.order.name, container, &command).await;
        match &outcome {
            Ok(()) => tracing::info!(pod = self.order.name, container, signal, "signalled a container"),
            Err(error) => {
                tracing::info!(pod = self.order.name, container, signal, %error, "could not signal a container")
            }
        }
        outcome.is_ok()
    }

    /// The pod, unless it is gone or another has its name.
    async fn read(&self) -> Option<Pod> {
        let (namespace, name) = (&self.workflow.namespace, &self.order.name);
        let found = self.pods.client.read(&ApiRequest::get(Resource::PODS, namespace, name)).await;
        let pod: Pod = found.inspect_err(|error| tracing::warn!(pod = name, %error, "cannot stop a pod")).ok()??;
        let owned = pod.metadata.owner_references.iter().any(|owner| owner.uid == *self.workflow.uid);
        (owned && pod.metadata.uid == *self.order.uid).then_some(pod)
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
            "wait" | "supervisor" => &command::KILL,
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

    /// Follows a stop second by second. `ends` says for how long a container outlives a signal, and exec works from
    /// `reachable` on. Returns what arrived or was decided, with its time.
    fn history(scope: StopScope, reachable: u64, ends: fn(&str, u8) -> Option<u64>, names: &[&str]) -> Vec<String> {
        let (order, start) = (Stop { scope, ..Stop::whole("pod", "uid") }, Instant::now());
        let (mut escalation, mut history) = (Escalation::default(), Vec::new());
        let mut running: Vec<_> = names.iter().map(|name| (*name, u64::MAX)).collect();
        for second in 0..1000 {
            running.retain(|(_, end)| *end > second);
            let statuses: Vec<_> =
                running.iter().map(|(name, _)| json!({"name": name, "state": {"running": {}}})).collect();
            let pod = json!({"spec": {"terminationGracePeriodSeconds": 10}, "status": {"containerStatuses": statuses}});
            let now = start + Duration::from_secs(second);
            match escalation.next(&order, &serde_json::from_value(pod).unwrap(), now) {
                Next::Signal(signals, _) => {
                    for (name, signal) in signals.into_iter().filter(|_| second >= reachable) {
                        escalation.delivered(&name, signal, now);
                        history.push(format!("{second} {name} {signal}"));
                        let container = running.iter_mut().find(|(each, _)| *each == name).unwrap();
                        container.1 = ends(&name, signal).map_or(container.1, |delay| second + delay);
                    }
                }
                last => {
                    history.push(format!("{second} {last:?}"));
                    break;
                }
            }
        }
        history
    }

    #[test]
    fn sidecars_are_signalled_only_once_the_supervisor_has_ended() {
        let ends = |name: &str, _| Some(if name == "wait" { 25 } else { 1 });
        let all = ["main", "wait", "proxy"];
        assert_eq!(history(StopScope::Pod, 0, ends, &all), ["0 main 15", "0 wait 15", "25 proxy 15", "26 Done"]);
        assert_eq!(history(StopScope::Work, 0, ends, &all), ["0 main 15", "0 wait 15", "1 Done"]);
    }

    #[test]
    fn a_signal_is_repeated_until_it_arrives_and_the_pod_is_deleted_if_none_does() {
        assert_eq!(history(StopScope::Pod, 15, |_, _| Some(1), &["proxy"]), ["15 proxy 15", "16 Done"]);
        assert_eq!(history(StopScope::Pod, u64::MAX, |_, _| Some(1), &["proxy"]), ["30 Delete(None)"]);
        assert_eq!(history(StopScope::Work, u64::MAX, |_, _| Some(1), &["wait"]), ["600 Delete(None)"]);
    }

    #[test]
    fn what_ignores_sigterm_is_killed_and_what_outlives_that_is_deleted() {
        let killed = history(StopScope::Pod, 0, |_, signal| (signal == SIGKILL).then_some(1), &["main"]);
        assert_eq!(killed, ["0 main 15", "10 main 9", "11 Done"]);
        assert_eq!(
            history(StopScope::Pod, 0, |_, _| None, &["proxy"]),
            ["0 proxy 15", "10 proxy 9", "15 Delete(Some(1))"]
        );
        assert_eq!(history(StopScope::Pod, 0, |_, _| None, &["wait"]), ["0 wait 15", "40 Delete(None)"]);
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
