//! Which replica serves a CronWorkflow and its workflows, and the labels that spare the others their changes.
//!
//! The bucket follows from the CronWorkflow's namespace and name, so no edit moves it and no tick waits for a label.
//! Every replica sees what has no label, and the one that holds its bucket adds that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use argosy_core::{CronWorkflow, CustomResource, names};
use argosy_runtime::{ApiRequest, Buckets, Client, Environment, Header, Priority, Resource};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// Reconciles wait for their deletions in the same queue, so labels must not fill it.
const LABELS_AT_ONCE: usize = 2;
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);

pub(crate) fn of_name(namespace: &str, name: &str) -> u32 {
    names::bucket(&format!("{namespace}/{name}"))
}

pub(crate) fn of_cron(cron: &Header) -> u32 {
    of_name(&cron.namespace, &cron.name)
}

/// A workflow that only has the label of a CronWorkflow's children belongs to none, and any bucket will do.
pub(crate) fn of_child(workflow: &Header) -> u32 {
    let owner = workflow.owner_references.iter().find(|owner| owner.kind == CronWorkflow::KIND);
    of_name(&workflow.namespace, owner.map_or(&workflow.name, |owner| &owner.name))
}

/// Labels the objects of one watch.
pub(crate) struct Labeller {
    /// Absent if this replica is alone, and so needs no labels.
    client: Option<Client>,
    resource: Resource,
    key: &'static str,
    slots: Arc<Semaphore>,
    /// With the bucket, by UID.
    pending: HashMap<String, (u32, AbortOnDropHandle<()>)>,
}

impl Labeller {
    pub(crate) fn new(environment: &Environment, resource: Resource, key: &'static str) -> Self {
        let client = (!environment.shard.is_alone()).then(|| environment.client.clone());
        Self { client, resource, key, slots: Arc::new(Semaphore::new(LABELS_AT_ONCE)), pending: HashMap::new() }
    }

    /// Takes note of an object that is labelled with the bucket `given`, and belongs in `home`.
    pub(crate) fn seen(&mut self, object: &Header, given: Option<u32>, home: u32, is_held: bool) {
        self.left(&object.uid);
        // Under a wrong label, the replica that should serve it does not see it.
        let is_due = given.map_or(is_held, |given| given != home);
        let Some(client) = self.client.clone().filter(|_| is_due) else { return };
        let Header { namespace, name, uid, .. } = object.clone();
        let patch = json!({"metadata": {"uid": uid, "labels": {self.key: home.to_string()}}});
        let request = ApiRequest::merge_patch(self.resource, &namespace, &name, &patch)
            .metadata_only()
            .priority(Priority::Background);
        let (slots, kind) = (self.slots.clone(), self.resource.plural);
        let label = async move {
            loop {
                let slot = slots.acquire().await;
                // Boxed, so that the task is small while it waits for a slot.
                match Box::pin(client.send_with_retry(&request)).await {
                    Err(error) if !error.is_not_found() && !error.is_conflict() => {
                        tracing::warn!(kind, namespace, name, %error, "cannot set the bucket; trying again later");
                    }
                    _ => return,
                }
                drop(slot);
                tokio::time::sleep(REFUSAL_PAUSE).await;
            }
        };
        self.pending.insert(uid, (given.unwrap_or(home), AbortOnDropHandle::new(tokio::spawn(label))));
    }

    pub(crate) fn left(&mut self, uid: &str) {
        if self.pending.remove(uid).is_some() && self.pending.is_empty() {
            self.pending.shrink_to_fit();
        }
    }

    pub(crate) fn dropped(&mut self, lost: Buckets) {
        self.pending.retain(|_, (bucket, task)| !lost.contains(*bucket) && !task.is_finished());
    }
}

#[cfg(test)]
mod tests {
    use argosy_runtime::Object;
    use jiff::Timestamp;
    use jiff::tz::TimeZone;

    use super::*;
    use crate::cron::Cron;

    #[test]
    fn a_child_is_in_its_cron_workflows_bucket_and_labelled_so_whatever_the_spec_says() {
        let key = argosy_core::keys::label::CRON_BUCKET;
        for name in ["a", "b", "c"] {
            let spec = json!({"workflowMetadata": {"labels": {key: "x"}}});
            let cron = json!({"metadata": {"namespace": "team", "name": name, "uid": "u"}, "spec": spec}).to_string();
            let home = of_cron(&Object::parse(cron.clone().into()).unwrap().header);
            let mut child =
                Cron::read(cron.as_bytes()).unwrap().child(Timestamp::UNIX_EPOCH, None, "gold", &TimeZone::UTC);
            child["metadata"]["namespace"] = "team".into();
            assert_eq!(of_child(&Object::parse(child.to_string().into()).unwrap().header), home);
            assert_eq!(child["metadata"]["labels"][key], home.to_string());
        }
    }
}
