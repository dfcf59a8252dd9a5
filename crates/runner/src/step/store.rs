//! The storage drivers, as this machine uses them. Their futures must stay on one thread, so each transfer gets a thread of its own.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use argosy_artifacts::{ArtifactError, Environment, MainFiles, Storage};
use argosy_cloud::Cloud;
use argosy_core::location::Location;
use argosy_core::{Artifact, Object};
use argosy_net::{Backoff, Network};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::volumes::{within, write};
use crate::objects::{Objects, SECRET};

/// Fewer than in a pod, since a person is waiting.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Store(Arc<Storage>);

impl Store {
    /// The drivers read Secrets from files, so this writes the keys that the locations name into `folder`.
    /// `local_store` holds the artifacts that are in no other store.
    pub fn open(
        objects: &Objects,
        locations: impl IntoIterator<Item = Location>,
        archive_location: Option<&Object>,
        local_store: Option<&Path>,
        folder: &Path,
    ) -> Result<Self> {
        let secrets = folder.join("secrets");
        fs::create_dir_all(folder)?;
        for location in locations {
            for (name, key) in location.secrets() {
                let value = objects.entry(SECRET, &name, &key, false)?;
                write(&within(&within(&secrets, &name)?, &key)?, value.unwrap_or_default(), 0o600)?;
            }
        }
        let environment = Environment {
            secrets,
            plugins: folder.join("plugins"),
            folder_store: local_store.map(Path::to_owned),
            scratch: folder.to_owned(),
            main_files: MainFiles(folder.join("outputs")),
            cloud: Cloud::new(Network::of_process(), RETRY_DELAY),
            attempts: ATTEMPTS,
            backoff: Backoff::doubling(RETRY_DELAY, Duration::MAX),
        };
        Ok(Self(Arc::new(Storage::new(environment, archive_location))))
    }

    /// An optional artifact that is missing leaves nothing at `target`.
    pub async fn load(&self, artifact: &Artifact, target: &Path) -> Result<()> {
        let (artifact, target) = (artifact.clone(), target.to_owned());
        self.transfer(async move |storage| match storage.download(&artifact, &target).await? {
            Some(download) => download.extract().await,
            None => Ok(()),
        })
        .await
    }

    pub(super) async fn save(&self, artifact: &Artifact, source: &Path, file_name: String) -> Result<Artifact> {
        let (artifact, source) = (artifact.clone(), source.to_owned());
        self.transfer(async move |storage| storage.save(&artifact, &source, &file_name).await).await
    }

    pub(super) async fn list(&self, artifact: Artifact) -> Result<Vec<String>> {
        self.transfer(async move |storage| storage.list(&artifact).await).await
    }

    /// Dropping the future ends the transfer.
    fn transfer<T, W>(&self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(&Storage) -> Result<T, ArtifactError> + Send + 'static,
    {
        let (storage, dropped) = (self.0.clone(), CancellationToken::new());
        let guard = dropped.clone().drop_guard();
        let thread = tokio::task::spawn_blocking(move || {
            Handle::current().block_on(dropped.run_until_cancelled(work(&storage)))
        });
        async move {
            let _guard = guard;
            Ok(thread.await?.context("the transfer was stopped")??)
        }
    }
}
