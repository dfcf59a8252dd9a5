//! From a stored workflow to the spec that runs: references, defaults, validation and the global variables.

use std::sync::Arc;
use std::task::{Poll, ready};

use argosy_core::keys::{annotation, label};
use argosy_core::{Dict, ObjectMeta, Phase, WorkflowSpec, names};
use argosy_expr::Value;

use super::provision::Lineage;
use super::{Context, inputs, notices, templates};
use crate::json::to_json;
use crate::library::LibraryKey;
use crate::scheduler::FrameId;
use crate::scope::{Evaluator, Fixed, Table, parameters_json};
use crate::status::{Durability, Ending};
use crate::{Reply, Request, spec, validate};

const TEMPLATE_CHANGED: &str =
    "WorkflowSpec may not change during execution when the controller is set `templateReferencing: Secure`";

/// How many WorkflowTemplates are asked for together. Each reply has the frame go through all of those again.
const FETCHES_AT_ONCE: usize = 64;

/// The workflow as the user gave it, until its spec is settled.
pub(crate) struct Source {
    pub(super) metadata: ObjectMeta,
    spec: WorkflowSpec,
    stored_spec: Option<Box<WorkflowSpec>>,
    /// Whether `spec` has become the one that runs.
    is_assembled: bool,
    is_validated: bool,
    /// The WorkflowTemplates that validation is known to need, and has yet to get.
    unfetched: Vec<LibraryKey>,
}

/// A spec that is wrong fails the workflow. One that the controller's rules forbid is an error.
fn refusal(message: String) -> Ending {
    Ending::new(if message.starts_with("invalid spec: ") { Phase::Failed } else { Phase::Error }, message)
}

impl Source {
    /// `stored_spec` is `status.storedWorkflowTemplateSpec`.
    pub(crate) fn new(metadata: ObjectMeta, spec: WorkflowSpec, stored_spec: Option<Box<WorkflowSpec>>) -> Self {
        Self { metadata, spec, stored_spec, is_assembled: false, is_validated: false, unfetched: Vec::new() }
    }

    /// Gives the context the spec that runs, or fails with the ending of the workflow.
    pub(super) fn load(&mut self, cx: &mut Context) -> Poll<Result<Option<Lineage>, Ending>> {
        if !self.is_assembled {
            ready!(self.assemble(cx))?;
            self.is_assembled = true;
        }
        if !self.is_validated {
            if cx.workflow.is_new_attempt {
                ready!(self.validate(cx))?;
                cx.templates.unkept = cx.templates.library.runnable(&self.spec);
            }
            self.is_validated = true;
            let templates = std::mem::take(&mut self.spec.templates).into_vec();
            cx.templates.own = cx.workflow.settings.templates.share(templates, self.may_queue(cx));
        }
        ready!(self.find_repository(cx)).map_err(Ending::error)?;
        let failed = |error| Ending::failure(format!("failed to set global parameters: {error}"));
        let mut fixed = self.fixed_variables(cx);
        fix(cx, &fixed);
        ready!(self.add_parameters(cx, &mut fixed)).map_err(failed)?;
        fix(cx, &fixed);
        if cx.workflow.is_new_attempt {
            self.apply_workflow_metadata(cx, &mut fixed).map_err(Ending::error)?;
        }
        let lineage = [label::WORKFLOW_TEMPLATE, label::CLUSTER_WORKFLOW_TEMPLATE, label::CRON_WORKFLOW];
        let lineage = lineage.into_iter().find_map(|key| Some((key, self.metadata.labels.text(key)?.to_owned())));
        // A random value in a parameter is drawn once, for its variable and for the entrypoint's input.
        let parameters = self.spec.arguments.iter_mut().flat_map(|arguments| arguments.parameters.iter_mut());
        for parameter in parameters.filter(|it| it.value.as_ref().is_some_and(|value| value.contains("{{"))) {
            parameter.value =
                fixed.get(&format!("parameters.{}", parameter.name)).and_then(Value::as_str).map(Into::into);
        }
        let spec = start_evaluator(cx, "spec").part(&self.spec).map_err(Ending::error)?;
        if cx.workflow.is_new_attempt {
            for warning in validate::warnings(&spec) {
                notices::of_workflow(cx, "WorkflowSpecWarning", &warning.to_string(), true);
            }
        }
        Arc::make_mut(&mut cx.workflow).spec = spec;
        cx.scheduler.requests.forget(FrameId::ROOT);
        Poll::Ready(Ok(lineage))
    }

