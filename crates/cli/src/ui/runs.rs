//! Reads a run for its pages, from the cluster or from a folder, and keeps the last few.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use argosy_core::NodeStatus;
use argosy_repair::{Calls, Names, Tree};
use argosy_runtime::{ApiRequest, Object, lock};
use self_cell::self_cell;

use super::Site;
use super::index::Key;
use super::nodes::{Decoded, Digests};
use crate::cluster::Cluster;
use crate::cluster::store::WORKFLOWS;
use crate::run::LocalRun;
use crate::why::{self, Subject};

/// Stands for a namespace in the addresses of local runs. No namespace can have this name.
pub(super) const LOCAL: &str = "_local";
const MOST_KEPT: usize = 3;
/// The pods of an unfinished run change while its status does not, so it is read again after this long, or after ten
/// times as long as reading it took.
const PODS_LAST: Duration = Duration::from_secs(2);

/// A run's nodes as a tree of steps.
pub(super) struct Shape<'a> {
    pub subject: &'a Subject,
    pub tree: Tree<'a>,
    pub names: Names,
    pub calls: Calls<'a>,
}

pub(super) enum Source {
    /// In the run's namespace.
    Cluster(Cluster),
    Folder(LocalRun),
}

pub(super) struct Found {
    pub subject: Subject,
    pub source: Source,
    /// What could not be read.
    pub notes: Vec<String>,
    digests: Digests,
    version: String,
    expires: Option<Instant>,
}

self_cell!(
    pub(super) struct Run {
        owner: Found,
        #[covariant]
        dependent: Shape,
    }
);

#[derive(Default)]
pub(super) struct Runs {
    /// The latest first.
    kept: Mutex<VecDeque<(Key, Arc<Run>)>>,
    /// The parts of a page ask at once, and only the first reads.
    turns: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<()>>>>,
}

/// There is no such local run.
#[derive(Debug, thiserror::Error)]
#[error("{0} has no such run")]
pub(super) struct NoRun(String);

impl<'a> Shape<'a> {
    pub(super) fn new(subject: &'a Subject) -> Self {
        let tree = Tree::new(&subject.status.nodes);
        Self {
            subject,
            names: Names::new(&subject.metadata, &tree),
            calls: Calls::new(&tree, subject.templates()),
            tree,
        }
    }
}

impl Run {
    pub(super) fn node(&self, id: &str) -> Result<&NodeStatus> {
        self.found().subject.status.nodes.get(id).context("the run no longer has this step")
    }

    pub(super) fn found(&self) -> &Found {
        self.borrow_owner()
    }

    pub(super) fn shape(&self) -> &Shape<'_> {
        self.borrow_dependent()
    }
}

impl Runs {
    pub(super) fn last_seen(&self, key: &Key) -> Option<Arc<Run>> {
        lock(&self.kept).iter().find(|(kept, _)| kept == key).map(|(_, run)| run.clone())
    }

    /// Gives up a run that is about to be replaced, for its nodes. It has none to give while a page is being made of it.
    fn take_nodes(&self, key: &Key) -> Option<Decoded> {
        let run = {
            let mut kept = lock(&self.kept);
            let at = kept.iter().position(|(other, _)| other == key)?;
            kept.remove(at)?.1
        };
        let found = Arc::into_inner(run)?.into_owner();
        Some(Decoded { nodes: found.subject.status.nodes, digests: found.digests })
    }
}

impl Site {
    pub(super) fn cluster(&self) -> Result<Cluster> {
        let link = self.index.link();
        link.cluster.with_context(|| link.outage.unwrap_or_else(|| "there is no connection to a cluster".to_owned()))
    }

    pub(super) async fn run(&self, key: &Key) -> Result<Arc<Run>> {
        let turn = {
            let mut turns = lock(&self.runs.turns);
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(key.clone()).or_default().clone()
        };
        let _turn = turn.lock().await;
        let source = self.source(key)?;
        // Asking for the version takes the API server as long as sending the workflow.
        if let Some(run) = self.runs.last_seen(key).filter(|run| !self.is_outdated(key, run.found()))
            && source.version(&key.1).await? == run.found().version
        {
            return Ok(run);
        }
        let run = Arc::new(Run::new(self.read(key, source).await?, |found| Shape::new(&found.subject)));
        let mut kept = lock(&self.runs.kept);
        kept.retain(|(other, _)| other != key);
        kept.push_front((key.clone(), run.clone()));
        kept.truncate(MOST_KEPT);
        Ok(run)
    }

    /// As far as can be told without asking.
    fn is_outdated(&self, key: &Key, found: &Found) -> bool {
        found.expires.is_some_and(|end| Instant::now() >= end)
            || self.index.read(|state| state.entries.get(key).is_some_and(|entry| entry.version != found.version))
    }

    pub(super) fn source(&self, (place, name): &Key) -> Result<Source> {
        Ok(match place.as_str() {
            LOCAL => Source::Folder(self.home.run(name).ok_or_else(|| NoRun(self.home.shown()))?),
            namespace => Source::Cluster(self.cluster()?.in_namespace(namespace)),
        })
    }

    async fn read(&self, key: &Key, source: Source) -> Result<Found> {
        let (began, mut digests) = (Instant::now(), Digests::default());
        let (version, subject, notes) = match &source {
            Source::Cluster(cluster) => {
                let decode = |json: &[u8]| {
                    let decoded = self.runs.take_nodes(key).unwrap_or_default().update(json)?;
                    digests = decoded.digests;
                    Ok(decoded.nodes)
                };
                let (subject, notes) = why::read_with_notes(cluster, &self.asking, &key.1, decode).await?;
                let version = if subject.is_archived { "" } else { &subject.metadata.resource_version };
                (version.to_owned(), subject, notes)
            }
            Source::Folder(run) => (run.version(), Subject::new(run.read()?), Vec::new()),
        };
        let may_change =
            matches!(source, Source::Cluster(_)) && (!subject.status.phase.is_final() || subject.lacks_nodes);
        let expires = may_change.then(|| Instant::now() + PODS_LAST.max(10 * began.elapsed()));
        Ok(Found { subject, source, notes, digests, version, expires })
    }
}

impl Source {
    /// It is empty for a workflow that the cluster does not have.
    async fn version(&self, name: &str) -> Result<String> {
        let cluster = match self {
            Self::Folder(run) => return Ok(run.version()),
            Self::Cluster(cluster) => cluster,
        };
        let head = cluster.bytes(&ApiRequest::get(WORKFLOWS, cluster.namespace(), name).metadata_only()).await?;
        let head = head.map(|json| Object::parse(json.into())).transpose()?;
        Ok(head.map(|it| it.header.resource_version).unwrap_or_default())
    }
}

impl Found {
    /// Whether it is a local run whose process has gone without ending it.
    pub(super) fn is_abandoned(&self) -> bool {
        matches!(&self.source, Source::Folder(run) if !self.subject.status.phase.is_final() && !run.is_going())
    }

    pub(super) async fn explain(&self, site: &Site, tree: &Tree<'_>) -> why::Report {
        match &self.source {
            Source::Cluster(cluster) => {
                why::explain(cluster, &site.asking, &self.subject, tree, self.notes.clone()).await
            }
            Source::Folder(run) => why::explain_offline(&self.subject, tree, Some(run)),
        }
    }
}
