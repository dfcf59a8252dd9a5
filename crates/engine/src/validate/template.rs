//! The rules that hold for every kind of template.

use argosy_core::keys::annotation;
use argosy_core::{Metric, Template, TemplateKind};

use super::problems::{Path, ProblemKind, Problems};
use super::variables::Scope;
use super::workflow::{Validator, check_pod_resources};
use super::{interface, leaf, spelling};
use crate::library::has_tag;
use crate::worker_pool;

/// Deeper than the JSON of a workflow can go.
const MAX_INLINE_DEPTH: usize = 32;

const KINDS: &str = "choose one of: container, containerSet, steps, script, resource, dag, suspend, data, http, plugin";
const RETRY_POLICIES: [&str; 4] = ["Always", "OnError", "OnFailure", "OnTransientError"];

impl<'a> Validator<'a> {
    /// Checks a template of the spec `home`. An inline one also sees the variables of the `caller`.
    pub(super) fn check_template(
        &self,
        path: Path<'_>,
        template: &'a Template,
        home: usize,
        caller: Option<Scope<'_>>,
        problems: &mut Problems,
    ) {
        if caller.is_some_and(|caller| caller.depth() >= MAX_INLINE_DEPTH) {
            return problems.add(path, format_args!("is nested in more than {MAX_INLINE_DEPTH} inline templates"));
        }
        spelling::check_template(path, template, problems);
        let mut kinds = template.kinds();
        let Some(kind) = kinds.next() else {
            return problems.add(path, format_args!("template type unspecified. {KINDS}"));
        };
        if kinds.next().is_some() {
            return problems.add(path, format_args!("multiple template types specified. {KINDS}"));
        }
        check_settings(path, template, kind, problems);
        check_pool(path, template, problems);
        // Argo validates only the first inline template, so workflows that run under Argo have these mistakes in the
        // others.
        if caller.is_none() {
            check_idle_settings(path, template, kind, problems);
        }
        interface::check_inputs(path, template, kind, problems);
        interface::check_outputs(path, template, kind, problems);

        let inputs = template.input_parameters().iter().map(|parameter| parameter.name.as_str()).collect();
        let scope = Scope::new(&self.globals, template, &inputs, caller.as_ref());
        match &template.dag {
            Some(dag) => self.check_dag(path, dag, home, scope, problems),
            None if kind == TemplateKind::Steps => self.check_steps(path, home, scope, template, problems),
            None => {
                leaf::check(path, template, home, self.reach, problems);
                scope.check_leaf(path, problems);
            }
        }
    }
}

/// Whether the template does its work itself. For Argo, to suspend is no work.
pub(super) fn is_leaf(kind: TemplateKind) -> bool {
    !matches!(kind, TemplateKind::Steps | TemplateKind::Dag | TemplateKind::Suspend)
}

pub(super) fn kind_name(kind: TemplateKind) -> String {
    let name = format!("{kind:?}");
    if matches!(kind, TemplateKind::Dag | TemplateKind::Http) { name.to_uppercase() } else { name }
}

fn check_settings(path: Path<'_>, template: &Template, kind: TemplateKind, problems: &mut Problems) {
    let is_on_agent = matches!(kind, TemplateKind::Http | TemplateKind::Plugin);
    for (field, is_misplaced) in [
        ("podResources", template.pod_resources.is_some() && is_on_agent),
        ("resourceClaims", !template.resource_claims.is_empty() && !kind.is_pod()),
        ("timeout", !template.timeout.is_empty() && !is_leaf(kind)),
        ("pendingTimeout", !template.pending_timeout.is_empty() && !is_leaf(kind)),
    ] {
        if is_misplaced {
            let kind = kind_name(kind);
            problems.add(format_args!("{path}.{field}"), format_args!("is not supported for {kind} templates"));
        }
    }
    if template.timeout.parse::<i64>().is_ok() {
        problems.add(format_args!("{path}.timeout"), "has invalid duration format: it needs a unit, as in 30s");
    }
    if let Some(resources) = &template.pod_resources {
        check_pod_resources(format_args!("{path}.podResources"), resources, problems);
    }
    if let Some(policy) = template.retry_strategy.as_ref().and_then(|strategy| strategy.retry_policy.get())
        && !RETRY_POLICIES.contains(&policy)
        && !has_tag(policy)
    {
        let message = format_args!("{policy} is not a valid RetryPolicy");
        let path = format_args!("{path}.retryStrategy.retryPolicy");
        problems.add_as(ProblemKind::NotOneOf(&RETRY_POLICIES), path, message);
    }
    for (position, container) in template.init_containers.iter().enumerate() {
        if leaf::text(container, "name").is_empty() {
            problems.add(format_args!("{path}.initContainers[{position}].name"), "is required");
        }
    }
    if let Some(location) = &template.archive_location {
        interface::check_location(format_args!("{path}.archiveLocation"), location, problems);
    }
}

