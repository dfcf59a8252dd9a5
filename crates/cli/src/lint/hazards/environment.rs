//! References to a container's variables that nothing expands.
//!
//! Kubernetes expands only `$(NAME)`, and in a variable's value only the variables that are listed before it.

use std::sync::LazyLock;

use argosy_expr::spelling::{nearest, suggestion};
use regex::Regex;
use serde_json::Value;

use super::{Warnings, pattern};
use crate::lint::suggestions::names;
use crate::manifests::Trail;

/// Programs in whose own language a `$` has a meaning, or that hand their arguments to a shell.
const EXPANDERS: [&str; 10] = ["awk", "jq", "yq", "envsubst", "sed", "grep", "ssh", "make", "pwsh", "powershell"];
/// How many of a script's variables are compared with all its words.
const MOST_READS: usize = 200;

static SHELL_VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{?([A-Za-z_][A-Za-z0-9_]*)"));
static POD_VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^$])\$\(([A-Z_][A-Z0-9_]*)\)"));

/// The variables of one container.
pub(super) struct Environment<'a> {
    container: &'a Value,
    names: Vec<&'a str>,
    /// Whether no default or patch may add to them.
    is_whole: bool,
}

impl<'a> Environment<'a> {
    pub(super) fn of(container: &'a Value, is_whole: bool) -> Self {
        Self { container, names: names(&container["env"]).collect(), is_whole }
    }

    pub(super) fn check_values(&self, holder: &Trail<'_>, out: &mut Warnings) {
        let list = holder.key("env");
        for (index, variable) in self.container["env"].as_array().into_iter().flatten().enumerate() {
            let Some(text) = variable["value"].as_str().filter(|text| text.contains('$')) else { continue };
            let item = list.index(index);
            // A value of several words may be a script, which a shell reads later.
            let (at, is_word) = (item.key("value"), !text.contains(char::is_whitespace));
            self.check_references(text, index, is_word, &at, out);
            let mut read = SHELL_VARIABLE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
            if let Some(name) = read.find(|name| is_word && self.names.contains(name)) {
                let help = match variable["name"] == name {
                    true => "a value cannot build on the image's own, so set it in the command".to_owned(),
                    false => format!("write `$({name})`"),
                };
                out.add(&at, format!("no shell reads this, so ${name} is not expanded"), help);
            }
        }
    }

    /// Warns where a shell reads a variable that nothing sets, beside one of nearly that name that it never reads.
    pub(super) fn check_script(&self, text: &str, at: &Trail<'_>, out: &mut Warnings) {
        if self.names.is_empty() || !self.container["envFrom"].is_null() {
            return;
        }
        let words = Vec::from_iter(text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_'));
        let read = Vec::from_iter(SHELL_VARIABLE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())));
        let unread = Vec::from_iter(self.names.iter().copied().filter(|name| !words.contains(name)));
        let count = |list: &[&str], name: &str| list.iter().filter(|other| **other == name).count();
        let is_unset =
            |name: &&str| name.len() > 4 && !self.names.contains(name) && count(&words, name) == count(&read, name);
        let found =
            read.iter().copied().filter(|_| !unread.is_empty()).take(MOST_READS).filter(is_unset).find_map(|name| {
                let shortens = |short: &str, long: &str| {
                    short.len() > 4 && long.strip_prefix(short).is_some_and(|rest| !rest.contains('_'))
                };
                let by_length = || unread.iter().copied().find(|other| shortens(other, name) || shortens(name, other));
                Some((name, nearest(name, unread.iter().copied()).or_else(by_length)?))
            });
        if let Some((name, other)) = found {
            let message = format!("the script reads ${name}, which is not listed, and never reads ${other}");
            out.add(&at.key("env"), message, "give both the same name".to_owned());
        }
    }

    /// Checks a word of the command. `program` is the one that gets it, if no shell comes between.
    pub(super) fn check_word(&self, text: &str, program: Option<&str>, at: &Trail<'_>, out: &mut Warnings) {
        if !text.contains('$') {
            return;
        }
        let is_literal = !text.contains(char::is_whitespace)
            && program.is_some_and(|program| !EXPANDERS.iter().any(|name| program.ends_with(name)));
        self.check_references(text, self.names.len(), is_literal, at, out);
        let is_variable = |name: &str| {
            self.names.contains(&name) || (is_literal && name.len() > 1 && !name.contains(char::is_lowercase))
        };
        let mut read = SHELL_VARIABLE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
        if let Some(name) = read.find(|name| program.is_some() && is_variable(name)) {
            let declare = if self.names.contains(&name) { "" } else { "list it under `env`, and " };
            out.add(
                at,
                format!("no shell reads this, so ${name} is not expanded"),
                format!("{declare}write `$({name})`"),
            );
        }
    }

    /// Checks each `$(NAME)` in a text that sees the first `seen` variables. Unless the text `is_literal`, an unknown
    /// name may be a command for a shell.
    fn check_references(&self, text: &str, seen: usize, is_literal: bool, at: &Trail<'_>, out: &mut Warnings) {
        let Some((before, after)) = self.names.split_at_checked(seen).filter(|_| self.container["envFrom"].is_null())
        else {
            return;
        };
        for found in POD_VARIABLE.captures_iter(text).filter(|found| !before.contains(&&found[1])) {
            let name = &found[1];
            // Kubernetes gives each pod variables for the Services, and Argo adds its own.
            let is_given = name.contains("_SERVICE_") || name.contains("_PORT") || name.starts_with("ARGO_");
            let help = suggestion(name, before);
            if after.contains(&name) {
                let message = format!("{name} is not listed before this, so $({name}) stays as it is");
                out.add(at, message, "a value sees only the variables that are above it".to_owned());
            } else if help.is_some() || (is_literal && self.is_whole && !is_given) {
                out.add(at, format!("the container has no variable {name}, so $({name}) stays as it is"), help);
            }
        }
    }
}
