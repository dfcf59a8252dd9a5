//! Gets the Microsoft Entra token that logs in to Azure's PostgreSQL.

use reqwest::{Client, RequestBuilder};
use serde::Deserialize;

use super::login::Variables;

const DEFAULT_SCOPE: &str = "https://ossrdbms-aad.database.windows.net/.default";
const DEFAULT_AUTHORITY: &str = "https://login.microsoftonline.com";
const DEFAULT_IDENTITY_HOST: &str = "http://169.254.169.254";

pub(super) struct Azure {
    variables: Variables,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    access_token: Option<String>,
    error_description: String,
}

impl Azure {
    pub(super) fn new(mut variables: Variables) -> Self {
        variables.retain(|name, _| name.starts_with("AZURE_"));
        Self { variables }
    }

    pub(super) async fn token(&self, scope: Option<&str>) -> Result<String, String> {
        crate::install_tls_provider();
        let describe = |error: reqwest::Error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        };
        let scope = scope.unwrap_or(DEFAULT_SCOPE);
        let client = Client::builder().redirect(reqwest::redirect::Policy::none());
        let request = match self.proof().await? {
            Some(proof) => self.as_application(&client.build().map_err(describe)?, scope, &proof)?,
            None => self.as_managed_identity(&client.no_proxy().build().map_err(describe)?, scope),
        };
        let response = request.send().await.map_err(describe)?;
        let status = response.status();
        let reply: Reply = serde_json::from_slice(&response.bytes().await.map_err(describe)?).unwrap_or_default();
        let reason = reply.error_description.lines().next().unwrap_or("the reply has no token");
        reply.access_token.filter(|_| status.is_success()).ok_or_else(|| format!("{status}: {reason}"))
    }

    /// A client secret, or else the workload identity's token, which the kubelet keeps fresh.
    async fn proof(&self) -> Result<Option<Vec<(&'static str, String)>>, String> {
        if let Some(secret) = self.variable("AZURE_CLIENT_SECRET") {
            return Ok(Some(vec![("client_secret", secret.to_owned())]));
        }
        let Some(path) = self.variable("AZURE_FEDERATED_TOKEN_FILE") else { return Ok(None) };
        let assertion = tokio::fs::read_to_string(path).await.map_err(|error| format!("reading {path}: {error}"))?;
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned();
        Ok(Some(vec![("client_assertion_type", kind), ("client_assertion", assertion.trim().to_owned())]))
    }

    fn as_application(&self, client: &Client, scope: &str, proof: &[(&str, String)]) -> Result<RequestBuilder, String> {
        let required = |name| self.variable(name).ok_or_else(|| format!("{name} is not set"));
        let authority = self.variable("AZURE_AUTHORITY_HOST").unwrap_or(DEFAULT_AUTHORITY).trim_end_matches('/');
        let mut form =
            vec![("grant_type", "client_credentials"), ("client_id", required("AZURE_CLIENT_ID")?), ("scope", scope)];
        form.extend(proof.iter().map(|(name, value)| (*name, value.as_str())));
        Ok(client.post(format!("{authority}/{}/oauth2/v2.0/token", required("AZURE_TENANT_ID")?)).form(&form))
    }

    fn as_managed_identity(&self, client: &Client, scope: &str) -> RequestBuilder {
        let host = self.variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or(DEFAULT_IDENTITY_HOST);
        let escape = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
        let resource = escape(scope.trim_end_matches("/.default"));
        let identity = self.variable("AZURE_CLIENT_ID").map(|id| format!("&client_id={}", escape(id)));
        let query = format!("api-version=2018-02-01&resource={resource}{}", identity.unwrap_or_default());
        let url = format!("{}/metadata/identity/oauth2/token?{query}", host.trim_end_matches('/'));
        client.get(url).header("Metadata", "true")
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use hyper::body::Incoming;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper::{Request, Response};
    use serde_json::json;

    use super::*;

    /// Asks a server whose token is the request that it got, unless the secret is `wrong`.
    async fn token(variables: &[(&str, &str)], scope: Option<&str>) -> Result<String, String> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let reply = async |request: Request<Incoming>| {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            let (status, reply) = match body.ends_with("wrong") {
                true => (401, json!({"error_description": "AADSTS7000215: Invalid secret.\r\nTrace ID: 1"})),
                false => (200, json!({"access_token": format!("{} {} {body}", head.method, head.uri)})),
            };
            Response::builder().status(status).body(Full::new(Bytes::from(reply.to_string())))
        };
        tokio::spawn(async move {
            let socket = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
            http1::Builder::new().serve_connection(socket, service_fn(reply)).await
        });
        let hosts = [("AZURE_AUTHORITY_HOST", url.as_str()), ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &url)];
        let identity = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "app")];
        let all = variables.iter().chain(&hosts).chain(&identity);
        Azure::new(all.map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()).token(scope).await
    }

    #[tokio::test]
    async fn each_kind_of_identity_asks_in_its_own_way() {
        let opening = "POST /tenant/oauth2/v2.0/token grant_type=client_credentials&client_id=app&scope=s";
        let by_secret = token(&[("AZURE_CLIENT_SECRET", "a&b")], Some("s")).await;
        assert_eq!(by_secret, Ok(format!("{opening}&client_secret=a%26b")));

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "jwt\n").unwrap();
        let federated =
            token(&[("AZURE_FEDERATED_TOKEN_FILE", file.path().to_str().unwrap())], Some("s")).await.unwrap();
        assert!(
            federated.starts_with(opening) && federated.ends_with("jwt-bearer&client_assertion=jwt"),
            "{federated}"
        );

        let managed = token(&[], None).await.unwrap();
        assert!(managed.starts_with("GET /metadata/identity/oauth2/token?"), "{managed}");
        assert!(managed.ends_with("windows%2Enet&client_id=app "), "{managed}");
    }

    #[tokio::test]
    async fn a_refusal_gives_its_reason() {
        let refused = token(&[("AZURE_CLIENT_SECRET", "wrong")], None).await;
        assert_eq!(refused, Err("401 Unauthorized: AADSTS7000215: Invalid secret.".into()));
    }
}
