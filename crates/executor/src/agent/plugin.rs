//! Argo's executor plugin protocol: offers a template to each sidecar until one takes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use argosy_core::NodeResult;
use argosy_net::Network;
use argosy_work::http::{ExchangeError, read_body};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use reqwest::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::runner::Workflow;
use argosy_inpod::api::{self, BACKOFF};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a plugin may refuse connections or answer 503. Its image may still be on its way.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How many calls may break off or time out.
const MAX_BROKEN_CALLS: u32 = 5;
/// How much of an error page goes into a node's message.
const MAX_QUOTE: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum PluginError {
    #[error("no plugin executed the template")]
    Unclaimed,
    #[error("no plugin executed the template: the agent has no plugins")]
    NoPlugins,
    #[error("{status}: {body}")]
    Refused { status: StatusCode, body: String },
    #[error("cannot call plugin {plugin}: {cause}")]
    Exchange { plugin: String, cause: ExchangeError },
    #[error("plugin {plugin} gave an invalid reply: {cause}")]
    Reply { plugin: String, cause: String },
}

/// A result, and when to call again.
type Reply = (NodeResult, Option<Duration>);

pub(super) struct Plugins {
    client: Client,
    plugins: Vec<Plugin>,
}

struct Plugin {
    name: String,
    url: String,
    token: String,
    /// Set by a 404: the plugin does not execute templates.
    retired: AtomicBool,
}

impl Plugins {
    pub(super) fn new() -> Result<Self, reqwest::Error> {
        // Plugins are often small servers that handle one connection at a time, and read headers by exact name.
        let builder =
            Network::direct_client(Network::of_process().tls()).pool_max_idle_per_host(0).http1_title_case_headers();
        let client = builder.timeout(CALL_TIMEOUT).build()?;
        Ok(Self { client, plugins: Vec::new() })
    }

    pub(super) fn add(&mut self, name: String, address: &str, token: String) {
        let url = format!("{address}/api/v1/template.execute");
        self.plugins.push(Plugin { name, url, token, retired: AtomicBool::new(false) });
    }

    pub(super) async fn call(&self, workflow: &Workflow, template: &Value) -> Result<Reply, PluginError> {
        let metadata = json!({"name": workflow.name, "namespace": workflow.namespace, "uid": workflow.uid});
        let mut template = template.clone();
        // Argo always sends these, so plugins index them without a check.
        if let Some(fields) = template.as_object_mut() {
            for name in ["inputs", "outputs", "metadata"] {
                fields.entry(name).or_insert_with(|| json!({}));
            }
        }
        let request = json!({"workflow": {"metadata": metadata}, "template": template}).to_string();
        for plugin in self.plugins.iter().filter(|plugin| !plugin.retired.load(Ordering::Relaxed)) {
            if let Some(reply) = plugin.offer(&self.client, &request).await? {
                return Ok(reply);
            }
        }
        Err(if self.plugins.is_empty() { PluginError::NoPlugins } else { PluginError::Unclaimed })
    }
}

impl Plugin {
    async fn offer(&self, client: &Client, request: &str) -> Result<Option<Reply>, PluginError> {
        let began = Instant::now();
        let mut backoff = BACKOFF;
        let mut broken = 0;
        loop {
            let may_be_starting = began.elapsed() < START_TIMEOUT;
            match self.post(client, request).await {
                Ok((StatusCode::OK, body)) => {
                    return decode(&body).map_err(|cause| PluginError::Reply { plugin: self.name.clone(), cause });
                }
                Ok((StatusCode::NOT_FOUND, _)) => {
                    tracing::info!(plugin = self.name, "the plugin executes no templates");
                    self.retired.store(true, Ordering::Relaxed);
                    return Ok(None);
                }
                Ok((StatusCode::SERVICE_UNAVAILABLE, _)) if may_be_starting => {}
                Ok((status, body)) => {
                    let body = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTE)]).into_owned();
                    return Err(PluginError::Refused { status, body });
                }
                Err(ExchangeError::Transport(error)) if error.is_connect() && may_be_starting => {}
                Err(ExchangeError::Transport(error)) if !error.is_connect() && broken + 1 < MAX_BROKEN_CALLS => {
                    broken += 1
                }
                Err(cause) => return Err(PluginError::Exchange { plugin: self.name.clone(), cause }),
            }
            tracing::info!(plugin = self.name, "waiting for the plugin");
            backoff.wait().await;
        }
    }

    async fn post(&self, client: &Client, request: &str) -> Result<(StatusCode, Vec<u8>), ExchangeError> {
        let request =
            client.post(&self.url).bearer_auth(&self.token).header(CONTENT_TYPE, api::JSON).body(request.to_owned());
        let mut response = request.send().await?;
        Ok((response.status(), read_body(&mut response).await?))
    }
}

/// A reply with no `node` passes the template on.
fn decode(body: &[u8]) -> Result<Option<Reply>, String> {
    let reply: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let node: Option<NodeResult> =
        serde_json::from_value(reply["node"].clone()).map_err(|error| format!("node: {error}"))?;
    let requeue = match &reply["requeue"] {
        Value::Null => None,
        Value::String(text) => Some(argosy_expr::parse_duration(text).map_err(|error| format!("requeue: {error}"))?),
        other => return Err(format!("requeue: expected a duration such as \"30s\", found {other}")),
    };
    Ok(node.map(|node| (node, requeue.filter(|pause| pause.is_positive()).map(|pause| pause.unsigned_abs()))))
}
