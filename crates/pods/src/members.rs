//! Reads a pod's status as Argo does: why it waits, and how its containers have ended.

use argosy_core::layout::{NOT_STAGED, container};
use argosy_core::{CommandEnd, Phase, Template};
use argosy_engine::execution::{MemberReport, Outcome};

use crate::TaskResult;
use crate::disruption::{Disruption, with_message};
use crate::observed::{ContainerStatus, Pod, PodPhase, StateDetail};

/// What the executor exits with when the fault is its own and not the command's.
pub const EXECUTOR_FAILED: i32 = 64;
/// What main exits with when the supervisor failed before it.
const SUPERVISOR_FAILED: i32 = 65;
/// The reason of a container that the runtime could not start.
const START_ERROR: &str = "StartError";
const STAGING_FAILED: &str = "StagingFailed";

/// A reason of Kubernetes's, perhaps with a colon and a message. It is empty if the pod gives none.
pub fn pending_reason(pod: &Pod) -> String {
    let status = &pod.status;
    // An init container that cannot start says more than the `PodInitializing` of the others.
    let stuck = status.init_container_statuses.iter().filter_map(|container| container.state.waiting.as_ref());
    let waiting = status.container_statuses.iter().filter_map(|container| container.state.waiting.as_ref());
    match stuck.filter(|state| !state.message.is_empty()).chain(waiting).next() {
        Some(state) => with_message(&state.reason, &state.message),
        None => {
            let unschedulable = status.conditions.iter().find(|condition| condition.reason == "Unschedulable");
            unschedulable.map(|condition| with_message(&condition.reason, &condition.message)).unwrap_or_default()
        }
    }
}

fn failed_to_start(container: &ContainerStatus) -> bool {
    container.state.terminated.as_ref().is_some_and(|exit| exit.reason == START_ERROR)
}

/// A pod's containers, by the part that each plays.
pub(crate) struct Members<'a> {
    template: &'a Template,
    pod: &'a Pod,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Main,
    Supervisor,
    Other,
}

impl<'a> Members<'a> {
    pub(crate) fn of(template: &'a Template, pod: &'a Pod) -> Self {
        Self { template, pod }
    }

    fn role(&self, container: &ContainerStatus) -> Role {
        self.role_of(&container.name)
    }

    fn role_of(&self, name: &str) -> Role {
        let is_main = match &self.template.container_set {
            Some(set) => set.containers.iter().any(|member| member.get("name").is_some_and(|member| member == name)),
            None => name == "main",
        };
        match name {
            _ if is_main => Role::Main,
            "wait" | "supervisor" => Role::Supervisor,
            _ => Role::Other,
        }
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &'a ContainerStatus> {
        self.pod.status.container_statuses.iter().filter(move |container| self.role(container) == role)
    }

