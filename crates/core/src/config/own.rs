//! The settings in `argosy-config`. Argo Server refuses keys that it does not know, so these cannot be in Argo's.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Availability;

/// Argosy's own settings. A key that is not known is an error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OwnConfig {
    pub autoscaler: AutoscalerConfig,
    pub availability: Availability,
    /// Gives pods an `init` container where they could do without.
    pub keep_init_container: bool,
    /// Brings the tables that an older Argo made to the latest version.
    pub upgrade_database: bool,
}

/// One layer of the autoscaler's settings. A pool's override its component's, which override the general ones.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
pub struct AutoscalerConfig {
    pub enabled: Option<bool>,
    pub dry_run: Option<bool>,
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
    pub period: Option<String>,
    pub window: Option<String>,
    pub scale_up_after: Option<String>,
    pub scale_down_after: Option<String>,
    pub rebalance_after: Option<String>,
    pub tolerance: Option<f64>,
    /// The `p` of the p-norm.
    pub norm: Option<f64>,
    pub metrics: BTreeMap<String, AutoscalerMetric>,
    pub prometheus: Option<PrometheusServer>,
    /// By `part` or `part/pool`. Only the layer for all has any.
    pub groups: BTreeMap<String, AutoscalerConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct AutoscalerMetric {
    pub weight: Option<f64>,
    /// How much of it one replica should carry.
    pub capacity: Option<f64>,
    /// PromQL.
    pub query: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
pub struct PrometheusServer {
    pub url: String,
    pub bearer_token_file: Option<String>,
    pub ca_file: Option<String>,
}
