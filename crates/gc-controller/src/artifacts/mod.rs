//! Deletes the artifacts of finished workflows, and then takes their finalizer off.
//!
//! Each [`turn`] reads one workflow afresh, hands its [`backlog`] to pods or standing workers, and writes their
//! [`outcome`] into it. This file owns the queue of turns. What it keeps between them only spaces out the retries.

mod backlog;
mod outcome;
#[cfg(test)]
mod tests;
mod turn;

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
    Change, CommonFlags, Environment, Events, Header, Part, Resource, StandingWorkers, Watch, env_text, is_false, lock,
};
use futures::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use self::outcome::Retries;
use self::turn::{Next, Turn};

const TASKS: Resource = Resource::of::<WorkflowArtifactGCTask>();
/// Each turn holds a whole workflow. None waits for a deletion.
const TURNS_AT_ONCE: usize = 4;

/// What is fixed for the life of the process.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    common: CommonFlags,
    is_enabled: bool,
}

impl Options {
    /// Reads the environment too.
    pub(crate) fn new(common: &CommonFlags) -> Self {
        let is_enabled = !env_text(SWITCH).as_deref().is_some_and(is_false);
        Self { common: common.clone(), is_enabled }
    }
}

pub(crate) struct Collector {
    environment: Environment,
    options: Options,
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
    /// Those that have a turn to come, and none under way.
    due: BTreeSet<(Instant, Arc<str>)>,
    /// The service accounts of the standing workers that have a workflow's tasks.
    offers: HashMap<Arc<str>, Vec<String>>,
    /// The workflow of each task, by the task's UID.
    owners: HashMap<String, String>,
}

struct Record {
    namespace: Box<str>,
    name: Box<str>,
    due: Option<Instant>,
    /// A turn under way has it.
    retries: Option<Retries>,
    has_tasks: bool,
}

impl Collector {
    pub(crate) fn new(environment: Environment, options: Options, nodes: NodeStore) -> Arc<Self> {
        let (standing, events, queue, changed) = Default::default();
        Arc::new(Self { environment, options, nodes, standing, events, queue, changed, started: Instant::now() })
    }

    /// Takes note of a change to a finished workflow that has the finalizer.
    pub(crate) fn observe(&self, namespace: &str, name: &str, uid: &str, is_being_deleted: bool) {
        if !self.options.is_enabled {
            return;
        }
        let (namespace, name, retries) = (namespace.into(), name.into(), Some(Retries::default()));
        let mut queue = lock(&self.queue);
        queue.records.entry(uid.into()).or_insert(Record { namespace, name, due: None, retries, has_tasks: false });
        // Someone may be waiting for a deletion, so it goes first.
        queue.schedule(uid, if is_being_deleted { self.started } else { Instant::now() });
        self.changed.notify_one();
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

    /// Works until shutdown. A turn that is cut short is taken again after the next start.
    pub(crate) async fn run(self: Arc<Self>) {
        let Environment { client, managed_namespace: namespace, shutdown, .. } = &self.environment;
        if !self.options.is_enabled {
            tracing::warn!("{SWITCH} is false: artifacts are not deleted, and finalizers stay");
            return shutdown.cancelled().await;
        }
        let tasks = Watch::new(TASKS, namespace).metadata_only();
        let pods = Watch::new(Resource::PODS, namespace).labels(format!("{}={COMPONENT}", label::COMPONENT));
        let pods = pods.fields("status.phase!=Pending,status.phase!=Running").metadata_only();
        let work = async {
            tokio::join!(
                tasks.run(client.clone(), |change| self.note(change)),
                pods.run(client.clone(), |change| self.note(change)),
                self.standing.follow(&self.environment, Job::ArtifactGc),
                self.events.send_queued(client, Part::Gc),
                self.mind_offers(),
                self.take_turns(),
            )
        };
        shutdown.run_until_cancelled(work).await;
    }

    /// Gives a turn to the workflow of a task or pod.
    fn note(&self, change: Change) {
        let (Header { uid, owner_references, .. }, is_there) = match change {
            Change::Applied(object) => (object.header, true),
            Change::Left(header) => (header, false),
            Change::Listed => return,
        };
        let mut queue = lock(&self.queue);
        let workflow = match owner_references.into_iter().next() {
            Some(task) if task.kind == WorkflowArtifactGCTask::KIND => queue.owners.get(&task.uid).cloned(),
            Some(workflow) if is_there => Some(queue.owners.entry(uid).or_insert(workflow.uid).clone()),
            _ => queue.owners.remove(&uid),
        };
        if let Some(workflow) = workflow {
            queue.schedule(&workflow, Instant::now());
            self.changed.notify_one();
        }
    }

    /// No event tells that the last standing worker has died.
    async fn mind_offers(&self) {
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

    async fn take_turns(self: &Arc<Self>) {
        self.standing.listed().await;
        let mut turns = JoinSet::new();
        loop {
            while turns.len() < TURNS_AT_ONCE
                && let Some(begun) = lock(&self.queue).begin(Instant::now())
            {
                let span = tracing::info_span!("artifacts", namespace = &*begun.namespace, workflow = &*begun.name);
                turns.spawn(self.clone().take_turn(begun).instrument(span));
            }
            let due = lock(&self.queue).due.first().map(|(due, _)| *due).filter(|_| turns.len() < TURNS_AT_ONCE);
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(due.unwrap_or(self.started)), if due.is_some() => {}
                Some(_) = turns.join_next() => {}
            }
        }
    }

    async fn take_turn(self: Arc<Self>, Begun { uid, namespace, name, mut retries }: Begun) {
        let turn = Turn { collector: &self, namespace: &namespace, name: &name, uid: &uid };
        let outcome = AssertUnwindSafe(turn.take(&mut retries)).catch_unwind().await;
        let next = outcome.unwrap_or_else(|_| Ok(Some(Next::after(Duration::from_secs(600)))));
        let next = next.unwrap_or_else(|error| {
            if error.is_conflict() {
                return Some(Next::after(Duration::from_millis(100)));
            }
            tracing::warn!(%error, "cannot collect artifacts yet");
            Some(Next::after(retries.after_setback()))
        });
        lock(&self.queue).end(&uid, retries, next);
    }

    fn settings(&self) -> Settings {
        let (config, common) = (self.environment.config.borrow().clone(), &self.options.common);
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
    retries: Retries,
}

impl Queue {
    /// An earlier turn stays.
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
        Some(Begun {
            uid,
            namespace: record.namespace.clone(),
            name: record.name.clone(),
            retries: record.retries.take()?,
        })
    }

    /// Without a `next`, the workflow is forgotten, unless it has changed during its turn.
    fn end(&mut self, uid: &Arc<str>, retries: Retries, next: Option<Next>) {
        let Some(record) = self.records.get_mut(uid) else { return };
        if next.is_none() && record.due.is_none() {
            return self.remove(uid);
        }
        let Next { due, offers, has_tasks } = next.unwrap_or_default();
        (record.retries, record.has_tasks) = (Some(retries), has_tasks);
        if let Some(due) = due.into_iter().chain(record.due).min() {
            self.schedule(uid, due);
        }
        match offers.is_empty() {
            true => self.offers.remove(uid),
            false => self.offers.insert(uid.clone(), offers),
        };
    }

    fn remove(&mut self, uid: &str) {
        self.offers.remove(uid);
        if let Some((uid, Record { due: Some(due), .. })) = self.records.remove_entry(uid) {
            self.due.remove(&(due, uid));
        }
    }
}
