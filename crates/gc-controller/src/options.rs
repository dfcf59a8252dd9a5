//! The controller's own environment, under Argo's names.

use std::time::Duration;

use argosy_runtime::{FlagError, parse_duration};

const PROPAGATION: &str = "WF_DEL_PROPAGATION_POLICY";

/// What is fixed for the life of the process. A period of zero turns its sweep off.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// What happens to a deleted workflow's pods and claims.
    pub propagation: String,
    pub sweep_period: Duration,
    pub offload_age: Duration,
    pub archive_period: Duration,
    pub cache_period: Duration,
    pub cache_idle_time: Duration,
}

impl Options {
    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, FlagError> {
        let duration = |name, default: &str| {
            parse_duration(variable(name).as_deref().unwrap_or(default)).map_err(|problem| FlagError { name, problem })
        };
        let propagation = variable(PROPAGATION).unwrap_or_else(|| "Background".to_owned());
        if !matches!(propagation.as_str(), "Background" | "Foreground" | "Orphan") {
            let problem = format!("{propagation:?} is not Background, Foreground or Orphan");
            return Err(FlagError { name: PROPAGATION, problem });
        }
        Ok(Self {
            propagation,
            sweep_period: duration("WORKFLOW_GC_PERIOD", "5m")?,
            offload_age: duration("OFFLOAD_NODE_STATUS_TTL", "5m")?,
            archive_period: duration("ARCHIVED_WORKFLOW_GC_PERIOD", "24h")?,
            cache_period: duration("CACHE_GC_PERIOD", "0")?,
            cache_idle_time: duration("CACHE_GC_AFTER_NOT_HIT_DURATION", "30s")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_are_not_swept_unless_asked() {
        assert!(Options::read(|_| None).unwrap().cache_period.is_zero());
    }

    #[test]
    fn a_bad_variable_is_named() {
        for bad in [PROPAGATION, "WORKFLOW_GC_PERIOD", "CACHE_GC_AFTER_NOT_HIT_DURATION"] {
            assert_eq!(Options::read(|name| (name == bad).then(|| "soon".to_owned())).unwrap_err().name, bad);
        }
    }
}
