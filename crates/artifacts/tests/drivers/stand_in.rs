//! An HTTP server that answers as a test tells it to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::Url;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) method: String,
    /// Decoded.
    pub(crate) path: String,
    pub(crate) query: BTreeMap<String, String>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

pub(crate) struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
}

pub(crate) fn reply(status: u16, body: impl Into<Bytes>) -> Reply {
    Reply { status, headers: Vec::new(), body: body.into() }
}

impl Reply {
    /// A `content-length` above the body's breaks the connection off.
    pub(crate) fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }
}

pub(crate) struct StandIn {
    pub(crate) port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl StandIn {
    pub(crate) async fn start(answer: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        Self::listen(None, answer).await
    }

    /// It serves only clients that have the same certificate as itself.
    pub(crate) async fn start_mutual_tls(keys: &Keys, answer: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        let crypto = install_crypto();
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(&keys.authority)).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.into(), crypto).build().unwrap(),
            )
            .with_single_cert(
                vec![certificate(&keys.certificate)],
                PrivateKeyDer::from_pem_slice(keys.key.as_bytes()).unwrap(),
            );
        Self::listen(Some(Arc::new(config.unwrap()).into()), answer).await
    }

    async fn listen(tls: Option<TlsAcceptor>, mut answer: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let log = server.seen.clone();
        let answer: Answer = Arc::new(Mutex::new(move |seen: &Seen| {
            log.lock().unwrap().push(seen.clone());
            answer(seen)
        }));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &tls {
                    None => serve(stream, answer.clone()),
                    Some(tls) => tls.accept(stream).await.map_or((), |stream| serve(stream, answer.clone())),
                }
            }
        });
        server
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

type Answer = Arc<Mutex<dyn FnMut(&Seen) -> Reply + Send>>;

fn serve(stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static, answer: Answer) {
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let url = Url::parse(&format!("http://host{}", head.uri)).unwrap();
            let seen = Seen {
                method: head.method.to_string(),
                path: percent_encoding::percent_decode_str(url.path()).decode_utf8().unwrap().into_owned(),
                query: url.query_pairs().into_owned().collect(),
                headers: head.headers,
                body: body.collect().await?.to_bytes(),
            };
            let Reply { status, headers, body } = answer.lock().unwrap()(&seen);
            let response =
                headers.iter().fold(http::Response::builder(), |response, (name, value)| response.header(name, value));
            let frames = futures::stream::iter([Ok::<_, hyper::Error>(Frame::data(body))]).boxed();
            Ok::<_, hyper::Error>(response.status(status).body(StreamBody::new(frames)).unwrap())
        }
    });
    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
}

/// A certificate for 127.0.0.1, its key and its authority, in PEM.
pub(crate) struct Keys {
    pub(crate) authority: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Keys {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        Self { authority: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
    }
}

pub(crate) fn install_crypto() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "the other provider needs a C toolchain and cmake")]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    provider.into()
}
