//! The backend of HTTP and plugin templates. It hands them to a workflow's agent through its task set, and brings the
//! answers back.
//!
//! A workflow that has tasks, a task set or an agent gets a clerk. Its [`state`] decides each next step from what is
//! wanted and what was [`seen`], and [`steps`] carries that out. Everything can be derived again after a restart.

mod seen;
mod state;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::Template;
use argosy_core::keys::label;
use argosy_core::standing::{HEARTBEAT, Job};
use argosy_engine::execution::ExecutionSpec;
use argosy_engine::{Event, NodeId, WorkflowContext};
use argosy_pods::build::agent;
use argosy_runtime::{
    Backoff, BucketGuard, Change, Environment, Header, HeldBuckets, Resource, StandingWorkers, Unlabelled, Watch, lock,
};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::Instrument;

use self::state::State;
use self::steps::{Setback, TASK_SETS};
use crate::handle::{Ending, RunHandle, WorkflowId};

/// How often to read an agent's pod that tasks wait for. No watch tells of a pod that came and went during its gap.
const RECHECK: Duration = Duration::from_secs(30);

/// How often to read an old agent's pod that has the name. It may be in another replica's bucket.
const RECHECK_LEAVING: Duration = Duration::from_secs(1);

/// How long a workflow's end waits for its task set to be closed. After that, the set is closed behind it.
const CLOSING: Duration = Duration::from_secs(5);

/// A task set has its workflow's name, whatever the UID.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    namespace: String,
    name: String,
    /// The bucket and epoch, unless this replica is alone.
    term: Option<(u32, u64)>,
}

pub(crate) struct TaskSets {
    environment: Environment,
    clerks: Mutex<HashMap<Key, UnboundedSender<Message>>>,
    standing: StandingWorkers,
}

enum Message {
    Start(RunHandle, Arc<WorkflowContext>, NodeId, Arc<Template>),
    Release(RunHandle, NodeId),
    /// The workflow with this UID is about to end. The sender is dropped once it need not wait any longer.
    Close(String, oneshot::Sender<()>),
    Ended(String, Ending),
    Set(Change),
    Pod(Change),
}

impl TaskSets {
    pub(crate) fn new(environment: &Environment) -> Arc<Self> {
        let environment = environment.clone();
        Arc::new(Self { environment, clerks: Mutex::default(), standing: StandingWorkers::default() })
    }

    pub(crate) fn start(self: &Arc<Self>, bucket_guard: &BucketGuard, run: &RunHandle, spec: &ExecutionSpec) {
        let WorkflowId { namespace, name, .. } = &**run.workflow();
        let start =
            Message::Start(run.clone(), spec.workflow().clone(), spec.node_id().into(), spec.template().clone());
        self.post(bucket_guard, namespace, name, start);
    }

    /// Takes a task out of the task set.
    pub(crate) fn release(self: &Arc<Self>, bucket_guard: &BucketGuard, run: &RunHandle, node: NodeId) {
        let WorkflowId { namespace, name, .. } = &**run.workflow();
        self.post(bucket_guard, namespace, name, Message::Release(run.clone(), node));
    }

    /// Returns once the agent is deleted and the task set is completed, or that has met an obstacle.
    pub(crate) async fn close(self: &Arc<Self>, bucket_guard: &BucketGuard, workflow: &WorkflowId) {
        let (waiter, closed) = oneshot::channel();
        self.post(bucket_guard, &workflow.namespace, &workflow.name, Message::Close(workflow.uid.clone(), waiter));
        if timeout(CLOSING, closed).await.is_err() {
            tracing::debug!("the workflow ends ahead of its task set");
        }
    }

    pub(crate) fn ended(self: &Arc<Self>, bucket_guard: &BucketGuard, workflow: &WorkflowId, ending: Ending) {
        self.post(bucket_guard, &workflow.namespace, &workflow.name, Message::Ended(workflow.uid.clone(), ending));
    }

