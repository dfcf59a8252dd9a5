//! Draws the edges between boxes.

use std::fmt::Write;

use maud::{Markup, html};

use super::layout::{Area, Place};
use super::level::{Content, Level};

/// How far an edge runs straight on each side of where it crosses a column.
const STRAIGHT: f64 = 70.0;

/// Also gives the area that they cover.
pub(super) fn draw(level: &Level, edges: impl Iterator<Item = usize>) -> (Markup, Area) {
    let places = &level.layout.places;
    let middle = |place: Place| place.y + place.size.height / 2.0;
    let (mut lines, mut heads, mut points) = (String::new(), String::new(), Vec::new());
    let mut has_head = foldhash::HashSet::default();
    for edge in edges {
        let (from, to) = level.edges[edge];
        let (mut x, mut y) = (places[from].x + places[from].size.width, middle(places[from]));
        let _ = write!(lines, "M{x:.0} {y:.0}");
        points.push((x, y));
        let crossings = level.layout.routes[edge].iter().map(|&(x, y)| (x - STRAIGHT, y, x + STRAIGHT));
        for (start, height, end) in crossings.chain([(places[to].x, middle(places[to]), places[to].x)]) {
            // It turns only in the gap before a column, where no box is.
            let turn = x.max(start - 110.0).min(start);
            let half = (turn + start) / 2.0;
            let _ = write!(lines, "H{turn:.0}C{half:.0} {y:.0} {half:.0} {height:.0} {start:.0} {height:.0}H{end:.0}");
            (x, y) = (end, height);
            points.push((x, y));
        }
        if has_head.insert(to) && !matches!(level.boxes[to].content, Content::Junction) {
            let _ = write!(heads, "M{x:.0} {y:.0}l-7 -4v8z");
        }
    }
    (html! { path.edges d=(lines) {} path.heads d=(heads) {} }, Area::around(points))
}
