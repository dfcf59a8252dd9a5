//! The part of a Pod that we read. It decodes straight from the API server's JSON, and skips the rest.

use std::collections::BTreeMap;

use argosy_core::{Dict, List, OwnerReference, Text, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub creation_timestamp: Time,
    pub deletion_timestamp: Time,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Dict<String>,
    pub annotations: Dict<String>,
    pub owner_references: List<OwnerReference>,
    pub finalizers: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Text,
    pub init_containers: List<Container>,
    pub containers: List<Container>,
    pub volumes: List<Volume>,
    pub resource_claims: List<IgnoredAny>,
    pub resources: Resources,
    pub termination_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub resources: Resources,
    pub lifecycle: Lifecycle,
    /// An init container that has one is a sidecar.
    pub restart_policy: Option<IgnoredAny>,
}

/// Has the kinds of volume that no other pod can see changes to.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Volume {
    #[serde(rename = "emptyDir", alias = "secret", alias = "configMap", alias = "projected")]
    #[serde(alias = "downwardAPI", alias = "image")]
    pub private: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub pre_stop: Option<IgnoredAny>,
}

/// Quantities by resource name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: BTreeMap<String, String>,
    pub requests: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: PodPhase,
    pub reason: Text,
    pub message: Text,
    #[serde(rename = "podIP")]
    pub pod_ip: Text,
    pub conditions: List<Condition>,
    pub init_container_statuses: List<ContainerStatus>,
    pub container_statuses: List<ContainerStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Text,
    pub status: Text,
    pub last_transition_time: Time,
    pub reason: Text,
    pub message: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Text,
    pub ready: bool,
    pub state: ContainerState,
    pub last_state: LastState,
}

/// Whether the container has run before.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LastState {
    pub terminated: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<StateDetail>,
    pub running: Option<StateDetail>,
    pub terminated: Option<StateDetail>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: Text,
    pub message: Text,
    pub exit_code: i32,
    pub started_at: Time,
    pub finished_at: Time,
}

impl Pod {
    pub const DEFAULT_GRACE_SECONDS: i64 = 30;

    /// How long its containers have between SIGTERM and SIGKILL.
    pub fn grace_seconds(&self) -> i64 {
        self.spec.termination_grace_period_seconds.unwrap_or(Self::DEFAULT_GRACE_SECONDS)
    }

    /// The UID of the workflow that owns the pod.
    pub fn workflow_uid(&self) -> Option<&str> {
        self.metadata.owner_references.iter().find(|owner| owner.kind == "Workflow").map(|owner| owner.uid.as_str())
    }

    pub fn is_unschedulable(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.reason == "Unschedulable")
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, PodPhase::Succeeded | PodPhase::Failed)
    }
}
