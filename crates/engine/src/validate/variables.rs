//! Which `{{variables}}` a place in a template may use. A scope is a few references, so no task copies one.

use std::collections::HashMap;

use argosy_core::{Arguments, IntOrString, ObjectMeta, Step, Template, TemplateKind, TemplateRef, WorkflowSpec};
use argosy_expr::{Expression, Tag, Tagged};
use serde::Serialize;
use serde_json::Value;

use super::leaf::has_main;
use super::names::Names;
use super::problems::{Path, ProblemKind, Problems};
use super::template::is_leaf;
use super::workflow::Purpose;
use crate::library::{Reach, has_tag, with_inline};

/// The controller adds labels and annotations of its own.
const ARGO_KEYS: &str = "workflows.argoproj.io/";

/// What may follow `workflow.`.
#[derive(Default)]
pub(super) struct Globals<'a> {
    parameters: Names<'a>,
    labels: Names<'a>,
    annotations: Names<'a>,
    output_parameters: Names<'a>,
    output_artifacts: Names<'a>,
    has_priority: bool,
    has_exit_handler: bool,
}

/// The steps or tasks of one template.
#[derive(Default)]
pub(super) struct Siblings<'a> {
    /// `steps` or `tasks`.
    pub root: &'static str,
    /// Each with its template, if that is known.
    pub calls: Vec<(&'a Step, Option<&'a Template>)>,
    pub positions: HashMap<&'a str, usize>,
    pub has_tagged_name: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    globals: &'a Globals<'a>,
    template: &'a Template,
    inputs: &'a Names<'a>,
    /// The scope of the step or task that holds this template inline.
    caller: Option<&'a Scope<'a>>,
    siblings: Option<&'a Siblings<'a>>,
    /// The position of the step, which sees only those before it.
    step: Option<usize>,
    item_keys: Option<&'a Names<'a>>,
}

impl<'a> Globals<'a> {
    pub(super) fn new(metadata: &'a ObjectMeta, reach: &Reach<'a>, purpose: Purpose) -> Self {
        let spec = reach.spec(Reach::OWN);
        let mut globals = Self {
            parameters: spec.parameters().iter().map(|parameter| parameter.name.as_str()).collect(),
            labels: metadata.labels.keys().map(String::as_str).collect(),
            annotations: metadata.annotations.keys().map(String::as_str).collect(),
            has_priority: spec.priority.is_some(),
            has_exit_handler: !spec.on_exit.is_empty() || !spec.hooks.is_empty(),
            ..Self::default()
        };
        if purpose == Purpose::Library {
            globals.parameters.open();
        }
        if let Some(added) = &spec.workflow_metadata {
            globals.labels.extend(added.labels.keys().chain(added.labels_from.keys()).map(String::as_str));
            globals.annotations.extend(added.annotations.keys().map(String::as_str));
        }
        let is_open = |reference: &TemplateRef| has_tag(&reference.name) || has_tag(&reference.template);
        for template in reach.templates.iter().flat_map(|reached| with_inline(reached.template)) {
            globals.output_parameters.extend(template.output_parameters().iter().map(|it| it.global_name.as_str()));
            globals.output_artifacts.extend(template.output_artifacts().iter().map(|it| it.global_name.as_str()));
            let mut references = template.calls().filter_map(|step| step.template_ref.as_ref());
            // A template that is not at hand may export anything.
            if !reach.unfetched.is_empty() || references.any(is_open) {
                globals.output_parameters.open();
                globals.output_artifacts.open();
            }
        }
        globals
    }

    fn has(&self, variable: &str) -> bool {
        match variable.split_once('.').unwrap_or((variable, "")) {
            ("name" | "namespace" | "mainEntrypoint" | "serviceAccountName" | "uid" | "status", "") => true,
            ("parameters" | "labels" | "annotations", "" | "json") => true,
            ("priority", "") => self.has_priority,
            ("failures", "") => self.has_exit_handler,
            ("parameters", name) => self.parameters.contains(name),
            ("labels", key) => self.labels.contains(key) || key.starts_with(ARGO_KEYS),
            ("annotations", key) => self.annotations.contains(key) || key.starts_with(ARGO_KEYS),
            ("outputs", output) => match output.split_once('.') {
                Some(("parameters", name)) => self.output_parameters.contains(name),
                Some(("artifacts", name)) => self.output_artifacts.contains(name),
                _ => false,
            },
            _ => ["creationTimestamp", "scheduledTime", "duration"].iter().any(|start| variable.starts_with(start)),
        }
    }
}

