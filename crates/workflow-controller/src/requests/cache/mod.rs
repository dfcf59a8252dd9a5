//! Memoization entries, kept as Argo keeps them: in ConfigMaps of the controller's namespace.
//!
//! A ConfigMap can only be read and written whole. So steps that read at the same time share a request, and a cache that
//! is being changed has a [`writer`], which stores many changes at once.

mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use argosy_core::keys::label;
use argosy_core::{Object, Outputs, Time};
use argosy_net::Memo;
use argosy_runtime::{ApiError, ApiRequest, Client, Environment, Resource, lock};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::writer::{Change, NewEntry, Writer, WriterHandle};
use crate::background::BackgroundTasks;
use crate::lookups::Found;

#[derive(Debug, thiserror::Error)]
pub(super) enum CacheError {
    #[error("invalid cache key: {0}")]
    InvalidKey(String),
    #[error("memoization configmap doesn't have {} label, refusing to use it", label::CONFIG_MAP_TYPE)]
    Unlabelled,
    #[error("memoization configmap doesn't have label {} = Cache, refusing to use it", label::CONFIG_MAP_TYPE)]
    OtherType,
    #[error("malformed cache entry: could not unmarshal JSON; unable to parse: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the controller stopped before the cache entry was stored")]
    Stopped,
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(crate) struct MemoizationCache {
    client: Client,
    namespace: String,
    background: BackgroundTasks,
    shutdown: CancellationToken,
    /// By the name of the ConfigMap, as `writers` are.
    reads: Memo<String, Found, ApiError>,
    writers: Mutex<HashMap<String, WriterHandle>>,
}

impl MemoizationCache {
    pub(crate) fn new(environment: &Environment, background: &BackgroundTasks) -> Arc<Self> {
        Arc::new(Self {
            client: environment.client.clone(),
            namespace: environment.namespace.clone(),
            background: background.clone(),
            shutdown: environment.shutdown.clone(),
            reads: Memo::default(),
            writers: Mutex::default(),
        })
    }

    /// The hit is noted in the background, since only the cache's own expiry reads it.
    pub(super) async fn read(self: &Arc<Self>, name: &str, key: &str) -> Result<Found, CacheError> {
        check_key(key)?;
        let found = self.reads.get(name.to_owned(), Duration::ZERO, self.current(name)).await?;
        let Some(cache) = found else { return Ok(None) };
        check_label(&cache)?;
        let Some(hit) = entry(&cache, key)? else { return Ok(None) };
        self.change(name, Change::Hit(key.to_owned(), Timestamp::now().into()));
        Ok(Some(Arc::new(Value::Object(hit))))
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        name: &str,
        key: &str,
        node_id: &str,
        outputs: Option<&Outputs>,
    ) -> Result<(), CacheError> {
        check_key(key)?;
        let now = Time::from(Timestamp::now());
        let entry = json!({"nodeID": node_id, "outputs": outputs, "creationTimestamp": now, "lastHitTimestamp": now});
        let (waiter, outcome) = oneshot::channel();
        self.change(name, Change::Entry(NewEntry { key: key.to_owned(), json: entry.to_string(), waiter }));
        outcome.await.unwrap_or(Err(CacheError::Stopped))
    }

    /// The ConfigMap as it is now. If that is as we last wrote it, only its metadata is read.
    async fn current(&self, name: &str) -> Result<Found, ApiError> {
        let request = ApiRequest::get(Resource::CONFIG_MAPS, &self.namespace, name);
        if self.last_written(name).is_some() {
            let live: Value = self.client.read(&request.clone().metadata_only()).await?.unwrap_or_default();
            let is_live =
                |ours: &Arc<Value>| ours["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"];
            if let Some(ours) = self.last_written(name).filter(is_live) {
                return Ok(Some(ours));
            }
        }
        Ok(self.client.read(&request).await?.map(Arc::new))
    }

    fn last_written(&self, name: &str) -> Found {
        lock(&self.writers).get(name)?.last_written.borrow().clone()
    }

    fn change(self: &Arc<Self>, name: &str, change: Change) {
        let mut writers = lock(&self.writers);
        if writers.get(name).is_none_or(|writer| writer.changes.is_closed()) {
            let (writer, handle) = Writer::new(self.clone(), name);
            self.background.spawn(writer.serve());
            writers.insert(name.to_owned(), handle);
        }
        // A writer ends only under the same lock.
        let _ = writers[name].changes.send(change);
    }
}

fn entry(cache: &Value, key: &str) -> serde_json::Result<Option<Object>> {
    cache["data"][key].as_str().filter(|json| !json.is_empty()).map(serde_json::from_str).transpose()
}

fn check_key(key: &str) -> Result<(), CacheError> {
    if argosy_engine::validate::is_cache_key(key) { Ok(()) } else { Err(CacheError::InvalidKey(key.to_owned())) }
}

/// The label keeps workflows from reading or overwriting the controller's other ConfigMaps.
fn check_label(cache: &Value) -> Result<(), CacheError> {
    match cache["metadata"]["labels"][label::CONFIG_MAP_TYPE].as_str() {
        Some("Cache") => Ok(()),
        Some(_) => Err(CacheError::OtherType),
        None => Err(CacheError::Unlabelled),
    }
}
