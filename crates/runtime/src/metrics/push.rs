//! Sends what `/metrics` shows to an OpenTelemetry collector, at intervals and once more before the process ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use argosy_core::config::Config;
use argosy_otlp::metrics::metric::Data;
use argosy_otlp::metrics::number_data_point::Value;
use argosy_otlp::metrics::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, Sum,
};
use argosy_otlp::{Collector, Origin, Signal, VariableError, Variables, attribute, unix_nanos};
use prometheus::proto::{self, MetricFamily, MetricType};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{argos_name, modifiers};
use crate::traces::SERVICE;

const INTERVAL: Duration = Duration::from_secs(60);
/// How long the last push may hold up the process's end.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Pusher {
    collector: Collector,
    origin: Origin,
    interval: Duration,
    prefers_delta: bool,
    /// What the next push counts from: the start or, for deltas, the last push that the collector took.
    base: Totals,
    is_failing: bool,
}

/// The counters and histograms at one time, by name and labels.
#[derive(Default)]
struct Totals {
    time: u64,
    series: HashMap<Vec<String>, Total>,
}

/// A counter has only a sum.
#[derive(Clone, Default)]
struct Total {
    sum: f64,
    counts: Vec<u64>,
}

impl Pusher {
    /// `None` if the variables ask for no metrics.
    pub(crate) fn find(variables: &Variables) -> Result<Option<Self>, VariableError> {
        let Some(collector) = Collector::find(Signal::Metrics, variables)? else { return Ok(None) };
        Ok(Some(Self {
            collector,
            origin: Origin::new(SERVICE, variables)?,
            interval: variables.duration("OTEL_METRIC_EXPORT_INTERVAL")?.unwrap_or(INTERVAL),
            prefers_delta: variables.says("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
            base: Totals { time: unix_nanos(SystemTime::now()), ..Totals::default() },
            is_failing: false,
        }))
    }

    pub(crate) async fn run(mut self, config: watch::Receiver<Arc<Config>>, ended: CancellationToken) {
        let current = || config.borrow().clone();
        let temporality = current().metrics_config.as_ref().and_then(|metrics| {
            metrics.unknown.get("temporality")?.as_str().map(|name| name.eq_ignore_ascii_case("delta"))
        });
        let is_delta = temporality.unwrap_or(self.prefers_delta);
        let repeat = async {
            loop {
                tokio::time::sleep(self.interval).await;
                self.push(&current(), is_delta).await;
            }
        };
        ended.run_until_cancelled(repeat).await;
        let _ = timeout(LAST_PATIENCE, self.push(&current(), is_delta)).await;
    }

    /// A push that fails is not repeated, since the next one has all that it had.
    async fn push(&mut self, config: &Config, is_delta: bool) {
        let (metrics, totals) = self.base.changes(&modifiers::gather(config), unix_nanos(SystemTime::now()), is_delta);
        let outcome = self.collector.send(&self.origin.encode_metrics(metrics)).await;
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(()) if is_delta => self.base = totals,
            Err(error) if !was_failing => tracing::warn!(%error, "cannot send metrics"),
            _ => {}
        }
    }
}

impl Totals {
    /// The metrics, counted from these totals, and the totals as they are now.
    fn changes(&self, families: &[MetricFamily], now: u64, is_delta: bool) -> (Vec<Metric>, Self) {
        let temporality = if is_delta { AggregationTemporality::Delta } else { AggregationTemporality::Cumulative };
        let (aggregation_temporality, mut next) = (temporality.into(), Self { time: now, ..Self::default() });
        let convert = |family: &MetricFamily| {
            let all = family.get_metric().iter();
            let mut since = |series: &proto::Metric, total: Total| {
                let labels = series.get_label().iter().flat_map(|label| [label.name(), label.value()]);
                let key: Vec<_> = [family.name()].into_iter().chain(labels).map(String::from).collect();
                let change = self.series.get(&key).and_then(|base| total.less(base)).unwrap_or_else(|| total.clone());
                next.series.insert(key, total);
                change
            };
            let data = match family.get_field_type() {
                MetricType::COUNTER => {
                    let point = |series: &proto::Metric| {
                        let total = Total { sum: series.get_counter().get_value(), counts: Vec::new() };
                        self.number(series, since(series, total).sum, now)
                    };
                    Data::Sum(Sum {
                        data_points: all.map(point).collect(),
                        aggregation_temporality,
                        is_monotonic: true,
                    })
                }
                MetricType::HISTOGRAM => {
                    let point = |series| self.histogram(series, since(series, Total::of_histogram(series)), now);
                    Data::Histogram(Histogram { data_points: all.map(point).collect(), aggregation_temporality })
                }
                _ => {
                    let point = |series| self.number(series, series.get_gauge().get_value(), now);
                    Data::Gauge(Gauge { data_points: all.map(point).collect() })
                }
            };
            let (name, description) = (argos_name(family.name()).to_owned(), family.help().to_owned());
            Metric { name, description, data: Some(data), ..Metric::default() }
        };
        (families.iter().map(convert).collect(), next)
    }

