//! One workflow's task. It owns the run, keeps it in step with the API server, and cleans up after it.

mod archiving;
mod cleanup;
mod effects;
mod placement;
mod pods;
mod probation;
mod progress;
mod restore;
mod services;
mod strain;
mod versions;
mod write;

use std::sync::Arc;
use std::time::Duration;

use argosy_core::Phase;
use argosy_core::pages::NodesJson;
use argosy_engine::{Event, Run};
use argosy_pods::{PodEvent, Pods};
use argosy_runtime::{BucketGuard, Header, parse_duration};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use self::archiving::Labels;
use self::placement::Elsewhere;
use self::probation::{Probation, TRIAL_TICK};
use self::progress::ProgressMetrics;
pub(crate) use self::services::Services;
use self::strain::{Strain, Venue};
use self::versions::Versions;
use self::write::{Offloads, Writing};
use crate::handle::{Ending, Kind, Mailbox, Message, RunHandle, Sender, WorkflowId};
use crate::locks::LockHandle;
use crate::memory::Share;
use crate::metrics::{PodCounts, Tally};
use crate::patch::Shape;
use crate::pods::Creations;
use crate::side_threads::guard;
use crate::trace::Trace;
use crate::workers::Member;

/// How long a pod or result waits for the watch to bring its workflow, before we ask the API server.
const STRAY_GRACE: Duration = Duration::from_secs(1);
/// The wait after trouble with a write that is neither a conflict nor transient.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// A run's deadlines are by the wall clock, which may be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);

struct Driver {
    services: Arc<Services>,
    id: Arc<WorkflowId>,
    /// Keeps the bucket here until the run is stored.
    bucket_guard: BucketGuard,
    sender: Sender,
    stage: Stage,
    elsewhere: Option<Box<Elsewhere>>,
    versions: Versions,
    /// The backend that runs its containers. It outlives the runs.
    pods: Pods,
    /// The backend that runs those of its containers that ask for a worker pool.
    workers: Member,
    pod_counts: PodCounts,
    /// Whether task results may exist, even if none is known: some are forgotten, undecodable or yet to be seen.
    may_have_results: bool,
    labels: Labels,
    tally: Tally,
    progress_metrics: ProgressMetrics,
    strain: Strain,
    probation: Probation,
    trace: Option<Box<Trace>>,
    locks: LockHandle,
    /// While the pods of a workflow run that was deleted, or failed without its run, when to stop waiting for them.
    frees_locks_at: Option<Timestamp>,
    /// How many runs have been restored.
    runs: u64,
    writing: Option<Writing>,
    /// How many pod creations are in flight or waiting.
    creations: usize,
    has_warned_of_size: bool,
    /// Whether its nodes could not be loaded at the last try.
    awaits_database: bool,
    stopping: bool,
}

enum Stage {
    /// Only pods or results are known. If that is still so at this time, we ask the API server.
    Unseen(Instant),
    Running(Box<Active>),
    /// The run is dropped. It is restored from what the watch brings, or from a read at this time.
    Stale(Instant),
    /// The workflow is to be ended without a run.
    Failing(Phase, String),
    Ended(Ending),
}

struct Active {
    run: Run,
    shape: Shape,
    offloads: Offloads,
    handle: RunHandle,
    creations: Arc<Creations>,
    /// Once it is large enough to count toward the process's memory.
    share: Option<Share>,
    /// The JSON of its nodes, if a side thread has made that ready for the write that follows.
    nodes_json: Option<Box<NodesJson>>,
    /// Whether the run was told something since it last advanced.
    told: bool,
}

impl Active {
    fn is_due(&self, now: Timestamp) -> bool {
        self.told || self.run.next_deadline().is_some_and(|deadline| deadline <= now)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.handle.dropped().cancel();
    }
}

