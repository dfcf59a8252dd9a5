//! Finds, with no I/O, the artifacts of a workflow that are still to be deleted, and packs them into tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use argosy_core::artifact_gc::{PERIOD_ANNOTATION, POD_LABEL, Strategy};
use argosy_core::keys::label;
use argosy_core::location::Location;
use argosy_core::names::DEFAULT_POOL;
use argosy_core::{
    API_VERSION, Artifact, CustomResource, NodeArtifacts, NodeKind, NodeStatus, Object, Template, Time, Workflow,
    WorkflowArtifactGCTask, WorkflowSpec, WorkflowStatus,
};
use argosy_engine::{Settings, WorkflowContext};
use argosy_pods::build::artifact_gc::{self, Access};
use argosy_runtime::parse_bucket;
use serde_json::{Value, json};

/// A task takes no further artifact once it has this many bytes, or this many artifacts. Its results need room too.
const TASK_BYTES: usize = 384 << 10;
const TASK_ARTIFACTS: usize = 500;

#[derive(Default)]
pub(super) struct Backlog {
    /// What is to be deleted now, by the name of its pod.
    pub(super) batches: BTreeMap<String, Batch>,
    /// Why some of what is to be deleted now is in no batch.
    pub(super) fault: Option<(Strategy, String)>,
    /// Whether something waits for the workflow's deletion.
    pub(super) has_later: bool,
}

pub(super) struct Batch {
    pub(super) strategy: Strategy,
    pub(super) access: Access,
    nodes: BTreeMap<String, NodeArtifacts>,
    /// The value of the tasks' `PERIOD_ANNOTATION`.
    period: Option<String>,
}

/// What tasks and pods need to know of a finished workflow.
pub(super) fn context(workflow: &Workflow, settings: Settings) -> Arc<WorkflowContext> {
    let (metadata, spec) = (&workflow.metadata, spec(workflow));
    let repository = workflow.status.as_ref().and_then(|status| status.artifact_repository_ref.as_ref());
    let repository = repository.and_then(|kept| kept["artifactRepository"].as_object());
    Arc::new(WorkflowContext {
        name: metadata.name.to_string(),
        namespace: metadata.namespace.to_string(),
        uid: metadata.uid.to_string(),
        bucket: bucket(workflow),
        pool: metadata.labels.text(label::POOL).unwrap_or(DEFAULT_POOL).to_owned(),
        attempt: metadata.labels.text(label::ATTEMPT).unwrap_or_default().to_owned(),
        spec: WorkflowSpec {
            arguments: spec.arguments.clone(),
            service_account_name: spec.service_account_name.clone(),
            artifact_gc: spec.artifact_gc.clone(),
            ..WorkflowSpec::default()
        },
        artifact_repository: repository.cloned().unwrap_or_default(),
        settings: settings.into(),
        ..WorkflowContext::default()
    })
}

/// As the watch of finished workflows has it.
pub(super) fn bucket(workflow: &Workflow) -> u32 {
    workflow.metadata.labels.text(label::BUCKET).and_then(parse_bucket).unwrap_or(0)
}

/// The strategies whose time has come.
pub(super) fn due_strategies(workflow: &Workflow) -> &'static [Strategy] {
    match workflow.metadata.deletion_timestamp {
        Some(_) => &[Strategy::OnWorkflowCompletion, Strategy::OnWorkflowDeletion],
        None => &[Strategy::OnWorkflowCompletion],
    }
}

/// The spec that ran.
pub(super) fn spec(workflow: &Workflow) -> &WorkflowSpec {
    let stored = workflow.status.as_ref().and_then(|status| status.stored_workflow_template_spec.as_deref());
    stored.unwrap_or(&workflow.spec)
}

impl Backlog {
    /// The workflow must have its nodes. Only their `deleted` marks say what is done, so a retried workflow is
    /// collected again.
    pub(super) fn of(workflow: &Workflow, context: &Arc<WorkflowContext>) -> Self {
        let (mut backlog, policy) = (Self::default(), artifact_gc::policy(context));
        let Some(status) = &workflow.status else { return backlog };
        let period = workflow.metadata.creation_timestamp.and_then(Time::get).zip(status.finished_at.get());
        let period = period.map(|(created, finished)| format!("{created}/{finished}"));
        for (id, node) in status.nodes.iter().filter(|(_, node)| has_saved_its_outputs(node)) {
            for artifact in node.outputs.iter().flat_map(|outputs| &outputs.artifacts).filter(|it| is_stored(it)) {
                let Some(strategy) = Strategy::of(artifact, policy.as_ref()) else { continue };
                if !due_strategies(workflow).contains(&strategy) {
                    backlog.has_later = true;
                    continue;
                }
                let access = Access::of(artifact, policy.as_ref())
                    .map_err(|error| backlog.fault = Some((strategy, error.to_string())));
                let Ok(access) = access else { continue };
                let batch = backlog.batches.entry(access.pod_name(&context.name, strategy));
                let batch =
                    batch.or_insert_with(|| Batch { strategy, access, nodes: BTreeMap::new(), period: period.clone() });
                let listed = batch.nodes.entry(id.clone()).or_insert_with(|| NodeArtifacts {
                    archive_location: archive_location(spec(workflow), status, node, context),
                    ..NodeArtifacts::default()
                });
                let mut artifact = artifact.clone();
                artifact_gc::add_timeout(context, &mut artifact.unknown);
                listed.artifacts.insert(artifact.name.to_string(), artifact);
            }
        }
        backlog
    }

