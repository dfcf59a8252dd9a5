//! What a case says must come of the workflow.

use std::fmt::Debug;

use argosy_core::{Artifact, Dict, List, NodeKind, NodeStatus, Parameter, Phase, Text, WorkflowStatus};
use argosy_expr::spelling;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::address::{Address, Datum, Selector};
use super::artifacts;
use super::builder::Commands;
use super::mocks::Span;
use super::tree::elapsed;
use crate::manifests::{Mark, Path, Remark};
use crate::output;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Expectations {
    pub phase: Option<Phase>,
    message: Text,
    outputs: Dict<Datum>,
    pods: Option<usize>,
    within: Option<Span>,
    pub steps: List<StepExpectation>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StepExpectation {
    #[serde(flatten)]
    pub selector: Selector,
    count: Option<usize>,
    phase: Option<Phase>,
    message: Text,
    inputs: Dict<Datum>,
    outputs: Dict<Datum>,
    result: Option<Datum>,
    attempts: Option<usize>,
    command: Option<Command>,
    /// Their keys, by name.
    input_artifacts: Dict<Datum>,
    output_artifacts: Dict<Datum>,
}

#[derive(Debug)]
enum Command {
    /// All of `command` and `args`.
    Words(Vec<String>),
    /// A part of them, when they are joined by spaces.
    Part(String),
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(part) if !part.is_empty() => Ok(Self::Part(part)),
            list @ Value::Array(_) => {
                let words = Vec::<Datum>::deserialize(list).map_err(de::Error::custom)?;
                Ok(Self::Words(words.into_iter().map(|Datum(word)| word).collect()))
            }
            _ => Err(de::Error::custom("expected a list of all the words, or a text that is part of them")),
        }
    }
}

/// What a workflow has come to.
#[derive(Clone, Copy)]
struct Facts<'a> {
    status: &'a WorkflowStatus,
    commands: Option<&'a Commands>,
}

/// Collects what is not as expected of one workflow or node.
struct Judge<'a> {
    subject: &'a str,
    path: Path,
    unmet: Vec<Remark>,
}

impl Expectations {
    /// A workflow that is refused fails too, so only its message tells that the refusal is what a case is about.
    pub(crate) fn foresee(&self, refusal: &str) -> bool {
        self.message.get().is_some_and(|part| refusal.contains(part))
    }

    pub(crate) fn asks_for_commands(&self) -> bool {
        self.steps.iter().any(|step| step.command.is_some())
    }

    /// Those that are not met, of a run that has not kept its commands.
    pub(crate) fn check(&self, name: &str, status: &WorkflowStatus, pods: usize) -> Vec<Remark> {
        self.check_with(name, status, pods, None)
    }

    /// Those that are not met.
    pub(crate) fn check_with(
        &self,
        name: &str,
        status: &WorkflowStatus,
        pods: usize,
        commands: Option<&Commands>,
    ) -> Vec<Remark> {
        let mut judge = Judge { subject: "the workflow", path: Path::of(&["expect"]), unmet: Vec::new() };
        judge.same("phase", self.phase, status.phase);
        judge.message(&self.message, &status.message);
        judge.parameters("outputs", &self.outputs, status.outputs.as_ref().map_or(&[], |outputs| &outputs.parameters));
        judge.same("pods", self.pods, pods);
        let took = elapsed(status.started_at, status.finished_at);
        if self.within.is_some_and(|Span(allowed)| took > allowed) {
            judge.fail(&["within"], format!("takes {}", output::duration(took)));
        }
        let has_own_name = |node: &&NodeStatus| {
            !self.steps.is_empty() && !matches!(node.kind, NodeKind::StepGroup | NodeKind::TaskGroup)
        };
        let mut nodes: Vec<_> =
            status.nodes.values().filter(has_own_name).map(|node| (node, Address::of(node, name))).collect();
        nodes.sort_by_key(|(node, _)| (node.started_at, node.name.as_str()));
        for (index, expected) in self.steps.iter().enumerate() {
            judge.unmet.extend(expected.check(
                &nodes,
                Facts { status, commands },
                &Path::of(&["expect", "steps"]).index(index),
            ));
        }
        judge.unmet
    }
}