    /// Watches open task sets, agents' pods and standing agents, and never returns.
    pub(crate) async fn watch(self: Arc<Self>) {
        let (namespace, instance) = (&self.environment.managed_namespace, self.environment.instance_selector());
        let sets = Watch::new(TASK_SETS, namespace).labels(format!("{}!=true,{instance}", label::COMPLETED));
        let agents = format!("{}={},{instance}", label::COMPONENT, agent::COMPONENT);
        let pods = Watch::new(Resource::PODS, namespace).labels(agents);
        let [sets, pods] = [sets, pods].map(|watch| self.environment.shard.watch(watch, Unlabelled::WhenAlone));
        let route =
            |held: &HeldBuckets, change: Change, wrap: fn(Change) -> Message, name_of: fn(&Header) -> Option<&str>| {
                let header = match &change {
                    Change::Applied(object) => &object.header,
                    Change::Left(header) => header,
                    Change::Listed => return,
                };
                let bucket_guard = held.guard(Unlabelled::WhenAlone.home(header));
                if let Some((name, bucket_guard)) = name_of(header).map(str::to_owned).zip(bucket_guard) {
                    self.post(&bucket_guard, &header.namespace.clone(), &name, wrap(change));
                }
            };
        let route_set = |held: &HeldBuckets, change| route(held, change, Message::Set, |set| Some(&set.name));
        let route_pod =
            |held: &HeldBuckets, change| route(held, change, Message::Pod, |pod| agent::workflow_of(&pod.name));
        tokio::join!(
            self.standing.follow(&self.environment, Job::Http),
            sets.run(self.environment.client.clone(), route_set),
            pods.run(self.environment.client.clone(), route_pod),
        );
    }

    fn post(self: &Arc<Self>, bucket_guard: &BucketGuard, namespace: &str, name: &str, message: Message) {
        let term = (!self.environment.shard.is_alone()).then(|| (bucket_guard.bucket(), bucket_guard.epoch()));
        let key = Key { namespace: namespace.to_owned(), name: name.to_owned(), term };
        let mut clerks = lock(&self.clerks);
        if clerks.get(&key).is_none_or(UnboundedSender::is_closed) {
            if matches!(
                message,
                Message::Close(..) | Message::Ended(..) | Message::Set(Change::Left(_)) | Message::Pod(Change::Left(_))
            ) {
                return;
            }
            let (sender, inbox) = mpsc::unbounded_channel();
            let state = State::default();
            let clerk = Clerk { task_sets: self.clone(), key: key.clone(), inbox, run: None, closer: None, state };
            let span = tracing::info_span!(parent: None, "tasks", namespace, workflow = name);
            tokio::spawn(clerk.serve(bucket_guard.clone()).instrument(span));
            clerks.insert(key.clone(), sender);
        }
        // A clerk closes its inbox only under the same lock.
        let _ = clerks.get(&key).map(|clerk| clerk.send(message).is_ok());
    }
}

struct Clerk {
    task_sets: Arc<TaskSets>,
    key: Key,
    inbox: UnboundedReceiver<Message>,
    run: Option<RunHandle>,
    /// The run that waits to end.
    closer: Option<oneshot::Sender<()>>,
    state: State,
}

impl Clerk {
    /// A step that is cut short does no harm: the bucket's next owner derives it again.
    async fn serve(mut self, bucket_guard: BucketGuard) {
        if bucket_guard.ending().run_until_cancelled(self.work()).await.is_none() {
            lock(&self.task_sets.clerks).remove(&self.key);
        }
    }

