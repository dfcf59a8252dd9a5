//! The kubectl arguments that a template's `flags` may hold.

use std::time::Duration;

use super::actions::Action::{self, Apply, Create, Delete, Get, Patch, Replace};
use super::{Result, invalid};

#[derive(Debug, Default)]
pub(super) struct Flags {
    /// `kind name...`, `kind/name...` or just `kind`.
    pub(super) positional: Vec<String>,
    pub(super) namespace: String,
    pub(super) all_namespaces: bool,
    pub(super) selector: String,
    pub(super) field_selector: String,
    pub(super) all: bool,
    pub(super) ignore_not_found: bool,
    pub(super) subresource: String,
    pub(super) dry_run: DryRun,
    pub(super) show_managed_fields: bool,

    /// The API's `fieldValidation`.
    pub(super) validation: &'static str,
    pub(super) field_manager: String,
    pub(super) save_config: bool,
    pub(super) server_side: bool,
    pub(super) force_conflicts: bool,
    pub(super) patch: String,
    pub(super) patch_type: String,

    pub(super) force: bool,
    /// The API's `propagationPolicy`.
    pub(super) propagation: &'static str,
    pub(super) grace_period: Option<u32>,
    pub(super) wait: bool,
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DryRun {
    #[default]
    None,
    Client,
    Server,
}

struct Flag {
    name: &'static str,
    /// What it means with no `=value`. A flag without this takes the next argument.
    bare: Option<&'static str>,
    actions: &'static [Action],
    /// Gives `None` for a value that the flag cannot have.
    set: fn(&mut Flags, &str) -> Option<()>,
}

const EVERY: &[Action] = &[Get, Create, Apply, Delete, Replace, Patch];
const WRITING: &[Action] = &[Create, Apply, Replace, Patch];
const DELETING: &[Action] = &[Apply, Delete, Replace];

const LETTERS: &[(char, &str)] =
    &[('n', "namespace"), ('A', "all-namespaces"), ('l', "selector"), ('p', "patch"), ('o', "output"), ('v', "v")];

macro_rules! flag {
    ($name:literal, $actions:expr, text $field:ident) => {
        flag!($name, $actions, None, $field, |value: &str| Some(value.to_owned()))
    };
    ($name:literal, $actions:expr, switch $field:ident) => {
        flag!($name, $actions, Some("true"), $field, boolean)
    };
    ($name:literal, $actions:expr, $bare:expr, $field:ident, $parse:expr) => {
        Flag {
            name: $name,
            bare: $bare,
            actions: $actions,
            set: |flags, value| $parse(value).map(|parsed| flags.$field = parsed),
        }
    };
}

const FLAGS: &[Flag] = &[
    flag!("namespace", EVERY, text namespace),
    flag!("all-namespaces", &[Get, Delete], switch all_namespaces),
    flag!("selector", &[Get, Create, Apply, Delete], text selector),
    flag!("field-selector", &[Get, Delete], text field_selector),
    flag!("all", &[Apply, Delete], switch all),
    flag!("ignore-not-found", &[Get, Delete], switch ignore_not_found),
    flag!("subresource", &[Get, Apply, Replace, Patch], text subresource),
    flag!("dry-run", &[Create, Apply, Delete, Replace, Patch], Some("client"), dry_run, dry_run),
    flag!("show-managed-fields", EVERY, switch show_managed_fields),
    flag!("validate", &[Create, Apply, Replace], Some("strict"), validation, validation),
    flag!("field-manager", WRITING, text field_manager),
    flag!("save-config", &[Create, Replace], switch save_config),
    flag!("server-side", &[Apply], switch server_side),
    flag!("force-conflicts", &[Apply], switch force_conflicts),
    flag!("patch", &[Patch], text patch),
    flag!("type", &[Patch], text patch_type),
    flag!("force", DELETING, switch force),
    flag!("cascade", DELETING, Some("background"), propagation, propagation),
    flag!("grace-period", DELETING, None, grace_period, grace_period),
    flag!("now", &[Delete], Some("true"), grace_period, |value| boolean(value).map(|now| now.then_some(1))),
    flag!("wait", DELETING, switch wait),
    flag!("timeout", DELETING, None, timeout, timeout),
    // Only the default is honoured.
    Flag { name: "overwrite", bare: Some("true"), actions: &[Apply], set: |_, value| boolean(value)?.then_some(()) },
    // These only shape what kubectl prints, which no template reads.
    Flag { name: "output", bare: None, actions: EVERY, set: |_, _| Some(()) },
    Flag { name: "v", bare: None, actions: EVERY, set: |_, _| Some(()) },
];

impl Flags {
    pub(super) fn parse(action: Action, arguments: &[String]) -> Result<Self> {
        let mut flags = Self {
            ignore_not_found: action == Delete,
            validation: if action == Patch { "" } else { "Strict" },
            propagation: "Background",
            wait: true,
            ..Self::default()
        };
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let Some((name, attached)) = split(argument) else {
                flags.positional.push(argument.to_owned());
                continue;
            };
            let Some(flag) = FLAGS.iter().find(|flag| flag.name == name && flag.actions.contains(&action)) else {
                let dashes = if argument.starts_with("--") { "--" } else { "-" };
                return invalid(format!("the flag {dashes}{name} is not supported with the {action} action"));
            };
            let Some(value) = attached.or(flag.bare).or_else(|| arguments.next()) else {
                return invalid(format!("the flag --{name} needs a value"));
            };
            if (flag.set)(&mut flags, value).is_none() {
                return invalid(format!("the flag --{name} cannot be '{value}'"));
            }
        }
        flags.check(action)?;
        Ok(flags)
    }

