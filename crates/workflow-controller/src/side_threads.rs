//! Runs long work beside the threads that serve workflows, `/healthz` and the Leases. Workflows take turns at it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use argosy_engine::execution::ExecutionSpec;
use argosy_pods::build::{self, BuildError, Builder, LookedUp};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::handle::RunHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// Many quick decisions, or the nodes of a large workflow.
    Long,
    /// Expressions that may each take a second and over 100 MiB. So only one runs at a time.
    Heavy,
}

/// A handle that is cheap to clone.
#[derive(Clone)]
pub(crate) struct SideThreads {
    long: Arc<Semaphore>,
    heavy: Arc<Semaphore>,
}

/// The right to one piece of work.
pub(crate) struct Seat(OwnedSemaphorePermit);

impl Default for SideThreads {
    fn default() -> Self {
        let long = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 2));
        Self { long: Semaphore::new(long).into(), heavy: Semaphore::new(1).into() }
    }
}

impl SideThreads {
    /// First come, first served.
    pub(crate) async fn seat(&self, work: Work) -> Seat {
        let seats = if work == Work::Long { &self.long } else { &self.heavy };
        Seat(seats.clone().acquire_owned().await.expect("the semaphore is never closed"))
    }

    /// Builds the pod on the spot if that is quick. Fails with the message of a panic.
    pub(crate) async fn build<T: Send + 'static>(
        &self,
        run: &RunHandle,
        request: &ExecutionSpec,
        looked_up: &LookedUp,
        builder: Builder<T>,
    ) -> Result<Result<T, BuildError>, String> {
        if !run.has_heavy_pods()
            && let Some(built) = guard(|| build::lightly(request, looked_up, builder))?
        {
            return Ok(built);
        }
        run.ask_for_heavy_pods().await;
        let (request, looked_up) = (request.clone(), looked_up.clone());
        self.seat(Work::Heavy).await.run(move || build::from_spec(&request, &looked_up, builder)).await
    }
}

impl Seat {
    /// Fails with the message of a panic. The work keeps the seat until it ends, even if nobody waits for it any more.
    pub(crate) async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
        let span = tracing::Span::current();
        let done = tokio::task::spawn_blocking(move || {
            let _seat = self.0;
            span.in_scope(|| guard(work))
        });
        match done.await {
            Ok(outcome) => outcome,
            // The process is ending, which is no fault of the workflow's.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Turns a panic into a message for the workflow's status.
pub(crate) fn guard<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        argosy_runtime::metrics::count_error("OperationPanic");
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        format!("internal error in the controller: {}", text.unwrap_or("it panicked"))
    })
}
