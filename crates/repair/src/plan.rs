//! What a repair will do, step by step.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::{NodeKind, Phase, Step};
use foldhash::HashSet;
use serde::Serialize;

use crate::Run;
use crate::calls::{item_index, step_name};
use crate::changes::Effect;
use crate::fates::{Fate, Fates, is_daemon, reached};
use crate::names::listed;
use crate::tree::does_work;

/// Steps go by their paths, in the order in which they began.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub run_again: Vec<Rerun>,
    pub skipped: Vec<Skip>,
    /// The steps that never began, and may now.
    pub not_reached: Vec<String>,
    pub kept: Vec<String>,
    /// The failed steps that the workflow has got past. They do not run again.
    pub kept_failed: Vec<String>,
    /// The new image of each step that gets one.
    pub images: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// The IDs of the nodes whose pods are of no more use.
    #[serde(skip)]
    pub spent_nodes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rerun {
    pub step: String,
    /// The name of its node.
    pub node: String,
    pub cause: Cause,
    /// Whether a `when`, a `depends`, a hook's expression or a loop's list may come out otherwise, so that it does not run.
    pub conditional: bool,
}

#[derive(Debug, Serialize)]
pub struct Skip {
    pub step: String,
    /// The name of its node.
    pub node: String,
    pub outputs: BTreeMap<String, String>,
}

/// Why a step runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cause {
    Failed,
    /// The person named it, or a template around it.
    Chosen,
    /// It comes after a step that runs again or is skipped.
    After,
    Hook,
    Daemon,
    ListChanged,
}

impl Rerun {
    pub fn remark(&self) -> String {
        format!("{}{}", self.cause.describe(), if self.conditional { ", if its condition holds again" } else { "" })
    }
}

impl Skip {
    pub fn remark(&self) -> String {
        Vec::from_iter(self.outputs.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")
    }
}

impl Cause {
    fn describe(self) -> &'static str {
        match self {
            Self::Failed => "it failed",
            Self::Chosen => "you chose it",
            Self::After => "it comes later",
            Self::Hook => "it is a hook or exit handler",
            Self::Daemon => "it is a daemon, which the others may need",
            Self::ListChanged => "its loop's list may have changed",
        }
    }
}

impl Plan {
    /// What to say of a step: this, and its new image if it gets one.
    pub fn remark(&self, step: &str, own: String) -> String {
        let image = self.images.get(step).map(|image| format!("with the image {image}"));
        Vec::from_iter(Some(own).filter(|own| !own.is_empty()).into_iter().chain(image)).join("; ")
    }

    pub(crate) fn new(run: &Run<'_>, fates: &Fates, effects: &[Option<Effect>]) -> Self {
        let tree = &run.tree;
        let is_conditional = conditions(run, fates);
        let mut plan = Self::default();
        let mut order = Vec::from_iter(tree.all().filter(|&at| run.names.is_live[at]));
        order.sort_by_key(|&at| (tree.nodes[at].started_at, tree.nodes[at].name.len()));
        for at in order {
            let (node, step) = (tree.nodes[at], || run.names.path(at).to_owned());
            let was_tried = does_work(node.kind)
                || node.kind == NodeKind::Skipped && (node.phase.is_completed() || node.outputs.is_some());
            let cause = match fates[at] {
                Fate::Dropped(Cause::Failed) if is_daemon(run, at) => Some(Cause::Daemon),
                Fate::Dropped(cause) => Some(cause),
                _ => fates.restarts_daemon(run, at).then_some(Cause::Daemon),
            };
            match cause {
                Some(cause) if was_tried => {
                    let node = tree.nodes[tree.call(at)].name.to_string();
                    plan.run_again.push(Rerun { step: step(), node, cause, conditional: is_conditional[at] });
                }
                Some(_) if node.kind == NodeKind::Skipped => plan.not_reached.push(step()),
                None if fates.keeps_work(run, at) && node.phase.is_unsuccessful() => plan.kept_failed.push(step()),
                None if fates.keeps_work(run, at) => plan.kept.push(step()),
                _ => {}
            }
        }
        plan.not_reached.extend(unreached(run, fates).map(|(body, step)| run.names.path_within(body, &step.name)));
        plan.not_reached.extend(unfinished_loops(run, fates, effects));
        let stale = tree.all().filter(|&at| effects[at] == Some(Effect::StaleWork) && fates.keeps_work(run, at));
        let stale = Vec::from_iter(BTreeSet::from_iter(stale.map(|at| run.names.outline(at).to_owned())));
        if !stale.is_empty() {
            let steps = listed(stale.clone(), stale.len());
            plan.notes
                .push(format!("these steps are kept as they ran, without the change: {steps}. --from runs one again"));
        }
        let is_spent =
            |&at: &usize| tree.kind(at) == NodeKind::Pod && (fates.is_dropped(at) || fates.restarts_daemon(run, at));
        plan.spent_nodes = tree.all().filter(is_spent).map(|at| tree.nodes[at].id.to_string()).collect();
        plan
    }
}

