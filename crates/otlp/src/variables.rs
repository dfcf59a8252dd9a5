//! Reads the standard `OTEL_*` variables. As their specification says, an empty one is not set.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;

/// It never quotes the value, which may hold a credential.
#[derive(Debug, thiserror::Error)]
#[error("{name} is not valid: {problem}")]
pub struct VariableError {
    name: String,
    problem: String,
}

#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

/// One that is set.
#[derive(Clone, Copy)]
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Variables {
    pub fn from_environment() -> Self {
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
    }

    /// A duration, given in milliseconds.
    pub fn duration(&self, name: &str) -> Result<Option<Duration>, VariableError> {
        self.get(name).map(Variable::duration).transpose()
    }

    /// Whether the variable is this word, in any case.
    pub fn says(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|variable| variable.is(word))
    }

    pub(crate) fn get(&self, name: &str) -> Option<Variable<'_>> {
        self.0.get_key_value(name).map(|(name, value)| Variable { name, value })
    }
}

impl<N: Into<String>, V: AsRef<str>> FromIterator<(N, V)> for Variables {
    fn from_iter<T: IntoIterator<Item = (N, V)>>(all: T) -> Self {
        let all = all.into_iter().map(|(name, value)| (name.into(), value.as_ref().trim().to_owned()));
        Self(all.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty()).collect())
    }
}

impl Variable<'_> {
    pub(crate) fn invalid(self, problem: impl ToString) -> VariableError {
        VariableError { name: self.name.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn is(self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub(crate) fn count(self) -> Result<u32, VariableError> {
        self.value.parse().ok().filter(|count| *count > 0).ok_or_else(|| self.invalid("expected a number above 0"))
    }

    pub(crate) fn duration(self) -> Result<Duration, VariableError> {
        self.count().map(|milliseconds| Duration::from_millis(milliseconds.into()))
    }

    /// A list such as `a=1,b=two%20words`.
    pub(crate) fn pairs(self) -> Result<Vec<(String, String)>, VariableError> {
        let pair = |entry: &str| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
        };
        let pairs = self.value.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect::<Option<_>>();
        pairs.ok_or_else(|| self.invalid("expected key=value pairs, with commas between"))
    }

    pub(crate) fn file(self) -> Result<Vec<u8>, VariableError> {
        std::fs::read(self.value).map_err(|error| self.invalid(format!("cannot read the file: {error}")))
    }
}
