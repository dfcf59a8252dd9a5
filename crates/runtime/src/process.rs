//! A process's life: connect, read the settings, play its roles, flush and let go.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::config::{Config, OwnConfig};
use argosy_core::keys::label;
use argosy_core::names::DEFAULT_POOL;
use argosy_otlp::{VariableError, Variables};
use futures::future::{OptionFuture, join_all, ready, try_join_all};
use futures::{FutureExt, TryFutureExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use crate::argos_lease::ArgosLease;
use crate::lease::Terms;
use crate::metrics::Pusher;
use crate::role::Mandate;
use crate::settings::{self, SettingsError};
use crate::shard::Membership;
use crate::{
    ApiError, Client, CommonFlags, FlagError, Part, Role, Shard, Traces, allocator, env_text, logging, metrics, server,
    threads,
};

/// Leaves time to release the Lease within a pod's default grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);
const UNELECTED: Mandate = Mandate { era: 0, deadline: None };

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
        match self.config.borrow().instance_id.get() {
            Some(id) => format!("{}={id}", label::INSTANCE_ID),
            None => format!("!{}", label::INSTANCE_ID),
        }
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
    #[error("cannot use the ConfigMap {namespace}/{name}")]
    Settings { namespace: String, name: String, source: SettingsError },
    #[error("this process lost the Lease, so another replica or Argo may be acting")]
    LeaseLost,
    #[error("the {0}'s Lease ran out and was deleted, so other replicas have its buckets")]
    Evicted(Part),
    #[error("the pool {0} needs leader election, and the right to list, watch, create, patch and delete Leases")]
    PoolAlone(String),
    #[error("the {0} stopped, for the reason logged above")]
    Ended(Part),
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

    /// Plays each role while this process holds Argo's Lease, until SIGTERM or SIGINT.
    pub fn run(self, roles: Vec<Role>) -> Result<(), ProcessError> {
        allocator::tune();
        // Someone waits for each of a webhook's answers.
        let runtime = threads::runtime(roles.iter().any(|role| role.group().part != Part::Webhook))?;
        let variables = Variables::from_environment();
        if roles.iter().any(|role| role.group().part == Part::Workflow) {
            Traces::start(&variables)?;
        }
        let outcome = runtime.block_on(self.lead(roles, Pusher::find(&variables)?));
        runtime.shutdown_background();
        Traces::close();
        outcome
    }

    async fn lead(self, roles: Vec<Role>, pusher: Option<Pusher>) -> Result<(), ProcessError> {
        let shutdown = on_signal()?;
        let terms = Terms::from_env()?;
        let Some(prepared) = shutdown.run_until_cancelled(self.prepare(shutdown.clone())).await else { return Ok(()) };
        let environment = prepared?;
        tokio::spawn(metrics::serve(environment.clone(), self.flags.clone()));
        let ended = CancellationToken::new();
        let pushing = pusher.map(|pusher| tokio::spawn(pusher.run(environment.config.clone(), ended.clone())));
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(FLUSH_TIMEOUT).await;
        };
        let (webhooks, controllers): (Vec<_>, _) =
            roles.into_iter().partition(|role| role.group().part == Part::Webhook);
        let webhooks = webhooks.into_iter().map(|role| role.play(&environment, None, ready(UNELECTED)));
        let play = async { tokio::try_join!(try_join_all(webhooks), control(&environment, controllers, terms)) };
        let outcome = tokio::select! {
            outcome = play => outcome.map(|_| tracing::info!("stopped")),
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

    async fn prepare(&self, shutdown: CancellationToken) -> Result<Environment, ProcessError> {
        let flags = &self.flags;
        self.announce()?;
        tokio::spawn(server::serve_health(flags.health_port));

        let client = Client::connect(flags).await.map_err(ProcessError::Connect)?;
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let namespace = given(&flags.namespace).unwrap_or_else(|| client.default_namespace().to_owned());
        let unusable = |name: &str| {
            let (namespace, name) = (namespace.clone(), name.to_owned());
            |source| ProcessError::Settings { namespace, name, source }
        };
        let (config, own_config) = tokio::try_join!(
            settings::follow(&client, &namespace, &flags.configmap).map_err(unusable(&flags.configmap)),
            settings::own::follow(&client, &namespace, &flags.argosy_configmap)
                .map_err(unusable(&flags.argosy_configmap)),
        )?;
        let first = config.borrow().clone();
        let managed_namespace = match flags.namespaced {
            true => given(&flags.managed_namespace).unwrap_or_else(|| namespace.clone()),
            false => first.namespace.to_string(),
        };
        let shard = Shard::alone(&shutdown);
        Ok(Environment { client, namespace, managed_namespace, config, own_config, shard, shutdown })
    }

    fn announce(&self) -> Result<(), FlagError> {
        let name = "TRANSIENT_ERROR_PATTERN";
        if let Some(Err(error)) = env_text(name).map(|pattern| regex::Regex::new(&pattern)) {
            return Err(FlagError { name, problem: error.to_string() });
        }
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, "starting");
        let ignored = self.flags.ignored();
        if !ignored.is_empty() {
            tracing::info!(settings = ignored.join(", "), "ignoring settings of Argo's that have no meaning here");
        }
        let platform = format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH);
        metrics::VERSION.with_label_values(&[version, &platform]).inc();
        metrics::IS_LEADER.set(0);
        metrics::expect_errors();
        Ok(())
    }
}

/// Plays the roles that must never act beside Argo's controller.
async fn control(process: &Environment, roles: Vec<Role>, terms: Option<Terms>) -> Result<(), ProcessError> {
    if roles.is_empty() {
        return Ok(());
    }
    let start = async {
        let lease = OptionFuture::from(terms.clone().map(|terms| ArgosLease::open(process, terms))).await;
        let shared = terms.filter(|_| lease.as_ref().is_some_and(ArgosLease::is_shared));
        let join = |role: &Role| shared.clone().map(|terms| Membership::join(process, role.group().clone(), terms));
        (lease, join_all(roles.iter().map(|role| OptionFuture::from(join(role)))).await)
    };
    let Some((mut lease, joined)) = process.shutdown.run_until_cancelled(start).await else { return Ok(()) };
    let mut pools = roles.iter().filter_map(|role| role.group().pool.as_ref());
    if let Some(pool) = pools.find(|pool| *pool != DEFAULT_POOL && joined.iter().any(Option::is_none)) {
        return Err(ProcessError::PoolAlone(pool.clone()));
    }

    let given = SetOnce::new();
    let hold = async {
        let mandate = match &mut lease {
            Some(lease) => Mandate { era: lease.acquire().await, deadline: Some(lease.deadline()) },
            None => UNELECTED,
        };
        metrics::IS_LEADER.set(1);
        let _ = given.set(mandate);
        match &lease {
            Some(lease) => lease.keep().await,
            None => std::future::pending().await,
        }
    };
    let play = roles
        .into_iter()
        .zip(joined)
        .map(|(role, joined)| role.play(process, joined, given.wait().map(Mandate::clone)));
    tokio::select! {
        outcome = try_join_all(play) => drop(outcome?),
        () = hold => return Err(ProcessError::LeaseLost),
    }
    OptionFuture::from(lease.map(ArgosLease::release)).await;
    Ok(())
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
