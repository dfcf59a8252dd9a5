//! A simulated cluster, shell and clock around a run.
//!
//! A pod does what its container's `args` say: `exit=N`, `secs=N`, `result=TEXT`, `out.NAME=TEXT`, `onterm=N` (its exit
//! code after SIGTERM), `deaf` (no signal stops it), `lingers` (its supervisor runs on), `silent` (it writes no result),
//! `argoexec` (its result is in Argo's shape), `late` (its kubelet reports a second after its result), `unseen` (the same,
//! and it never shows as Running), `pending` (never starts) and `rejected` (every node turns it away). These
//! hold for the first pod of a name: `slow` (never starts) and `staging` (runs, but its command has not begun). With
//! [`Sim::faults`], a seed decides when events are late or repeated, when writes have unknown outcomes, and when the
//! controller dies.

mod disruption;
mod kubelet;
mod shell;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use argosy_core::{NodeResult, Template, WorkflowTaskResult};
use argosy_engine::execution::Plan;
use argosy_engine::{Effect, Event, Notice, Overrun, Packing, Run, Sample, Settings};
use argosy_local::Host;
use argosy_pods::{PodEvent, Pods};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub(crate) use self::disruption::{How, Order};
use self::kubelet::SimPod;

/// So that every test also shows that packing changes nothing.
const AT_ONCE: Packing = Packing { page_bits: 0, spared_pages: 0 };

pub(crate) struct Sim {
    host: Host,
    pub backend: Pods,
    pub pods: BTreeMap<String, SimPod>,
    pub results: BTreeMap<String, Arc<WorkflowTaskResult>>,
    /// The results of nodes without a pod that the backend has let go. The next restore is not given them.
    pub forgotten: BTreeSet<String>,
    version: u64,
    /// Replies go to the run that asked. Watches outlive runs.
    pod_replies: VecDeque<PodEvent>,
    watches: [VecDeque<PodEvent>; 2],
    random: Option<u64>,

    /// Every pod that was ever created, in order.
    pub plans: Vec<Plan>,
    pub most_pods_at_once: usize,
    /// The templates that the backend has said need `init`.
    pub needing_init: Vec<String>,
    pub writes: usize,
    pub notices: Vec<Notice>,
    pub samples: Vec<Sample>,
    pub tasks: BTreeMap<String, Template>,
    pub task_starts: BTreeSet<String>,
    /// While this is set, the answers to claims and requests gather here.
    pub late_answers: Option<Vec<Event>>,
    /// What the run is told that a write takes.
    pub latency: std::time::Duration,
    /// Why pods cannot be created just now.
    pub quota: Option<String>,
}

impl Sim {
    /// `spec` is the YAML of a workflow's spec. Templates `ok` and `bad`, and `do` with the input `what`, are added.
    pub(crate) fn new(spec: &str) -> Self {
        let mut spec = argosy_core::yaml::parse(spec).unwrap();
        if spec.get("workflowTemplateRef").is_none() {
            spec.as_object_mut().unwrap().entry("entrypoint").or_insert(json!("main"));
            let pod = |args: Value| json!({"image": "busybox", "command": ["run"], "args": args});
            spec["templates"].as_array_mut().unwrap().extend([
                json!({"name": "ok", "container": pod(json!([]))}),
                json!({"name": "bad", "container": pod(json!(["exit=1"]))}),
                json!({"name": "do", "inputs": {"parameters": [{"name": "what"}]}, "container": pod(json!(["{{inputs.parameters.what}}"]))}),
            ]);
        }
        let now: Timestamp = "2026-01-02T03:04:05Z".parse().unwrap();
        let metadata = json!({"name": "wf", "namespace": "ns", "uid": "uid-1", "creationTimestamp": now});
        Self {
            host: Host {
                now,
                settings: Settings { executor_image: "executor".into(), packing: AT_ONCE, ..Settings::default() },
                workflow: json!({"metadata": metadata, "spec": spec}),
                ..Host::default()
            },
            backend: Pods::new("uid-1"),
            pods: BTreeMap::new(),
            results: BTreeMap::new(),
            forgotten: BTreeSet::new(),
            version: 0,
            pod_replies: VecDeque::new(),
            watches: Default::default(),
            random: None,
            plans: Vec::new(),
            most_pods_at_once: 0,
            needing_init: Vec::new(),
            writes: 0,
            notices: Vec::new(),
            samples: Vec::new(),
            tasks: BTreeMap::new(),
            task_starts: BTreeSet::new(),
            late_answers: None,
            latency: std::time::Duration::ZERO,
            quota: None,
        }
    }

    pub(crate) fn finished(spec: &str) -> Self {
        let mut sim = Self::new(spec);
        sim.finish();
        sim
    }

    pub(crate) fn with(mut self, key: &str, yaml: &str) -> Self {
        self.objects.insert(key.to_owned(), Arc::new(argosy_core::yaml::parse(yaml).unwrap()));
        self
    }

