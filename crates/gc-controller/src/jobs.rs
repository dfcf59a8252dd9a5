//! Carries out what the schedule asks for, as it becomes due.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use argosy_runtime::metrics::{self, Counted};
use argosy_runtime::{ApiError, Call, Resource, lock};
use jiff::Timestamp;
use prometheus::{HistogramVec, IntCounterVec};
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::archive::ArchiveError;
use crate::pods;
use crate::record::{Finished, Identity};
use crate::schedule::{Job, Outcome, PHASES, Queue, Rules, Schedule};
use crate::shared::{Shared, WORKFLOWS};

/// Deadlines are by the wall clock, which may be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

static BEGUN: LazyLock<IntCounterVec> =
    LazyLock::new(|| metrics::counter("queue_adds_count", "Cleanup jobs that were begun.", &["queue_name"]));
static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = [0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 60.0, 180.0];
    metrics::histogram("queue_duration", "Seconds that a cleanup job took.", &["queue_name"], &buckets)
});

#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error("cannot archive the workflow: {0}")]
    Archive(ArchiveError),
    #[error("cannot delete the workflow's volume claims: {0}")]
    Volumes(ApiError),
    #[error("cannot delete the workflow: {0}")]
    Workflow(ApiError),
    #[error("cannot delete the pod: {0}")]
    Pod(ApiError),
}

/// Never returns. A job that is dropped halfway is found again from the objects.
pub(crate) async fn work(shared: Arc<Shared>) {
    let (mut config, mut jobs) = (shared.environment.config.clone(), JoinSet::new());
    loop {
        let retention = config.borrow_and_update().retention_policy.clone();
        let rules = Rules { has_archive: shared.databases.archive().is_some(), retention };
        let now = Timestamp::now();
        let deadline = {
            let mut schedule = lock(&shared.schedule);
            schedule.follow(rules);
            while let Some(job) = schedule.next(now) {
                jobs.spawn(attend(shared.clone(), job));
            }
            publish(&schedule);
            schedule.deadline()
        };
        let wait = deadline.map_or(LONGEST_SLEEP, |time| now.duration_until(time).unsigned_abs().min(LONGEST_SLEEP));
        tokio::select! {
            () = shared.changed.notified() => {}
            () = tokio::time::sleep(wait) => {}
            Ok(()) = config.changed() => {}
            Some(_) = jobs.join_next() => {}
        }
    }
}

fn publish(schedule: &Schedule) {
    for queue in Queue::ALL {
        metrics::QUEUE_DEPTH.with_label_values(&[queue.name()]).set(schedule.depth(queue) as i64);
    }
    for (phase, count) in PHASES.into_iter().zip(schedule.counts()) {
        metrics::WORKFLOWS.with_label_values(&[phase.as_str()]).set(count as i64);
    }
}

/// Reports to the schedule when it is dropped, so that even a job that panics frees its worker.
struct Report {
    shared: Arc<Shared>,
    job: Job,
    outcome: Outcome,
}

impl Drop for Report {
    fn drop(&mut self) {
        self.shared.tell(|schedule| schedule.done(&self.job, self.outcome, Timestamp::now()));
    }
}

async fn attend(shared: Arc<Shared>, job: Job) {
    let (queue, Identity { namespace, name, .. }) = ([job.queue().name()], job.object());
    let span = tracing::error_span!("cleanup", namespace = &**namespace, name = &**name);
    let mut report = Report { shared, job, outcome: Outcome::Failed };
    BEGUN.with_label_values(&queue).inc();
    let _busy = Counted::new(metrics::BUSY.with_label_values(&queue));
    let _timer = SECONDS.with_label_values(&queue).start_timer();
    match carry_out(&report.shared, &report.job).instrument(span.clone()).await {
        Ok(()) => report.outcome = Outcome::Over,
        Err(error) => {
            span.in_scope(|| tracing::warn!("{error}; trying again later"));
            metrics::RETRIES.with_label_values(&queue).inc();
        }
    }
}

async fn carry_out(shared: &Shared, job: &Job) -> Result<(), JobError> {
    match job {
        Job::Archive(workflow) => shared.archiver.archive(shared, workflow).await.map_err(JobError::Archive),
        Job::DeleteVolumes(workflow) => delete_volumes(shared, workflow).await.map_err(JobError::Volumes),
        Job::DeleteWorkflow(workflow) => delete_workflow(shared, workflow).await.map_err(JobError::Workflow),
        Job::DeletePod(pod) => pods::delete(shared, pod).await.map_err(JobError::Pod),
    }
}

/// `argo retry` keeps the UID, so only the version shows that this is still the workflow that finished.
async fn delete_workflow(shared: &Shared, workflow: &Finished) -> Result<(), ApiError> {
    let Identity { namespace, name, uid, version } = &workflow.id;
    let options = json!({
        "preconditions": {"uid": uid, "resourceVersion": version},
        "propagationPolicy": shared.options.propagation,
    });
    if shared.change(Call::delete_with(WORKFLOWS, namespace, name, &options)).await? {
        let has_expired = workflow.expires.is_some_and(|time| time <= Timestamp::now());
        tracing::info!(reason = if has_expired { "ttlStrategy" } else { "retentionPolicy" }, "deleted the workflow");
    }
    Ok(())
}

/// The workflow-controller deletes claims before the final status, where no retry can interfere. These are the ones
/// that it could not, or that another controller left.
async fn delete_volumes(shared: &Shared, workflow: &Finished) -> Result<(), ApiError> {
    let Identity { namespace, name, uid, version } = &workflow.id;
    for claim in &workflow.leftover_claims {
        let live = shared.read(Call::get(WORKFLOWS, namespace, name).metadata_only()).await?;
        if live.is_none_or(|live| live.header.resource_version != **version) {
            return Ok(());
        }
        shared.client.delete_owned(Resource::VOLUME_CLAIMS, namespace, claim, uid).await?;
    }
    let patch = json!({"metadata": {"resourceVersion": version}, "status": {"persistentVolumeClaims": null}});
    if shared.change(Call::merge_patch(WORKFLOWS, namespace, name, &patch)).await? {
        tracing::info!("deleted the workflow's volume claims");
    }
    Ok(())
}
