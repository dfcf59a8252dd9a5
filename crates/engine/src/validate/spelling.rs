//! The unknown keys that are not ignored, because their writer expects them to count.
//!
//! Argo's CLI reads a key in any case.

use argosy_core::{
    Arguments, Artifact, Dict, Hook, Metrics, Object, Parameter, RetryStrategy, Step, Synchronization, Template, Wire,
    WorkflowSpec,
};

use super::problems::{Path, ProblemKind, Problems};
use crate::spec::ARTIFACT_STORES;

/// The keys of a Kubernetes container, and those that Argo adds to one.
const CONTAINER_KEYS: &str = "args command dependencies env envFrom image imagePullPolicy lifecycle livenessProbe \
    mirrorVolumeMounts name ports readinessProbe resizePolicy resources restartPolicy restartPolicyRules \
    securityContext source startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty \
    volumeDevices volumeMounts workingDir";

pub(super) fn check_spec(spec: &WorkflowSpec, problems: &mut Problems) {
    let path = format_args!("spec");
    check(path, spec, problems);
    check_field(path, "workflowTemplateRef", spec.workflow_template_ref.as_ref(), problems);
    check_field(path, "workflowMetadata", spec.workflow_metadata.as_ref(), problems);
    check_field(path, "podMetadata", spec.pod_metadata.as_ref(), problems);
    check_field(path, "executor", spec.executor.as_ref(), problems);
    check_field(path, "volumeClaimGC", spec.volume_claim_gc.as_ref(), problems);
    check_arguments(path, spec.arguments.as_ref(), problems);
    check_hooks(path, &spec.hooks, problems);
    check_policies(path, &spec.retry_strategy, &spec.synchronization, &spec.metrics, problems);
    if let Some(defaults) = &spec.template_defaults {
        check_template(format_args!("spec.templateDefaults"), defaults, problems);
    }
}

/// Checks a template, without its steps or tasks.
pub(super) fn check_template(path: Path<'_>, template: &Template, problems: &mut Problems) {
    check(path, template, problems);
    if let Some(inputs) = &template.inputs {
        check_data(format_args!("{path}.inputs"), inputs, &inputs.parameters, &inputs.artifacts, problems);
    }
    if let Some(outputs) = &template.outputs {
        check_data(format_args!("{path}.outputs"), outputs, &outputs.parameters, &outputs.artifacts, problems);
    }
    check_field(path, "metadata", template.metadata.as_ref(), problems);
    check_field(path, "executor", template.executor.as_ref(), problems);
    check_field(path, "dag", template.dag.as_ref(), problems);
    check_field(path, "resource", template.resource.as_deref(), problems);
    check_field(path, "suspend", template.suspend.as_ref(), problems);
    if let Some(memoize) = check_field(path, "memoize", template.memoize.as_deref(), problems) {
        check_field(path, "memoize.cache", memoize.cache.as_ref(), problems);
    }
    if let Some(http) = check_field(path, "http", template.http.as_deref(), problems) {
        check_list(path, "http.headers", &http.headers, problems);
        check_field(path, "http.bodyFrom", http.body_from.as_ref(), problems);
    }
    let set = check_field(path, "containerSet", template.container_set.as_deref(), problems);
    check_field(path, "containerSet.retryStrategy", set.and_then(|set| set.retry_strategy.as_ref()), problems);
    for (field, containers) in [
        ("container", template.container.as_slice()),
        ("script", template.script.as_slice()),
        ("initContainers", &template.init_containers),
        ("sidecars", &template.sidecars),
        ("containerSet.containers", set.map_or(&[], |set| &set.containers)),
    ] {
        for container in containers {
            check_keys(format_args!("{path}.{field}"), container, CONTAINER_KEYS.split(' '), problems);
        }
    }
    check_policies(path, &template.retry_strategy, &template.synchronization, &template.metrics, problems);
}

/// Checks a step or task, without its inline template.
pub(super) fn check_step(path: Path<'_>, step: &Step, problems: &mut Problems) {
    check(path, step, problems);
    check_field(path, "templateRef", step.template_ref.as_ref(), problems);
    check_field(path, "withSequence", step.with_sequence.as_deref(), problems);
    check_field(path, "continueOn", step.continue_on.as_ref(), problems);
    check_arguments(path, step.arguments.as_ref(), problems);
    check_hooks(path, &step.hooks, problems);
}

