//! Decides, with no I/O, what to do next about one workflow's task set and agent, and what to tell its run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::standing::Presence;
use argosy_core::{NodeResult, Phase, Template};
use argosy_engine::WorkflowContext;
use argosy_pods::build::agent;
use serde_json::{Value, json};

use super::seen::{Agent, Seen, TaskSet, error_result};

/// A task set is one object, rewritten at each change. Tasks beyond this many bytes wait their turn outside it.
const ROOM: usize = 384 << 10;
const NO_ROOM: &str = "waiting for room in the task set";
/// How many agents in a row may exit with work to do.
const MAX_EXITS: u32 = 3;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Find out whether the workflow with this UID ended while no controller ran.
    CheckOwner(String),
    CreateSet,
    /// Leave the set to the standing agents of this service account, or take it back from them.
    Offer(Option<String>),
    /// Add these tasks to the spec, and take those out.
    Edit {
        add: BTreeMap<String, Value>,
        remove: Vec<String>,
    },
    ClearResults(Vec<String>),
    CompleteSet,
    DeleteSet,
    CreatePod,
    ReadPod,
    /// In a hurry, if another agent needs the name.
    DeletePod {
        hurry: bool,
    },
}

#[derive(Default)]
pub(super) struct State {
    pub(super) set: Option<Seen<TaskSet>>,
    pub(super) pod: Option<Seen<Agent>>,
    /// The attempt that has started tasks.
    pub(super) workflow: Option<Arc<WorkflowContext>>,
    /// The UID of a workflow that has ended, and may have left its task set or agent.
    pub(super) ended: Option<String>,
    /// The UID of a workflow whose end we will be told of.
    pub(super) followed: Option<String>,
    /// Why the last step has to be tried again.
    pub(super) obstacle: Option<String>,
    /// The pod must be read before it is relied on.
    pub(super) pod_in_doubt: bool,
    /// The server refused an edit, so tasks go one by one until the culprit is found.
    pub(super) cautious: bool,
    /// We may not patch the status, as under Argo's own role.
    pub(super) keeps_results: bool,
    pub(super) exits: u32,
    /// Of the standing agents that could serve the workflow.
    pub(super) standing: Presence,
    tasks: HashMap<String, Task>,
    /// The IDs of `tasks`, and some that are forgotten, in the order of their start.
    order: Vec<String>,
    forgotten: HashSet<String>,
}

struct Task {
    template: Value,
    size: usize,
    /// Our own answer, in place of the agent's.
    failure: Option<NodeResult>,
    told: NodeResult,
}

impl State {
    pub(super) fn begin_run(&mut self, uid: &str) {
        self.lose_run();
        self.ended.take_if(|ended| ended == uid);
        self.followed = Some(uid.to_owned());
    }

    pub(super) fn lose_run(&mut self) {
        let (set, pod, ended) = (self.set.take(), self.pod.take(), self.ended.take());
        *self = Self { set, pod, ended, followed: self.followed.take(), ..Self::default() };
    }

    pub(super) fn start(&mut self, workflow: Arc<WorkflowContext>, id: String, template: &Template) {
        self.workflow = Some(workflow);
        self.forgotten.remove(&id);
        if !self.tasks.contains_key(&id) {
            let (template, told) = (json!(template), pending(String::new()));
            self.order.push(id.clone());
            self.tasks.insert(id, Task { size: template.to_string().len(), template, failure: None, told });
        }
    }

    pub(super) fn forget(&mut self, id: String) {
        self.tasks.remove(&id);
        self.forgotten.insert(id);
    }

    pub(super) fn fail(&mut self, id: &str, message: &str) {
        if let Some(task) = self.tasks.get_mut(id) {
            task.failure = Some(error_result(message));
        }
    }

    pub(super) fn fail_open_tasks(&mut self, message: &str) {
        let open: Vec<String> = self.open_tasks().map(|(id, _)| id.clone()).collect();
        open.iter().for_each(|id| self.fail(id, message));
    }

    pub(super) fn doubt_agent(&mut self) {
        let is_awaited = self.pod.as_ref().is_some_and(|pod| pod.is_leaving() || pod.content != Agent::Working);
        self.pod_in_doubt |= is_awaited && self.open_tasks().next().is_some();
    }

    /// The service account of the standing agents that a new task set should go to.
    pub(super) fn offer(&self) -> Option<&str> {
        let is_wanted = self.standing == Presence::Ready && self.pod.is_none() && !self.has_plugin_task();
        agent::standing_account(self.workflow.as_ref().filter(|_| is_wanted)?)
    }

    /// Whether tasks wait for a standing agent, of whose death no event tells.
    pub(super) fn relies_on_standing(&self) -> bool {
        (self.offered_to().is_some() || !self.may_create_pod()) && self.open_tasks().next().is_some()
    }

