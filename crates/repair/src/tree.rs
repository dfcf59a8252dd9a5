//! Which node is inside which. A status's `children` mix that with what runs after, so this goes by the nodes' names.

use argosy_core::{Dict, NodeKind, NodeStatus};
use foldhash::HashMap;

/// A node is known by its place in `nodes`. They are in the order of their names, so a node comes before its contents.
pub struct Tree<'a> {
    pub nodes: Vec<&'a NodeStatus>,
    /// A hook is beside the node that it belongs to, since it may outlast it and fail alone.
    pub parents: Vec<Option<usize>>,
    pub contents: Vec<Vec<usize>>,
    /// For a hook, the node that it belongs to.
    pub hooked: Vec<Option<usize>>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Tree<'a> {
    pub fn new(nodes: &'a Dict<NodeStatus>) -> Self {
        let mut sorted = Vec::from_iter(nodes.values().map(|node| (node.name.as_str(), node)));
        sorted.sort_by_key(|&(name, _)| name);
        let named: HashMap<&str, usize> = sorted.iter().enumerate().map(|(at, &(name, _))| (name, at)).collect();
        let nodes = Vec::from_iter(sorted.into_iter().map(|(_, node)| node));
        let mut parents: Vec<Option<usize>> = Vec::new();
        let mut hooked = Vec::new();
        let mut contents = vec![Vec::new(); nodes.len()];
        for (at, node) in nodes.iter().enumerate() {
            let mut splits = node.name.rmatch_indices(['.', '[', '(']).map(|(cut, _)| node.name.split_at(cut));
            let found = splits.find_map(|(before, rest)| Some((*named.get(before)?, rest)));
            // Argo leaves the flag off the workflow's exit handler.
            let is_hook = |owner: usize| node.is_hook() || parents[owner].is_none() && node.boundary_id.is_empty();
            let owner =
                found.filter(|&(owner, rest)| (rest == ".onExit" || rest.starts_with(".hooks.")) && is_hook(owner));
            let parent = owner.map_or(found.map(|(parent, _)| parent), |(owner, _)| parents[owner]);
            if let Some(parent) = parent {
                contents[parent].push(at);
            }
            parents.push(parent);
            hooked.push(owner.map(|(owner, _)| owner));
        }
        for (node, inside) in nodes.iter().zip(&mut contents) {
            if matches!(node.kind, NodeKind::Retry | NodeKind::Steps) {
                // `(10)` comes after `(9)`, and `[10]` after `[9]`.
                inside.sort_by_key(|&attempt| nodes[attempt].name.len());
            }
        }
        let places = nodes.iter().enumerate().map(|(at, node)| (node.id.as_str(), at)).collect();
        Self { nodes, parents, contents, hooked, places }
    }

    pub fn with_id(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn kind(&self, at: usize) -> NodeKind {
        self.nodes[at].kind
    }

    /// The entrypoint, and the workflow's own hooks.
    pub fn roots(&self) -> impl Iterator<Item = usize> {
        self.all().filter(|&at| self.parents[at].is_none())
    }

    /// The node, then each one that it is inside.
    pub fn outwards(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.parents[at])
    }

    /// The steps or DAG template that the node is a part of.
    pub fn body(&self, at: usize) -> Option<usize> {
        self.outwards(at).skip(1).find(|&outer| matches!(self.kind(outer), NodeKind::Steps | NodeKind::Dag))
    }

    pub fn is_attempt(&self, at: usize) -> bool {
        self.hooked[at].is_none() && self.parents[at].is_some_and(|parent| self.kind(parent) == NodeKind::Retry)
    }

    /// The node of the call that this one is an attempt at, or a container of. Any other node is its own.
    pub fn call(&self, at: usize) -> usize {
        let is_part = |&part: &usize| self.is_attempt(part) || self.kind(part) == NodeKind::Container;
        self.outwards(at).find(|outer| !is_part(outer)).unwrap_or(at)
    }

    /// A Retry node's last attempt. Any other node is its own.
    pub fn last_attempt(&self, at: usize) -> usize {
        self.attempts(at).next_back().filter(|_| self.kind(at) == NodeKind::Retry).unwrap_or(at)
    }

    /// For each node, those beside it that had to wait for it: the tasks that depend on a task, the group after a group
    /// of steps, and the exit handler after the entrypoint.
    pub fn successors(&self) -> Vec<Vec<usize>> {
        let mut successors = vec![Vec::new(); self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            // A task is the child of the last nodes within each task that it depends on.
            for task in node.children.iter().filter_map(|id| self.with_id(id)) {
                let dag =
                    self.parents[task].filter(|&dag| self.kind(dag) == NodeKind::Dag && self.hooked[task].is_none());
                let earlier = dag.and_then(|dag| self.outwards(at).find(|&outer| self.parents[outer] == Some(dag)));
                if let Some(earlier) = earlier.map(|it| self.hooked[it].unwrap_or(it)).filter(|&it| it != task) {
                    successors[earlier].push(task);
                }
            }
            if node.kind == NodeKind::Steps {
                for pair in self.contents[at].windows(2) {
                    successors[pair[0]].push(pair[1]);
                }
            }
            if let Some(root) = self.hooked[at].filter(|_| self.parents[at].is_none() && node.name.ends_with(".onExit"))
            {
                successors[root].push(at);
            }
        }
        for later in &mut successors {
            later.sort_unstable();
            later.dedup();
        }
        successors
    }

    /// A Retry node's, in order.
    pub fn attempts(&self, at: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.contents[at].iter().copied().filter(|&attempt| self.hooked[attempt].is_none())
    }
}

/// Whether a node of this type does work itself.
pub fn does_work(kind: NodeKind) -> bool {
    matches!(kind, NodeKind::Pod | NodeKind::Suspend | NodeKind::Http | NodeKind::Plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_what_is_inside_what() {
        let names = ["w", "w[0]", "w[0].a(0:x.y)", "w[0].a(0:x.y)(0)", "w[0].a(0:x.y).onExit", "w.onExit"];
        let node = |name: &str| serde_json::json!({"name": name, "nodeFlag": {"hooked": name.ends_with("onExit")}});
        let nodes = names.iter().map(|name| (name.to_string(), serde_json::from_value(node(name)).unwrap())).collect();
        let tree = Tree::new(&nodes);
        let parent = |name: &str| {
            let at = tree.nodes.iter().position(|node| node.name == name).unwrap();
            tree.parents[at].map(|parent| tree.nodes[parent].name.as_str())
        };
        assert_eq!(parent("w[0].a(0:x.y)"), Some("w[0]"));
        assert_eq!(parent("w[0].a(0:x.y)(0)"), Some("w[0].a(0:x.y)"));
        assert_eq!(parent("w[0].a(0:x.y).onExit"), Some("w[0]"));
        assert_eq!(parent("w.onExit"), None);
    }
}
