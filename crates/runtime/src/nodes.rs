//! Where a workflow's nodes are kept: in its status, compressed in its status, or in a database.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::compression::{self, Algorithm, Method};
use argosy_core::pages::{NodesJson, StoredNodes};
use argosy_core::sql::{self, offload_version};
use argosy_core::{Dict, Text, Workflow, WorkflowStatus, nodes_to_json};
use tokio::sync::Semaphore;

use crate::{Databases, FlagError, env_text};

const DEFAULT_MAX_SIZE: usize = 1 << 20;
/// Argo's words, which clients look for.
const TOO_LARGE: &str = "workflow is longer than maximum allowed size.";
const REMEDY: &str = "Set persistence.nodeStatusOffLoad to keep its nodes in a database, choose another \
                      WORKFLOW_COMPRESSION_ALGORITHM, or split the workflow";

/// Compression runs on the blocking threads, and never on all of them. Higher levels have a thread of their own, so
/// that no status that fits at once waits for one that does not.
static COMPRESSING: Semaphore = Semaphore::const_new(2);
static TRYING_HARDER: Semaphore = Semaphore::const_new(1);

/// How the way to keep nodes is chosen.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// `MAX_WORKFLOW_SIZE`: the most bytes in a workflow.
    pub max_size: usize,
    pub compression: Method,
    /// `ALWAYS_OFFLOAD_NODE_STATUS`.
    pub always_offloads: bool,
}

impl Policy {
    /// Logs what an operator should know of the choice.
    pub fn from_env() -> Result<Self, FlagError> {
        let name = "MAX_WORKFLOW_SIZE";
        let refuse = |text| FlagError { name, problem: format!("{text:?} is not a number of bytes") };
        let size = env_text(name).map(|text| text.parse().map_err(|_| refuse(text))).transpose()?;
        let (algorithm, level) = (env_text("WORKFLOW_COMPRESSION_ALGORITHM"), env_text("WORKFLOW_COMPRESSION_LEVEL"));
        Ok(Self {
            max_size: size.filter(|size| *size > 0).unwrap_or(DEFAULT_MAX_SIZE),
            compression: choose_method(algorithm.as_deref(), level.as_deref()),
            always_offloads: env_text("ALWAYS_OFFLOAD_NODE_STATUS").as_deref() == Some("true"),
        })
    }
}

/// As in Argo, a bad value stands for the default.
fn choose_method(name: Option<&str>, level: Option<&str>) -> Method {
    let algorithm = name.map_or(Some(Algorithm::Gzip), Algorithm::parse).unwrap_or_else(|| {
        tracing::warn!(value = name, "WORKFLOW_COMPRESSION_ALGORITHM is not gzip, zstd or brotli, so gzip is used");
        Algorithm::Gzip
    });
    let Some(method) = level.map_or(Some(algorithm.into()), |level| Method::new(algorithm, level.parse().ok()?)) else {
        let (first, last) = algorithm.levels().into_inner();
        tracing::warn!(value = level, "WORKFLOW_COMPRESSION_LEVEL is not from {first} to {last}, so it is ignored");
        return choose_method(Some(algorithm.as_str()), None);
    };
    if algorithm != Algorithm::Gzip {
        tracing::warn!(
            "large statuses are compressed with {method}, which Argo's CLI, server and controller read only from v4.1"
        );
    }
    method
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// They can never be read, and must not be overwritten.
    #[error("cannot read the workflow's nodes: {0}")]
    Corrupt(String),
    #[error("the workflow's nodes are offloaded, but persistence names no database")]
    NoDatabase,
    #[error(transparent)]
    Database(sql::Error),
}

impl LoadError {
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Corrupt(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// No way has room for them. The text gives the size, the limit and the remedy.
    #[error("{TOO_LARGE} {0}")]
    TooLarge(String),
    #[error(transparent)]
    Database(sql::Error),
}

impl StoreError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Database(_))
    }
}

/// A workflow's nodes that are not to stay in `status.nodes`.
#[derive(Clone, Debug)]
pub struct UnpackedNodes {
    pub namespace: String,
    pub uid: String,
    pub json: Arc<NodesJson>,
    /// The bytes that the workflow takes without them.
    pub rest: usize,
    /// Whether they have outgrown compression before, so that trying again would be a waste.
    pub was_offloaded: bool,
}

#[derive(Debug)]
pub enum Packed {
    /// For `status.compressedNodes`. There is a warning if little room is left, and no database to turn to.
    Compressed { text: String, warning: Option<String> },
    /// For `status.offloadNodeStatusVersion`. The row is stored.
    Offloaded { version: String },
}

