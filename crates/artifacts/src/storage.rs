//! What is done to a whole artifact, whichever driver stores it.

use std::fs;
use std::path::Path;

use argosy_core::artifact_gc::Owner;
use argosy_core::location::{self, Driver, Location};
use argosy_core::{Artifact, Object};

use crate::archive::Archive;
use crate::bucket::Bucket;
use crate::environment::Environment;
use crate::error::{ArtifactError, Error, Result};
use crate::folder_store::FolderStore;
use crate::hdfs::Hdfs;
use crate::http::Http;
use crate::plugin::Plugin;
use crate::{Download, git};

/// The storage that one template's artifacts can reach.
pub struct Storage {
    environment: Environment,
    archive_location: Option<Location>,
}

impl Storage {
    /// Artifacts that have only a key, or not even that, are in the template's `archiveLocation`.
    pub fn new(environment: Environment, archive_location: Option<&Object>) -> Self {
        Self { environment, archive_location: archive_location.and_then(Location::of) }
    }

    /// Fetches an input that is meant for `target`. Returns `None` for an optional one that is missing.
    pub async fn download(&self, artifact: &Artifact, target: &Path) -> Result<Option<Download>, ArtifactError> {
        let download = async {
            let location = self.locate(artifact)?;
            let download = Download::prepare(artifact, &location, target)?;
            self.fetch(artifact, &location, &download.path()).await.map(|()| download)
        };
        match download.await {
            Err(Error::NotFound(_)) if artifact.optional == Some(true) => Ok(None),
            outcome => outcome.map(Some).map_err(|cause| cause.of_artifact(&artifact.name, "load")),
        }
    }

    /// Uploads a file or folder as it is. An artifact without a key gets `file_name` in the `archiveLocation`.
    ///
    /// Returns the artifact as the workflow's status records it.
    pub async fn save(&self, artifact: &Artifact, source: &Path, file_name: &str) -> Result<Artifact, ArtifactError> {
        let save = async {
            let artifact = self.with_key(artifact, file_name)?;
            let (location, environment) = (self.locate(&artifact)?, &self.environment);
            match location.driver {
                Driver::S3 | Driver::Gcs | Driver::Azure | Driver::Oss => {
                    Bucket::open(&artifact, &location, environment).await?.save(source).await
                }
                Driver::Http | Driver::Artifactory => Http::open(&location, environment).await?.save(source).await,
                Driver::Hdfs => Hdfs::open(&location, environment)?.save(source).await,
                Driver::Plugin => match FolderStore::open(&location, environment)? {
                    Some(store) => store.save(source).await,
                    None => Plugin::open(&artifact, &location, environment)?.save(source).await,
                },
                Driver::Git | Driver::Raw => Err(unsupported(&location, "outputs")),
            }?;
            Ok(artifact)
        };
        save.await.map_err(|cause: Error| cause.of_artifact(&artifact.name, "save"))
    }

    /// The keys of the objects under the artifact's key, or of all in its bucket if it has none.
    pub async fn list(&self, artifact: &Artifact) -> Result<Vec<String>, ArtifactError> {
        let list = async {
            let location = self.whole_bucket(artifact).map_or_else(|| self.locate(artifact), Ok)?;
            match location.driver {
                Driver::S3 | Driver::Gcs | Driver::Azure | Driver::Oss => {
                    Bucket::open(artifact, &location, &self.environment).await?.list().await
                }
                Driver::Plugin => match FolderStore::open(&location, &self.environment)? {
                    Some(store) => store.list().await,
                    None => Plugin::open(artifact, &location, &self.environment)?.list().await,
                },
                _ => Err(unsupported(&location, "listing")),
            }
        };
        list.await.map_err(|cause| cause.of_artifact(&artifact.name, "list"))
    }

