//! An execution whose node has ended on a foreseen outcome. Until it has ended too, it keeps its slot of the workflow's
//! `parallelism`, and the workflow does not end.

use std::task::Poll;

use jiff::Timestamp;

use super::{Context, Frame};
use crate::execution::{Action, ExecutionKind};
use crate::scheduler::GateId;
use crate::status::NodeId;
use crate::time;

/// In seconds. The work is done, so a machine that has stopped reporting need not hold up the workflow for long.
const PATIENCE: i64 = 30;

pub(crate) struct WindingUp {
    node: NodeId,
    has_slot: bool,
    give_up_at: Timestamp,
}

impl WindingUp {
    /// Takes the execution's reports over from the current frame.
    pub(super) fn start(cx: &mut Context, node: NodeId, has_slot: bool) {
        let winding_up = Self { node: node.clone(), has_slot, give_up_at: time::seconds_after(cx.now(), PATIENCE) };
        let frame = cx.scheduler.queue.start(Frame::WindingUp(Box::new(winding_up)));
        cx.scheduler.executions.redirect(&node, frame);
    }

    pub(super) fn poll(&self, cx: &mut Context) -> Poll<()> {
        let report = cx.scheduler.executions.take_report(&self.node);
        if report.is_none_or(|report| report.state.outcome().is_none()) && !cx.scheduler.queue.has_come(self.give_up_at)
        {
            return Poll::Pending;
        }
        if self.has_slot {
            cx.scheduler.gates.free_slot(GateId::Workflow);
        }
        cx.scheduler.executions.close(&self.node);
        cx.command(self.node.clone(), ExecutionKind::Container, Action::Release);
        Poll::Ready(())
    }
}
