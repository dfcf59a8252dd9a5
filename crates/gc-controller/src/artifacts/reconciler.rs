//! The requests that bring one workflow's artifact GC a step further. A reconcile may be cut short and repeated
//! anywhere.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::artifact_gc::{COMPONENT, FINALIZER, POD_LABEL};
use argosy_core::keys::label;
use argosy_core::standing::{DECLINED, Job, Presence};
use argosy_core::{Workflow, WorkflowArtifactGCTask as Task};
use argosy_engine::WorkflowContext;
use argosy_pods::build::artifact_gc;
use argosy_runtime::{ApiError, ApiRequest, Event, Resource, Subject, is_owned};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::backlog::{self, Backlog, Batch};
use super::outcome::{self, Failure, Outcome, Retries};
use super::salvage::{self, Losses};
use super::{Collector, TASKS};
use crate::shared::WORKFLOWS;

type Result<T> = std::result::Result<T, ApiError>;

/// How often to read a pod that has not ended: no watch tells that it is stuck, or was deleted before its end.
const POD_RECHECK: Duration = Duration::from_secs(30);
/// How soon to look whether an old task or pod has made room.
const SOON: Duration = Duration::from_secs(2);

pub(super) struct Reconciler<'a> {
    pub(super) collector: &'a Collector,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) uid: &'a str,
    pub(super) bucket: u32,
}

/// What a workflow waits for, besides a change to itself or its tasks.
#[derive(Default)]
pub(super) struct Next {
    pub(super) due: Option<Instant>,
    /// The service accounts of the standing workers that have its tasks.
    pub(super) offers: Vec<String>,
    pub(super) has_tasks: bool,
}

impl Next {
    pub(super) fn after(pause: Duration) -> Self {
        Self { due: Some(Instant::now() + pause), offers: Vec::new(), has_tasks: true }
    }

    fn by(&mut self, due: Option<Instant>) {
        self.due = self.due.into_iter().chain(due).min();
    }
}

/// How one batch stands.
enum Progress {
    Waiting(Duration),
    Offered(String),
    Ended { failure: Option<Failure>, has_pod: bool },
}

