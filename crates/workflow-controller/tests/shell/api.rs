//! A stand-in for the API server: objects with versions, selectors, paged lists, watches and patches.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;
type Outcome = Result<Value, (u16, &'static str)>;

/// Small, so that every list has pages.
const PAGE: usize = 2;
/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) url: String,
    state: Arc<watch::Sender<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// By plural and name. Tests use one namespace.
    objects: BTreeMap<(String, String), Value>,
    /// Each change, as its plural and the object before and after. Its version is its place, from 1.
    history: Vec<(String, Option<Value>, Option<Value>)>,
    watchers: Vec<Watcher>,
    /// Watches cannot resume from before this version.
    compacted: usize,
    /// Each request, as `METHOD plural/name`.
    pub(crate) requests: Vec<String>,
    faults: Vec<(String, Fault)>,
    /// Only a dry run shows it.
    pub(crate) lacks_image_volumes: bool,
}

pub(crate) enum Fault {
    Refuse(u16, &'static str),
    /// The change is made, and the client is told of a timeout.
    LoseReply,
}

struct Watcher {
    plural: String,
    query: BTreeMap<String, String>,
    lines: mpsc::UnboundedSender<Value>,
}

/// Serves HTTP on a free local port, and returns `host:port`.
pub(crate) async fn serve<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> String
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request| {
                let response = answer(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    address
}

pub(crate) fn reply(code: u16, body: &Value) -> Response<Body> {
    Response::builder().status(code).body(Full::from(body.to_string()).boxed_unsync()).unwrap()
}

impl Api {
    pub(crate) async fn start() -> Self {
        let state = Arc::new(watch::Sender::new(State::default()));
        let api = Self { url: String::new(), state };
        api.create("namespaces", json!({"metadata": {"name": "argo"}}));
        let server = api.clone();
        Self { url: format!("http://{}", serve(move |request| server.clone().answer(request)).await), ..api }
    }

    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.state.send_modify(|state| outcome = Some(change(state)));
        outcome.unwrap()
    }

    pub(crate) fn create(&self, plural: &str, object: Value) -> Value {
        self.edit(|state| state.create(plural, object).unwrap())
    }

    pub(crate) fn merge(&self, plural: &str, name: &str, patch: &Value) {
        self.edit(|state| state.merge(plural, name, patch));
    }

    pub(crate) fn delete(&self, plural: &str, name: &str) {
        self.edit(|state| state.put(plural, name, None));
    }

    /// Spoils the next request that starts with this text.
    pub(crate) fn spoil(&self, request: &str, fault: Fault) {
        self.edit(|state| state.faults.push((request.to_owned(), fault)));
    }

    /// Makes changes that no watch shows, so that only a new list can reveal them.
    pub(crate) fn during_gap(&self, change: impl FnOnce(&mut State)) {
        self.edit(|state| {
            state.watchers.clear();
            change(state);
            state.compacted = state.history.len();
        });
    }

    pub(crate) fn count(&self, request: &str) -> usize {
        self.state.borrow().requests.iter().filter(|seen| seen.starts_with(request)).count()
    }

    pub(crate) async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.state.subscribe();
        let outcome = tokio::time::timeout(PATIENCE, changes.wait_for(|state| found(state).is_some())).await;
        let Ok(Ok(state)) = outcome else {
            let state = self.state.borrow();
            panic!("it never happened\n{:?}\n{}", state.requests, json!(state.objects.values().collect::<Vec<_>>()));
        };
        found(&state).unwrap()
    }

    /// Waits for an object to meet a condition.
    pub(crate) async fn object(&self, plural: &str, name: &str, ready: impl Fn(&Value) -> bool) -> Value {
        self.until(|state| state.get(plural, name).filter(|object| ready(object)).cloned()).await
    }