    pub(crate) fn configured(mut self, yaml: &str) -> Self {
        self.settings.config = serde_json::from_value(argosy_core::yaml::parse(yaml).unwrap()).unwrap();
        self
    }

    pub(crate) fn faults(mut self, seed: u64) -> Self {
        self.random = Some(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
        self
    }

    /// True one time in `odds`, and never without faults.
    fn chance(&mut self, odds: u64) -> bool {
        self.random.as_mut().is_some_and(|state| {
            *state ^= *state << 13;
            *state ^= *state >> 7;
            *state ^= *state << 17;
            (*state >> 11) % odds == 0
        })
    }

    /// Drops the run, with whatever it had not stored.
    pub(crate) fn crash(&mut self) {
        self.host.drop_run();
        self.backend.detach();
        self.pod_replies.clear();
    }

    /// Changes the workflow as a client would.
    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.workflow);
        self.is_finished = false;
        self.crash();
    }

    pub(crate) fn reply(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// Plays the agent.
    pub(crate) fn answer(&mut self, node_id: &str, result: NodeResult) {
        self.reply(Event::Execution(node_id.into(), Box::new(result.into())));
    }

    pub(crate) fn finish(&mut self) -> &mut Self {
        self.run_for(100_000);
        assert!(self.is_finished, "the workflow hangs: {:#}", self.workflow["status"]);
        self
    }

    pub(crate) fn run_for(&mut self, seconds: i64) -> &mut Self {
        let end = self.now + SignedDuration::from_secs(seconds);
        while !self.is_finished {
            if self.step() {
                continue;
            }
            let alarm = self.run.as_ref().and_then(Run::next_deadline);
            let next = self
                .next_pod_change()
                .into_iter()
                .chain(alarm)
                .chain(self.backend.next_deadline())
                .min()
                .unwrap_or(Timestamp::MAX);
            self.now = next.clamp(self.now, end);
            if next > end {
                break;
            }
        }
        self
    }

    /// Does one thing, unless there is nothing to do at this moment.
    fn step(&mut self) -> bool {
        self.move_pods();
        if self.chance(25) {
            self.crash();
        }
        if self.run.is_none() {
            self.restore();
        }
        let has_news = self.deliver() | self.advance_backend();
        let (now, latency) = (self.now, self.latency);
        let Some(run) = &mut self.host.run else { return true };
        run.pace(latency);
        let effects = run.advance(now);
        let is_busy = has_news || !effects.is_empty();
        self.carry_out_all(effects);
        is_busy
            || !self.events.is_empty()
            || self.watches.iter().chain([&self.pod_replies]).any(|queue| !queue.is_empty())
    }

    fn carry_out_all(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            if self.dies() {
                return;
            }
            self.carry_out(effect);
        }
    }

    /// The controller may die with only some of its requests sent.
    fn dies(&mut self) -> bool {
        if self.run.is_none() || self.chance(40) {
            self.crash();
        }
        self.run.is_none()
    }

    /// Returns whether the run or the backend was told anything.
    fn deliver(&mut self) -> bool {
        let mut has_news = false;
        while !self.events.is_empty() && !self.chance(3) {
            let event = self.events.pop_front().unwrap();
            self.run.as_mut().unwrap().observe(event);
            has_news = true;
        }
        let mut events = Vec::new();
        while !self.pod_replies.is_empty() && !self.chance(3) {
            events.extend(self.pod_replies.pop_front());
        }
        for watch in 0..self.watches.len() {
            while !self.watches[watch].is_empty() && !self.chance(2) {
                let is_repeated = self.chance(10);
                events.extend(if is_repeated {
                    self.watches[watch].front().cloned()
                } else {
                    self.watches[watch].pop_front()
                });
            }
        }
        has_news |= !events.is_empty();
        for event in events {
            self.backend.observe(event);
        }
        has_news
    }

    fn restore(&mut self) {
        self.tasks.clear();
        // A client deletes a pod at once here, so events of one that is gone cannot be in flight for long.
        self.watches[0].retain(
            |event| !matches!(event, PodEvent::Applied(pod) if !self.pods.contains_key(pod.metadata.name.as_str())),
        );
        self.backend = Pods::new("uid-1");
        for pod in self.pods.values().filter(|pod| !pod.is_retired) {
            self.backend.observe(PodEvent::Applied(pod.observed()));
        }
        let forgotten = std::mem::take(&mut self.forgotten);
        for (_, result) in self.results.iter().filter(|(id, _)| !forgotten.contains(*id)) {
            self.backend.observe(PodEvent::ResultApplied(result.clone()));
        }
        let keeps_light = !self.overruns.contains(&Overrun::NotLight);
        let run = self.host.restore().unwrap();
        if keeps_light {
            run.keep_light();
        }
        self.backend.attach(run.workflow());
    }
}

impl Deref for Sim {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl DerefMut for Sim {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.host
    }
}
