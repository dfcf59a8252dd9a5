//! The execution of a container or a container set that does what its mocks say.

use std::sync::Arc;

use argosy_core::layout::container;
use argosy_core::location::Location;
use argosy_core::{Outputs, Phase, Template};
use argosy_engine::execution::{ExecutionReport, ExecutionState, Outcome, Plan};
use argosy_engine::time::after;
use argosy_pods::build::as_declared;
use argosy_pods::{EXECUTOR_FAILED, ImaginedContainer, ImaginedPod};
use jiff::{SignedDuration, Timestamp};

use super::artifacts;
use super::mocks::{Behaviour, Exit, Span};

const TERMINATED: i32 = 143;
/// An address that is reserved for examples.
const ADDRESS: &str = "192.0.2.1";
const HOST: &str = "simulated-node";

pub(super) struct MockContainer {
    template: Arc<Template>,
    start: Timestamp,
    deadline: Option<Timestamp>,
    is_late: bool,
    /// Empty if it was stopped before it started.
    members: Vec<Member>,
    outputs: Option<Outputs>,
    error: Option<String>,
}

/// One of the user's containers.
struct Member {
    name: String,
    /// `None` until it is stopped.
    end: Option<Timestamp>,
    code: i32,
    message: String,
}

impl MockContainer {
    /// `deadline` is the `activeDeadlineSeconds` that its pod would have.
    pub(super) fn new(
        template: Arc<Template>,
        plan: &Plan,
        behaviour: &Behaviour<'_>,
        mut outputs: Outputs,
        deadline: Option<i64>,
    ) -> Self {
        let start = after(plan.now, behaviour.pending.map_or(SignedDuration::ZERO, |Span(wait)| wait));
        let saved = outputs.artifacts.iter().filter(|_| behaviour.succeeds());
        let needs_folder = saved.clone().any(|artifact| artifacts::key(artifact).is_none());
        let declared = needs_folder.then(|| as_declared(plan).ok()).flatten();
        let folder = declared.and_then(|declared| Location::of(&declared.template.archive_location?));
        outputs.artifacts = saved.map(|artifact| artifacts::saved(artifact, folder.as_ref())).collect();
        Self {
            template,
            start,
            deadline: deadline.map(|seconds| after(start, SignedDuration::from_secs(seconds))),
            is_late: false,
            members: members(&plan.template, behaviour, start),
            outputs: (outputs != Outputs::default()).then_some(outputs),
            error: behaviour.error.map(String::from),
        }
    }

    /// Has it run on, because there is no telling what it gives.
    pub(super) fn hang(&mut self) {
        self.deadline = None;
        for member in &mut self.members {
            member.end = None;
        }
    }

    pub(super) fn stop(&mut self, now: Timestamp) {
        if now < self.start {
            self.members.clear();
        }
        for member in self.members.iter_mut().filter(|member| member.runs(now)) {
            member.end = Some(now);
            member.code = TERMINATED;
            member.message.clear();
            // It never got as far as writing them.
            self.outputs = None;
        }
    }

    /// Says how it stands at this moment, and when that next changes.
    pub(super) fn report(&mut self, now: Timestamp) -> (ExecutionReport, Option<Timestamp>) {
        if self.members.is_empty() {
            return (ExecutionState::Ended(Outcome::new(Phase::Failed, "")).into(), None);
        }
        if now < self.start {
            return (ExecutionState::Pending.into(), Some(self.start));
        }
        let runs = self.members.iter().any(|member| member.runs(now));
        self.is_late |= runs && self.deadline.is_some_and(|deadline| deadline <= now);
        // As in a pod, the rest of a set is stopped once a member has failed.
        if self.is_late || self.members.iter().any(|member| !member.runs(now) && member.code != 0) {
            self.stop(now);
        }
        let report = self.as_pod(now).report(&self.template, self.outputs.as_ref());
        let changes = self.members.iter().filter_map(|member| member.end).chain(self.deadline);
        let next = changes.filter(|&moment| moment > now && report.state.outcome().is_none()).min();
        (report, next)
    }

    fn as_pod(&self, now: Timestamp) -> ImaginedPod<'static> {
        let imagine = |member: &Member| ImaginedContainer {
            name: member.name.clone(),
            started_at: Some(self.start),
            finished_at: member.end.filter(|&end| end <= now),
            exit_code: member.code,
            is_out_of_memory: false,
            message: member.message.clone(),
        };
        ImaginedPod {
            host: HOST,
            address: ADDRESS,
            init_containers: Vec::new(),
            containers: self.members.iter().map(imagine).collect(),
            has_ended: !self.members.iter().any(|member| member.runs(now)),
            error: self.error.clone(),
            is_past_deadline: self.is_late,
        }
    }
}

impl Member {
    fn new(name: &str, exit: &Exit, start: Option<Timestamp>) -> Self {
        Self {
            name: name.to_owned(),
            end: start.map(|start| after(start, exit.takes())),
            code: exit.exit_code.map_or(0, i32::from),
            message: exit.message.clone().unwrap_or_default(),
        }
    }

    fn runs(&self, now: Timestamp) -> bool {
        self.end.is_none_or(|end| end > now)
    }
}

/// A member of a container set starts when those that it depends on have succeeded, and gives up if one fails.
fn members(template: &Template, behaviour: &Behaviour<'_>, start: Timestamp) -> Vec<Member> {
    let Some(set) = &template.container_set else {
        let exit = &behaviour.exit;
        let serves = template.daemon == Some(true) && exit.duration.is_none() && exit.exit_code.is_none();
        return vec![Member::new(container::MAIN, exit, (!serves).then_some(start))];
    };
    let described = set.containers.iter().map(|member| {
        let dependencies = member.get("dependencies").and_then(|names| names.as_array()).into_iter().flatten();
        (member.get("name").and_then(|name| name.as_str()).unwrap_or_default(), dependencies)
    });
    let mut waiting: Vec<_> = described.collect();
    let chief = waiting.iter().map(|(name, _)| *name).max_by_key(|name| *name == container::MAIN);
    let mut placed = Vec::<Member>::new();
    while let Some((position, before)) = waiting.iter().enumerate().find_map(|(position, (_, dependencies))| {
        let before = dependencies.clone().map(|name| placed.iter().find(|member| *name == member.name.as_str()));
        Some((position, before.collect::<Option<Vec<_>>>()?))
    }) {
        let name = waiting.remove(position).0;
        let own = Exit {
            is_instant: behaviour.exit.is_instant,
            ..behaviour.containers.get(name).cloned().unwrap_or_default()
        };
        let exit = if chief == Some(name) { own.or(&behaviour.exit) } else { own };
        let member = match before.iter().find(|member| member.code != 0) {
            Some(failed) => {
                let message = format!("dependency {:?} exited with non-zero code: {}", failed.name, failed.code);
                Member { name: name.to_owned(), end: failed.end, code: EXECUTOR_FAILED, message }
            }
            None => Member::new(name, &exit, before.iter().filter_map(|member| member.end).max().or(Some(start))),
        };
        placed.push(member);
    }
    placed
}
