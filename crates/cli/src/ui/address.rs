//! The address of a view. All that a page shows follows from it.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, Default)]
pub(super) struct Address {
    /// A slash, the token and a slash.
    root: String,
    path: String,
    query: BTreeMap<String, String>,
}

pub(super) fn of_run(place: &str, name: &str) -> String {
    of_object("runs", place, name)
}

pub(super) fn of_object(kind: &str, place: &str, name: &str) -> String {
    format!("{kind}/{}/{}", utf8_percent_encode(place, ESCAPED), utf8_percent_encode(name, ESCAPED))
}

impl Address {
    /// `query` may also be the body of a form.
    pub(super) fn new(token: &str, path: String, query: &str) -> Self {
        Self {
            root: format!("/{token}/"),
            path,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        }
    }

    /// Empty if it is not there.
    pub(super) fn get(&self, key: &str) -> &str {
        self.query.get(key).map_or("", String::as_str)
    }

    /// The values whose keys begin with `prefix`, each under the rest of its key.
    pub(super) fn values_under(&self, prefix: &str) -> impl Iterator<Item = (String, String)> {
        self.query.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query.iter().map(|(key, value)| (key.as_str(), value.as_str())).filter(|(_, value)| !value.is_empty())
    }

    /// Another page of the site.
    pub(super) fn to(&self, path: impl Into<String>) -> Self {
        Self { root: self.root.clone(), path: path.into(), query: BTreeMap::new() }
    }

    /// A part of this page.
    pub(super) fn part(&self, name: &str) -> Self {
        self.to(format!("{}/{name}", self.path).trim_start_matches('/'))
    }

    /// An empty value leaves the key out.
    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.query.insert(key.to_owned(), value.to_string());
        self
    }

    /// This page, with only these of its keys.
    pub(super) fn only(&self, keys: &[&str]) -> Self {
        keys.iter().fold(self.to(&self.path), |address, key| address.with(key, self.get(key)))
    }

    pub(super) fn without_query(&self) -> String {
        format!("{}{}", self.root, self.path)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish();
        write!(formatter, "{}{}{query}", self.without_query(), if query.is_empty() { "" } else { "?" })
    }
}

impl maud::Render for Address {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_stay_in_their_places() {
        let address = Address::new("t", of_run("a/b", "c?d"), "q=x%26y&node=n&page=2");
        assert_eq!(address.only(&["q", "view"]).with("at", "#1").to_string(), "/t/runs/a%2Fb/c%3Fd?at=%231&q=x%26y");
    }
}
