//! HTTP for every driver: clients, bodies that stream from and to files, and errors without URLs.

use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderValue;
use http::header::CONTENT_LENGTH;
use reqwest::{Body, Client, ClientBuilder, Request, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::time::timeout;

use crate::error::{Error, Result, blocking, describe};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A transfer may take any time, but not stand still for longer than this.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);
/// How much is read from a file or written to one at a time.
pub(crate) const CHUNK: usize = 512 << 10;
/// The most that is read of a listing's page or any other reply that is not an artifact.
const MAX_REPLY: usize = 16 << 20;

/// What a request sends. Unlike a stream, it can be sent again.
#[derive(Clone, Default)]
pub(crate) enum Payload {
    #[default]
    Empty,
    Bytes(Bytes),
    File {
        path: PathBuf,
        offset: u64,
        length: u64,
    },
}

impl Payload {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { length, .. } => *length,
        }
    }
}

/// A client that follows no redirect, since each driver must decide where its credentials may go.
pub(crate) fn client() -> ClientBuilder {
    install_crypto();
    // GitHub's API and many firewalls refuse a request that names no client.
    let client = Client::builder().user_agent(concat!("argosy/", env!("CARGO_PKG_VERSION")));
    client.http1_only().connect_timeout(CONNECT_TIMEOUT).redirect(reqwest::redirect::Policy::none())
}

pub(crate) fn install_crypto() {
    // An error means only that a provider is installed already.
    #[allow(deprecated, reason = "the other provider needs a C toolchain and cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A client for one server. Without TLS it is spared the reading of the system's certificates.
pub(crate) fn client_for(url: &Url) -> ClientBuilder {
    if url.scheme() == "http" { client().tls_certs_only([]) } else { client() }
}

pub(crate) fn build(client: ClientBuilder) -> Result<Client> {
    client.build().map_err(|error| Error::Failed(format!("cannot set up TLS: {}", describe(&error))))
}

pub(crate) fn parse_url(field: &str, text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Error::Failed(format!("{field} is not an http or https URL"))),
        Err(cause) => Err(Error::Failed(format!("{field} is not a valid URL: {cause}"))),
    }
}

/// The URL without its user, password and query, any of which may be a credential.
pub(crate) fn printable(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(crate) fn header_value(name: &str, text: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(text).map_err(|_| Error::Failed(format!("the value for header {name} is not valid")))
}

/// Sends the request once. Any status is a success.
pub(crate) async fn send(client: &Client, mut request: Request, payload: &Payload) -> Result<Response> {
    let url = printable(request.url());
    let moved = Arc::new(AtomicBool::new(false));
    match payload {
        Payload::Empty => {}
        Payload::Bytes(bytes) => *request.body_mut() = Some(bytes.clone().into()),
        Payload::File { path, offset, length } => {
            request.headers_mut().insert(CONTENT_LENGTH, (*length).into());
            let body = file_body(path, *offset, *length, moved.clone()).await;
            *request.body_mut() = Some(body.map_err(Error::file("read", path))?);
        }
    }
    let mut reply = std::pin::pin!(client.execute(request));
    loop {
        match timeout(STALL_TIMEOUT, &mut reply).await {
            Ok(outcome) => return outcome.map_err(|error| failure(&url, error)),
            Err(_) if moved.swap(false, Ordering::Relaxed) => {}
            Err(_) => return Err(stalled(&url)),
        }
    }
}

async fn file_body(path: &Path, offset: u64, length: u64, moved: Arc<AtomicBool>) -> io::Result<Body> {
    let mut file = File::open(path).await?;
    file.seek(SeekFrom::Start(offset)).await?;
    Ok(Body::wrap_stream(futures::stream::try_unfold(file.take(length), move |mut file| {
        moved.store(true, Ordering::Relaxed);
        async move {
            if file.limit() == 0 {
                return Ok(None);
            }
            let mut chunk = BytesMut::with_capacity(file.limit().min(CHUNK as u64) as usize);
            match file.read_buf(&mut chunk).await? {
                0 => Err(io::Error::other("the file shrank while being read")),
                _ => Ok(Some((chunk.freeze(), file))),
            }
        }
    })))
}

/// Writes the body to the file, in place of whatever an earlier try left there.
pub(crate) async fn download(response: Response, path: &Path) -> Result<()> {
    Sink::create(path).await?.write(response, 0).await.map(drop)
}

/// A file that several responses can be written to at once.
#[derive(Clone)]
pub(crate) struct Sink(Arc<(std::fs::File, PathBuf)>);

impl Sink {
    pub(crate) async fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).await.map_err(Error::file("create", path))?;
        Ok(Self(Arc::new((file.into_std().await, path.to_owned()))))
    }

    /// Returns the offset after the body. Its chunks are written from the buffers that they arrived in.
    pub(crate) async fn write(&self, mut response: Response, mut offset: u64) -> Result<u64> {
        loop {
            let (mut batch, mut size) = (Vec::new(), 0);
            while size < CHUNK
                && let Some(chunk) = next_chunk(&mut response).await?
            {
                size += chunk.len();
                batch.push(chunk);
            }
            let sink = self.clone();
            offset = blocking(move || sink.write_chunks(&batch, offset)).await?;
            if size < CHUNK {
                return Ok(offset);
            }
        }
    }

    fn write_chunks(&self, chunks: &[Bytes], mut offset: u64) -> Result<u64> {
        let (file, path) = &*self.0;
        for chunk in chunks {
            file.write_all_at(chunk, offset).map_err(Error::file("write", path))?;
            offset += chunk.len() as u64;
        }
        Ok(offset)
    }
}

pub(crate) async fn read(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY {
            return Err(Error::Failed(format!("the reply of {} exceeds 16 MiB", printable(response.url()))));
        }
    }
    Ok(body)
}

/// Asks a token service. Neither its URL nor its reply reaches a message, except for the code of a refusal.
pub(crate) async fn request_token<T: DeserializeOwned>(service: &str, request: RequestBuilder) -> Result<T> {
    let unreachable =
        |error: reqwest::Error| Error::Transient(format!("cannot reach {service}: {}", describe(&error.without_url())));
    let response = request.timeout(STALL_TIMEOUT).send().await.map_err(unreachable)?;
    let status = response.status();
    let body = read(response).await.map_err(|_| Error::Transient(format!("the reply of {service} broke off")))?;
    if !status.is_success() {
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = reply["error"].as_str().or(reply["Code"].as_str()).unwrap_or("no reason given");
        return Err(Error::of_status(status, format!("{service} answered {status}: {code}")));
    }
    serde_json::from_slice(&body).map_err(|_| Error::Failed(format!("the reply of {service} holds no token")))
}

async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>> {
    match timeout(STALL_TIMEOUT, response.chunk()).await {
        Ok(chunk) => chunk.map_err(|error| failure(&printable(response.url()), error)),
        Err(_) => Err(stalled(&printable(response.url()))),
    }
}

fn stalled(url: &str) -> Error {
    Error::Transient(format!("{url}: timeout, no data for {} seconds", STALL_TIMEOUT.as_secs()))
}

fn failure(url: &str, error: reqwest::Error) -> Error {
    let is_malformed = error.is_builder();
    let cause = describe(&error.without_url());
    let message = format!("{url}: {cause}");
    if is_malformed || cause.contains("certificate") { Error::Failed(message) } else { Error::Transient(message) }
}

pub(crate) fn certificates(source: &str, pem: &[u8]) -> Result<Vec<reqwest::Certificate>> {
    let certificates = reqwest::Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
    certificates.ok_or_else(|| Error::Failed(format!("{source} holds no PEM certificate")))
}
