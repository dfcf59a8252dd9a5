//! Turns a run's changes into one JSON patch, which leaves unknown fields and explicit nulls alone.

use std::collections::BTreeMap;

use argosy_core::keys::label;
use argosy_core::pages::NodesJson;
use argosy_core::{Phase, Time, Workflow};
use argosy_engine::{Change, Section, Write};
use argosy_runtime::nodes::{Packed, StoreError, UnpackedNodes};
use argosy_runtime::{ApiError, Trouble};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The API server takes 10,000 operations in a patch, and 3 MiB.
const MAX_NODE_OPERATIONS: usize = 9_000;
/// A failure's message can quote what was too large to store.
const MAX_MESSAGE: usize = 4096;

/// The fields of a status that hold or stand for its nodes. At most one is set.
const PLAIN: &str = "nodes";
const COMPRESSED: &str = "compressedNodes";
const OFFLOADED: &str = "offloadNodeStatusVersion";
const NODE_FIELDS: [&str; 3] = [PLAIN, COMPRESSED, OFFLOADED];

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error(transparent)]
    Nodes(StoreError),
    #[error("the write was given up before it was sent")]
    Abandoned,
    #[error("cannot store the workflow's status: {0}")]
    Api(#[from] ApiError),
}

impl WriteError {
    /// Whether the trouble lies in what we wrote, rather than in who else wrote, in the server, or in a policy that
    /// the operator can mend.
    pub(crate) fn is_refusal(&self) -> bool {
        match self {
            Self::Nodes(_) => true,
            Self::Api(error) => match error.trouble() {
                Trouble::TooLarge => true,
                Trouble::Permanent => matches!(error.code(), Some(400 | 422)),
                _ => false,
            },
            Self::Abandoned => false,
        }
    }

    /// Whether the workflow is no longer the one that the write was meant for.
    pub(crate) fn is_overtaken(&self) -> bool {
        match self {
            Self::Api(error) => error.is_conflict() || error.is_not_found(),
            Self::Abandoned => true,
            Self::Nodes(_) => false,
        }
    }
}

/// What a write has stored.
#[derive(Debug)]
pub(crate) struct Receipt {
    /// The workflow's new version.
    pub(crate) version: String,
    pub(crate) placement: Option<Placement>,
}

/// What became of nodes that could not stay in `status.nodes`.
#[derive(Debug)]
pub(crate) enum Placement {
    Compressed {
        warning: Option<String>,
    },
    Offloaded {
        version: String,
    },
    /// They fit nowhere, and the workflow keeps those that it had.
    Refused {
        reason: String,
    },
}

/// Which parents the stored object has, and about how large its parts are.
#[derive(Debug)]
pub(crate) struct Shape {
    has_labels: bool,
    has_annotations: bool,
    has_status: bool,
    nodes: Nodes,
    metadata_size: usize,
    spec_size: usize,
    /// The fields of the status, other than the nodes in any form.
    field_sizes: BTreeMap<String, usize>,
}

#[derive(Debug, PartialEq, Eq)]
enum Nodes {
    Absent,
    Plain,
    Compressed,
    Offloaded,
    /// For this reason, they are not written any more.
    Refused(String),
}

/// A patch that may still lack its nodes, which take long to compress or offload.
#[derive(Debug)]
pub(crate) struct Draft {
    operations: Operations,
    to_pack: Option<NodesJson>,
    size_without_nodes: usize,
    was_offloaded: bool,
}

