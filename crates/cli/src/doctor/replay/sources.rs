//! Finds the newest finished workflows: in the cluster, in its archive, or in files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use argosy_core::keys::label;
use argosy_core::sql::ArchiveFilter;
use argosy_core::{Dict, Phase, Time, Workflow, yaml};
use argosy_repair::running_spec;
use argosy_runtime::{ApiRequest, Object, Resource, decode};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::verdict::{Obstacle, Reason};
use crate::cluster::Cluster;
use crate::cluster::install::instance_selector;
use crate::cluster::selector::Selector;
use crate::cluster::store::{self, Store, WORKFLOWS};
use crate::manifests::files_at;

/// By namespace and name. `None` is one that is gone, or may not be read.
pub(super) type ConfigMaps = HashMap<(String, String), Option<Arc<Value>>>;

/// The workflows that have ended last, of all that it was offered.
pub(super) struct Newest {
    limit: usize,
    selector: Selector,
    /// None stands for all.
    pub namespaces: Vec<String>,
    /// What could not be read.
    pub gaps: Vec<String>,
    /// By their ends, then by name and UID.
    kept: BTreeMap<(Time, String, String), Vec<u8>>,
    /// A workflow may be both live and archived.
    seen: HashSet<String>,
}

/// A workflow that is still JSON.
pub(super) struct Candidate {
    name: String,
    json: Vec<u8>,
}

/// A workflow with all that its replay needs.
pub(super) struct Subject {
    /// With its namespace.
    pub name: String,
    pub workflow: Result<Workflow, Obstacle>,
    /// The ConfigMaps that its own arguments name, as they are now.
    pub config_maps: HashMap<String, Arc<Value>>,
}

/// As much of an object as it takes to choose it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Glance<'a> {
    kind: String,
    metadata: Identity,
    status: Option<End>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    name: String,
    namespace: String,
    uid: String,
    labels: Option<Dict<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct End {
    phase: Phase,
    finished_at: Time,
}

impl Newest {
    pub(super) fn new(limit: usize, selector: Selector, namespaces: Vec<String>) -> Self {
        Self { limit, selector, namespaces, gaps: Vec::new(), kept: BTreeMap::new(), seen: HashSet::new() }
    }

    /// The newest first.
    pub(super) fn into_candidates(self) -> Vec<Candidate> {
        self.kept.into_iter().rev().map(|((_, name, _), json)| Candidate { name, json }).collect()
    }

    fn offer(&mut self, json: &[u8], place: &str) {
        match decode_glance(json) {
            Ok(glance) => self.keep(glance, json),
            Err(fault) => self.gaps.push(format!("{place}: {fault}")),
        }
    }

    fn keep(&mut self, Glance { metadata, status, .. }: Glance<'_>, json: &[u8]) {
        let Some(end) = status.filter(|end| end.phase.is_completed()) else { return };
        let name = format!("{}/{}", metadata.namespace, metadata.name);
        if (self.namespaces.is_empty() || self.namespaces.contains(&metadata.namespace))
            && self.selector.selects(&metadata.labels.unwrap_or_default())
            && self.seen.insert(format!("{name}/{}", metadata.uid))
        {
            self.kept.insert((end.finished_at, name, metadata.uid), json.to_vec());
            if self.kept.len() > self.limit {
                self.kept.pop_first();
            }
        }
    }

    /// Whether no workflow that ended before this moment would be kept.
    fn is_full_since(&self, moment: Timestamp) -> bool {
        self.kept.len() == self.limit && self.kept.keys().next().is_some_and(|(end, ..)| end.get() >= Some(moment))
    }

    /// An empty name stands for all.
    fn places(&self) -> Vec<String> {
        if self.namespaces.is_empty() { vec![String::new()] } else { self.namespaces.clone() }
    }

    pub(super) async fn read_live(&mut self, cluster: &Cluster, instance: Option<&str>) -> Result<()> {
        let terms = [instance_selector(instance), format!("{}=true", label::COMPLETED), self.selector.text.clone()];
        let selector = terms.join(",");
        for namespace in self.places() {
            let list = ApiRequest::list(WORKFLOWS, &namespace).query("labelSelector", selector.trim_matches(','));
            let take = |Object { header, body }| self.offer(&body, &format!("{}/{}", header.namespace, header.name));
            cluster.each(&list, take).await.context("cannot list the workflows (see --workflows-in)")?;
        }
        Ok(())
    }

    /// Says whether there is an archive. It may hold millions, so this goes back only until it has enough.
    pub(super) async fn read_archive(&mut self, cluster: &Cluster, store: &Store) -> Result<bool> {
        let all = store.settings(cluster).await?;
        let Some(settings) = all.iter().find(|it| it.persistence.archives()) else { return Ok(false) };
        let database = store.open(cluster, settings).await?;
        let (now, mut reach, mut read) = (Timestamp::now(), SignedDuration::from_mins(1), HashSet::new());
        loop {
            let ended_after = now.checked_sub(reach).ok().filter(|moment| *moment > Timestamp::UNIX_EPOCH);
            for namespace in &self.places() {
                let filter = ArchiveFilter { namespace, ended_after, created_before: None };
                let take = |json: &str| self.offer(json.as_bytes(), "an archived workflow");
                database.each_archived(&filter, |uid| read.insert(uid.to_owned()), take).await?;
            }
            if ended_after.is_none_or(|moment| self.is_full_since(moment)) {
                return Ok(true);
            }
            reach *= 2;
        }
    }

