//! A small record of each CronWorkflow, and the order of their reconciles. It has no client or clock.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use argosy_runtime::{Backoff, Buckets, Object, is_newer};
use bytes::Bytes;
use jiff::Timestamp;

use crate::buckets;
use crate::children::{Child, State};
use crate::plan::CronState;

/// A queued reconcile keeps what the watch sent, to save a read, until the copies together are this large.
const MAX_COPIED_BYTES: usize = 4 << 20;

type Uid = Arc<str>;

#[derive(Debug)]
pub(crate) struct CronId {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
    bucket: u32,
}

/// What a reconcile starts from.
pub(crate) struct Job {
    pub id: Arc<CronId>,
    /// The CronWorkflow, if it need not be read.
    pub copy: Option<Bytes>,
    pub children: Vec<Child>,
    pub state: CronState,
    pub queued_at: Timestamp,
    /// Whether the last reconcile failed too.
    pub is_retry: bool,
}

pub(crate) enum Ending {
    Done {
        version: String,
        state: Box<CronState>,
        requeue_at: Option<Timestamp>,
    },
    /// It has been deleted, as the watch will tell.
    Gone,
    Failed,
}

#[derive(Default)]
pub(crate) struct WorkQueue {
    records: HashMap<Uid, Box<Record>>,
    /// With the bucket, by the child's UID.
    owners: HashMap<Uid, (Uid, u32)>,
    timers: BTreeSet<(Timestamp, Uid)>,
    queue: VecDeque<(Uid, Timestamp)>,
    /// Queued CronWorkflows that wait for their bucket to be listed.
    parked: Vec<(Uid, Timestamp)>,
    copied_bytes: usize,
}

#[derive(Default)]
struct Record {
    /// Absent while only children are known.
    id: Option<Arc<CronId>>,
    /// The version that the last reconcile read or wrote.
    version: String,
    /// A version that no reconcile has begun with.
    news: Option<String>,
    copy: Option<Bytes>,
    children: Vec<Child>,
    state: CronState,
    requeue_at: Option<Timestamp>,
    /// When the last reconcile was found to be needed.
    queued_at: Timestamp,
    stage: Stage,
    backoff: Backoff,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    Queued,
    Running {
        children_changed: bool,
    },
}

impl WorkQueue {
    pub(crate) fn cron_applied(&mut self, object: &Object, now: Timestamp) {
        let header = &object.header;
        let uid = self.intern(&header.uid);
        let record = self.records.entry(uid.clone()).or_default();
        if record.id.is_some() && record.version == header.resource_version {
            return;
        }
        let (namespace, name) = (header.namespace.as_str().into(), header.name.as_str().into());
        let id = || Arc::new(CronId { uid: uid.clone(), namespace, name, bucket: buckets::of_cron(header) });
        record.id.get_or_insert_with(id);
        record.news = Some(header.resource_version.clone());
        record.take_copy(&mut self.copied_bytes);
        // A copy from before our last write would show its ticks as still to fire.
        if is_newer(&header.resource_version, &record.version)
            && self.copied_bytes + object.body.len() <= MAX_COPIED_BYTES
        {
            self.copied_bytes += object.body.len();
            record.copy = Some(Bytes::copy_from_slice(&object.body));
        }
        self.enqueue(&uid, now);
    }

    pub(crate) fn cron_left(&mut self, uid: &str) {
        let uid = self.intern(uid);
        if let Some(record) = self.records.get_mut(&uid) {
            record.take_copy(&mut self.copied_bytes);
            record.id = None;
            record.news = None;
            record.state = CronState::default();
            self.set_timer(&uid, None);
            self.tidy(&uid);
        }
    }

    pub(crate) fn child_applied(&mut self, owner: &str, bucket: u32, mut child: Child, now: Timestamp) {
        if self.owners.get(&child.uid).is_some_and(|(known, _)| **known != *owner) {
            self.child_left(&child.uid, now);
        }
        let owner = self.intern(owner);
        let children = &mut self.records.entry(owner.clone()).or_default().children;
        match children.iter_mut().find(|known| known.uid == child.uid) {
            Some(known) => {
                let was_active = known.state == State::Active;
                child.uid = known.uid.clone();
                child.ended = if was_active { now } else { known.ended };
                self.owners.insert(child.uid.clone(), (owner.clone(), bucket));
                *known = child;
                if was_active && known.state == State::Active {
                    return;
                }
            }
            None => {
                self.owners.insert(child.uid.clone(), (owner.clone(), bucket));
                children.reserve_exact(children.len() / 4 + 1);
                children.push(child);
            }
        }
        self.children_changed(&owner, now);
    }

