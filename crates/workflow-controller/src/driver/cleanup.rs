//! Stops and labels the pods, and deletes the task results, of a workflow that is finished or gone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use argosy_core::keys::{annotation, label};
use argosy_core::{MutexStatus, Phase, SemaphoreStatus, SynchronizationStatus, WorkflowTaskResult};
use argosy_pods::observed::Pod;
use argosy_runtime::{ApiRequest, Header, Priority, Resource, lock};
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::time::timeout;

use super::{Driver, Stage};
use crate::handle::{Ending, Kind, Message, WorkflowId};
use crate::locks::may_still_run;
use crate::metrics::Tally;

const RESULTS: Resource = Resource::of::<WorkflowTaskResult>();
const ORPHAN_POLL: Duration = Duration::from_secs(5);

/// Deletions of task results that are under way. They select by the workflow's name, so a workflow that is retried or
/// created again must wait for them, or it could lose its own results.
#[derive(Default)]
pub(super) struct Sweeps(Mutex<HashMap<(String, String), Sweep>>);

/// Each deletion holds it for reading.
type Sweep = Weak<RwLock<()>>;

impl Sweeps {
    pub(super) async fn wait_for(&self, id: &WorkflowId) {
        let sweep = lock(&self.0).get(&key(id)).and_then(Weak::upgrade);
        if let Some(sweep) = sweep {
            drop(sweep.write().await);
        }
    }

    /// `None` if a successor is waiting already, which then deletes what is left when it ends.
    fn begin(&self, id: &WorkflowId) -> Option<OwnedRwLockReadGuard<()>> {
        let mut sweeps = lock(&self.0);
        if sweeps.len() == sweeps.capacity() {
            sweeps.retain(|_, sweep| sweep.strong_count() > 0);
        }
        let slot = sweeps.entry(key(id)).or_default();
        let sweep = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&sweep);
        sweep.try_read_owned().ok()
    }
}

fn key(id: &WorkflowId) -> (String, String) {
    (id.namespace.clone(), id.name.clone())
}

fn locks_over(pod: &Pod) -> Option<SynchronizationStatus> {
    serde_json::from_str(pod.metadata.annotations.text(annotation::LOCKS)?).ok()
}

impl Driver {
    pub(super) fn end(&mut self, ending: Ending) {
        if ending == Ending::Deleted && self.runs > 0 {
            tracing::info!("deleted");
        }
        if let Some(trace) = self.trace.take().filter(|_| ending != Ending::Untouched) {
            trace.end(&self.id, ending == Ending::Deleted);
        }
        // A run waits for the pods that its locks guard. A workflow that ends without one has not.
        let is_abrupt = ending == Ending::Deleted || matches!(self.stage, Stage::Failing(..));
        self.stage = Stage::Ended(ending);
        if ending == Ending::Untouched {
            self.workers.leave()
        } else {
            self.workers.abandon()
        }
        (self.tally, self.elsewhere) = (Tally::default(), None);
        if is_abrupt {
            if ending == Ending::Deleted && self.runs == 0 {
                self.hold_locks_of_pods();
            }
            self.locks.stop_waiting();
            self.frees_locks_at = Some(may_still_run(Timestamp::now()));
        } else {
            self.locks.leave();
        }
        // Without a run, this may be only a stray's task, beside the one that runs the workflow.
        if self.runs > 0 {
            self.services.user_metrics.workflow_left(&self.id.uid);
        }
        self.services.task_sets.ended(&self.bucket_guard, &self.id, ending);
        if ending == Ending::Finished {
            self.delete_results();
        }
    }

    pub(super) fn clean_up(&mut self) {
        self.free_locks_once_stopped();
        self.send_children_after();
        let Stage::Ended(ending @ (Ending::Finished | Ending::Deleted)) = self.stage else { return };
        if self.versions.has_news() {
            return;
        }
        for pod in self.pods.abandon_all().iter().filter(|pod| locks_over(pod).is_some()) {
            self.poll_until_stopped(&pod.metadata.name, &pod.metadata.uid);
        }
        self.advance_pods();
        match ending {
            _ if self.pods.pods().next().is_some() => {}
            Ending::Deleted => self.delete_each_result(),
            _ if self.pods.is_empty() => {}
            _ => self.delete_results(),
        }
    }

    /// Deleting a workflow with `--cascade=orphan` takes its pods' owner away, and the watch then brings no word of them.
    fn poll_until_stopped(&self, name: &str, uid: &str) {
        let request = ApiRequest::get(Resource::PODS, &self.id.namespace, name).priority(Priority::Background);
        let header = Header { name: name.to_owned(), uid: uid.to_owned(), ..Header::default() };
        let (client, sender, workflow) = (self.services.client.clone(), self.sender.clone(), self.id.uid.clone());
        let poll = async move {
            while timeout(ORPHAN_POLL, sender.closed()).await.is_err() {
                let Ok(pod) = client.read::<Pod>(&request).await else { continue };
                match pod.filter(|pod| pod.metadata.uid == *header.uid) {
                    Some(pod) if !pod.has_ended() => {}
                    Some(pod) if pod.workflow_uid() == Some(&workflow) => return,
                    _ => return drop(sender.send(Box::new(Message::Left(Kind::Pod, header)))),
                }
            }
        };
        tokio::spawn(poll);
    }

