//! The newest view of each pod of one workflow that is not retired. It outlives the workflow's runs.

use std::sync::Arc;

use argosy_core::resource_version::is_newer;
use foldhash::{HashMap, HashSet};

use crate::disruption::Disruption;
use crate::observed::{Pod, PodPhase};
use crate::{PodEffect, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    /// Only a reply has shown it.
    Unwatched,
    Watched,
    /// It has left the watch. Its last view is kept, since that may be all there is to judge it by.
    Left,
}

/// How a view of a pod has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Watch,
    /// It may be older than the pod's departure, and has only metadata.
    Creation,
    /// It was asked for after the pod's departure.
    Read,
}

pub(crate) struct Tracked {
    pub pod: Arc<Pod>,
    /// What its views have shown of a disruption.
    pub disruption: Option<Box<Disruption>>,
    pub presence: Presence,
    /// Whether another pod of its name is to take its place.
    pub is_discarded: bool,
    /// Whether we have asked for its deletion.
    pub is_deleted: bool,
    /// Whether it was stopped because its workflow is over.
    pub is_abandoned: bool,
    /// Whether its node was released with a task result that says the work has succeeded.
    pub has_succeeded: bool,
    /// Its phase when it was last told to stop.
    stopped_in: Option<PodPhase>,
}

#[derive(Default)]
pub(crate) struct Tracker {
    /// By name.
    pub pods: HashMap<String, Tracked>,
    /// The UIDs of retired pods that the watch may still show.
    retired: HashSet<String>,
}

impl Tracked {
    /// Whether it is Pending only because its kubelet has yet to report. Stopping it would delete it, with its logs.
    pub(crate) fn is_winding_up(&self) -> bool {
        let status = &self.pod.status;
        let mut waits = status.container_statuses.iter().filter_map(|container| container.state.waiting.as_ref());
        self.has_succeeded && status.phase == PodPhase::Pending && waits.all(|wait| wait.message.is_empty())
    }

    /// Signals a pod, or deletes one that has not begun to run.
    pub(crate) fn stop(&mut self, order: Stop) -> Option<PodEffect> {
        // A deletion that was refused leaves a pod that starts after all, and must then be signalled.
        let phase = self.pod.status.phase;
        if self.stopped_in.replace(phase) == Some(phase) {
            return None;
        }
        Some(if phase == PodPhase::Pending { self.delete(false) } else { PodEffect::Stop(order) })
    }

    /// Makes way for another pod of its name. One that has not ended is out of reach, and goes only by force.
    pub(crate) fn discard(&mut self, effects: &mut Vec<PodEffect>) {
        if self.is_discarded {
            return;
        }
        self.is_discarded = true;
        let is_failed_by_cluster = self.pod.has_ended() && !self.pod.status.reason.is_empty();
        if is_failed_by_cluster && !self.is_deleted && self.presence != Presence::Left {
            effects.push(PodEffect::Replaced(self.pod.clone()));
        }
        effects.push(self.delete(!self.pod.has_ended()));
    }

    pub(crate) fn delete(&mut self, is_forced: bool) -> PodEffect {
        self.is_deleted = true;
        PodEffect::delete(&self.pod, is_forced)
    }
}

impl Tracker {
    /// Returns false if the view is no news, or is of a retired pod.
    pub(crate) fn put(&mut self, pod: Arc<Pod>, source: Source, effects: &mut Vec<PodEffect>) -> bool {
        let metadata = &pod.metadata;
        let known = self.pods.get_mut(metadata.name.as_str());
        let is_stale = known.as_ref().is_some_and(|known| match source {
            Source::Creation => !is_newer(&metadata.resource_version, &known.pod.metadata.resource_version),
            Source::Watch | Source::Read => is_newer(&known.pod.metadata.resource_version, &metadata.resource_version),
        });
        if is_stale || self.retired.contains(metadata.uid.as_str()) {
            return false;
        }
        let mut before = known.as_ref().filter(|known| known.presence != Presence::Left).map(|known| known.pod.clone());
        let presence = if source == Source::Watch { Presence::Watched } else { Presence::Unwatched };
        match known.filter(|known| known.pod.metadata.uid == metadata.uid) {
            Some(known) if known.presence == Presence::Left && source == Source::Creation => return false,
            Some(known) => {
                known.disruption = Disruption::follow(known.disruption.take(), Some(&known.pod), &pod);
                known.pod = pod.clone();
                if known.presence != Presence::Watched {
                    known.presence = presence;
                }
            }
            None => {
                effects.extend(before.take().map(|before| PodEffect::Changed { before: Some(before), after: None }));
                let tracked = Tracked {
                    pod: pod.clone(),
                    disruption: Disruption::follow(None, None, &pod),
                    presence,
                    is_discarded: false,
                    is_deleted: false,
                    is_abandoned: false,
                    has_succeeded: false,
                    stopped_in: None,
                };
                self.pods.insert(metadata.name.to_string(), tracked);
            }
        }
        effects.push(PodEffect::Changed { before, after: Some(pod) });
        true
    }

