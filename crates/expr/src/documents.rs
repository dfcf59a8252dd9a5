//! Large JSON texts that have been parsed, so that a loop which indexes into one parses it once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::Result;
use crate::function::Invocation;
use crate::go::json;
use crate::limits;
use crate::value::Value;

/// A shorter text is quick to parse, and would only push out the long ones.
const LEAST_TEXT_BYTES: usize = 2 << 10;
const MAX_DOCUMENTS: usize = 16;
/// For all of them together. The latest stays even if it takes more by itself.
const MAX_BYTES: usize = 32 << 20;
const BYTES_COMPARED_PER_STEP: usize = 1024;

/// The latest large JSON texts that evaluations have parsed, with their values.
#[derive(Debug, Default)]
pub struct Documents(Mutex<Vec<Document>>);

#[derive(Debug)]
struct Document {
    text: Arc<str>,
    value: Value,
    bytes: usize,
}

impl Documents {
    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.oldest_first().iter().map(|document| document.bytes).sum()
    }

    fn oldest_first(&self) -> MutexGuard<'_, Vec<Document>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value of this text, and how many bytes had to be compared to find it.
    fn find(&self, text: &Arc<str>) -> Option<(Value, usize)> {
        let mut documents = self.oldest_first();
        let place = documents.iter().rposition(|known| Arc::ptr_eq(&known.text, text) || known.text == *text)?;
        documents[place..].rotate_left(1);
        let found = documents.last()?;
        Some((found.value.clone(), if Arc::ptr_eq(&found.text, text) { 0 } else { text.len() }))
    }

    fn keep(&self, document: Document) {
        let mut documents = self.oldest_first();
        let total = |kept: &[Document]| document.bytes + kept.iter().map(|known| known.bytes).sum::<usize>();
        while documents.len() >= MAX_DOCUMENTS || (!documents.is_empty() && total(&documents) > MAX_BYTES) {
            documents.remove(0);
        }
        documents.push(document);
    }
}

/// The call's first argument as JSON. This charges the budget itself, so the function that calls it can be declared
/// `cheap`.
pub(crate) fn parse_first(call: &mut Invocation<'_>) -> Result<Value> {
    let Value::String(text) = call.value(0) else { return Err(call.mismatch(0, "string")) };
    let documents = call.context.documents().filter(|_| text.len() >= LEAST_TEXT_BYTES);
    if let Some((value, compared)) = documents.and_then(|documents| documents.find(text)) {
        return call.budget.spend(compared / BYTES_COMPARED_PER_STEP).map(|()| value);
    }
    limits::check_size(text.len() / 2)?;
    call.budget.read(text.len())?;
    let before = call.budget.gross_bytes();
    let value = json::unmarshal(text, call.budget)?;
    if let Some(documents) = documents {
        let bytes = text.len() + call.budget.gross_bytes() - before;
        documents.keep(Document { text: text.clone(), value: value.clone(), bytes });
    }
    Ok(value)
}