impl Shape {
    pub(crate) fn measure(json: &[u8], workflow: &Workflow) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(borrow)]
            metadata: Option<&'a RawValue>,
            spec: Option<&'a RawValue>,
            status: Option<BTreeMap<String, &'a RawValue>>,
        }
        let parts: Parts = serde_json::from_slice(json)?;
        let fields = parts.status.into_iter().flatten().filter(|(key, _)| !NODE_FIELDS.contains(&key.as_str()));
        Ok(Self {
            has_labels: !workflow.metadata.labels.is_empty(),
            has_annotations: !workflow.metadata.annotations.is_empty(),
            has_status: workflow.status.is_some(),
            nodes: match &workflow.status {
                Some(status) if !status.offload_node_status_version.is_empty() => Nodes::Offloaded,
                Some(status) if !status.compressed_nodes.is_empty() => Nodes::Compressed,
                Some(status) if !status.nodes.is_empty() => Nodes::Plain,
                _ => Nodes::Absent,
            },
            metadata_size: parts.metadata.map_or(0, |raw| raw.get().len()),
            spec_size: parts.spec.map_or(0, |raw| raw.get().len()),
            field_sizes: fields.map(|(key, raw)| (key, raw.get().len())).collect(),
        })
    }

    /// Drafts the patch, and takes it for applied: if it is not, the run is restored and the shape measured anew.
    pub(crate) fn draft(
        &mut self,
        write: &Write,
        version: &str,
        keeps_plain: impl FnOnce(usize) -> bool,
        nodes: impl FnOnce() -> NodesJson,
    ) -> Draft {
        let mut operations = Operations(String::new());
        // Unlike a `test`, which would fail as an invalid patch, this fails as a conflict.
        operations.add("/metadata", "resourceVersion", &json!(version).to_string());
        if !std::mem::replace(&mut self.has_status, true) {
            operations.add("", "status", "{}");
        }
        for change in write.changes().take_while(|change| change.section != Section::Nodes) {
            self.draft_change(&mut operations, change);
        }
        let fields: usize = self.field_sizes.iter().map(|(key, size)| key.len() + size + r#""":,"#.len()).sum();
        let size_without_nodes = self.metadata_size + self.spec_size + fields;
        let to_pack =
            self.draft_nodes(&mut operations, write, keeps_plain(size_without_nodes + write.nodes_size), nodes);
        Draft { operations, to_pack, size_without_nodes, was_offloaded: self.nodes == Nodes::Offloaded }
    }

    fn draft_change(&mut self, operations: &mut Operations, Change { section, key, json }: Change<'_>) {
        let parent: String = section.path().iter().flat_map(|name| ["/", name]).collect();
        let Some(json) = json else {
            if self.field_sizes.remove(key).is_some() {
                operations.remove(&parent, key);
            }
            return;
        };
        match section {
            Section::Labels if !self.has_labels => operations.add("/metadata", "labels", "{}"),
            Section::Annotations if !self.has_annotations => operations.add("/metadata", "annotations", "{}"),
            Section::Workflow => self.spec_size = json.len(),
            Section::Status => *self.field_sizes.entry(key.to_owned()).or_default() = json.len(),
            _ => {}
        }
        self.has_labels |= section == Section::Labels;
        self.has_annotations |= section == Section::Annotations;
        operations.add(&parent, key, &json);
    }

    /// Returns the JSON of all the nodes if they are to be packed.
    fn draft_nodes(
        &mut self,
        operations: &mut Operations,
        write: &Write,
        is_plain: bool,
        all_nodes: impl FnOnce() -> NodesJson,
    ) -> Option<NodesJson> {
        let is_packed = matches!(self.nodes, Nodes::Compressed | Nodes::Offloaded);
        if write.nodes_size == 0 || self.refusal().is_some() {
            return None;
        }
        if !is_plain {
            return (!is_packed || !write.nodes.is_empty()).then(all_nodes);
        }
        if is_packed || write.nodes.len() > MAX_NODE_OPERATIONS {
            operations.set_nodes(PLAIN, &all_nodes().whole());
        } else {
            if self.nodes == Nodes::Absent {
                operations.add("/status", PLAIN, "{}");
            }
            for (id, node) in &write.nodes {
                operations.add("/status/nodes", id, node);
            }
        }
        self.nodes = Nodes::Plain;
        None
    }

    /// Another patch has given the workflow an annotation.
    pub(crate) fn note_annotations(&mut self) {
        self.has_annotations = true;
    }

    pub(crate) fn placed(&mut self, placement: &Placement) {
        self.nodes = match placement {
            Placement::Compressed { .. } => Nodes::Compressed,
            Placement::Offloaded { .. } => Nodes::Offloaded,
            Placement::Refused { reason } => Nodes::Refused(reason.clone()),
        };
    }

    /// Why the stored nodes are behind the run's, and will stay so.
    pub(crate) fn refusal(&self) -> Option<&str> {
        if let Nodes::Refused(reason) = &self.nodes { Some(reason) } else { None }
    }
}

