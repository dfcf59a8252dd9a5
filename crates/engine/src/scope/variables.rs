//! The variables that tags and expressions see. They are looked up on demand, so a scope costs nothing to set up.

use std::collections::BTreeMap;
use std::sync::Arc;

use argosy_core::{Inputs, Outputs, Parameter, Phase};
use argosy_expr::{Scope, Value};

use super::{Compiled, Fixed, Item, Siblings, artifacts};
use crate::json::to_json;

pub(crate) type Table = BTreeMap<String, Value>;

/// The `workflow.*` variables. A clone is a cheap snapshot.
#[derive(Clone, Debug, Default)]
pub(crate) struct Globals {
    pub fixed: Fixed,
    pub outputs: Arc<Outputs>,
    pub status: Phase,
    pub failures: Option<Value>,
    pub duration: f64,
}

/// The variables of one call of a template.
#[derive(Clone, Debug)]
pub(crate) struct Locals {
    pub compiled: Arc<Compiled>,
    pub node_name: String,
    /// `steps.name` or `tasks.name`, and where in the node's name its value begins.
    pub caller: (&'static str, usize),
    /// The length of the node's name without an attempt's number.
    pub call_name_length: usize,
    pub pod_name: Option<String>,
    /// `retries` and `lastRetry.*`.
    pub retry: Option<Arc<Table>>,
    pub inputs: Option<Arc<Inputs>>,
}

/// Every layer of variables at one place in a workflow.
#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    pub globals: &'a Globals,
    pub locals: Option<&'a Locals>,
    pub siblings: Option<Siblings<'a>>,
    pub item: Option<&'a Item>,
    /// Goes before all the others.
    pub extra: Option<&'a Table>,
    /// Whether artifacts are values, as they are in `from` and `fromExpression` alone.
    pub with_artifacts: bool,
}

impl<'a> Variables<'a> {
    pub(crate) fn new(globals: &'a Globals, locals: Option<&'a Locals>) -> Self {
        Self { globals, locals, siblings: None, item: None, extra: None, with_artifacts: false }
    }
}