/// The steps that have no node, in the templates that run on or again. Each comes after its template's node.
pub(crate) fn unreached<'a>(run: &Run<'a>, fates: &Fates) -> impl Iterator<Item = (usize, &'a Step)> {
    let tree = &run.tree;
    let known: HashSet<_> = tree.all().filter_map(|at| tree.body(at).zip(step_name(tree, at))).collect();
    let is_body = |&at: &usize| matches!(tree.kind(at), NodeKind::Steps | NodeKind::Dag) && run.names.is_live[at];
    let open = tree.all().filter(is_body).filter(|&at| !matches!(fates[at], Fate::Kept | Fate::Skipped));
    let steps = open
        .flat_map(|body| run.new.templates[body].into_iter().flat_map(|it| it.calls()).map(move |step| (body, step)));
    steps.filter(move |(body, step)| !known.contains(&(*body, step.name.as_str())))
}

/// The loops that go on, and may have items that have no node: they were cut short, or their lists have changed.
fn unfinished_loops(run: &Run<'_>, fates: &Fates, effects: &[Option<Effect>]) -> BTreeSet<String> {
    let (tree, spec) = (&run.tree, run.old.source.spec);
    let may_be_stopped = !spec.shutdown.is_empty() || spec.active_deadline_seconds.is_some();
    let mut loops = BTreeMap::<_, (&Step, usize, bool)>::new();
    for at in tree.all().filter(|&at| run.names.is_live[at] && item_index(tree, at).is_some()) {
        let is_open = tree.parents[at].is_some_and(|group| !matches!(fates[group], Fate::Kept | Fate::Skipped));
        let Some((body, step)) = tree.body(at).zip(run.new.steps[at]).filter(|_| is_open) else { continue };
        let fails_fast = run.old.templates[body].is_some_and(|template| template.fail_fast == Some(true));
        let (_, items, may_grow) = loops.entry((body, step.name.as_str())).or_insert((step, 0, false));
        *items += 1;
        *may_grow |= may_be_stopped || fails_fast || effects[at] == Some(Effect::StaleItem);
    }
    let has_more = |(step, items, may_grow): &(&Step, usize, bool)| match step.with_items.len() {
        0 => *may_grow,
        written => written > *items,
    };
    let unfinished = loops.into_iter().filter(|(_, found)| has_more(found));
    unfinished.map(|((body, step), _)| format!("{}(any further items)", run.names.path_within(body, step))).collect()
}

/// For each node, whether a condition that it ran under may come out otherwise, even if every step before it succeeds.
fn conditions(run: &Run<'_>, fates: &Fates) -> Vec<bool> {
    let tree = &run.tree;
    let is_after_change = reached(&fates.successors, tree.all().filter(|&at| fates[at] != Fate::Kept), |_| true);
    let mut is_decided_anew = vec![false; tree.nodes.len()];
    let mut has_condition = vec![false; tree.nodes.len()];
    for at in tree.all() {
        is_decided_anew[at] = is_after_change[at] || tree.parents[at].is_some_and(|parent| is_decided_anew[parent]);
        has_condition[at] = match tree.hooked[at] {
            Some(owner) => fates[owner] != Fate::Kept && hook_has_expression(run, at, owner),
            None if fates[at] == Fate::Dropped(Cause::ListChanged) => true,
            None => is_decided_anew[at] && run.new.steps[at].is_some_and(is_conditional),
        };
    }
    let is_task = |&at: &usize| tree.parents[at].is_some_and(|parent| tree.kind(parent) == NodeKind::Dag);
    let may_be_omitted =
        |at: &usize| has_condition[*at] || tree.nodes[*at].phase == Phase::Skipped && is_decided_anew[*at];
    let follows_one = reached(&fates.successors, tree.all().filter(is_task).filter(may_be_omitted), |_| true);
    for at in tree.all() {
        let outer = tree.hooked[at].or(tree.parents[at]);
        has_condition[at] |= follows_one[at] || outer.is_some_and(|outer| has_condition[outer]);
    }
    has_condition
}

fn is_conditional(step: &Step) -> bool {
    let sequence = serde_json::json!(step.with_sequence).to_string();
    let asks_for_other_ends =
        ["!", "Failed", "Errored", "Skipped", "Omitted"].iter().any(|word| step.depends.contains(word));
    let takes_success =
        step.depends.contains("||") && !step.depends.contains("&&") && step.depends.contains(".Succeeded");
    let has_open_list = [step.with_param.as_str(), &sequence].iter().any(|list| list.contains("outputs"));
    !step.when.is_empty() || has_open_list || asks_for_other_ends && !takes_success
}

fn hook_has_expression(run: &Run<'_>, hook: usize, owner: usize) -> bool {
    let hooks = run.new.steps[owner].map_or(&run.new.source.spec.hooks, |step| &step.hooks);
    !run.tree.nodes[hook].name.ends_with(".onExit") || hooks.get("exit").is_some_and(|exit| !exit.expression.is_empty())
}
