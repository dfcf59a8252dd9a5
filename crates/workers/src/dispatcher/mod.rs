//! Joins one namespace's workflows, pools and workers. [`runs`] has what runs ask for, [`news`] what the cluster and the
//! workers say, and [`steps`] the moves of a step from stage to stage. This file has what follows from all that.

mod news;
mod runs;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use argosy_core::worker::{Name, Order};
use argosy_engine::execution::{ExecutionReport, ExecutionState};
use argosy_engine::time::seconds_after;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::pool::Pool;
use crate::worker::{Link, Worker};
use crate::workflow::{Stage, Workflow};
use crate::{CreationFailure, Effect};

/// For how many seconds a restored workflow waits for a worker that shows as not started. The watch may be behind.
const UNSTARTED_WAIT: i64 = 2;
/// How long a worker of ours may go on starting once its pool has no backlog.
const UNWANTED_SECONDS: i64 = 30;
/// The same, from its creation, for one that another replica may want.
const FOREIGN_START_SECONDS: i64 = 900;

/// Call [`Dispatcher::set_time`] before telling it anything, and [`Dispatcher::advance`] after.
#[derive(Default)]
pub struct Dispatcher {
    now: Timestamp,
    /// By UID, as are the workflows.
    workers: BTreeMap<Name, Worker>,
    workflows: HashMap<Name, Workflow>,
    pools: HashMap<Name, Pool>,
    /// The workflows that await workers' answers.
    recovering: HashSet<Name>,
    /// Why we may not connect to workers, and until when that is believed.
    denial: Option<(String, Timestamp)>,
    started_steps: u64,
    effects: Vec<Effect>,
}

/// For metrics. The backlog is this replica's, and the workers are the whole pool's.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PoolCounts {
    pub backlog: usize,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
}

impl Dispatcher {
    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// Sends waiting steps to idle workers, unless this replica may no longer act.
    pub fn advance(&mut self, may_act: bool) -> Vec<Effect> {
        if may_act {
            self.dispatch();
        }
        std::mem::take(&mut self.effects)
    }

    /// Acts on the time. Call it a few times a second, and after news of a pod.
    pub fn review(&mut self) {
        for uid in Vec::from_iter(self.workers.keys().cloned()) {
            self.review_worker(&uid);
        }
        for uid in Vec::from_iter(self.recovering.iter().cloned()) {
            self.review_recovery(&uid, false);
        }
        for name in Vec::from_iter(self.pools.keys().cloned()) {
            self.review_pool(&name);
        }
    }

