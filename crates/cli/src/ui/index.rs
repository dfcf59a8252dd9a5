//! What runs there are, and whether the cluster answers. It watches only the workflows' metadata, so it stays small.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use argosy_core::keys::label;
use argosy_core::{ObjectMeta, Phase, Time};
use argosy_runtime::{Change, Watch, lock, metadata};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::sleep;

use super::runs::LOCAL;
use crate::cluster::store::WORKFLOWS;
use crate::cluster::{self, Cluster};
use crate::run::Home;

const HOME_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// How long to wait before asking again for a cluster that has never answered, or for a right that was refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A namespace or [`LOCAL`], and a name.
pub(super) type Key = (String, String);

#[derive(Default)]
pub(super) struct Index {
    state: Mutex<State>,
    /// Counts the changes to anything that a page may show.
    changes: watch::Sender<u64>,
}

#[derive(Default)]
pub(super) struct State {
    pub link: Link,
    pub entries: HashMap<Key, Entry>,
}

#[derive(Clone, Default)]
pub(super) struct Link {
    /// The cluster that answered last.
    pub cluster: Option<Cluster>,
    /// Why it does not answer now, or why there is none.
    pub outage: Option<String>,
    /// Why its workflows may not be listed.
    pub refusal: Option<String>,
    /// The namespace that is listed. Empty means all.
    pub namespace: String,
    pub is_listing: bool,
    /// Counts the changes to the other fields.
    pub epoch: u64,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub version: String,
    pub phase: Phase,
    pub created: Time,
    /// The CronWorkflow or template that it came from.
    pub origin: String,
    /// Its name and labels, in lower case.
    pub words: String,
}

impl Entry {
    fn new(metadata: &ObjectMeta, name: &str, version: String) -> Self {
        let labels = &metadata.labels;
        let phase = labels.text(label::PHASE).and_then(|phase| serde_json::from_value::<Phase>(phase.into()).ok());
        // A retry leaves the old phase's label until the controller has come to it.
        let phase = phase.filter(|phase| {
            *phase != Phase::Unset && phase.is_final() == (labels.text(label::COMPLETED) == Some("true"))
        });
        let origins = [label::CRON_WORKFLOW, label::WORKFLOW_TEMPLATE, label::CLUSTER_WORKFLOW_TEMPLATE];
        let origin = origins.into_iter().find_map(|key| labels.text(key)).unwrap_or_default().to_owned();
        let is_users = |(key, _): &(&String, &String)| {
            !key.starts_with("argosy.io/") && !key.starts_with("workflows.argoproj.io/")
        };
        let words = labels
            .iter()
            .filter(is_users)
            .fold(format!("{name} {origin}"), |words, (key, value)| format!("{words} {key}={value}"));
        let created = metadata.creation_timestamp.unwrap_or_default();
        Self { version, phase: phase.unwrap_or(Phase::Pending), created, origin, words: words.to_lowercase() }
    }
}

