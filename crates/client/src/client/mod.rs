//! Sends requests to the API server: a bounded number at once, namespaces in turn, and none while it asks us to wait.

mod error;
mod exec;
mod latency;
mod ramp;
mod renewal;
mod request;
mod status;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use argosy_core::sync::lock;
use argosy_kube::Readiness;
use argosy_metrics::{self as metrics, Durations, SHORT_BOUNDS, counter};
use argosy_net::Backoff;
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use kube::client::Body;
use prometheus::IntCounterVec;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::error::ApiError;
pub use self::exec::Conversation;
use self::latency::Latency;
use self::ramp::Ramp;
pub use self::request::{ApiRequest, Resource};
use crate::fair_queue::FairSemaphore;
use crate::{Rate, RateLimiter};

/// The API server gives up on a request after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const EXEC_TIMEOUT: Duration = Duration::from_secs(20);
/// How long every queue rests after a request got no reply.
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_AFTER_SECONDS: u64 = 60;
const THROTTLED_TRIES: u32 = 5;
/// How many requests each bounded queue may have in flight.
const QUEUE_SLOTS: [usize; 3] = [16, 24, 8];
/// A namespace's pods wait while it has more background requests waiting than this. Each pod ends as one of those, so
/// they would otherwise pile up for as long as the server is slow.
const MAX_BACKLOG: usize = 5_000;
const BACKLOG_PAUSE: Duration = Duration::from_millis(250);
const REQUEST_LABELS: &[&str] = &["kind", "verb", "status_code"];

static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("k8s_request_total", "Requests to the API server.", REQUEST_LABELS));
static REQUEST_SECONDS: Durations =
    Durations::new("k8s_request_duration", "Seconds until the API server replied.", REQUEST_LABELS, SHORT_BOUNDS);
static RATE_LIMIT_SECONDS: Durations =
    Durations::new("client_rate_limiter_latency", "Seconds that a request waited for --qps.", &[], SHORT_BOUNDS);

/// A class of requests. Each class has its own slots, for which namespaces take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Status writes and reads that a workflow waits for.
    Normal,
    PodCreation,
    /// Labels, events and cleanup.
    Background,
    /// Leases and watches, which never queue.
    Direct,
}

/// A handle that is cheap to clone.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    kube: kube::Client,
    queues: [Queue; 3],
    rate: Option<Rate>,
    limiter: RateLimiter,
    paused_until: Mutex<Instant>,
    ramp: Ramp,
    latency: Mutex<Latency>,
    readiness: Readiness,
    /// When this replica must stop changing things, unless it renews each of its Leases.
    deadlines: Vec<watch::Receiver<Instant>>,
}

struct Queue {
    slots: FairSemaphore,
    metrics: metrics::Queue,
}

impl Queue {
    fn new(name: &'static str, priority: Priority) -> Self {
        Self { slots: FairSemaphore::new(QUEUE_SLOTS[priority as usize]), metrics: metrics::Queue::new(name) }
    }
}

impl Client {
    /// Talks to a server that asks for no credentials, such as `kubectl proxy`.
    pub fn at(url: http::Uri) -> Result<Self, ApiError> {
        Self::new(kube::Config::new(url), None)
    }

    /// Talks to a cluster that the caller has found.
    pub fn new(config: kube::Config, rate: Option<Rate>) -> Result<Self, ApiError> {
        Ok(Self::over(transport::open(config).map_err(|error| ApiError::Invalid(error.to_string()))?, rate, Vec::new()))
    }

    /// Shares the connections, but has its own queues and its own Lease deadlines.
    pub fn sibling(&self, deadlines: Vec<watch::Receiver<Instant>>) -> Self {
        Self::over(self.0.kube.clone(), self.0.rate, deadlines)
    }

    fn over(kube: kube::Client, rate: Option<Rate>, deadlines: Vec<watch::Receiver<Instant>>) -> Self {
        Self(Arc::new(Inner {
            kube,
            queues: [
                Queue::new("workflow_queue", Priority::Normal),
                Queue::new("pod_queue", Priority::PodCreation),
                Queue::new("pod_cleanup_queue", Priority::Background),
            ],
            rate,
            limiter: RateLimiter::default(),
            paused_until: Mutex::new(Instant::now()),
            ramp: Ramp::default(),
            latency: Mutex::default(),
            readiness: Readiness::default(),
            deadlines,
        }))
    }

    pub fn default_namespace(&self) -> &str {
        self.0.kube.default_namespace()
    }

