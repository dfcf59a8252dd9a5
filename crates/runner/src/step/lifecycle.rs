//! Runs a pod's containers in their order, stops them, and describes them as a kubelet would.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use argosy_core::layout::{container, path};
use argosy_core::{Outputs, Phase};
use argosy_engine::execution::{DEADLINE_EXCEEDED, ExecutionReport, ExecutionState, Plan};
use argosy_pods::build::Declared;
use argosy_pods::observed::Pod;
use argosy_pods::{EXECUTOR_FAILED, ImaginedContainer, ImaginedPod};
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::Task;
use super::files::Files;
use super::recipes::{Member, Role, TERMINATION_LOG};
use super::variables::HOST_NAME;
use crate::container::{Container, Exit};
use crate::log::Log;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// As much as a kubelet keeps.
const MAX_MESSAGE: u64 = 4096;
/// The exit code of a command that SIGTERM has ended.
const TERMINATED: i32 = 143;

enum State {
    Waiting,
    Running,
    Ended(Exit, Timestamp),
}

struct Slot<'a> {
    member: &'a Member,
    container: &'a Container<'a>,
    state: State,
    started_at: Option<Timestamp>,
    /// Its task has it while it runs.
    log: Option<Log>,
    retries_left: i64,
}

pub(super) struct Lifecycle<'a> {
    task: &'a Task,
    declared: &'a Declared,
    plan: &'a Plan,
    slots: Vec<Slot<'a>>,
    retry_delay: Duration,
    /// Each gives its slot's index.
    running: FuturesUnordered<BoxFuture<'a, (usize, Log, Result<Exit>)>>,
    /// Once it is stopping, when the containers are killed.
    kill_at: Option<Instant>,
    is_killed: bool,
    is_late: bool,
    /// A daemon's, once it is ready.
    address: Option<String>,
    progress: String,
}

