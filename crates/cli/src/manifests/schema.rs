//! Checks that a document has only known fields, each of the right type.
//!
//! A schema is a list of `Type = field field:type +OtherType`, where an indented line goes on with the one before. A
//! type is `text` (if none is given), `int`, `bool`, `count` (an int or a text), `scalar` (anything that stands for its
//! text), `datum` (a scalar, or JSON), `any`, `[type]`, `{type}`, another of the list, or one of [Kubernetes' own](super::kubernetes).

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use argosy_core::AnyString;
use argosy_expr::spelling;
use serde::Deserialize;
use serde_json::Value;

use super::finding::{Mark, Remark};
use super::kubernetes;
use super::path::{Path, Trail};
use super::rules::{self, Breach, Harm};

/// The most remarks on one document.
const MAX_REMARKS: usize = 200;

pub(crate) static ARGO: LazyLock<Schema> = LazyLock::new(|| Schema::parse(include_str!("fields.txt")));

pub(crate) struct Schema(HashMap<&'static str, Fields>);

#[derive(Default)]
struct Fields {
    types: Vec<(&'static str, &'static str)>,
    /// The Kubernetes type that has the other fields.
    base: Option<&'static str>,
}

/// What a check has found.
#[derive(Clone, Default)]
pub(crate) struct Faults {
    pub remarks: Vec<Remark>,
    /// Whether a value has the wrong type, so that the document cannot be decoded.
    pub has_wrong_type: bool,
    /// Numbers and booleans that stand for their text, which may not be what the file says.
    pub retyped: Vec<(Path, String)>,
    /// Values of the right type that break a rule.
    pub breaches: Vec<Breach>,
}

impl Fields {
    /// Adds the fields of a type, and of the types that it includes with `+`.
    fn with(mut self, name: &'static str, definitions: &HashMap<&str, Vec<&'static str>>) -> Self {
        let Some(words) = definitions.get(name) else { return Self { base: Some(name), ..self } };
        for word in words {
            match word.strip_prefix('+') {
                Some(included) => self = self.with(included, definitions),
                None => self.types.push(word.split_once(':').unwrap_or((word, "text"))),
            }
        }
        self
    }
}

impl Schema {
    pub(crate) fn parse(text: &'static str) -> Self {
        let mut definitions = HashMap::<_, Vec<_>>::new();
        let mut name = "";
        for line in text.lines().filter(|line| !line.starts_with('#') && !line.is_empty()) {
            let (defined, words) = line.split_once(" =").unwrap_or((name, line));
            definitions.entry(defined).or_default().extend(words.split_whitespace());
            name = defined;
        }
        Self(definitions.keys().map(|name| (*name, Fields::default().with(name, &definitions))).collect())
    }

    pub(crate) fn keys(&self, kind: &str) -> impl Iterator<Item = &'static str> {
        self.0.get(kind).into_iter().flat_map(|fields| &fields.types).map(|(key, _)| *key)
    }

    pub(crate) fn check(&self, kind: &str, document: &Value) -> Faults {
        self.check_at(kind, document, &Path::default())
    }

    /// Checks a value that is at `path` in its document.
    pub(crate) fn check_at(&self, kind: &str, value: &Value, path: &Path) -> Faults {
        let found = Found::default();
        self.check_value(kind, value, &Trail::Start(path), &found);
        found.faults.into_inner()
    }

    /// Why a cluster would not take a pod or claim that has been built, or would never start it.
    pub(crate) fn admit(&self, object: &Value) -> Result<(), String> {
        let (kind, found) = (object["kind"].as_str().unwrap_or_default(), Found { is_built: true, ..Found::default() });
        self.check_value(kind, object, &Trail::Start(&Path::default()), &found);
        let Faults { remarks, breaches, .. } = found.faults.into_inner();
        // The API server drops the fields that it does not know.
        let mistyped = remarks.into_iter().filter(|remark| remark.mark != Mark::Key);
        let broken = breaches.into_iter().filter(|breach| breach.harm != Harm::Other).map(|breach| breach.remark);
        let name = &object["metadata"]["name"];
        mistyped
            .chain(broken)
            .next()
            .map_or(Ok(()), |fault| Err(format!("{kind} {name} is invalid: {}", fault.message)))
    }

    fn check_value(&self, kind: &str, value: &Value, at: &Trail<'_>, found: &Found) {
        let inner = |open, close| kind.strip_prefix(open)?.strip_suffix(close);
        match (kind, value) {
            ("any", _)
            | (_, Value::Null)
            | ("text" | "count" | "scalar" | "datum", Value::String(_))
            | ("bool", Value::Bool(_)) => {}
            ("int" | "count", _) if value.is_i64() => {}
            ("text", _) => found.wrong_type(at, "a string", value),
            ("int", _) => found.wrong_type(at, "a whole number", value),
            ("count", _) => found.wrong_type(at, "a whole number or a string", value),
            ("bool", _) => found.wrong_type(at, "true or false", value),
            ("scalar", Value::Array(_) | Value::Object(_)) => {
                let message = format!("{} is {}, which is read as an empty string", at.path(), describe(value));
                found.add(Remark::warning(at.path(), message).help("write it as JSON, in quotes".to_owned()));
            }
            ("datum", Value::Array(_) | Value::Object(_)) => {}
            ("scalar" | "datum", _) => {
                let text = AnyString::deserialize(value).unwrap_or_default().to_string();
                found.faults.borrow_mut().retyped.push((at.path(), text));
            }
            _ => match (inner('[', ']'), inner('{', '}'), value) {
                (Some(kind), _, Value::Array(items)) => {
                    for (index, item) in items.iter().enumerate() {
                        self.check_value(kind, item, &at.index(index), found);
                    }
                }
                (Some(_), _, _) => found.wrong_type(at, "a list", value),
                (_, Some(kind), Value::Object(entries)) => {
                    for (key, entry) in entries {
                        self.check_value(kind, entry, &at.key(key), found);
                    }
                }
                (_, _, Value::Object(_)) => self.check_fields(kind, value, at, found),
                _ => found.wrong_type(at, "a map", value),
            },
        }
    }

    fn check_fields(&self, kind: &str, value: &Value, at: &Trail<'_>, found: &Found) {
        let (types, base) = self.0.get(kind).map_or((&[][..], Some(kind)), |fields| (&fields.types, fields.base));
        for (key, field) in value.as_object().into_iter().flatten() {
            match types.iter().find(|(known, _)| known == key) {
                Some((_, kind)) => self.check_value(kind, field, &at.key(key), found),
                None if base.is_none() => found.unknown_field(at, key, field, self.keys(kind)),
                None => {}
            }
        }
        if self.0.contains_key(kind) {
            rules::check(kind, value, *at, found);
        }
        if let Some(check) = base.and_then(kubernetes::checker) {
            check(kubernetes::Strict { value, at: *at, found, other_keys: &self.keys(kind).collect::<Vec<_>>() });
        }
    }
}

