//! Finds the API resource for a manifest's kind, or for a kind as a user types it to kubectl.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::{Result, invalid};
use argosy_inpod::api::{ApiRequest, escape, items, text};

const CONCURRENT_READS: usize = 16;

/// One resource of one version of an API group.
#[derive(Clone, Debug, Default)]
pub(super) struct Kind {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    pub(super) namespaced: bool,
    singular: String,
    short_names: Vec<String>,
    categories: Vec<String>,
}

impl Kind {
    /// The path of its group and version.
    pub(super) fn root(&self) -> String {
        root(&self.group, &self.version)
    }

    fn is_named(&self, name: &str) -> bool {
        [&self.plural, &self.singular, &self.kind].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether the qualifier is its `group` or `version.group`. Unless `exactly`, a prefix of its group matches too.
    fn is_within(&self, qualifier: &str, exactly: bool) -> bool {
        let versioned = qualifier.strip_prefix(&self.version).and_then(|rest| rest.strip_prefix('.'));
        qualifier.is_empty()
            || qualifier == self.group
            || versioned == Some(&self.group)
            || (!exactly && self.group.starts_with(qualifier))
    }
}

pub(super) struct Discovery<'a> {
    client: &'a kube::Client,
    /// By the path of the group and version.
    versions: Mutex<HashMap<String, Vec<Kind>>>,
    everything: OnceCell<Vec<Kind>>,
}

impl<'a> Discovery<'a> {
    pub(super) fn new(client: &'a kube::Client) -> Self {
        Self { client, versions: Mutex::default(), everything: OnceCell::new() }
    }

    pub(super) async fn of_object(&self, api_version: &str, kind: &str) -> Result<Kind> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let find = |kinds: &[Kind]| kinds.iter().find(|known| known.kind == kind).cloned();
        let mut versions = self.versions.lock().await;
        if let Some(known) = versions.get(&root(group, version)).and_then(|kinds| find(kinds)) {
            return Ok(known);
        }
        // A miss is not cached: an earlier document of the manifest may have defined the kind.
        let listing = ApiRequest::get(root(group, version)).send_if_found(self.client).await?;
        let kinds = kinds(group, version, &listing.unwrap_or_default());
        let found = find(&kinds);
        versions.insert(root(group, version), kinds);
        found.map_or_else(|| invalid(format!("no matches for kind \"{kind}\" in version \"{api_version}\"")), Ok)
    }

    /// The resource with this plural, singular, kind or short name, or all those in this category.
    pub(super) async fn of_argument(&self, argument: &str) -> Result<Vec<Kind>> {
        let (name, qualifier) = argument.split_once('.').unwrap_or((argument, ""));
        let core = kinds("", "v1", &ApiRequest::get(root("", "v1")).send(self.client).await?);
        // The core group wins every tie, so a full name that it has needs no look at the others.
        if let Some(known) = core.iter().find(|known| known.is_named(name) && known.is_within(qualifier, true)) {
            return Ok(vec![known.clone()]);
        }
        let others = self.everything.get_or_try_init(|| self.read_groups()).await?;
        let all: Vec<&Kind> = core.iter().chain(others).collect();
        for exactly in [true, false] {
            let within = || all.iter().copied().filter(|known| known.is_within(qualifier, exactly));
            let abbreviated = || within().find(|known| known.short_names.iter().any(|short| short == name));
            if let Some(known) = within().find(|known| known.is_named(name)).or_else(abbreviated) {
                return Ok(vec![known.clone()]);
            }
        }
        let mut category: Vec<Kind> = Vec::new();
        for known in all.into_iter().filter(|known| known.categories.iter().any(|category| category == argument)) {
            if !category.iter().any(|other| other.group == known.group && other.plural == known.plural) {
                category.push(known.clone());
            }
        }
        if category.is_empty() {
            return invalid(format!("the server doesn't have a resource type \"{argument}\""));
        }
        Ok(category)
    }

    /// Every named group in the server's order of priority, each with its preferred version first.
    async fn read_groups(&self) -> Result<Vec<Kind>> {
        let groups = ApiRequest::get("/apis").send(self.client).await?;
        let mut versions = Vec::new();
        for group in items(&groups["groups"]) {
            let preferred = text(group, "/preferredVersion/version");
            let mut served: Vec<&str> = items(&group["versions"]).iter().map(|entry| text(entry, "/version")).collect();
            served.sort_by_key(|version| *version != preferred);
            versions.extend(served.into_iter().map(|version| (text(group, "/name").to_owned(), version.to_owned())));
        }
        let listings = stream::iter(versions).map(|(group, version)| async move {
            // An extension server that is down must not stop work on other groups.
            match ApiRequest::get(root(&group, &version)).send_once(self.client).await {
                Ok(listing) => kinds(&group, &version, &listing),
                Err(error) => {
                    tracing::warn!(%error, group, version, "cannot list the resources of an API group");
                    Vec::new()
                }
            }
        });
        Ok(listings.buffered(CONCURRENT_READS).concat().await)
    }
}

fn root(group: &str, version: &str) -> String {
    if group.is_empty() {
        format!("/api/{}", escape(version))
    } else {
        format!("/apis/{}/{}", escape(group), escape(version))
    }
}

fn kinds(group: &str, version: &str, listing: &Value) -> Vec<Kind> {
    let strings = |list: &Value| items(list).iter().filter_map(Value::as_str).map(Into::into).collect();
    items(&listing["resources"])
        .iter()
        .filter(|resource| !text(resource, "/name").contains('/'))
        .map(|resource| Kind {
            group: group.into(),
            version: version.into(),
            kind: text(resource, "/kind").into(),
            plural: text(resource, "/name").into(),
            namespaced: resource["namespaced"] == true,
            singular: text(resource, "/singularName").into(),
            short_names: strings(&resource["shortNames"]),
            categories: strings(&resource["categories"]),
        })
        .collect()
}
