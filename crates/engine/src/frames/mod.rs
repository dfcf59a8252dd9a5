//! Each piece of unfinished work is a *frame*, which is polled whenever something that it waits for has happened.
//!
//! The [`workflow`] makes a [`call`] of its entrypoint. Once a call has its node it becomes an [`activity`], which does
//! the template's work: a [`retry`], [`steps`], a [`dag`], a [`suspend`], an [`execution`] or a [`task`]. Each [`step`]
//! of a template makes further calls, inside its [`hooks`].
//!
//! Frames find their nodes by name, so restoring a run is no more than running it again from the top: work that has
//! ended is passed over, and work that has begun is picked up.

mod activity;
mod body;
mod budgets;
mod call;
mod context;
mod dag;
mod execution;
mod hooks;
mod inputs;
mod job;
mod load;
mod locks;
mod loops;
mod members;
mod memo;
pub(crate) mod metrics;
pub(crate) mod notices;
mod outputs;
mod place;
mod provision;
mod retry;
mod step;
mod steps;
mod suspend;
mod task;
mod templates;
mod winding_up;
mod workflow;

use self::activity::Activity;
use self::call::Call;
pub(crate) use self::context::Context;
use self::hooks::Hooks;
pub(crate) use self::load::Source;
use self::step::StepFrame;
use self::winding_up::WindingUp;
use self::workflow::WorkflowFrame;
use crate::scheduler::Report;

pub(crate) enum Frame {
    Workflow(WorkflowFrame),
    /// A step or task, with its loop.
    Step(Box<StepFrame>),
    /// The hooks around another frame.
    Hooks(Box<Hooks>),
    /// A call of a template that has not begun.
    Call(Box<Call>),
    /// A call that has its node.
    Activity(Box<Activity>),
    /// An execution that outlasts its node.
    WindingUp(Box<WindingUp>),
}

impl Frame {
    /// Gives the frame its turn, with what its children have reported. Returns what it has become, unless it is done.
    pub(crate) fn poll(mut self, cx: &mut Context, reports: &[Report]) -> Option<Self> {
        let poll = match self {
            Self::Workflow(ref mut workflow) => workflow.poll(cx, reports),
            Self::Step(ref mut step) => step.poll(cx, reports),
            Self::Hooks(ref mut hooks) => hooks.poll(cx, reports),
            Self::Call(call) => return call.poll(cx),
            Self::Activity(ref mut activity) => activity.poll(cx, reports),
            Self::WindingUp(ref execution) => execution.poll(cx),
        };
        poll.is_pending().then_some(self)
    }
}
