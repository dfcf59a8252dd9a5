//! Deletes the artifacts of finished workflows, and then takes their finalizer off.
//!
//! Each [`reconciler`] reads one workflow afresh, hands its [`backlog`] to pods or standing workers, and writes their
//! [`outcome`] into it. This file owns the queue of reconciles. What it keeps between them only spaces out the retries.

mod backlog;
mod outcome;
mod reconciler;
mod salvage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::artifact_gc::{COMPONENT, SWITCH};
use argosy_core::keys::label;
use argosy_core::standing::{HEARTBEAT, Job, Presence};
use argosy_core::{CustomResource, WorkflowArtifactGCTask};
use argosy_engine::Settings;
use argosy_runtime::nodes::NodeStore;
use argosy_runtime::{
    Buckets, Change, CommonFlags, Component, Environment, Events, Header, Resource, StandingWorkers, Watch, env_text,
    is_false, lock,
};
use futures::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use self::outcome::Retries;
use self::reconciler::{Next, Reconciler};
use crate::record::{Finished, UNLABELLED};

const TASKS: Resource = Resource::of::<WorkflowArtifactGCTask>();
/// Each reconcile holds a whole workflow. None waits for a deletion.
const CONCURRENT_RECONCILES: usize = 4;

pub(crate) struct Collector {
    environment: Environment,
    flags: CommonFlags,
    is_enabled: bool,
    nodes: NodeStore,
    standing: StandingWorkers,
    events: Events,
    queue: Mutex<Queue>,
    changed: Notify,
    started: Instant,
}

/// Everything is by the workflow's UID.
#[derive(Default)]
struct Queue {
    records: HashMap<Arc<str>, Record>,
    /// The workflows with a reconcile scheduled and none under way.
    due: BTreeSet<(Instant, Arc<str>)>,
    /// The service accounts of the standing workers that have a workflow's tasks.
    offers: HashMap<Arc<str>, Vec<String>>,
    /// The workflow and bucket of each task, by the task's UID.
    owners: HashMap<String, (String, Option<u32>)>,
}

struct Record {
    namespace: Box<str>,
    name: Box<str>,
    bucket: u32,
    due: Option<Instant>,
    /// `None` while a reconcile is under way, which takes it and gives it back.
    retries: Option<Retries>,
    has_tasks: bool,
}

impl Collector {
    pub(crate) fn new(environment: Environment, flags: CommonFlags, nodes: NodeStore) -> Arc<Self> {
        let is_enabled = !env_text(SWITCH).as_deref().is_some_and(is_false);
        let (standing, events, queue, changed) = Default::default();
        let started = Instant::now();
        Arc::new(Self { environment, flags, is_enabled, nodes, standing, events, queue, changed, started })
    }

    /// Takes note of a change to a finished workflow that has the finalizer.
    pub(crate) fn observe(&self, workflow: &Finished) {
        if !self.is_enabled {
            return;
        }
        let (id, mut queue) = (&workflow.id, lock(&self.queue));
        let record = || Record::new(&id.namespace, &id.name);
        queue.records.entry(id.uid.clone()).or_insert_with(record).bucket = id.bucket;
        // Someone may be waiting for a deletion, so it goes first.
        queue.schedule(&id.uid, if workflow.is_being_deleted { self.started } else { Instant::now() });
        self.changed.notify_one();
    }

    /// Leaves the workflows of these buckets to their next holder, who finds their tasks and pods.
    pub(crate) fn drop_buckets(&self, lost: Buckets) {
        lock(&self.queue).drop_buckets(lost);
    }

    /// Takes note that a workflow is gone, runs again, or has lost the finalizer.
    pub(crate) fn forget(&self, uid: &str) {
        let mut queue = lock(&self.queue);
        if queue.records.get(uid).is_some_and(|record| record.has_tasks || record.retries.is_none()) {
            // If it runs again, its tasks must go before they delete what it is about to write.
            queue.schedule(uid, self.started);
            self.changed.notify_one();
        } else {
            queue.remove(uid);
        }
    }

