//! What the list shows beyond a run's metadata. It is worked out for the rows on the screen alone.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use argosy_core::{NodeKind, NodeStatus, Phase, Time};
use argosy_repair::{Tree, does_work};
use argosy_runtime::lock;
use futures::stream::{self, StreamExt};

use super::Site;
use super::index::{Entry, Key};
use super::runs::Source;
use crate::why::{self, Brief, Cause, Subject};

const MOST_KEPT: usize = 2_000;
const AT_ONCE: usize = 6;
/// An unfinished run's reason can change while the run does not, as when its pod cannot be scheduled.
const LIFETIME: Duration = Duration::from_secs(10);
/// However often a run changes, it is read at most this often, unless its phase does.
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Reasons(Mutex<HashMap<Key, (Entry, Instant, Detail)>>);

#[derive(Clone, Default, PartialEq)]
pub(super) struct Detail {
    pub started: Time,
    pub finished: Time,
    pub progress: String,
    /// The step that it waits for or that has failed, if it is one step's matter.
    pub step: String,
    pub reason: String,
    /// What holds it up, if no step of it is at work.
    pub holdup: Option<why::Reason>,
}

impl Reasons {
    /// `None` until it has been worked out for the run's phase.
    pub(super) fn get(&self, key: &Key, entry: &Entry) -> Option<Detail> {
        lock(&self.0).get(key).filter(|(seen, ..)| seen.phase == entry.phase).map(|(.., detail)| detail.clone())
    }

    fn is_due(&self, key: &Key, entry: &Entry) -> bool {
        lock(&self.0).get(key).is_none_or(|(seen, at, _)| {
            seen.phase != entry.phase
                || seen.version != entry.version && at.elapsed() > LEAST_INTERVAL
                || !entry.phase.is_final() && at.elapsed() > LIFETIME
        })
    }
}

impl Site {
    pub(super) async fn refresh_reasons(&self, rows: Vec<(Key, Entry)>) {
        let brief = Brief::new(&self.asking);
        let due = rows.into_iter().filter(|(key, entry)| self.reasons.is_due(key, entry));
        let refresh = async |(key, entry): (Key, Entry)| {
            let detail = self.detail(&key, &brief).await;
            let detail = detail
                .unwrap_or_else(|error| Detail { reason: format!("Cannot read it: {error:#}"), ..Detail::default() });
            let is_news = self.reasons.get(&key, &entry).as_ref() != Some(&detail);
            let mut known = lock(&self.reasons.0);
            if known.len() >= MOST_KEPT {
                known.retain(|_, (_, at, _)| at.elapsed() < LIFETIME);
            }
            known.insert(key, (entry, Instant::now(), detail));
            if is_news {
                self.index.announce();
            }
        };
        stream::iter(due).for_each_concurrent(AT_ONCE, refresh).await;
    }

    async fn detail(&self, key: &Key, brief: &Brief) -> Result<Detail> {
        let (subject, causes) = match self.source(key)? {
            Source::Cluster(cluster) => brief.ask(&cluster, &key.1).await?,
            Source::Folder(run) => {
                let subject = Subject::new(run.read()?);
                let causes = match subject.status.phase.is_final() || run.is_going() {
                    true => why::explain_offline(&subject, &Tree::new(&subject.status.nodes), None).causes,
                    false => vec![Cause::new(why::Reason::WorkflowFailed, "Its process ended before the run did")],
                };
                (subject, causes)
            }
        };
        let (status, cause) = (&subject.status, causes.into_iter().find(|cause| cause.reason.is_finding()));
        let is_at_work =
            |node: &NodeStatus| node.phase == Phase::Running && does_work(node.kind) && node.kind != NodeKind::Suspend;
        let Cause { reason, node, summary, details, .. } =
            cause.unwrap_or_else(|| Cause::new(why::Reason::Running, ""));
        let says_little = matches!(summary.as_str(), "failed" | "ended in an error")
            || node.is_none() && status.phase != Phase::Pending;
        Ok(Detail {
            started: status.started_at,
            finished: status.finished_at,
            progress: status.progress.to_string(),
            step: node.unwrap_or_default(),
            reason: details
                .first()
                .filter(|_| says_little)
                .map_or_else(|| summary.clone(), |more| format!("{summary}: {more}")),
            holdup: (reason.is_finding() && !status.nodes.values().any(is_at_work)).then_some(reason),
        })
    }
}
