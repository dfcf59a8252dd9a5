//! Warnings of what a cluster accepts, and what then fails, hangs, swamps it or silently does something else.
//!
//! This walks a spec, and each module beside it judges one sort of part.

mod arguments;
mod commands;
mod conditions;
mod documents;
mod environment;
mod expressions;
mod files;
mod flow;
mod loops;
mod patches;
mod references;
mod removed;
mod schedules;
mod scripts;
mod size;
mod tags;

use std::collections::HashMap;

use argosy_core::{Dict, Hook, Parameter, RetryStrategy, Step, Template, TemplateRef, WorkflowSpec};
use argosy_expr::spelling::suggestion;
use regex::Regex;
use serde_json::Value;

use self::conditions::Conditions;
use self::environment::Environment;
use self::files::Files;
use self::flow::Siblings;
use self::loops::Loops;
use super::suggestions::{Site, names};
use crate::manifests::{Decoded, Kind, Manifests, Mark, Object, Remark, Trail, for_each_string};

pub(super) fn check(manifests: &Manifests, object: &Object, decoded: &Decoded) -> Vec<Remark> {
    let (spec, path) = (&*decoded.spec, object.spec_path());
    let subject = Subject { manifests, object, spec, home: manifests.home(object) };
    let mut callers = HashMap::<_, Vec<_>>::new();
    for step in spec.templates.iter().flat_map(Template::calls) {
        callers.entry(step.template.as_str()).or_default().push(step);
    }
    let mut walk =
        Walk { subject, callers, files: Files::of(spec), loops: Loops::new(subject), out: Warnings::default() };
    let at = Trail::Start(&path);
    walk.check_retry(spec.retry_strategy.as_deref(), &at);
    walk.check_hooks(&spec.hooks, &at);
    for (index, template) in spec.templates.iter().enumerate() {
        let value = &object.spec_value()["templates"][index];
        walk.check_template(template, value, false, &at.key("templates").index(index));
    }
    let Walk { mut loops, mut out, .. } = walk;
    loops.check_whole(&at, &mut out);
    patches::check(&spec.pod_spec_patch, None, &at, &mut out);
    arguments::check_workflow(subject, &at, &mut out);
    references::check(subject, &at, &mut out);
    removed::check_spec(object.spec_value(), &at, &mut out);
    let parameters = tags::Parameters::of(spec);
    for_each_string(object.spec_value(), &at, &mut |text, at| tags::check(text, &parameters, at, &mut out));
    if object.kind == Kind::CronWorkflow {
        schedules::check(&object.value["spec"], &mut out);
    } else if object.kind == Kind::Workflow
        && !object.source.text.contains(argosy_core::keys::annotation::SCHEDULED_TIME)
    {
        let why = ("no CronWorkflow starts this workflow", "use workflow.creationTimestamp");
        tags::refuse("workflow.scheduledTime", object.spec_value(), &at, why, &mut out);
    }
    out.0
}

/// The object that is being checked.
#[derive(Clone, Copy)]
struct Subject<'a> {
    manifests: &'a Manifests,
    object: &'a Object,
    spec: &'a WorkflowSpec,
    /// The object that has its templates.
    home: &'a Object,
}

impl<'a> Subject<'a> {
    fn callee(self, step: &'a Step) -> Option<&'a Template> {
        let named = || Some(self.manifests.callee(self.object, &step.template, step.template_ref.as_ref())?.1);
        step.inline.as_deref().or_else(named)
    }

    fn entrypoint(self) -> Option<&'a Template> {
        let name = [self.object, self.home].into_iter().find_map(|it| it.spec_value()["entrypoint"].as_str())?;
        self.home.decoded().ok()?.template(name)
    }

    /// Whether every WorkflowTemplate that it refers to is at hand.
    fn is_complete(self) -> bool {
        let mut library = self.manifests.library(self.object, self.spec);
        library.missing(self.spec).is_empty() && library.take_absent().is_empty()
    }

