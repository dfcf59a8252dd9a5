//! Fills in tags and evaluates expressions at one place in a workflow.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use argosy_expr::{Context, Expression, Scope, Tagged, Unresolved, Value};
use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::variables::Variables;

/// Argo goes over a template this many times, so a value may itself hold tags.
const PASSES: usize = 3;
const MAX_CACHED: usize = 4096;

/// Parsed expressions by their source. Text with only simple tags is as quick to parse as to look up.
#[derive(Default)]
pub(super) struct Parsed {
    texts: RefCell<HashMap<String, Arc<Tagged>>>,
    expressions: RefCell<HashMap<String, Arc<Expression>>>,
}

fn cached<T>(
    cache: &RefCell<HashMap<String, Arc<T>>>,
    source: &str,
    parse: fn(&str) -> Result<T, argosy_expr::Error>,
) -> Result<Arc<T>, String> {
    let mut cache = cache.borrow_mut();
    if let Some(parsed) = cache.get(source) {
        return Ok(parsed.clone());
    }
    let parsed = Arc::new(parse(source).map_err(|error| error.to_string())?);
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(source.to_owned(), parsed.clone());
    Ok(parsed)
}

pub(super) struct Evaluator<'a> {
    pub variables: Variables<'a>,
    parsed: &'a Parsed,
    context: Context,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(variables: Variables<'a>, parsed: &'a Parsed, now: Timestamp, seed: u64) -> Self {
        Self { variables, parsed, context: Context::new(now, seed) }
    }

    /// Whether something read the time or chance, so that it might not come out the same again.
    pub(super) fn is_impure(&self) -> bool {
        self.context.is_impure()
    }

    fn pass(&mut self, text: &str, unresolved: Unresolved) -> Result<String, String> {
        let rendered = if text.contains("{{=") {
            cached(&self.parsed.texts, text, Tagged::parse)?.render(&self.variables, unresolved, &mut self.context)
        } else {
            Tagged::parse(text).and_then(|tagged| tagged.render(&self.variables, unresolved, &mut self.context))
        };
        rendered.map_err(|error| error.to_string())
    }

    /// Fills in the tags that the author wrote, and leaves alone any that the values bring along.
    pub(super) fn once<'t>(&mut self, text: &'t str, unresolved: Unresolved) -> Result<Cow<'t, str>, String> {
        let mut text = Cow::Borrowed(text);
        for _ in 0..PASSES {
            if !has_nested_tag(&text) {
                break;
            }
            text = self.pass(&text, Unresolved::Keep)?.into();
        }
        if text.contains("{{") { self.pass(&text, unresolved).map(Cow::Owned) } else { Ok(text) }
    }

    /// Fills in what it can, in the values too.
    pub(super) fn text<'t>(&mut self, text: &'t str) -> Result<Cow<'t, str>, String> {
        if !text.contains("{{") {
            return Ok(text.into());
        }
        let mut text = self.pass(text, Unresolved::Keep)?;
        for _ in 1..PASSES {
            if !text.contains("{{") {
                break;
            }
            // What only looks like a tag inside a value is no mistake of the author's.
            match self.pass(&text, Unresolved::Keep) {
                Ok(next) if next != text => text = next,
                _ => break,
            }
        }
        Ok(text.into())
    }

    /// As [`Evaluator::text`], for every string and key.
    pub(super) fn json(&mut self, json: &mut Json) -> Result<(), String> {
        match json {
            Json::String(text) => {
                if let Cow::Owned(rendered) = self.text(text)? {
                    *text = rendered;
                }
            }
            Json::Array(items) => items.iter_mut().try_for_each(|item| self.json(item))?,
            Json::Object(fields) => {
                fields.values_mut().try_for_each(|value| self.json(value))?;
                if fields.keys().any(|key| key.contains("{{")) {
                    for (key, value) in std::mem::take(fields) {
                        fields.insert(self.text(&key)?.into_owned(), value);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// As [`Evaluator::json`], for a part of a spec.
    pub(super) fn part<T: Serialize + DeserializeOwned>(&mut self, part: &T) -> Result<T, String> {
        let mut json = serde_json::to_value(part).map_err(|error| error.to_string())?;
        self.json(&mut json)?;
        serde_json::from_value(json).map_err(|error| error.to_string())
    }

    pub(super) fn expression(&mut self, source: &str) -> Result<Value, String> {
        let expression = cached(&self.parsed.expressions, &self.text(source)?, Expression::parse)?;
        expression.evaluate(&self.variables, &mut self.context).map_err(|error| error.to_string())
    }

    pub(super) fn condition(&mut self, source: &str) -> Result<bool, String> {
        let expression = cached(&self.parsed.expressions, &self.text(source)?, Expression::parse)?;
        expression.evaluate_bool(&self.variables, &mut self.context).map_err(|error| error.to_string())
    }

    /// The variable that `text` consists of, if it is a single simple tag.
    pub(super) fn sole_variable(&self, text: &str) -> Option<Value> {
        self.variables.get(text.strip_prefix("{{")?.strip_suffix("}}")?.trim())
    }
}

fn has_nested_tag(text: &str) -> bool {
    text.split("{{")
        .skip(1)
        .collect::<Vec<_>>()
        .split_last()
        .is_some_and(|(_, outer)| outer.iter().any(|tag| !tag.contains("}}")))
}
