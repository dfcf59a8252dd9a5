//! Go's string literals, written and read.

use std::str::Chars;

const ESCAPES: [(char, char); 8] =
    [('a', '\x07'), ('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('v', '\x0b'), ('\\', '\\')];

/// `strconv.Quote`.
pub(crate) fn quote(text: &str) -> String {
    quote_with(text, '"', false)
}

pub(crate) fn quote_with(text: &str, delimiter: char, only_ascii: bool) -> String {
    let mut out = String::from(delimiter);
    for character in text.chars() {
        let code = u32::from(character);
        match ESCAPES.iter().find(|(_, meaning)| *meaning == character) {
            Some((letter, _)) => out.extend(['\\', *letter]),
            None if character == delimiter => out.extend(['\\', delimiter]),
            None if is_printable(character) && (character.is_ascii() || !only_ascii) => out.push(character),
            None if character.is_ascii() => out += &format!("\\x{code:02x}"),
            None if code <= 0xffff => out += &format!("\\u{code:04x}"),
            None => out += &format!("\\U{code:08x}"),
        }
    }
    out.push(delimiter);
    out
}

fn is_printable(character: char) -> bool {
    let invisible = matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{feff}');
    character == ' ' || !(character.is_control() || character.is_whitespace() || invisible)
}

/// The text between the quotes of a literal, with its escapes undone. `None` for a malformed escape.
pub(crate) fn unescape(body: &str) -> Option<String> {
    let mut out = String::with_capacity(body.len());
    let mut rest = body.chars();
    while let Some(character) = rest.next() {
        out.push(if character == '\\' { escape(&mut rest)? } else { character });
    }
    Some(out)
}

/// Reads what follows a backslash.
pub(crate) fn escape(rest: &mut Chars<'_>) -> Option<char> {
    let text = rest.as_str();
    let (digits, radix, length) = match rest.next()? {
        'u' if text.starts_with("u{") => {
            let end = text.find('}')?;
            (&text[2..end], 16, end + 1)
        }
        'x' => (text.get(1..3)?, 16, 3),
        'u' => (text.get(1..5)?, 16, 5),
        'U' => (text.get(1..9)?, 16, 9),
        '0'..='3' => (text.get(..3)?, 8, 3),
        delimiter @ ('"' | '\'') => return Some(delimiter),
        other => return ESCAPES.iter().find(|(letter, _)| *letter == other).map(|(_, meaning)| *meaning),
    };
    *rest = text[length..].chars();
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
