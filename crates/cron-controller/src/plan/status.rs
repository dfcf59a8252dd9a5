//! Changes to a CronWorkflow's status.

use std::collections::{HashMap, HashSet};

use argosy_core::{API_VERSION, Condition, CronStatus, CustomResource, Time, Workflow};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::children::{Child, State};

pub(super) const SPEC_ERROR: &str = "SpecError";
pub(super) const SUBMISSION_ERROR: &str = "SubmissionError";
const STOPPED: &str = "Stopped";

pub(super) struct Status {
    stored: CronStatus,
    current: CronStatus,
    namespace: String,
}

impl Status {
    pub(super) fn new(stored: Option<&CronStatus>, namespace: &str) -> Self {
        let stored = stored.cloned().unwrap_or_default();
        Self { current: stored.clone(), stored, namespace: namespace.to_owned() }
    }

    pub(super) fn get(&self) -> &CronStatus {
        &self.current
    }

    pub(super) fn last_fired(&self) -> Option<Timestamp> {
        self.current.last_scheduled_time.and_then(Time::get)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.current.phase == STOPPED
    }

    pub(super) fn stop(&mut self) {
        self.current.phase = STOPPED.into();
    }

    pub(super) fn fired(&mut self, tick: Timestamp, child: &Child) {
        if !active(&self.current).any(|(_, uid)| uid == &*child.uid) {
            self.activate(child);
        }
        if !self.is_stopped() {
            self.current.phase = "Active".into();
        }
        self.current.last_scheduled_time = Some(tick.into());
        self.set_condition(SUBMISSION_ERROR, None);
    }

    /// As in Argo, a failure to submit counts as a failed workflow.
    pub(super) fn failed_to_submit(&mut self, message: &str) {
        self.set_condition(SUBMISSION_ERROR, Some(message));
        count(&mut self.current.failed);
    }

    /// Makes `active` list the schedule's active children. A child is counted as it leaves the list, and so only once.
    pub(super) fn follow(&mut self, children: &[Child]) -> bool {
        let children = children.iter().filter(|child| child.backfill.is_none());
        let states: HashMap<&str, State> = children.clone().map(|child| (&*child.uid, child.state)).collect();
        let (CronStatus { active, succeeded, failed, .. }, mut has_counted) = (&mut self.current, false);
        let mut listed = HashSet::new();
        active.edit().retain(|reference| {
            let Some((uid, state)) = reference["uid"].as_str().and_then(|uid| states.get_key_value(uid)) else {
                return false;
            };
            match state {
                State::Active => return listed.insert(*uid),
                State::Succeeded => count(succeeded),
                State::Failed => count(failed),
            }
            has_counted = true;
            false
        });
        for child in children.filter(|child| child.state == State::Active && !listed.contains(&*child.uid)) {
            self.activate(child);
        }
        has_counted
    }

    pub(super) fn has_condition(&self, kind: &str) -> bool {
        self.current.conditions.iter().any(|condition| condition.kind == kind)
    }

    /// Says whether that changed anything.
    pub(super) fn set_condition(&mut self, kind: &str, message: Option<&str>) -> bool {
        let conditions = self.current.conditions.edit();
        if conditions.iter().find(|old| old.kind == kind).map(|old| old.message.as_str()) == message {
            return false;
        }
        conditions.retain(|old| old.kind != kind);
        conditions.extend(message.map(|message| Condition {
            kind: kind.into(),
            status: "True".into(),
            message: message.into(),
            ..Condition::default()
        }));
        true
    }

    pub(super) fn has_changed(&self) -> bool {
        self.patch() != fields(&self.stored)
    }

    /// Every field that is ours, so that a merge also replaces any that could not be decoded.
    pub(super) fn patch(&self) -> Value {
        fields(&self.current)
    }

    fn activate(&mut self, child: &Child) {
        self.current.active.push(json!({
            "apiVersion": API_VERSION, "kind": Workflow::KIND, "namespace": self.namespace,
            "name": child.name, "uid": child.uid, "resourceVersion": child.version,
        }));
    }
}

/// The name and UID of each workflow in `active`.
pub(crate) fn active(status: &CronStatus) -> impl Iterator<Item = (&str, &str)> {
    status.active.iter().filter_map(|reference| Some((reference["name"].as_str()?, reference["uid"].as_str()?)))
}

fn count(counter: &mut Option<i64>) {
    *counter = Some(counter.unwrap_or(0).saturating_add(1));
}

fn fields(status: &CronStatus) -> Value {
    json!({
        "active": (!status.active.is_empty()).then_some(&status.active),
        "conditions": (!status.conditions.is_empty()).then_some(&status.conditions),
        "lastScheduledTime": status.last_scheduled_time,
        "succeeded": status.succeeded.unwrap_or(0),
        "failed": status.failed.unwrap_or(0),
        "phase": status.phase.get(),
    })
}
