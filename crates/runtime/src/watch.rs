//! Lists and watches one kind of object, and hands each over undecoded, so that a bad one stops nothing.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use crate::{ApiError, Backoff, Call, Client, Lane, Resource};

const PAGE: &str = "500";
const WATCH_SECONDS: u64 = 290;
/// A watch that ends sooner than this counts as a failure, so that it is not reopened in a tight loop.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);

/// What identifies an object and its version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub header: Header,
    /// It may share a larger buffer: decode it rather than keep it.
    pub json: Bytes,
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

/// What to watch. An empty namespace means the whole cluster.
#[derive(Clone, Debug)]
pub struct Watch {
    resource: Resource,
    namespace: String,
    labels: String,
    fields: String,
    metadata_only: bool,
}

/// Whether one `resourceVersion` is later than another of the same resource. They are decimal numbers of any length.
pub fn is_newer(version: &str, than: &str) -> bool {
    (version.len(), version) > (than.len(), than)
}

impl Watch {
    pub fn new(resource: Resource, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        Self { resource, namespace, labels: String::new(), fields: String::new(), metadata_only: false }
    }

    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Hands over every change, and never returns. `handle` must not block.
    pub async fn run(self, client: Client, mut handle: impl FnMut(Change) + Send) {
        self.follow(&client, &mut handle, false).await;
    }

    /// As [`Watch::run`], but returns if we may not read the resource.
    pub async fn run_if_allowed(self, client: Client, mut handle: impl FnMut(Change) + Send) -> ApiError {
        self.follow(&client, &mut handle, true).await
    }

    async fn follow(&self, client: &Client, handle: &mut (dyn FnMut(Change) + Send), optional: bool) -> ApiError {
        let mut view = View { known: HashMap::new(), version: String::new(), handle };
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let listing = view.version.is_empty();
            let outcome =
                if listing { self.list(client, &mut view).await } else { self.watch(client, &mut view).await };
            let lasted = !listing && started.elapsed() >= HEALTHY_WATCH;
            if lasted && !matches!(outcome, Err(ApiError::Status { .. })) {
                backoff = Backoff::default();
            }
            match outcome {
                Ok(()) if listing || lasted => continue,
                Ok(()) => {}
                Err(error) if optional && error.is_forbidden() => return error,
                Err(error) if needs_list(&error) => {
                    tracing::info!(kind = self.resource.plural, reason = %error, "listing again");
                    view.version.clear();
                }
                Err(error) if error.code() == Some(429) => {
                    tracing::info!(kind = self.resource.plural, reason = %error, "waiting to watch");
                    client.wait_out_pause().await;
                }
                Err(error) => tracing::warn!(kind = self.resource.plural, %error, "cannot watch; trying again"),
            }
            backoff.wait().await;
        }
    }

    async fn list(&self, client: &Client, view: &mut View<'_>) -> Result<(), ApiError> {
        let mut present = HashSet::new();
        let mut next = String::new();
        loop {
            let call = Call::list(self.resource, &self.namespace).query("limit", PAGE).query("continue", &next);
            let body = client.send(&self.narrow(call)).await?;
            let page: Page = serde_json::from_slice(&body).map_err(unreadable)?;
            for item in page.items.unwrap_or_default() {
                if let Some(object) = self.object(&body, item) {
                    present.insert(object.header.uid.clone());
                    view.apply(object);
                }
            }
            next = page.metadata.next;
            if next.is_empty() {
                view.finish_list(&present, page.metadata.resource_version);
                return Ok(());
            }
        }
    }

    async fn watch(&self, client: &Client, view: &mut View<'_>) -> Result<(), ApiError> {
        let call = Call::watch(self.resource, &self.namespace)
            .query("resourceVersion", &view.version)
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &WATCH_SECONDS.to_string());
        let mut body = client.stream(&self.narrow(call)).await?;
        let deadline = Instant::now() + Duration::from_secs(WATCH_SECONDS + 10);
        let mut lines = Lines::default();
        while let Ok(Some(frame)) = timeout_at(deadline, body.frame()).await {
            let Ok(mut chunk) = frame.map_err(|error| ApiError::unreachable(&error))?.into_data() else { continue };
            while let Some(line) = lines.next(&mut chunk) {
                self.take_event(&line, view)?;
            }
        }
        Ok(())
    }

    fn take_event(&self, line: &Bytes, view: &mut View<'_>) -> Result<(), ApiError> {
        let event: WatchEvent = serde_json::from_slice(line).map_err(unreadable)?;
        if event.kind == "ERROR" {
            return Err(ApiError::from_reply(500, event.object.get().as_bytes()));
        }
        let Some(object) = self.object(line, event.object) else { return Ok(()) };
        view.version.clone_from(&object.header.resource_version);
        match event.kind {
            "ADDED" | "MODIFIED" => view.apply(object),
            "DELETED" => view.remove(object.header),
            _ => {}
        }
        Ok(())
    }

    fn object(&self, buffer: &Bytes, raw: &RawValue) -> Option<Object> {
        Object::parse(buffer.slice_ref(raw.get().as_bytes()))
            .inspect_err(|error| tracing::warn!(kind = self.resource.plural, %error, "skipping an object"))
            .ok()
    }

    fn narrow(&self, call: Call) -> Call {
        let call = call.query("labelSelector", &self.labels).query("fieldSelector", &self.fields).lane(Lane::Direct);
        if self.metadata_only { call.metadata_only() } else { call }
    }
}

