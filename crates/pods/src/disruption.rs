//! The signs by which a pod shows that something outside is ending it.
//!
//! Kubernetes gives such a pod an ordinary last phase before it removes it: Succeeded if its containers exit with 0,
//! and Failed otherwise. So the phase alone says nothing about the work.

use std::sync::Arc;

use argosy_engine::execution::DELETED;
use argosy_engine::time;
use jiff::Timestamp;

use crate::observed::{Condition, ContainerStatus, Pod, PodPhase};

/// The reason of the `DisruptionTarget` condition when the kubelet ends a pod, which then stays.
const BY_KUBELET: &str = "TerminationByKubelet";
const HAS_LOST: &str = "has lost container";
/// A pod's `status.reason` when its node has ended it or turned it away, and another node might not.
const NODE_REASONS: [&str; 10] = [
    "Evicted",
    "Terminated",
    "Shutdown",
    "NodeShutdown",
    "NodeLost",
    "Preempting",
    "NodeAffinity",
    "UnexpectedAdmissionError",
    "VolumeAttachmentLimitExceeded",
    "PodFeatureUnsupported",
];

#[derive(Clone, Debug)]
pub(crate) struct Disruption {
    /// For the node's message.
    pub cause: String,
    /// Whether the pod's node did it. A replacement may then meet the same fate at once.
    pub is_by_node: bool,
    /// When it began, to the second, if the pod tells.
    moment: Option<Timestamp>,
    /// The pod as it last was without a sign of it.
    before: Option<Arc<Pod>>,
}

fn target_condition(pod: &Pod) -> Option<&Condition> {
    let conditions = &pod.status.conditions;
    conditions.iter().find(|condition| condition.kind == "DisruptionTarget" && condition.status == "True")
}

pub(crate) fn with_message(reason: &str, message: &str) -> String {
    if message.is_empty() { reason.to_owned() } else { format!("{reason}: {message}") }
}

fn is_node_reason(reason: &str) -> bool {
    NODE_REASONS.contains(&reason) || reason.starts_with("OutOf")
}

/// Whether a stored node's message begins with the cause of a disruption.
pub fn is_disruption(message: &str) -> bool {
    let start = message.split([':', ';']).next().unwrap_or_default();
    [DELETED, BY_KUBELET].contains(&start) || is_node_reason(start) || start.contains(HAS_LOST)
}

/// The cause, for a node's message, if the pod shows that something outside is ending it.
pub fn disruption_of(pod: &Pod) -> Option<String> {
    Disruption::of(pod).map(|disruption| disruption.cause)
}

/// The kubelet's account of why it ended the pod.
fn node_cause(pod: &Pod) -> Option<String> {
    let status = &pod.status;
    if is_node_reason(&status.reason) && pod.has_ended() {
        return Some(with_message(&status.reason, &status.message));
    }
    // The reason is dropped if the containers all exit with 0.
    if let Some(condition) = target_condition(pod).filter(|condition| condition.reason == BY_KUBELET) {
        return Some(with_message(BY_KUBELET, &condition.message));
    }
    // What a runtime says of the containers that ran when its machine went down.
    let is_lost = |container: &&ContainerStatus| {
        let exit = container.state.terminated.as_ref();
        exit.is_some_and(|exit| matches!(exit.reason.as_str(), "Unknown" | "ContainerStatusUnknown"))
    };
    let is_unexplained = status.reason.is_empty() && pod.metadata.deletion_timestamp.get().is_none();
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let lost = containers.find(is_lost).filter(|_| is_unexplained && status.phase == PodPhase::Failed)?;
    Some(format!("node {} {HAS_LOST} {}, as after a restart", pod.spec.node_name, lost.name))
}

/// When the pod was first asked to go. Shortening the grace to nothing, as the kubelet does last, moves the timestamp.
fn deletion_moment(pod: &Pod) -> Option<Timestamp> {
    let grace = pod.metadata.deletion_grace_period_seconds.filter(|grace| *grace > 1)?;
    Some(time::seconds_after(pod.metadata.deletion_timestamp.get()?, -grace))
}

impl Disruption {
    fn of(pod: &Pod) -> Option<Self> {
        let condition = target_condition(pod);
        let (cause, is_by_node) = match (node_cause(pod), condition) {
            (Some(cause), _) => (cause, true),
            (None, Some(condition)) => {
                (with_message(DELETED, &with_message(&condition.reason, &condition.message)), false)
            }
            (None, None) => pod.metadata.deletion_timestamp.get().map(|_| (DELETED.to_owned(), false))?,
        };
        let since = condition.and_then(|condition| condition.last_transition_time.get());
        Some(Self { cause, is_by_node, moment: since.into_iter().chain(deletion_moment(pod)).min(), before: None })
    }

    /// What is known once the pod, which was `previous`, has changed to `pod`.
    pub(crate) fn follow(known: Option<Box<Self>>, previous: Option<&Arc<Pod>>, pod: &Pod) -> Option<Box<Self>> {
        // A pod that has ended can be deleted, but no longer disrupted.
        if previous.is_some_and(|previous| previous.has_ended()) {
            return known;
        }
        // The condition is taken back if the eviction that set it does not go through.
        let mut now = Box::new(Self::of(pod)?);
        match known {
            Some(known) => {
                now.moment = now.moment.into_iter().chain(known.moment).min();
                now.before = known.before;
            }
            None => now.before = previous.cloned(),
        }
        // A kubelet first reports the containers that it has stopped, and only then why.
        now.before.take_if(|_| now.is_by_node);
        Some(now)
    }

    /// Whether the container was seen to have ended while the pod showed no sign of the disruption.
    pub(crate) fn was_seen_after(&self, container: &ContainerStatus) -> bool {
        let mut earlier = self.before.iter().flat_map(|pod| &pod.status.container_statuses);
        earlier.any(|earlier| earlier.name == container.name && earlier.state.terminated.is_some())
    }

    /// Whether the disruption began later than this time. It compares two machines' clocks, so it is the last resort.
    pub(crate) fn is_later_than(&self, time: Option<Timestamp>) -> bool {
        time.zip(self.moment).is_some_and(|(time, moment)| time < moment)
    }

    pub(crate) fn came_after(&self, container: &ContainerStatus) -> bool {
        let exit = container.state.terminated.as_ref();
        self.was_seen_after(container) || self.is_later_than(exit.and_then(|exit| exit.finished_at.get()))
    }
}
