//! Reads the `N/M` that the user's command writes to `ARGO_PROGRESS_FILE`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use argosy_core::layout::{env, path};
use argosy_inpod::{Files, environment};

use crate::Error;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Progress {
    file: PathBuf,
    interval: Duration,
    /// None if progress is turned off.
    next_due: Option<Instant>,
    reported: Option<String>,
}

impl Progress {
    pub(crate) fn new(files: &Files) -> Result<Self, Error> {
        let duration = |name| environment::parsed(name, argosy_core::duration::parse);
        let interval = duration(env::PROGRESS_PATCH_TICK)?.unwrap_or(DEFAULT_INTERVAL);
        let is_on = !interval.is_zero() && duration(env::PROGRESS_FILE_TICK)? != Some(Duration::ZERO);
        Ok(Self {
            file: files.at(environment::text(env::PROGRESS_FILE).as_deref().unwrap_or(path::PROGRESS)),
            interval,
            next_due: Instant::now().checked_add(interval).filter(|_| is_on),
            reported: None,
        })
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    /// The progress to report now: once an interval at most, and only when it has changed.
    pub(crate) fn take_due(&mut self) -> Option<String> {
        self.next_due.filter(|due| Instant::now() >= *due)?;
        let changed = self.latest().filter(|latest| Some(latest) != self.reported.as_ref());
        self.next_due = Instant::now().checked_add(self.interval);
        self.reported = changed.clone().or(self.reported.take());
        changed
    }

    pub(crate) fn latest(&self) -> Option<String> {
        self.next_due?;
        argosy_work::outputs::progress_in(&self.file).or_else(|| self.reported.clone())
    }
}
