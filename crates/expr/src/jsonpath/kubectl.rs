//! kubectl's `-o jsonpath=` templates, which a resource template's outputs use.

use super::{children, descendants, unless_escaped};
use crate::error::{Error, Result, bail};
use crate::go::json::{self, Style};
use crate::go::quote;
use crate::lang::operators::satisfies;
use crate::limits::{self, Budget};
use crate::value::Value;

/// What `kubectl get -o jsonpath=TEMPLATE` prints for `object`. A missing key prints nothing.
pub fn kubectl_jsonpath(template: &str, object: &serde_json::Value) -> Result<String> {
    limits::check_source(template.len())?;
    let parsed = Parser { rest: template }.template(0);
    let pieces = parsed.map_err(|error| error.prefixed(format_args!("error parsing jsonpath {template}")))?;
    let mut out = String::new();
    print(&pieces, &object.into(), &mut out, &mut Budget::within(usize::MAX))
        .map_err(|error| error.prefixed(format_args!("error executing jsonpath {}", quote::quote(template))))?;
    Ok(out)
}

enum Piece {
    Text(String),
    Print(Vec<Step>),
    Range(Vec<Step>, Vec<Piece>),
}

enum Step {
    Field(String),
    Wildcard,
    Descend,
    Index(i64),
    Slice([Option<i64>; 3]),
    Union(Vec<Vec<Step>>),
    Filter(Vec<Step>, Option<(String, Vec<Step>)>),
    Literal(Value),
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// The pieces up to the `{end}` of the enclosing range, or to the end of the text.
    fn template(&mut self, depth: usize) -> Result<Vec<Piece>> {
        limits::check_nesting(depth)?;
        let mut pieces = Vec::new();
        loop {
            pieces.push(Piece::Text(self.take(|next| next != '{').to_owned()));
            if !self.eat("{") {
                return Ok(pieces);
            }
            let (is_range, is_end) = (self.eat("range"), self.eat("end"));
            let steps = self.steps(depth)?;
            if !self.eat("}") {
                match self.rest.chars().next() {
                    None | Some('\n') => bail!("unclosed action"),
                    Some(other) => bail!("unrecognized character in action: U+{:04X} '{other}'", u32::from(other)),
                }
            }
            match (is_range, is_end) {
                (_, true) if depth == 0 => bail!("not in range, nothing to end"),
                (_, true) => return Ok(pieces),
                (true, _) => pieces.push(Piece::Range(steps, self.template(depth + 1)?)),
                _ => pieces.push(Piece::Print(steps)),
            }
        }
    }

    fn steps(&mut self, depth: usize) -> Result<Vec<Step>> {
        limits::check_nesting(depth)?;
        let mut steps = Vec::new();
        loop {
            self.take(|next| matches!(next, ' ' | '@' | '$'));
            if self.eat("[?(") {
                steps.push(self.filter(depth)?);
            } else if self.eat("[") {
                steps.push(self.subscript()?);
            } else if self.eat("..") {
                steps.push(Step::Descend);
                if self.rest.starts_with(|next: char| next.is_alphanumeric() || next == '_') {
                    steps.push(self.field());
                }
            } else if self.eat(".") {
                steps.push(self.field());
            } else if let Some(literal) = self.literal()? {
                steps.push(Step::Literal(literal));
            } else {
                return Ok(steps);
            }
        }
    }

    /// A name, in which a backslash makes the next character plain.
    fn field(&mut self) -> Step {
        let name = self.take(unless_escaped(|next| next.is_whitespace() || ".,[]$@{}!<>=)".contains(next)));
        if name == "*" { Step::Wildcard } else { Step::Field(name.replace('\\', "")) }
    }

    fn fields(&mut self) -> Vec<Step> {
        std::iter::from_fn(|| self.eat(".").then(|| self.field())).collect()
    }

