//! Builds the syntax tree by precedence climbing, and resolves functions and `let` variables on the way.

use std::sync::Arc;

use super::ast::{CallExpression, Callee, Kind, Link, Node, Placed, Pointer, Reference, Statement, Step, Tree};
use super::lexer::{self, Class, Token};
use super::operators::Operator;
use crate::builtins;
use crate::error::{Error, Result};
use crate::limits;
use crate::sprig;
use crate::value::Value;

const MAX_LOCALS: usize = 1000;
const COMPARISON: u16 = 20;

pub(super) fn parse(source: &str) -> Result<Tree> {
    limits::check_source(source.len())?;
    let tokens = lexer::tokenize(source)?;
    let mut parser = Parser { tokens: &tokens, depth: 0, predicates: 0, locals: Vec::new(), references: Vec::new() };
    let root = parser.block(true)?;
    if parser.peek().class != Class::End {
        return Err(parser.unexpected());
    }
    Ok(Tree { source: source.to_owned(), root, references: parser.references })
}

struct Parser<'a> {
    /// Never empty: the end is not consumed.
    tokens: &'a [Token<'a>],
    depth: usize,
    /// How many predicates enclose this place.
    predicates: usize,
    locals: Vec<&'a str>,
    references: Vec<Reference>,
}

fn node(offset: usize, kind: Kind) -> Node {
    Placed { offset, item: Box::new(kind) }
}