impl Siblings<'_> {
    fn has(&self, variable: &str, reader: Option<usize>) -> bool {
        let Some((name, field)) = variable.split_once('.') else { return false };
        let Some(position) = self.positions.get(name).copied() else { return self.has_tagged_name };
        let (step, callee) = self.calls[position];
        let has_exit_handler = || !step.on_exit.is_empty() || step.hooks.contains_key("exit");
        let is_visible = reader.is_none_or(|reader| {
            position < reader || (position == reader && (field == "status" || has_exit_handler()))
        });
        is_visible && callee.is_none_or(|callee| node_has(field, step, callee))
    }
}

fn node_has(field: &str, step: &Step, callee: &Template) -> bool {
    let is = |declared: &str, name: &str| declared == name || has_tag(declared);
    if let Some(name) = field.strip_prefix("outputs.parameters.") {
        return callee.output_parameters().iter().any(|parameter| is(&parameter.name, name));
    }
    if let Some(name) = field.strip_prefix("outputs.artifacts.") {
        return callee.output_artifacts().iter().any(|artifact| is(&artifact.name, name));
    }
    match field {
        "id" | "status" | "startedAt" | "finishedAt" | "hostNodeName" => true,
        "ip" => callee.daemon == Some(true),
        "outputs.parameters" => step.is_loop(),
        "outputs.result" | "exitCode" => match &callee.container_set {
            Some(set) => has_main(set) || step.is_loop(),
            None => callee.kind().is_some_and(|kind| is_leaf(kind) && kind != TemplateKind::Resource),
        },
        _ => false,
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        globals: &'a Globals<'a>,
        template: &'a Template,
        inputs: &'a Names<'a>,
        caller: Option<&'a Scope<'a>>,
    ) -> Self {
        Self { globals, template, inputs, caller, siblings: None, step: None, item_keys: None }
    }

    /// The scope of a step, a task, or the outputs that follow them.
    pub(super) fn among(self, siblings: &'a Siblings<'a>, step: Option<usize>, item_keys: &'a Names<'a>) -> Self {
        Self { siblings: Some(siblings), step, item_keys: Some(item_keys), ..self }
    }

    /// How many templates hold this one inline.
    pub(super) fn depth(&self) -> usize {
        std::iter::successors(self.caller, |scope| scope.caller).count()
    }

    pub(super) fn check_text(&self, path: Path<'_>, text: &str, problems: &mut Problems) {
        for variable in variables(text).filter(|variable| !self.has(variable) && !has_tag(variable)) {
            let kind = ProblemKind::UndefinedVariable(variable.to_owned());
            problems.add_as(kind, path, format_args!("failed to resolve {{{{{variable}}}}}"));
        }
        // An expression in a manifest may belong to the workflow that it creates.
        if problems.is_of_warnings && text.contains("{{=") && !path.to_string().ends_with(".resource.manifest") {
            for expression in expressions(text) {
                self.check_expression(path, &expression, problems);
            }
        }
    }

    /// Warns of the variables that start with `prefix` and do not exist, in a field that Argo does not validate.
    fn check_unvalidated(&self, path: Path<'_>, field: &Value, prefix: &str, problems: &mut Problems) {
        for_each_string(path, field, &mut |path, text| {
            let read = variables(text).filter(|variable| variable.starts_with(prefix) && !has_tag(variable));
            for variable in read.filter(|variable| !self.has(variable)) {
                let message = format_args!("has {{{{{variable}}}}}, which is no variable here, and is not filled in");
                problems.warn(ProblemKind::UndefinedVariable(variable.to_owned()), path, message);
            }
        });
    }

    /// Warns of the workflow's variables that its own fields read, and that do not exist.
    pub(super) fn check_spec(globals: &Globals<'_>, spec: &WorkflowSpec, problems: &mut Problems) {
        let (template, inputs) = (Template::default(), Names::default());
        let scope = Scope::new(globals, &template, &inputs, None);
        for (name, hook) in spec.hooks.iter() {
            scope.check_source(format_args!("spec.hooks.{name}.expression"), &hook.expression, problems);
        }
        for (key, source) in spec.workflow_metadata.iter().flat_map(|added| added.labels_from.iter()) {
            let path = format_args!("spec.workflowMetadata.labelsFrom.{key}.expression");
            scope.check_source(path, &source.expression, problems);
        }
        for (key, field) in [
            ("hooks", json(&spec.hooks)),
            ("volumes", json(&spec.volumes)),
            ("volumeClaimTemplates", json(&spec.volume_claim_templates)),
            ("podMetadata", json(&spec.pod_metadata)),
            ("podSpecPatch", json(&spec.pod_spec_patch)),
            ("nodeSelector", json(&spec.node_selector)),
            ("serviceAccountName", json(&spec.service_account_name)),
            ("synchronization", json(&spec.synchronization)),
        ] {
            scope.check_unvalidated(format_args!("spec.{key}"), &field, "workflow.", problems);
        }
    }

    /// Checks a field that is an expression without braces.
    pub(super) fn check_source(&self, path: Path<'_>, source: &str, problems: &mut Problems) {
        if let Some(expression) = problems.is_of_warnings.then(|| parse(source)).flatten() {
            self.check_expression(path, &expression, problems);
        }
    }

    fn check_expression(&self, path: Path<'_>, expression: &Expression, problems: &mut Problems) {
        for variable in expression.needed_variables().into_iter().filter(|variable| !self.has_or_holds(variable)) {
            let message = format!("has an expression that reads {variable}, which is no variable here");
            problems.warn(ProblemKind::UndefinedVariable(variable), path, message);
        }
    }

    /// An expression may also read a map of variables, such as `tasks.a.outputs`.
    fn has_or_holds(&self, name: &str) -> bool {
        let ends = [".parameters", ".artifacts", ".outputs"];
        let owner = ends.iter().fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
        match owner.split_once('.') {
            Some(("steps" | "tasks", step)) if !step.contains('.') => self.has(&format!("{owner}.status")),
            _ => self.has(name) || self.has(owner),
        }
    }

    pub(super) fn check_step(&self, path: Path<'_>, step: &Step, problems: &mut Problems) {
        // Argo lets the whole step use the inputs of its inline template.
        let inputs = step.inline.iter().flat_map(|inline| inline.input_parameters()).map(|input| input.name.as_str());
        let inputs: Option<Names<'_>> = step.inline.is_some().then(|| inputs.collect());
        let scope = inputs.as_ref().map_or(*self, |inputs| Scope::new(self.globals, self.template, inputs, Some(self)));
        for_each_text(path, step, &mut |path, text| scope.check_text(path, text, problems));
        for artifact in step.arguments.iter().flat_map(|arguments| &arguments.artifacts) {
            let path = format_args!("{path}.arguments.{}.fromExpression", artifact.name);
            scope.check_source(path, &artifact.from_expression, problems);
        }
        // A hook is asked while its step runs, and may read any of that step's variables.
        for (name, hook) in step.hooks.iter() {
            let path = format_args!("{path}.hooks.{name}.expression");
            Scope { step: None, ..*self }.check_source(path, &hook.expression, problems);
        }
    }

    pub(super) fn check_outputs(&self, path: Path<'_>, problems: &mut Problems) {
        if let Some(outputs) = &self.template.outputs {
            let path = format_args!("{path}.outputs");
            for_each_string(path, &json(outputs), &mut |path, text| self.check_text(path, text, problems));
            for (name, source) in outputs.parameters.iter().filter_map(|it| Some((&it.name, it.value_from.as_ref()?))) {
                let path = format_args!("{path}.parameters.{name}.valueFrom.expression");
                self.check_source(path, &source.expression, problems);
            }
            for artifact in &outputs.artifacts {
                let path = format_args!("{path}.artifacts.{}.fromExpression", artifact.name);
                self.check_source(path, &artifact.from_expression, problems);
            }
        }
    }

    /// Checks every field of a template that calls no other.
    pub(super) fn check_leaf(&self, path: Path<'_>, problems: &mut Problems) {
        let mut fields = json(self.template);
        if let Some(fields) = fields.as_object_mut() {
            // Arguments replace the inputs before Argo looks.
            fields.retain(|name, _| name != "inputs" && !self.template.unknown.contains_key(name));
        }
        for_each_string(path, &fields, &mut |path, text| self.check_text(path, text, problems));
        for input in self.template.input_parameters() {
            let path = format_args!("{path}.inputs.parameters.{}.default", input.name);
            self.check_text(path, input.default.as_deref().unwrap_or_default(), problems);
        }
        if !problems.is_of_warnings {
            return;
        }
        for input in self.template.input_artifacts() {
            // A raw artifact is a file's content, which may be a manifest.
            for (store, location) in input.unknown.iter().filter(|(store, _)| *store != "raw") {
                let path = format_args!("{path}.inputs.artifacts.{}.{store}", input.name);
                self.check_unvalidated(path, location, "", problems);
                for_each_string(path, location, &mut |path, text| self.check_text(path, text, problems));
            }
        }
    }

    fn has(&self, variable: &str) -> bool {
        let Some((root, rest)) = variable.split_once('.') else { return true };
        let is_own = match root {
            "workflow" => return self.globals.has(rest),
            "inputs" => self.has_input(rest),
            "item" => self.item_keys.is_some_and(|keys| keys.contains(rest)),
            "pod" => rest == "name" && self.template.kind().is_some_and(TemplateKind::is_pod),
            "steps" | "tasks" if rest.starts_with("name") => true,
            "steps" | "tasks" => {
                self.siblings.is_some_and(|siblings| siblings.root == root && siblings.has(rest, self.step))
            }
            // Other tools' templates, such as Helm's in a script, pass through.
            _ => true,
        };
        is_own || self.caller.is_some_and(|caller| caller.has(variable))
    }

    fn has_input(&self, variable: &str) -> bool {
        match variable.split_once('.') {
            None => variable == "parameters",
            Some(("parameters", name)) => self.inputs.contains(name),
            Some(("artifacts", rest)) => self.template.input_artifacts().iter().any(|artifact| {
                artifact.name == rest
                    || (rest.strip_suffix(".path") == Some(&artifact.name) && !artifact.path.is_empty())
            }),
            _ => false,
        }
    }
}