    /// Sends the request once, or a few times if the server turns it away with 429.
    pub async fn send(&self, request: &ApiRequest) -> Result<Bytes, ApiError> {
        let Some(queue) = self.0.queues.get(request.priority as usize) else {
            return Box::pin(self.exchange(request)).await;
        };
        let waiting = queue.metrics.enter();
        while request.priority == Priority::PodCreation && self.backlog(&request.namespace) > MAX_BACKLOG {
            Box::pin(sleep(BACKLOG_PAUSE)).await;
        }
        let _slot = queue.slots.take(&request.namespace).await;
        drop(waiting);
        // Boxed, like the other waits, so that a request that waits for its turn is small.
        Box::pin(self.send_in_turn(request, queue)).await
    }

    /// How many background requests of the namespace wait.
    fn backlog(&self, namespace: &str) -> usize {
        self.0.queues[Priority::Background as usize].slots.waiting(namespace)
    }

    async fn send_in_turn(&self, request: &ApiRequest, queue: &Queue) -> Result<Bytes, ApiError> {
        let _busy = queue.metrics.begin();
        let mut tries = 0;
        loop {
            self.wait_out_pause().await;
            let _room = self.0.ramp.enter().await;
            // The requests ahead of this one may have got another 429.
            self.wait_out_pause().await;
            // As in Argo, a request that need not wait is counted too.
            let timer = RATE_LIMIT_SECONDS.start_timer();
            if let Some(rate) = self.0.rate {
                self.0.limiter.take(rate).await;
            }
            drop(timer);
            tries += 1;
            let outcome = self.exchange(request).await;
            if !outcome.as_ref().is_err_and(|error| error.code() == Some(429)) {
                return outcome;
            }
            self.0.ramp.start_at(*lock(&self.0.paused_until));
            if tries == THROTTLED_TRIES {
                return outcome;
            }
            queue.metrics.retries.inc();
        }
    }

    /// How long the API server has lately taken over a write. It is zero if there was none.
    pub fn latency(&self) -> Duration {
        lock(&self.0.latency).at(Instant::now())
    }

    /// Sends the request until it succeeds or fails for good. It must be safe to repeat.
    pub async fn send_with_retry(&self, request: &ApiRequest) -> Result<Bytes, ApiError> {
        let mut backoff = Backoff::default();
        loop {
            match self.send(request).await {
                Err(error) if error.is_transient() => {
                    if backoff.is_fresh() {
                        tracing::warn!(verb = request.verb, kind = request.resource.plural, %error, "retrying a request");
                    }
                    if let Some(queue) = self.0.queues.get(request.priority as usize) {
                        queue.metrics.retries.inc();
                    }
                    backoff.wait().await;
                }
                outcome => return outcome,
            }
        }
    }

    /// As [`Client::send`]. `None` means that there is no such object.
    pub async fn find(&self, request: &ApiRequest) -> Result<Option<Bytes>, ApiError> {
        ApiError::optional(self.send(request).await)
    }

    /// Sends the request with retries, and decodes its reply. `None` means that there is no such object.
    pub async fn read<T: DeserializeOwned>(&self, request: &ApiRequest) -> Result<Option<T>, ApiError> {
        let Some(json) = ApiError::optional(self.send_with_retry(request).await)? else { return Ok(None) };
        serde_json::from_slice(&json).map(Some).map_err(|error| {
            ApiError::Invalid(format!("cannot decode a reply about {}: {error}", request.resource.plural))
        })
    }

    /// Runs a command in a container, and waits for it to end.
    pub async fn exec(&self, namespace: &str, pod: &str, container: &str, command: &[String]) -> Result<(), ApiError> {
        self.check_lease()?;
        let exec = exec::Exec { namespace, pod, container, command };
        timeout(EXEC_TIMEOUT, exec.run(&self.0.kube)).await.unwrap_or_else(|_| Err(timed_out()))
    }

    /// Starts a command in a container, to write to it and read from it.
    pub async fn converse(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        command: &[String],
    ) -> Result<Conversation, ApiError> {
        self.check_lease()?;
        let exec = exec::Exec { namespace, pod, container, command };
        let open =
            async || timeout(EXEC_TIMEOUT, exec.converse(&self.0.kube)).await.unwrap_or_else(|_| Err(timed_out()));
        match open().await {
            // A server that is starting may deny what it will allow.
            Err(error) if error.is_forbidden() => match self.0.readiness.check(&self.0.kube).await {
                Ok(true) => open().await,
                _ => Err(ApiError::Unreachable(format!("the API server is not ready, and says: {error}"))),
            },
            outcome => outcome,
        }
    }

