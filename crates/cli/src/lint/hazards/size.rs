//! Estimates how many nodes a workflow makes, as far as its spec says.

use std::collections::HashMap;

use argosy_core::{IntOrString, Parameter, Step, Template};
use serde::de::IgnoredAny;

use crate::manifests::{Manifests, Object};

/// No run goes deeper.
const MAX_DEPTH: usize = 100;

pub(super) struct NodeCounter<'a> {
    manifests: &'a Manifests,
    parameters: Vec<&'a Parameter>,
    /// A template that calls itself counts once.
    counted: HashMap<*const Template, u64>,
}

impl<'a> NodeCounter<'a> {
    pub(super) fn new(manifests: &'a Manifests, user: &'a Object) -> Self {
        let specs = [user, manifests.home(user)].into_iter().filter_map(|object| object.decoded().ok());
        let parameters = specs.flat_map(|decoded| decoded.spec.parameters()).collect();
        Self { manifests, parameters, counted: HashMap::new() }
    }

    /// How many times the step runs. A list that is made at run time counts as one.
    pub(super) fn items(&self, step: &Step) -> u64 {
        let number = |bound: &Option<IntOrString>| self.resolve(&bound.as_ref()?.to_string()).parse::<i64>().ok();
        let items = match (&step.with_sequence, step.with_param.get()) {
            (Some(sequence), _) => number(&sequence.count).and_then(|count| count.try_into().ok()).or_else(|| {
                Some(number(&sequence.end)?.abs_diff(number(&sequence.start).unwrap_or(0)).saturating_add(1))
            }),
            (_, Some(list)) => {
                serde_json::from_str::<Vec<IgnoredAny>>(self.resolve(list)).ok().map(|it| it.len() as u64)
            }
            _ => Some(step.with_items.len() as u64),
        };
        items.unwrap_or(1).max(1)
    }

    /// The nodes of one run of the step's template.
    pub(super) fn of_call(&mut self, home: &'a Object, step: &'a Step, depth: usize) -> u64 {
        let inline = step.inline.as_deref().map(|template| (home, template));
        let callee = inline.or_else(|| self.manifests.callee(home, &step.template, step.template_ref.as_ref()));
        callee.map_or(1, |(home, template)| self.of_template(home, template, depth + 1))
    }

    pub(super) fn of_template(&mut self, home: &'a Object, template: &'a Template, depth: usize) -> u64 {
        let known = self.counted.get(&std::ptr::from_ref(template)).copied();
        if let Some(nodes) = known.or((depth > MAX_DEPTH).then_some(1)) {
            return nodes;
        }
        self.counted.insert(template, 1);
        let members = template.container_set.as_ref().map_or(0, |set| set.containers.len());
        let mut nodes = (1 + usize::from(template.retry_strategy.is_some()) + template.steps.len() + members) as u64;
        for step in template.calls() {
            nodes = nodes.saturating_add(self.items(step).saturating_mul(self.of_call(home, step, depth)));
        }
        self.counted.insert(template, nodes);
        nodes
    }

    /// The value of the workflow's parameter that the text stands for, or else the text.
    pub(super) fn resolve<'t>(&'t self, text: &'t str) -> &'t str {
        let name = text.trim().strip_prefix("{{").and_then(|tag| tag.strip_suffix("}}"));
        let name = name.and_then(|name| name.trim().strip_prefix("workflow.parameters."));
        name.and_then(|name| self.parameters.iter().find(|it| it.name == name)?.value.as_deref()).unwrap_or(text)
    }
}