/// The names in the text's tags. Expressions are left to the run, as in Argo.
pub(super) fn variables(mut text: &str) -> impl Iterator<Item = &str> {
    let tags = std::iter::from_fn(move || {
        let (tag, rest) = text[text.find('{')?..].split_once("{{")?.1.split_once("}}")?;
        text = rest;
        Some(tag)
    });
    tags.filter(|tag| !tag.starts_with('=')).map(str::trim)
}

/// Those of the text's tags that are expressions, and parse.
pub(super) fn expressions(text: &str) -> Vec<Expression> {
    let Some(Ok(tagged)) = text.contains("{{=").then(|| Tagged::parse(text)) else { return Vec::new() };
    let parsed = tagged.tags().filter_map(|tag| match tag {
        Tag::Expression(source) => parse(source),
        Tag::Variable(_) => None,
    });
    parsed.collect()
}

/// Nothing for an expression that is empty, is broken, or is completed by a tag.
pub(super) fn parse(source: &str) -> Option<Expression> {
    (!source.is_empty() && !has_tag(source)).then(|| Expression::parse(source).ok())?
}

pub(super) type Visitor<'a> = dyn FnMut(Path<'_>, &str) + 'a;

/// Visits the texts of a step or task that may hold tags, except those of its inline template.
pub(super) fn for_each_text(path: Path<'_>, step: &Step, visit: &mut Visitor<'_>) {
    for (field, text) in
        [("name", &step.name), ("template", &step.template), ("when", &step.when), ("withParam", &step.with_param)]
    {
        visit(format_args!("{path}.{field}"), text);
    }
    for text in step.template_ref.iter().flat_map(|reference| [&reference.name, &reference.template]) {
        visit(format_args!("{path}.templateRef"), text);
    }
    for (position, item) in step.with_items.iter().enumerate() {
        for_each_string(format_args!("{path}.withItems[{position}]"), item, visit);
    }
    for bound in step.with_sequence.iter().flat_map(|sequence| [&sequence.count, &sequence.start, &sequence.end]) {
        if let Some(IntOrString::String(text)) = bound {
            visit(format_args!("{path}.withSequence"), text);
        }
    }
    if let Some(arguments) = &step.arguments {
        for_each_argument(path, arguments, visit);
    }
    for (name, hook) in step.hooks.iter() {
        for_each_string(format_args!("{path}.hooks.{name}"), &json(hook), visit);
    }
}

