//! One group's settings, worked out from the layers in `argosy-config` and checked.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use argosy_core::config::{AutoscalerConfig, PrometheusServer};
use argosy_core::duration;
use argosy_core::names::BUCKETS;
use argosy_shard::{Component, Group, Load};

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
/// Bounds the history that is kept.
const MOST_PERIODS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) enabled: bool,
    pub(super) dry_run: bool,
    pub(super) min_replicas: u32,
    pub(super) max_replicas: u32,
    pub(super) period: Duration,
    pub(super) window: Duration,
    pub(super) scale_up_after: Duration,
    pub(super) scale_down_after: Duration,
    pub(super) rebalance_after: Duration,
    pub(super) tolerance: f64,
    pub(super) norm: f64,
    /// In the order of their names.
    pub(super) metrics: Vec<Metric>,
    pub(super) prometheus: Option<PrometheusServer>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Metric {
    pub(super) name: String,
    pub(super) weight: f64,
    /// `None` if it has no say in the number of replicas.
    pub(super) capacity: Option<f64>,
    pub(super) source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    Reported(Reported),
    /// PromQL.
    Query(String),
}

/// What replicas say of their buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reported {
    Events,
    Bytes,
    Objects,
}

/// With each one's default weight and capacity.
const BUILT_IN: [(&str, Reported, f64, f64); 3] = [
    ("events", Reported::Events, 0.5, 1_000.0),
    ("bytes", Reported::Bytes, 0.2, 10_000_000.0),
    ("objects", Reported::Objects, 0.3, 20_000.0),
];

impl Reported {
    pub(super) fn of(self, load: &Load) -> f64 {
        match self {
            Self::Events => load.events,
            Self::Bytes => load.bytes,
            Self::Objects => load.objects,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct InvalidSetting {
    pub key: String,
    pub problem: String,
}

fn invalid(key: &str, problem: impl ToString) -> InvalidSetting {
    InvalidSetting { key: key.to_owned(), problem: problem.to_string() }
}

/// Refuses settings that would be wrong for any group.
pub fn check(config: &AutoscalerConfig) -> Result<(), InvalidSetting> {
    Layers(vec![("autoscaler".to_owned(), config)]).settings()?;
    for (name, layer) in &config.groups {
        let place = format!("autoscaler.groups.{name}");
        let problem = "it must be workflow-controller, workflow-controller/POOL, cron-controller or gc-controller";
        let group = parse_group(name).ok_or_else(|| invalid(&place, problem))?;
        if !layer.groups.is_empty() {
            return Err(invalid(&format!("{place}.groups"), "groups cannot be nested"));
        }
        Settings::of(config, &group)?;
    }
    Ok(())
}

fn parse_group(name: &str) -> Option<Group> {
    let (component, pool) = name.split_once('/').map_or((name, None), |(component, pool)| (component, Some(pool)));
    let components = [Component::Workflow, Component::Cron, Component::Gc];
    let component = components.into_iter().find(|known| known.to_string() == component)?;
    let is_pool = |pool: &str| component == Component::Workflow && !pool.is_empty() && !pool.contains('/');
    pool.is_none_or(is_pool).then(|| Group { component, pool: pool.map(String::from) })
}

impl Settings {
    pub(super) fn of(config: &AutoscalerConfig, group: &Group) -> Result<Self, InvalidSetting> {
        let named = [group.to_string(), group.component.to_string()];
        let named =
            named.iter().filter_map(|name| Some((format!("autoscaler.groups.{name}"), config.groups.get(name)?)));
        Layers(named.chain([("autoscaler".to_owned(), config)]).collect()).settings()
    }
}

/// Each with its place in the ConfigMap. The narrowest is first, and there is at least one.
struct Layers<'a>(Vec<(String, &'a AutoscalerConfig)>);

impl<'a> Layers<'a> {
    fn settings(&self) -> Result<Settings, InvalidSetting> {
        let replicas = 1..=BUCKETS;
        let min_replicas = self.within("minReplicas", |layer| layer.min_replicas, replicas.clone())?.unwrap_or(1);
        let max_replicas = self.within("maxReplicas", |layer| layer.max_replicas, replicas)?;
        let settings = Settings {
            enabled: self.value(|layer| layer.enabled).unwrap_or(false),
            dry_run: self.value(|layer| layer.dry_run).unwrap_or(false),
            min_replicas,
            max_replicas: max_replicas.unwrap_or(min_replicas.max(8)),
            period: self.duration("period", |layer| &layer.period, 10)?,
            window: self.duration("window", |layer| &layer.window, 60)?,
            scale_up_after: self.duration("scaleUpAfter", |layer| &layer.scale_up_after, 30)?,
            scale_down_after: self.duration("scaleDownAfter", |layer| &layer.scale_down_after, 900)?,
            rebalance_after: self.duration("rebalanceAfter", |layer| &layer.rebalance_after, 300)?,
            tolerance: self.within("tolerance", |layer| layer.tolerance, 0.0..=1.0)?.unwrap_or(0.1),
            norm: self.within("norm", |layer| layer.norm, 1.0..=8.0)?.unwrap_or(1.0),
            metrics: self.metrics()?,
            prometheus: self.prometheus()?,
        };
        self.check_together(&settings).map(|()| settings)
    }

