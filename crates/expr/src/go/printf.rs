//! Go's `fmt.Sprintf`.

use super::number;
use super::quote::quote_with;
use crate::limits::MAX_VALUE_BYTES;
use crate::value::Value;

const MAX_WIDTH: usize = 4096;

/// Go's `fmt.Sprintf`. As there, a mistake is reported in the text (`%!d(string=a)`). A width or precision above 4,096
/// is such a mistake, and the text is cut off once it passes the limit on a value's size.
pub fn sprintf(format: &str, arguments: &[Value]) -> String {
    let mut printer = Printer { rest: format, arguments, next: 0, reordered: false, out: String::new() };
    while let Some((literal, rest)) = printer.rest.split_once('%') {
        printer.out += literal;
        printer.rest = rest;
        printer.directive();
        if printer.out.len() > MAX_VALUE_BYTES {
            return printer.out;
        }
    }
    printer.out += printer.rest;
    if !printer.reordered && printer.next < arguments.len() {
        let extra: Vec<_> = arguments[printer.next..].iter().map(typed).collect();
        printer.out += &format!("%!(EXTRA {})", extra.join(", "));
    }
    printer.out
}

struct Printer<'a> {
    rest: &'a str,
    arguments: &'a [Value],
    next: usize,
    reordered: bool,
    out: String,
}

#[derive(Clone, Copy, Default)]
struct Spec {
    plus: bool,
    left: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

impl Printer<'_> {
    fn directive(&mut self) {
        let mut spec = Spec::default();
        loop {
            match self.rest.as_bytes().first() {
                Some(b'+') => spec.plus = true,
                Some(b'-') => spec.left = true,
                Some(b'#') => spec.sharp = true,
                Some(b' ') => spec.space = true,
                Some(b'0') => spec.zero = true,
                _ => break,
            }
            self.rest = &self.rest[1..];
        }
        let mut good_index = self.index();
        if let Some(width) = self.amount("%!(BADWIDTH)") {
            spec.left |= width < 0;
            spec.width = width.unsigned_abs() as usize;
        }
        if let Some(rest) = self.rest.strip_prefix('.') {
            self.rest = rest;
            good_index &= self.index();
            spec.precision = usize::try_from(self.amount("%!(BADPREC)").unwrap_or(0)).ok();
        }
        good_index &= self.index();
        let Some(verb) = self.rest.chars().next() else { return self.out.push_str("%!(NOVERB)") };
        self.rest = &self.rest[verb.len_utf8()..];
        match self.arguments.get(self.next) {
            _ if verb == '%' => self.out.push('%'),
            _ if !good_index => self.out += &format!("%!{verb}(BADINDEX)"),
            None => self.out += &format!("%!{verb}(MISSING)"),
            Some(argument) => {
                self.next += 1;
                write(&mut self.out, argument, verb, spec);
            }
        }
    }

    /// Reads `[n]`, if it is there, and says whether it names an argument.
    fn index(&mut self) -> bool {
        let Some(rest) = self.rest.strip_prefix('[') else { return true };
        self.reordered = true;
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = after.strip_prefix(']').unwrap_or(rest);
        let position = digits.parse().ok().filter(|position| (1..=self.arguments.len()).contains(position));
        self.next = position.map_or(self.next, |position| position - 1);
        position.is_some()
    }

    fn amount(&mut self, complaint: &str) -> Option<i64> {
        let amount = if let Some(rest) = self.rest.strip_prefix('*') {
            self.rest = rest;
            let argument = self.arguments.get(self.next);
            self.next += usize::from(argument.is_some());
            if let Some(Value::Int(amount)) = argument { Some(*amount) } else { None }
        } else {
            let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
            if digits.is_empty() {
                return None;
            }
            self.rest = rest;
            digits.parse().ok()
        };
        let amount = amount.filter(|amount| amount.unsigned_abs() <= MAX_WIDTH as u64);
        if amount.is_none() {
            self.out += complaint;
        }
        amount
    }
}

fn typed(value: &Value) -> String {
    if value.is_nil() { value.to_string() } else { format!("{}={value}", value.type_name()) }
}

