//! One Kubernetes object in a file.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use argosy_core::{API_VERSION, GROUP, ObjectMeta, Template, WorkflowSpec};
use argosy_engine::library::LibraryKey;
use argosy_expr::spelling;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::finding::{Finding, Remark};
use super::path::Path;
use super::schema::{self, Faults};
use super::source::Source;

/// The kinds that are read. All others are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Workflow,
    CronWorkflow,
    WorkflowTemplate,
    ClusterWorkflowTemplate,
    WorkflowEventBinding,
    ConfigMap,
}

impl Kind {
    const ARGOS: [Self; 5] = [
        Self::Workflow,
        Self::CronWorkflow,
        Self::WorkflowTemplate,
        Self::ClusterWorkflowTemplate,
        Self::WorkflowEventBinding,
    ];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Workflow => "Workflow",
            Self::CronWorkflow => "CronWorkflow",
            Self::WorkflowTemplate => "WorkflowTemplate",
            Self::ClusterWorkflowTemplate => "ClusterWorkflowTemplate",
            Self::WorkflowEventBinding => "WorkflowEventBinding",
            Self::ConfigMap => "ConfigMap",
        }
    }

    pub(crate) fn of_library(key: &LibraryKey) -> Self {
        if key.cluster { Self::ClusterWorkflowTemplate } else { Self::WorkflowTemplate }
    }

    pub(crate) fn is_template(self) -> bool {
        matches!(self, Self::WorkflowTemplate | Self::ClusterWorkflowTemplate)
    }

    /// Fails for a document that is meant to be one of Argo's, and whose kind is missing or misspelt.
    pub(super) fn of(document: &Value) -> Result<Option<Self>, Remark> {
        let [version, kind] = ["apiVersion", "kind"].map(|key| document[key].as_str().unwrap_or_default());
        let group = version.split('/').next().unwrap_or_default();
        let is_argos = group == GROUP || spelling::nearest(group, [GROUP]).is_some();
        match Self::ARGOS.into_iter().find(|known| known.as_str() == kind) {
            // Another project's kind of the same name has a group of its own.
            Some(kind) => Ok((is_argos || !version.contains('/')).then_some(kind)),
            None if kind == "ConfigMap" => Ok(Some(Self::ConfigMap)),
            None if version != API_VERSION => Ok(None),
            None if kind.is_empty()
                && ["entrypoint", "templates"].iter().any(|key| !document["spec"][key].is_null()) =>
            {
                Err(Remark::error(Path::default(), "kind is required"))
            }
            None => {
                let help = spelling::suggestion(kind, Self::ARGOS.map(Self::as_str));
                // Argo's other projects share the group, and Rollouts has `templates` too.
                let own_keys = ["entrypoint", "workflowSpec", "workflowTemplateRef"];
                if help.is_none() && own_keys.iter().all(|key| document["spec"][key].is_null()) {
                    return Ok(None);
                }
                Err(Remark::error(Path::of(&["kind"]), format!("unknown kind {kind}")).help(help))
            }
        }
    }
}

pub(crate) struct Object {
    pub source: Arc<Source>,
    pub kind: Kind,
    pub value: Value,
    document: usize,
    /// Where it is in its document, if that is a list of objects.
    root: Path,
    faults: OnceLock<Faults>,
    decoded: OnceLock<Result<Decoded, Remark>>,
}

/// An object as the controller reads it.
pub(crate) struct Decoded {
    pub metadata: ObjectMeta,
    /// A CronWorkflow's is its `workflowSpec`.
    pub spec: Arc<WorkflowSpec>,
    positions: HashMap<String, usize>,
}

impl Decoded {
    pub(crate) fn template(&self, name: &str) -> Option<&Template> {
        self.positions.get(name).map(|&position| &self.spec.templates[position])
    }
}

impl Object {
    pub(super) fn new(source: Arc<Source>, document: usize, root: Path, kind: Kind, value: Value) -> Self {
        Self { source, kind, value, document, root, decoded: OnceLock::new(), faults: OnceLock::new() }
    }

    /// What the schema and its rules find in it.
    pub(crate) fn faults(&self) -> Faults {
        self.faults.get_or_init(|| schema::ARGO.check(self.kind.as_str(), &self.value)).clone()
    }

    /// A copy whose workflow spec is changed. Findings on it still point into the file.
    pub(crate) fn with_spec(&self, change: impl FnOnce(&mut Value)) -> Self {
        let mut value = self.value.clone();
        let pointer = if self.kind == Kind::CronWorkflow { "/spec/workflowSpec" } else { "/spec" };
        if let Some(spec) = value.pointer_mut(pointer).filter(|spec| spec.is_object()) {
            change(spec);
        }
        Self::new(self.source.clone(), self.document, self.root.clone(), self.kind, value)
    }

    /// Its `name`, or else its `generateName`.
    pub(crate) fn name(&self) -> &str {
        let metadata = &self.value["metadata"];
        ["name", "generateName"].iter().find_map(|key| metadata[key].as_str().filter(|it| !it.is_empty())).unwrap_or("")
    }

    pub(crate) fn namespace(&self) -> &str {
        let namespace = self.value["metadata"]["namespace"].as_str();
        namespace.filter(|_| self.kind != Kind::ClusterWorkflowTemplate).unwrap_or_default()
    }

    pub(crate) fn spec_path(&self) -> Path {
        Path::of(if self.kind == Kind::CronWorkflow { &["spec", "workflowSpec"] } else { &["spec"] })
    }

    pub(crate) fn spec_value(&self) -> &Value {
        if self.kind == Kind::CronWorkflow { &self.value["spec"]["workflowSpec"] } else { &self.value["spec"] }
    }

    pub(crate) fn decoded(&self) -> Result<&Decoded, &Remark> {
        let decode_all = || {
            let spec: WorkflowSpec = decode(self.spec_value(), self.spec_path())?;
            let positions =
                spec.templates.iter().enumerate().rev().map(|(position, it)| (it.name.to_string(), position));
            let metadata = decode(&self.value["metadata"], Path::of(&["metadata"]))?;
            Ok(Decoded { metadata, positions: positions.collect(), spec: spec.into() })
        };
        self.decoded.get_or_init(decode_all).as_ref()
    }

    pub(crate) fn place(&self, mut remark: Remark) -> Finding {
        remark.path.0.splice(..0, self.root.0.iter().cloned());
        self.source.place(self.document, remark)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} in {}", self.kind.as_str(), self.name(), self.source.name)
    }
}

/// Decodes the value that is at `path`. One that is missing is empty.
pub(crate) fn decode<T: DeserializeOwned + Default>(value: &Value, path: Path) -> Result<T, Remark> {
    serde_path_to_error::deserialize(value).map(Option::unwrap_or_default).map_err(|error| {
        let path = error.path().iter().fold(path, |path, segment| match segment {
            serde_path_to_error::Segment::Seq { index } => path.index(*index),
            serde_path_to_error::Segment::Map { key } => path.key(key),
            _ => path,
        });
        let message = format!("{path}: {}", error.inner());
        Remark::error(path, message)
    })
}
