//! Where boxes and edges go, from left to right.

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};

const COLUMN_GAP: f64 = 44.0;
const ROW_GAP: f64 = 18.0;
/// dagre routes an edge around boxes by a point in each column that it crosses. With more boxes and points than this
/// it takes longer than a page may, and a plain arrangement takes its place.
const MOST_POINTS: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub width: f64,
    pub height: f64,
}

/// A box, by its upper left corner.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Place {
    pub x: f64,
    pub y: f64,
    pub size: Size,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub size: Size,
    pub places: Vec<Place>,
    /// For each edge, where it crosses the columns between its ends.
    pub routes: Vec<Vec<(f64, f64)>>,
}

/// The left, top, right and bottom of a rectangle.
pub(super) struct Area([f64; 4]);

impl Place {
    pub(super) fn corners(self) -> [(f64, f64); 2] {
        [(self.x, self.y), (self.x + self.size.width, self.y + self.size.height)]
    }
}

impl Area {
    pub(super) fn around(points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let join = |a: [f64; 4], b: [f64; 4]| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])];
        Self(points.into_iter().map(|(x, y)| [x, y, x, y]).reduce(join).unwrap_or_default())
    }
}

impl std::fmt::Display for Area {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [left, top, right, bottom] = self.0;
        write!(formatter, "{left:.0} {top:.0} {right:.0} {bottom:.0}")
    }
}

pub(super) fn arrange(sizes: &[Size], edges: &[(usize, usize)]) -> Layout {
    let columns = columns(sizes.len(), edges);
    let crossings: usize = edges.iter().map(|&(from, to)| columns[to].saturating_sub(columns[from]).max(1)).sum();
    let (places, routes) = match sizes.len() + crossings <= MOST_POINTS {
        true => by_dagre(sizes, edges),
        false => (in_columns(sizes, edges, &columns), vec![Vec::new(); edges.len()]),
    };
    let Area([.., width, height]) = Area::around(places.iter().flat_map(|it| it.corners()).chain(routes.concat()));
    Layout { size: Size { width, height }, places, routes }
}

/// The length of the longest path to each box. Those on a cycle, which no valid workflow has, stay where they had got to.
fn columns(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let (mut later, mut waits, mut columns) = (vec![Vec::new(); count], vec![0_usize; count], vec![0; count]);
    for &(from, to) in edges {
        later[from].push(to);
        waits[to] += 1;
    }
    let mut ready = Vec::from_iter((0..count).filter(|&at| waits[at] == 0));
    while let Some(at) = ready.pop() {
        for &next in &later[at] {
            columns[next] = columns[next].max(columns[at] + 1);
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then_some(next));
        }
    }
    columns
}

fn by_dagre(sizes: &[Size], edges: &[(usize, usize)]) -> (Vec<Place>, Vec<Vec<(f64, f64)>>) {
    if sizes.is_empty() {
        return Default::default();
    }
    // It orders boxes by their keys where nothing else decides.
    let key = |at: usize| format!("n{at:04}");
    let mut graph = Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for (at, size) in sizes.iter().enumerate() {
        graph.set_node(key(at), Some(NodeLabel { width: size.width, height: size.height, ..NodeLabel::default() }));
    }
    for &(from, to) in edges {
        graph.set_edge(key(from), key(to), Some(EdgeLabel::default()), None);
    }
    let options = LayoutOptions {
        rankdir: RankDir::LR,
        nodesep: ROW_GAP,
        edgesep: ROW_GAP / 2.0,
        ranksep: COLUMN_GAP,
        tie_keep_first: true,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));
    let place = |(at, &size): (usize, &Size)| {
        let (x, y) = graph.node(&key(at)).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        Place { x: x - size.width / 2.0, y: y - size.height / 2.0, size }
    };
    // Its points are the edge's ends, and between those a gap and a column by turns.
    let route = |&(from, to): &(usize, usize)| {
        let points = graph.edge(&key(from), &key(to), None).map_or(&[][..], |edge| &edge.points);
        points.iter().take(points.len().saturating_sub(1)).skip(2).step_by(2).map(|point| (point.x, point.y)).collect()
    };
    (sizes.iter().enumerate().map(place).collect(), edges.iter().map(route).collect())
}

/// Each column is in the order of the boxes that its own come after.
fn in_columns(sizes: &[Size], edges: &[(usize, usize)], columns: &[usize]) -> Vec<Place> {
    let mut members = vec![Vec::new(); columns.iter().max().map_or(0, |last| last + 1)];
    columns.iter().enumerate().for_each(|(at, &column)| members[column].push(at));
    let mut earlier = vec![Vec::new(); sizes.len()];
    edges.iter().for_each(|&(from, to)| earlier[to].push(from));
    let (mut places, mut x) = (vec![Place::default(); sizes.len()], 0.0);
    for column in &mut members {
        let level =
            |at: usize| earlier[at].iter().map(|&from| places[from].y).sum::<f64>() / earlier[at].len().max(1) as f64;
        column.sort_by_cached_key(|&at| level(at) as i64);
        let mut y = 0.0;
        for &at in column.iter() {
            places[at] = Place { x, y, size: sizes[at] };
            y += sizes[at].height + ROW_GAP;
        }
        x += column.iter().map(|&at| sizes[at].width).fold(0.0, f64::max) + 2.0 * COLUMN_GAP;
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_boxes_overlap_and_every_edge_leads_to_the_right() {
        for count in [1, 12, 60, 700] {
            let sizes = Vec::from_iter(
                (0..count)
                    .map(|at| Size { width: 150.0 + (at % 3) as f64 * 40.0, height: 48.0 + (at % 2) as f64 * 24.0 }),
            );
            let edges = Vec::from_iter(
                (1..count)
                    .flat_map(|to| [(to / 3, to), ((to * 7919) % to.max(2) / 2, to)])
                    .filter(|(from, to)| from < to),
            );
            let Layout { places, size, .. } = arrange(&sizes, &edges);
            for (at, one) in places.iter().enumerate() {
                assert!(
                    one.x >= 0.0
                        && one.y >= 0.0
                        && one.x + one.size.width <= size.width
                        && one.y + one.size.height <= size.height
                );
                let is_before = |a: &Place, b: &Place| a.x + a.size.width <= b.x || a.y + a.size.height <= b.y;
                assert!(
                    places[..at].iter().all(|other| is_before(one, other) || is_before(other, one)),
                    "{count}: {at}"
                );
            }
            assert!(edges.iter().all(|&(from, to)| places[from].x + places[from].size.width < places[to].x));
        }
    }
}
