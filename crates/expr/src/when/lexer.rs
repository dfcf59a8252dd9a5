//! The tokens of govaluate, and its rules for which may follow which.

use super::QUOTE_HINT;
use crate::error::{self, Error, Result, bail};
use crate::go::layout;
use crate::go::time::Location;
use crate::value::Value;

/// It displays as govaluate's name for it.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub(super) enum Kind {
    #[strum(to_string = "UNKNOWN")]
    Start,
    Prefix,
    Numeric,
    Boolean,
    String,
    Time,
    Variable,
    Accessor,
    Separator,
    Comparator,
    #[strum(to_string = "LOGICALOP")]
    Logical,
    Modifier,
    #[strum(to_string = "CLAUSE")]
    Open,
    #[strum(to_string = "CLAUSE_CLOSE")]
    Close,
    Ternary,
}

pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) value: Value,
}

impl Kind {
    fn may_precede(self, next: Self) -> bool {
        use Kind::*;
        let operand = matches!(next, Prefix | Numeric | Boolean | Variable | Accessor | String | Time | Open);
        let operator = matches!(next, Modifier | Comparator | Logical | Close | Ternary | Separator);
        match self {
            Start | Separator => operand,
            Open | Comparator | Logical => operand || next == Close,
            Modifier => (operand && next != Time) || next == Close,
            Prefix => matches!(next, Numeric | Boolean | Variable | Accessor | Open | Close),
            Ternary => operand || next == Separator,
            Close => !matches!(next, Prefix | Accessor),
            Numeric | Boolean | String | Variable => operator,
            Time => operator && next != Ternary,
            Accessor => operator || next == Open,
        }
    }
}

pub(super) fn check_order(tokens: &[Token]) -> Result<()> {
    let count = |kind| tokens.iter().filter(|token| token.kind == kind).count();
    if count(Kind::Open) != count(Kind::Close) {
        bail!("Unbalanced parenthesis");
    }
    let mut last = &Token { kind: Kind::Start, value: Value::Nil };
    for token in tokens {
        if last.kind == Kind::Variable && token.kind == Kind::Open {
            bail!("Undefined function {}", last.value);
        }
        if !last.kind.may_precede(token.kind) {
            let Token { kind, value } = token;
            bail!("Cannot transition token types from {} [{}] to {kind} [{value}]", last.kind, last.value);
        }
        last = token;
    }
    // Whatever an operator may follow may also end the text.
    if !last.kind.may_precede(Kind::Logical) {
        bail!("Unexpected end of expression");
    }
    Ok(())
}

pub(super) fn tokenize(text: &str, local: &Location) -> Result<Vec<Token>> {
    let mut lexer = Lexer { rest: text.trim_start(), local };
    let mut tokens: Vec<Token> = Vec::new();
    while let Some(first) = lexer.rest.chars().next() {
        let (kind, value) = lexer.token(first, tokens.last().map_or(Kind::Start, |token| token.kind))?;
        tokens.push(Token { kind, value });
        lexer.rest = lexer.rest.trim_start();
    }
    Ok(tokens)
}

struct Lexer<'a> {
    rest: &'a str,
    /// The zone of a time that names none.
    local: &'a Location,
}

