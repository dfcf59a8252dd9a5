//! The metrics about CronWorkflows.

use std::sync::LazyLock;

use argosy_runtime::metrics::counter;
use prometheus::IntCounterVec;

pub(crate) static TRIGGERED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("cronworkflows_triggered_total", "Ticks that fired.", &["name", "namespace"]));
pub(crate) static POLICY: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Ticks that met an active workflow under Forbid or Replace.";
    counter("cronworkflows_concurrencypolicy_triggered", help, &["name", "namespace", "concurrency_policy"])
});
pub(crate) static SKIPPED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("cronworkflows_skipped_total", "Ticks that started no workflow.", &["reason"]));

/// Drops the series of a CronWorkflow that is gone. Most do not exist.
pub(crate) fn forget(namespace: &str, name: &str) {
    let _ = TRIGGERED.remove_label_values(&[name, namespace]);
    for policy in ["Forbid", "Replace"] {
        let _ = POLICY.remove_label_values(&[name, namespace, policy]);
    }
}
