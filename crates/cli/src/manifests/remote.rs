//! Takes from a cluster the objects that the files refer to, and lack. It only reads.

use std::collections::BTreeSet;

use anyhow::Context;
use argosy_core::{ClusterWorkflowTemplate, WorkflowTemplate};
use argosy_runtime::{ApiRequest, Resource};
use serde_json::Value;

use super::rules::SUBDOMAIN;
use super::{Contents, Manifests};
use crate::cluster::Cluster;
use crate::output;

impl Manifests {
    /// Adds one object, if the cluster has it.
    pub(crate) async fn fetch(
        &mut self,
        cluster: &Cluster,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<()> {
        let Some(mut object) = cluster.get::<Value>(&ApiRequest::get(resource, namespace, name)).await? else {
            return Ok(());
        };
        // A source's text may be quoted.
        if resource == Resource::SECRETS {
            self.secrets.push(object);
            return Ok(());
        }
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let place = [namespace, resource.plural, name].into_iter().filter(|part| !part.is_empty());
        let source = format!("<cluster>/{}", place.collect::<Vec<_>>().join("/"));
        self.add(Contents::decode(source, output::json(&object)?.as_bytes()));
        Ok(())
    }

    /// Adds the templates that the objects refer to, and those that these refer to in turn. An object without a
    /// namespace is taken to be in the connection's.
    pub(crate) async fn fetch_templates(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let (users, mut asked) = (self.objects.len(), BTreeSet::new());
        self.has_asked_cluster = true;
        loop {
            let mut wanted = Vec::new();
            for user in &self.objects[..users] {
                let Ok(decoded) = user.decoded() else { continue };
                let own = Some(user.namespace()).filter(|name| !name.is_empty()).unwrap_or(cluster.namespace());
                let absent = self.library(user, &decoded.spec).take_absent().into_iter();
                let places = absent.map(|key| (if key.cluster { "" } else { own }.to_owned(), key));
                wanted.extend(places.filter(|place| SUBDOMAIN.fits(&place.1.name) && asked.insert(place.clone())));
            }
            if wanted.is_empty() {
                return Ok(());
            }
            // Of several that fit, the first is taken.
            wanted.sort_by_key(|(namespace, _)| namespace != cluster.namespace());
            for (namespace, key) in wanted {
                let resource = if key.cluster {
                    Resource::of::<ClusterWorkflowTemplate>()
                } else {
                    Resource::of::<WorkflowTemplate>()
                };
                let fetched = self.fetch(cluster, resource, &namespace, &key.name).await;
                fetched.with_context(|| format!("cannot read {key} from the cluster at {}", cluster.address))?;
            }
        }
    }
}