    fn literal(&mut self) -> Result<Option<Value>> {
        if let Some(text) = self.quoted()? {
            let text = quote::unescape(text).ok_or_else(|| Error::new(format!("unquote string {text} error")))?;
            return Ok(Some(text.into()));
        }
        Ok(Some(match self.take(|next| next.is_alphanumeric() || "_+-.".contains(next)) {
            "" => return Ok(None),
            "true" => true.into(),
            "false" => false.into(),
            word => match (word.parse::<i64>(), word.parse::<f64>()) {
                (Ok(whole), _) => whole.into(),
                (_, Ok(float)) => float.into(),
                _ => bail!("unrecognized identifier {word}"),
            },
        }))
    }

    fn quoted(&mut self) -> Result<Option<&'a str>> {
        let Some(delimiter) = self.rest.chars().next().filter(|next| matches!(next, '"' | '\'')) else {
            return Ok(None);
        };
        self.rest = &self.rest[1..];
        let text = self.take(unless_escaped(|next| next == delimiter));
        self.rest = self.rest.get(1..).ok_or_else(|| Error::new("unterminated quoted string"))?;
        Ok(Some(text))
    }

    fn subscript(&mut self) -> Result<Step> {
        let mut members = Vec::new();
        while members.is_empty() || self.eat(",") {
            self.take(|next| next == ' ');
            members.push(match self.quoted()? {
                // Even in quotes, a dot separates names unless it is escaped.
                Some(names) => Parser { rest: &format!(".{names}") }.fields(),
                None => vec![index(self.take(|next| !matches!(next, ',' | ']')).trim())?],
            });
        }
        if !self.eat("]") {
            bail!("unterminated array");
        }
        Ok(Step::Union(members))
    }

    fn filter(&mut self, depth: usize) -> Result<Step> {
        let left = self.steps(depth + 1)?;
        let comparison = match self.take(|next| "!<>=".contains(next)) {
            "" => None,
            operator @ ("==" | "!=" | "<" | "<=" | ">" | ">=") => Some((operator.to_owned(), self.steps(depth + 1)?)),
            operator => bail!("unrecognized filter operator {operator}"),
        };
        if !self.eat(")]") {
            bail!("unterminated filter");
        }
        Ok(Step::Filter(left, comparison))
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest.trim_start_matches(' ').strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|next| !wanted(next)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

fn index(text: &str) -> Result<Step> {
    let invalid = || Error::new(format!("invalid array index {text}"));
    let mut bounds = [None; 3];
    if text != "*" {
        for (position, part) in text.split(':').enumerate() {
            let bound = bounds.get_mut(position).ok_or_else(invalid)?;
            *bound = if part.is_empty() { None } else { Some(part.parse().map_err(|_| invalid())?) };
        }
    }
    Ok(if text == "*" || text.contains(':') { Step::Slice(bounds) } else { Step::Index(bounds[0].unwrap_or(0)) })
}

fn print(pieces: &[Piece], current: &Value, out: &mut String, budget: &mut Budget) -> Result<()> {
    for piece in pieces {
        budget.spend(1)?;
        match piece {
            Piece::Text(text) => *out += text,
            Piece::Print(steps) => {
                for (index, value) in select(steps, current, budget)?.iter().enumerate() {
                    *out += if index == 0 { "" } else { " " };
                    match value {
                        Value::Nil | Value::Array(_) | Value::Map(_) => *out += &json::marshal(value, Style::COMPACT)?,
                        scalar => *out += &scalar.to_key(),
                    }
                    limits::check_size(out.len())?;
                }
            }
            Piece::Range(steps, body) => {
                for value in select(steps, current, budget)? {
                    print(body, &value, out, budget)?;
                }
            }
        }
        limits::check_size(out.len())?;
    }
    Ok(())
}

fn select(steps: &[Step], start: &Value, budget: &mut Budget) -> Result<Vec<Value>> {
    follow(steps, vec![start.clone()], budget)
}

fn follow(steps: &[Step], mut selected: Vec<Value>, budget: &mut Budget) -> Result<Vec<Value>> {
    for step in steps {
        budget.spend(1)?;
        let mut next = Vec::new();
        if let Step::Union(members) = step {
            for member in members {
                next.extend(follow(member, selected.clone(), budget)?);
                limits::check_items(next.len())?;
            }
        } else {
            for value in &selected {
                let before = next.len();
                apply(step, value, &mut next, budget)?;
                budget.spend(1 + next.len() - before)?;
                limits::check_items(next.len())?;
            }
        }
        selected = next;
    }
    Ok(selected)
}

fn apply(step: &Step, value: &Value, out: &mut Vec<Value>, budget: &mut Budget) -> Result<()> {
    match (step, value) {
        (Step::Literal(literal), _) => out.push(literal.clone()),
        (Step::Field(name), Value::Map(entries)) => out.extend(entries.get(name.as_str()).cloned()),
        (Step::Wildcard, _) => out.extend(children(value).cloned()),
        (Step::Descend, _) => out.extend(descendants(value).filter(|inner| children(inner).next().is_some()).cloned()),
        (Step::Field(_) | Step::Union(_), _) | (Step::Index(_) | Step::Slice(_), Value::Nil) => {}
        (Step::Index(index), Value::Array(items)) => {
            let end = Some(index.saturating_add(1)).filter(|end| *end != 0);
            slice(items, [Some(*index), end, None], out)?;
        }
        (Step::Slice(bounds), Value::Array(items)) => slice(items, *bounds, out)?,
        (Step::Filter(left, comparison), Value::Array(items)) => {
            for item in items.iter() {
                budget.spend(1)?;
                if passes(item, left, comparison.as_ref(), budget)? {
                    out.push(item.clone());
                }
            }
        }
        (Step::Filter(..), other) => bail!("{other} is not array or slice and cannot be filtered"),
        (_, other) => bail!("{} is not array or slice", other.type_name()),
    }
    Ok(())
}

fn slice(items: &[Value], [start, end, stride]: [Option<i64>; 3], out: &mut Vec<Value>) -> Result<()> {
    let length = items.len() as i64;
    let from_end = |index: i64| if index < 0 { index + length } else { index };
    let (start, end) = (from_end(start.unwrap_or(0)), from_end(end.unwrap_or(length)));
    if start == end {
        return Ok(());
    }
    if !(0..length).contains(&start) {
        bail!("array index out of bounds: index {start}, length {length}");
    }
    if !(0..=length).contains(&end) {
        bail!("array index out of bounds: index {}, length {length}", end - 1);
    }
    if start > end {
        bail!("starting index {start} is greater than ending index {end}");
    }
    let Ok(stride @ 1..) = usize::try_from(stride.unwrap_or(1)) else { bail!("step must be > 0") };
    out.extend(items[start as usize..end as usize].iter().step_by(stride).cloned());
    Ok(())
}

fn passes(item: &Value, left: &[Step], comparison: Option<&(String, Vec<Step>)>, budget: &mut Budget) -> Result<bool> {
    let left = select(left, item, budget);
    let Some((operator, right)) = comparison else { return Ok(left.is_ok_and(|found| !found.is_empty())) };
    let ordering = match (&left?[..], &select(right, item, budget)?[..]) {
        ([], _) | (_, []) => return Ok(false),
        ([Value::Int(left)], [Value::Int(right)]) => left.cmp(right),
        ([Value::Float(left)], [Value::Float(right)]) => left.total_cmp(right),
        ([Value::String(left)], [Value::String(right)]) => left.cmp(right),
        ([Value::Bool(left)], [Value::Bool(right)]) if matches!(&**operator, "==" | "!=") => left.cmp(right),
        ([_], [_]) => bail!("incompatible types for comparison"),
        _ => bail!("can only compare one element at a time"),
    };
    Ok(satisfies(operator, Some(ordering)))
}
