//! A process's life: connect, read the settings, run its controllers, flush and release its Leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use argosy_client::REWOUND;
use argosy_core::config::ignored::{self, Weight};
use argosy_core::config::{Config, OwnConfig};
use argosy_core::keys::label;
use argosy_core::names::DEFAULT_POOL;
use argosy_otlp::{VariableError, Variables};
use argosy_shard::{ArgosLease, LeaseConfig, LocalMember};
use futures::future::{OptionFuture, join_all, ready, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::metrics::Pusher;
use crate::role::Leadership;
use crate::settings::{self, Feed, Reader};
use crate::{
    ApiError, Client, CommonFlags, Component, FlagError, Installation, Role, Shard, Traces, election, env_text,
    logging, metrics, metrics_endpoint, server,
};

/// Leaves time to release the Lease within a pod's default grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a process in which no role can start waits for valid settings. It lets its gauge be scraped meanwhile.
const SETTINGS_PATIENCE: Duration = Duration::from_secs(60);
/// Expressions and templates nest deeply. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 16 << 20;
const UNELECTED: Leadership = Leadership { term: 0, deadline: None };

/// What a controller works with.
#[derive(Clone)]
pub struct Environment {
    pub client: Client,
    /// The controller's own namespace.
    pub namespace: String,
    /// The namespace to serve. Empty means all.
    pub managed_namespace: String,
    pub config: watch::Receiver<Arc<Config>>,
    /// The settings that Argo does not have.
    pub own_config: watch::Receiver<Arc<OwnConfig>>,
    /// The buckets to serve.
    pub shard: Shard,
    /// Once this is cancelled, the controller stores what it has and returns.
    pub shutdown: CancellationToken,
}

impl Environment {
    /// The label selector for objects of this installation.
    pub fn instance_selector(&self) -> String {
        label::instance_selector(self.config.borrow().instance_id.get())
    }

    pub fn installation(&self) -> Installation {
        let instance_id = self.config.borrow().instance_id.get().map(String::from);
        Installation { client: self.client.clone(), namespace: self.namespace.clone(), instance_id }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot start the runtime")]
    Runtime(#[from] std::io::Error),
    #[error(transparent)]
    Flag(#[from] FlagError),
    #[error(transparent)]
    Telemetry(#[from] VariableError),
    #[error("cannot find a cluster to connect to")]
    Connect(#[source] ApiError),
    #[error("cannot read the ConfigMap {namespace}/{name}")]
    Settings { namespace: String, name: String, source: ApiError },
    #[error("a setting that this process needs is not valid, as logged above")]
    InvalidSettings,
    #[error("the API server has gone back to an earlier state, so this process must start again from that")]
    Rewound,
    #[error("this process lost the Lease, so another replica or Argo may be acting")]
    LeaseLost,
    #[error("the {0}'s Lease ran out and was deleted, so other replicas have its buckets")]
    Evicted(Component),
    #[error("the pool {0} needs leader election, and the right to list, watch, create, patch and delete Leases")]
    PoolAlone(String),
    #[error("the {0} stopped, for the reason logged above")]
    Ended(Component),
}

pub struct Process {
    flags: CommonFlags,
}

impl Process {
    /// Starts logging.
    pub fn new(flags: CommonFlags) -> Self {
        logging::start(flags.loglevel, flags.log_format);
        Self { flags }
    }

    /// Runs each role while this process holds Argo's Lease, until SIGTERM or SIGINT.
    pub fn run(self, roles: Vec<Role>) -> Result<(), ProcessError> {
        let runtime = tokio_runtime()?;
        let variables = Variables::from_environment();
        if roles.iter().any(|role| role.group.component == Component::Workflow) {
            Traces::start(&variables)?;
        }
        let outcome = runtime.block_on(self.lead(roles, Pusher::find(&variables)?));
        runtime.shutdown_background();
        Traces::close();
        outcome
    }

    async fn lead(self, roles: Vec<Role>, pusher: Option<Pusher>) -> Result<(), ProcessError> {
        let shutdown = on_signal()?;
        let lease_config = election::lease_config()?;
        let components: Vec<_> = roles.iter().map(|role| role.group.component).collect();
        let prepare = self.prepare(&components, shutdown.clone());
        let Some(prepared) = shutdown.run_until_cancelled(prepare).await else { return Ok(()) };
        let sources = Arc::new(prepared?);
        let config = sources.environment(Reader::Metrics).config.borrow().clone();
        metrics::fix_bounds(&config);
        // The more important ones are among the settings' warnings.
        for setting in ignored::in_config(&config).iter().filter(|setting| setting.weight == Weight::Note) {
            tracing::info!("{setting}");
        }
        tokio::spawn(sources.clone().serve_metrics());
        tokio::spawn(sources.clone().report_readiness(components.clone()));
        let ended = CancellationToken::new();
        let pushing =
            pusher.map(|pusher| tokio::spawn(pusher.run(sources.environment(Reader::Metrics).config, ended.clone())));
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(FLUSH_TIMEOUT).await;
        };
        let (webhooks, controllers): (Vec<_>, _) =
            roles.into_iter().partition(|role| role.group.component == Component::Webhook);
        let webhooks = webhooks.into_iter().map(|role| async {
            let settled = shutdown.run_until_cancelled(sources.settled(role.group.component)).await;
            let Some(environment) = settled else { return Ok(()) };
            role.run(&environment, None, ready(UNELECTED)).await
        });
        let run = async { tokio::try_join!(try_join_all(webhooks), control(&sources, controllers, lease_config)) };
        let outcome = tokio::select! {
            outcome = run => outcome.map(|_| tracing::info!("stopped")),
            // What the roles remember is newer than what is stored, so they would take each change for an old one.
            () = REWOUND.cancelled() => Err(ProcessError::Rewound),
            // Where nothing probes readiness, only an exit shows that the pod does no work.
            Err(_) = timeout(SETTINGS_PATIENCE, sources.first_settled(&components)) => Err(ProcessError::InvalidSettings),
            () = overdue => {
                // Requests may still be in flight, so the Leases are left to run out.
                tracing::warn!("stopping before everything is stored; the next leader derives the rest");
                Ok(())
            }
        };
        ended.cancel();
        // A process that has lost its Lease must end at once.
        OptionFuture::from(pushing.filter(|_| outcome.is_ok())).await;
        outcome
    }

    async fn prepare(&self, components: &[Component], shutdown: CancellationToken) -> Result<Sources, ProcessError> {
        let flags = &self.flags;
        self.announce()?;
        tokio::spawn(server::serve_health(flags.health_port));

        let cluster = flags.cluster().await.map_err(|error| ApiError::Invalid(error.to_string()));
        let client = cluster.and_then(|cluster| Client::new(cluster, flags.rate())).map_err(ProcessError::Connect)?;
        let given = flags.namespace.clone().filter(|name| !name.is_empty());
        let namespace = given.unwrap_or_else(|| client.default_namespace().to_owned());
        let unusable = |name: &str| {
            let (namespace, name) = (namespace.clone(), name.to_owned());
            |source| ProcessError::Settings { namespace, name, source }
        };
        let (config, own_config) = tokio::try_join!(
            settings::follow(&client, &namespace, &flags.configmap, components).map_err(unusable(&flags.configmap)),
            settings::follow(&client, &namespace, &flags.argosy_configmap, components)
                .map_err(unusable(&flags.argosy_configmap)),
        )?;
        let shard = Shard::alone(&shutdown);
        Ok(Sources { flags: flags.clone(), client, namespace, config, own_config, shard, shutdown })
    }

    fn announce(&self) -> Result<(), FlagError> {
        let name = "TRANSIENT_ERROR_PATTERN";
        if let Some(Err(error)) = env_text(name).map(|pattern| regex::Regex::new(&pattern)) {
            return Err(FlagError { name, problem: error.to_string() });
        }
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, "starting");
        let arguments: Vec<_> = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let mut notes = Vec::new();
        for setting in ignored::in_process(&arguments, env_text) {
            match setting.weight {
                Weight::Note => notes.push(setting.name),
                Weight::Warning | Weight::Refusal => tracing::warn!("{setting}"),
            }
        }
        if !notes.is_empty() {
            tracing::info!(settings = notes.join(", "), "ignoring settings of Argo's that have no meaning here");
        }
        if self.flags.managed_namespace.is_some() && !self.flags.namespaced {
            tracing::warn!("--managed-namespace has no effect without --namespaced");
        }
        metrics::announce();
        Ok(())
    }
}

/// What each role's [`Environment`] is made from.
struct Sources {
    flags: CommonFlags,
    client: Client,
    namespace: String,
    config: BTreeMap<Reader, Feed<Config>>,
    own_config: BTreeMap<Reader, Feed<OwnConfig>>,
    shard: Shard,
    shutdown: CancellationToken,
}

impl Sources {
    /// The component's environment, once every key that it needs is valid.
    async fn settled(&self, component: Component) -> Environment {
        let reader = Reader::Component(component);
        self.config[&reader].complete.cancelled().await;
        self.own_config[&reader].complete.cancelled().await;
        self.environment(reader)
    }

    /// The environment of the first component whose settings are valid.
    async fn first_settled(&self, components: &[Component]) -> Environment {
        let mut all: FuturesUnordered<_> = components.iter().map(|component| self.settled(*component)).collect();
        all.next().await.unwrap_or_else(|| self.environment(Reader::Metrics))
    }

    fn environment(&self, reader: Reader) -> Environment {
        let config = self.config[&reader].settings.clone();
        let managed_namespace = match self.flags.managed_namespace.clone().filter(|name| !name.is_empty()) {
            _ if !self.flags.namespaced => config.borrow().namespace.to_string(),
            given => given.unwrap_or_else(|| self.namespace.clone()),
        };
        Environment {
            client: self.client.clone(),
            namespace: self.namespace.clone(),
            managed_namespace,
            config,
            own_config: self.own_config[&reader].settings.clone(),
            shard: self.shard.clone(),
            shutdown: self.shutdown.clone(),
        }
    }

    /// While `metricsConfig` is bad they are served by its defaults, since they are what shows that it is.
    async fn serve_metrics(self: Arc<Self>) {
        let serve = || metrics_endpoint::serve(self.environment(Reader::Metrics), self.flags.clone());
        let complete = &self.config[&Reader::Metrics].complete;
        complete.run_until_cancelled(serve()).await;
        complete.cancelled().await;
        serve().await;
    }

    /// A rollout must not replace a replica that has good settings with one that waits for them.
    async fn report_readiness(self: Arc<Self>, components: Vec<Component>) {
        join_all(components.into_iter().map(|component| self.settled(component))).await;
        server::set_ready();
    }
}

/// Runs the roles that must never act beside Argo's controller. One that waits for its settings takes no Lease.
async fn control(sources: &Sources, roles: Vec<Role>, lease_config: Option<LeaseConfig>) -> Result<(), ProcessError> {
    if roles.is_empty() {
        return Ok(());
    }
    let open = async {
        let first = sources.first_settled(&Vec::from_iter(roles.iter().map(|role| role.group.component))).await;
        Some(ArgosLease::open(&first.installation(), lease_config.clone()?).await)
    };
    let Some(mut lease) = sources.shutdown.run_until_cancelled(open).await else { return Ok(()) };
    let shared = lease_config.filter(|_| lease.as_ref().is_some_and(ArgosLease::is_shared));
    let mut pools = roles.iter().filter_map(|role| role.group.pool.as_ref());
    if let Some(pool) = pools.find(|pool| *pool != DEFAULT_POOL && shared.is_none()) {
        return Err(ProcessError::PoolAlone(pool.clone()));
    }
    let join = async |role: &Role| {
        let environment = sources.settled(role.group.component).await;
        let Some(lease_config) = shared.clone() else { return (environment, None) };
        let installation = environment.installation();
        let joined = LocalMember::join(&installation, role.group.clone(), lease_config, &environment.shutdown).await;
        (environment, Some(joined))
    };
    // Others release Argo's Lease if they see no member, so those that can join do so before it is taken.
    let can_join = |role: &Role| sources.settled(role.group.component).now_or_never().is_some();
    let early = join_all(roles.iter().map(|role| OptionFuture::from(can_join(role).then(|| join(role)))));
    let Some(early) = sources.shutdown.run_until_cancelled(early).await else { return Ok(()) };

    let given = SetOnce::new();
    let hold = async {
        let leadership = match &mut lease {
            Some(lease) => Leadership { term: lease.acquire().await, deadline: Some(lease.deadline()) },
            None => UNELECTED,
        };
        metrics::IS_LEADER.set(1);
        let _ = given.set(leadership);
        match &lease {
            Some(lease) => lease.keep().await,
            None => std::future::pending().await,
        }
    };
    let run = roles.into_iter().zip(early).map(async |(role, early)| {
        let start = match early {
            None => sources.shutdown.run_until_cancelled(join(&role)).await,
            early => early,
        };
        let Some((environment, joined)) = start else { return Ok(()) };
        role.run(&environment, joined, given.wait().map(Leadership::clone)).await
    });
    tokio::select! {
        outcome = try_join_all(run) => drop(outcome?),
        () = hold => return Err(ProcessError::LeaseLost),
    }
    OptionFuture::from(lease.map(ArgosLease::release)).await;
    Ok(())
}

fn tokio_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // With two threads, one slow workflow does not hold up the others. More than four only add wake-ups.
    let threads = std::thread::available_parallelism().map_or(2, |count| count.get().clamp(2, 4));
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        // Compression and long evaluations may take three blocking threads each, and must leave some for DNS.
        .max_blocking_threads(2 * threads + 4)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        trigger.cancel();
    });
    Ok(shutdown)
}
