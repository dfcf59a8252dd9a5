//! A run's page: its root cause, one view of its steps, and a panel for what is picked.

use argosy_core::keys::label;
use argosy_core::{NodeKind, Phase};
use argosy_runtime::ApiError;
use axum::response::Response;
use maud::{Markup, html};

use super::frame::Frame;
use super::{forms, list, parts, step, steps, timeline};
use crate::ui::address::{self, Address};
use crate::ui::index::Key;
use crate::ui::runs::{Run, Shape, Source};
use crate::ui::{Site, graph};

/// The keys of an address that say what is shown outside the panel.
pub(super) const VIEW: [&str; 5] = ["view", "at", "q", "phase", "page"];
const VIEWS: [(&str, &str, &str); 3] = [("", "Graph", "g"), ("timeline", "Timeline", "t"), ("steps", "Steps", "s")];

/// What the parts of a run's page are made from.
pub(in crate::ui) struct Page<'a> {
    pub shape: &'a Shape<'a>,
    /// A page that is a file has none, and its links lead to places in it.
    pub here: Option<&'a Address>,
    pub may_act: bool,
}

impl<'a> Page<'a> {
    pub(super) fn new(site: &Site, here: &'a Address, run: &'a Run) -> Self {
        let found = run.found();
        let may_act = !site.is_read_only && !found.subject.is_archived && !found.subject.lacks_nodes;
        Self { shape: run.shape(), here: Some(here), may_act }
    }

    pub(in crate::ui) fn get(&self, key: &str) -> &str {
        self.here.map_or("", |here| here.get(key))
    }

    pub(in crate::ui) fn link_to(&self, at: usize) -> String {
        let tree = &self.shape.tree;
        match self.here {
            Some(here) => here.only(&VIEW).with("node", &tree.nodes[at].id).to_string(),
            None => format!("#n-{}", tree.nodes[tree.call(at)].id),
        }
    }

    /// `group` is the loop's own node, or that of its group of steps.
    pub(in crate::ui) fn link_to_loop(&self, group: usize, step: &str, items: &[usize]) -> String {
        let tree = &self.shape.tree;
        let step = if tree.kind(group) == NodeKind::StepGroup { step } else { "" };
        match self.here {
            Some(here) => here.only(&VIEW).with("node", &tree.nodes[group].id).with("step", step).to_string(),
            None => {
                self.link_to(items.iter().copied().min_by_key(|&at| parts::rank(tree.nodes[at].phase)).unwrap_or(group))
            }
        }
    }

    /// The templates around a node, from the outside in and without the entrypoint.
    pub(in crate::ui) fn crumbs(&self, at: usize, link: impl Fn(usize) -> String) -> Markup {
        let tree = &self.shape.tree;
        let bodies = tree
            .outwards(tree.call(at))
            .skip(1)
            .filter(|&outer| matches!(tree.kind(outer), NodeKind::Steps | NodeKind::Dag));
        let calls = Vec::from_iter(
            bodies.map(|body| tree.call(body)).filter(|&call| !self.shape.names.outline(call).is_empty()),
        );
        html! { @for &call in calls.iter().rev() { a href=(link(call)) { (tree.nodes[call].display_name) } } }
    }
}

/// What has failed comes first, then what is at work, and each of those in the order of starting.
pub(in crate::ui) fn steps_in_order(shape: &Shape<'_>, steps: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut steps = Vec::from_iter(steps);
    steps.sort_by_cached_key(|&at| {
        let node = shape.tree.nodes[at];
        let item =
            node.display_name.split_once('(').and_then(|(_, item)| item.split(':').next()?.parse::<usize>().ok());
        (parts::rank(node.phase), node.started_at, item, at)
    });
    steps
}

