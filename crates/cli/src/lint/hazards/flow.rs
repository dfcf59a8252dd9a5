//! Outputs that cannot reach the step that reads them, and steps that write over each other's.

use std::collections::{HashMap, HashSet};

use argosy_core::{Artifact, Step, Template};

use super::tags::{plain_reads, reads, step_variable};
use super::{Subject, Warnings, scripts};
use crate::manifests::{Trail, with_samples};
use crate::offline::artifacts::key as key_of;

/// What those who open the object expect to find uncompressed, or in another form than a tar.
const PLAIN_ENDINGS: [&str; 8] = [".csv", ".json", ".parquet", ".txt", ".html", ".pdf", ".png", ".zip"];

/// The steps or tasks of one template.
pub(super) struct Siblings<'a> {
    calls: HashMap<&'a str, (&'a Step, Option<&'a Template>)>,
    /// Whether a `depends` may keep a task from running after one that was skipped.
    has_guards: bool,
    /// The steps through which the template is reached. The entrypoint has none.
    callers: Vec<&'a Step>,
}

impl<'a> Siblings<'a> {
    pub(super) fn of(subject: Subject<'a>, template: &'a Template, callers: &[&'a Step]) -> Self {
        let calls = template.calls().map(|step| (step.name.as_str(), (step, subject.callee(step)))).collect();
        let is_entrypoint = subject.entrypoint().is_some_and(|it| it.name == template.name);
        let callers = if is_entrypoint { Vec::new() } else { callers.to_vec() };
        Self { calls, has_guards: template.calls().any(|task| task.depends.contains('.')), callers }
    }

    /// The step whose output a variable is, with its template and the rest of the variable's name.
    fn producer<'v>(&self, variable: &'v str) -> Option<(&'a Step, Option<&'a Template>, &'v str)> {
        let (name, member) = step_variable(variable)?;
        let output = member.strip_prefix(".outputs.")?;
        self.calls.get(name).map(|&(step, callee)| (step, callee, output))
    }

    pub(super) fn check_step(&self, step: &Step, callee: Option<&Template>, holder: &Trail<'_>, out: &mut Warnings) {
        let at = holder.key("arguments");
        let inputs = callee.and_then(|callee| callee.inputs.as_ref());
        for (index, argument) in step.parameters().iter().enumerate() {
            let (text, list) = (argument.value.as_deref().unwrap_or_default(), at.key("parameters"));
            let item = list.index(index);
            let input = inputs.and_then(|inputs| inputs.parameter(&argument.name));
            let has_default =
                input.is_none_or(|it| it.default.is_some() || it.value.is_some()) && sole_tag(text).is_some();
            for variable in plain_reads(text) {
                self.check_result(variable, &item.key("value"), out);
                if is_artifact(variable) {
                    let message = format!("{variable} is an artifact, so this parameter gets the tag as text");
                    out.add_at_word(
                        &item.key("value"),
                        variable,
                        message,
                        "pass it under `artifacts`, with `from`".to_owned(),
                    );
                } else if !has_default {
                    self.check_skipped(step, variable, &item.key("value"), out);
                }
            }
        }
        for variable in plain_reads(&step.when) {
            self.check_result(variable, &holder.key("when"), out);
        }
        for variable in plain_reads(&step.with_param) {
            self.check_result(variable, &holder.key("withParam"), out);
            if let Some((producer, Some(callee), "result")) = self.producer(variable)
                && scripts::prints_python_list(callee)
            {
                let message = format!("the script of {} prints a Python list, which is not JSON", producer.name);
                out.add(&holder.key("withParam"), message, "print `json.dumps(...)` of it".to_owned());
            }
            self.check_skipped(step, variable, &holder.key("withParam"), out);
        }
        for (index, argument) in step.arguments.iter().flat_map(|given| &given.artifacts).enumerate() {
            self.check_artifact(step, argument, &at.key("artifacts").index(index).key("from"), out);
        }
    }

    fn check_artifact(&self, reader: &Step, argument: &Artifact, at: &Trail<'_>, out: &mut Warnings) {
        let from = argument.from.trim();
        if from.is_empty() || from.contains("{{=") || from.matches("{{").count() > 1 {
            return;
        }
        let Some(variable) = sole_tag(from).filter(|variable| is_artifact(variable)) else {
            let help = "it takes one tag such as {{tasks.a.outputs.artifacts.b}}; `subPath` picks a file within";
            return out.add(at, "this is no artifact, so nothing can be passed", help.to_owned());
        };
        match self.producer(variable) {
            Some((producer, ..)) if producer.is_loop() => {
                let message = format!("{} is a loop, and the artifacts of its items are not gathered", producer.name);
                out.add(at, message, "give them keys under one folder, and pass that folder's key".to_owned());
            }
            _ if argument.optional == Some(true) => {}
            _ => self.check_skipped(reader, variable, at, out),
        }
    }

    fn check_result(&self, variable: &str, at: &Trail<'_>, out: &mut Warnings) {
        if let Some((producer, Some(callee), "result")) = self.producer(variable)
            && scripts::is_silent(callee)
        {
            let message = format!("the script of {} prints nothing, so its result is empty", producer.name);
            out.add_at_word(at, variable, message, "a result is what the script prints".to_owned());
        }
    }

