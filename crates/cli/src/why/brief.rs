//! The first cause of each of many workflows, for a list.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use argosy_core::Phase;
use argosy_repair::Tree;

use super::limits::LockUsers;
use super::report::Cause;
use super::subject::Subject;
use super::{Arguments, Inquiry};
use crate::cluster::Cluster;

pub(crate) struct Brief {
    arguments: Arguments,
    /// By `instanceID`. Counting them takes a list of all unfinished workflows, so the workflows share one count.
    lock_users: RefCell<HashMap<Option<String>, Rc<LockUsers>>>,
}

impl Brief {
    pub(crate) fn new(asking: &Arguments) -> Self {
        Self {
            arguments: Arguments { max_causes: 1, store: asking.store.clone(), ..Arguments::default() },
            lock_users: RefCell::default(),
        }
    }

    /// A workflow that has succeeded has no cause, and so its nodes are not read.
    pub(crate) async fn ask(&self, cluster: &Cluster, name: &str) -> anyhow::Result<(Subject, Vec<Cause>)> {
        let workflow = cluster.workflow(name).await?;
        if workflow.status.as_ref().is_some_and(|status| status.phase == Phase::Succeeded) {
            return Ok((Subject::new(workflow), Vec::new()));
        }
        let mut inquiry = Inquiry::new(cluster, &self.arguments);
        let subject = inquiry.subject(workflow).await;
        let instance = subject.instance().map(String::from);
        inquiry.lock_users = self.lock_users.borrow().get(&instance).cloned();
        inquiry.holders_followed = super::limits::FOLLOWED_IN_ALL;
        let causes = inquiry.causes(&subject, &Tree::new(&subject.status.nodes)).await;
        self.lock_users.borrow_mut().extend(inquiry.lock_users.map(|users| (instance, users)));
        Ok((subject, causes))
    }
}