/// The template has no defaults yet, so one that only inherits a pool is not refused.
fn check_pool(path: Path<'_>, template: &Template, problems: &mut Problems) {
    if !worker_pool::is_requested(template) {
        return;
    }
    if let Some(obstacle) = worker_pool::obstacle(template) {
        problems.add(format_args!("{path}.pool"), format_args!("cannot be used, because {obstacle}"));
    }
    check_pool_settings(path, template, problems);
}

pub(super) fn check_pool_settings(path: Path<'_>, template: &Template, problems: &mut Problems) {
    let annotation = template.metadata.as_ref().and_then(|it| it.annotations.text(annotation::WORKER_POOL));
    let is_tagged = annotation.into_iter().chain(template.pool.as_ref().map(|pool| pool.name.as_str())).any(has_tag);
    if let Err(error) = worker_pool::settings(template)
        && !is_tagged
    {
        match annotation {
            Some(_) => problems.add(
                format_args!("{path}.metadata.annotations"),
                format_args!("has an invalid {}: {error}", annotation::WORKER_POOL),
            ),
            None => problems.add(format_args!("{path}.pool"), format_args!("is invalid: {error}")),
        }
    }
}

/// Checks for mistakes that do not keep the template from running.
fn check_idle_settings(path: Path<'_>, template: &Template, kind: TemplateKind, problems: &mut Problems) {
    let has_calls = matches!(kind, TemplateKind::Steps | TemplateKind::Dag);
    if has_calls && template.active_deadline_seconds.is_some() {
        problems.add(format_args!("{path}.activeDeadlineSeconds"), "is only valid for leaf templates");
    }
    if !has_calls && template.parallelism.is_some() {
        problems.add(format_args!("{path}.parallelism"), "is only valid for steps and dag templates");
    }
    for (position, metric) in template.metrics.iter().flat_map(|metrics| &metrics.prometheus).enumerate() {
        check_metric(format_args!("{path}.metrics.prometheus[{position}]"), metric, problems);
    }
}

fn check_metric(path: Path<'_>, metric: &Metric, problems: &mut Problems) {
    const RULE: &str = "is invalid: it may only contain alphanumeric characters or '_', and not start with a digit";
    if !is_metric_name(&metric.name) {
        problems.add(path, format_args!("metric name '{}' {RULE}", metric.name));
    }
    for label in metric.labels.iter().filter(|label| !is_metric_name(&label.key)) {
        problems.add(path, format_args!("metric label '{}' {RULE}", label.key));
    }
    if metric.help.is_empty() {
        problems.add(format_args!("{path}.help"), "is required");
    }
    for (kind, value) in [
        ("gauge", metric.gauge.as_ref().map(|gauge| &gauge.value)),
        ("counter", metric.counter.as_ref().map(|counter| &counter.value)),
        ("histogram", metric.histogram.as_ref().map(|histogram| &histogram.value)),
    ] {
        if value.is_some_and(|value| value.is_empty()) {
            problems.add(path, format_args!("missing {kind}.value"));
        }
    }
    let realtime = metric.gauge.as_ref().filter(|gauge| gauge.realtime == Some(true));
    if realtime.is_some_and(|gauge| gauge.value.contains("resourcesDuration.")) {
        problems.add(path, "'resourcesDuration.*' metrics cannot be used in real-time");
    }
}

fn is_metric_name(name: &str) -> bool {
    let starts_well = name.bytes().next().is_some_and(|first| !first.is_ascii_digit());
    (starts_well && name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'_')) || has_tag(name)
}
