//! Reads and writes a workflow with its nodes, wherever they are kept: in its status, compressed, or in a database.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use argosy_core::compression::{self, Algorithm, Method};
use argosy_core::config::Persistence;
use argosy_core::keys::label;
use argosy_core::sql::{self, Archive, ArchiveFilter, Offload, offload_version};
use argosy_core::{Dict, NodeStatus, ObjectMeta, Text, Time, Workflow, WorkflowStatus, nodes_to_json};
use argosy_runtime::{ApiError, ApiRequest, Object, Resource, decode, metadata};
use tokio::sync::{Mutex, OnceCell};

use super::install::{Deployment, USUAL_CONFIG_MAP};
use super::{Cluster, database};

pub(crate) const WORKFLOWS: Resource = Resource::of::<Workflow>();
/// How many archived workflows are in memory at once.
const ARCHIVE_BATCH: usize = 32;

/// The flags that lead to the controller's database, and what has been found by them.
#[derive(Clone, Default, clap::Args)]
#[group(id = "store")]
pub(crate) struct Store {
    /// The controller's namespace [default: found by its Deployments and Leases]
    #[arg(long, value_name = "NAME")]
    pub controller_namespace: Option<String>,
    /// The controller's ConfigMap, which names its database [default: as its Deployment says]
    #[arg(long, value_name = "NAME")]
    pub configmap: Option<String>,
    #[command(flatten)]
    pub database: database::Flags,
    #[arg(skip)]
    found: Arc<Found>,
}

#[derive(Default)]
struct Found {
    installs: OnceCell<Installs>,
    /// By `instanceID`.
    databases: Mutex<HashMap<String, Arc<Database>>>,
}

/// The namespaces with controllers in them, and what kept the search from covering the whole cluster.
pub(crate) type Installs = (BTreeSet<String>, Option<ApiError>);

/// One controller's `persistence`.
pub(crate) struct Settings {
    namespace: String,
    pub instance: String,
    pub persistence: Persistence,
}

pub(crate) struct Database {
    connection: database::Connection,
    offload: Offload,
    pub archive: Archive,
}

/// How a workflow's nodes were kept.
pub(crate) enum Form {
    Plain,
    Compressed { algorithm: Algorithm, length: usize },
    Offloaded(Arc<Database>),
}

/// Decodes the JSON of nodes that were compressed or offloaded.
pub(crate) trait DecodeNodes: FnOnce(&[u8]) -> Result<Dict<NodeStatus>, String> {}

impl<F: FnOnce(&[u8]) -> Result<Dict<NodeStatus>, String>> DecodeNodes for F {}

impl Database {
    pub(crate) fn explain(&self, error: &sql::Error) -> anyhow::Error {
        anyhow!(self.connection.describe(error))
    }

    /// Gives `take` the JSON of each archived workflow that fits the filter, and whose UID is wanted.
    pub(crate) async fn each_archived(
        &self,
        filter: &ArchiveFilter<'_>,
        mut is_wanted: impl FnMut(&str) -> bool,
        mut take: impl FnMut(&str),
    ) -> Result<()> {
        let mut uids = self.archive.list(filter).await.map_err(|error| self.explain(&error))?;
        uids.retain(|uid| is_wanted(uid));
        for batch in uids.chunks(ARCHIVE_BATCH) {
            for json in self.archive.read(batch).await.map_err(|error| self.explain(&error))? {
                take(&json);
            }
        }
        Ok(())
    }
}

impl Store {
    pub(crate) fn with_database(database: Option<String>) -> Self {
        Self { database: database::Flags { database }, ..Self::default() }
    }

    pub(crate) async fn installs(&self, cluster: &Cluster) -> &Installs {
        let search = async || match &self.controller_namespace {
            Some(given) => (BTreeSet::from([given.clone()]), None),
            None => cluster.install_namespaces().await,
        };
        self.found.installs.get_or_init(search).await
    }

