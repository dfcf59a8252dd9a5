//! Serves `/healthz` and `/metrics`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use argosy_core::config::MetricsConfig;
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

use crate::metrics;

const MAX_CONNECTIONS: usize = 64;
/// How long a client may take over its handshake, or over the head of a request.
const PATIENCE: Duration = Duration::from_secs(10);

/// The one page that a port serves.
struct Page {
    path: String,
    render: fn() -> Result<String, BoxError>,
}

/// Answers while the process can schedule work. An API server's outage is no reason to be restarted.
pub(crate) async fn serve_health(port: u16) {
    let page = Page { path: "/healthz".to_owned(), render: || Ok("ok".to_owned()) };
    let Err(error) = serve(port, page, false).await;
    tracing::warn!(port, %error, "cannot serve /healthz");
}

pub(crate) async fn serve_metrics(config: MetricsConfig) {
    if config.enabled == Some(false) {
        return;
    }
    let port = config.port.filter(|port| *port != 0).unwrap_or(9090);
    let page = Page { path: config.path.get().unwrap_or("/metrics").to_owned(), render: || Ok(metrics::render()?) };
    let Err(error) = serve(port, page, config.secure.unwrap_or(true)).await;
    tracing::warn!(port, %error, "cannot serve metrics");
}

async fn serve(port: u16, page: Page, secure: bool) -> Result<Infallible, BoxError> {
    let tls = secure.then(self_signed).transpose()?;
    let addresses = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    let listener = TcpListener::bind(&addresses[..]).await?;
    let (page, slots) = (Arc::new(page), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let slot = slots.clone().acquire_owned().await?;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (page, tls) = (page.clone(), tls.clone());
        tokio::spawn(async move {
            match tls {
                None => page.answer(stream).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                        page.answer(stream).await;
                    }
                }
            }
            drop(slot);
        });
    }
}

impl Page {
    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = hyper::service::service_fn(|request| std::future::ready(self.respond(request.uri().path())));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(path = self.path, %error, "a connection ended");
        }
    }

    fn respond(&self, path: &str) -> http::Result<Response<Full<Bytes>>> {
        let (status, text) = match (path == self.path).then(self.render) {
            Some(Ok(text)) => (StatusCode::OK, text),
            Some(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            None => (StatusCode::NOT_FOUND, format!("only {} is served here", self.path)),
        };
        Response::builder()
            .status(status)
            .header(http::header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .body(text.into())
    }
}

fn self_signed() -> Result<TlsAcceptor, BoxError> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(crate::tls_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok(Arc::new(config).into())
}
