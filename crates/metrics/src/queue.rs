//! The metrics that Argo has for each of its work queues.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use argosy_core::sync::lock;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use tokio::time::Instant;

use super::{Counted, Durations, PREFIX, SHORT_BOUNDS, counter, gauge, scraped_gauge};

const LABEL: &[&str] = &["queue_name"];

static DEPTH: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("queue_depth_gauge", "Items that wait for their turn.", LABEL));
static ADDS: LazyLock<IntCounterVec> = LazyLock::new(|| counter("queue_adds_count", "Items that were queued.", LABEL));
static RETRIES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("queue_retries", "Items that were tried again.", LABEL));
static BUSY: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("workers_busy_count", "Items in progress.", &["worker_type"]));
static LATENCY: Durations =
    Durations::new("queue_latency", "Seconds that an item waited for its turn.", LABEL, SHORT_BOUNDS);
static DURATION: Durations = Durations::new("queue_duration", "Seconds that an item took.", LABEL, SHORT_BOUNDS);
/// By the queue's name.
static STARTS: LazyLock<Mutex<BTreeMap<&str, Starts>>> = LazyLock::new(|| {
    register_age("queue_longest_running", "Seconds that the oldest item in progress has taken.", Duration::max);
    let help = "Seconds that all items in progress have taken together.";
    register_age("queue_unfinished_work", help, Duration::saturating_add);
    Mutex::default()
});

/// When each item in progress began. A queue has a few dozen at most.
type Starts = Arc<Mutex<Vec<Instant>>>;

/// One queue's metrics, which are served from its creation on. Those made with the same name add up.
#[derive(Clone)]
pub struct Queue {
    name: &'static str,
    pub depth: IntGauge,
    pub adds: IntCounter,
    pub retries: IntCounter,
    busy: IntGauge,
    starts: Starts,
}

/// An item that is in the queue until this is dropped.
pub struct Waiting<'a> {
    queue: &'a Queue,
    since: Instant,
}

/// An item that is in progress until this is dropped.
pub struct Working<'a> {
    queue: &'a Queue,
    since: Instant,
    _busy: Counted,
}

impl Queue {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            depth: DEPTH.with_label_values(&[name]),
            adds: ADDS.with_label_values(&[name]),
            retries: RETRIES.with_label_values(&[name]),
            busy: BUSY.with_label_values(&[name]),
            starts: lock(&STARTS).entry(name).or_default().clone(),
        }
    }

    pub fn enter(&self) -> Waiting<'_> {
        self.adds.inc();
        self.depth.inc();
        Waiting { queue: self, since: Instant::now() }
    }

    /// For an owner that keeps the queue, and so its depth, by itself.
    pub fn waited(&self, time: Duration) {
        LATENCY.observe(&[self.name], time);
    }

    pub fn begin(&self) -> Working<'_> {
        let since = Instant::now();
        lock(&self.starts).push(since);
        Working { queue: self, since, _busy: Counted::new(self.busy.clone()) }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.queue.depth.dec();
        self.queue.waited(self.since.elapsed());
    }
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        DURATION.observe(&[self.queue.name], self.since.elapsed());
        let mut starts = lock(&self.queue.starts);
        if let Some(place) = starts.iter().position(|start| *start == self.since) {
            starts.swap_remove(place);
        }
    }
}

/// Registers a gauge that combines the ages of each queue's items in progress.
fn register_age(name: &str, help: &str, combine: fn(Duration, Duration) -> Duration) {
    scraped_gauge(&format!("{PREFIX}_{name}"), help, LABEL, move |gauge| {
        for (queue, starts) in lock(&STARTS).iter() {
            let age = lock(starts).iter().map(Instant::elapsed).fold(Duration::ZERO, combine);
            gauge.with_label_values(&[queue]).set(age.as_secs_f64());
        }
    });
}

#[cfg(test)]
mod tests {
    use prometheus::proto::MetricFamily;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_items_in_progress_show_their_greatest_and_their_total_age() {
        let queue = Queue::new("aging");
        let ages = || {
            let value = |family: &MetricFamily| {
                let ours = family.get_metric().iter().find(|series| series.get_label()[0].value() == "aging");
                ours.unwrap().get_gauge().get_value()
            };
            let mut families = crate::registry().gather();
            families.retain(|it| it.name().ends_with("_longest_running") || it.name().ends_with("_unfinished_work"));
            (families.iter().map(value).collect::<Vec<_>>(), queue.busy.get())
        };
        assert_eq!(ages(), (vec![0.0, 0.0], 0));
        let first = queue.begin();
        tokio::time::advance(Duration::from_secs(3)).await;
        let _second = queue.begin();
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(ages(), (vec![5.0, 7.0], 2));
        drop(first);
        assert_eq!(ages(), (vec![2.0, 2.0], 1));
    }
}
