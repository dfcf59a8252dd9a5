//! Calls a driver plugin on its Unix socket. Files pass by path, through volumes that both containers mount.

pub mod protocol;

use std::path::{Path, PathBuf};
use std::time::Duration;

use argosy_core::Artifact;
use argosy_core::location::Location;
use argosy_net::grpc;
use bytes::Bytes;
use h2::client::SendRequest;
use http::HeaderMap;
use prost::Message;
use serde::Deserialize;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use self::protocol::{FrameError, Listing, Outcome, PluginArtifact, Request, SaveRequest};
use crate::environment::{Environment, is_file_name, settings};
use crate::error::{Error, Result};

/// How long the plugin's container may take to create its socket. The connect timeout starts after that.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    name: String,
    configuration: String,
    connection_timeout_seconds: i32,
    key: String,
}

pub(crate) struct Plugin<'a> {
    environment: &'a Environment,
    name: String,
    socket: PathBuf,
    connect_timeout: Duration,
    artifact: protocol::Artifact,
}

impl<'a> Plugin<'a> {
    pub(crate) fn open(artifact: &Artifact, location: &Location, environment: &'a Environment) -> Result<Self> {
        let Settings { name, configuration, connection_timeout_seconds, key } = settings(location)?;
        if !is_file_name(&name) {
            return Err(Error::Failed(format!("{name:?} is not a valid plugin name")));
        }
        let connect_timeout = match u64::try_from(connection_timeout_seconds) {
            Ok(seconds @ 1..) => Duration::from_secs(seconds),
            _ => DEFAULT_CONNECT_TIMEOUT,
        };
        let artifact = protocol::Artifact {
            name: artifact.name.to_string(),
            path: artifact.path.to_string(),
            mode: artifact.mode.unwrap_or_default(),
            from: artifact.from.to_string(),
            plugin: Some(PluginArtifact { name: name.clone(), configuration, connection_timeout_seconds, key }),
            optional: artifact.optional.unwrap_or_default(),
            sub_path: artifact.sub_path.to_string(),
            recurse_mode: artifact.recurse_mode.unwrap_or_default(),
            from_expression: artifact.from_expression.to_string(),
            deleted: artifact.deleted.unwrap_or_default(),
        };
        let socket = environment.plugins.join(&name).join("socket");
        Ok(Self { environment, name, socket, connect_timeout, artifact })
    }

    pub(crate) async fn load(&self, target: &Path) -> Result<()> {
        self.change("Load", &self.request(target)).await
    }

    pub(crate) async fn save(&self, source: &Path) -> Result<()> {
        let Request { artifact, path } = self.request(source);
        self.change("Save", &SaveRequest { path, artifact }).await
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        self.change("Delete", &self.request("".as_ref())).await
    }

    pub(crate) async fn list(&self) -> Result<Vec<String>> {
        let Listing { objects, error } = self.call("ListObjects", &self.request("".as_ref())).await?;
        if error.is_empty() { Ok(objects) } else { Err(Error::Failed(self.message("ListObjects", &error))) }
    }

    fn request(&self, path: &Path) -> Request {
        Request { artifact: Some(self.artifact.clone()), path: path.to_string_lossy().into_owned() }
    }

    fn message(&self, method: &str, cause: &str) -> String {
        format!("plugin {} {} failed: {cause}", self.name, method.to_lowercase())
    }

    async fn change(&self, method: &str, request: &impl Message) -> Result<()> {
        let Outcome { success, error } = self.call(method, request).await?;
        if success { Ok(()) } else { Err(Error::Failed(self.message(method, &error))) }
    }

    async fn call<M: Message + Default>(&self, method: &str, request: &impl Message) -> Result<M> {
        let attempt = || async {
            let connection = self.connect().await?;
            let (body, trailers) =
                exchange(connection, method, protocol::frame(request)).await.map_err(|error| match error {
                    FrameError::Stream(_) => Error::Transient(self.message(method, &error.to_string())),
                    FrameError::TooLarge => Error::Failed(self.message(method, &error.to_string())),
                })?;
            let malformed = || Error::Failed(self.message(method, "its reply is not gRPC"));
            match grpc::status(&trailers).ok_or_else(malformed)? {
                (grpc::OK, _) => protocol::unframe(&body).ok_or_else(malformed),
                (grpc::NOT_FOUND, cause) => Err(Error::NotFound(self.message(method, &cause))),
                (grpc::UNAVAILABLE, cause) => Err(Error::Transient(self.message(method, &cause))),
                (_, cause) => Err(Error::Failed(self.message(method, &cause))),
            }
        };
        self.environment.retry(attempt).await
    }

    async fn connect(&self) -> Result<SendRequest<Bytes>> {
        let late = |what: &str, limit: Duration| {
            let name = &self.name;
            let socket = self.socket.display();
            let seconds = limit.as_secs();
            Error::Failed(format!("timeout waiting for plugin {name}: {socket} {what} after {seconds} seconds"))
        };
        let appear = async {
            while !self.socket.exists() {
                sleep(POLL).await;
            }
        };
        timeout(START_TIMEOUT, appear).await.map_err(|_| late("does not exist", START_TIMEOUT))?;
        let mut refusal = "does not answer".to_owned();
        let answer = async {
            loop {
                match handshake(&self.socket).await {
                    Ok(connection) => return connection,
                    Err(cause) => refusal = format!("does not answer ({cause})"),
                }
                sleep(POLL).await;
            }
        };
        timeout(self.connect_timeout, answer).await.map_err(|_| late(&refusal, self.connect_timeout))
    }
}

/// Ends only when the server has spoken, since a socket accepts connections even while nothing serves them.
async fn handshake(socket: &Path) -> Result<SendRequest<Bytes>, Box<dyn std::error::Error + Send + Sync>> {
    let (sender, mut connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    let pings = connection.ping_pong();
    tokio::spawn(connection);
    if let Some(mut pings) = pings {
        pings.ping(h2::Ping::opaque()).await?;
    }
    Ok(sender.ready().await?)
}

/// The body and the trailers of a unary call.
async fn exchange(
    mut sender: SendRequest<Bytes>,
    method: &str,
    message: Bytes,
) -> Result<(Vec<u8>, HeaderMap), FrameError> {
    let request = http::Request::post(format!("http://localhost{}{method}", protocol::SERVICE))
        .header("content-type", grpc::CONTENT_TYPE)
        .header("te", "trailers")
        .body(())
        .expect("the methods' names are valid in a path");
    let (response, mut stream) = sender.send_request(request, false)?;
    stream.send_data(message, true)?;
    let (head, mut stream) = response.await?.into_parts();
    let body = protocol::read_body(&mut stream).await?;
    Ok((body, stream.trailers().await?.unwrap_or(head.headers)))
}