    /// Works until shutdown. A reconcile that is cut short is repeated after the next start.
    pub(crate) async fn run(self: Arc<Self>) {
        let Environment { client, managed_namespace: namespace, shard, shutdown, .. } = &self.environment;
        if !self.is_enabled {
            tracing::warn!("{SWITCH} is false: artifacts are not deleted, and finalizers stay");
            return shutdown.cancelled().await;
        }
        let tasks = Watch::new(TASKS, namespace).metadata_only();
        let pods = Watch::new(Resource::PODS, namespace).labels(format!("{}={COMPONENT}", label::COMPONENT));
        let pods = pods.fields("status.phase!=Pending,status.phase!=Running").metadata_only();
        // Those that Argo made have no bucket, and any replica may have their workflow.
        let follow = |watch: Watch| {
            shard.watch_by(watch, label::BUCKET, |header| UNLABELLED.home(header)).run_with_drops(
                client.clone(),
                |_, change| self.note(change),
                |lost| lock(&self.queue).owners.retain(|_, (_, bucket)| !bucket.is_some_and(|it| lost.contains(it))),
            )
        };
        let work = async {
            tokio::join!(
                follow(tasks),
                follow(pods),
                self.standing.follow(&self.environment, Job::ArtifactGc),
                self.events.send_queued(client, Component::Gc),
                self.check_offers(),
                self.reconcile_all(),
            )
        };
        shutdown.run_until_cancelled(work).await;
    }

    /// Queues the workflow that owns a task or pod.
    fn note(&self, change: Change) {
        let (Header { uid, owner_references, bucket, .. }, is_there) = match change {
            Change::Applied(object) => (object.header, true),
            Change::Left(header) => (header, false),
            Change::Listed => return,
        };
        let mut queue = lock(&self.queue);
        let workflow = match owner_references.into_iter().next() {
            Some(task) if task.kind == WorkflowArtifactGCTask::KIND => queue.owners.get(&task.uid).cloned(),
            Some(workflow) if is_there => {
                Some(queue.owners.entry(uid).insert_entry((workflow.uid, bucket)).get().clone())
            }
            _ => queue.owners.remove(&uid),
        };
        if let Some((workflow, _)) = workflow {
            queue.schedule(&workflow, Instant::now());
            self.changed.notify_one();
        }
    }

    /// No event tells that the last standing worker has died.
    async fn check_offers(&self) {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let mut queue = lock(&self.queue);
            let Queue { records, offers, .. } = &mut *queue;
            let abandoned = offers.extract_if(|uid, accounts| {
                let namespace = records.get(uid).map_or("", |record| &record.namespace);
                accounts.iter().any(|account| self.standing.presence(namespace, account) == Presence::Absent)
            });
            for (uid, _) in abandoned.collect::<Vec<_>>() {
                queue.schedule(&uid, Instant::now());
                self.changed.notify_one();
            }
        }
    }

    async fn reconcile_all(self: &Arc<Self>) {
        self.standing.listed().await;
        let mut reconciles = JoinSet::new();
        loop {
            while reconciles.len() < CONCURRENT_RECONCILES
                && let Some(begun) = lock(&self.queue).begin(Instant::now())
            {
                let span = tracing::info_span!("artifacts", namespace = &*begun.namespace, workflow = &*begun.name);
                reconciles.spawn(self.clone().reconcile(begun).instrument(span));
            }
            let due =
                lock(&self.queue).due.first().map(|(due, _)| *due).filter(|_| reconciles.len() < CONCURRENT_RECONCILES);
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(due.unwrap_or(self.started)), if due.is_some() => {}
                Some(_) = reconciles.join_next() => {}
            }
        }
    }

    async fn reconcile(self: Arc<Self>, Begun { uid, namespace, name, bucket, mut retries }: Begun) {
        let reconciler = Reconciler { collector: &self, namespace: &namespace, name: &name, uid: &uid, bucket };
        let guard = self.environment.shard.held().guard(bucket);
        let outcome = match &guard {
            Some(guard) => guard.run(AssertUnwindSafe(reconciler.take(&mut retries)).catch_unwind()).await,
            None => None,
        };
        // Without an outcome, the watch is about to drop its bucket.
        let next = outcome.unwrap_or(Ok(Ok(None))).unwrap_or_else(|_| Ok(Some(Next::after(Duration::from_secs(600)))));
        let next = next.unwrap_or_else(|error| {
            if error.is_conflict() {
                return Some(Next::after(Duration::from_millis(100)));
            }
            tracing::warn!(%error, "cannot collect artifacts yet");
            Some(Next::after(retries.api_errors.next_delay()))
        });
        lock(&self.queue).end(&uid, retries, next);
    }

    fn settings(&self) -> Settings {
        let (config, common) = (self.environment.config.borrow().clone(), &self.flags);
        Settings {
            executor_image: common.executor_image(&config).to_owned(),
            executor_image_pull_policy: common.executor_image_pull_policy.clone().unwrap_or_default(),
            log_level: common.loglevel.as_str().to_owned(),
            log_format: common.log_format.as_str().to_owned(),
            config: Arc::unwrap_or_clone(config),
            ..Settings::default()
        }
    }
}

