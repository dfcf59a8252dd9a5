//! `--selector`, for workflows that the API server cannot select: those in an archive or a file.

use argosy_core::Dict;

/// The label selectors that ask for a label, a value, or the lack of either.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    pub text: String,
    /// A key, its value if that matters, and whether a workflow must have that or must not.
    terms: Vec<(String, Option<String>, bool)>,
}

impl Selector {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('(') {
            return Err("expected KEY=VALUE, KEY!=VALUE, KEY or !KEY, with commas between them");
        }
        let term = |term: &str| match term.split_once('=') {
            Some((key, value)) => {
                let value = value.trim_start_matches('=').trim().to_owned();
                (key.trim_end_matches('!').trim().to_owned(), Some(value), !key.ends_with('!'))
            }
            None => (term.trim_start_matches('!').trim().to_owned(), None, !term.starts_with('!')),
        };
        let terms = text.split(',').map(str::trim).filter(|term| !term.is_empty()).map(term);
        Ok(Self { text: text.to_owned(), terms: terms.collect() })
    }

    pub(crate) fn selects(&self, labels: &Dict<String>) -> bool {
        self.terms.iter().all(|(key, value, is_wanted)| {
            labels.text(key).is_some_and(|own| value.as_deref().is_none_or(|value| own == value)) == *is_wanted
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_means_what_it_does_to_kubernetes() {
        let labels = Dict::from_iter([("team".to_owned(), "data".to_owned())]);
        let selects = |text| Selector::parse(text).unwrap().selects(&labels);
        assert!(["", "team", "team=data", "team == data, !tier", "tier!=test"].into_iter().all(selects));
        assert!(!["!team", "team=ml", "team!=data", "team,tier"].into_iter().any(selects));
    }
}