impl Index {
    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&lock(&self.state))
    }

    pub(super) fn link(&self) -> Link {
        self.read(|state| state.link.clone())
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    pub(super) fn announce(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    /// A text that changes when the page of this topic does. The topic is `PLACE/NAME` for a run, and `all` for the list.
    /// Any other follows only the connection.
    pub(super) fn stamp(&self, topic: &str) -> String {
        self.read(|state| {
            let own = match topic.split_once('/') {
                Some((place, name)) => state.entries.get(&(place.into(), name.into())).map(|it| it.version.clone()),
                None => (topic == "all").then(|| self.changes.borrow().to_string()),
            };
            format!("{}-{}", state.link.epoch, own.unwrap_or_default())
        })
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut lock(&self.state));
        self.announce();
    }

    fn change_link(&self, edit: impl FnOnce(&mut Link)) {
        self.change(|state| {
            edit(&mut state.link);
            state.link.epoch += 1;
        });
    }

    pub(super) async fn follow_home(&self, home: &Home) {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }
        loop {
            let (home, known) = (home.clone(), self.local_versions());
            let scan = move || {
                let runs = home.runs();
                let changed = runs.iter().filter(|run| known.get(&run.id) != Some(&run.version())).filter_map(|run| {
                    let version = run.version();
                    let mut entry = Entry::new(&run.read::<Head>().ok()?.metadata, &run.id, version);
                    if !entry.phase.is_final() && !run.is_going() {
                        entry.phase = Phase::Error;
                    }
                    Some(((LOCAL.to_owned(), run.id.clone()), entry))
                });
                let present = HashSet::<&String>::from_iter(runs.iter().map(|run| &run.id));
                (Vec::from_iter(changed), Vec::from_iter(known.keys().filter(|id| !present.contains(id)).cloned()))
            };
            let (changed, gone) = tokio::task::spawn_blocking(scan).await.unwrap_or_default();
            if !changed.is_empty() || !gone.is_empty() {
                self.change(|state| {
                    state.entries.extend(changed);
                    for id in gone {
                        state.entries.remove(&(LOCAL.to_owned(), id));
                    }
                });
            }
            sleep(HOME_INTERVAL).await;
        }
    }

    fn local_versions(&self) -> HashMap<String, String> {
        self.read(|state| {
            let local = state.entries.iter().filter(|((place, _), _)| place == LOCAL);
            local.map(|((_, id), entry)| (id.clone(), entry.version.clone())).collect()
        })
    }

    /// After an outage it reads the kubeconfig again, since the user may have logged in anew.
    pub(super) async fn follow_cluster(&self, flags: Option<cluster::Flags>) {
        let Some(flags) = flags else { return };
        self.change_link(|link| link.is_listing = true);
        loop {
            let outage = match flags.connect().await {
                Ok(cluster) => {
                    self.change_link(|link| (link.cluster, link.outage) = (Some(cluster.clone()), None));
                    tokio::select! {
                        outage = probe(&cluster) => outage,
                        () = self.watch_workflows(&cluster) => continue,
                    }
                }
                Err(error) => format!("{error:#}"),
            };
            let before = self.link();
            if before.outage.as_ref() != Some(&outage) {
                self.change_link(|link| (link.outage, link.is_listing) = (Some(outage), false));
            }
            sleep(if before.cluster.is_some() { PROBE_INTERVAL / 2 } else { RETRY_INTERVAL }).await;
        }
    }

    /// Without the right to watch, this comes down to a list every few seconds.
    async fn watch_workflows(&self, cluster: &Cluster) {
        let namespaces =
            if cluster.has_given_namespace() { vec![cluster.namespace()] } else { vec!["", cluster.namespace()] };
        loop {
            let mut refusal = None;
            for namespace in &namespaces {
                let mut unlisted = Some(self.read(|state| HashSet::from_iter(state.entries.keys().cloned())));
                let take = |change| self.take(change, namespace, &mut unlisted);
                let error =
                    Watch::new(WORKFLOWS, namespace).metadata_only().run_if_allowed(cluster.client(), take).await;
                refusal = unlisted.map(|_| error.to_string());
                if refusal.is_none() {
                    break;
                }
            }
            if refusal.is_some() && refusal != self.link().refusal {
                self.change(|state| state.entries.retain(|(place, _), _| place == LOCAL));
                self.change_link(|link| (link.refusal, link.is_listing) = (refusal, false));
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// `unlisted` has the entries from before that the first list has yet to show.
    fn take(&self, change: Change, namespace: &str, unlisted: &mut Option<HashSet<Key>>) {
        match change {
            Change::Applied(object) => {
                let entry = Entry::new(&metadata(&object.body), &object.header.name, object.header.resource_version);
                let key = (object.header.namespace, object.header.name);
                unlisted.as_mut().map(|unlisted| unlisted.remove(&key));
                self.change(|state| drop(state.entries.insert(key, entry)));
            }
            Change::Left(header) => self.change(|state| drop(state.entries.remove(&(header.namespace, header.name)))),
            Change::Listed => {
                let gone = unlisted.take().unwrap_or_default();
                self.change(|state| state.entries.retain(|key, _| key.0 == LOCAL || !gone.contains(key)));
                self.change_link(|link| {
                    (link.namespace, link.refusal, link.is_listing) = (namespace.to_owned(), None, false)
                });
            }
        }
    }
}

/// Returns when the cluster no longer answers. A watch would only go on trying.
async fn probe(cluster: &Cluster) -> String {
    loop {
        sleep(PROBE_INTERVAL).await;
        if let Err(error) = cluster.ask_version().await {
            return format!("{error:#}");
        }
    }
}
