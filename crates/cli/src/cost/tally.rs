//! Adds up the pods of workflows.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use argosy_core::usage::Usage;
use argosy_core::{NodeKind, NodeStatus, Template, Workflow};
use argosy_repair::{Calls, Names, Templates, Tree};
use jiff::Timestamp;

use super::estimate;

/// A node's times are in whole seconds, so one that began and ended in the same second took this long on average.
const UNDER_A_SECOND: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Dimension {
    Step,
    Template,
    Workflow,
    Namespace,
    Label(String),
}

impl Dimension {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(match (text, text.split_once([':', '='])) {
            ("step", _) => Self::Step,
            ("template", _) => Self::Template,
            ("workflow", _) => Self::Workflow,
            ("namespace", _) => Self::Namespace,
            (_, Some(("label", key))) if !key.is_empty() => Self::Label(key.to_owned()),
            _ => return Err("expected step, template, workflow, namespace or label:KEY"),
        })
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step => formatter.write_str("step"),
            Self::Template => formatter.write_str("template"),
            Self::Workflow => formatter.write_str("workflow"),
            Self::Namespace => formatter.write_str("namespace"),
            Self::Label(key) => write!(formatter, "label:{key}"),
        }
    }
}

/// The time that pods have spent in one way.
#[derive(Clone, Debug, Default)]
pub(super) struct Spent {
    pub seconds: f64,
    /// By resource, the amount requested times the seconds.
    pub resources: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sum {
    pub pods: usize,
    /// How many of them were worked out from their templates.
    pub estimated: usize,
    pub without_requests: usize,
    pub work: Spent,
    pub start: Spent,
}

pub(super) struct Tally {
    pub dimensions: Vec<Dimension>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub now: Timestamp,
    /// The pods that are at work, by their workflows' UIDs and their nodes' IDs.
    pub running: HashMap<String, HashMap<String, Usage>>,
    /// By the value of each dimension.
    pub sums: BTreeMap<Vec<String>, Sum>,
    pub total: Sum,
    pub workflows: usize,
}

impl Sum {
    fn add(&mut self, usage: &Usage, is_estimate: bool) {
        self.pods += 1;
        self.estimated += usize::from(is_estimate);
        self.without_requests += usize::from(usage.requests.is_empty());
        for (spent, seconds) in [(&mut self.work, usage.work), (&mut self.start, usage.start)] {
            spent.seconds += seconds;
            for (name, amount) in &usage.requests {
                *spent.resources.entry(name.clone()).or_default() += amount * seconds;
            }
        }
    }
}

impl Tally {
    pub(super) fn new(
        dimensions: Vec<Dimension>,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let (running, sums, total) = Default::default();
        Self { dimensions, since, until, now, running, sums, total, workflows: 0 }
    }

    /// The workflow must have its nodes in `status.nodes`.
    pub(super) fn add(&mut self, workflow: &Workflow) {
        let Some(status) = &workflow.status else { return };
        let (metadata, tree, templates) = (&workflow.metadata, Tree::new(&status.nodes), Templates::of(workflow));
        let (names, calls) = (Names::new(metadata, &tree), Calls::new(&tree, templates));
        let running = self.running.remove(metadata.uid.as_str()).unwrap_or_default();
        let mut fixed = HashMap::<*const Template, BTreeMap<String, f64>>::new();
        let before = self.total.pods;
        for at in tree.all().filter(|&at| tree.kind(at) == NodeKind::Pod) {
            let node = tree.nodes[at];
            let Some(began) = node.started_at.get().filter(|began| self.covers(*began)) else { continue };
            let known = Usage::parse(&node.usage).or_else(|| running.get(node.id.as_str()).cloned());
            // A step that took its result from the cache, or that no machine would take, has no host.
            if known.is_none() && node.host_node_name.is_empty() {
                continue;
            }
            let is_estimate = known.is_none();
            let usage = known.unwrap_or_else(|| {
                let requests = calls.templates[at].map(|template| {
                    let estimate = || estimate::requests(templates.spec, template, node);
                    let is_fixed = estimate::is_fixed(templates.spec, template);
                    if is_fixed { fixed.entry(template).or_insert_with(estimate).clone() } else { estimate() }
                });
                let ended = node.finished_at.get().or(status.finished_at.get()).unwrap_or(self.now);
                let work = ended.duration_since(began).as_secs_f64().max(UNDER_A_SECOND);
                Usage { start: 0.0, work, requests: requests.unwrap_or_default() }
            });
            let value = |dimension: &Dimension| match dimension {
                Dimension::Step if names.outline(at).is_empty() => node.template().to_owned(),
                Dimension::Step => names.outline(at).to_owned(),
                Dimension::Template => template_name(node),
                Dimension::Workflow => metadata.name.to_string(),
                Dimension::Namespace => metadata.namespace.to_string(),
                Dimension::Label(key) => metadata.labels.text(key).unwrap_or_default().to_owned(),
            };
            self.sums.entry(self.dimensions.iter().map(value).collect()).or_default().add(&usage, is_estimate);
            self.total.add(&usage, is_estimate);
        }
        self.workflows += usize::from(self.total.pods > before);
    }

    fn covers(&self, moment: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= moment) && self.until.is_none_or(|until| moment <= until)
    }
}

/// With the name of its WorkflowTemplate before a slash, if a `templateRef` leads to it.
fn template_name(node: &NodeStatus) -> String {
    let scope = node.template_scope.split_once('/').filter(|(kind, _)| *kind != "local").map(|(_, name)| name);
    let library = node.template_ref.as_ref().map(|reference| reference.name.as_str()).or(scope);
    let name = if node.template().is_empty() { "(inline)" } else { node.template() };
    library.map_or_else(|| name.to_owned(), |library| format!("{library}/{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_without_a_record_is_estimated_from_its_template_and_is_never_free() {
        let workflow = argosy_core::yaml::parse(
            r#"
metadata: {name: w}
spec:
  templates:
    - name: t
      container: {resources: {limits: {memory: 1Ki, nvidia.com/gpu: 1}}}
      sidecars: [{name: proxy, resources: {requests: {cpu: 1}}}]
      podSpecPatch: '{"containers": [{"name": "main", "resources": {"requests": {"cpu": "{{inputs.parameters.n}}"}}}]}'
status:
  nodes:
    a: {name: "w.s(0:a)", type: Pod, startedAt: "2026-01-01T00:00:00Z", argosyUsage: start=2 work=0.25 cpu=4}
    b: {name: "w.s(1:b)", type: Pod, templateName: t, hostNodeName: host, inputs: {parameters: [{name: "n", value: "3"}]},
        startedAt: "2026-01-01T00:00:00Z", finishedAt: "2026-01-01T00:00:00Z"}
    cached: {name: "w.s(2:c)", type: Pod, templateName: t, startedAt: "2026-01-01T00:00:00Z"}
"#,
        );
        let mut tally = Tally::new(vec![Dimension::Step], None, None, Timestamp::UNIX_EPOCH);
        tally.add(&serde_json::from_value(workflow.unwrap()).unwrap());
        let sum = &tally.sums[&vec!["s".to_owned()]];
        assert_eq!((sum.pods, sum.estimated, sum.work.seconds, sum.start.resources["cpu"]), (2, 1, 0.75, 8.0));
        assert_eq!(Vec::from_iter(sum.work.resources.values().copied()), [3.0, 512.0, 0.5]);
    }
}