    pub(crate) fn child_left(&mut self, uid: &str, now: Timestamp) {
        let Some((owner, _)) = self.owners.remove(uid) else { return };
        let Some(record) = self.records.get_mut(&owner) else { return };
        record.children.retain_mut(|child| {
            child.is_gone |= *child.uid == *uid;
            !(child.is_gone && child.state == State::Active)
        });
        self.children_changed(&owner, now);
        self.tidy(&owner);
    }

    /// Forgets the CronWorkflows of buckets that went, and says which they were.
    pub(crate) fn drop_crons(&mut self, lost: Buckets) -> Vec<Arc<CronId>> {
        let ids = self.records.values().filter_map(|record| record.id.as_ref());
        let ids: Vec<_> = ids.filter(|id| lost.contains(id.bucket)).cloned().collect();
        for id in &ids {
            self.cron_left(&id.uid);
        }
        ids
    }

    pub(crate) fn drop_children(&mut self, lost: Buckets, now: Timestamp) {
        let children = self.owners.iter().filter(|(_, (_, bucket))| lost.contains(*bucket));
        for uid in Vec::from_iter(children.map(|(uid, _)| uid.clone())) {
            self.child_left(&uid, now);
        }
        self.owners.shrink_to_fit();
    }

    /// Queues the parked CronWorkflows again, since more buckets may be ready.
    pub(crate) fn unpark(&mut self) {
        self.queue.extend(std::mem::take(&mut self.parked));
    }

    /// Queues those whose timer is due.
    pub(crate) fn enqueue_due(&mut self, now: Timestamp) {
        while let Some((_, uid)) = self.timers.first().filter(|(requeue_at, _)| *requeue_at <= now).cloned() {
            self.set_timer(&uid, None);
            self.enqueue(&uid, now);
        }
    }

