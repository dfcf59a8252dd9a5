//! HTTP templates: one request, and the judgement of its response.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use argosy_core::{Http, KeySelector, NodeResult, Outputs, Phase};
use argosy_expr::{Context, Expression};
use argosy_net::{Check, Network, Tls, printable, read_limited, root_cause};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reqwest::{Client, Response, Url};
use serde_json::json;

/// The result must fit in the task set, and then in the workflow's status.
pub const MAX_BODY: usize = 1 << 20;
const DEFAULT_TIMEOUT_SECONDS: i64 = 30;

/// No variant holds a header's value, or a URL's login or query.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("invalid {part}: {cause}")]
    Invalid { part: String, cause: String },
    #[error("cannot read secret '{name}': {cause}")]
    Secret { name: String, cause: String },
    #[error("secret '{name}' does not have the key '{key}'")]
    SecretKey { name: String, key: String },
    #[error("{method} \"{url}\": {cause}")]
    Exchange { method: Method, url: String, cause: ExchangeError },
    #[error(transparent)]
    Condition(#[from] argosy_expr::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("{}", root_cause(.0).replacen("Connection r", "connection r", 1))]
    Transport(#[from] reqwest::Error),
    /// The message begins as Go's does, because retry expressions match on that.
    #[error("context deadline exceeded: no whole response within {0} seconds")]
    Timeout(u64),
    #[error("the response is larger than the limit of {MAX_BODY} bytes")]
    TooLarge,
}

/// Why a Secret cannot be read.
pub struct SecretError {
    pub is_missing: bool,
    pub cause: String,
}

/// What is under a key of a Secret, or `None` if the Secret lacks the key.
pub type SecretValue = Result<Option<Vec<u8>>, SecretError>;

pub struct Caller {
    verifying: Client,
    trusting: Client,
}

impl Caller {
    /// Trusts the system's certificate authorities and those in the files of `folder`.
    pub fn new(folder: Option<&Path>) -> Result<Self, reqwest::Error> {
        let network = Network::of_process();
        let trust = folder.filter(|it| it.is_dir()).map_or_else(|| network.trust.clone(), |it| network.trust.and(it));
        let client = |check| network.client(Tls::new(check)).http1_title_case_headers().referer(false).build();
        Ok(Self { verifying: client(Check::Full(trust))?, trusting: client(Check::Nothing)? })
    }

    /// `read_secret` is given the name of a Secret and a key.
    pub async fn call<F: Future<Output = SecretValue>>(
        &self,
        http: &Http,
        read_secret: impl Fn(String, String) -> F,
    ) -> Result<NodeResult, HttpError> {
        let condition = http.success_condition.get().map(Expression::parse).transpose()?;
        let method: Method = http.method.get().unwrap_or("GET").parse().map_err(invalid("method"))?;
        let url = Url::parse(&http.url).map_err(invalid("url"))?;
        let body = match &http.body_from {
            Some(from) => BASE64_STANDARD.decode(from.bytes.as_str()).map_err(invalid("bodyFrom.bytes"))?,
            None => http.body.as_bytes().to_vec(),
        };
        let mut headers = headers(http, read_secret).await?;
        // The body decides these. Some servers refuse an empty POST that states no length.
        headers.remove(TRANSFER_ENCODING);
        headers.remove(CONTENT_LENGTH);
        if [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }

        let client = if http.insecure_skip_verify == Some(true) { &self.trusting } else { &self.verifying };
        let request = client.request(method.clone(), url.clone()).headers(headers).body(body.clone());
        let exchange = async {
            let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
            let text = String::from_utf8_lossy(&read_body(&mut response).await?).into_owned();
            Ok((response, text))
        };
        let seconds = u64::try_from(http.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)).unwrap_or_default();
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), exchange).await;
        let outcome = outcome.unwrap_or(Err(ExchangeError::Timeout(seconds)));
        let (response, text) = outcome.map_err(|cause| HttpError::Exchange { method, url: printable(&url), cause })?;

        let status = response.status();
        let fault = match condition {
            None => (!status.is_success()).then(|| format!("received non-2xx response code: {}", status.as_u16())),
            Some(condition) => (!holds(&condition, http, body, &response, &text)?)
                .then(|| format!("successCondition '{}' evaluated false", condition.as_str())),
        };
        Ok(NodeResult {
            phase: if fault.is_some() { Phase::Failed } else { Phase::Succeeded },
            message: fault.unwrap_or_default().into(),
            outputs: Some(Outputs { result: Some(text), ..Outputs::default() }),
            ..NodeResult::default()
        })
    }
}