/// `refusal` is why the action that the address holds could not be carried out.
pub(in crate::ui) async fn page(site: &Site, here: &Address, key: &Key, refusal: Option<anyhow::Error>) -> Response {
    let mut frame = Frame::new(site, here, "", &format!("{}/{}", key.0, key.1));
    let run = match (site.run(key).await, site.runs.last_seen(key)) {
        (Ok(run), _) => run,
        (Err(error), Some(last)) if matches!(error.downcast_ref(), Some(ApiError::Unreachable(_))) => last,
        (Err(error), _) => return frame.trouble(&error),
    };
    let (page, found) = (Page::new(site, here, &run), run.found());
    let (subject, is_abandoned) = (&found.subject, found.is_abandoned());
    let is_going = !subject.status.phase.is_final() && !is_abandoned;
    // A run that the index does not have announces no change.
    frame.every = if is_going || site.index.read(|state| !state.entries.contains_key(key)) { 2_000 } else { 0 };
    let panel = match (here.get("action"), page.shape.tree.with_id(here.get("node"))) {
        (action, _) if !action.is_empty() && page.may_act => Some(forms::panel(site, &page, here, &run, refusal).await),
        (_, Some(at)) => Some(step::panel(&page, here, at, matches!(found.source, Source::Cluster(_)))),
        _ if here.get("view").is_empty() && !here.get("q").is_empty() => Some(steps::matches(&page, here)),
        _ => None,
    };
    let cron =
        subject.metadata.labels.text(label::CRON_WORKFLOW).filter(|_| matches!(found.source, Source::Cluster(_)));
    let content = html! {
        main.run id={ "run/" (key.0) "/" (key.1) } {
            div.main {
                nav.crumbs aria-label="Where" {
                    a href=(here.to("")) { "Runs" }
                    a href=(here.to("").with("namespace", &key.0)) { (list::place_name(&key.0)) }
                    @if let Some(cron) = cron { a href=(here.to(address::of_object("crons", &key.0, cron))) { (cron) } }
                }
                header.title {
                    h1 { (key.1) }
                    span #phase { (parts::badge(if is_abandoned { Phase::Error } else { subject.status.phase })) }
                    @if subject.is_archived { span.tag { "Archived" } }
                    @if page.may_act { (forms::buttons(&page, here, is_going)) }
                }
                (facts(&page))
                div #why {
                    @if is_abandoned {
                        (parts::alert("bad", html! { b { "Its process ended before the run did. " } "Add " code { "--resume" } " to the command to go on." }))
                    } @else if subject.status.phase != Phase::Succeeded || !found.notes.is_empty() {
                        (parts::later(&here.part("why"), if is_going { 3_000 } else { 0 }, if is_going { "" } else { "Looking for the cause…" }))
                    }
                }
                div.tools {
                    nav.tabs aria-label="Views" {
                        @for (view, name, shortcut) in VIEWS {
                            a href=(here.only(&["at", "q", "node", "step"]).with("view", view)) data-key=(shortcut) aria-current=[(view == here.get("view")).then_some("page")] { (name) }
                        }
                    }
                    (parts::search(&here.only(&VIEW), "q", "Search steps"))
                }
                div.view id={ "view-" (here.get("view")) } {
                    @match here.get("view") {
                        "timeline" => (timeline::view(&page)),
                        "steps" => (steps::view(&page, here)),
                        _ => (graph::view(&page)),
                    }
                }
            }
            @if let Some(panel) = panel {
                aside.panel id={ "panel/" (here.get("node")) "/" (here.get("action")) } aria-label="Details" {
                    @let is_search = here.get("node").is_empty() && here.get("action").is_empty();
                    a.close href=(if is_search { here.only(&["at"]) } else { here.only(&VIEW) }) data-key="Escape" aria-label="Close" title="Close (Esc)" { "×" }
                    (panel)
                }
            }
        }
    };
    frame.around(&key.1, content)
}

pub(in crate::ui) fn facts(page: &Page<'_>) -> Markup {
    let (subject, status) = (page.shape.subject, &page.shape.subject.status);
    let parameters = page.shape.calls.source.spec.parameters();
    let outputs = status.outputs.as_ref().map_or(&[][..], |outputs| &outputs.parameters);
    html! {
        div.summary {
            @if status.started_at.get().is_some() {
                span { "Started " (parts::moment(status.started_at)) }
                span { (if status.phase.is_final() { "Took " } else { "For " }) b { (parts::elapsed(status.started_at, status.finished_at)) } }
            } @else {
                span { "Created " (parts::moment(subject.metadata.creation_timestamp.unwrap_or_default())) }
            }
            @if let Some((done, all)) = status.progress.split_once('/').and_then(|(done, all)| done.parse().ok().zip(all.parse().ok())) {
                span { b { (parts::number(done)) } " of " (parts::number(all)) (if status.phase.is_final() { " attempts succeeded" } else { " steps begun are done" }) }
            }
            @for (title, list) in [("Parameters", parameters), ("Outputs", outputs)].into_iter().filter(|(_, list)| !list.is_empty()) {
                details.drop { summary { (title) " (" (list.len()) ")" } div { (step::parameters(list)) } }
            }
        }
    }
}
