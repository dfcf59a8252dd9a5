//! The backend that runs nothing. Each execution does what its mocks say, and so does the person at a Suspend node.

use std::collections::{BTreeMap, HashMap, HashSet};

use argosy_core::{NodeKind, NodeResult, NodeStatus, Outputs, Parameter, Phase, Template};
use argosy_engine::execution::{Action, Command, ExecutionKind, ExecutionSpec, ExecutionState, Found, Outcome};
use argosy_engine::time::after;
use argosy_engine::{Event, NodeId, Run};
use jiff::Timestamp;

use super::address::Address;
use super::builder::Builder;
use super::container::MockContainer;
use super::mocks::{Behaviour, Mock, Mocks};
use super::needs::Needs;
use crate::manifests::Object;

enum Happening {
    Report(NodeId),
    Answer(NodeId, NodeResult),
    Resume(NodeId, NodeResult),
}

#[derive(Default)]
pub(crate) struct MockBackend<'a> {
    workflow_name: String,
    pub mocks: Mocks<'a>,
    pub needs: Needs,
    pub builder: Builder,
    /// What the run has yet to be told.
    pub events: Vec<Event>,
    /// The Suspend nodes that a person has just resumed or stopped.
    pub resumed: Vec<(NodeId, NodeResult)>,
    /// By moment, and then in the order of scheduling.
    agenda: BTreeMap<(Timestamp, usize), Happening>,
    scheduled: usize,
    containers: HashMap<NodeId, (Found, MockContainer)>,
    /// The templates, and the steps with an inline one, that suspend for a given time.
    timed: HashSet<String>,
    /// The Suspend nodes and tasks that have been seen to.
    attended: HashSet<NodeId>,
}

impl<'a> MockBackend<'a> {
    pub(crate) fn new(workflow_name: &str, mocks: &'a [Mock]) -> Self {
        Self { workflow_name: workflow_name.to_owned(), mocks: Mocks::new(mocks), ..Self::default() }
    }

    /// Notes what the templates of a workflow or a WorkflowTemplate need of the mocks.
    pub(crate) fn study(&mut self, object: &Object) {
        self.needs.scan(object.spec_value());
        let templates = object.decoded().map_or(&[][..], |decoded| &decoded.spec.templates);
        let mut pending: Vec<_> = templates.iter().map(|template| (&template.name, template)).collect();
        while let Some((name, template)) = pending.pop() {
            self.timed.extend(template.suspend.iter().filter(|it| !it.duration.is_empty()).map(|_| name.to_string()));
            pending.extend(template.calls().filter_map(|step| Some((&step.name, step.inline.as_deref()?))));
        }
    }

    fn schedule(&mut self, moment: Timestamp, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((moment, self.scheduled), happening);
    }

    /// Tells a run that has just been restored of the executions that are not released.
    pub(crate) fn attach(&mut self) {
        let mut found = Vec::from_iter(self.containers.values().map(|(found, _)| found.clone()));
        found.sort_by(|one, other| one.node.cmp(&other.node));
        self.events = found.into_iter().map(Event::Found).collect();
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.agenda.first_key_value().map(|((moment, _), _)| *moment)
    }

    pub(crate) fn advance(&mut self, now: Timestamp) {
        while let Some(due) = self.agenda.first_entry().filter(|entry| entry.key().0 <= now) {
            match due.remove() {
                Happening::Report(node) => self.report(node, now),
                Happening::Answer(node, result) => self.events.push(Event::Execution(node, Box::new(result.into()))),
                Happening::Resume(node, result) => self.resumed.push((node, result)),
            }
        }
    }

    pub(crate) fn command(&mut self, Command { node, kind, action }: Command, run: &Run, now: Timestamp) {
        match action {
            Action::Start(spec) if kind == ExecutionKind::Task => self.start_task(node, run, spec.template(), now),
            Action::Start(spec) => match self.start_container(&spec, run) {
                Ok(container) => {
                    let found =
                        Found { node: node.clone(), node_name: Some(spec.node_name().to_owned()), created: Some(now) };
                    self.containers.insert(node.clone(), (found, container));
                    self.events.push(Event::Execution(node.clone(), Box::new(ExecutionState::Pending.into())));
                    self.schedule(now, Happening::Report(node));
                }
                Err(message) => {
                    let state = ExecutionState::Ended(Outcome::new(Phase::Error, message));
                    self.events.push(Event::Execution(node, Box::new(state.into())));
                }
            },
            Action::Follow(_) => self.report(node, now),
            Action::Stop => {
                if let Some((_, container)) = self.containers.get_mut(&node) {
                    container.stop(now);
                }
                self.report(node, now);
            }
            Action::Cancel | Action::Discard | Action::Release => {
                self.containers.remove(&node);
            }
        }
    }

