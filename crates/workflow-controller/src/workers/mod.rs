//! Runs the [`Dispatcher`] of each namespace: brings it the watch of worker pods, and carries out its effects.

mod connection;
mod member;
mod metrics;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::Workflow;
use argosy_core::keys::label;
use argosy_core::worker::Name;
use argosy_pods::observed::Pod;
use argosy_runtime::{ApiRequest, Change, Client, Environment, Priority, Resource, Watch, lock};
use argosy_workers::{CreationFailure, Dispatcher, Effect};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Notify, SetOnce};

use self::connection::Connection;
pub(crate) use self::member::{Member, Route};
use crate::handle::{Message, RunHandle};
use crate::notices::Notices;
use crate::stored;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// The reason of the event that says why a step runs as a pod.
const RUNS_AS_POD: &str = "WorkerPoolUnavailable";

pub(crate) struct Workers {
    client: Client,
    notices: Notices,
    namespaces: Mutex<HashMap<Arc<str>, Namespace>>,
    /// Set once the watch has shown all worker pods.
    listed: SetOnce<()>,
    /// Wakes the reviews when a namespace is added.
    added: Notify,
}

#[derive(Default)]
struct Namespace {
    dispatcher: Dispatcher,
    /// By the workflow's UID.
    runs: HashMap<Name, RunHandle>,
    /// By the worker's UID.
    connections: HashMap<Name, Connection>,
}

impl Workers {
    pub(crate) fn new(client: &Client, notices: &Notices) -> Arc<Self> {
        let (namespaces, listed, added) = Default::default();
        Arc::new(Self { client: client.clone(), notices: notices.clone(), namespaces, listed, added })
    }

    /// Never returns. Every replica watches all workers, since any may have steps of a workflow that moves to it.
    pub(crate) async fn serve(self: Arc<Self>, environment: Environment) {
        let selector = format!("{},{}", label::WORKER_POOL, environment.instance_selector());
        let watch = Watch::new(Resource::PODS, &environment.managed_namespace).labels(selector);
        let follow = watch.run(self.client.clone(), |change| match change {
            Change::Applied(object) => match stored::parse::<Pod>(&object.body) {
                Ok(pod) => self.with(&object.header.namespace, |it| it.dispatcher.note_pod(Arc::new(pod))),
                Err(error) => tracing::warn!(pod = object.header.name, error, "skipping a pod that cannot be decoded"),
            },
            Change::Left(header) => self.with(&header.namespace, |it| it.dispatcher.note_departure(&header.uid)),
            Change::Listed => drop(self.listed.set(())),
        });
        tokio::join!(follow, self.keep_reviewing());
    }

    /// Call this when a pod waits for a quota, which idle workers may be using up.
    pub(crate) fn make_room(self: &Arc<Self>, namespace: &str) {
        if self.has_workers(namespace) {
            self.with(namespace, |it| it.dispatcher.make_room());
        }
    }

    fn has_workers(&self, namespace: &str) -> bool {
        lock(&self.namespaces).get(namespace).is_some_and(|it| it.dispatcher.has_workers())
    }

    async fn keep_reviewing(self: &Arc<Self>) {
        let mut shown = metrics::Shown::default();
        loop {
            let names = Vec::from_iter(lock(&self.namespaces).keys().cloned());
            for name in &names {
                self.with(name, |it| it.dispatcher.review());
            }
            {
                let mut namespaces = lock(&self.namespaces);
                namespaces.retain(|_, it| !it.dispatcher.is_empty() || !it.runs.is_empty());
                shown.show(namespaces.iter().map(|(name, it)| (&**name, &it.dispatcher)));
            }
            if names.is_empty() { self.added.notified().await } else { tokio::time::sleep(REVIEW_INTERVAL).await }
        }
    }

