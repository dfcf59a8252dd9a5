//! Commands that expect a shell which is not there, or that just miss a path of their template.

use std::collections::HashSet;
use std::sync::LazyLock;

use argosy_core::Template;
use argosy_expr::spelling::nearest;
use regex::Regex;
use serde_json::Value;

use super::environment::Environment;
use super::{Warnings, is_fixed, pattern};
use crate::manifests::Trail;

const SHELLS: [&str; 5] = ["sh", "bash", "ash", "dash", "zsh"];
/// Each with the flag that takes a program's text.
const INTERPRETERS: [(&str, &str); 5] =
    [("python", "-c"), ("node", "-e"), ("ruby", "-e"), ("perl", "-e"), ("Rscript", "-e")];
const OPERATORS: [&str; 5] = ["&&", "||", "|", ">", ">>"];
const USE_A_SHELL: &str = "use `command: [sh, -c]`, with the whole line as one argument";

static POSITIONAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{?[0-9@*#]|getopts|shift"));
static OPTION_AND_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^--?[a-zA-Z][a-zA-Z0-9_-]* +[^ ]"));
static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"/[A-Za-z0-9_./-]+"));

/// One word of a container's `command` or `args`.
struct Word<'a> {
    list: &'static str,
    index: usize,
    text: &'a str,
}

fn words(container: &Value) -> Vec<Word<'_>> {
    let of_list = |list| {
        let items = container[list].as_array().into_iter().flatten().enumerate();
        items.map(move |(index, item)| Word { list, index, text: item.as_str().unwrap_or_default() })
    };
    of_list("command").chain(of_list("args")).collect()
}

/// A container's command, its script and the values of its variables.
pub(super) fn text_of(container: &Value) -> String {
    let values = container["env"].as_array().into_iter().flatten().map(|variable| &variable["value"]);
    let texts = values.chain([&container["source"]]).filter_map(Value::as_str);
    words(container).iter().map(|word| word.text).chain(texts).collect::<Vec<_>>().join("\n")
}

pub(super) fn is_shell(program: &str) -> bool {
    program.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name))
}

pub(super) fn check(container: &Value, environment: &Environment<'_>, at: &Trail<'_>, out: &mut Warnings) {
    let words = words(container);
    let has_shell = words.iter().any(|word| is_shell(word.text));
    let has_code = has_shell || words.iter().any(|word| ["-c", "-e"].contains(&word.text));
    // Without a command, the image's entrypoint may be a shell.
    let program = words.first().filter(|first| first.list == "command");
    let direct =
        program.map(|it| it.text).filter(|text| is_fixed(text) && !has_code && !text.trim().contains([' ', '\n']));
    let operator = words.iter().position(|word| direct.is_some() && OPERATORS.contains(&word.text));
    for word in &words[..operator.unwrap_or(words.len())] {
        environment.check_word(word.text, direct, &at.key(word.list).index(word.index), out);
    }
    if has_shell {
        environment.check_script(&text_of(container), at, out);
    }
    let mut warn =
        |word: &Word<'_>, message: String, help: String| out.add(&at.key(word.list).index(word.index), message, help);
    // After an option, it may be that option's value.
    for [before, word] in words.array_windows().filter(|_| !has_shell) {
        if !before.text.starts_with('-') && word.text.starts_with('-') && OPTION_AND_VALUE.is_match(word.text) {
            let help = "give each as an item of the list, or join them with `=`".to_owned();
            warn(word, "the option and its value are one argument".to_owned(), help);
        }
    }
    if let ([program, .., last], true) = (&words[..], container["source"].is_string())
        && !is_shell(program.text)
        && INTERPRETERS.iter().any(|(name, flag)| last.text == *flag && program.text.contains(name))
    {
        let message = format!("a script is passed as a file, and {} makes its path the program", last.text);
        warn(last, message, format!("leave out {}", last.text));
    }
    let Some(program) = program else { return };
    if let Some(image) = container["image"].as_str().filter(|image| lacks(image, program.text)) {
        warn(program, format!("the image {image} has no {}", program.text), "use another image or program".to_owned());
    }
    if is_fixed(program.text) && program.text.trim().contains([' ', '\n']) {
        let help = "give each word as an item of the list".to_owned();
        warn(program, "all of this is taken for the name of one program".to_owned(), help);
    } else if is_shell(program.text) && container["source"].is_null() {
        if let Some((word, message, help)) = shell_fault(&words[1..]) {
            warn(word, message.to_owned(), help.to_owned());
        }
    } else if let Some(position) = operator {
        let message = format!("no shell reads this, so {} gets it as an argument", program.text);
        warn(&words[position], message, USE_A_SHELL.to_owned());
    }
}

