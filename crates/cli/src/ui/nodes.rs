//! Decodes a large run's nodes again after a change. Few of them have changed, so the others are kept as they are.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use argosy_core::{Dict, NodeStatus};
use argosy_runtime::decode;
use foldhash::quality::RandomState;
use serde_json::value::RawValue;

/// Nodes, and what they were decoded from.
#[derive(Default)]
pub(super) struct Decoded {
    pub nodes: Dict<NodeStatus>,
    pub digests: Digests,
}

/// A hash of each node's JSON, in the order of their IDs.
#[derive(Default)]
pub(super) struct Digests {
    hasher: RandomState,
    hashes: Vec<u64>,
}

impl Decoded {
    pub(super) fn update(self, json: &[u8]) -> Result<Self, String> {
        let Digests { hasher, hashes } = self.digests;
        let mut earlier = self.nodes.into_iter().zip(hashes).peekable();
        let entries: Option<BTreeMap<String, &RawValue>> = serde_json::from_slice(json).map_err(|it| it.to_string())?;
        let entries = entries.unwrap_or_default();
        let (mut nodes, mut hashes) = (Dict::default(), Vec::new());
        nodes.reserve(entries.len());
        for (id, json) in entries {
            while earlier.next_if(|((other, _), _)| *other < id).is_some() {}
            let hash = hasher.hash_one(json.get());
            let node = match earlier.next_if(|((other, _), its_hash)| *other == id && *its_hash == hash) {
                Some(((_, node), _)) => node,
                None => {
                    decode::<Option<_>>(json.get().as_bytes()).map_err(|it| format!("{id}.{it}"))?.unwrap_or_default()
                }
            };
            // The IDs come in order, so it always can.
            let _ = nodes.try_append(id, node);
            hashes.push(hash);
        }
        Ok(Self { nodes, digests: Digests { hasher, hashes } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_gives_what_decoding_everything_would() {
        let mut decoded = Decoded::default();
        for json in [
            r#"{"c": {"phase": "Running"}, "a": {"phase": "Running"}, "e": {"name": "e"}}"#,
            r#"{"a": {"phase": "Running"}, "b": {"phase": "Running"}, "c": {"phase": "Failed"}, "e": {"name": "e"}}"#,
            r#"{"d": {"name": "e"}, "e": {"name": "e"}, "f": null}"#,
            r#"{"a": {"phase": "Succeeded"}}"#,
        ] {
            decoded = decoded.update(json.as_bytes()).unwrap();
            assert_eq!(decoded.nodes, decode(json.as_bytes()).unwrap(), "{json}");
        }
        let fault = decoded.update(br#"{"a": {"name": 1}}"#).err().unwrap();
        assert!(fault.starts_with("a.name: "), "{fault}");
    }
}
