//! Takes the engine's commands, gives each execution a task when its turn comes, and brings back their reports.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};
use argosy_core::Phase;
use argosy_engine::execution::{Action, Command, ExecutionReport, ExecutionSpec, ExecutionState, Found, Outcome};
use argosy_engine::{Event, NodeId};
use tokio::sync::mpsc::{self, Receiver};
use tokio_util::sync::CancellationToken;

use crate::journal::Record;
use crate::scratch::Scratch;
use crate::step::{Machine, Task};
use crate::{Journal, Notice, Setup, docker, host, limits};

/// How much news may wait. A container's output waits for room, and Ctrl-C waits until this much has been shown.
const BACKLOG: usize = 16;

/// What the executions' tasks tell the backend.
pub(crate) enum News {
    Report(NodeId, Box<ExecutionReport>),
    /// The execution really runs. It has this fingerprint, unless it is of a kind that is never kept.
    Began(NodeId, Option<String>),
    Kept(NodeId, Box<Record>),
    Notice(Notice),
}

struct Execution {
    found: Found,
    report: ExecutionReport,
    stop: CancellationToken,
    has_slot: bool,
    /// Whether the run is done with it, so that it is forgotten when it ends.
    is_released: bool,
}

pub struct Runner {
    machine: Arc<Machine>,
    news: Receiver<News>,
    pub journal: Journal,
    /// What the run has yet to be told.
    pub events: Vec<Event>,
    /// Those that an earlier run has a record of. Their nodes must be written, which shows what comes before them.
    unwritten: Vec<ExecutionSpec>,
    queue: VecDeque<(ExecutionSpec, Option<Record>)>,
    executions: HashMap<NodeId, Execution>,
    free_slots: usize,
    /// How many executions have really run.
    pub count: usize,
}

impl Runner {
    /// Finds the container engine, and clears what killed runs have left.
    pub async fn start(setup: Setup) -> Result<Self> {
        limits::allow_more_files();
        let (sender, news) = mpsc::channel(BACKLOG);
        let engine = if setup.is_on_host { None } else { Some(docker::Engine::find(&setup.id, sender.clone()).await?) };
        for abandoned in Scratch::abandoned(&setup.id)? {
            clear(&abandoned, engine.as_ref()).await;
        }
        let journal = setup.folder.join("steps.jsonl");
        Ok(Self {
            journal: Journal::open(&journal, &setup.artifacts)
                .with_context(|| format!("cannot open {}", journal.display()))?,
            free_slots: setup.jobs,
            machine: Arc::new(Machine::new(setup, engine, sender)?),
            news,
            events: Vec::new(),
            unwritten: Vec::new(),
            queue: VecDeque::new(),
            executions: HashMap::new(),
            count: 0,
        })
    }

    /// Tells a run that has just been restored of the executions that are not released. It asks again for the others.
    pub fn attach(&mut self) {
        self.unwritten.clear();
        self.queue.clear();
        let kept = self.executions.values().filter(|execution| !execution.is_released);
        self.events = kept.map(|execution| Event::Found(execution.found.clone())).collect();
    }

    pub fn command(&mut self, Command { node, action, .. }: Command) {
        match (action, self.executions.get_mut(&node)) {
            (Action::Start(_) | Action::Follow(_), Some(execution)) => {
                self.events.push(Event::Execution(node, Box::new(execution.report.clone())));
            }
            (Action::Start(spec), None) if self.journal.has_record(spec.node_name()) => self.unwritten.push(spec),
            (Action::Start(spec), None) => self.queue.push_back((spec, None)),
            (Action::Follow(_), None) => self.events.push(Event::Execution(node, Box::default())),
            (Action::Stop, Some(execution)) => execution.stop.cancel(),
            (Action::Cancel | Action::Discard | Action::Release, Some(execution)) => {
                execution.stop.cancel();
                execution.is_released = true;
                if execution.report.state.outcome().is_some() {
                    self.executions.remove(&node);
                }
            }
            // It may still be in the queue, where it is passed over once its node has ended.
            (Action::Stop | Action::Cancel | Action::Discard | Action::Release, None) => {}
        }
    }

    /// Whether executions wait for the run's next write, and nothing else is there to start.
    pub fn wants_write(&self) -> bool {
        !self.unwritten.is_empty() && self.queue.is_empty()
    }