    /// Returns the pod, unless its departure is no news.
    pub(crate) fn leave(&mut self, name: &str, uid: &str, effects: &mut Vec<PodEffect>) -> Option<&Tracked> {
        self.retired.remove(uid);
        let known = self.pods.get_mut(name);
        let known = known.filter(|known| known.pod.metadata.uid == uid && known.presence != Presence::Left)?;
        known.presence = Presence::Left;
        effects.push(PodEffect::Changed { before: Some(known.pod.clone()), after: None });
        Some(known)
    }

    /// Forgets a pod that has ended or left, and has it labelled if it is still there.
    pub(crate) fn retire(&mut self, name: &str) -> Option<PodEffect> {
        let known = self.pods.remove(name).filter(|known| known.presence != Presence::Left)?;
        self.retired.insert(known.pod.metadata.uid.to_string());
        Some(PodEffect::Retire(known.pod))
    }

    /// Forgets what was decided for the last run, since some of it may not have been carried out.
    pub(crate) fn start_over(&mut self) {
        self.pods.retain(|_, known| known.presence != Presence::Left);
        for known in self.pods.values_mut() {
            known.is_discarded = false;
            known.is_abandoned = false;
            known.stopped_in = None;
        }
    }

    pub(crate) fn existing(&self) -> impl Iterator<Item = &Tracked> {
        self.pods.values().filter(|known| known.presence != Presence::Left)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn put(tracker: &mut Tracker, uid: &str, version: &str, source: Source) -> bool {
        let pod = json!({"metadata": {"name": "pod", "uid": uid, "resourceVersion": version}});
        tracker.put(serde_json::from_value(pod).unwrap(), source, &mut Vec::new())
    }

    #[test]
    fn a_late_reply_does_not_turn_a_pod_back() {
        let mut tracker = Tracker::default();
        assert!(put(&mut tracker, "a", "10", Source::Watch) && !put(&mut tracker, "a", "9", Source::Read));
        assert_eq!(tracker.pods["pod"].pod.metadata.resource_version, "10");
        assert_eq!(tracker.pods["pod"].presence, Presence::Watched);
    }

    #[test]
    fn a_retired_pod_does_not_come_back() {
        let mut tracker = Tracker::default();
        put(&mut tracker, "a", "1", Source::Watch);
        tracker.retire("pod").unwrap();
        assert!(!put(&mut tracker, "a", "2", Source::Watch) && tracker.leave("pod", "a", &mut Vec::new()).is_none());
        assert!(tracker.pods.is_empty() && tracker.retired.is_empty());
    }

    #[test]
    fn a_pod_is_not_lost_when_an_older_one_of_its_name_leaves() {
        let mut tracker = Tracker::default();
        put(&mut tracker, "new", "5", Source::Creation);
        assert!(
            !put(&mut tracker, "old", "3", Source::Watch) && tracker.leave("pod", "old", &mut Vec::new()).is_none()
        );
        assert_eq!(tracker.pods["pod"].presence, Presence::Unwatched);
    }

    #[test]
    fn a_pod_that_came_and_went_before_the_reply_to_its_creation_stays_gone() {
        let mut tracker = Tracker::default();
        put(&mut tracker, "a", "1", Source::Watch);
        tracker.leave("pod", "a", &mut Vec::new()).unwrap();
        assert!(!put(&mut tracker, "a", "2", Source::Creation) && tracker.existing().next().is_none());
        assert!(put(&mut tracker, "a", "1", Source::Read) && tracker.existing().next().is_some());
    }
}