    /// The parameter that a variable reads within the template.
    fn parameter(self, template: &'a Template, variable: &str) -> Option<&'a Parameter> {
        match variable.split_once(".parameters.")? {
            ("workflow", name) => self.spec.arguments.as_ref()?.parameter(name),
            ("inputs", name) => template.inputs.as_ref()?.parameter(name),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Warnings(Vec<Remark>);

impl Warnings {
    fn add(&mut self, at: &Trail<'_>, message: impl Into<String>, help: impl Into<Option<String>>) {
        self.0.push(Remark::warning(at.path(), message).help(help));
    }

    fn add_at_word(&mut self, at: &Trail<'_>, word: &str, message: String, help: impl Into<Option<String>>) {
        self.0.push(Remark::warning(at.path(), message).help(help).marking(Mark::Word(word.to_owned())));
    }
}

struct Walk<'a> {
    subject: Subject<'a>,
    /// By a template's name, the steps that call it.
    callers: HashMap<&'a str, Vec<&'a Step>>,
    files: Files<'a>,
    loops: Loops<'a>,
    out: Warnings,
}

impl<'a> Walk<'a> {
    fn callers(&self, template: &Template) -> &[&'a Step] {
        template.name.get().and_then(|name| self.callers.get(name)).map_or(&[], Vec::as_slice)
    }

    /// `value` is the template as it is written. One that is inline in a loop `has_item`.
    fn check_template(&mut self, template: &'a Template, value: &Value, has_item: bool, at: &Trail<'_>) {
        self.check_retry(template.retry_strategy.as_deref(), at);
        self.check_expressions(template, at);
        patches::check(&template.pod_spec_patch, Some(template), at, &mut self.out);
        documents::check(template, at, &mut self.out);
        removed::check_template(value, at, &mut self.out);
        flow::check_template(template, at, &mut self.out);
        if template.calls().next().is_none() {
            return self.check_leaf(template, value, has_item, at);
        }
        let siblings = Siblings::of(self.subject, template, self.callers(template));
        let mut conditions = Conditions::default();
        for (group, steps) in template.steps.iter().enumerate() {
            for (index, step) in steps.0.iter().enumerate() {
                let call = (step, &value["steps"][group][index]);
                self.check_step(
                    (template, &siblings, &mut conditions),
                    call,
                    has_item,
                    &at.key("steps").index(group).index(index),
                );
            }
        }
        for (index, task) in template.dag.iter().flat_map(|dag| &dag.tasks).enumerate() {
            let call = (task, &value["dag"]["tasks"][index]);
            self.check_step(
                (template, &siblings, &mut conditions),
                call,
                has_item,
                &at.key("dag").key("tasks").index(index),
            );
        }
    }

    fn check_expressions(&mut self, template: &Template, at: &Trail<'_>) {
        let (outputs, out) = (at.key("outputs"), &mut self.out);
        for (index, output) in template.output_parameters().iter().enumerate() {
            let text = output.value_from.as_ref().map_or("", |source| &source.expression);
            expressions::check_field(
                text,
                &outputs.key("parameters").index(index).key("valueFrom").key("expression"),
                out,
            );
        }
        for (index, output) in template.output_artifacts().iter().enumerate() {
            expressions::check_field(
                &output.from_expression,
                &outputs.key("artifacts").index(index).key("fromExpression"),
                out,
            );
        }
        if let Some(http) = &template.http {
            expressions::check_field(&http.success_condition, &at.key("http").key("successCondition"), out);
        }
    }

    fn check_leaf(&mut self, template: &Template, value: &Value, has_item: bool, at: &Trail<'_>) {
        let Subject { spec, manifests, .. } = self.subject;
        let volumes = self.volumes(template);
        let is_whole = spec.template_defaults.is_none()
            && manifests.config.workflow_defaults.is_none()
            && manifests.config.main_container.is_none()
            && [&spec.pod_spec_patch, &template.pod_spec_patch].iter().all(|patch| !patch.contains("env"));
        scripts::check(template, at, &mut self.out);
        let mut check_container = |container: &Value, at: &Trail<'_>| {
            let environment = Environment::of(container, is_whole);
            environment.check_values(at, &mut self.out);
            commands::check(container, &environment, at, &mut self.out);
            volumes.check_mounts(container, at, &mut self.out);
        };
        let set = at.key("containerSet");
        for key in ["container", "script", "containerSet"] {
            check_container(&value[key], &at.key(key));
        }
        for (list, at) in [
            (&value["initContainers"], at.key("initContainers")),
            (&value["sidecars"], at.key("sidecars")),
            (&value["containerSet"]["containers"], set.key("containers")),
        ] {
            for (index, container) in list.as_array().into_iter().flatten().enumerate() {
                check_container(container, &at.index(index));
            }
        }
        let main = if template.script.is_some() { &value["script"] } else { &value["container"] };
        commands::check_paths(template, main, at, &mut self.out);
        self.files.check_leaf(template, main, at, &mut self.out);
        if !has_item && self.callers(template).iter().any(|step| step.is_loop()) {
            let why = ("only the step with the loop has an item", "pass it as an input parameter");
            tags::refuse("item", value, at, why, &mut self.out);
        }
        let defaults = manifests.config.workflow_defaults.iter().map(|defaults| &defaults.spec);
        let has_retries = |spec: &WorkflowSpec| {
            spec.retry_strategy.is_some()
                || spec.template_defaults.as_ref().is_some_and(|it| it.retry_strategy.is_some())
        };
        if template.retry_strategy.is_none() && !template.name.is_empty() && !defaults.chain([spec]).any(has_retries) {
            let why = ("the template has no retryStrategy", "give it one");
            tags::refuse("retries", value, at, why, &mut self.out);
        }
    }

    fn volumes<'t>(&self, template: &'t Template) -> Volumes<'t>
    where
        'a: 't,
    {
        let Subject { spec, object, manifests, .. } = self.subject;
        let inherited = spec.template_defaults.iter().flat_map(|defaults| &defaults.volumes);
        let volumes = template.volumes.iter().chain(inherited).chain(&spec.volumes).map(|volume| &volume["name"]);
        let claims = spec.volume_claim_templates.iter().map(|claim| &claim["metadata"]["name"]);
        let is_whole = !object.kind.is_template() && manifests.config.workflow_defaults.is_none();
        Volumes { known: volumes.chain(claims).filter_map(Value::as_str).collect(), is_whole }
    }

    fn check_step(
        &mut self,
        (holder, siblings, conditions): (&'a Template, &Siblings<'_>, &mut Conditions<'a>),
        (step, value): (&'a Step, &Value),
        has_item: bool,
        at: &Trail<'_>,
    ) {
        let (subject, has_item) = (self.subject, has_item || step.is_loop());
        let callee = subject.callee(step);
        self.check_hooks(&step.hooks, at);
        self.find_handler(&step.on_exit, None, &at.key("onExit"));
        if let Some(inline) = &step.inline {
            self.check_template(inline, &value["inline"], has_item, &at.key("inline"));
        }
        let out = &mut self.out;
        conditions.check_when(&step.when, |variable| subject.parameter(holder, variable), &at.key("when"), out);
        conditions::check_depends(&step.depends, &at.key("depends"), out);
        siblings.check_step(step, callee, at, out);
        self.files.check_step(holder, step, at, out);
        if let Some((given, callee)) = step.arguments.as_ref().zip(callee) {
            arguments::check_call(given, callee, at, out);
            documents::check_call(step, callee, at, out);
        }
        for (index, artifact) in step.arguments.iter().flat_map(|given| &given.artifacts).enumerate() {
            let arguments = at.key("arguments");
            expressions::check_field(
                &artifact.from_expression,
                &arguments.key("artifacts").index(index).key("fromExpression"),
                out,
            );
        }
        if step.is_loop() {
            self.loops.check_step(holder, (step, value), at, out);
        }
        for key in ["arguments", "when"].into_iter().filter(|_| !has_item) {
            let why = ("the step has no loop", "add withItems, withParam or withSequence");
            tags::refuse("item", &value[key], &at.key(key), why, out);
        }
    }

    fn check_hooks(&mut self, hooks: &Dict<Hook>, holder: &Trail<'_>) {
        let all = holder.key("hooks");
        for (name, hook) in hooks.iter() {
            let at = all.key(name);
            expressions::check_field(&hook.expression, &at.key("expression"), &mut self.out);
            let key = if hook.template_ref.is_some() { "templateRef" } else { "template" };
            if let Some(callee) = self.find_handler(&hook.template, hook.template_ref.as_ref(), &at.key(key)) {
                arguments::check_hook(hook.arguments.as_ref(), name == "exit", callee, &at, &mut self.out);
            }
        }
    }

    /// Warns if there is none. Validation does not follow hooks and the exit handlers of steps.
    fn find_handler(
        &mut self,
        template: &str,
        reference: Option<&TemplateRef>,
        at: &Trail<'_>,
    ) -> Option<&'a Template> {
        let Subject { manifests, object, home, spec } = self.subject;
        let name = reference.map_or(template.to_owned(), |it| format!("{}.{}", it.name, it.template));
        let found = manifests.callee(home, template, reference).map(|(_, callee)| callee);
        let library = reference.map(Into::into).or(spec.workflow_template_ref.as_ref().map(Into::into));
        if is_fixed(&name) && found.is_none() && !library.is_some_and(|key| manifests.is_unreadable(object, &key)) {
            let help = match reference {
                Some(reference) => Site { manifests, user: object, owner: object }.fix_reference(reference).1,
                None => suggestion(template, names(&home.spec_value()["templates"])),
            };
            self.out.add(at, format!("the template {name} is not defined, so this will end in an error"), help);
        }
        found
    }

    fn check_retry(&mut self, retry: Option<&RetryStrategy>, holder: &Trail<'_>) {
        let (Some(retry), at, spec) = (retry, holder.key("retryStrategy"), self.subject.spec) else { return };
        expressions::check_field(&retry.expression, &at.key("expression"), &mut self.out);
        let inherited = spec.template_defaults.as_ref().and_then(|it| it.retry_strategy.as_ref()?.limit.as_ref());
        let has_deadline = retry.backoff.as_ref().is_some_and(|it| !it.max_duration.is_empty())
            || spec.active_deadline_seconds.is_some();
        if retry.limit.as_ref().or(inherited).is_none() && retry.expression.is_empty() && !has_deadline {
            self.out.add(&at, "a step that keeps failing is retried for ever", "set a `limit`".to_owned());
        }
    }
}

/// The volumes that a template can mount.
struct Volumes<'a> {
    known: Vec<&'a str>,
    /// Whoever calls a WorkflowTemplate, and the controller's defaults, may bring more.
    is_whole: bool,
}

impl Volumes<'_> {
    fn check_mounts(&self, container: &Value, at: &Trail<'_>, out: &mut Warnings) {
        let mounts = container["volumeMounts"].as_array().into_iter().flatten();
        for (index, name) in mounts.map(|mount| mount["name"].as_str().unwrap_or_default()).enumerate() {
            if !is_fixed(name) || self.known.iter().any(|known| *known == name || !is_fixed(known)) {
                continue;
            }
            let help = suggestion(name, &self.known);
            if self.is_whole || help.is_some() {
                let message = format!("no volume is named {name}, so the step will end in an error");
                out.add(&at.key("volumeMounts").index(index).key("name"), message, help);
            }
        }
    }
}

/// Whether the text is given, and has no tag.
fn is_fixed(text: &str) -> bool {
    !text.is_empty() && !text.contains("{{")
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("every pattern is constant")
}
