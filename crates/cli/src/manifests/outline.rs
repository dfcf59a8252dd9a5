//! Where each key and value of a file is in its text. This is worked out only for a file that has a finding, or is large.

use std::collections::HashSet;
use std::ops::Range;

use argosy_core::yaml::{self, Shape, Tree};

use super::finding::Mark;
use super::path::{Path, Segment};

/// The documents that are not empty. A text that is broken has those before its fault.
pub(super) fn trees(text: &str) -> Vec<Tree> {
    let mut trees = Vec::new();
    drop(yaml::documents_and_trees(text, |tree| trees.push(tree)));
    trees
}

/// What to underline for a place, or for the nearest one around it that the file has.
pub(super) fn span(tree: &Tree, text: &str, path: &Path, mark: &Mark) -> Range<usize> {
    let mut key = None;
    let mut node = Tree::ROOT;
    for segment in &path.0 {
        let next = match (segment, &tree[node].shape) {
            (Segment::Key(name), _) => entry(tree, node, name).map(|(key, value)| (Some(key), value)),
            (Segment::Index(index), Shape::List(items)) => items.get(*index).map(|&item| (None, item)),
            (Segment::Index(_), _) => None,
        };
        let Some((next_key, next_node)) = next else { break };
        key = next_key;
        node = next_node;
    }
    let whole = tree[node].span.clone();
    if let Mark::Word(word) = mark
        && let Some(start) = text.get(whole.clone()).and_then(|within| find_word(within, word))
    {
        return whole.start + start..whole.start + start + word.len();
    }
    if let Mark::Nested(words) = mark {
        let mut found = None::<Range<usize>>;
        for word in words {
            let from = found.as_ref().map_or(whole.start, |before| before.end);
            let Some(start) = text.get(from..whole.end).and_then(|within| find_word(within, word)) else { break };
            found = Some(from + start..from + start + word.len());
        }
        return found.unwrap_or_else(|| tree[key.unwrap_or(node)].span.clone());
    }
    let is_value = *mark != Mark::Key && tree.scalar(node).is_some() && !whole.is_empty();
    let name = || entry(tree, node, "name").map(|(_, name)| name);
    tree[if is_value { node } else { key.or_else(name).unwrap_or(node) }].span.clone()
}

/// Each key that its map has had before.
pub(super) fn repeated_keys(tree: &Tree) -> impl Iterator<Item = (&str, Range<usize>)> {
    tree.positions().flat_map(move |map| {
        let mut seen = HashSet::new();
        let keys = tree.entries(map).filter(|(key, value)| tree.merged(*key, value).is_none());
        let keys = keys.filter_map(|(key, _)| Some((tree.scalar(key)?.text.as_str(), tree[key].span.clone())));
        keys.filter(move |(key, _)| !seen.insert(*key))
    })
}

/// The key and value that count: the last, whether it is the map's own or merged in. The text has been expanded, which
/// bounds this search.
fn entry(tree: &Tree, map: usize, name: &str) -> Option<(usize, usize)> {
    tree.entries(map).rev().find_map(|(key, value)| match tree.merged(key, &value) {
        Some(maps) => maps.iter().find_map(|&merged| entry(tree, merged, name)),
        None => tree.scalar(key).filter(|key| key.text == name).map(|_| (key, value)),
    })
}

pub(super) fn find_word(text: &str, word: &str) -> Option<usize> {
    let is_of_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    let mut starts = text.match_indices(word).map(|(start, _)| start).filter(|_| !word.is_empty());
    starts.find(|&start| !text[..start].ends_with(is_of_word) && !text[start + word.len()..].starts_with(is_of_word))
}
