//! Reads YAML, and so JSON, as kubectl does: by YAML 1.1, where `yes` is true and `0644` is octal.

use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

/// The longest text. What its aliases expand to has the same limit.
pub const MAX_BYTES: usize = 64 << 20;
/// The deepest nesting of lists and maps.
pub const MAX_DEPTH: usize = 100;
/// The most keys and values, in all documents together.
pub const MAX_NODES: usize = 5_000_000;
/// The most keys and values that aliases may add.
pub const MAX_ALIASED_NODES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the YAML has {0} bytes, and the limit is {MAX_BYTES}")]
    TooLarge(usize),
    /// With the line and column.
    #[error("invalid YAML: {0}")]
    Invalid(String),
    #[error("expected one YAML document, found {0}")]
    SeveralDocuments(usize),
}

/// The one document in the text, or null if it has none.
pub fn parse(text: &str) -> Result<Value, Error> {
    let mut documents = documents(text)?;
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        count => Err(Error::SeveralDocuments(count)),
    }
}

/// The documents in the text, without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Value>, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLarge(text.len()));
    }
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| Error::Invalid(error.to_string()))?;
    documents.iter_mut().for_each(make_whole_numbers_integers);
    Ok(documents)
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        // A quoted line could hold a secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            max_aliases: MAX_ALIASED_NODES,
            max_anchors: MAX_ALIASED_NODES,
            max_merge_keys: MAX_ALIASED_NODES,
            // One anchor that serves every task of a large DAG is ordinary.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// kubectl sends `2.0` and `1e3` as `2` and `1000`, so they are valid where an integer is wanted.
fn make_whole_numbers_integers(value: &mut Value) {
    const EXACT_UP_TO: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() <= EXACT_UP_TO) {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers_integers),
        _ => {}
    }
}
