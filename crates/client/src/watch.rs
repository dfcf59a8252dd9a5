//! Lists and watches one kind of object, and hands each over undecoded, so that a bad one stops nothing.

use std::sync::LazyLock;
use std::time::Duration;

use argosy_core::Buckets;
use argosy_core::resource_version::is_newer;
use argosy_net::Backoff;
use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::lines::Lines;
use crate::view::View;
use crate::{ApiError, ApiRequest, Change, Client, Header, Object, Priority, Resource, WatchEvent};

const WATCH_SECONDS: u64 = 290;
/// A watch that ends sooner than this counts as a failure, so that it is not reopened in a tight loop.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);

/// Cancelled once a watch finds the server behind what it has already sent, as after a restore of etcd.
pub static REWOUND: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// What to watch. An empty namespace means the whole cluster.
#[derive(Clone, Debug)]
pub struct Watch {
    resource: Resource,
    namespace: String,
    labels: String,
    fields: String,
    metadata_only: bool,
}

impl Watch {
    pub fn new(resource: Resource, namespace: &str) -> Self {
        Self {
            resource,
            namespace: namespace.into(),
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
        }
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

    /// Adds to the label selector.
    pub fn and(self, selector: &str) -> Self {
        let labels = [&self.labels, selector].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(",");
        Self { labels, ..self }
    }

    /// Hands over every change, and never returns. `handle` must not block.
    pub async fn run(self, client: Client, mut handle: impl FnMut(Change) + Send) {
        let mut view = View::default();
        self.run_raw(client, |event| view.take(event, &mut handle, &mut |_, _| {})).await;
    }

    /// As [`Watch::run`], but returns if we may not read the resource.
    pub async fn run_if_allowed(self, client: Client, mut handle: impl FnMut(Change) + Send) -> ApiError {
        let mut view = View::default();
        let mut take = |event| view.take(event, &mut handle, &mut |_, _| {});
        self.follow(&client, &mut Cursor::default(), &mut take, true).await
    }

    /// As [`Watch::run`], but remembers nothing of the objects.
    pub async fn run_raw(self, client: Client, mut handle: impl FnMut(WatchEvent) + Send) {
        self.follow(&client, &mut Cursor::default(), &mut handle, false).await;
    }

    /// Lists the buckets that a watch is about to take in, so that it can go on from its cursor without listing the
    /// rest.
    pub async fn extend(&self, client: &Client, cursor: &mut Cursor, gained: Buckets, handle: Handler<'_>) {
        if !gained.is_empty() {
            let request = self.narrow(ApiRequest::list(self.resource, &self.namespace));
            match client.list(&request, |object| handle(WatchEvent::Present(object))).await {
                Ok(version) => cursor.ahead.push((gained, version)),
                Err(_) => {
                    *cursor = Cursor::default();
                    return;
                }
            }
        }
        handle(WatchEvent::Extended);
    }

    /// Cancelling it loses nothing: the cursor says where to go on.
    pub async fn follow(&self, client: &Client, cursor: &mut Cursor, handle: Handler<'_>, optional: bool) -> ApiError {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let listing = cursor.version.is_empty();
            let outcome = if listing {
                self.list(client, cursor, handle).await
            } else {
                self.resume(client, cursor, handle).await
            };
            let lasted = !listing && started.elapsed() >= HEALTHY_WATCH;
            if lasted && !matches!(outcome, Err(ApiError::Status { .. })) {
                backoff.reset();
            }
            match outcome {
                Ok(()) if listing || lasted => continue,
                Ok(()) => {}
                Err(error) if optional && error.is_forbidden() => return error,
                Err(error) if needs_list(&error) => {
                    tracing::info!(kind = self.resource.plural, reason = %error, "listing again");
                    *cursor = Cursor::default();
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

    async fn list(&self, client: &Client, cursor: &mut Cursor, handle: Handler<'_>) -> Result<(), ApiError> {
        handle(WatchEvent::ListBegan);
        let request = self.narrow(ApiRequest::list(self.resource, &self.namespace));
        cursor.version = client.list(&request, |object| handle(WatchEvent::Present(object))).await?;
        handle(WatchEvent::ListEnded);
        Ok(())
    }

    /// The server accepts a watch from a version that it has yet to reach, and says nothing until it has. So after a
    /// watch that broke off or was silent, we first ask how far the server is.
    async fn resume(&self, client: &Client, cursor: &mut Cursor, handle: Handler<'_>) -> Result<(), ApiError> {
        if cursor.is_in_doubt {
            let latest = self.latest_version(client).await?;
            if is_newer(&cursor.version, &latest) {
                tracing::error!(
                    kind = self.resource.plural,
                    ours = cursor.version,
                    latest,
                    "the API server is behind us"
                );
                REWOUND.cancel();
                *cursor = Cursor::default();
                return Ok(());
            }
        }
        let (started, from) = (Instant::now(), cursor.version.clone());
        let outcome = self.watch(client, cursor, handle).await;
        let ran_its_course = outcome.is_ok() && started.elapsed().as_secs() >= WATCH_SECONDS;
        cursor.is_in_doubt = !ran_its_course || cursor.version == from;
        outcome
    }

    /// A list without a version is a consistent read. Without the labels, its first object ends the search.
    async fn latest_version(&self, client: &Client) -> Result<String, ApiError> {
        let request =
            ApiRequest::list(self.resource, &self.namespace).query("fieldSelector", &self.fields).query("limit", "1");
        let list = client.send(&request.metadata_only().priority(Priority::Direct)).await?;
        let version = Object::parse(list)?.header.resource_version;
        if version.is_empty() { Err(ApiError::unreadable("a list without a version")) } else { Ok(version) }
    }

    async fn watch(&self, client: &Client, cursor: &mut Cursor, handle: Handler<'_>) -> Result<(), ApiError> {
        let request = ApiRequest::watch(self.resource, &self.namespace)
            .query("resourceVersion", &cursor.version)
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &WATCH_SECONDS.to_string());
        let mut body = client.stream(&self.narrow(request)).await?.into_body();
        let deadline = Instant::now() + Duration::from_secs(WATCH_SECONDS + 10);
        let mut lines = Lines::default();
        while let Ok(Some(frame)) = timeout_at(deadline, body.frame()).await {
            let Ok(mut chunk) = frame.map_err(|error| ApiError::unreachable(&error))?.into_data() else { continue };
            while let Some(line) = lines.next(&mut chunk) {
                let (kind, object) = open_event(&line).map_err(ApiError::unreadable)?;
                self.take_event(kind, object, cursor, handle)?;
            }
        }
        Ok(())
    }

    fn take_event(&self, kind: &str, body: Bytes, cursor: &mut Cursor, handle: Handler<'_>) -> Result<(), ApiError> {
        if kind == "ERROR" {
            return Err(ApiError::from_reply(500, &body));
        }
        let warn = |error: &ApiError| tracing::warn!(kind = self.resource.plural, %error, "skipping an object");
        let Ok(object) = Object::parse(body).inspect_err(warn) else { return Ok(()) };
        let is_news = cursor.advance(&object.header);
        match kind {
            _ if !is_news => {}
            "ADDED" | "MODIFIED" => handle(WatchEvent::Present(object)),
            "DELETED" => handle(WatchEvent::Gone(object.header)),
            _ => {}
        }
        Ok(())
    }

    fn narrow(&self, request: ApiRequest) -> ApiRequest {
        let request = request
            .query("labelSelector", &self.labels)
            .query("fieldSelector", &self.fields)
            .priority(Priority::Direct);
        if self.metadata_only { request.metadata_only() } else { request }
    }
}

type Handler<'a> = &'a mut (dyn FnMut(WatchEvent) + Send);

#[derive(Default)]
pub struct Cursor {
    /// Where to resume. Empty when a list is due.
    version: String,
    /// Buckets that were listed at a later version, whose changes until then the handler knows.
    ahead: Vec<(Buckets, String)>,
    /// Whether the server may have been restored from a backup since it sent `version`.
    is_in_doubt: bool,
}

impl Cursor {
    pub fn has_listed(&self) -> bool {
        !self.version.is_empty()
    }

    /// Moves past an event, and returns whether the handler has yet to see it.
    fn advance(&mut self, header: &Header) -> bool {
        self.version.clone_from(&header.resource_version);
        self.ahead.retain(|(_, listed)| !is_newer(&self.version, listed));
        !self.ahead.iter().any(|(buckets, _)| header.bucket.is_some_and(|bucket| buckets.contains(bucket)))
    }
}

/// A JSON event's type, and its object, which is not decoded.
fn open_event(line: &Bytes) -> serde_json::Result<(&str, Bytes)> {
    #[derive(Deserialize)]
    struct Event<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let event: Event = serde_json::from_slice(line)?;
    Ok((event.kind, line.slice_ref(event.object.get().as_bytes())))
}

/// Whether resuming would fail in the same way: our version is too old, or too new for the server's cache.
fn needs_list(error: &ApiError) -> bool {
    match error {
        ApiError::Status { code, message, .. } => *code == 410 || message.contains("Too large resource version"),
        ApiError::Invalid(_) => true,
        ApiError::Unreachable(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that is at version 100, hangs up on each watch, and is then at `later`. Returns the
    /// versions that the first two watches start from.
    async fn watched_from(later: &'static str) -> Vec<String> {
        let (sender, mut watches) = tokio::sync::mpsc::unbounded_channel();
        let version = std::sync::Arc::new(std::sync::Mutex::new("100"));
        let client = crate::fake::serve(move |request, _| {
            let mut version = argosy_core::sync::lock(&version);
            let Some(from) = request.query.get("resourceVersion") else {
                return (
                    http::StatusCode::OK,
                    serde_json::json!({"metadata": {"resourceVersion": *version}, "items": []}),
                );
            };
            *version = later;
            sender.send(from.to_owned()).unwrap();
            (http::StatusCode::OK, serde_json::Value::Null)
        });
        let watching = tokio::spawn(Watch::new(Resource::PODS, "").run_raw(client.await, drop));
        let versions = vec![watches.recv().await.unwrap(), watches.recv().await.unwrap()];
        watching.abort();
        versions
    }

    #[tokio::test]
    async fn a_watch_resumes_unless_the_server_has_gone_back() {
        assert_eq!(watched_from("100").await, ["100", "100"]);
        assert_eq!(watched_from("150").await, ["100", "100"]);
        assert!(!REWOUND.is_cancelled());
        assert_eq!(watched_from("99").await, ["100", "99"]);
        assert!(REWOUND.is_cancelled());
    }

    #[test]
    fn changes_that_a_list_of_gained_buckets_has_shown_are_no_news() {
        let mut cursor =
            Cursor { version: "5".into(), ahead: vec![(Buckets::from_iter([7]), "20".into())], is_in_doubt: false };
        let mut is_news = |bucket, version: &str| {
            cursor.advance(&Header { bucket: Some(bucket), resource_version: version.into(), ..Header::default() })
        };
        assert_eq!([is_news(7, "9"), is_news(3, "10"), is_news(7, "20"), is_news(7, "21")], [false, true, false, true]);
    }

    #[test]
    fn an_event_opens_however_it_is_spelt() {
        for (line, kind) in [
            ("{\"type\":\"DELETED\",\"object\":{\"a\":{}}}\n", "DELETED"),
            ("{\"type\":\"BOOKMARK\",\"object\":{\"a\":{}}}\n", "BOOKMARK"),
            ("{\"object\": {\"a\":{}}, \"type\": \"ADDED\"}\n", "ADDED"),
            ("{\"type\":\"ADDED\",\"object\":{\"a\":{}},\"more\":1}\n", "ADDED"),
        ] {
            assert_eq!(open_event(&line.into()).unwrap(), (kind, r#"{"a":{}}"#.into()));
        }
        assert!(open_event(&"<html>\n".into()).is_err());
    }
}