    /// Those of each controller that has a database.
    pub(crate) async fn settings(&self, cluster: &Cluster) -> Result<Vec<Settings>> {
        let (mut found, mut refusal) = (Vec::new(), None);
        for namespace in &self.installs(cluster).await.0 {
            let deployments = cluster.deployments(namespace).await.unwrap_or_default();
            let deployed = deployments.iter().map(Deployment::config_map).chain([USUAL_CONFIG_MAP]);
            for name in self.configmap.as_deref().map_or(deployed.collect(), |name| BTreeSet::from([name])) {
                let config = cluster.config(namespace, name).await.map_err(|error| refusal = Some(error));
                let Some(config) = config.ok().flatten() else { continue };
                let (namespace, instance) = (namespace.clone(), config.instance_id.to_string());
                found.extend(config.persistence.map(|persistence| Settings { namespace, instance, persistence }));
            }
        }
        match refusal.or_else(|| self.found.installs.get()?.1.clone()).filter(|_| found.is_empty()) {
            Some(error) => Err(error).context("cannot read the controller's settings"),
            None => Ok(found),
        }
    }

    pub(crate) async fn open(&self, cluster: &Cluster, settings: &Settings) -> Result<Arc<Database>> {
        let Settings { namespace, instance, persistence } = settings;
        let mut databases = self.found.databases.lock().await;
        if let Some(open) = databases.get(instance) {
            return Ok(open.clone());
        }
        let server = persistence.database().context("the controller's persistence names no server")?;
        let connection = cluster.database(namespace, &server, self.database.database.as_deref()).await?;
        let offload = Offload::new(connection.pool.clone(), persistence.cluster());
        let archive = Archive::new(connection.pool.clone(), persistence.cluster(), instance);
        Ok(databases.entry(instance.clone()).or_insert(Arc::new(Database { connection, offload, archive })).clone())
    }

    async fn database_of(&self, cluster: &Cluster, workflow: &ObjectMeta) -> Result<Arc<Database>> {
        let instance = workflow.labels.text(label::INSTANCE_ID).unwrap_or_default();
        if let Some(open) = self.found.databases.lock().await.get(instance) {
            return Ok(open.clone());
        }
        match self.settings(cluster).await?.iter().find(|settings| settings.instance == instance) {
            Some(settings) => self.open(cluster, settings).await,
            None => bail!("found no controller's settings that name it. See --controller-namespace and --configmap"),
        }
    }

    /// Puts the nodes in `status.nodes`, and empties the two fields that stand for them.
    pub(crate) async fn load_nodes(
        &self,
        cluster: &Cluster,
        metadata: &ObjectMeta,
        status: &mut WorkflowStatus,
    ) -> Result<Form> {
        self.load_nodes_with(cluster, metadata, status, decode).await
    }

    pub(crate) async fn load_nodes_with(
        &self,
        cluster: &Cluster,
        metadata: &ObjectMeta,
        status: &mut WorkflowStatus,
        decode: impl DecodeNodes,
    ) -> Result<Form> {
        let Some(version) = status.offload_node_status_version.get() else { return inflate_with(status, decode) };
        let read = async {
            let database = self.database_of(cluster, metadata).await?;
            let row = database.offload.get(&metadata.uid, version).await.map_err(|error| database.explain(&error))?;
            let row = row.with_context(|| format!("it has no row for the version {version}"))?;
            anyhow::Ok((decode(row.as_bytes()).map_err(anyhow::Error::msg)?, database))
        };
        let (nodes, database) = read.await.context("its nodes are in a database")?;
        status.nodes = nodes;
        status.offload_node_status_version = Text::default();
        Ok(Form::Offloaded(database))
    }

    /// The newest workflow of this name in an archive that can be read.
    pub(crate) async fn archived(&self, cluster: &Cluster, name: &str) -> Result<Option<Workflow>> {
        for settings in self.settings(cluster).await.unwrap_or_default().iter().filter(|it| it.persistence.archives()) {
            let database = self.open(cluster, settings).await?;
            let found = database.archive.find(cluster.namespace(), name).await;
            if let Some(json) = found.map_err(|error| database.explain(&error))? {
                return decode(json.as_bytes()).map(Some).map_err(anyhow::Error::msg);
            }
        }
        Ok(None)
    }
}

/// As [`Store::load_nodes`], for nodes that are not offloaded.
pub(crate) fn inflate(status: &mut WorkflowStatus) -> Result<Form> {
    inflate_with(status, decode)
}