    pub(super) fn has_selector(&self) -> bool {
        !self.selector.is_empty() || !self.field_selector.is_empty()
    }

    fn check(&self, action: Action) -> Result<()> {
        let faults = [
            (self.all && self.has_selector(), "--all cannot be used with a selector"),
            (self.force_conflicts && !self.server_side, "--force-conflicts needs --server-side"),
            (self.force && self.server_side, "--force cannot be used with --server-side"),
            (self.server_side && self.dry_run == DryRun::Client, "--dry-run=client cannot be used with --server-side"),
            (self.force && action != Delete && self.dry_run != DryRun::None, "--dry-run cannot be used with --force"),
            (action == Apply && !self.server_side && !self.subresource.is_empty(), "--subresource needs --server-side"),
            (self.force && !self.subresource.is_empty(), "--subresource cannot be used with --force"),
            (action == Patch && self.dry_run == DryRun::Client, "patch supports --dry-run=server, not client"),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| invalid(fault))
    }
}

/// Splits `--name`, `--name=value`, `-n`, `-nvalue` or `-n=value`. Anything else is positional.
fn split(argument: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = argument.strip_prefix("--") {
        return Some(long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))));
    }
    let short = argument.strip_prefix('-')?;
    let letter = short.chars().next()?;
    let (written, rest) = short.split_at(letter.len_utf8());
    let name = LETTERS.iter().find(|known| known.0 == letter).map_or(written, |known| known.1);
    Some((name, (!rest.is_empty()).then(|| rest.strip_prefix('=').unwrap_or(rest))))
}

fn boolean(value: &str) -> Option<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn dry_run(value: &str) -> Option<DryRun> {
    match (value, boolean(value)) {
        ("client", _) | (_, Some(true)) => Some(DryRun::Client),
        ("none", _) | (_, Some(false)) => Some(DryRun::None),
        ("server", _) => Some(DryRun::Server),
        _ => None,
    }
}

fn validation(value: &str) -> Option<&'static str> {
    match (value, boolean(value)) {
        ("strict", _) | (_, Some(true)) => Some("Strict"),
        ("ignore", _) | (_, Some(false)) => Some("Ignore"),
        ("warn", _) => Some("Warn"),
        _ => None,
    }
}

fn propagation(value: &str) -> Option<&'static str> {
    match (value, boolean(value)) {
        ("background", _) | (_, Some(true)) => Some("Background"),
        ("orphan", _) | (_, Some(false)) => Some("Orphan"),
        ("foreground", _) => Some("Foreground"),
        _ => None,
    }
}

/// A negative period leaves the choice to the object.
fn grace_period(value: &str) -> Option<Option<u32>> {
    value.parse::<i32>().ok().map(|seconds| seconds.try_into().ok())
}

/// Zero is no limit.
fn timeout(value: &str) -> Option<Option<Duration>> {
    argosy_core::duration::parse(value).ok().map(|limit| (!limit.is_zero()).then_some(limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(action: Action, line: &str) -> Result<Flags, String> {
        let arguments: Vec<String> = line.split(' ').map(Into::into).collect();
        Flags::parse(action, &arguments).map_err(|error| error.to_string())
    }

    #[test]
    fn a_value_may_be_attached_or_follow() {
        for line in ["cm -n x a", "cm -nx a", "cm -n=x a", "--namespace x cm a", "cm a --namespace=x"] {
            let flags = parse(Get, line).unwrap();
            assert_eq!((flags.namespace.as_str(), flags.positional.join(" ").as_str()), ("x", "cm a"), "{line}");
        }
        assert_eq!(parse(Delete, "cm -l a=b").unwrap().selector, "a=b");
    }

    #[test]
    fn a_flag_with_a_bare_meaning_leaves_the_next_argument() {
        let flags = parse(Delete, "--cascade pod --wait=false --grace-period -1 --timeout=1m30s").unwrap();
        assert_eq!(flags.positional, ["pod"]);
        assert_eq!((flags.wait, flags.grace_period, flags.timeout), (false, None, Some(Duration::from_secs(90))));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (action, line, message) in [
            (Apply, "--prune", "the flag --prune is not supported with the apply action"),
            (Apply, "-k dir", "the flag -k is not supported with the apply action"),
            (Get, "--token=hush", "the flag --token is not supported with the get action"),
            (Get, "--force", "the flag --force is not supported with the get action"),
            (Apply, "--overwrite=false", "the flag --overwrite cannot be 'false'"),
            (Create, "--validate=maybe", "the flag --validate cannot be 'maybe'"),
            (Get, "pod -n", "the flag --namespace needs a value"),
            (Apply, "--force-conflicts", "--force-conflicts needs --server-side"),
        ] {
            assert_eq!(parse(action, line).unwrap_err(), message);
        }
    }
}
