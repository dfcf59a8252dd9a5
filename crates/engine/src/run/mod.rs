//! One workflow's state machine. It passes events to the parts that wait for them, and gives frames their turns.

mod bounds;
mod restore;

use std::sync::Arc;
use std::time::Duration;

use argosy_core::NodeStatus;
use argosy_core::pages::NodesJson;
use jiff::Timestamp;

use self::bounds::Bounds;
pub use self::restore::Stored;
use crate::execution::{Action, ExecutionKind, Found};
use crate::frames::{Context, metrics, notices};
use crate::scheduler::Replay;
use crate::status::{Awaited, Durability, Footprint, SIZE_WARNING};
use crate::{Effect, Event, Overrun, WorkflowContext};

/// An advance ends once it has done this much work, so that one workflow keeps no other waiting for long.
const WORK_PER_ADVANCE: usize = 200_000;
/// What a turn costs by itself, in the steps of an expression.
const WORK_PER_TURN: usize = 200;

/// One workflow's state. It is only a cache: dropping it and restoring it gives the same result.
pub struct Run {
    cx: Context,
    bounds: Bounds,
    life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Active,
    /// Someone else has changed the workflow, so the run decides nothing more.
    Superseded,
    /// It has finished, or was given up.
    Over,
}

impl Run {
    pub fn observe(&mut self, event: Event) {
        let cx = &mut self.cx;
        let scheduler = &mut cx.scheduler;
        match event {
            Event::Found(found) => self.take_in(found),
            Event::Execution(node, report) => scheduler.queue.wake_each(scheduler.executions.add_report(&node, report)),
            Event::Reply(id, reply) => scheduler.queue.wake_each(scheduler.requests.answer(id, reply)),
            Event::Lock { holder, state } => scheduler.queue.wake_each(scheduler.claims.answer(&holder, state)),
            Event::Written => {
                cx.status.batch.acknowledge();
                scheduler.queue.wake_each(scheduler.outbox.release(&cx.status.batch).into_iter().rev());
            }
            Event::Crowded => cx.status.batch.hurry(),
            Event::MetricRefused(_) | Event::SizeWarning(_) if cx.status.is_final() => {}
            Event::MetricRefused(error) => metrics::report_error(cx, &error),
            Event::SizeWarning(_) if cx.status.fields.condition(SIZE_WARNING).is_some() => {}
            Event::SizeWarning(message) => {
                cx.status.fields.set_condition(SIZE_WARNING, true, &message, Durability::Derivable);
                cx.status.batch.hurry();
                notices::of_workflow(cx, "WorkflowSizeWarning", &message, true);
            }
            Event::TooLarge(message) => {
                scheduler.outbox.lacks_nodes = true;
                if !cx.status.is_final() {
                    cx.exceed_limit(&message);
                }
            }
        }
    }

    /// Acts on what was observed and on the time. One call does a bounded amount of work.
    pub fn advance(&mut self, now: Timestamp) -> Vec<Effect> {
        if self.life == Life::Active {
            self.set_time(now);
            match self.take_turns() {
                Ok(()) => self.write_if_due(),
                Err(overrun) => self.end(Effect::Overrun(overrun)),
            }
        }
        if self.life != Life::Over && self.cx.scheduler.queue.is_empty() && self.is_stored() {
            self.end(Effect::Finished(self.cx.status.fields.phase));
        }
        self.cx.status.nodes.tidy();
        std::mem::take(&mut self.cx.scheduler.outbox.effects)
    }

