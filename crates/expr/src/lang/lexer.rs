//! Splits an expression into tokens.

use std::fmt::{self, Display};

use crate::error::{Error, Result, bail};
use crate::go::number::parse_prefixed_int;
use crate::go::quote::{self, quote};
use crate::value::Value;

#[rustfmt::skip]
const WORD_OPERATORS: [&str; 11] =
    ["not", "in", "or", "and", "matches", "contains", "startsWith", "endsWith", "let", "if", "else"];
const PAIRED_OPERATORS: [&str; 11] = ["?.", "??", "||", "&&", "::", "==", "!=", "<=", ">=", "**", ".."];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Identifier,
    Number,
    /// A string or a byte string.
    String,
    /// An operator, a keyword or a bracket.
    Symbol,
    /// `#`, with the name that follows it.
    Pointer,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) class: Class,
    pub(super) text: &'a str,
    pub(super) offset: usize,
}

impl Display for Token<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = match self.class {
            Class::End => return out.write_str("EOF"),
            Class::String => return write!(out, "String({})", quote(self.text.trim_matches(['"', '\'', '`']))),
            Class::Identifier => "Identifier",
            Class::Number => "Number",
            Class::Symbol if "()[]{}".contains(self.text) => "Bracket",
            Class::Symbol | Class::Pointer => "Operator",
        };
        write!(out, "{class}({})", quote(self.text))
    }
}

impl Token<'_> {
    pub(super) fn is(&self, symbol: &str) -> bool {
        self.class == Class::Symbol && self.text == symbol
    }

    /// The value of a number or a string.
    pub(super) fn literal(&self) -> Result<Value> {
        let value = if self.class == Class::Number { number_value(self.text) } else { string_value(self.text) };
        value.map_err(|error| error.at(self.offset))
    }
}

/// The tokens, of which the last is the end.
pub(super) fn tokenize(source: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_start();
        let offset = source.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or_else(|| Error::new("unclosed comment").at(offset))?.1;
        } else if let Some(first) = rest.chars().next() {
            let (class, length) = measure(first, rest).map_err(|error| error.at(offset))?;
            tokens.push(Token { class, text: &rest[..length], offset });
            rest = &rest[length..];
        } else {
            let offset = source.char_indices().next_back().map_or(0, |(last, _)| last);
            tokens.push(Token { class: Class::End, text: "", offset });
            return Ok(tokens);
        }
    }
}

fn measure(first: char, text: &str) -> Result<(Class, usize)> {
    Ok(match text.as_bytes() {
        [b'"' | b'\'' | b'`', ..] => (Class::String, string_length(text)?),
        [b'b' | b'B', b'"' | b'\'', ..] => (Class::String, 1 + string_length(&text[1..])?),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Class::Number, number_length(text)?),
        [b'#', ..] => (Class::Pointer, 1 + word_length(&text[1..])),
        _ if is_word(first) => {
            let word = &text[..word_length(text)];
            (if WORD_OPERATORS.contains(&word) { Class::Symbol } else { Class::Identifier }, word.len())
        }
        _ if PAIRED_OPERATORS.iter().any(|pair| text.starts_with(pair)) => (Class::Symbol, 2),
        _ if "()[]{},;%+-^&!=*<>.?/|:".contains(first) => (Class::Symbol, 1),
        _ => bail!("unrecognized character: U+{:04X} '{first}'", u32::from(first)),
    })
}

pub(super) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn word_length(text: &str) -> usize {
    text.find(|next| !is_word(next)).unwrap_or(text.len())
}

fn string_length(text: &str) -> Result<usize> {
    let bytes = text.as_bytes();
    let raw = bytes[0] == b'`';
    let mut index = 1;
    loop {
        index += match &bytes[index..] {
            [b'`', b'`', ..] if raw => 2,
            [b'\\', _, ..] if !raw => 2,
            [next, ..] if *next == bytes[0] => return Ok(index + 1),
            [next, ..] if raw || *next != b'\n' => 1,
            _ => bail!("literal not terminated"),
        };
    }
}

fn number_length(text: &str) -> Result<usize> {
    let digits = |text: &str| text.bytes().take_while(|next| next.is_ascii_digit() || *next == b'_').count();
    if matches!(text.as_bytes(), [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..]) {
        return Ok(word_length(text));
    }
    let mut length = digits(text);
    if text[length..].starts_with('.') && !text[length..].starts_with("..") {
        length += 1 + digits(&text[length + 1..]);
    }
    if text[length..].starts_with(['e', 'E']) {
        length += 1 + usize::from(text[length + 1..].starts_with(['+', '-']));
        length += digits(&text[length..]);
    }
    match text[length..].chars().next() {
        Some(next) if is_word(next) => bail!("bad number syntax: {}", quote(&text[..length + next.len_utf8()])),
        _ => Ok(length),
    }
}

fn number_value(text: &str) -> Result<Value> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let value = if digits.contains(['x', 'o', 'b']) {
        parse_prefixed_int(&digits).map(Value::Int)
    } else if digits.contains(['.', 'e']) {
        digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
    } else {
        digits.parse().ok().map(Value::Int)
    };
    value.ok_or_else(|| Error::new(format!("invalid number literal: {text}")))
}

fn string_value(text: &str) -> Result<Value> {
    let invalid = || Error::new("invalid char escape");
    let body = &text[1..text.len() - 1];
    match text.as_bytes()[0] {
        b'`' => Ok(body.replace("``", "`").into()),
        b'b' | b'B' => {
            let mut bytes = Vec::new();
            let mut rest = body[1..].chars();
            while let Some(next) = rest.next() {
                if next == '\\' {
                    bytes.push(quote::escape(&mut rest).and_then(|code| u8::try_from(code).ok()).ok_or_else(invalid)?);
                } else {
                    bytes.extend(next.encode_utf8(&mut [0; 4]).bytes());
                }
            }
            Ok(Value::Bytes(bytes.into()))
        }
        _ => quote::unescape(body).map(Value::from).ok_or_else(invalid),
    }
}
