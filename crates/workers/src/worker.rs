//! What a replica knows of one worker, from its pod and from its connection.

use std::collections::VecDeque;
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::layout::container;
use argosy_core::worker::{Name, Order, Status, StepId};
use argosy_engine::execution::DELETED;
use argosy_engine::time::seconds_after;
use argosy_pods::observed::{ContainerState, Pod, StateDetail};
use argosy_pods::{disruption_of, pending_reason};
use foldhash::HashSet;
use jiff::Timestamp;

use crate::Effect;

/// A worker that has been silent for this many seconds must answer before it gets a step. A step that is sent to a
/// dead node would have to count as begun.
const FRESH_SECONDS: i64 = 1;
/// How long a kubelet may take to hear that a pod is gone, and to kill it after its grace period.
const KILL_MARGIN: i64 = 5;
/// How long a worker that has ended over a step is kept for that step's log.
const KEPT_FOR_LOGS: i64 = 300;
/// How long a pod may outlast its `wait` container, as it does with an injected sidecar.
const LINGER: i64 = 10;

pub(crate) struct Worker {
    pub pod: Arc<Pod>,
    pub uid: Name,
    pub name: Name,
    pub pool: Name,
    /// Whether this replica created it.
    pub is_own: bool,
    pub link: Link,
    pub status: Status,
    pub has_been_ready: bool,
    /// Whether it has itself said that it is starting.
    pub is_starting: bool,
    /// The steps of this replica that it has, and that have no verdict yet.
    pub steps: HashSet<StepId>,
    /// The workflows whose ends it may still hold.
    pub holds: HashSet<Name>,
    /// For each question that it has yet to answer: the workflows, and their steps that we had sent it.
    pub questions: VecDeque<(Vec<Name>, Vec<StepId>)>,
    /// The steps that have been in the answer so far.
    pub confirmed: HashSet<StepId>,
    /// Why something outside is ending its pod.
    pub disruption: Option<String>,
    pub is_deleted: bool,
    left_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    heard_at: Timestamp,
    is_pinged: bool,
    /// The last turn in which we have sent it a step.
    used_turn: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// Its container has not started.
    Unopened,
    /// With the last reason.
    Down(Option<String>),
    Up,
    /// It will never be up again.
    Closed,
}

impl Worker {
    pub(crate) fn new(pod: Arc<Pod>, is_own: bool) -> Self {
        Self {
            uid: pod.metadata.uid.as_str().into(),
            name: pod.metadata.name.as_str().into(),
            pool: pod.metadata.labels.text(label::WORKER_POOL).unwrap_or_default().into(),
            pod,
            is_own,
            link: Link::Unopened,
            status: Status::Starting,
            has_been_ready: false,
            is_starting: false,
            steps: HashSet::default(),
            holds: HashSet::default(),
            questions: VecDeque::new(),
            confirmed: HashSet::default(),
            disruption: None,
            is_deleted: false,
            left_at: None,
            ended_at: None,
            heard_at: Timestamp::MIN,
            is_pinged: false,
            used_turn: 0,
        }
    }

    pub(crate) fn update(&mut self, pod: Arc<Pod>, now: Timestamp) {
        // A pod that has ended can be deleted, but no longer disrupted.
        if !self.is_deleted && (self.ended_at.is_none() || !self.pod.has_ended()) {
            self.disruption = disruption_of(&pod);
        }
        self.pod = pod;
        if self.pod.has_ended() || self.exit_of(container::WAIT).is_some() {
            self.ended_at.get_or_insert(now);
        }
    }

    pub(crate) fn note_departure(&mut self, now: Timestamp) {
        self.left_at = Some(now);
        if self.ended_at.is_none() {
            self.disruption.get_or_insert_with(|| DELETED.to_owned());
        }
    }

    pub(crate) fn note_news(&mut self, now: Timestamp) {
        self.heard_at = now;
        self.is_pinged = false;
    }

    fn state_of(&self, name: &str) -> Option<&ContainerState> {
        let status = &self.pod.status;
        let mut containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        Some(&containers.find(|each| each.name == name)?.state)
    }

    pub(crate) fn exit_of(&self, name: &str) -> Option<&StateDetail> {
        self.state_of(name)?.terminated.as_ref()
    }

    /// The first of its containers that has failed, in the words of a node's message.
    pub(crate) fn failure(&self) -> Option<String> {
        [container::INIT, container::WAIT, container::MAIN].into_iter().find_map(|name| {
            let StateDetail { reason, exit_code, message, .. } = self.exit_of(name).filter(|it| it.exit_code != 0)?;
            Some(format!("{name}: {reason} (exit code {exit_code}): {message}").trim_end_matches([':', ' ']).to_owned())
        })
    }

