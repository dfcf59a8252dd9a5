//! What the drivers take from their surroundings: secrets, variables, sockets and the retry policy.

use std::path::{Component, Path, PathBuf};

use argosy_cloud::Cloud;
use argosy_core::location::Location;
use argosy_net::{Backoff, Network};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::tree::MainFiles;

/// It has no `Debug`, since the variables may hold credentials.
#[derive(Clone)]
pub struct Environment {
    /// Holds a folder for each Secret, with a file for each key.
    pub secrets: PathBuf,
    /// Holds a folder for each plugin, with its `socket`.
    pub plugins: PathBuf,
    /// The folder that a local run keeps artifacts in. A pod has none.
    pub folder_store: Option<PathBuf>,
    /// Where an SSH key may be kept while git runs.
    pub scratch: PathBuf,
    /// Where the links in an unarchived folder may lead.
    pub main_files: MainFiles,
    /// The variables, and the trust, proxies and credentials that follow from them.
    pub cloud: Cloud,
    /// How often to try after transient errors, counting the first try.
    pub attempts: u32,
    pub backoff: Backoff,
}

/// One key of a Secret.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SecretRef {
    name: String,
    key: String,
}

impl Environment {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.network().variables.get(name)
    }

    pub(crate) fn network(&self) -> &Network {
        self.cloud.network()
    }

    /// A secret exactly as it is stored. A reference without a name counts as none.
    pub(crate) fn secret(&self, reference: &Option<SecretRef>) -> Result<Option<String>> {
        let Some(SecretRef { name, key }) = reference.as_ref().filter(|reference| !reference.name.is_empty()) else {
            return Ok(None);
        };
        let unreadable = |cause: &str| Error::Failed(format!("cannot read key {key:?} of secret {name:?}: {cause}"));
        if !is_file_name(name) || !is_file_name(key) {
            return Err(unreadable("not a valid name"));
        }
        let text = std::fs::read_to_string(self.secrets.join(name).join(key));
        text.map(Some).map_err(|cause| unreadable(&cause.to_string()))
    }

    /// A key or token, without the line break that is so often stored with it. It is fit for a header.
    pub(crate) fn token(&self, reference: &Option<SecretRef>) -> Result<Option<String>> {
        let (Some(secret), Some(SecretRef { name, key })) = (self.secret(reference)?, reference) else {
            return Ok(None);
        };
        if secret.trim().contains(char::is_control) {
            return Err(Error::Failed(format!("key {key:?} of secret {name:?} holds a control character")));
        }
        Ok(Some(secret.trim().to_owned()))
    }

    /// Repeats the attempt while it fails with a transient error.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, mut attempt: impl FnMut() -> F) -> Result<T> {
        let mut backoff = self.backoff;
        for _ in 1..self.attempts {
            match attempt().await {
                Err(Error::Transient(cause)) => tracing::warn!(%cause, "retrying after a storage error"),
                outcome => return outcome,
            }
            backoff.wait().await;
        }
        attempt().await
    }
}

/// Whether the text names an entry of a folder, and nothing further away.
pub(crate) fn is_file_name(text: &str) -> bool {
    !text.contains('/') && matches!(Path::new(text).components().next(), Some(Component::Normal(_)))
}

/// A location's settings as its driver's type. As in Argo, `null` means that a field is missing.
pub(crate) fn settings<T: DeserializeOwned>(location: &Location) -> Result<T> {
    let mut fields = location.settings.clone();
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(serde_json::Value::Object(fields))
        .map_err(|error| Error::Failed(format!("{}.{} has the wrong type", location.driver.field(), error.path())))
}
