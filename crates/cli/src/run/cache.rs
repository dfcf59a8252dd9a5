//! Memoized results, as files that outlast the run.

use std::fs;
use std::path::PathBuf;

use argosy_core::Outputs;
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
    let written = fs::metadata(path).and_then(|file| file.modified()).ok()?;
    let outputs = Option::<Outputs>::deserialize(&entry["outputs"]).ok()?.unwrap_or_default();
    argosy_runner::are_intact(&home.artifacts(), &outputs, written).then_some(entry)
}

pub(super) fn write(home: &Home, name: &str, key: &str, entry: &Value) -> anyhow::Result<()> {
    write_whole(&file(home, name, key), entry.to_string().as_bytes())
}
