//! What the unfinished parts of a workflow are doing, or waiting for.

use std::collections::BTreeMap;

use argosy_core::keys::label;
use argosy_core::{NodeKind, NodeStatus, Phase, Time, Workflow};
use argosy_pods::build::agent;
use argosy_pods::observed::PodPhase;
use argosy_repair::Tree;
use argosy_runtime::{ApiRequest, Resource};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Inquiry;
use super::limits::{self, Waiter};
use super::report::{Cause, Reason};
use super::subject::Subject;
use crate::cluster::pod::{Obstacle, Pod};
use crate::output;

const QUOTAS: Resource = Resource { prefix: "/api/v1", plural: "resourcequotas" };
const OVER_QUOTA: &str = "exceeded quota: ";
const NO_SLOT: &str = "Waiting for a slot: ";

impl Inquiry<'_> {
    /// The causes inside the node with the ID `within`, or in the whole workflow. `chain` has those who wait for it.
    pub(super) async fn waits(
        &mut self,
        subject: &Subject,
        tree: &Tree<'_>,
        within: Option<&str>,
        chain: &[Waiter],
    ) -> Vec<Cause> {
        let mut causes = self.workflow_waits(subject, chain).await;
        for (mut cause, at) in self.fold(states(subject, tree, within, self.now)) {
            let node = tree.nodes[at];
            if let Some(lock) = awaited(node) {
                let waiter = Waiter::new(subject, tree.outwards(at).map(|outer| tree.nodes[outer].id.to_string()));
                let limit = self.limit(subject, lock, &node.message, waiter, chain).await;
                cause = Cause { alike: cause.alike, ..subject.at(node, limit) };
            } else if cause.reason == Reason::Backoff {
                cause.because = self.failures_from(subject, tree, tree.attempts(at).next_back()).await;
            } else if cause.reason == Reason::Quota {
                self.add_quota(subject, &node.message, &mut cause).await;
            } else if let Some(pod) = worker(subject, node).filter(|pod| pod.status.phase == PodPhase::Pending) {
                self.add_events(pod, &mut cause).await;
            }
            causes.push(cause);
        }
        causes
    }

    /// What holds up the workflow as a whole.
    async fn workflow_waits(&mut self, subject: &Subject, chain: &[Waiter]) -> Vec<Cause> {
        let (status, mut causes) = (&subject.status, Vec::new());
        if subject.spec.suspend == Some(true) {
            let cause = Cause::new(Reason::Suspended, "The workflow is suspended, so no new step starts");
            causes.push(cause.advice(format!("argo resume {}", subject.as_argument())));
        }
        if status.nodes.is_empty() || subject.lacks_nodes || status.phase == Phase::Pending {
            let by_nodes: Vec<_> = status.nodes.values().filter_map(awaited).collect();
            let locks = limits::awaited(&subject.metadata, status);
            for lock in locks.iter().filter(|lock| !by_nodes.contains(&lock.as_str())) {
                causes.push(self.limit(subject, lock, &status.message, Waiter::new(subject, []), chain).await);
            }
        }
        causes.extend(full_slots(subject, &status.message, ""));
        causes
    }

    /// For a workflow in which nothing was found.
    pub(super) async fn unexplained(&mut self, subject: &Subject) -> Cause {
        let (metadata, status) = (&subject.metadata, &subject.status);
        let mut cause = match (status.phase, status.message.get()) {
            _ if metadata.deletion_timestamp.unwrap_or_default().get().is_some() => {
                Cause::new(Reason::Waiting, "The workflow is being deleted")
                    .detail(format!("Finalizers: {}", metadata.finalizers.join(", ")))
            }
            (Phase::Unset, None) => Cause::new(Reason::NotStarted, "The controller has yet to start it")
                .advice("If this lasts, see the controller's log, and initialDelay in its ConfigMap"),
            (_, Some(message)) => Cause::new(Reason::Waiting, message),
            (_, None) if subject.lacks_nodes => Cause::new(Reason::Waiting, "No pod of it is at work"),
            (_, None) => Cause::new(Reason::Running, "The stored status shows no wait; it can be a little behind"),
        };
        let warnings = self.cluster.warnings(&metadata.namespace, "Workflow", &metadata.name, &metadata.uid).await;
        cause.details.extend(self.or_note("the events", warnings).iter().map(ToString::to_string));
        cause
    }

    /// Adds what the scheduler and the kubelet say of a pod that has not started, and of its claims.
    async fn add_events(&mut self, pod: &Pod, cause: &mut Cause) {
        let (cluster, metadata) = (self.cluster, &pod.metadata);
        let warnings = cluster.warnings(&metadata.namespace, "Pod", &metadata.name, &metadata.uid).await;
        let mut warnings = self.or_note("the events", warnings);
        // The scheduler's earlier refusals no longer matter once the pod has a node.
        warnings.retain(|warning| pod.spec.node_name.is_empty() || warning.reason != "FailedScheduling");
        if cause.reason == Reason::Starting && !warnings.is_empty() {
            cause.reason = Reason::PodStuck;
            cause.summary = "its pod cannot start".to_owned();
        }
        cause.details.retain(|said| {
            // A container's state ends with the same error as its event.
            let gist = said.rsplit(": ").next().unwrap_or(said);
            !warnings.iter().any(|warning| warning.message.ends_with(gist))
        });
        cause.details.extend(warnings.iter().map(ToString::to_string));
        for name in pod.claims().filter(|_| pod.spec.node_name.is_empty()) {
            let request = ApiRequest::get(Resource::VOLUME_CLAIMS, &metadata.namespace, name);
            match cluster.get::<Value>(&request).await {
                Ok(Some(claim)) if claim["status"]["phase"] == "Bound" => {}
                Ok(Some(claim)) => {
                    let class = claim["spec"]["storageClassName"].as_str().unwrap_or("none");
                    cause.details.push(format!("The claim {name} has no volume. Its storage class: {class}"));
                    let warnings = cluster.warnings(&metadata.namespace, "PersistentVolumeClaim", name, "").await;
                    cause.details.extend(self.or_note("the events", warnings).iter().map(ToString::to_string));
                }
                Ok(None) => cause.details.push(format!("The claim {name} does not exist")),
                Err(error) => self.note(format!("Cannot read the claim {name}: {error}")),
            }
        }
    }

    /// Adds how full the quota is now, and whose pods fill it.
    async fn add_quota(&mut self, subject: &Subject, message: &str, cause: &mut Cause) {
        let namespace = &subject.metadata.namespace;
        let request = ApiRequest::get(QUOTAS, namespace, quota_name(message).unwrap_or_default());
        let quota = self.cluster.get::<Value>(&request).await;
        let quota = self.or_note("the quota", quota).unwrap_or_default();
        let amounts = quota["status"]["hard"].as_object().into_iter().flatten().map(|(resource, hard)| {
            let used = quota["status"]["used"][resource].as_str().unwrap_or("0");
            format!("{resource} {used} of {}", hard.as_str().unwrap_or_default())
        });
        let amounts: Vec<_> = amounts.collect();
        cause.details.extend((!amounts.is_empty()).then(|| format!("In use now: {}", amounts.join(", "))));

        let request = ApiRequest::list(Resource::PODS, namespace).metadata_only();
        let request = request.query("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed");
        let mut users = BTreeMap::<String, usize>::new();
        let count = |object: argosy_runtime::Object| {
            let Workflow { metadata, .. } = serde_json::from_slice(&object.body).unwrap_or_default();
            *users.entry(metadata.labels.text(label::WORKFLOW).unwrap_or("no workflow").to_owned()).or_default() += 1;
        };
        let listed = self.cluster.each(&request, count).await;
        self.or_note("the pods", listed);
        let mut users = Vec::from_iter(users);
        users.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
        let users: Vec<_> = users.iter().map(|(user, pods)| format!("{pods} of {user}")).collect();
        if !users.is_empty() {
            cause.details.push(format!("Pods in the namespace: {}", output::some_of(&users)));
        }
    }
}

