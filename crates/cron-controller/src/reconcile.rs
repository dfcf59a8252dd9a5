//! One reconcile of one CronWorkflow: reads what its plan needs, and carries the plan out.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::CronWorkflow;
use argosy_engine::library::{Library, LibraryKey};
use argosy_engine::schedule::Backfills;
use argosy_engine::validate::validate_cron;
use argosy_runtime::metrics::count_error;
use argosy_runtime::{ApiError, ApiRequest, BucketGuard, Event, Object, Priority, Subject, lock, metadata};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tracing::Instrument;

use crate::children::{Child, State};
use crate::cron::Cron;
use crate::plan::{self, Firing, Inputs, Invalid, Outcome, Reason, Report, TickPlanner};
use crate::work_queue::{Ending, Job};
use crate::{CRONS, Controller, WORKFLOWS, metrics};

/// Lets the CronWorkflows that are due together share the reads of their templates.
const TEMPLATE_AGE: Duration = Duration::from_secs(5);
const CONFLICT_TRIES: usize = 5;
const DELETE_RETRY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
struct ReconcileError {
    action: &'static str,
    source: ApiError,
}

fn failed_to(action: &'static str) -> impl Fn(ApiError) -> ReconcileError {
    move |source| ReconcileError { action, source }
}

struct Reconciler<'a> {
    controller: &'a Controller,
    job: &'a Job,
    guard: &'a BucketGuard,
    /// The backfills' workflows that earlier tries have created. The write that made a try fail may have changed the
    /// queue, and they would then be overlooked, although they take up room.
    started: Mutex<Vec<Child>>,
}

/// Requests are not repeated here. A reconcile that fails is repeated from the start, and its ticks stay open.
pub(crate) async fn take(controller: Arc<Controller>, mut job: Job, guard: BucketGuard) -> Ending {
    let span = tracing::info_span!("cron", namespace = &*job.id.namespace, name = &*job.id.name);
    let (mut copy, mut tries) = (job.copy.take(), 1);
    let reconcile = Reconciler { controller: &controller, job: &job, guard: &guard, started: Mutex::default() };
    while let Some(outcome) = guard.run(reconcile.run(copy.take()).instrument(span.clone())).await {
        match outcome {
            Ok(ending) => return ending,
            Err(error) if error.source.is_conflict() && tries < CONFLICT_TRIES => tries += 1,
            Err(error) => {
                if !job.is_retry {
                    tracing::warn!(parent: &span, %error, "trying again");
                }
                break;
            }
        }
    }
    Ending::Failed
}