    /// A workflow that was deleted before this replica knew it has no status to say what it holds, so its pods do.
    fn hold_locks_of_pods(&mut self) {
        let (mut mutexes, mut semaphores) = (MutexStatus::default(), SemaphoreStatus::default());
        for locks in self.pods.pods().filter(|pod| !pod.has_ended()).filter_map(|pod| locks_over(pod)) {
            mutexes.holding.edit().extend(locks.mutex.iter().flat_map(|held| held.holding.iter().cloned()));
            semaphores.holding.edit().extend(locks.semaphore.iter().flat_map(|held| held.holding.iter().cloned()));
        }
        if mutexes.holding.is_empty() && semaphores.holding.is_empty() {
            return;
        }
        let WorkflowId { namespace, name, uid } = &*self.id;
        let workflow = json!({
            "metadata": {"namespace": namespace, "name": name, "uid": uid},
            "status": {"phase": Phase::Running, "synchronization": {"mutex": mutexes, "semaphore": semaphores}},
        });
        if let Ok(workflow) = serde_json::from_value(workflow) {
            self.locks.restore(&workflow, drop);
        }
    }

    /// A workflow's work goes on until its pods have stopped, so it holds its locks that long. A pod that never stops,
    /// as on a lost node, gives up its place under the parallelism limits in the end, but never a mutex or semaphore.
    fn free_locks_once_stopped(&mut self) {
        let Some(deadline) = self.frees_locks_at else { return };
        let running: Vec<_> = self.pods.pods().filter(|pod| !pod.has_ended()).collect();
        let grace_ends = running.iter().filter_map(|pod| pod.metadata.deletion_timestamp.get());
        let (deadline, now) = (grace_ends.map(may_still_run).fold(deadline, Timestamp::max), Timestamp::now());
        let has_pooled_steps = self.workers.is_stopping();
        let is_guarding = has_pooled_steps || running.iter().any(|pod| locks_over(pod).is_some());
        let is_busy = has_pooled_steps || !running.is_empty() || self.creations > 0;
        let deadline = if is_guarding && deadline <= now { may_still_run(now) } else { deadline };
        self.frees_locks_at = Some(deadline).filter(|deadline| is_busy && now < *deadline);
        if self.frees_locks_at.is_none() {
            self.locks.leave();
        }
    }

    /// Argo's role allows no other way to delete them than as a collection.
    fn delete_results(&mut self) {
        self.pods.forget_results();
        if !std::mem::take(&mut self.may_have_results) {
            return;
        }
        let Some(sweep) = self.services.sweeps.begin(&self.id) else { return };
        let (shard, mut selector) = (&self.services.environment.shard, format!("{}={}", label::WORKFLOW, self.id.name));
        // A successor in another bucket or pool is another replica's, which does not wait for this.
        if !shard.is_alone() {
            selector +=
                &format!(",{}={},{}", label::BUCKET, self.bucket_guard.bucket(), shard.pool_selector(&shard.held()));
        }
        let request = ApiRequest::delete_collection(RESULTS, &self.id.namespace, &json!({}))
            .query("labelSelector", selector.trim_end_matches(','))
            // The server's cache spares it a scan of the namespace. What that misses comes by the watch.
            .query("resourceVersion", "0");
        self.delete(std::iter::once(request), sweep);
    }

    /// A successor may have the deleted workflow's name by now, and its pods take a result over by patching it. So each
    /// result goes only as we last saw it. Those that we have forgotten are left to their owner reference, and to the sweep.
    fn delete_each_result(&mut self) {
        let results =
            self.pods.results().map(|(name, result)| (name.to_string(), result.uid.clone(), result.version.clone()));
        let results = Vec::from_iter(results);
        let id = self.id.clone();
        if !results.is_empty() {
            let requests = results.into_iter().map(move |(name, uid, version)| {
                let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
                ApiRequest::delete_collection(RESULTS, &id.namespace, &options)
                    .query("fieldSelector", &format!("metadata.name={name}"))
            });
            self.delete(requests, ());
        }
        self.pods.forget_results();
    }

    /// It ends with the bucket guard, since the bucket's next owner may be running a retry. That owner finds what is left.
    /// The requests go one at a time, so that thousands hold back none of the namespace's pods.
    fn delete(&self, requests: impl Iterator<Item = ApiRequest> + Send + 'static, held: impl Send + 'static) {
        let (client, ending) = (self.services.client.clone(), self.bucket_guard.ending().clone());
        let delete = async move {
            for request in requests {
                match client.send_with_retry(&request.metadata_only().priority(Priority::Background)).await {
                    Err(error) if !error.is_conflict() => tracing::warn!(%error, "cannot delete task results"),
                    _ => {}
                }
            }
            drop(held);
        };
        self.services.background.spawn(ending.run_until_cancelled_owned(delete).map(drop));
    }
}
