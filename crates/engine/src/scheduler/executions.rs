//! What backends have said of executions, until their frames take it.

use foldhash::{HashMap, HashSet};

use super::FrameId;
use crate::execution::{ExecutionReport, Found};
use crate::status::NodeId;

#[derive(Default)]
pub(crate) struct Executions {
    /// The frame of each execution, and the newest report that it has not taken.
    frames: HashMap<NodeId, (FrameId, Option<Box<ExecutionReport>>)>,
    /// Those that no frame has asked about, each with whether more is left of it than its result.
    found: HashMap<NodeId, bool>,
    /// Those that are followed, and have had no report yet.
    unreported: HashSet<NodeId>,
}

impl Executions {
    pub(crate) fn open(&mut self, node: NodeId, frame: FrameId) {
        self.frames.insert(node, (frame, None));
    }

    /// Has another frame take the reports, also one that has come since the last was taken.
    pub(crate) fn redirect(&mut self, node: &str, frame: FrameId) {
        if let Some((taker, _)) = self.frames.get_mut(node) {
            *taker = frame;
        }
    }

    pub(crate) fn close(&mut self, node: &str) {
        self.frames.remove(node);
        self.found.remove(node);
        self.unreported.remove(node);
    }

    /// Returns the frame to wake.
    pub(crate) fn add_found(&mut self, found: Found) -> Option<FrameId> {
        let frame = self.frames.get(&found.node).map(|(frame, _)| *frame);
        *self.found.entry(found.node).or_default() |= found.node_name.is_some();
        frame
    }

    pub(crate) fn is_found(&self, node: &str) -> bool {
        self.found.contains_key(node)
    }

    /// The executions that no frame came back to, in a fixed order.
    pub(crate) fn take_unclaimed(&mut self) -> Vec<NodeId> {
        let mut unclaimed = Vec::from_iter(self.found.drain().filter_map(|(node, exists)| exists.then_some(node)));
        unclaimed.sort_unstable();
        unclaimed
    }

    pub(crate) fn await_report(&mut self, node: NodeId) {
        self.found.remove(&node);
        self.unreported.insert(node);
    }

    pub(crate) fn are_reported(&self) -> bool {
        self.unreported.is_empty()
    }

    /// Returns the frame to wake.
    pub(crate) fn add_report(&mut self, node: &str, report: Box<ExecutionReport>) -> Option<FrameId> {
        self.unreported.remove(node);
        self.found.remove(node);
        let (frame, newest) = self.frames.get_mut(node)?;
        if newest.as_ref().is_none_or(|newest| newest.state.outcome().is_none()) {
            *newest = Some(report);
        }
        Some(*frame)
    }

    pub(crate) fn take_report(&mut self, node: &str) -> Option<Box<ExecutionReport>> {
        self.frames.get_mut(node)?.1.take()
    }
}