    async fn work(&mut self) {
        let (mut backoff, mut resume) = (Backoff::default(), Instant::now());
        self.task_sets.standing.listed().await;
        loop {
            // What has piled up during the last step shares the next one.
            while let Ok(message) = self.inbox.try_recv() {
                self.take(message);
            }
            if self.run.as_ref().is_some_and(|run| run.dropped().is_cancelled()) {
                self.run = None;
                self.state.lose_run();
            }
            let account = self.state.workflow.as_deref().and_then(agent::standing_account);
            let presence = account.map(|account| self.task_sets.standing.presence(&self.key.namespace, account));
            self.state.standing = presence.unwrap_or_default();
            let is_due = Instant::now() >= resume;
            let step = if is_due { self.state.next_step() } else { None };
            if is_due && step.is_none() {
                self.state.obstacle = None;
            }
            self.tell();
            if step.is_none() {
                self.closer = None;
            }
            if let Some(step) = step {
                let Key { namespace, name, .. } = &self.key;
                match steps::carry_out(&self.task_sets.environment.client, namespace, name, &mut self.state, step).await
                {
                    Ok(()) => {
                        backoff.reset();
                        self.state.obstacle = None;
                    }
                    Err(setback) => {
                        self.suffer(setback, backoff.is_fresh());
                        resume = Instant::now() + backoff.next_delay();
                    }
                }
            } else if self.retire() {
                return;
            } else {
                self.wait((!is_due).then_some(resume)).await;
            }
        }
    }

    async fn wait(&mut self, resume: Option<Instant>) {
        let patience = match &self.state.pod {
            Some(pod) if pod.is_leaving() => RECHECK_LEAVING,
            _ if self.state.relies_on_standing() => HEARTBEAT,
            _ => RECHECK,
        };
        match timeout_at(resume.unwrap_or_else(|| Instant::now() + patience), self.inbox.recv()).await {
            Ok(Some(message)) => self.take(message),
            Err(_) if resume.is_none() => self.state.doubt_agent(),
            Ok(None) | Err(_) => {}
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Start(run, workflow, id, template) => {
                self.follow(run);
                self.state.start(workflow, id.to_string(), &template);
            }
            Message::Release(run, node) => {
                self.follow(run);
                self.state.forget(node.to_string());
            }
            Message::Close(uid, closer) => {
                self.closer = Some(closer);
                self.end(uid, Ending::Finished);
            }
            Message::Ended(uid, ending) => self.end(uid, ending),
            Message::Set(change) => seen::note(&mut self.state.set, change),
            Message::Pod(change) => seen::note(&mut self.state.pod, change),
        }
    }

    fn end(&mut self, uid: String, ending: Ending) {
        if self.run.take_if(|run| run.workflow().uid == uid).is_some() {
            self.state.lose_run();
        }
        if ending != Ending::Untouched {
            self.state.ended = Some(uid);
        }
    }

    /// A restored run starts its open tasks again, and is told their answers again.
    fn follow(&mut self, run: RunHandle) {
        let is_same = |own: &RunHandle| own.number() == run.number() && Arc::ptr_eq(own.workflow(), run.workflow());
        if !self.run.as_ref().is_some_and(is_same) {
            self.state.begin_run(&run.workflow().uid);
            self.run = Some(run);
        }
    }

    fn tell(&mut self) {
        let Some(run) = &self.run else { return };
        let news = self.state.news();
        let has_ending = news.iter().any(|(_, result)| result.phase.is_final());
        for (node_id, result) in news {
            run.send(Event::Execution(node_id.as_str().into(), Box::new(result.into())));
        }
        if has_ending && self.state.is_crowded() {
            run.send(Event::Crowded);
        }
    }

    fn suffer(&mut self, setback: Setback, is_news: bool) {
        match setback {
            Setback::Delay(reason) => {
                if is_news {
                    tracing::info!(reason, "tasks are waiting");
                }
                self.state.obstacle = Some(reason);
            }
            Setback::Refusal(reason) => {
                tracing::warn!(reason, "cannot serve the task set");
                self.state.fail_open_tasks(&reason);
            }
        }
    }

    fn retire(&mut self) -> bool {
        let mut clerks = lock(&self.task_sets.clerks);
        let idle = self.run.is_none() && self.state.set.is_none() && self.state.pod.is_none() && self.inbox.is_empty();
        if idle {
            clerks.remove(&self.key);
        }
        idle
    }
}
