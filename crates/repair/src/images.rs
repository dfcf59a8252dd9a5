//! Gives a step another image, by editing the templates that the workflow runs with.

use argosy_core::{Hook, NodeKind, Object, Step, Template, Workflow};
use argosy_engine::library::with_inline;

use crate::fates::{Fate, Fates};
use crate::names::listed;
use crate::plan::{Plan, unreached};
use crate::templates::{Address, Templates, edit_spec};
use crate::{Refusal, Run, refuse};

/// The call that is to get the image.
struct Site<'a> {
    /// The step, after the node of its template. The entrypoint and hooks are no steps.
    step: Option<(usize, &'a Step)>,
    /// Where it leads, unless its template is inline.
    callee: Address,
    /// The container, in a container set.
    member: Option<String>,
}

pub(crate) fn replace(
    run: &Run<'_>,
    fates: &Fates,
    images: &[(String, String)],
    workflow: &mut Workflow,
    plan: &mut Plan,
) -> Result<(), Refusal> {
    let tree = &run.tree;
    for (name, image) in images {
        if image.is_empty() || image.contains(char::is_whitespace) {
            refuse!("{image:?} is no name of an image");
        }
        let site = find(run, fates, name)?;
        let template = own_template(run, &site, workflow)
            .map_err(|reason| Refusal::Other(format!("{name} cannot get another image: {reason}")))?;
        container(template, name, site.member.as_deref())?.insert("image".into(), image.as_str().into());
        // Every call that the step makes gets it, such as each item of a loop.
        let is_same = |step: &Step| site.step.is_some_and(|(_, own)| std::ptr::eq(own, step));
        let calls = tree.all().filter(|&at| runs_again(run, fates, at) && tree.kind(at) != NodeKind::TaskGroup);
        let calls = calls.filter(|&at| run.new.steps[at].map_or(Address::of(tree.nodes[at]) == site.callee, is_same));
        let later = unreached(run, fates)
            .filter(|(_, step)| is_same(step))
            .map(|(body, step)| run.names.path_within(body, &step.name));
        plan.images
            .extend(calls.map(|at| run.names.path(at).to_owned()).chain(later).map(|path| (path, image.clone())));
    }
    Ok(())
}

fn runs_again(run: &Run<'_>, fates: &Fates, at: usize) -> bool {
    let is_open =
        !matches!(fates[at], Fate::Kept | Fate::Skipped) || fates.restarts_daemon(run, run.tree.last_attempt(at));
    is_open && run.names.is_live[at]
}

fn find<'a>(run: &Run<'a>, fates: &Fates, name: &str) -> Result<Site<'a>, Refusal> {
    let tree = &run.tree;
    let callee = |body: usize, step: &Step| {
        Address::called(library_of(run, body).as_deref(), &step.template, step.template_ref.as_ref())
    };
    if run.names.meanings(tree, name).is_empty() {
        let ending = format!(".{name}");
        let is_named = |(body, step): &(usize, &Step)| {
            let outline = format!(".{}.{}", run.names.outline(*body), step.name);
            outline.ends_with(&ending) || run.names.path_within(*body, &step.name) == name
        };
        let found = Vec::from_iter(unreached(run, fates).filter(is_named));
        if let Some(&(body, step)) = found.first() {
            if found.iter().any(|(_, other)| !std::ptr::eq(*other, step)) {
                let paths = found.iter().map(|(body, step)| run.names.path_within(*body, &step.name));
                refuse!("`{name}` could be any of these steps: {}", listed(paths.collect(), found.len()));
            }
            return Ok(Site { step: Some((body, step)), callee: callee(body, step), member: None });
        }
    }
    let Some(at) = run.names.find(tree, name)?.into_iter().find(|&at| runs_again(run, fates, at)) else {
        refuse!("{name} does not run again, so its image would not count. Add --from {name}")
    };
    let step = tree.body(at).zip(run.new.steps[at]);
    let written = step
        .map(|(body, step)| callee(body, step))
        .filter(|it| !it.key().unwrap_or_else(|| it.name.clone()).contains("{{"));
    let members = tree.contents[tree.last_attempt(at)].iter().filter(|&&inner| tree.kind(inner) == NodeKind::Container);
    let member = members
        .map(|&member| tree.nodes[member].display_name.to_string())
        .find(|member| name.rsplit('.').next() == Some(member));
    Ok(Site { step, callee: written.unwrap_or_else(|| Address::of(tree.nodes[at])), member })
}

/// The node of the named template whose text holds this one's, and the steps that lead from there to it.
fn holder<'a>(run: &Run<'a>, mut body: usize) -> (usize, Vec<&'a str>) {
    let mut path = Vec::new();
    while let Some((step, outer)) = run.new.steps[body].filter(|step| step.inline.is_some()).zip(run.tree.body(body)) {
        path.insert(0, step.name.as_str());
        body = outer;
    }
    (body, path)
}