    /// Has the idle workers leave, since a pod of the namespace waits for what they take up.
    pub fn make_room(&mut self) {
        for worker in self.workers.values().filter(|worker| worker.is_idle()) {
            if self.pools.get(&worker.pool).is_none_or(|pool| pool.queue.len() == 0) {
                worker.send(Order::Dismiss, &mut self.effects);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty() && self.workflows.is_empty() && self.pools.is_empty() && self.denial().is_none()
    }

    pub fn counts(&self) -> BTreeMap<&str, PoolCounts> {
        let mut counts = BTreeMap::<&str, PoolCounts>::new();
        for (name, pool) in &self.pools {
            counts.entry(name).or_default().backlog = pool.queue.len();
        }
        for worker in self.workers.values().filter(|worker| worker.is_usable()) {
            let counts = counts.entry(&worker.pool).or_default();
            match (worker.is_working(), worker.is_idle()) {
                (false, _) => counts.starting += 1,
                (true, true) => counts.idle += 1,
                (true, false) => counts.busy += 1,
            }
        }
        counts
    }

    fn denial(&self) -> Option<&str> {
        self.denial.as_ref().filter(|(_, until)| self.now < *until).map(|(reason, _)| reason.as_str())
    }

    /// Workers are always tried in the same order, so that those which are not needed stay idle and leave.
    fn dispatch(&mut self) {
        for worker in self.workers.values_mut().filter(|worker| worker.is_idle()) {
            let Some(pool) = self.pools.get_mut(&worker.pool).filter(|pool| pool.queue.len() > 0) else { continue };
            let Some(turn) = worker.take_turn(self.now, &mut self.effects) else { continue };
            let next = pool.queue.pop().and_then(|(uid, node)| self.workflows.get_mut(&uid)?.steps.get_mut(&node));
            let Some(step) = next else { continue };
            let Stage::Queued(job) = std::mem::replace(&mut step.stage, Stage::Sought) else { continue };
            pool.note_dispatch();
            worker.steps.insert(job.step.header.id.clone());
            worker.send(Order::Run { turn, step: job.step.clone() }, &mut self.effects);
            step.stage = Stage::Sent { worker: worker.uid.clone(), job: Some(job), has_begun: false };
        }
    }

    fn review_worker(&mut self, uid: &Name) -> Option<()> {
        let (now, worker) = (self.now, self.workers.get_mut(uid)?);
        let has_closed = worker.mind_link(now, &mut self.effects);
        let pool = self.pools.get_mut(&worker.pool);
        let is_unwanted = match (&pool, worker.is_own) {
            (Some(pool), true) => seconds_after(pool.wanted_at, UNWANTED_SECONDS) <= now,
            (Some(pool), false) if pool.queue.len() > 0 => false,
            _ => worker
                .pod
                .metadata
                .creation_timestamp
                .get()
                .is_some_and(|it| seconds_after(it, FOREIGN_START_SECONDS) <= now),
        };
        let is_unstarted = worker.link == Link::Unopened || worker.is_starting;
        let has_never_worked = has_closed && worker.is_own && !worker.has_been_ready && !worker.is_deleted;
        // Once `main` has failed to start, `wait` would wait for it for ever.
        let failure = match (&worker.disruption, worker.failure()) {
            (None, Some(failure)) if is_unstarted && !worker.is_deleted || has_never_worked => {
                Some(CreationFailure::Refused(failure))
            }
            // A kubelet may turn every pod away.
            (cause, _) if has_never_worked => Some(CreationFailure::Transient(
                cause.clone().unwrap_or_else(|| "a worker has ended as it started".to_owned()),
            )),
            _ => None,
        };
        if failure.is_some() || is_unstarted && is_unwanted || worker.steps.is_empty() && worker.is_spent(now) {
            worker.delete(&mut self.effects);
        }
        if let Some(pool) = pool.filter(|_| failure.is_some()) {
            pool.note_creation(&worker.name, failure, now);
        }
        for id in Vec::from_iter(worker.steps.iter().cloned()) {
            self.presume_begun(&id);
            self.conclude(&id);
        }
        let worker = self.workers.get(uid)?;
        if worker.has_left() && worker.link == Link::Closed && worker.steps.is_empty() && !worker.may_still_run(now) {
            self.workers.remove(uid);
        }
        Some(())
    }

    fn review_recovery(&mut self, uid: &Name, has_answer: bool) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        let before = (workflow.awaited.len(), workflow.silent.len());
        let has_waited = seconds_after(workflow.since, UNSTARTED_WAIT) <= self.now;
        let may_answer = |worker: &Worker| worker.is_alive() && !(has_waited && worker.link == Link::Unopened);
        workflow.silent.extend(workflow.awaited.extract_if(|worker| !self.workers.get(worker).is_some_and(may_answer)));
        workflow.silent.retain(|worker| {
            self.workers.get(worker).is_some_and(|worker| !worker.is_alive() && worker.may_still_run(self.now))
        });
        if !workflow.awaited.is_empty() {
            return None;
        }
        let has_changed = has_answer || before != (0, workflow.silent.len());
        if workflow.silent.is_empty() {
            self.recovering.remove(uid);
            self.effects.extend(workflow.is_abandoned.then(|| Effect::Stopped(uid.clone())));
        } else if !has_changed {
            return None;
        }
        for id in Vec::from_iter(workflow.steps.keys().map(|node| workflow.id(node))) {
            self.enqueue(&id);
        }
        Some(())
    }

    fn review_pool(&mut self, name: &Name) -> Option<()> {
        let denial = self.denial().map(str::to_owned);
        let pool = self.pools.get_mut(name)?;
        let workers = Vec::from_iter(self.workers.values().filter(|worker| worker.pool == *name));
        let has_workers = workers.iter().any(|worker| worker.is_working());
        let refusal = pool.refusal(self.now).map(|reason| format!("a worker cannot start: {reason}"));
        if let Some(reason) = denial.or(refusal).filter(|_| !has_workers) {
            while let Some((uid, node)) = self.pools.get_mut(name)?.queue.pop() {
                self.leave_to_pod(&self.workflows.get(&uid)?.id(&node), Some(&reason));
            }
            return Some(());
        }
        pool.grow(&workers, self.now, &mut self.effects);
        let trouble = pool.trouble(&workers);
        if trouble != pool.message {
            for (uid, node) in pool.queue.iter() {
                self.workflows.get(uid)?.tell(node, pending(&trouble), &mut self.effects);
            }
            pool.message = trouble;
        }
        let lacks_room = pool.is_over_quota() || workers.iter().any(|it| it.is_usable() && it.pod.is_unschedulable());
        if pool.queue.len() > 0 && !has_workers && lacks_room {
            self.make_room();
        } else if workers.is_empty() && !pool.is_creating() && !self.is_needed(name) {
            self.pools.remove(name);
        }
        Some(())
    }

    /// A pool must outlast the jobs that name it, and those of a recovering workflow are in no queue.
    fn is_needed(&self, pool: &str) -> bool {
        !self.recovering.is_empty() || self.pools.get(pool).is_some_and(|pool| pool.queue.len() > 0)
    }
}

fn pending(message: &str) -> ExecutionReport {
    ExecutionReport { message: Some(message.to_owned()), ..ExecutionState::Pending.into() }
}