/// A step is the one place where Argo refuses unknown keys, those of tasks among them.
pub(super) fn check_only_step_fields(path: Path<'_>, step: &Step, problems: &mut Problems) {
    let of_tasks = [("depends", !step.depends.is_empty()), ("dependencies", step.dependencies.is_present())];
    for (key, _) in of_tasks.into_iter().filter(|(_, is_given)| *is_given) {
        let message = format_args!("unknown field \"{key}\": only DAG tasks have it");
        problems.add_as(ProblemKind::UnknownField(key.to_owned()), path, message);
    }
    for key in step.unknown.keys().filter(|key| !Step::known_keys().iter().any(|known| known.eq_ignore_ascii_case(key)))
    {
        problems.add_as(ProblemKind::UnknownField(key.clone()), path, format_args!("unknown field {key:?}"));
    }
}

pub(super) fn check<T: Wire>(path: Path<'_>, part: &T, problems: &mut Problems) {
    if !part.unknown().is_empty() {
        check_keys(path, part.unknown(), T::known_keys().iter().map(String::as_str), problems);
    }
}

fn check_keys<'a>(path: Path<'_>, fields: &Object, known: impl Iterator<Item = &'a str>, problems: &mut Problems) {
    for known in known {
        for key in fields.keys().filter(|key| key.eq_ignore_ascii_case(known) && *key != known) {
            problems.add_misspelling(format_args!("{path}.{key}"), format_args!("is in the wrong case: write {known}"));
        }
    }
}

fn check_field<'a, T: Wire>(
    path: Path<'_>,
    field: &str,
    part: Option<&'a T>,
    problems: &mut Problems,
) -> Option<&'a T> {
    part.inspect(|part| check(format_args!("{path}.{field}"), *part, problems))
}

fn check_list<T: Wire>(path: Path<'_>, field: &str, parts: &[T], problems: &mut Problems) {
    for (position, part) in parts.iter().enumerate() {
        check(format_args!("{path}.{field}[{position}]"), part, problems);
    }
}

fn check_arguments(holder: Path<'_>, arguments: Option<&Arguments>, problems: &mut Problems) {
    if let Some(given) = arguments {
        check_data(format_args!("{holder}.arguments"), given, &given.parameters, &given.artifacts, problems);
    }
}

/// Checks arguments, inputs or outputs.
fn check_data(
    path: Path<'_>,
    holder: &impl Wire,
    parameters: &[Parameter],
    artifacts: &[Artifact],
    problems: &mut Problems,
) {
    check(path, holder, problems);
    for (position, parameter) in parameters.iter().enumerate() {
        let path = format_args!("{path}.parameters[{position}]");
        check(path, parameter, problems);
        if let Some(source) = check_field(path, "valueFrom", parameter.value_from.as_deref(), problems) {
            check_field(path, "valueFrom.configMapKeyRef", source.config_map_key_ref.as_ref(), problems);
        }
    }
    for (position, artifact) in artifacts.iter().enumerate() {
        let path = format_args!("{path}.artifacts[{position}]");
        check(path, artifact, problems);
        check_keys(path, &artifact.unknown, ARTIFACT_STORES.into_iter(), problems);
    }
}

fn check_hooks(path: Path<'_>, hooks: &Dict<Hook>, problems: &mut Problems) {
    for (name, hook) in hooks.iter() {
        let path = format_args!("{path}.hooks.{name}");
        check(path, hook, problems);
        check_field(path, "templateRef", hook.template_ref.as_ref(), problems);
        check_arguments(path, hook.arguments.as_ref(), problems);
    }
}

/// Checks what both a spec and a template may have.
fn check_policies(
    path: Path<'_>,
    retry: &Option<Box<RetryStrategy>>,
    locks: &Option<Synchronization>,
    metrics: &Option<Metrics>,
    problems: &mut Problems,
) {
    if let Some(retry) = check_field(path, "retryStrategy", retry.as_deref(), problems) {
        check_field(path, "retryStrategy.backoff", retry.backoff.as_ref(), problems);
        check_field(path, "retryStrategy.affinity", retry.affinity.as_ref(), problems);
    }
    if let Some(locks) = check_field(path, "synchronization", locks.as_ref(), problems) {
        let path = format_args!("{path}.synchronization");
        check_field(path, "mutex", locks.mutex.as_deref(), problems);
        check_field(path, "semaphore", locks.semaphore.as_deref(), problems);
        check_list(path, "mutexes", &locks.mutexes, problems);
        check_list(path, "semaphores", &locks.semaphores, problems);
    }
    let metrics = check_field(path, "metrics", metrics.as_ref(), problems);
    for (position, metric) in metrics.into_iter().flat_map(|metrics| &metrics.prometheus).enumerate() {
        let path = format_args!("{path}.metrics.prometheus[{position}]");
        check(path, metric, problems);
        check_list(path, "labels", &metric.labels, problems);
        check_field(path, "gauge", metric.gauge.as_ref(), problems);
        check_field(path, "counter", metric.counter.as_ref(), problems);
        check_field(path, "histogram", metric.histogram.as_ref(), problems);
    }
}
