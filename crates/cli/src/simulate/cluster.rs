//! The world of a simulation: the files answer the engine, and the mocks play its steps.

use argosy_core::Workflow;
use argosy_engine::execution::Action;
use argosy_engine::{Effect, Event};
use argosy_local::Host;
use jiff::Timestamp;
use serde_json::Value;

use crate::manifests::Remark;
use crate::offline::{Commands, FileHost, MockBackend, World, drive};

/// A retry without a limit would go on until the workflow had too many nodes.
pub(super) const MAX_ATTEMPTS: usize = 1000;

/// What came of a simulation.
pub(super) struct Simulation {
    pub workflow: Workflow,
    pub end: End,
    pub pod_count: usize,
    /// The pods and their ConfigMaps, if they were asked for.
    pub manifests: Vec<Value>,
    /// If they were asked for.
    pub commands: Option<Commands>,
    pub unused_mocks: Vec<Remark>,
}

pub(super) enum End {
    Finished,
    /// With the mocks to add.
    Unmocked(String),
    /// With the name of the node.
    RetriedForEver(String),
    /// Nothing is due any more.
    Stuck,
}

pub(super) struct Cluster<'a> {
    files: FileHost<'a>,
    /// The name of a node that is retried for ever.
    endless_retry: Option<String>,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(files: FileHost<'a>) -> Self {
        Self { files, endless_retry: None }
    }

    pub(super) fn simulate(&mut self, keeps_manifests: bool, keeps_commands: bool) -> anyhow::Result<Simulation> {
        self.files.backend.builder.manifests = keeps_manifests.then(Vec::new);
        self.files.backend.builder.commands = keeps_commands.then(Commands::new);
        drive(self)?;
        let end = match self.endless_retry.take() {
            _ if self.files.host.is_finished => End::Finished,
            Some(node) => End::RetriedForEver(node),
            None => End::Stuck,
        };
        let workflow = self.files.take_workflow()?;
        let MockBackend { needs, builder, mocks, .. } = &mut self.files.backend;
        Ok(Simulation {
            workflow,
            end: if needs.are_met() { end } else { End::Unmocked(needs.wanted_mocks()) },
            pod_count: builder.count,
            manifests: builder.manifests.take().unwrap_or_default(),
            commands: builder.commands.take(),
            unused_mocks: mocks.unused(),
        })
    }
}

impl World for Cluster<'_> {
    fn host(&mut self) -> &mut Host {
        &mut self.files.host
    }

    fn attach(&mut self) {
        self.files.backend.attach();
    }

    fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.files.backend.events)
    }

    fn next_happening(&self) -> Option<Timestamp> {
        self.files.backend.next_deadline()
    }

    fn happen(&mut self) {
        self.files.backend.advance(self.files.host.now);
    }

    fn has_edits(&self) -> bool {
        !self.files.backend.resumed.is_empty()
    }

    fn edit(&mut self) {
        self.files.resume();
    }

    fn carry_out(&mut self, effect: Effect) {
        let now = self.files.host.now;
        for node in self.files.suspend_nodes(&effect) {
            self.files.backend.attend_to(&node, now);
        }
        if let Some(Effect::Execution(command)) = self.files.carry_out(effect)
            && let Some(run) = &self.files.host.run
        {
            if let Action::Start(spec) = &command.action
                && let Some((retried, _)) = spec.node_name().split_once(&format!("({MAX_ATTEMPTS})"))
            {
                self.endless_retry = Some(retried.to_owned());
            }
            self.files.backend.command(command, run, now);
        }
    }

    /// Time must not run out on a step that only waits for its mock.
    fn lets_time_run_out(&self) -> bool {
        self.files.backend.needs.are_met()
    }

    fn is_given_up(&self) -> bool {
        self.endless_retry.is_some()
    }
}