/// What each unfinished node does, in the order of starting, each with what makes it like another and with its node.
pub(super) fn states(
    subject: &Subject,
    tree: &Tree<'_>,
    within: Option<&str>,
    now: Timestamp,
) -> Vec<(Cause, String, usize)> {
    let is_inside = |at| within.is_none_or(|id| tree.outwards(at).any(|outer| tree.nodes[outer].id == id));
    let mut open: Vec<_> =
        (0..tree.nodes.len()).filter(|&at| !tree.nodes[at].phase.is_final() && is_inside(at)).collect();
    open.sort_by_key(|&at| tree.nodes[at].started_at);
    let found = open.into_iter().filter_map(|at| {
        let node = tree.nodes[at];
        let cause = subject.at(node, state_of(subject, tree, at, now)?);
        let likeness = match (cause.reason, awaited(node)) {
            (_, Some(lock)) => lock,
            (Reason::Quota, _) => "",
            (Reason::ImagePull, _) => &cause.summary,
            _ => node.template(),
        };
        let likeness = likeness.to_owned();
        Some((cause, likeness, at))
    });
    found.collect()
}

/// `None` for a node that only waits for those inside it.
fn state_of(subject: &Subject, tree: &Tree<'_>, at: usize, now: Timestamp) -> Option<Cause> {
    let node = tree.nodes[at];
    let since = |moment: Time| output::duration(now.duration_since(moment.get().unwrap_or(now)));
    let age = since(node.started_at);
    if awaited(node).is_some() {
        return Some(Cause::new(Reason::Limit, ""));
    }
    match node.kind {
        NodeKind::Steps | NodeKind::Dag => full_slots(subject, &node.message, &node.id),
        NodeKind::Retry => {
            let pause = node.message.strip_prefix("Backoff for ")?;
            let (count, last) = (tree.attempts(at).count(), tree.nodes[tree.attempts(at).next_back()?]);
            let since = since(last.finished_at);
            let summary = format!("backs off for {pause} before attempt {}; the last ended {since} ago", count + 1);
            last.phase.is_final().then(|| Cause::new(Reason::Backoff, summary))
        }
        NodeKind::Suspend => Some(suspension(subject, node, &age)),
        NodeKind::Pod | NodeKind::Http | NodeKind::Plugin => Some(work(subject, node, &age)),
        _ => None,
    }
}

