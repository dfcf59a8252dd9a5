//! Cuts what is not needed out of a watch's event, without parsing it. Each pass over a pod costs as much as decoding it.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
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

/// A pod without `managedFields`, which are half of it. The server writes them last in the metadata, before the spec.
///
/// No text can pass for either mark, since its quotes are escaped, and all keys inside them are of other forms.
pub(crate) fn without_managed_fields(pod: Bytes) -> Bytes {
    static START: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#","managedFields":[{"#));
    static END: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#"}]},"spec":{"#));
    let marks = START.find(&pod).and_then(|start| Some((start, start + END.find(&pod[start..])? + "}]".len())));
    match marks {
        Some((start, end)) => [&pod[..start], &pod[end..]].concat().into(),
        None => pod,
    }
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

    #[test]
    fn only_the_managed_fields_are_cut() {
        let decoy = serde_json::json!(r#","managedFields":[{}]},"spec":{"#);
        let pod = |managed: &str| {
            Bytes::from(format!(r#"{{"metadata":{{"annotations":{{"a":{decoy}}}{managed}}},"spec":{{"b":{decoy}}}}}"#))
        };
        let managed = format!(r#","managedFields":[{{"manager":{decoy}}},{{"fieldsV1":{{"f:spec":{{}}}}}}]"#);
        assert_eq!(without_managed_fields(pod(&managed)), pod(""));
        assert_eq!(without_managed_fields(pod("")), pod(""));
    }
}
