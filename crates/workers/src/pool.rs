//! One pool's backlog, and how many workers it needs. It only ever grows here: an idle worker leaves by itself.

use argosy_core::worker::Name;
use argosy_engine::time::seconds_after;
use argosy_pods::build::PoolSpec;
use foldhash::HashMap;
use jiff::Timestamp;

use crate::queue::Queue;
use crate::worker::Worker;
use crate::{CreationFailure, Effect};

/// How many workers a pool starts with if it has that many steps. Each start costs its node much more than a short step.
const FIRST_WORKERS: usize = 2;
/// For how many seconds steps must have waited, with no worker on its way, before the pool grows.
const GROWTH_SECONDS: i64 = 1;
const RETRY_SECONDS: i64 = 2;
/// How long a new pod may take to show in the watch.
const WATCH_SECONDS: i64 = 10;
/// For how long steps run as pods once a worker has been refused.
const REFUSAL_SECONDS: i64 = 60;

pub(crate) struct Pool {
    pub spec: PoolSpec,
    pub queue: Queue,
    /// What the waiting steps were last told.
    pub message: String,
    /// When it last had a backlog.
    pub wanted_at: Timestamp,
    /// The pods that the watch has yet to show, by name. Those that exist have the time when we stop expecting them.
    creating: HashMap<Name, Option<Timestamp>>,
    /// With its time.
    failure: Option<(CreationFailure, Timestamp)>,
    /// Since when all workers have been busy, and how many steps they have taken since.
    saturated: Option<(Timestamp, usize)>,
}

impl Pool {
    pub(crate) fn new(spec: PoolSpec, now: Timestamp) -> Self {
        let (queue, message, creating) = Default::default();
        Self { spec, queue, message, wanted_at: now, creating, failure: None, saturated: None }
    }

    pub(crate) fn note_dispatch(&mut self) {
        if let Some((_, steps)) = &mut self.saturated {
            *steps += 1;
        }
    }

    /// Returns whether the pod is one that we have created.
    pub(crate) fn note_pod(&mut self, name: &str) -> bool {
        self.creating.remove(name).is_some()
    }

    pub(crate) fn note_creation(&mut self, name: &str, failure: Option<CreationFailure>, now: Timestamp) {
        if failure.is_some() {
            self.creating.remove(name);
        } else if let Some(expected_until) = self.creating.get_mut(name) {
            *expected_until = Some(seconds_after(now, WATCH_SECONDS));
        }
        self.failure = failure.map(|failure| (failure, now));
    }

    pub(crate) fn is_creating(&self) -> bool {
        !self.creating.is_empty()
    }

    /// Why it cannot have workers.
    pub(crate) fn refusal(&self, now: Timestamp) -> Option<&str> {
        let Some((CreationFailure::Refused(reason), moment)) = &self.failure else { return None };
        (now < seconds_after(*moment, REFUSAL_SECONDS)).then_some(reason)
    }

    pub(crate) fn is_over_quota(&self) -> bool {
        matches!(self.failure, Some((CreationFailure::OverQuota(_), _)))
    }

    /// The message for its waiting steps, which is empty unless no worker works and something is the matter.
    pub(crate) fn trouble(&self, workers: &[&Worker]) -> String {
        if workers.iter().any(|worker| worker.is_working()) {
            return String::new();
        }
        let failure = match &self.failure {
            Some((CreationFailure::OverQuota(reason) | CreationFailure::Transient(reason), _)) => Some(reason.clone()),
            _ => None,
        };
        let reason = workers.iter().filter(|worker| worker.is_usable()).find_map(|worker| worker.trouble()).or(failure);
        reason.map(|reason| format!("Waiting for a worker of pool {}: {reason}", self.spec.name)).unwrap_or_default()
    }

    /// Creates the workers that it lacks. Their names are numbered, so replicas that do so at once create the same ones.
    pub(crate) fn grow(&mut self, workers: &[&Worker], now: Timestamp, effects: &mut Vec<Effect>) {
        self.creating.retain(|_, until| until.is_none_or(|until| now < until));
        let is_resting = self.failure.as_ref().is_some_and(|(_, moment)| now < seconds_after(*moment, RETRY_SECONDS));
        let lacking = self.lacking(workers, now);
        if is_resting || self.refusal(now).is_some() {
            return;
        }
        let alive = workers.iter().filter(|worker| worker.is_alive()).count() + self.creating.len();
        let is_free = |name: &Name| {
            !self.creating.contains_key(name) && workers.iter().all(|it| it.has_left() || it.name != *name)
        };
        let names = (0..).map(|index| Name::from(format!("{}-{index}", self.spec.name))).filter(is_free);
        for name in Vec::from_iter(names.take(lacking.min(self.spec.max_replicas.saturating_sub(alive)))) {
            let mut pod = self.spec.pod.clone();
            pod["metadata"]["name"] = name.as_str().into();
            self.creating.insert(name.clone(), None);
            effects.push(Effect::Create { pool: self.spec.name.clone(), name, pod });
        }
    }

    /// A pool whose steps keep waiting doubles. If none has ended meanwhile they are slow, and each gets a worker.
    fn lacking(&mut self, workers: &[&Worker], now: Timestamp) -> usize {
        let backlog = self.queue.len();
        let usable = Vec::from_iter(workers.iter().filter(|worker| worker.is_usable()));
        let starting = usable.iter().filter(|worker| !worker.has_been_ready).count() + self.creating.len();
        let count = usable.len() + self.creating.len();
        if backlog == 0 || starting > 0 {
            self.saturated = None;
        }
        if backlog == 0 {
            return 0;
        }
        self.wanted_at = now;
        if starting == count {
            return backlog.min(FIRST_WORKERS).max(self.spec.initial_replicas).saturating_sub(count);
        }
        let (since, taken) = *self.saturated.get_or_insert((now, 0));
        if starting > 0 || now < seconds_after(since, GROWTH_SECONDS) {
            return 0;
        }
        self.saturated = None;
        if taken == 0 { backlog } else { backlog.min(count) }
    }
}
