//! Finds out what a workflow without a run is now, and restores, fails or ends it.

use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{Phase, Workflow, WorkflowStatus};
use argosy_engine::{Run, Stored};
use argosy_runtime::{ApiError, ApiRequest, Object, Resource};
use jiff::Timestamp;
use tokio::time::Instant;

use super::archiving::Labels;
use super::versions::News;
use super::write::{DATABASE_WAIT, Offloads};
use super::{Active, Driver, RETRY_DELAY, Stage};
use crate::handle::{Ending, RunHandle};
use crate::metrics::Progress;
use crate::patch::{self, Shape};
use crate::side_threads::{Work, guard};
use crate::stored;
use crate::trace::Trace;

/// A larger workflow is decoded off the threads that serve the others.
const LARGE_BYTES: usize = 128 << 10;
/// With more nodes than this, so is its run restored. Offloaded nodes are judged by the workflow's progress.
const MANY_NODES: usize = 2_000;

/// Whether loading the nodes may take much memory.
fn has_many_packed_nodes(status: &WorkflowStatus) -> bool {
    let steps = status.progress.split_once('/').and_then(|(_, total)| total.parse::<usize>().ok());
    status.compressed_nodes.len() > LARGE_BYTES
        || !status.offload_node_status_version.is_empty() && steps.is_some_and(|steps| steps > MANY_NODES)
}

impl Driver {
    /// Requests in flight are awaited first, so that the next run knows of their pods and their version.
    pub(super) fn needs_sync(&self) -> bool {
        !self.stopping
            && self.is_quiet()
            && match self.stage {
                Stage::Running(_) => false,
                Stage::Failing(..) => true,
                Stage::Unseen(due) | Stage::Stale(due) => self.versions.has_news() || due <= Instant::now(),
                Stage::Ended(_) => self.versions.has_news(),
            }
    }

    pub(super) async fn sync(&mut self) {
        if let Stage::Failing(phase, message) = &self.stage {
            return self.fail(*phase, message.clone()).await;
        }
        match self.versions.take_news() {
            Some(News::Changed(object)) if self.leave_if_elsewhere(&object) => {}
            Some(News::Changed(object)) => self.restore(object).await,
            news => {
                let likely_over = news.is_some() || matches!(self.stage, Stage::Unseen(_));
                if let Err(error) = self.look_up(likely_over).await {
                    tracing::error!(%error, "cannot read the workflow; trying again shortly");
                    self.locks.mark_unreadable();
                    self.stage = Stage::Stale(Instant::now() + RETRY_DELAY);
                }
            }
        }
    }

    /// Absence from the watch proves nothing, so this reads the workflow: only its metadata, if that may be enough.
    async fn look_up(&mut self, likely_over: bool) -> Result<(), ApiError> {
        if likely_over && self.read_unfinished(self.get().metadata_only()).await?.is_none() {
            return Ok(());
        }
        if let Some(object) = self.read_unfinished(self.get()).await? {
            self.restore(object).await;
        }
        Ok(())
    }

    /// Returns the workflow if it is ours to run, and ends it here otherwise.
    async fn read_unfinished(&mut self, request: ApiRequest) -> Result<Option<Object>, ApiError> {
        let object = stored::read(&self.services.client, &request).await?;
        let Some(object) = object.filter(|object| object.header.uid == self.id.uid) else {
            self.end(Ending::Deleted);
            return Ok(None);
        };
        let labels = stored::labels(&object.body);
        let ours = labels.text(label::INSTANCE_ID) == self.services.settings.current().config.instance_id.get();
        if ours && labels.text(label::COMPLETED) != Some("true") {
            return Ok(Some(object).filter(|object| !self.leave_if_elsewhere(object)));
        }
        self.versions.read(&object.header.resource_version);
        self.end(if ours { Ending::Finished } else { Ending::Untouched });
        Ok(None)
    }

