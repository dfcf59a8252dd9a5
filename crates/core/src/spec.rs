//! A workflow's spec, and the policies that it shares with its templates.

use serde_json::Value;

use crate::{Arguments, Dict, ExecutorConfig, Hook, IntOrString, KeySelector, List, Object, Parameter, Template, Text};

wire! {
    pub struct WorkflowSpec {
        templates: List<Template>,
        template_defaults: Option<Box<Template>>,
        entrypoint: Text,
        arguments: Option<Arguments>,
        workflow_template_ref: Option<WorkflowTemplateRef>,
        workflow_metadata: Option<WorkflowMetadata>,
        on_exit: Text,
        hooks: Dict<Hook>,

        suspend: Option<bool>,
        /// `Stop` or `Terminate`.
        shutdown: Text,
        active_deadline_seconds: Option<i64>,
        parallelism: Option<i64>,
        priority: Option<i32>,
        retry_strategy: Option<Box<RetryStrategy>>,
        synchronization: Option<Synchronization>,
        metrics: Option<Metrics>,

        service_account_name: Text,
        automount_service_account_token: Option<bool>,
        executor: Option<ExecutorConfig>,
        executor_plugins: List<Value>,
        volumes: List<Value>,
        volume_claim_templates: List<Value>,
        node_selector: Dict<String>,
        affinity: Option<Value>,
        tolerations: List<Value>,
        image_pull_secrets: List<Value>,
        host_network: Option<bool>,
        dns_policy: Text,
        dns_config: Option<Value>,
        scheduler_name: Text,
        pod_priority_class_name: Text,
        /// The pods' `priority`. Argo 3.6 was the last to read it.
        pod_priority: Option<i32>,
        host_aliases: List<Value>,
        security_context: Option<Value>,
        pod_spec_patch: Text,
        pod_metadata: Option<Metadata>,
        pod_disruption_budget: Option<Object>,
        pod_resources: Option<Value>,
        resource_claims: List<Value>,

        artifact_repository_ref: Option<Object>,
        archive_logs: Option<bool>,
        ttl_strategy: Option<Object>,
        pod_gc as "podGC": Option<Object>,
        volume_claim_gc as "volumeClaimGC": Option<VolumeClaimGc>,
        artifact_gc as "artifactGC": Option<Object>,
    }

    pub struct WorkflowTemplateRef {
        name: Text,
        cluster_scope: Option<bool>,
    }

    /// Labels and annotations for pods.
    pub struct Metadata {
        annotations: Dict<String>,
        labels: Dict<String>,
    }

    pub struct WorkflowMetadata {
        labels: Dict<String>,
        annotations: Dict<String>,
        labels_from: Dict<LabelValueFrom>,
    }

    pub struct LabelValueFrom {
        expression: Text,
    }

    pub struct VolumeClaimGc {
        /// `OnWorkflowSuccess` (the default) or `OnWorkflowCompletion`.
        strategy: Text,
    }

    pub struct RetryStrategy {
        limit: Option<IntOrString>,
        retry_policy: Text,
        backoff: Option<Backoff>,
        affinity: Option<RetryAffinity>,
        expression: Text,
    }

    pub struct Backoff {
        duration: Text,
        factor: Option<IntOrString>,
        max_duration: Text,
        cap: Text,
    }

    pub struct RetryAffinity {
        node_anti_affinity: Option<Object>,
    }

    /// Read the locks through [`Self::all_mutexes`] and [`Self::all_semaphores`]. Each is written back as it was spelt.
    pub struct Synchronization {
        semaphores: List<SemaphoreRef>,
        mutexes: List<MutexRef>,
        /// The spelling of a single semaphore before Argo 4.0.
        semaphore: Option<Box<SemaphoreRef>>,
        /// The spelling of a single mutex before Argo 4.0.
        mutex: Option<Box<MutexRef>>,
    }

    pub struct SemaphoreRef {
        config_map_key_ref: Option<KeySelector>,
        namespace: Text,
        database: Option<Object>,
    }

    pub struct MutexRef {
        name: Text,
        namespace: Text,
        database: Option<bool>,
    }

    pub struct Metrics {
        prometheus: List<Metric>,
    }

    pub struct Metric {
        name: Text,
        labels: List<MetricLabel>,
        help: Text,
        when: Text,
        gauge: Option<Gauge>,
        histogram: Option<Histogram>,
        counter: Option<Counter>,
    }

    pub struct MetricLabel {
        key: Text,
        value: Text,
    }

    pub struct Gauge {
        value: Text,
        realtime: Option<bool>,
        /// `Set` (the default), `Add` or `Sub`.
        operation: Text,
    }

    pub struct Histogram {
        value: Text,
        buckets: List<Value>,
    }

    pub struct Counter {
        value: Text,
    }
}

impl WorkflowSpec {
    pub fn template(&self, name: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.name == name)
    }

    pub fn parameters(&self) -> &[Parameter] {
        self.arguments.as_ref().map_or(&[], |arguments| &arguments.parameters)
    }
}

/// As Argo 3's `allSyncItems`, a single lock counts beside those of the list.
impl Synchronization {
    pub fn all_mutexes(&self) -> impl Iterator<Item = &MutexRef> {
        self.mutex.as_deref().into_iter().chain(&self.mutexes)
    }

    pub fn all_semaphores(&self) -> impl Iterator<Item = &SemaphoreRef> {
        self.semaphore.as_deref().into_iter().chain(&self.semaphores)
    }
}
