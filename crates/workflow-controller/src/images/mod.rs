//! Finds what an image runs when its container gives no `command`.

mod credentials;
mod reference;
mod registry;

use std::time::Duration;

use argosy_core::config::ImageCommand;
use argosy_runtime::{Call, Memo, Resource};
use serde_json::Value;

use self::reference::Reference;
use self::registry::Registries;
use crate::requests;
use crate::shared::Shared;

/// How long a tag that has moved can go unnoticed.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Images {
    /// By everything that decides the credentials, so that no tenant learns of another's private image.
    commands: Memo<Vec<String>, ImageCommand, ImageError>,
    registries: Registries,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ImageError {
    #[error("it is not a valid image name")]
    InvalidName,
    #[error("the registry cannot be reached: {0}")]
    Unreachable(String),
    #[error("the registry refused access{0}")]
    Denied(String),
    #[error("the registry does not have it")]
    NotFound,
    #[error("the registry's reply cannot be used: {0}")]
    Unusable(String),
}

impl ImageError {
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

pub(crate) async fn command(
    shared: &Shared,
    namespace: &str,
    image: &str,
    service_account: &str,
    pull_secrets: &[String],
) -> Result<ImageCommand, ImageError> {
    let reference = Reference::parse(image).ok_or(ImageError::InvalidName)?;
    let look_up = async {
        let (secrets, unread) = read_secrets(shared, namespace, service_account, pull_secrets).await;
        let logins = secrets.iter().flat_map(|secret| credentials::logins(secret, &reference));
        for login in logins.map(Some).chain([None]).collect::<Vec<_>>() {
            match shared.images.registries.command(&reference, login).await {
                Err(ImageError::Denied(_)) => {}
                outcome => return outcome,
            }
        }
        Err(ImageError::Denied(unread.map(|problem| format!(" ({problem})")).unwrap_or_default()))
    };
    let key = [namespace, image, service_account].into_iter().map(String::from).chain(pull_secrets.to_vec()).collect();
    shared.images.commands.get(key, MAX_AGE, look_up).await
}

/// The pull secrets of the pod and its service account, and why one could not be read. A public image needs none.
async fn read_secrets(
    shared: &Shared,
    namespace: &str,
    service_account: &str,
    pull_secrets: &[String],
) -> (Vec<Value>, Option<String>) {
    let mut problem = None;
    let account = requests::service_account(shared, namespace, service_account).await;
    let account = account.map_err(|error| problem = Some(error.to_string())).ok().flatten().unwrap_or_default();
    let inherited = account["imagePullSecrets"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
    let names: Vec<&str> = pull_secrets.iter().map(String::as_str).chain(inherited).collect();
    let mut secrets = Vec::new();
    for name in names {
        match shared.client.read(&Call::get(Resource::SECRETS, namespace, name)).await {
            Ok(Some(secret)) => secrets.push(secret),
            Ok(None) => problem = Some(format!("the pull secret {name} does not exist")),
            Err(error) => problem = Some(error.to_string()),
        }
    }
    (secrets, problem)
}
