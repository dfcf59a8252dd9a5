//! Records Kubernetes events, at a bounded rate and from a bounded queue.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use argosy_core::{API_VERSION, Time};
use argosy_engine::Notice;
use argosy_runtime::{Call, Lane, Rate, RateLimiter, Resource, lock};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::handle::WorkflowId;
use crate::metrics;
use crate::shared::Shared;

const MAX_QUEUED: usize = 4000;
const MAX_MESSAGE: usize = 1024;
const RATE: Rate = Rate { per_second: 50.0, burst: 200 };

#[derive(Default)]
pub(crate) struct Notices {
    queue: Mutex<VecDeque<Queued>>,
    filled: Notify,
}

struct Queued {
    workflow: Arc<WorkflowId>,
    notice: Notice,
    pod_uid: Option<String>,
    at: Timestamp,
}

impl Notices {
    /// Drops the notice if the queue is full. Those about nodes may fill only half, so that they crowd out no others.
    pub(crate) fn push(&self, workflow: &Arc<WorkflowId>, mut notice: Notice, pod_uid: Option<String>) {
        let mut queue = lock(&self.queue);
        if queue.len() >= if notice.reason.starts_with("WorkflowNode") { MAX_QUEUED / 2 } else { MAX_QUEUED } {
            return metrics::count_error("EventDropped");
        }
        notice.message.truncate(notice.message.floor_char_boundary(MAX_MESSAGE));
        queue.push_back(Queued { workflow: workflow.clone(), notice, pod_uid, at: Timestamp::now() });
        self.filled.notify_one();
    }

    pub(crate) fn warn(&self, workflow: &Arc<WorkflowId>, reason: &str, message: String) {
        let notice =
            Notice { reason: reason.to_owned(), message, warning: true, annotations: BTreeMap::new(), pod: None };
        self.push(workflow, notice, None);
    }
}

/// Sends one event at a time, and never returns.
pub(crate) async fn send_queued(shared: Arc<Shared>) {
    let limiter = RateLimiter::default();
    let (mut stamp, mut failing) = (0, false);
    loop {
        let next = lock(&shared.notices.queue).pop_front();
        let Some(queued) = next else {
            shared.notices.filled.notified().await;
            continue;
        };
        limiter.take(RATE).await;
        // Events of one object are listed by name, so each name is later than the last.
        stamp = queued.at.as_nanosecond().max(stamp + 1);
        let call = Call::create(Resource::EVENTS, &queued.workflow.namespace, &queued.event(stamp));
        let outcome = shared.client.send(&call.metadata_only().lane(Lane::Background)).await;
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(namespace = queued.workflow.namespace, %error, "cannot record events");
        }
        failing = outcome.is_err();
    }
}

impl Queued {
    fn event(&self, stamp: i128) -> Value {
        let Self { workflow, notice, .. } = self;
        let (api_version, kind, name, uid) = match &notice.pod {
            Some(pod) => ("v1", "Pod", pod, self.pod_uid.as_ref()),
            None => (API_VERSION, "Workflow", &workflow.name, Some(&workflow.uid)),
        };
        let prefix = name[..name.floor_char_boundary(230)].trim_end_matches(['-', '.']);
        json!({
            "metadata": {"name": format!("{prefix}.{stamp:x}"), "annotations": notice.annotations},
            "involvedObject": {
                "apiVersion": api_version, "kind": kind, "namespace": workflow.namespace, "name": name, "uid": uid,
            },
            "type": if notice.warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": "workflow-controller"},
            "reportingComponent": "workflow-controller",
            "firstTimestamp": Time::from(self.at),
            "lastTimestamp": Time::from(self.at),
            "count": 1,
        })
    }
}
