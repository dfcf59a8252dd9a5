//! Everything that a workflow's task calls on. Only the driver sees the services together: each of them holds just the
//! others that it needs.

use std::sync::Arc;

use argosy_runtime::nodes::NodeStore;
use argosy_runtime::{Client, Databases, Environment, NamespaceLabel};
use tokio_util::task::TaskTracker;

use super::cleanup::Sweeps;
use crate::background::BackgroundTasks;
use crate::locks::Locks;
use crate::lookups::Lookups;
use crate::memory::Memory;
use crate::notices::Notices;
use crate::options::Options;
use crate::pods::{PodClient, PodCreator};
use crate::requests::{Baselines, MemoizationCache, Requests};
use crate::routes::Routes;
use crate::settings::LiveSettings;
use crate::side_threads::SideThreads;
use crate::stalls::Stalls;
use crate::task_sets::TaskSets;
use crate::user_metrics::UserMetrics;
use crate::workers::Workers;

pub(crate) struct Services {
    pub(crate) settings: LiveSettings,
    pub(crate) pools: Arc<NamespaceLabel>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) locks: Locks,
    pub(crate) notices: Notices,
    pub(crate) task_sets: Arc<TaskSets>,
    pub(crate) workers: Arc<Workers>,
    pub(super) environment: Environment,
    pub(super) client: Client,
    /// One task for each workflow.
    pub(super) drivers: TaskTracker,
    pub(super) background: BackgroundTasks,
    pub(super) nodes: NodeStore,
    pub(super) pod_creator: PodCreator,
    pub(super) pods: Arc<PodClient>,
    pub(super) requests: Requests,
    pub(super) user_metrics: UserMetrics,
    pub(super) stalls: Stalls,
    pub(super) memory: Arc<Memory>,
    pub(super) side_threads: SideThreads,
    /// Held for the length of a [trial](super::probation).
    pub(super) trials: Arc<tokio::sync::Mutex<()>>,
    pub(super) sweeps: Sweeps,
}

impl Services {
    pub(crate) fn new(environment: &Environment, options: &Options, databases: &Databases) -> Arc<Self> {
        let client = &environment.client;
        let settings = LiveSettings::new(environment, options);
        let locks = Locks::new(environment);
        let notices = Notices::default();
        let background = BackgroundTasks::default();
        let side_threads = SideThreads::default();
        let lookups = Lookups::new(client.clone());
        let nodes = NodeStore::new(databases.clone(), options.nodes);
        let task_sets = TaskSets::new(environment);
        let workers = Workers::new(client, &notices);
        let requests = Requests {
            client: client.clone(),
            settings: settings.clone(),
            lookups: lookups.clone(),
            notices: notices.clone(),
            task_sets: task_sets.clone(),
            cache: MemoizationCache::new(environment, &background),
            baselines: options.estimates_durations.then(|| Baselines::new(environment, &nodes)),
        };
        Arc::new(Self {
            routes: Routes::new(environment, &locks),
            pod_creator: PodCreator::new(client, &settings, &lookups, &notices, &side_threads, &workers),
            pods: PodClient::new(client, &settings, &background),
            user_metrics: UserMetrics::register(environment.config.clone()),
            stalls: Stalls::register(options.stalled_after),
            memory: Memory::new(options.memory_limit),
            drivers: TaskTracker::new(),
            trials: Arc::default(),
            sweeps: Sweeps::default(),
            environment: environment.clone(),
            client: client.clone(),
            settings,
            pools: Arc::new(NamespaceLabel::pools()),
            locks,
            notices,
            task_sets,
            workers,
            background,
            nodes,
            side_threads,
            requests,
        })
    }

    /// Waits until every workflow is stored, and then briefly for their cleanup.
    pub(crate) async fn finish(&self) {
        self.drivers.close();
        self.drivers.wait().await;
        self.background.finish().await;
    }
}