async fn headers<F: Future<Output = SecretValue>>(
    http: &Http,
    read_secret: impl Fn(String, String) -> F,
) -> Result<HeaderMap, HttpError> {
    let mut headers = HeaderMap::new();
    for header in &http.headers {
        let bytes = match header.value_from.as_ref().and_then(|from| from.secret_key_ref.as_ref()) {
            None => header.value.as_bytes().to_vec(),
            Some(selector) => match secret(selector, &read_secret).await? {
                Some(bytes) => bytes,
                None => continue,
            },
        };
        let part = format!("header '{}'", header.name);
        let name = HeaderName::from_bytes(header.name.as_bytes()).map_err(invalid(&part))?;
        // A Secret made from a file often ends in a newline, and HTTP ignores white space around a value.
        let mut value = HeaderValue::from_bytes(bytes.trim_ascii()).map_err(invalid(&part))?;
        value.set_sensitive(header.value_from.is_some());
        headers.try_append(name, value).map_err(invalid(&part))?;
    }
    Ok(headers)
}

/// `None` is an optional value that is missing.
async fn secret<F: Future<Output = SecretValue>>(
    selector: &KeySelector,
    read: impl Fn(String, String) -> F,
) -> Result<Option<Vec<u8>>, HttpError> {
    let (name, key) = (selector.name.to_string(), selector.key.to_string());
    if name.trim_matches('.').is_empty() {
        return Err(invalid("secretKeyRef")("it names no Secret"));
    }
    let optional = selector.optional == Some(true);
    match read(name.clone(), key.clone()).await {
        Err(error) if optional && error.is_missing => Ok(None),
        Err(error) => Err(HttpError::Secret { name, cause: error.cause }),
        Ok(None) if !optional => Err(HttpError::SecretKey { name, key }),
        Ok(value) => Ok(value),
    }
}

pub async fn read_body(response: &mut Response) -> Result<Vec<u8>, ExchangeError> {
    read_limited(response, MAX_BODY).await.map_err(reqwest::Error::without_url)?.ok_or(ExchangeError::TooLarge)
}

fn invalid<E: ToString>(part: &str) -> impl FnOnce(E) -> HttpError {
    move |cause| HttpError::Invalid { part: part.to_owned(), cause: cause.to_string() }
}

/// Headers that come from a Secret are hidden from the condition, because its error messages quote values.
fn holds(
    condition: &Expression,
    http: &Http,
    body: Vec<u8>,
    response: &Response,
    text: &str,
) -> Result<bool, HttpError> {
    let plain = http.headers.iter().filter(|header| header.value_from.is_none());
    let sent: BTreeMap<&str, [&str; 1]> = plain.map(|header| (header.name.as_str(), [header.value.as_str()])).collect();
    let mut received: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, value) in response.headers() {
        received.entry(title_case(name)).or_default().push(String::from_utf8_lossy(value.as_bytes()).into_owned());
    }
    let variables = [
        ("request.method", json!(http.method.get().unwrap_or("GET"))),
        ("request.url", json!(http.url.as_str())),
        ("request.body", json!(http.body.as_str())),
        ("request.headers", json!(sent)),
        ("response.statusCode", json!(response.status().as_u16())),
        ("response.body", json!(text)),
        ("response.headers", json!(received)),
    ];
    let mut scope: BTreeMap<_, _> = variables.iter().map(|(name, value)| ((*name).to_owned(), value.into())).collect();
    let bytes = if http.body_from.is_some() { body } else { Vec::new() };
    scope.insert("request.bodyBytes".to_owned(), argosy_expr::Value::Bytes(bytes.into()));
    let mut context = Context::new(Timestamp::now(), RandomState::new().hash_one(())).in_zone(TimeZone::system());
    Ok(condition.evaluate_bool(&scope, &mut context)?)
}

/// `Content-Type`, as Go spells the keys of a response's headers.
fn title_case(name: &HeaderName) -> String {
    let mut title = String::new();
    for letter in name.as_str().chars() {
        title.push(if title.is_empty() || title.ends_with('-') { letter.to_ascii_uppercase() } else { letter });
    }
    title
}