    /// Returns the ConfigMaps that are among the files.
    pub(super) fn read_files(&mut self, paths: &[PathBuf]) -> Result<ConfigMaps> {
        let mut config_maps = ConfigMaps::new();
        for path in paths {
            for file in files_at(path)? {
                let place = file.display().to_string();
                let bytes = read(&file).with_context(|| format!("cannot read {place}"))?;
                // A shell on Windows saves what kubectl prints as UTF-16.
                let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
                if let Err(error) = self.take_text(&text, &place, &mut config_maps) {
                    self.gaps.push(format!("{place}: {error}"));
                }
            }
        }
        Ok(config_maps)
    }

    /// JSON does not go through the YAML parser, whose limits a thousand workflows would pass.
    fn take_text(&mut self, text: &str, place: &str, config_maps: &mut ConfigMaps) -> Result<()> {
        if text.trim_start().starts_with(['{', '[']) {
            for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
                self.take_document(document?.get(), place, config_maps);
            }
            return Ok(());
        }
        let documents = yaml::documents(text).map_err(|_| anyhow!("it is not YAML, or too large. Save it as JSON"))?;
        for document in documents.iter().filter(|document| !document.is_null()) {
            self.take_document(&document.to_string(), place, config_maps);
        }
        Ok(())
    }

    /// An object, a `List`, or an array as `argo list -o json` writes it.
    fn take_document(&mut self, json: &str, place: &str, config_maps: &mut ConfigMaps) {
        let items = serde_json::from_str::<Vec<&RawValue>>(json).ok();
        let items = items.or_else(|| decode_glance(json.as_bytes()).ok()?.items);
        for json in items.map_or_else(|| vec![json], |items| items.into_iter().map(RawValue::get).collect()) {
            match decode_glance(json.as_bytes()) {
                Ok(Glance { kind, metadata, .. }) if kind == "ConfigMap" => {
                    let found = serde_json::from_str(json).ok().map(Arc::new);
                    config_maps.insert((metadata.namespace, metadata.name), found);
                }
                Ok(glance) if matches!(&*glance.kind, "Workflow" | "") => self.keep(glance, json.as_bytes()),
                Ok(_) => {}
                Err(fault) => self.gaps.push(format!("an object in {place}: {fault}")),
            }
        }
    }
}

fn read(file: &Path) -> std::io::Result<Vec<u8>> {
    if file.as_os_str() != "-" {
        return std::fs::read(file);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// The parser's own message would quote a value.
fn decode_glance(json: &[u8]) -> Result<Glance<'_>, &'static str> {
    serde_json::from_slice(json).map_err(|_| "its metadata or its phase is not that of a workflow")
}

impl Candidate {
    fn decode(&self) -> Result<Workflow, Obstacle> {
        decode(&self.json).map_err(|error| {
            let field = error.split_once(": ").map_or("", |(field, _)| field);
            Obstacle::new(Reason::Unreadable, field)
        })
    }

    pub(super) fn load_alone(&self, config_maps: &ConfigMaps) -> Subject {
        let workflow = self.decode().and_then(|mut workflow| {
            let status = workflow.status.get_or_insert_default();
            if !status.offload_node_status_version.is_empty() {
                return Err(Obstacle::new(Reason::NoNodes, "they are in a database, so replay it from the cluster"));
            }
            store::inflate(status).map_err(|error| Obstacle::new(Reason::NoNodes, error.to_string()))?;
            Ok(workflow)
        });
        self.subject(workflow, config_maps)
    }

    pub(super) async fn load(&self, cluster: &Cluster, store: &Store, config_maps: &mut ConfigMaps) -> Subject {
        let load = async {
            let mut workflow = self.decode()?;
            let loaded = store.load_nodes(cluster, &workflow.metadata, workflow.status.get_or_insert_default()).await;
            loaded.map_err(|error| Obstacle::new(Reason::NoNodes, error.to_string()))?;
            for key in named_config_maps(&workflow) {
                if !config_maps.contains_key(&key) {
                    let found = cluster.get(&ApiRequest::get(Resource::CONFIG_MAPS, &key.0, &key.1)).await;
                    config_maps.extend([(key, found.ok().flatten().map(Arc::<Value>::new))]);
                }
            }
            Ok(workflow)
        };
        let workflow = load.await;
        self.subject(workflow, config_maps)
    }

    fn subject(&self, workflow: Result<Workflow, Obstacle>, all: &ConfigMaps) -> Subject {
        let find = |(namespace, name): (String, String)| {
            // A file need not name a ConfigMap's namespace.
            let found = [namespace, String::new()].into_iter().find_map(|it| all.get(&(it, name.clone()))?.clone());
            Some((name, found?))
        };
        let config_maps = workflow.iter().flat_map(named_config_maps).filter_map(find).collect();
        Subject { name: self.name.clone(), workflow, config_maps }
    }
}

/// A node records what its inputs read from a ConfigMap, but nothing records what the workflow's arguments do.
fn named_config_maps(workflow: &Workflow) -> BTreeSet<(String, String)> {
    let unset = running_spec(workflow).parameters().iter().filter(|parameter| parameter.value.is_none());
    let names = unset.filter_map(|parameter| parameter.value_from.as_ref()?.config_map_key_ref.as_ref()?.name.get());
    let names = names.filter(|name| crate::manifests::rules::SUBDOMAIN.fits(name));
    names.map(|name| (workflow.metadata.namespace.to_string(), name.to_owned())).collect()
}