/// A handle that is cheap to clone. Each call tries the database once, and is safe to repeat and to cancel.
#[derive(Clone)]
pub struct NodeStore {
    databases: Databases,
    policy: Policy,
}

impl NodeStore {
    pub fn new(databases: Databases, policy: Policy) -> Self {
        if policy.always_offloads && !databases.offloads() {
            tracing::warn!("ALWAYS_OFFLOAD_NODE_STATUS has no effect without persistence.nodeStatusOffLoad");
        }
        Self { databases, policy }
    }

    /// Puts the nodes in `status.nodes`, and empties the two fields that stand for them. An error changes nothing.
    pub async fn load(&self, workflow: &mut Workflow) -> Result<(), LoadError> {
        if let Some(nodes) = self.read(workflow, |json| serde_json::from_slice(&json)).await? {
            workflow.status.get_or_insert_default().nodes = nodes;
        }
        Ok(())
    }

    /// The same, but returns nodes that were compressed or offloaded, in a form that takes much less memory.
    pub async fn load_apart(&self, workflow: &mut Workflow) -> Result<Option<StoredNodes>, LoadError> {
        self.read(workflow, StoredNodes::parse).await
    }

    async fn read<T: Send + 'static>(
        &self,
        workflow: &mut Workflow,
        parse: fn(Vec<u8>) -> serde_json::Result<T>,
    ) -> Result<Option<T>, LoadError> {
        let Some(status) = &mut workflow.status else { return Ok(None) };
        let parse = move |json| parse(json).map_err(|error| error.to_string());
        let corrupt = |place: &str, problem| LoadError::Corrupt(format!("{place}: {problem}"));
        let mut nodes = None;
        if let Some(version) = status.offload_node_status_version.get() {
            let offload = self.databases.offload().ok_or(LoadError::NoDatabase)?;
            let row = offload.get(&workflow.metadata.uid, version).await.map_err(LoadError::Database)?;
            let parsed = blocking(move || parse(row.ok_or("the database has no such row")?.into_bytes())).await;
            nodes = Some(parsed.map_err(|problem| corrupt(&format!("offloaded version {version}"), problem))?);
        } else if let Some(text) = status.compressed_nodes.get().filter(|_| status.nodes.is_empty()).map(String::from) {
            let parsed =
                blocking(move || parse(compression::decompress(&text).map_err(|error| error.to_string())?)).await;
            nodes = Some(parsed.map_err(|problem| corrupt("status.compressedNodes", problem))?);
        }
        status.compressed_nodes = Text::default();
        status.offload_node_status_version = Text::default();
        Ok(nodes)
    }

    /// Readies a loaded workflow for an update, leaving one of the three fields set. An error changes nothing.
    pub async fn store(&self, workflow: &mut Workflow) -> Result<(), StoreError> {
        let Some(status) = workflow.status.as_mut().filter(|status| !status.nodes.is_empty()) else { return Ok(()) };
        let nodes = std::mem::take(&mut status.nodes);
        let json = Arc::new(NodesJson::Whole(nodes_to_json(nodes.iter().map(|(id, node)| (id.as_str(), node)), 0)));
        let rest = serde_json::to_vec(workflow).map_or(0, |json| json.len());
        let (namespace, uid) = (workflow.metadata.namespace.to_string(), workflow.metadata.uid.to_string());
        let status = workflow.status.get_or_insert_with(WorkflowStatus::default);
        status.nodes = nodes;
        if self.keeps_plain(rest + json.size()) {
            return Ok(());
        }
        match self.pack(&UnpackedNodes { namespace, uid, json, rest, was_offloaded: false }).await? {
            Packed::Compressed { text, .. } => status.compressed_nodes = text.into(),
            Packed::Offloaded { version } => status.offload_node_status_version = version.into(),
        }
        status.nodes = Dict::default();
        Ok(())
    }

    /// Whether a workflow that takes this many bytes with its nodes keeps them in `status.nodes`.
    pub fn keeps_plain(&self, size: usize) -> bool {
        size <= self.policy.max_size && !(self.policy.always_offloads && self.databases.offloads())
    }

    /// Compresses the nodes if that makes them fit, and offloads them otherwise.
    pub async fn pack(&self, unpacked: &UnpackedNodes) -> Result<Packed, StoreError> {
        let Some(offload) = self.databases.offload().filter(|_| self.databases.offloads()) else {
            let too_large = |why: String| StoreError::TooLarge(format!("{why}. {REMEDY}"));
            let text = compress(self.policy, unpacked).await.map_err(too_large)?;
            return Ok(Packed::Compressed { warning: warning(unpacked.rest + text.len(), self.policy.max_size), text });
        };
        if !self.policy.always_offloads
            && !unpacked.was_offloaded
            && let Ok(text) = compress(self.policy, unpacked).await
        {
            return Ok(Packed::Compressed { text, warning: None });
        }
        let json = unpacked.json.clone();
        let version = blocking(move || Ok(offload_version(json.pieces()))).await.map_err(StoreError::TooLarge)?;
        match offload.save_pieces(&unpacked.namespace, &unpacked.uid, &version, &unpacked.json).await {
            Ok(()) => Ok(Packed::Offloaded { version }),
            Err(error) if error.is_transient() => Err(StoreError::Database(error)),
            Err(error) => Err(StoreError::TooLarge(format!(
                "Its nodes take {} bytes, and the database refuses them: {error}. Raise the database's limit, such as \
                 max_allowed_packet, or split the workflow",
                unpacked.json.size()
            ))),
        }
    }

    /// Deletes an offloaded version that the workflow has left behind, unless it was saved again within `age`.
    pub async fn discard(&self, uid: &str, version: &str, age: Duration) -> Result<(), sql::Error> {
        let Some(offload) = self.databases.offload() else { return Ok(()) };
        offload.delete(uid, version, age).await.map(drop)
    }
}

