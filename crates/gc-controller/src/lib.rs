//! Archives and cleans up what has finished. Watches cut each object down to a record for the schedule, which says what
//! to do and when, and jobs carry that out.
//!
//! Each replica does so for its buckets. The holder of bucket 0 also has what has no bucket, the `retention` counts and
//! the `sweeps`.

mod archive;
mod artifacts;
mod jobs;
mod options;
mod pods;
mod record;
mod retention;
mod schedule;
mod shared;
mod sweeps;
mod ticks;
mod watches;
mod work_queue;

use std::sync::Arc;

use argosy_runtime::nodes::Policy;
use argosy_runtime::{CommonFlags, Component, FlagError, Role, env_text};
use tokio::task::JoinSet;

use crate::artifacts::Collector;
use crate::options::Options;
use crate::shared::Shared;

/// The controller, for a process to run. Reads the environment too.
pub fn role(common: &CommonFlags) -> Result<Role, FlagError> {
    let (options, policy, flags) = (Options::read(env_text)?, Policy::from_env()?, common.clone());
    Ok(Role::new(Component::Gc, move |environment| {
        let shared = Shared::new(environment.clone(), options, policy);
        let artifacts = Collector::new(environment, flags, shared.nodes.clone());
        run(shared, artifacts)
    }))
}

/// Nothing needs storing at shutdown: what is left to do shows in the objects.
async fn run(shared: Arc<Shared>, artifacts: Arc<Collector>) {
    let mut tasks = JoinSet::new();
    tasks.spawn(watches::workflows(shared.clone(), artifacts.clone()));
    tasks.spawn(watches::pods(shared.clone()));
    tasks.spawn(jobs::work(shared.clone(), shared.work_queue.clone()));
    tasks.spawn(retention::run(shared.clone()));
    tasks.spawn(sweeps::run(shared.clone()));
    tasks.spawn(artifacts.run());
    // One that ends before shutdown has panicked, and takes the process with it.
    shared.environment.shutdown.run_until_cancelled(tasks.join_next()).await;
    tasks.shutdown().await;
}