    /// A conflict between keys is reported as an error in the narrowest layer.
    fn check_together(&self, settings: &Settings) -> Result<(), InvalidSetting> {
        let refuse = |key: &str, problem: &str| Err(invalid(&self.place(key), problem));
        let waits = [settings.window, settings.scale_up_after, settings.scale_down_after];
        let is_queried = |metric: &Metric| matches!(metric.source, Source::Query(_));
        if settings.min_replicas > settings.max_replicas {
            let problem = format!("{} is above maxReplicas, {}", settings.min_replicas, settings.max_replicas);
            refuse("minReplicas", &problem)
        } else if settings.period < SHORTEST_PERIOD {
            refuse("period", "it must be at least 100ms")
        } else if waits.iter().any(|wait| *wait > settings.period * MOST_PERIODS) {
            refuse("period", "window, scaleUpAfter and scaleDownAfter may each be at most 10000 periods")
        } else if settings.metrics.iter().all(|metric| metric.capacity.is_none()) {
            refuse("metrics", "at least one needs a capacity, from which the number of replicas comes")
        } else if settings.prometheus.is_none() && settings.metrics.iter().any(is_queried) {
            refuse("prometheus.url", "it is needed, since a metric has a query")
        } else {
            Ok(())
        }
    }

    fn metrics(&self) -> Result<Vec<Metric>, InvalidSetting> {
        let given = self.0.iter().flat_map(|(_, layer)| layer.metrics.keys()).map(|name| (name.as_str(), None));
        let built_in = BUILT_IN.map(|(name, reported, weight, capacity)| (name, Some((reported, weight, capacity))));
        let mut metrics = Vec::new();
        for (name, defaults) in given.chain(built_in).collect::<BTreeMap<_, _>>() {
            let key = |field| format!("metrics.{name}.{field}");
            let weight = self.within(&key("weight"), |layer| layer.metrics.get(name)?.weight, 0.0..=1e3)?;
            let capacity = self.within(&key("capacity"), |layer| layer.metrics.get(name)?.capacity, 0.0..=1e15)?;
            let query = self.value(|layer| layer.metrics.get(name)?.query.as_ref()).filter(|text| !text.is_empty());
            let source = match (query, defaults) {
                (Some(query), _) => Source::Query(query.clone()),
                (None, Some((reported, ..))) => Source::Reported(reported),
                (None, None) => {
                    let problem = "it is needed, since replicas report only events, bytes and objects";
                    return Err(invalid(&self.place(&key("query")), problem));
                }
            };
            let weight = weight.or(defaults.map(|(_, weight, _)| weight)).unwrap_or(1.0);
            let capacity = capacity.or(defaults.map(|(.., capacity)| capacity)).filter(|capacity| *capacity > 0.0);
            if weight > 0.0 || capacity.is_some() {
                metrics.push(Metric { name: name.to_owned(), weight, capacity, source });
            }
        }
        Ok(metrics)
    }

    /// The URL may hold a password, so no message quotes it.
    fn prometheus(&self) -> Result<Option<PrometheusServer>, InvalidSetting> {
        let Some((place, server)) = self.find(|layer| layer.prometheus.as_ref()) else { return Ok(None) };
        match reqwest::Url::parse(&server.url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Some(server.clone())),
            _ => Err(invalid(&format!("{place}.prometheus.url"), "it must be an http:// or https:// URL")),
        }
    }