/// The nodes at the lowest level at which they fit, or why they do not.
async fn compress(policy: Policy, unpacked: &UnpackedNodes) -> Result<String, String> {
    let (first, mut smallest) = (policy.compression, usize::MAX);
    let higher = first.higher_levels(unpacked.json.size()).map(|method| (method, &TRYING_HARDER));
    for (method, threads) in [(first, &COMPRESSING)].into_iter().chain(higher).collect::<Vec<_>>() {
        let (json, thread) = (unpacked.json.clone(), threads.acquire().await);
        let compressed = blocking(move || {
            let _thread = thread;
            compression::check_size(&json).map_err(|error| error.to_string())?;
            Ok(method.compress_pieces(json.pieces(), json.size()))
        });
        let text = compressed.await.map_err(|error| format!("{} bytes of nodes: {error}", unpacked.json.size()))?;
        smallest = smallest.min(unpacked.rest + text.len());
        if smallest <= policy.max_size {
            return Ok(text);
        }
    }
    Err(format!("compressed size {smallest} > maxSize {}", policy.max_size))
}

/// Nodes grow by about an eighth between writes, so a write falls within the last three tenths.
fn warning(size: usize, limit: usize) -> Option<String> {
    (size > limit / 10 * 7).then(|| {
        format!("the workflow takes {size} of at most {limit} bytes although its nodes are compressed. {REMEDY}")
    })
}

/// A library's panic counts as one more way in which these nodes cannot be had.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(count: u32) -> UnpackedNodes {
        let node = |number| {
            format!(r#""wf-{}":{{"name":"wf.each({number})"}}"#, argosy_core::names::hash(&format!("{number}")))
        };
        let json = format!("{{{}}}", (0..count).map(node).collect::<Vec<_>>().join(","));
        UnpackedNodes {
            namespace: String::new(),
            uid: String::new(),
            json: NodesJson::Whole(json).into(),
            rest: 100,
            was_offloaded: false,
        }
    }

    #[test]
    fn a_bad_setting_stands_for_the_default() {
        for (algorithm, level, chosen) in [
            (None, None, "gzip level 6"),
            (Some("lz4"), Some("9"), "gzip level 9"),
            (Some("gzip"), Some("0"), "gzip level 6"),
            (Some("zstd"), Some("5"), "zstd level 2"),
            (Some("brotli"), Some("0"), "brotli level 0"),
            (Some("brotli"), Some("best"), "brotli level 6"),
        ] {
            assert_eq!(choose_method(algorithm, level).to_string(), chosen);
        }
    }

    #[tokio::test]
    async fn a_higher_level_is_used_only_to_make_nodes_fit() {
        let (unpacked, fastest) = (unpacked(500), Method::new(Algorithm::Gzip, 1).unwrap());
        let within = |max_size| compress(Policy { max_size, compression: fastest, always_offloads: false }, &unpacked);
        let fast = fastest.compress(&unpacked.json.whole());
        assert_eq!(within(100 + fast.len()).await.unwrap(), fast);
        let small = within(99 + fast.len()).await.unwrap();
        assert!(
            small.len() < fast.len() && compression::decompress(&small).unwrap() == unpacked.json.whole().as_bytes()
        );
        assert!(within(200).await.unwrap_err().ends_with(" > maxSize 200"));
    }
}
