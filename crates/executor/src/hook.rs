//! The `postStart` hook of a `wait` that stages its pod. The kubelet makes no further container until it returns.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use argosy_core::layout::path;
use argosy_inpod::Files;

/// A kubelet that runs a hook does not report on the pod, and sets the hook no limit. Before 1.36 it does not stop it.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Always succeeds, since the kubelet would otherwise kill a `wait` that may yet be in time.
pub(crate) fn await_staging(files: &Files) -> ExitCode {
    let (executor, began) = (files.at(path::COPIED_EXECUTOR), Instant::now());
    while !executor.exists() && began.elapsed() < PATIENCE {
        std::thread::sleep(POLL_INTERVAL);
    }
    ExitCode::SUCCESS
}
