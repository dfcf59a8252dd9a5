//! Takes the object out of a watch's JSON event without parsing it, since each pass costs as much as decoding it.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

/// An event's type and its object.
pub(crate) fn open(line: &Bytes) -> serde_json::Result<(&str, Bytes)> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let as_the_server_spells_it = |kind: &'static str| {
        let rest =
            line.strip_prefix(br#"{"type":""#)?.strip_prefix(kind.as_bytes())?.strip_prefix(br#"","object":"#)?;
        Some((kind, rest.strip_suffix(b"}\n").filter(|object| object.ends_with(b"}"))?))
    };
    let (kind, object) = match ["MODIFIED", "ADDED", "DELETED"].into_iter().find_map(as_the_server_spells_it) {
        Some(parts) => parts,
        None => serde_json::from_slice(line).map(|event: Event| (event.kind, event.object.get().as_bytes()))?,
    };
    Ok((kind, line.slice_ref(object)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_opens_however_it_is_spelt() {
        for (line, kind) in [
            ("{\"type\":\"DELETED\",\"object\":{\"a\":{}}}\n", "DELETED"),
            ("{\"type\":\"BOOKMARK\",\"object\":{\"a\":{}}}\n", "BOOKMARK"),
            ("{\"object\": {\"a\":{}}, \"type\": \"ADDED\"}\n", "ADDED"),
            ("{\"type\":\"ADDED\",\"object\":{\"a\":{}},\"more\":1}\n", "ADDED"),
        ] {
            assert_eq!(open(&line.into()).unwrap(), (kind, r#"{"a":{}}"#.into()));
        }
        assert!(open(&"<html>\n".into()).is_err());
    }
}
