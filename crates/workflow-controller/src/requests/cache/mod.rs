//! Memoization entries, kept as Argo keeps them: in ConfigMaps of the controller's namespace.

use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{Object, Outputs, Time};
use argosy_runtime::{ApiError, ApiRequest, Backoff, Client, Environment, Resource};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::background::BackgroundTasks;
use crate::lookups::{Found, Lookups};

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
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(crate) struct MemoizationCache {
    client: Client,
    namespace: String,
    lookups: Lookups,
    background: BackgroundTasks,
    /// Keeps our own writes from conflicting with each other.
    writing: tokio::sync::Mutex<()>,
}

impl MemoizationCache {
    pub(crate) fn new(environment: &Environment, lookups: &Lookups, background: &BackgroundTasks) -> Arc<Self> {
        Arc::new(Self {
            client: environment.client.clone(),
            namespace: environment.namespace.clone(),
            lookups: lookups.clone(),
            background: background.clone(),
            writing: tokio::sync::Mutex::default(),
        })
    }

    /// The hit is noted in the background, since only the cache's own expiry reads it.
    pub(super) async fn read(self: &Arc<Self>, name: String, key: String) -> Result<Found, CacheError> {
        check_key(&key)?;
        let found = self.lookups.fresh(Resource::CONFIG_MAPS, &self.namespace, &name).await?;
        let Some(cache) = found else { return Ok(None) };
        check_label(&cache)?;
        let Some(hit) = entry(&cache, &key)? else { return Ok(None) };

        let this = self.clone();
        let now = json!(Time::from(Timestamp::now()));
        self.background.spawn(async move {
            let touch = |entry: Option<Object>| {
                let mut entry = entry?;
                let before = entry.insert("lastHitTimestamp".to_owned(), now.clone());
                (before.as_ref().and_then(Value::as_str) < now.as_str()).then_some(Value::Object(entry))
            };
            if let Err(error) = this.change(&name, &key, touch).await {
                tracing::warn!(cache = name, key, %error, "cannot note a cache hit");
            }
        });
        Ok(Some(Arc::new(Value::Object(hit))))
    }

    pub(super) async fn write(
        &self,
        name: &str,
        key: &str,
        node_id: &str,
        outputs: Option<&Outputs>,
    ) -> Result<(), CacheError> {
        check_key(key)?;
        let now = Time::from(Timestamp::now());
        let entry = json!({"nodeID": node_id, "outputs": outputs, "creationTimestamp": now, "lastHitTimestamp": now});
        self.change(name, key, |_| Some(entry.clone())).await
    }

    /// Replaces one entry by compare-and-swap, unless `edit` gives nothing. Roles written for Argo allow no patch.
    async fn change(
        &self,
        name: &str,
        key: &str,
        edit: impl Fn(Option<Object>) -> Option<Value>,
    ) -> Result<(), CacheError> {
        let resource = Resource::CONFIG_MAPS;
        let namespace = &self.namespace;
        let _writing = self.writing.lock().await;
        let mut backoff = Backoff::default();
        loop {
            let found = self.lookups.get(resource, namespace, name).await?;
            let exists = found.is_some();
            let mut cache = found
                .unwrap_or_else(|| json!({"metadata": {"name": name, "labels": {label::CONFIG_MAP_TYPE: "Cache"}}}));
            check_label(&cache)?;
            let Some(changed) = edit(entry(&cache, key).ok().flatten()) else { return Ok(()) };
            cache["data"][key] = changed.to_string().into();
            let request = if exists {
                ApiRequest::update(resource, namespace, name, &cache)
            } else {
                ApiRequest::create(resource, namespace, &cache)
            };
            match self.client.send_with_retry(&request.metadata_only()).await {
                Err(error) if error.code() == Some(409) || exists && error.is_not_found() => backoff.wait().await,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }
}

fn entry(cache: &Value, key: &str) -> serde_json::Result<Option<Object>> {
    cache["data"][key].as_str().filter(|json| !json.is_empty()).map(serde_json::from_str).transpose()
}

fn check_key(key: &str) -> Result<(), CacheError> {
    let valid = key.starts_with(|first: char| first.is_ascii_alphanumeric())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if valid { Ok(()) } else { Err(CacheError::InvalidKey(key.to_owned())) }
}

/// The label keeps workflows from reading or overwriting the controller's other ConfigMaps.
fn check_label(cache: &Value) -> Result<(), CacheError> {
    match cache["metadata"]["labels"][label::CONFIG_MAP_TYPE].as_str() {
        Some("Cache") => Ok(()),
        Some(_) => Err(CacheError::OtherType),
        None => Err(CacheError::Unlabelled),
    }
}
