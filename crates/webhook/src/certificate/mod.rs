//! Keeps one certificate for all replicas in a Secret, serves with it, and tells the API server to trust it.

mod secret;

use std::time::Duration;

use argosy_runtime::server::Identity;
use argosy_runtime::{ApiError, ApiRequest, Backoff, Environment, Resource, Watch};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::secret::Contents;

const PREFIX: &str = "/apis/admissionregistration.k8s.io/v1";
const VALIDATING: Resource = Resource { prefix: PREFIX, plural: "validatingwebhookconfigurations" };
const MUTATING: Resource = Resource { prefix: PREFIX, plural: "mutatingwebhookconfigurations" };
/// Time alone makes a renewal due, and ends a handover.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum CertificateError {
    #[error("cannot read the Secret: {0}")]
    Read(ApiError),
    #[error("the Secret does not exist")]
    Absent,
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot store a certificate in the Secret: {0}")]
    Store(ApiError),
    #[error("cannot serve with the Secret's tls.crt and tls.key: {0}")]
    Unusable(String),
    #[error("cannot set the caBundle in {}: {}", .0.plural, .1)]
    Publish(Resource, ApiError),
}

struct Keeper<'a> {
    environment: &'a Environment,
    name: &'a str,
    identity: &'a Identity,
    served_chain: String,
}

/// Keeps `identity` set to the certificate to serve with. Never returns.
pub(crate) async fn keep(environment: &Environment, name: &str, identity: &Identity) {
    let mut keeper = Keeper { environment, name, identity, served_chain: String::new() };
    keeper.wait_for_secret().await;
    let changed = Notify::new();
    let follow = |resource, namespace| {
        let watch = Watch::new(resource, namespace).fields(format!("metadata.name={name}")).metadata_only();
        watch.run(environment.client.clone(), |_| changed.notify_one())
    };
    let settle = async {
        let mut backoff = Backoff::default();
        loop {
            let pause = match keeper.settle().await {
                Ok(()) => {
                    backoff.reset();
                    PERIOD
                }
                Err(error) => {
                    if backoff.is_fresh() {
                        tracing::error!(name, %error, "the webhook's certificate is not in order; trying again");
                    }
                    backoff.next_delay()
                }
            };
            let _ = timeout(pause, changed.notified()).await;
            // Pause, so that a fight with another writer of caBundle is no tight loop.
            sleep(Duration::from_millis(200)).await;
        }
    };
    let secret = follow(Resource::SECRETS, &environment.namespace);
    tokio::join!(secret, follow(VALIDATING, ""), follow(MUTATING, ""), settle);
}

impl Keeper<'_> {
    /// An installation on Argo's stock role never has one, so a missing Secret must not stop the other controllers in
    /// the process.
    async fn wait_for_secret(&self) {
        let mut backoff = Backoff::doubling(Duration::from_secs(1), PERIOD);
        while let Err(error) = self.read().await {
            if backoff.is_fresh() {
                tracing::warn!(name = self.name, reason = %error, "the webhook is off until its Secret can be read");
            }
            backoff.wait().await;
        }
    }

    async fn settle(&mut self) -> Result<(), CertificateError> {
        let Environment { client, namespace, .. } = self.environment;
        let contents = loop {
            let (version, contents) = self.read().await?;
            let host = format!("{}.{namespace}.svc", self.name);
            let Some(renewed) = contents.renewed(&host, Timestamp::now())? else { break contents };
            // What we have serves until the new one is stored, however long that takes.
            let _ = self.serve(&contents);
            let patch = json!({"metadata": {"resourceVersion": version}, "stringData": renewed.0});
            let request = ApiRequest::merge_patch(Resource::SECRETS, namespace, self.name, &patch).metadata_only();
            match client.send_with_retry(&request).await {
                Ok(_) => tracing::info!(host, "made a certificate for the webhook"),
                // Another replica was first, and its certificate is ours too.
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(CertificateError::Store(error)),
            }
        };
        self.serve(&contents)?;
        let Some(authority) = contents.authority() else { return Ok(()) };
        for resource in [VALIDATING, MUTATING] {
            self.publish(resource, authority).await.map_err(|error| CertificateError::Publish(resource, error))?;
        }
        Ok(())
    }

    /// With the Secret's version.
    async fn read(&self) -> Result<(Value, Contents), CertificateError> {
        let request = ApiRequest::get(Resource::SECRETS, &self.environment.namespace, self.name);
        let secret: Option<Value> = self.environment.client.read(&request).await.map_err(CertificateError::Read)?;
        let secret = secret.ok_or(CertificateError::Absent)?;
        let entries = secret["data"].as_object().into_iter().flatten().filter_map(|(name, encoded)| {
            let bytes = BASE64_STANDARD.decode(encoded.as_str()?).ok()?;
            Some((name.clone(), String::from_utf8_lossy(&bytes).into_owned()))
        });
        Ok((secret["metadata"]["resourceVersion"].clone(), Contents(entries.collect())))
    }

    fn serve(&mut self, contents: &Contents) -> Result<(), CertificateError> {
        let missing = || CertificateError::Unusable("one is missing".to_owned());
        let (chain, key) = contents.served(Timestamp::now()).ok_or_else(missing)?;
        if self.served_chain != chain {
            let outcome = self.identity.set(chain.as_bytes(), key.as_bytes());
            outcome.map_err(|error| CertificateError::Unusable(error.to_string()))?;
            self.served_chain = chain.to_owned();
        }
        Ok(())
    }

    /// Sets the `caBundle` of each webhook that calls our Service. A change by anyone else brings us back here.
    async fn publish(&self, resource: Resource, authority: &str) -> Result<(), ApiError> {
        let (Environment { client, namespace, .. }, bundle) = (self.environment, BASE64_STANDARD.encode(authority));
        let Some(stored) = client.read::<Value>(&ApiRequest::get(resource, "", self.name)).await? else {
            return Ok(());
        };
        let outdated = stored["webhooks"].as_array().into_iter().flatten().filter(|webhook| {
            let (config, service) = (&webhook["clientConfig"], &webhook["clientConfig"]["service"]);
            service["name"] == self.name && service["namespace"] == *namespace && config["caBundle"] != bundle
        });
        let webhooks: Vec<_> =
            outdated.map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}})).collect();
        if webhooks.is_empty() {
            return Ok(());
        }
        let patch =
            json!({"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "webhooks": webhooks});
        let request = ApiRequest::strategic_patch(resource, "", self.name, &patch).metadata_only();
        match client.send_with_retry(&request).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}