fn address_of(run: &Run<'_>, body: usize) -> Address {
    let address = Address::of(run.tree.nodes[holder(run, body).0]);
    let is_own = run
        .new
        .source
        .at(&address)
        .is_some_and(|it| run.new.source.spec.templates.iter().any(|own| std::ptr::eq(own, it)));
    if is_own { Address { library: None, ..address } } else { address }
}

fn library_of(run: &Run<'_>, body: usize) -> Option<String> {
    address_of(run, body).library
}

fn edit_step<'w>(run: &Run<'_>, (body, step): (usize, &Step), workflow: &'w mut Workflow) -> Option<&'w mut Step> {
    fn named<'t>(template: &'t mut Template, name: &str) -> Option<&'t mut Step> {
        let tasks = template.dag.iter_mut().flat_map(|dag| dag.tasks.iter_mut());
        template.steps.iter_mut().flat_map(|group| &mut group.0).chain(tasks).find(|step| step.name == name)
    }
    let mut template = address_of(run, body).edit(workflow)?;
    for outer in holder(run, body).1 {
        template = named(template, outer)?.inline.as_deref_mut()?;
    }
    named(template, &step.name)
}

/// The template that only this call runs. Where others share one, the step is given a copy.
fn own_template<'w>(run: &Run<'_>, site: &Site<'_>, workflow: &'w mut Workflow) -> Result<&'w mut Template, String> {
    let unknown = || "the workflow has not stored its template".to_owned();
    if let Some(step) = site.step.filter(|(_, step)| step.inline.is_some()) {
        return edit_step(run, step, workflow).and_then(|step| step.inline.as_deref_mut()).ok_or_else(unknown);
    }
    let templates = Templates::of(workflow);
    let mut copy = templates.at(&site.callee).ok_or_else(unknown)?.clone();
    if !is_shared(templates, &site.callee) {
        return site.callee.edit(workflow).ok_or_else(unknown);
    }
    let (body, step) =
        site.step.ok_or_else(|| format!("others call its template {} too. Edit the template", copy.name))?;
    let library = library_of(run, body);
    let addresses = (2..).map(|number| Address { library: library.clone(), name: format!("{}-{number}", copy.name) });
    let address = addresses
        .take(templates.all().count() + 1)
        .find(|address| templates.at(address).is_none())
        .ok_or_else(unknown)?;
    copy.name = address.name.as_str().into();
    let caller = edit_step(run, (body, step), workflow).ok_or_else(unknown)?;
    caller.template = copy.name.clone();
    caller.template_ref = None;
    match address.key() {
        Some(key) => drop(workflow.status.get_or_insert_default().stored_templates.insert(key, copy)),
        None => edit_spec(workflow).templates.push(copy),
    }
    address.edit(workflow).ok_or_else(unknown)
}

/// Whether more than one call may lead there. One that a tag steers may lead anywhere.
fn is_shared(templates: Templates<'_>, callee: &Address) -> bool {
    let spec = templates.spec;
    let of_hook =
        |library: Option<&str>, hook: &Hook| Address::called(library, &hook.template, hook.template_ref.as_ref());
    let mut callees = Vec::from_iter([&spec.entrypoint, &spec.on_exit].map(|name| Address::called(None, name, None)));
    callees.extend(spec.hooks.values().map(|hook| of_hook(None, hook)));
    for (library, template) in templates.all() {
        for step in with_inline(template).flat_map(Template::calls) {
            callees.push(Address::called(library, &step.template, step.template_ref.as_ref()));
            callees.push(Address::called(library, &step.on_exit, None));
            callees.extend(step.hooks.values().map(|hook| of_hook(library, hook)));
        }
    }
    let is_open = |address: &Address| address.library.iter().chain([&address.name]).any(|name| name.contains("{{"));
    callees.iter().filter(|address| *address == callee || is_open(address)).count() > 1
}

fn container<'t>(template: &'t mut Template, step: &str, member: Option<&str>) -> Result<&'t mut Object, Refusal> {
    let members = Vec::from_iter(template.main_containers().into_iter().map(String::from));
    if let Some(set) = &mut template.container_set {
        let place =
            member.map_or((members.len() == 1).then_some(0), |member| members.iter().position(|it| it == member));
        let Some(place) = place else {
            refuse!("{step} has the containers {}. Name one, as in {step}.{}", members.join(", "), members[0])
        };
        return Ok(&mut set.containers[place]);
    }
    match template.container.as_mut().or(template.script.as_mut()) {
        Some(container) => Ok(container),
        None => refuse!("{step} is no container or script, so it has no image. Name a step that has one"),
    }
}
