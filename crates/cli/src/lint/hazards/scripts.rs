//! What can be told of a script from its text: that it is in another language than its command's, or prints nothing.

use std::sync::LazyLock;

use argosy_core::Template;
use regex::Regex;
use serde_json::Value;

use super::commands::is_shell;
use super::{Warnings, pattern};
use crate::manifests::Trail;

/// Python's modules that print nothing unless they are given a stream.
const QUIET_MODULES: [&str; 10] =
    ["json", "math", "random", "re", "datetime", "time", "uuid", "statistics", "base64", "hashlib"];
/// Any of these may print, or run code that is not in the script.
const LOUD_WORDS: [&str; 9] = ["print", "stdout", "/dev/", "/proc/", "open(1", "exec", "eval", "input(", "__"];

static PYTHON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:import [a-z_][a-z0-9_., ]*$|from [a-z0-9_.]+ import |def [a-z0-9_]+\(|print\([^)])")
});
static LIST: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^print\(\[\s*(?:\{\s*)?f?["'].*\]\)$"#));
static SHELL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:set -[a-z]|(?:echo|export|cd|mkdir|pip3?|curl) +[A-Za-z"'$/])"#));

/// The program that is given the script's file and nothing else.
fn interpreter<'a>(command: &'a Value, arguments: Option<&Value>) -> Option<&'a str> {
    let (program, flags) = command.as_array()?.split_first()?;
    let mut flags = flags.iter().chain(arguments.and_then(Value::as_array).into_iter().flatten());
    let is_plain = |flag: &str| flag.starts_with('-') && !flag.contains(['c', 'm']);
    program.as_str().filter(|_| flags.all(|flag| flag.as_str().is_some_and(is_plain)))
}

/// A script's interpreter, and its lines that are not blank or comments.
fn parts(template: &Template) -> Option<(&str, impl Iterator<Item = &str>)> {
    let script = template.script.as_ref()?;
    let lines = script.get("source")?.as_str()?.lines().map(str::trim);
    let program = interpreter(script.get("command")?, script.get("args"))?;
    Some((program, lines.filter(|line| !line.is_empty() && !line.starts_with('#'))))
}

fn is_python(program: &str) -> bool {
    program.rsplit('/').next().is_some_and(|name| name.starts_with("python"))
}

/// Only the first line is judged, since a later one may be within a string or a here-document.
pub(super) fn check(template: &Template, at: &Trail<'_>, out: &mut Warnings) {
    let Some((program, mut lines)) = parts(template) else { return };
    let (language, meant) = match lines.next() {
        Some(line) if is_shell(program) && PYTHON.is_match(line) => ("Python", "python"),
        Some(line) if is_python(program) && SHELL.is_match(line) => ("a shell's", "sh"),
        _ => return,
    };
    let message = format!("the script is {language}, and is run by {program}");
    out.add(&at.key("script").key("command"), message, format!("use `command: [{meant}]`"));
}

/// Whether the template is a Python script that ends by printing a list of texts or maps in Python's own form.
pub(super) fn prints_python_list(template: &Template) -> bool {
    parts(template)
        .is_some_and(|(program, lines)| is_python(program) && lines.last().is_some_and(|line| LIST.is_match(line)))
}

/// Whether the template is a Python script that has no way to write to its standard output.
pub(super) fn is_silent(template: &Template) -> bool {
    let is_quiet = |line: &str| {
        let imported = match line.strip_prefix("from ") {
            Some(rest) => rest.split(' ').next(),
            None => line.split_once("import ").map(|(_, modules)| modules),
        };
        imported.is_none_or(|modules| modules.split(',').all(|module| QUIET_MODULES.contains(&module.trim())))
            && !line.starts_with("{{")
            && !LOUD_WORDS.iter().any(|word| line.contains(word))
    };
    parts(template).is_some_and(|(program, mut lines)| is_python(program) && lines.all(is_quiet))
}
