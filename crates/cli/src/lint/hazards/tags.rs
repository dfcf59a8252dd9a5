//! Tags that are not filled in. One that means nothing is left as it is, because it may be another tool's.

use std::collections::HashMap;
use std::sync::LazyLock;

use argosy_core::{Template, WorkflowSpec};
use argosy_expr::spelling::nearest;
use argosy_expr::{Expression, Tag, Tagged};
use regex::Regex;
use serde_json::Value;

use super::{Warnings, expressions, pattern};
use crate::manifests::{Path, Trail, for_each_string};

const ROOTS: [&str; 7] = ["workflow", "inputs", "outputs", "steps", "tasks", "item", "lastRetry"];
/// The fields that hold a program or a document, in which other tools' tags are at home.
const FOREIGN_FIELDS: [&str; 4] = ["source", "manifest", "data", "body"];
const EXPRESSION_FIELDS: [&str; 4] = ["expression", "fromExpression", "when", "event"];
/// A variable that nothing but Argo has.
const OURS: &str =
    r"(?:(?:workflow|inputs)\.(?:parameters|artifacts)|(?:steps|tasks)\.[A-Za-z0-9-]+\.outputs)(?:\.[A-Za-z0-9_-]+)+";

static OPENING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\{\{=? *(?:(?:workflow|inputs|steps|tasks|pod|item)\.[A-Za-z0-9_.-]*|item(?-u:\b))"));
static ONE_BRACE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?:^|[^{{])\{{ *({OURS}) *\}}")));
static BARE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^{OURS}$")));

/// By a parameter's name, the variable that reads it.
pub(super) struct Parameters<'a>(HashMap<&'a str, &'static str>);

impl<'a> Parameters<'a> {
    pub(super) fn of(spec: &'a WorkflowSpec) -> Self {
        let globals = spec.parameters().iter().map(|it| (it.name.as_str(), "workflow.parameters"));
        let inputs = spec.templates.iter().flat_map(Template::input_parameters);
        Self(globals.chain(inputs.map(|it| (it.name.as_str(), "inputs.parameters"))).collect())
    }

    /// The variable that `day` or `params.day` was meant to be.
    fn meant_by(&self, name: &str) -> Option<String> {
        let (root, last) = name.rsplit_once('.').unwrap_or(("", name));
        let list = self.0.get(last).filter(|_| ["", "parameters", "params", "arguments.parameters"].contains(&root))?;
        (!["item", "retries"].contains(&name)).then(|| format!("{list}.{last}"))
    }
}

pub(super) fn check(text: &str, parameters: &Parameters<'_>, at: &Trail<'_>, out: &mut Warnings) {
    let field = if let Trail::Key(_, key) = at { key } else { "" };
    if !text.contains('{') {
        if text.contains('.') && !EXPRESSION_FIELDS.contains(&field) && BARE.is_match(text) {
            out.add(at, format!("{text} has no braces, so it is plain text"), format!("write \"{{{{{text}}}}}\""));
        }
        return;
    }
    check_braces(text, at, out);
    let Ok(tagged) = Tagged::parse(text) else { return };
    let check_name = |name: &str, shown: &str, out: &mut Warnings| {
        let (root, rest) = name.split_once('.').unwrap_or_default();
        if ROOTS.contains(&root) {
            return;
        }
        let meant = nearest(root, ROOTS).map(|root| format!("{root}.{rest}"));
        if let Some(meant) = meant.or_else(|| parameters.meant_by(name).filter(|_| !FOREIGN_FIELDS.contains(&field))) {
            let message = format!("{shown} is no variable, so its tag is not filled in");
            out.add_at_word(at, name, message, format!("did you mean `{meant}`?"));
        }
    };
    for tag in tagged.tags() {
        match tag {
            Tag::Expression(source) => {
                for name in expressions::check(source, at, out).iter().flat_map(Expression::variables) {
                    check_name(&name, &name, out);
                }
            }
            Tag::Variable(name) if name.starts_with('=') => {
                out.add(at, "there is a space before `=`, so this is no expression", "begin it with `{{=`".to_owned());
            }
            Tag::Variable(name) => {
                expressions::check_member(name, at, out);
                check_name(name, &format!("{{{{{name}}}}}"), out);
            }
        }
    }
}

fn check_braces(text: &str, at: &Trail<'_>, out: &mut Warnings) {
    for opening in OPENING.find_iter(text) {
        let name = opening.as_str().trim_start_matches(['{', '=', ' ']);
        let rest = &text[opening.end()..];
        // In `{{a.{{b}}}}`, the inner tag follows the name at once.
        let before_next = if rest.starts_with("{{") { rest } else { rest.split("{{").next().unwrap_or_default() };
        let is_closed = if opening.as_str().starts_with("{{=") { rest } else { before_next }.contains("}}");
        if !is_closed {
            let message = format!("the tag of {name} is not closed, so it is not filled in");
            return out.add_at_word(at, name, message, "end it with `}}`".to_owned());
        }
    }
    if let Some(found) = ONE_BRACE.captures(text) {
        let name = &found[1];
        let message = format!("{name} has only one brace before it, so it is not filled in");
        out.add_at_word(at, name, message, format!("write `{{{{{name}}}}}`"));
    }
}

/// The variables that a text's tags read, and those that its expressions do.
pub(super) fn reads(text: &str) -> Vec<String> {
    let Some(Ok(tagged)) = text.contains("{{").then(|| Tagged::parse(text)) else { return Vec::new() };
    let of_tag = |tag| match tag {
        Tag::Variable(name) => vec![name.to_owned()],
        Tag::Expression(source) => Expression::parse(source).map(|it| it.variables()).unwrap_or_default(),
    };
    tagged.tags().flat_map(of_tag).collect()
}

/// The variables of the tags that are no expressions.
pub(super) fn plain_reads(text: &str) -> impl Iterator<Item = &str> {
    let tags = text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    tags.filter(|tag| !tag.starts_with('=')).map(str::trim)
}

/// The step that a variable belongs to, and the rest of its name from the dot on.
pub(super) fn step_variable(variable: &str) -> Option<(&str, &str)> {
    let rest = variable.strip_prefix("steps.").or(variable.strip_prefix("tasks."))?;
    Some(rest.split_at(rest.find('.')?))
}

/// Warns of each tag in the value that is this variable, which has no value there.
pub(super) fn refuse(variable: &str, value: &Value, at: &Trail<'_>, (reason, help): (&str, &str), out: &mut Warnings) {
    for_each_string(value, at, &mut |text, at| {
        if !matches!(at, Trail::Key(_, "manifest")) && plain_reads(text).any(|name| name == variable) {
            let message = format!("{{{{{variable}}}}} is not filled in, because {reason}");
            out.add_at_word(at, variable, message, help.to_owned());
        }
    });
}

/// Whether any tag in the value mentions the word.
pub(super) fn mentions(value: &Value, word: &str) -> bool {
    let mut is_found = false;
    for_each_string(value, &Trail::Start(&Path::default()), &mut |text, at| {
        let is_code = text.contains("{{") || matches!(at, Trail::Key(_, key) if EXPRESSION_FIELDS.contains(key));
        is_found |= is_code && text.contains(word);
    });
    is_found
}
