//! Builds a run's nodes from the stored ones. They are decoded and packed one by one, so that a large workflow never
//! has them all in memory at once.

use argosy_core::pages::StoredNodes;
use argosy_core::{Dict, NodeKind, NodeStatus, Phase};

use super::nodes::{Node, does_work};
use super::pages::NodePages;
use super::{NodeKey, Nodes, Progress};
use crate::Packing;
use crate::json::to_json;

impl Nodes {
    pub(super) fn restore(stored: StoredNodes, packing: Packing) -> Self {
        let mut nodes = Self { pages: NodePages::new(packing), ..Self::default() };
        nodes.nodes.reserve_exact(stored.ids_and_names().len());
        for (id, name) in stored.ids_and_names() {
            nodes.directory.add(id, name);
            nodes.nodes.push(Node { is_orphan: true, ..Node::default() });
        }
        let mut repaired = Vec::new();
        for (key, mut status) in nodes.keys().zip(stored.into_nodes()) {
            let node = &mut nodes.nodes[key.index()];
            node.stored_phase = status.phase;
            node.stored_size = to_json(&status).len() + status.id.len();
            nodes.size += node.stored_size;
            nodes.find_relatives(key, &status);
            if nodes.repair(&mut status) {
                repaired.push(key);
            }
            nodes.push_with_sums(key, status);
        }
        nodes.stored = nodes.len();
        // The sums were only worked out again, so they need no write.
        for key in std::mem::take(&mut nodes.changed) {
            nodes.nodes[key.index()].is_changed = false;
        }
        nodes.weights.note_write();
        for key in repaired {
            nodes.note_change(key);
        }
        nodes
    }

    /// Argo 3.6 has no `taskResultSynced`. One map says which pods have yet to save their outputs, although their nodes
    /// may have ended. A node within one that has ended is never visited again, so it cannot wait.
    pub(super) fn await_task_results(&mut self, completion: &Dict<bool>) {
        for (id, _) in completion.iter().filter(|(_, is_complete)| !**is_complete) {
            let Some(key) = self.with_id(id).filter(|&key| self.kind(key) == NodeKind::Pod) else { continue };
            let is_visited = self.nodes[key.index()].container.is_none_or(|outer| !self.phase(outer).is_final());
            if is_visited && self[key].task_result_synced.is_none() {
                self.edit(key).task_result_synced = Some(false);
            }
        }
    }

    /// A status does not say what contains what. A group contains those of its children that are named after it, and
    /// any other node belongs to its boundary. Nodes come in the order of their names, so a container comes first.
    fn find_relatives(&mut self, key: NodeKey, status: &NodeStatus) {
        let boundary = self.with_id(&status.boundary_id).filter(|&boundary| boundary < key);
        let node = &mut self.nodes[key.index()];
        node.container = node.container.or(boundary);
        let separator = match status.kind {
            NodeKind::StepGroup => Some('.'),
            NodeKind::Retry | NodeKind::TaskGroup => Some('('),
            _ => None,
        };
        for child in status.children.iter().filter_map(|id| self.directory.with_id(id)) {
            let suffix = self.directory.name(child).strip_prefix(status.name.as_str());
            let node = &mut self.nodes[child.index()];
            node.is_orphan = false;
            if suffix.zip(separator).is_some_and(|(suffix, separator)| suffix.starts_with(separator)) {
                node.container = Some(key);
            }
        }
    }

    /// Mends what clients leave behind, and says whether there was anything.
    fn repair(&self, status: &mut NodeStatus) -> bool {
        // `argo resubmit --memoized` drops nodes that are still listed, and Argo lists a DAG task before it has a node.
        let has_dangling_child = status.children.iter().any(|id| self.with_id(id).is_none());
        if has_dangling_child {
            status.children.edit().retain(|id| self.with_id(id).is_some());
        }
        // `argo resume` ends a node and leaves its progress as it was.
        let progress = Progress::parse(&status.progress).unwrap_or(Progress::UNIT);
        let is_behind = does_work(status.kind) && status.phase == Phase::Succeeded && progress != progress.completed();
        if is_behind {
            status.progress = progress.completed().to_string().into();
        }
        has_dangling_child || is_behind
    }

    fn push_with_sums(&mut self, key: NodeKey, mut status: NodeStatus) {
        let progress = does_work(status.kind).then(|| Progress::parse(&status.progress).unwrap_or(Progress::UNIT));
        if status.kind != NodeKind::Pod {
            status.resources_duration.clear();
        }
        let used = status.resources_duration.clone();
        self.push(key, status);
        if let Some(progress) = progress {
            self.set_progress(key, progress);
        }
        if !used.is_empty() {
            self.count_resources(key, &used);
        }
        self.tidy();
    }
}
