//! Warnings of steps that share artifacts by key, which no dependency shows, and that race or miss each other.

use std::collections::{BTreeMap, BTreeSet};

use argosy_core::location::Location;
use argosy_core::{Artifact, NodeKind, NodeStatus, WorkflowStatus};
use argosy_expr::spelling::nearest;

use crate::offline::tree;

const MOST_WARNINGS: usize = 10;
/// Each key that no step wrote is compared with all that were.
const MOST_COMPARED: usize = 100;

/// A bucket's name, which is empty for the repository's, and a key in it.
type Place = (String, String);

pub(super) fn warnings(workflow: &str, status: &WorkflowStatus) -> Vec<String> {
    let label = |node: &NodeStatus| tree::label(workflow, &node.name, node.template());
    let mut pods = Vec::from_iter(status.nodes.values().filter(|node| node.kind == NodeKind::Pod));
    pods.retain(|pod| !outputs(pod).is_empty() || !inputs(pod).is_empty());
    pods.sort_by_key(|pod| (pod.started_at, pod.name.as_str()));
    let (mut writers, mut readers, mut warnings) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for pod in pods {
        for place in inputs(pod).iter().filter_map(place) {
            readers.entry(place).or_insert(pod);
        }
        for place in outputs(pod).iter().filter_map(place) {
            if let Some(other) = writers.insert(place.clone(), pod).filter(|other| overlap(other, pod)) {
                warnings.push(format!("{} and {} both write {} at the same time", label(other), label(pod), place.1));
            }
        }
    }
    let mut unwritten = Vec::new();
    for (place @ (bucket, key), reader) in &readers {
        let folder = (bucket.clone(), format!("{key}/"));
        let within = writers
            .range(folder.clone()..)
            .take_while(|((other, name), _)| other == bucket && name.starts_with(&folder.1));
        let mut sources = writers.get(place).into_iter().chain(within.map(|(_, writer)| writer)).peekable();
        unwritten.extend(sources.peek().is_none().then_some((place, reader)));
        if let Some(writer) = sources.find(|writer| overlap(writer, reader)) {
            warnings.push(format!("{} reads {key} while {} has yet to write it", label(reader), label(writer)));
        }
    }
    for ((bucket, key), reader) in unwritten.into_iter().take(MOST_COMPARED) {
        if let Some(meant) =
            near_miss(key, writers.keys().filter(|(other, _)| other == bucket).map(|(_, key)| key.as_str()))
        {
            warnings.push(format!("{} reads {key}, which no step writes; did you mean {meant}?", label(reader)));
        }
    }
    warnings.truncate(MOST_WARNINGS);
    warnings
}

fn inputs(node: &NodeStatus) -> &[Artifact] {
    node.inputs.as_ref().map_or(&[], |inputs| &inputs.artifacts)
}

fn outputs(node: &NodeStatus) -> &[Artifact] {
    node.outputs.as_ref().map_or(&[], |outputs| &outputs.artifacts)
}

fn place(artifact: &Artifact) -> Option<Place> {
    let location = Location::of(&artifact.unknown)?;
    Some((location.text("bucket").to_owned(), location.key()?.trim_matches('/').to_owned()))
}

fn overlap(one: &NodeStatus, other: &NodeStatus) -> bool {
    one.id != other.id && one.started_at < other.finished_at && other.started_at < one.finished_at
}

/// A written key, or a folder of one, that differs by a slip in one word. Another number is another day or part.
fn near_miss<'a>(key: &str, written: impl Iterator<Item = &'a str>) -> Option<String> {
    let parts = Vec::from_iter(key.split('/'));
    let starts: BTreeSet<_> = written.map(|other| Vec::from_iter(other.split('/').take(parts.len()))).collect();
    let is_slip = |other: &Vec<&str>| {
        let differing = Vec::from_iter(parts.iter().zip(other).filter(|(one, other)| one != other));
        matches!(differing[..], [(one, meant)] if !one.contains(char::is_numeric) && nearest(one, [meant]).is_some())
    };
    starts.into_iter().find(|other| other.len() == parts.len() && is_slip(other)).map(|other| other.join("/"))
}
