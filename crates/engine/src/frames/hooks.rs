//! Lifecycle hooks and exit handlers, of a step or of the workflow. Each fires once.

use std::sync::Arc;
use std::task::Poll;

use argosy_core::{Arguments, Dict, Hook, NodeKind, Phase, Text};
use argosy_expr::Unresolved;

use super::body::Body;
use super::call::Call;
use super::place::Place;
use super::{Context, Frame, workflow};
use crate::WorkflowContext;
use crate::scheduler::{Halt, News, Parent, Report};
use crate::scope::{Evaluator, Home, Item, Passed, Table, Target};
use crate::status::{Durability, NodeKey, weight_of_data};

const EXIT: &str = "exit";
/// The number by which the watched work reports. Hooks report by any other.
const SUBJECT: usize = 0;

/// In a DAG, lifecycle hooks watch a task's loop as a whole, and each item has its own exit handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Which {
    Lifecycle,
    Exit,
    All,
}

pub(crate) struct Hooks {
    parent: Parent,
    /// The name of the node that the hooks watch.
    name: String,
    /// The step's template and index. The workflow's hooks have none.
    step: Option<(Arc<Body>, usize)>,
    item: Option<Item>,
    home: Arc<Home>,
    place: Place,
    /// Those that have not fired, by the suffix of their node's name.
    lifecycle: Vec<(String, Hook)>,
    exit: Option<Hook>,
    settled: Option<Option<NodeKey>>,
    running: Vec<usize>,
    fired: usize,
}

impl Hooks {
    fn new(
        hooks: &Dict<Hook>,
        on_exit: &Text,
        which: Which,
        name: &str,
        place: &Place,
        home: &Arc<Home>,
    ) -> Option<Self> {
        let lifecycle = hooks.iter().filter(|(name, _)| *name != EXIT && which != Which::Exit);
        let lifecycle: Vec<_> = lifecycle.map(|(name, hook)| (format!("hooks.{name}"), hook.clone())).collect();
        let exit = match on_exit.get() {
            _ if which == Which::Lifecycle => None,
            Some(template) => Some(Hook { template: template.into(), ..Hook::default() }),
            None => hooks.get(EXIT).cloned(),
        };
        (exit.is_some() || !lifecycle.is_empty()).then(|| Self {
            parent: Parent::default(),
            name: name.to_owned(),
            step: None,
            item: None,
            home: home.clone(),
            place: place.clone(),
            lifecycle,
            exit,
            settled: None,
            running: Vec::new(),
            fired: 0,
        })
    }

    /// `None` if the step has no such hooks.
    pub(super) fn of_step(
        body: &Arc<Body>,
        index: usize,
        which: Which,
        name: &str,
        place: &Place,
        item: Option<Item>,
    ) -> Option<Self> {
        let step = body.compiled().step(index);
        let hooks = Self::new(&step.hooks, &step.on_exit, which, name, place, &body.compiled().home)?;
        Some(Self { step: Some((body.clone(), index)), item, ..hooks })
    }

    /// About how much its copies of the hooks take.
    fn bytes(&self) -> usize {
        let of_hook = |hook: &Hook| {
            let arguments = hook.arguments.as_ref();
            size_of::<Hook>()
                + hook.expression.len()
                + arguments.map_or(0, |arguments| weight_of_data(&arguments.parameters, &arguments.artifacts))
        };
        self.lifecycle.iter().map(|(_, hook)| hook).chain(&self.exit).map(of_hook).sum()
    }

    pub(super) fn of_workflow(workflow: &WorkflowContext, place: &Place, home: &Arc<Home>) -> Option<Self> {
        Self::new(&workflow.spec.hooks, &workflow.spec.on_exit, Which::All, &workflow.name, place, home)
    }

    /// Starts the hooks, if there are any, and returns where the work that they watch must report.
    pub(super) fn start(cx: &mut Context, hooks: Option<Self>, parent: Parent) -> Parent {
        let Some(mut hooks) = hooks else { return parent };
        hooks.parent = parent;
        cx.scope.meter.note_copy(hooks.bytes());
        Parent { frame: cx.scheduler.queue.start(Frame::Hooks(Box::new(hooks))), index: SUBJECT }
    }

    pub(super) fn poll(&mut self, cx: &mut Context, reports: &[Report]) -> Poll<()> {
        for report in reports {
            match (report.index, report.news) {
                (SUBJECT, News::Started) => cx.scheduler.queue.report(self.parent, News::Started),
                (SUBJECT, News::Settled(node)) => self.settled = Some(node),
                (hook, News::Settled(_)) => self.running.retain(|&running| running != hook),
                (_, News::Started) => {}
            }
        }
        let subject = cx.status.nodes.decided(&self.name);
        if let Some(subject) = subject {
            if self.step.is_none() && self.settled.is_some() {
                workflow::announce_outcome(cx, subject);
            }
            if !self.lifecycle.is_empty() {
                cx.scheduler.queue.watch(subject);
                self.fire_lifecycle_hooks(cx, subject);
            }
            if self.settled.is_some() && self.running.is_empty() {
                self.fire_exit_hook(cx, subject);
            }
        }
        let Some(node) = self.settled.filter(|_| self.running.is_empty()) else { return Poll::Pending };
        if let Some(subject) = subject {
            cx.scheduler.queue.unwatch(subject);
        }
        cx.scheduler.queue.report(self.parent, News::Settled(node));
        Poll::Ready(())
    }

