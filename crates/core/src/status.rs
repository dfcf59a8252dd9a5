//! A workflow's status and its nodes.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use strum::{Display, IntoStaticStr};

use crate::wire::Field;
use crate::{Dict, Inputs, List, Outputs, Template, TemplateRef, Text, Time, WorkflowSpec};

wire! {
    pub struct WorkflowStatus {
        phase: Phase,
        started_at: Time,
        finished_at: Time,
        estimated_duration: Option<i64>,
        progress: Text,
        message: Text,
        nodes: Dict<NodeStatus>,
        compressed_nodes: Text,
        offload_node_status_version: Text,
        stored_templates: Dict<Template>,
        stored_workflow_template_spec: Option<Box<WorkflowSpec>>,
        persistent_volume_claims: List<Value>,
        outputs: Option<Outputs>,
        conditions: List<Condition>,
        resources_duration: Dict<i64>,
        synchronization: Option<SynchronizationStatus>,
        artifact_repository_ref: Option<Value>,
        artifact_gc_status as "artifactGCStatus": Option<Value>,
        task_results_completion_status: Dict<bool>,
    }

    pub struct NodeStatus {
        id: Text,
        name: Text,
        display_name: Text,
        kind as "type": NodeKind,
        template_name: Text,
        template_ref: Option<Box<TemplateRef>>,
        template_scope: Text,
        phase: Phase,
        boundary_id as "boundaryID": Text,
        message: Text,
        started_at: Time,
        finished_at: Time,
        estimated_duration: Option<i64>,
        progress: Text,
        resources_duration: Dict<i64>,
        pod_ip as "podIP": Text,
        daemoned: Option<bool>,
        node_flag: Option<NodeFlag>,
        inputs: Option<Box<Inputs>>,
        outputs: Option<Box<Outputs>>,
        children: List<String>,
        outbound_nodes: List<String>,
        host_node_name: Text,
        memoization_status: Option<Box<MemoizationStatus>>,
        synchronization_status: Option<Box<NodeSynchronization>>,
        task_result_synced: Option<bool>,
        failed_pod_restarts: Option<i32>,
        restarting_pod_uid as "restartingPodUID": Text,
        /// A [`Usage`](crate::usage::Usage). It is Argosy's own, so Argo's programs drop it when they write the nodes.
        usage as "argosyUsage": Text,
    }

    pub struct NodeFlag {
        hooked: Option<bool>,
        retried: Option<bool>,
    }

    pub struct MemoizationStatus {
        hit: Option<bool>,
        key: Text,
        cache_name: Text,
    }

    pub struct NodeSynchronization {
        /// The name of the lock that the node waits for.
        waiting: Text,
    }

    pub struct Condition {
        kind as "type": Text,
        status: Text,
        message: Text,
    }

    pub struct SynchronizationStatus {
        semaphore: Option<SemaphoreStatus>,
        mutex: Option<MutexStatus>,
    }

    pub struct SemaphoreStatus {
        holding: List<SemaphoreHolding>,
        waiting: List<SemaphoreHolding>,
    }

    pub struct SemaphoreHolding {
        semaphore: Text,
        holders: List<String>,
    }

    pub struct MutexStatus {
        holding: List<MutexHolding>,
        waiting: List<MutexHolding>,
    }

    pub struct MutexHolding {
        mutex: Text,
        holder: Text,
    }
}

/// The phase of a workflow or a node. Only nodes are `Skipped` or `Omitted`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr,
)]
pub enum Phase {
    /// Not started. On a workflow, this begins an attempt.
    #[default]
    #[serde(rename = "")]
    #[strum(serialize = "")]
    Unset,
    Pending,
    Running,
    Succeeded,
    Skipped,
    Failed,
    Error,
    Omitted,
}

impl Phase {
    /// Whether nothing more will happen.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Unset | Self::Pending | Self::Running)
    }

    /// Whether it ran and has ended.
    pub fn is_completed(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Error)
    }

    pub fn is_unsuccessful(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Field for Phase {
    fn is_omitted(&self) -> bool {
        *self == Self::Unset
    }
}

/// A node's `type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum NodeKind {
    #[default]
    #[serde(rename = "")]
    #[strum(serialize = "")]
    Unset,
    Pod,
    Container,
    Steps,
    StepGroup,
    #[serde(rename = "DAG")]
    #[strum(serialize = "DAG")]
    Dag,
    TaskGroup,
    Retry,
    Skipped,
    Suspend,
    #[serde(rename = "HTTP")]
    #[strum(serialize = "HTTP")]
    Http,
    Plugin,
}

impl NodeKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Field for NodeKind {
    fn is_omitted(&self) -> bool {
        *self == Self::Unset
    }
}

impl NodeStatus {
    pub fn is_daemoned(&self) -> bool {
        self.daemoned == Some(true)
    }

    pub fn is_hook(&self) -> bool {
        self.node_flag.as_ref().is_some_and(|flag| flag.hooked == Some(true))
    }

    pub fn is_attempt(&self) -> bool {
        self.node_flag.as_ref().is_some_and(|flag| flag.retried == Some(true))
    }

    /// The template's name as pod names have it.
    pub fn template(&self) -> &str {
        self.template_ref.as_ref().map_or(&self.template_name, |reference| &reference.template)
    }
}

/// Nodes, each with its ID, as a JSON object of about `size` bytes. They go in the order of their names, which puts like
/// next to like: it compresses better than the order of their IDs, which are hashes.
pub fn nodes_to_json<'a>(nodes: impl Iterator<Item = (&'a str, &'a NodeStatus)>, size: usize) -> String {
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_unstable_by_key(|(id, node)| (node.name.as_str(), *id));
    let mut json = Vec::with_capacity(size);
    serde_json::Serializer::new(&mut json).collect_map(nodes).expect("a node has only string keys, so it serializes");
    String::from_utf8(json).expect("JSON is UTF-8")
}
