//! Fetches artifacts, such as the logs that `archiveLogs` has saved, with the Secrets that the step's pod had for the store.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use argosy_core::location::{Driver, Location};
use argosy_core::{Artifact, NodeStatus};
use argosy_runner::{Objects, Store};
use argosy_runtime::{ApiRequest, Resource};
use serde_json::Value;

use crate::cluster::{Cluster, is_local_to_cluster};
use crate::why::Subject;

pub(crate) struct Archive<'a> {
    cluster: &'a Cluster,
    /// Takes the place of an S3 store's endpoint.
    address: Option<&'a str>,
    secrets: Objects,
    secret_names: HashSet<String>,
}

impl<'a> Archive<'a> {
    pub(crate) fn new(cluster: &'a Cluster, address: Option<&'a str>) -> Self {
        Self { cluster, address, secrets: Objects::default(), secret_names: HashSet::new() }
    }

    /// `None` if the node lists no log of this container.
    pub(super) async fn fetch(
        &mut self,
        subject: &Subject,
        node: &NodeStatus,
        container: &str,
    ) -> Result<Option<File>> {
        let name = format!("{container}-logs");
        let mut artifacts = node.outputs.iter().flat_map(|outputs| outputs.artifacts.iter());
        let Some(artifact) = artifacts.find(|artifact| artifact.name == *name) else { return Ok(None) };
        // The open file outlives its folder.
        let folder = tempfile::tempdir()?;
        Ok(Some(File::open(self.load(subject, node, artifact, folder.path()).await?)?))
    }

    /// Puts one of the node's artifacts in `folder`, and says where.
    pub(crate) async fn load(
        &mut self,
        subject: &Subject,
        node: &NodeStatus,
        artifact: &Artifact,
        folder: &Path,
    ) -> Result<PathBuf> {
        let mut location = subject.locate(node, artifact)?;
        self.redirect(&mut location)?;
        for (name, _) in location.secrets() {
            self.read_secret(&subject.metadata.namespace, name).await?;
        }
        load_from(&Store::open(&self.secrets, [location.clone()], None, None, folder)?, location, artifact, folder)
            .await
    }

    fn redirect(&self, location: &mut Location) -> Result<()> {
        if let Some(address) = self.address.filter(|_| location.driver == Driver::S3) {
            location.settings.insert("endpoint".into(), address.into());
            return Ok(());
        }
        let addresses = ["endpoint", "url"].map(|field| location.text(field).parse::<http::Uri>());
        let Some(host) = addresses.iter().flatten().filter_map(http::Uri::host).find(|host| is_local_to_cluster(host))
        else {
            return Ok(());
        };
        let advice = if location.driver == Driver::S3 { ". Forward its port, and give --store HOST:PORT" } else { "" };
        bail!("{host} means something only in the cluster{advice}")
    }

    async fn read_secret(&mut self, namespace: &str, name: String) -> Result<()> {
        if !self.secret_names.contains(&name) {
            let found = self.cluster.get::<Value>(&ApiRequest::get(Resource::SECRETS, namespace, &name)).await?;
            self.secrets.add(&found.with_context(|| format!("the Secret {namespace}/{name} does not exist"))?)?;
            self.secret_names.insert(name);
        }
        Ok(())
    }
}

/// Unpacks the artifact at this location into `folder`, and says where.
pub(crate) async fn load_from(
    store: &Store,
    location: Location,
    artifact: &Artifact,
    folder: &Path,
) -> Result<PathBuf> {
    let (mut artifact, path) = (Artifact { optional: None, mode: None, ..artifact.clone() }, folder.join("artifact"));
    location.put_in(&mut artifact.unknown);
    store.load(&artifact, &path).await.map(|()| path)
}
