//! The boxes and edges of one steps or DAG template. A loop is one box, and a small template is drawn inside its step's.

use std::collections::HashMap;

use argosy_core::{NodeKind, Step};
use argosy_repair::{dependencies, item_index, step_name};

use super::layout::{self, Layout, Size};
use crate::ui::runs::Shape;

/// Templates are drawn inside their steps' boxes until the graph has this many.
const MOST_EXPANDED: usize = 120;
const DEEPEST: usize = 3;
pub(super) const HEAD_HEIGHT: f64 = 48.0;
pub(super) const PADDING: f64 = 16.0;
pub(super) const LETTER_WIDTH: f64 = 7.6;
const LOOP_HEIGHT: f64 = 72.0;
const JUNCTION: f64 = 8.0;

pub(super) enum Content {
    Step(usize),
    /// A step whose template is drawn inside it.
    Expanded(usize, Box<Level>),
    /// After the node of the loop, or of its group of steps.
    Loop(usize, Vec<usize>),
    Unreached,
    /// Where many edges meet.
    Junction,
}

pub(super) struct Part {
    pub label: String,
    pub content: Content,
}

#[derive(Default)]
pub(super) struct Level {
    pub boxes: Vec<Part>,
    pub edges: Vec<(usize, usize)>,
    pub layout: Layout,
}

impl Level {
    /// The whole run with its exit handler, or what is `within` one node.
    pub(super) fn of_run(shape: &Shape<'_>, within: Option<usize>) -> Self {
        let tree = &shape.tree;
        let mut level = Self::default();
        for root in
            within.map_or_else(|| Vec::from_iter(tree.roots().filter(|&it| tree.hooked[it].is_none())), |it| vec![it])
        {
            let body = tree.last_attempt(root);
            match tree.kind(body) {
                NodeKind::Steps if level.boxes.is_empty() => level.add_steps(shape, body),
                NodeKind::Dag if level.boxes.is_empty() => level.add_tasks(shape, body),
                _ => drop(level.add(tree.nodes[root].display_name.as_str(), Content::Step(root))),
            }
        }
        let mut is_last = vec![true; level.boxes.len()];
        level.edges.iter().for_each(|&(from, _)| is_last[from] = false);
        let last = Vec::from_iter((0..is_last.len()).filter(|&part| is_last[part]));
        for hook in tree.roots().filter(|&it| within.is_none() && tree.hooked[it].is_some()) {
            let part = level.add(shape.names.path(hook), Content::Step(hook));
            if shape.names.path(hook) == "onExit" {
                level.join(&last, &[part]);
            }
        }
        let mut room = MOST_EXPANDED.saturating_sub(level.boxes.len());
        level.finish(shape, &mut room, 1);
        level
    }

    fn add(&mut self, label: &str, content: Content) -> usize {
        self.boxes.push(Part { label: label.to_owned(), content });
        self.boxes.len() - 1
    }

    fn join(&mut self, before: &[usize], after: &[usize]) {
        if before.len() > 1 && after.len() > 1 {
            let junction = [self.add("", Content::Junction)];
            self.join(before, &junction);
            return self.join(&junction, after);
        }
        self.edges.extend(before.iter().flat_map(|&from| after.iter().map(move |&to| (from, to))));
    }

