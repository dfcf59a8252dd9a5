//! Which steps new parameters or refreshed templates would have decided or run otherwise.

use std::collections::BTreeSet;

use argosy_core::{Phase, Step};
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::Run;
use crate::calls::{dependencies, item_index};
use crate::needs::variables;

/// What a change means for one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It is an item, and its loop may now have another in its place.
    StaleItem,
    /// It is an item that stays, and its loop has more now.
    LongerList,
    /// Its `when`, or an empty list, kept it from running, and may not now.
    StaleCondition,
    /// It did its work with other values or another template, or without waiting for a task that it now depends on.
    StaleWork,
}

/// By the nodes' places in their tree.
pub(crate) fn effects(run: &Run<'_>, is_refreshed: bool) -> Vec<Option<Effect>> {
    let tree = &run.tree;
    let (old, new) = (run.old.source.spec.parameters(), run.new.source.spec.parameters());
    let changed = new.iter().filter(|new| old.iter().any(|old| old.name == new.name && old.value != new.value));
    let changed = Vec::from_iter(changed.map(|parameter| parameter.name.as_str()));
    if changed.is_empty() && !is_refreshed {
        return vec![None; tree.nodes.len()];
    }
    let globals = BTreeSet::from_iter(changed.iter().map(|name| format!("workflow.parameters.{name}")));
    // For each call, the variables within its template that have new values.
    let mut scopes = Vec::<BTreeSet<String>>::new();
    // A loop's items share their step, so each text is searched once.
    let mut known = HashMap::<(*const Step, usize), Findings>::default();
    let mut effects = Vec::new();
    for at in tree.all() {
        let input = |name: &&str| format!("inputs.parameters.{name}");
        let (Some(old), Some(new), Some(body)) = (run.old.steps[at], run.new.steps[at], tree.body(at)) else {
            let inputs = changed.iter().map(input).filter(|_| tree.body(at).is_none());
            scopes.push(globals.iter().cloned().chain(inputs).collect());
            effects.push(None);
            continue;
        };
        let found = known.entry((new, body)).or_insert_with(|| {
            let reads = |text: Value, scope: &BTreeSet<String>| !variables(&text).is_disjoint(scope);
            let outer = &scopes[body];
            let inputs = new.parameters().iter().filter(|it| reads(json!(it.value), outer));
            let scope = globals.iter().cloned().chain(inputs.map(|it| input(&it.name.as_str()))).collect();
            let list = |step: &Step| json!([step.with_param, step.with_sequence]);
            let work = |step: &Step, template| json!([step.arguments, template]);
            Findings {
                has_new_list: list(old) != list(new) || reads(json!([list(new), new.with_items]), outer),
                has_new_condition: old.when != new.when || reads(json!(new.when), outer),
                has_new_work: work(old, run.old.templates[at]) != work(new, run.new.templates[at])
                    || reads(json!(run.new.templates[at]), &scope)
                    || dependencies(new).iter().any(|task| !dependencies(old).contains(task)),
                scope,
            }
        });
        scopes.push(found.scope.clone());
        effects.push(found.effect(run, at, old, new).filter(|_| run.names.is_live[at]));
    }
    effects
}

/// What has changed for one step in one call of its template.
struct Findings {
    scope: BTreeSet<String>,
    has_new_list: bool,
    has_new_condition: bool,
    has_new_work: bool,
}

impl Findings {
    fn effect(&self, run: &Run<'_>, at: usize, old: &Step, new: &Step) -> Option<Effect> {
        let (tree, node) = (&run.tree, run.tree.nodes[at]);
        let index = item_index(&run.tree, at);
        let was_passed_over = node.phase == Phase::Skipped && node.outputs.is_none() && tree.call(at) == at;
        let has_other_items = || index.is_none() && (self.has_new_list || old.with_items != new.with_items);
        if index.is_some_and(|index| self.has_new_list || old.with_items.get(index) != new.with_items.get(index)) {
            Some(Effect::StaleItem)
        } else if was_passed_over && (self.has_new_condition || has_other_items()) {
            Some(Effect::StaleCondition)
        } else if index.is_some() && new.with_items.len() > old.with_items.len() {
            Some(Effect::LongerList)
        } else {
            self.has_new_work.then_some(Effect::StaleWork)
        }
    }
}
