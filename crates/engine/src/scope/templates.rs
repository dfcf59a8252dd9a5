//! How a call names its template, and what is worked out once for every call of it.

use std::sync::{Arc, OnceLock};

use argosy_core::{NodeKind, Step, Template, TemplateKind, TemplateRef, Text};
use foldhash::{HashMap, HashSet};

use super::graph::{self, Task};
use crate::json::to_json;
use crate::library::LibraryKey;

/// The resource in which plain template names are looked up.
#[derive(Debug)]
pub(crate) struct Home {
    /// `None` for the workflow itself.
    pub library: Option<LibraryKey>,
    /// As a node's `templateScope`.
    pub scope: String,
}

impl Home {
    pub(crate) fn workflow(name: &str) -> Arc<Self> {
        Arc::new(Self { library: None, scope: format!("local/{name}") })
    }

    pub(crate) fn of(reference: &TemplateRef) -> Arc<Self> {
        let key = LibraryKey::from(reference);
        Arc::new(Self { scope: key.scope(), library: Some(key) })
    }
}

/// How a step or hook names its template.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub home: Arc<Home>,
    pub name: Text,
    pub reference: Option<Box<TemplateRef>>,
    pub inline: Option<Arc<Template>>,
}

impl Target {
    pub(crate) fn named(home: &Arc<Home>, name: &Text, reference: Option<&TemplateRef>) -> Self {
        Self { home: home.clone(), name: name.clone(), reference: reference.cloned().map(Box::new), inline: None }
    }
}

#[derive(Debug)]
pub(crate) struct Compiled {
    /// With `templateDefaults` applied.
    pub template: Arc<Template>,
    pub kind: TemplateKind,
    pub home: Arc<Home>,
    /// For a steps template: the group and the place in it of each step.
    places: Vec<(usize, usize)>,
    indices: HashMap<String, usize>,
    pub tasks: Vec<Task>,
    results_read: OnceLock<HashSet<String>>,
}

impl Compiled {
    pub(crate) fn new(template: Arc<Template>, home: Arc<Home>) -> Result<Self, String> {
        let kind = template.kind().ok_or_else(|| format!("template '{}' type is unknown", template.name))?;
        let groups = template.steps.iter().enumerate();
        let places = groups.flat_map(|(group, steps)| (0..steps.0.len()).map(move |place| (group, place))).collect();
        let indices = template.calls().enumerate().map(|(index, step)| (step.name.to_string(), index)).collect();
        let tasks = template.dag.as_ref().map(|dag| graph::link(&dag.tasks, &indices)).transpose()?.unwrap_or_default();
        Ok(Self { template, kind, home, places, indices, tasks, results_read: OnceLock::new() })
    }

    pub(crate) fn node_kind(&self) -> NodeKind {
        match self.kind {
            TemplateKind::Steps => NodeKind::Steps,
            TemplateKind::Dag => NodeKind::Dag,
            TemplateKind::Suspend => NodeKind::Suspend,
            TemplateKind::Http => NodeKind::Http,
            TemplateKind::Plugin => NodeKind::Plugin,
            _ => NodeKind::Pod,
        }
    }

    pub(crate) fn is_dag(&self) -> bool {
        self.kind == TemplateKind::Dag
    }

    pub(crate) fn sibling_root(&self) -> &'static str {
        if self.is_dag() { "tasks" } else { "steps" }
    }

    pub(crate) fn step_count(&self) -> usize {
        self.places.len() + self.tasks.len()
    }

    pub(crate) fn step_index(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }

    /// A step or task, counting through all groups.
    pub(crate) fn step(&self, index: usize) -> &Step {
        match (self.places.get(index), &self.template.dag) {
            (None, Some(dag)) => &dag.tasks[index - self.places.len()],
            _ => &self.template.steps[self.places[index].0].0[self.places[index].1],
        }
    }

    /// Whether anything in the template reads this step's `result`, which is otherwise not captured.
    pub(crate) fn reads_result(&self, step: &str) -> bool {
        let find = || {
            let json = to_json(&self.template);
            let readers: Vec<&str> = json.split(".outputs.result").collect();
            readers[..readers.len() - 1].iter().map(|before| last_name(before).to_owned()).collect()
        };
        self.results_read.get_or_init(find).contains(step)
    }
}

/// The step's name at the end of `steps.name`, `steps['name']` or `steps["name"]`.
fn last_name(text: &str) -> &str {
    let text = text.trim_end_matches([']', '\'', '"', '\\', '?']);
    text.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '-' && letter != '_').next().unwrap_or_default()
}