fn awaited(node: &NodeStatus) -> Option<&str> {
    node.synchronization_status.as_ref().filter(|_| !node.phase.is_final())?.waiting.get()
}

/// The pod that does a node's work.
fn worker<'a>(subject: &'a Subject, node: &NodeStatus) -> Option<&'a Pod> {
    match node.kind {
        NodeKind::Http | NodeKind::Plugin => {
            // Argo's controller puts a hash in the name.
            let is_agent = |pod: &&Pod| pod.metadata.labels.text(label::COMPONENT) == Some("agent");
            subject.pods.get(&agent::name(&subject.metadata.name)).or_else(|| subject.pods.values().find(is_agent))
        }
        _ => subject.pod(node),
    }
}

/// The message stays when the last step has got its slot, so the slots are counted.
fn full_slots(subject: &Subject, message: &str, boundary: &str) -> Option<Cause> {
    let limit = message.strip_prefix(NO_SLOT)?;
    let has_slot = |node: &&NodeStatus| match node.kind {
        _ if node.phase.is_final() => false,
        kind if limit.starts_with("the workflow") => kind == NodeKind::Pod,
        NodeKind::StepGroup | NodeKind::TaskGroup | NodeKind::Container => false,
        _ => node.boundary_id == boundary && !node.is_attempt(),
    };
    let is_full = subject.status.nodes.values().filter(has_slot).count() >= limit.rsplit(' ').next()?.parse().ok()?;
    is_full.then(|| Cause::new(Reason::Parallelism, format!("any further step waits for a slot: {limit}")))
}

fn quota_name(message: &str) -> Option<&str> {
    message.split_once(OVER_QUOTA)?.1.split(',').next()
}

fn suspension(subject: &Subject, node: &NodeStatus, age: &str) -> Cause {
    let duration = subject.template(node).and_then(|template| template.suspend.as_ref()?.duration.get());
    let until = duration.map_or("until someone resumes it".to_owned(), |duration| {
        let length = duration.parse().map_or(duration.into(), |all| output::duration(SignedDuration::from_secs(all)));
        format!("out of {length}")
    });
    let cause = Cause::new(Reason::Suspended, format!("has been suspended for {age}, {until}"));
    let outputs = node.outputs.iter().flat_map(|outputs| outputs.parameters.iter());
    let wanted: Vec<_> = outputs.filter(|output| output.value.is_none()).map(|output| output.name.as_str()).collect();
    let (workflow, selector) = (subject.as_argument(), format!("--node-field-selector id={}", node.id));
    match wanted.first() {
        Some(first) => cause
            .detail(format!("It asks for: {}", wanted.join(", ")))
            .advice(format!("argo node set {workflow} {selector} -p {first}=VALUE, then argo resume {workflow}")),
        None => cause.advice(format!("argo resume {workflow}")),
    }
}

