//! Brings the API server's news to the workflow's pod backend, and carries out that backend's effects.

use std::sync::Arc;
use std::time::SystemTime;

use argosy_core::keys::label;
use argosy_core::{Phase, WorkflowTaskResult};
use argosy_engine::execution::ExecutionSpec;
use argosy_engine::{Event, NodeId};
use argosy_pods::observed::Pod;
use argosy_pods::{Creation, PodEffect, PodEvent};
use argosy_runtime::Object;
use jiff::Timestamp;
use tracing::Instrument;

use super::{Driver, Stage};
use crate::handle::{Message, RunHandle};
use crate::pods::Retirement;
use crate::side_threads::guard;
use crate::{metrics, stored};

impl Driver {
    pub(super) fn pod_applied(&mut self, object: &Object) {
        self.may_have_results = true;
        match stored::parse::<Pod>(&object.body) {
            Ok(pod) => {
                if pod.has_ended() {
                    self.progress_metrics.step_ended();
                    self.services.pod_creator.note_room(&self.id.namespace);
                } else if pod.is_unschedulable() {
                    self.services.workers.make_room(&self.id.namespace);
                }
                self.tell_pods(PodEvent::Applied(Arc::new(pod)));
            }
            Err(error) => tracing::warn!(pod = object.header.name, error, "skipping a pod that cannot be decoded"),
        }
    }

    pub(super) fn result_applied(&mut self, object: &Object) {
        self.may_have_results = true;
        match stored::parse::<WorkflowTaskResult>(&object.body) {
            Ok(result) => {
                if result.metadata.labels.text(label::REPORT_OUTPUTS_COMPLETED) == Some("true") {
                    self.progress_metrics.step_ended();
                }
                self.tell_pods(PodEvent::ResultApplied(Arc::new(result)));
            }
            Err(error) => {
                tracing::warn!(result = object.header.name, error, "skipping a task result that cannot be decoded")
            }
        }
    }

    /// `outcome` is `None` if the creation was given up.
    pub(super) fn created(&mut self, node: NodeId, outcome: Option<Creation>) {
        self.creations -= 1;
        self.progress_metrics.cannot_create = matches!(outcome, Some(Creation::Failed(_)));
        self.may_have_results |= matches!(outcome, Some(Creation::Exists(_)));
        if let Some(outcome) = outcome {
            self.tell_pods(PodEvent::Created(node, outcome));
        }
    }

    pub(super) fn tell_pods(&mut self, event: PodEvent) {
        let is_running = matches!(self.stage, Stage::Running(_));
        let traced = self.trace.as_ref().filter(|_| is_running).map(|_| (event.clone(), SystemTime::now()));
        self.pods.observe(event);
        if let Some((trace, (event, since))) = self.trace.as_mut().zip(traced) {
            trace.observed(&event, since);
        }
    }

    pub(super) fn advance_pods(&mut self) {
        if !matches!(self.stage, Stage::Running(_)) {
            self.pods.detach();
            self.workers.detach();
        }
        let effects = guard(|| self.pods.advance(Timestamp::now())).unwrap_or_else(|message| {
            self.stage = Stage::Failing(Phase::Error, message);
            Vec::new()
        });
        self.progress_metrics.has_asked |=
            effects.iter().any(|effect| matches!(effect, PodEffect::Read { .. } | PodEffect::ReadResult(_)));
        let mut retirements = Vec::new();
        for effect in effects {
            self.carry_out_for_pods(effect, &mut retirements);
        }
        self.services.pods.retire(&self.id, retirements);
    }

    fn carry_out_for_pods(&mut self, effect: PodEffect, retirements: &mut Vec<Retirement>) {
        let client = &self.services.pods;
        let active = if let Stage::Running(active) = &self.stage { Some(active) } else { None };
        match (effect, active) {
            (PodEffect::Tell(event), _) => {
                if let Event::Found(found) = &event {
                    self.workers.note_task_result(&found.node);
                }
                self.tell(event);
            }
            (PodEffect::Create(spec), _) => self.create_pod(spec),
            (PodEffect::Stop(order), _) => client.stop(&self.id, order),
            (PodEffect::Delete { name, uid, is_forced }, _) => client.delete(&self.id, name, uid, is_forced),
            (PodEffect::Retire(pod), _) => retirements.push(Retirement::of(&pod)),
            (PodEffect::NeedsInit(template), _) => {
                self.services.pod_creator.init_needs.add(&self.id.namespace, template)
            }
            (PodEffect::Replaced(pod), _) => metrics::pod_restarted(&pod),
            (PodEffect::Changed { before, after }, _) => {
                // The pods that were there before the first run have been counted by another process.
                self.pod_counts.change(before.as_deref(), after.as_deref(), self.runs > 0);
                if after.is_none() {
                    self.services.pod_creator.note_room(&self.id.namespace);
                }
            }
            (PodEffect::Cancel { name }, Some(active)) => active.creations.cancel(name),
            (PodEffect::Read { node, name }, Some(active)) => client.read(&active.handle, node, name),
            (PodEffect::ReadResult(node), Some(active)) => client.read_result(&active.handle, node),
            (PodEffect::Lost(pod), Some(_)) if !self.bucket_guard.ending().is_cancelled() => {
                metrics::pod_went_missing(&pod)
            }
            (PodEffect::Cancel { .. } | PodEffect::Read { .. } | PodEffect::ReadResult(_) | PodEffect::Lost(_), _) => {}
        }
    }

    pub(super) fn build_for_worker(&self, run: &RunHandle, spec: ExecutionSpec) {
        let Stage::Running(active) = &self.stage else { return };
        let (services, asker, creations) = (self.services.clone(), run.clone(), active.creations.clone());
        let receive = self.workers.receiver(run);
        run.spawn(async move {
            let built = services.pod_creator.build_for_worker(&asker, &creations, &spec).await;
            receive(spec.node_id(), built);
        });
    }

    fn create_pod(&mut self, mut spec: ExecutionSpec) {
        let Stage::Running(active) = &self.stage else { return };
        self.creations += 1;
        let (services, run, creations) = (self.services.clone(), active.handle.clone(), active.creations.clone());
        let bucket_guard = self.bucket_guard.clone();
        let handoff = self.progress_metrics.take_handoff();
        let create = async move {
            let asked = spec.time();
            let creation = services.pod_creator.create(bucket_guard.ending(), &run, &creations, &mut spec);
            let outcome = bucket_guard.run(creation).await.flatten();
            // A wait for a quota, which moves the spec's time, is no part of a hand-off.
            if let Some(began) =
                handoff.filter(|_| matches!(outcome, Some(Creation::Exists(_))) && spec.time() == asked)
            {
                metrics::HANDOFF_SECONDS.observe(began.elapsed().as_secs_f64());
            }
            run.post(Message::Created(spec.node_id().into(), outcome));
        };
        tokio::spawn(create.in_current_span());
    }
}