#[derive(Default)]
pub(super) struct Found {
    faults: RefCell<Faults>,
    /// Whether the document's tags have been filled in, so that any that is left is plain text.
    pub is_built: bool,
}

impl Found {
    pub(super) fn add(&self, remark: Remark) {
        let remarks = &mut self.faults.borrow_mut().remarks;
        // Warnings must not crowd out the first error.
        if remarks.len() < MAX_REMARKS || remarks.iter().all(|listed| listed.severity > remark.severity) {
            remarks.push(remark);
        }
    }

    pub(super) fn breach(&self, breach: Breach) {
        let breaches = &mut self.faults.borrow_mut().breaches;
        if breaches.len() < MAX_REMARKS || self.is_built {
            breaches.push(breach);
        }
    }

    /// One that is null says nothing, and programs that write workflows leave many.
    pub(super) fn unknown_field<'a>(
        &self,
        holder: &Trail<'_>,
        key: &str,
        value: &Value,
        known: impl Iterator<Item = &'a str>,
    ) {
        if value.is_null() {
            return;
        }
        let remark = Remark::error(holder.path().key(key), format!("unknown field {}", holder.key(key).path()));
        self.add(remark.marking(Mark::Key).help(spelling::suggestion(key, known)));
    }

    pub(super) fn wrong_type(&self, at: &Trail<'_>, wanted: &str, value: &Value) {
        let help = match value {
            Value::Bool(_) | Value::Number(_) if wanted == "a string" => Some("put it in quotes"),
            Value::String(text) if text.contains("{{") => Some("a tag cannot stand here"),
            Value::String(text) if text.parse::<i64>().is_ok() && wanted.contains("number") => {
                Some("leave out the quotes")
            }
            Value::String(_) if wanted.contains("quantity") => Some("the units are m, k, M, G, T, Ki, Mi, Gi and Ti"),
            Value::Object(_) if wanted == "a list" => Some("a dash is missing before it"),
            _ => None,
        };
        let path = at.path();
        let subject = if path.0.is_empty() { "the document".to_owned() } else { path.to_string() };
        self.faults.borrow_mut().has_wrong_type = true;
        let given = if wanted.contains("quantity") && value.is_string() { value.to_string() } else { describe(value) };
        let message = format!("{subject} must be {wanted}, and is {given}");
        self.add(Remark::error(path, message).help(help.map(str::to_owned)));
    }
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".to_owned(),
        Value::Bool(flag) => format!("the boolean {flag}"),
        Value::Number(number) => format!("the number {number}"),
        Value::String(_) => "a string".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a map".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use argosy_core::Wire;

    use super::*;

    #[test]
    fn every_type_that_is_named_is_defined() {
        for fields in ARGO.0.values() {
            for kind in fields.types.iter().map(|(_, kind)| kind.trim_matches(['[', ']', '{', '}'])).chain(fields.base)
            {
                let is_plain = ["text", "int", "bool", "count", "scalar", "any"].contains(&kind);
                assert!(is_plain || ARGO.0.contains_key(kind) || kubernetes::checker(kind).is_some(), "{kind}");
            }
        }
    }

    #[test]
    fn the_fields_are_those_that_the_controller_reads() {
        macro_rules! compare {
            ($($kind:ident)*) => {$(
                let name = if stringify!($kind) == "Step" { "Task" } else { stringify!($kind) };
                let listed: BTreeSet<_> = ARGO.keys(name).map(String::from).collect();
                assert_eq!(listed, BTreeSet::from_iter(argosy_core::$kind::known_keys()), "{name}");
            )*};
        }
        compare!(
            Workflow WorkflowTemplate CronWorkflow CronSpec WorkflowSpec WorkflowMetadata Template Step Dag Sequence Hook
            TemplateRef Arguments Outputs Parameter ValueFrom RetryStrategy Backoff Synchronization SemaphoreRef MutexRef
            Metric Gauge Histogram ContainerSet ResourceTemplate Http Memoize
        );
    }
}
