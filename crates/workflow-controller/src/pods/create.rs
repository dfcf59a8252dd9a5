//! Builds a pod, looking up what that needs, and creates it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_engine::execution::ExecutionSpec;
use argosy_net::Network;
use argosy_pods::build::{self, BuildError, Builder, Built, LookedUp, Need, Pooled};
use argosy_pods::{Creation, PodEvent};
use argosy_runtime::{ApiError, ApiRequest, Client, Priority, Rate, RateLimiter, Resource, lock};
use argosy_workers::Share;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::image_volumes::ImageVolumes;
use super::init_needs::InitNeeds;
use super::quota::{Demand, Order, Quotas};
use crate::handle::RunHandle;
use crate::images::Images;
use crate::lookups::Lookups;
use crate::metrics;
use crate::notices::Notices;
use crate::settings::LiveSettings;
use crate::side_threads::SideThreads;
use crate::trace::PodSpan;
use crate::workers::Workers;

/// Each container may need a look-up, and no pod has this many.
const MAX_NEEDS: usize = 1000;
/// How many of one workflow's pods may be on their way to the API server.
const IN_FLIGHT: usize = 8;
/// How much one workflow's steps may take while they wait for workers. Further ones are not built yet.
const BACKLOG_BYTES: usize = 8 << 20;
/// About what a built step takes besides its text.
const STEP_OVERHEAD: usize = 2048;
const RATE_LIMITED: &str = "resource creation rate-limit reached";

/// What the creations of one run share.
pub(crate) struct Creations {
    /// Keeps a wide workflow's pods from filling the queue that all workflows share.
    slots: Semaphore,
    /// For building pooled steps. One is held while the backlog is full, which must not hold up pods.
    builds: Semaphore,
    /// A permit for each byte.
    backlog: Arc<Semaphore>,
    order: Order,
    /// The names of the pods that the run no longer wants.
    cancelled: Mutex<HashSet<String>>,
}

impl Default for Creations {
    fn default() -> Self {
        Self {
            slots: Semaphore::new(IN_FLIGHT),
            builds: Semaphore::new(IN_FLIGHT),
            backlog: Semaphore::new(BACKLOG_BYTES).into(),
            order: Order::default(),
            cancelled: Mutex::default(),
        }
    }
}

impl Creations {
    pub(crate) fn cancel(&self, name: String) {
        lock(&self.cancelled).insert(name);
    }

    fn wants(&self, request: &ExecutionSpec) -> Option<()> {
        (!lock(&self.cancelled).remove(request.pod_name())).then_some(())
    }
}

/// How one try went.
enum Try {
    Done(Creation),
    /// The pod must wait for a quota.
    Wait(Demand, String),
}

pub(crate) struct PodCreator {
    client: Client,
    settings: LiveSettings,
    lookups: Lookups,
    side_threads: SideThreads,
    images: Images,
    image_volumes: ImageVolumes,
    pub(crate) init_needs: InitNeeds,
    /// For `resourceRateLimit`.
    limiter: RateLimiter,
    quotas: Quotas,
    workers: Arc<Workers>,
}

impl PodCreator {
    pub(crate) fn new(
        client: &Client,
        settings: &LiveSettings,
        lookups: &Lookups,
        notices: &Notices,
        side_threads: &SideThreads,
        workers: &Arc<Workers>,
    ) -> Self {
        Self {
            client: client.clone(),
            settings: settings.clone(),
            lookups: lookups.clone(),
            side_threads: side_threads.clone(),
            images: Images::new(Network::of_process(), Duration::from_secs(1)),
            image_volumes: ImageVolumes::new(client.clone(), notices.clone()),
            init_needs: InitNeeds::default(),
            limiter: RateLimiter::default(),
            quotas: Quotas::default(),
            workers: workers.clone(),
        }
    }

    /// Call this when a pod has ended or gone, so that pods which wait for a quota in its namespace try again.
    pub(crate) fn note_room(&self, namespace: &str) {
        self.quotas.note_room(namespace);
    }

