//! What the keys of Argosy's own ConfigMap mean, and which component needs which.

use argosy_core::Object;
use argosy_core::config::OwnConfig;

use super::{Format, Reader, SettingsError, invalid, typed};
use crate::Component;

/// The keys that shape the pods of workflows.
const KEYS_FOR_PODS: [&str; 2] = ["availability", "keepInitContainer"];

impl Format for OwnConfig {
    const IS_OPTIONAL: bool = true;
    const FOREIGN_KEYS: &'static [&'static str] = &[];

    fn of(mut fields: Object) -> Result<(Self, Vec<String>), SettingsError> {
        fields.retain(|_, value| !value.is_null());
        let config: Self = typed(fields)?;
        super::availability::check(&config.availability)?;
        argosy_autoscaler::check(&config.autoscaler).map_err(|bad| invalid(&bad.key, bad.problem))?;
        Ok((config, Vec::new()))
    }

    /// No component needs `autoscaler`: without it the replicas stay as they are.
    fn is_needed(key: Option<&str>, reader: Reader) -> bool {
        reader == Reader::Component(Component::Workflow) && key.is_none_or(|key| KEYS_FOR_PODS.contains(&key))
    }
}

#[cfg(test)]
mod tests {
    use argosy_core::Dict;

    use super::*;
    use crate::Reading;

    #[test]
    fn a_bad_key_or_value_is_named() {
        for (key, text, place) in [
            ("autoscalr", "enabled: true", "autoscalr: "),
            ("availability", "daemonPod: {}", "availability.daemonPod: "),
            ("availability", "daemonPods: {affinity: []}", "availability.daemonPods.affinity: "),
            ("autoscaler", "{a: ", "autoscaler: "),
            ("autoscaler", "maxReplica: 3", "autoscaler.maxReplica: "),
            ("autoscaler", "period: often", "autoscaler.period: "),
            ("autoscaler", "metrics: {events: {weight: heavy}}", "autoscaler.metrics.events.weight: "),
        ] {
            let error = Reading::<OwnConfig>::of(&Dict::from_iter([(key.to_owned(), text.to_owned())]))
                .into_result()
                .unwrap_err()
                .to_string();
            assert!(error.starts_with(place), "{error}");
        }
    }
}