impl Reconciler<'_> {
    /// `None` means that there is no more to do for this workflow.
    pub(super) async fn take(&self, retries: &mut Retries) -> Result<Option<Next>> {
        let get = ApiRequest::get(WORKFLOWS, self.namespace, self.name);
        let Some(json) = self.collector.environment.client.find(&get).await? else { return Ok(None) };
        let (mut workflow, losses) = salvage::read(&json).map_err(ApiError::Invalid)?;
        if workflow.metadata.uid != self.uid {
            return Ok(None);
        }
        let has_finalizer = |name: &str| workflow.metadata.finalizers.iter().any(|finalizer| finalizer == name);
        if workflow.metadata.labels.text(label::COMPLETED) != Some("true") {
            self.discard(&self.tasks().await?).await?;
            return Ok(None);
        } else if !has_finalizer(FINALIZER) || backlog::bucket(&workflow) != self.bucket {
            return Ok(None);
        } else if has_finalizer("foregroundDeletion") || has_finalizer("orphan") {
            // Until Kubernetes has removed these finalizers, it deletes or disowns each new task.
            return Ok(Some(Next::default()));
        }
        let next = match self.collect(&mut workflow, &losses, retries).await {
            // Its Secrets and rights are going too, and only the finalizer would be left to keep the namespace.
            Err(error) if is_terminating(&error) => {
                tracing::warn!("the namespace is being deleted, so the workflow's artifacts stay");
                self.store(&mut workflow, json!({}), false, true).await.map(|()| None)
            }
            outcome => outcome,
        }?;
        retries.api_errors.reset();
        Ok(next)
    }

    async fn collect(&self, workflow: &mut Workflow, losses: &Losses, retries: &mut Retries) -> Result<Option<Next>> {
        let unreadable = match self.collector.nodes.load(workflow).await {
            Err(error) if error.is_transient() => return Err(ApiError::Invalid(error.to_string())),
            loaded => loaded.err().map(|error| error.to_string()).or_else(|| losses.obstacle(workflow)),
        };
        let context = backlog::context(workflow, self.collector.settings());
        let backlog = |workflow: &Workflow| match &unreadable {
            Some(cause) => Backlog::unknown(cause),
            None => Backlog::of(workflow, &context),
        };
        let Backlog { batches, fault, .. } = backlog(workflow);
        let is_retry = retries.is_due(workflow.metadata.deletion_timestamp, Instant::now());
        let mut spent = if batches.is_empty() { Vec::new() } else { self.tasks().await? };
        let mut outcome = Outcome { failure: fault.map(|(on, fault)| Failure::new(on, fault)), ..Outcome::default() };
        let (mut next, mut has_marks) = (Next { has_tasks: !batches.is_empty(), ..Next::default() }, false);
        for (pod, batch) in &batches {
            let hash = artifact_gc::task_label(pod);
            let is_own = |task: &mut Task| {
                let labels = &task.metadata.labels;
                labels.text(POD_LABEL) == Some(&hash)
                    && labels.text(label::ATTEMPT).is_none_or(|it| it == context.attempt)
            };
            let mut tasks: Vec<Task> = spent.extract_if(.., is_own).collect();
            let progress = match self.advance(&context, pod, batch, &mut tasks).await {
                Err(error) if !error.is_transient() && !error.is_conflict() && !is_terminating(&error) => {
                    Progress::Ended { failure: Some(Failure::new(batch.strategy, error)), has_pod: false }
                }
                progress => progress?,
            };
            match progress {
                Progress::Waiting(pause) => next.by(Some(Instant::now() + pause)),
                Progress::Offered(account) => next.offers.push(account),
                Progress::Ended { failure, has_pod } => {
                    for task in &tasks {
                        has_marks |= outcome::mark_deleted(workflow, task);
                    }
                    outcome.recouped.extend(has_pod.then(|| pod.clone()));
                    // Tasks that have failed stay to be looked at, with their pod, until the next try.
                    if failure.is_some() && (!is_retry || tasks.is_empty()) {
                        outcome.failure = outcome.failure.or(failure);
                        continue;
                    }
                    spent.append(&mut tasks);
                    outcome.is_under_way |= failure.is_some();
                    continue;
                }
            }
            outcome.is_under_way = true;
        }

        let left = backlog(workflow);
        let releases = outcome.releases(workflow, &left);
        self.store(workflow, outcome.status_patch(workflow, &left), has_marks, releases).await?;
        self.discard(&spent).await?;
        if is_retry {
            retries.begin_again();
        }
        match &outcome.failure {
            Some(failure) if retries.fail(Instant::now()) => self.report(failure),
            None if !left.has_due() => retries.succeed(),
            _ => {}
        }
        next.by(retries.due());
        next.by((!spent.is_empty() && left.has_due()).then(|| Instant::now() + SOON));
        Ok((!releases).then_some(next))
    }

    /// Ensures that the batch has tasks, and that a pod or a standing worker works on them.
    async fn advance(
        &self,
        workflow: &Arc<WorkflowContext>,
        pod: &str,
        batch: &Batch,
        tasks: &mut Vec<Task>,
    ) -> Result<Progress> {
        let presence = |account| self.collector.standing.presence(self.namespace, account);
        if tasks.is_empty() {
            let offer = batch.standing_account().filter(|account| presence(account) == Presence::Ready);
            for task in batch.tasks(pod, workflow, offer) {
                match self.create_task(&task).await? {
                    Some(created) => tasks.push(created),
                    None => return Ok(Progress::Waiting(SOON)),
                }
            }
        }
        let offer = tasks.iter().find_map(|task| task.metadata.labels.text(label::STANDING));
        if tasks.iter().all(Task::is_answered) {
            return Ok(Progress::Ended { failure: Failure::of_tasks(batch.strategy, tasks), has_pod: offer.is_none() });
        }
        if let Some(account) = offer {
            let is_declined = |task: &Task| Job::ArtifactGc.holder(&json!({"status": task.status})) == Some(DECLINED);
            if presence(account) != Presence::Absent && !tasks.iter().any(is_declined) {
                return Ok(Progress::Offered(account.to_owned()));
            }
            tracing::info!(pod, "taking the tasks back from the standing worker");
            for task in tasks.iter() {
                self.label(&task.metadata.name, json!({label::STANDING: null})).await?;
            }
        }
        self.follow_pod(workflow, pod, batch, tasks).await
    }

    /// `None` if the name is taken. A task that Argo made lacks the label that we list by, and gets it here.
    async fn create_task(&self, task: &Value) -> Result<Option<Task>> {
        let name = task["metadata"]["name"].as_str().unwrap_or_default();
        match self.collector.environment.client.send(&ApiRequest::create(TASKS, self.namespace, task)).await {
            Err(error) if error.is_already_exists() => {}
            outcome => {
                return outcome.and_then(|json| decode(&json)).map_err(|error| explain("create task", name, error));
            }
        }
        let found: Option<Value> = self.send(ApiRequest::get(TASKS, self.namespace, name).metadata_only()).await?;
        match found {
            Some(found) if is_owned(&found, self.uid) => self.label(name, json!({label::WORKFLOW: self.name})).await?,
            Some(found) => self.delete(TASKS, name, found["metadata"]["uid"].as_str().unwrap_or_default()).await?,
            None => {}
        }
        Ok(None)
    }

    async fn follow_pod(
        &self,
        workflow: &Arc<WorkflowContext>,
        name: &str,
        batch: &Batch,
        tasks: &[Task],
    ) -> Result<Progress> {
        let Some(pod) = self.send::<Value>(ApiRequest::get(Resource::PODS, self.namespace, name)).await? else {
            let pod = artifact_gc::build(workflow, batch.strategy, &batch.access, tasks);
            let pod = pod.map_err(|error| explain("build pod", name, ApiError::Invalid(error.to_string())))?;
            let created =
                self.collector.environment.client.create_pod(self.namespace, pod, ApiRequest::metadata_only).await;
            created.map_err(|error| explain("create pod", name, error))?;
            tracing::info!(pod = name, "started a pod to delete artifacts");
            return Ok(Progress::Waiting(POD_RECHECK));
        };
        if pod["metadata"]["labels"][label::COMPONENT] != COMPONENT {
            return Err(ApiError::Invalid(format!("pod {name} exists, but is not for artifact GC")));
        }
        let is_leaving = !pod["metadata"]["deletionTimestamp"].is_null();
        if is_leaving || !tasks.iter().any(|task| is_owned(&pod, &task.metadata.uid)) {
            if !is_leaving {
                self.delete(Resource::PODS, name, pod["metadata"]["uid"].as_str().unwrap_or_default()).await?;
            }
            return Ok(Progress::Waiting(SOON));
        }
        let Some(failure) = Failure::of_pod(batch.strategy, &pod, Timestamp::now()) else {
            return Ok(Progress::Waiting(POD_RECHECK));
        };
        // The pod may have answered since the tasks were read.
        let is_answered =
            |fresh: &Task| fresh.is_answered() || tasks.iter().all(|it| it.metadata.uid != fresh.metadata.uid);
        if self.tasks().await?.iter().all(is_answered) {
            return Ok(Progress::Waiting(Duration::ZERO));
        }
        Ok(Progress::Ended { failure: Some(failure), has_pod: true })
    }

    /// Those of this workflow that are not being deleted.
    async fn tasks(&self) -> Result<Vec<Task>> {
        #[derive(serde::Deserialize)]
        struct List {
            items: Vec<Task>,
        }
        let request = ApiRequest::list(TASKS, self.namespace)
            .query("labelSelector", &format!("{}={}", label::WORKFLOW, self.name));
        let mut tasks = self.send(request).await?.map_or(Vec::new(), |list: List| list.items);
        tasks.retain(|task| {
            task.metadata.workflow_uid() == Some(self.uid) && task.metadata.deletion_timestamp.is_none()
        });
        Ok(tasks)
    }

    /// Their pods go with them.
    async fn discard(&self, tasks: &[Task]) -> Result<()> {
        for task in tasks {
            self.delete(TASKS, &task.metadata.name, &task.metadata.uid).await?;
        }
        Ok(())
    }

    /// Writes the changed fields of the status, with the nodes if they have new marks.
    async fn store(&self, workflow: &mut Workflow, mut status: Value, has_marks: bool, releases: bool) -> Result<()> {
        if has_marks {
            match (self.collector.nodes.store(workflow).await, &workflow.status) {
                (Ok(()), Some(stored)) => {
                    status["nodes"] = json!((!stored.nodes.is_empty()).then_some(&stored.nodes));
                    status["compressedNodes"] = json!(stored.compressed_nodes.get());
                    status["offloadNodeStatusVersion"] = json!(stored.offload_node_status_version.get());
                }
                (Err(error), _) if releases && !error.is_transient() => {
                    tracing::warn!(%error, "cannot mark deleted artifacts")
                }
                (outcome, _) => outcome.map_err(|error| ApiError::Invalid(error.to_string()))?,
            }
        }
        if status == json!({}) && !releases {
            return Ok(());
        }
        let mut patch = json!({"metadata": {"resourceVersion": workflow.metadata.resource_version}});
        if status != json!({}) {
            patch["status"] = status;
        }
        if releases {
            patch["metadata"]["finalizers"] = outcome::other_finalizers(workflow);
        }
        let request = ApiRequest::merge_patch(WORKFLOWS, self.namespace, self.name, &patch);
        self.send::<Value>(request.metadata_only()).await.map(drop)
    }

    fn report(&self, failure: &Failure) {
        tracing::warn!("{}", failure.event);
        let subject = Subject::of::<Workflow>(self.namespace, self.name, self.uid);
        self.collector.events.push(Event::warning(subject, "ArtifactGCFailed", failure.event.clone()));
    }

    async fn label(&self, task: &str, labels: Value) -> Result<()> {
        let request = ApiRequest::merge_patch(TASKS, self.namespace, task, &json!({"metadata": {"labels": labels}}));
        self.send::<Value>(request.metadata_only()).await.map(drop)
    }

    async fn delete(&self, resource: Resource, name: &str, uid: &str) -> Result<()> {
        self.send::<Value>(ApiRequest::delete(resource, self.namespace, name, uid).metadata_only()).await.map(drop)
    }

    /// Sends once, so that one workflow's errors hold up no other. `None` means that there is no such object.
    async fn send<T: DeserializeOwned>(&self, request: ApiRequest) -> Result<Option<T>> {
        self.collector.environment.client.find(&request).await?.map(|json| decode(&json)).transpose()
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| ApiError::Invalid(format!("cannot decode a reply: {error}")))
}

/// Says what was refused. A full quota counts as a refusal, so that it shows in the workflow.
fn explain(action: &str, name: &str, error: ApiError) -> ApiError {
    let may_pass = (error.is_transient() && !error.is_over_quota()) || is_terminating(&error);
    if may_pass { error } else { ApiError::Invalid(format!("cannot {action} {name}: {error}")) }
}

fn is_terminating(error: &ApiError) -> bool {
    error.is_forbidden() && error.to_string().ends_with("because it is being terminated")
}
