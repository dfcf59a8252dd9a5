//! Records Kubernetes events, at a bounded rate and from a bounded queue in which namespaces take turns. One that meets
//! a transient error moves to a second such queue, so that it delays no other.

use std::collections::BTreeMap;
use std::sync::Mutex;

use argosy_client::FairQueue;
use argosy_core::{API_VERSION, CustomResource, Time};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{ApiRequest, Backoff, Client, Component, Priority, Rate, RateLimiter, Resource, lock, metrics};

const MAX_QUEUED: usize = 20_000;
const QUEUED_PER_SENT: usize = 1024;
const MAX_MESSAGE: usize = 1024;
const RATE: Rate = Rate { per_second: 500.0, burst: 1000 };

/// Something that happened to an object.
#[derive(Debug)]
pub struct Event {
    pub subject: Subject,
    pub reason: String,
    pub message: String,
    pub warning: bool,
    pub annotations: BTreeMap<String, String>,
}

/// The object that an event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

impl Subject {
    /// One of Argo's resources.
    pub fn of<T: CustomResource>(namespace: &str, name: &str, uid: &str) -> Self {
        let uid = Some(uid.to_owned());
        Self { api_version: API_VERSION, kind: T::KIND, namespace: namespace.to_owned(), name: name.to_owned(), uid }
    }
}

#[derive(Default)]
pub struct Events {
    queue: Mutex<Queue>,
    filled: Notify,
    /// The events to send again, with their namespaces.
    failed: Mutex<FairQueue<(String, ApiRequest)>>,
    has_failed: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: FairQueue<(Event, Timestamp)>,
    is_closed: bool,
}

impl Events {
    /// If the queue is full, an event is dropped: one of the namespace that has the most.
    pub fn push(&self, event: Event) {
        self.push_within(MAX_QUEUED, event);
    }

    /// As [`Events::push`], but drops an event once the queue is half full, which leaves room for more important ones.
    pub fn push_minor(&self, event: Event) {
        self.push_within(MAX_QUEUED / 2, event);
    }

    fn push_within(&self, limit: usize, mut event: Event) {
        let waiting = &mut lock(&self.queue).waiting;
        let namespace = event.subject.namespace.clone();
        if make_room(waiting, limit, &namespace) {
            event.message.truncate(event.message.floor_char_boundary(MAX_MESSAGE));
            waiting.push(&namespace, (event, Timestamp::now()));
            self.filled.notify_one();
        }
    }

    /// Lets [`Events::send_queued`] return once nothing waits.
    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.filled.notify_one();
    }

    pub async fn send_queued(&self, client: &Client, source: Component) {
        let limiter = RateLimiter::default();
        tokio::select! {
            () = self.send_new(client, source, &limiter) => {}
            () = self.send_failed(client, &limiter) => {}
        }
    }

    /// Few are sent at a time, so that a busy API server does the work of workflows first. The more are queued, the more go.
    async fn send_new(&self, client: &Client, source: Component, limiter: &RateLimiter) {
        let (mut stamp, mut failing) = (0, false);
        while let Some(batch) = self.next().await {
            let mut requests = Vec::with_capacity(batch.len());
            for (event, at) in batch {
                limiter.take(RATE).await;
                // Events of one object are listed by name, so each name is later than the last.
                stamp = at.as_nanosecond().max(stamp + 1);
                let request =
                    ApiRequest::create(Resource::EVENTS, &event.subject.namespace, &event.to_json(source, at, stamp));
                requests.push((event.subject.namespace, request.metadata_only().priority(Priority::Background)));
            }
            let outcomes = join_all(requests.iter().map(|(_, request)| client.send(request))).await;
            for ((namespace, request), outcome) in requests.into_iter().zip(outcomes) {
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!(namespace, %error, "cannot record events");
                }
                failing = outcome.is_err();
                if outcome.is_err_and(|error| error.is_transient()) {
                    self.keep_for_later(namespace, request);
                }
            }
        }
    }

    /// An event keeps its name, so one that was stored after all is not stored twice.
    async fn send_failed(&self, client: &Client, limiter: &RateLimiter) {
        let mut backoff = Backoff::default();
        loop {
            let next = lock(&self.failed).pop();
            let Some((namespace, request)) = next else {
                self.has_failed.notified().await;
                continue;
            };
            limiter.take(RATE).await;
            if client.send(&request).await.is_err_and(|error| error.is_transient()) {
                self.keep_for_later(namespace, request);
                backoff.wait().await;
            } else {
                backoff.reset();
            }
        }
    }

    fn keep_for_later(&self, namespace: String, request: ApiRequest) {
        let mut failed = lock(&self.failed);
        if make_room(&mut failed, MAX_QUEUED, &namespace) {
            failed.push(&namespace.clone(), (namespace, request));
            self.has_failed.notify_one();
        }
    }

    async fn next(&self) -> Option<Vec<(Event, Timestamp)>> {
        loop {
            {
                let mut queue = lock(&self.queue);
                let size = queue.waiting.len().div_ceil(QUEUED_PER_SENT);
                if size > 0 || queue.is_closed {
                    return (size > 0).then(|| std::iter::from_fn(|| queue.waiting.pop()).take(size).collect());
                }
            }
            self.filled.notified().await;
        }
    }
}

/// In a full queue, either the new event or one of the namespace that has the most is dropped.
fn make_room<T>(queue: &mut FairQueue<T>, limit: usize, namespace: &str) -> bool {
    if queue.len() < limit {
        return true;
    }
    metrics::count_error("EventDropped");
    queue.make_room_for(namespace)
}

impl Event {
    pub fn warning(subject: Subject, reason: &str, message: String) -> Self {
        Self { subject, reason: reason.to_owned(), message, warning: true, annotations: BTreeMap::new() }
    }

    fn to_json(&self, source: Component, at: Timestamp, stamp: i128) -> Value {
        let Subject { api_version, kind, namespace, name, uid } = &self.subject;
        let prefix = name[..name.floor_char_boundary(230)].trim_end_matches(['-', '.']);
        json!({
            "metadata": {"name": format!("{prefix}.{stamp:x}"), "annotations": self.annotations},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": source.to_string()},
            "reportingComponent": source.to_string(),
            "firstTimestamp": Time::from(at),
            "lastTimestamp": Time::from(at),
            "count": 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn about(namespace: &str) -> Event {
        let (namespace, name) = (namespace.to_owned(), "name".to_owned());
        let subject = Subject { api_version: "v1", kind: "Pod", namespace, name, uid: None };
        Event { subject, reason: String::new(), message: String::new(), warning: false, annotations: BTreeMap::new() }
    }

    #[tokio::test]
    async fn a_flood_neither_fills_the_queue_for_others_nor_delays_them() {
        let events = Events::default();
        (0..2 * MAX_QUEUED).for_each(|_| events.push(about("loud")));
        events.push_minor(about("quiet"));
        assert_eq!(lock(&events.queue).waiting.len(), MAX_QUEUED);
        assert_eq!(events.next().await.unwrap()[1].0.subject.namespace, "quiet");
    }

    #[tokio::test]
    async fn a_longer_queue_goes_in_larger_batches_until_it_is_empty() {
        let events = Events::default();
        (0..=2 * QUEUED_PER_SENT).for_each(|_| events.push(about("team")));
        events.close();
        let mut sizes = Vec::new();
        while let Some(batch) = events.next().await {
            sizes.push(batch.len());
        }
        assert_eq!((&sizes[..2], sizes.last()), (&[3, 2][..], Some(&1)));
        assert_eq!(sizes.iter().sum::<usize>(), 2 * QUEUED_PER_SENT + 1);
    }
}