impl StepExpectation {
    /// A retried step is its Retry node, unless an `attempt` is asked for.
    fn check(&self, nodes: &[(&NodeStatus, Address<'_>)], facts: Facts<'_>, path: &Path) -> Vec<Remark> {
        let is_meant = |node: &NodeStatus| match (node.kind, self.selector.attempt) {
            (NodeKind::Container, _) => self.selector.step.is_some(),
            (kind, Some(_)) => kind != NodeKind::Retry,
            (_, None) => !node.is_attempt(),
        };
        let picked = nodes.iter().filter(|(node, address)| is_meant(node) && self.selector.picks(address));
        let picked: Vec<_> = picked.map(|(node, _)| *node).collect();
        if self.count.map_or(picked.is_empty(), |count| count != picked.len()) {
            let wanted = self.count.map_or("at least one".to_owned(), |count| count.to_string());
            let message = format!("this picks {}, and should pick {wanted}", output::count(picked.len(), "node"));
            return vec![Remark::error(path.clone().key("count"), message)];
        }
        let mut verdicts = picked.into_iter().map(|node| self.check_node(node, facts, path));
        verdicts.find(|unmet| !unmet.is_empty()).unwrap_or_default()
    }

    fn check_node(&self, node: &NodeStatus, Facts { status, commands }: Facts<'_>, path: &Path) -> Vec<Remark> {
        let mut judge = Judge { subject: &node.display_name, path: path.clone(), unmet: Vec::new() };
        let outputs = node.outputs.as_deref();
        judge.same("phase", self.phase, node.phase);
        judge.message(&self.message, &node.message);
        judge.parameters("inputs", &self.inputs, node.inputs.as_ref().map_or(&[], |inputs| &inputs.parameters));
        judge.parameters("outputs", &self.outputs, outputs.map_or(&[], |outputs| &outputs.parameters));
        let result = outputs.and_then(|outputs| outputs.result.as_deref()).unwrap_or_default();
        judge.same("result", self.result.as_ref().map(|Datum(text)| text.as_str()), result);
        let children = node.children.iter().filter_map(|id| status.nodes.get(id));
        let attempts = Vec::from_iter(children.filter(|child| node.kind == NodeKind::Retry && child.is_attempt()));
        let count =
            if node.kind == NodeKind::Retry { attempts.len() } else { usize::from(node.kind != NodeKind::Skipped) };
        judge.same("attempts", self.attempts, count);
        let inputs = node.inputs.as_ref().map_or(&[][..], |inputs| &inputs.artifacts);
        judge.keys("inputArtifacts", &self.input_artifacts, inputs);
        judge.keys("outputArtifacts", &self.output_artifacts, outputs.map_or(&[], |outputs| &outputs.artifacts));
        match (&self.command, commands) {
            (Some(wanted), Some(commands)) => {
                judge.command(wanted, commands.get(attempts.last().unwrap_or(&node).name.as_str()));
            }
            (Some(_), None) => {
                judge.unmet.push(Remark::warning(path.clone().key("command"), "only `simulate` checks a command"));
            }
            (None, _) => {}
        }
        judge.unmet
    }
}

impl Judge<'_> {
    fn fail(&mut self, keys: &[&str], finding: String) -> &mut Remark {
        let path = keys.iter().fold(self.path.clone(), |path, key| path.key(key));
        self.unmet.push_mut(Remark::error(path, format!("{} {finding}", self.subject)))
    }

    fn same<T: PartialEq + Debug>(&mut self, key: &str, expected: Option<T>, actual: T) {
        if let Some(expected) = expected.filter(|expected| *expected != actual) {
            self.fail(&[key], format!("has {key} {actual:?}, and should have {expected:?}"));
        }
    }

    fn message(&mut self, part: &str, actual: &str) {
        if !actual.contains(part) {
            self.fail(&["message"], format!("has the message {actual:?}, which lacks {part:?}"));
        }
    }

    fn command(&mut self, wanted: &Command, actual: Option<&Vec<String>>) {
        let finding = match (wanted, actual) {
            (_, None) => "runs no command of its own".to_owned(),
            (Command::Words(wanted), Some(words)) if wanted != words => {
                format!("runs {words:?}, and should run {wanted:?}")
            }
            (Command::Part(part), Some(words)) if !words.join(" ").contains(part) => {
                format!("runs {:?}, which lacks {part:?}", words.join(" "))
            }
            _ => return,
        };
        self.fail(&["command"], finding);
    }

    fn parameters(&mut self, list: &str, expected: &Dict<Datum>, actual: &[Parameter]) {
        let values = actual.iter().filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?.to_owned())));
        self.values(list, expected, values);
    }

    fn keys(&mut self, list: &str, expected: &Dict<Datum>, actual: &[Artifact]) {
        self.values(list, expected, actual.iter().map(|it| (it.name.as_str(), artifacts::key(it).unwrap_or_default())));
    }

    fn values<'v>(
        &mut self,
        list: &str,
        expected: &Dict<Datum>,
        actual: impl Iterator<Item = (&'v str, String)> + Clone,
    ) {
        for (name, Datum(wanted)) in expected.iter() {
            match actual.clone().find(|(other, _)| other == name) {
                Some((_, value)) if is_same(&value, wanted) => {}
                Some((_, value)) => {
                    self.fail(&[list, name], format!("has {name} = {value:?}, and should have {wanted:?}"));
                }
                None => {
                    let remark = self.fail(&[list, name], format!("has no {name} among its {list}"));
                    remark.mark = Mark::Key;
                    remark.help = spelling::suggestion(name, actual.clone().map(|(name, _)| name));
                }
            }
        }
    }
}

/// Lists and maps are compared as JSON, whatever their spacing and the order of their keys.
fn is_same(value: &str, wanted: &str) -> bool {
    let parse =
        |text: &str| serde_json::from_str::<serde_json::Value>(text).ok().filter(|it| it.is_array() || it.is_object());
    value == wanted || parse(wanted).is_some_and(|wanted| parse(value) == Some(wanted))
}
