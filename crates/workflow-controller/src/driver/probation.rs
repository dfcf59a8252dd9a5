//! Sets aside a workflow that keeps ending the process.
//!
//! A process that is killed says nothing of why. So before it does a workflow's demanding work, it counts itself in an
//! annotation, and takes that back if it stops in good order. The next process finds the count, and gives each such
//! workflow a *trial*: it restores them one at a time, and counts itself only for the one whose turn it is. A workflow
//! that comes through is back at one, so only the one that is to blame reaches the limit.

use std::time::Duration;

use argosy_core::{Phase, Workflow};
use argosy_engine::Write;
use argosy_runtime::{ApiRequest, Object, Resource};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::strain::Strain;
use super::{Driver, Stage};
use crate::handle::Mailbox;
use crate::metrics::Progress;
use crate::patch::WriteError;

/// How many processes have begun the workflow's demanding work, and have not been seen to survive it.
const ANNOTATION: &str = "argosy.io/unfinished-starts";
/// The first may have died of anything. The other two were trials.
const MAX_STARTS: u32 = 3;
/// How long a trial waits for the first pods to be built.
const POD_PATIENCE: Duration = Duration::from_secs(2);
/// A run that still only waits by now, as for a lock or the database, is not about to end the process.
const PATIENCE: Duration = Duration::from_secs(10);
/// A trial that cannot end by now, because nothing can be stored, holds up the others no longer.
const LONGEST_TRIAL: Duration = Duration::from_secs(30);
/// How often a trial is looked at.
pub(super) const TRIAL_TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Probation {
    /// As the annotation has it.
    starts: u32,
    /// Whether this process is among them.
    is_counted: bool,
    trial: Option<Box<Trial>>,
}

struct Trial {
    _alone: OwnedMutexGuard<()>,
    began: Instant,
    /// Whether the run has been told to write what it has, which may take the most memory of all.
    has_flushed: bool,
}

impl Probation {
    pub(super) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// `argo retry` and `argo resubmit` keep annotations, and must begin with a clean record.
    pub(super) fn clear_at_end(&self, write: &mut Write) {
        if self.starts > 0 && Progress::of(write).is_final() {
            write.annotations.insert(ANNOTATION.to_owned(), "0".to_owned());
        }
    }

    /// The same, for a merge patch that fails the workflow.
    pub(super) fn clear_in(&self, failure: &mut Value) {
        if self.starts > 0 {
            failure["metadata"]["annotations"][ANNOTATION] = "0".into();
        }
    }

    /// Lets the others have their trials while this workflow cannot even be loaded.
    pub(super) fn adjourn(&mut self) {
        self.trial = None;
    }
}

impl Driver {
    /// Looks at the workflow's record before its nodes are loaded. Returns false if it is not to be restored now.
    pub(super) async fn begin_probation(&mut self, workflow: &Workflow) -> bool {
        let starts = workflow.metadata.annotations.text(ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0);
        self.probation.starts = starts;
        self.probation.is_counted &= starts > 0;
        if self.probation.is_counted || starts == 0 && !self.strain.is_demanding() {
            return true;
        }
        // Nothing is admitted until every workflow has said what it holds, and this one may have long to wait.
        self.tally.restored(workflow);
        self.locks.restore(workflow, drop);
        if starts > 0 {
            self.locks.mark_unreadable();
        }
        if starts >= MAX_STARTS {
            let message = format!(
                "the workflow is set aside: the controller has died {starts} times in a row while working on it, \
                 which is the limit. It may have run out of memory. Give it more, or make the workflow smaller, and \
                 then retry"
            );
            self.stage = Stage::Failing(Phase::Error, message);
            return false;
        }
        let alone = self.services.trials.clone().lock_owned().await;
        self.probation.trial =
            (starts > 0).then(|| Box::new(Trial { _alone: alone, began: Instant::now(), has_flushed: false }));
        let is_counted = self.record_starts(starts + 1).await;
        if !is_counted {
            self.probation.adjourn();
        }
        is_counted
    }