    /// Opens or closes the connection, as the pod's state asks. Returns whether it has just closed for good.
    pub(crate) fn mind_link(&mut self, now: Timestamp, effects: &mut Vec<Effect>) -> bool {
        let deletion = self.pod.metadata.deletion_timestamp.get();
        let is_overdue = deletion.is_some_and(|end| seconds_after(end, KILL_MARGIN) <= now);
        let is_over = self.left_at.is_some() || self.ended_at.is_some() || is_overdue;
        match self.link {
            Link::Unopened | Link::Down(_) if is_over => {
                self.link = Link::Closed;
                effects.push(Effect::Disconnect(self.uid.clone()));
                return true;
            }
            Link::Unopened if self.state_of(container::WAIT).is_some_and(|state| state.running.is_some()) => {
                self.link = Link::Down(None);
                effects.push(Effect::Connect { worker: self.uid.clone(), name: self.name.clone() });
            }
            _ => {}
        }
        false
    }

    /// Whether a step of it may still run, although its link is closed. That matters only under a lock.
    pub(crate) fn may_still_run(&self, now: Timestamp) -> bool {
        let is_past_grace = |left| seconds_after(left, self.pod.grace_seconds().saturating_add(KILL_MARGIN)) <= now;
        self.state_of(container::MAIN).is_some_and(|state| state.running.is_some())
            && !self.left_at.is_some_and(is_past_grace)
    }

    /// Whether it counts toward its pool's maximum.
    pub(crate) fn is_alive(&self) -> bool {
        self.link != Link::Closed
    }

    /// Whether it takes steps, or is going to.
    pub(crate) fn is_usable(&self) -> bool {
        self.is_alive() && !self.is_deleted && self.disruption.is_none() && self.status != Status::Leaving
    }

    pub(crate) fn is_working(&self) -> bool {
        self.is_usable() && self.link == Link::Up && self.status != Status::Starting
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_working() && matches!(self.status, Status::Ready(turn) if turn > self.used_turn)
    }

    /// The turn for a step that is sent now, if it is idle and was heard from just now.
    pub(crate) fn take_turn(&mut self, now: Timestamp, effects: &mut Vec<Effect>) -> Option<u64> {
        let Status::Ready(turn) = self.status else { return None };
        if self.ping_if_stale(now, effects) {
            return None;
        }
        self.used_turn = turn;
        Some(turn)
    }

    /// Returns whether it is stale.
    pub(crate) fn ping_if_stale(&mut self, now: Timestamp, effects: &mut Vec<Effect>) -> bool {
        let is_stale = seconds_after(self.heard_at, FRESH_SECONDS) <= now;
        if is_stale && !std::mem::replace(&mut self.is_pinged, true) {
            self.send(Order::Ping, effects);
        }
        is_stale
    }

    /// Whether it has also left a ping unanswered.
    pub(crate) fn is_silent(&self, now: Timestamp) -> bool {
        seconds_after(self.heard_at, 3 * FRESH_SECONDS) <= now
    }

    pub(crate) fn ask(&mut self, workflows: Vec<Name>, effects: &mut Vec<Effect>) {
        if self.link == Link::Up {
            let sent = self.steps.iter().filter(|id| workflows.contains(&id.workflow)).cloned().collect();
            self.questions.push_back((workflows.clone(), sent));
            self.send(Order::Ask(workflows), effects);
        }
    }

    /// An order for a worker that is out of reach is dropped. What matters is made up for after the next connection.
    pub(crate) fn send(&self, order: Order, effects: &mut Vec<Effect>) {
        if self.link == Link::Up {
            effects.push(Effect::Send(self.uid.clone(), order));
        }
    }

    /// Why it is not working yet, unless that is only the usual start.
    pub(crate) fn trouble(&self) -> Option<String> {
        if let Link::Down(Some(reason)) = &self.link {
            return Some(format!("cannot connect to pod {}: {reason}", self.name));
        }
        let reason = pending_reason(&self.pod);
        (!["", "PodInitializing", "ContainerCreating"].contains(&reason.as_str())).then_some(reason)
    }

    /// Whether it has ended, and its pod is of no more use.
    pub(crate) fn is_spent(&self, now: Timestamp) -> bool {
        let has_reason = self.exit_of(container::WAIT).is_some_and(|exit| !exit.message.is_empty());
        let kept = match (self.pod.has_ended(), has_reason && self.has_been_ready) {
            (false, _) => LINGER,
            (true, true) => KEPT_FOR_LOGS,
            (true, false) => 0,
        };
        self.ended_at.is_some_and(|end| seconds_after(end, kept) <= now)
    }

    pub(crate) fn has_left(&self) -> bool {
        self.left_at.is_some()
    }

    pub(crate) fn delete(&mut self, effects: &mut Vec<Effect>) {
        if !std::mem::replace(&mut self.is_deleted, true) && !self.has_left() {
            effects.push(Effect::Delete { worker: self.uid.clone(), name: self.name.clone() });
        }
    }
}
