//! The connection that commands share: kubectl's flags, and reads that fail soon where a controller's would persist.

pub(crate) mod database;
pub(crate) mod install;
mod kubeconfig;
pub(crate) mod pod;
pub(crate) mod selector;
mod serving;
pub(crate) mod store;
mod templates;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use argosy_runtime::{ApiError, ApiRequest, Client, Object, Resource, TextStream, decode, parse_duration};
use serde::de::DeserializeOwned;
use serde_json::Value;

const VERSION: Resource = Resource { prefix: "", plural: "version" };

#[derive(Default, clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Flags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// How long to wait for each reply; 0 waits as long as the API server does
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    request_timeout: Duration,
}

/// A cluster that has answered. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Cluster {
    client: Client,
    request_timeout: Duration,
    given_namespace: Option<String>,
    default_namespace: String,
    /// The API server's host and port.
    pub(crate) address: String,
    /// Such as `v1.34.1`. It is empty if the server does not tell.
    pub(crate) version: String,
}

impl Flags {
    /// Connects, and does the work.
    pub(crate) fn run<T>(&self, work: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { work(&self.connect().await?).await });
        // Dropping it would wait for a look-up of a host that is still hanging.
        runtime.shutdown_background();
        outcome
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<Cluster> {
        let config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        let url = &config.cluster_url;
        let address =
            url.host().unwrap_or_default().to_owned() + &url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let mut cluster = Cluster {
            request_timeout: if self.request_timeout.is_zero() { Duration::MAX } else { self.request_timeout },
            given_namespace: self.namespace.clone().filter(|name| !name.is_empty()),
            default_namespace: config.default_namespace.clone(),
            client: Client::new(config, None).with_context(|| format!("cannot log in to the cluster at {address}"))?,
            address,
            version: String::new(),
        };
        cluster.version = cluster.ask_version().await?;
        Ok(cluster)
    }
}

impl Cluster {
    /// The one given with `-n`, or the context's.
    pub(crate) fn namespace(&self) -> &str {
        self.given_namespace.as_ref().unwrap_or(&self.default_namespace)
    }

    pub(crate) fn has_given_namespace(&self) -> bool {
        self.given_namespace.is_some()
    }

    /// The same cluster, as if this had been given with `-n`. An empty one stands for none.
    pub(crate) fn in_namespace(self, namespace: &str) -> Self {
        Self { given_namespace: Some(namespace.to_owned()).filter(|name| !name.is_empty()), ..self }
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }

    /// Fails with the reason if the cluster does not answer.
    pub(crate) async fn ask_version(&self) -> anyhow::Result<String> {
        let address = &self.address;
        match self.get::<Value>(&ApiRequest::list(VERSION, "")).await {
            Ok(Some(version)) => Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned()),
            Err(error) if error.is_forbidden() => Ok(String::new()),
            Err(ApiError::Unreachable(cause)) => bail!("no cluster answers at {address}: {cause}"),
            Err(error) if error.code() == Some(401) => {
                bail!(
                    "the cluster at {address} does not accept your credentials. Log in again, or use another --context"
                )
            }
            Ok(None) | Err(ApiError::Invalid(_)) => bail!("what answers at {address} is no Kubernetes API server"),
            Err(error) => bail!("the cluster at {address} is not serving: {error}"),
        }
    }

    /// The reply to any call. `None` means that there is no such object.
    pub(crate) async fn bytes(&self, request: &ApiRequest) -> Result<Option<Vec<u8>>, ApiError> {
        match tokio::time::timeout(self.request_timeout, self.client.send(request)).await {
            Ok(Ok(reply)) => Ok(Some(reply.into())),
            Ok(Err(error)) if error.is_not_found() => Ok(None),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(self.timed_out()),
        }
    }

    /// A reply of any length, such as a log. Only its beginning must come in time.
    pub(crate) async fn text(&self, request: &ApiRequest) -> Result<TextStream, ApiError> {
        let opened = tokio::time::timeout(self.request_timeout, TextStream::open(&self.client, request)).await;
        opened.unwrap_or_else(|_| Err(self.timed_out()))
    }

    fn timed_out(&self) -> ApiError {
        ApiError::Unreachable(format!("waited {:?}; see --request-timeout", self.request_timeout))
    }

    /// Like [`Self::bytes`], and decodes the reply.
    pub(crate) async fn get<T: DeserializeOwned>(&self, request: &ApiRequest) -> Result<Option<T>, ApiError> {
        self.bytes(request).await?.map(|json| decode(&json).map_err(ApiError::Invalid)).transpose()
    }

    /// Hands over a list's objects one at a time, page after page.
    pub(crate) async fn each(&self, request: &ApiRequest, take: impl FnMut(Object) + Send) -> Result<(), ApiError> {
        self.client.list(request, take).await.map(drop)
    }

    /// The object whose name is spelt nearly so, if there is one and it may be listed.
    pub(crate) async fn nearest_name(&self, resource: Resource, namespace: &str, name: &str) -> Option<String> {
        let mut others = Vec::new();
        let take = |other: Object| others.push((strsim::jaro_winkler(name, &other.header.name), other.header.name));
        self.each(&ApiRequest::list(resource, namespace).metadata_only(), take).await.ok()?;
        let near = others.into_iter().filter(|(score, _)| *score > 0.85);
        near.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
    }

    /// Those of a list's objects that decode.
    pub(crate) async fn items<T: DeserializeOwned + Send>(&self, request: &ApiRequest) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.each(request, |object| items.extend(serde_json::from_slice(&object.body).ok())).await?;
        Ok(items)
    }
}

/// Outside the cluster such a name is nothing, or another machine, which must not be sent a password. A name of two
/// parts is taken for a Service and its namespace.
pub(crate) fn is_local_to_cluster(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => host.split('.').count() <= 2 || host.split('.').any(|part| part == "svc"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_the_cluster_knows_is_not_dialled() {
        for host in ["postgres", "postgres.argo", "postgres.argo.svc", "db.argo.svc.cluster.local", "127.0.0.1", "::1"]
        {
            assert!(is_local_to_cluster(host), "{host}");
        }
        assert!(!is_local_to_cluster("db.example.com") && !is_local_to_cluster("192.0.2.7"));
    }
}