pub(crate) fn start(
    services: &Arc<Services>,
    id: WorkflowId,
    bucket_guard: BucketGuard,
    sender: Sender,
    mailbox: Mailbox,
) {
    // At the error level, so that every line that is logged names the workflow.
    let span = tracing::error_span!(parent: None, "workflow", namespace = id.namespace, workflow = id.name);
    let id = Arc::new(id);
    let driver = Driver {
        services: services.clone(),
        locks: services.locks.join(&id.uid, &bucket_guard),
        pods: Pods::new(&id.uid),
        workers: Member::new(&services.workers, &id),
        id,
        bucket_guard: bucket_guard.clone(),
        elsewhere: None,
        sender,
        stage: Stage::Unseen(Instant::now() + STRAY_GRACE),
        versions: Versions::default(),
        pod_counts: PodCounts::default(),
        may_have_results: false,
        labels: Labels::default(),
        tally: Tally::default(),
        progress_metrics: ProgressMetrics::new(services.stalls.join()),
        strain: Strain::default(),
        probation: Probation::default(),
        trace: None,
        frees_locks_at: None,
        runs: 0,
        writing: None,
        creations: 0,
        has_warned_of_size: false,
        awaits_database: false,
        stopping: false,
    };
    let departure = Departure { services: services.clone(), id: driver.id.clone(), bucket_guard };
    let driver = Box::new(driver);
    let work = async move {
        let departure = departure;
        departure.bucket_guard.run(driver.drive(mailbox)).await;
    };
    services.drivers.spawn(work.instrument(span));
}

/// Clears up after a task, however it ends.
struct Departure {
    services: Arc<Services>,
    id: Arc<WorkflowId>,
    bucket_guard: BucketGuard,
}

impl Drop for Departure {
    fn drop(&mut self) {
        self.services.routes.prune(&self.id.uid);
        if self.bucket_guard.ending().is_cancelled() {
            self.services.user_metrics.workflow_left(&self.id.uid);
        }
    }
}

impl Driver {
    async fn drive(mut self: Box<Self>, mut mailbox: Mailbox) {
        let ending = self.bucket_guard.ending().clone();
        if ending.run_until_cancelled(Box::pin(self.wait_to_begin(&mut mailbox))).await.is_none() {
            return;
        }
        let mut stopped = std::pin::pin!(ending.cancelled());
        loop {
            for _ in 0..mailbox.len() {
                let Ok(message) = mailbox.try_recv() else { break };
                self.receive(*message);
            }
            self.advance_pods();
            let venue = if self.is_strained() { Box::pin(self.find_venue(&mut mailbox)).await } else { Venue::Here };
            // News of pods may have come during that wait.
            self.advance_pods();
            self.advance(venue).await;
            self.advance_pods();
            self.end_turn();
            self.review_probation();
            self.note_obstacle();
            if self.needs_sync() {
                // Boxed, so that the many workflows that only wait stay small.
                ending.run_until_cancelled(Box::pin(self.sync())).await;
                self.stopping = ending.is_cancelled();
                continue;
            }
            self.clean_up();
            if self.stopping && self.is_flushed() || self.is_done() && self.services.routes.close_if_idle(&mut mailbox)
            {
                return self.leave_probation().await;
            }
            let mut wait = self.time_to_wait();
            if self.probation.is_on_trial() {
                wait = Some(wait.map_or(TRIAL_TICK, |wait| wait.min(TRIAL_TICK)));
            }
            if wait == Some(Duration::ZERO) {
                self.stopping = ending.is_cancelled();
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                biased;
                () = &mut stopped, if !self.stopping => self.stopping = true,
                Some(message) = mailbox.recv() => self.receive(*message),
                () = async { sleep(wait.unwrap_or_default()).await }, if wait.is_some() => {}
            }
        }
    }

