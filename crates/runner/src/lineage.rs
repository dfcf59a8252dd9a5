//! Which executions come before which, as the nodes' children show it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use argosy_engine::{NodeId, Run, Write};

/// All the executions that come before a node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past {
    /// The last of their places in the journal.
    pub line: usize,
    /// A hash of their names, and of how they follow each other.
    pub shape: u64,
}

#[derive(Default)]
pub(crate) struct Lineage {
    pub(crate) parents: HashMap<NodeId, Vec<NodeId>>,
    /// How many of each node's children are in `parents`.
    linked: HashMap<NodeId, usize>,
    /// Each execution's own place and name.
    executions: HashMap<NodeId, Past>,
    pasts: HashMap<NodeId, Past>,
}

impl Lineage {
    /// A write names each node that has gained a child.
    pub(crate) fn follow(&mut self, write: &Write, run: &Run) {
        for (id, _) in &write.nodes {
            let children = run.node(id).map_or(&[][..], |node| &node.children);
            let known = self.linked.insert(id.clone(), children.len()).unwrap_or(0);
            for child in children.iter().skip(known) {
                self.parents.entry(child.as_str().into()).or_default().push(id.clone());
            }
        }
    }

    pub(crate) fn add_execution(&mut self, node: NodeId, step: &str, line: usize) {
        self.executions.insert(node, Past { line, shape: hash(step) });
    }

    /// The node must have been written.
    pub(crate) fn past_of(&mut self, node: &NodeId) -> Past {
        let mut pending = Vec::from_iter((!self.pasts.contains_key(node)).then(|| node.clone()));
        while let Some(id) = pending.last().cloned() {
            let parents = self.parents.get(&id).map_or(&[][..], Vec::as_slice);
            let waiting = pending.len();
            pending.extend(parents.iter().filter(|parent| !self.pasts.contains_key(*parent)).cloned());
            if pending.len() == waiting {
                let past = parents.iter().map(|parent| self.through(parent)).fold(Past::default(), Past::join);
                self.pasts.insert(id, past);
                pending.pop();
            }
        }
        self.pasts[node]
    }

    /// The node's past, with the node itself. One that does no work, such as a group, adds nothing.
    fn through(&self, node: &NodeId) -> Past {
        let past = self.pasts[node];
        self.executions
            .get(node)
            .map_or(past, |own| Past { line: past.line.max(own.line), shape: hash((past.shape, own.shape)) })
    }
}

impl Past {
    fn join(self, other: Self) -> Self {
        Self { line: self.line.max(other.line), shape: self.shape.wrapping_add(other.shape) }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
