//! Writes the task result from code that is not asynchronous.

use std::time::Duration;

use argosy_inpod::{Files, Flags, Report, Reporter, api};
use tokio::runtime::Runtime;

use crate::Error;
use crate::monitor::Observer;

/// This is short because the supervisor watches nothing while it writes, and a later report replaces a lost one.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Connection {
    reporter: Reporter,
    runtime: Runtime,
}

impl Observer for Connection {
    fn report(&self, report: &Report) {
        self.send_best_effort(report);
    }
}

impl Connection {
    pub(crate) fn new(flags: &Flags, files: &Files) -> Result<Self, Error> {
        let runtime = api::runtime().map_err(|error| Error::Connect(error.to_string()))?;
        let client = runtime
            .block_on(api::client(flags, files))
            .map_err(|error| Error::Connect(argosy_net::describe(&error)))?;
        Ok(Self { reporter: Reporter::from_environment(client)?, runtime })
    }

    /// Tries for a few seconds only.
    pub(crate) fn send_best_effort(&self, report: &Report) {
        let write = async { tokio::time::timeout(BEST_EFFORT_TIMEOUT, self.reporter.write(report)).await };
        match self.runtime.block_on(write) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot report"),
            Err(error) => tracing::warn!(%error, "cannot report"),
        }
    }

    /// If the API server refuses the result, perhaps for the size of its outputs, one without them says why.
    pub(crate) fn complete(&self, report: Report) -> Result<(), Error> {
        let written = self.runtime.block_on(self.reporter.write(&report));
        let Err(error) = written else { return Ok(()) };
        let bare = Report { outputs: None, error: Some(error.to_string()), ..report };
        if let Err(again) = self.runtime.block_on(self.reporter.write(&bare)) {
            tracing::debug!(%again);
        }
        Err(error.into())
    }
}