    /// Whether each step that calls the template has this condition too, so that it holds whenever it is reached.
    fn is_implied(&self, when: &str) -> bool {
        let is_repeated_by = |caller: &&Step| {
            let mut is_shared = true;
            let as_called = with_samples(when, |tag| {
                let passed = tag
                    .strip_prefix("inputs.parameters.")
                    .and_then(|name| caller.parameters().iter().find(|it| it.name == name)?.value.as_deref());
                is_shared &= passed.is_some() || tag.starts_with("workflow.parameters.");
                with_samples(passed.unwrap_or(tag), |tag| tag)
            });
            is_shared && as_called == with_samples(&caller.when, |tag| tag)
        };
        !self.callers.is_empty() && self.callers.iter().all(is_repeated_by)
    }

    /// A reader with a `when` of its own is taken to know.
    fn check_skipped(&self, reader: &Step, variable: &str, at: &Trail<'_>, out: &mut Warnings) {
        let Some((producer, Some(callee), output)) = self.producer(variable) else { return };
        let is_guarded =
            !reader.when.is_empty() || (self.has_guards && reader.depends.trim() != producer.name.as_str());
        let declared = output.strip_prefix("parameters.").and_then(|name| callee.outputs.as_ref()?.parameter(name));
        let has_default = declared.and_then(|it| it.value_from.as_ref()).is_some_and(|from| from.default.is_some());
        if producer.when.is_empty()
            || producer.is_loop()
            || is_guarded
            || has_default
            || self.is_implied(&producer.when)
        {
            return;
        }
        let name = &producer.name;
        let help = match is_artifact(variable) {
            true => "make the artifact `optional`, or give this step the same `when`",
            false => "give the output or the input a default, or give this step the same `when`",
        };
        out.add_at_word(
            at,
            variable,
            format!("this step ends in an error whenever {name} is skipped"),
            help.to_owned(),
        );
    }
}

fn is_artifact(variable: &str) -> bool {
    let is_input = variable.starts_with("inputs.artifacts.") && !variable.ends_with(".path");
    is_input || variable.contains(".outputs.artifacts.")
}

fn sole_tag(text: &str) -> Option<&str> {
    text.strip_prefix("{{")?.strip_suffix("}}").filter(|tag| !tag.contains("}}")).map(str::trim)
}

/// Checks where a template keeps its outputs.
pub(super) fn check_template(template: &Template, holder: &Trail<'_>, out: &mut Warnings) {
    let (outputs, mut seen) = (holder.key("outputs"), HashSet::new());
    for (index, artifact) in template.output_artifacts().iter().enumerate() {
        let (Some(key), list) = (key_of(artifact), outputs.key("artifacts")) else { continue };
        let at = list.index(index);
        if artifact.archive.is_none() && PLAIN_ENDINGS.iter().any(|ending| key.ends_with(ending)) {
            let help = "set `archive: {none: {}}`, or end the key with .tgz".to_owned();
            out.add(&at, format!("this is stored as a gzipped tar, though its key is {key}"), help);
        }
        if !seen.insert(serde_json::Value::from(artifact.unknown.clone()).to_string()) {
            out.add(&at, format!("an earlier output has the key {key} too, and one replaces the other"), None);
        }
    }
    let is_open = |input: &argosy_core::Parameter| input.value.is_none();
    if template.memoize.as_ref().is_some_and(|it| !it.key.contains("{{"))
        && template.input_parameters().iter().any(is_open)
    {
        let message = "the key has no tag, so the first call's result is taken for all inputs";
        out.add(&holder.key("memoize").key("key"), message, "put the inputs in the key".to_owned());
    }
}

/// Warns of a key that is the same for each item of the loop.
pub(super) fn check_loop(step: &Step, callee: &Template, at: &Trail<'_>, out: &mut Warnings) {
    let is_of_item = |name: &str| {
        let argument = step.parameters().iter().find(|it| it.name == name);
        argument
            .is_some_and(|it| it.value.as_deref().is_none_or(|value| value.contains("item") || value.contains("{{=")))
    };
    let varies = |variable: &String| match variable.strip_prefix("inputs.parameters.") {
        Some(name) => is_of_item(name),
        None => !variable.starts_with("workflow."),
    };
    // A function may be random.
    let is_shared = |key: &String| !key.contains('(') && !reads(key).iter().any(varies);
    if step.when.contains("item") || step.with_items.len() == 1 {
        return;
    }
    for key in callee.output_artifacts().iter().filter_map(key_of).filter(is_shared) {
        let help = "put an input that differs by item, or {{pod.name}}, in the key".to_owned();
        out.add(at, format!("all items of this loop write the artifact {key}, and only the last is kept"), help);
    }
    let key = callee.memoize.as_ref().map(|memoize| memoize.key.to_string());
    if let Some(key) = key.filter(|key| key.contains("{{") && is_shared(key)) {
        let help = "put an input that differs by item in the key".to_owned();
        out.add(at, format!("all items of this loop share the memoized result {key}"), help);
    }
}
