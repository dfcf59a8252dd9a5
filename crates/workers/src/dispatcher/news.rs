//! What the cluster and the workers say.

use std::sync::Arc;

use argosy_core::worker::{Name, News, Order, Status, StepEnd, StepHeader, StepId};
use argosy_engine::time::seconds_after;
use argosy_pods::observed::Pod;

use super::Dispatcher;
use super::steps::running;
use crate::worker::{Link, Worker};
use crate::workflow::{Stage, Step, StepFacts};
use crate::{CreationFailure, Effect};

/// For how long steps run as pods once a connection has been forbidden.
const DENIAL_SECONDS: i64 = 300;

impl Dispatcher {
    pub fn note_pod(&mut self, pod: Arc<Pod>) {
        let uid = Name::from(&*pod.metadata.uid);
        // After a gap, the watch may show a successor and not the departure.
        let is_replaced = |worker: &&mut Worker| worker.name == *pod.metadata.name && worker.uid != uid;
        for replaced in self.workers.values_mut().filter(is_replaced).filter(|worker| !worker.has_left()) {
            replaced.note_departure(self.now);
        }
        let worker = self.workers.entry(uid).or_insert_with(|| Worker::new(pod.clone(), false));
        worker.is_own |= self.pools.get_mut(&worker.pool).is_some_and(|pool| pool.note_pod(&pod.metadata.name));
        worker.update(pod, self.now);
        self.review();
    }

    pub fn note_departure(&mut self, worker: &str) {
        if let Some(worker) = self.workers.get_mut(worker) {
            worker.note_departure(self.now);
        }
        self.review();
    }

    pub fn note_creation(&mut self, pool: &str, name: &str, failure: Option<CreationFailure>) {
        if let Some(pool) = self.pools.get_mut(pool) {
            pool.note_creation(name, failure, self.now);
        }
    }

    pub fn note_connection(&mut self, worker: &str) -> Option<()> {
        let worker = self.workers.get_mut(worker).filter(|worker| worker.is_alive())?;
        worker.link = Link::Up;
        worker.ask(self.workflows.keys().cloned().collect(), &mut self.effects);
        Some(())
    }

    /// Tells that a connection has ended, or could not be opened for this reason.
    pub fn note_disconnection(&mut self, uid: &Name, reason: Option<String>) -> Option<()> {
        let worker = self.workers.get_mut(uid).filter(|worker| worker.is_alive())?;
        worker.link = Link::Down(reason);
        worker.questions.clear();
        worker.confirmed.clear();
        if worker.status != Status::Leaving {
            worker.status = Status::Busy;
        }
        self.review_worker(uid)
    }

    /// Tells that this replica is forbidden to connect to the worker.
    pub fn note_denial(&mut self, worker: &str, reason: &str) -> Option<()> {
        let reason = format!("the controller may not connect to workers: {reason}");
        self.denial = Some((reason, seconds_after(self.now, DENIAL_SECONDS)));
        self.workers.get_mut(worker)?.delete(&mut self.effects);
        Some(())
    }

    pub fn hear(&mut self, uid: &Name, news: News) -> Option<()> {
        let worker = self.workers.get_mut(uid).filter(|worker| worker.link == Link::Up)?;
        worker.note_news(self.now);
        match news {
            News::Status(status) => {
                worker.status = status;
                worker.is_starting = status == Status::Starting;
                worker.has_been_ready |= !worker.is_starting;
                if matches!(status, Status::Full | Status::Leaving) {
                    self.effects.extend(worker.holds.drain().map(Effect::Flush));
                }
            }
            News::Held(header, end) => self.note_held(uid, header, end)?,
            News::Answered => self.note_answer(uid)?,
            News::Refused(id) => {
                self.sent_step(uid, &id)?;
                self.take_back(&id)?;
            }
            News::Running { id, progress } => {
                let report = running(worker, progress);
                self.sent_step(uid, &id)?.stage = Stage::Sent { worker: uid.clone(), job: None, has_begun: true };
                self.workflows.get(&id.workflow)?.tell(&id.node, report, &mut self.effects);
            }
            News::Ended(id, end) => {
                self.sent_step(uid, &id)?;
                self.note_end(uid, &id, end)?;
            }
            News::Holding { uid: workflow, name } if !self.workflows.contains_key(&workflow) => {
                self.effects.push(Effect::Check { workflow, name });
            }
            News::Holding { .. } => {}
        }
        Some(())
    }

    /// The step, if we think that this worker runs it. A worker's word on any other counts for nothing.
    fn sent_step(&mut self, worker: &Name, id: &StepId) -> Option<&mut Step> {
        self.step(id).filter(|step| matches!(&step.stage, Stage::Sent { worker: known, .. } if known == worker))
    }

    fn note_held(&mut self, uid: &Name, header: StepHeader, end: Option<Box<StepEnd>>) -> Option<()> {
        let id = header.id;
        let workflow = self.workflows.get_mut(&id.workflow)?;
        if workflow.attempt != id.attempt {
            self.workers.get(uid)?.send(Order::Release(id), &mut self.effects);
            return Some(());
        }
        if !workflow.steps.contains_key(&id.node) {
            let facts = StepFacts { node: id.node.clone(), node_name: header.node_name, ..StepFacts::default() };
            let (created, is_stopped) = (header.created, workflow.is_abandoned);
            let step = Step { facts, created, order: 0, stage: Stage::Sought, is_followed: false, is_stopped };
            workflow.announce(&step, &mut self.effects);
            workflow.steps.insert(id.node.clone(), step);
        }
        if !self.step(&id)?.stage.is_unsent() {
            self.sent_step(uid, &id)?;
        }
        let is_stopped = self.step(&id)?.is_stopped;
        self.set_stage(&id, Stage::Sent { worker: uid.clone(), job: None, has_begun: false });
        let worker = self.workers.get_mut(uid)?;
        worker.confirmed.insert(id.clone());
        match end {
            Some(end) => self.note_end(uid, &id, end)?,
            None if is_stopped => worker.send(Order::Stop(id), &mut self.effects),
            // The worker says so next if its command has begun.
            None => {}
        }
        Some(())
    }

    /// A step that we had sent before the question, and that is not in the answer, has never arrived.
    fn note_answer(&mut self, uid: &Name) -> Option<()> {
        let worker = self.workers.get_mut(uid)?;
        let (workflows, sent) = worker.questions.pop_front()?;
        let confirmed = std::mem::take(&mut worker.confirmed);
        for id in sent.iter().filter(|id| !confirmed.contains(id)) {
            if self.sent_step(uid, id).is_some() {
                self.take_back(id);
            }
        }
        for workflow in workflows {
            if self.workflows.get_mut(&workflow).is_some_and(|workflow| workflow.awaited.remove(uid)) {
                self.review_recovery(&workflow, true);
            }
        }
        Some(())
    }
}