impl Object {
    /// Reads only as far as the end of the metadata, which the API server puts ahead of the spec and status.
    pub fn parse(json: Bytes) -> Result<Self, ApiError> {
        let mut header = None;
        let outcome = serde_json::Deserializer::from_slice(&json).deserialize_map(UntilHeader(&mut header));
        match (header, outcome) {
            (Some(header), _) => Ok(Self { header, json }),
            (None, Err(error)) => Err(unreadable(error)),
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

/// What the handler has been told is there, by UID.
struct View<'a> {
    known: HashMap<String, Header>,
    /// Where to resume. Empty when a list is due.
    version: String,
    handle: &'a mut (dyn FnMut(Change) + Send),
}

impl View<'_> {
    fn apply(&mut self, object: Object) {
        match self.known.get_mut(&object.header.uid) {
            Some(known) if known.resource_version == object.header.resource_version => return,
            Some(known) => known.resource_version.clone_from(&object.header.resource_version),
            None => drop(self.known.insert(object.header.uid.clone(), object.header.clone())),
        }
        (self.handle)(Change::Applied(object));
    }

    fn remove(&mut self, header: Header) {
        self.known.remove(&header.uid);
        (self.handle)(Change::Left(header));
    }

    /// An object that was replaced during the gap leaves after its successor came, so handlers compare UIDs.
    fn finish_list(&mut self, present: &HashSet<String>, version: String) {
        for (_, header) in self.known.extract_if(|uid, _| !present.contains(uid)) {
            (self.handle)(Change::Left(Header { resource_version: String::new(), ..header }));
        }
        self.version = version;
        (self.handle)(Change::Listed);
    }
}

/// Cuts a stream into lines, copying only those that span chunks.
#[derive(Default)]
struct Lines(BytesMut);

impl Lines {
    fn next(&mut self, chunk: &mut Bytes) -> Option<Bytes> {
        let Some(end) = memchr::memchr(b'\n', chunk) else {
            self.0.extend_from_slice(chunk);
            return None;
        };
        let line = chunk.split_to(end + 1);
        if self.0.is_empty() {
            return Some(line);
        }
        self.0.extend_from_slice(&line);
        Some(std::mem::take(&mut self.0).freeze())
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Whether resuming would meet the same trouble: our version is too old, or too new for a restored etcd.
fn needs_list(error: &ApiError) -> bool {
    match error {
        ApiError::Status { code, message, .. } => *code == 410 || message.contains("Too large resource version"),
        ApiError::Invalid(_) => true,
        ApiError::Unreachable(_) => false,
    }
}

fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::Invalid(format!("cannot decode what the API server sent: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(is_newer("10", "9") && is_newer("1", ""));
        assert!(!is_newer("10", "10") && !is_newer("99", "100"));
    }

    #[test]
    fn lines_survive_any_chunking() {
        let stream = b"one\ntwo two\n\nthree\nunfinished";
        for size in 1..=stream.len() {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for mut chunk in stream.chunks(size).map(Bytes::copy_from_slice) {
                seen.extend(std::iter::from_fn(|| lines.next(&mut chunk)));
            }
            assert_eq!(seen, ["one\n", "two two\n", "\n", "three\n"]);
        }
    }

    #[test]
    fn a_header_is_read_without_the_rest() {
        let object = Object::parse(r#"{"kind":"X","metadata":{"uid":"u"},"spec": never read"#.into()).unwrap();
        assert_eq!(object.header.uid, "u");
        assert!(Object::parse("{}".into()).is_err() && Object::parse(r#"{"metadata":7}"#.into()).is_err());
    }
}
