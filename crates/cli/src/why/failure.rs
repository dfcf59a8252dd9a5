//! The steps that made a workflow fail, with the container that is to blame and the end of its log.

use std::time::Duration;

use argosy_core::layout::container::MAIN;
use argosy_core::{NodeKind, NodeStatus, Phase};
use argosy_pods::is_disruption;
use argosy_pods::observed::StateDetail;
use argosy_repair::{Calls, Tree};

use super::Inquiry;
use super::report::{Cause, Reason};
use super::subject::Subject;
use crate::cluster::pod::Pod;
use crate::logs::source::{self, Source};
use crate::logs::tail::Tail;

const LOG_WAIT: Duration = Duration::from_secs(10);
const MAX_LINE_LETTERS: usize = 400;

impl Inquiry<'_> {
    /// What made these nodes fail, the earliest first.
    pub(super) async fn failures_from(
        &mut self,
        subject: &Subject,
        tree: &Tree<'_>,
        tops: impl IntoIterator<Item = usize>,
    ) -> Vec<Cause> {
        let mut causes = Vec::new();
        for (mut cause, node) in self.fold(failed_steps(subject, tree, tops)) {
            if node.kind == NodeKind::Pod {
                self.add_evidence(subject, node, &mut cause).await;
            }
            causes.push(cause);
        }
        causes
    }

    /// Adds the log, or for a pod that never ran, its events.
    async fn add_evidence(&mut self, subject: &Subject, node: &NodeStatus, cause: &mut Cause) {
        let (name, pod) = (subject.pod_name(node), subject.pod(node));
        let container = match pod {
            Some(pod) => {
                let main =
                    || pod.work_began().map(|_| MAIN).filter(|main| pod.containers().any(|one| one.name == *main));
                blamed(pod, &node.message).map(|(name, _)| name).or_else(main)
            }
            None => node.host_node_name.get().map(|_| archived_container(node)),
        };
        if container.is_none() || pod.is_none() && !subject.is_on_worker(node) {
            let uid = pod.map_or("", |pod| &pod.metadata.uid);
            let warnings = self.cluster.warnings(&subject.metadata.namespace, "Pod", &name, uid).await;
            cause.details.extend(self.or_note("the events", warnings).iter().map(ToString::to_string));
        }
        let Some(container) = container.filter(|_| self.arguments.tail > 0) else { return };
        let mut tail = Tail::new(self.arguments.tail as usize, "");
        let read = source::read(&mut tail, self.cluster, subject, node, container, self.arguments.log_store.as_deref());
        let place = match tokio::time::timeout(LOG_WAIT, read).await {
            Ok(Ok(Some(Source::Pod))) => format!("The log of {container} in the pod {name}"),
            Ok(Ok(Some(Source::Worker))) => "It ran on a worker. Its log".to_owned(),
            Ok(Ok(Some(Source::Archive))) => format!("The archived log of {container}"),
            Ok(Ok(None)) => {
                let holder =
                    if subject.is_on_worker(node) { "Its worker".to_owned() } else { format!("The pod {name}") };
                return cause
                    .details
                    .push(format!("{holder} is gone, and its log with it. archiveLogs would keep that"));
            }
            Ok(Err(error)) => return self.note(format!("Cannot read the log: {error:#}")),
            Err(_) => {
                return self.note(format!("The log takes long to read. Try argosy logs {}", subject.as_argument()));
            }
        };
        add_log(cause, &tail, &place);
    }
}

/// The innermost failures under these nodes, the earliest first, each with what makes it like another.
pub(super) fn failed_steps<'a>(
    subject: &Subject,
    tree: &Tree<'a>,
    tops: impl IntoIterator<Item = usize>,
) -> Vec<(Cause, String, &'a NodeStatus)> {
    let found = culprits(subject, tree, tops).into_iter().map(|at| {
        let node = tree.nodes[at];
        let mut cause = subject.at(node, verdict(subject, node));
        let retry = tree.outwards(at).find(|&outer| tree.nodes[outer].kind == NodeKind::Retry);
        if let Some(retry) = retry.filter(|&retry| tree.nodes[retry].phase.is_final()) {
            let (count, why) = (tree.attempts(retry).count(), &tree.nodes[retry].message);
            let why = if *why == node.message { "its retryPolicy does not cover this" } else { why.as_str() };
            cause.details.push(format!("Attempt {count} was the last: {why}"));
        }
        (cause, format!("{} {}", node.template(), node.message), node)
    });
    found.collect()
}