    fn number(&self, series: &proto::Metric, value: f64, now: u64) -> NumberDataPoint {
        NumberDataPoint {
            attributes: series.get_label().iter().map(|label| attribute(label.name(), label.value())).collect(),
            start_time_unix_nano: self.time,
            time_unix_nano: now,
            value: Some(Value::AsDouble(value)),
            ..NumberDataPoint::default()
        }
    }

    fn histogram(&self, series: &proto::Metric, change: Total, now: u64) -> HistogramDataPoint {
        HistogramDataPoint {
            attributes: series.get_label().iter().map(|label| attribute(label.name(), label.value())).collect(),
            start_time_unix_nano: self.time,
            time_unix_nano: now,
            count: change.counts.iter().sum(),
            sum: Some(change.sum),
            bucket_counts: change.counts,
            explicit_bounds: series.get_histogram().get_bucket().iter().map(proto::Bucket::upper_bound).collect(),
            ..HistogramDataPoint::default()
        }
    }
}

impl Total {
    /// A bucket of Prometheus's includes those below it, and one of OpenTelemetry's does not.
    fn of_histogram(series: &proto::Metric) -> Self {
        let (histogram, mut below) = (series.get_histogram(), 0);
        let cumulative = histogram.get_bucket().iter().map(proto::Bucket::cumulative_count);
        let own = |count: u64| count.saturating_sub(std::mem::replace(&mut below, count));
        let counts = cumulative.chain([histogram.get_sample_count()]).map(own).collect();
        Self { sum: histogram.get_sample_sum(), counts }
    }

    /// `None` if the series has begun again since.
    fn less(&self, base: &Self) -> Option<Self> {
        let counts = self.counts.iter().zip(&base.counts).map(|(count, base)| count.checked_sub(*base));
        let change = Self { sum: self.sum - base.sum, counts: counts.collect::<Option<_>>()? };
        (self.counts.len() == base.counts.len() && (change.sum >= 0.0 || !self.counts.is_empty())).then_some(change)
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::*;
    use crate::metrics::{counter, own};

    #[test]
    fn a_delta_is_what_came_since_the_base_and_buckets_do_not_overlap() {
        let (count, time) = (counter("p_count", "h", &["a"]), own::histogram("p_time", "h", &["a"], &[1.0, 2.0]));
        let observe = |values: &[f64], base: &Totals, now| {
            count.with_label_values(&["x"]).inc_by(values.len() as u64);
            values.iter().for_each(|value| time.with_label_values(&["x"]).observe(*value));
            let (metrics, totals) = base.changes(&[count.collect(), time.collect()].concat(), now, true);
            assert_eq!([&metrics[0].name, &metrics[1].name], ["p_count", "argosy_p_time"]);
            let (Some(Data::Sum(sum)), Some(Data::Histogram(histogram))) = (&metrics[0].data, &metrics[1].data) else {
                unreachable!("{metrics:?}")
            };
            (sum.data_points[0].value, histogram.data_points[0].clone(), totals)
        };
        let (sum, point, first) = observe(&[0.5, 1.5, 1.5, 9.0], &Totals::default(), 10);
        assert_eq!((sum, point.count, point.bucket_counts), (Some(Value::AsDouble(4.0)), 4, vec![1, 2, 1]));
        assert_eq!((point.explicit_bounds, point.attributes), (vec![1.0, 2.0], vec![attribute("a", "x")]));

        let (sum, point, second) = observe(&[1.5], &first, 20);
        assert_eq!((sum, point.sum, point.bucket_counts), (Some(Value::AsDouble(1.0)), Some(1.5), vec![0, 1, 0]));
        assert_eq!((point.start_time_unix_nano, point.time_unix_nano), (10, 20));

        count.reset();
        time.reset();
        let (sum, point, _) = observe(&[9.0], &second, 30);
        assert_eq!((sum, point.bucket_counts), (Some(Value::AsDouble(1.0)), vec![0, 0, 1]));
    }
}
