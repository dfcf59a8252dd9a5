//! An object that is not decoded yet, and what a watch says about one.

use std::borrow::Cow;
use std::fmt;

use argosy_core::Buckets;
use argosy_core::names::parse_bucket;
use bytes::Bytes;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::ApiError;

/// What identifies an object and its version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub owner_references: Vec<Owner>,
    /// From its label, if that names one.
    #[serde(rename = "labels", deserialize_with = "labelled_bucket")]
    pub bucket: Option<u32>,
}

fn labelled_bucket<'de, D: Deserializer<'de>>(labels: D) -> Result<Option<u32>, D::Error> {
    #[derive(Deserialize)]
    struct Labels<'a> {
        #[serde(rename = "argosy.io/bucket", default, borrow)]
        bucket: Cow<'a, str>,
    }
    Ok(Option::<Labels>::deserialize(labels)?.and_then(|labels| parse_bucket(&labels.bucket)))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub header: Header,
    /// JSON. It may share a larger buffer: decode it rather than keep it.
    pub body: Bytes,
}

#[derive(Debug)]
pub enum Change {
    /// The object is new to the watch, or has changed.
    Applied(Object),
    /// The object was deleted or no longer matches. If that happened while no watch was open, the version is empty.
    Left(Header),
    /// Everything that a list showed has been handed over. It comes again after each gap.
    Listed,
}

/// What the API server said, for a handler that keeps its own account of what there is.
#[derive(Debug)]
pub enum WatchEvent {
    /// A list begins: the first, or one after a gap.
    ListBegan,
    /// The object exists. A list repeats those that have not changed.
    Present(Object),
    /// The object was deleted or no longer matches.
    Gone(Header),
    /// The list is complete. Any object that it did not show has been deleted.
    ListEnded,
    /// This replica no longer has these buckets. Only a sharded watch sends this event and the next.
    Dropped(Buckets),
    /// The objects of the buckets that this replica has gained, if any, have been handed over.
    Extended,
}

impl Object {
    /// Reads only as far as the end of the metadata, which the API server puts ahead of the spec and status.
    pub fn parse(json: Bytes) -> Result<Self, ApiError> {
        let mut header = None;
        let outcome = serde_json::Deserializer::from_slice(&json).deserialize_map(UntilHeader(&mut header));
        match (header, outcome) {
            (Some(header), _) => Ok(Self { header, body: json }),
            (None, Err(error)) => Err(ApiError::unreadable(error)),
            (None, Ok(())) => Err(ApiError::Invalid("the API server sent an object without metadata".to_owned())),
        }
    }
}

struct UntilHeader<'a>(&'a mut Option<Header>);

impl<'de> Visitor<'de> for UntilHeader<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "metadata" {
                *self.0 = Some(map.next_value()?);
                break;
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_the_bucket_that_its_label_names() {
        let bucket = |labels: &str| {
            Object::parse(format!(r#"{{"metadata":{{"labels":{labels}}}}}"#).into()).unwrap().header.bucket
        };
        assert_eq!(bucket(r#"{"a":"1","argosy.io/bucket":"63"}"#), Some(63));
        assert_eq!([r#"{"argosy.io/bucket":"64"}"#, "{}", "null"].map(bucket), [None; 3]);
    }

    #[test]
    fn a_header_is_read_without_the_rest() {
        let object = Object::parse(r#"{"kind":"X","metadata":{"uid":"u"},"spec": never read"#.into()).unwrap();
        assert_eq!(object.header.uid, "u");
        assert!(Object::parse("{}".into()).is_err() && Object::parse(r#"{"metadata":7}"#.into()).is_err());
    }
}