    /// Returns `None` if the run was dropped, its bucket had to go, or the pod was cancelled, before anything was sent.
    /// After that it sees the creation through, since the next run must know of the pod.
    pub(crate) async fn create(
        &self,
        ending: &CancellationToken,
        run: &RunHandle,
        creations: &Creations,
        request: &mut ExecutionSpec,
    ) -> Option<Creation> {
        let attempt = Attempt { creator: self, ending, run, creations };
        attempt.unless_over(self.wait_for_rate(run, request.node_id())).await?;
        match attempt.once(request, false).await? {
            Try::Done(outcome) => Some(outcome),
            // Boxed, like the rest, so that a pod that waits for a slot is small.
            Try::Wait(demand, reason) => Box::pin(attempt.when_there_is_room(request, demand, reason)).await,
        }
    }

    async fn wait_for_rate(&self, run: &RunHandle, node: &str) {
        let rate = self
            .settings
            .current()
            .config
            .resource_rate_limit
            .as_ref()
            .and_then(|rate| Some(Rate { per_second: rate.limit?, burst: rate.burst.unwrap_or(1) }));
        let Some(rate) = rate.filter(|rate| !self.limiter.try_take(*rate)) else {
            // As in Argo, every pod is counted, and one that need not wait is in the bucket of 0.
            return metrics::POD_RATE_SECONDS.observe(&[], Duration::ZERO);
        };
        let _timer = metrics::POD_RATE_SECONDS.start_timer();
        run.send_to_pods(PodEvent::Created(node.into(), Creation::Delayed(RATE_LIMITED.to_owned())));
        self.limiter.take_in_turn(&run.workflow().namespace, rate).await;
    }

    /// An error says why the step needs a pod, which then meets any trouble with building in its own way.
    pub(crate) async fn build_for_worker(
        &self,
        run: &RunHandle,
        creations: &Creations,
        request: &ExecutionSpec,
    ) -> Result<(Pooled, Share), String> {
        let _slot = creations.builds.acquire().await;
        // A wide loop's steps are all built at once, and the first should not wait for the last.
        tokio::task::yield_now().await;
        let mut looked_up = LookedUp::default();
        let built = Box::pin(self.build_with(run, request, &mut looked_up, build::for_worker)).await;
        let pooled = built.map_err(|outcome| match outcome {
            Creation::Delayed(reason) | Creation::Failed(reason) | Creation::Refused(reason) => reason,
            Creation::Exists(_) => String::new(),
        })?;
        let bytes = u32::try_from(pooled.bytes + STEP_OVERHEAD).unwrap_or(u32::MAX);
        let share = creations.backlog.clone().acquire_many_owned(bytes).await;
        Ok((pooled, Box::new(share)))
    }

    async fn build(&self, run: &RunHandle, request: &ExecutionSpec, needs_init: bool) -> Result<Built, Creation> {
        let lacks_image_volumes = self.image_volumes.are_known_missing();
        let mut looked_up = LookedUp { lacks_image_volumes, needs_init, ..LookedUp::default() };
        let built = self.build_with(run, request, &mut looked_up, build::build).await?;
        if looked_up.lacks_image_volumes
            || !self.image_volumes.are_missing_for(run, &built.pod).await.map_err(failure)?
        {
            return Ok(built);
        }
        looked_up.lacks_image_volumes = true;
        self.build_with(run, request, &mut looked_up, build::build).await
    }