    /// Whether tasks wait for room, which only the release of others can make.
    pub(super) fn is_crowded(&self) -> bool {
        let has_outsider = |set: &TaskSet| self.open_tasks().any(|(id, _)| !set.tasks.contains(id));
        self.used() >= ROOM && self.own_set().is_some_and(has_outsider)
    }

    /// The results that the run has not been told yet.
    pub(super) fn news(&mut self) -> Vec<(String, NodeResult)> {
        let (delay, is_full) = (self.delay(), self.used() >= ROOM);
        let mut news = Vec::new();
        for (id, task) in self.tasks.iter().filter(|(_, task)| !task.told.phase.is_final()) {
            let is_outside = self.own_set().is_some_and(|set| !set.tasks.contains(id));
            let result = match (task.failure.as_ref().or(self.answer(id)), &delay) {
                (Some(answer), Some(delay)) if !answer.phase.is_final() => {
                    NodeResult { message: delay.as_str().into(), ..answer.clone() }
                }
                (Some(answer), _) => answer.clone(),
                (None, Some(delay)) => pending(delay.clone()),
                // Room comes and goes with each answer, which must not rewrite every node that still waits.
                (None, None) if is_outside && !is_full && task.told.message == NO_ROOM => continue,
                (None, None) if is_outside && is_full => pending(NO_ROOM.to_owned()),
                (None, None) => pending(String::new()),
            };
            if result != task.told {
                news.push((id.clone(), result));
            }
        }
        for (id, result) in &news {
            self.tasks.entry(id.clone()).and_modify(|task| task.told = result.clone());
        }
        news
    }

    pub(super) fn next_step(&mut self) -> Option<Step> {
        self.order.retain(|id| self.tasks.contains_key(id));
        if let Some(step) = self.clean_up() {
            return Some(step);
        }
        if self.pod_in_doubt {
            return Some(Step::ReadPod);
        }
        let workflow = self.workflow.clone().filter(|_| self.open_tasks().next().is_some());
        if let Some(workflow) = &workflow {
            // An older agent must be gone before there is a new task set for it to write to.
            if let Some(pod) = self.pod.as_ref().filter(|pod| pod.is_stale(workflow)) {
                return (!is_hurried(pod)).then_some(Step::DeletePod { hurry: true });
            }
            match &self.set {
                None => return Some(Step::CreateSet),
                Some(set) if set.is_stale(workflow) => return Some(Step::DeleteSet),
                Some(_) => {}
            }
            if let Some(step) = self.reconsider_offer() {
                return Some(step);
            }
        }
        if let Some(step) = self.bury_agent() {
            return Some(step);
        }
        let needs_agent = workflow.is_some() && self.may_create_pod() && self.offered_to().is_none();
        self.edit()
            .or_else(|| (needs_agent && self.pod.is_none()).then_some(Step::CreatePod))
            .or_else(|| self.clear_results())
    }

    /// The task set is completed last: while it is open, a restarted controller finds it and tries again.
    fn clean_up(&mut self) -> Option<Step> {
        let pod = self.pod.as_ref().filter(|pod| !pod.is_leaving());
        if let Some(uid) = &self.ended {
            if pod.is_some_and(|pod| pod.is_owned_by(uid)) {
                return Some(Step::DeletePod { hurry: false });
            }
            if self.set.as_ref().is_some_and(|set| set.is_owned_by(uid)) {
                return Some(Step::CompleteSet);
            }
            self.followed.take_if(|followed| followed == uid);
            self.ended = None;
        }
        let owner = self.set.as_ref().map(|set| &set.metadata).or(pod.map(|pod| &pod.metadata))?.workflow_uid()?;
        let is_unknown = self.workflow.is_none() && self.followed.as_deref() != Some(owner);
        is_unknown.then(|| Step::CheckOwner(owner.to_owned()))
    }

    /// A set that may have a pod is never offered later: no cache could prove that the pod is gone.
    fn reconsider_offer(&self) -> Option<Step> {
        let set = self.own_set()?;
        let Some(account) = self.offered_to() else {
            let offer = self.offer().filter(|_| !self.may_create_pod() && !set.is_declined)?;
            return Some(Step::Offer(Some(offer.to_owned())));
        };
        let is_served = self.standing != Presence::Absent
            && !set.is_declined
            && agent::standing_account(self.workflow.as_ref()?) == Some(account);
        // A plugin's task waits for the calls under way, which the pod would otherwise make again.
        let is_idle = || self.open_tasks().all(|(id, _)| !set.tasks.contains(id));
        (!is_served || (self.has_plugin_task() && is_idle())).then_some(Step::Offer(None))
    }

    fn offered_to(&self) -> Option<&str> {
        self.set.as_ref()?.metadata.labels.text(label::STANDING)
    }

    fn has_plugin_task(&self) -> bool {
        self.open_tasks().any(|(_, task)| task.template.get("plugin").is_some())
    }