    /// Adds a box for each step that the template has or that has a node in `holder`, and gives those by name.
    fn add_calls<'a>(
        &mut self,
        shape: &Shape<'a>,
        written: &'a [Step],
        holder: Option<usize>,
    ) -> Vec<(&'a str, usize)> {
        let tree = &shape.tree;
        let mut names = Vec::from_iter(written.iter().map(|step| step.name.as_str()));
        let mut nodes: HashMap<&str, Vec<usize>> = names.iter().map(|name| (*name, Vec::new())).collect();
        let contents = holder.map_or(&[][..], |holder| &tree.contents[holder]);
        for (at, name) in contents.iter().filter_map(|&at| Some((at, step_name(tree, at)?))) {
            names.extend((!nodes.contains_key(name)).then_some(name));
            nodes.entry(name).or_default().push(at);
        }
        let mut owners = HashMap::new();
        let mut add = |name: &'a str| {
            let content = match (nodes.remove(name).unwrap_or_default(), holder) {
                (items, Some(group)) if items.first().is_some_and(|&it| item_index(tree, it).is_some()) => {
                    Content::Loop(group, items)
                }
                (nodes, _) => match nodes.first() {
                    Some(&at) => {
                        owners.insert(at, self.boxes.len());
                        if tree.kind(at) == NodeKind::TaskGroup {
                            Content::Loop(at, tree.attempts(at).collect())
                        } else {
                            Content::Step(at)
                        }
                    }
                    None => Content::Unreached,
                },
            };
            (name, self.add(name, content))
        };
        let parts = Vec::from_iter(names.into_iter().map(&mut add));
        // The hooks of a loop's items are shown with those items.
        for (hook, owner) in contents.iter().filter_map(|&hook| Some((hook, *owners.get(&tree.hooked[hook]?)?))) {
            let part = self.add(&tree.nodes[hook].display_name, Content::Step(hook));
            self.edges.push((owner, part));
        }
        parts
    }

    fn add_steps(&mut self, shape: &Shape<'_>, body: usize) {
        let written = shape.calls.templates[body].map_or(&[][..], |template| &template.steps);
        let groups = &shape.tree.contents[body];
        let mut before = Vec::new();
        for index in 0..written.len().max(groups.len()) {
            let steps =
                self.add_calls(shape, written.get(index).map_or(&[], |group| &group.0), groups.get(index).copied());
            let parts = Vec::from_iter(steps.into_iter().map(|(_, part)| part));
            self.join(&before, &parts);
            if !parts.is_empty() {
                before = parts;
            }
        }
    }

    fn add_tasks(&mut self, shape: &Shape<'_>, body: usize) {
        let tree = &shape.tree;
        let written =
            shape.calls.templates[body].and_then(|template| template.dag.as_ref()).map_or(&[][..], |dag| &dag.tasks);
        let parts: HashMap<&str, usize> = self.add_calls(shape, written, Some(body)).into_iter().collect();
        let mut edges = Vec::new();
        for task in written {
            let earlier = dependencies(task).into_iter();
            edges.extend(earlier.filter_map(|name| Some((*parts.get(name.as_str())?, parts[task.name.as_str()]))));
        }
        if written.is_empty() {
            let (successors, part) = (tree.successors(), |at: usize| parts.get(step_name(tree, at)?).copied());
            let links = tree.contents[body].iter().flat_map(|&at| successors[at].iter().map(move |&later| (at, later)));
            edges.extend(links.filter_map(|(at, later)| part(at).zip(part(later))));
        }
        edges.sort_unstable();
        edges.dedup();
        self.edges.extend(edges.into_iter().filter(|(from, to)| from != to));
    }

    /// Expands the templates that there is room for, and lays all out.
    fn finish(&mut self, shape: &Shape<'_>, room: &mut usize, depth: usize) {
        for part in self.boxes.iter_mut().filter(|_| depth < DEEPEST) {
            let Content::Step(at) = part.content else { continue };
            let (body, mut inner) = (shape.tree.last_attempt(at), Self::default());
            match shape.tree.kind(body) {
                NodeKind::Steps if *room > 0 => inner.add_steps(shape, body),
                NodeKind::Dag if *room > 0 => inner.add_tasks(shape, body),
                _ => {}
            }
            if let Some(left) = room.checked_sub(inner.boxes.len()).filter(|_| !inner.boxes.is_empty()) {
                *room = left;
                inner.finish(shape, room, depth + 1);
                part.content = Content::Expanded(at, Box::new(inner));
            }
        }
        self.layout = layout::arrange(&Vec::from_iter(self.boxes.iter().map(Part::size)), &self.edges);
    }
}

impl Part {
    fn size(&self) -> Size {
        let width = (self.label.chars().count() as f64 * LETTER_WIDTH + 56.0).clamp(148.0, 260.0);
        let (width, height) = match &self.content {
            Content::Step(_) | Content::Unreached => (width, HEAD_HEIGHT),
            Content::Loop(_, items) => (width.max(if items.len() < 1_000 { 190.0 } else { 230.0 }), LOOP_HEIGHT),
            Content::Expanded(_, inner) => {
                (width.max(inner.layout.size.width + 2.0 * PADDING), inner.layout.size.height + HEAD_HEIGHT + PADDING)
            }
            Content::Junction => (JUNCTION, JUNCTION),
        };
        Size { width, height }
    }
}
