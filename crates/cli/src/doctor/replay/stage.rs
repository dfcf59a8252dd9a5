//! The world of a replay: a recording answers the engine, and plays its steps and the people who stepped in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use argosy_core::config::Config;
use argosy_core::{NodeKind, NodeResult, NodeStatus, Phase, Workflow};
use argosy_engine::execution::{
    Action, Command, ExecutionKind, ExecutionReport, ExecutionSpec, ExecutionState, Found, MemberReport, Outcome,
};
use argosy_engine::time::after;
use argosy_engine::{Effect, Event, LockState, NodeId, Request, Zone};
use argosy_local::Host;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::recording::{Recording, key_of};
use crate::offline::{self, Builder, World};

/// Recorded times are whole seconds. This much puts a happening before or after the others of its second.
const NUDGE: SignedDuration = SignedDuration::from_millis(1);
/// How long after a halt Argo may still let a step succeed.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A replay is given up after so many effects for each recorded node and for a thousand more, as when a retry never ends.
const EFFECTS_PER_NODE: usize = 50;

/// What the controller's environment changes in how a workflow goes.
#[derive(Default)]
pub(super) struct Controller {
    pub zone: Zone,
    pub transient_error_pattern: Option<String>,
    pub unlimited_recursion: bool,
}

/// What came of a replay.
pub(super) struct Replay {
    pub workflow: Workflow,
    pub is_finished: bool,
    /// A ConfigMap that the engine asked for in vain.
    pub missing_config_map: Option<String>,
}

enum Happening {
    End(NodeId),
    Resume(NodeId, NodeResult),
    Halt,
}

struct Execution {
    /// A task leaves nothing that a restored run could find.
    found: Option<Found>,
    report: ExecutionReport,
    /// The last report, until it is due.
    ending: Option<ExecutionReport>,
}

struct Stage<'a> {
    recording: &'a Recording<'a>,
    host: Host,
    builder: Builder,
    events: Vec<Event>,
    /// By moment, and then in the order of scheduling.
    agenda: BTreeMap<(Timestamp, usize), Happening>,
    scheduled: usize,
    executions: BTreeMap<NodeId, Execution>,
    /// The Suspend nodes that have been seen to.
    attended: HashSet<String>,
    resumed: Vec<(NodeId, NodeResult)>,
    is_halting: bool,
    /// By the name of a cache and a key, the nodes that looked there and have yet to in the replay.
    lookups: HashMap<(String, String), Vec<&'a NodeStatus>>,
    effects_left: usize,
    missing_config_map: Option<String>,
}

/// `objects` are by their keys in a host. Random values are derived from `seed`.
pub(super) fn play(
    recording: &Recording<'_>,
    objects: &BTreeMap<String, Arc<Value>>,
    controller: &Controller,
    seed: u64,
) -> serde_json::Result<Replay> {
    let mut host = offline::host_of(&recording.submitted(), Config::default(), controller.zone.clone());
    host.now = recording.start;
    host.objects = objects.clone();
    host.settings.random_key = seed.into();
    host.settings.transient_error_pattern = controller.transient_error_pattern.clone();
    host.settings.unlimited_recursion = controller.unlimited_recursion;
    let mut stage = Stage::new(recording, host);
    offline::drive(&mut stage)?;
    let workflow = offline::take_workflow(&mut stage.host)?;
    Ok(Replay { workflow, is_finished: stage.host.is_finished, missing_config_map: stage.missing_config_map })
}

impl<'a> Stage<'a> {
    fn new(recording: &'a Recording<'a>, host: Host) -> Self {
        let mut lookups = HashMap::<_, Vec<_>>::new();
        for node in recording.nodes.all().filter(|node| !node.is_attempt()) {
            if let Some(lookup) = &node.memoization_status {
                lookups.entry((lookup.cache_name.to_string(), lookup.key.to_string())).or_default().push(node);
            }
        }
        let edited = recording.halt.iter().filter(|halt| halt.edit.is_some());
        Self {
            recording,
            host,
            builder: Builder::default(),
            events: Vec::new(),
            agenda: edited.map(|halt| ((halt.moment, 0), Happening::Halt)).collect(),
            scheduled: 0,
            executions: BTreeMap::new(),
            attended: HashSet::new(),
            resumed: Vec::new(),
            is_halting: false,
            lookups,
            effects_left: EFFECTS_PER_NODE * (recording.status.nodes.len() + 1000),
            missing_config_map: None,
        }
    }

    fn schedule(&mut self, moment: Timestamp, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((moment, self.scheduled), happening);
    }

    fn command(&mut self, Command { node, kind, action }: Command) {
        match action {
            Action::Start(spec) | Action::Follow(spec) => {
                if !self.executions.contains_key(&node) {
                    self.start(node.clone(), kind, &spec);
                }
                self.report(node);
            }
            Action::Stop => {
                if let Some(execution) = self.executions.get_mut(&node) {
                    execution.ending.get_or_insert_with(|| ended(Phase::Failed, ""));
                }
                self.end(node);
            }
            Action::Cancel | Action::Discard | Action::Release => drop(self.executions.remove(&node)),
        }
    }