impl Draft {
    /// The nodes to pack, for [`Draft::place`].
    pub(crate) fn take_unpacked_nodes(&mut self, namespace: &str, uid: &str) -> Option<UnpackedNodes> {
        let json = self.to_pack.take()?.into();
        let (namespace, uid) = (namespace.to_owned(), uid.to_owned());
        Some(UnpackedNodes { namespace, uid, json, rest: self.size_without_nodes, was_offloaded: self.was_offloaded })
    }

    pub(crate) fn place(&mut self, packed: Packed) -> Placement {
        let (field, text, placement) = match packed {
            Packed::Compressed { text, warning } => (COMPRESSED, text, Placement::Compressed { warning }),
            Packed::Offloaded { version } => (OFFLOADED, version.clone(), Placement::Offloaded { version }),
        };
        self.operations.set_nodes(field, &Value::String(text).to_string());
        placement
    }

    pub(crate) fn finish(self) -> String {
        self.operations.0 + "]"
    }
}

/// A merge patch that ends a workflow, whatever state its status is in.
pub(crate) fn failure(version: &str, phase: Phase, message: &str, now: Time, has_started: bool) -> Value {
    let mut patch = json!({
        "metadata": {"resourceVersion": version, "labels": {label::PHASE: phase, label::COMPLETED: "true"}},
        "status": {
            "phase": phase,
            "message": &message[..message.floor_char_boundary(MAX_MESSAGE)],
            "finishedAt": now,
            "synchronization": null,
            "conditions": [{"type": "Completed", "status": "True"}],
        },
    });
    if !has_started {
        patch["status"]["startedAt"] = json!(now);
    }
    patch
}

/// A JSON array of operations, without its closing bracket.
#[derive(Debug)]
struct Operations(String);

