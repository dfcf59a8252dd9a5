//! Makes sure that the engine has an image, and pulls it with the user's own login if not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use bollard::auth::DockerCredentials;
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::{Engine, is_missing, reason};
use crate::Notice;
use crate::backend::News;

/// The name under which `docker login` keeps Docker Hub's credentials.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Clone)]
pub(crate) struct Image {
    pub id: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub working_dir: String,
}

/// Each image is looked at once in a run, however many steps want it.
#[derive(Default)]
pub(super) struct Images(Mutex<HashMap<String, Arc<OnceCell<Image>>>>);

impl Engine {
    /// Unlike a kubelet, it pulls `latest` again only if the policy says so, since the user may just have built it.
    pub(crate) async fn image(&self, name: &str, policy: &str) -> Result<Image> {
        let cell = self.images.0.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default().clone();
        let find = async || {
            match self.inspect(name).await? {
                Some(image) if policy != "Always" => return Ok(image),
                None if policy == "Never" => bail!("the engine has no image {name}, and imagePullPolicy is Never"),
                _ => {}
            }
            let pulled = self.pull(name).await;
            let _ = self.news.send(News::Notice(Notice::Pulled { image: name.to_owned() })).await;
            pulled.map_err(|error| anyhow!("cannot pull the image {name}: {}", reason(&error)))?;
            self.inspect(name).await?.ok_or_else(|| anyhow!("the engine has no image {name} after pulling it"))
        };
        cell.get_or_try_init(find).await.cloned()
    }

    async fn inspect(&self, name: &str) -> Result<Option<Image>> {
        let found = match self.client.inspect_image(name, None::<InspectImageOptions>).await {
            Err(error) if is_missing(&error) => return Ok(None),
            found => found.map_err(|error| anyhow!("cannot look at the image {name}: {}", reason(&error)))?,
        };
        let config = found.config.unwrap_or_default();
        Ok(Some(Image {
            id: found.id.unwrap_or_default(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            cmd: config.cmd.unwrap_or_default(),
            working_dir: config.working_dir.unwrap_or_default(),
        }))
    }

    async fn pull(&self, name: &str) -> Result<(), bollard::errors::Error> {
        // Without a tag, an engine pulls every tag of the repository.
        let has_version = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let tag = (!has_version).then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(name.to_owned()), tag, ..CreateImageOptions::default() };
        let registry = registry_of(name).to_owned();
        let login = tokio::task::spawn_blocking(move || login_for(registry)).await.ok().flatten();
        let mut updates = self.client.create_image(Some(options), None, login);
        // By layer, how many bytes have come, and of how many.
        let mut layers = HashMap::<String, (u64, u64)>::new();
        loop {
            let done = layers.values().map(|(done, _)| done).sum();
            let total = layers.values().map(|(_, total)| total).sum();
            let _ = self.news.send(News::Notice(Notice::Pulling { image: name.to_owned(), done, total })).await;
            let Some(update) = updates.try_next().await? else { return Ok(()) };
            let layer = layers.entry(update.id.unwrap_or_default()).or_default();
            match (update.status.as_deref(), update.progress_detail) {
                (Some("Downloading"), Some(detail)) => {
                    let bytes = |count: Option<i64>| count.unwrap_or(0).max(0).unsigned_abs();
                    *layer = (bytes(detail.current), bytes(detail.total));
                }
                (Some("Download complete"), _) => layer.0 = layer.1,
                _ => {}
            }
        }
    }
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") => host,
        _ => DOCKER_HUB,
    }
}

/// An engine's API knows nothing of `docker login`, so each pull brings its credentials.
fn login_for(registry: String) -> Option<DockerCredentials> {
    let for_podman = if registry == DOCKER_HUB { "docker.io" } else { &registry };
    let found = docker_credential::get_credential(&registry);
    let found = found.or_else(|_| docker_credential::get_podman_credential(for_podman)).ok()?;
    let login = DockerCredentials { serveraddress: Some(registry), ..DockerCredentials::default() };
    Some(match found {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..login },
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..login }
        }
    })
}
