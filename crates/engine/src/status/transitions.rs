//! The changes that a node can go through.

use argosy_core::usage::Usage;
use argosy_core::{Inputs, MemoizationStatus, NodeSynchronization, Outputs, Phase, Text};
use jiff::Timestamp;

use super::{Durability, NodeKey, Nodes};

/// How a template's work has ended.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub phase: Phase,
    pub message: String,
    /// When, if that was not just now.
    pub moment: Option<Timestamp>,
    pub durability: Durability,
}

impl Ending {
    /// A failure must persist, since what it was, and when it was noticed, may show nowhere else.
    pub(crate) fn new(phase: Phase, message: impl Into<String>) -> Self {
        let durability = if phase.is_unsuccessful() { Durability::MustPersist } else { Durability::Derivable };
        Self { phase, message: message.into(), moment: None, durability }
    }

    pub(crate) fn success() -> Self {
        Self::new(Phase::Succeeded, "")
    }

    pub(crate) fn failure(message: impl Into<String>) -> Self {
        Self::new(Phase::Failed, message)
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self::new(Phase::Error, message)
    }
}

impl From<Result<(), String>> for Ending {
    fn from(result: Result<(), String>) -> Self {
        result.map_or_else(Self::error, |()| Self::success())
    }
}

impl Nodes {
    /// Gives the node of a call its inputs and its start, unless it has them from an earlier run.
    pub(crate) fn begin(&mut self, key: NodeKey, inputs: Option<&Inputs>, durability: Durability) {
        if self[key].inputs.is_none() && inputs.is_some() {
            self.edit(key).inputs = inputs.cloned().map(Box::new);
        }
        if self[key].started_at.get().is_none() {
            self.edit(key).started_at = self.now.into();
        }
        self.require(durability);
    }

    pub(crate) fn set_display_name(&mut self, key: NodeKey, name: &str) {
        self.edit(key).display_name = name.into();
    }

    pub(crate) fn set_message(&mut self, key: NodeKey, message: &str) {
        if self[key].message != message {
            self.edit(key).message = message.into();
        }
    }

    pub(crate) fn set_running(&mut self, key: NodeKey) {
        self.set_phase(key, Phase::Running, self.now);
    }

    /// Sets a phase that follows from the spec, from other nodes, or from an execution.
    pub(crate) fn derive(&mut self, key: NodeKey, phase: Phase, message: &str) {
        self.set_phase(key, phase, self.now);
        self.set_message(key, message);
    }

    pub(crate) fn finish(&mut self, key: NodeKey, ending: &Ending) {
        self.set_phase(key, ending.phase, ending.moment.unwrap_or(self.now));
        self.set_message(key, &ending.message);
        let node = self.edit(key);
        node.daemoned = None;
        node.synchronization_status = None;
        self.require(ending.durability);
    }

    pub(crate) fn set_outputs(&mut self, key: NodeKey, outputs: Option<Box<Outputs>>, durability: Durability) {
        self.edit(key).outputs = outputs;
        self.require(durability);
    }

    /// Records the nodes that whatever follows this one runs after.
    pub(crate) fn set_outbound(&mut self, key: NodeKey, outbound: &[NodeKey]) {
        let ids = outbound.iter().map(|&node| self.id(node).to_string()).collect();
        self.edit(key).outbound_nodes = ids;
    }

    /// The cache may answer otherwise next time, so both a hit and a miss must persist.
    pub(crate) fn record_cache_lookup(&mut self, key: NodeKey, lookup: MemoizationStatus) {
        self.edit(key).memoization_status = Some(Box::new(lookup));
        self.require(Durability::MustPersist);
    }

    pub(crate) fn wait_for_lock(&mut self, key: NodeKey, lock: &str, message: &str) {
        self.derive(key, Phase::Pending, message);
        let waiting = NodeSynchronization { waiting: lock.into(), ..Default::default() };
        self.edit(key).synchronization_status = Some(Box::new(waiting));
    }

    pub(crate) fn end_wait_for_lock(&mut self, key: NodeKey) {
        if self[key].synchronization_status.is_some() {
            let node = self.edit(key);
            node.synchronization_status = None;
            node.message = Text::default();
        }
    }

    /// Shows what a user can choose from and must supply.
    pub(crate) fn suspend(&mut self, key: NodeKey, inputs: Option<Box<Inputs>>, outputs: Option<Box<Outputs>>) {
        let node = self.edit(key);
        node.inputs = inputs;
        node.outputs = outputs;
        self.set_running(key);
    }

    pub(crate) fn set_usage(&mut self, key: NodeKey, usage: &Usage) {
        self.edit(key).usage = usage.to_string().into();
    }

    pub(crate) fn set_host(&mut self, key: NodeKey, host: &Text) {
        if self[key].host_node_name != host.as_str() {
            self.edit(key).host_node_name = host.clone();
        }
    }

    /// This must persist: later steps start because the daemon is ready, and it may be gone by the time of a restore.
    pub(crate) fn set_daemon_ready(&mut self, key: NodeKey, ip: Text) {
        let node = self.edit(key);
        node.daemoned = Some(true);
        node.pod_ip = ip;
        self.require(Durability::MustPersist);
    }

    /// For a Retry node, whose attempt is a daemon that is ready.
    pub(crate) fn inherit_daemon(&mut self, key: NodeKey) {
        if self[key].daemoned.is_none() {
            self.edit(key).daemoned = Some(true);
        }
    }

    /// The node shows its end at once, but is not over until [`Nodes::close_execution`].
    pub(crate) fn finish_ahead_of_execution(&mut self, key: NodeKey, ending: &Ending) {
        self.finish(key, ending);
        self.edit(key).task_result_synced = Some(false);
    }

    pub(crate) fn close_execution(&mut self, key: NodeKey) {
        let node = self.edit(key);
        node.task_result_synced = Some(true);
        node.restarting_pod_uid = Text::default();
    }

    /// Counts an execution that was disrupted before it began, and is to be replaced. The count tells what the next one
    /// reports from late news of this one, so it must persist.
    pub(crate) fn replace_execution(&mut self, key: NodeKey, instance: Text, cause: &str) {
        self.derive(key, Phase::Pending, &format!("Pod auto-restarting due to {cause}"));
        let node = self.edit(key);
        node.failed_pod_restarts = Some(node.failed_pod_restarts.unwrap_or(0).saturating_add(1));
        node.restarting_pod_uid = instance;
        self.require(Durability::MustPersist);
    }
}
