//! Moves a step from stage to stage, and keeps the queues and the workers' lists in step with that.

use argosy_core::CommandEnd;
use argosy_core::worker::{Name, Status, StepEnd, StepId};
use argosy_engine::execution::{ExecutionReport, ExecutionState};
use argosy_engine::time::seconds_after;

use super::{Dispatcher, pending};
use crate::worker::{Link, Worker};
use crate::workflow::{Stage, Step};
use crate::{Effect, verdict};

/// How long a pod may take to show why a step was cut short.
const CAUSE_WAIT: i64 = 8;
/// A template whose steps use up this many workers in a row is faster as pods.
const MAX_RESIDUES: u32 = 3;
const UNREACHABLE: &str = "Waiting for the end of a worker that cannot be reached, and that ran the step under a lock";

pub(super) fn running(worker: &Worker, progress: Option<String>) -> ExecutionReport {
    ExecutionReport {
        message: Some(String::new()),
        host: Some(worker.pod.spec.node_name.clone()),
        progress: progress.unwrap_or_default().into(),
        ..ExecutionState::Running { ip: worker.pod.status.pod_ip.clone() }.into()
    }
}

impl Dispatcher {
    pub(super) fn step(&mut self, id: &StepId) -> Option<&mut Step> {
        self.workflows.get_mut(&id.workflow).filter(|it| it.attempt == id.attempt)?.steps.get_mut(&id.node)
    }

    /// Returns the stage before.
    pub(super) fn set_stage(&mut self, id: &StepId, stage: Stage) -> Option<Stage> {
        let step = self.workflows.get_mut(&id.workflow)?.steps.get_mut(&id.node)?;
        let before = std::mem::replace(&mut step.stage, stage);
        if let Stage::Queued(job) = &before {
            self.pools.get_mut(&job.pool)?.queue.remove(&id.workflow, step.order);
        }
        if let Some(worker) = before.worker().and_then(|worker| self.workers.get_mut(worker)) {
            worker.steps.remove(id);
        }
        match &step.stage {
            Stage::Queued(job) => self.pools.get_mut(&job.pool)?.queue.push(&id.workflow, step.order, &id.node),
            Stage::Sent { worker, .. } | Stage::Concluding { worker, .. } => {
                self.workers.get_mut(worker)?.steps.insert(id.clone());
            }
            _ => {}
        }
        Some(before)
    }

    pub(super) fn remove(&mut self, id: &StepId) -> Option<Step> {
        let stage = self.set_stage(id, Stage::Sought)?;
        let workflow = self.workflows.get_mut(&id.workflow)?;
        let step = workflow.steps.remove(&id.node)?;
        if workflow.is_abandoned && workflow.steps.is_empty() {
            self.effects.push(Effect::Stopped(id.workflow.clone()));
        }
        Some(Step { stage, ..step })
    }

    /// Finds a place for a step that is built or sought, once it is certain that no worker has it.
    pub(super) fn enqueue(&mut self, id: &StepId) -> Option<()> {
        let workflow = self.workflows.get(&id.workflow)?;
        let step = workflow
            .steps
            .get(&id.node)
            .filter(|step| !workflow.is_handing_over && !workflow.is_unsure_of(&step.facts))?;
        match &step.stage {
            // The run may have a pod for it, or know that it has run.
            Stage::Sought => return self.leave_to_pod(id, None),
            stage if stage.is_unsent() && step.is_stopped => return self.end(id, Stage::never_begun()),
            Stage::Built(Ok(_)) if workflow.pod_templates.contains(&step.facts.template) => {
                return self.leave_to_pod(id, None);
            }
            Stage::Built(_) => {}
            _ => return None,
        }
        match self.set_stage(id, Stage::Sought)? {
            Stage::Built(Ok(job)) => {
                let pool = job.pool.clone();
                let message = self.pools.get(&pool)?.message.clone();
                self.set_stage(id, Stage::Queued(job));
                let workflow = self.workflows.get(&id.workflow)?;
                if !message.is_empty() || workflow.was_recovering {
                    workflow.tell(&id.node, pending(&message), &mut self.effects);
                }
                let has_worker = self.workers.values().any(|worker| worker.pool == pool && worker.is_working());
                if has_worker { Some(()) } else { self.review_pool(&pool) }
            }
            Stage::Built(Err(reason)) => self.leave_to_pod(id, Some(&reason)),
            _ => None,
        }
    }

    /// Has the run start the step again, and then leaves it to the pod backend. `reason` is for the user.
    pub(super) fn leave_to_pod(&mut self, id: &StepId, reason: Option<&str>) -> Option<()> {
        let workflow = self.workflows.get_mut(&id.workflow)?;
        workflow.as_pods.insert(id.node.clone());
        if let Some(reason) = reason {
            let template = workflow.steps.get(&id.node)?.facts.template.clone();
            workflow.warn(&template, reason, &mut self.effects);
        }
        self.give_back(id)
    }

    fn give_back(&mut self, id: &StepId) -> Option<()> {
        let absent = ExecutionReport { message: Some(String::new()), ..ExecutionReport::default() };
        self.workflows.get(&id.workflow)?.tell(&id.node, absent, &mut self.effects);
        self.remove(id).map(drop)
    }