    fn report(&mut self, node: NodeId) {
        if let Some(execution) = self.executions.get(&node) {
            self.events.push(Event::Execution(node, Box::new(execution.report.clone())));
        }
    }

    fn end(&mut self, node: NodeId) {
        if let Some(execution) = self.executions.get_mut(&node)
            && let Some(ending) = execution.ending.take()
        {
            execution.report = ending;
            self.report(node);
        }
    }

    /// Its pod is built as the controller would build it, since a step also fails if that cannot be done.
    fn start(&mut self, id: NodeId, kind: ExecutionKind, spec: &ExecutionSpec) {
        let (key, now, is_pod) = (key_of(spec.node_name()), self.host.now, kind == ExecutionKind::Container);
        let recorded = self.recording.nodes.get(&key).filter(|node| node.phase.is_completed());
        let is_daemon = spec.template().daemon == Some(true);
        let ip = recorded.map(|node| node.pod_ip.clone()).unwrap_or_default();
        let was_never_ready = is_daemon && ip.is_empty() && recorded.is_none_or(|node| node.phase != Phase::Succeeded);
        let state = if was_never_ready { ExecutionState::Pending } else { ExecutionState::Running { ip } };
        let host = recorded.map(|node| node.host_node_name.clone());
        let fault = is_pod.then(|| spec.plan().and_then(|plan| self.builder.build(&plan)).err()).flatten();
        // The drivers are in the controller's settings, of which a recording has none.
        let fault = fault.filter(|fault| !fault.starts_with("artifact driver "));
        let ending = match (fault, recorded) {
            (Some(fault), _) => Some((now, ended(Phase::Error, &fault))),
            // It served until the engine had no more use for it.
            (None, Some(node)) if is_daemon && node.phase == Phase::Succeeded => None,
            (None, Some(node)) => Some((self.end_of(&key, node), self.last_report(&key, node))),
            (None, None) => self.assumed_end(&key).map(|(moment, phase)| (moment, ended(phase, ""))),
        };
        let ending = ending.map(|(moment, report)| {
            self.schedule(moment, Happening::End(id.clone()));
            report
        });
        let found = Found { node: id.clone(), node_name: Some(spec.node_name().to_owned()), created: Some(now) };
        let report = ExecutionReport { host, ..state.into() };
        self.executions.insert(id, Execution { found: is_pod.then_some(found), report, ending });
    }

    /// Steps end at their recorded times, and so in their recorded order. Around a halt, the outcome says which came first.
    fn end_of(&self, key: &str, node: &NodeStatus) -> Timestamp {
        let end = node.finished_at.get().unwrap_or(self.recording.end);
        match self.recording.halt_of(key).filter(|halt| *halt <= end) {
            Some(halt) if node.phase == Phase::Succeeded && end <= after(halt, GRACE) => after(halt, -NUDGE),
            Some(_) => after(end, NUDGE),
            None => end,
        }
    }

    /// A step with no recorded outcome runs for ever, so that nothing is derived from a guess. The exceptions are those
    /// that no later step depends on: one that Argo left unfinished, a hook, and one that `failFast` has overtaken.
    fn assumed_end(&self, key: &str) -> Option<(Timestamp, Phase)> {
        let Recording { nodes, status, end, .. } = self.recording;
        if nodes.get(key).is_some_and(|node| !node.phase.is_final()) {
            return Some((*end, status.phase));
        }
        let is_hook = key.contains(".hooks.") || key.contains(".onExit");
        let overtaken = || self.recording.fast_failure_around(key)?.finished_at.get();
        is_hook.then_some(self.host.now).or_else(overtaken).map(|moment| (moment, Phase::Succeeded))
    }

    fn last_report(&self, key: &str, node: &NodeStatus) -> ExecutionReport {
        let tree = &self.recording.nodes.tree;
        let inside = self.recording.nodes.place(key).into_iter().flat_map(|at| &tree.contents[at]);
        let members = inside.map(|&at| tree.nodes[at]).filter(|member| member.kind == NodeKind::Container);
        let members = members.map(|member| MemberReport {
            name: member.name.rsplit('.').next().unwrap_or_default().into(),
            phase: member.phase,
            message: member.message.to_string(),
            finished_at: member.finished_at.get(),
        });
        let outcome = Outcome {
            outputs: node.outputs.clone(),
            finished_at: node.finished_at.get(),
            is_reproducible: true,
            ..Outcome::new(node.phase, node.message.as_str())
        };
        ExecutionReport { members: members.collect(), ..ExecutionState::Ended(outcome).into() }
    }

