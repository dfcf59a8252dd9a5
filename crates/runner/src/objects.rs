//! The ConfigMaps and Secrets that steps can read.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

pub(crate) const CONFIG_MAP: &str = "ConfigMap";
pub(crate) const SECRET: &str = "Secret";

pub(crate) type Entries = BTreeMap<String, Vec<u8>>;

/// It has no `Debug`, since it holds secrets.
#[derive(Default)]
pub struct Objects(HashMap<(String, String), Entries>);

impl Objects {
    /// Takes a ConfigMap or a Secret, unless there is one of its name.
    pub fn add(&mut self, object: &Value) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let (encoded, plain) = if kind == SECRET { ("data", "stringData") } else { ("binaryData", "data") };
        let mut entries = Entries::new();
        for field in [encoded, plain] {
            for (key, value) in object[field].as_object().into_iter().flatten() {
                let place = || format!("{field}.{key} of {kind} {name}");
                let text = value.as_str().or(value.is_null().then_some(""));
                let text = text.with_context(|| format!("{} must be a string in quotes", place()))?;
                let decode = || BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
                let bytes = if field == plain { Some(text.into()) } else { decode() };
                entries.insert(key.clone(), bytes.with_context(|| format!("{} is not base64", place()))?);
            }
        }
        self.0.entry((kind.to_owned(), name.to_owned())).or_insert(entries);
        Ok(())
    }

    /// `None` for an optional one that is missing.
    pub(crate) fn entries(&self, kind: &str, name: &str, is_optional: bool) -> Result<Option<&Entries>> {
        match self.0.get(&(kind.to_owned(), name.to_owned())) {
            None if !is_optional => bail!("{kind} {name} is not among the files"),
            found => Ok(found),
        }
    }

    pub(crate) fn entry(&self, kind: &str, name: &str, key: &str, is_optional: bool) -> Result<Option<&[u8]>> {
        match self.entries(kind, name, is_optional)?.and_then(|entries| entries.get(key)) {
            None if !is_optional => bail!("{kind} {name} has no key {key}"),
            found => Ok(found.map(Vec::as_slice)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_string_data_wins_and_its_errors_quote_no_value() {
        let mut objects = Objects::default();
        let secret =
            |data| json!({"kind": "Secret", "metadata": {"name": "s"}, "data": data, "stringData": {"b": "new"}});
        objects.add(&secret(json!({"a": "b25l", "b": "b2xk"}))).unwrap();
        assert_eq!(objects.entry(SECRET, "s", "a", false).unwrap().unwrap(), b"one");
        assert_eq!(objects.entry(SECRET, "s", "b", false).unwrap().unwrap(), b"new");
        assert!(objects.entry(SECRET, "other", "a", true).unwrap().is_none());
        let error = objects.add(&secret(json!({"a": "hunter2!"}))).unwrap_err();
        assert_eq!(error.to_string(), "data.a of Secret s is not base64");
    }
}
