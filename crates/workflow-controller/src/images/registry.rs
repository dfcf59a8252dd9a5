//! Reads an image's configuration by the OCI distribution protocol.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use argosy_core::config::ImageCommand;
use regex::Regex;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use super::ImageError;
use super::credentials::Login;
use super::reference::{Reference, is_digest};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_INDEX_DEPTH: usize = 4;
const MAX_REDIRECTS: usize = 5;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

static CHALLENGE_PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([a-z]+)="([^"]*)""#).expect("the pattern is valid"));

/// The clients are made when first needed, since most installations never look an image up.
#[derive(Default)]
pub(super) struct Registries {
    /// HTTPS only, so that neither a redirect nor a token service can lead a login onto plain HTTP.
    remote: OnceLock<Result<Client, ImageError>>,
    /// Plain HTTP, and never off this host.
    local: OnceLock<Result<Client, ImageError>>,
}

impl Registries {
    pub(super) async fn command(&self, image: &Reference, login: Option<Login>) -> Result<ImageCommand, ImageError> {
        let url = |scheme| {
            let url = Url::parse(&format!("{scheme}://{}/v2/{}/", image.api_host(), image.repository));
            url.map_err(|_| ImageError::InvalidName)
        };
        let plain = url("http")?;
        let base = if is_local(&plain) { plain } else { url("https")? };
        let mut session = Session { registries: self, image, base, login, access: Access::Anonymous };

        let mut manifest = session.get("manifests", &image.version).await?;
        for _ in 0..MAX_INDEX_DEPTH {
            let Some(choices) = manifest["manifests"].as_array() else { break };
            let chosen = choose(choices).ok_or_else(|| unusable("the index lists no platform"))?;
            manifest = session.get("manifests", digest(chosen)?).await?;
        }
        let configuration = session.get("blobs", digest(&manifest["config"])?).await?;
        let words = |key| serde_json::from_value(configuration["config"][key].clone()).map_err(unusable);
        Ok(ImageCommand { entrypoint: words("Entrypoint")?, cmd: words("Cmd")?, ..ImageCommand::default() })
    }

    fn client(&self, local: bool) -> Result<&Client, ImageError> {
        let made = if local { &self.local } else { &self.remote }.get_or_init(|| {
            argosy_runtime::install_tls_provider();
            let builder = Client::builder().timeout(TIMEOUT).user_agent(concat!("argosy/", env!("CARGO_PKG_VERSION")));
            let builder = if local {
                builder.no_proxy().tls_certs_only([]).redirect(Policy::custom(|attempt| {
                    let follows = is_local(attempt.url()) && attempt.previous().len() <= MAX_REDIRECTS;
                    if follows { attempt.follow() } else { attempt.stop() }
                }))
            } else {
                builder.https_only(true).redirect(Policy::limited(MAX_REDIRECTS))
            };
            builder.build().map_err(failed)
        });
        made.as_ref().map_err(Clone::clone)
    }
}

struct Session<'a> {
    registries: &'a Registries,
    image: &'a Reference,
    base: Url,
    login: Option<Login>,
    access: Access,
}

enum Access {
    Anonymous,
    Basic,
    Bearer(String),
}

impl Session<'_> {
    async fn get(&mut self, kind: &str, version: &str) -> Result<Value, ImageError> {
        let url = self.base.join(&format!("{kind}/{version}")).map_err(unusable)?;
        let mut response = self.send(&url).await?;
        if response.status() == StatusCode::UNAUTHORIZED && matches!(self.access, Access::Anonymous) {
            let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            self.access = self.answer(challenge.unwrap_or_default()).await?;
            response = self.send(&url).await?;
        }
        read(response).await
    }

    async fn send(&self, url: &Url) -> Result<Response, ImageError> {
        let request = self.request(url.clone())?.header(ACCEPT, MANIFEST_TYPES);
        let request = match &self.access {
            Access::Anonymous => request,
            Access::Basic => self.log_in(request),
            Access::Bearer(token) => request.bearer_auth(token),
        };
        request.send().await.map_err(failed)
    }

    async fn answer(&self, challenge: &str) -> Result<Access, ImageError> {
        if !challenge.to_ascii_lowercase().starts_with("bearer") {
            return Ok(Access::Basic);
        }
        let parameter = |name| {
            let mut found = CHALLENGE_PARAMETER.captures_iter(challenge).map(|captures| captures.extract().1);
            found.find(|[key, _]| *key == name).map(|[_, value]| value)
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(realm).ok());
        let mut url = realm.ok_or_else(|| unusable("it names no token service"))?;
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.image.repository));
        let reply = read(self.log_in(self.request(url)?).send().await.map_err(failed)?).await?;
        let token = reply["token"].as_str().or(reply["access_token"].as_str());
        Ok(Access::Bearer(token.ok_or_else(|| unusable("the token service gave no token"))?.to_owned()))
    }

    fn request(&self, url: Url) -> Result<RequestBuilder, ImageError> {
        Ok(self.registries.client(is_local(&self.base) && is_local(&url))?.get(url))
    }

    fn log_in(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some(login) => request.basic_auth(&login.user, Some(&login.password)),
            None => request,
        }
    }
}

/// No part of a reply goes into an error: whoever submits a workflow chooses the host, and reads the status.
async fn read(mut response: Response) -> Result<Value, ImageError> {
    let status = response.status();
    match status.as_u16() {
        200 => {}
        401 | 403 => return Err(ImageError::Denied(String::new())),
        404 => return Err(ImageError::NotFound),
        408 | 429 | 500.. => return Err(ImageError::Unreachable(format!("it answered {status}"))),
        _ => return Err(unusable(format!("it answered {status}"))),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(unusable(format!("it is larger than {MAX_REPLY_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body).map_err(|_| unusable("it is not JSON"))
}

/// Prefers the controller's platform, as Argo does, but takes another: the pod may well run elsewhere.
fn choose(manifests: &[Value]) -> Option<&Value> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    // Attestations are listed under an unknown platform.
    let images = manifests.iter().filter(|manifest| manifest["platform"]["os"] != "unknown");
    images.min_by_key(|it| (it["platform"]["os"] != "linux", it["platform"]["architecture"] != architecture))
}

fn digest(descriptor: &Value) -> Result<&str, ImageError> {
    descriptor["digest"].as_str().filter(|text| is_digest(text)).ok_or_else(|| unusable("it is no image's manifest"))
}

fn is_local(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

fn failed(error: reqwest::Error) -> ImageError {
    let permanent = error.is_builder() || error.is_redirect();
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    if permanent || cause.contains("certificate") {
        ImageError::Unusable(cause)
    } else {
        ImageError::Unreachable(cause)
    }
}

fn unusable(problem: impl ToString) -> ImageError {
    ImageError::Unusable(problem.to_string())
}