fn inflate_with(status: &mut WorkflowStatus, decode: impl DecodeNodes) -> Result<Form> {
    let Some(text) = status.compressed_nodes.get().filter(|_| status.nodes.is_empty()) else { return Ok(Form::Plain) };
    let nodes = || decode(&compression::decompress(text)?).map_err(anyhow::Error::msg);
    let form = Form::Compressed { algorithm: Algorithm::of(text), length: text.len() };
    status.nodes = nodes().context("its compressed nodes are damaged")?;
    status.compressed_nodes = Text::default();
    Ok(form)
}

impl Form {
    /// Readies a workflow for an update. An offloaded row that no update comes to name is swept in time.
    pub(crate) async fn pack(&self, workflow: &mut Workflow) -> Result<()> {
        let Some(status) = workflow.status.as_mut().filter(|status| !status.nodes.is_empty()) else { return Ok(()) };
        let json = || nodes_to_json(status.nodes.iter().map(|(id, node)| (id.as_str(), node)), 0);
        match self {
            Self::Plain => return Ok(()),
            Self::Compressed { algorithm, length } => {
                let (json, usual) = (json(), Method::from(*algorithm));
                let mut text = usual.compress(&json);
                // The controller may have needed a higher level to make them fit.
                for method in usual.higher_levels(json.len()) {
                    if text.len() > *length {
                        text = method.compress(&json);
                    }
                }
                status.compressed_nodes = text.into();
            }
            Self::Offloaded(database) => {
                let json = json();
                let (version, metadata) = (offload_version([&json]), &workflow.metadata);
                let saved = database.offload.save(&metadata.namespace, &metadata.uid, &version, &json).await;
                saved.map_err(|error| database.explain(&error))?;
                status.offload_node_status_version = version.into();
            }
        }
        status.nodes = Dict::default();
        Ok(())
    }
}

/// The namespace has no workflow of this name.
#[derive(Debug, thiserror::Error)]
#[error("the namespace {namespace} has no workflow {name:?}{}", near.as_ref().map(|near| format!(". Did you mean {near}?")).unwrap_or_default())]
pub(crate) struct NoWorkflow {
    namespace: String,
    pub name: String,
    near: Option<String>,
}

impl Cluster {
    /// The workflow that a person means by `NAME`, `wf/NAME` or `@latest`. Its absence is a [`NoWorkflow`].
    pub(crate) async fn workflow(&self, given: &str) -> Result<Workflow> {
        let namespace = self.namespace();
        let name = match given.split_once('/') {
            None if given == "@latest" => {
                let latest = self.workflow_names().await?.into_iter().max_by_key(|(_, created)| *created);
                latest.ok_or_else(|| anyhow!("the namespace {namespace} has no workflow"))?.0
            }
            None => given.to_owned(),
            Some(("wf" | "workflow" | "workflows" | "workflow.argoproj.io", name)) => name.to_owned(),
            Some((namespace, name)) => bail!("{given:?} is no workflow's name. Did you mean {name} -n {namespace}?"),
        };
        let found = self.get(&ApiRequest::get(WORKFLOWS, namespace, &name)).await;
        if let Some(workflow) = found.with_context(|| format!("cannot read the workflow {namespace}/{name}"))? {
            return Ok(workflow);
        }
        let near = self.nearest_name(WORKFLOWS, namespace, &name).await;
        Err(NoWorkflow { namespace: namespace.to_owned(), name, near }.into())
    }

    /// The name and creation time of each.
    async fn workflow_names(&self) -> Result<Vec<(String, Option<Time>)>> {
        let request = ApiRequest::list(WORKFLOWS, self.namespace()).metadata_only();
        let mut all = Vec::new();
        let take = |object: Object| all.push((object.header.name, metadata(&object.body).creation_timestamp));
        self.each(&request, take).await.context("cannot list the workflows")?;
        Ok(all)
    }
}

impl Store {
    /// As [`Cluster::workflow`], and looks in the archive for one that has been deleted. Says whether it was there.
    pub(crate) async fn live_or_archived(&self, cluster: &Cluster, given: &str) -> Result<(Workflow, bool)> {
        let absent = match cluster.workflow(given).await {
            Ok(workflow) => return Ok((workflow, false)),
            Err(error) => error.downcast::<NoWorkflow>()?,
        };
        match self.archived(cluster, &absent.name).await {
            Ok(Some(workflow)) => Ok((workflow, true)),
            Ok(None) => Err(absent.into()),
            Err(error) => Err(error.context("the archive cannot be read").context(absent)),
        }
    }
}