    async fn build_with<T: Send + 'static>(
        &self,
        run: &RunHandle,
        request: &ExecutionSpec,
        looked_up: &mut LookedUp,
        builder: Builder<T>,
    ) -> Result<T, Creation> {
        for _ in 0..MAX_NEEDS {
            match self.side_threads.build(run, request, looked_up, builder).await.map_err(Creation::Refused)? {
                Ok(built) => return Ok(built),
                Err(BuildError::Invalid(message)) => return Err(Creation::Refused(message)),
                Err(BuildError::Needs(need)) => self.supply(&run.workflow().namespace, need, looked_up).await?,
            }
        }
        Err(Creation::Refused(format!("building the pod takes more than {MAX_NEEDS} look-ups")))
    }

    /// Looks up what building lacks, or says how that failed.
    async fn supply(&self, namespace: &str, need: Need, looked_up: &mut LookedUp) -> Result<(), Creation> {
        match need {
            Need::ImageCommand { image, service_account, pull_secrets } => {
                let found =
                    self.images.command(&self.lookups, namespace, &image, &service_account, &pull_secrets).await;
                let command = found.map_err(|error| {
                    let message = format!(
                        "failed to look-up entrypoint/cmd for image {image:?}: {error}; give the container a command, \
                         or list the image under images in the controller's ConfigMap"
                    );
                    if error.is_transient() { Creation::Failed(message) } else { Creation::Refused(message) }
                })?;
                looked_up.image_commands.insert(image, command);
            }
            Need::TokenSecret { service_account: name } => {
                let account = self.lookups.service_account(namespace, &name).await.map_err(failure)?;
                let account =
                    account.ok_or_else(|| Creation::Refused(format!("serviceaccounts {name:?} not found")))?;
                looked_up.token_secrets.insert(name, token_secret(&account));
            }
        }
        Ok(())
    }

    async fn submit(&self, namespace: &str, name: &str, built: Built) -> Result<Creation, ApiError> {
        let Built { pod, config_map, .. } = built;
        if let Some(config_map) = config_map
            && !self.put_config_map(namespace, &config_map).await?
        {
            return Ok(Creation::Failed(format!(
                "waiting for ConfigMap {name}, which is not this workflow's, to be deleted"
            )));
        }
        let shape = |request: ApiRequest| request.without_warnings().metadata_only().priority(Priority::PodCreation);
        let reply = match self.client.create_pod(namespace, pod, shape).await {
            Err(error) if error.is_already_exists() => {
                match self.client.send(&ApiRequest::get(Resource::PODS, namespace, name)).await {
                    Err(gone) if gone.is_not_found() => return Ok(Creation::Failed(error.to_string())),
                    reply => reply?,
                }
            }
            reply => reply?,
        };
        let pod = argosy_runtime::decode(&reply);
        Ok(pod.map_or_else(|error| Creation::Failed(format!("cannot decode pod {name}: {error}")), Creation::Exists))
    }

    /// Returns false if another owns the name, such as a deleted workflow whose objects are yet to be collected.
    async fn put_config_map(&self, namespace: &str, wanted: &Value) -> Result<bool, ApiError> {
        let client = &self.client;
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
        let create = ApiRequest::create(Resource::CONFIG_MAPS, namespace, wanted)
            .metadata_only()
            .priority(Priority::PodCreation);
        match client.send(&create).await {
            Err(error) if error.is_already_exists() => {}
            reply => return reply.map(|_| true),
        }
        let found: Value =
            client.read(&ApiRequest::get(Resource::CONFIG_MAPS, namespace, name)).await?.unwrap_or_default();
        let owner = "/metadata/ownerReferences/0/uid";
        if found.pointer(owner) != wanted.pointer(owner) {
            return Ok(false);
        }
        // An earlier attempt's may have other contents.
        if found["data"] != wanted["data"] {
            client.send(&ApiRequest::update(Resource::CONFIG_MAPS, namespace, name, wanted).metadata_only()).await?;
        }
        Ok(true)
    }
}

struct Attempt<'a> {
    creator: &'a PodCreator,
    ending: &'a CancellationToken,
    run: &'a RunHandle,
    creations: &'a Creations,
}

