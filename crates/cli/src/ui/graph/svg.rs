//! Draws a level as SVG. Every box is a link.

use std::collections::BTreeSet;
use std::slice;

use argosy_core::{NodeKind, Phase};
use maud::{Markup, html};

use super::edges;
use super::layout::{Area, Place};
use super::level::{Content, HEAD_HEIGHT, LETTER_WIDTH, Level, PADDING, Part};
use crate::ui::pages::parts::{self, Counts};
use crate::ui::pages::run::Page;
use crate::ui::pages::steps;

/// A browser takes seconds over thousands of boxes. So a larger level goes to it in packs, each with its markup as text,
/// and the script unpacks those that come near the view.
const MOST_UNPACKED: usize = 150;
const PACK_SIZE: usize = 10;

struct Drawing<'a> {
    page: &'a Page<'a>,
    /// By node, whether it or one inside it fits the search. `None` if there is none.
    is_found: Option<Vec<bool>>,
    /// The node whose details are open, and those around it.
    selected: Vec<usize>,
}

pub(super) fn draw(page: &Page<'_>, level: &Level) -> Markup {
    let tree = &page.shape.tree;
    let is_found = (!page.get("q").is_empty()).then(|| {
        let mut is_found = vec![false; tree.nodes.len()];
        for outer in steps::search(page.shape, page.get("q")).flat_map(|at| tree.outwards(at)) {
            is_found[outer] = true;
        }
        is_found
    });
    let selected = tree.with_id(page.get("node")).into_iter().flat_map(|at| tree.outwards(at)).collect();
    let size = level.layout.size;
    html! {
        svg.canvas role="group" aria-label="The run's graph" data-width=(size.width.ceil()) data-height=(size.height.ceil()) {
            g.scene { (Drawing { page, is_found, selected }.level(level)) }
        }
    }
}

