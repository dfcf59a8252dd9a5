//! Loops whose items are not what they should be, and workflows that are too large or too wide.

use argosy_core::{Step, Template};
use argosy_engine::worker_pool;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::size::NodeCounter;
use super::{Subject, Warnings, flow, is_fixed, tags};
use crate::manifests::{Trail, for_each_string};

/// About how many compressed nodes fit in a workflow.
const STORABLE_NODES: u64 = 15_000;
/// Half of the most that a workflow may take.
const LARGE_SPEC_BYTES: usize = 512 << 10;
const WIDE_LOOP: u64 = 1_000;

pub(super) struct Loops<'a> {
    subject: Subject<'a>,
    counter: NodeCounter<'a>,
    is_too_large: bool,
}

impl<'a> Loops<'a> {
    pub(super) fn new(subject: Subject<'a>) -> Self {
        Self { subject, counter: NodeCounter::new(subject.manifests, subject.object), is_too_large: false }
    }

    pub(super) fn check_whole(&mut self, at: &Trail<'_>, out: &mut Warnings) {
        if let Some(template) = self.subject.entrypoint().filter(|_| !self.is_too_large) {
            let nodes = self.counter.of_template(self.subject.home, template, 0);
            self.check_size(nodes, "the workflow", &at.key("entrypoint"), out);
        }
        let bytes = self.subject.object.spec_value().to_string().len();
        if bytes > LARGE_SPEC_BYTES {
            let message =
                format!("the spec takes {} KiB of the 1 MiB that a workflow has with its status", bytes >> 10);
            out.add(at, message, "use loops, and keep scripts and data in images or artifacts".to_owned());
        }
    }

    /// `value` is the step as it is written.
    pub(super) fn check_step(
        &mut self,
        holder: &Template,
        (step, value): (&'a Step, &Value),
        at: &Trail<'_>,
        out: &mut Warnings,
    ) {
        let key = match step.with_sequence {
            Some(_) => "withSequence",
            None if step.with_items.is_empty() => "withParam",
            None => "withItems",
        };
        let (items_at, callee) = (at.key(key), self.subject.callee(step));
        let list = self.counter.resolve(&step.with_param);
        if is_fixed(list) && serde_json::from_str::<Option<Vec<IgnoredAny>>>(list).is_err() {
            let help = r#"write it as in '["a", "b"]', or use `withItems`"#.to_owned();
            let subject = if list == step.with_param.as_str() { "this" } else { "the parameter's value" };
            out.add(&items_at, format!("{subject} is not a JSON list, so the step will end in an error"), help);
        }
        check_items(step, value, callee, &items_at, out);
        if let Some(callee) = callee {
            flow::check_loop(step, callee, &items_at, out);
        }
        let (items, each) = (self.counter.items(step), self.counter.of_call(self.subject.object, step, 0));
        if each <= STORABLE_NODES {
            self.check_size(items.saturating_mul(each), "this loop", &items_at, out);
        }
        if items >= WIDE_LOOP {
            self.check_width(holder, callee, items, &items_at, out);
        }
    }

    fn check_size(&mut self, nodes: u64, subject: &str, at: &Trail<'_>, out: &mut Warnings) {
        let is_offloaded = self.subject.manifests.config.persistence.as_ref().is_some_and(|it| it.offloads());
        if nodes > STORABLE_NODES && !is_offloaded {
            self.is_too_large = true;
            let message =
                format!("{subject} makes up to {nodes} nodes, and a status outgrows etcd at about {STORABLE_NODES}");
            let help = "give each step more of the work, or set `persistence.nodeStatusOffLoad` for the controller";
            out.add(at, message, help.to_owned());
        }
    }

    fn check_width(
        &self,
        holder: &Template,
        callee: Option<&Template>,
        items: u64,
        at: &Trail<'_>,
        out: &mut Warnings,
    ) {
        let Subject { manifests, spec, .. } = self.subject;
        let defaults = manifests.config.workflow_defaults.as_ref();
        let parallelism = holder.parallelism.or(spec.parallelism).or(defaults.and_then(|it| it.spec.parallelism));
        let is_limited = parallelism.is_some() || callee.is_some_and(|callee| callee.synchronization.is_some());
        let poolable = callee.filter(|callee| worker_pool::obstacle(callee).is_none());
        let inherited = spec.template_defaults.as_deref();
        let is_pooled =
            poolable.is_some_and(|callee| inherited.into_iter().chain([callee]).any(worker_pool::is_requested));
        if !is_limited && !is_pooled {
            let help = match poolable {
                Some(_) => {
                    "set `parallelism` on the template or the workflow; or, if the steps are short, run them on a worker pool"
                }
                None => "set `parallelism` on the template or the workflow",
            };
            out.add(at, format!("this loop starts {items} steps at once"), help.to_owned());
        }
    }
}

/// A sequence, or a loop over a template that takes nothing, is meant to do the same many times.
fn check_items(step: &Step, value: &Value, callee: Option<&Template>, at: &Trail<'_>, out: &mut Warnings) {
    let fields = || value.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with("with"));
    let takes_inputs = callee.is_some_and(|callee| !callee.input_parameters().is_empty());
    if takes_inputs
        && step.with_sequence.is_none()
        && !fields().any(|(_, field)| tags::mentions(field, "item"))
        && !callee.is_some_and(|callee| is_repetition(step, callee))
    {
        out.add(
            at,
            "the step never reads its item, so it does the same for each",
            "pass {{item}} as an argument".to_owned(),
        );
    }
    if !step.when.is_empty() {
        return;
    }
    let mut keys = Vec::new();
    for_each_string(&value["arguments"], at, &mut |text, _| {
        keys.extend(tags::plain_reads(text).filter_map(|name| name.strip_prefix("item.")).map(String::from));
    });
    // Validation has refused a key that no item has.
    for key in keys.iter().filter(|key| step.with_items.iter().any(|item| item.get(key).is_some())) {
        if let Some(index) = step.with_items.iter().position(|item| item.get(key).is_none()) {
            out.add(&at.index(index), format!("this item has no {key}, so its step will end in an error"), None);
        }
    }
}

/// Whether the items only count, as in `[1, 2, 3]`, and each input gets a variable, so that none is left for the item.
fn is_repetition(step: &Step, callee: &Template) -> bool {
    let listed = || step.with_items.iter().map(Value::as_u64).collect();
    let numbers: Option<Vec<u64>> = serde_json::from_str(&step.with_param).ok().or_else(listed);
    let counts = |numbers: Vec<u64>| !numbers.is_empty() && numbers.iter().copied().eq(1..=numbers.len() as u64);
    let variables = step.parameters().iter().filter(|it| it.value.as_deref().is_some_and(|value| value.contains("{{")));
    numbers.is_some_and(counts)
        && callee.input_parameters().iter().all(|input| variables.clone().any(|it| it.name == input.name))
}