    fn report(&mut self, node: NodeId, now: Timestamp) {
        let Some((_, container)) = self.containers.get_mut(&node) else { return };
        let (report, next) = container.report(now);
        self.events.push(Event::Execution(node.clone(), Box::new(report)));
        if let Some(next) = next {
            self.schedule(next, Happening::Report(node));
        }
    }

    fn start_container(&mut self, spec: &ExecutionSpec, run: &Run) -> Result<MockContainer, String> {
        let plan = spec.plan()?;
        let deadline = self.builder.build(&plan)?;
        let node = run.node(spec.node_id()).ok_or("the execution has no node")?;
        let address = Address::of(node, &self.workflow_name);
        let mut outputs = plan.template.outputs.clone().unwrap_or_default();
        let behaviour = self.mocks.behaviour(node, &address, &outputs.parameters).into_saved();
        let has_outputs =
            self.needs.fill(&address, &behaviour, &mut outputs.parameters, |needs, it| needs.is_read(&address, it));
        let has_result = !plan.captures_result || self.needs.has_result(&address, &behaviour);
        if plan.captures_result || plan.template.data.is_some() {
            outputs.result = Some(behaviour.result.unwrap_or_default().to_owned());
        }
        let mut container = MockContainer::new(spec.template().clone(), &plan, &behaviour, outputs, deadline);
        if !(has_outputs && has_result) {
            container.hang();
        }
        Ok(container)
    }

    /// An HTTP or plugin template.
    fn start_task(&mut self, id: NodeId, run: &Run, template: &Template, now: Timestamp) {
        let Some(node) = run.node(&id).filter(|_| self.attended.insert(id.clone())) else { return };
        let address = Address::of(node, &self.workflow_name);
        let mut parameters = template.output_parameters().to_vec();
        let behaviour = self.mocks.behaviour(node, &address, &parameters);
        let has_outputs =
            self.needs.fill(&address, &behaviour, &mut parameters, |needs, it| needs.is_read(&address, it));
        let has_result = !self.needs.reads(address.step(), "result") || self.needs.has_result(&address, &behaviour);
        if has_outputs && has_result {
            let result = answer(&behaviour, parameters, behaviour.result.or(template.http.as_ref().map(|_| "")));
            self.schedule(after(now, behaviour.exit.takes()), Happening::Answer(id, result));
        }
    }

    /// Whether a Suspend node ends by itself.
    pub(crate) fn is_timed(&self, address: &Address<'_>) -> bool {
        self.timed.contains(if address.template.is_empty() { address.step() } else { address.template })
    }

    /// Plays the person who resumes a Suspend node, or stops it.
    pub(crate) fn attend_to(&mut self, node: &NodeStatus, now: Timestamp) {
        let id = NodeId::from(node.id.as_str());
        if node.kind != NodeKind::Suspend || node.phase != Phase::Running || !self.attended.insert(id.clone()) {
            return;
        }
        let address = Address::of(node, &self.workflow_name);
        let mut supplied = node.outputs.as_ref().map(|outputs| outputs.parameters.to_vec()).unwrap_or_default();
        let behaviour = self.mocks.behaviour(node, &address, &supplied);
        if self.is_timed(&address)
            && behaviour.exit.duration.is_none()
            && behaviour.outputs.is_empty()
            && behaviour.succeeds()
        {
            return;
        }
        if self.needs.fill(&address, &behaviour, &mut supplied, |_, _| true) {
            for output in &mut supplied {
                output.value_from = None;
            }
            let result = answer(&behaviour, supplied, None);
            self.schedule(after(now, behaviour.exit.takes()), Happening::Resume(id, result));
        }
    }
}

/// How a task or a Suspend node ends.
fn answer(behaviour: &Behaviour<'_>, parameters: Vec<Parameter>, result: Option<&str>) -> NodeResult {
    let (phase, message) = match behaviour.error {
        Some(error) => (Phase::Error, Some(error)),
        None if behaviour.succeeds() => (Phase::Succeeded, behaviour.exit.message.as_deref()),
        None => (Phase::Failed, behaviour.exit.message.as_deref()),
    };
    let outputs = Outputs { parameters: parameters.into(), result: result.map(String::from), ..Outputs::default() };
    let outputs = (outputs != Outputs::default()).then_some(outputs);
    NodeResult { phase, message: message.unwrap_or_default().into(), outputs, ..NodeResult::default() }
}
