//! Holds back the adoption of buckets until their holders and waiters, the limits and the ledgers are all known.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use argosy_ledger::{GRACE, Replica};
use tokio::sync::Notify;

/// Each workflow's bucket, by UID.
pub(super) type Workflows = HashMap<String, u32>;

#[derive(Debug, Default)]
pub(super) struct Start {
    /// Whether other replicas may label workflows, so that a list of our buckets may miss some of them.
    is_shared: bool,
    has_namespaces: bool,
    has_ledgers: bool,
    /// The epochs of the buckets that are listed and not adopted. They are adopted together, so that their waiters
    /// keep their order.
    listed: BTreeMap<u32, u64>,
    /// Listed workflows whose holdings are unknown.
    unreported: Workflows,
    /// Listed workflows that would lose their turn if granting began now.
    yet_to_ask: Workflows,
    /// When to stop waiting for those.
    deadline: Option<Duration>,
    /// The workflows that the last scan found in our pool and that have not reported since.
    missing: Option<Workflows>,
    /// Is notified when only a scan can let the listed buckets be adopted.
    pub(super) wants_scan: Arc<Notify>,
}

impl Start {
    pub(super) fn new(is_shared: bool) -> Self {
        Self { is_shared, ..Self::default() }
    }

    pub(super) fn expect(&mut self, uid: &str, bucket: u32) {
        if !self.listed.contains_key(&bucket) {
            self.unreported.insert(uid.to_owned(), bucket);
        }
    }

    pub(super) fn workflows_listed(&mut self, bucket: u32, epoch: u64) {
        self.listed.insert(bucket, epoch);
    }

    pub(super) fn namespaces_listed(&mut self) {
        self.has_namespaces = true;
    }

    pub(super) fn ledgers_listed(&mut self) {
        self.has_ledgers = true;
    }

    pub(super) fn scanned(&mut self, missing: Workflows) {
        self.missing = Some(missing);
    }

    pub(super) fn reported(&mut self, uid: &str, will_ask: bool) {
        let absent = self.missing.as_mut().and_then(|missing| missing.remove(uid));
        let expected = self.unreported.remove(uid).or(absent);
        if !will_ask {
            self.yet_to_ask.remove(uid);
        } else if let Some(bucket) = expected {
            self.yet_to_ask.insert(uid.to_owned(), bucket);
        }
    }

    pub(super) fn abandon(&mut self, bucket: u32) {
        self.listed.remove(&bucket);
        for workflows in [&mut self.unreported, &mut self.yet_to_ask] {
            workflows.retain(|_, own| *own != bucket);
        }
    }

    /// The buckets to adopt now, with their epochs.
    pub(super) fn take_ready(&mut self, now: Duration, replica: &Replica) -> Option<BTreeMap<u32, u64>> {
        let deadline = self.deadline.take();
        if self.listed.is_empty() || !self.has_namespaces || !self.has_ledgers || self.awaits(&self.unreported) {
            return None;
        }
        if self.needs_scan(replica) {
            self.wants_scan.notify_one();
            return None;
        }
        let deadline = deadline.unwrap_or(now + GRACE);
        if self.awaits(&self.yet_to_ask) && now < deadline {
            self.deadline = Some(deadline);
            return None;
        }
        self.missing = None;
        self.yet_to_ask.retain(|_, bucket| !self.listed.contains_key(bucket));
        Some(mem::take(&mut self.listed))
    }

    /// Only a bucket's first owner after a takeover can meet workflows that hold locks and have no labels.
    pub(super) fn needs_scan(&self, replica: &Replica) -> bool {
        self.is_shared
            && self.listed.keys().any(|bucket| !replica.was_reported(*bucket))
            && self.missing.as_ref().is_none_or(|missing| self.awaits(missing))
    }

    pub(super) fn is_listed(&self, bucket: u32) -> bool {
        self.listed.contains_key(&bucket)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    fn awaits(&self, workflows: &Workflows) -> bool {
        workflows.values().any(|bucket| self.is_listed(*bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    fn shared() -> (Start, Replica) {
        let mut start = Start::new(true);
        start.namespaces_listed();
        start.ledgers_listed();
        start.workflows_listed(1, 7);
        (start, Replica::new("default", 4))
    }

    #[test]
    fn a_first_owner_waits_for_a_holder_that_is_not_labelled_yet() {
        let (mut start, replica) = shared();
        assert_eq!(start.take_ready(NOW, &replica), None);
        start.scanned([("unlabelled".into(), 1), ("elsewhere".into(), 2)].into());
        assert_eq!(start.take_ready(NOW, &replica), None);
        start.reported("unlabelled", false);
        assert_eq!(start.take_ready(NOW, &replica), Some([(1, 7)].into()));
    }

    #[test]
    fn a_bucket_that_goes_or_is_not_listed_holds_up_no_other() {
        let (mut start, replica) = shared();
        start.scanned(Workflows::new());
        start.expect("gone", 2);
        start.workflows_listed(2, 7);
        start.expect("later", 3);
        assert_eq!(start.take_ready(NOW, &replica), None);
        start.abandon(2);
        assert_eq!(start.take_ready(NOW, &replica), Some([(1, 7)].into()));
    }
}
