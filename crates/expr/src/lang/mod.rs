//! The expr-lang language, version 1.17.

mod ast;
mod evaluator;
mod lexer;
pub(crate) mod operators;
mod parser;
mod predicates;
mod variables;

use std::collections::HashSet;
use std::sync::Arc;

use self::ast::{Reference, Tree};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::limits::Budget;
use crate::scope::Scope;
use crate::value::Value;

/// A parsed expression, cheap to clone.
#[derive(Clone, Debug)]
pub struct Expression(Arc<Tree>);

/// What an evaluation gave, and what it missed.
pub(crate) struct Outcome {
    pub(crate) value: Result<Value>,
    /// The keys that it read although the scope lacks them, and that nothing guards.
    pub(crate) absent: Vec<String>,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self> {
        parser::parse(source).map(|tree| Self(Arc::new(tree))).map_err(|error| error.quoting(source))
    }

    /// The text that was parsed.
    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    /// A missing member of a map that exists is nil, as in Argo. Any other missing variable is an error.
    pub fn evaluate(&self, scope: &dyn Scope, context: &mut Context) -> Result<Value> {
        context.metered(|context, budget| self.evaluate_within(scope, context, budget).value)
    }

    pub fn evaluate_bool(&self, scope: &dyn Scope, context: &mut Context) -> Result<bool> {
        match self.evaluate(scope, context) {
            Ok(Value::Bool(result)) => Ok(result),
            Ok(other) => bail!("unable to cast expression result '{other}' to bool"),
            Err(error) => Err(error.prefixed(format_args!("unable to evaluate expression '{}'", self.as_str()))),
        }
    }

    /// The distinct dotted names that the expression reads, each as far as it is constant.
    pub fn variables(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let names = self.0.references.iter().map(|reference| reference.path.join("."));
        names.filter(|name| seen.insert(name.clone())).collect()
    }

    /// Those of the [`Self::variables`] that have to exist: the expression neither guards them, nor looks at their map
    /// as a whole, as it does in `'a' in item`.
    pub fn needed_variables(&self) -> Vec<String> {
        let is_guarded = |reference: &&Reference| reference.required < reference.path.len();
        let guarded: HashSet<_> = self.0.references.iter().filter(is_guarded).map(|it| it.path.join(".")).collect();
        let mut names = self.variables();
        let all: HashSet<_> = names.iter().cloned().collect();
        names.retain(|name| !guarded.contains(name) && name.rsplit_once('.').is_none_or(|(map, _)| !all.contains(map)));
        names
    }

    pub(crate) fn evaluate_within(&self, scope: &dyn Scope, context: &mut Context, budget: &mut Budget) -> Outcome {
        let (value, mut absences) = evaluator::evaluate(&self.0.root, scope, context, budget);
        let unguarded = self.0.references.iter().filter(|reference| reference.required == reference.path.len());
        let absent = unguarded.filter_map(|reference| absences.remove(&reference.offset)).collect();
        Outcome { value: value.map_err(|error| error.quoting(self.as_str())), absent }
    }

    /// Whether the scope has the first word of any name in it.
    pub(crate) fn reads_from(&self, scope: &dyn Scope, budget: &mut Budget) -> Result<bool> {
        for reference in &self.0.references {
            if variables::present_length(scope, &reference.path, budget)? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The names, and the prefixes of names, that the scope lacks and that nothing guards: `??`, `?.` or `== nil`.
    pub(crate) fn missing(&self, scope: &dyn Scope, budget: &mut Budget) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for reference in &self.0.references {
            let present = variables::present_length(scope, &reference.path, budget)?;
            missing.extend((present + 1..=reference.required).map(|length| reference.path[..length].join(".")));
        }
        Ok(missing)
    }
}
