//! Fetches the logs that `archiveLogs` has saved, with the Secrets that the step's pod had for the store.

use std::collections::HashSet;
use std::fs::File;

use anyhow::{Context, Result, bail};
use argosy_core::NodeStatus;
use argosy_core::location::{Driver, Location};
use argosy_runner::{Objects, Store};
use argosy_runtime::{ApiRequest, Resource};
use serde_json::Value;

use crate::cluster::{Cluster, is_local_to_cluster};
use crate::why::Subject;

pub(super) struct Archive<'a> {
    cluster: &'a Cluster,
    /// Takes the place of an S3 store's endpoint.
    address: Option<&'a str>,
    secrets: Objects,
    secret_names: HashSet<String>,
}

impl<'a> Archive<'a> {
    pub(super) fn new(cluster: &'a Cluster, address: Option<&'a str>) -> Self {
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
        let Some(mut artifact) = artifacts.find(|artifact| artifact.name == *name).cloned() else { return Ok(None) };
        let store = subject.store(subject.template(node));
        let location = Location::of(&artifact.unknown).and_then(|location| location.completed(store.as_ref()));
        let mut location = location.context("the workflow does not say which store has it")?;
        self.redirect(&mut location)?;
        for (name, _) in location.secrets() {
            self.read_secret(&subject.metadata.namespace, name).await?;
        }
        location.clone().put_in(&mut artifact.unknown);

        // The open file outlives its folder.
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("log");
        Store::open(&self.secrets, [location], None, None, folder.path())?.load(&artifact, &path).await?;
        Ok(Some(File::open(path)?))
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
