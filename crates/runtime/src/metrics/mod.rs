//! The process's Prometheus metrics, under Argo's names.

mod endpoint;
mod modifiers;
mod push;
mod review;

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

pub(crate) use self::endpoint::serve;
pub(crate) use self::push::Pusher;

/// What every name starts with, before an underscore.
pub const PREFIX: &str = "argo_workflows";
const WELL_FORMED: &str = "a built-in metric has a valid name of its own";
/// Bounds in seconds, for what takes a request or waits for one.
pub const SECONDS: &[f64] = &[0.01, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 60.0, 180.0];
const REQUEST_LABELS: &[&str] = &["kind", "verb", "status_code"];

pub(crate) static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("k8s_request_total", "Requests to the API server.", REQUEST_LABELS));
pub(crate) static REQUEST_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("k8s_request_duration", "Seconds until the API server replied.", REQUEST_LABELS, SECONDS)
});
pub static QUEUE_DEPTH: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("queue_depth_gauge", "Requests that wait for their turn.", &["queue_name"]));
pub static QUEUE_ADDS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("queue_adds_count", "Requests that were queued, and cleanup jobs begun.", &["queue_name"])
});
pub(crate) static QUEUE_LATENCY: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("queue_latency", "Seconds that a request waited for its turn.", &["queue_name"], SECONDS)
});
pub static QUEUE_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram("queue_duration", "Seconds that a request or a cleanup job took.", &["queue_name"], SECONDS)
});
pub(crate) static RATE_LIMIT_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    histogram("client_rate_limiter_latency", "Seconds that a request waited for --qps.", &[], SECONDS)
        .with_label_values(&[""; 0])
});
pub static RETRIES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("queue_retries", "Requests that were sent again.", &["queue_name"]));
pub static BUSY: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("workers_busy_count", "Requests in flight.", &["worker_type"]));
/// The workflow-controller counts the unfinished ones, and the gc-controller the finished.
pub static WORKFLOWS: LazyLock<IntGaugeVec> = LazyLock::new(|| gauge("gauge", "Workflows in each phase.", &["phase"]));
pub(crate) static LOG_MESSAGES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("log_messages", "Lines logged.", &["level"]));
pub(crate) static IS_LEADER: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("is_leader", "1 if this replica acts, and 0 if it stands by.", &[]).with_label_values(&[""; 0])
});
pub(crate) static ROLE_ACTIVE: LazyLock<IntGaugeVec> =
    LazyLock::new(|| own::gauge("role_active", "1 if this replica plays a part, and 0 if it stands by.", &["part"]));
pub(crate) static VERSION: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("version", "The controller's build.", &["version", "platform"]));
static ERRORS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("error_count", "Errors of the controller's own.", &["cause"]));

/// Counts an error in the one metric that all controllers of a process share.
pub fn count_error(cause: &str) {
    ERRORS.with_label_values(&[cause]).inc();
}

/// Shows these at zero, since Prometheus sees no increase in a series that begins at one.
pub(crate) fn expect_errors() {
    for cause in
        ["OperationPanic", "CronWorkflowSpecError", "CronWorkflowSubmissionError", "EventDropped", "LedgerRefused"]
    {
        ERRORS.with_label_values(&[cause]);
    }
    for level in ["error", "warn", "info"] {
        LOG_MESSAGES.with_label_values(&[level]);
    }
}

/// What `/metrics` serves.
pub fn registry() -> &'static Registry {
    prometheus::default_registry()
}

/// Registers a counter. Like the next two, it adds Argo's prefix, and is called once for each name.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help).namespace(PREFIX), labels).expect(WELL_FORMED))
}

pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help).namespace(PREFIX), labels).expect(WELL_FORMED))
}

pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    let options = HistogramOpts::new(name, help).namespace(PREFIX).buckets(buckets.to_vec());
    register(HistogramVec::new(options, labels).expect(WELL_FORMED))
}

/// Metrics that Argo does not have. Their names start with `argosy_`.
pub mod own {
    use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};

    use super::{WELL_FORMED, register};

    const PREFIX: &str = "argosy";

    pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        register(IntCounterVec::new(Opts::new(name, help).namespace(PREFIX), labels).expect(WELL_FORMED))
    }

    pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        register(IntGaugeVec::new(Opts::new(name, help).namespace(PREFIX), labels).expect(WELL_FORMED))
    }

    pub fn float_gauge(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        register(GaugeVec::new(Opts::new(name, help).namespace(PREFIX), labels).expect(WELL_FORMED))
    }

    pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
        let options = HistogramOpts::new(name, help).namespace(PREFIX).buckets(buckets.to_vec());
        register(HistogramVec::new(options, labels).expect(WELL_FORMED))
    }
}

/// Adds one to a gauge for as long as it lives.
#[derive(Debug)]
pub struct Counted(IntGauge);

impl Counted {
    pub fn new(gauge: IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A metric's name as Argo has it in its settings and sends it by OTLP. Ours keep their prefix.
fn argos_name(name: &str) -> &str {
    name.strip_prefix(PREFIX).and_then(|rest| rest.strip_prefix('_')).unwrap_or(name)
}

fn register<T: Collector + Clone + 'static>(metric: T) -> T {
    // It fails only if a user's metric took the name first, which must not stop the controller.
    let _ = registry().register(Box::new(metric.clone()));
    metric
}
