//! Artifacts at a URL: plain HTTP, WebHDFS and Artifactory.

use std::path::Path;

use argosy_core::location::{Driver, Location};
use argosy_net::{Identity, printable};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, COOKIE, LOCATION};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::{Client, Request, Response, Url};
use serde::Deserialize;

use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::oauth2::{self, OAuth2};
use crate::tree;
use crate::web::{self, Payload};

const MAX_REDIRECTS: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    url: String,
    headers: Vec<Header>,
    auth: Auth,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Auth {
    basic_auth: BasicAuth,
    client_cert: ClientCert,
    oauth2: OAuth2,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BasicAuth {
    username_secret: Option<SecretRef>,
    password_secret: Option<SecretRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientCert {
    client_cert_secret: Option<SecretRef>,
    client_key_secret: Option<SecretRef>,
}

pub(crate) struct Http<'a> {
    environment: &'a Environment,
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl<'a> Http<'a> {
    pub(crate) async fn open(location: &Location, environment: &'a Environment) -> Result<Self> {
        let Settings { url, headers: declared, mut auth } = settings(location)?;
        if location.driver == Driver::Artifactory {
            auth.basic_auth = settings(location)?;
        }
        let mut url = web::parse_url("url", &url)?;
        let client = client(&auth.client_cert, environment)?;

        let mut headers = HeaderMap::new();
        for Header { name, value } in &declared {
            let invalid = |_| Error::Failed(format!("{name:?} is not a valid header name"));
            headers.append(HeaderName::try_from(name).map_err(invalid)?, web::header_value(name, value)?);
        }
        let in_url = take_login(&mut url).filter(|_| !headers.contains_key(AUTHORIZATION));
        let user = environment.secret(&auth.basic_auth.username_secret)?;
        let login = user.zip(environment.secret(&auth.basic_auth.password_secret)?).or(in_url);
        let authorization = match oauth2::token(&auth.oauth2, &client, environment).await? {
            Some(token) => Some(format!("Bearer {token}")),
            None => login.map(|(user, password)| basic(&user, &password)),
        };
        if let Some(authorization) = authorization {
            headers.insert(AUTHORIZATION, web::header_value("Authorization", &authorization)?);
        }
        Ok(Self { environment, client, url, headers })
    }

    pub(crate) async fn load(&self, target: &Path) -> Result<()> {
        let attempt = || async {
            let response = self.exchange(Method::GET, &Payload::Empty).await?;
            // As Go's client, which leaves the body alone only for a caller that named the encodings itself.
            let must_decode = web::is_gzipped(&response) && !self.headers.contains_key(ACCEPT_ENCODING);
            match response.status() {
                status if status.is_success() && must_decode => web::download_gzipped(response, target).await,
                status if status.is_success() => web::download(response, target).await,
                status @ StatusCode::NOT_FOUND => Err(Error::NotFound(self.refusal(status))),
                status => Err(Error::of_status(status, self.refusal(status))),
            }
        };
        self.environment.retry(attempt).await
    }

    pub(crate) async fn save(&self, source: &Path) -> Result<()> {
        let metadata = tree::inspect(source)?;
        if metadata.is_dir() {
            return Err(Error::Failed("a folder cannot be saved to a URL without an archive".into()));
        }
        let payload = Payload::File { path: source.to_owned(), offset: 0, length: metadata.len() };
        let attempt = || async {
            match self.exchange(Method::PUT, &payload).await?.status() {
                status if status.is_success() => Ok(()),
                status => Err(Error::of_status(status, self.refusal(status))),
            }
        };
        self.environment.retry(attempt).await
    }

    fn refusal(&self, status: StatusCode) -> String {
        format!("{} answered {status}", printable(&self.url))
    }

    /// Follows redirects, and sends the body again where they ask for it, as WebHDFS does.
    async fn exchange(&self, method: Method, payload: &Payload) -> Result<Response> {
        let mut url = self.url.clone();
        let mut headers = self.headers.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            let response = web::send(&self.client, request, payload).await?;
            let is_followed = match response.status().as_u16() {
                307 | 308 => true,
                301..=303 => method == Method::GET,
                _ => false,
            };
            let next = response.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
            let Some(next) = next.filter(|_| is_followed) else { return Ok(response) };
            if !may_see_credentials(&self.url, &next) {
                headers.remove(AUTHORIZATION);
                headers.remove(COOKIE);
            }
            url = next;
        }
        Err(Error::Failed(format!("{} redirected more than {MAX_REDIRECTS} times", printable(&self.url))))
    }
}

/// The same host or one below it, and no step down from TLS.
fn may_see_credentials(first: &Url, next: &Url) -> bool {
    let (host, next_host) = (first.host_str().unwrap_or_default(), next.host_str().unwrap_or_default());
    let is_related = next_host.strip_suffix(host).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    is_related && (first.scheme() == "http" || next.scheme() == "https")
}

/// The value of an `Authorization` header.
pub(crate) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Removes the user and password from an HTTP URL, and returns them.
pub(crate) fn take_login(url: &mut Url) -> Option<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (decode(url.username()), decode(url.password().unwrap_or_default()));
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    Some(login).filter(|(user, password)| !user.is_empty() || !password.is_empty())
}

fn client(settings: &ClientCert, environment: &Environment) -> Result<Client> {
    let mut tls = environment.network().tls();
    let certificate = environment.secret(&settings.client_cert_secret)?;
    if let Some((certificate, key)) = certificate.zip(environment.secret(&settings.client_key_secret)?) {
        let identity = Identity::from_pem(certificate.as_bytes(), key.as_bytes());
        tls.identity = Some(identity.map_err(|cause| Error::Failed(format!("clientCert cannot be used: {cause}")))?);
    }
    web::client(environment.network(), tls)
}