fn for_each_argument(path: Path<'_>, arguments: &Arguments, visit: &mut Visitor<'_>) {
    for parameter in &arguments.parameters {
        let path = format_args!("{path}.arguments.{}", parameter.name);
        if let Some(value) = &parameter.value {
            visit(format_args!("{path}.value"), value);
        }
        if let Some(source) = &parameter.value_from {
            for_each_string(format_args!("{path}.valueFrom"), &json(source), visit);
        }
    }
    for artifact in &arguments.artifacts {
        let path = format_args!("{path}.arguments.{}", artifact.name);
        visit(format_args!("{path}.from"), &artifact.from);
        visit(format_args!("{path}.subPath"), &artifact.sub_path);
        for (store, location) in &artifact.unknown {
            for_each_string(format_args!("{path}.{store}"), location, visit);
        }
    }
}

pub(super) fn for_each_string(path: Path<'_>, value: &Value, visit: &mut Visitor<'_>) {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                for_each_string(format_args!("{path}[{position}]"), item, visit);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                for_each_string(format_args!("{path}.{name}"), field, visit);
            }
        }
        _ => {}
    }
}

/// The wire types have only string keys, so they always serialize.
pub(super) fn json(part: &impl Serialize) -> Value {
    serde_json::to_value(part).unwrap_or_default()
}
