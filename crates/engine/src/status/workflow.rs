//! The workflow's own fields: its status apart from the nodes, and the metadata that the controller sets.

use std::ops::Deref;

use argosy_core::artifact_gc::FINALIZER;
use argosy_core::keys::{annotation, label};
use argosy_core::names::PodNames;
use argosy_core::{
    Condition, ObjectMeta, Outputs, Phase, SynchronizationStatus, Template, Time, WorkflowSpec, WorkflowStatus,
};
use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Durability, Nodes, Write};
use crate::WorkflowContext;
use crate::json::to_json;

/// The condition that records which limit a workflow has passed.
pub(crate) const LIMIT_EXCEEDED: &str = "LimitExceeded";
/// The condition which says that a status is nearly too large to store.
pub(crate) const SIZE_WARNING: &str = "SizeWarning";
const COMPLETED: &str = "Completed";

#[derive(Default)]
pub(crate) struct Fields {
    /// Without its nodes and its stored spec.
    status: WorkflowStatus,
    /// The JSON of the small fields as they are stored.
    stored: HashMap<&'static str, String>,
    /// The next write, as far as it is known before it is due. Boxed, since most workflows only wait.
    pending: Option<Box<Write>>,
    has_new_template: bool,
    /// The workflow's finalizers, for as long as that of artifact GC may have to join them.
    open_finalizers: Option<Vec<String>>,
    pub(super) is_edited: bool,
    pub(super) must_persist: bool,
}

impl Deref for Fields {
    type Target = WorkflowStatus;

    fn deref(&self) -> &WorkflowStatus {
        &self.status
    }
}

impl Fields {
    pub(super) fn restore(status: WorkflowStatus, metadata: &ObjectMeta, context: &WorkflowContext) -> Self {
        // Times are written even when they are unset, so a null is never taken to be there already.
        let stored = small_fields(&status).into_iter().filter_map(|(name, json)| Some((name, json?)));
        let stored = stored.filter(|(_, json)| json != "null").collect();
        // The API server takes no new finalizer on an object that is being deleted.
        let may_add_finalizer = !context.settings.artifact_gc_disabled
            && metadata.deletion_timestamp.and_then(Time::get).is_none()
            && !metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let open_finalizers = may_add_finalizer.then(|| metadata.finalizers.to_vec());
        let mut fields = Self { status, stored, open_finalizers, ..Self::default() };
        if context.is_new_attempt {
            fields.begin_attempt(context);
        }
        fields.stamp(metadata, context);
        fields
    }

    /// Clears what is left of an earlier attempt, or of the workflow that this one was resubmitted from.
    fn begin_attempt(&mut self, context: &WorkflowContext) {
        let gc_status = if self.may_add_finalizer() { json!({"notSpecified": true}) } else { json!({}) };
        let status = self.edit(Durability::Derivable);
        status.finished_at = Time::default();
        let is_kept = |condition: &&Condition| ![LIMIT_EXCEEDED, SIZE_WARNING].contains(&condition.kind.as_str());
        status.conditions = status.conditions.iter().filter(is_kept).cloned().collect();
        if !context.settings.artifact_gc_disabled {
            status.artifact_gc_status = Some(gc_status);
        }
        if self.condition(COMPLETED).is_some() {
            self.set_condition(COMPLETED, false, "", Durability::Derivable);
        }
    }

    /// Sets the labels that executions copy, so none may start before they are stored.
    fn stamp(&mut self, metadata: &ObjectMeta, context: &WorkflowContext) {
        let bucket = context.bucket.to_string();
        for (key, value) in [(label::BUCKET, &bucket), (label::POOL, &context.pool), (label::ATTEMPT, &context.attempt)]
        {
            if metadata.labels.text(key) != Some(value) {
                self.set_label(key, value, Durability::MustPersist);
            }
        }
        if metadata.annotations.text(annotation::POD_NAME_FORMAT).and_then(PodNames::parse).is_none() {
            self.set_annotation(annotation::POD_NAME_FORMAT, context.pod_names.as_str(), Durability::Derivable);
        }
    }

    fn edit(&mut self, durability: Durability) -> &mut WorkflowStatus {
        self.is_edited = true;
        self.must_persist |= durability == Durability::MustPersist;
        &mut self.status
    }

    fn edit_write(&mut self, durability: Durability) -> &mut Write {
        self.edit(durability);
        self.pending.get_or_insert_default()
    }