    fn exits(&self, role: Role) -> impl Iterator<Item = &'a StateDetail> {
        self.with_role(role).filter_map(|container| container.state.terminated.as_ref())
    }

    /// The exit code of the container named `main`, which a container set need not have.
    pub(crate) fn exit_code(&self) -> Option<i32> {
        let main = self.pod.status.container_statuses.iter().find(|container| container.name == "main")?;
        main.state.terminated.as_ref().map(|state| state.exit_code)
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.failed_mains().next().is_some()
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.exits(Role::Main).next().is_some()
            && self.with_role(Role::Main).all(|main| main.state.terminated.is_some())
    }

    pub(crate) fn main_names(&self) -> Vec<String> {
        self.with_role(Role::Main).map(|main| main.name.to_string()).collect()
    }

    /// The supervisor's name, unless it has ended or there is none.
    pub(crate) fn supervisor(&self) -> Option<&'a str> {
        let supervisor = self.with_role(Role::Supervisor).find(|supervisor| supervisor.state.terminated.is_none())?;
        Some(&supervisor.name)
    }

    pub(crate) fn first_running(&self) -> Option<&'a str> {
        let running = self.pod.status.container_statuses.iter().find(|container| container.state.running.is_some())?;
        Some(&running.name)
    }

    /// The kubelet gives a container that it cannot find an end without a start, and notes elsewhere if it had run.
    pub(crate) fn have_started(&self) -> bool {
        self.with_role(Role::Main).any(|main| {
            main.state.running.is_some()
                || main.last_state.terminated.is_some()
                || main.state.terminated.as_ref().is_some_and(|exit| exit.started_at.get().is_some())
        })
    }

    /// Whether a main container ran when the kubelet last reported. PodGC ends a pod without touching those states.
    pub(crate) fn may_run(&self) -> bool {
        self.with_role(Role::Main).any(|main| main.state.running.is_some())
    }

    /// Whether the pod has written a complete task result, so that it is only a matter of waiting for it.
    pub(crate) fn has_reported(&self) -> bool {
        self.pod.status.phase == PodPhase::Succeeded || self.exits(Role::Supervisor).any(|exit| exit.exit_code == 0)
    }

    pub(crate) fn pod_has_ended(&self) -> bool {
        self.pod.has_ended()
    }

    /// Whether the kubelet has ended the pod at its `activeDeadlineSeconds`.
    pub(crate) fn is_past_deadline(&self) -> bool {
        self.pod.status.reason == "DeadlineExceeded"
    }

    /// Whether this result means success, whatever the kubelet goes on to report: the pod has no other work.
    pub(crate) fn have_succeeded_by(&self, result: &TaskResult) -> bool {
        let spec = &self.pod.spec;
        result.is_success()
            && self.template.daemon != Some(true)
            && !self.has_pre_stop()
            // The reply to a pod's creation has no spec.
            && !spec.node_name.is_empty()
            && spec.containers.iter().all(|container| self.role_of(&container.name) != Role::Other)
            && spec.init_containers.iter().all(|container| container.restart_policy.is_none())
    }

    pub(crate) fn has_one_named_main(&self) -> bool {
        self.pod.spec.containers.iter().any(|container| container.name == container::MAIN)
    }

    /// Whether `wait` stages the pod, in place of `init`. It does not rest on the hook, which admission may remove.
    fn is_staged_by_wait(&self) -> bool {
        let spec = &self.pod.spec;
        spec.containers.iter().any(|each| each.name == container::WAIT)
            && spec.init_containers.iter().all(|each| each.name != container::INIT)
    }

    /// Why no command has begun or ever will, in a pod that `wait` was to stage. One with `init` may do better.
    /// `command` is what the task result says.
    pub(crate) fn failure_to_stage(&self, command: Option<CommandEnd>) -> Option<String> {
        if !self.is_staged_by_wait() || self.is_past_deadline() {
            return None;
        }
        let wait = &self.with_role(Role::Supervisor).next()?.state;
        if let Some(exit) = wait.terminated.as_ref().filter(|exit| exit.exit_code == i32::from(NOT_STAGED)) {
            return Some(with_message(STAGING_FAILED, &exit.message));
        }
        // CRI-O looks for the command as it creates a container, and tries that again for as long as the pod lasts.
        let cannot_be_made =
            |main: &ContainerStatus| main.state.waiting.as_ref().is_some_and(|it| it.reason == "CreateContainerError");
        let mut mains = self.with_role(Role::Main).peekable();
        let has_failed = if mains.peek().is_some() && mains.all(|main| failed_to_start(main) || cannot_be_made(main)) {
            // A `wait` that lives says for itself whether it has staged.
            wait.running.is_none() && wait.terminated.as_ref().is_none_or(|exit| exit.exit_code != 0)
        } else {
            // A kubelet stops `wait` if it cannot run the hook, and `wait` then keeps the commands from beginning.
            command == Some(CommandEnd::NotBegun) && self.have_ended()
        };
        has_failed.then(|| STAGING_FAILED.to_owned())
    }

    /// Whether the container's end may be no more than a sign of a failure to stage.
    pub(crate) fn may_lack_executor(&self, container: &ContainerStatus) -> bool {
        failed_to_start(container) && self.is_staged_by_wait()
    }

    pub(crate) fn has_pre_stop(&self) -> bool {
        self.pod.spec.containers.iter().any(|container| container.lifecycle.pre_stop.is_some())
    }

    fn failed_mains(&self) -> impl Iterator<Item = (&'a ContainerStatus, &'a StateDetail)> {
        let exits = self.with_role(Role::Main).filter_map(|main| Some((main, main.state.terminated.as_ref()?)));
        exits.filter(|(_, exit)| exit.exit_code != 0)
    }

    /// Compares no timestamps. A container that the runtime could not start has failed by itself, whenever that was.
    pub(crate) fn was_seen_to_fail_before(&self, disruption: &Disruption) -> bool {
        let has_failed_alone = |exit: &StateDetail| exit.reason == START_ERROR && !exit.message.contains("canceled");
        self.failed_mains().any(|(main, exit)| disruption.was_seen_after(main) || has_failed_alone(exit))
    }

    pub(crate) fn ended_before(&self, disruption: &Disruption) -> bool {
        self.failed_mains().any(|(main, _)| disruption.came_after(main))
            || self.have_ended() && self.with_role(Role::Main).all(|main| disruption.came_after(main))
    }

    /// The states of a container set's members. A member's end shows only if it `is_own`, and not a disruption's work.
    pub(crate) fn reports(&self, is_own: impl Fn(&ContainerStatus) -> bool) -> Vec<MemberReport> {
        let members = self.with_role(Role::Main).filter(|_| self.template.container_set.is_some());
        let shown =
            members.filter(|member| member.state.terminated.is_none() && !self.pod.has_ended() || is_own(member));
        let report = |member: &ContainerStatus| {
            let exit = member.state.terminated.as_ref();
            let (phase, message) = match exit {
                Some(exit) if exit.exit_code == 0 => (Phase::Succeeded, String::new()),
                Some(exit) => (
                    if exit.exit_code == EXECUTOR_FAILED { Phase::Error } else { Phase::Failed },
                    format!("{}: {} (exit code {}): {}", member.name, exit.reason, exit.exit_code, exit.message),
                ),
                None if self.pod.status.phase == PodPhase::Failed => {
                    (Phase::Failed, "Pod Failed whilst container running".into())
                }
                None if member.state.running.is_some() => (Phase::Running, String::new()),
                None => (Phase::Pending, String::new()),
            };
            let finished_at = exit.and_then(|exit| exit.finished_at.get());
            MemberReport { name: member.name.clone(), phase, message, finished_at }
        };
        shown.map(report).collect()
    }

    /// For a pod that has ended undisturbed.
    pub(crate) fn outcome(&self, is_daemon: bool) -> Outcome {
        let status = &self.pod.status;
        let (phase, message) = match status.phase {
            PodPhase::Succeeded if is_daemon => (Phase::Failed, String::new()),
            PodPhase::Succeeded => (Phase::Succeeded, String::new()),
            _ if !status.message.is_empty() => (Phase::Failed, status.message.to_string()),
            _ => self.failure(),
        };
        let exits = status.init_container_statuses.iter().chain(&status.container_statuses);
        let finished_at = exits.filter_map(|container| container.state.terminated.as_ref()?.finished_at.get()).max();
        Outcome { finished_at, ..Outcome::new(phase, message) }
    }

    /// The first container that explains the failure, as Argo's `inferFailedReason`.
    pub(crate) fn failure(&self) -> (Phase, String) {
        let (metadata, status) = (&self.pod.metadata, &self.pod.status);
        let mut containers: Vec<&ContainerStatus> = status.container_statuses.iter().collect();
        let blames_supervisor = self.exits(Role::Main).any(|exit| exit.exit_code == SUPERVISOR_FAILED);
        containers
            .sort_by_key(|container| (!(blames_supervisor && container.name == "supervisor"), self.role(container)));
        if containers.is_empty() && status.init_container_statuses.is_empty() {
            let (name, namespace) = (&metadata.name, &metadata.namespace);
            return (Phase::Failed, format!("can't find failed message for pod {name} namespace {namespace}"));
        }
        for container in status.init_container_statuses.iter().chain(containers) {
            let name = &container.name;
            if let Some(StateDetail { reason, message, .. }) = &container.state.waiting {
                return (Phase::Error, format!("Pod failed before {name} container starts due to {reason}: {message}"));
            }
            let Some(exit) = container.state.terminated.as_ref().filter(|exit| exit.exit_code != 0) else { continue };
            let message =
                with_message(&format!("{name}: {} (exit code {})", exit.reason, exit.exit_code), &exit.message);
            match self.role(container) {
                Role::Supervisor => return (Phase::Error, message),
                Role::Other if *name == "init" => return (Phase::Error, message),
                // A sidecar that we stopped has not failed.
                Role::Other if matches!(exit.exit_code, 137 | 143) => {}
                Role::Main | Role::Other => return (Phase::Failed, message),
            }
        }
        // A resource template's pod has no supervisor.
        let message = match (self.have_ended(), self.supervisor().is_none()) {
            (true, true) => return (Phase::Succeeded, String::new()),
            (true, false) => "pod failed: wait container did not complete successfully",
            (false, true) => "pod failed: main container did not complete successfully",
            (false, false) => "pod failed: neither main nor wait container completed successfully",
        };
        (Phase::Failed, message.into())
    }
}