impl Lexer<'_> {
    fn token(&mut self, first: char, previous: Kind) -> Result<(Kind, Value)> {
        match first {
            '0'..='9' | '.' => Ok((Kind::Numeric, self.number()?.into())),
            ',' | '(' | ')' => {
                self.rest = &self.rest[1..];
                // Messages show a parenthesis as its code point.
                Ok(match first {
                    ',' => (Kind::Separator, ",".into()),
                    '(' => (Kind::Open, Value::Int(40)),
                    _ => (Kind::Close, Value::Int(41)),
                })
            }
            '[' => Ok((Kind::Variable, self.enclosed(|next| next != ']', "Unclosed parameter bracket")?.into())),
            // Either quote ends a string, whichever began it.
            '\'' | '"' => {
                let text = self.enclosed(|next| !matches!(next, '\'' | '"'), "Unclosed string literal")?;
                Ok(as_time(&text, self.local).map_or_else(|| (Kind::String, text.into()), |time| (Kind::Time, time)))
            }
            _ if first.is_alphabetic() => self.word(),
            _ => self.symbol(previous),
        }
    }

    fn number(&mut self) -> Result<f64> {
        if let Some(digits) = self.rest.strip_prefix("0x").filter(|digits| !digits.is_empty()) {
            self.rest = digits;
            let digits = self.take(|next| next.is_ascii_hexdigit());
            let number = u64::from_str_radix(&digits, 16).map(|number| number as f64);
            return number.map_err(|_| Error::new(format!("Unable to parse hex value '{digits}' to uint64\n")));
        }
        let digits = self.take(|next| next.is_ascii_digit() || next == '.');
        digits.parse().map_err(|_| Error::new(format!("Unable to parse numeric value '{digits}' to float64\n")))
    }

    fn word(&mut self) -> Result<(Kind, Value)> {
        let word = self.take(|next| next.is_alphanumeric() || matches!(next, '_' | '.'));
        if word.ends_with('.') {
            bail!("Hanging accessor on token '{word}'");
        }
        if let Some(field) = word.split('.').skip(1).find(|field| field.starts_with(char::is_lowercase)) {
            bail!("Unable to access unexported field '{field}' in token '{word}'");
        }
        Ok(match word.as_str() {
            "true" | "false" => (Kind::Boolean, (word == "true").into()),
            "in" | "IN" => (Kind::Comparator, "in".into()),
            _ if word.contains('.') => (Kind::Accessor, word.split('.').collect()),
            _ => (Kind::Variable, word.into()),
        })
    }

    fn symbol(&mut self, previous: Kind) -> Result<(Kind, Value)> {
        let symbol = self.take(|next| {
            !(next.is_alphabetic() || next.is_ascii_digit() || next.is_whitespace() || "()[]'\"".contains(next))
        });
        let kind = match symbol.as_str() {
            "-" | "!" | "~" if previous.may_precede(Kind::Prefix) => Kind::Prefix,
            "+" | "-" | "*" | "/" | "%" | "**" | "&" | "|" | "^" | ">>" | "<<" => Kind::Modifier,
            "&&" | "||" => Kind::Logical,
            "==" | "!=" | ">" | ">=" | "<" | "<=" | "=~" | "!~" => Kind::Comparator,
            "?" | ":" | "??" => Kind::Ternary,
            _ => {
                let message = format!("Invalid token: '{symbol}' {QUOTE_HINT}");
                return Err(Error::of(error::Kind::InvalidToken(symbol), message));
            }
        };
        Ok((kind, symbol.into()))
    }

    fn enclosed(&mut self, inside: fn(char) -> bool, unclosed: &str) -> Result<String> {
        self.rest = &self.rest[1..];
        let text = self.take(inside);
        self.rest = self.rest.get(1..).ok_or_else(|| Error::new(unclosed))?;
        Ok(text)
    }

    /// Reads while `wanted` holds. A backslash makes any character wanted.
    fn take(&mut self, wanted: fn(char) -> bool) -> String {
        let mut taken = String::new();
        let mut ahead = self.rest.chars();
        while let Some(next) = ahead.next() {
            match next {
                '\\' => taken.extend(ahead.next()),
                _ if wanted(next) => taken.push(next),
                _ => break,
            }
            self.rest = ahead.as_str();
        }
        taken
    }
}

/// A quoted string that looks like a time is one.
fn as_time(text: &str, local: &Location) -> Option<Value> {
    const LAYOUTS: [&str; 12] = [
        "Mon Jan _2 15:04:05 2006",
        "Mon Jan _2 15:04:05 MST 2006",
        "Mon Jan 02 15:04:05 -0700 2006",
        "3:04PM",
        layout::RFC3339,
        "2006-01-02",
        "2006-01-02 15:04",
        "2006-01-02 15:04:05",
        "2006-01-02 15:04:05-07:00",
        "2006-01-02T15Z0700",
        "2006-01-02T15:04Z0700",
        "2006-01-02T15:04:05Z0700",
    ];
    if !(6..=64).contains(&text.len()) || !text.contains([':', '-']) {
        return None;
    }
    LAYOUTS.iter().find_map(|candidate| layout::parse(candidate, text, local).ok()).map(Value::from)
}