    /// Tells a namespace's dispatcher something, and carries out what follows. The lock keeps the effects in order.
    fn with<T>(self: &Arc<Self>, name: &str, tell: impl FnOnce(&mut Namespace) -> T) -> T {
        let mut namespaces = lock(&self.namespaces);
        let name = namespaces.get_key_value(name).map_or_else(|| Arc::from(name), |(name, _)| name.clone());
        let namespace = namespaces.entry(name.clone()).or_insert_with(|| {
            self.added.notify_one();
            Namespace::default()
        });
        namespace.dispatcher.set_time(Timestamp::now());
        let outcome = tell(namespace);
        for effect in namespace.dispatcher.advance(self.client.may_act()) {
            self.carry_out(&name, namespace, effect);
        }
        outcome
    }

    fn carry_out(self: &Arc<Self>, name: &Arc<str>, namespace: &mut Namespace, effect: Effect) -> Option<()> {
        let Namespace { runs, connections, .. } = namespace;
        match effect {
            Effect::Tell(workflow, event) => runs.get(&workflow)?.send(event),
            Effect::Flush(workflow) => runs.get(&workflow)?.post(Message::Flush),
            Effect::Stopped(workflow) => runs.get(&workflow)?.post(Message::WorkersStopped),
            Effect::Warn(workflow, message) => {
                let id = runs.get(&workflow)?.workflow();
                tracing::info!(namespace = id.namespace, workflow = id.name, "{message}");
                metrics::FALLBACKS.with_label_values(&[&**name]).inc();
                self.notices.warn(id, RUNS_AS_POD, message);
            }
            Effect::Send(worker, order) => connections.get(&worker)?.send(order),
            Effect::Connect { worker, name: pod } => {
                connections.insert(worker.clone(), Connection::keep(self.clone(), name.clone(), worker, pod));
            }
            Effect::Disconnect(worker) => drop(connections.remove(&worker)),
            Effect::Check { workflow, name: its } => {
                drop(tokio::spawn(self.clone().check(name.clone(), workflow, its)))
            }
            Effect::Create { pool, name: its, pod } => {
                drop(tokio::spawn(self.clone().create(name.clone(), pool, its, pod)))
            }
            Effect::Delete { worker, name: pod } => drop(tokio::spawn(self.clone().delete(name.clone(), worker, pod))),
        }
        Some(())
    }

    async fn create(self: Arc<Self>, namespace: Arc<str>, pool: Name, name: Name, pod: Value) {
        let shape = |request: ApiRequest| request.without_warnings().metadata_only().priority(Priority::PodCreation);
        let error = self.client.create_pod(&namespace, pod, shape).await.err().filter(|it| !it.is_already_exists());
        tracing::debug!(namespace = &*namespace, pod = &*name, ?error, "creating a worker");
        let failure = error.map(|error| match error.to_string() {
            reason if error.is_over_quota() => CreationFailure::OverQuota(reason),
            reason if error.is_transient() => CreationFailure::Transient(reason),
            reason => CreationFailure::Refused(reason),
        });
        self.with(&namespace, |it| it.dispatcher.note_creation(&pool, &name, failure));
    }

    async fn delete(self: Arc<Self>, namespace: Arc<str>, uid: Name, name: Name) {
        let request =
            ApiRequest::delete_with(Resource::PODS, &namespace, &name, &json!({"preconditions": {"uid": uid}}));
        match self.client.send_with_retry(&request.metadata_only().priority(Priority::Background)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => {
                tracing::warn!(namespace = &*namespace, pod = &*name, %error, "cannot delete a worker");
            }
            _ => {}
        }
    }

    /// Frees the workers of a workflow that was deleted, or has ended, without a word to them.
    async fn check(self: Arc<Self>, namespace: Arc<str>, uid: Name, name: Name) {
        let request = ApiRequest::get(Resource::of::<Workflow>(), &namespace, &name).metadata_only();
        let Ok(found) = stored::read(&self.client, &request.priority(Priority::Background)).await else { return };
        let is_unfinished = found.is_some_and(|workflow| {
            workflow.header.uid == *uid && stored::labels(&workflow.body).text(label::COMPLETED) != Some("true")
        });
        if !is_unfinished {
            // `argo retry` may have brought it back meanwhile.
            self.with(&namespace, |it| (!it.runs.contains_key(&uid)).then(|| it.dispatcher.release_all(&uid)));
        }
    }
}
