//! Drives the engine on the real clock, and joins it to the runner, the mocks, the user and the run's folder.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use argosy_core::{NodeStatus, Phase};
use argosy_engine::execution::{Action, Command};
use argosy_engine::{Effect, Event, NodeId, Request};
use argosy_local::Host;
use argosy_runner::Runner;
use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::display::Display;
use super::folder::{Folder, STATUS_FILE};
use super::local::Order;
use super::page::ORDER_INTERVAL;
use super::suspend::{self, Answers};
use super::{Ended, artifacts, cache};
use crate::offline::{Address, FileHost};
use crate::output::Tone;
use crate::retry::steer;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the daemons of a workflow that has ended get to stop.
const LAST_GRACE: Duration = Duration::from_secs(3);

pub(super) struct Driver<'a> {
    files: FileHost<'a>,
    runner: Runner,
    folder: &'a Folder,
    display: Display,
    answers: Answers<'a>,
    name: String,
    /// Whether a mock stands in for it, for each node that has been seen to.
    is_mocked: HashMap<NodeId, bool>,
    /// The `shutdown` that the workflow is to be given.
    shutdown: Option<&'static str>,
    interruptions: usize,
    /// Why we have ended the workflow ourselves.
    fault: Option<anyhow::Error>,
    /// When the status was last saved, and whether it has changed since.
    saved_at: Option<Instant>,
    is_unsaved: bool,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        mut files: FileHost<'a>,
        runner: Runner,
        folder: &'a Folder,
        display: Display,
        answers: Answers<'a>,
    ) -> Self {
        files.backend.mocks.are_instant = true;
        files.host.settings.config.artifact_drivers.push(artifacts::driver());
        let name = files.host.workflow["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        Self {
            files,
            runner,
            folder,
            display,
            answers,
            name,
            is_mocked: HashMap::new(),
            shutdown: None,
            interruptions: 0,
            fault: None,
            saved_at: None,
            is_unsaved: true,
        }
    }

    /// However it ends, nothing of the run is left running.
    pub(super) async fn drive(mut self, has_shell: bool) -> Result<Ended> {
        let outcome = self.run_to_end(has_shell).await;
        self.display.hide();
        self.runner.stop_all(false);
        let last_words = async {
            while self.runner.is_busy()
                && let Ok(notices) = self.runner.listen().await
            {
                self.display.show(notices);
            }
        };
        let _ = timeout(LAST_GRACE, last_words).await;
        let (ran, kept) = (self.runner.count, self.runner.journal.kept);
        self.runner.finish().await;
        self.folder.save(STATUS_FILE, &self.files.host.workflow)?;
        outcome.and(self.fault.map_or(Ok(()), Err))?;
        Ok(Ended {
            workflow: self.files.take_workflow()?,
            executions: ran + kept + self.files.backend.builder.count,
            kept,
            was_interrupted: self.interruptions > 0,
            unused_mocks: self.files.backend.mocks.unused(),
        })
    }

    async fn run_to_end(&mut self, has_shell: bool) -> Result<()> {
        let listen = |kind| signal(kind).context("cannot handle signals");
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut others = [listen(SignalKind::terminate())?, listen(SignalKind::hangup())?];
        let mut redraw = interval(REDRAW_INTERVAL);
        redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (local, mut orders) = (self.folder.run(), interval(ORDER_INTERVAL));
        orders.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // They were for an earlier process.
        local.take_orders();
        if has_shell {
            self.display
                .note("This shell has the step's inputs and variables. `eval \"$ARGOSY_COMMAND\"` runs its command.");
        }
        loop {
            let deadline = self.settle()?;
            if self.files.host.is_finished {
                return Ok(());
            }
            if self.is_unsaved && self.saved_at.is_none_or(|saved| saved.elapsed() >= SAVE_INTERVAL) {
                self.folder.save(STATUS_FILE, &self.files.host.workflow)?;
                self.saved_at = Some(Instant::now());
                self.is_unsaved = false;
            }
            if self.find_fault(deadline.is_some())? {
                continue;
            }
            let wait = deadline.map(|moment| Timestamp::now().duration_until(moment).try_into().unwrap_or_default());
            let is_asking = self.answers.is_asking();
            tokio::select! {
                biased;
                // In a shell, Ctrl-C is for the command that the user has typed.
                _ = interrupt.recv(), if !has_shell => self.interrupt(),
                () = either(&mut others) => self.interrupt(),
                _ = redraw.tick(), if self.is_unsaved || self.display.is_live() => {
                    if let Some(run) = self.files.host.run.as_ref().filter(|_| self.display.is_live() && !is_asking) {
                        self.display.draw(run);
                    }
                }
                _ = orders.tick() => local.take_orders().into_iter().for_each(|order| self.obey(order)),
                Some(answer) = self.answers.next() => self.files.backend.resumed.push(answer),
                notices = self.runner.listen() => self.display.show(notices?),
                Some(()) = OptionFuture::from(wait.map(sleep)) => {}
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop { is_at_once } => self.stop(is_at_once),
            Order::Resume { node, values } => {
                let waiting = self.files.host.run.as_ref().and_then(|run| run.node(&node));
                if let Ok(answer) = steer::answer(waiting, &values) {
                    let node = NodeId::from(node.as_str());
                    self.answers.withdraw(&node);
                    self.files.backend.resumed.push((node, answer));
                }
            }
            Order::Repair { .. } => {}
        }
    }

    fn interrupt(&mut self) {
        self.interruptions += 1;
        self.stop(self.interruptions > 1);
    }

    fn stop(&mut self, is_at_once: bool) {
        self.answers.give_up();
        if !is_at_once {
            self.display.note(
                &Tone::Warning
                    .paint("Stopping the steps, and then running the exit handlers. Ctrl-C again kills them."),
            );
            self.shutdown = Some("Stop");
        } else {
            self.runner.stop_all(true);
            self.shutdown = Some("Terminate");
        }
    }

    /// Ends a workflow that cannot go on, and returns whether it has just done so.
    fn find_fault(&mut self, has_deadline: bool) -> Result<bool> {
        let needs = &self.files.backend.needs;
        let is_stuck =
            !has_deadline && !self.answers.is_asking() && !self.answers.awaits_page() && !self.runner.is_busy();
        let fault = match self.fault.take() {
            Some(fault) if is_stuck => return Err(fault),
            Some(fault) => {
                self.fault = Some(fault);
                return Ok(false);
            }
            None if !needs.are_met() => {
                anyhow!(
                    "the workflow reads outputs that no mock gives. Add this to the mock file:\n\n{}",
                    needs.wanted_mocks()
                )
            }
            None if is_stuck => anyhow!("the workflow never ends: all that is left of it waits for ever"),
            None => return Ok(false),
        };
        self.fault = Some(fault);
        self.shutdown = Some("Terminate");
        Ok(true)
    }

    /// Does all that there is to do now, and gives the moment at which there is more.
    fn settle(&mut self) -> Result<Option<Timestamp>> {
        loop {
            let FileHost { host, backend, .. } = &mut self.files;
            host.now = Timestamp::now().max(host.now);
            if host.is_finished {
                return Ok(None);
            }
            let Some(run) = &mut host.run else {
                host.restore()?;
                backend.attach();
                self.runner.attach();
                continue;
            };
            backend.advance(host.now);
            if run.is_stored() {
                self.runner.note_written();
            }
            self.runner.admit(|node| run.node(node).is_some_and(|node| !node.phase.is_final()));
            let mut has_news = false;
            for event in host.events.drain(..).chain(backend.events.drain(..)).chain(self.runner.events.drain(..)) {
                run.observe(event);
                has_news = true;
            }
            let wants_edit = self.shutdown.is_some() || !backend.resumed.is_empty();
            if has_news || run.next_deadline().is_some_and(|moment| moment <= host.now) {
                self.advance()?;
            } else if (wants_edit || self.runner.wants_write()) && !run.is_stored() {
                run.flush();
                self.advance()?;
            } else if wants_edit {
                if let Some(shutdown) = self.shutdown.take() {
                    host.workflow["spec"]["shutdown"] = shutdown.into();
                }
                self.resume()?;
            } else {
                return Ok(run.next_deadline().into_iter().chain(backend.next_deadline()).min());
            }
        }
    }

    /// Gives the Suspend steps their answers, which a later run need not ask for again, and drops the run.
    fn resume(&mut self) -> Result<()> {
        for (id, answer) in self.files.backend.resumed.iter().filter(|(_, answer)| answer.phase == Phase::Succeeded) {
            if let Some(node) = self.files.host.run.as_ref().and_then(|run| run.node(id)) {
                let question = self.question(node)?;
                self.runner.journal.note_answer(id, &node.name, question, answer.outputs.clone())?;
            }
        }
        self.files.resume();
        Ok(())
    }

    /// The fingerprint of what a Suspend node asks. An approval holds only for the same parameters.
    fn question(&self, node: &NodeStatus) -> Result<String> {
        Ok(argosy_runner::fingerprint(&(&node.inputs, &node.outputs, &self.files.host.workflow["spec"]["arguments"]))?)
    }

    fn advance(&mut self) -> Result<()> {
        let now = self.files.host.now;
        for effect in self.files.host.run.as_mut().map(|run| run.advance(now)).unwrap_or_default() {
            let mut cached = None;
            match (&effect, &self.files.host.run) {
                (Effect::Write(write), Some(run)) => {
                    self.is_unsaved = true;
                    self.runner.journal.follow(write, run).context("cannot record a step")?;
                }
                (Effect::Request(id, request), _) => {
                    if let Err(reason) = self.prepare_for(request) {
                        self.files.host.events.push_back(Event::Reply(*id, Err(reason)));
                        continue;
                    }
                    if let Request::WriteCache { name, key, .. } = request {
                        cached = Host::key_of(request).map(|place| (place, name.clone(), key.clone()));
                    }
                }
                _ => {}
            }
            for node in self.files.suspend_nodes(&effect) {
                self.attend_to(node);
            }
            if let Some(Effect::Execution(command)) = self.files.carry_out(effect) {
                self.command(command);
            }
            // What follows a mocked step may be made of its made-up outputs.
            if let Some((place, name, key)) = cached.filter(|_| !self.is_mocked.values().any(|is_mocked| *is_mocked)) {
                cache::write(&self.folder.home, &name, &key, &self.files.host.objects[&place])?;
            }
        }
        Ok(())
    }

    /// Puts in the host what it needs to answer the request.
    fn prepare_for(&mut self, request: &Request) -> Result<(), String> {
        let FileHost { manifests, subject, host, .. } = &mut self.files;
        match request {
            Request::ArtifactRepository(reference) => {
                host.artifact_repository =
                    artifacts::repository(manifests, subject, reference.as_ref(), &self.folder.id)?;
            }
            Request::CacheEntry { name, key } => {
                let entry = cache::read(&self.folder.home, name, key);
                host.objects.extend(Host::key_of(request).zip(entry.map(Into::into)));
            }
            _ => {}
        }
        Ok(())
    }

    /// This is the one place that says where an execution runs.
    fn command(&mut self, command: Command) {
        let FileHost { host, backend, .. } = &mut self.files;
        let Some(run) = &host.run else { return };
        if let (Action::Start(_), Some(node)) = (&command.action, run.node(&command.node)) {
            let applies = || backend.mocks.applies(node, &Address::of(node, &self.name));
            self.is_mocked.entry(command.node.clone()).or_insert_with(applies);
        }
        match self.is_mocked.get(&command.node) {
            Some(true) => backend.command(command, run, host.now),
            _ => self.runner.command(command),
        }
    }

    fn attend_to(&mut self, node: NodeStatus) {
        let id = NodeId::from(node.id.as_str());
        if node.phase != Phase::Running || self.is_mocked.contains_key(&id) {
            return;
        }
        let question = self.question(&node).ok();
        let (backend, address) = (&mut self.files.backend, Address::of(&node, &self.name));
        let is_mocked = backend.mocks.applies(&node, &address);
        self.is_mocked.insert(id.clone(), is_mocked);
        if is_mocked {
            return backend.attend_to(&node, self.files.host.now);
        }
        let label = self.display.label(&node.name);
        let mut answer = self.answers.by_flags(&label, &node);
        answer = answer.or_else(|| self.runner.journal.answer(&id, &node.name, question.as_ref()?).map(suspend::kept));
        if answer.is_none() && !backend.is_timed(&address) {
            self.display.hide();
            answer = self.answers.ask(label, node);
        }
        backend.resumed.extend(answer.map(|answer| (id, answer)));
    }
}

async fn either([one, other]: &mut [Signal; 2]) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}
