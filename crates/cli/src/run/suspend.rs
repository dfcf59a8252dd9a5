//! Answers Suspend steps, from the flags or by asking on the terminal.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IsTerminal, Write};

use argosy_core::{NodeResult, NodeStatus, Outputs, Parameter, Phase};
use argosy_engine::NodeId;
use tokio::sync::oneshot;

use crate::offline::parse_pair;
use crate::output::{self, Tone, plain};

#[derive(clap::Args)]
#[group(id = "suspend-flags")]
pub(super) struct Flags {
    /// Resume every Suspend step without asking
    #[arg(long)]
    approve: bool,
    /// Give an output of a Suspend step, and resume that step
    #[arg(long = "supply", value_name = "[STEP.]NAME=VALUE", value_parser = parse_pair)]
    supplied: Vec<(String, String)>,
}

impl Flags {
    /// The outputs that are supplied.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.supplied.iter().map(|(key, _)| key.rsplit_once('.').map_or(key.as_str(), |(_, name)| name))
    }
}

pub(super) struct Answers<'a> {
    flags: &'a Flags,
    /// Those that wait for the terminal, each with its label.
    queue: VecDeque<(String, NodeStatus)>,
    asking: Option<oneshot::Receiver<(NodeId, NodeResult)>>,
}

impl<'a> Answers<'a> {
    pub(super) fn new(flags: &'a Flags) -> Self {
        Self { flags, queue: VecDeque::new(), asking: None }
    }

    /// The answer that the flags give to this step, if they give any.
    pub(super) fn by_flags(&self, label: &str, node: &NodeStatus) -> Option<NodeResult> {
        let mut values = BTreeMap::new();
        for (key, value) in &self.flags.supplied {
            let (step, name) = key.rsplit_once('.').unwrap_or((label, key));
            if (step == label || node.display_name == step) && outputs_of(node).iter().any(|output| output.name == name)
            {
                values.insert(name.to_owned(), value.clone());
            }
        }
        (self.flags.approve || !values.is_empty()).then(|| answer(node, &values))
    }

    /// Has the user asked, or gives a failure if there is no terminal to ask on.
    pub(super) fn ask(&mut self, label: String, node: NodeStatus) -> Option<NodeResult> {
        if !io::stdin().is_terminal() {
            return Some(failure("there is no terminal to ask on. Pass --approve, or --supply NAME=VALUE".to_owned()));
        }
        self.queue.push_back((label, node));
        None
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asking.is_some() || !self.queue.is_empty()
    }

    pub(super) fn give_up(&mut self) {
        self.queue.clear();
        self.asking = None;
    }

    /// Waits for the user's next answer. It can be cancelled without loss.
    pub(super) async fn next(&mut self) -> Option<(NodeId, NodeResult)> {
        if self.asking.is_none() {
            let (label, node) = self.queue.pop_front()?;
            let (sender, receiver) = oneshot::channel();
            // A read of standard input cannot be cancelled, so it has a thread that nothing waits for.
            std::thread::spawn(move || sender.send((node.id.as_str().into(), converse(&label, &node))).is_ok());
            self.asking = Some(receiver);
        }
        let answer = self.asking.as_mut()?.await.ok();
        self.asking = None;
        answer
    }
}

fn outputs_of(node: &NodeStatus) -> &[Parameter] {
    node.outputs.as_ref().map_or(&[], |outputs| &outputs.parameters)
}

/// The input of the same name describes an output, and may list what can be chosen.
fn input_for<'n>(node: &'n NodeStatus, output: &Parameter) -> Option<&'n Parameter> {
    node.inputs.as_ref()?.parameter(&output.name)
}

fn value_of(node: &NodeStatus, output: &Parameter, given: Option<&str>) -> Result<String, String> {
    let name = &output.name;
    let input = input_for(node, output);
    let default = || output.value_from.as_ref()?.default.as_deref().or(input?.default.as_deref());
    let value = given.or(output.value.as_deref()).or_else(default);
    let value = value.ok_or_else(|| format!("the output {name} has no default. Give it with --supply {name}=VALUE"))?;
    let choices = Vec::from_iter(input.iter().flat_map(|input| &input.choices).map(|choice| choice.as_str()));
    match given.is_none() || choices.is_empty() || choices.contains(&value) {
        true => Ok(value.to_owned()),
        false => Err(format!("{name} must be one of: {}", choices.join(", "))),
    }
}

fn answer(node: &NodeStatus, values: &BTreeMap<String, String>) -> NodeResult {
    let filled = |output: &Parameter| {
        let value = value_of(node, output, values.get(output.name.as_str()).map(String::as_str))?;
        Ok(Parameter { value: Some(value.into()), value_from: None, ..output.clone() })
    };
    match outputs_of(node).iter().map(filled).collect() {
        Ok(parameters) => resumed(Outputs { parameters, ..Outputs::default() }),
        Err(message) => failure(message),
    }
}

/// The answer that an earlier run was given.
pub(super) fn kept(outputs: Outputs) -> NodeResult {
    NodeResult { message: argosy_runner::KEPT.into(), ..resumed(outputs) }
}

fn resumed(outputs: Outputs) -> NodeResult {
    let outputs = Some(outputs).filter(|outputs| !outputs.parameters.is_empty());
    NodeResult { phase: Phase::Succeeded, outputs, ..NodeResult::default() }
}

fn failure(message: String) -> NodeResult {
    NodeResult { phase: Phase::Failed, message: message.into(), ..NodeResult::default() }
}

fn converse(label: &str, node: &NodeStatus) -> NodeResult {
    let declined = || failure("declined on the terminal".to_owned());
    output::note(&Tone::Strong.paint(format!("ǁ {} waits for you", plain(label))));
    let mut values = BTreeMap::new();
    for output in outputs_of(node).iter().filter(|output| output.value.is_none()) {
        let input = input_for(node, output);
        if let Some(description) = input.and_then(|input| input.description.as_deref()) {
            output::note(&format!("  {}", plain(description.trim())));
        }
        let choices = Vec::from_iter(input.iter().flat_map(|input| &input.choices).map(|choice| choice.as_str()));
        let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(", ")) };
        let default = value_of(node, output, None).map(|default| format!(" [{default}]")).unwrap_or_default();
        let value = loop {
            let Some(typed) = prompt(&format!("  {}{choices}{default}: ", output.name)) else { return declined() };
            match value_of(node, output, Some(typed.as_str()).filter(|typed| !typed.is_empty() || default.is_empty())) {
                Ok(value) => break value,
                Err(reason) => output::note(&format!("  {}", plain(&reason))),
            }
        };
        values.insert(output.name.to_string(), value);
    }
    loop {
        match prompt("  Go on? [Y/n] ").map(|typed| typed.trim().to_lowercase()).as_deref() {
            Some("" | "y" | "yes") => return answer(node, &values),
            Some("n" | "no") | None => return declined(),
            Some(_) => {}
        }
    }
}

/// `None` at the end of the input.
fn prompt(question: &str) -> Option<String> {
    write!(io::stderr(), "{}", plain(question)).ok()?;
    io::stdin().lines().next()?.ok()
}