/// The failures of steps, after that of the workflow as a whole if it has one of its own.
pub(super) fn with_whole(subject: &Subject, steps: Vec<Cause>) -> Vec<Cause> {
    let status = &subject.status;
    if !status.phase.is_unsuccessful() {
        return steps;
    }
    let message = status.message.as_str();
    let deadline = subject.specs().find_map(|spec| spec.active_deadline_seconds);
    let took = status.started_at.get().zip(status.finished_at.get()).map(|(start, end)| end.duration_since(start));
    let overdue = deadline.filter(|deadline| took.is_some_and(|took| took.as_secs() + 1 >= *deadline));
    let was_cut_short = steps.is_empty() || steps.iter().any(|step| step.reason == Reason::DeadlineExceeded);
    let cause = match (subject.spec.shutdown.get(), overdue) {
        _ if message.starts_with("invalid spec") => Cause::new(Reason::InvalidSpec, "Its spec is not valid")
            .detail(message.trim_start_matches("invalid spec: "))
            .advice("argosy lint shows each mistake in its file"),
        (Some(strategy), _) => Cause::new(Reason::Stopped, format!("It was shut down, with the strategy {strategy}")),
        (None, Some(seconds)) if was_cut_short => {
            Cause::new(Reason::DeadlineExceeded, format!("It ran past its activeDeadlineSeconds, {seconds}"))
        }
        _ if steps.is_empty() || status.conditions.iter().any(|condition| condition.kind == "LimitExceeded") => {
            Cause::new(Reason::WorkflowFailed, "The workflow itself failed").detail(message)
        }
        _ => return steps,
    };
    [cause].into_iter().chain(steps).collect()
}

/// The step that made the workflow fail, or the first of those.
pub(super) fn first_culprit(subject: &Subject, tree: &Tree<'_>) -> Option<usize> {
    culprits(subject, tree, outermost(subject, tree)).first().copied()
}

/// `place` is what to call the log.
pub(super) fn add_log(cause: &mut Cause, tail: &Tail, place: &str) {
    cause.log = tail.lines.iter().map(|line| console::truncate_str(line, MAX_LINE_LETTERS, "…").into_owned()).collect();
    cause.details.push(format!("{place} {}", if cause.log.is_empty() { "is empty" } else { "ends:" }));
}

/// Of the containers whose logs the node lists, the one that its message begins with, or else the first.
fn archived_container(node: &NodeStatus) -> &str {
    let artifacts = node.outputs.iter().flat_map(|outputs| outputs.artifacts.iter());
    let containers = artifacts.filter_map(|artifact| artifact.name.as_str().strip_suffix("-logs"));
    containers.min_by_key(|name| (!node.message.starts_with(&format!("{name}:")), *name != MAIN)).unwrap_or(MAIN)
}

/// The roots, and what is directly inside a node that runs on, unless a retry or `continueOn` may get past it.
pub(super) fn outermost(subject: &Subject, tree: &Tree<'_>) -> Vec<usize> {
    if subject.status.phase == Phase::Succeeded || subject.lacks_nodes && !subject.status.phase.is_final() {
        return Vec::new();
    }
    let runs_on = |outer: usize| {
        let outer = tree.nodes[outer];
        !outer.phase.is_final() && !matches!(outer.kind, NodeKind::Retry | NodeKind::Pod)
    };
    let calls = Calls::new(tree, subject.templates());
    let failed = tree.all().filter(|&at| tree.nodes[at].phase.is_unsuccessful());
    failed.filter(|&at| tree.parents[at].is_none_or(runs_on) && !calls.continues_on(tree, at)).collect()
}

/// The innermost nodes whose failures reached the top. That leaves out those that a retry or `continueOn` got past.
fn culprits(subject: &Subject, tree: &Tree<'_>, tops: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let has_failed = |at: &usize| tree.nodes[*at].phase.is_unsuccessful();
    let calls = Calls::new(tree, subject.templates());
    let (mut open, mut found): (Vec<_>, _) = (tops.into_iter().filter(has_failed).collect(), Vec::new());
    while let Some(at) = open.pop() {
        let mut inside: Vec<_> = match tree.nodes[at].kind {
            NodeKind::Pod => Vec::new(),
            NodeKind::Retry => tree.attempts(at).next_back().into_iter().collect(),
            _ => tree.contents[at].clone(),
        };
        inside.retain(|inner| has_failed(inner) && !calls.continues_on(tree, *inner));
        found.extend(inside.is_empty().then_some(at));
        open.extend(inside);
    }
    found.sort_by_key(|&at| (tree.nodes[at].finished_at, at));
    found
}

