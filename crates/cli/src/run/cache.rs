//! Memoized results, as files that outlast the run.

use std::fs;
use std::path::PathBuf;

use argosy_core::Artifact;
use argosy_core::location::{Driver, Location};
use serde::Deserialize;
use serde_json::Value;

use super::folder::{Home, write_whole};

fn file(home: &Home, name: &str, key: &str) -> PathBuf {
    let plain = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace("..", "%2E.");
    home.cache().join(plain(name)).join(plain(key))
}

/// An entry counts as absent if one of its artifacts has been removed or replaced since.
pub(super) fn read(home: &Home, name: &str, key: &str) -> Option<Value> {
    let path = file(home, name, key);
    let entry: Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
    let modified = |path: PathBuf| fs::metadata(path).and_then(|file| file.modified()).ok();
    let written = modified(path)?;
    let artifacts = entry["outputs"]["artifacts"].as_array().into_iter().flatten();
    let locations = artifacts.filter_map(|artifact| Location::of(&Artifact::deserialize(artifact).ok()?.unknown));
    let is_intact = |location: Location| {
        let key = location.key().unwrap_or_default().trim_start_matches('/');
        modified(home.artifacts().join(key)).is_some_and(|saved| saved <= written)
    };
    locations.filter(|location| location.driver == Driver::Plugin).all(is_intact).then_some(entry)
}

pub(super) fn write(home: &Home, name: &str, key: &str, entry: &Value) -> anyhow::Result<()> {
    write_whole(&file(home, name, key), entry.to_string().as_bytes())
}
