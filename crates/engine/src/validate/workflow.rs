//! The rules for a spec's own fields, and the walk over the templates that have to be valid.

use std::cell::RefCell;
use std::mem::replace;

use argosy_core::{Arguments, Dict, Hook, Object, ObjectMeta, Template};
use serde_json::Value;

use super::names::Naming;
use super::problems::{Path, ProblemKind, Problems};
use super::variables::{Globals, Scope};
use super::{arguments, spelling};
use crate::library::{CalledTemplate, Reach, Reached, Target, has_tag};
use crate::merge::is_unset;

const POD_GC_STRATEGIES: [&str; 4] = ["OnPodCompletion", "OnPodSuccess", "OnWorkflowCompletion", "OnWorkflowSuccess"];

/// What a spec is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// The workflows that use it may bring the entrypoint and arguments.
    Library,
}

pub(super) struct Validator<'a> {
    pub reach: &'a Reach<'a>,
    pub globals: Globals<'a>,
    purpose: Purpose,
    queue: RefCell<Queue>,
}

/// The named templates to check, each once, so that templates which call each other cause no recursion.
struct Queue {
    positions: Vec<usize>,
    is_queued: Vec<bool>,
}

impl<'a> Validator<'a> {
    pub(super) fn new(metadata: &'a ObjectMeta, reach: &'a Reach<'a>, purpose: Purpose) -> Self {
        let own = reach.spec(Reach::OWN).templates.len();
        let is_queued = (0..reach.templates.len()).map(|position| position < own).collect();
        let queue = RefCell::new(Queue { positions: (0..own).collect(), is_queued });
        Self { reach, globals: Globals::new(metadata, reach, purpose), purpose, queue }
    }

    pub(super) fn check(&self, problems: &mut Problems) {
        let spec = self.reach.spec(Reach::OWN);
        spelling::check_spec(spec, problems);
        if let Some(defaults) = spec.template_defaults.as_deref().filter(|it| crate::worker_pool::is_requested(it)) {
            super::template::check_pool_settings(format_args!("spec.templateDefaults"), defaults, problems);
        }
        // Argo does not check the names that a `workflowTemplateRef` brings.
        if spec.workflow_template_ref.is_none() {
            let names = spec.templates.iter().map(|template| template.name.as_str());
            Naming::Node.check_list(format_args!("spec.templates"), names, problems);
        }
        if let Some(given) = &spec.arguments {
            arguments::check(format_args!("spec.arguments"), given, self.purpose == Purpose::Library, problems);
        }
        if spec.entrypoint.is_empty() && self.purpose == Purpose::Run {
            problems.add("spec.entrypoint", "is required");
        }
        self.check_root(format_args!("spec.entrypoint"), &spec.entrypoint, spec.arguments.as_ref(), problems);
        self.check_root(format_args!("spec.onExit"), &spec.on_exit, spec.arguments.as_ref(), problems);
        check_hooks(format_args!("spec"), &spec.hooks, problems);
        if problems.is_of_warnings {
            Scope::check_spec(&self.globals, spec, problems);
        }
        super::interface::check_artifact_gc(format_args!("spec"), spec.artifact_gc.as_ref(), problems);
        if let Some(pod_gc) = &spec.pod_gc {
            check_pod_gc(pod_gc, problems);
        }
        for (field, seconds) in spec.ttl_strategy.iter().flatten() {
            if field.starts_with("secondsAfter") && !seconds.is_null() && !seconds.is_i64() {
                problems.add(format_args!("spec.ttlStrategy.{field}"), "must be a whole number");
            }
        }
        if let Some(resources) = &spec.pod_resources {
            check_pod_resources(format_args!("spec.podResources"), resources, problems);
        }
        for (position, plugin) in spec.executor_plugins.iter().enumerate() {
            check_executor_plugin(format_args!("spec.executorPlugins[{position}]"), plugin, problems);
        }

        let queued = (0..).map_while(|next| self.queue.borrow().positions.get(next).copied());
        for Reached { template, home } in queued.map(|position| self.reach.templates[position]) {
            self.check_template(format_args!("{}", self.reach.path(home, template)), template, home, None, problems);
        }
    }

