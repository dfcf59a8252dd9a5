//! Turns a run's changes into one JSON patch, which leaves unknown fields and explicit nulls alone.

use std::collections::BTreeMap;

use argosy_core::keys::label;
use argosy_core::{Phase, Time, Workflow, compression};
use argosy_engine::Write;
use argosy_runtime::ApiError;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The API server takes 10,000 operations in a patch, and 3 MiB.
const MAX_NODE_OPERATIONS: usize = 9_000;
/// A failure's message can quote what was too large to store.
const MAX_MESSAGE: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("workflow is longer than maximum allowed size. compressed size {size} > maxSize {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("cannot store the workflow's status: {0}")]
    Api(#[from] ApiError),
}

impl WriteError {
    /// Whether the trouble lies in what we wrote, rather than in who else wrote or in the server.
    pub(crate) fn is_refusal(&self) -> bool {
        match self {
            Self::TooLarge { .. } => true,
            Self::Api(ApiError::Status { code: 400 | 403 | 413 | 422, .. }) => true,
            Self::Api(ApiError::Status { message, .. }) => {
                message.contains("request is too large") || message.contains("larger than max")
            }
            Self::Api(_) => false,
        }
    }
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
    /// The fields of the status, other than the nodes in either form.
    field_sizes: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Nodes {
    Absent,
    Plain,
    Compressed,
}

/// A patch that may still lack its compressed nodes, which take long to make.
#[derive(Debug)]
pub(crate) struct Draft {
    operations: Operations,
    to_compress: Option<String>,
    size_without_nodes: usize,
    limit: usize,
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
        let fields = parts.status.into_iter().flatten().filter(|(key, _)| key != "nodes" && key != "compressedNodes");
        Ok(Self {
            has_labels: !workflow.metadata.labels.is_empty(),
            has_annotations: !workflow.metadata.annotations.is_empty(),
            has_status: workflow.status.is_some(),
            nodes: match &workflow.status {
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
        limit: usize,
        nodes: impl FnOnce() -> String,
    ) -> Draft {
        let mut operations = Operations(String::new());
        // Unlike a `test`, which would fail as an invalid patch, this fails as a conflict.
        operations.add("/metadata", "resourceVersion", &json!(version).to_string());
        operations.add_texts("labels", &write.labels, &mut self.has_labels);
        operations.add_texts("annotations", &write.annotations, &mut self.has_annotations);
        if let Some(spec) = &write.spec {
            let spec = serde_json::to_string(spec).expect("a spec serializes");
            self.spec_size = spec.len();
            operations.add("", "spec", &spec);
        }
        if !std::mem::replace(&mut self.has_status, true) {
            operations.add("", "status", "{}");
        }
        for (key, value) in &write.fields {
            match value {
                Some(value) => {
                    self.field_sizes.insert((*key).to_owned(), value.len());
                    operations.add("/status", key, value);
                }
                None if self.field_sizes.remove(*key).is_some() => operations.remove("/status", key),
                None => {}
            }
        }
        let fields: usize = self.field_sizes.iter().map(|(key, size)| key.len() + size + r#""":,"#.len()).sum();
        let size_without_nodes = self.metadata_size + self.spec_size + fields;
        let mut draft = Draft { operations, to_compress: None, size_without_nodes, limit };
        self.draft_nodes(&mut draft, write, nodes);
        draft
    }

    fn draft_nodes(&mut self, draft: &mut Draft, write: &Write, all_nodes: impl FnOnce() -> String) {
        let operations = &mut draft.operations;
        if draft.size_without_nodes + write.nodes_size > draft.limit {
            if self.nodes != Nodes::Compressed {
                operations.remove("/status", "nodes");
            }
            if self.nodes != Nodes::Compressed || !write.nodes.is_empty() {
                draft.to_compress = Some(all_nodes());
            }
            self.nodes = Nodes::Compressed;
        } else if self.nodes == Nodes::Compressed || write.nodes.len() > MAX_NODE_OPERATIONS {
            operations.remove("/status", "compressedNodes");
            operations.add("/status", "nodes", &all_nodes());
            self.nodes = Nodes::Plain;
        } else if !write.nodes.is_empty() {
            if std::mem::replace(&mut self.nodes, Nodes::Plain) == Nodes::Absent {
                operations.add("/status", "nodes", "{}");
            }
            for (id, node) in &write.nodes {
                operations.add("/status/nodes", id, node);
            }
        }
    }
}

impl Draft {
    pub(crate) fn is_slow(&self) -> bool {
        self.to_compress.is_some()
    }

    pub(crate) fn finish(mut self, compression_level: u32) -> Result<String, WriteError> {
        if let Some(nodes) = self.to_compress {
            let compressed = compression::compress(&nodes, compression_level);
            let size = self.size_without_nodes + compressed.len();
            if size > self.limit {
                return Err(WriteError::TooLarge { size, limit: self.limit });
            }
            self.operations.add("/status", "compressedNodes", &format!("\"{compressed}\""));
        }
        self.operations.0.push(']');
        Ok(self.operations.0)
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
        self.0.push_str(r#","value":"#);
        self.0.push_str(json);
        self.0.push('}');
    }

    /// Removing what is absent would fail the patch, so the key is added first.
    fn remove(&mut self, parent: &str, key: &str) {
        self.add(parent, key, "0");
        self.begin("remove", parent, key);
        self.0.push('}');
    }

    fn add_texts(&mut self, map: &str, texts: &BTreeMap<String, String>, exists: &mut bool) {
        if !texts.is_empty() && !std::mem::replace(exists, true) {
            self.add("/metadata", map, "{}");
        }
        for (key, text) in texts {
            self.add(&format!("/metadata/{map}"), key, &json!(text).to_string());
        }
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

        /// Returns the number of operations.
        fn write(&mut self, write: &Write, limit: usize, all_nodes: &Value) -> Result<usize, WriteError> {
            let patch = self.1.draft(write, "7", limit, || all_nodes.to_string()).finish(6)?;
            let patch: json_patch::Patch = serde_json::from_str(&patch).unwrap();
            json_patch::patch(&mut self.0, &patch).unwrap();
            Ok(patch.len())
        }
    }

    fn nodes(count: usize) -> Value {
        (0..count).map(|index| (format!("n{index}"), json!({"phase": "Running"}))).collect()
    }

    fn writing(nodes: &Value) -> Write {
        let changed = nodes.as_object().unwrap().iter().map(|(id, node)| (id.clone(), node.to_string()));
        Write { nodes: changed.collect(), nodes_size: nodes.to_string().len(), ..Write::default() }
    }

    #[test]
    fn missing_parents_are_made_once_and_keys_are_escaped() {
        let mut stored = Stored::new(json!({"metadata": {"annotations": null}, "spec": {}, "status": null}));
        for key in ["a/b~1", "c\"d"] {
            let texts = BTreeMap::from([(key.to_owned(), "\"x\"".to_owned())]);
            let write = Write { labels: texts.clone(), annotations: texts, ..writing(&json!({key: {}})) };
            stored.write(&write, 1000, &Value::Null).unwrap();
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
        stored.write(&Write { fields, labels, ..writing(&nodes(1)) }, 1000, &Value::Null).unwrap();
        let nodes = json!({"kept": {"future": null}, "n0": {"phase": "Running"}});
        assert_eq!(stored.0["status"], json!({"future": 1, "finishedAt": null, "nodes": nodes}));
        assert_eq!(stored.0["metadata"]["labels"], json!({"team": "a", "b": "c"}));
    }

    #[test]
    fn many_nodes_stay_within_the_servers_limit_on_operations() {
        let (mut stored, nodes) = (Stored::new(json!({"metadata": {}})), nodes(10_001));
        assert!(stored.write(&writing(&nodes), 1 << 20, &nodes).unwrap() < 10);
        assert_eq!(stored.0["status"], json!({"nodes": nodes}));
    }

    #[test]
    fn nodes_are_compressed_only_while_too_large() {
        let (mut stored, many) = (Stored::new(json!({"metadata": {}, "status": {"nodes": nodes(1)}})), nodes(100));
        stored.write(&writing(&many), 1000, &many).unwrap();
        assert!(stored.0["status"].get("nodes").is_none());
        assert_eq!(decode(stored.0.to_string().as_bytes()).unwrap().0.status.unwrap().nodes.len(), 100);

        let mut stored = Stored::new(stored.0);
        stored.write(&writing(&nodes(1)), 1000, &nodes(2)).unwrap();
        assert_eq!(stored.0["status"], json!({"nodes": nodes(2)}));
    }

    #[test]
    fn what_does_not_fit_compressed_is_refused_in_argos_words() {
        let (mut stored, many) = (Stored::new(json!({"metadata": {}})), nodes(2000));
        let error = stored.write(&writing(&many), 1000, &many).unwrap_err();
        assert!(error.is_refusal() && error.to_string().starts_with("workflow is longer than maximum allowed size."));
    }
}
