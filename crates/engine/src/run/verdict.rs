//! Reads a pod's status as Argo does: why it waits, and how it ended.

use argosy_core::{Phase, Template};

use super::activity::Ending;
use crate::observed::{ContainerStatus, Pod, PodPhase, StateDetail};

pub(super) const POD_DELETED: &str = "pod deleted";
/// What main exits with when the supervisor failed before it.
const SUPERVISOR_FAILED: i32 = 65;

fn with_message(reason: &str, message: &str) -> String {
    if message.is_empty() { reason.to_owned() } else { format!("{reason}: {message}") }
}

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

/// A pod's containers, by the part that each plays.
pub(super) struct Members<'a> {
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
    pub(super) fn of(template: &'a Template, pod: &'a Pod) -> Self {
        Self { template, pod }
    }

    fn role(&self, container: &ContainerStatus) -> Role {
        let name = container.name.as_str();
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

    /// That of the container named `main`, which a container set need not have.
    pub(super) fn exit_code(&self) -> Option<i32> {
        let main = self.pod.status.container_statuses.iter().find(|container| container.name == "main")?;
        main.state.terminated.as_ref().map(|state| state.exit_code)
    }

    pub(super) fn has_failure(&self) -> bool {
        self.exits(Role::Main).any(|exit| exit.exit_code != 0)
    }

    pub(super) fn have_ended(&self) -> bool {
        self.exits(Role::Main).next().is_some()
            && self.with_role(Role::Main).all(|main| main.state.terminated.is_some())
    }

    /// Whether the supervisor is done, and only sidecars keep the pod alive.
    pub(super) fn only_others_run(&self) -> bool {
        self.with_role(Role::Supervisor).all(|supervisor| supervisor.state.terminated.is_some())
            && self.with_role(Role::Other).any(|other| other.state.running.is_some())
    }

    pub(super) fn never_started(&self) -> bool {
        let has_started = |main: &ContainerStatus| {
            main.state.running.is_some()
                || main.state.terminated.as_ref().is_some_and(|exit| exit.started_at.get().is_some())
        };
        self.pod.status.phase == PodPhase::Failed && !self.with_role(Role::Main).any(has_started)
    }

    /// Whether the pod has written a complete task result, so that it is only a matter of waiting for it.
    pub(super) fn owes_result(&self) -> bool {
        self.pod.status.phase == PodPhase::Succeeded || self.exits(Role::Supervisor).any(|exit| exit.exit_code == 0)
    }

    /// For a pod that has ended.
    pub(super) fn ending(&self, is_daemon: bool) -> Ending {
        let status = &self.pod.status;
        let (phase, message) = match status.phase {
            PodPhase::Succeeded if is_daemon => (Phase::Failed, String::new()),
            PodPhase::Succeeded => (Phase::Succeeded, String::new()),
            _ if !status.message.is_empty() => (Phase::Failed, status.message.to_string()),
            _ if self.was_killed_by_deletion() => (Phase::Error, POD_DELETED.into()),
            _ => self.failure(),
        };
        let exits = status.init_container_statuses.iter().chain(&status.container_statuses);
        let moment = exits.filter_map(|container| container.state.terminated.as_ref()?.finished_at.get()).max();
        Ending { moment, ..Ending::new(phase, message) }
    }

    /// It then reads the same whether or not we saw the pod's last moments.
    fn was_killed_by_deletion(&self) -> bool {
        self.pod.metadata.deletion_timestamp.get().is_some()
            && (!self.have_ended() || self.exits(Role::Main).any(|exit| matches!(exit.exit_code, 137 | 143)))
    }

    /// The first container that explains the failure, as Argo's `inferFailedReason`.
    fn failure(&self) -> (Phase, String) {
        let (metadata, status) = (&self.pod.metadata, &self.pod.status);
        let mut containers: Vec<&ContainerStatus> = status.container_statuses.iter().collect();
        let blames_supervisor = self.exits(Role::Main).any(|exit| exit.exit_code == SUPERVISOR_FAILED);
        containers
            .sort_by_key(|container| (!(blames_supervisor && container.name == "supervisor"), self.role(container)));
        if containers.is_empty() && status.init_container_statuses.is_empty() {
            return (
                Phase::Failed,
                format!("can't find failed message for pod {} namespace {}", metadata.name, metadata.namespace),
            );
        }
        for container in status.init_container_statuses.iter().chain(containers) {
            let name = &container.name;
            if let Some(waiting) = &container.state.waiting {
                return (
                    Phase::Error,
                    format!("Pod failed before {name} container starts due to {}: {}", waiting.reason, waiting.message),
                );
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
        let is_supervised = self.with_role(Role::Supervisor).all(|supervisor| supervisor.state.terminated.is_some());
        match (self.have_ended(), is_supervised) {
            (true, true) => (Phase::Succeeded, String::new()),
            (true, false) => (Phase::Failed, "pod failed: wait container did not complete successfully".into()),
            (false, true) => (Phase::Failed, "pod failed: main container did not complete successfully".into()),
            (false, false) => {
                (Phase::Failed, "pod failed: neither main nor wait container completed successfully".into())
            }
        }
    }
}