/// Whether it is one of the common base images, and does not have this common program.
fn lacks(image: &str, program: &str) -> bool {
    let name = image.trim_start_matches("docker.io/").trim_start_matches("library/").split([':', '@']).next();
    let program = program.trim_start_matches("/usr").trim_start_matches("/bin/");
    match name {
        Some("busybox" | "alpine") => ["bash", "python", "python3", "curl", "git", "jq"].contains(&program),
        Some("debian" | "ubuntu") => ["python", "python3", "curl", "git", "jq"].contains(&program),
        _ => false,
    }
}

/// What is wrong with the words that follow the name of a shell.
fn shell_fault<'w>(words: &'w [Word<'w>]) -> Option<(&'w Word<'w>, &'static str, &'static str)> {
    let is_flag = |word: &Word<'_>| word.text.starts_with(['-', '+']) || word.text == "pipefail";
    let (flags, operands) = words.split_at(words.iter().take_while(|word| is_flag(word)).count());
    let inline = flags.iter().find(|flag| !flag.text.starts_with("--") && flag.text.contains('c'));
    match (inline, operands) {
        (Some(flag), []) => Some((flag, "no script follows this", "put the script in `args`")),
        (Some(_), [script, next, ..]) if !POSITIONAL.is_match(script.text) && !script.text.starts_with("{{") => {
            Some((next, "the shell runs only the argument before this one", "join them into one script"))
        }
        (None, [script, ..]) if script.text.split("{{").next()?.trim().contains([' ', '\n']) => {
            Some((script, "without -c, the shell takes this for the name of a file", USE_A_SHELL))
        }
        _ => None,
    }
}

/// Warns of a path of an input or output that the command never names, where it names one that is nearly the same.
pub(super) fn check_paths(template: &Template, container: &Value, holder: &Trail<'_>, out: &mut Warnings) {
    let inputs = template.input_artifacts().iter().enumerate().map(|(at, it)| ("inputs", "artifacts", at, &*it.path));
    let outputs =
        template.output_artifacts().iter().enumerate().map(|(at, it)| ("outputs", "artifacts", at, &*it.path));
    let parameters = template.output_parameters().iter().enumerate();
    let parameters =
        parameters.filter_map(|(at, it)| Some(("outputs", "parameters", at, &*it.value_from.as_ref()?.path)));
    let declared = Vec::from_iter(inputs.chain(outputs).chain(parameters).filter(|(.., path)| is_fixed(path)));
    if declared.is_empty() {
        return;
    }
    let text = text_of(container);
    let taken: HashSet<_> = declared.iter().map(|(.., path)| path.trim_end_matches('/')).collect();
    let named = FILE.find_iter(&text).map(|found| found.as_str().trim_end_matches(['/', '.']));
    let named = Vec::from_iter(named.filter(|file| !taken.contains(file)).filter_map(|file| file.rsplit_once('/')));
    for (side, list, index, path) in declared {
        let Some((folder, file)) = path.trim_end_matches('/').rsplit_once('/') else { continue };
        // An artifact may be unpacked or built from a file of its name with an ending, and a parameter hardly is.
        let goes_on = |rest: &str| {
            rest.strip_prefix('.').filter(|_| list == "parameters").unwrap_or(rest).starts_with(char::is_alphanumeric)
        };
        let is_named = text.match_indices(file).any(|(at, _)| !goes_on(&text[at + file.len()..]));
        if text.contains(&format!("{side}.{list}.")) {
            continue;
        }
        let elsewhere = Vec::from_iter(named.iter().filter(|(_, name)| *name == file));
        let is_moved = side == "inputs" && !text.contains(folder) && elsewhere.len() == text.matches(file).count();
        let mut beside = named.iter().filter(|(other, _)| *other == folder).map(|(_, name)| *name);
        let has_stem = |other: &&str| other.split('.').next() == file.split('.').next();
        let other = match is_named {
            true => elsewhere.first().filter(|_| is_moved && file.contains('.')).map(|other| **other),
            false => nearest(file, beside.clone()).or_else(|| beside.find(has_stem)).map(|other| (folder, other)),
        };
        if let Some((folder, other)) = other {
            let message = format!("the command never names {path}, but names {folder}/{other}");
            let at = holder.path().key(side).key(list).index(index);
            let at = if list == "parameters" { at.key("valueFrom") } else { at };
            out.add(&Trail::Start(&at).key("path"), message, None);
        }
    }
}
