//! The panel of one step, or of a loop.

use argosy_core::location::Location;
use argosy_core::usage::Usage;
use argosy_core::{Artifact, NodeKind, NodeStatus, Parameter};
use argosy_repair::{does_work, item_index, step_name};
use maud::{Markup, html};

use super::run::{Page, VIEW};
use super::{forms, log, parts, steps};
use crate::ui::address::Address;
use crate::ui::artifacts;
use crate::ui::runs::{Run, Source};

pub(super) fn panel(page: &Page<'_>, here: &Address, at: usize, has_events: bool) -> Markup {
    let (shape, tree) = (page.shape, &page.shape.tree);
    let (node, call) = (tree.nodes[at], tree.call(at));
    let crumbs = page.crumbs(at, |outer| page.link_to(outer));
    if matches!(node.kind, NodeKind::TaskGroup | NodeKind::StepGroup) {
        let name = if node.kind == NodeKind::TaskGroup { &node.display_name } else { here.get("step") };
        let items = Vec::from_iter(
            tree.attempts(at).filter(|&item| node.kind == NodeKind::TaskGroup || step_name(tree, item) == Some(name)),
        );
        return html! {
            nav.crumbs { (crumbs) }
            header.title { h2 { (name) } span.faint { "a " (steps::loop_size(shape, &items)) } }
            (forms::step_buttons(page, here, at, items.iter().any(|&item| tree.nodes[item].phase.is_unsuccessful())))
            (steps::items(page, here, &items))
        };
    }
    let work = if node.kind == NodeKind::Container { tree.parents[at].unwrap_or(at) } else { tree.last_attempt(at) };
    let its_loop = step_name(tree, call).zip(tree.parents[call]).filter(|_| item_index(tree, call).is_some());
    let events = here.part("events").with("node", &tree.nodes[work].id);
    html! {
        nav.crumbs {
            (crumbs)
            @if let Some((step, group)) = its_loop { a href=(page.link_to_loop(group, step, &[])) { (step) } }
        }
        header.title { h2 { (node.display_name) } (parts::labelled(parts::icon_name(node), parts::tone(node.phase), parts::node_state(node))) }
        @if shape.names.is_live[call] { (forms::step_buttons(page, here, call, tree.nodes[call].phase.is_unsuccessful())) }
        @if matches!(tree.kind(work), NodeKind::Steps | NodeKind::Dag) {
            p { a href=(here.only(&["node"]).with("at", &node.id)) { "Show only its graph" } }
        }
        (details(page, at))
        @if tree.kind(work) == NodeKind::Pod {
            (log::section(page, here, work))
            @if has_events { h3 { "Events" } (parts::later(&events, if node.phase.is_final() { 0 } else { 3_000 }, "Reading the events…")) }
        }
    }
}

/// All that the status says of a step.
pub(in crate::ui) fn details(page: &Page<'_>, at: usize) -> Markup {
    let (subject, tree) = (page.shape.subject, &page.shape.tree);
    let (node, call, last) = (tree.nodes[at], tree.call(at), tree.nodes[tree.last_attempt(at)]);
    let beside =
        tree.parents[call].map_or_else(|| Vec::from_iter(tree.roots()), |parent| tree.contents[parent].clone());
    let hooks = Vec::from_iter(beside.into_iter().filter(|&hook| tree.hooked[hook] == Some(call)));
    let attempts = Vec::from_iter(tree.attempts(call).filter(|_| tree.kind(call) == NodeKind::Retry));
    let members = Vec::from_iter(
        tree.contents[tree.last_attempt(at)].iter().copied().filter(|&it| tree.kind(it) == NodeKind::Container),
    );
    let inside = tree.all().skip(at + 1).take_while(|&it| tree.nodes[it].name.starts_with(node.name.as_str()));
    let is_cause = |&it: &usize| {
        tree.nodes[it].phase.is_unsuccessful()
            && does_work(tree.kind(it))
            && tree.body(it).is_some_and(|body| tree.outwards(body).any(|outer| outer == at))
    };
    let failures = Vec::from_iter(inside.filter(is_cause));
    let container =
        page.shape.calls.templates[at].and_then(|template| template.container.as_ref().or(template.script.as_ref()));
    let image = container.and_then(|container| container.get("image")?.as_str());
    let has_pod = last.kind == NodeKind::Pod && !last.host_node_name.is_empty() && !subject.is_on_worker(last);
    let cached = node.memoization_status.as_ref().filter(|it| it.hit == Some(true));
    html! {
        @for message in [&node.message].into_iter().chain(Some(&last.message).filter(|it| **it != node.message)).filter(|it| !it.is_empty()) {
            p.message.(parts::tone(node.phase)) { (message) }
        }
        dl.facts {
            @if !node.template().is_empty() { dt { "Template" } dd { @if let Some(to) = &node.template_ref { (to.name) "/" } (node.template()) } }
            @if let Some(image) = image { dt { "Image" } dd { (image) } }
            dt { "Started" } dd { (parts::moment(node.started_at)) }
            dt { "Took" } dd {
                (parts::elapsed(node.started_at, node.finished_at))
                @if let Some(usage) = Usage::parse(&last.usage) { span.faint { " (pod start " (usage.start) "s, work " (usage.work) "s)" } }
            }
            @if has_pod { dt { "Pod" } dd { (subject.pod_name(last)) } }
            @if let Some(host) = last.host_node_name.get() { dt { "Host" } dd { (host) @if subject.is_on_worker(last) { ", on a worker" } } }
            @if let Some(code) = last.outputs.as_ref().and_then(|it| it.exit_code.as_ref()).filter(|_| members.is_empty()) { dt { "Exit code" } dd { (code) } }
            @if let Some(cached) = cached { dt { "From the cache" } dd { (cached.cache_name) ", key " (cached.key) } }
        }
        @for (title, list) in [("Failed within it", failures), ("Attempts", attempts), ("Containers", members), ("Hooks", hooks)].into_iter().filter(|(_, list)| !list.is_empty()) {
            h3 { (title) }
            table.rows { tbody { @for &other in list.iter().rev().take(parts::PAGE_ROWS).rev() { (relative(page, other, other == at)) } } }
        }
        (data(page, if node.inputs.is_some() { node } else { last }, "inputs"))
        (data(page, last, "outputs"))
    }
}

