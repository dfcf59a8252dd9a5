//! Advances the run, and sets each of its effects going.

use argosy_core::Phase;
use argosy_engine::execution::{Action, Command, ExecutionKind};
use argosy_engine::{Effect, Event};
use jiff::Timestamp;
use tokio::time::Instant;

use super::strain::Venue;
use super::{Driver, Stage};
use crate::handle::{Ending, RunHandle};
use crate::metrics;
use crate::workers::Route;

impl Driver {
    /// Gives the run its turn, and drops it if someone else has changed the workflow.
    pub(super) async fn advance(&mut self, venue: Venue) {
        let is_superseded = self.writing.is_none() && self.versions.has_news();
        // News that comes before a patch is sent is another's change, for which the patch would be refused.
        if let Some(writing) = self.writing.as_ref().filter(|_| self.versions.has_news()) {
            writing.abandon.cancel();
        }
        if self.stopping {
            self.workers.hand_over();
        }
        let (now, stopping, latency) = (Timestamp::now(), self.stopping, self.services.client.latency());
        let turn = self.with_run_at(venue, move |active| {
            if is_superseded {
                active.run.supersede();
            } else if stopping {
                active.run.hand_over();
            }
            (stopping || active.is_due(now)).then(|| {
                let _timer = metrics::OPERATION_SECONDS.start_timer();
                active.told = false;
                active.run.pace(latency);
                (active.advance(now), active.handle.clone())
            })
        });
        let outcome = turn.await.flatten();
        if let Some(trace) = &mut self.trace {
            trace.decided(now.into(), outcome.as_ref().is_some_and(|(effects, _)| !effects.is_empty()));
        }
        if let Some((effects, run)) = outcome {
            self.progress_metrics.has_asked |= effects.iter().any(|effect| matches!(effect, Effect::Request(..)));
            for effect in effects {
                self.carry_out(&run, effect);
            }
            self.note_strain();
        }
        self.advance_pods();
        if is_superseded && matches!(self.stage, Stage::Running(_)) {
            self.stage = Stage::Stale(Instant::now());
        }
    }

    fn carry_out(&mut self, run: &RunHandle, effect: Effect) {
        let (services, id) = (&self.services, &self.id);
        match effect {
            Effect::Write(mut write) => {
                self.labels.extend(&write.labels);
                write.labels.extend(self.labels.archiving(&services.environment.config.borrow()));
                self.probation.clear_at_end(&mut write);
                if let Some(trace) = &self.trace {
                    trace.annotate(&mut write);
                }
                self.write(run, &write);
            }
            Effect::Execution(command) => self.pass_to_backend(run, command),
            Effect::Request(request_id, request) => {
                let (services, bucket_guard, asker) = (services.clone(), self.bucket_guard.clone(), run.clone());
                run.spawn(async move {
                    let reply = services.requests.answer(&bucket_guard, asker.workflow(), request).await;
                    asker.send(Event::Reply(request_id, reply));
                });
            }
            Effect::Notify(notice) => {
                let pod = notice.pod.as_ref().and_then(|name| self.pods.pod(name));
                services.notices.push(id, *notice, pod.map(|pod| pod.metadata.uid.to_string()));
            }
            Effect::Waiting { node, reason } => tracing::info!(node, reason, "waiting"),
            Effect::Acquire(claim) => {
                if let Some(trace) = &mut self.trace {
                    trace.claiming(&claim);
                }
                self.locks.acquire(claim);
            }
            Effect::Release { holder } => {
                if let Some(trace) = &mut self.trace {
                    trace.released(&holder);
                }
                self.locks.release(&holder);
            }
            Effect::Metric(sample) => {
                if let Err(error) = services.user_metrics.record(&id.uid, *sample) {
                    run.send(Event::MetricRefused(error.to_string()));
                }
            }
            Effect::Finished(phase) => self.finish(phase),
            Effect::Overrun(overrun) => self.overrun(overrun),
        }
    }

    /// This is the one place that says where an execution runs.
    fn pass_to_backend(&mut self, run: &RunHandle, Command { node, kind, action }: Command) {
        let agent = &self.services.task_sets;
        match (kind, action) {
            (ExecutionKind::Container, action) => {
                match self.workers.route(run, &node, action, |spec| self.pods.has_trace_of(spec)) {
                    Route::Pods(action) => self.pods.command(node, action),
                    Route::Build(spec) => self.build_for_worker(run, spec),
                    Route::Taken => {}
                }
            }
            (ExecutionKind::Task, Action::Start(spec)) => agent.start(&self.bucket_guard, run, &spec),
            (ExecutionKind::Task, _) => agent.release(&self.bucket_guard, run, node),
        }
    }

    pub(super) fn finish(&mut self, phase: Phase) {
        tracing::info!(phase = phase.as_str(), "finished");
        if let Some(trace) = &mut self.trace {
            trace.finished(phase);
        }
        self.end(Ending::Finished);
    }
}
