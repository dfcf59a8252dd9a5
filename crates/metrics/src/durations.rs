//! Argo's histograms. A histogram's buckets cannot change once it counts, so each is made after the settings are read.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use argosy_core::config::Config;
use prometheus::{HistogramOpts, HistogramVec};
use tokio::time::Instant;

use super::argos::{Form, declared};
use super::{PREFIX, WELL_FORMED, register};

/// By a metric's name without Argo's prefix.
static CONFIGURED: OnceLock<BTreeMap<String, Vec<f64>>> = OnceLock::new();

/// One of Argo's histograms of seconds. It drops what it is told before the process has read its settings.
pub struct Durations {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    finer_bounds: &'static [f64],
    more_bounds: fn() -> Vec<f64>,
    made: OnceLock<HistogramVec>,
}

/// Records the time until it is dropped.
pub struct Timer(&'static Durations, Instant);

impl Durations {
    /// It has Argo's bounds, so that a query can name any of those, and `finer_bounds` beside them.
    pub const fn new(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
        finer_bounds: &'static [f64],
    ) -> Self {
        Self { name, help, labels, finer_bounds, more_bounds: Vec::new, made: OnceLock::new() }
    }

    /// Adds bounds that are known only when the process runs.
    pub const fn with_bounds(mut self, bounds: fn() -> Vec<f64>) -> Self {
        self.more_bounds = bounds;
        self
    }

    pub fn observe(&self, labels: &[&str], time: Duration) {
        if let Some(histogram) = self.histogram() {
            histogram.with_label_values(labels).observe(time.as_secs_f64());
        }
    }

    /// For a histogram without labels.
    pub fn start_timer(&'static self) -> Timer {
        Timer(self, Instant::now())
    }

    /// Shows a histogram without labels before it has counted anything.
    pub fn show(&self) {
        if let Some(histogram) = self.histogram() {
            histogram.with_label_values(&[""; 0]);
        }
    }

    fn histogram(&self) -> Option<&HistogramVec> {
        let configured = CONFIGURED.get()?;
        Some(self.made.get_or_init(|| {
            let options = HistogramOpts::new(self.name, self.help).namespace(PREFIX).buckets(self.bounds(configured));
            register(HistogramVec::new(options, self.labels).expect(WELL_FORMED))
        }))
    }

    fn bounds(&self, configured: &BTreeMap<String, Vec<f64>>) -> Vec<f64> {
        let argos = match declared(self.name).map(|metric| metric.form) {
            Some(Form::Histogram(bounds)) => bounds.to_vec(),
            _ => Vec::new(),
        };
        let built_in = || rising([&argos, self.finer_bounds, &(self.more_bounds)()].concat());
        configured.get(self.name).cloned().unwrap_or_else(built_in)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.observe(&[], self.1.elapsed());
    }
}

/// The bounds that `histogramBuckets` gave a metric when the process started.
pub fn configured_bounds(name: &str) -> Option<&'static [f64]> {
    CONFIGURED.get()?.get(name).map(Vec::as_slice)
}

/// Only the first call counts.
pub fn fix_bounds(config: &Config) {
    CONFIGURED.get_or_init(|| configured(config));
}

fn configured(config: &Config) -> BTreeMap<String, Vec<f64>> {
    let modifiers = config.metrics_config.iter().flat_map(|metrics| metrics.modifiers.iter());
    let all = modifiers.map(|(name, modifier)| (name.clone(), rising(modifier.histogram_buckets.to_vec())));
    all.filter(|(_, bounds)| !bounds.is_empty()).collect()
}

/// The finite bounds, in order and each once.
pub fn rising(mut bounds: Vec<f64>) -> Vec<f64> {
    bounds.retain(|bound| bound.is_finite());
    bounds.sort_by(f64::total_cmp);
    bounds.dedup();
    bounds
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_histogram_has_argos_bounds_and_finer_ones_unless_the_settings_give_others() {
        let latency = Durations::new("queue_latency", "h", &[], &[0.1, 5.0]);
        assert_eq!(latency.bounds(&BTreeMap::new()), [0.1, 1.0, 5.0, 20.0, 60.0, 180.0]);

        let modifiers = json!({"queue_latency": {"histogramBuckets": [7, 0.5, 7]}, "queue_duration": {}});
        let config = serde_json::from_value(json!({"metricsConfig": {"modifiers": modifiers}})).unwrap();
        assert_eq!(latency.bounds(&configured(&config)), [0.5, 7.0]);
        assert_eq!(Durations::new("queue_duration", "h", &[], &[]).bounds(&configured(&config)).len(), 10);
    }
}