fn relative(page: &Page<'_>, at: usize, is_current: bool) -> Markup {
    let node = page.shape.tree.nodes[at];
    html! {
        tr aria-current=[is_current.then_some("true")] {
            td.name { (parts::node_icon(node)) a.whole href=(page.link_to(at)) { (node.display_name) } @if !node.message.is_empty() { small.below { (node.message) } } }
            td.end { (parts::elapsed(node.started_at, node.finished_at)) }
        }
    }
}

fn data(page: &Page<'_>, node: &NodeStatus, side: &str) -> Markup {
    let (title, list, result) = match side {
        "inputs" => ("Inputs", node.inputs.as_ref().map(|it| &*it.parameters), None),
        _ => (
            "Outputs",
            node.outputs.as_ref().map(|it| &*it.parameters),
            node.outputs.as_ref().and_then(|it| it.result.as_ref()),
        ),
    };
    let (list, files) = (list.unwrap_or_default(), artifacts::of_side(node, side));
    let link = |artifact: &Artifact| {
        let here = page.here.filter(|_| artifacts::can_download(artifact))?;
        Some(here.part("artifact").with("node", &node.id).with("side", side).with("name", &artifact.name))
    };
    html! {
        @if !list.is_empty() || !files.is_empty() || result.is_some() {
            h3 { (title) }
            (parameters(list))
            dl.facts {
                @if let Some(result) = result { dt { "result" } dd { (parts::value(result)) } }
                @for artifact in files {
                    dt { (artifact.name) }
                    dd {
                        @if let Some(link) = link(artifact) { a href=(link) data-download { "Download" } " " }
                        @if artifact.deleted == Some(true) { span.tag { "Deleted" } " " }
                        // A URL may have a token in its query.
                        span.faint { (Location::of(&artifact.unknown).as_ref().and_then(Location::key).and_then(|key| key.split('?').next()).unwrap_or_default()) }
                    }
                }
            }
        }
    }
}

pub(super) fn parameters(list: &[Parameter]) -> Markup {
    html! {
        dl.facts {
            @for parameter in list {
                dt { (parameter.name) }
                dd { @if let Some(value) = &parameter.value { (parts::value(value)) } @else { span.faint { "no value" } } }
            }
        }
    }
}

pub(in crate::ui) async fn events(here: &Address, run: &Run) -> Markup {
    let subject = &run.found().subject;
    let (Source::Cluster(cluster), Some(node)) = (&run.found().source, subject.status.nodes.get(here.get("node")))
    else {
        return Markup::default();
    };
    let uid = subject.pod(node).map_or("", |pod| &pod.metadata.uid);
    match cluster.events(&subject.metadata.namespace, "Pod", &subject.pod_name(node), uid, "").await {
        Err(error) => parts::alert("quiet", format!("The events cannot be read: {error}")),
        Ok(events) if events.is_empty() => {
            html! { p.faint { "There are none. Kubernetes keeps them for about an hour, and a step on a worker has no pod of its own." } }
        }
        Ok(events) => html! {
            table.rows.events { tbody {
                @for event in &events {
                    tr {
                        td { @if event.kind == "Warning" { (parts::icon("error", "waiting", "Warning")) } b { (event.reason) } small.below { (event.message) } }
                        td.end.faint { (parts::ago(event.time())) }
                    }
                }
            } }
        },
    }
}

/// The address that closes a form and shows its step again.
pub(super) fn back(here: &Address) -> Address {
    here.only(&VIEW).with("node", here.get("node")).with("step", here.get("step"))
}