fn verdict(subject: &Subject, node: &NodeStatus) -> Cause {
    let (message, pod) = (node.message.as_str(), subject.pod(node));
    let failed = |reason, summary: &str| Cause::new(reason, summary).detail(message);
    if message.starts_with("Stopped with strategy") || message.starts_with("workflow shutdown with strategy") {
        return Cause::new(Reason::Stopped, "was cut short");
    }
    let is_late =
        ["exceeded its deadline", "longer than the specified deadline"].iter().any(|late| message.contains(late));
    if is_late || message == "timeout" {
        return failed(Reason::DeadlineExceeded, "ran out of time");
    }
    let is_disrupted = node.phase == Phase::Error && is_disruption(message);
    let is_evicted = pod.is_some_and(|pod| pod.status.reason == "Evicted");
    if is_disrupted || is_evicted || message.starts_with("The node was low on resource") {
        let what = if message == "pod deleted" { "deleted on" } else { "evicted from" };
        let cause = failed(Reason::Evicted, &format!("its pod was {what} the node {}", node.host_node_name));
        let advice = "A retryStrategy with retryPolicy: OnError runs such a step again";
        return if is_disrupted { cause.advice(advice) } else { cause };
    }
    let exit = pod.and_then(|pod| blamed(pod, message));
    if exit.map_or(message.contains("OOMKilled"), |(_, exit)| exit.reason == "OOMKilled") {
        let container = pod.zip(exit).and_then(|(pod, (name, _))| pod.containers().find(|one| one.name == name));
        let limit = container.and_then(|container| container.resources.limits.get("memory"));
        let summary =
            limit.map_or("ran out of memory".to_owned(), |limit| format!("ran out of memory, at its limit of {limit}"));
        return failed(Reason::OutOfMemory, &summary);
    }
    let cause = match exit {
        Some((name, exit)) => {
            let whose = if name == "main" { String::new() } else { format!("its container {name} ") };
            Cause::new(Reason::StepFailed, format!("{whose}exited with code {}", exit.exit_code))
                .detail(exit.message.as_str())
        }
        None => failed(Reason::StepFailed, if node.phase == Phase::Error { "ended in an error" } else { "failed" }),
    };
    if message.contains("workflowtaskresults") && message.contains("forbidden") {
        cause.advice("Bind the role in deploy/base/workflow-role to the pod's service account")
    } else {
        cause
    }
}

/// The container that the node's message begins with, or else the first that failed.
fn blamed<'a>(pod: &'a Pod, message: &str) -> Option<(&'a str, &'a StateDetail)> {
    let exits = pod.statuses().filter_map(|one| Some((one.name.as_str(), one.state.terminated.as_ref()?)));
    let named = message.split_once(':').map(|(name, _)| name);
    exits.filter(|(_, exit)| exit.exit_code != 0).min_by_key(|(name, _)| (Some(*name) != named, *name != "main"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::pod::tests::pod;
    use crate::why::subject::tests::subject;

    #[test]
    fn failures_that_were_got_past_are_not_to_blame() {
        let subject = subject(
            "{templates: [{name: main, dag: {tasks: [{name: optional, continueOn: {failed: true}}]}}]}",
            &[
                "w DAG Failed 0 9",
                "w.optional Pod Failed 0 1",
                "w.mended Retry Succeeded 0 2",
                "w.mended(0) Pod Failed 0 1",
                "w.mended(1) Pod Succeeded 1 2",
                "w.hopeless Retry Failed 0 9",
                "w.hopeless(9) Pod Failed 7 8",
                "w.hopeless(10) Pod Failed 8 9",
                "w.onExit Pod Error 9 10",
            ],
        );
        let tree = Tree::new(&subject.status.nodes);
        let names: Vec<_> =
            culprits(&subject, &tree, outermost(&subject, &tree)).iter().map(|&at| &*tree.nodes[at].name).collect();
        assert_eq!(names, ["w.hopeless(10)", "w.onExit"]);
    }

    #[test]
    fn a_running_workflow_shows_only_failures_that_are_final() {
        let rows = ["w DAG Running 0 -", "w.a Pod Failed 0 1", "w.b Retry Running 0 -", "w.b(0) Pod Failed 0 1"];
        let subject = subject("{}", &rows);
        let tree = Tree::new(&subject.status.nodes);
        assert_eq!(outermost(&subject, &tree).iter().map(|&at| &*tree.nodes[at].name).collect::<Vec<_>>(), ["w.a"]);
    }

    #[test]
    fn the_container_that_ran_out_of_memory_is_named_with_its_limit() {
        let mut subject = subject("{}", &["w Pod Failed 0 1"]);
        let killed = "spec: {containers: [{name: main, resources: {limits: {memory: 32Mi}}}]}
status:
  containerStatuses:
    - {name: proxy, state: {terminated: {exitCode: 143}}}
    - {name: main, state: {terminated: {exitCode: 137, reason: OOMKilled}}}";
        subject.pods.insert("w".into(), pod(killed));
        let cause = verdict(&subject, &subject.status.nodes["w"]);
        assert_eq!((cause.reason, &*cause.summary), (Reason::OutOfMemory, "ran out of memory, at its limit of 32Mi"));
    }

    #[test]
    fn a_disrupted_step_is_not_blamed_for_its_exit_code() {
        let mut subject = subject("{}", &["w Pod Error 0 1"]);
        subject
            .pods
            .insert("w".into(), pod("status: {containerStatuses: [{name: main, state: {terminated: {exitCode: 1}}}]}"));
        for message in ["pod deleted", "pod deleted: PreemptionByScheduler", "Terminated: imminent node shutdown"] {
            let node = NodeStatus { message: message.into(), ..subject.status.nodes["w"].clone() };
            assert_eq!(verdict(&subject, &node).reason, Reason::Evicted);
        }
    }
}
