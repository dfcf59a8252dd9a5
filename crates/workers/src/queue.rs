//! A pool's waiting steps. Workflows take turns, so that one with a flood of steps delays another's by one step.

use std::collections::{BTreeMap, VecDeque};

use argosy_core::worker::Name;
use foldhash::HashMap;

#[derive(Default)]
pub(crate) struct Queue {
    /// Each workflow's nodes, by the order in which they were started. A workflow is here while it is in `turns`.
    nodes: HashMap<Name, BTreeMap<u64, Name>>,
    turns: VecDeque<Name>,
    length: usize,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    pub(crate) fn push(&mut self, workflow: &Name, order: u64, node: &Name) {
        let nodes = self.nodes.entry(workflow.clone()).or_insert_with(|| {
            self.turns.push_back(workflow.clone());
            BTreeMap::new()
        });
        self.length += usize::from(nodes.insert(order, node.clone()).is_none());
    }

    pub(crate) fn remove(&mut self, workflow: &str, order: u64) {
        self.length -= usize::from(self.nodes.get_mut(workflow).and_then(|nodes| nodes.remove(&order)).is_some());
    }

    /// A workflow's UID and one of its nodes.
    pub(crate) fn pop(&mut self) -> Option<(Name, Name)> {
        loop {
            let workflow = self.turns.pop_front()?;
            match self.nodes.get_mut(&workflow).and_then(BTreeMap::pop_first) {
                Some((_, node)) => {
                    self.length -= 1;
                    self.turns.push_back(workflow.clone());
                    return Some((workflow, node));
                }
                None => self.nodes.remove(&workflow),
            };
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.nodes.iter().flat_map(|(workflow, nodes)| nodes.values().map(move |node| (workflow, node)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workflows_take_turns_and_each_keeps_its_order() {
        let mut queue = Queue::default();
        for (workflow, order) in [("flood", 3), ("flood", 1), ("flood", 2), ("flood", 4), ("small", 5)] {
            queue.push(&workflow.into(), order, &order.to_string().into());
        }
        queue.remove("flood", 2);
        assert_eq!(queue.len(), 4);
        let nodes = Vec::from_iter(std::iter::from_fn(|| queue.pop()).map(|(_, node)| node.to_string()));
        assert_eq!(nodes, ["1", "5", "3", "4"]);
        assert_eq!(queue.len(), 0);
    }
}
