//! The buckets that this replica holds, and those that it is letting go of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use argosy_core::names::BUCKETS;
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::shard::terms::Term;
use crate::shard::{Buckets, Held, Load, Plan, Slot, metrics};

pub(super) struct Holdings {
    group: String,
    shutdown: CancellationToken,
    held: watch::Sender<Held>,
    flushing: Buckets,
    flushes: JoinSet<(u32, Duration)>,
    measured_at: Instant,
}

impl Holdings {
    pub(super) fn new(group: String, shutdown: CancellationToken) -> Self {
        let (held, flushes) = (watch::Sender::default(), JoinSet::new());
        Self { group, shutdown, held, flushing: Buckets::NONE, flushes, measured_at: Instant::now() }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Held> {
        self.held.subscribe()
    }

    pub(super) fn unreleased(&self) -> Buckets {
        self.held.borrow().buckets() | self.flushing
    }

    /// Ends each term that the plan no longer has, and begins each new one whose bucket is flushed.
    pub(super) fn follow(&mut self, plan: Option<&Plan>, me: &str, pools: BTreeSet<String>) {
        let (before, slots) = (self.held.borrow().clone(), plan.filter(|_| !self.shutdown.is_cancelled()));
        let terms = (0..BUCKETS).map(|bucket| {
            let granted = match slots.and_then(|plan| plan.slots.get(bucket as usize)) {
                Some(Slot::Granted { to, epoch }) if to == me => Some(*epoch),
                _ => None,
            };
            match before.term(bucket) {
                Some(term) if Some(term.epoch) == granted => Some(term.clone()),
                Some(term) => {
                    let (started, ended) = (Instant::now(), term.clone().end());
                    self.flushes.spawn(ended.map(move |bucket| (bucket, started.elapsed())));
                    self.flushing = self.flushing | Buckets::from_iter([bucket]);
                    None
                }
                None if self.flushing.contains(bucket) => None,
                None => Some(Term::begin(bucket, granted?, &self.shutdown)),
            }
        });
        let held = Held { terms: terms.collect(), pools: Arc::new(pools) };
        let buckets = held.buckets();
        metrics::HELD.with_label_values(&[&self.group]).set(buckets.len() as i64);
        if buckets != before.buckets() {
            tracing::info!(group = self.group, count = buckets.len(), %buckets, "serving buckets");
        }
        if buckets != before.buckets() || held.pools != before.pools {
            self.held.send_replace(held);
        }
    }

    /// Ready when at least one more bucket is flushed.
    pub(super) async fn released(&mut self) {
        let Some(first) = self.flushes.join_next().await else { return std::future::pending().await };
        let others = std::iter::from_fn(|| self.flushes.try_join_next());
        for (bucket, took) in std::iter::once(first).chain(others).flatten() {
            self.flushing = self.flushing - Buckets::from_iter([bucket]);
            metrics::released(&self.group, bucket, took);
        }
    }

    /// The loads since the last measurement, unless that is too recent to tell.
    pub(super) fn measure(&mut self, period: Duration) -> Option<BTreeMap<u32, Load>> {
        let elapsed = Some(self.measured_at.elapsed()).filter(|elapsed| *elapsed >= period / 2)?;
        self.measured_at = Instant::now();
        let held = self.held.borrow();
        let loads = held.terms.iter().flatten().map(|term| (term.bucket, term.take_load(elapsed)));
        let loads = loads.inspect(|(bucket, load)| metrics::measured(&self.group, *bucket, *load));
        Some(loads.filter(|(_, load)| *load != Load::default()).collect())
    }
}
