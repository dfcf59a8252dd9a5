//! Watches the workflows, pods and task results of this replica's buckets, and routes each change to the task of its
//! workflow, undecoded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use argosy_core::keys::label;
use argosy_core::{Workflow, WorkflowTaskResult, names};
use argosy_runtime::{
    BucketGuard, Buckets, Change, Environment, Header, HeldBuckets, NamespaceLabel, Resource, Unlabelled, Watch, lock,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::handle::{Kind, Mailbox, Message, Sender, WorkflowId};
use crate::home;
use crate::locks::Locks;

pub(crate) struct Routes {
    environment: Environment,
    /// They are told when a bucket is listed, since they must know all its workflows before they grant anything.
    locks: Locks,
    /// By the workflow's UID. There is one for each, unless its objects disagree about their bucket.
    mailboxes: Mutex<HashMap<String, Vec<Route>>>,
    listed: watch::Sender<Listed>,
}

struct Route {
    /// The bucket and epoch of the task's bucket guard.
    term: (u32, u64),
    sender: Sender,
}

/// What the watches have handed over in full.
#[derive(Default)]
struct Listed {
    /// By [`Kind`].
    kinds: [HeldBuckets; 3],
    has_namespaces: bool,
}

impl Listed {
    fn buckets(&self) -> Buckets {
        let [workflows, pods, results] = &self.kinds;
        if self.has_namespaces { workflows.shared_with(pods) & workflows.shared_with(results) } else { Buckets::NONE }
    }

    fn has(&self, bucket_guard: &BucketGuard) -> bool {
        self.has_namespaces
            && self.kinds.iter().all(|held| held.epoch(bucket_guard.bucket()) == Some(bucket_guard.epoch()))
    }
}

impl Routes {
    pub(crate) fn new(environment: &Environment, locks: &Locks) -> Arc<Self> {
        Arc::new(Self {
            environment: environment.clone(),
            locks: locks.clone(),
            mailboxes: Mutex::default(),
            listed: watch::Sender::default(),
        })
    }

    /// Waits until every object of the bucket is with its task. Returns whether it had to.
    pub(crate) async fn bucket_listed(&self, bucket_guard: &BucketGuard) -> bool {
        let mut listed = self.listed.subscribe();
        let must_wait = !listed.borrow().has(bucket_guard);
        drop(listed.wait_for(|listed| listed.has(bucket_guard)).await);
        must_wait
    }

    pub(crate) async fn namespaces_listed(&self) {
        drop(self.listed.subscribe().wait_for(|listed| listed.has_namespaces).await);
    }

    /// Closes a task's route, unless a message has come meanwhile.
    pub(crate) fn close_if_idle(&self, mailbox: &mut Mailbox) -> bool {
        let _mailboxes = lock(&self.mailboxes);
        let idle = mailbox.is_empty();
        if idle {
            mailbox.close();
        }
        idle
    }

    /// Forgets the routes of a workflow's tasks that have ended.
    pub(crate) fn prune(&self, uid: &str) {
        let mut mailboxes = lock(&self.mailboxes);
        let Some(routes) = mailboxes.get_mut(uid) else { return };
        routes.retain(|route| !route.sender.is_closed());
        if routes.is_empty() {
            mailboxes.remove(uid);
        }
    }

    /// Starts the watches. `start_driver` starts the task of a workflow that has none, given both ends of its mailbox.
    pub(crate) fn spawn_watches(
        self: &Arc<Self>,
        watches: &mut JoinSet<()>,
        pools: Arc<NamespaceLabel>,
        start_driver: impl Fn(WorkflowId, BucketGuard, Sender, Mailbox) + Clone + Send + 'static,
    ) {
        let environment = &self.environment;
        let instance = environment.instance_selector();
        let (completed, workflow, part) = (label::COMPLETED, label::WORKFLOW, label::COMPONENT);
        for (kind, resource, selector) in [
            (Kind::Workflow, Resource::of::<Workflow>(), format!("{completed}!=true,{instance}")),
            // Artifact GC pods begin when their workflow has ended, and are no strays. Agents have their own watch.
            (Kind::Pod, Resource::PODS, format!("{completed}=false,{part}!=artifact-gc,{part}!=agent,{instance}")),
            (Kind::TaskResult, Resource::of::<WorkflowTaskResult>(), format!("{workflow},{instance}")),
        ] {
            // Only its workflow can tell the bucket of an unlabelled pod or result, so those are the intake's.
            let unlabelled = if kind == Kind::Workflow { Unlabelled::WhenWhole } else { Unlabelled::WhenAlone };
            let watch = Watch::new(resource, &environment.managed_namespace).labels(selector);
            let watch = environment.shard.watch(watch, unlabelled);
            let routes = self.clone();
            let start_driver = start_driver.clone();
            watches.spawn(watch.run(environment.client.clone(), move |held, change| match change {
                Change::Listed => {
                    if kind == Kind::Pod {
                        routes.broadcast(|| Message::PodsListed);
                    }
                    routes.note_list(|listed| listed.kinds[kind as usize] = held.clone());
                }
                change => routes.route(held, kind, change, &start_driver),
            }));
        }
        let routes = self.clone();
        watches.spawn(async move {
            pools.follow(&routes.environment, || routes.note_list(|listed| listed.has_namespaces = true)).await;
        });
    }

    fn note_list(&self, note: impl FnOnce(&mut Listed)) {
        self.listed.send_modify(|listed| {
            let before = listed.buckets();
            note(listed);
            let buckets = listed.buckets();
            let held = &listed.kinds[Kind::Workflow as usize];
            if before.is_empty() && !buckets.is_empty() {
                tracing::info!(workflows = lock(&self.mailboxes).len(), "listed everything; running workflows");
            }
            self.locks.listed(buckets.iter().filter_map(|bucket| held.guard(bucket)));
        });
    }

    /// A pod or result that comes before its workflow starts the task, which keeps it.
    fn route(
        &self,
        held: &HeldBuckets,
        kind: Kind,
        change: Change,
        start_driver: impl Fn(WorkflowId, BucketGuard, Sender, Mailbox),
    ) {
        let header = match &change {
            Change::Applied(object) => &object.header,
            Change::Left(header) => header,
            Change::Listed => return,
        };
        let Some((name, uid)) = workflow_of(kind, header) else { return };
        // A replica that is alone keeps a workflow's objects together, whatever their labels say.
        let labelled = header.bucket.filter(|_| !self.environment.shard.is_alone());
        let bucket = labelled.unwrap_or_else(|| names::bucket(uid));
        let Some(term) = held.epoch(bucket).map(|epoch| (bucket, epoch)) else { return };

        let mut mailboxes = lock(&self.mailboxes);
        let routes = mailboxes.get(uid).map_or(&[][..], Vec::as_slice);
        // The object may have come from another of our buckets, and then no event says that it left there.
        for route in routes.iter().filter(|route| route.term.0 != bucket) {
            route.send(Message::Left(kind, header.clone()));
        }
        let open = routes.iter().find(|route| route.term == term && !route.sender.is_closed());
        let sender = match open {
            Some(route) => route.sender.clone(),
            None => {
                let Some(bucket_guard) = held.guard(bucket).filter(|_| matches!(change, Change::Applied(_))) else {
                    return;
                };
                let (sender, mailbox) = mpsc::unbounded_channel();
                let id = WorkflowId { namespace: header.namespace.clone(), name: name.to_owned(), uid: uid.to_owned() };
                start_driver(id, bucket_guard, sender.clone(), mailbox);
                let routes = mailboxes.entry(uid.to_owned()).or_insert_with(|| Vec::with_capacity(1));
                routes.push(Route { term, sender: sender.clone() });
                sender
            }
        };
        let message = match change {
            Change::Applied(object) => Message::Applied(kind, object),
            Change::Left(header) => Message::Left(kind, header),
            Change::Listed => return,
        };
        let _ = sender.send(Box::new(message));
    }

    fn broadcast(&self, message: fn() -> Message) {
        for route in lock(&self.mailboxes).values().flatten() {
            route.send(message());
        }
    }
}

impl Route {
    fn send(&self, message: Message) {
        let _ = self.sender.send(Box::new(message));
    }
}

/// The name and UID of the workflow that an object is, or belongs to.
fn workflow_of(kind: Kind, header: &Header) -> Option<(&str, &str)> {
    if kind == Kind::Workflow {
        return Some((&header.name, &header.uid));
    }
    home::owner(header).map(|owner| (owner.name.as_str(), owner.uid.as_str()))
}
