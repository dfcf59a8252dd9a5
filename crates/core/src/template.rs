//! A template and the parts that only templates have.

use serde_json::Value;

use crate::layout::container::MAIN;
use crate::{
    Artifact, Dag, Dict, Inputs, IntOrString, KeySelector, List, Metadata, Metrics, Object, Outputs, Parameter,
    RetryStrategy, Step, StepGroup, Synchronization, Text,
};

wire! {
    pub struct Template {
        name: Text,
        inputs: Option<Inputs>,
        outputs: Option<Outputs>,
        metadata: Option<Metadata>,
        annotations: Dict<String>,

        /// A Kubernetes container.
        container: Option<Object>,
        container_set: Option<Box<ContainerSet>>,
        /// A Kubernetes container with one more field, `source`.
        script: Option<Object>,
        resource: Option<Box<ResourceTemplate>>,
        steps: List<StepGroup>,
        dag: Option<Dag>,
        suspend: Option<Suspend>,
        data: Option<Object>,
        http: Option<Box<Http>>,
        plugin: Option<Object>,

        daemon: Option<bool>,
        active_deadline_seconds: Option<IntOrString>,
        timeout: Text,
        pending_timeout: Text,
        retry_strategy: Option<Box<RetryStrategy>>,
        parallelism: Option<i64>,
        fail_fast: Option<bool>,
        metrics: Option<Metrics>,
        synchronization: Option<Synchronization>,
        memoize: Option<Box<Memoize>>,
        archive_location: Option<Object>,
        pool: Option<Box<WorkerPool>>,

        volumes: List<Value>,
        /// Kubernetes containers with one more field, `mirrorVolumeMounts`.
        init_containers: List<Object>,
        /// Kubernetes containers with one more field, `mirrorVolumeMounts`.
        sidecars: List<Object>,
        node_selector: Dict<String>,
        affinity: Option<Value>,
        tolerations: List<Value>,
        scheduler_name: Text,
        priority_class_name: Text,
        /// The pod's `priority`. Argo 3.6 was the last to read it.
        priority: Option<i32>,
        service_account_name: Text,
        automount_service_account_token: Option<bool>,
        executor: Option<ExecutorConfig>,
        host_aliases: List<Value>,
        security_context: Option<Value>,
        pod_spec_patch: Text,
        pod_resources: Option<Value>,
        resource_claims: List<Value>,
    }

    pub struct WorkerPool {
        name: Text,
        initial_replicas: Option<i64>,
        max_replicas: Option<i64>,
        retention_seconds: Option<i64>,
    }

    pub struct ExecutorConfig {
        service_account_name: Text,
    }

    pub struct ContainerSet {
        /// Kubernetes containers with one more field, `dependencies`.
        containers: List<Object>,
        volume_mounts: List<Value>,
        retry_strategy: Option<ContainerSetRetry>,
    }

    pub struct ContainerSetRetry {
        duration: Text,
        retries: Option<IntOrString>,
    }

    pub struct ResourceTemplate {
        action: Text,
        merge_strategy: Text,
        manifest: Text,
        manifest_from: Option<Value>,
        set_owner_reference: Option<bool>,
        success_condition: Text,
        failure_condition: Text,
        flags: List<String>,
    }

    pub struct Suspend {
        duration: Text,
    }

    pub struct Http {
        method: Text,
        url: Text,
        headers: List<HttpHeader>,
        timeout_seconds: Option<i64>,
        success_condition: Text,
        body: Text,
        body_from: Option<HttpBodySource>,
        insecure_skip_verify: Option<bool>,
    }

    pub struct HttpHeader {
        name: Text,
        value: Text,
        value_from: Option<HttpHeaderSource>,
    }

    pub struct HttpHeaderSource {
        secret_key_ref: Option<KeySelector>,
    }

    pub struct HttpBodySource {
        /// In base64.
        bytes: Text,
    }

    pub struct Memoize {
        key: Text,
        cache: Option<MemoizeCache>,
        max_age: Text,
    }

    pub struct MemoizeCache {
        config_map: Option<KeySelector>,
    }
}

