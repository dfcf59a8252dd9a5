//! Which step or task each node came from, and which template it ran.

use argosy_core::{NodeKind, Step, Template};
use argosy_expr::Depends;
use foldhash::HashMap;

use crate::templates::{Address, Templates};
use crate::tree::Tree;

/// Both lists go by the nodes' places in their [`Tree`].
pub struct Calls<'a> {
    pub source: Templates<'a>,
    /// An item and an attempt have their step. The entrypoint, a hook and a group of steps have none.
    pub steps: Vec<Option<&'a Step>>,
    pub templates: Vec<Option<&'a Template>>,
}

impl<'a> Calls<'a> {
    pub fn new(tree: &Tree<'_>, source: Templates<'a>) -> Self {
        let mut calls = Self { source, steps: Vec::new(), templates: Vec::new() };
        // Both a template's steps and the workflow's templates can be thousands.
        let mut by_name = HashMap::<*const Template, HashMap<&str, &Step>>::default();
        let mut by_address = HashMap::default();
        for at in tree.all() {
            let body = tree.body(at).and_then(|body| calls.templates[body]);
            let step = body.zip(step_name(tree, at)).and_then(|(body, name)| {
                let steps = by_name.entry(body).or_insert_with(|| body.calls().map(|it| (&*it.name, it)).collect());
                steps.get(name).copied()
            });
            let named = || *by_address.entry(Address::of(tree.nodes[at])).or_insert_with_key(|it| source.at(it));
            calls.templates.push(step.and_then(|step| step.inline.as_deref()).or_else(named));
            calls.steps.push(step);
        }
        calls
    }

    /// The steps that wait for this node's: the next group, or the tasks that depend on it.
    pub fn next_steps(&self, tree: &Tree<'_>, at: usize) -> Vec<&'a Step> {
        let Some((body, name)) = tree.body(at).and_then(|body| self.templates[body]).zip(step_name(tree, at)) else {
            return Vec::new();
        };
        let mut groups = body.steps.iter().skip_while(|group| group.0.iter().all(|step| step.name != name)).skip(1);
        let depends = |task: &&Step| dependencies(task).iter().any(|task| task == name);
        groups.next().map_or_else(|| body.calls().filter(depends).collect(), |group| group.0.iter().collect())
    }

    /// Whether the step's `continueOn` covers the way in which its node has ended.
    pub fn continues_on(&self, tree: &Tree<'_>, at: usize) -> bool {
        self.steps[at].and_then(|step| step.continue_on.as_ref()).is_some_and(|on| {
            Some(true) == if tree.nodes[at].phase == argosy_core::Phase::Failed { on.failed } else { on.error }
        })
    }
}

/// The tasks that a task waits for.
pub fn dependencies(task: &Step) -> Vec<String> {
    let parsed = task.depends.get().and_then(|text| Depends::parse(text).ok());
    parsed.as_ref().map_or(&*task.dependencies, Depends::tasks).to_vec()
}

/// The name of the step or task that the node came from.
pub fn step_name<'a>(tree: &Tree<'a>, at: usize) -> Option<&'a str> {
    let call = tree.call(at);
    let body = tree.body(call).filter(|_| tree.hooked[call].is_none() && tree.kind(call) != NodeKind::StepGroup)?;
    let (_, step) = tree.nodes[call].name.as_str().get(tree.nodes[body].name.len()..)?.split_once('.')?;
    step.split('(').next()
}

/// The node's place in its loop's list, if it is an item.
pub fn item_index(tree: &Tree<'_>, at: usize) -> Option<usize> {
    let name = tree.nodes[at].name.as_str().get(tree.nodes[tree.body(at)?].name.len()..)?;
    let item = name.split_once('.')?.1.strip_prefix(step_name(tree, at)?)?.strip_prefix('(');
    item.filter(|_| tree.call(at) == at)?.split_once(':')?.0.parse().ok()
}