impl Reconciler<'_> {
    async fn run(&self, copy: Option<Bytes>) -> Result<Ending, ReconcileError> {
        let Job { id, state, queued_at, .. } = self.job;
        let Some(cron) = self.read(copy).await.map_err(failed_to("read the CronWorkflow"))? else {
            return Ok(Ending::Gone);
        };
        let invalid = self.validate(&cron).await.map_err(failed_to("read a template"))?;
        let children = self.children(&cron).await.map_err(failed_to("read an active workflow"))?;
        let (zone, now) = (&self.controller.zone, Timestamp::now());
        let queued_at = now.min(*queued_at);
        let inputs = Inputs { cron: &cron, invalid, children: &children, state, zone, queued_at, now };
        let mut plan = TickPlanner::new(inputs);
        while !self.guard.ending().is_cancelled()
            && let Some(firing) = plan.next_firing()
        {
            let outcome = self.fire(&cron, firing).await?;
            if let Outcome::Started(child @ Child { backfill: Some(_), .. }) = &outcome {
                lock(&self.started).push(Child { state: State::Active, ..child.clone() });
            }
            plan.record(outcome);
        }

        let mut conclusion = plan.conclude();
        let mut version = cron.object.metadata.resource_version.to_string();
        if let Some(patch) = &conclusion.patch {
            let request = ApiRequest::merge_patch(CRONS, &id.namespace, &id.name, patch).metadata_only();
            let stored = self.find(request).await.and_then(|json| json.map(Object::parse).transpose());
            let Some(stored) = stored.map_err(failed_to("store the status"))? else { return Ok(Ending::Gone) };
            version = stored.header.resource_version;
        }
        for report in &conclusion.reports {
            self.tell(report);
        }
        for child in conclusion.surplus.iter().take_while(|_| !self.guard.ending().is_cancelled()) {
            if let Err(error) = self.delete(child).await {
                tracing::warn!(workflow = &*child.name, %error, "cannot delete a workflow beyond the history limit");
                conclusion.requeue_at = conclusion.requeue_at.into_iter().chain(now.checked_add(DELETE_RETRY)).min();
                break;
            }
        }
        Ok(Ending::Done { version, state: Box::new(conclusion.state), requeue_at: conclusion.requeue_at })
    }

    async fn read(&self, copy: Option<Bytes>) -> Result<Option<Cron>, ApiError> {
        let id = &self.job.id;
        let json = match copy {
            Some(json) => Some(json),
            None => self.find(ApiRequest::get(CRONS, &id.namespace, &id.name)).await?,
        };
        let cron = json.map(|json| Cron::read(&json)).transpose().map_err(ApiError::Invalid)?;
        Ok(cron.filter(|cron| cron.object.metadata.uid == *id.uid))
    }

    async fn validate(&self, cron: &Cron) -> Result<Option<Invalid>, ApiError> {
        if let Some(message) = cron.malformed.clone() {
            return Ok(Some(Invalid { message, may_heal: false }));
        }
        match self.validate_with(cron, TEMPLATE_AGE).await? {
            Some(Invalid { may_heal: true, .. }) => self.validate_with(cron, Duration::ZERO).await,
            verdict => Ok(verdict),
        }
    }

    async fn validate_with(&self, cron: &Cron, max_age: Duration) -> Result<Option<Invalid>, ApiError> {
        let Controller { environment, templates, .. } = self.controller;
        let fetch = |key: LibraryKey| async move {
            let namespace = if key.cluster { "" } else { &*self.job.id.namespace };
            templates.spec(&environment.client, namespace, &key.name, max_age).await
        };
        let library = match &cron.object.spec {
            Some(spec) => Library::gather(&spec.workflow_spec, fetch).await,
            None => Ok(Library::default()),
        };
        let library = match library {
            Ok(library) => library,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                return Ok(Some(Invalid { message: format!("cannot validate Workflow: {error}"), may_heal: true }));
            }
        };
        let config = environment.config.borrow().clone();
        let problems: Vec<_> = validate_cron(&cron.object, &library, &config).iter().map(ToString::to_string).collect();
        Ok((!problems.is_empty()).then(|| Invalid { message: problems.join("; "), may_heal: !library.is_empty() }))
    }

    /// The children that the watch has shown, and the active ones that it has yet to show.
    async fn children(&self, cron: &Cron) -> Result<Vec<Child>, ApiError> {
        let mut children = self.job.children.clone();
        let shown: HashSet<&str> = self.job.children.iter().map(|child| &*child.uid).collect();
        let listed: Vec<_> = cron.object.status.iter().flat_map(plan::active).collect();
        for (name, uid) in listed {
            if !shown.contains(uid) {
                let child = self.own_child(name).await?.filter(|child| *child.uid == *uid);
                // If it has ended, the watch will first show it as active, and it would be counted twice.
                children.extend(child.map(|child| Child { state: State::Active, ..child }));
            }
        }
        children.extend(lock(&self.started).iter().cloned());
        let backfilled: Vec<_> = children.iter().filter_map(|child| child.backfill).collect();
        let record = self.job.state.backfills(cron);
        let unseen: Vec<_> =
            record.iter().flat_map(Backfills::running).filter(|run| !backfilled.contains(run)).collect();
        for run in unseen {
            let child = self.own_child(&run.name(&self.job.id.name)).await?;
            children.extend(child.map(|child| Child { state: State::Active, ..child }));
        }
        Ok(children)
    }

    async fn own_child(&self, name: &str) -> Result<Option<Child>, ApiError> {
        match self.find(ApiRequest::get(WORKFLOWS, &self.job.id.namespace, name).metadata_only()).await {
            Ok(json) => Ok(json.and_then(|json| self.as_own_child(&json))),
            // Someone wrote a name into the status that no workflow can have.
            Err(ApiError::Invalid(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn as_own_child(&self, json: &[u8]) -> Option<Child> {
        Child::of(&metadata(json)).filter(|(owner, _)| **owner == *self.job.id.uid).map(|(_, child)| child)
    }

    async fn fire(&self, cron: &Cron, firing: Firing) -> Result<Outcome, ReconcileError> {
        let Firing { tick, backfill, replaces } = firing;
        let (Controller { environment, pools, zone, .. }, id) = (self.controller, &self.job.id);
        for (name, uid) in &replaces {
            let patch = json!({"metadata": {"uid": uid}, "spec": {"shutdown": "Terminate"}});
            match self.find(ApiRequest::merge_patch(WORKFLOWS, &id.namespace, name, &patch).metadata_only()).await {
                Err(error) if error.is_transient() => return Err(failed_to("terminate a workflow")(error)),
                Err(error) if !error.is_conflict() => {
                    return Ok(Outcome::Refused(format!("run policy error: error stopping workflow {name}: {error}")));
                }
                _ => {}
            }
        }
        let name = cron.child_name(tick, backfill);
        let request =
            ApiRequest::create(WORKFLOWS, &id.namespace, &cron.child(tick, backfill, &pools.of(&id.namespace), zone));
        let refusal = |error: &ApiError| format!("Failed to submit Workflow: {error}");
        let child = match environment.client.send(&request.metadata_only()).await {
            Ok(json) => {
                tracing::info!(workflow = name, "started a workflow");
                metrics::TRIGGERED.with_label_values(&[&*id.name, &*id.namespace]).inc();
                if !replaces.is_empty() {
                    metrics::POLICY.with_label_values(&[&*id.name, &*id.namespace, "Replace"]).inc();
                }
                self.as_own_child(&json)
            }
            Err(error) if error.is_already_exists() => {
                self.own_child(&name).await.map_err(failed_to("read a workflow"))?
            }
            // A quota may stay full for long, and its owner should see that.
            Err(error) if error.is_over_quota() => return Ok(Outcome::OverQuota(refusal(&error))),
            Err(error) if error.is_transient() => {
                // The reconcile ends here, with no write that a report could wait for.
                if !self.job.is_retry {
                    self.tell(&Report::Waiting(tick.into(), Reason::NotSubmitted(refusal(&error))));
                }
                return Err(failed_to("create a workflow")(error));
            }
            Err(error) => return Ok(Outcome::Refused(refusal(&error))),
        };
        Ok(child.map_or(Outcome::NameTaken, Outcome::Started))
    }

    /// The version keeps a workflow that `argo retry` has revived from being deleted.
    async fn delete(&self, child: &Child) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": child.uid, "resourceVersion": child.version}});
        let request = ApiRequest::delete_with(WORKFLOWS, &self.job.id.namespace, &child.name, &options);
        match self.find(request.metadata_only().priority(Priority::Background)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn find(&self, request: ApiRequest) -> Result<Option<Bytes>, ApiError> {
        self.controller.environment.client.find(&request).await
    }

    fn tell(&self, report: &Report) {
        let id = &self.job.id;
        if let Report::Skipped(ticks, reason) = report {
            metrics::SKIPPED.with_label_values(&[reason.fate().to_string()]).inc_by(ticks.count as u64);
        }
        match report {
            Report::Skipped(ticks, Reason::Forbidden) => {
                metrics::POLICY.with_label_values(&[&*id.name, &*id.namespace, "Forbid"]).inc_by(ticks.count as u64);
            }
            Report::Skipped(_, Reason::NotSubmitted(_)) | Report::Waiting(_, Reason::NotSubmitted(_)) => {
                count_error("CronWorkflowSubmissionError");
            }
            Report::Skipped(_, Reason::Invalid) | Report::Invalid(_) => count_error("CronWorkflowSpecError"),
            _ => {}
        }
        tracing::info!("{report}");
        let annotation = report.reason().map(|reason| ("argosy.io/reason".to_owned(), reason.fate().to_string()));
        self.controller.events.push(Event {
            subject: Subject::of::<CronWorkflow>(&id.namespace, &id.name, &id.uid),
            reason: report.title().to_owned(),
            message: report.to_string(),
            warning: report.is_warning(),
            annotations: annotation.into_iter().collect(),
        });
    }
}
