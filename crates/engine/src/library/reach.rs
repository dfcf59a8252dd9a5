//! Follows calls from a spec to every template that it can run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::replace;

use argosy_core::{Hook, Step, Template, TemplateRef, WorkflowSpec};

use super::{Library, LibraryKey};

/// How a step, task, hook or exit handler names its template.
#[derive(Clone, Copy)]
pub(crate) struct CalledTemplate<'a> {
    pub template: &'a str,
    pub reference: Option<&'a TemplateRef>,
}

impl<'a> CalledTemplate<'a> {
    pub(crate) fn local(template: &'a str) -> Self {
        Self { template, reference: None }
    }
}

impl<'a> From<&'a Step> for CalledTemplate<'a> {
    fn from(step: &'a Step) -> Self {
        Self { template: &step.template, reference: step.template_ref.as_ref() }
    }
}

impl<'a> From<&'a Hook> for CalledTemplate<'a> {
    fn from(hook: &'a Hook) -> Self {
        Self { template: &hook.template, reference: hook.template_ref.as_ref() }
    }
}

/// Where a call leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// The template at this position of [`Reach::templates`].
    Template(usize),
    /// A tag decides, or the WorkflowTemplate has not been looked up.
    Open,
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
    spec: &'a WorkflowSpec,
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
            homes: vec![Home { key: None, spec, templates: own.collect() }],
            home_by_key: BTreeMap::new(),
        };
        for hook in spec.hooks.values() {
            reach.follow(Self::OWN, hook.into(), library);
        }
        let mut next = 0;
        while let Some(Reached { template, home }) = reach.templates.get(next).copied() {
            calls_within(template).for_each(|call| reach.follow(home, call, library));
            next += 1;
        }
        reach
    }

    /// How a problem names a template of this home.
    pub(crate) fn path(&self, home: usize, template: &Template) -> String {
        let library = self.homes[home].key.map(|key| format!("{key}.")).unwrap_or_default();
        format!("{library}templates.{}", template.name)
    }

    /// Whether any template calls into the library.
    pub(crate) fn has_references(&self) -> bool {
        self.homes.len() > 1 || !self.unfetched.is_empty()
    }

    /// `None` for the spec's own templates.
    pub(crate) fn key(&self, home: usize) -> Option<&'a LibraryKey> {
        self.homes[home].key
    }

    pub(crate) fn spec(&self, home: usize) -> &'a WorkflowSpec {
        self.homes[home].spec
    }

    /// Where a call in one of the reached templates leads.
    pub(crate) fn target(&self, home: usize, call: CalledTemplate<'_>) -> Target {
        let (home, name) = match call.reference {
            Some(reference) => (self.home_of(reference), reference.template.as_str()),
            None => (Some(home), call.template),
        };
        if let Some(position) = home.and_then(|home| self.homes[home].templates.get(name)?.1) {
            return Target::Template(position);
        }
        let is_open = |reference: &TemplateRef| has_tag(&reference.name) || self.unfetched.contains(&reference.into());
        if has_tag(name) || call.reference.is_some_and(is_open) { Target::Open } else { Target::Undefined }
    }

    /// The templates that the entrypoint, exit handler and hooks lead to. Where a tag names one, that may be any.
    pub(crate) fn runnable(&self) -> Vec<Reached<'a>> {
        let spec = self.spec(Self::OWN);
        let roots = [&spec.entrypoint, &spec.on_exit].map(|name| CalledTemplate::local(name));
        let roots = roots.into_iter().chain(spec.hooks.values().map(CalledTemplate::from));
        let mut pending: Vec<_> = roots.map(|call| (Self::OWN, call)).collect();
        let mut runs = vec![false; self.templates.len()];
        while let Some((home, call)) = pending.pop() {
            match self.target(home, call) {
                Target::Template(position) if !replace(&mut runs[position], true) => {
                    let Reached { template, home } = self.templates[position];
                    pending.extend(calls_within(template).map(|call| (home, call)));
                }
                Target::Open if call.reference.is_none() => return self.templates.clone(),
                _ => {}
            }
        }
        self.templates.iter().zip(runs).filter_map(|(reached, runs)| runs.then_some(*reached)).collect()
    }

    fn home_of(&self, reference: &TemplateRef) -> Option<usize> {
        self.home_by_key.get(&(reference.cluster_scope == Some(true), reference.name.as_str())).copied()
    }

    fn follow(&mut self, home: usize, call: CalledTemplate<'a>, library: &'a Library) {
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
        let spec = spec.as_deref()?;
        let templates = spec.templates.iter().rev().map(|template| (template.name.as_str(), (template, None)));
        let home = self.homes.len();
        self.homes.push(Home { key: Some(key), spec, templates: templates.collect() });
        self.home_by_key.insert((key.cluster, &key.name), home);
        Some(home)
    }
}

/// The template, and the inline ones in it at any depth.
pub fn with_inline(template: &Template) -> impl Iterator<Item = &Template> {
    let mut pending = vec![template];
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        pending.extend(next.calls().filter_map(|step| step.inline.as_deref()));
        Some(next)
    })
}

fn calls_within(template: &Template) -> impl Iterator<Item = CalledTemplate<'_>> {
    with_inline(template).flat_map(Template::calls).flat_map(|step| {
        let exit = step.on_exit.get().map(CalledTemplate::local);
        [step.into()].into_iter().chain(exit).chain(step.hooks.values().map(CalledTemplate::from))
    })
}

pub(crate) fn has_tag(text: &str) -> bool {
    text.contains("{{")
}
