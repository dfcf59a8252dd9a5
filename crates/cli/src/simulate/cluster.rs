//! Drives the engine from start to end, on a clock that jumps to whatever is due next.

use argosy_core::Workflow;
use argosy_engine::Effect;
use argosy_engine::execution::Action;
use serde_json::Value;

use crate::manifests::Remark;
use crate::offline::{Commands, FileHost, MockBackend};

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
        let end = self.run_to_end()?;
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

    fn run_to_end(&mut self) -> anyhow::Result<End> {
        loop {
            let FileHost { host, backend, .. } = &mut self.files;
            if host.is_finished {
                return Ok(End::Finished);
            }
            if let Some(node) = self.endless_retry.take() {
                return Ok(End::RetriedForEver(node));
            }
            let Some(run) = &mut host.run else {
                host.restore()?;
                backend.attach();
                continue;
            };
            let has_news = !host.events.is_empty() || !backend.events.is_empty();
            for event in host.events.drain(..).chain(backend.events.drain(..)) {
                run.observe(event);
            }
            let alarm = run.next_deadline();
            if has_news || alarm.is_some_and(|alarm| alarm <= host.now) {
                self.advance();
                continue;
            }
            let happening = backend.next_deadline();
            // Time must not run out on a step that only waits for its mock.
            let alarm = alarm.filter(|_| happening.is_some() || backend.needs.are_met());
            match happening.into_iter().chain(alarm).min().filter(|_| backend.resumed.is_empty()) {
                Some(moment) => {
                    host.now = host.now.max(moment);
                    backend.advance(host.now);
                }
                None if !run.is_stored() => {
                    run.flush();
                    self.advance();
                }
                None if !backend.resumed.is_empty() => self.files.resume(),
                None => return Ok(End::Stuck),
            }
        }
    }

    fn advance(&mut self) {
        let now = self.files.host.now;
        for effect in self.files.host.run.as_mut().map(|run| run.advance(now)).unwrap_or_default() {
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
    }
}
