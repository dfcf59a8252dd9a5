//! Reads a workflow with its nodes, wherever they are kept, and its pods.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use argosy_core::keys::{annotation, label};
use argosy_core::location::Location;
use argosy_core::names::PodNames;
use argosy_core::{
    Artifact, NodeKind, NodeStatus, ObjectMeta, Phase, Template, Workflow, WorkflowSpec, WorkflowStatus,
};
use argosy_engine::worker_pool;
use argosy_pods::observed::PodPhase;
use argosy_repair::Templates;
use argosy_runtime::{ApiRequest, Resource, decode};
use futures::future::join_all;

use super::Inquiry;
use super::report::Cause;
use crate::cluster::pod::Pod;
use crate::cluster::store::DecodeNodes;

/// Of a workflow with more steps than this, the finished pods are not listed: 10,000 would be 100 MB.
const MOST_PODS_LISTED: usize = 500;
/// This many of its failed steps' pods are then read one by one.
const MOST_PODS_READ: usize = 30;

#[derive(Default)]
pub(crate) struct Subject {
    pub metadata: ObjectMeta,
    pub spec: WorkflowSpec,
    pub status: WorkflowStatus,
    /// By node ID. One that has none, such as the agent's, is under its own name.
    pub pods: HashMap<String, Pod>,
    /// Those of its namespace, if it asks for a worker pool anywhere.
    pub workers: Vec<Pod>,
    /// Whether the pods could be listed, so that one missing from `pods` does not exist.
    pub sees_pods: bool,
    /// Whether that holds only for unfinished steps, because the workflow is large.
    pub lacks_finished_pods: bool,
    /// Whether it has been deleted, and comes from the archive.
    pub is_archived: bool,
    /// Whether the nodes could not be read, so that those here are made up from the pods.
    pub lacks_nodes: bool,
}

impl Subject {
    pub(crate) fn new(workflow: Workflow) -> Self {
        let Workflow { metadata, spec, status, .. } = workflow;
        Self { metadata, spec, status: status.unwrap_or_default(), ..Self::default() }
    }

    /// As locks name their holders.
    pub(super) fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// What follows `argo resume` or `argo logs`.
    pub(crate) fn as_argument(&self) -> String {
        format!("{} -n {}", self.metadata.name, self.metadata.namespace)
    }

    pub(super) fn instance(&self) -> Option<&str> {
        self.metadata.labels.text(label::INSTANCE_ID).filter(|id| !id.is_empty())
    }

    /// Its own spec, then the one that it refers to.
    pub(crate) fn specs(&self) -> impl Iterator<Item = &WorkflowSpec> {
        [&self.spec].into_iter().chain(self.status.stored_workflow_template_spec.as_deref())
    }

    pub(crate) fn template(&self, node: &NodeStatus) -> Option<&Template> {
        self.templates().of_node(node)
    }

