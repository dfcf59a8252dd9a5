//! Answers Suspend steps, from the flags or by asking on the terminal.

use std::collections::{BTreeMap, HashSet, VecDeque};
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
    asking: Option<(NodeId, oneshot::Receiver<NodeResult>)>,
    /// Those that wait for an answer from the page. `None` if the run has no page of its own.
    on_page: Option<HashSet<NodeId>>,
}

/// An output that a Suspend step asks for.
pub(crate) struct Question<'n> {
    pub name: &'n str,
    pub description: Option<&'n str>,
    pub choices: Vec<&'n str>,
    pub default: Option<String>,
}

impl<'a> Answers<'a> {
    pub(super) fn new(flags: &'a Flags, has_page: bool) -> Self {
        Self { flags, queue: VecDeque::new(), asking: None, on_page: has_page.then(HashSet::new) }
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
        if let Some(on_page) = &mut self.on_page {
            output::note(&Tone::Strong.paint(format!("ǁ {} waits for you on the page", plain(&label))));
            on_page.insert(node.id.as_str().into());
            return None;
        }
        if !io::stdin().is_terminal() {
            return Some(failure("there is no terminal to ask on. Pass --approve, or --supply NAME=VALUE".to_owned()));
        }
        self.queue.push_back((label, node));
        None
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asking.is_some() || !self.queue.is_empty()
    }

    pub(super) fn awaits_page(&self) -> bool {
        self.on_page.as_ref().is_some_and(|waiting| !waiting.is_empty())
    }

    /// Stops asking about a step that the page has answered.
    pub(super) fn withdraw(&mut self, id: &NodeId) {
        self.on_page.as_mut().map(|waiting| waiting.remove(id));
        self.queue.retain(|(_, node)| node.id != **id);
        self.asking.take_if(|(asked, _)| asked == id);
    }

    pub(super) fn give_up(&mut self) {
        self.on_page.iter_mut().for_each(HashSet::clear);
        self.queue.clear();
        self.asking = None;
    }

    /// Waits for the user's next answer. It can be cancelled without loss.
    pub(super) async fn next(&mut self) -> Option<(NodeId, NodeResult)> {
        if self.asking.is_none() {
            let (label, node) = self.queue.pop_front()?;
            let (sender, receiver) = oneshot::channel();
            // A read of standard input cannot be cancelled, so it has a thread that nothing waits for.
            self.asking = Some((node.id.as_str().into(), receiver));
            std::thread::spawn(move || sender.send(converse(&label, &node)).is_ok());
        }
        let answer = (&mut self.asking.as_mut()?.1).await.ok();
        self.asking.take().map(|(id, _)| id).zip(answer)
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

pub(crate) fn questions(node: &NodeStatus) -> impl Iterator<Item = Question<'_>> {
    outputs_of(node).iter().filter(|output| output.value.is_none()).map(|output| {
        let input = input_for(node, output);
        Question {
            name: &output.name,
            description: input.and_then(|input| input.description.as_deref()).or(output.description.as_deref()),
            choices: input.iter().flat_map(|input| &input.choices).map(|choice| choice.as_str()).collect(),
            default: value_of(node, output, None).ok(),
        }
    })
}

/// It is a failure if a value is missing, or is none of the choices.
pub(crate) fn answer(node: &NodeStatus, values: &BTreeMap<String, String>) -> NodeResult {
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
    for (output, question) in outputs_of(node).iter().filter(|output| output.value.is_none()).zip(questions(node)) {
        let Question { description, choices, default, .. } = question;
        if let Some(description) = description {
            output::note(&format!("  {}", plain(description.trim())));
        }
        let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(", ")) };
        let default = default.map(|default| format!(" [{default}]")).unwrap_or_default();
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
