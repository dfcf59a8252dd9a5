//! Does for one step what `init` and `wait` do for a pod.

use std::cell::Cell;
use std::fs;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use argosy_core::CommandEnd;
use argosy_core::layout::path;
use argosy_core::worker::{Status, StepEnd};
use argosy_inpod::link::{Cleaned, Link, Request};
use argosy_inpod::{ContainerFolder, Files, KILLED, Report};
use jiff::{SignedDuration, Timestamp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::connections::Hub;
use super::state::Job;
use crate::artifacts::{Inputs, Transfers};
use crate::monitor::{Monitor, Observer};
use crate::progress::Progress;
use crate::{Error, outputs};

/// A step that ends sooner is not reported as running.
const QUICK: Duration = Duration::from_millis(50);
/// How often loading inputs looks for a reason to give up.
const LOAD_TICK: Duration = Duration::from_millis(100);

pub(super) struct Runner<'a> {
    pub files: &'a Files,
    pub hub: &'a Hub,
    pub main: Link,
    pub folder: ContainerFolder,
    pub monitor: Monitor,
}

/// Watches over one step for the monitor.
struct Watcher<'a> {
    hub: &'a Hub,
    main: &'a Link,
    folder: &'a ContainerFolder,
    job: &'a Job,
    /// When to say that it runs.
    announces_at: Cell<Option<Instant>>,
}

impl Runner<'_> {
    /// Also returns whether the worker can take another step.
    pub(super) fn run(&mut self, job: &Job) -> Result<(StepEnd, bool), Error> {
        let (step, now) = (&job.step, Timestamp::now());
        let active_until = step.active_seconds.and_then(|it| now.checked_add(SignedDuration::from_secs(it)).ok());
        let deadline = step.deadline.into_iter().chain(active_until).min();
        let mut end = match self.load(job, deadline) {
            Some(end) => end,
            None => self.run_command(job, deadline)?,
        };
        end.is_past_deadline =
            end.command == CommandEnd::TimedOut && active_until.is_some_and(|it| it <= end.finished_at);
        // The command may have outlived the monitor.
        let is_main_free = end.exit_code.is_some() || end.input_error.is_some() || !self.folder.is_locked();
        let Some(cleaned) = is_main_free.then(|| self.clean(job)).flatten() else { return Ok((end, false)) };
        Cleaned { message: end.message, needs_pod: end.needs_pod, residue: end.residue } = cleaned;
        // The executor ends after a signal.
        let is_reusable = end.residue.is_none() && (end.command == CommandEnd::Ended || end.needs_pod.is_some());
        Ok((end, is_reusable))
    }

    pub(super) fn has_main(&self) -> bool {
        is_open(&self.main)
    }

    /// Returns an end if the command is not to begin.
    fn load(&self, job: &Job, deadline: Option<Timestamp>) -> Option<StepEnd> {
        let template = &job.step.template;
        if template.input_artifacts().is_empty() {
            return None;
        }
        let given_up = async {
            loop {
                tokio::time::sleep(LOAD_TICK).await;
                if deadline.is_some_and(|deadline| deadline <= Timestamp::now()) {
                    return CommandEnd::TimedOut;
                }
                if job.stop.load(Ordering::Relaxed) || self.hub.with(|state| state.status()) == Status::Leaving {
                    return CommandEnd::NotBegun;
                }
            }
        };
        let loaded = Transfers::new(self.files, template).and_then(|transfers| {
            transfers.runtime.block_on(async {
                tokio::select! {
                    loaded = transfers.load(Inputs::All) => loaded.map(|()| None),
                    end = given_up => Ok(Some(end)),
                }
            })
        });
        let end = |command| StepEnd::new(command, Timestamp::now());
        match loaded {
            Ok(given_up) => given_up.map(end),
            Err(error) => Some(StepEnd { input_error: Some(error.to_string()), ..end(CommandEnd::Ended) }),
        }
    }

    fn run_command(&mut self, job: &Job, deadline: Option<Timestamp>) -> Result<StepEnd, Error> {
        let (step, mut progress) = (&job.step, Progress::new(self.files)?);
        if self.main.send(&Request::Run(step)).is_err() {
            return Ok(StepEnd::new(CommandEnd::NotBegun, Timestamp::now()));
        }
        let announces_at = Cell::new(Some(Instant::now() + QUICK));
        let watcher = Watcher { hub: self.hub, main: &self.main, folder: &self.folder, job, announces_at };
        self.monitor.set_deadline(deadline);
        let ending = self.monitor.run(self.files, &step.template, &mut progress, &watcher)?;
        let mut end = StepEnd::new(ending.command, ending.finished_at);
        end.started_at = ending.started_at;
        end.exit_code = ending.exit_code;
        if ending.command != CommandEnd::NotBegun {
            let (outputs, failure) = outputs::collect(self.files, &step.template, step.captures_result);
            end.outputs = Some(Box::new(outputs));
            end.output_error = failure.map(|error| error.to_string());
            end.progress = progress.latest();
        }
        Ok(end)
    }

    /// `None` if `main` does not answer.
    fn clean(&mut self, job: &Job) -> Option<Cleaned> {
        self.main.send(&Request::<()>::Clean).ok()?;
        let mut cleaned: Cleaned = self.main.receive().ok()?;
        let staged = (!job.step.template.input_artifacts().is_empty()).then(|| self.files.at(path::INPUT_ARTIFACTS));
        let remove = |entry: fs::DirEntry| fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        if let Some(Err(error)) = staged.map(|folder| fs::read_dir(folder)?.try_for_each(|entry| remove(entry?))) {
            cleaned.residue.get_or_insert(format!("its inputs cannot be removed: {error}"));
        }
        Some(cleaned)
    }
}

/// `main` says nothing unless it is asked, so anything to read is the end of the stream.
fn is_open(main: &Link) -> bool {
    poll(&mut [PollFd::new(main.stream(), PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready == 0)
}

impl Observer for Watcher<'_> {
    fn report(&self, report: &Report) {
        if report.progress.is_some() {
            self.hub.with(|state| state.note_running(&self.job.step.header.id, report.progress.clone()));
        }
    }

    fn wants_stop(&self) -> bool {
        if self.announces_at.get().is_some_and(|moment| Instant::now() >= moment) {
            // The monitor tells a death only of a container that it has seen alive.
            if !is_open(self.main) && self.folder.exit_code().is_none() {
                if self.folder.prevent_command() {
                    self.folder.end_command(CommandEnd::Interrupted);
                }
                let recorded = self.folder.write_exit_code(KILLED);
                tracing::warn!(?recorded, "the main container has ended");
            } else if self.folder.has_begun() {
                self.announces_at.set(None);
                self.hub.with(|state| state.note_running(&self.job.step.header.id, None));
            }
        }
        self.job.stop.load(Ordering::Relaxed)
    }
}
