//! Follows calls from a spec to every template that it can run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use argosy_core::{Hook, Step, Template, TemplateRef, WorkflowSpec};

use super::{Library, LibraryKey};

/// How a step, task, hook or exit handler names its template.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub template: &'a str,
    pub reference: Option<&'a TemplateRef>,
}

impl<'a> Call<'a> {
    pub(crate) fn local(template: &'a str) -> Self {
        Self { template, reference: None }
    }
}

impl<'a> From<&'a Step> for Call<'a> {
    fn from(step: &'a Step) -> Self {
        Self { template: &step.template, reference: step.template_ref.as_ref() }
    }
}

impl<'a> From<&'a Hook> for Call<'a> {
    fn from(hook: &'a Hook) -> Self {
        Self { template: &hook.template, reference: hook.template_ref.as_ref() }
    }
}

/// Where a call leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// The template at this position of [`Reach::templates`].
    Template(usize),
    /// A tag decides, so only the run can tell.
    Dynamic,
    Undefined,
}

/// A named template. Inline ones are part of the template that holds them.
#[derive(Clone, Copy)]
pub(crate) struct Reached<'a> {
    pub template: &'a Template,
    /// The spec that defines it, where its own calls are looked up.
    pub home: usize,
}

struct Home<'a> {
    key: Option<&'a LibraryKey>,
    /// Each template, and its position in [`Reach::templates`] once it is reached.
    templates: HashMap<&'a str, (&'a Template, Option<usize>)>,
}

/// All the templates of a spec, and those of the library that they call, directly or not.
pub(crate) struct Reach<'a> {
    /// The spec's own come first, in their order.
    pub templates: Vec<Reached<'a>>,
    pub unfetched: BTreeSet<LibraryKey>,
    homes: Vec<Home<'a>>,
    home_by_key: BTreeMap<(bool, &'a str), usize>,
}

impl<'a> Reach<'a> {
    /// The home of the spec's own templates.
    pub(crate) const OWN: usize = 0;

    pub(crate) fn new(spec: &'a WorkflowSpec, library: &'a Library) -> Self {
        let own = spec.templates.iter().enumerate().rev();
        let own = own.map(|(position, template)| (template.name.as_str(), (template, Some(position))));
        let mut reach = Self {
            templates: spec.templates.iter().map(|template| Reached { template, home: Self::OWN }).collect(),
            unfetched: BTreeSet::new(),
            homes: vec![Home { key: None, templates: own.collect() }],
            home_by_key: BTreeMap::new(),
        };
        for hook in spec.hooks.values() {
            reach.follow(Self::OWN, hook.into(), library);
        }
        let mut next = 0;
        while let Some(Reached { template, home }) = reach.templates.get(next).copied() {
            reach.follow_calls(home, template, library);
            next += 1;
        }
        reach
    }

    /// The WorkflowTemplate that a home is, unless it is the spec itself.
    pub(crate) fn key(&self, home: usize) -> Option<&'a LibraryKey> {
        self.homes[home].key
    }

    /// Where a call in one of the reached templates leads.
    pub(crate) fn target(&self, home: usize, call: Call<'_>) -> Target {
        let (home, name) = match call.reference {
            Some(reference) if has_tag(&reference.name) || has_tag(&reference.template) => return Target::Dynamic,
            Some(reference) => (self.home_of(reference), reference.template.as_str()),
            None if has_tag(call.template) => return Target::Dynamic,
            None => (Some(home), call.template),
        };
        home.and_then(|home| self.homes[home].templates.get(name)?.1).map_or(Target::Undefined, Target::Template)
    }

    fn home_of(&self, reference: &TemplateRef) -> Option<usize> {
        self.home_by_key.get(&(reference.cluster_scope == Some(true), reference.name.as_str())).copied()
    }

    fn follow_calls(&mut self, home: usize, template: &'a Template, library: &'a Library) {
        let mut holders = vec![template];
        while let Some(holder) = holders.pop() {
            for step in holder.calls() {
                holders.extend(step.inline.as_deref());
                self.follow(home, step.into(), library);
                self.follow(home, Call::local(&step.on_exit), library);
                for hook in step.hooks.values() {
                    self.follow(home, hook.into(), library);
                }
            }
        }
    }

    fn follow(&mut self, home: usize, call: Call<'a>, library: &'a Library) {
        let (home, name) = match call.reference {
            Some(reference) => match self.open(reference, library) {
                Some(home) => (home, reference.template.as_str()),
                None => return,
            },
            None if home == Self::OWN => return,
            None => (home, call.template),
        };
        if let Some((template, position @ None)) = self.homes[home].templates.get_mut(name) {
            *position = Some(self.templates.len());
            self.templates.push(Reached { template, home });
        }
    }

    fn open(&mut self, reference: &TemplateRef, library: &'a Library) -> Option<usize> {
        if let Some(home) = self.home_of(reference) {
            return Some(home);
        }
        if reference.name.is_empty() || has_tag(&reference.name) {
            return None;
        }
        let key = LibraryKey::from(reference);
        let Some((key, spec)) = library.specs.get_key_value(&key) else {
            self.unfetched.insert(key);
            return None;
        };
        let templates =
            spec.as_ref()?.templates.iter().rev().map(|template| (template.name.as_str(), (template, None)));
        let home = self.homes.len();
        self.homes.push(Home { key: Some(key), templates: templates.collect() });
        self.home_by_key.insert((key.cluster, &key.name), home);
        Some(home)
    }
}

fn has_tag(name: &str) -> bool {
    name.contains("{{")
}