    /// How many wait for a reconcile.
    pub(crate) fn depth(&self) -> usize {
        self.queue.len() + self.parked.len()
    }

    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(requeue_at, _)| *requeue_at)
    }

    /// Starts the next reconcile whose bucket this replica holds. That CronWorkflow gets no other until
    /// [`WorkQueue::end`].
    pub(crate) fn begin<T>(&mut self, guard: impl Fn(u32) -> Option<T>) -> Option<(Job, T)> {
        loop {
            let (uid, queued_at) = self.queue.pop_front()?;
            let Some(record) = self.records.get_mut(&uid) else { continue };
            let Some(id) = record.id.clone() else {
                record.stage = Stage::Idle;
                self.tidy(&uid);
                continue;
            };
            let Some(guard) = guard(id.bucket) else {
                self.parked.push((uid, queued_at));
                continue;
            };
            record.stage = Stage::Running { children_changed: false };
            record.news = None;
            let (copy, is_retry) = (record.take_copy(&mut self.copied_bytes), !record.backoff.is_fresh());
            record.queued_at = queued_at;
            let (children, state) = (record.children.clone(), record.state.clone());
            return Some((Job { id, copy, children, state, queued_at, is_retry }, guard));
        }
    }

    pub(crate) fn end(&mut self, uid: &Uid, ending: Ending, now: Timestamp) {
        let Some(record) = self.records.get_mut(uid) else { return };
        let stage = std::mem::take(&mut record.stage);
        let requeue_at = match ending {
            Ending::Done { version, state, requeue_at } if record.id.is_some() => {
                if record.news.take_if(|news| !is_newer(news, &version)).is_some() {
                    record.take_copy(&mut self.copied_bytes);
                }
                record.version = version;
                record.state = *state;
                record.backoff.reset();
                requeue_at
            }
            Ending::Failed if record.id.is_some() => {
                record.state.note_failure(record.queued_at);
                // Its write may have been made.
                record.take_copy(&mut self.copied_bytes);
                now.checked_add(record.backoff.next_delay()).ok()
            }
            _ => None,
        };
        let has_news = record.news.is_some();
        self.set_timer(uid, requeue_at);
        if has_news {
            self.enqueue(uid, now);
        } else if stage == (Stage::Running { children_changed: true }) {
            self.children_changed(uid, now);
        }
        self.tidy(uid);
    }

    fn children_changed(&mut self, uid: &Uid, now: Timestamp) {
        let Some(record) = self.records.get_mut(uid) else { return };
        match &mut record.stage {
            Stage::Running { children_changed } => *children_changed = true,
            Stage::Idle if record.id.is_some() && !record.state.agrees_with(&record.children) => self.enqueue(uid, now),
            Stage::Idle | Stage::Queued => {}
        }
    }

    fn enqueue(&mut self, uid: &Uid, now: Timestamp) {
        if let Some(record) = self.records.get_mut(uid).filter(|record| record.stage == Stage::Idle) {
            record.stage = Stage::Queued;
            self.queue.push_back((uid.clone(), now));
        }
    }

    fn set_timer(&mut self, uid: &Uid, requeue_at: Option<Timestamp>) {
        let Some(record) = self.records.get_mut(uid) else { return };
        if let Some(old) = std::mem::replace(&mut record.requeue_at, requeue_at) {
            self.timers.remove(&(old, uid.clone()));
        }
        self.timers.extend(requeue_at.map(|requeue_at| (requeue_at, uid.clone())));
    }

    /// Drops what no reconcile will need.
    fn tidy(&mut self, uid: &Uid) {
        let Some(record) = self.records.get_mut(uid).filter(|record| record.stage == Stage::Idle) else { return };
        record.children.retain(|child| !child.is_gone || record.state.lists(&child.uid));
        if record.id.is_none() && record.children.is_empty() {
            self.records.remove(uid);
        }
    }

    fn intern(&self, uid: &str) -> Uid {
        self.records.get_key_value(uid).map_or_else(|| uid.into(), |(known, _)| known.clone())
    }
}

