//! What workflows' runs ask of the dispatcher.

use argosy_core::worker::{Name, Order};
use argosy_engine::execution::ExecutionState;
use argosy_pods::build::Pooled;

use super::{Dispatcher, pending};
use crate::pool::Pool;
use crate::worker::Link;
use crate::workflow::{Job, Share, Stage, Step, StepFacts, Workflow};

const RECOVERING: &str = "Waiting for every worker of the namespace to say whether it has this step";

impl Dispatcher {
    /// Begins to serve a run, and tells it of the steps that are left of its attempt. If another replica or process
    /// `may_have_sent` some, the workers are asked too.
    pub fn attach(&mut self, uid: &Name, attempt: &str, may_have_sent: bool) {
        self.detach(uid);
        if self.workflows.get(uid).is_some_and(|known| known.attempt != attempt || known.is_abandoned) {
            self.release_all(uid);
        }
        if let Some(workflow) = self.workflows.get(uid) {
            return workflow.steps.values().for_each(|step| workflow.announce(step, &mut self.effects));
        }
        let mut workflow = Workflow::new(uid.clone(), attempt.into(), self.now);
        for worker in self
            .workers
            .values_mut()
            .filter(|worker| may_have_sent && (worker.is_alive() || worker.may_still_run(self.now)))
        {
            workflow.awaited.insert(worker.uid.clone());
            worker.ask(vec![uid.clone()], &mut self.effects);
            workflow.was_recovering = true;
            self.recovering.insert(uid.clone());
        }
        self.workflows.insert(uid.clone(), workflow);
    }

    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    /// Whether a worker that has started has yet to say what it has of the workflow.
    pub fn awaits_answers(&self, uid: &str) -> bool {
        let awaited = self.workflows.get(uid).into_iter().flat_map(|workflow| &workflow.awaited);
        awaited
            .filter_map(|worker| self.workers.get(worker))
            .any(|worker| worker.is_alive() && worker.link != Link::Unopened)
    }

