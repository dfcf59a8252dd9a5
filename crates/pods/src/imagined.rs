//! Containers that are in no pod, described as a kubelet would describe them. Other backends report through this, so that
//! their phases, messages and resource durations are those of a cluster.

use argosy_core::layout::container;
use argosy_core::{Outputs, Template};
use argosy_engine::execution::ExecutionReport;
use jiff::Timestamp;

use crate::conclusion::report_undisturbed;
use crate::members::EXECUTOR_FAILED;
use crate::observed::{Container, ContainerState, ContainerStatus, Pod, PodPhase, StateDetail};

const PAST_DEADLINE: &str = "Pod was active on the node longer than the specified deadline";

pub struct ImaginedPod<'a> {
    pub host: &'a str,
    pub address: &'a str,
    pub init_containers: Vec<ImaginedContainer>,
    /// The user's. A supervisor is added.
    pub containers: Vec<ImaginedContainer>,
    pub has_ended: bool,
    /// What the supervisor has failed at.
    pub error: Option<String>,
    pub is_past_deadline: bool,
}

#[derive(Default)]
pub struct ImaginedContainer {
    pub name: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub exit_code: i32,
    pub is_out_of_memory: bool,
    pub message: String,
}

impl ImaginedPod<'_> {
    /// `outputs` count once it has ended.
    pub fn report(mut self, template: &Template, outputs: Option<&Outputs>) -> ExecutionReport {
        let supervisor = ImaginedContainer {
            name: container::WAIT.into(),
            started_at: self.containers.iter().filter_map(|each| each.started_at).min(),
            finished_at: self.containers.iter().filter_map(|each| each.finished_at).max().filter(|_| self.has_ended),
            exit_code: if self.error.is_some() { EXECUTOR_FAILED } else { 0 },
            is_out_of_memory: false,
            message: self.error.unwrap_or_default(),
        };
        self.containers.push(supervisor);
        let mut pod = Pod::default();
        pod.spec.node_name = self.host.into();
        let named = |each: &ImaginedContainer| Container { name: each.name.as_str().into(), ..Container::default() };
        pod.spec.containers = self.containers.iter().map(named).collect();
        pod.status.pod_ip = self.address.into();
        pod.status.init_container_statuses = self.init_containers.iter().map(ImaginedContainer::status).collect();
        pod.status.container_statuses = self.containers.iter().map(ImaginedContainer::status).collect();
        let has_failure = self.init_containers.iter().chain(&self.containers).any(|each| each.exit_code != 0);
        pod.status.phase = match (self.has_ended, has_failure || self.is_past_deadline) {
            (false, _) => PodPhase::Running,
            (true, false) => PodPhase::Succeeded,
            (true, true) => PodPhase::Failed,
        };
        if self.is_past_deadline {
            pod.status.reason = "DeadlineExceeded".into();
            pod.status.message = PAST_DEADLINE.into();
        }
        report_undisturbed(template, &pod, outputs)
    }
}

impl ImaginedContainer {
    fn status(&self) -> ContainerStatus {
        let mut state = ContainerState::default();
        let detail =
            StateDetail { started_at: self.started_at.map(Into::into).unwrap_or_default(), ..StateDetail::default() };
        match self.finished_at {
            Some(end) => {
                let reason = match self.exit_code {
                    0 => "Completed",
                    _ if self.is_out_of_memory => "OOMKilled",
                    _ => "Error",
                };
                state.terminated = Some(StateDetail {
                    reason: reason.into(),
                    message: self.message.as_str().into(),
                    exit_code: self.exit_code,
                    finished_at: end.into(),
                    ..detail
                });
            }
            None => state.running = self.started_at.map(|_| detail),
        }
        ContainerStatus { name: self.name.as_str().into(), ready: state.running.is_some(), state, ..Default::default() }
    }
}