    /// Plays the person who resumed or stopped a Suspend node. If its own time ran out, the engine is there first.
    fn attend_to(&mut self, node: &NodeStatus) {
        let key = key_of(&node.name);
        let recorded = self.recording.nodes.get(&key).filter(|it| it.kind == NodeKind::Suspend && it.phase.is_final());
        let Some(recorded) = recorded.filter(|_| node.phase == Phase::Running) else { return };
        if !self.attended.insert(node.id.to_string()) {
            return;
        }
        let times = recorded.started_at.get().zip(recorded.finished_at.get());
        let moment = match times.filter(|_| recorded.phase == Phase::Succeeded) {
            Some((start, end)) => after(self.host.now, end.duration_since(start)).min(self.end_of(&key, recorded)),
            None => self.end_of(&key, recorded),
        };
        let (phase, message, outputs) =
            (recorded.phase, recorded.message.clone(), recorded.outputs.as_deref().cloned());
        let result = NodeResult { phase, message, outputs, ..NodeResult::default() };
        self.schedule(moment, Happening::Resume(node.id.as_str().into(), result));
    }

    /// The cache entry that the asking node found. A request does not name its node, so where several looked under one
    /// key, it is the first of them that the run has made.
    fn cached(&mut self, name: &str, key: &str) -> Option<Value> {
        let waiting = self.lookups.get_mut(&(name.to_owned(), key.to_owned()))?;
        let is_hit = |node: &NodeStatus| node.memoization_status.as_ref().is_some_and(|it| it.hit == Some(true));
        let is_alike = |one: &&NodeStatus| is_hit(one) == is_hit(waiting[0]) && one.outputs == waiting[0].outputs;
        let made = || self.host.run.as_ref()?.nodes().find_map(|made| waiting.iter().position(|it| it.id == made.id));
        let position = if waiting.iter().all(is_alike) { 0 } else { made().unwrap_or(0) };
        let node = if waiting.len() > 1 { waiting.swap_remove(position) } else { waiting[0] };
        is_hit(node).then(|| json!({"outputs": node.outputs, "creationTimestamp": self.host.now}))
    }

    /// Gives the host the object that a request is about.
    fn prepare(&mut self, request: &Request) {
        let Some(place) = Host::key_of(request) else { return };
        match request {
            Request::CacheEntry { name, key } => match self.cached(name, key) {
                Some(entry) => drop(self.host.objects.insert(place, entry.into())),
                None => drop(self.host.objects.remove(&place)),
            },
            Request::ConfigMap { name } if !self.host.objects.contains_key(&place) => {
                self.missing_config_map = Some(name.clone());
            }
            _ => {}
        }
    }
}

fn ended(phase: Phase, message: &str) -> ExecutionReport {
    ExecutionState::Ended(Outcome::new(phase, message)).into()
}

impl World for Stage<'_> {
    fn host(&mut self) -> &mut Host {
        &mut self.host
    }

    fn attach(&mut self) {
        self.events = self.executions.values().filter_map(|it| it.found.clone()).map(Event::Found).collect();
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn next_happening(&self) -> Option<Timestamp> {
        self.agenda.first_key_value().map(|((moment, _), _)| *moment)
    }

    fn happen(&mut self) {
        while let Some(due) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.host.now) {
            match due.remove() {
                Happening::End(node) => self.end(node),
                Happening::Resume(node, result) => self.resumed.push((node, result)),
                Happening::Halt => self.is_halting = true,
            }
        }
    }

    fn has_edits(&self) -> bool {
        self.is_halting || !self.resumed.is_empty()
    }

    fn edit(&mut self) {
        let edit = self.recording.halt.as_ref().and_then(|halt| halt.edit.as_ref());
        if let Some((field, value)) = edit.filter(|_| std::mem::take(&mut self.is_halting)) {
            self.host.workflow["spec"][field] = value.clone();
        }
        offline::resume(&mut self.host, self.resumed.drain(..));
    }

    fn carry_out(&mut self, effect: Effect) {
        self.effects_left = self.effects_left.saturating_sub(1);
        for node in offline::suspend_nodes(&self.host, &effect) {
            self.attend_to(&node);
        }
        match effect {
            // Who else held a lock is not recorded. The waits are in the recorded times.
            Effect::Acquire(claim) => {
                self.host.events.push_back(Event::Lock { holder: claim.holder, state: LockState::Granted });
            }
            Effect::Execution(command) => self.command(command),
            effect => {
                if let Effect::Request(_, request) = &effect {
                    self.prepare(request);
                }
                self.host.carry_out(effect);
            }
        }
    }

    /// A deadline must not end a step only because it has no recorded outcome.
    fn lets_time_run_out(&self) -> bool {
        self.recording.halt.is_some() || self.executions.values().all(|it| it.report.state.outcome().is_some())
    }

    fn is_given_up(&self) -> bool {
        self.effects_left == 0 || self.missing_config_map.is_some()
    }
}
