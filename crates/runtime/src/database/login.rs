//! Finds the user and the password, or the token, for a new connection.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::time::Duration;

use argosy_core::Dict;
use argosy_core::config::{Database, SecretKey};
use argosy_core::sql::{Login, Logins};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use tokio::time::timeout;

use super::aws::Aws;
use super::azure::Azure;
use crate::{Call, Client, Resource};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

/// Variables of the environment, without the empty ones.
pub(super) type Variables = BTreeMap<String, String>;

pub(super) struct Secrets {
    client: Client,
    namespace: String,
    aws: Aws,
    azure: Azure,
}

impl Secrets {
    pub(super) fn new(client: Client, namespace: String) -> Self {
        let texts =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables: Variables = texts.filter(|(_, value)| !value.is_empty()).collect();
        Self { client, namespace, aws: Aws::new(variables.clone()), azure: Azure::new(variables) }
    }

    async fn find(&self, database: &Database) -> Result<Login, String> {
        let user = self.read(database.server.user_name_secret.as_ref()).await?;
        let late = |_| Err(format!("no answer in {TOKEN_TIMEOUT:?}"));
        let password = if let Some(settings) = database.azure_token() {
            let token = timeout(TOKEN_TIMEOUT, self.azure.token(settings.scope.get())).await.unwrap_or_else(late);
            token.map_err(|problem| format!("getting a token from Azure: {problem}"))?
        } else if let Some(settings) = database.aws_rds_token() {
            let endpoint = format!("{}:{}", database.host(), database.port());
            let token = timeout(TOKEN_TIMEOUT, self.aws.token(&endpoint, &user, settings.region.get())).await;
            token.unwrap_or_else(late).map_err(|problem| format!("making a token for RDS: {problem}"))?
        } else {
            self.read(database.server.password_secret.as_ref()).await?
        };
        Ok(Login { user, password })
    }

    async fn read(&self, place: Option<&SecretKey>) -> Result<String, String> {
        #[derive(Deserialize)]
        struct Secret {
            #[serde(default)]
            data: Dict<String>,
        }
        let SecretKey { name, key, .. } = place.ok_or("no Secret is named")?;
        let failure = |problem: &str| format!("reading key {key} of Secret {}/{name}: {problem}", self.namespace);
        let call = Call::get(Resource::SECRETS, &self.namespace, name);
        let json = self.client.send(&call).await.map_err(|error| failure(&error.to_string()))?;
        // A decoder's error may quote the value.
        let secret: Secret = serde_json::from_slice(&json).map_err(|_| failure("the reply is not a Secret"))?;
        let encoded = secret.data.text(key).ok_or_else(|| failure("it has no such key"))?;
        let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| failure("its value is not UTF-8"))
    }
}

impl Logins for Secrets {
    fn login<'a>(&'a self, database: &'a Database) -> Pin<Box<dyn Future<Output = Result<Login, String>> + Send + 'a>> {
        Box::pin(self.find(database))
    }
}