impl Operations {
    /// Adds or replaces.
    fn add(&mut self, parent: &str, key: &str, json: &str) {
        self.begin("add", parent, key);
        self.0.extend([r#","value":"#, json, "}"]);
    }

    /// Removing what is absent would fail the patch, so the key is added first.
    fn remove(&mut self, parent: &str, key: &str) {
        self.add(parent, key, "0");
        self.begin("remove", parent, key);
        self.0.push('}');
    }

    fn set_nodes(&mut self, field: &str, json: &str) {
        for other in NODE_FIELDS.into_iter().filter(|other| *other != field) {
            self.remove("/status", other);
        }
        self.add("/status", field, json);
    }

    fn begin(&mut self, operation: &str, parent: &str, key: &str) {
        let path = Value::String(format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1")));
        self.0.push(if self.0.is_empty() { '[' } else { ',' });
        self.0.extend([r#"{"op":""#, operation, r#"","path":"#, &path.to_string()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::decode;

    /// An object on the server, and our idea of it.
    struct Stored(Value, Shape);

    impl Stored {
        fn new(object: Value) -> Self {
            let (_, shape) = decode(object.to_string().as_bytes()).unwrap();
            Self(object, shape)
        }

        /// Offloads what is over the limit, under its length. Returns the number of operations.
        fn write(&mut self, write: &Write, limit: usize, all_nodes: &Value) -> usize {
            let mut draft = self.1.draft(write, "7", |size| size <= limit, || NodesJson::Whole(all_nodes.to_string()));
            if let Some(json) = draft.to_pack.take().map(|json| json.whole().into_owned()) {
                self.1.placed(&draft.place(Packed::Offloaded { version: json.len().to_string() }));
            }
            let patch: json_patch::Patch = serde_json::from_str(&draft.finish()).unwrap();
            json_patch::patch(&mut self.0, &patch).unwrap();
            patch.len()
        }
    }

    fn nodes(count: usize) -> Value {
        (0..count).map(|index| (format!("n{index}"), json!({"phase": "Running"}))).collect()
    }

    fn writing(nodes: &Value) -> Write {
        let changed = nodes.as_object().unwrap().iter().map(|(id, node)| (id.as_str().into(), node.to_string()));
        Write { nodes: changed.collect(), nodes_size: nodes.to_string().len(), ..Write::default() }
    }

    #[test]
    fn missing_parents_are_made_once_and_keys_are_escaped() {
        let mut stored = Stored::new(json!({"metadata": {"annotations": null}, "spec": {}, "status": null}));
        for key in ["a/b~1", "c\"d"] {
            let texts = BTreeMap::from([(key.to_owned(), "\"x\"".to_owned())]);
            let write = Write { labels: texts.clone(), annotations: texts, ..writing(&json!({key: {}})) };
            stored.write(&write, 1000, &Value::Null);
        }
        let texts = json!({"a/b~1": "\"x\"", "c\"d": "\"x\""});
        assert_eq!(stored.0["metadata"], json!({"resourceVersion": "7", "labels": texts, "annotations": texts}));
        assert_eq!(stored.0["status"], json!({"nodes": {"a/b~1": {}, "c\"d": {}}}));
    }

    #[test]
    fn what_is_not_written_survives() {
        let status = json!({"future": 1, "message": "old", "nodes": {"kept": {"future": null}}});
        let mut stored = Stored::new(json!({"metadata": {"labels": {"team": "a"}}, "status": status}));
        let fields = vec![("message", None), ("outputs", None), ("finishedAt", Some("null".to_owned()))];
        let labels = [("b".to_owned(), "c".to_owned())].into();
        stored.write(&Write { fields, labels, ..writing(&nodes(1)) }, 1000, &Value::Null);
        let nodes = json!({"kept": {"future": null}, "n0": {"phase": "Running"}});
        assert_eq!(stored.0["status"], json!({"future": 1, "finishedAt": null, "nodes": nodes}));
        assert_eq!(stored.0["metadata"]["labels"], json!({"team": "a", "b": "c"}));
    }

    #[test]
    fn many_nodes_stay_within_the_servers_limit_on_operations() {
        let (mut stored, nodes) = (Stored::new(json!({"metadata": {}})), nodes(10_001));
        assert!(stored.write(&writing(&nodes), 1 << 20, &nodes) < 10);
        assert_eq!(stored.0["status"], json!({"nodes": nodes}));
    }

    #[test]
    fn nodes_are_packed_only_while_too_large_and_only_when_they_change() {
        for status in [json!({"nodes": nodes(1)}), json!({"compressedNodes": "H4sI"})] {
            let (mut stored, many) = (Stored::new(json!({"metadata": {}, "status": status})), nodes(100));
            stored.write(&writing(&many), 1000, &many);
            stored.write(&Write { nodes: Vec::new(), ..writing(&many) }, 1000, &Value::Null);
            assert_eq!(stored.0["status"], json!({OFFLOADED: many.to_string().len().to_string()}));

            let mut stored = Stored::new(stored.0);
            stored.write(&writing(&nodes(1)), 1000, &nodes(2));
            assert_eq!(stored.0["status"], json!({"nodes": nodes(2)}));
        }
    }

    #[test]
    fn after_a_refusal_only_the_other_fields_are_written() {
        let mut stored = Stored::new(json!({"metadata": {}, "status": {"compressedNodes": "H4sI"}}));
        stored.1.placed(&Placement::Refused { reason: "too large".into() });
        stored.write(&Write { fields: vec![("progress", Some("1".into()))], ..writing(&nodes(1)) }, 1000, &nodes(1));
        assert_eq!(stored.0["status"], json!({"compressedNodes": "H4sI", "progress": 1}));
    }
}
