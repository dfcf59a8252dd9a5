//! Reads a workflow with its nodes, wherever they are kept, and its pods.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail};
use argosy_core::keys::{annotation, label};
use argosy_core::location::Location;
use argosy_core::names::PodNames;
use argosy_core::sql::Offload;
use argosy_core::{
    Dict, NodeKind, NodeStatus, ObjectMeta, Phase, Template, Time, Workflow, WorkflowSpec, WorkflowStatus, compression,
};
use argosy_engine::worker_pool;
use argosy_pods::observed::PodPhase;
use argosy_runtime::{ApiRequest, Object, Resource, decode, metadata};

use super::Inquiry;
use super::report::Cause;
use crate::cluster::pod::Pod;

pub(super) const WORKFLOWS: Resource = Resource::of::<Workflow>();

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
    /// Whether the nodes could not be read, so that those here are made up from the pods.
    pub lacks_nodes: bool,
}

impl Subject {
    pub(super) fn new(workflow: Workflow) -> Self {
        let Workflow { metadata, spec, status, .. } = workflow;
        Self { metadata, spec, status: status.unwrap_or_default(), ..Self::default() }
    }

    /// As locks name their holders.
    pub(super) fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// What follows `argo resume` or `argo logs`.
    pub(super) fn as_argument(&self) -> String {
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
        let stored = match &node.template_ref {
            Some(to) if to.cluster_scope == Some(true) => format!("cluster/{}/{}", to.name, to.template),
            Some(to) => format!("namespaced/{}/{}", to.name, to.template),
            None => format!("{}/{}", node.template_scope, node.template_name),
        };
        let own = || self.specs().find_map(|spec| spec.template(&node.template_name));
        self.status.stored_templates.get(&stored).or_else(own)
    }

    pub(super) fn pod(&self, node: &NodeStatus) -> Option<&Pod> {
        self.pods.get(node.id.as_str())
    }

    pub(crate) fn may_have_pod(&self, node: &NodeStatus) -> bool {
        self.pod(node).is_some() || !self.sees_pods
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
        Cause { node: Some(self.label(node)).filter(|label| !label.is_empty()), pod, ..cause }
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
    pub(super) async fn find_workflow(&self) -> anyhow::Result<Workflow> {
        let (given, namespace) = (self.arguments.workflow.as_str(), self.cluster.namespace());
        let name = match given.split_once('/') {
            None if given == "@latest" => {
                let all = self.all_workflows().await?.into_iter();
                let latest = all.max_by_key(|(_, created)| *created);
                latest.ok_or_else(|| anyhow!("the namespace {namespace} has no workflow"))?.0
            }
            None => given.to_owned(),
            Some(("wf" | "workflow" | "workflows" | "workflow.argoproj.io", name)) => name.to_owned(),
            Some((namespace, name)) => bail!("{given:?} is no workflow's name. Did you mean {name} -n {namespace}?"),
        };
        let found = self.cluster.get(&ApiRequest::get(WORKFLOWS, namespace, &name)).await;
        if let Some(workflow) = found.with_context(|| format!("cannot read the workflow {namespace}/{name}"))? {
            return Ok(workflow);
        }
        let others = self.all_workflows().await.unwrap_or_default();
        let scored = others.iter().map(|(other, _)| (strsim::jaro_winkler(&name, other), other));
        match scored.filter(|(score, _)| *score > 0.85).max_by(|one, other| one.0.total_cmp(&other.0)) {
            Some((_, near)) => bail!("the namespace {namespace} has no workflow {name:?}. Did you mean {near}?"),
            None => bail!("the namespace {namespace} has no workflow {name:?}"),
        }
    }

    /// The name and creation time of each.
    async fn all_workflows(&self) -> anyhow::Result<Vec<(String, Option<Time>)>> {
        let request = ApiRequest::list(WORKFLOWS, self.cluster.namespace()).metadata_only();
        let mut all = Vec::new();
        let take = |object: Object| all.push((object.header.name, metadata(&object.body).creation_timestamp));
        self.cluster.each(&request, take).await.context("cannot list the workflows")?;
        Ok(all)
    }

    pub(super) async fn subject(&mut self, workflow: Workflow) -> Subject {
        let mut subject = Subject::new(workflow);
        let selector = format!("{}={}", label::WORKFLOW, subject.metadata.name);
        let request = ApiRequest::list(Resource::PODS, &subject.metadata.namespace).query("labelSelector", &selector);
        let pods = self.cluster.items::<Pod>(&request).await;
        subject.sees_pods = pods.is_ok();
        for pod in self.or_note("the pods", pods) {
            if pod.metadata.owner_references.iter().any(|owner| owner.uid == subject.metadata.uid) {
                let key = pod.metadata.annotations.text(annotation::NODE_ID).unwrap_or(&pod.metadata.name).to_owned();
                subject.pods.insert(key, pod);
            }
        }
        if subject.asks_for_workers() {
            let workers = ApiRequest::list(Resource::PODS, &subject.metadata.namespace);
            let workers = self.cluster.items(&workers.query("labelSelector", label::WORKER_POOL)).await;
            subject.workers = self.or_note("the workers", workers);
        }
        let status = &subject.status;
        let nodes = match (status.offload_node_status_version.get(), status.compressed_nodes.get()) {
            (Some(version), _) => self.offloaded(&subject, version).await.context("its nodes are in a database"),
            (None, Some(text)) if status.nodes.is_empty() => inflate(text).context("its compressed nodes are damaged"),
            (None, _) => return subject,
        };
        match nodes {
            Ok(nodes) => subject.status.nodes = nodes,
            Err(error) => {
                self.note(format!("Only the pods of {} could be looked at: {error:#}", subject.key()));
                subject.make_up_nodes();
            }
        }
        subject
    }

    async fn offloaded(&mut self, subject: &Subject, version: &str) -> anyhow::Result<Dict<NodeStatus>> {
        let (namespace, settings) = self.persistence(subject).await?;
        let database = settings.database().context("the controller's persistence names no server")?;
        let connection =
            self.cluster.database(&namespace, &database, self.arguments.database.database.as_deref()).await?;
        let row = Offload::new(connection.pool.clone(), settings.cluster()).get(&subject.metadata.uid, version).await;
        let row = row.map_err(|error| anyhow!(connection.describe(&error)))?;
        decode(row.with_context(|| format!("it has no row for the version {version}"))?.as_bytes())
            .map_err(anyhow::Error::msg)
    }
}

fn inflate(text: &str) -> anyhow::Result<Dict<NodeStatus>> {
    decode(&compression::decompress(text)?).map_err(anyhow::Error::msg)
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
