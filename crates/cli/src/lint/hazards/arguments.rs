//! Arguments that no input takes, so that the input that was meant silently keeps its default.

use std::collections::HashSet;

use argosy_core::{Arguments, Parameter, Template};
use argosy_expr::spelling::suggestion;

use super::{Subject, Warnings, is_fixed, tags};
use crate::manifests::{Object, Trail, for_each_string};

/// Checks what a step or a hook at `holder` passes.
pub(super) fn check_call(given: &Arguments, callee: &Template, holder: &Trail<'_>, out: &mut Warnings) {
    let at = holder.key("arguments");
    let inputs = callee.input_parameters();
    let defaulted = inputs.iter().filter(|input| input.default.is_some() || input.value.is_some());
    let optional = callee.input_artifacts().iter().filter(|it| it.optional == Some(true) || !it.unknown.is_empty());
    let lists = [
        (
            "parameters",
            Vec::from_iter(given.parameters.iter().map(|it| &*it.name)),
            HashSet::<&str>::from_iter(inputs.iter().map(|it| &*it.name)),
            Vec::from_iter(defaulted.map(|it| &*it.name)),
        ),
        (
            "artifacts",
            given.artifacts.iter().map(|it| &*it.name).collect(),
            callee.input_artifacts().iter().map(|it| &*it.name).collect(),
            optional.map(|it| &*it.name).collect(),
        ),
    ];
    for (list, passed, known, mut open) in lists {
        let unknown = Vec::from_iter(passed.iter().enumerate().filter(|(_, name)| !known.contains(*name)));
        if unknown.is_empty() || !known.iter().chain(&passed).all(|name| is_fixed(name)) {
            continue;
        }
        let taken: HashSet<_> = passed.iter().collect();
        open.retain(|name| !taken.contains(name));
        for (index, name) in unknown.into_iter().filter(|_| !open.is_empty()) {
            let message = format!("the template {} has no input {name}, so this is ignored", callee.name);
            let help = suggestion(name, &open).unwrap_or_else(|| unfilled(&open));
            out.add(&at.key(list).index(index).key("name"), message, help);
        }
    }
    check_choices(&given.parameters, inputs, &at, out);
}

fn unfilled(inputs: &[&str]) -> String {
    format!("nothing is passed for {}", crate::output::some_of(&Vec::from_iter(inputs.iter().map(|it| it.to_string()))))
}

/// Validation looks only at an `enum` that is beside the value.
fn check_choices(given: &[Parameter], inputs: &[Parameter], at: &Trail<'_>, out: &mut Warnings) {
    for input in inputs.iter().filter(|input| !input.choices.is_empty()) {
        let choices = Vec::from_iter(input.choices.iter().map(|choice| choice.as_str()));
        let Some((index, argument)) = given.iter().enumerate().find(|(_, it)| it.name == input.name) else { continue };
        if let Some(value) = argument.value.as_deref().filter(|value| is_fixed(value) && !choices.contains(value)) {
            let help = suggestion(value, &choices).unwrap_or_else(|| format!("it has {}", choices.join(", ")));
            let message = format!("{value:?} is not in the enum that is declared for {}", input.name);
            out.add(&at.key("parameters").index(index).key("value"), message, help);
        }
    }
}

/// Validation does not follow hooks. An exit handler without arguments gets the workflow's.
pub(super) fn check_hook(
    given: Option<&Arguments>,
    is_exit: bool,
    callee: &Template,
    at: &Trail<'_>,
    out: &mut Warnings,
) {
    let none = Arguments::default();
    let given = given.unwrap_or(&none);
    if is_exit && *given == none {
        return;
    }
    check_call(given, callee, at, out);
    let is_needed = |input: &&Parameter| input.default.is_none() && input.value.is_none() && input.value_from.is_none();
    for input in callee.input_parameters().iter().filter(is_needed).filter(|it| given.parameter(&it.name).is_none()) {
        let message =
            format!("the input {} of {} gets no value, so the hook will end in an error", input.name, callee.name);
        out.add(at, message, None);
    }
}

/// Checks the workflow's own parameters against its WorkflowTemplate's and its entrypoint's, and against those that it reads.
pub(super) fn check_workflow(subject: Subject<'_>, at: &Trail<'_>, out: &mut Warnings) {
    let Subject { manifests, object, spec, home } = subject;
    if object.kind.is_template() {
        check_reads(subject, at, out);
    }
    if spec.parameters().is_empty() || !subject.is_complete() {
        return;
    }
    let inherited =
        home.decoded().ok().filter(|_| !std::ptr::eq(home, object)).map_or(&[][..], |it| it.spec.parameters());
    let inputs = subject.entrypoint().map_or(&[][..], Template::input_parameters);
    for declared in [inherited, inputs] {
        check_choices(spec.parameters(), declared, &at.key("arguments"), out);
    }
    let (own, declared) = (names(spec.parameters().iter()), names(inherited.iter().chain(inputs)));
    let open = Vec::from_iter(inherited.iter().chain(inputs).map(|it| &*it.name).filter(|name| !own.contains(name)));
    if open.is_empty() {
        return;
    }
    let reached = manifests.reached(object);
    for (index, Parameter { name, .. }) in spec.parameters().iter().enumerate() {
        let help = suggestion(name, &open).or_else(|| (!inherited.is_empty()).then(|| unfilled(&open)));
        if help.is_some() && !declared.contains(name.as_str()) && !reached.iter().any(|it| is_used(it, name)) {
            let message =
                format!("{} has no parameter {name}, and nothing reads it", home.name().trim_end_matches('-'));
            out.add(&at.key("arguments").key("parameters").index(index).key("name"), message, help);
        }
    }
}

fn names<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> HashSet<&'a str> {
    parameters.map(|parameter| parameter.name.as_str()).collect()
}

/// An exit handler's inputs are filled from the workflow's parameters too.
fn is_used(object: &Object, name: &str) -> bool {
    let is_input = |template: &Template| template.input_parameters().iter().any(|input| input.name == name);
    object.source.may_read_parameter(name) || object.decoded().is_ok_and(|it| it.spec.templates.iter().any(is_input))
}

/// A WorkflowTemplate may read parameters that only its callers have, but hardly one that just misses its own.
fn check_reads(subject: Subject<'_>, at: &Trail<'_>, out: &mut Warnings) {
    let own = names(subject.spec.parameters().iter());
    if own.is_empty() {
        return;
    }
    for_each_string(subject.object.spec_value(), at, &mut |text, at| {
        if matches!(at, Trail::Key(_, "manifest")) || !text.contains("workflow.parameters") {
            return;
        }
        for variable in tags::reads(text) {
            let name =
                variable.strip_prefix("workflow.parameters.").filter(|name| *name != "json" && !own.contains(name));
            let declared = subject.spec.parameters().iter().map(|it| it.name.as_str());
            if let Some((name, help)) = name.and_then(|name| Some((name, suggestion(name, declared)?))) {
                out.add_at_word(at, name, format!("this template's arguments have no parameter {name}"), help);
            }
        }
    });
}
