//! Waits for the main containers to end, ends them at the deadline, and notes whether they were cut short.

use std::time::{Duration, Instant};

use argosy_core::layout::{container, env};
use argosy_core::{CommandEnd, Outputs, Template};
use argosy_inpod::{ContainerFolder, Ending, FileWatch, Files, KILLED, Report, environment};
use jiff::Timestamp;
use rustix::process::Signal;

use crate::progress::Progress;
use crate::{Error, artifacts};

/// How long a container may take to end after SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// The part of the grace period that is kept for writing the result.
const REPORT_MARGIN: Duration = Duration::from_secs(3);
/// How often the logs of a pod that is being stopped are saved again, if they have grown.
const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// Whoever the monitor works for.
pub(crate) trait Observer {
    /// Takes a report that a later one will replace.
    fn report(&self, report: &Report);

    /// It is asked a few times a second. True stops the containers as a deadline would.
    fn wants_stop(&self) -> bool {
        false
    }
}

pub(crate) struct Monitor {
    watch: FileWatch,
    deadline: Deadline,
}

/// The next step in enforcing `ARGO_DEADLINE`.
#[derive(Clone, Copy)]
enum Deadline {
    None,
    Terminate(Instant),
    Kill(Instant),
    GiveUp(Instant),
}

struct Main {
    folder: ContainerFolder,
    /// A free lock means that the container has died only if we saw it held: some sandboxes hide other containers'
    /// locks.
    was_locked: bool,
}

/// What is left to do once the pod has been told to stop. Its containers have had SIGTERM too, and may yet write outputs.
struct Shutdown {
    leave_by: Instant,
    /// The pod may be killed well before its own grace period ends, so the logs are saved at once.
    save_logs_at: Instant,
    saved_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Not started, or dead before it was first seen.
    Unseen,
    Running,
    Ended(u8),
}

impl Monitor {
    /// From here on SIGTERM does not end the process.
    pub(crate) fn new() -> Result<Self, Error> {
        let watch = FileWatch::new(&[Signal::TERM, Signal::INT]).map_err(Error::Signals)?;
        let mut monitor = Self { watch, deadline: Deadline::None };
        // Argo's controller writes Go's zero time for no deadline.
        monitor.set_deadline(
            environment::parsed(env::DEADLINE, str::parse::<Timestamp>)?.filter(|end| end.as_second() >= 0),
        );
        Ok(monitor)
    }

    pub(crate) fn set_deadline(&mut self, deadline: Option<Timestamp>) {
        let left = deadline.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        self.deadline =
            left.and_then(|left| Instant::now().checked_add(left)).map_or(Deadline::None, Deadline::Terminate);
    }

    pub(crate) fn run(
        &mut self,
        files: &Files,
        template: &Template,
        progress: &mut Progress,
        observer: &impl Observer,
    ) -> Result<Ending, Error> {
        let began = Timestamp::now();
        let mut names = template.main_containers();
        names.sort_by_key(|name| *name != container::MAIN);
        let mut mains = Vec::new();
        for name in names {
            let folder = ContainerFolder::open(files, name)?;
            self.watch.add(folder.path());
            mains.push(Main { folder, was_locked: false });
        }
        let mut shutdown: Option<Shutdown> = None;
        let mut wake = Some(Instant::now());
        loop {
            if !self.watch.wait(wake).is_empty() && shutdown.is_none() {
                for main in &mains {
                    main.interrupt();
                }
                shutdown = Some(Shutdown::begin());
            }
            if observer.wants_stop() && matches!(self.deadline, Deadline::None | Deadline::Terminate(_)) {
                self.deadline = Deadline::Terminate(Instant::now());
            }
            let states: Vec<State> = mains.iter_mut().map(Main::state).collect();
            let all_ended = states.iter().all(|state| matches!(state, State::Ended(_)));
            let must_leave = shutdown
                .as_ref()
                .is_some_and(|shutdown| Instant::now() >= shutdown.leave_by || !states.contains(&State::Running));
            if all_ended || must_leave || !self.enforce_deadline(files, &mains) {
                let ending = ending(&mains, &states, began);
                // The artifacts go before the logs, and may take longer than the pod has.
                if ending.command == CommandEnd::Interrupted && !template.output_artifacts().is_empty() {
                    shutdown.unwrap_or_else(Shutdown::begin).save_logs(files, template, &mains, observer);
                }
                return Ok(ending);
            }
            let next_task = match &mut shutdown {
                Some(shutdown) => {
                    if Instant::now() >= shutdown.save_logs_at {
                        shutdown.save_logs(files, template, &mains, observer);
                    }
                    Some(shutdown.leave_by.min(shutdown.save_logs_at))
                }
                None => {
                    if let Some(current) = progress.take_due() {
                        observer.report(&Report { progress: Some(current), ..Report::default() });
                    }
                    progress.next_due()
                }
            };
            wake = next_task.into_iter().chain(self.deadline.time()).min();
        }
    }

