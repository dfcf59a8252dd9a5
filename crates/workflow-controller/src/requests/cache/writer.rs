//! Stores the changes to one cache. Those that arrive during a write share the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use argosy_core::Time;
use argosy_core::keys::label;
use argosy_runtime::{ApiRequest, Backoff, Object, Resource, lock};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::{CacheError, MemoizationCache, check_label, entry};
use crate::lookups::Found;

/// Hits are collected for this long, unless a new entry comes. A writer that has had no change for as long ends.
const BATCH: Duration = Duration::from_secs(1);
/// A write costs in proportion to the whole cache, so a pause follows it, of a millisecond for this many bytes.
const BYTES_PER_PAUSE: usize = 4 << 10;

pub(super) enum Change {
    Entry(NewEntry),
    /// The key that was found, and when.
    Hit(String, Time),
}

pub(super) struct NewEntry {
    pub(super) key: String,
    pub(super) json: String,
    pub(super) waiter: oneshot::Sender<Result<(), CacheError>>,
}

/// The last hit of each key.
type Hits = HashMap<String, Time>;

pub(super) struct WriterHandle {
    pub(super) changes: mpsc::UnboundedSender<Change>,
    pub(super) last_written: watch::Receiver<Found>,
}

pub(super) struct Writer {
    caches: Arc<MemoizationCache>,
    name: String,
    changes: mpsc::UnboundedReceiver<Change>,
    last_written: watch::Sender<Found>,
}

impl Writer {
    pub(super) fn new(caches: Arc<MemoizationCache>, name: &str) -> (Self, WriterHandle) {
        let ((sender, changes), (last_written, receiver)) = (mpsc::unbounded_channel(), watch::channel(None));
        let writer = Self { caches, name: name.to_owned(), changes, last_written };
        (writer, WriterHandle { changes: sender, last_written: receiver })
    }

    pub(super) async fn serve(mut self) {
        loop {
            let (entries, hits) = self.collect().await;
            if !entries.is_empty() || !hits.is_empty() {
                self.store_batch(entries, &hits).await;
                sleep(self.pause()).await;
            } else if self.retire() {
                return;
            }
        }
    }

    async fn collect(&mut self) -> (Vec<NewEntry>, Hits) {
        let (mut entries, mut hits, mut arrived) = (Vec::new(), Hits::new(), Vec::new());
        let due = Instant::now() + BATCH;
        while entries.is_empty() {
            tokio::select! {
                biased;
                1.. = self.changes.recv_many(&mut arrived, usize::MAX) => {}
                () = sleep_until(due) => break,
                () = self.caches.shutdown.cancelled() => break,
            }
            for change in arrived.drain(..) {
                match change {
                    Change::Entry(entry) => entries.push(entry),
                    Change::Hit(key, time) => drop(hits.insert(key, time)),
                }
            }
        }
        (entries, hits)
    }

    /// An entry that the server will not take, as when the cache is full, fails its own step and no other.
    async fn store_batch(&self, entries: Vec<NewEntry>, hits: &Hits) {
        let is_shared = entries.len() + hits.len() > 1;
        let is_stored = is_shared && self.store(&entries, hits).await.is_ok();
        for entry in entries {
            let outcome = if is_stored { Ok(()) } else { self.store(std::slice::from_ref(&entry), &Hits::new()).await };
            // Nobody waits if the run has been dropped.
            let _ = entry.waiter.send(outcome);
        }
        if !is_stored
            && !hits.is_empty()
            && let Err(error) = self.store(&[], hits).await
        {
            tracing::warn!(cache = self.name, %error, "cannot note the cache's hits");
        }
    }

    /// Replaces the ConfigMap by compare-and-swap. Roles written for Argo allow no patch.
    async fn store(&self, entries: &[NewEntry], hits: &Hits) -> Result<(), CacheError> {
        let (client, namespace, name) = (&self.caches.client, &self.caches.namespace, &self.name);
        let resource = Resource::CONFIG_MAPS;
        let mut backoff = Backoff::default();
        let mut assumed = self.last_written.borrow().as_deref().cloned();
        loop {
            let is_assumed = assumed.is_some();
            let found = match assumed.take() {
                None => client.read(&ApiRequest::get(resource, namespace, name)).await?,
                assumed => assumed,
            };
            let exists = found.is_some();
            let mut cache = found
                .unwrap_or_else(|| json!({"metadata": {"name": name, "labels": {label::CONFIG_MAP_TYPE: "Cache"}}}));
            check_label(&cache)?;
            let has_new_hits = note_hits(&mut cache, hits);
            if entries.is_empty() && !has_new_hits {
                if is_assumed {
                    // The hits may be of entries that another replica has added.
                    continue;
                }
                return Ok(());
            }
            for entry in entries {
                cache["data"][&entry.key] = entry.json.as_str().into();
            }
            let request = if exists {
                // This stops the server from tracking each key, which costs it more than all the rest of a write.
                cache["metadata"]["managedFields"] = json!([{}]);
                ApiRequest::update(resource, namespace, name, &cache)
            } else {
                ApiRequest::create(resource, namespace, &cache)
            };
            match client.send_with_retry(&request.metadata_only()).await {
                Err(error) if error.code() == Some(409) || exists && error.is_not_found() => {
                    if !is_assumed {
                        backoff.wait().await;
                    }
                }
                reply => {
                    let header = Object::parse(reply?)?.header;
                    cache["metadata"]["resourceVersion"] = json!(header.resource_version);
                    cache["metadata"]["uid"] = json!(header.uid);
                    self.last_written.send_replace(Some(Arc::new(cache)));
                    return Ok(());
                }
            }
        }
    }

    fn pause(&self) -> Duration {
        let cache = self.last_written.borrow();
        let entries = cache.iter().filter_map(|cache| cache["data"].as_object()).flat_map(|data| data.values());
        let bytes: usize = entries.filter_map(Value::as_str).map(str::len).sum();
        Duration::from_millis((bytes / BYTES_PER_PAUSE) as u64)
    }

    fn retire(&self) -> bool {
        let mut writers = lock(&self.caches.writers);
        let is_idle = self.changes.is_empty();
        if is_idle {
            writers.remove(&self.name);
        }
        is_idle
    }
}

/// Returns whether that changed anything. An entry that has gone is not brought back.
fn note_hits(cache: &mut Value, hits: &Hits) -> bool {
    let mut is_changed = false;
    for (key, time) in hits {
        let (Ok(Some(mut entry)), time) = (entry(cache, key), json!(time)) else { continue };
        if entry.get("lastHitTimestamp").and_then(Value::as_str) < time.as_str() {
            entry.insert("lastHitTimestamp".to_owned(), time);
            cache["data"][key] = Value::Object(entry).to_string().into();
            is_changed = true;
        }
    }
    is_changed
}
