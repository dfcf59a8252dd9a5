//! Holds back grants after a start, until the holders, the waiters and the limits are all known.

use std::collections::HashSet;
use std::time::Duration;

use argosy_engine::ledger::GRACE;

#[derive(Debug, Default)]
pub(super) struct Start {
    has_workflows: bool,
    has_namespaces: bool,
    /// Listed workflows whose holdings are unknown.
    unreported: HashSet<String>,
    /// Listed workflows that would lose their turn if granting began now.
    yet_to_ask: HashSet<String>,
    /// When to stop waiting for those.
    deadline: Option<Duration>,
}

impl Start {
    pub(super) fn expect(&mut self, uid: &str) {
        if !self.has_workflows {
            self.unreported.insert(uid.to_owned());
        }
    }

    pub(super) fn workflows_listed(&mut self) {
        self.has_workflows = true;
    }

    pub(super) fn namespaces_listed(&mut self) {
        self.has_namespaces = true;
    }

    pub(super) fn reported(&mut self, uid: &str, will_ask: bool) {
        let was_expected = self.unreported.remove(uid);
        if !will_ask {
            self.yet_to_ask.remove(uid);
        } else if was_expected {
            self.yet_to_ask.insert(uid.to_owned());
        }
    }

    pub(super) fn is_over(&mut self, now: Duration) -> bool {
        self.has_workflows
            && self.has_namespaces
            && self.unreported.is_empty()
            && (self.yet_to_ask.is_empty() || now >= *self.deadline.get_or_insert(now + GRACE))
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }
}
