//! Starts the workflows of CronWorkflows.
//!
//! `watches` and timers put CronWorkflows in the queue of the `work_queue`. Each then has a `reconcile`, which reads
//! it, asks a `plan` what to do, and does that. All that decides whether a tick fires is stored in the CronWorkflow and
//! in the names of its children, so any replica can take over at any moment. `buckets` says which replica serves it.

mod buckets;
mod children;
mod cron;
mod metrics;
mod plan;
mod reconcile;
mod watches;
mod work_queue;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::{CronWorkflow, Workflow};
use argosy_runtime::{Component, Environment, Events, FlagError, NamespaceLabel, Resource, Role, Templates, lock};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub use crate::children::fate_of;
pub use crate::cron::Cron;
use crate::watches::Listed;
use crate::work_queue::{Ending, WorkQueue};

const CRONS: Resource = Resource::of::<CronWorkflow>();
const WORKFLOWS: Resource = Resource::of::<Workflow>();
/// Enough to keep the client's queues busy.
const CONCURRENT_RECONCILES: usize = 24;
/// Ticks follow the wall clock, which may jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const EVENTS_TIMEOUT: Duration = Duration::from_secs(2);

/// The controller, for a process to run. Reads the environment too.
pub fn role() -> Result<Role, FlagError> {
    let zone = argosy_runtime::local_zone()?;
    Ok(Role::new(Component::Cron, |environment| run(environment, zone)))
}

struct Controller {
    environment: Environment,
    /// Of schedules that name none.
    zone: TimeZone,
    work_queue: Mutex<WorkQueue>,
    listed: Mutex<Listed>,
    changed: Notify,
    pools: NamespaceLabel,
    templates: Templates,
    events: Events,
}

async fn run(environment: Environment, zone: TimeZone) {
    let controller = Arc::new(Controller {
        environment,
        zone,
        work_queue: Mutex::default(),
        listed: Mutex::default(),
        changed: Notify::new(),
        pools: NamespaceLabel::pools(),
        templates: Templates::default(),
        events: Events::default(),
    });
    let Environment { client, shutdown, .. } = &controller.environment;
    let work = async {
        tokio::select! {
            () = controller.watch() => {}
            () = controller.reconcile_all() => {}
        }
        controller.events.close();
    };
    let events = async {
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(EVENTS_TIMEOUT).await;
        };
        tokio::select! {
            () = controller.events.send_queued(client, Component::Cron) => {}
            () = overdue => {}
        }
    };
    tokio::join!(work, events);
}

impl Controller {
    fn change(&self, edit: impl FnOnce(&mut WorkQueue, Timestamp)) {
        edit(&mut lock(&self.work_queue), Timestamp::now());
        self.changed.notify_one();
    }

    /// Returns after shutdown, once the reconciles that had begun have ended.
    async fn reconcile_all(self: &Arc<Self>) {
        let (mut reconciles, mut uids) = (JoinSet::new(), HashMap::new());
        loop {
            let now = Timestamp::now();
            let next = {
                let mut work_queue = lock(&self.work_queue);
                work_queue.enqueue_due(now);
                while reconciles.len() < CONCURRENT_RECONCILES
                    && let Some((job, guard)) = work_queue.begin(|bucket| lock(&self.listed).guard(bucket))
                {
                    let uid = job.id.uid.clone();
                    let busy = metrics::reconcile_begins(&job, now);
                    let reconcile = reconcile::take(self.clone(), job, guard);
                    let counted = async move {
                        let _busy = busy;
                        reconcile.await
                    };
                    uids.insert(reconciles.spawn(counted).id(), uid);
                }
                metrics::QUEUE.depth.set(work_queue.depth() as i64);
                work_queue.next_timer()
            };
            let pause = next.map_or(LONGEST_SLEEP, |next| now.duration_until(next).unsigned_abs().min(LONGEST_SLEEP));
            tokio::select! {
                Some(ended) = reconciles.join_next_with_id() => {
                    let (task, ending) = ended.unwrap_or_else(|panic| {
                        argosy_runtime::metrics::count_error("OperationPanic");
                        (panic.id(), Ending::Failed)
                    });
                    if let Some(uid) = uids.remove(&task) {
                        lock(&self.work_queue).end(&uid, ending, Timestamp::now());
                    }
                }
                () = self.changed.notified() => {}
                () = tokio::time::sleep(pause) => {}
                () = self.environment.shutdown.cancelled() => break,
            }
        }
        while reconciles.join_next().await.is_some() {}
    }
}