struct Begun {
    uid: Arc<str>,
    namespace: Box<str>,
    name: Box<str>,
    bucket: u32,
    retries: Retries,
}

impl Record {
    fn new(namespace: &str, name: &str) -> Self {
        let (namespace, name, retries) = (namespace.into(), name.into(), Some(Retries::default()));
        Self { namespace, name, bucket: 0, due: None, retries, has_tasks: false }
    }
}

impl Queue {
    /// Schedules a reconcile, unless one is scheduled earlier.
    fn schedule(&mut self, uid: &str, at: Instant) {
        let Some(uid) = self.records.get_key_value(uid).map(|(uid, _)| uid.clone()) else { return };
        let Some(record) = self.records.get_mut(&uid) else { return };
        let at = record.due.map_or(at, |due| due.min(at));
        if let Some(before) = record.due.replace(at) {
            self.due.remove(&(before, uid.clone()));
        }
        if record.retries.is_some() {
            self.due.insert((at, uid));
        }
    }

    fn begin(&mut self, now: Instant) -> Option<Begun> {
        self.due.first().filter(|(due, _)| *due <= now)?;
        let (_, uid) = self.due.pop_first()?;
        let record = self.records.get_mut(&uid)?;
        record.due = None;
        let retries = record.retries.take()?;
        let Record { namespace, name, bucket, .. } = record;
        Some(Begun { uid, namespace: namespace.clone(), name: name.clone(), bucket: *bucket, retries })
    }

    /// Without a `next`, the workflow is forgotten, unless it has changed during its reconcile.
    fn end(&mut self, uid: &Arc<str>, retries: Retries, next: Option<Next>) {
        let Some(record) = self.records.get_mut(uid) else { return };
        if next.is_none() && record.due.is_none() {
            return self.remove(uid);
        }
        let Next { due, offers, has_tasks } = next.unwrap_or_default();
        record.retries = Some(retries);
        record.has_tasks = has_tasks;
        if let Some(due) = due.into_iter().chain(record.due).min() {
            self.schedule(uid, due);
        }
        if offers.is_empty() {
            self.offers.remove(uid);
        } else {
            self.offers.insert(uid.clone(), offers);
        }
    }

    /// One whose reconcile is under way stays until that ends, so that it has no second if the bucket comes back.
    fn drop_buckets(&mut self, lost: Buckets) {
        let records = self.records.iter().filter(|(_, record)| lost.contains(record.bucket));
        for (uid, is_idle) in Vec::from_iter(records.map(|(uid, record)| (uid.clone(), record.retries.is_some()))) {
            if is_idle { self.remove(&uid) } else { self.schedule(&uid, Instant::now()) }
        }
    }

    fn remove(&mut self, uid: &str) {
        self.offers.remove(uid);
        if let Some((uid, Record { due: Some(due), .. })) = self.records.remove_entry(uid) {
            self.due.remove(&(due, uid));
        }
    }
}
