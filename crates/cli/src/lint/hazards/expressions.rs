//! Expressions that do not parse, read what does not exist, or compare what is never equal.

use std::sync::LazyLock;

use argosy_expr::Expression;
use argosy_expr::spelling::suggestion;
use regex::Regex;

use super::{Warnings, is_fixed, pattern};
use crate::manifests::Trail;

const PHASES: [&str; 7] = ["Succeeded", "Failed", "Error", "Skipped", "Omitted", "Running", "Pending"];
const ROOTS: [&str; 12] = [
    "workflow",
    "inputs",
    "outputs",
    "steps",
    "tasks",
    "item",
    "pod",
    "node",
    "retries",
    "lastRetry",
    "request",
    "response",
];
const MEMBER: &str = r#"(?:\.[A-Za-z0-9_]+|\[['"][^'"]+['"]\])"#;

/// A variable that is always a string, beside a number or a boolean.
static MISTYPED: LazyLock<Regex> = LazyLock::new(|| {
    let of_step = format!(r"(?:steps|tasks){MEMBER}\.(?:exitCode|outputs\.result|outputs\.parameters{MEMBER})");
    let variable =
        format!(r"(?:inputs|workflow)\.parameters{MEMBER}|{of_step}|lastRetry\.(?:exitCode|duration)|retries");
    pattern(&format!(r"(?:^|[ (!])({variable}) *(?:[=!<>]=|[<>*/%+]|- |(?:not +)?in *\[) *([0-9]+|true|false)(?-u:\b)"))
});
static QUOTED_CODE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"response\.statusCode *(?:[=!<>]=|[<>]|in *\[) *['"]([0-9]+)['"]"#));
static STATUS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r#"(?:^|[ (!])(?:workflow|lastRetry|(?:steps|tasks){MEMBER})\.status *[=!]= *['"]([A-Za-z]+)['"]"#
    ))
});

/// Gives the expression, if it is whole and parses.
pub(super) fn check(source: &str, at: &Trail<'_>, out: &mut Warnings) -> Option<Expression> {
    let expression = match is_fixed(source).then(|| Expression::parse(source))? {
        Ok(expression) => expression,
        Err(error) => {
            let problem = error.to_string();
            let message = format!("the expression does not parse: {}", problem.lines().next().unwrap_or_default());
            out.add_at_word(at, source.trim(), message, None);
            return None;
        }
    };
    if let Some(found) = MISTYPED.captures(source) {
        let (variable, literal) = (&found[1], &found[2]);
        let is_number = literal.starts_with(char::is_numeric);
        let help = if is_number { format!("write `asInt({variable})`") } else { format!("write `'{literal}'`") };
        out.add_at_word(at, variable, format!("{variable} is a string, and {literal} is not"), help);
    }
    if let Some(found) = QUOTED_CODE.captures(source) {
        let message = "response.statusCode is a number, and this is a string".to_owned();
        out.add_at_word(at, &found[1], message, "leave out the quotes".to_owned());
    }
    for found in STATUS.captures_iter(source) {
        check_phase(&found[1], at, out);
    }
    for name in expression.variables() {
        check_member(&name, at, out);
    }
    Some(expression)
}

/// Checks a field that is an expression without braces, in which no other tool has a say.
pub(super) fn check_field(source: &str, at: &Trail<'_>, out: &mut Warnings) {
    for name in check(source, at, out).iter().flat_map(Expression::needed_variables) {
        let (root, member) = name.split_once('.').unwrap_or((&name, ""));
        let members = ["statusCode", "body", "headers"];
        let help = match member.split('.').next() {
            _ if !ROOTS.contains(&root) => suggestion(root, ROOTS),
            Some(member) if root == "response" && !member.is_empty() && !members.contains(&member) => {
                Some(format!("a response has {}", members.join(", ")))
            }
            _ => continue,
        };
        out.add_at_word(at, &name, format!("the expression reads {name}, which is no variable"), help);
    }
}

/// The validator does not know what a retry has.
pub(super) fn check_member(name: &str, at: &Trail<'_>, out: &mut Warnings) {
    let members = ["exitCode", "status", "duration", "message"];
    if name.strip_prefix("lastRetry.").is_some_and(|member| !members.contains(&member)) {
        out.add_at_word(at, name, format!("{name} is no variable"), format!("lastRetry has {}", members.join(", ")));
    }
}

/// Says whether it has warned.
pub(super) fn check_phase(word: &str, at: &Trail<'_>, out: &mut Warnings) -> bool {
    let is_wrong = !PHASES.contains(&word);
    if is_wrong {
        let help = suggestion(word, PHASES).unwrap_or_else(|| format!("the phases are {}", PHASES.join(", ")));
        out.add_at_word(at, word, format!("no status is ever {word}"), help);
    }
    is_wrong
}