    /// Sends a request whose reply has no end.
    pub(crate) async fn stream(&self, request: &ApiRequest) -> Result<Response<Body>, ApiError> {
        timeout(REQUEST_TIMEOUT, self.open(request)).await.unwrap_or_else(|_| Err(timed_out()))
    }

    async fn exchange(&self, request: &ApiRequest) -> Result<Bytes, ApiError> {
        let is_fenced = request.method != Method::GET;
        if is_fenced {
            self.check_lease()?;
        }
        let whole = async {
            self.open(request).await?.into_body().collect_bytes().await.map_err(|error| ApiError::unreachable(&error))
        };
        // Hanging up makes the server drop a change that it has yet to make, before another replica takes over.
        let outcome = tokio::select! {
            biased;
            outcome = timeout(REQUEST_TIMEOUT, whole) => outcome.unwrap_or_else(|_| Err(timed_out())),
            () = self.lapse(), if is_fenced => Err(lapsed()),
        };
        if matches!(outcome, Err(ApiError::Unreachable(_))) {
            self.pause(OUTAGE_PAUSE);
        }
        outcome
    }

    /// A lack of rights ends workflows and turns features off for good, so only a server that is ready may report one.
    async fn open(&self, request: &ApiRequest) -> Result<Response<Body>, ApiError> {
        match self.open_once(request).await {
            // Boxed, so that every other request stays small.
            Err(error) if error.is_denial() => Box::pin(self.confirm(request, error)).await,
            outcome => outcome,
        }
    }

    async fn confirm(&self, request: &ApiRequest, denial: ApiError) -> Result<Response<Body>, ApiError> {
        if !self.0.readiness.check(&self.0.kube).await.map_err(|error| ApiError::unreachable(&error))? {
            let message = format!("the API server is not ready, and says: {denial}");
            return Err(ApiError::Status { code: 503, reason: "ServiceUnavailable".to_owned(), message });
        }
        if request.method != Method::GET {
            self.check_lease()?;
        }
        // It may have become ready only since the denial.
        self.open_once(request).await
    }

    async fn open_once(&self, request: &ApiRequest) -> Result<Response<Body>, ApiError> {
        let started = Instant::now();
        let response = self.0.kube.send(request.to_http()?).await;
        let (status, took) = (response.as_ref().map(Response::status).ok(), started.elapsed());
        let kind = request.kind();
        let labels = [&*kind, request.verb, status.as_ref().map_or("0", StatusCode::as_str)];
        REQUESTS.with_label_values(&labels).inc();
        REQUEST_SECONDS.observe(&labels, took);
        if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
            lock(&self.0.latency).record(took, started + took);
        }

        let (head, body) = response.map_err(|error| ApiError::unreachable(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        let asked = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        if matches!(head.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            self.pause(
                asked.map_or(OUTAGE_PAUSE, |seconds: u64| Duration::from_secs(seconds.min(MAX_RETRY_AFTER_SECONDS))),
            );
        }
        Err(ApiError::from_reply(head.status.as_u16(), &body.collect_bytes().await.unwrap_or_default()))
    }

    /// Waits for as long as the server last asked us to.
    pub(crate) async fn wait_out_pause(&self) {
        loop {
            let until = *lock(&self.0.paused_until);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    fn pause(&self, duration: Duration) {
        let mut until = lock(&self.0.paused_until);
        *until = (*until).max(Instant::now() + duration);
    }

    /// Whether this replica's Lease still lets it change things, for changes that go elsewhere than the API server.
    pub fn may_act(&self) -> bool {
        self.check_lease().is_ok()
    }

    /// A process that was frozen may wake any of its tasks before the one that renews the Lease.
    fn check_lease(&self) -> Result<(), ApiError> {
        if self.deadline().is_some_and(|deadline| Instant::now() >= deadline) { Err(lapsed()) } else { Ok(()) }
    }

    fn deadline(&self) -> Option<Instant> {
        self.0.deadlines.iter().map(|deadline| *deadline.borrow()).min()
    }

    async fn lapse(&self) {
        while self.may_act() {
            let Some(deadline) = self.deadline() else { return std::future::pending().await };
            sleep_until(deadline).await;
        }
    }
}

fn lapsed() -> ApiError {
    ApiError::Unreachable("this replica's Lease has run out".to_owned())
}

fn timed_out() -> ApiError {
    ApiError::Unreachable("the request timed out".to_owned())
}