    /// For a step that its worker has not begun, and never will.
    pub(super) fn take_back(&mut self, id: &StepId) -> Option<()> {
        let step = self.step(id)?;
        if step.is_stopped {
            return self.end(id, Stage::never_begun());
        }
        let is_followed = step.is_followed;
        match self.set_stage(id, Stage::Sought)? {
            Stage::Sent { job: Some(job), .. } if is_followed => {
                self.set_stage(id, Stage::Built(Ok(job)));
                self.enqueue(id)
            }
            _ => self.give_back(id),
        }
    }

    pub(super) fn note_end(&mut self, worker: &Name, id: &StepId, end: Box<StepEnd>) -> Option<()> {
        let workflow = self.workflows.get_mut(&id.workflow)?;
        let template = workflow.steps.get(&id.node)?.facts.template.clone();
        let residues = workflow.residues.entry(template.clone()).or_default();
        *residues = if end.residue.is_some() { *residues + 1 } else { 0 };
        let residue = end.residue.as_ref().filter(|_| *residues >= MAX_RESIDUES);
        if let Some(reason) = end.needs_pod.clone().or(residue.map(|it| format!("each uses up a worker: {it}"))) {
            self.leave_template_to_pods(&id.workflow, template, &reason);
        }
        if end.command == CommandEnd::NotBegun {
            return self.take_back(id);
        }
        self.set_stage(id, Stage::Concluding { worker: worker.clone(), end, since: self.now });
        self.conclude(id)
    }

    fn leave_template_to_pods(&mut self, uid: &str, template: Name, reason: &str) -> Option<()> {
        let workflow = self.workflows.get_mut(uid)?;
        workflow.warn(&template, reason, &mut self.effects);
        let is_waiting = |step: &&Step| step.facts.template == template && matches!(step.stage, Stage::Queued(_));
        let mut waiting =
            Vec::from_iter(workflow.steps.values().filter(is_waiting).map(|it| (it.order, &it.facts.node)));
        waiting.sort_unstable();
        let waiting = Vec::from_iter(waiting.into_iter().map(|(_, node)| workflow.id(node)));
        workflow.pod_templates.insert(template);
        waiting.iter().try_for_each(|id| self.leave_to_pod(id, None))
    }

    /// A step whose worker has fallen silent may have begun. The stored status must say so, or a later controller would
    /// run it again.
    pub(super) fn presume_begun(&mut self, id: &StepId) -> Option<()> {
        let workflow = self.workflows.get_mut(&id.workflow)?;
        let Stage::Sent { worker, has_begun: has_begun @ false, .. } = &mut workflow.steps.get_mut(&id.node)?.stage
        else {
            return None;
        };
        let worker = self.workers.get_mut(worker)?;
        if worker.ping_if_stale(self.now, &mut self.effects) && worker.is_silent(self.now) {
            *has_begun = true;
            workflow.tell(&id.node, running(worker, None), &mut self.effects);
        }
        Some(())
    }

    /// Gives a step of a worker its verdict, if enough is known.
    pub(super) fn conclude(&mut self, id: &StepId) -> Option<()> {
        let workflow = self.workflows.get(&id.workflow)?;
        let step = workflow.steps.get(&id.node)?;
        let worker = self.workers.get(step.stage.worker()?)?;
        // A step that was only found may be under a lock too.
        let is_guarded = step.facts.is_under_lock || !step.is_followed && !workflow.is_abandoned;
        let report = match &step.stage {
            // The worker has given up on a command that outlasts its grace period.
            Stage::Concluding { end, .. }
                if is_guarded
                    && end.exit_code.is_none()
                    && end.input_error.is_none()
                    && worker.may_still_run(self.now) =>
            {
                return None;
            }
            Stage::Concluding { end, since, .. } => {
                let may_wait = self.now < seconds_after(*since, CAUSE_WAIT);
                (!may_wait || !verdict::awaits_pod(end, worker)).then(|| verdict::of_end(end, worker))?
            }
            Stage::Sent { .. } if worker.link != Link::Closed => return None,
            Stage::Sent { .. } if is_guarded && worker.may_still_run(self.now) => {
                let waiting = ExecutionReport { wait: Some(UNREACHABLE.to_owned()), ..ExecutionState::Pending.into() };
                workflow.tell(&id.node, waiting, &mut self.effects);
                return None;
            }
            Stage::Sent { .. } => verdict::of_loss(worker),
            _ => return None,
        };
        self.end(id, Stage::Ended { worker: Some(worker.uid.clone()), report: Box::new(report) })
    }

    pub(super) fn end(&mut self, id: &StepId, stage: Stage) -> Option<()> {
        let workflow = self.workflows.get(&id.workflow)?;
        if let Stage::Ended { worker, report } = &stage {
            workflow.tell(&id.node, (**report).clone(), &mut self.effects);
            match worker.as_ref().and_then(|worker| self.workers.get_mut(worker)) {
                Some(worker) if worker.status == Status::Leaving => {
                    self.effects.push(Effect::Flush(id.workflow.clone()))
                }
                Some(worker) => drop(worker.holds.insert(id.workflow.clone())),
                None => {}
            }
        }
        let is_abandoned = workflow.is_abandoned;
        self.set_stage(id, stage);
        if is_abandoned { self.release(&id.workflow, &id.node) } else { Some(()) }
    }
}