    pub(crate) fn set_label(&mut self, key: &str, value: &str, durability: Durability) {
        self.edit_write(durability).labels.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn set_annotation(&mut self, key: &str, value: &str, durability: Durability) {
        self.edit_write(durability).annotations.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn replace_spec(&mut self, spec: WorkflowSpec) {
        self.edit_write(Durability::Derivable).spec = Some(Box::new(spec));
    }

    pub(crate) fn keep_template_spec(&mut self, spec: &WorkflowSpec) {
        self.edit_write(Durability::Derivable).fields.push(("storedWorkflowTemplateSpec", Some(to_json(spec))));
    }

    /// Nothing here keeps Argo 3.6's map up to date. After a hand-back, Argo would wait for ever for a task result that
    /// the map calls incomplete and that is gone. It fills the map again from those that exist.
    pub(super) fn drop_task_results(&mut self) {
        self.edit_write(Durability::Derivable).fields.push(("taskResultsCompletionStatus", None));
    }

    /// The copy must persist, because the WorkflowTemplate that it comes from may be edited later.
    pub(crate) fn keep_template(&mut self, key: String, template: Template) {
        self.edit(Durability::MustPersist).stored_templates.insert(key, template);
        self.has_new_template = true;
    }

    /// The keys of artifacts mean nothing without their repository, whose ConfigMap may be edited later.
    pub(crate) fn keep_repository(&mut self, repository: Value) {
        self.edit(Durability::MustPersist).artifact_repository_ref = Some(repository);
    }

    pub(crate) fn may_add_finalizer(&self) -> bool {
        self.open_finalizers.is_some()
    }

    /// The finalizer must be stored before the first artifact is.
    pub(crate) fn add_artifact_finalizer(&mut self) {
        if let Some(mut finalizers) = self.open_finalizers.take() {
            finalizers.push(FINALIZER.to_owned());
            self.edit_write(Durability::MustPersist).finalizers = Some(finalizers);
            self.status.artifact_gc_status = Some(json!({}));
        }
    }

    /// The last node to publish a global output wins, which is a matter of timing.
    pub(crate) fn set_outputs(&mut self, outputs: Outputs) {
        self.edit(Durability::MustPersist).outputs = Some(outputs);
    }

    pub(crate) fn set_message(&mut self, message: &str) {
        if self.message != message {
            self.edit(Durability::Derivable).message = message.into();
        }
    }

    pub(crate) fn set_start(&mut self, start: Option<Timestamp>) {
        self.edit(Durability::Derivable).started_at = start.map(Time::from).unwrap_or_default();
    }

    pub(crate) fn set_volume_claims(&mut self, volumes: Vec<Value>) {
        self.edit(Durability::Derivable).persistent_volume_claims = volumes.into();
    }

    pub(crate) fn set_estimate(&mut self, seconds: Option<i64>) {
        self.edit(Durability::Derivable).estimated_duration = seconds;
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.edit(Durability::MustPersist).phase = phase;
        self.set_label(label::PHASE, phase.as_str(), Durability::MustPersist);
        self.set_label(label::COMPLETED, if phase.is_final() { "true" } else { "false" }, Durability::MustPersist);
    }

    pub(crate) fn complete(&mut self, now: Timestamp) {
        self.set_start(self.started_at.get().or(Some(now)));
        self.status.finished_at = now.into();
        self.set_condition(COMPLETED, true, "", Durability::MustPersist);
    }

    pub(crate) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub(crate) fn set_condition(&mut self, kind: &str, holds: bool, message: &str, durability: Durability) {
        let status = if holds { "True" } else { "False" };
        if self.condition(kind).is_some_and(|old| old.status == status && old.message == message) {
            return;
        }
        let new =
            Condition { kind: kind.into(), status: status.into(), message: message.into(), ..Condition::default() };
        let conditions = self.edit(durability).conditions.edit();
        match conditions.iter_mut().find(|condition| condition.kind == kind) {
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }

    pub(super) fn set_synchronization(&mut self, locks: Option<SynchronizationStatus>) {
        self.edit(Durability::Derivable).synchronization = locks;
    }

    /// Whether the next write is the first to say that the workflow runs.
    pub(super) fn is_starting(&self) -> bool {
        self.phase == Phase::Running && self.stored.get("phase").is_none_or(|phase| phase != r#""Running""#)
    }

    pub(super) fn take_write(&mut self, nodes: &Nodes) -> Write {
        let is_edited = self.is_edited;
        if nodes.len() > 0 {
            self.set_condition("PodRunning", nodes.running_pods > 0, "", Durability::Derivable);
        }
        self.status.progress = nodes.progress.to_string().into();
        if *self.status.resources_duration != *nodes.resources {
            self.status.resources_duration = nodes.resources.clone();
        }
        self.is_edited = false;
        self.must_persist = false;

        let mut write = *self.pending.take().unwrap_or_default();
        for (name, json) in if is_edited { small_fields(&self.status) } else { sums(&self.status).into() } {
            if self.stored.get(name) != json.as_ref() {
                match &json {
                    Some(json) => self.stored.insert(name, json.clone()),
                    None => self.stored.remove(name),
                };
                write.fields.push((name, json));
            }
        }
        if std::mem::take(&mut self.has_new_template) {
            write.fields.push(("storedTemplates", Some(to_json(&self.status.stored_templates))));
        }
        write
    }
}

/// The status's small fields as JSON, or `None` for those that are left out.
fn small_fields(status: &WorkflowStatus) -> Vec<(&'static str, Option<String>)> {
    let claims = &status.persistent_volume_claims;
    let mut fields = vec![
        ("phase", (status.phase != Phase::Unset).then(|| to_json(&status.phase))),
        ("startedAt", Some(to_json(&status.started_at))),
        ("finishedAt", Some(to_json(&status.finished_at))),
        ("estimatedDuration", status.estimated_duration.as_ref().map(to_json)),
        ("message", status.message.get().as_ref().map(to_json)),
        ("outputs", status.outputs.as_ref().map(to_json)),
        ("synchronization", status.synchronization.as_ref().map(to_json)),
        ("artifactRepositoryRef", status.artifact_repository_ref.as_ref().map(to_json)),
        ("artifactGCStatus", status.artifact_gc_status.as_ref().map(to_json)),
        ("persistentVolumeClaims", (!claims.is_empty()).then(|| to_json(claims))),
    ];
    fields.extend(sums(status));
    fields
}

/// Those of the small fields that change with the nodes.
fn sums(status: &WorkflowStatus) -> [(&'static str, Option<String>); 3] {
    [
        ("progress", status.progress.get().as_ref().map(to_json)),
        ("conditions", (!status.conditions.is_empty()).then(|| to_json(&status.conditions))),
        ("resourcesDuration", (!status.resources_duration.is_empty()).then(|| to_json(&status.resources_duration))),
    ]
}