fn write(out: &mut String, value: &Value, verb: char, spec: Spec) {
    if out.len() > MAX_VALUE_BYTES {
        return;
    }
    let text = match (value, verb) {
        (_, 'T') => Some(spec.pad(value.type_name())),
        (Value::Array(items), _) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                *out += if index == 0 { "" } else { " " };
                write(out, item, if item.is_nil() { 'v' } else { verb }, spec);
            }
            Some("]".to_owned())
        }
        (Value::Map(entries), _) => {
            *out += "map[";
            for (index, (key, item)) in entries.iter().enumerate() {
                *out += if index == 0 { "" } else { " " };
                write(out, &Value::String(key.clone()), verb, spec);
                out.push(':');
                write(out, item, if item.is_nil() { 'v' } else { verb }, spec);
            }
            Some("]".to_owned())
        }
        (Value::Nil | Value::Bytes(_), 'v') | (Value::Bool(_), 'v' | 't') => Some(spec.pad(&value.to_string())),
        (Value::Nil | Value::Bool(_), _) => None,
        (Value::Int(number), _) => spec.integer(*number, verb),
        (Value::Float(number), _) => spec.float(*number, verb),
        (Value::Bytes(bytes), 'x' | 'X') => Some(spec.hex(bytes, verb)),
        (Value::Bytes(bytes), _) => spec.string(&String::from_utf8_lossy(bytes), verb),
        (Value::Duration(number), 'd') => spec.integer(*number, verb),
        (Value::Month(number) | Value::Weekday(number), 'd') => spec.integer(i64::from(*number), verb),
        _ => spec.string(&value.to_key(), verb),
    };
    match text {
        Some(text) => *out += &text,
        None if value.is_nil() => *out += &format!("%!{verb}({value})"),
        None => {
            *out += &format!("%!{verb}({}=", value.type_name());
            write(out, value, 'v', spec);
            out.push(')');
        }
    }
}

impl Spec {
    fn pad(self, text: &str) -> String {
        let missing = self.width.saturating_sub(text.chars().count());
        match (self.left, self.zero) {
            (true, _) => format!("{text}{}", " ".repeat(missing)),
            (_, true) => "0".repeat(missing) + text,
            _ => " ".repeat(missing) + text,
        }
    }

    /// Zeros go between the sign and the digits.
    fn signed(self, negative: bool, digits: &str) -> String {
        let sign = match (negative, self.plus, self.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        };
        if self.zero && !self.left {
            return format!("{sign}{}", Self { width: self.width.saturating_sub(sign.len()), ..self }.pad(digits));
        }
        self.pad(&format!("{sign}{digits}"))
    }

    fn integer(self, number: i64, verb: char) -> Option<String> {
        let magnitude = number.unsigned_abs();
        let character = u32::try_from(number).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        let (prefix, digits) = match verb {
            'd' | 'v' => ("", magnitude.to_string()),
            'b' => ("0b", format!("{magnitude:b}")),
            'o' => ("0", format!("{magnitude:o}")),
            'O' => ("0o", format!("{magnitude:o}")),
            'x' => ("0x", format!("{magnitude:x}")),
            'X' => ("0X", format!("{magnitude:X}")),
            'c' => return Some(self.pad(&character.to_string())),
            'q' => return Some(self.pad(&quote_with(&character.to_string(), '\'', self.plus))),
            'U' => return Some(self.pad(&format!("U+{number:04X}"))),
            _ => return None,
        };
        let prefix = if self.sharp || verb == 'O' { prefix } else { "" };
        let has_sign = number < 0 || (self.plus && verb != 'v') || self.space;
        let filled = if self.zero && !self.left { self.width.saturating_sub(usize::from(has_sign)) } else { 0 };
        let least = self.precision.unwrap_or(filled);
        let spec = Self { zero: false, plus: self.plus && verb != 'v', ..self };
        Some(spec.signed(number < 0, &format!("{prefix}{digits:0>least$}")))
    }

    fn float(self, float: f64, verb: char) -> Option<String> {
        let text = match verb {
            'f' | 'F' => number::fixed(float, self.precision.unwrap_or(6)),
            'e' | 'E' => number::scientific(float, self.precision.unwrap_or(6)),
            'g' | 'G' | 'v' => number::general(float, self.precision),
            _ => return None,
        };
        if !float.is_finite() {
            return Some(Self { zero: false, ..self }.pad(&text));
        }
        let text = if verb.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text };
        let spec = Self { plus: self.plus && verb != 'v', ..self };
        Some(spec.signed(float.is_sign_negative(), text.trim_start_matches('-')))
    }

    fn string(self, whole: &str, verb: char) -> Option<String> {
        let end = self.precision.and_then(|count| whole.char_indices().nth(count));
        let text = end.map_or(whole, |(end, _)| &whole[..end]);
        match verb {
            'v' if self.sharp => Some(self.pad(&quote_with(text, '"', false))),
            's' | 'v' => Some(self.pad(text)),
            'q' => Some(self.pad(&quote_with(text, '"', self.plus))),
            'x' | 'X' => Some(self.hex(whole.as_bytes(), verb)),
            _ => None,
        }
    }

    fn hex(self, bytes: &[u8], verb: char) -> String {
        let mut text = String::new();
        for (index, byte) in bytes.iter().take(self.precision.unwrap_or(usize::MAX)).enumerate() {
            text += if self.space && index > 0 { " " } else { "" };
            text += if self.sharp && (self.space || index == 0) { "0x" } else { "" };
            text += &format!("{byte:02x}");
        }
        self.pad(&if verb == 'X' { text.to_ascii_uppercase() } else { text })
    }
}