    /// Of a workflow that cannot be read.
    pub(super) fn unknown(cause: &str) -> Self {
        Self { fault: Some((Strategy::OnWorkflowCompletion, cause.to_owned())), ..Self::default() }
    }

    pub(super) fn has_due(&self) -> bool {
        !self.batches.is_empty() || self.fault.is_some()
    }
}

impl Batch {
    /// The service account of the standing workers that could do it. They have no plugins.
    pub(super) fn standing_account(&self) -> Option<&str> {
        let mut locations = self.nodes.values().flat_map(NodeArtifacts::locations);
        self.access.standing_account().filter(|_| locations.all(|location| location.plugin().is_none()))
    }

    /// The tasks to create, on offer to the standing workers of a service account if one is given.
    pub(super) fn tasks(&self, pod: &str, workflow: &WorkflowContext, offer: Option<&str>) -> Vec<Value> {
        let mut labels = json!({POD_LABEL: artifact_gc::task_label(pod), label::WORKFLOW: workflow.name});
        labels[label::ATTEMPT] = workflow.attempt.as_str().into();
        labels[label::BUCKET] = workflow.bucket.to_string().into();
        if let Some(account) = offer {
            labels[label::STANDING] = account.into();
        }
        let annotations: Value = self.period.iter().map(|period| (PERIOD_ANNOTATION, period.as_str())).collect();
        let task = |(index, nodes): (usize, Value)| {
            let (name, owners) = (format!("{pod}-{index}"), [workflow.owner_reference()]);
            json!({
                "apiVersion": API_VERSION,
                "kind": WorkflowArtifactGCTask::KIND,
                "metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": owners},
                "spec": {"artifactsByNode": nodes},
            })
        };
        self.parts().into_iter().enumerate().map(task).collect()
    }

    fn parts(&self) -> Vec<Value> {
        let mut parts = Vec::new();
        let mut part = json!({});
        let mut bytes = 0;
        let mut count = 0;
        for (id, node) in &self.nodes {
            for (name, artifact) in node.artifacts.iter() {
                if bytes >= TASK_BYTES || count >= TASK_ARTIFACTS {
                    parts.push(std::mem::replace(&mut part, json!({})));
                    bytes = 0;
                    count = 0;
                }
                if part.get(id).is_none() {
                    part[id] =
                        json!(NodeArtifacts { archive_location: node.archive_location.clone(), ..Default::default() });
                    bytes += id.len() + part[id].to_string().len();
                }
                let artifact = json!(artifact);
                bytes += name.len() + artifact.to_string().len();
                count += 1;
                part[id]["artifacts"][name] = artifact;
            }
        }
        parts.push(part);
        parts
    }
}

/// Whether any artifact is still stored, whatever its strategy.
pub(super) fn has_artifacts(workflow: &Workflow) -> bool {
    let nodes = workflow.status.iter().flat_map(|status| status.nodes.values());
    nodes.flat_map(|node| node.outputs.iter().flat_map(|outputs| &outputs.artifacts)).any(is_stored)
}

/// A cache hit shows the artifacts of whichever node filled the cache.
fn has_saved_its_outputs(node: &NodeStatus) -> bool {
    node.kind == NodeKind::Pod && node.memoization_status.as_ref().is_none_or(|cache| cache.hit != Some(true))
}

/// An optional artifact that was never made has no place.
fn is_stored(artifact: &Artifact) -> bool {
    let has_place = |location: Location| location.is_complete() || location.key().is_some();
    artifact.deleted != Some(true) && Location::of(&artifact.unknown).is_some_and(has_place)
}

/// Where the node's keys lead: its template's own `archiveLocation`, or else the workflow's repository.
fn archive_location(
    spec: &WorkflowSpec,
    status: &WorkflowStatus,
    node: &NodeStatus,
    context: &Arc<WorkflowContext>,
) -> Option<Object> {
    let templates = template_of(spec, status, node).into_iter().chain(spec.template_defaults.as_deref());
    let own = templates.filter_map(|template| Location::of(template.archive_location.as_ref()?));
    let location = own.into_iter().find(Location::is_complete);
    let mut holder = Object::new();
    location.or_else(|| Location::of_repository(&context.artifact_repository))?.put_in(&mut holder);
    artifact_gc::add_timeout(context, &mut holder);
    Some(artifact_gc::archive_location(context, node, holder))
}

/// Templates of different WorkflowTemplates may share a name, and inline ones have none.
fn template_of<'a>(spec: &'a WorkflowSpec, status: &'a WorkflowStatus, node: &NodeStatus) -> Option<&'a Template> {
    let mut steps = Vec::new();
    let mut node = node;
    while node.template().is_empty() && steps.len() < status.nodes.len() {
        steps.push(node.display_name.split('(').next().unwrap_or_default());
        node = status.nodes.get(node.boundary_id.as_str())?;
    }
    let scope = match &node.template_ref {
        Some(reference) if reference.cluster_scope == Some(true) => format!("cluster/{}", reference.name),
        Some(reference) => format!("namespaced/{}", reference.name),
        None => node.template_scope.to_string(),
    };
    let named = status.stored_templates.get(&format!("{scope}/{}", node.template()));
    let named = named.or_else(|| spec.template(node.template()))?;
    steps.into_iter().try_rfold(named, |outer, name| outer.calls().find(|step| step.name == name)?.inline.as_deref())
}
