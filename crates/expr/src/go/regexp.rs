//! Go's regular expressions on the `regex` crate, whose syntax differs in a few corners.

use std::collections::HashMap;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use crate::error::{Error, Result};
use crate::limits::Budget;

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_CACHED: usize = 16;
const STEPS_TO_COMPILE: usize = 5_000;

/// The patterns that one evaluation has compiled, so that a predicate compiles its own once.
#[derive(Default)]
pub(crate) struct Patterns(HashMap<String, Rc<Regex>>);

impl Patterns {
    /// The compiled pattern, with the cost of one search through `text` paid.
    pub(crate) fn get(&mut self, pattern: &str, text: &str, budget: &mut Budget) -> Result<Rc<Regex>> {
        budget.read(text.len().saturating_mul(1 + pattern.len() / 16))?;
        if let Some(compiled) = self.0.get(pattern) {
            return Ok(compiled.clone());
        }
        budget.spend(STEPS_TO_COMPILE + 10 * pattern.len())?;
        if self.0.len() == MAX_CACHED {
            self.0.clear();
        }
        let compiled = Rc::new(compile(pattern)?);
        self.0.insert(pattern.to_owned(), compiled.clone());
        Ok(compiled)
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::limit(format!("regular expression is longer than the limit of {MAX_PATTERN_BYTES} bytes")));
    }
    let mut builder = RegexBuilder::new(&translate(pattern));
    builder.octal(true).nest_limit(50).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let report = error.to_string();
        let reason = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::new(format!("error parsing regexp: {reason}: `{pattern}`"))
    })
}

/// In Go, `\d`, `\w`, `\s` and `\b` are ASCII, a stray `{` is a literal, and classes neither nest nor intersect.
fn translate(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut rest = pattern.chars();
    let mut in_class = false;
    while let Some(character) = rest.next() {
        let ahead = rest.as_str();
        let mut copy = 0;
        match character {
            '\\' => {
                rest = translate_escape(ahead, &mut out).chars();
                // After a class such as `\w`, a dash cannot start a range.
                if in_class && ahead.starts_with(['d', 'D', 'w', 'W', 's', 'S']) && rest.as_str().starts_with('-') {
                    out += "\\-";
                    rest.next();
                }
                continue;
            }
            '[' if !in_class => {
                in_class = true;
                copy = ["^]", "]", "^"].iter().find(|start| ahead.starts_with(**start)).map_or(0, |start| start.len());
            }
            '[' if ahead.starts_with(':') && ahead.contains(":]") => copy = ahead.find(":]").map_or(0, |end| end + 2),
            '[' | '&' | '~' if in_class => out.push('\\'),
            ']' => in_class = false,
            '{' if !in_class && !is_repetition(ahead) => out.push('\\'),
            _ => {}
        }
        out.push(character);
        out += &ahead[..copy];
        rest = ahead[copy..].chars();
    }
    out
}

fn translate_escape<'a>(ahead: &'a str, out: &mut String) -> &'a str {
    let mut rest = ahead.chars();
    match rest.next() {
        Some('d') => *out += "[0-9]",
        Some('D') => *out += "[^0-9]",
        Some('w') => *out += "[0-9A-Za-z_]",
        Some('W') => *out += "[^0-9A-Za-z_]",
        Some('s') => *out += r"[\t\n\f\r ]",
        Some('S') => *out += r"[^\t\n\f\r ]",
        Some('b') => *out += r"(?-u:\b)",
        Some('B') => *out += r"(?-u:\B)",
        Some(literal @ ('<' | '>')) => out.push(literal),
        Some('Q') => {
            let (literal, after) = rest.as_str().split_once(r"\E").unwrap_or((rest.as_str(), ""));
            *out += &regex::escape(literal);
            return after;
        }
        Some('p' | 'P' | 'x') if rest.as_str().starts_with('{') => {
            let end = ahead.find('}').map_or(ahead.len(), |end| end + 1);
            out.push('\\');
            *out += &ahead[..end];
            return &ahead[end..];
        }
        other => out.extend(std::iter::once('\\').chain(other)),
    }
    rest.as_str()
}

fn is_repetition(ahead: &str) -> bool {
    let digit = |next: char| next.is_ascii_digit();
    let after_least = ahead.trim_start_matches(digit);
    let after_most = after_least.strip_prefix(',').map_or(after_least, |most| most.trim_start_matches(digit));
    ahead.starts_with(digit) && after_most.starts_with('}')
}
