//! Where each key and value of a file is in its text. This is worked out only for a file that has a finding.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::finding::Mark;
use super::path::{Path, Segment};

const MERGE_KEY: &str = "<<";

#[derive(Default)]
pub(super) struct Outline {
    /// An alias is its anchor's node over again, so nothing is expanded.
    nodes: Vec<Node>,
    /// The roots of the documents that are not empty.
    documents: Vec<usize>,
}

struct Node {
    span: Range<usize>,
    shape: Shape,
    /// A list's items, or a map's keys and values by turns.
    children: Vec<usize>,
}

enum Shape {
    Scalar(String),
    List,
    Map,
}

impl Outline {
    /// Adds the documents in one piece of a text, which is known to be sound YAML.
    pub(super) fn add(&mut self, text: &str, piece: Range<usize>) {
        let (mut open, mut anchors) = (Vec::<usize>::new(), HashMap::new());
        for (event, span) in Parser::new_from_str(&text[piece.clone()]).map_while(Result::ok) {
            let span = span.byte_range().unwrap_or_default();
            let span = piece.start + span.start..piece.start + span.end;
            let shape = match (&event, event.scalar()) {
                (_, Some(("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain { .. }))) if open.is_empty() => {
                    continue;
                }
                (_, Some((text, _))) => Shape::Scalar(text.to_owned()),
                (Event::SequenceStart { .. }, _) => Shape::List,
                (Event::MappingStart { .. }, _) => Shape::Map,
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => {
                    open.pop().into_iter().for_each(|closed| self.nodes[closed].span.end = span.end);
                    continue;
                }
                _ => {
                    let aliased = event.alias_id().and_then(|id| anchors.get(&id));
                    open.last().into_iter().for_each(|&holder| self.nodes[holder].children.extend(aliased));
                    continue;
                }
            };
            let node = self.nodes.len();
            open.last().map_or(&mut self.documents, |&holder| &mut self.nodes[holder].children).push(node);
            open.extend(event.scalar().is_none().then_some(node));
            anchors.extend(event.anchor_id().map(|id| (id, node)));
            self.nodes.push(Node { span, shape, children: Vec::new() });
        }
    }

    /// What to underline for a place, or for the nearest one around it that the file has.
    pub(super) fn span(&self, text: &str, document: usize, path: &Path, mark: &Mark) -> Range<usize> {
        let Some(mut node) = self.documents.get(document).copied() else { return 0..0 };
        let mut key = None;
        for segment in &path.0 {
            let next = match segment {
                Segment::Key(name) => self.entry(node, name).map(|(key, value)| (Some(key), value)),
                Segment::Index(index) => self.nodes[node].children.get(*index).map(|&item| (None, item)),
            };
            let Some(next) = next else { break };
            (key, node) = next;
        }
        let whole = self.nodes[node].span.clone();
        if let Mark::Word(word) = mark
            && let Some(start) = text.get(whole.clone()).and_then(|within| find_word(within, word))
        {
            return whole.start + start..whole.start + start + word.len();
        }
        let is_value = *mark != Mark::Key && self.text(node).is_some() && !whole.is_empty();
        let name = || self.entry(node, "name").map(|(_, name)| name);
        self.nodes[if is_value { node } else { key.or_else(name).unwrap_or(node) }].span.clone()
    }

    /// Each key that its map has had before.
    pub(super) fn repeated_keys(&self) -> Vec<(&str, Range<usize>)> {
        let mut repeated = Vec::new();
        for map in 0..self.nodes.len() {
            let mut seen = HashSet::new();
            let keys = self.entries(map).filter_map(|(key, _)| Some((self.text(key)?, self.nodes[key].span.clone())));
            repeated.extend(keys.filter(|(key, _)| *key != MERGE_KEY && !seen.insert(*key)));
        }
        repeated
    }

    fn text(&self, node: usize) -> Option<&str> {
        if let Shape::Scalar(text) = &self.nodes[node].shape { Some(text) } else { None }
    }

    fn entries(&self, map: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let Node { shape, children, .. } = &self.nodes[map];
        let children = if matches!(shape, Shape::Map) { children.as_slice() } else { &[] };
        children.chunks_exact(2).map(|entry| (entry[0], entry[1]))
    }

    /// The key and value that count: the map's own last one, or else the first that it merges in.
    fn entry(&self, map: usize, name: &str) -> Option<(usize, usize)> {
        let (mut pending, mut seen) = (vec![map], HashSet::new());
        while let Some(next) = pending.pop() {
            if let Some(found) = self.entries(next).rfind(|&(key, _)| self.text(key) == Some(name)) {
                return Some(found);
            }
            for (_, merged) in self.entries(next).rev().filter(|&(key, _)| self.text(key) == Some(MERGE_KEY)) {
                let Node { shape, children, .. } = &self.nodes[merged];
                let maps = if matches!(shape, Shape::List) { children } else { std::slice::from_ref(&merged) };
                pending.extend(maps.iter().rev().filter(|&&map| seen.insert(map)));
            }
        }
        None
    }
}

fn find_word(text: &str, word: &str) -> Option<usize> {
    let is_of_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    let mut starts = text.match_indices(word).map(|(start, _)| start).filter(|_| !word.is_empty());
    starts.find(|&start| !text[..start].ends_with(is_of_word) && !text[start + word.len()..].starts_with(is_of_word))
}