impl Record {
    fn take_copy(&mut self, copied_bytes: &mut usize) -> Option<Bytes> {
        let copy = self.copy.take()?;
        *copied_bytes -= copy.len();
        Some(copy)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn apply(queue: &mut WorkQueue, uid: &str, version: &str, padding: usize) {
        let json = json!({"metadata": {"uid": uid, "resourceVersion": version}, "spec": "x".repeat(padding)});
        queue.cron_applied(&Object::parse(json.to_string().into()).unwrap(), NOW);
    }

    fn begin(queue: &mut WorkQueue) -> Option<Job> {
        queue.begin(Some).map(|(job, _)| job)
    }

    fn child(state: State) -> Child {
        let (uid, name, version) = ("child".into(), "child".into(), "1".into());
        Child {
            uid,
            name,
            version,
            state,
            ended: NOW,
            backfill: None,
            is_in_history: true,
            awaits_archive: false,
            is_gone: false,
        }
    }

    fn done(queue: &mut WorkQueue, version: &str, requeue_at: Option<Timestamp>) {
        queue.end(&"a".into(), Ending::Done { version: version.into(), state: Box::default(), requeue_at }, NOW);
    }

    #[test]
    fn the_echo_of_a_write_causes_no_reconcile_whenever_it_comes() {
        let mut queue = WorkQueue::default();
        apply(&mut queue, "a", "1", 0);
        assert!(begin(&mut queue).unwrap().copy.is_some());
        apply(&mut queue, "a", "2", 0);
        assert!(begin(&mut queue).is_none());
        done(&mut queue, "2", None);
        apply(&mut queue, "a", "2", 0);
        assert!(begin(&mut queue).is_none() && queue.copied_bytes == 0);
    }

    #[test]
    fn a_change_during_a_reconcile_causes_another_and_a_stale_copy_is_not_used() {
        let mut queue = WorkQueue::default();
        apply(&mut queue, "a", "1", 0);
        begin(&mut queue);
        apply(&mut queue, "a", "3", 0);
        done(&mut queue, "2", None);
        assert!(begin(&mut queue).unwrap().copy.is_some());
        done(&mut queue, "10", None);
        apply(&mut queue, "a", "9", 0);
        assert!(begin(&mut queue).unwrap().copy.is_none());
    }

    #[test]
    fn copies_are_kept_only_up_to_a_size() {
        let mut queue = WorkQueue::default();
        (0..6).for_each(|number| apply(&mut queue, &number.to_string(), "1", 1_000_000));
        let kept: Vec<_> = std::iter::from_fn(|| begin(&mut queue)).map(|job| job.copy.is_some()).collect();
        assert_eq!(kept, [true, true, true, true, false, false]);
    }

    #[test]
    fn a_timer_or_a_failure_brings_the_next_reconcile() {
        let (mut queue, later) = (WorkQueue::default(), Timestamp::from_second(5).unwrap());
        apply(&mut queue, "a", "1", 0);
        begin(&mut queue);
        done(&mut queue, "1", Some(later));
        queue.enqueue_due(NOW);
        assert!(begin(&mut queue).is_none());
        queue.enqueue_due(later);
        assert_eq!(begin(&mut queue).unwrap().queued_at, later);
        queue.end(&"a".into(), Ending::Failed, later);
        queue.enqueue_due(queue.next_timer().unwrap());
        assert!(begin(&mut queue).unwrap().is_retry);
    }

    #[test]
    fn a_child_that_ends_and_is_deleted_at_once_is_still_shown_to_the_reconcile() {
        let mut queue = WorkQueue::default();
        apply(&mut queue, "a", "1", 0);
        queue.child_applied("a", 0, child(State::Active), NOW);
        queue.child_applied("a", 0, child(State::Succeeded), NOW);
        queue.child_left("child", NOW);
        let shown = begin(&mut queue).unwrap().children;
        assert!(matches!(shown[..], [Child { state: State::Succeeded, is_gone: true, .. }]));
        done(&mut queue, "1", None);
        assert!(queue.records["a"].children.is_empty());
    }

    #[test]
    fn nothing_is_left_of_what_is_deleted() {
        let mut queue = WorkQueue::default();
        queue.child_applied("a", 0, child(State::Failed), NOW);
        apply(&mut queue, "a", "1", 0);
        begin(&mut queue);
        queue.cron_left("a");
        done(&mut queue, "1", Some(NOW));
        queue.child_left("child", NOW);
        apply(&mut queue, "b", "2", 0);
        queue.cron_left("b");
        assert!(begin(&mut queue).is_none());
        assert!(
            queue.records.is_empty() && queue.owners.is_empty() && queue.timers.is_empty() && queue.copied_bytes == 0
        );
    }

    #[test]
    fn a_reconcile_waits_until_its_bucket_is_ready_and_is_forgiven_the_wait() {
        let mut queue = WorkQueue::default();
        apply(&mut queue, "a", "1", 0);
        assert!(queue.begin(|_| None::<()>).is_none());
        queue.child_applied("a", 0, child(State::Active), NOW);
        assert!(begin(&mut queue).is_none());
        queue.unpark();
        let job = begin(&mut queue).unwrap();
        assert_eq!((job.queued_at, job.children.len()), (NOW, 1));
    }

    #[test]
    fn nothing_is_left_of_a_bucket_that_went_and_its_return_brings_a_reconcile() {
        let (mut queue, bucket) = (WorkQueue::default(), buckets::of_name("", ""));
        let own = Buckets::from_iter([bucket]);
        apply(&mut queue, "a", "1", 0);
        queue.child_applied("a", bucket, child(State::Failed), NOW);
        begin(&mut queue);
        done(&mut queue, "1", Some(NOW));
        queue.drop_children(!own, NOW);
        assert!(queue.drop_crons(!own).is_empty() && queue.owners.len() == 1);
        queue.drop_children(own, NOW);
        assert_eq!(queue.drop_crons(own).len(), 1);
        assert!(queue.records.is_empty() && queue.owners.is_empty() && queue.timers.is_empty());
        apply(&mut queue, "a", "1", 0);
        assert!(begin(&mut queue).is_some());
    }
}
