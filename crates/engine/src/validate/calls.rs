//! The rules for steps, and those that DAG tasks share with them.

use std::collections::HashSet;

use argosy_core::{Step, Template};

use super::names::{Names, Naming};
use super::problems::{Path, Problems};
use super::variables::{Scope, Siblings};
use super::workflow::{Validator, check_hooks};
use super::{arguments, order, spelling};
use crate::library::has_tag;

impl<'a> Validator<'a> {
    pub(super) fn check_steps(
        &self,
        path: Path<'_>,
        home: usize,
        scope: Scope<'_>,
        template: &'a Template,
        problems: &mut Problems,
    ) {
        let groups = template.steps.iter().enumerate();
        let steps = || groups.clone().flat_map(|(group, steps)| steps.0.iter().map(move |step| (group, step)));
        let mut siblings = Siblings { root: "steps", ..Siblings::default() };
        for (position, (group, step)) in steps().enumerate() {
            let is_repeat = *siblings.positions.entry(&step.name).or_insert(position) != position;
            Naming::Node.check(format_args!("{path}.steps[{group}]"), &step.name, is_repeat, problems);
            let path = format_args!("{path}.steps[{group}].{}", step.name);
            siblings.has_tagged_name |= has_tag(&step.name);
            siblings.calls.push((step, self.callee(path, home, step, problems)));
        }
        // In Argo, a loop's items stay in scope for the steps after it.
        let mut items = Names::default();
        for (position, (group, step)) in steps().enumerate() {
            let path = format_args!("{path}.steps[{group}].{}", step.name);
            spelling::check_only_step_fields(path, step, problems);
            check_hooks(path, &step.hooks, problems);
            add_item_keys(step, &mut items);
            let scope = scope.among(&siblings, Some(position), &items);
            self.check_call(path, home, siblings.calls[position], scope, problems);
        }
        scope.among(&siblings, None, &items).check_outputs(path, problems);
        if problems.is_of_warnings {
            for (group, steps) in groups.filter(|(_, steps)| steps.0.len() > 1) {
                // The validator has refused what a step reads of those after it.
                let mut before = HashSet::new();
                for step in &steps.0 {
                    order::check_step(format_args!("{path}.steps[{group}].{}", step.name), step, &before, problems);
                    before.insert(step.name.as_str());
                }
            }
        }
    }

    /// The template that a step or task runs, if that is known.
    pub(super) fn callee(
        &self,
        path: Path<'_>,
        home: usize,
        step: &'a Step,
        problems: &mut Problems,
    ) -> Option<&'a Template> {
        let fault = match (&step.template_ref, step.template.get()) {
            (Some(_), Some(_)) => "template name cannot be specified with templateRef",
            (Some(reference), None) if reference.name.is_empty() => "templateRef.name is required",
            (Some(reference), None) if reference.template.is_empty() => "templateRef.template is required",
            _ if step.inline.is_some() => return step.inline.as_deref(),
            (None, None) => "needs one of: template, templateRef, inline",
            _ => return self.resolve(path, home, step.into(), problems),
        };
        problems.add(path, fault);
        None
    }

    pub(super) fn check_call(
        &self,
        path: Path<'_>,
        home: usize,
        (step, callee): (&'a Step, Option<&'a Template>),
        scope: Scope<'_>,
        problems: &mut Problems,
    ) {
        spelling::check_step(path, step, problems);
        let loops = [!step.with_items.is_empty(), !step.with_param.is_empty(), step.with_sequence.is_some()];
        if loops.iter().filter(|given| **given).count() > 1 {
            problems.add(path, "only one of withItems, withParam, withSequence can be specified");
        }
        if step.with_sequence.as_ref().is_some_and(|sequence| sequence.count.is_some() && sequence.end.is_some()) {
            problems.add(path, "only one of count or end can be defined in withSequence");
        }
        if let Some(given) = &step.arguments {
            arguments::check(format_args!("{path}.arguments"), given, false, problems);
        }
        if let Some(callee) = callee {
            arguments::check_supplied(path, step.arguments.as_ref(), callee, problems);
        }
        scope.check_step(path, step, problems);
        if let Some(inline) = &step.inline {
            let path = format_args!("{path}.inline");
            problems.beyond_argo(|problems| self.check_template(path, inline, home, Some(scope), problems));
        }
    }
}

/// Adds what may follow `item.` in the step's tags.
pub(super) fn add_item_keys<'a>(step: &'a Step, keys: &mut Names<'a>) {
    if !step.with_param.is_empty() || step.with_items.iter().any(|item| item.is_array()) {
        return keys.open();
    }
    let objects = step.with_items.iter().filter_map(|item| item.as_object());
    keys.extend(objects.flat_map(|fields| fields.keys().map(String::as_str)));
}
