//! The pool and bucket that a workflow belongs to, and the patches that say so.

use argosy_core::keys::label;
use argosy_core::{CustomResource, Workflow, names};
use argosy_runtime::{ApiRequest, Header, Object, Owner, Priority, Resource};
use serde_json::{Value, json};

use crate::stored;

/// How the message of a workflow whose pool has no replica begins.
const VACANCY: &str = "Waiting for a replica of the pool ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub(crate) pool: String,
    pub(crate) bucket: u32,
}

impl Home {
    /// What the workflow's labels say. Where one is missing, what it will be given.
    pub(crate) fn of(workflow: &Object, pool_of: impl FnOnce(&str) -> String) -> Self {
        let Header { namespace, uid, bucket, .. } = &workflow.header;
        let pool = labelled_pool(workflow).unwrap_or_else(|| pool_of(namespace));
        Self { pool, bucket: bucket.unwrap_or_else(|| names::bucket(uid)) }
    }

    /// Moves the workflow here, unless it has changed since.
    pub(crate) fn label_workflow(&self, workflow: &Header) -> ApiRequest {
        amend(workflow, json!({"metadata": {"labels": self.labels()}}))
    }

    /// Moves a pod, task result or task set here. With the UID, it fails on a later object of the same name.
    pub(crate) fn label_child(&self, resource: Resource, namespace: &str, name: &str, uid: &str) -> ApiRequest {
        let patch = json!({"metadata": {"uid": uid, "labels": self.labels()}});
        ApiRequest::merge_patch(resource, namespace, name, &patch).metadata_only().priority(Priority::Normal)
    }

    /// Tells the workflow's user that this pool has no replica.
    pub(crate) fn vacancy_message(&self) -> String {
        format!("{VACANCY}{:?}", self.pool)
    }

    fn labels(&self) -> Value {
        json!({label::BUCKET: self.bucket.to_string(), label::POOL: self.pool})
    }
}

pub(crate) fn labelled_pool(workflow: &Object) -> Option<String> {
    stored::labels(&workflow.body).text(label::POOL).filter(|pool| !pool.is_empty()).map(String::from)
}

pub(crate) fn is_vacancy_message(message: &str) -> bool {
    message.starts_with(VACANCY)
}

/// Sets or removes the workflow's message, unless it has changed since.
pub(crate) fn set_message(workflow: &Header, message: Option<&str>) -> ApiRequest {
    amend(workflow, json!({"status": {"message": message}}))
}

/// The workflow that a pod, task result or task set belongs to.
pub(crate) fn owner(child: &Header) -> Option<&Owner> {
    child.owner_references.iter().find(|owner| owner.kind == Workflow::KIND)
}

fn amend(workflow: &Header, mut patch: Value) -> ApiRequest {
    patch["metadata"]["resourceVersion"] = workflow.resource_version.as_str().into();
    ApiRequest::merge_patch(Resource::of::<Workflow>(), &workflow.namespace, &workflow.name, &patch).metadata_only()
}
