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