    /// Tells that the run is gone. The next one starts again what has not been sent.
    pub fn detach(&mut self, uid: &str) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        let mut unsent = Vec::new();
        for (node, step) in &mut workflow.steps {
            step.is_followed = false;
            unsent.extend(step.stage.is_unsent().then(|| node.clone()));
        }
        for id in Vec::from_iter(unsent.iter().map(|node| workflow.id(node))) {
            self.remove(&id);
        }
        Some(())
    }

    /// Leaves the workflow's steps on their workers, for another replica.
    pub fn forget(&mut self, uid: &str) {
        self.detach(uid);
        self.workflows.remove(uid);
        self.recovering.remove(uid);
        for worker in self.workers.values_mut() {
            worker.steps.retain(|id| id.workflow != uid);
            worker.holds.remove(uid);
        }
    }

    /// Has every worker stop and forget the workflow's steps.
    pub fn release_all(&mut self, uid: &Name) {
        self.forget(uid);
        for worker in self.workers.values() {
            worker.send(Order::ReleaseAll(uid.clone()), &mut self.effects);
        }
    }

    /// For a workflow that is finished or gone: stops its steps, and releases each once it has ended.
    pub fn abandon(&mut self, uid: &str) -> Option<()> {
        self.detach(uid);
        let workflow = self.workflows.get_mut(uid)?;
        workflow.is_abandoned = true;
        for node in Vec::from_iter(workflow.steps.keys().cloned()) {
            match self.workflows.get(uid)?.steps.get(&node)?.stage {
                Stage::Sent { .. } => self.stop(uid, &node),
                _ => self.release(uid, &node),
            };
        }
        Some(())
    }

    /// Sends no more steps of a workflow that is going to another replica.
    pub fn hand_over(&mut self, uid: &str) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        workflow.is_handing_over = true;
        let queued = workflow.steps.iter().filter(|(_, step)| matches!(step.stage, Stage::Queued(_)));
        for id in Vec::from_iter(queued.map(|(node, _)| workflow.id(node))) {
            self.set_stage(&id, Stage::Building);
        }
        Some(())
    }

    /// Whether any step of the workflow has not been released, or a worker has yet to say.
    pub fn has_steps(&self, uid: &str) -> bool {
        self.workflows.get(uid).is_some_and(|workflow| !workflow.steps.is_empty() || !workflow.awaited.is_empty())
    }

    pub fn has_step(&self, uid: &str, node: &str) -> bool {
        self.workflows.get(uid).is_some_and(|workflow| workflow.steps.contains_key(node))
    }

    /// Takes on a step that it does not have. Returns false if that is for a pod. Otherwise, if the step `is_to_start`,
    /// the shell builds it and calls [`Dispatcher::note_built`].
    pub fn admit(&mut self, uid: &str, facts: StepFacts, is_to_start: bool) -> bool {
        let denial = self.denial().map(str::to_owned);
        let Some(workflow) = self.workflows.get_mut(uid) else { return false };
        if workflow.as_pods.contains(&facts.node) {
            return false;
        }
        let is_unsure = workflow.is_unsure_of(&facts);
        if !is_unsure {
            if !is_to_start || workflow.pod_templates.contains(&facts.template) {
                return false;
            }
            if let Some(denial) = denial {
                workflow.warn(&facts.template, &denial, &mut self.effects);
                return false;
            }
        }
        self.started_steps += 1;
        let stage = if is_to_start { Stage::Building } else { Stage::Sought };
        let node = facts.node.clone();
        let step =
            Step { facts, created: self.now, order: self.started_steps, stage, is_followed: true, is_stopped: false };
        workflow.steps.insert(node.clone(), step);
        // As a pod that exists, it is stopped and waited for from now on, so a lock is never freed ahead of it.
        let message = if is_unsure { RECOVERING } else { "" };
        workflow.tell(&node, pending(message), &mut self.effects);
        true
    }

    /// An error says why the step needs a pod.
    pub fn note_built(&mut self, uid: &str, node: &str, built: Result<(Pooled, Share), String>) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        let step = workflow.steps.get_mut(node).filter(|step| matches!(step.stage, Stage::Building))?;
        step.stage = Stage::Built(built.map(|(Pooled { pool: spec, step, .. }, share)| {
            let name = spec.name.clone();
            match self.pools.get_mut(&name) {
                Some(pool) => pool.spec = spec,
                None => drop(self.pools.insert(name.clone(), Pool::new(spec, self.now))),
            }
            Job { pool: name, step, _share: share }
        }));
        let id = workflow.id(&node.into());
        self.enqueue(&id)
    }

    /// Reports on a step that it has, from now on.
    pub fn follow(&mut self, uid: &str, facts: StepFacts) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        let (node, step) = (facts.node.clone(), workflow.steps.get_mut(&facts.node)?);
        step.facts = facts;
        step.is_followed = true;
        let report = match &step.stage {
            Stage::Ended { report, .. } => (**report).clone(),
            Stage::Sent { worker, has_begun: true, .. } => super::steps::running(self.workers.get(worker)?, None),
            _ => ExecutionState::Pending.into(),
        };
        workflow.tell(&node, report, &mut self.effects);
        Some(())
    }

    pub fn stop(&mut self, uid: &str, node: &str) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        let id = workflow.id(&node.into());
        let is_unsure = workflow.is_unsure_of(&workflow.steps.get(node)?.facts);
        let step = workflow.steps.get_mut(node)?;
        step.is_stopped = true;
        match &step.stage {
            Stage::Sent { worker, .. } => self.workers.get(worker)?.send(Order::Stop(id), &mut self.effects),
            // A worker that has yet to answer may have it.
            stage if stage.is_unsent() && !is_unsure => self.end(&id, Stage::never_begun())?,
            _ => {}
        }
        Some(())
    }

    pub fn release(&mut self, uid: &str, node: &str) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        workflow.as_pods.remove(node);
        let id = workflow.id(&node.into());
        let step = self.remove(&id)?;
        self.workers.get(step.stage.worker()?)?.send(Order::Release(id), &mut self.effects);
        Some(())
    }

    /// Tells that the step has a task result, as a worker writes when it leaves unheard. The pod backend then judges it.
    pub fn note_task_result(&mut self, uid: &str, node: &str) -> Option<()> {
        let workflow = self.workflows.get(uid)?;
        let stage = &workflow.steps.get(node)?.stage;
        (stage.is_unsent() || matches!(stage, Stage::Sent { .. })).then_some(())?;
        self.leave_to_pod(&workflow.id(&node.into()), None)
    }
}