    /// Takes in the lists meanwhile, since undecoded task results would take several times the memory.
    async fn wait_to_begin(&mut self, mailbox: &mut Mailbox) {
        let (routes, bucket_guard) = (self.services.routes.clone(), self.bucket_guard.clone());
        let mut listed = std::pin::pin!(routes.bucket_listed(&bucket_guard));
        let has_waited = loop {
            tokio::select! {
                biased;
                has_waited = &mut listed => break has_waited,
                Some(message) = mailbox.recv() => self.receive(*message),
            }
        };
        // A whole list has not brought the workflow, and its bucket's locks wait to hear of it.
        if has_waited {
            self.stage = Stage::Unseen(Instant::now());
        }
        let delay =
            self.services.settings.current().config.initial_delay.get().and_then(|text| parse_duration(text).ok());
        if let Some(delay) = delay {
            sleep(delay).await;
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Applied(Kind::Workflow, object) => self.versions.applied(object),
            Message::Left(Kind::Workflow, header) => self.versions.left(header.resource_version),
            Message::Applied(Kind::Pod, object) => self.pod_applied(&object),
            Message::Left(Kind::Pod, Header { name, uid, .. }) => self.tell_pods(PodEvent::Left { name, uid }),
            Message::PodsListed => self.tell_pods(PodEvent::Relisted),
            Message::Applied(Kind::TaskResult, object) => self.result_applied(&object),
            Message::Left(Kind::TaskResult, Header { name, uid, .. }) => {
                self.tell_pods(PodEvent::ResultLeft { name, uid })
            }
            Message::Reply(run, _) | Message::PodReply(run, _) | Message::Overrun(run, _) if run != self.runs => {}
            Message::Reply(_, event) => self.tell(event),
            Message::PodReply(_, event) => self.tell_pods(event),
            Message::Created(node, outcome) => self.created(node, outcome),
            Message::Written(outcome) => self.written(outcome),
            Message::Overrun(_, overrun) => self.overrun(overrun),
            Message::HeavyPod => self.strain.has_heavy_pods = true,
            Message::Flush => drop(self.with_run(|active| {
                active.told = true;
                active.run.flush();
            })),
            // It only wakes the driver.
            Message::WorkersStopped => {}
        }
    }

    fn tell(&mut self, event: Event) {
        if let (Some(trace), Event::Lock { holder, state }, Stage::Running(_)) = (&mut self.trace, &event, &self.stage)
        {
            trace.answered(holder, state);
        }
        self.with_run(|active| {
            active.told = true;
            active.run.observe(event);
        });
    }

    /// Calls into the run, if there is one. A panic there fails this workflow alone.
    fn with_run<T>(&mut self, call: impl FnOnce(&mut Active) -> T) -> Option<T> {
        let Stage::Running(active) = &mut self.stage else { return None };
        guard(|| call(active)).map_err(|message| self.stage = Stage::Failing(Phase::Error, message)).ok()
    }

    fn is_quiet(&self) -> bool {
        self.writing.is_none() && self.creations == 0
    }

    fn is_flushed(&mut self) -> bool {
        self.is_quiet() && self.with_run(|active| active.run.is_stored()).unwrap_or(true)
    }

    fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Unseen(_) | Stage::Ended(_))
            && self.is_quiet()
            && self.pods.is_empty()
            && !self.workers.is_stopping()
            && self.versions.is_settled()
    }

    /// `None` if only a message can change anything.
    fn time_to_wait(&mut self) -> Option<Duration> {
        let of_run =
            self.with_run(|active| if active.told { Some(Timestamp::MIN) } else { active.run.next_deadline() });
        let deadline = [of_run.flatten(), self.pods.next_deadline(), self.frees_locks_at].into_iter().flatten().min();
        match self.stage {
            Stage::Running(_) | Stage::Ended(_) => {
                Some(Timestamp::now().duration_until(deadline?).try_into().unwrap_or(Duration::ZERO).min(LONGEST_SLEEP))
            }
            _ if self.stopping || !self.is_quiet() => None,
            Stage::Unseen(due) | Stage::Stale(due) => Some(due.saturating_duration_since(Instant::now())),
            Stage::Failing(..) => Some(Duration::ZERO),
        }
    }
}
