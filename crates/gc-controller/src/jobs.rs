//! Carries out what the schedule asks for, as it becomes due.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use argosy_runtime::{ApiError, ApiRequest, BucketGuard, Resource, lock, metrics};
use jiff::Timestamp;
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::archive::{ArchiveError, archive};
use crate::record::{Finished, Identity};
use crate::schedule::{Job, Outcome, PHASES, Queue, Rules, Schedule};
use crate::shared::{Shared, WORKFLOWS};
use crate::work_queue::{Scope, WorkQueue};
use crate::{pods, ticks};

/// Deadlines are by the wall clock, which may be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

static QUEUES: LazyLock<[metrics::Queue; 4]> =
    LazyLock::new(|| Queue::ALL.map(|queue| metrics::Queue::new(queue.name())));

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
    #[error("cannot label the pod with its workflow's bucket: {0}")]
    Label(ApiError),
    #[error("the workflow is kept until its CronWorkflow has recorded its tick, which might otherwise fire again")]
    Unrecorded,
}

/// Never returns. A job that is dropped halfway is found again from the objects.
pub(crate) async fn work(shared: Arc<Shared>, work_queue: Arc<WorkQueue>) {
    let (mut config, mut jobs, mut gauges) = (shared.environment.config.clone(), JoinSet::new(), Gauges::default());
    loop {
        let retention = config.borrow_and_update().retention_policy.clone();
        let (has_archive, is_shared) = (shared.databases.archive().is_some(), !shared.environment.shard.is_alone());
        let rules = match work_queue.scope {
            Scope::OwnBuckets => Rules { has_archive, is_shared, retention: None },
            Scope::Retention(_) => Rules { retention, ..Rules::default() },
        };
        let now = Timestamp::now();
        let deadline = {
            let mut schedule = lock(&work_queue.schedule);
            schedule.follow(rules);
            while let Some(job) = schedule.next(now) {
                let guard = match &work_queue.scope {
                    Scope::OwnBuckets => shared.environment.shard.held().guard(job.object().bucket),
                    Scope::Retention(guard) => Some(guard.clone()),
                };
                match guard {
                    Some(guard) => drop(jobs.spawn(run_job(shared.clone(), work_queue.clone(), job, guard))),
                    // The watch is about to drop its bucket.
                    None => schedule.done(&job, Outcome::Over, now),
                }
            }
            gauges.publish(&schedule, &work_queue.scope);
            schedule.deadline()
        };
        let wait = deadline.map_or(LONGEST_SLEEP, |time| now.duration_until(time).unsigned_abs().min(LONGEST_SLEEP));
        tokio::select! {
            () = work_queue.changed.notified() => {}
            () = tokio::time::sleep(wait) => {}
            Ok(()) = config.changed() => {}
            Some(_) = jobs.join_next() => {}
        }
    }
}

/// What one work queue has added to the depths of the queues, which the work queues share.
#[derive(Default)]
struct Gauges([usize; 4]);

impl Gauges {
    fn publish(&mut self, schedule: &Schedule, scope: &Scope) {
        self.set_depths(Queue::ALL.map(|queue| schedule.depth(queue)));
        if matches!(scope, Scope::OwnBuckets) {
            for (phase, count) in PHASES.into_iter().zip(schedule.counts()) {
                metrics::WORKFLOWS.with_label_values(&[phase.as_str()]).set(count as i64);
            }
        }
    }

    fn set_depths(&mut self, depths: [usize; 4]) {
        for ((queue, before), depth) in Queue::ALL.into_iter().zip(std::mem::replace(&mut self.0, depths)).zip(depths) {
            QUEUES[queue as usize].depth.add(depth as i64 - before as i64);
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.set_depths([0; 4]);
    }
}

/// Reports to the schedule when it is dropped, so that even a job that panics frees its worker.
struct Report {
    work_queue: Arc<WorkQueue>,
    job: Job,
    outcome: Outcome,
}

impl Drop for Report {
    fn drop(&mut self) {
        self.work_queue.tell(|schedule| schedule.done(&self.job, self.outcome, Timestamp::now()));
    }
}

async fn run_job(shared: Arc<Shared>, work_queue: Arc<WorkQueue>, job: Job, guard: BucketGuard) {
    let (queue, Identity { namespace, name, .. }) = (&QUEUES[job.queue() as usize], job.object());
    let span = tracing::error_span!("cleanup", namespace = &**namespace, name = &**name);
    let mut report = Report { work_queue, job, outcome: Outcome::Failed };
    queue.adds.inc();
    let _busy = queue.begin();
    match guard.run(carry_out(&shared, &report.job).instrument(span.clone())).await {
        Some(Ok(())) => report.outcome = Outcome::Over,
        Some(Err(error)) => {
            span.in_scope(|| tracing::warn!("{error}; trying again later"));
            queue.retries.inc();
        }
        None => {}
    }
}

async fn carry_out(shared: &Shared, job: &Job) -> Result<(), JobError> {
    match job {
        Job::Archive(workflow) => archive(shared, workflow).await.map_err(JobError::Archive),
        Job::DeleteVolumes(workflow) => delete_volumes(shared, workflow).await.map_err(JobError::Volumes),
        Job::DeleteWorkflow(workflow) => {
            if ticks::is_unrecorded(shared, workflow).await.map_err(JobError::Workflow)? {
                return Err(JobError::Unrecorded);
            }
            delete_workflow(shared, workflow).await.map_err(JobError::Workflow)
        }
        Job::LabelPod(pod) => pods::label(shared, pod).await.map_err(JobError::Label),
        Job::DeletePod(pod) => pods::delete(shared, pod).await.map_err(JobError::Pod),
    }
}

/// `argo retry` keeps the UID, so only the version shows that this is still the workflow that finished.
async fn delete_workflow(shared: &Shared, workflow: &Finished) -> Result<(), ApiError> {
    let Identity { namespace, name, uid, version, .. } = &workflow.id;
    let options = json!({
        "preconditions": {"uid": uid, "resourceVersion": version},
        "propagationPolicy": shared.options.propagation,
    });
    if shared.change(ApiRequest::delete_with(WORKFLOWS, namespace, name, &options)).await? {
        let has_expired = workflow.expires.is_some_and(|time| time <= Timestamp::now());
        tracing::info!(reason = if has_expired { "ttlStrategy" } else { "retentionPolicy" }, "deleted the workflow");
    }
    Ok(())
}

/// The workflow-controller deletes claims before the final status, where no retry can interfere. These are the ones
/// that it could not, or that another controller left.
async fn delete_volumes(shared: &Shared, workflow: &Finished) -> Result<(), ApiError> {
    let Identity { namespace, name, uid, version, .. } = &workflow.id;
    for claim in &workflow.leftover_claims {
        let live = shared.read(ApiRequest::get(WORKFLOWS, namespace, name).metadata_only()).await?;
        if live.is_none_or(|live| live.header.resource_version != **version) {
            return Ok(());
        }
        shared.client.delete_owned(Resource::VOLUME_CLAIMS, namespace, claim, uid).await?;
    }
    let patch = json!({"metadata": {"resourceVersion": version}, "status": {"persistentVolumeClaims": null}});
    if shared.change(ApiRequest::merge_patch(WORKFLOWS, namespace, name, &patch)).await? {
        tracing::info!("deleted the workflow's volume claims");
    }
    Ok(())
}