fn precedence(token: &Token<'_>) -> Option<u16> {
    if token.class != Class::Symbol {
        return None;
    }
    Some(match token.text {
        "|" => 0,
        "or" | "||" => 10,
        "and" | "&&" => 15,
        "==" | "!=" | "<" | ">" | "<=" | ">=" => COMPARISON,
        "not" | "in" | "matches" | "contains" | "startsWith" | "endsWith" => COMPARISON,
        ".." => 25,
        "+" | "-" => 30,
        "*" | "/" | "%" => 60,
        "**" | "^" => 100,
        "??" => 500,
        _ => return None,
    })
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a Token<'a> {
        &self.tokens[0]
    }

    fn advance(&mut self) -> &'a Token<'a> {
        let token = self.peek();
        if token.class != Class::End {
            self.tokens = &self.tokens[1..];
        }
        token
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek().is(symbol);
        if found {
            self.advance();
        }
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn identifier(&mut self) -> Result<&'a Token<'a>> {
        if self.peek().class == Class::Identifier { Ok(self.advance()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        Error::new(format!("unexpected token {}", self.peek())).at(self.peek().offset)
    }

    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        limits::check_nesting(self.depth)
    }

    /// Statements separated by `;`. Only the outermost block may end with one.
    fn block(&mut self, outermost: bool) -> Result<Node> {
        let (offset, locals) = (self.peek().offset, self.locals.len());
        let mut statements = Vec::new();
        loop {
            if self.eat("let") {
                statements.push(self.declaration()?);
                continue;
            }
            let expression = self.expression()?;
            let last = !self.eat(";") || (outermost && self.peek().class == Class::End);
            if last && statements.is_empty() {
                return Ok(expression);
            }
            statements.push(Statement::Evaluate(expression));
            if last {
                self.locals.truncate(locals);
                return Ok(node(offset, Kind::Block(statements)));
            }
        }
    }

    fn declaration(&mut self) -> Result<Statement> {
        let name = self.identifier()?;
        self.expect("=")?;
        let value = self.expression()?;
        self.expect(";")?;
        if self.locals.len() == MAX_LOCALS {
            return Err(Error::limit(format!("expression declares more than the limit of {MAX_LOCALS} variables")));
        }
        self.locals.push(name.text);
        Ok(Statement::Let(value))
    }

    fn expression(&mut self) -> Result<Node> {
        self.descend()?;
        let expression = match self.peek() {
            token if token.is("let") => self.block(false),
            token if token.is("if") => self.if_else(),
            _ => self.ternary(),
        };
        self.depth -= 1;
        expression
    }

    fn if_else(&mut self) -> Result<Node> {
        let offset = self.peek().offset;
        let mut branches = Vec::new();
        while self.eat("if") {
            branches.push((self.expression()?, Some(self.braced()?)));
            self.expect("else")?;
        }
        Ok(node(offset, Kind::Conditional(branches, self.braced()?)))
    }

    fn braced(&mut self) -> Result<Node> {
        self.expect("{")?;
        let block = self.block(false)?;
        self.expect("}")?;
        Ok(block)
    }

    fn ternary(&mut self) -> Result<Node> {
        let mut last = self.binary(0)?;
        let mut branches = Vec::new();
        while self.eat("?") {
            let result = if self.peek().is(":") { None } else { Some(self.expression()?) };
            self.expect(":")?;
            branches.push((last, result));
            last = if self.peek().is("let") || self.peek().is("if") { self.expression()? } else { self.binary(0)? };
        }
        Ok(if branches.is_empty() { last } else { node(last.offset, Kind::Conditional(branches, last)) })
    }

    fn binary(&mut self, least: u16) -> Result<Node> {
        let first_reference = self.references.len();
        let first = self.unary()?;
        let mut links: Vec<Placed<Link>> = Vec::new();
        let mut unguarded = first_reference;
        while let Some(precedence) = precedence(self.peek()).filter(|found| *found >= least) {
            let token = self.advance();
            if token.is("??") {
                for reference in &mut self.references[unguarded..] {
                    reference.required = 1;
                }
                unguarded = self.references.len();
            } else if !token.is("|") && matches!(links.last(), Some(Placed { item: Link::Coalesce(_), .. })) {
                return Err(mixed_with_coalesce(token));
            }
            let link = self.link(token, precedence)?;
            if let (Link::Binary { right, .. }, true) = (&link, links.is_empty() && (token.is("==") || token.is("!=")))
            {
                self.guard_if_compared_with_nil(first_reference, &first, right);
            }
            links.push(Placed { offset: token.offset, item: link });
        }
        Ok(if links.is_empty() { first } else { node(first.offset, Kind::Chain(first, links)) })
    }

    /// `a.b == nil` asks whether `a.b` is there.
    fn guard_if_compared_with_nil(&mut self, first_reference: usize, left: &Node, right: &Node) {
        let is_nil = |side: &Node| matches!(*side.item, Kind::Literal(Value::Nil));
        let is_variable = |side: &Node| matches!(*side.item, Kind::Variable(..));
        if ((is_nil(left) && is_variable(right)) || (is_nil(right) && is_variable(left)))
            && let Some(reference) = self.references.get_mut(first_reference)
        {
            reference.required = reference.required.min(reference.path.len() - 1).max(1);
        }
    }

    fn operand(&mut self, least: u16) -> Result<Node> {
        self.descend()?;
        let operand = self.binary(least);
        self.depth -= 1;
        operand
    }

    fn link(&mut self, token: &Token<'_>, precedence: u16) -> Result<Link> {
        if token.is("|") {
            let name = self.identifier()?;
            return self.call(name, true).map(Link::Pipe);
        }
        let negated = token.is("not");
        if negated && !["in", "matches", "contains", "startsWith", "endsWith"].iter().any(|word| self.peek().is(word)) {
            return Err(self.unexpected());
        }
        let symbol = if negated { self.advance().text } else { token.text };
        let right = self.operand(if matches!(symbol, "**" | "^") { precedence } else { precedence + 1 })?;
        Ok(match symbol.parse::<Operator>().ok() {
            Some(operator) if operator.is_ordering() => self.comparisons(operator, right)?,
            Some(operator) => Link::Binary { operator, negated, right },
            None if symbol == "??" => Link::Coalesce(right),
            None if matches!(symbol, "and" | "&&") => Link::And(right),
            None => Link::Or(right),
        })
    }

    fn comparisons(&mut self, operator: Operator, right: Node) -> Result<Link> {
        let mut comparisons = vec![(operator, right)];
        while let Some(operator) = self.peek().text.parse::<Operator>().ok().filter(|next| next.is_ordering()) {
            self.advance();
            comparisons.push((operator, self.operand(COMPARISON + 1)?));
        }
        Ok(Link::Comparisons(comparisons))
    }

    fn unary(&mut self) -> Result<Node> {
        let offset = self.peek().offset;
        if self.eat("not") || self.eat("!") {
            return Ok(node(offset, Kind::Not(self.operand(50)?)));
        }
        if self.eat("-") {
            return Ok(node(offset, Kind::Negate(self.operand(90)?)));
        }
        if self.eat("+") {
            return self.operand(90);
        }
        let base = self.primary()?;
        self.postfix(base)
    }

    fn primary(&mut self) -> Result<Node> {
        let token = self.peek();
        let kind = match token.class {
            Class::Identifier => self.named(),
            Class::Number | Class::String => self.advance().literal().map(Kind::Literal),
            Class::Pointer if self.predicates > 0 => self.pointer(),
            // In a predicate, `.name` is short for `#.name`.
            Class::Symbol if self.predicates > 0 && token.is(".") => Ok(Kind::Pointer(Pointer::Item)),
            Class::Symbol if self.eat("(") => {
                let inner = self.block(false)?;
                return self.expect(")").map(|()| inner);
            }
            Class::Symbol if self.eat("[") => self.list("]").map(Kind::Array),
            Class::Symbol if self.eat("{") => self.map(),
            Class::Symbol if self.eat("::") => {
                self.identifier().and_then(|name| self.call(name, false)).map(Kind::Call)
            }
            _ => Err(self.unexpected()),
        };
        Ok(node(token.offset, kind?))
    }

    fn pointer(&mut self) -> Result<Kind> {
        let token = self.advance();
        match token.text {
            "#" => Ok(Kind::Pointer(Pointer::Item)),
            "#index" => Ok(Kind::Pointer(Pointer::Index)),
            "#acc" => Ok(Kind::Pointer(Pointer::Accumulator)),
            other => Err(Error::new(format!("unknown pointer {other}")).at(token.offset)),
        }
    }

    fn named(&mut self) -> Result<Kind> {
        let token = self.advance();
        if self.peek().is("(") {
            return self.call(token, false).map(Kind::Call);
        }
        if let Some(position) = self.locals.iter().rposition(|local| *local == token.text) {
            return Ok(Kind::Local(position));
        }
        match token.text {
            "nil" => Ok(Kind::Literal(Value::Nil)),
            "true" | "false" => Ok(Kind::Literal(Value::Bool(token.text == "true"))),
            "sprig" => self.call(token, false).map(Kind::Call),
            name => self.variable(if name == "$env" { "" } else { name }, token.offset),
        }
    }

    fn variable(&mut self, name: &str, offset: usize) -> Result<Kind> {
        let position = self.references.len();
        let steps = self.steps()?;
        let mut path: Vec<Arc<str>> = vec![name.into()];
        let mut required = None;
        for step in &steps {
            if let Step::Member { optional: true, .. } | Step::Method { optional: true, .. } = step.item {
                required.get_or_insert((path.len() - 1).max(1));
            }
            match &step.item {
                Step::Member { key, .. } if path.len() < limits::MAX_NESTING => match &*key.item {
                    Kind::Literal(Value::String(segment)) => path.push(segment.clone()),
                    _ => break,
                },
                _ => break,
            }
        }
        if !name.is_empty() {
            self.references.insert(position, Reference { offset, required: required.unwrap_or(path.len()), path });
        }
        Ok(Kind::Variable(name.into(), steps))
    }

    fn postfix(&mut self, base: Node) -> Result<Node> {
        let steps = self.steps()?;
        Ok(if steps.is_empty() { base } else { node(base.offset, Kind::Access(base, steps)) })
    }

    fn steps(&mut self) -> Result<Vec<Placed<Step>>> {
        let mut steps = Vec::new();
        loop {
            let optional = self.eat("?.");
            let dotted = optional || self.eat(".");
            let offset = self.peek().offset;
            let item = if (optional || !dotted) && self.eat("[") {
                self.subscript(optional)?
            } else if dotted {
                self.member(optional)?
            } else {
                return Ok(steps);
            };
            steps.push(Placed { offset, item });
        }
    }

    fn member(&mut self, optional: bool) -> Result<Step> {
        let token = self.advance();
        if !matches!(token.class, Class::Identifier | Class::Symbol) || !token.text.starts_with(lexer::is_word) {
            return Err(Error::new("expected name").at(token.offset));
        }
        if self.eat("(") {
            return Ok(Step::Method { name: token.text.into(), arguments: self.list(")")?, optional });
        }
        Ok(Step::Member { key: node(token.offset, Kind::Literal(token.text.into())), optional })
    }

    fn subscript(&mut self, optional: bool) -> Result<Step> {
        let from = if self.peek().is(":") { None } else { Some(self.expression()?) };
        let step = match (from, self.eat(":")) {
            (Some(key), false) => Step::Member { key, optional },
            (from, _) => Step::Slice(from, if self.peek().is("]") { None } else { Some(self.expression()?) }),
        };
        self.expect("]").map(|()| step)
    }

    /// Consumes the comma before the next element, or the closing bracket. A comma may trail.
    fn has_more(&mut self, is_first: bool, closing: &str) -> Result<bool> {
        if !is_first && !self.peek().is(closing) {
            self.expect(",")?;
        }
        Ok(!self.eat(closing))
    }

    fn list(&mut self, closing: &str) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        while self.has_more(items.is_empty(), closing)? {
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn map(&mut self) -> Result<Kind> {
        let mut pairs = Vec::new();
        while self.has_more(pairs.is_empty(), "}")? {
            let key = if self.peek().is("(") { self.expression()? } else { self.constant_key()? };
            self.expect(":")?;
            pairs.push((key, self.expression()?));
        }
        Ok(Kind::Map(pairs))
    }

    fn constant_key(&mut self) -> Result<Node> {
        let token = self.advance();
        match token.class {
            Class::String => Ok(node(token.offset, Kind::Literal(token.literal()?))),
            Class::Number | Class::Identifier => Ok(node(token.offset, Kind::Literal(token.text.into()))),
            _ => {
                let allowed = "a quoted string, a number, a identifier, or an expression enclosed in parentheses";
                Err(Error::new(format!("a map key must be {allowed} (unexpected token {token})")).at(token.offset))
            }
        }
    }

    /// The call of the function `name`. In a pipe, the first argument is not written.
    fn call(&mut self, name: &Token<'_>, piped: bool) -> Result<CallExpression> {
        let callee = self.callee(name)?;
        self.expect("(")?;
        let Callee::Iteration(iteration) = callee else {
            return Ok(CallExpression { callee, arguments: self.list(")")? });
        };
        let mut arguments = Vec::new();
        while self.has_more(arguments.is_empty(), ")")? {
            let is_predicate = arguments.len() + usize::from(piped) == 1;
            self.predicates += usize::from(is_predicate);
            arguments.push(if is_predicate && self.peek().is("{") { self.braced()? } else { self.expression()? });
            self.predicates -= usize::from(is_predicate);
        }
        let count = arguments.len() + usize::from(piped);
        iteration.check_arity(name.text, count).map_err(|error| error.at(name.offset))?;
        Ok(CallExpression { callee, arguments })
    }

    fn callee(&mut self, name: &Token<'_>) -> Result<Callee> {
        let found = if name.text == "sprig" {
            self.expect(".")?;
            sprig::find(self.advance().text).map(Callee::Function)
        } else if let Ok(iteration) = name.text.parse() {
            Ok(Callee::Iteration(iteration))
        } else {
            builtins::find(name.text).map(Callee::Function)
        };
        found.map_err(|error| error.at(name.offset))
    }
}

fn mixed_with_coalesce(token: &Token<'_>) -> Error {
    let advice = "and coalesce expressions (??) cannot be mixed. Wrap either by parentheses.";
    Error::new(format!("Operator ({}) {advice}", token.text)).at(token.offset)
}
