//! A run as a graph: which boxes and edges it has, where they go, and how they are drawn.

mod edges;
mod layout;
mod level;
mod svg;

use maud::{Markup, html};

use self::level::Level;
use super::pages::parts;
use super::pages::run::Page;

/// More boxes than this are slow to draw, and nobody could read them.
const MOST_BOXES: usize = 10_000;

pub(super) fn view(page: &Page<'_>) -> Markup {
    let tree = &page.shape.tree;
    let within = tree.with_id(page.get("at"));
    let level = Level::of_run(page.shape, within);
    html! {
        section.graph data-graph=(page.get("at")) {
            @if let (Some(within), Some(here)) = (within, page.here) {
                nav.crumbs.over aria-label="Where in the run" {
                    a href=(here.only(&[])) { (page.shape.subject.metadata.name) }
                    (page.crumbs(within, |outer| here.only(&[]).with("at", &tree.nodes[outer].id).to_string()))
                    span { (tree.nodes[within].display_name) }
                }
            }
            @if level.boxes.is_empty() {
                @if page.shape.subject.status.phase.is_final() { (parts::empty("No step ran", "The workflow ended before its first step.")) }
                @else { (parts::empty("No step has begun", "The graph appears when the controller starts the workflow.")) }
            } @else if level.boxes.len() > MOST_BOXES {
                (parts::empty(&format!("{} tasks are too many to draw", parts::number(level.boxes.len())), "The list of steps has them all, with the failed ones first."))
            } @else {
                (svg::draw(page, &level))
                div.zoom role="group" aria-label="Zoom" {
                    button type="button" data-zoom="in" aria-label="Zoom in" title="Zoom in (+)" { "+" }
                    button type="button" data-zoom="out" aria-label="Zoom out" title="Zoom out (−)" { "−" }
                    button type="button" data-zoom="fit" title="Show all (0)" { "Fit" }
                }
            }
        }
    }
}
