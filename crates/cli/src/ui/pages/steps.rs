//! Lists of steps: all of a run's, those that a search finds, and the items of a loop.

use argosy_core::NodeKind;
use maud::{Markup, html};

use super::parts::{self, Counts, PAGE_ROWS};
use super::run::{Page, steps_in_order};
use crate::ui::address::Address;
use crate::ui::runs::Shape;

/// Whether the node stands for a step, an item or a hook, and not for a group or an attempt of those.
pub(in crate::ui) fn is_call(shape: &Shape<'_>, at: usize) -> bool {
    shape.tree.call(at) == at
        && !matches!(shape.tree.kind(at), NodeKind::StepGroup | NodeKind::TaskGroup)
        && shape.names.is_live[at]
}

/// The steps that do work themselves, and have each word in their name, template, message or ID.
pub(in crate::ui) fn search(shape: &Shape<'_>, words: &str) -> impl Iterator<Item = usize> {
    let (tree, words) = (&shape.tree, words.to_lowercase());
    let is_leaf = |at: usize| !matches!(tree.kind(tree.last_attempt(at)), NodeKind::Steps | NodeKind::Dag);
    tree.all().filter(move |&at| is_call(shape, at) && is_leaf(at) && fits(shape, at, &words))
}

/// `words` are in lower case.
fn fits(shape: &Shape<'_>, at: usize, words: &str) -> bool {
    let (node, last) = (shape.tree.nodes[at], shape.tree.nodes[shape.tree.last_attempt(at)]);
    let texts = [shape.names.path(at), &node.display_name, node.template(), &last.message];
    let is_pod = |word: &str| {
        word.starts_with(shape.subject.metadata.name.as_str())
            && (last.id == word || shape.subject.pod_name(last) == word)
    };
    words.split_whitespace().all(|word| texts.iter().any(|text| text.to_lowercase().contains(word)) || is_pod(word))
}

/// Under `parallelism`, a loop's items get their nodes a few at a time.
pub(in crate::ui) fn loop_size(shape: &Shape<'_>, items: &[usize]) -> String {
    let nodes = || items.iter().map(|&at| shape.tree.nodes[at]);
    let skipped = nodes().filter(|node| argosy_repair::is_skipped(node)).count();
    let group = items.first().and_then(|&item| shape.tree.parents[item]);
    let so_far = if group.is_some_and(|group| !shape.tree.nodes[group].phase.is_final()) { " so far" } else { "" };
    let by_hand = if skipped > 0 { format!(" · {} skipped", parts::number(skipped)) } else { String::new() };
    format!("loop of {}{so_far}{by_hand}", parts::number(items.len()))
}

pub(super) fn view(page: &Page<'_>, here: &Address) -> Markup {
    table(page, here, Vec::from_iter(search(page.shape, here.get("q"))), ["phase", "page"], true)
}

pub(super) fn matches(page: &Page<'_>, here: &Address) -> Markup {
    html! { h2 { "Found" } (table(page, here, Vec::from_iter(search(page.shape, here.get("q"))), ["only", "items"], false)) }
}

pub(super) fn items(page: &Page<'_>, here: &Address, items: &[usize]) -> Markup {
    let words = here.get("item").to_lowercase();
    html! {
        (parts::search(here, "item", "Search items"))
        (table(page, here, items.iter().copied().filter(|&at| fits(page.shape, at, &words)).collect(), ["only", "items"], false))
    }
}

/// The keys are those of the address that choose the phase and the page.
fn table(page: &Page<'_>, here: &Address, steps: Vec<usize>, [phase, number]: [&str; 2], is_wide: bool) -> Markup {
    let (shape, tree) = (page.shape, &page.shape.tree);
    let counts = Counts::of(steps.iter().map(|&at| tree.nodes[at].phase));
    let steps = steps_in_order(
        shape,
        steps.into_iter().filter(|&at| ["", tree.nodes[at].phase.as_str()].contains(&here.get(phase))),
    );
    let (shown, pager) = parts::paged(&steps, PAGE_ROWS, here, number);
    html! {
        (counts.filters(here, phase))
        @if shown.is_empty() { (parts::empty("No step fits", "A step is found by its name, template, message or pod.")) } @else {
            table.rows.steps {
                @if is_wide { thead { tr { th { "Step" } th { "Template" } th { "Message" } th.end { "Took" } } } }
                tbody {
                    @for &at in shown {
                        @let (node, message) = (tree.nodes[at], &tree.nodes[tree.last_attempt(at)].message);
                        tr id={ (number) "/" (node.id) } aria-current=[(node.id == here.get("node")).then_some("true")] {
                            td.name {
                                (parts::node_icon(node))
                                a.whole href=(page.link_to(at)) data-item { (shape.names.path(at)) }
                                @if !is_wide && !message.is_empty() { small.below { (message) } }
                            }
                            @if is_wide { td.faint { (node.template()) } td.reason title=(message) { (message) } }
                            td.end { (parts::elapsed(node.started_at, node.finished_at)) }
                        }
                    }
                }
            }
            (pager)
        }
    }
}