    async fn restore(&mut self, object: Object) {
        self.versions.read(&object.header.resource_version);
        self.elsewhere = None;
        self.services.sweeps.wait_for(&self.id).await;
        let Object { header, body: json } = object;
        self.labels = Labels::default();
        self.labels.extend(stored::labels(&json).iter());
        let is_large = json.len() > LARGE_BYTES;
        let decoded = if is_large {
            let decoding = tokio::task::spawn_blocking(move || stored::decode(&json)).await;
            decoding.unwrap_or_else(|error| Err(error.to_string()))
        } else {
            stored::decode(&json)
        };
        let (mut workflow, mut shape) = match decoded {
            Ok(decoded) => decoded,
            Err(problem) => {
                self.locks.mark_unreadable();
                return self.stage = Stage::Failing(Phase::Failed, format!("invalid spec: {problem}"));
            }
        };
        let pool = self.wanted_pool();
        if let Some(request) = self.correction(&header, &workflow, &pool) {
            return self.correct(request).await;
        }
        self.strain.is_large |= workflow.status.as_ref().is_some_and(has_many_packed_nodes);
        if !self.begin_probation(&workflow).await {
            return;
        }
        if self.versions.current() != header.resource_version {
            shape.note_annotations();
        }
        // After a start nothing is admitted until every workflow has said what it holds, and a database may be slow.
        let is_offloaded = |status: &WorkflowStatus| !status.offload_node_status_version.is_empty();
        if self.runs == 0 && workflow.status.as_ref().is_some_and(is_offloaded) {
            self.locks.restore(&workflow, drop);
        }
        let loaded = self.services.nodes.load_apart(&mut workflow).await;
        let has_waited = std::mem::replace(&mut self.awaits_database, loaded.is_err());
        let error = match loaded {
            Ok(nodes) => return self.begin_run(Stored { workflow, nodes, pool }, shape, is_large).await,
            Err(error) => error,
        };
        self.probation.adjourn();
        // What it holds is outside its nodes, and stays held.
        self.tally.restored(&workflow);
        self.locks.restore(&workflow, drop);
        self.locks.mark_unreadable();
        if !error.is_transient() {
            return self.stage = Stage::Failing(Phase::Error, error.to_string());
        }
        if !has_waited {
            tracing::warn!(%error, "waiting for the database");
            self.services.notices.warn(&self.id, DATABASE_WAIT, error.to_string());
        }
        self.stage = Stage::Stale(Instant::now() + RETRY_DELAY);
    }

    async fn begin_run(&mut self, stored: Stored, shape: Shape, is_large: bool) {
        let workflow = &stored.workflow;
        if self.runs == 0 {
            tracing::info!("picked up");
        }
        self.runs += 1;
        self.frees_locks_at = None;
        let handle = RunHandle::new(self.id.clone(), self.runs, self.sender.clone());
        self.tally.restored(workflow);
        let listener = handle.clone();
        self.locks.restore(workflow, move |event| listener.send(event));
        let begun = workflow.status.as_ref().filter(|status| status.phase != Phase::Unset);
        let begun = begun.and_then(|status| Some((status.phase, status.started_at.get()?)));
        let plain_nodes = workflow.status.as_ref().map_or(0, |status| status.nodes.len());
        let is_large =
            is_large || stored.nodes.as_ref().map_or(plain_nodes, |nodes| nodes.ids_and_names().len()) > MANY_NODES;
        let (settings, unless_restored) = (self.services.settings.current(), handle.dropped().clone().drop_guard());
        let restore = move || Run::restore(stored, settings);
        let restored = if is_large {
            self.strain.expect_long_advance();
            self.services.side_threads.seat(Work::Long).await.run(restore).await
        } else {
            guard(restore)
        };
        if let Ok(run) = &restored {
            Box::pin(self.workers.attach(&handle, &run.workflow().clone())).await;
        }
        self.stage = match restored {
            Ok(mut run) => {
                unless_restored.disarm();
                if !self.strain.has_heavy_steps {
                    run.keep_light();
                }
                if let Some(message) = &self.strain.limit {
                    run.wind_down(message);
                }
                self.pods.attach(run.workflow());
                self.trace = Trace::resume(self.trace.take(), &self.id, &run.workflow().attempt, begun);
                Stage::Running(Box::new(Active {
                    run,
                    shape,
                    offloads: Offloads::default(),
                    handle,
                    creations: Arc::default(),
                    share: None,
                    nodes_json: None,
                    told: true,
                }))
            }
            Err(message) => Stage::Failing(Phase::Error, message),
        };
    }

    /// Ends the workflow by the smallest patch that clients understand.
    async fn fail(&mut self, phase: Phase, message: String) {
        let (id, now) = (&self.id, Timestamp::now().into());
        let mut patch = patch::failure(self.versions.current(), phase, &message, now, self.tally.has_started());
        self.probation.clear_in(&mut patch);
        self.labels.extend([(label::PHASE, phase.as_str()), (label::COMPLETED, "true")]);
        if let Some((key, value)) = self.labels.archiving(&self.services.environment.config.borrow()) {
            patch["metadata"]["labels"][key] = value.into();
        }
        let request =
            ApiRequest::merge_patch(Resource::of::<Workflow>(), &id.namespace, &id.name, &patch).metadata_only();
        match self.services.client.send_with_retry(&request).await.and_then(Object::parse) {
            Ok(reply) => {
                tracing::warn!(reason = patch["status"]["message"].as_str(), "failed the workflow");
                self.versions.wrote(reply.header.resource_version);
                self.tally.stored(id, Progress::ended(phase));
                if let Some(trace) = &mut self.trace {
                    trace.explain(&message);
                }
                if self.services.settings.current().config.sends_workflow_events() {
                    self.services.notices.warn(id, "WorkflowFailed", message);
                }
                self.finish(phase);
            }
            Err(error) => self.write_failed(&error.into()),
        }
    }

    fn get(&self) -> ApiRequest {
        ApiRequest::get(Resource::of::<Workflow>(), &self.id.namespace, &self.id.name)
    }
}