/// For a node that a pod or an agent runs.
fn work(subject: &Subject, node: &NodeStatus, age: &str) -> Cause {
    let message = node.message.as_str();
    let Some(pod) = worker(subject, node) else {
        return match quota_name(message) {
            Some(quota) => {
                Cause::new(Reason::Quota, format!("the quota {quota} has no room for its pod")).detail(message)
            }
            None if !message.is_empty() => Cause::new(Reason::Waiting, format!("has waited for {age}")).detail(message),
            None if subject.is_on_worker(node) && node.phase == Phase::Pending => {
                Cause::new(Reason::Waiting, format!("has waited for a free worker for {age}"))
                    .advice("If all of its pool's workers are busy, raise the pool's maxReplicas")
            }
            None if subject.is_on_worker(node) => {
                Cause::new(Reason::Running, format!("was started {age} ago, and runs on a worker"))
            }
            None if node.phase == Phase::Pending => {
                Cause::new(Reason::Starting, format!("has been due to start for {age}"))
            }
            None if node.kind == NodeKind::Pod && subject.sees_pods => {
                Cause::new(Reason::Waiting, "its pod is gone, and the controller has yet to record that")
            }
            None => Cause::new(Reason::Running, format!("has been running for {age}")),
        };
    };
    if let Some(obstacle) = pod.obstacle() {
        return blocked(pod, &obstacle);
    }
    let (name, host) = (&pod.metadata.name, &pod.spec.node_name);
    match pod.status.phase {
        _ if pod.metadata.deletion_timestamp.get().is_some() => {
            Cause::new(Reason::Waiting, format!("its pod {name} on {host} is being deleted, and has yet to stop"))
                .detail(message)
        }
        PodPhase::Unknown => Cause::new(Reason::PodStuck, format!("the node {host} of its pod {name} does not report")),
        PodPhase::Pending if host.is_empty() && pod.spec.scheduler_name != "default-scheduler" => {
            let scheduler = &pod.spec.scheduler_name;
            Cause::new(Reason::Unschedulable, format!("the scheduler {scheduler} has not placed its pod in {age}"))
        }
        PodPhase::Pending => Cause::new(Reason::Starting, format!("its pod {name} has been starting for {age}")),
        PodPhase::Running => {
            let cause = Cause::new(Reason::Running, format!("has been running for {age}, in the pod {name}"));
            // Any other message is from before the pod ran.
            let is_current = message.starts_with("Waiting for the") || message.starts_with("Waiting for container");
            if is_current { cause.detail(message) } else { cause }
        }
        PodPhase::Succeeded | PodPhase::Failed => {
            Cause::new(Reason::Running, "its pod has ended, and the controller has yet to record that").detail(message)
        }
    }
}

fn blocked(pod: &Pod, obstacle: &Obstacle) -> Cause {
    let cause = |reason| Cause::new(reason, obstacle.to_string()).detail(obstacle.message());
    match obstacle {
        Obstacle::Unschedulable(_) => {
            let selector = pod.spec.node_selector.iter().map(|(key, value)| format!("a node with {key}={value}"));
            let requests = pod.containers().flat_map(|container| {
                let requests = container.resources.requests.iter();
                requests.map(|(resource, amount)| format!("{amount} of {resource} for {}", container.name))
            });
            let wishes: Vec<_> = selector.chain(requests).collect();
            let wishes = (!wishes.is_empty()).then(|| format!("It asks for {}", wishes.join(", ")));
            cause(Reason::Unschedulable).detail(wishes.unwrap_or_default())
        }
        Obstacle::Image { .. } => {
            cause(Reason::ImagePull).advice("Check the image's name and tag, and imagePullSecrets")
        }
        Obstacle::Container { .. } => cause(Reason::PodStuck),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::pod::tests::pod;
    use crate::why::subject::tests::subject;

    #[test]
    fn a_message_about_slots_counts_only_while_they_are_full() {
        let subject = subject("{}", &["w DAG Running 0 -", "w.a Pod Succeeded 0 1", "w.b Pod Running 0 -"]);
        let is_full = |size| full_slots(&subject, &format!("{NO_SLOT}the workflow's parallelism is {size}"), "w");
        assert!(is_full(1).is_some() && is_full(2).is_none());
    }

    #[test]
    fn a_pods_own_status_says_more_than_its_nodes() {
        let mut subject = subject("{}", &["w Pod Running 0 -"]);
        let node = subject.status.nodes["w"].clone();
        assert_eq!(work(&subject, &node, "1s").reason, Reason::Running);
        subject.sees_pods = true;
        assert_eq!(work(&subject, &node, "1s").reason, Reason::Waiting);
        for (fields, reason) in [
            ("status: {phase: Running}", Reason::Running),
            ("status: {phase: Unknown}", Reason::PodStuck),
            ("spec: {schedulerName: default-scheduler}", Reason::Starting),
            ("spec: {schedulerName: volcano}", Reason::Unschedulable),
            ("status: {conditions: [{reason: SchedulingGated}]}", Reason::Unschedulable),
        ] {
            subject.pods.insert("w".into(), pod(fields));
            assert_eq!(work(&subject, &node, "1s").reason, reason, "{fields}");
        }
    }
}