impl Drawing<'_> {
    fn level(&self, level: &Level) -> Markup {
        let places = &level.layout.places;
        let draw = |parts: &[usize]| {
            html! {
                @for &at in parts {
                    g transform=(format!("translate({:.0} {:.0})", places[at].x, places[at].y)) { (self.part(&level.boxes[at], places[at])) }
                }
            }
        };
        let mut order = Vec::from_iter(0..places.len());
        if places.len() <= MOST_UNPACKED {
            return html! { (edges::draw(level, 0..level.edges.len()).0) (draw(&order)) };
        }
        order.sort_by_key(|&at| (places[at].x as i64, places[at].y as i64));
        let mut incoming = vec![Vec::new(); places.len()];
        for (edge, &(_, to)) in level.edges.iter().enumerate() {
            incoming[to].push(edge);
        }
        html! {
            @for parts in order.chunks(PACK_SIZE) {
                @let (lines, area) = edges::draw(level, parts.iter().flat_map(|&at| &incoming[at]).copied());
                g.pack data-area=(area) data-markup=(lines.into_string()) {}
            }
            @for parts in order.chunks(PACK_SIZE) {
                @let marks = BTreeSet::from_iter(parts.iter().flat_map(|&at| self.marks(&level.boxes[at])));
                g.pack data-area=(Area::around(parts.iter().flat_map(|&at| places[at].corners())))
                    data-has=(Vec::from_iter(marks).join(" ")) data-markup=(draw(parts).into_string()) {}
            }
        }
    }

    /// The classes that say how a box looks. The script goes by them too, when it chooses which box to bring into view.
    fn marks(&self, part: &Part) -> impl Iterator<Item = &'static str> {
        let tree = &self.page.shape.tree;
        let (tone, is_selected, nodes) = match &part.content {
            Content::Junction | Content::Unreached => ("unreached", false, &[][..]),
            Content::Step(at) => (parts::tone(tree.nodes[*at].phase), self.selected.contains(at), slice::from_ref(at)),
            Content::Expanded(at, _) => {
                let is_selected = self.selected.first().map(|&it| tree.call(it)) == Some(*at);
                (parts::tone(tree.nodes[*at].phase), is_selected, slice::from_ref(at))
            }
            Content::Loop(group, items) => {
                let is_open = self.selected.first() == Some(group)
                    && (tree.kind(*group) == NodeKind::TaskGroup || self.page.get("step") == part.label);
                let is_selected = is_open || self.selected.iter().any(|at| items.binary_search(at).is_ok());
                (parts::tone(self.loop_phase(*group, items)), is_selected, &items[..])
            }
        };
        let search = self.is_found.as_ref().map(|it| if nodes.iter().any(|&at| it[at]) { "found" } else { "dim" });
        [Some(tone), is_selected.then_some("selected"), search].into_iter().flatten()
    }

    fn loop_phase(&self, group: usize, items: &[usize]) -> Phase {
        let tree = &self.page.shape.tree;
        match tree.kind(group) {
            NodeKind::TaskGroup => tree.nodes[group].phase,
            _ => Counts::of(items.iter().map(|&at| tree.nodes[at].phase)).overall(),
        }
    }

    fn part(&self, part: &Part, Place { size, .. }: Place) -> Markup {
        let (page, tree) = (self.page, &self.page.shape.tree);
        let frame = html! { rect width=(size.width.round()) height=(size.height.round()) rx="8" {} };
        let label = shortened(&part.label, ((size.width - 48.0) / LETTER_WIDTH) as usize);
        let head = |icon: &str, note: &str| {
            let note = console::truncate_str(note, ((size.width - 44.0) / 6.1) as usize, "…");
            html! {
                use href={ "#i-" (icon) } x="12" y="16" width="16" height="16" {}
                text.name x="36" y="21" { (label) }
                text.note x="36" y="37" { (note) }
            }
        };
        let marks = Vec::from_iter(self.marks(part)).join(" ");
        match &part.content {
            Content::Junction => html! { circle.junction cx=(size.width / 2.0) cy=(size.height / 2.0) r="4" {} },
            Content::Unreached => {
                html! { g.box.(marks) { title { (part.label) } (frame) (head("unreached", "not reached")) } }
            }
            &Content::Step(at) | &Content::Expanded(at, _) => {
                let (node, is_expanded) = (tree.nodes[at], matches!(part.content, Content::Expanded(..)));
                let is_closed =
                    !is_expanded && matches!(tree.kind(tree.last_attempt(at)), NodeKind::Steps | NodeKind::Dag);
                let link = page.here.filter(|_| is_closed).map_or_else(
                    || page.link_to(at),
                    |here| here.only(&[]).with("at", &node.id).with("node", &node.id).to_string(),
                );
                html! {
                    a.box.(marks).expanded[is_expanded] href=(link) data-item
                        aria-label={ (part.label) ", " (parts::node_state(node)) } {
                        @if label != part.label { title { (part.label) } }
                        (frame) (head(parts::icon_name(node), &self.note(at, is_closed)))
                    }
                    @if let Content::Expanded(_, inner) = &part.content {
                        g transform=(format!("translate({PADDING} {HEAD_HEIGHT})")) { (self.level(inner)) }
                    }
                }
            }
            Content::Loop(group, items) => {
                let counts = Counts::of(items.iter().map(|&at| tree.nodes[at].phase));
                html! {
                    a.box.loop.(marks) href=(page.link_to_loop(*group, &part.label, items)) data-item
                        aria-label={ (part.label) ", a loop: " (counts.in_words()) } {
                        title { (part.label) ": " (counts.in_words()) }
                        rect.behind x="4" y="4" width=(size.width.round()) height=(size.height) rx="8" {}
                        (frame) (head(parts::phase_icon_name(self.loop_phase(*group, items)), &steps::loop_size(page.shape, items)))
                        (tally(&counts))
                    }
                }
            }
        }
    }

    fn note(&self, at: usize, is_closed: bool) -> String {
        let tree = &self.page.shape.tree;
        let node = tree.nodes[at];
        let attempts = if node.kind == NodeKind::Retry { tree.attempts(at).count() } else { 0 };
        let first = match parts::node_state(node) {
            state if node.kind == NodeKind::Skipped || node.phase == Phase::Pending || state == "Skipped by hand" => {
                state.to_lowercase()
            }
            _ => parts::elapsed(node.started_at, node.finished_at),
        };
        let more = [
            (attempts > 1).then(|| format!("{attempts} attempts")),
            is_closed.then(|| format!("{} · open", node.progress)),
        ];
        more.into_iter().flatten().fold(first, |note, more| format!("{note} · {more}"))
    }
}

/// Long names tend to differ at their ends, so it is the middle that goes.
fn shortened(name: &str, most: usize) -> String {
    let letters = Vec::from_iter(name.chars());
    if letters.len() <= most {
        return name.to_owned();
    }
    letters[..most / 2].iter().chain(&['…']).chain(&letters[letters.len() - most.saturating_sub(1) / 2..]).collect()
}

fn tally(counts: &Counts) -> Markup {
    let mut x = 12.0;
    let placed = counts.iter().map(|(phase, count)| {
        let (at, text) = (x, parts::number(count));
        x += 27.0 + 6.8 * text.len() as f64;
        (at, phase, text)
    });
    html! {
        @for (x, phase, text) in placed {
            g.tally.(parts::tone(phase)) {
                use href={ "#i-" (parts::phase_icon_name(phase)) } x=(x.round()) y="48" width="13" height="13" {}
                text x=(x.round() + 17.0) y="59" { (text) }
            }
        }
    }
}