/// What a template does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateKind {
    Container,
    ContainerSet,
    Steps,
    Dag,
    Script,
    Resource,
    Data,
    Suspend,
    Http,
    Plugin,
}

impl TemplateKind {
    pub fn is_pod(self) -> bool {
        matches!(self, Self::Container | Self::ContainerSet | Self::Script | Self::Resource | Self::Data)
    }
}

impl Template {
    /// Every kind that the template declares, in Argo's order of precedence. A valid template has one.
    pub fn kinds(&self) -> impl Iterator<Item = TemplateKind> {
        [
            (self.container.is_some(), TemplateKind::Container),
            (self.container_set.is_some(), TemplateKind::ContainerSet),
            (self.steps.is_present(), TemplateKind::Steps),
            (self.dag.is_some(), TemplateKind::Dag),
            (self.script.is_some(), TemplateKind::Script),
            (self.resource.is_some(), TemplateKind::Resource),
            (self.data.is_some(), TemplateKind::Data),
            (self.suspend.is_some(), TemplateKind::Suspend),
            (self.http.is_some(), TemplateKind::Http),
            (self.plugin.is_some(), TemplateKind::Plugin),
        ]
        .into_iter()
        .filter_map(|(declared, kind)| declared.then_some(kind))
    }

    pub fn kind(&self) -> Option<TemplateKind> {
        self.kinds().next()
    }

    pub fn input_parameters(&self) -> &[Parameter] {
        self.inputs.as_ref().map_or(&[], |inputs| &inputs.parameters)
    }

    pub fn output_parameters(&self) -> &[Parameter] {
        self.outputs.as_ref().map_or(&[], |outputs| &outputs.parameters)
    }

    pub fn input_artifacts(&self) -> &[Artifact] {
        self.inputs.as_ref().map_or(&[], |inputs| &inputs.artifacts)
    }

    pub fn output_artifacts(&self) -> &[Artifact] {
        self.outputs.as_ref().map_or(&[], |outputs| &outputs.artifacts)
    }

    /// The fields of each artifact, among which its location is.
    pub fn artifact_holders(&self) -> impl Iterator<Item = &Object> {
        let artifacts = self.input_artifacts().iter().chain(self.output_artifacts());
        artifacts.map(|artifact| &artifact.unknown).chain(self.data_source())
    }

    /// The names of the containers that do the template's work.
    pub fn main_containers(&self) -> Vec<&str> {
        let Some(set) = &self.container_set else { return vec![MAIN] };
        let names = set.containers.iter().map(|member| member.get("name").and_then(|name| name.as_str()));
        names.map(|name| name.filter(|name| !name.is_empty()).unwrap_or(MAIN)).collect()
    }

    /// The artifact whose keys a data template lists.
    pub fn data_source(&self) -> Option<&Object> {
        self.data.as_ref()?.get("source")?.get("artifactPaths")?.as_object()
    }

    pub fn archives_logs(&self) -> bool {
        self.archive_location.as_ref().and_then(|location| location.get("archiveLogs")?.as_bool()).unwrap_or(false)
    }

    /// Whether a path of the main container is on one of the template's volumes, which the supervisor mounts too.
    pub fn is_on_volume(&self, path: &str) -> bool {
        let own = self.container.iter().chain(&self.script).filter_map(|main| main.get("volumeMounts")?.as_array());
        let shared = self.container_set.iter().flat_map(|set| &set.volume_mounts);
        let mut mount_paths = own.flatten().chain(shared).filter_map(|mount| mount["mountPath"].as_str());
        mount_paths.any(|at| std::path::Path::new(path).starts_with(at))
    }

    /// Its steps, group after group, or its DAG tasks.
    pub fn calls(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().flat_map(|group| &group.0).chain(self.dag.iter().flat_map(|dag| &dag.tasks))
    }
}
