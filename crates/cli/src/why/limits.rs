//! Who holds a limit that spans workflows, who is ahead in its queue, and what keeps the holders.
//!
//! A waiter's message is renewed seldom and knows only one replica, so all this is counted from the stored statuses.

use std::cmp::Reverse;
use std::rc::Rc;

use argosy_core::keys::label;
use argosy_core::lock::holdings;
use argosy_core::{ObjectMeta, Phase, Synchronization, SynchronizationStatus, Text, Time, Workflow, WorkflowStatus};
use argosy_engine::{LockKind, LockName};
use argosy_repair::Tree;
use argosy_runtime::{ApiRequest, Object};
use serde::Deserialize;

use super::Inquiry;
use super::report::{Cause, Limit, Reason};
use super::subject::Subject;
use crate::cluster::install::instance_selector;
use crate::cluster::store::WORKFLOWS;
use crate::output;

const POSTPONED: &str = "Workflow processing has been postponed";
const FOLLOWED_FOR_ONE_LIMIT: usize = 3;
pub(super) const FOLLOWED_IN_ALL: usize = 12;

/// The unfinished workflows of one `instanceID`.
#[derive(Default)]
pub(super) struct LockUsers {
    /// Oldest first.
    entries: Vec<Entry>,
    is_whole: bool,
}

struct Entry {
    key: String,
    rank: (Reverse<i32>, Time, String),
    /// Each lock with its holder.
    holds: Vec<(String, String)>,
    awaits: Vec<String>,
}

/// A workflow or a step that waits, on the way from the one that was asked about.
#[derive(Clone)]
pub(super) struct Waiter {
    /// Each name under which it may hold a lock that it keeps while it waits.
    holds_as: Vec<String>,
    /// Whether one holder fills the whole limit, so that only that holder can end the wait.
    has_sole_holder: bool,
}

