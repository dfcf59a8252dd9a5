//! Artifacts at a URL: plain HTTP, WebHDFS and Artifactory.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use argosy_core::location::{Driver, Location};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, COOKIE, LOCATION};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Client, Identity, Request, Response, Url};
use serde::Deserialize;

use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result, blocking};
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OAuth2 {
    #[serde(rename = "clientIDSecret")]
    client_id_secret: Option<SecretRef>,
    client_secret_secret: Option<SecretRef>,
    #[serde(rename = "tokenURLSecret")]
    token_url_secret: Option<SecretRef>,
    scopes: Vec<String>,
    endpoint_params: Vec<EndpointParam>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EndpointParam {
    key: String,
    value: String,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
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
        let authorization = match oauth2_token(&auth.oauth2, &client, environment).await? {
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
            match response.status() {
                // As Go's client, which leaves the body alone only for a caller that named the encodings itself.
                status if status.is_success() => {
                    let encoding = response.headers().get(CONTENT_ENCODING);
                    let is_gzip = encoding.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
                    web::download(response, target).await?;
                    if is_gzip && !self.headers.contains_key(ACCEPT_ENCODING) {
                        let path = target.to_owned();
                        blocking(move || gunzip(&path).map_err(Error::file("decode the gzip in", &path))).await?;
                    }
                    Ok(())
                }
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
        format!("{} answered {status}", web::printable(&self.url))
    }

    /// Follows redirects, and sends the body again where they ask for it, as WebHDFS does.
    async fn exchange(&self, method: Method, payload: &Payload) -> Result<Response> {
        let (mut url, mut headers) = (self.url.clone(), self.headers.clone());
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
        Err(Error::Failed(format!("{} redirected more than {MAX_REDIRECTS} times", web::printable(&self.url))))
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
    let mut client = web::client();
    let certificate = environment.secret(&settings.client_cert_secret)?;
    if let Some((certificate, key)) = certificate.zip(environment.secret(&settings.client_key_secret)?) {
        let identity = Identity::from_pem(format!("{certificate}\n{key}").as_bytes());
        client = client.identity(identity.map_err(|_| Error::Failed("clientCert is not a PEM pair".into()))?);
    }
    if let Some(path) = environment.variable("SSL_CERT_FILE") {
        let bundle = std::fs::read(path).map_err(Error::file("read", path.as_ref()))?;
        client = client.tls_certs_merge(web::certificates("SSL_CERT_FILE", &bundle)?);
    }
    web::build(client)
}

/// The client credentials grant.
async fn oauth2_token(settings: &OAuth2, client: &Client, environment: &Environment) -> Result<Option<String>> {
    let (Some(id), Some(secret), Some(url)) = (
        environment.token(&settings.client_id_secret)?,
        environment.token(&settings.client_secret_secret)?,
        environment.token(&settings.token_url_secret)?,
    ) else {
        return Ok(None);
    };
    let url = web::parse_url("the OAuth2 token URL", &url)?;
    let scope = settings.scopes.join(" ");
    let mut form: Vec<(&str, &str)> =
        settings.endpoint_params.iter().map(|param| (&*param.key, &*param.value)).collect();
    if form.iter().all(|(key, _)| *key != "grant_type") {
        form.push(("grant_type", "client_credentials"));
    }
    if !scope.is_empty() {
        form.push(("scope", &scope));
    }
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let escape = |text| utf8_percent_encode(text, ESCAPED).to_string();
    let in_header = || client.post(url.clone()).basic_auth(escape(&id), Some(escape(&secret))).form(&form);
    let in_form = [form.as_slice(), &[("client_id", &id), ("client_secret", &secret)]].concat();

    // Servers differ in where they take the client's credentials, so Argo tries both places too.
    let service = "the OAuth2 token service";
    let attempt = || async {
        match web::request_token(service, in_header()).await {
            Err(Error::Failed(_)) => web::request_token(service, client.post(url.clone()).form(&in_form)).await,
            outcome => outcome,
        }
    };
    let Token { access_token } = environment.retry(attempt).await?;
    Ok(Some(access_token))
}

fn gunzip(path: &Path) -> io::Result<()> {
    let mut encoded = flate2::read::MultiGzDecoder::new(File::open(path)?);
    fs::remove_file(path)?;
    io::copy(&mut encoded, &mut File::create(path)?).map(drop)
}
