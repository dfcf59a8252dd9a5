//! Runs a command in a container.
//!
//! A WebSocket needs `get` on `pods/exec`, and from Kubernetes 1.35 `create` as well. Argo's role has only `create`.
//! That allows SPDY, which kube lacks.

use http::header::{ACCEPT, CONNECTION, UPGRADE};
use http::{HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use serde_json::Value;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, SimplexStream, WriteHalf};

use super::{ApiError, ApiRequest, Resource};

/// The first word of a SYN_STREAM frame of SPDY 3.
const OPEN_STREAM: u32 = 0x8003_0001;
const STATUS_STREAM: u32 = 1;
const STDERR_STREAM: u32 = 3;
const LAST_OF_STREAM: u32 = 1 << 24;
const STREAM_BUFFER_BYTES: usize = 64 << 10;
const MAX_STATUS_BYTES: u64 = 64 << 10;

/// A command that runs in a container. Dropping this ends its input.
pub struct Conversation {
    pub input: WriteHalf<SimplexStream>,
    pub output: ReadHalf<SimplexStream>,
    _process: AttachedProcess,
}

pub(super) struct Exec<'a> {
    pub(super) namespace: &'a str,
    pub(super) pod: &'a str,
    pub(super) container: &'a str,
    pub(super) command: &'a [String],
}

impl Exec<'_> {
    pub(super) async fn run(&self, kube: &kube::Client) -> Result<(), ApiError> {
        let status = match self.by_websocket(kube).await {
            Err(error) if error.is_forbidden() => self.by_spdy(kube).await,
            outcome => outcome,
        };
        match status? {
            Some(status) if status.status.as_deref() != Some("Success") => {
                Err(ApiError::Invalid(status.message.unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    /// Needs `get`, since only a WebSocket carries input here.
    pub(super) async fn converse(&self, kube: &kube::Client) -> Result<Conversation, ApiError> {
        let options = AttachParams::default().stdin(true).stderr(false);
        let options = options.max_stdin_buf_size(STREAM_BUFFER_BYTES).max_stdout_buf_size(STREAM_BUFFER_BYTES);
        let mut process = self.open(kube, options).await?;
        let (input, output) = process.stdin().zip(process.stdout()).expect("both streams were asked for");
        Ok(Conversation { input, output, _process: process })
    }

    async fn open(&self, kube: &kube::Client, options: AttachParams) -> Result<AttachedProcess, ApiError> {
        let pods = kube::Api::<Pod>::namespaced(kube.clone(), self.namespace);
        pods.exec(self.pod, self.command, &options.container(self.container)).await.map_err(|error| match error {
            kube::Error::Api(status) => {
                ApiError::Status { code: status.code, reason: status.reason, message: status.message }
            }
            error => ApiError::unreachable(&error),
        })
    }

    async fn by_websocket(&self, kube: &kube::Client) -> Result<Option<Status>, ApiError> {
        let mut process = self.open(kube, AttachParams::default().stdout(false)).await?;
        let status = process.take_status();
        if let Some(mut output) = process.stderr() {
            // Unread output would hold up the status, which alone says how it went.
            let _ = io::copy(&mut output, &mut io::sink()).await;
        }
        Ok(futures::future::OptionFuture::from(status).await.flatten())
    }

    async fn by_spdy(&self, kube: &kube::Client) -> Result<Option<Status>, ApiError> {
        let request =
            ApiRequest::create(Resource::PODS, self.namespace, &Value::Null).segment(self.pod).subresource("exec");
        let request = request.query("container", self.container).query("stderr", "true");
        let request = self.command.iter().fold(request, |request, word| request.parameter("command", word));
        let mut upgrade = request.to_http()?.map(|_| kube::client::Body::empty());
        let headers = upgrade.headers_mut();
        // The API server offers no JSON here, and refuses a request for it with 406.
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("SPDY/3.1"));
        headers.insert("x-stream-protocol-version", HeaderValue::from_static("v4.channel.k8s.io"));

        let response = kube.send(upgrade).await.map_err(|error| ApiError::unreachable(&error))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (head, body) = response.into_parts();
            return Err(ApiError::from_reply(head.status.as_u16(), &body.collect_bytes().await.unwrap_or_default()));
        }
        let upgraded = hyper::upgrade::on(response).await.map_err(|error| ApiError::unreachable(&error))?;
        let mut connection = TokioIo::new(upgraded);
        let exchange = async {
            // The command starts once both streams are open.
            connection.write_all(&[opening(STATUS_STREAM, "error"), opening(STDERR_STREAM, "stderr")].concat()).await?;
            connection.flush().await?;
            read_status(&mut connection).await
        };
        exchange.await.map(Some).map_err(|error| ApiError::unreachable(&error))
    }
}

/// The headers of all frames form one zlib stream, which may leave them uncompressed.
fn opening(stream: u32, kind: &str) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let stored = |bytes: &[u8]| {
        let length = bytes.len() as u16;
        [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), bytes].concat()
    };
    let headers = [&1u32.to_be_bytes()[..], &sized(b"streamtype"), &sized(kind.as_bytes())].concat();
    let zlib_header: &[u8] = if stream == STATUS_STREAM { &[0x78, 0x01] } else { &[] };
    // No associated stream and no priority. An empty block makes the reader hand over what it has.
    let payload = [&stream.to_be_bytes()[..], &[0; 6], zlib_header, &stored(&headers), &stored(&[])].concat();
    [&OPEN_STREAM.to_be_bytes()[..], &sized(&payload)].concat()
}

/// Passes over every frame but the data of the status's stream. No control frame needs an answer.
async fn read_status(connection: &mut (impl AsyncRead + Unpin)) -> io::Result<Status> {
    let mut json = Vec::new();
    loop {
        let (stream, flags_and_length) = (connection.read_u32().await?, connection.read_u32().await?);
        let mut payload = (&mut *connection).take(u64::from(flags_and_length & 0x00ff_ffff));
        if stream == STATUS_STREAM {
            (&mut payload).take(MAX_STATUS_BYTES - json.len() as u64).read_to_end(&mut json).await?;
            match serde_json::from_slice(&json) {
                Err(error) if error.is_eof() && flags_and_length & LAST_OF_STREAM == 0 => {}
                outcome => return Ok(outcome?),
            }
        }
        io::copy(&mut payload, &mut io::sink()).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(first_word: u32, payload: &str) -> Vec<u8> {
        [&first_word.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload.as_bytes()].concat()
    }

    #[tokio::test]
    async fn the_status_is_gathered_from_among_other_frames() {
        let frames = [
            frame(0x8003_0002, "a reply"),
            frame(STATUS_STREAM, r#"{"status": "Failure", "#),
            frame(STDERR_STREAM, "{noise"),
            frame(STATUS_STREAM, r#""message": "exit code 1"}"#),
        ];
        let status = read_status(&mut frames.concat().as_slice()).await.unwrap();
        assert_eq!(status.message.as_deref(), Some("exit code 1"));
        assert!(read_status(&mut frames[..3].concat().as_slice()).await.is_err());
    }
}