impl<'a> Lifecycle<'a> {
    pub(super) fn new(
        task: &'a Task,
        declared: &'a Declared,
        plan: &'a Plan,
        members: &'a [Member],
        containers: &'a [Container<'a>],
    ) -> Result<Self> {
        let (retries, retry_delay) = argosy_work::container_retries(&declared.template).map_err(anyhow::Error::msg)?;
        let slot = |(member, container): (&'a Member, &'a Container<'a>)| {
            let name = Some(member.recipe.name.as_str()).filter(|name| *name != container::MAIN);
            let path = crate::log_path(&task.machine.setup.folder, &plan.pod_name, name);
            let mut log = Log::new(path, &plan.node_name, name.unwrap_or_default(), task.machine.news.clone());
            log.disguises = container.disguises();
            let retries_left = if member.role == Role::Main { retries } else { 0 };
            Slot { member, container, state: State::Waiting, started_at: None, log: Some(log), retries_left }
        };
        Ok(Self {
            task,
            declared,
            plan,
            slots: members.iter().zip(containers).map(slot).collect(),
            retry_delay,
            running: FuturesUnordered::new(),
            kill_at: None,
            is_killed: false,
            is_late: false,
            address: None,
            progress: String::new(),
        })
    }

    pub(super) async fn run(mut self, files: &Files<'_>) -> Result<ExecutionReport> {
        let (task, is_daemon) = (self.task, self.declared.template.daemon == Some(true));
        let own = self
            .declared
            .spec
            .active_deadline_seconds
            .map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()));
        let of_retry =
            self.plan.retry_deadline.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let deadline = own.into_iter().chain(of_retry).min().and_then(|left| Instant::now().checked_add(left));
        let progress_file = self.mounted(0..self.slots.len(), path::SHARED).map(|shared| shared.join("progress"));
        let mut readiness = None;
        let mut has_news = true;
        loop {
            self.start_next().await;
            let mains = || self.slots.iter().filter(|slot| slot.member.role == Role::Main);
            let has_failure =
                self.slots.iter().any(|slot| slot.is_essential() && slot.exit_code().is_some_and(|code| code != 0));
            if has_failure || mains().all(|slot| slot.exit_code().is_some()) {
                self.stop().await;
            }
            if self.running.is_empty() {
                break;
            }
            if is_daemon && readiness.is_none() && self.slots.iter().all(|slot| slot.started_at.is_some()) {
                readiness = Some(until_ready(self.slots.iter().map(|slot| (slot.member, slot.container)).collect()));
            }
            if std::mem::replace(&mut has_news, true) {
                task.report(self.report(None)).await;
            }
            let is_stopping = self.kill_at.is_some();
            tokio::select! {
                Some((index, log, exit)) = self.running.next() => self.note_exit(index, log, exit?),
                () = task.stop.cancelled(), if !is_stopping => self.stop().await,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)), if !is_stopping => {
                    self.is_late = true;
                    self.stop().await;
                }
                Some(_) = OptionFuture::from(self.kill_at.map(|at| task.machine.kill.run_until_cancelled(sleep_until(at)))),
                    if !self.is_killed => {
                    self.is_killed = true;
                    self.signal(true).await;
                }
                Some(address) = OptionFuture::from(readiness.as_mut()), if self.address.is_none() => {
                    self.address = Some(address?);
                }
                () = async { sleep(PROGRESS_INTERVAL).await }, if progress_file.is_some() => {
                    has_news = self.read_progress(progress_file.as_deref());
                }
            }
        }
        self.read_progress(progress_file.as_deref());
        let collected = self.collect(files).await;
        let mut report = self.report(Some(collected));
        if let ExecutionState::Ended(outcome) = &mut report.state
            && self.is_late
            && of_retry.is_some_and(|left| own.is_none_or(|own| left < own))
        {
            outcome.phase = Phase::Failed;
            outcome.message = DEADLINE_EXCEEDED.to_owned();
            outcome.is_past_deadline = false;
        }
        Ok(report)
    }

    /// Starts each container whose turn it is. One whose dependency has failed ends without starting.
    async fn start_next(&mut self) {
        while let Some((index, obstacle)) = self.next() {
            let slot = &mut self.slots[index];
            let started = match obstacle {
                Some(obstacle) => Err(obstacle),
                None => slot.container.start().await.map_err(|error| format!("{error:#}")),
            };
            slot.started_at = Some(Timestamp::now());
            slot.state = State::Running;
            match started {
                Ok(()) => self.follow(index, None),
                Err(message) => {
                    slot.state =
                        State::Ended(Exit { code: EXECUTOR_FAILED, message, ..Exit::default() }, Timestamp::now());
                }
            }
        }
    }

    fn next(&self) -> Option<(usize, Option<String>)> {
        for (index, slot) in self.slots.iter().enumerate() {
            if matches!(slot.state, State::Waiting) {
                let mut before =
                    self.slots.iter().filter(|other| slot.member.dependencies.contains(&other.member.recipe.name));
                let failed =
                    before.clone().find_map(|other| Some((other, other.exit_code().filter(|code| *code != 0)?)));
                if let Some((other, code)) = failed {
                    let name = &other.member.recipe.name;
                    return Some((index, Some(format!("dependency {name:?} exited with non-zero code: {code}"))));
                }
                if self.kill_at.is_none() && before.all(|other| other.exit_code().is_some()) {
                    return Some((index, None));
                }
            }
            if slot.member.role == Role::Init && slot.exit_code() != Some(0) {
                break;
            }
        }
        None
    }

    /// Waits for the container's end. With a `delay`, it is first started again after that long.
    fn follow(&mut self, index: usize, delay: Option<Duration>) {
        let (container, stop) = (self.slots[index].container, &self.task.stop);
        let Some(mut log) = self.slots[index].log.take() else { return };
        let work = async move {
            let run = async {
                if let Some(delay) = delay {
                    if stop.run_until_cancelled(sleep(delay)).await.is_none() {
                        return Ok(Exit { code: TERMINATED, ..Exit::default() });
                    }
                    container.start().await?;
                }
                container.wait(&mut log).await
            };
            let exit = run.await;
            log.flush().await;
            (index, log, exit)
        };
        self.running.push(work.boxed());
    }

    fn note_exit(&mut self, index: usize, log: Log, mut exit: Exit) {
        exit.message.extend(self.mounted(index..index + 1, TERMINATION_LOG).map(read_start));
        let slot = &mut self.slots[index];
        slot.log = Some(log);
        if exit.code != 0 && slot.retries_left > 0 && self.kill_at.is_none() {
            slot.retries_left -= 1;
            self.follow(index, Some(self.retry_delay));
        } else {
            slot.state = State::Ended(exit, Timestamp::now());
        }
    }

    async fn stop(&mut self) {
        if self.kill_at.is_none() {
            let grace = self.declared.spec.termination_grace_period_seconds.unwrap_or(Pod::DEFAULT_GRACE_SECONDS);
            self.kill_at = Some(Instant::now() + Duration::from_secs(grace.clamp(0, u32::MAX.into()).unsigned_abs()));
            self.signal(false).await;
        }
    }

    async fn signal(&mut self, is_forced: bool) {
        let running = self.slots.iter().filter(|slot| matches!(slot.state, State::Running));
        futures::future::join_all(Vec::from_iter(running.map(|slot| slot.container.stop(is_forced)))).await;
    }

    /// What one of these containers has mounted at this path.
    fn mounted(&self, slots: std::ops::Range<usize>, target: &str) -> Option<&'a Path> {
        let mut mounts = self.slots[slots].iter().flat_map(|slot| &slot.member.recipe.mounts);
        mounts.find(|mount| mount.target == target).map(|mount| mount.source.as_path())
    }

    /// Returns whether it has changed.
    fn read_progress(&mut self, file: Option<&Path>) -> bool {
        let tail = file.filter(|file| !file.is_symlink()).and_then(argosy_work::outputs::progress_in);
        tail.is_some_and(|latest| std::mem::replace(&mut self.progress, latest) != self.progress)
    }

    /// The outputs, and why any is missing.
    async fn collect(&mut self, files: &Files<'_>) -> (Outputs, Option<anyhow::Error>) {
        let begun = self.slots.iter_mut().filter(|slot| slot.member.role == Role::Main && slot.started_at.is_some());
        let (mut main, mut logs) = (None, Vec::new());
        for Slot { member, container, log, .. } in begun {
            let Some(log) = log else { continue };
            if member.recipe.name == container::MAIN {
                main = Some((*container, std::mem::take(&mut log.tail)));
            }
            logs.push((member.recipe.name.as_str(), log));
        }
        if logs.is_empty() {
            return (Outputs::default(), None);
        }
        let captures = self.plan.captures_result;
        files.collect(main.as_ref().map(|(container, tail)| (*container, captures.then_some(&tail[..]))), logs).await
    }

    /// It is the last if it is given what was collected.
    fn report(&self, collected: Option<(Outputs, Option<anyhow::Error>)>) -> ExecutionReport {
        let is_over = collected.is_some();
        let imagine = |slot: &Slot<'_>| {
            let mut imagined = ImaginedContainer {
                name: slot.member.recipe.name.clone(),
                started_at: slot.started_at,
                ..Default::default()
            };
            match &slot.state {
                State::Ended(exit, at) => {
                    imagined.finished_at = Some(*at);
                    // We stop such a sidecar as a kubelet would, which does not count how it ends.
                    imagined.exit_code = if slot.member.role == Role::EarlySidecar { 0 } else { exit.code };
                    imagined.is_out_of_memory = exit.is_out_of_memory;
                    imagined.message = exit.message.clone();
                }
                State::Waiting if is_over => {
                    imagined.finished_at = Some(Timestamp::now());
                    imagined.exit_code = TERMINATED;
                }
                State::Waiting | State::Running => {}
            }
            imagined
        };
        let (inits, others): (Vec<_>, Vec<_>) =
            self.slots.iter().partition(|slot| matches!(slot.member.role, Role::Init | Role::EarlySidecar));
        let (outputs, error) = collected.unwrap_or_default();
        let pod = ImaginedPod {
            host: HOST_NAME,
            address: self.address.as_deref().unwrap_or_default(),
            init_containers: inits.into_iter().map(imagine).collect(),
            containers: others.iter().copied().map(imagine).collect(),
            has_ended: is_over,
            error: error.map(|error| format!("{error:#}")),
            is_past_deadline: self.is_late,
        };
        let mut report =
            pod.report(&self.declared.template, Some(&outputs).filter(|outputs| **outputs != Outputs::default()));
        report.progress = self.progress.as_str().into();
        if !is_over && self.declared.template.daemon == Some(true) && self.address.is_none() {
            report.state = ExecutionState::Pending;
            report.message = Some("Waiting for the daemon's containers to be ready".to_owned());
        } else if !is_over && others.iter().all(|slot| slot.started_at.is_none()) {
            report.state = ExecutionState::Pending;
        }
        report
    }
}

impl Slot<'_> {
    /// Whether its failure ends the step.
    fn is_essential(&self) -> bool {
        matches!(self.member.role, Role::Init | Role::Main)
    }

    fn exit_code(&self) -> Option<i32> {
        if let State::Ended(exit, _) = &self.state { Some(exit.code) } else { None }
    }
}

/// Gives the daemon's address.
fn until_ready<'a>(members: Vec<(&'a Member, &'a Container<'a>)>) -> BoxFuture<'a, Result<String>> {
    let work = async move {
        let mut address = String::new();
        for (member, container) in members.into_iter().filter(|(member, _)| member.role != Role::Init) {
            let (own, port) = container.address(member.probe.as_ref().and_then(|probe| probe.port())).await?;
            if let Some(probe) = &member.probe {
                probe.until_ready(container, port).await;
            }
            address = own;
        }
        Ok(address)
    };
    work.boxed()
}

fn read_start(file: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(MAX_MESSAGE).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