    fn duration(
        &self,
        key: &str,
        field: impl Fn(&'a AutoscalerConfig) -> &'a Option<String>,
        default_seconds: u64,
    ) -> Result<Duration, InvalidSetting> {
        let Some((place, text)) = self.find(|layer| field(layer).as_ref()) else {
            return Ok(Duration::from_secs(default_seconds));
        };
        duration::parse_setting(text).map_err(|problem| invalid(&format!("{place}.{key}"), problem))
    }

    fn within<T: PartialOrd + std::fmt::Display>(
        &self,
        key: &str,
        field: impl Fn(&'a AutoscalerConfig) -> Option<T>,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, InvalidSetting> {
        match self.find(field) {
            Some((place, value)) if !range.contains(&value) => {
                let problem = format!("{value} is not between {} and {}", range.start(), range.end());
                Err(invalid(&format!("{place}.{key}"), problem))
            }
            found => Ok(found.map(|(_, value)| value)),
        }
    }

    fn value<T>(&self, field: impl Fn(&'a AutoscalerConfig) -> Option<T>) -> Option<T> {
        self.find(field).map(|(_, value)| value)
    }

    fn find<T>(&self, field: impl Fn(&'a AutoscalerConfig) -> Option<T>) -> Option<(&str, T)> {
        self.0.iter().find_map(|(place, layer)| Some((place.as_str(), field(layer)?)))
    }

    fn place(&self, key: &str) -> String {
        format!("{}.{key}", self.0[0].0)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use argosy_core::yaml;

    use super::*;

    fn config(text: &str) -> AutoscalerConfig {
        serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
    }

    /// The cron-controller's.
    pub(crate) fn settings(text: &str) -> Settings {
        Settings::of(&config(text), &Group { component: Component::Cron, pool: None }).unwrap()
    }

    #[test]
    fn a_pools_settings_override_its_components_and_those_the_ones_for_all() {
        let config = config(
            "{enabled: true, maxReplicas: 3, metrics: {events: {weight: 2}}, groups: {
                gc-controller: {enabled: false},
                workflow-controller: {maxReplicas: 5, minReplicas: 2},
                workflow-controller/gold: {maxReplicas: 9, metrics: {events: {capacity: 7}}}}}",
        );
        let of = |name| Settings::of(&config, &parse_group(name).unwrap()).unwrap();
        let bounds = ["cron-controller", "workflow-controller/default", "workflow-controller/gold"]
            .map(|name| (of(name).min_replicas, of(name).max_replicas));
        assert_eq!(bounds, [(1, 3), (2, 5), (2, 9)]);
        assert!(of("cron-controller").enabled && !of("gc-controller").enabled);
        let events = &of("workflow-controller/gold").metrics[1];
        assert_eq!((events.name.as_str(), events.weight, events.capacity), ("events", 2.0, Some(7.0)));
    }

    #[test]
    fn it_is_off_by_default_and_a_metric_with_no_say_is_not_polled() {
        let settings = settings("metrics: {bytes: {weight: 0, capacity: 0}, objects: {capacity: 0}}");
        let capacities: Vec<_> = settings.metrics.iter().map(|metric| (&*metric.name, metric.capacity)).collect();
        assert_eq!(capacities, [("events", Some(1000.0)), ("objects", None)]);
        assert!(!settings.enabled);
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (text, place) in [
            ("minReplicas: 0", "minReplicas: 0 is not between 1 and 64"),
            ("maxReplicas: 65", "maxReplicas: "),
            ("{maxReplicas: 2, groups: {gc-controller: {minReplicas: 3}}}", "groups.gc-controller.minReplicas: 3 is"),
            ("period: often", "period: "),
            ("period: 0s", "period: "),
            ("scaleDownAfter: 1000h", "period: "),
            ("tolerance: -0.1", "tolerance: "),
            ("norm: 0.5", "norm: "),
            ("metrics: {events: {weight: -1}}", "metrics.events.weight: "),
            ("metrics: {event: {weight: 1}}", "metrics.event.query: "),
            ("metrics: {cpu: {query: up}}", "prometheus.url: "),
            ("metrics: {events: {capacity: 0}, bytes: {capacity: 0}, objects: {capacity: 0}}", "metrics: "),
            ("prometheus: {url: 'me:secret@prometheus:9090'}", "prometheus.url: "),
            ("groups: {webhook: {}}", "groups.webhook: "),
            ("groups: {cron-controller/gold: {}}", "groups.cron-controller/gold: "),
            ("groups: {gc-controller: {groups: {gc-controller: {}}}}", "groups.gc-controller.groups: "),
            ("groups: {workflow-controller/gold: {window: long}}", "groups.workflow-controller/gold.window: "),
        ] {
            let error = check(&config(text)).unwrap_err().to_string();
            assert!(error.starts_with(&format!("autoscaler.{place}")) && !error.contains("secret"), "{error}");
        }
    }
}