impl Attempt<'_> {
    async fn unless_over<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.run.dropped().run_until_cancelled(self.ending.run_until_cancelled(wait)).await.flatten()
    }

    async fn when_there_is_room(
        &self,
        request: &mut ExecutionSpec,
        demand: Demand,
        reason: String,
    ) -> Option<Creation> {
        let quotas = &self.creator.quotas;
        let namespace = &self.run.workflow().namespace;
        let waiter = quotas.join(namespace, demand, request.pod_name(), &reason);
        tracing::debug!(pod = request.pod_name(), reason, "waiting");
        self.run.send_to_pods(PodEvent::Created(request.node_id().into(), Creation::Delayed(reason)));
        let _first = self.unless_over(self.creations.order.be_first(demand)).await?;
        loop {
            self.creations.wants(request)?;
            self.creator.workers.make_room(namespace);
            let mut turn = self.unless_over(waiter.next_turn(quotas, namespace)).await?;
            request.set_time(Timestamp::now());
            match self.once(request, true).await? {
                Try::Wait(..) => turn.was_refused(),
                Try::Done(outcome) => return Some(outcome),
            }
        }
    }

    async fn once(&self, request: &ExecutionSpec, is_its_turn: bool) -> Option<Try> {
        let span = PodSpan::begin(request);
        let _slot = self.unless_over(self.creations.slots.acquire()).await?;
        self.creations.wants(request)?;
        let outcome = Box::pin(self.build_and_submit(request, span.as_deref(), is_its_turn)).await?;
        let reason = match &outcome {
            Try::Done(Creation::Exists(_)) => None,
            Try::Done(Creation::Delayed(reason) | Creation::Failed(reason) | Creation::Refused(reason))
            | Try::Wait(_, reason) => Some(reason.as_str()),
        };
        if let Some(span) = span.filter(|_| !(is_its_turn && matches!(outcome, Try::Wait(..)))) {
            span.end(reason);
        }
        match &outcome {
            Try::Done(Creation::Exists(_)) => tracing::debug!(pod = request.pod_name(), "created a pod"),
            Try::Done(Creation::Refused(_)) => tracing::warn!(pod = request.pod_name(), reason, "cannot create a pod"),
            Try::Done(Creation::Delayed(_) | Creation::Failed(_)) => {
                tracing::info!(pod = request.pod_name(), reason, "waiting");
                // With its slot held, so that a wide workflow's other pods slow down too.
                self.unless_over(self.creator.quotas.pace(&self.run.workflow().namespace)).await;
            }
            Try::Wait(..) => {}
        }
        Some(outcome)
    }

    async fn build_and_submit(
        &self,
        request: &ExecutionSpec,
        span: Option<&PodSpan>,
        is_its_turn: bool,
    ) -> Option<Try> {
        let namespace = &self.run.workflow().namespace;
        let name = request.pod_name();
        let (needs_init, mut was_refused) = (self.creator.init_needs.has(namespace, request.template()), false);
        loop {
            let mut built =
                match self.unless_over(self.creator.build(self.run, request, needs_init || was_refused)).await? {
                    Ok(built) => built,
                    Err(outcome) => return Some(Try::Done(outcome)),
                };
            let (demand, has_hook) = (Demand::of(&built.pod), built.has_hook);
            if !is_its_turn && let Some(reason) = self.creator.quotas.refusal(namespace, demand, name) {
                return Some(Try::Wait(demand, reason));
            }
            if let Some(span) = span {
                span.mark(&mut built.pod);
            }
            let outcome = match self.creator.submit(namespace, name, built).await {
                Err(error) if error.is_over_quota() => Try::Wait(demand, error.to_string()),
                outcome => Try::Done(outcome.unwrap_or_else(failure)),
            };
            match outcome {
                // A policy may forbid hooks.
                Try::Done(Creation::Refused(_)) if has_hook => was_refused = true,
                Try::Done(Creation::Exists(_)) if was_refused => {
                    self.creator.init_needs.add(namespace, request.template().clone());
                    return Some(outcome);
                }
                outcome => return Some(outcome),
            }
        }
    }
}

/// As Argo's `TokenNameForServiceAccount`.
pub(crate) fn token_secret(account: &Value) -> String {
    let metadata = &account["metadata"];
    account["secrets"][0]["name"]
        .as_str()
        .or(metadata["annotations"]["workflows.argoproj.io/service-account-token.name"].as_str())
        .map_or_else(
            || format!("{}.service-account-token", metadata["name"].as_str().unwrap_or_default()),
            String::from,
        )
}

fn failure(error: ApiError) -> Creation {
    if error.is_transient() { Creation::Failed(error.to_string()) } else { Creation::Refused(error.to_string()) }
}