    pub(crate) fn templates(&self) -> Templates<'_> {
        Templates::new(&self.spec, &self.status)
    }

    pub(crate) fn pod(&self, node: &NodeStatus) -> Option<&Pod> {
        self.pods.get(node.id.as_str())
    }

    pub(crate) fn may_have_pod(&self, node: &NodeStatus) -> bool {
        self.pod(node).is_some() || !self.sees_pods || self.lacks_finished_pods && node.phase.is_final()
    }

    /// Whether the node has no pod, and its template asks for a worker pool or inherits one.
    pub(crate) fn is_on_worker(&self, node: &NodeStatus) -> bool {
        let defaults = self.specs().filter_map(|spec| spec.template_defaults.as_deref());
        let mut templates = self.template(node).into_iter().chain(defaults);
        node.kind == NodeKind::Pod && self.pod(node).is_none() && templates.any(worker_pool::is_requested)
    }

    fn asks_for_workers(&self) -> bool {
        let own = self.specs().flat_map(|spec| spec.templates.iter().chain(spec.template_defaults.as_deref()));
        own.chain(self.status.stored_templates.values()).any(worker_pool::is_requested)
    }

    /// The store that completes those of a step's artifacts that have only a key.
    pub(crate) fn store(&self, template: Option<&Template>) -> Option<Location> {
        let own = template.and_then(|template| Location::of(template.archive_location.as_ref()?));
        let reference = self.status.artifact_repository_ref.as_ref();
        let repository = || Location::of_repository(reference?.get("artifactRepository")?.as_object()?);
        own.filter(Location::is_complete).or_else(repository)
    }

    /// Where one of the node's artifacts is.
    pub(crate) fn locate(&self, node: &NodeStatus, artifact: &Artifact) -> anyhow::Result<Location> {
        let location =
            Location::of(&artifact.unknown).and_then(|it| it.completed(self.store(self.template(node)).as_ref()));
        location.context("the workflow does not say which store has it")
    }

    /// The name that its pod has, or had.
    pub(crate) fn pod_name(&self, node: &NodeStatus) -> String {
        let format = self.metadata.annotations.text(annotation::POD_NAME_FORMAT).and_then(PodNames::parse);
        let worked_out = || format.unwrap_or_default().pod_name(&self.metadata.name, node.template(), &node.id);
        self.pod(node).map_or_else(worked_out, |pod| pod.metadata.name.to_string())
    }

    pub(crate) fn label(&self, node: &NodeStatus) -> String {
        crate::offline::tree::label(&self.metadata.name, &node.name, node.template())
    }

    pub(super) fn at(&self, node: &NodeStatus, cause: Cause) -> Cause {
        let pod = self.pod(node).map(|pod| pod.metadata.name.to_string());
        Cause {
            node_id: Some(node.id.to_string()),
            node: Some(self.label(node)).filter(|label| !label.is_empty()),
            pod,
            ..cause
        }
    }

    fn make_up_nodes(&mut self) {
        let node = |(id, pod): (&String, &Pod)| {
            let node = NodeStatus {
                id: id.as_str().into(),
                name: pod.metadata.annotations.text(annotation::NODE_NAME)?.into(),
                kind: NodeKind::Pod,
                phase: match pod.status.phase {
                    PodPhase::Pending => Phase::Pending,
                    PodPhase::Running | PodPhase::Unknown => Phase::Running,
                    PodPhase::Succeeded => Phase::Succeeded,
                    PodPhase::Failed => Phase::Failed,
                },
                message: pod.status.message.clone(),
                started_at: pod.metadata.creation_timestamp,
                ..NodeStatus::default()
            };
            Some((id.clone(), node))
        };
        self.status.nodes = self.pods.iter().filter_map(node).collect();
        self.lacks_nodes = true;
    }
}

