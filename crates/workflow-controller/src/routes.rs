//! Watches workflows, pods and task results, and routes each change to the task of its workflow, undecoded.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use argosy_core::keys::label;
use argosy_core::{CustomResource, Workflow, WorkflowTaskResult};
use argosy_runtime::{Change, Header, Resource, Watch, lock};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;

use crate::driver;
use crate::handle::{Kind, Message, Sender, WorkflowId};
use crate::shared::Shared;

/// The three kinds, and namespaces.
const FIRST_LISTS: usize = 4;

#[derive(Default)]
pub(crate) struct Routes {
    /// By the workflow's UID.
    mailboxes: Mutex<HashMap<String, Sender>>,
    lists_done: AtomicUsize,
}

impl Routes {
    /// Closes a task's route, unless a message has come meanwhile.
    pub(crate) fn close(&self, uid: &str, mailbox: &UnboundedReceiver<Box<Message>>) -> bool {
        let mut mailboxes = lock(&self.mailboxes);
        let idle = mailbox.is_empty();
        if idle {
            mailboxes.remove(uid);
        }
        idle
    }

    fn broadcast(&self, message: fn() -> Message) {
        for sender in lock(&self.mailboxes).values() {
            let _ = sender.send(Box::new(message()));
        }
    }
}

/// Starts the watches, which end when the set is dropped.
pub(crate) fn watch(shared: &Arc<Shared>) -> JoinSet<()> {
    let instance = shared.environment.instance_selector();
    let (completed, workflow, part) = (label::COMPLETED, label::WORKFLOW, label::COMPONENT);
    let mut watches = JoinSet::new();
    for (kind, resource, selector) in [
        (Kind::Workflow, Resource::of::<Workflow>(), format!("{completed}!=true,{instance}")),
        // Artifact GC pods begin when their workflow has ended, and are no strays. Agents have their own watch.
        (Kind::Pod, Resource::PODS, format!("{completed}=false,{part}!=artifact-gc,{part}!=agent,{instance}")),
        (Kind::TaskResult, Resource::of::<WorkflowTaskResult>(), format!("{workflow},{instance}")),
    ] {
        let watch = Watch::new(resource, &shared.environment.managed_namespace).labels(selector);
        let (shared, mut listed) = (shared.clone(), false);
        watches.spawn(watch.run(shared.client.clone(), move |change| match change {
            Change::Listed if !listed => count_list(&shared, &mut listed),
            Change::Listed if kind == Kind::Pod => shared.routes.broadcast(|| Message::PodsListed),
            change => route(&shared, kind, change),
        }));
    }
    watches.spawn(watch_pools(shared.clone()));
    watches
}

fn count_list(shared: &Shared, counted: &mut bool) {
    if !std::mem::replace(counted, true) && shared.routes.lists_done.fetch_add(1, Ordering::SeqCst) + 1 == FIRST_LISTS {
        tracing::info!(workflows = lock(&shared.routes.mailboxes).len(), "listed everything; running workflows");
        shared.locks.listed(shared.environment.shard.held().tenure(0));
        shared.listed.cancel();
    }
}

/// A pod or result that comes before its workflow starts the task, which keeps it.
fn route(shared: &Arc<Shared>, kind: Kind, change: Change) {
    let header = match &change {
        Change::Applied(object) => &object.header,
        Change::Left(header) => header,
        Change::Listed => return,
    };
    let Some((name, uid)) = workflow_of(kind, header) else { return };
    let mut mailboxes = lock(&shared.routes.mailboxes);
    let sender = match mailboxes.get(uid).filter(|sender| !sender.is_closed()) {
        Some(sender) => sender,
        None if matches!(change, Change::Left(_)) || shared.environment.shutdown.is_cancelled() => return,
        None => {
            let (sender, mailbox) = mpsc::unbounded_channel();
            let id = WorkflowId { namespace: header.namespace.clone(), name: name.to_owned(), uid: uid.to_owned() };
            driver::start(shared, id, sender.clone(), mailbox);
            mailboxes.entry(uid.to_owned()).insert_entry(sender).into_mut()
        }
    };
    let message = match change {
        Change::Applied(object) => Message::Applied(kind, object),
        Change::Left(header) => Message::Left(kind, header),
        Change::Listed => return,
    };
    let _ = sender.send(Box::new(message));
}

/// The name and UID of the workflow that an object is, or belongs to.
fn workflow_of(kind: Kind, header: &Header) -> Option<(&str, &str)> {
    if kind == Kind::Workflow {
        return Some((&header.name, &header.uid));
    }
    let owner = header.owner_references.iter().find(|owner| owner.kind == Workflow::KIND)?;
    Some((&owner.name, &owner.uid))
}

async fn watch_pools(shared: Arc<Shared>) {
    let mut listed = false;
    shared.pools.follow(&shared.environment, || count_list(&shared, &mut listed)).await;
}