    /// When to call [`Run::advance`] if nothing is observed before. A moment in the past means there is more to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let Context { limits, status, scheduler, .. } = &self.cx;
        let deadline = limits.deadline.filter(|_| !limits.is_past_deadline && !status.is_final());
        let write = status.batch.next_deadline().filter(|_| scheduler.executions.are_reported());
        let moments = [self.is_busy().then_some(self.cx.now()), scheduler.queue.next_alarm(), write, deadline];
        moments.into_iter().flatten().min().filter(|_| self.life == Life::Active)
    }

    /// Whether there is more to decide, with no need to wait for anything.
    pub fn is_busy(&self) -> bool {
        self.cx.scheduler.is_busy()
    }

    /// Whether it has yet to pick up all the work that has begun, or to begin any.
    pub fn is_replaying(&self) -> bool {
        self.cx.scheduler.replay != Replay::Done
    }

    pub fn is_stored(&self) -> bool {
        !self.cx.status.has_changes() && !self.cx.status.batch.is_writing()
    }

    /// Has the next advance write what is unstored, without waiting to batch it.
    pub fn flush(&mut self) {
        self.cx.status.batch.flush();
    }

    /// The same for a workflow that another replica is to take over. No more containers are started.
    pub fn hand_over(&mut self) {
        self.cx.scheduler.is_handing_over = true;
        self.flush();
    }

    /// Tells that someone else has changed the workflow. An advance then gives only what had waited for the last write.
    pub fn supersede(&mut self) {
        if self.life == Life::Active {
            self.life = Life::Superseded;
        }
    }

    /// Tells how long the API server takes over a write. The slower it is, the longer the next batch.
    pub fn pace(&mut self, latency: Duration) {
        self.cx.status.batch.pace(latency);
    }

    /// Has the run give up with [`Overrun::NotLight`] before any one decision takes more than a few milliseconds.
    pub fn keep_light(&mut self) {
        self.bounds.keeps_light = true;
    }

    /// Tells a run that has just been restored of the [`Overrun::Limit`] of the one before. It stops the workflow's
    /// executions, runs its exit handlers, and ends it in Error.
    pub fn wind_down(&mut self, message: &str) {
        self.cx.exceed_limit(message);
    }

    /// The message of the limit for which the run is winding down. If it passes another, the shell ends the workflow.
    pub fn exceeded_limit(&self) -> Option<&str> {
        self.cx.limits.exceeded.as_ref().map(|(message, _)| message.as_str())
    }

    pub fn footprint(&self) -> Footprint {
        bounds::footprint(&self.cx)
    }

    /// The attempt that this run belongs to. It has its spec only once the run has begun work.
    pub fn workflow(&self) -> &WorkflowContext {
        &self.cx.workflow
    }

    /// All the nodes as a JSON object. Called right after an advance, it agrees with the write which that gave.
    pub fn nodes_json(&self) -> NodesJson {
        self.cx.status.nodes.to_json()
    }

    /// The nodes as they are now, stored or not.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeStatus> {
        self.cx.status.nodes.keys().map(|key| &self.cx.status.nodes[key])
    }

    pub fn node(&self, id: &str) -> Option<&NodeStatus> {
        self.cx.status.nodes.with_id(id).map(|key| &self.cx.status.nodes[key])
    }

    /// Releases an execution that no node needs any more, and keeps any other for its frame.
    fn take_in(&mut self, found: Found) {
        let Context { status, scheduler, .. } = &mut self.cx;
        let node = match &found.node_name {
            Some(name) => status.nodes.named(name),
            None => status.nodes.with_id(&found.node),
        };
        if node.is_some_and(|node| status.nodes.is_over(node)) || status.is_final() && found.node_name.is_some() {
            return self.cx.command(found.node, ExecutionKind::Container, Action::Release);
        }
        if let Some(name) = found.node_name.as_ref().filter(|_| node.is_none() && scheduler.replay == Replay::NotBegun)
        {
            status.evidence.add(&found.node, name, found.created);
        }
        scheduler.queue.wake_each(scheduler.executions.add_found(found));
    }

    fn set_time(&mut self, now: Timestamp) {
        let cx = &mut self.cx;
        let now = now.max(cx.now());
        cx.scheduler.queue.now = now;
        cx.status.set_time(now);
        cx.scope.globals.duration =
            cx.status.fields.started_at.get().map_or(0.0, |start| now.duration_since(start).as_secs_f64());
        if cx.limits.pass_time(now) {
            cx.scheduler.queue.wake_all();
        }
        cx.scheduler.queue.ring_alarms();
    }

    fn take_turns(&mut self) -> Result<(), Overrun> {
        // Every `ExecutionSpec` holds the account, so a count of one means that no pod waits to be built.
        if self.cx.scheduler.queue.is_idle() && Arc::strong_count(&self.cx.scope.meter.account) == 1 {
            self.cx.scope.meter.account.forget_pod_work();
        }
        let mut work = 0;
        while work < WORK_PER_ADVANCE {
            let sound_effects = self.cx.scheduler.outbox.effects.len();
            self.bounds.begin_turn(&mut self.cx);
            if !self.take_turn() && !self.cx.scheduler.find_more_work() {
                break;
            }
            if let Err(overrun) = self.bounds.end_turn(&mut self.cx) {
                self.cx.scheduler.outbox.effects.truncate(sound_effects);
                return Err(overrun);
            }
            work += WORK_PER_TURN + self.cx.scope.meter.work();
        }
        Ok(())
    }

    /// Returns false if no frame is ready.
    fn take_turn(&mut self) -> bool {
        let cx = &mut self.cx;
        let Some((frame, reports)) = cx.scheduler.queue.next_turn() else { return false };
        let next = frame.poll(cx, &reports);
        if next.is_none() {
            cx.scheduler.requests.forget(cx.scheduler.queue.current);
        }
        for node in cx.status.nodes.take_phase_changes() {
            cx.scheduler.queue.note_phase_change(node);
        }
        cx.scheduler.queue.end_turn(next, cx.scope.meter.bytes());
        true
    }

    fn write_if_due(&mut self) {
        let cx = &mut self.cx;
        let scheduler = &cx.scheduler;
        let awaited = Awaited { locks: !scheduler.claims.are_answered(), replies: !scheduler.requests.are_answered() };
        // While a frame is ready to run, the status may show half a decision, so it is not written.
        if scheduler.queue.is_idle() && scheduler.executions.are_reported() && cx.status.is_write_due(awaited) {
            let (write, changes) = cx.status.take_write(scheduler.claims.awaited());
            self.bounds.note_write();
            notices::of_nodes(cx, changes);
            cx.scheduler.outbox.send(Effect::Write(Box::new(write)));
        }
    }

    fn end(&mut self, last_effect: Effect) {
        self.life = Life::Over;
        self.cx.scheduler.outbox.send(last_effect);
    }
}