    fn fire_lifecycle_hooks(&mut self, cx: &mut Context, subject: NodeKey) {
        let node = &cx.status.nodes[subject];
        let phase = if node.phase.is_final() && self.settled.is_none() { Phase::Running } else { node.phase };
        let is_dag_task = self.step.as_ref().is_none_or(|(body, _)| body.compiled().is_dag());
        // A short step may have come and gone between two looks, and its hook for `Running` is due all the same.
        let has_run = match node.kind {
            NodeKind::Pod if node.phase == Phase::Succeeded && node.memoization_status.is_none() => true,
            NodeKind::Pod => node.outputs.as_ref().is_some_and(|outputs| outputs.exit_code.is_some()),
            NodeKind::Skipped => false,
            _ => true,
        };
        let phases = match phase {
            Phase::Pending if self.step.is_none() => vec![Phase::Running],
            Phase::Pending if is_dag_task => vec![],
            _ if phase.is_final() && has_run => vec![Phase::Running, phase],
            _ => vec![phase],
        };
        for (suffix, hook) in std::mem::take(&mut self.lifecycle) {
            let name = format!("{}.{suffix}", self.name);
            let check = |&phase: &Phase| match self.holds(cx, subject, phase, &suffix, &hook) {
                Ok(holds) => holds.then_some(Ok(phase)),
                // Until the step has ended, the expression may read outputs that it does not have yet.
                Err(error) => phase.is_final().then_some(Err(error)),
            };
            let due = if cx.status.has_begun(&name) { Some(Ok(phase)) } else { phases.iter().find_map(check) };
            match due {
                Some(phase) => self.fire(cx, subject, name, &hook, phase),
                None => self.lifecycle.push((suffix, hook)),
            }
        }
    }

    fn fire_exit_hook(&mut self, cx: &mut Context, subject: NodeKey) {
        let Some(mut hook) = self.exit.take() else { return };
        let name = format!("{}.onExit", self.name);
        let phase = cx.status.nodes[subject].phase;
        let mut due = Ok(phase);
        if !cx.status.has_begun(&name) {
            if matches!(cx.halt(true), Some(Halt::Shutdown(_))) || (self.step.is_some() && !phase.is_completed()) {
                return;
            }
            if !hook.expression.is_empty() {
                match self.holds(cx, subject, phase, EXIT, &hook) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => due = Err(error),
                }
            }
        }
        if hook.arguments.as_ref().is_none_or(|arguments| *arguments == Arguments::default()) {
            hook.arguments = cx.workflow.spec.arguments.clone();
        }
        self.place.on_exit = true;
        self.fire(cx, subject, name, &hook, due);
    }

    fn holds(&self, cx: &Context, subject: NodeKey, phase: Phase, field: &str, hook: &Hook) -> Result<bool, String> {
        self.evaluate(cx, subject, phase, field, |evaluator| evaluator.condition(&hook.expression))
            .map_err(|error| format!("hook expression '{}': {error}", hook.expression))
    }

    /// `phase` is the one that made the hook due, or why that could not be told.
    fn fire(&mut self, cx: &mut Context, subject: NodeKey, name: String, hook: &Hook, phase: Result<Phase, String>) {
        // The workflow's exit handler is a second root.
        let is_root = self.step.is_none() && self.place.on_exit;
        let place = Place {
            container: self.place.boundary(),
            parents: if is_root { Vec::new() } else { vec![subject] },
            name_start: 0,
            is_hook: true,
            captures_result: false,
            ..self.place.clone()
        };
        let existing = cx.status.nodes.decided(&name);
        let arguments =
            hook.arguments.as_ref().filter(|_| existing.is_none_or(|node| !cx.status.nodes.has_its_inputs(node)));
        let firing = phase.and_then(|phase| {
            self.evaluate(cx, subject, phase, &name, |evaluator| {
                let reference = evaluator.part(&hook.template_ref)?;
                let target =
                    Target::named(&self.home, &evaluator.text(&hook.template)?.as_ref().into(), reference.as_ref());
                Ok((target, Passed::new(arguments, evaluator, Unresolved::Keep)?))
            })
        });
        match firing {
            Ok((target, passed)) => {
                self.fired += 1;
                self.running.push(self.fired);
                // What made the hook due may have passed by the time of a restore.
                let durability = if existing.is_none() { Durability::MustPersist } else { Durability::Derivable };
                let parent = cx.scheduler.queue.as_parent(self.fired);
                cx.scheduler.queue.start(Call::frame(parent, name, place, target, passed, durability));
            }
            Err(message) => {
                let target = Target::named(&self.home, &hook.template, hook.template_ref.as_ref());
                place.fail_call(cx, &name, &target, &message);
            }
        }
    }

    /// Evaluates as if the watched node were in `phase`.
    fn evaluate<T>(
        &self,
        cx: &Context,
        subject: NodeKey,
        phase: Phase,
        field: &str,
        evaluate: impl FnOnce(&mut Evaluator<'_>) -> T,
    ) -> T {
        let Some((body, index)) = &self.step else {
            let extra = Table::from([("workflow.status".to_owned(), workflow::outcome(phase).as_str().into())]);
            let mut evaluator = cx.evaluator(None, field);
            evaluator.variables.extra = Some(&extra);
            return evaluate(&mut evaluator);
        };
        let root = body.compiled().sibling_root();
        let step = &body.compiled().step(*index).name;
        // Among steps, an item's status also goes by the name of its node.
        let names = [step.as_str(), &cx.status.nodes[subject].display_name];
        let extra: Table =
            names.into_iter().map(|name| (format!("{root}.{name}.status"), phase.as_str().into())).collect();
        let mut evaluator = body.evaluator(cx, &self.name, field);
        if let Some(siblings) = &mut evaluator.variables.siblings {
            siblings.own = Some((step, subject));
        }
        evaluator.variables.item = self.item.as_ref();
        evaluator.variables.extra = Some(&extra);
        evaluate(&mut evaluator)
    }
}
