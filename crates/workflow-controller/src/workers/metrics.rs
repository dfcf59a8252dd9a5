//! The metrics about worker pools.

use std::collections::HashSet;
use std::sync::LazyLock;

use argosy_runtime::metrics::own;
use argosy_workers::{Dispatcher, PoolCounts};
use prometheus::{IntCounterVec, IntGaugeVec};

const STATES: [&str; 3] = ["starting", "idle", "busy"];

pub(super) static STEPS: LazyLock<IntCounterVec> =
    LazyLock::new(|| own::counter("worker_steps_total", "Steps that have ended on workers.", &["namespace"]));
pub(super) static FALLBACKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    own::counter("worker_fallbacks_total", "Workflows' pooled templates that ran as pods.", &["namespace"])
});
static BACKLOG: LazyLock<IntGaugeVec> =
    LazyLock::new(|| own::gauge("worker_pool_backlog", "Steps that wait for a worker.", &["namespace", "worker_pool"]));
static WORKERS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| own::gauge("worker_pool_workers", "A pool's workers.", &["namespace", "worker_pool", "state"]));

/// The namespace and name of each pool that has gauges.
#[derive(Default)]
pub(super) struct Shown(HashSet<(String, String)>);

impl Shown {
    pub(super) fn show<'a>(&mut self, dispatchers: impl Iterator<Item = (&'a str, &'a Dispatcher)>) {
        let before = std::mem::take(&mut self.0);
        for (namespace, dispatcher) in dispatchers {
            for (pool, PoolCounts { backlog, starting, idle, busy }) in dispatcher.counts() {
                BACKLOG.with_label_values(&[namespace, pool]).set(backlog as i64);
                for (state, count) in STATES.into_iter().zip([starting, idle, busy]) {
                    WORKERS.with_label_values(&[namespace, pool, state]).set(count as i64);
                }
                self.0.insert((namespace.to_owned(), pool.to_owned()));
            }
        }
        for (namespace, pool) in before.difference(&self.0) {
            // These fail only for a gauge that is not there.
            let _ = BACKLOG.remove_label_values(&[namespace, pool]);
            for state in STATES {
                let _ = WORKERS.remove_label_values(&[namespace, pool, state]);
            }
        }
    }
}