    /// Deletes what this workflow saved as the artifact. That nothing of it is left counts as a success.
    pub async fn delete(&self, artifact: &Artifact, owner: &Owner) -> Result<(), ArtifactError> {
        let delete = async {
            let location = self.locate(artifact)?;
            let outcome = match location.driver {
                Driver::S3 | Driver::Gcs | Driver::Azure | Driver::Oss => {
                    let is_unarchived = matches!(Archive::declared(artifact), Ok(Some(Archive::None)));
                    Bucket::open(artifact, &location, &self.environment).await?.delete(owner, is_unarchived).await
                }
                Driver::Plugin => Plugin::open(artifact, &location, &self.environment)?.delete().await,
                _ => Err(unsupported(&location, "deletion")),
            };
            if matches!(outcome, Err(Error::NotFound(_))) { Ok(()) } else { outcome }
        };
        delete.await.map_err(|cause| cause.of_artifact(&artifact.name, "delete"))
    }

    /// The name of the plugin that an input is loaded by.
    pub fn plugin_of(&self, artifact: &Artifact) -> Option<String> {
        self.locate(artifact).ok()?.plugin().map(str::to_owned)
    }

    fn locate(&self, artifact: &Artifact) -> Result<Location> {
        let own = Location::of(&artifact.unknown).filter(|own| own.is_complete() || own.key().is_some());
        let own = own.ok_or_else(|| Error::NotFound(format!("required artifact '{}' not supplied", artifact.name)))?;
        own.completed(self.archive_location.as_ref()).ok_or_else(not_configured)
    }

    /// A location without a key. What it does not say of its server and its bucket, the `archiveLocation` says.
    fn whole_bucket(&self, artifact: &Artifact) -> Option<Location> {
        let own = Location::of(&artifact.unknown).filter(|own| own.key().is_none())?;
        let mut with_key = own.clone();
        with_key.set_key("any");
        let repository = self.archive_location.as_ref().filter(|it| it.driver == own.driver);
        let mut location = match repository {
            Some(repository) if !with_key.is_complete() || own.driver == Driver::Gcs && own.settings.len() == 1 => {
                let mut location = repository.clone();
                let names = own.settings.into_iter().filter(|(field, name)| {
                    matches!(field.as_str(), "bucket" | "container")
                        && name.as_str().is_some_and(|name| !name.is_empty())
                });
                location.settings.extend(names);
                location
            }
            _ => with_key.is_complete().then_some(own)?,
        };
        location.set_key("");
        Some(location)
    }

    fn with_key(&self, artifact: &Artifact, file_name: &str) -> Result<Artifact> {
        let mut artifact = artifact.clone();
        if !Location::of(&artifact.unknown).is_some_and(|own| own.key().is_some() || own.is_complete()) {
            let folder = self.archive_location.as_ref().ok_or_else(not_configured)?;
            let key = location::join(folder.key().unwrap_or_default(), file_name);
            let mut location = Location::key_only(folder.driver, &key);
            if folder.driver == Driver::Http {
                // Any URL counts as a whole location, so a path alone would never be completed.
                location = folder.clone();
                location.set_key(&key);
            }
            location.put_in(&mut artifact.unknown);
        }
        Ok(artifact)
    }

    async fn fetch(&self, artifact: &Artifact, location: &Location, target: &Path) -> Result<()> {
        let environment = &self.environment;
        match location.driver {
            Driver::S3 | Driver::Gcs | Driver::Azure | Driver::Oss => {
                Bucket::open(artifact, location, environment).await?.load(target).await
            }
            Driver::Http | Driver::Artifactory => Http::open(location, environment).await?.load(target).await,
            Driver::Git => git::load(location, environment, target).await,
            Driver::Hdfs => Hdfs::open(location, environment)?.load(target).await,
            Driver::Plugin => match FolderStore::open(location, environment)? {
                Some(store) => store.load(target).await,
                None => Plugin::open(artifact, location, environment)?.load(target).await,
            },
            Driver::Raw => fs::write(target, location.text("data")).map_err(Error::file("write", target)),
        }
    }
}

fn not_configured() -> Error {
    Error::Failed("artifact storage is not configured: there is no artifact repository or archiveLocation".into())
}

fn unsupported(location: &Location, what: &str) -> Error {
    Error::Failed(format!("{} artifacts do not support {what}", location.driver.field()))
}
