//! Draws a level as SVG. Every box is a link.

use std::fmt::Write;

use argosy_core::{NodeKind, Phase};
use maud::{Markup, html};

use super::layout::Place;
use super::level::{Content, HEAD_HEIGHT, LETTER_WIDTH, Level, PADDING, Part};
use crate::ui::pages::parts::{self, Counts};
use crate::ui::pages::run::Page;
use crate::ui::pages::steps;

/// How far an edge runs straight on each side of where it crosses a column.
const STRAIGHT: f64 = 70.0;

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
        let (mut lines, mut heads) = (String::new(), String::new());
        let mut has_head = vec![false; places.len()];
        for (&(from, to), route) in level.edges.iter().zip(&level.layout.routes) {
            let middle = |place: Place| place.y + place.size.height / 2.0;
            let (mut x, mut y) = (places[from].x + places[from].size.width, middle(places[from]));
            let _ = write!(lines, "M{x:.0} {y:.0}");
            let crossings = route.iter().map(|&(x, y)| (x - STRAIGHT, y, x + STRAIGHT));
            for (start, level, end) in crossings.chain([(places[to].x, middle(places[to]), places[to].x)]) {
                // It turns only in the gap before a column, where no box is.
                let turn = x.max(start - 110.0).min(start);
                let half = (turn + start) / 2.0;
                let _ =
                    write!(lines, "H{turn:.0}C{half:.0} {y:.0} {half:.0} {level:.0} {start:.0} {level:.0}H{end:.0}");
                (x, y) = (end, level);
            }
            if !std::mem::replace(&mut has_head[to], true) && !matches!(level.boxes[to].content, Content::Junction) {
                let _ = write!(heads, "M{x:.0} {y:.0}l-7 -4v8z");
            }
        }
        html! {
            path.edges d=(lines) {}
            path.heads d=(heads) {}
            @for (part, place) in level.boxes.iter().zip(places) {
                g transform=(format!("translate({:.0} {:.0})", place.x, place.y)) { (self.part(part, *place)) }
            }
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
        let is_dim =
            |nodes: &[usize]| self.is_found.as_ref().is_some_and(|is_found| !nodes.iter().any(|&at| is_found[at]));
        match &part.content {
            Content::Junction => html! { circle.junction cx=(size.width / 2.0) cy=(size.height / 2.0) r="4" {} },
            Content::Unreached => {
                html! { g.box.unreached.dim[is_dim(&[])] { title { (part.label) } (frame) (head("unreached", "not reached")) } }
            }
            &Content::Step(at) | &Content::Expanded(at, _) => {
                let (node, is_expanded) = (tree.nodes[at], matches!(part.content, Content::Expanded(..)));
                let is_closed =
                    !is_expanded && matches!(tree.kind(tree.last_attempt(at)), NodeKind::Steps | NodeKind::Dag);
                let is_selected = if is_expanded {
                    self.selected.first().map(|&it| tree.call(it)) == Some(at)
                } else {
                    self.selected.contains(&at)
                };
                let link = page.here.filter(|_| is_closed).map_or_else(
                    || page.link_to(at),
                    |here| here.only(&[]).with("at", &node.id).with("node", &node.id).to_string(),
                );
                html! {
                    a.box.(parts::tone(node.phase)).expanded[is_expanded].selected[is_selected].dim[is_dim(&[at])] href=(link) data-item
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
                let phase =
                    if tree.kind(*group) == NodeKind::TaskGroup { tree.nodes[*group].phase } else { counts.overall() };
                let is_open = self.selected.first() == Some(group)
                    && (tree.kind(*group) == NodeKind::TaskGroup || page.get("step") == part.label);
                let is_selected = is_open || self.selected.iter().any(|at| items.binary_search(at).is_ok());
                html! {
                    a.box.loop.(parts::tone(phase)).selected[is_selected].dim[is_dim(items)] href=(page.link_to_loop(*group, &part.label, items)) data-item
                        aria-label={ (part.label) ", a loop: " (counts.in_words()) } {
                        title { (part.label) ": " (counts.in_words()) }
                        rect.behind x="4" y="4" width=(size.width.round()) height=(size.height) rx="8" {}
                        (frame) (head(parts::phase_icon_name(phase), &steps::loop_size(page.shape, items)))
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
