//! The rules for values that have the right type, by the type of the object that holds them.
//!
//! The same rules judge a template as it is written, where they pass over a text with a tag, and the pod that is built
//! from it.

mod argo;
mod containers;
mod forms;
mod pods;

use std::collections::HashSet;
use std::fmt::Display;

use argosy_expr::spelling;
use serde_json::Value;

pub(crate) use self::forms::{Form, SUBDOMAIN};
use super::finding::{Mark, Remark};
use super::path::Trail;
use super::schema::Found;

/// What comes of a broken rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Harm {
    /// The API server refuses the object.
    Refused,
    /// The pod is accepted, and never starts.
    Unstartable,
    /// The message says it.
    Other,
}

#[derive(Clone)]
pub(crate) struct Breach {
    pub harm: Harm,
    pub remark: Remark,
}

impl Breach {
    /// A warning that also says what will come of it.
    pub(crate) fn foretold(self) -> Remark {
        let outcome = match self.harm {
            Harm::Refused => ", so Kubernetes will refuse it",
            Harm::Unstartable => ", so the pod will never start",
            Harm::Other => "",
        };
        Remark { message: self.remark.message + outcome, ..self.remark }
    }
}

pub(super) fn check(kind: &str, value: &Value, at: Trail<'_>, found: &Found) {
    if value.is_object() {
        let part = Part { value, at, found };
        containers::check(kind, part);
        pods::check(kind, part);
        argo::check(kind, part);
    }
}

/// A value at its place. One that is missing is null.
#[derive(Clone, Copy)]
struct Part<'a> {
    value: &'a Value,
    at: Trail<'a>,
    found: &'a Found,
}

impl<'a> Part<'a> {
    fn get<'b>(&'b self, key: &'b str) -> Part<'b> {
        Part { value: &self.value[key], at: self.at.key(key), found: self.found }
    }

    fn items(&self) -> impl Iterator<Item = Part<'_>> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Part { value, at: self.at.index(index), found: self.found })
    }

    fn entries(&self) -> impl Iterator<Item = (&str, Part<'_>)> {
        self.value.as_object().into_iter().flat_map(|entries| entries.keys()).map(|key| (key.as_str(), self.get(key)))
    }

    /// As for Go, an empty text or list is not given.
    fn is_given(&self) -> bool {
        !self.value.is_null() && self.value != "" && self.value.as_array().is_none_or(|items| !items.is_empty())
    }

    fn is_settled(&self, text: &str) -> bool {
        self.found.is_built || !text.contains("{{")
    }

    /// Nothing for a text that is empty, or that a tag may yet change.
    fn text(&self) -> Option<&'a str> {
        self.value.as_str().filter(|text| !text.is_empty() && self.is_settled(text))
    }

    fn report(&self, harm: Harm, mark: Mark, fault: impl Display, help: Option<String>) {
        let path = self.at.path();
        let message = format!("{path} {fault}");
        self.found.breach(Breach { harm, remark: Remark::warning(path, message).marking(mark).help(help) });
    }

    fn refuse(&self, fault: impl Display) {
        self.report(Harm::Refused, Mark::Value, fault, None);
    }

    fn warn(&self, fault: impl Display, help: impl Into<String>) {
        self.report(Harm::Other, Mark::Value, fault, Some(help.into()));
    }

    fn require(&self, keys: &[&str]) {
        for field in keys.iter().map(|key| self.get(key)).filter(|field| !field.is_given()) {
            field.refuse("is missing");
        }
    }

    fn conform(&self, form: &Form, harm: Harm) {
        if let Some(text) = self.text().filter(|text| !form.fits(text)) {
            self.report(harm, Mark::Value, format_args!("{text:?} is not {}", form.noun), Some(form.help.to_owned()));
        }
    }

    fn choose(&self, choices: &[&str], harm: Harm) {
        if let Some(text) = self.text().filter(|text| !choices.contains(text)) {
            let fault = format_args!("{text:?} is not one of {}", choices.join(", "));
            self.report(harm, Mark::Value, fault, spelling::suggestion(text, choices));
        }
    }

    fn bound(&self, least: i64, most: i64) {
        match self.value.as_i64() {
            Some(number) if number < least => self.refuse(format_args!("is below {least}")),
            Some(number) if number > most => self.refuse(format_args!("is above {most}")),
            _ => {}
        }
    }

    fn needs_one_of(&self, keys: &[&str]) {
        // The schema has told of a key that is misspelt.
        let is_misspelt = || self.entries().any(|(key, _)| spelling::nearest(key, keys).is_some());
        if keys.iter().filter(|key| self.get(key).is_given()).count() != 1 && !is_misspelt() {
            self.refuse(format_args!("must have exactly one of {}", keys.join(", ")));
        }
    }

    /// Reports each item of these lists whose field is among `taken`, or is that of an earlier item.
    fn distinct(&self, lists: &[&str], key: &str, taken: &[&'a str], harm: Harm) {
        let mut seen: HashSet<&str> = taken.iter().copied().collect();
        for name in lists {
            let list = self.get(name);
            for (index, item) in list.items().enumerate() {
                if let Some(text) =
                    self.value[name][index][key].as_str().filter(|it| !it.is_empty() && !seen.insert(it))
                {
                    item.get(key).report(harm, Mark::Value, format_args!("{text:?} is used twice"), None);
                }
            }
        }
    }

    /// The bits of a file's mode, which YAML reads in octal only after a zero.
    fn check_mode(&self, harm: Harm) {
        let Some(number) = self.value.as_i64() else { return };
        let help = format!("write it in octal, with a leading zero: 0{number}");
        if !(0..=0o777).contains(&number) {
            self.report(harm, Mark::Value, format_args!("is {number} in decimal, and a mode ends at 0777"), Some(help));
        } else if [400, 440, 444].contains(&number) {
            self.warn(format_args!("is {number} in decimal, which is the mode 0{number:o}"), help);
        }
    }
}
