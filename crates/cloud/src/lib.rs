//! The process's identity in each cloud, for storage, registries and databases alike.
//!
//! `reqsign` speaks to the credential services. This crate puts its sources in the order of each cloud's own SDK,
//! retries as each cloud asks, and keeps credentials until they near their end. Unlike in `reqsign`'s own chains, a
//! source that is set up and fails is an error: going on to the next would act as the node in place of the pod.

mod alibaba;
mod attempt;
mod aws;
mod azure;
mod crypto;
mod google;
mod registry;
mod signing;

use std::sync::Arc;
use std::time::Duration;

use argosy_net::{Backoff, Memo, Network};
use reqsign_core::time::Timestamp;

use crate::attempt::Attempt;

pub use aws::{AwsIdentity, AwsOrder};
pub use google::GoogleGrant;
pub use registry::RegistryLogin;
pub use signing::{AwsRequest, rds_token, sign_with_azure_key};

/// How long to retry. GKE's metadata server refuses a pod for its first seconds.
const RETRY_PERIOD: Duration = Duration::from_secs(30);
/// Azure's metadata service answers 410 while it is updated, which may take this long.
const RETRY_PERIOD_DURING_UPDATE: Duration = Duration::from_secs(70);
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(250), Duration::from_secs(4)).with_jitter(0.25);
/// A credential is renewed when it has this long left, or half its time if that is less.
const MARGIN: Duration = Duration::from_secs(300);
/// How long one that has no end is kept, since its file may be replaced.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// The outcome of one try, which is `None` if no source is set up.
type Fetched = reqsign_core::Result<Option<Credential>>;

/// Its clones share the credentials.
#[derive(Clone)]
pub struct Cloud {
    network: Network,
    delay: Duration,
    /// Keyed by the cloud and by every setting that selects the credential.
    credentials: Arc<Memo<Vec<String>, Credential, Error>>,
}

/// Keys, or a token alone. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Credential {
    pub id: String,
    pub secret: String,
    pub token: String,
    expires: Option<Timestamp>,
}

/// No message holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The node's metadata service does not answer: this is not that cloud, or pods are kept from the service.
    Absent,
    /// A service kept failing with transient errors until the retries ran out.
    Transient,
    Refused,
}

impl Cloud {
    /// `delay` scales the retries: with one second, a transient error is retried for 30 seconds.
    pub fn new(network: Network, delay: Duration) -> Self {
        Self { network, delay, credentials: Arc::default() }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.network.variables.get(name)
    }

    /// The credential that is kept under this name, or else a new one.
    async fn credential<F>(&self, name: &[&str], fetch: impl Fn(Attempt) -> F) -> Result<Credential, Error>
    where
        F: Future<Output = Fetched>,
    {
        let name = name.iter().map(|part| (*part).to_owned()).collect();
        self.credentials.get_expiring(name, Credential::lifetime, self.retry(fetch)).await
    }

    async fn retry<F: Future<Output = Fetched>>(&self, fetch: impl Fn(Attempt) -> F) -> Result<Credential, Error> {
        let mut backoff = BACKOFF;
        let mut waited = Duration::ZERO;
        let mut period = RETRY_PERIOD;
        loop {
            let attempt = Attempt::new(self.network.clone());
            let error = match Box::pin(fetch(attempt.clone())).await {
                Ok(Some(credential)) => return Ok(credential),
                outcome => attempt.failure(outcome.err()),
            };
            // Time that was spent on timeouts counts towards the period too.
            waited += attempt.silence();
            if attempt.met_update() {
                period = RETRY_PERIOD_DURING_UPDATE;
            }
            if error.kind == ErrorKind::Refused || waited >= period {
                return Err(error);
            }
            tracing::warn!(%error, "retrying to get credentials");
            waited += backoff.base_delay();
            tokio::time::sleep(self.delay.mul_f64(backoff.next_delay().as_secs_f64())).await;
        }
    }
}

impl Credential {
    pub fn keys(id: String, secret: String, token: String) -> Self {
        Self { id, secret, token, expires: None }
    }

    fn bearer(token: &str, expires: Option<Timestamp>) -> Self {
        Self { token: token.to_owned(), expires, ..Self::default() }
    }

    fn lifetime(&self) -> Duration {
        let Some(expires) = self.expires else { return MAX_AGE };
        let left = expires.as_system_time().duration_since(std::time::SystemTime::now()).unwrap_or_default();
        left - MARGIN.min(left / 2)
    }
}

impl Error {
    fn refused(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Refused, message: message.to_string() }
    }
}