impl Scope for Variables<'_> {
    fn get(&self, name: &str) -> Option<Value> {
        if let Some(value) = self.extra.and_then(|extra| extra.get(name)) {
            return Some(value.clone());
        }
        let (root, rest) = name.split_once('.').unwrap_or((name, ""));
        match root {
            "workflow" => self.globals.get(rest, self.with_artifacts),
            "item" => self.item?.get(name),
            "steps" | "tasks" if rest != "name" => self.siblings?.get(root, rest, self.with_artifacts),
            _ => self.locals?.get(name, self.with_artifacts),
        }
    }

    fn has_names_under(&self, prefix: &str) -> bool {
        // With no global output yet, `workflow.outputs.parameters.x ?? y` should still fall back.
        if matches!(prefix, "workflow.outputs" | "workflow.outputs.parameters") {
            return true;
        }
        // Listing every step would cost in proportion to the finished work.
        self.siblings.is_some_and(|siblings| prefix == siblings.compiled.sibling_root())
            || !self.names_under(prefix).is_empty()
    }

    fn names_under(&self, prefix: &str) -> Vec<String> {
        let mut names: Vec<String> = self.extra.into_iter().flat_map(BTreeMap::keys).cloned().collect();
        let (root, rest) = prefix.split_once('.').unwrap_or((prefix, ""));
        match root {
            "workflow" => self.globals.list(&mut names),
            "item" => names.extend(self.item.into_iter().flat_map(Item::names)),
            _ => {
                if let Some(locals) = self.locals {
                    locals.list(&mut names);
                }
            }
        }
        if let Some(siblings) = self.siblings {
            siblings.list(root, rest, &mut names);
        }
        names.retain(|name| {
            name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.')) && self.get(name).is_some()
        });
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl Globals {
    fn get(&self, field: &str, with_artifacts: bool) -> Option<Value> {
        match field {
            "status" => (self.status != Phase::Unset).then(|| self.status.as_str().into()),
            "duration" => (self.status != Phase::Unset).then(|| format!("{:.6}", self.duration).into()),
            "failures" => self.failures.clone(),
            _ => match field.strip_prefix("outputs.") {
                Some(output) => output_variable(&self.outputs, output, with_artifacts),
                None => self.fixed.get(field),
            },
        }
    }

    fn list(&self, names: &mut Vec<String>) {
        names.extend(self.fixed.fields().map(|field| format!("workflow.{field}")));
        names.extend(["workflow.status", "workflow.duration", "workflow.failures"].map(String::from));
        list_outputs("workflow", &self.outputs, names);
    }
}

impl Locals {
    fn get(&self, name: &str, with_artifacts: bool) -> Option<Value> {
        if let Some(parameter) = name.strip_prefix("inputs.parameters.") {
            return value_of(self.inputs.as_ref()?.parameter(parameter)?);
        }
        if let Some(artifact) = name.strip_prefix("inputs.artifacts.") {
            let find = |name: &str| self.inputs.as_ref()?.artifacts.iter().find(|artifact| artifact.name == name);
            return match artifact.strip_suffix(".path") {
                Some(artifact) => find(artifact)?.path.get().map(Value::from),
                None => find(artifact).filter(|_| with_artifacts).map(artifacts::to_value),
            };
        }
        if let Some(output) = name.strip_prefix("outputs.") {
            let outputs = self.compiled.template.outputs.as_ref()?;
            let path = match output.strip_suffix(".path")?.split_once('.')? {
                ("parameters", name) => &outputs.parameter(name)?.value_from.as_ref()?.path,
                ("artifacts", name) => &outputs.artifacts.iter().find(|artifact| artifact.name == name)?.path,
                _ => return None,
            };
            return path.get().map(Value::from);
        }
        match name {
            "inputs.parameters" => {
                Some(parameters_json(self.inputs.as_ref().map_or(&[], |inputs| &inputs.parameters)).into())
            }
            "node.name" => Some(self.node_name[..self.call_name_length].into()),
            "pod.name" | "node.taskName" => self.pod_name.as_deref().map(Value::from),
            _ if name == self.caller.0 => self.node_name.get(self.caller.1..self.call_name_length).map(Value::from),
            _ => self.retry.as_ref()?.get(name).cloned(),
        }
    }

    fn list(&self, names: &mut Vec<String>) {
        names.extend(["inputs.parameters", "node.name", "node.taskName", "pod.name", self.caller.0].map(String::from));
        names.extend(self.retry.iter().flat_map(|retry| retry.keys().cloned()));
        if let Some(inputs) = &self.inputs {
            names.extend(inputs.parameters.iter().map(|parameter| format!("inputs.parameters.{}", parameter.name)));
            names.extend(inputs.artifacts.iter().map(|artifact| format!("inputs.artifacts.{}", artifact.name)));
            names.extend(inputs.artifacts.iter().map(|artifact| format!("inputs.artifacts.{}.path", artifact.name)));
        }
        if let Some(outputs) = &self.compiled.template.outputs {
            names.extend(outputs.parameters.iter().map(|output| format!("outputs.parameters.{}.path", output.name)));
            names.extend(outputs.artifacts.iter().map(|artifact| format!("outputs.artifacts.{}.path", artifact.name)));
        }
    }
}

fn value_of(parameter: &Parameter) -> Option<Value> {
    parameter.value.as_deref().map(Value::from)
}

/// One output, by the part of its variable's name that follows `outputs.`.
pub(crate) fn output_variable(outputs: &Outputs, name: &str, with_artifacts: bool) -> Option<Value> {
    match name.split_once('.') {
        Some(("parameters", name)) => value_of(outputs.parameter(name)?),
        Some(("artifacts", name)) if with_artifacts => {
            outputs.artifacts.iter().find(|artifact| artifact.name == name).map(artifacts::to_value)
        }
        None if name == "result" => outputs.result.as_deref().map(Value::from),
        _ => None,
    }
}

pub(crate) fn list_outputs(owner: &str, outputs: &Outputs, names: &mut Vec<String>) {
    names.extend(outputs.parameters.iter().map(|parameter| format!("{owner}.outputs.parameters.{}", parameter.name)));
    names.extend(outputs.artifacts.iter().map(|artifact| format!("{owner}.outputs.artifacts.{}", artifact.name)));
}

/// A list of parameters as Argo prints it, which Hera's runner reads: every value is a string.
pub(crate) fn parameters_json(parameters: &[Parameter]) -> String {
    let mut parameters = parameters.to_vec();
    for parameter in &mut parameters {
        as_strings(parameter);
    }
    to_json(&(!parameters.is_empty()).then_some(parameters))
}

/// Turns numbers and booleans into the text that they stand for.
pub(crate) fn as_strings(parameter: &mut Parameter) {
    for value in parameter.value.iter_mut().chain(&mut parameter.default).chain(parameter.choices.iter_mut()) {
        *value = value.as_str().into();
    }
}