    /// Tells that all nodes have been written, and that the journal has followed those writes.
    pub fn note_written(&mut self) {
        for spec in std::mem::take(&mut self.unwritten) {
            // An exit handler clears up after a run, or reports on it, so each run has its own.
            let is_wanted = |_: &Record| !spec.is_on_exit();
            let record = self.journal.candidate(&spec.node_id().into(), spec.node_name()).filter(is_wanted);
            self.queue.push_back((spec, record));
        }
    }

    /// Starts the executions that there is room for, if their nodes are still open.
    pub fn admit(&mut self, is_open: impl Fn(&str) -> bool) {
        while self.free_slots > 0
            && let Some((spec, record)) = self.queue.pop_front()
        {
            if !is_open(spec.node_id()) {
                continue;
            }
            let node = NodeId::from(spec.node_id());
            let found =
                Found { node: node.clone(), node_name: Some(spec.node_name().into()), created: Some(spec.time()) };
            let execution = Execution {
                found,
                report: ExecutionState::Pending.into(),
                stop: self.machine.stop.child_token(),
                has_slot: true,
                is_released: false,
            };
            self.free_slots -= 1;
            self.events.push(Event::Execution(node.clone(), Box::new(execution.report.clone())));
            let task = Task { machine: self.machine.clone(), node: node.clone(), stop: execution.stop.clone(), record };
            self.machine.tasks.spawn(task.run(spec));
            self.executions.insert(node, execution);
        }
    }

    /// Waits for news, and takes in all that there is. It can be cancelled without loss.
    pub async fn listen(&mut self) -> Result<Vec<Notice>> {
        let (mut batch, mut notices) = (Vec::new(), Vec::new());
        self.news.recv_many(&mut batch, BACKLOG).await;
        for news in batch {
            match news {
                News::Notice(notice) => notices.push(notice),
                News::Began(node, fingerprint) => {
                    self.count += 1;
                    let name = self.executions.get(&node).and_then(|execution| execution.found.node_name.as_deref());
                    self.journal.begin(node, name.unwrap_or_default(), fingerprint).context(UNRECORDED)?;
                }
                News::Kept(node, record) => {
                    self.journal.keep(node.clone(), &record);
                    self.hear(node, Box::new(record.report()));
                }
                News::Report(node, report) => {
                    // A step that exits with 0 when it is stopped has not done its work.
                    if let Some(execution) = self.executions.get(&node).filter(|it| !it.stop.is_cancelled()) {
                        let name = execution.found.node_name.as_deref().unwrap_or_default();
                        self.journal.end(&node, name, &report).context(UNRECORDED)?;
                    }
                    self.hear(node, report);
                }
            }
        }
        Ok(notices)
    }

    fn hear(&mut self, node: NodeId, report: Box<ExecutionReport>) {
        let Some(execution) = self.executions.get_mut(&node) else { return };
        let has_ended = report.state.outcome().is_some();
        let is_serving = matches!(&report.state, ExecutionState::Running { ip } if !ip.is_empty());
        if has_ended || is_serving {
            self.free_slots += usize::from(std::mem::take(&mut execution.has_slot));
        }
        if !execution.is_released {
            execution.report = (*report).clone();
            self.events.push(Event::Execution(node, report));
        } else if has_ended {
            self.executions.remove(&node);
        }
    }

    /// Whether any execution has yet to end.
    pub fn is_busy(&self) -> bool {
        self.executions.values().any(|execution| execution.report.state.outcome().is_none())
    }

    /// Stops every execution. Those that are `killed` get no grace period.
    pub fn stop_all(&mut self, are_killed: bool) {
        self.machine.stop.cancel();
        if are_killed {
            self.machine.kill.cancel();
        }
    }

    /// Kills whatever is left, and removes it.
    pub async fn finish(mut self) {
        self.stop_all(true);
        self.news.close();
        self.machine.tasks.close();
        self.machine.tasks.wait().await;
        clear(&self.machine.scratch, self.machine.engine.as_ref()).await;
    }
}

const UNRECORDED: &str = "cannot record a step in the run's folder";

/// The record of a run stays for as long as its containers cannot be removed.
async fn clear(run: &Scratch, engine: Option<&docker::Engine>) {
    if !run.may_have_containers() {
        host::clear(run);
    } else if docker::remove_containers(engine, &run.id).await.is_err() {
        return;
    }
    run.remove();
}

pub(crate) fn failure(phase: Phase, message: impl Into<String>) -> ExecutionReport {
    ExecutionState::Ended(Outcome::new(phase, message)).into()
}
