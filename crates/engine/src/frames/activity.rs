//! A call that has its node: it takes its locks, tries the cache, does its template's work, and ends.

use std::task::{Poll, ready};

use argosy_core::{Phase, TemplateKind};

use super::dag::Dag;
use super::execution::Execution;
use super::job::Job;
use super::retry::Retry;
use super::steps::Steps;
use super::task::Task;
use super::{Context, locks, memo, metrics, outputs, suspend};
use crate::scheduler::{News, Parent, Report};
use crate::status::Ending;

pub(crate) struct Activity {
    parent: Parent,
    job: Job,
    /// `None` until it has its locks and has missed the cache.
    work: Option<Work>,
    ending: Option<Ending>,
    /// Whether the parent knows that this daemon is ready.
    is_announced: bool,
}

/// There is one for each type of template, and one for `retryStrategy`.
enum Work {
    Retry(Retry),
    Steps(Steps),
    Dag(Dag),
    Suspend,
    Execution(Execution),
    Task(Task),
}

impl Activity {
    pub(super) fn new(cx: &mut Context, parent: Parent, job: Job) -> Self {
        if job.place.attempt.is_none() {
            metrics::emit_of_node(cx, &job.locals, job.node);
        }
        Self { parent, job, work: None, ending: None, is_announced: false }
    }

    pub(super) fn poll(&mut self, cx: &mut Context, reports: &[Report]) -> Poll<()> {
        if self.ending.is_none() {
            self.ending = match self.poll_work(cx, reports) {
                Poll::Ready(Ok(ending)) => Some(outputs::refuse_if_too_large(cx, self.job.node, ending)),
                Poll::Ready(Err(message)) => Some(Ending::error(message)),
                Poll::Pending => None,
            };
        }
        let Some(mut ending) = self.ending.clone() else {
            if cx.status.nodes[self.job.node].is_daemoned() && !self.is_announced {
                self.is_announced = true;
                cx.scheduler.queue.report(self.parent, News::Settled(Some(self.job.node)));
            }
            return Poll::Pending;
        };
        if let Some(Work::Steps(Steps { body, .. }) | Work::Dag(Dag { body, .. })) = &self.work {
            ready!(body.stop_locked_daemons(cx));
        }
        if ending.phase == Phase::Succeeded
            && let Err(message) = ready!(memo::save(cx, &self.job))
        {
            ending = Ending::error(message);
        }
        self.close(cx, &ending);
        Poll::Ready(())
    }

    fn poll_work(&mut self, cx: &mut Context, reports: &[Report]) -> Poll<Result<Ending, String>> {
        let job = &mut self.job;
        let work = match &mut self.work {
            Some(work) => work,
            None => {
                if let Some(ending) = ready!(prepare(cx, job))? {
                    return Poll::Ready(Ok(ending));
                }
                self.work.insert(Work::begin(cx, job)?)
            }
        };
        match work {
            Work::Retry(retry) => retry.poll(cx, job, reports),
            Work::Steps(steps) => steps.poll(cx, reports).map(Ok),
            Work::Dag(dag) => dag.poll(cx, reports).map(Ok),
            Work::Suspend => suspend::poll(cx, job),
            Work::Execution(execution) => execution.poll(cx, job),
            Work::Task(task) => task.poll(cx, job),
        }
    }

    fn close(&mut self, cx: &mut Context, ending: &Ending) {
        let job = &mut self.job;
        cx.status.nodes.finish(job.node, ending);
        match &self.work {
            Some(Work::Steps(Steps { body, .. }) | Work::Dag(Dag { body, .. })) => body.close(cx),
            Some(Work::Execution(execution)) => execution.close(cx, job),
            Some(Work::Task(task)) => task.close(cx),
            Some(Work::Retry(_) | Work::Suspend) | None => {}
        }
        if let Some(body) = job.place.body.as_ref().filter(|_| job.is_daemon()) {
            body.remove_daemon(cx);
        }
        // An attempt has published its own outputs already.
        if !matches!(self.work, Some(Work::Retry(_))) {
            outputs::publish(cx, job.node);
        }
        if job.place.attempt.is_none() {
            locks::unlock_node(cx, job);
            metrics::emit_of_node(cx, &job.locals, job.node);
        }
        job.slots.free(cx, &job.place);
        job.place.settle(cx, self.parent, Some(job.node));
    }
}

/// Takes the locks and tries the cache. Ready with an ending if the work is not to be done.
fn prepare(cx: &mut Context, job: &Job) -> Poll<Result<Option<Ending>, String>> {
    if job.place.attempt.is_some() || cx.status.nodes[job.node].phase.is_final() {
        return Poll::Ready(Ok(None));
    }
    if locks::lock_node(cx, job)?.is_pending() {
        let ending = if let Some(halted) = job.halted(cx) { Some(halted) } else { job.timed_out(cx)? };
        return if ending.is_some() { Poll::Ready(Ok(ending)) } else { Poll::Pending };
    }
    let is_hit = ready!(memo::look_up(cx, job))?;
    Poll::Ready(Ok(is_hit.then(Ending::success)))
}

impl Work {
    fn begin(cx: &mut Context, job: &Job) -> Result<Self, String> {
        if let Some(body) = job.place.body.as_ref().filter(|_| job.is_daemon()) {
            body.add_daemon(cx, job);
        }
        if let Some(strategy) = job.place.retry_strategy(cx, &job.locals.compiled) {
            let strategy = job.evaluator(cx, "retryStrategy").part(strategy)?;
            return Ok(Self::Retry(Retry::begin(cx, job, strategy)));
        }
        Ok(match job.locals.compiled.kind {
            TemplateKind::Steps => Self::Steps(Steps::begin(cx, job)),
            TemplateKind::Dag => Self::Dag(Dag::begin(cx, job)?),
            TemplateKind::Suspend => Self::Suspend,
            TemplateKind::Http | TemplateKind::Plugin => Self::Task(Task::begin(cx, job)),
            _ => Self::Execution(Execution::begin(cx, job)),
        })
    }
}