impl Inquiry<'_> {
    pub(super) async fn find_subject(&mut self, name: &str, decode: impl DecodeNodes) -> anyhow::Result<Subject> {
        let (workflow, is_archived) = self.arguments.store.live_or_archived(self.cluster, name).await?;
        if is_archived {
            self.note("It has been deleted, and this is its copy in the archive".to_owned());
        }
        Ok(Subject { is_archived, ..self.subject_with(workflow, decode).await })
    }

    pub(super) async fn subject(&mut self, workflow: Workflow) -> Subject {
        self.subject_with(workflow, decode).await
    }

    async fn subject_with(&mut self, workflow: Workflow, decode: impl DecodeNodes) -> Subject {
        let mut subject = Subject::new(workflow);
        let loaded =
            self.arguments.store.load_nodes_with(self.cluster, &subject.metadata, &mut subject.status, decode).await;
        self.add_pods(&mut subject).await;
        if let Err(error) = loaded {
            self.note(format!("Only the pods of {} could be looked at: {error:#}", subject.key()));
            subject.make_up_nodes();
        }
        subject
    }

    async fn add_pods(&mut self, subject: &mut Subject) {
        let (cluster, namespace) = (self.cluster, subject.metadata.namespace.to_string());
        let steps = subject.status.nodes.values().filter(|node| node.kind == NodeKind::Pod);
        let is_large = steps.clone().count() > MOST_PODS_LISTED;
        let unfinished = if is_large { format!(",{}!=true", label::COMPLETED) } else { String::new() };
        let selector = format!("{}={}{unfinished}", label::WORKFLOW, subject.metadata.name);
        let listed =
            cluster.items::<Pod>(&ApiRequest::list(Resource::PODS, &namespace).query("labelSelector", &selector)).await;
        let sees_pods = listed.is_ok();
        let mut pods = self.or_note("the pods", listed);

        // One of each kind of failure is looked into, the earliest.
        let mut failed = Vec::from_iter(steps.filter(|node| is_large && sees_pods && node.phase.is_unsuccessful()));
        failed.sort_by_key(|node| (node.is_attempt(), node.finished_at, node.name.as_str()));
        let mut kinds = HashSet::new();
        failed.retain(|node| kinds.insert((node.template(), node.message.as_str())));
        let reads = failed
            .iter()
            .take(MOST_PODS_READ)
            .map(|node| ApiRequest::get(Resource::PODS, &namespace, &subject.pod_name(node)));
        let reads = Vec::from_iter(reads);
        pods.extend(join_all(reads.iter().map(|read| cluster.get::<Pod>(read))).await.into_iter().flatten().flatten());

        subject.sees_pods = sees_pods;
        subject.lacks_finished_pods = is_large;
        for pod in pods {
            if pod.metadata.owner_references.iter().any(|owner| owner.uid == subject.metadata.uid) {
                let key = pod.metadata.annotations.text(annotation::NODE_ID).unwrap_or(&pod.metadata.name).to_owned();
                subject.pods.insert(key, pod);
            }
        }
        if subject.asks_for_workers() {
            let workers = ApiRequest::list(Resource::PODS, &namespace).query("labelSelector", label::WORKER_POOL);
            let workers = cluster.items(&workers).await;
            subject.workers = self.or_note("the workers", workers);
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use argosy_core::yaml;
    use jiff::Timestamp;

    use super::*;

    /// The workflow `team/w`, created at second 0. A row is a node's name, type, phase, first and last second, and
    /// children. A node's ID is its name.
    pub(in crate::why) fn subject(spec: &str, rows: &[&str]) -> Subject {
        let text = format!(
            "{{metadata: {{name: w, namespace: team, creationTimestamp: {}}}, spec: {spec}}}",
            Timestamp::UNIX_EPOCH
        );
        let mut subject = Subject::new(serde_json::from_value(yaml::parse(&text).unwrap()).unwrap());
        let second = |text: &str| text.parse().map(|at| Timestamp::from_second(at).unwrap()).ok();
        for row in rows {
            let words: Vec<_> = row.split(' ').collect();
            let is_hook = words[0].ends_with(".onExit");
            let node = serde_json::json!({
                "id": words[0], "name": words[0], "type": words[1], "phase": words[2], "templateName": "main",
                "startedAt": second(words[3]), "finishedAt": second(words[4]), "children": words[5..],
                "nodeFlag": {"hooked": is_hook},
            });
            subject.status.nodes.insert(words[0].to_owned(), serde_json::from_value(node).unwrap());
        }
        subject.status.finished_at =
            subject.status.nodes.values().map(|node| node.finished_at).max().unwrap_or_default();
        subject
    }

    #[test]
    fn a_label_is_the_path_of_steps() {
        for (name, label) in [
            ("w", "main"),
            ("w(1)", "main(1)"),
            ("w[0].build[12].test(0)", "build.test(0)"),
            ("w.each(0:[x].y)", "each(0:[x].y)"),
        ] {
            let subject = subject("{}", &[&format!("{name} Pod Running 0 -")]);
            assert_eq!(subject.label(&subject.status.nodes[name]), label);
        }
    }
}
