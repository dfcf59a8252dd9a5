//! Finds what an image runs when its container gives no `command`.

mod answers;
mod credentials;
mod reference;
mod registry;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::time::Duration;

use argosy_cloud::{Cloud, ErrorKind};
use argosy_core::config::ImageCommand;
use argosy_net::{Memo, Network};
use argosy_runtime::{Resource, lock};
use serde_json::Value;

use self::answers::{Answers, Reader};
use self::credentials::Login;
use self::reference::Reference;
use self::registry::Registries;
use crate::lookups::Lookups;

/// How long a tag that has moved can go unnoticed.
const MAX_AGE: Duration = Duration::from_secs(600);
/// How long a pod waits for the registry when there is an earlier answer to fall back on.
const MAX_REVALIDATION: Duration = Duration::from_secs(10);

pub(crate) struct Images {
    recent: Memo<(String, Reader), ImageCommand, ImageError>,
    answers: Mutex<Answers>,
    registries: Registries,
    cloud: Cloud,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ImageError {
    #[error("it is not a valid image name")]
    InvalidName,
    #[error("the registry cannot be reached: {0}")]
    Unreachable(String),
    /// With what kept logins from being tried.
    #[error("the registry refused access{}", .0.iter().map(|problem| format!(" ({problem})")).collect::<String>())]
    Denied(Vec<String>),
    #[error("the registry does not have it")]
    NotFound,
    #[error("the registry's reply cannot be used: {0}")]
    Unusable(String),
}

/// The pull secrets of a pod and its service account, and why some could not be read.
#[derive(Default)]
struct PullSecrets {
    secrets: Vec<Value>,
    problems: Vec<String>,
}

impl ImageError {
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

impl Images {
    pub(crate) fn new(network: Network, retry_delay: Duration) -> Self {
        let (registries, cloud) = (Registries::new(network.clone()), Cloud::new(network, retry_delay));
        Self { recent: Memo::default(), answers: Mutex::default(), registries, cloud }
    }

    pub(crate) async fn command(
        &self,
        lookups: &Lookups,
        namespace: &str,
        image: &str,
        service_account: &str,
        pull_secrets: &[String],
    ) -> Result<ImageCommand, ImageError> {
        let reference = Reference::parse(image).ok_or(ImageError::InvalidName)?;
        let reader = Reader::new(namespace, service_account, pull_secrets);
        let secrets = read_secrets(lookups, namespace, service_account, pull_secrets);
        let look_up = self.look_up(&reference, &reader, secrets);
        self.recent.get((image.to_owned(), reader.clone()), MAX_AGE, look_up).await
    }

    async fn look_up(
        &self,
        image: &Reference,
        reader: &Reader,
        secrets: impl Future<Output = PullSecrets>,
    ) -> Result<ImageCommand, ImageError> {
        let last = lock(&self.answers).given_to(image, reader);
        let ask = async { self.ask(image, reader, secrets.await).await };
        match last {
            None => ask.await,
            Some(last) if image.has_digest() => Ok(last),
            Some(last) => {
                let late = |_| Err(ImageError::Unreachable("it is slow".into()));
                let outcome = tokio::time::timeout(MAX_REVALIDATION, ask).await.unwrap_or_else(late);
                let warn = |error: &ImageError| tracing::warn!(%image, %error, "using an image's last command");
                Ok(outcome.inspect_err(warn).unwrap_or(last))
            }
        }
    }

    /// Tries the pod's logins, the controller's Docker configuration, no login, and the controller's cloud identity.
    async fn ask(&self, image: &Reference, reader: &Reader, pod: PullSecrets) -> Result<ImageCommand, ImageError> {
        let PullSecrets { secrets, mut problems } = pod;
        let of_pod: Vec<_> = secrets.iter().flat_map(|secret| credentials::of_secret(secret, image)).collect();
        for login in of_pod {
            if let Some(command) = self.ask_as(image, Some(login), Some(reader)).await? {
                return Ok(command);
            }
        }
        let configured = credentials::of_docker(&self.cloud.network().variables, image).await;
        let configured = configured.map_err(|problem| problems.push(problem)).unwrap_or_default();
        for login in configured.into_iter().map(Some).chain([None]) {
            if let Some(command) = self.ask_as(image, login, None).await? {
                return Ok(command);
            }
        }
        let of_cloud = match self.cloud.registry_login(&image.registry).await {
            Ok(Some(login)) => self.ask_as(image, Some(Login::Password(login.user, login.password)), None).await?,
            Ok(None) => None,
            Err(error) if error.kind == ErrorKind::Transient => {
                return Err(ImageError::Unreachable(format!("the controller cannot log in yet: {error}")));
            }
            Err(error) => {
                problems.push(format!("the controller cannot log in: {error}"));
                None
            }
        };
        of_cloud.ok_or(ImageError::Denied(problems))
    }

    /// Nothing, if the login is refused. Without a `reader`, the answer is anybody's.
    async fn ask_as(
        &self,
        image: &Reference,
        login: Option<Login>,
        reader: Option<&Reader>,
    ) -> Result<Option<ImageCommand>, ImageError> {
        let known = lock(&self.answers).latest(image);
        match self.registries.answer(image, login, known).await {
            Ok(answer) => {
                lock(&self.answers).keep(image, answer.clone(), reader);
                Ok(Some(answer.command))
            }
            Err(ImageError::Denied(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// One that cannot be read is no failure yet, since a public image needs none.
async fn read_secrets(
    lookups: &Lookups,
    namespace: &str,
    service_account: &str,
    pull_secrets: &[String],
) -> PullSecrets {
    let (mut secrets, mut problems) = (Vec::new(), Vec::new());
    let account = lookups.service_account(namespace, service_account).await;
    let account = account.map_err(|error| problems.push(error.to_string())).ok().flatten().unwrap_or_default();
    let inherited = account["imagePullSecrets"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
    let names: Vec<&str> = pull_secrets.iter().map(String::as_str).chain(inherited).collect();
    for name in names {
        match lookups.get(Resource::SECRETS, namespace, name).await {
            Ok(Some(secret)) => secrets.push(secret),
            Ok(None) => problems.push(format!("the pull secret {name} does not exist")),
            Err(error) => problems.push(error.to_string()),
        }
    }
    PullSecrets { secrets, problems }
}
