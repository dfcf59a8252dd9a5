//! Finds the template that a call names, in the workflow or in a WorkflowTemplate.

use std::sync::Arc;
use std::task::{Poll, ready};

use argosy_core::artifact_gc::Strategy;
use argosy_core::{Template, WorkflowSpec};
use foldhash::HashMap;

use super::Context;
use crate::library::{self, Library, LibraryKey, with_inline};
use crate::own_templates::OwnTemplates;
use crate::scope::{Compiled, Home, Target};
use crate::{Reply, Request, spec, validate};

/// The templates of one run.
#[derive(Default)]
pub(super) struct Templates {
    pub own: Arc<OwnTemplates>,
    pub library: Library,
    /// The templates of the library that the workflow can run, until it is admitted.
    pub unkept: Vec<(LibraryKey, String)>,
    /// By scope, then by name.
    compiled: HashMap<String, HashMap<String, Arc<Compiled>>>,
}

/// Readies the workflow's templates, once it is admitted. Those of the library are all kept now, as in Argo: one that
/// waited for its first call would hold up that step for a write of its own.
pub(super) fn ready(cx: &mut Context) -> Result<(), String> {
    for template in cx.templates.own.clone().get()?.values() {
        guard_artifacts(cx, template);
    }
    for (key, name) in std::mem::take(&mut cx.templates.unkept) {
        // What is wrong with one is reported if it is called.
        let _ = library_template(cx, &key, &name);
    }
    Ok(())
}

pub(super) fn resolve(cx: &mut Context, target: &Target) -> Poll<Result<Arc<Compiled>, String>> {
    if let Some(inline) = &target.inline {
        return Poll::Ready(compile(cx, inline.clone(), target.home.clone()));
    }
    let (home, name) = match &target.reference {
        Some(reference) => (Home::of(reference), &reference.template),
        None => (target.home.clone(), &target.name),
    };
    if let Some(compiled) = cx.templates.compiled.get(&home.scope).and_then(|known| known.get(name.as_str())) {
        return Poll::Ready(Ok(compiled.clone()));
    }
    let template = match &home.library {
        Some(key) => Arc::new(ready!(library_template(cx, key, name))?),
        None => cx.templates.own.get()?.get(name.as_str()).ok_or_else(|| format!("template {name} not found"))?.clone(),
    };
    let compiled = compile(cx, template, home.clone())?;
    cx.templates.compiled.entry(home.scope.clone()).or_default().insert(name.to_string(), compiled.clone());
    Poll::Ready(Ok(compiled))
}

fn compile(cx: &mut Context, template: Arc<Template>, home: Arc<Home>) -> Result<Arc<Compiled>, String> {
    let template = match &cx.workflow.spec.template_defaults {
        Some(defaults) => Arc::new(spec::with_template_defaults(&template, defaults)?),
        None => template,
    };
    guard_artifacts(cx, &template);
    Compiled::new(template, home).map(Arc::new)
}

/// A template of a WorkflowTemplate. It is kept in the status, so later edits change no run.
fn library_template(cx: &mut Context, key: &LibraryKey, name: &str) -> Poll<Result<Template, String>> {
    if let Some(stored) = cx.status.fields.stored_templates.get(&format!("{}/{name}", key.scope())) {
        return Poll::Ready(Ok(stored.clone()));
    }
    let holder = ready!(fetch(cx, key))?.ok_or_else(|| format!("workflow template {} not found", key.name))?;
    let missing = || format!("template {name} not found in workflow template {}", key.name);
    let template = library::copy_of(&holder, name).ok_or_else(missing)?;
    // A reference that is put together from variables has escaped the check at the start.
    let alone =
        WorkflowSpec { entrypoint: name.into(), templates: vec![template.clone()].into(), ..WorkflowSpec::default() };
    if let Some(problem) = validate::unsupported(&alone, &Library::default()).first() {
        return Poll::Ready(Err(format!("invalid spec: workflow template {}: {problem}", key.name)));
    }
    for (stored_as, copy) in key.entries(&template) {
        cx.status.fields.keep_template(stored_as, copy);
    }
    Poll::Ready(Ok(template))
}

pub(super) fn fetch(cx: &mut Context, key: &LibraryKey) -> Poll<Result<Option<Arc<WorkflowSpec>>, String>> {
    if let Some(known) = cx.templates.library.get(key) {
        return Poll::Ready(Ok(Some(known.clone())));
    }
    let Reply::Template(found) = ready!(cx.scheduler.ask(Request::Template(key.clone())))? else {
        return Poll::Ready(Err(Reply::mismatch()));
    };
    cx.templates.library.insert(key.clone(), found.clone());
    Poll::Ready(Ok(found))
}

/// Adds the finalizer of artifact GC if the template may make an artifact that is to be deleted. Each template comes
/// here before it runs.
fn guard_artifacts(cx: &mut Context, template: &Template) {
    let policy = cx.workflow.spec.artifact_gc.as_ref();
    // A tag may stand for any strategy.
    let is_open = |own: &serde_json::Value| own["strategy"].as_str().is_some_and(|name| name.contains("{{"));
    let mut artifacts = with_inline(template).flat_map(Template::output_artifacts);
    if cx.status.fields.may_add_finalizer()
        && artifacts.any(|artifact| {
            Strategy::of(artifact, policy).is_some() || artifact.artifact_gc.as_ref().is_some_and(is_open)
        })
    {
        cx.status.fields.add_artifact_finalizer();
    }
}