    /// Keeps the record of a workflow that has a run. Returns false if the run must not advance.
    pub(super) async fn keep_probation(&mut self, mailbox: &mut Mailbox) -> bool {
        if self.has_passed_trial() {
            let is_recorded = self.record_starts(1).await;
            if is_recorded {
                self.probation.trial = None;
            }
            return is_recorded;
        }
        if self.probation.is_counted || !self.strain.is_demanding() || self.stopping {
            return true;
        }
        // If this work ended the process now, the workflow on trial would be blamed.
        let (ending, trials) = (self.bucket_guard.ending().clone(), self.services.trials.clone());
        self.stopping = ending.run_until_cancelled(trials.lock()).await.is_none();
        while let Some(writing) = &self.writing {
            if self.versions.has_news() {
                writing.abandon.cancel();
            }
            let Some(message) = mailbox.recv().await else { return false };
            self.receive(*message);
        }
        self.stopping || matches!(self.stage, Stage::Running(_)) && self.record_starts(1).await
    }

    fn has_passed_trial(&mut self) -> bool {
        let (Some(trial), Stage::Running(active)) = (&mut self.probation.trial, &mut self.stage) else { return false };
        // Work that has waited for a write begins with the next advance.
        if active.run.is_busy() || active.told || self.writing.is_some() {
            return false;
        }
        let elapsed = trial.began.elapsed();
        if active.run.is_replaying() {
            return elapsed > PATIENCE;
        }
        if !std::mem::replace(&mut trial.has_flushed, true) {
            active.run.flush();
            active.told = true;
            return false;
        }
        self.creations == 0 || elapsed > POD_PATIENCE
    }

    /// Only between writes. Returns false if the workflow has changed, and must be read again.
    async fn record_starts(&mut self, starts: u32) -> bool {
        match self.annotate(json!({"resourceVersion": self.versions.current()}), starts).await {
            Ok(version) => {
                self.versions.wrote(version);
                self.with_run(|active| active.shape.note_annotations());
            }
            Err(error) if error.is_overtaken() => {
                self.write_failed(&error);
                return false;
            }
            // The status will meet the same trouble, and that is where it is dealt with.
            Err(error) => tracing::warn!(%error, "cannot record the start of demanding work"),
        }
        (self.probation.starts, self.probation.is_counted) = (starts, true);
        true
    }

    /// Returns the workflow's new version.
    async fn annotate(&mut self, mut metadata: Value, starts: u32) -> Result<String, WriteError> {
        metadata["annotations"] = json!({ANNOTATION: starts.to_string()});
        let patch = json!({"metadata": metadata});
        let request = ApiRequest::merge_patch(Resource::of::<Workflow>(), &self.id.namespace, &self.id.name, &patch);
        let reply = self.services.client.send_with_retry(&request.metadata_only()).await?;
        Ok(Object::parse(reply)?.header.resource_version)
    }

    /// Takes this process out of the count as it lets go of the workflow.
    pub(super) async fn leave_probation(&mut self) {
        if self.probation.is_counted
            && let Err(error) = Box::pin(self.annotate(json!({"uid": self.id.uid}), self.probation.starts - 1)).await
        {
            tracing::debug!(%error, "the next owner will give the workflow a trial that it does not need");
        }
    }

    /// Lets go of what no longer applies.
    pub(super) fn review_probation(&mut self) {
        match &self.stage {
            // The next attempt may be quite different.
            Stage::Ended(_) => (self.strain, self.probation) = (Strain::default(), Probation::default()),
            Stage::Running(active) if self.writing.is_none() || active.run.is_busy() => {}
            _ => drop(self.probation.trial.take_if(|trial| trial.began.elapsed() > LONGEST_TRIAL)),
        }
    }
}
