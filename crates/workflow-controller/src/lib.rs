//! Runs workflows. Watches route each change to the task of its workflow, which tells the engine's `Run` and carries out
//! what that asks for.

mod background;
mod driver;
mod handle;
mod home;
mod images;
mod intake;
mod locks;
mod lookups;
mod memory;
mod metrics;
mod notices;
mod options;
mod patch;
mod pods;
mod random_key;
mod requests;
mod routes;
mod settings;
mod side_threads;
mod stalls;
mod stored;
mod task_sets;
mod trace;
mod user_metrics;
mod workers;

use argosy_core::names::DEFAULT_POOL;
use argosy_runtime::{CommonFlags, Component, Databases, Environment, FlagError, Role};
use tokio::task::JoinSet;

use crate::driver::Services;
use crate::intake::Intake;
pub use crate::options::{Flags, Options};

/// The controller, for a process to run. Reads the environment too.
pub fn role(flags: Flags, common: &CommonFlags) -> Result<Role, FlagError> {
    let pool = flags.pool.clone().unwrap_or_else(|| DEFAULT_POOL.to_owned());
    let options = Options::new(flags, common)?;
    Ok(Role::new(Component::Workflow, |environment| run(environment, options)).in_pool(pool))
}

/// Runs the unfinished workflows of its buckets until shutdown, and returns once they are all stored.
pub async fn run(environment: Environment, mut options: Options) {
    let finding = random_key::find(&environment, options.config_map());
    let Some(key) = environment.shutdown.run_until_cancelled(finding).await else { return };
    options.set_random_key(key);
    let databases = Databases::new(&environment);
    let services = Services::new(&environment, &options, &databases);
    metrics::show_zeroes();

    let mut background = JoinSet::new();
    let start_driver = {
        let services = services.clone();
        move |id, bucket_guard, sender, mailbox| driver::start(&services, id, bucket_guard, sender, mailbox)
    };
    services.routes.spawn_watches(&mut background, services.pools.clone(), start_driver);
    background.spawn(services.settings.clone().follow(environment.clone(), options));
    let pools = services.pools.clone();
    background.spawn(services.locks.clone().serve(move |namespace| pools.of(namespace)));
    background.spawn(Intake::new(&environment, &services.pools).serve(services.routes.clone()));
    background.spawn(databases.keep_migrated(environment.own_config.clone()));
    background.spawn(services.task_sets.clone().watch());
    background.spawn(services.workers.clone().serve(environment.clone()));
    background.spawn(services.notices.clone().send_queued(environment.client.clone()));

    let shutdown = &environment.shutdown;
    // Without any of these the controller would look healthy and do nothing, so a panic ends the process.
    while let Some(Some(ended)) = shutdown.run_until_cancelled(background.join_next()).await {
        if ended.is_err() {
            return;
        }
    }
    shutdown.cancelled().await;
    services.finish().await;
}