    pub(crate) async fn gone(&self, plural: &str, name: &str) {
        self.until(|state| state.get(plural, name).is_none().then_some(())).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let url = reqwest::Url::parse(&format!("http://api{}", head.uri)).unwrap();
        let query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        let path: Vec<_> =
            url.path_segments().unwrap().skip(if url.path().starts_with("/apis") { 3 } else { 2 }).collect();
        let (plural, name) = match path[..] {
            ["namespaces", _, plural] | [plural] => (plural, ""),
            ["namespaces", _, plural, name, ..] | [plural, name] => (plural, name),
            _ => panic!("unexpected path {url}"),
        };
        self.edit(|state| {
            let line = format!("{} {plural}/{name}", head.method);
            let fault = state.faults.iter().position(|(start, _)| line.starts_with(start));
            let fault = fault.map(|index| state.faults.remove(index).1);
            state.requests.push(line);
            let outcome = match fault {
                Some(Fault::Refuse(code, message)) => Err((code, message)),
                Some(Fault::LoseReply) => {
                    state.act(head.method.as_str(), plural, name, &query, body).and(Err((504, "Timeout")))
                }
                None if query.contains_key("watch") => return state.watch(plural, query),
                None => state.act(head.method.as_str(), plural, name, &query, body),
            };
            match outcome {
                Ok(object) if head.headers["accept"].to_str().unwrap().contains("PartialObjectMetadata;") => {
                    reply(200, &json!({"metadata": object["metadata"]}))
                }
                Ok(object) => reply(200, &object),
                Err((code, reason)) => reply(code, &json!({"code": code, "reason": reason, "message": reason})),
            }
        })
    }
}

impl State {
    pub(crate) fn get(&self, plural: &str, name: &str) -> Option<&Value> {
        self.objects.get(&(plural.to_owned(), name.to_owned()))
    }