    /// Whether it waits to start already, or has a lock or a configured limit to pass.
    fn may_queue(&self, cx: &Context) -> bool {
        let config = &cx.workflow.settings.config;
        let is_limited =
            [config.parallelism, config.namespace_parallelism].into_iter().flatten().any(|limit| limit > 0);
        match cx.status.fields.phase {
            Phase::Unset => is_limited || self.spec.synchronization.is_some(),
            phase => phase == Phase::Pending,
        }
    }

    fn assemble(&mut self, cx: &mut Context) -> Poll<Result<(), Ending>> {
        let settings = cx.workflow.settings.clone();
        let config = &settings.config;
        let Some(reference) = self.spec.workflow_template_ref.clone() else {
            if cx.workflow.is_new_attempt
                && (config.workflow_defaults.is_some() || config.workflow_restrictions.is_some())
            {
                let assembled = spec::assemble(&self.spec, None, config).map_err(refusal)?;
                if assembled != self.spec {
                    cx.status.fields.replace_spec(assembled.clone());
                    self.spec = assembled;
                }
                self.apply_default_metadata(cx);
            }
            return Poll::Ready(Ok(()));
        };
        let key = LibraryKey { cluster: reference.cluster_scope == Some(true), name: reference.name.to_string() };
        let is_secure = config.workflow_restrictions.as_ref().is_some_and(|it| it.template_referencing == "Secure");
        let mut assembled = match &self.stored_spec {
            Some(stored) if !is_secure => WorkflowSpec::clone(stored),
            stored => {
                let plural = if key.cluster { "clusterworkflowtemplates" } else { "workflowtemplates" };
                let missing = || Ending::error(format!("{plural}.argoproj.io \"{}\" not found", key.name));
                let referenced = ready!(templates::fetch(cx, &key)).map_err(Ending::error)?.ok_or_else(missing)?;
                let assembled = spec::assemble(&self.spec, Some(&referenced), config).map_err(refusal)?;
                if is_secure {
                    self.pin_template(cx, &referenced)?;
                }
                stored.as_deref().cloned().unwrap_or(assembled)
            }
        };
        // Clients steer a running workflow through its own spec.
        if self.stored_spec.is_some() {
            assembled.suspend = self.spec.suspend;
            assembled.shutdown = self.spec.shutdown.clone();
        }
        // Kubeflow terminates with a deadline of 0. That is not stored, since `argo retry` would not clear it there.
        let deadline = self.spec.active_deadline_seconds.or(assembled.active_deadline_seconds);
        if self.stored_spec.as_deref() != Some(&assembled) {
            cx.status.fields.keep_template_spec(&assembled);
        }
        self.spec = WorkflowSpec { active_deadline_seconds: deadline, ..assembled };
        if cx.workflow.is_new_attempt {
            self.apply_default_metadata(cx);
            let label = if key.cluster { label::CLUSTER_WORKFLOW_TEMPLATE } else { label::WORKFLOW_TEMPLATE };
            // A name may be longer than a label's value.
            if validate::is_label_value(&key.name) {
                self.add_label(cx, label, &key.name);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The stored spec cannot be compared with the template, because the CLI respells it whenever it writes.
    fn pin_template(&self, cx: &mut Context, referenced: &WorkflowSpec) -> Result<(), Ending> {
        let hash = names::hash(&to_json(referenced)).to_string();
        match self.metadata.annotations.text(annotation::TEMPLATE_HASH).filter(|_| self.stored_spec.is_some()) {
            Some(pinned) if pinned != hash => return Err(Ending::error(TEMPLATE_CHANGED)),
            Some(_) => {}
            None => cx.status.fields.set_annotation(annotation::TEMPLATE_HASH, &hash, Durability::Derivable),
        }
        Ok(())
    }

    fn find_repository(&self, cx: &mut Context) -> Poll<Result<(), String>> {
        if cx.status.fields.artifact_repository_ref.is_none() {
            let reply =
                ready!(cx.scheduler.ask(Request::ArtifactRepository(self.spec.artifact_repository_ref.clone())));
            let reply = reply.map_err(|error| format!("failed to resolve artifact repository: {error}"))?;
            let Reply::ArtifactRepository(found) = reply else { return Poll::Ready(Err(Reply::mismatch())) };
            cx.status.fields.keep_repository(*found);
        }
        let kept = cx.status.fields.artifact_repository_ref.as_ref();
        if let Some(repository) = kept.and_then(|kept| kept["artifactRepository"].as_object()) {
            Arc::make_mut(&mut cx.workflow).artifact_repository = repository.clone();
        }
        Poll::Ready(Ok(()))
    }

    fn add_label(&mut self, cx: &mut Context, key: &str, value: &str) {
        self.metadata.labels.insert(key.to_owned(), value.to_owned());
        cx.status.fields.set_label(key, value, Durability::Derivable);
    }

    fn apply_default_metadata(&mut self, cx: &mut Context) {
        let Some(defaults) = &cx.workflow.clone().settings.config.workflow_defaults else { return };
        for (key, value) in defaults.metadata.labels.iter() {
            if !self.metadata.labels.contains_key(key) {
                self.add_label(cx, key, value);
            }
        }
        for (key, value) in defaults.metadata.annotations.iter() {
            if !self.metadata.annotations.contains_key(key) {
                self.metadata.annotations.insert(key.clone(), value.clone());
                cx.status.fields.set_annotation(key, value, Durability::Derivable);
            }
        }
    }

    fn fetch_library(&mut self, cx: &mut Context) -> Poll<Result<(), String>> {
        loop {
            if self.unfetched.is_empty() {
                self.unfetched = cx.templates.library.missing(&self.spec);
            }
            if self.unfetched.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let rest = self.unfetched.len().saturating_sub(FETCHES_AT_ONCE);
            let fetches: Vec<_> = self.unfetched[rest..].iter().map(|key| templates::fetch(cx, key)).collect();
            for fetch in fetches {
                ready!(fetch)?;
            }
            self.unfetched.truncate(rest);
            cx.scheduler.requests.forget(FrameId::ROOT);
        }
    }

    fn validate(&mut self, cx: &mut Context) -> Poll<Result<(), Ending>> {
        let invalid = |message: String| Ending::failure(format!("invalid spec: {message}"));
        ready!(self.fetch_library(cx)).map_err(invalid)?;
        let mut problems = validate::validate(&self.metadata, &self.spec, &cx.templates.library);
        problems.extend(validate::unsupported(&self.spec, &cx.templates.library));
        let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
        Poll::Ready(if problems.is_empty() { Ok(()) } else { Err(invalid(problems.join("; "))) })
    }

    fn fixed_variables(&self, cx: &Context) -> Table {
        let Self { spec, metadata, .. } = self;
        let context = &cx.workflow;
        let mut fixed = Table::new();
        let mut set = |name: &str, value: &str| fixed.insert(name.to_owned(), value.into());
        set("name", &context.name);
        set("namespace", &context.namespace);
        set("uid", &context.uid);
        set("mainEntrypoint", &spec.entrypoint);
        set("serviceAccountName", &spec.service_account_name);
        if let Some(priority) = spec.priority {
            set("priority", &priority.to_string());
        }
        if let Some(scheduled) = metadata.annotations.text(annotation::SCHEDULED_TIME) {
            set("scheduledTime", scheduled);
        }
        let parameters = parameters_json(spec.parameters());
        set("parameters", &parameters);
        set("parameters.json", &parameters);
        for (kind, entries) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            add_metadata(&mut fixed, kind, entries);
        }
        fixed
    }

    fn add_parameters(&self, cx: &mut Context, fixed: &mut Table) -> Poll<Result<(), String>> {
        let mut values = Vec::new();
        for parameter in self.spec.parameters() {
            let name = &parameter.name;
            let value = match (&parameter.value, &parameter.value_from) {
                (Some(value), _) => value.to_string(),
                (None, Some(from)) if from.config_map_key_ref.is_some() => {
                    let from = start_evaluator(cx, "arguments.valueFrom").part(from)?;
                    ready!(inputs::config_map_value(cx, &from))
                        .map_err(|error| format!("failed to set global parameter {name}: {error}"))?
                }
                _ => {
                    return Poll::Ready(Err(format!(
                        "either value or valueFrom must be specified in order to set global parameter {name}"
                    )));
                }
            };
            fixed.insert(format!("parameters.{name}"), value.as_str().into());
            values.push((name, value));
        }
        // A parameter may name other global variables.
        fix(cx, fixed);
        let mut evaluator = start_evaluator(cx, "arguments");
        for (name, value) in values {
            if let Ok(std::borrow::Cow::Owned(value)) = evaluator.text(&value) {
                fixed.insert(format!("parameters.{name}"), value.into());
            }
        }
        Poll::Ready(Ok(()))
    }

    fn apply_workflow_metadata(&mut self, cx: &mut Context, fixed: &mut Table) -> Result<(), String> {
        let Some(wanted) = &self.spec.workflow_metadata else { return Ok(()) };
        let mut wanted = start_evaluator(cx, "workflowMetadata").part(wanted)?;
        self.metadata.labels.extend(wanted.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
        self.metadata.annotations.extend(wanted.annotations.iter().map(|(key, value)| (key.clone(), value.clone())));
        add_metadata(fixed, "labels", &self.metadata.labels);
        add_metadata(fixed, "annotations", &self.metadata.annotations);
        fix(cx, fixed);
        for (key, from) in wanted.labels_from.iter() {
            let failed = |error: String| {
                format!("failed to evaluate label \"{key}\" expression \"{}\": {error}", from.expression)
            };
            let value =
                start_evaluator(cx, &format!("labelsFrom.{key}")).expression(&from.expression).map_err(failed)?;
            let text = value.as_str().ok_or_else(|| failed(format!("it gave {value}, not a string")))?;
            wanted.labels.insert(key.clone(), text.to_owned());
        }
        for (key, value) in wanted.labels.iter() {
            if !validate::is_label_value(value) {
                let rule = "it must have at most 63 letters, digits, '-', '_' or '.', and begin and end with a letter or digit";
                return Err(format!("invalid label value \"{value}\" for label \"{key}\": {rule}"));
            }
            // The labels that say whose the workflow is, and how far it has come, are the controller's.
            if !key.starts_with("argosy.io/") && key != label::COMPLETED && key != label::PHASE {
                self.add_label(cx, key, value);
            }
        }
        for (key, value) in wanted.annotations.iter() {
            cx.status.fields.set_annotation(key, value, Durability::Derivable);
        }
        add_metadata(fixed, "labels", &self.metadata.labels);
        fix(cx, fixed);
        Ok(())
    }
}

/// For the spec's own fields, which are worked out again on every restore and must not change.
fn start_evaluator<'a>(cx: &'a Context, field: &str) -> Evaluator<'a> {
    cx.evaluator_at(None, "", field, cx.workflow.created)
}

fn fix(cx: &mut Context, by_field: &Table) {
    cx.scope.globals.fixed = Fixed::new(cx.workflow.created, cx.workflow.settings.zone.clone(), by_field);
}

fn add_metadata(fixed: &mut Table, kind: &str, entries: &Dict<String>) {
    let json = Value::from(to_json(&(!entries.is_empty()).then_some(entries)).as_str());
    fixed.insert(kind.to_owned(), json.clone());
    fixed.insert(format!("{kind}.json"), json);
    fixed.extend(entries.iter().map(|(key, value)| (format!("{kind}.{key}"), value.as_str().into())));
}