    /// The template that a call names, which will be checked in its turn. `None` if that is open or a problem.
    pub(super) fn resolve(
        &self,
        path: Path<'_>,
        home: usize,
        call: CalledTemplate<'_>,
        problems: &mut Problems,
    ) -> Option<&'a Template> {
        match (self.reach.target(home, call), call.reference) {
            (Target::Template(position), _) => {
                let mut queue = self.queue.borrow_mut();
                if !replace(&mut queue.is_queued[position], true) {
                    queue.positions.push(position);
                }
                return Some(self.reach.templates[position].template);
            }
            (Target::Open, _) => {}
            (Target::Undefined, None) => {
                let add = |problems: &mut Problems| {
                    let kind = ProblemKind::UndefinedTemplate(call.template.to_string());
                    problems.add_as(kind, path, format_args!("template name '{}' undefined", call.template));
                };
                // Argo falls back to a template of that name in any WorkflowTemplate that it has seen.
                if self.reach.has_references() { problems.beyond_argo(add) } else { add(problems) }
            }
            (Target::Undefined, Some(reference)) => {
                let message = format!("template reference {}.{} not found", reference.name, reference.template);
                problems.add_as(ProblemKind::UndefinedTemplateRef, path, message);
            }
        }
        None
    }

    fn check_root(&self, path: Path<'_>, name: &str, given: Option<&Arguments>, problems: &mut Problems) {
        if has_tag(name) {
            let kind = ProblemKind::UndefinedTemplate(name.to_owned());
            problems.add_as(kind, path, format_args!("template name '{name}' undefined: a tag cannot choose it"));
        } else if !name.is_empty()
            && let Some(template) = self.resolve(path, Reach::OWN, CalledTemplate::local(name), problems)
            && self.purpose == Purpose::Run
        {
            arguments::check_supplied(format_args!("templates.{name}"), given, template, problems);
        }
    }
}

pub(super) fn check_hooks(holder: Path<'_>, hooks: &Dict<Hook>, problems: &mut Problems) {
    for (name, _) in hooks.iter().filter(|(name, hook)| *name != "exit" && hook.expression.is_empty()) {
        problems.add(format_args!("{holder}.hooks.{name}"), "Expression required");
    }
}

/// Kubernetes would refuse the pod, in the middle of the workflow.
pub(super) fn check_pod_resources(path: Path<'_>, resources: &Value, problems: &mut Problems) {
    if !is_unset(&resources["claims"]) {
        problems.add(format_args!("{path}.claims"), "is not supported for pod-level resources");
    }
    for list in ["limits", "requests"] {
        for name in resources[list].as_object().into_iter().flat_map(Object::keys) {
            if name != "cpu" && name != "memory" && !name.starts_with("hugepages-") {
                let message = "is not a valid pod-level resource, only cpu, memory and hugepages-* are supported";
                problems.add(format_args!("{path}.{list}"), format_args!("{name:?} {message}"));
            }
        }
    }
}

fn check_pod_gc(pod_gc: &Object, problems: &mut Problems) {
    let strategy = pod_gc.get("strategy").and_then(Value::as_str).unwrap_or_default();
    if !strategy.is_empty() && !POD_GC_STRATEGIES.contains(&strategy) {
        let kind = ProblemKind::NotOneOf(&POD_GC_STRATEGIES);
        problems.add_as(kind, "spec.podGC.strategy", format_args!("unknown strategy '{strategy}'"));
    }
    let labels = pod_gc.get("labelSelector").and_then(|selector| selector["matchLabels"].as_object());
    for (key, _) in labels.into_iter().flatten().filter(|(_, value)| !value.is_string()) {
        problems.add(format_args!("spec.podGC.labelSelector.matchLabels.{key}"), "must be a string");
    }
    let requirements = pod_gc.get("labelSelector").and_then(|selector| selector["matchExpressions"].as_array());
    for (position, requirement) in requirements.into_iter().flatten().enumerate() {
        let fault = match (requirement["operator"].as_str(), is_unset(&requirement["values"])) {
            (Some("In" | "NotIn"), false) | (Some("Exists" | "DoesNotExist"), true) => continue,
            (Some("In" | "NotIn"), true) => "its operator needs values",
            (Some("Exists" | "DoesNotExist"), false) => "its operator takes no values",
            _ => "its operator must be one of: In, NotIn, Exists, DoesNotExist",
        };
        let path = format_args!("spec.podGC.labelSelector.matchExpressions[{position}]");
        problems.add(path, format_args!("invalid: {fault}"));
    }
}

fn check_executor_plugin(path: Path<'_>, plugin: &Value, problems: &mut Problems) {
    for pointer in [
        "/metadata/name",
        "/spec/sidecar/container/ports",
        "/spec/sidecar/container/resources/requests",
        "/spec/sidecar/container/resources/limits",
        "/spec/sidecar/container/securityContext",
    ] {
        if plugin.pointer(pointer).is_none_or(is_unset) {
            problems.add(format_args!("{path}{}", pointer.replace('/', ".")), "is mandatory");
        }
    }
}