/// The few fields of a workflow that say which locks it holds or waits for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LockFields {
    metadata: ObjectMeta,
    spec: LockSpec,
    status: Option<LockStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LockSpec {
    priority: Option<i32>,
    synchronization: Option<Synchronization>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LockStatus {
    phase: Phase,
    started_at: Time,
    message: Text,
    synchronization: Option<SynchronizationStatus>,
    stored_workflow_template_spec: Option<LockSpec>,
}

impl Waiter {
    /// `nodes` has the IDs of the node that waits and of those around it.
    pub(super) fn new(subject: &Subject, nodes: impl IntoIterator<Item = String>) -> Self {
        let own = subject.key();
        let holds_as = nodes.into_iter().map(|id| format!("{own}/{id}")).chain([own.clone()]).collect();
        Self { holds_as, has_sole_holder: false }
    }
}

impl Entry {
    fn parse(json: &[u8]) -> Option<Self> {
        let LockFields { metadata, spec, status } = serde_json::from_slice(json).ok()?;
        let LockStatus { phase, started_at, message, synchronization, stored_workflow_template_spec } = status?;
        let priority = spec.priority.or(stored_workflow_template_spec.and_then(|stored| stored.priority));
        let status = WorkflowStatus { phase, started_at, message, synchronization, ..WorkflowStatus::default() };
        let awaits = awaited(&metadata, &status);
        let key = format!("{}/{}", metadata.namespace, metadata.name);
        let rank =
            (Reverse(priority.unwrap_or(0)), metadata.creation_timestamp.unwrap_or_default(), metadata.uid.to_string());
        let mut workflow = Workflow { metadata, status: Some(status), ..Workflow::default() };
        workflow.spec.synchronization = spec.synchronization;
        let held = holdings(&workflow).held;
        let holds = held.iter().flat_map(|(holder, locks)| locks.iter().map(|lock| (lock.to_string(), holder.clone())));
        Some(Self { key, rank, holds: holds.collect(), awaits })
    }
}

impl LockUsers {
    fn limit(&self, lock: &str, size: Option<usize>, waiter: &str) -> Limit {
        let holds = self.entries.iter().flat_map(|entry| &entry.holds).filter(|(held, _)| held == lock);
        let waits = |entry: &&Entry| entry.key == waiter || entry.awaits.iter().any(|awaited| awaited == lock);
        let mut queue: Vec<_> = self.entries.iter().filter(waits).collect();
        queue.sort_by_key(|entry| &entry.rank);
        Limit {
            name: lock.to_owned(),
            size,
            holders: holds.map(|(_, holder)| holder.clone()).collect(),
            place: queue.iter().position(|entry| entry.key == waiter).map_or(0, |ahead| ahead + 1),
            waiting: queue.len(),
        }
    }
}

impl Inquiry<'_> {
    /// The wait of a workflow or step for one limit. `message` is the controller's.
    pub(super) async fn limit(
        &mut self,
        subject: &Subject,
        lock: &str,
        message: &str,
        mut waiter: Waiter,
        chain: &[Waiter],
    ) -> Cause {
        let lock_users = self.lock_users(subject).await;
        let (title, size, advice) = self.identify(lock, message).await;
        let limit = lock_users.limit(lock, size, &subject.key());
        let is_step = waiter.holds_as.len() > 1;
        let mut cause =
            Cause::new(Reason::Limit, format!("{} for {title}", if is_step { "waits" } else { "It waits" }));
        cause.advice = advice;
        if !limit.holders.is_empty() {
            let slots = size.filter(|size| *size != 1).map(|size| format!(" ({} of {size})", limit.holders.len()));
            cause.details.push(format!("Held by {}{}", output::some_of(&limit.holders), slots.unwrap_or_default()));
        }
        let is_full = size.is_some_and(|size| limit.holders.len() >= size);
        if lock_users.is_whole && limit.place > 0 {
            let waiting = output::count(limit.waiting, "workflow");
            cause.details.push(format!("Place in queue: {} of {waiting}", limit.place));
        }
        // Holders may be in another cluster or be on their way out, or the limit may be unreadable.
        let is_explained = is_full && lock_users.is_whole;
        if !is_explained && !message.is_empty() {
            cause.details.push(format!("The controller says: {message}"));
        }
        waiter.has_sole_holder = is_full && limit.holders.len() == 1;
        let chain = [chain, &[waiter]].concat();
        for holder in limit.holders.iter().take(FOLLOWED_FOR_ONE_LIMIT) {
            match chain.iter().position(|waiter| waiter.holds_as.contains(holder)) {
                Some(start) if chain[start..].iter().all(|waiter| waiter.has_sole_holder) => cause.because.push(
                    Cause::new(Reason::Deadlock, format!("Deadlock: {holder} keeps it until this very wait has ended"))
                        .advice("Stop one of the workflows, and take the locks in one order, or all at once"),
                ),
                Some(_) => {}
                None => cause.because.extend(Box::pin(self.follow(holder, &chain)).await),
            }
        }
        Cause { limit: Some(limit), ..cause }
    }

    /// What a holder is doing.
    async fn follow(&mut self, holder: &str, chain: &[Waiter]) -> Vec<Cause> {
        let mut parts = holder.splitn(3, '/');
        let (Some(namespace), Some(name), node) = (parts.next(), parts.next(), parts.next()) else { return Vec::new() };
        self.holders_followed += 1;
        if self.holders_followed > FOLLOWED_IN_ALL {
            self.note(format!("Only {FOLLOWED_IN_ALL} holders were looked into"));
            return Vec::new();
        }
        let found = self.cluster.get::<Workflow>(&ApiRequest::get(WORKFLOWS, namespace, name)).await;
        let Some(workflow) = self.or_note("a holder", found) else { return Vec::new() };
        let subject = self.subject(workflow).await;
        let mut causes = Vec::from_iter(self.unserved(&subject).await);
        causes.extend(self.waits(&subject, &Tree::new(&subject.status.nodes), node, chain).await);
        causes.into_iter().map(|cause| Cause { workflow: Some(subject.key()), ..cause }).collect()
    }

    /// What to call the limit, its size, and how to raise it.
    async fn identify(&mut self, lock: &str, message: &str) -> (String, Option<usize>, Option<String>) {
        match LockName::parse(lock, LockKind::Mutex) {
            Some(LockName::Mutex { namespace, name }) => (format!("the mutex {namespace}/{name}"), Some(1), None),
            Some(LockName::Semaphore { namespace, config_map, key }) => {
                let data = self.cluster.config_map(&namespace, &config_map).await;
                let data = self.or_note("the semaphore's ConfigMap", data).unwrap_or_default();
                let size = data.get(&key).and_then(|size| size.trim().parse().ok());
                let advice = format!("Its size is the key {key} of the ConfigMap {namespace}/{config_map}");
                let closed = if size == Some(0) { ", whose size is 0" } else { "" };
                (format!("the semaphore {namespace}/{config_map}/{key}{closed}"), size, Some(advice))
            }
            Some(LockName::Database(lock)) => (format!("the lock {} in the database", lock.key()), None, None),
            _ => {
                let stated = message.split(". ").find_map(|part| part.rsplit_once(" is ")?.1.parse().ok());
                let (title, setting) = match lock.split_once('/') {
                    Some((namespace, _)) => (
                        format!("a slot under the parallelism of the namespace {namespace}"),
                        format!("the namespace's label {}, or namespaceParallelism", label::PARALLELISM_LIMIT),
                    ),
                    // Argo's message does not say which of the two it is.
                    None if stated.is_none() => {
                        ("a slot to run in".into(), "parallelism or namespaceParallelism".into())
                    }
                    None => ("a slot under the controller's parallelism".into(), "parallelism".into()),
                };
                (title, stated, Some(format!("Its size is {setting} in the controller's ConfigMap")))
            }
        }
    }

    async fn lock_users(&mut self, subject: &Subject) -> Rc<LockUsers> {
        if let Some(lock_users) = &self.lock_users {
            return lock_users.clone();
        }
        let selector = format!("{}!=true,{}", label::COMPLETED, instance_selector(subject.instance()));
        let mut lock_users = LockUsers::default();
        for namespace in ["", &subject.metadata.namespace] {
            let request = ApiRequest::list(WORKFLOWS, namespace).query("labelSelector", &selector);
            let mut entries = Vec::new();
            let outcome =
                self.cluster.each(&request, |object: Object| entries.extend(Entry::parse(&object.body))).await;
            match outcome {
                Ok(()) => {
                    entries.sort_by_key(|entry| entry.rank.1);
                    lock_users = LockUsers { entries, is_whole: namespace.is_empty() };
                    break;
                }
                Err(error) => self.note(format!("Cannot count all holders and waiters: {error}")),
            }
        }
        self.lock_users.insert(Rc::new(lock_users)).clone()
    }
}