    pub(crate) fn all(&self, plural: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((kind, _), _)| kind == plural).map(|(_, object)| object)
    }

    pub(crate) fn merge(&mut self, plural: &str, name: &str, patch: &Value) {
        self.act("PATCH", plural, name, &BTreeMap::new(), patch.clone()).unwrap();
    }

    pub(crate) fn put(&mut self, plural: &str, name: &str, mut object: Option<Value>) -> Value {
        let key = (plural.to_owned(), name.to_owned());
        let before = self.objects.remove(&key);
        if let Some(object) = &mut object {
            object["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
            self.objects.insert(key, object.clone());
        }
        self.history.push((plural.to_owned(), before.clone(), object.clone()));
        for watcher in &self.watchers {
            watcher.show(&self.history, self.history.len());
        }
        object.or(before).unwrap()
    }

    fn create(&mut self, plural: &str, mut object: Value) -> Outcome {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        if self.get(plural, &name).is_some() {
            return Err((409, "AlreadyExists"));
        }
        let (uid, now) = (format!("uid-{}", self.history.len()), argosy_core::Time::from(jiff::Timestamp::now()));
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"uid": uid, "namespace": "argo", "creationTimestamp": now}}),
        );
        Ok(self.put(plural, &name, Some(object)))
    }

    fn act(
        &mut self,
        method: &str,
        plural: &str,
        name: &str,
        query: &BTreeMap<String, String>,
        body: Value,
    ) -> Outcome {
        let selected: Vec<_> = self.all(plural).filter(|object| selects(query, object)).cloned().collect();
        match (method, name) {
            ("POST", _) if query.contains_key("dryRun") => return Ok(self.dry_run(body)),
            ("POST", _) => return self.create(plural, body),
            ("GET", "") => return Ok(self.page(&selected, query)),
            ("DELETE", "") => {
                for object in selected {
                    self.act(method, plural, object["metadata"]["name"].as_str().unwrap(), query, body.clone())?;
                }
                return Ok(json!({}));
            }
            _ => {}
        }
        let before = self.get(plural, name).cloned().ok_or((404, "NotFound"))?;
        let mut after = before.clone();
        let version = &body["preconditions"]["resourceVersion"];
        match method {
            "GET" => return Ok(before),
            "DELETE" if !version.is_null() && *version != before["metadata"]["resourceVersion"] => {
                return Err((409, "Conflict"));
            }
            "DELETE" if body["preconditions"]["uid"] == before["metadata"]["uid"] => {
                return Ok(self.put(plural, name, None));
            }
            "DELETE" if body["preconditions"].is_null() && !query.is_empty() => return Ok(self.put(plural, name, None)),
            "DELETE" => return Err((409, "Conflict")),
            "PUT" => after = body,
            _ if body.is_array() => {
                let patch: json_patch::Patch = serde_json::from_value(body).unwrap();
                json_patch::patch(&mut after, &patch).map_err(|_| (422, "Invalid"))?;
            }
            _ => json_patch::merge(&mut after, &body),
        }
        if ["uid", "resourceVersion"].iter().any(|key| after["metadata"][key] != before["metadata"][key]) {
            return Err((409, "Conflict"));
        }
        Ok(self.put(plural, name, Some(after)))
    }

    fn dry_run(&self, mut pod: Value) -> Value {
        if let Value::Array(volumes) = &mut pod["spec"]["volumes"] {
            volumes.retain(|volume| !self.lacks_image_volumes || volume["image"].is_null());
        }
        pod
    }

    /// A continued list keeps the version of its first page.
    fn page(&self, selected: &[Value], query: &BTreeMap<String, String>) -> Value {
        let latest = self.history.len().to_string();
        let (version, after) = query.get("continue").and_then(|token| token.split_once('/')).unwrap_or((&latest, ""));
        let rest: Vec<_> = selected.iter().filter(|object| object["metadata"]["name"].as_str() > Some(after)).collect();
        if !query.contains_key("limit") || rest.len() <= PAGE {
            return json!({"metadata": {"resourceVersion": version}, "items": rest});
        }
        let next = format!("{version}/{}", rest[PAGE - 1]["metadata"]["name"].as_str().unwrap());
        json!({"metadata": {"resourceVersion": version, "continue": next}, "items": rest[..PAGE]})
    }

    fn watch(&mut self, plural: &str, query: BTreeMap<String, String>) -> Response<Body> {
        let since: usize = query["resourceVersion"].parse().unwrap();
        let (lines, mut queued) = mpsc::unbounded_channel();
        if since < self.compacted {
            lines
                .send(json!({"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}))
                .unwrap();
        } else {
            let watcher = Watcher { plural: plural.to_owned(), query, lines };
            (since + 1..=self.history.len()).for_each(|version| watcher.show(&self.history, version));
            self.watchers.push(watcher);
        }
        let frames = futures::stream::poll_fn(move |context| {
            queued.poll_recv(context).map(|line| line.map(|line| Ok(Frame::data(Bytes::from(format!("{line}\n"))))))
        });
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

impl Watcher {
    fn show(&self, history: &[(String, Option<Value>, Option<Value>)], version: usize) {
        let (plural, before, after) = &history[version - 1];
        let selected =
            |object: &Option<Value>| object.clone().filter(|it| *plural == self.plural && selects(&self.query, it));
        let (kind, mut object) = match (selected(before), selected(after)) {
            (None, None) => return,
            (None, Some(object)) => ("ADDED", object),
            (Some(_), Some(object)) => ("MODIFIED", object),
            (Some(object), None) => ("DELETED", object),
        };
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        let _ = self.lines.send(json!({"type": kind, "object": object}));
    }
}

/// Cuts a label selector at the commas that are outside its sets.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    selector.split(move |character| {
        in_set = character == '(' || in_set && character != ')';
        character == ',' && !in_set
    })
}

fn selects(query: &BTreeMap<String, String>, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let name = query.get("fieldSelector").map(|field| field.trim_start_matches("metadata.name="));
    name.is_none_or(|name| object["metadata"]["name"] == name)
        && query.get("labelSelector").into_iter().flat_map(|selector| terms(selector)).all(|term| {
            if let [key, operator, values] = term.split(' ').collect::<Vec<_>>()[..] {
                return values.trim_matches(['(', ')']).split(',').any(|value| labels[key] == value)
                    == (operator == "in");
            }
            match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
                (Some((key, value)), ..) => labels[key] != value,
                (_, Some((key, value)), _) => labels[key] == value,
                (.., Some(key)) => labels[key].is_null(),
                _ => !labels[term].is_null(),
            }
        })
}