    fn may_create_pod(&self) -> bool {
        self.workflow.as_ref().is_none_or(|workflow| workflow.settings.config.disable_agent_pod_creation != Some(true))
    }

    /// Deletes an agent that will do no more, so that later tasks, such as retries, get a new one.
    fn bury_agent(&mut self) -> Option<Step> {
        let cause = match &self.pod.as_ref().filter(|pod| !pod.is_leaving())?.content {
            Agent::Working | Agent::Starting(_) => return None,
            Agent::Exited if self.exits + 1 < MAX_EXITS => return Some(Step::DeletePod { hurry: true }),
            Agent::Exited => "it keeps exiting before its tasks are done".to_owned(),
            Agent::Failed(cause) => cause.clone(),
        };
        self.fail_open_tasks(&format!("agent pod failed with reason:\"{cause}\""));
        Some(Step::DeletePod { hurry: true })
    }

    fn edit(&mut self) -> Option<Step> {
        let set = self.own_set()?;
        let has_failed = |id: &String| self.tasks.get(id).is_some_and(|task| task.failure.is_some());
        let remove: Vec<String> =
            set.tasks.iter().filter(|id| self.forgotten.contains(*id) || has_failed(id)).cloned().collect();
        if self.cautious {
            if !remove.is_empty() {
                return Some(Step::Edit { add: BTreeMap::new(), remove });
            }
            if let Some(step) = self.clear_results() {
                return Some(step);
            }
        }
        let (mut add, mut used) = (BTreeMap::new(), self.used());
        let awaits_pod = self.offered_to().is_some() && self.has_plugin_task();
        for (id, task) in self.open_tasks().filter(|(id, _)| !set.tasks.contains(*id)) {
            if awaits_pod || used >= ROOM || (self.cautious && !add.is_empty()) {
                break;
            }
            used += task.size;
            add.insert(id.clone(), task.template.clone());
        }
        self.cautious &= !add.is_empty();
        (!add.is_empty() || !remove.is_empty()).then_some(Step::Edit { add, remove })
    }

    /// A result goes after its task. The other way round, a restarted agent would run the task again.
    fn clear_results(&self) -> Option<Step> {
        let set = self.own_set().filter(|_| !self.keeps_results)?;
        let is_spent = |id: &&String| self.forgotten.contains(*id) && !set.tasks.contains(*id);
        let spent: Vec<String> = set.results.keys().filter(is_spent).cloned().collect();
        (!spent.is_empty()).then_some(Step::ClearResults(spent))
    }

    fn own_set(&self) -> Option<&TaskSet> {
        let set = self.set.as_ref()?;
        self.workflow.as_ref().is_none_or(|workflow| !set.is_stale(workflow)).then_some(&set.content)
    }

    fn answer(&self, id: &str) -> Option<&NodeResult> {
        self.own_set()?.results.get(id).filter(|result| result.phase != Phase::Unset)
    }

    fn is_open(&self, id: &str, task: &Task) -> bool {
        task.failure.is_none()
            && !task.told.phase.is_final()
            && !self.answer(id).is_some_and(|answer| answer.phase.is_final())
    }

    fn open_tasks(&self) -> impl Iterator<Item = (&String, &Task)> {
        self.order.iter().filter_map(|id| self.tasks.get_key_value(id)).filter(|(id, task)| self.is_open(id, task))
    }

    /// The bytes that this run's tasks take in the set.
    fn used(&self) -> usize {
        let inside = self.own_set().into_iter().flat_map(|set| &set.tasks);
        inside.filter_map(|id| self.tasks.get(id)).map(|task| task.size).sum()
    }

    /// Why no task is being worked on.
    fn delay(&self) -> Option<String> {
        if self.obstacle.is_some() {
            return self.obstacle.clone();
        }
        let (pod, workflow) = (self.pod.as_ref()?, self.workflow.as_ref()?);
        let name = agent::name(&workflow.name);
        match &pod.content {
            _ if pod.is_leaving() => Some(format!("waiting for the old agent pod {name} to be deleted")),
            Agent::Starting(reason) if reason.is_empty() => Some(format!("waiting for agent pod {name}")),
            Agent::Starting(reason) => Some(format!("waiting for agent pod {name}: {reason}")),
            _ => None,
        }
    }
}

fn pending(message: String) -> NodeResult {
    NodeResult { phase: Phase::Pending, message: message.into(), ..NodeResult::default() }
}

/// Whether the pod is being deleted with the shortest grace period that still waits for the kubelet.
fn is_hurried(pod: &Seen<Agent>) -> bool {
    let seconds = pod.metadata.unknown.get("deletionGracePeriodSeconds").and_then(Value::as_u64);
    pod.is_leaving() && seconds.is_none_or(|seconds| seconds <= 1)
}