    /// Sends the signal that is due. Returns false once it is time to stop waiting for the containers.
    fn enforce_deadline(&mut self, files: &Files, mains: &[Main]) -> bool {
        let now = Instant::now();
        let (signal, next) = match self.deadline {
            Deadline::Terminate(time) if now >= time => {
                tracing::info!("Step exceeded its deadline");
                files.write_termination_message("Step exceeded its deadline");
                for main in mains.iter().filter(|main| main.folder.exit_code().is_none()) {
                    main.folder.end_command(CommandEnd::TimedOut);
                }
                (Signal::TERM, Deadline::Kill(now + environment::grace_period()))
            }
            Deadline::Kill(time) if now >= time => (Signal::KILL, Deadline::GiveUp(now + KILL_TIMEOUT)),
            Deadline::GiveUp(time) => return now < time,
            _ => return true,
        };
        self.deadline = next;
        for error in mains.iter().filter_map(|main| main.folder.send(signal).err()) {
            tracing::warn!(%error, "cannot stop a container");
        }
        true
    }
}

impl Deadline {
    fn time(self) -> Option<Instant> {
        match self {
            Self::None => None,
            Self::Terminate(time) | Self::Kill(time) | Self::GiveUp(time) => Some(time),
        }
    }
}

impl Shutdown {
    fn begin() -> Self {
        let (now, grace) = (Instant::now(), environment::grace_period());
        Self { leave_by: now + grace - REPORT_MARGIN.min(grace / 2), save_logs_at: now, saved_bytes: 0 }
    }

    fn save_logs(&mut self, files: &Files, template: &Template, mains: &[Main], observer: &impl Observer) {
        let bytes = mains.iter().filter_map(|main| main.folder.combined().metadata().ok()).map(|log| log.len()).sum();
        if bytes > self.saved_bytes {
            let saved = artifacts::save_logs(files, template);
            if !saved.is_empty() {
                self.saved_bytes = bytes;
                let outputs = Outputs { artifacts: saved.into(), ..Outputs::default() };
                observer.report(&Report { outputs: Some(outputs), ..Report::default() });
            }
        }
        self.save_logs_at = Instant::now() + LOG_INTERVAL;
    }
}

impl Main {
    /// The emissary may hear of the stop late or never: a `preStop` hook comes first, and an image may name another
    /// signal. So whatever has not ended by now counts as cut short.
    fn interrupt(&self) {
        if self.folder.exit_code().is_none() {
            self.folder.end_command(CommandEnd::Interrupted);
            self.folder.prevent_command();
        }
    }

    fn end(&self) -> CommandEnd {
        match self.folder.end_command(CommandEnd::Ended) {
            CommandEnd::Interrupted if self.folder.prevent_command() => CommandEnd::NotBegun,
            end => end,
        }
    }

    fn state(&mut self) -> State {
        // The lock comes first: an emissary that ends well writes its exit code, and only then lets go.
        let is_locked = self.folder.is_locked();
        self.was_locked |= is_locked;
        match self.folder.exit_code() {
            Some(code) => State::Ended(code),
            None if is_locked => State::Running,
            None if self.was_locked => {
                // Sidecars and dependents wait for this file.
                let recorded = self.folder.write_exit_code(KILLED);
                tracing::warn!(?recorded, folder = %self.folder.path().display(), "a main container was killed");
                State::Ended(KILLED)
            }
            None => State::Unseen,
        }
    }
}

/// The exit code is that of the first container that has failed, and zero only if all have succeeded.
fn ending(mains: &[Main], states: &[State], began: Timestamp) -> Ending {
    let code = |state: &State| if let State::Ended(code) = state { Some(*code) } else { None };
    let ends: Vec<_> = mains.iter().zip(states).map(|(main, state)| (main.end(), code(state))).collect();
    let has_failed = |code: Option<u8>| code.is_some_and(|code| code != 0);
    // A member of a container set that failed by itself decides, whatever then became of the others.
    let own_failure = ends.iter().copied().find(|&(end, code)| end == CommandEnd::Ended && has_failed(code));
    let (command, exit_code) = own_failure.unwrap_or_else(|| {
        let all = |wanted| ends.iter().all(|(end, _)| *end == wanted);
        let command = match [CommandEnd::Ended, CommandEnd::NotBegun].into_iter().find(|end| all(*end)) {
            Some(end) => end,
            None if ends.iter().any(|(end, _)| *end == CommandEnd::TimedOut) => CommandEnd::TimedOut,
            None => CommandEnd::Interrupted,
        };
        let codes = || ends.iter().map(|(_, code)| *code);
        (command, codes().find(|code| has_failed(*code)).unwrap_or(codes().all(|code| code.is_some()).then_some(0)))
    });
    let now = Timestamp::now();
    Ending {
        exit_code,
        command,
        started_at: mains.iter().filter_map(|main| main.folder.started_at()).min().unwrap_or(began),
        finished_at: mains.iter().map(|main| main.folder.finished_at().unwrap_or(now)).max().unwrap_or(now),
    }
}
