//! Waits for the main containers to end, and ends them at the deadline.

use std::time::{Duration, Instant};

use argosy_core::Template;
use argosy_core::layout::{container, env};
use argosy_inpod::{ContainerFolder, Ending, Files, Watch, environment, main_containers};
use jiff::Timestamp;
use rustix::process::Signal;

use crate::Error;
use crate::progress::Progress;
use crate::report::Connection;

/// The exit code of a container that SIGKILL has ended, as the kernel does when memory runs out.
const KILLED: u8 = 137;
/// How long a container may take to end after SIGKILL.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// The part of the grace period that is kept for writing the result.
const REPORT_MARGIN: Duration = Duration::from_secs(3);

pub(crate) struct Monitor {
    watch: Watch,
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
    /// A free lock proves a death only after this: in some sandboxes, one container never sees another's locks.
    was_locked: bool,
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
        let watch = Watch::new(&[Signal::TERM, Signal::INT]).map_err(Error::Signals)?;
        // Argo's controller writes Go's zero time for no deadline.
        let deadline = environment::parsed(env::DEADLINE, str::parse::<Timestamp>)?.filter(|end| end.as_second() >= 0);
        let left = deadline.map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let deadline =
            left.and_then(|left| Instant::now().checked_add(left)).map_or(Deadline::None, Deadline::Terminate);
        Ok(Self { watch, deadline })
    }

    pub(crate) fn run(
        mut self,
        files: &Files,
        template: &Template,
        progress: &mut Progress,
        connection: &Connection,
    ) -> Result<Ending, Error> {
        let began = Timestamp::now();
        let mut names = main_containers(template);
        names.sort_by_key(|name| *name != container::MAIN);
        let mut mains = Vec::new();
        for name in names {
            let folder = ContainerFolder::open(files, name)?;
            self.watch.add(folder.path());
            mains.push(Main { folder, was_locked: false });
        }
        // After SIGTERM, the containers that still run have had theirs too, and may yet write outputs.
        let mut leave_by: Option<Instant> = None;
        loop {
            let states: Vec<State> = mains.iter_mut().map(Main::look).collect();
            let all_ended = states.iter().all(|state| matches!(state, State::Ended(_)));
            let must_leave = leave_by.is_some_and(|time| Instant::now() >= time || !states.contains(&State::Running));
            if all_ended || must_leave || !self.enforce_deadline(files, &mains) {
                return Ok(ending(&mains, &states, began));
            }
            if let Some(current) = progress.take_due().filter(|_| leave_by.is_none()) {
                connection.send_progress(current);
            }
            let wake = [leave_by, self.deadline.time(), progress.next_due()].into_iter().flatten().min();
            if !self.watch.wait(wake).is_empty() {
                let grace = environment::grace_period();
                leave_by.get_or_insert(Instant::now() + grace - REPORT_MARGIN.min(grace / 2));
            }
        }
    }

    /// Takes the step that is due, and says whether waiting is still of use.
    fn enforce_deadline(&mut self, files: &Files, mains: &[Main]) -> bool {
        let now = Instant::now();
        let (signal, next) = match self.deadline {
            Deadline::Terminate(time) if now >= time => {
                tracing::info!("Step exceeded its deadline");
                files.write_termination_message("Step exceeded its deadline");
                (Signal::TERM, Deadline::Kill(now + environment::grace_period()))
            }
            Deadline::Kill(time) if now >= time => (Signal::KILL, Deadline::GiveUp(now + KILL_PATIENCE)),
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

impl Main {
    fn look(&mut self) -> State {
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
    let codes = || states.iter().map(|state| if let State::Ended(code) = state { Some(*code) } else { None });
    let exit_code = codes().flatten().find(|code| *code != 0).or(codes().all(|code| code.is_some()).then_some(0));
    let now = Timestamp::now();
    Ending {
        exit_code,
        started_at: mains.iter().filter_map(|main| main.folder.started_at()).min().unwrap_or(began),
        finished_at: mains.iter().map(|main| main.folder.finished_at().unwrap_or(now)).max().unwrap_or(now),
    }
}