/// The limits that a workflow or its steps wait for, under the names that [`LockName`] gives them.
pub(super) fn awaited(metadata: &ObjectMeta, status: &WorkflowStatus) -> Vec<String> {
    if status.phase == Phase::Pending && status.message.starts_with(POSTPONED) {
        let lock = if status.message.contains("parallelism of namespace") {
            LockName::NamespaceParallelism { namespace: metadata.namespace.to_string() }
        } else {
            LockName::Parallelism
        };
        return vec![lock.to_string()];
    }
    let locks = status.synchronization.iter().filter(|_| !status.phase.is_final());
    let mutexes = locks.clone().flat_map(|it| &it.mutex).flat_map(|it| &it.waiting).map(|one| &one.mutex);
    let semaphores = locks.flat_map(|it| &it.semaphore).flat_map(|it| &it.waiting).map(|one| &one.semaphore);
    let listed = Vec::from_iter(mutexes.chain(semaphores).map(Text::to_string));
    // Argo can leave a waiter with only its message.
    let named = || status.message.strip_prefix("Waiting for ")?.split_once(" lock. Lock status: ");
    match named().filter(|_| listed.is_empty() && status.phase == Phase::Pending) {
        Some((lock, _)) => vec![lock.to_owned()],
        None => listed,
    }
}

#[cfg(test)]
mod tests {
    use argosy_core::yaml;

    use super::*;

    fn entry(name: &str, second: u8, spec: &str, status: &str) -> Entry {
        let metadata = format!("{{namespace: team, name: {name}, creationTimestamp: '2026-01-01T00:00:0{second}Z'}}");
        let workflow = yaml::parse(&format!("{{metadata: {metadata}, spec: {spec}, status: {status}}}")).unwrap();
        Entry::parse(workflow.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn the_queue_goes_by_priority_and_then_age() {
        let held = "{phase: Running, synchronization: {mutex: {holding: [{mutex: team/Mutex/m, holder: team/h/h-1}]}}}";
        let waiting = "{phase: Pending, synchronization: {mutex: {waiting: [{mutex: team/Mutex/m}]}}}";
        let entries = vec![
            entry("h", 0, "{}", held),
            entry("old", 1, "{}", waiting),
            entry("young", 2, "{}", waiting),
            entry("urgent", 3, "{priority: 5}", waiting),
            entry("argos", 4, "{}", "{phase: Pending, message: 'Waiting for team/Mutex/m lock. Lock status: 0/1'}"),
            entry("other", 0, "{}", &format!("{{phase: Pending, message: {POSTPONED}}}")),
        ];
        let lock_users = LockUsers { entries, is_whole: true };
        let place = |name| lock_users.limit("team/Mutex/m", Some(1), name).place;
        assert_eq!(["team/urgent", "team/old", "team/young"].map(place), [1, 2, 3]);
        assert_eq!(lock_users.entries[4].awaits, ["team/Mutex/m"]);
        assert_eq!(lock_users.limit("team/Mutex/m", Some(1), "team/old").holders, ["team/h/h-1"]);
        let slots = lock_users.limit("parallelism", None, "team/other");
        assert_eq!((slots.holders, slots.place, slots.waiting), (vec!["team/h".to_owned()], 1, 1));
    }
}
