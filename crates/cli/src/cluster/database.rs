//! Reads a controller's database from this machine. It never migrates it, and never uses the user's cloud account.

use std::sync::Arc;

use argosy_core::config::{Database, Dialect, Persistence, SecretKey};
use argosy_core::sql::{self, Access, Certificates, Login, Pool, PostgresVariables};
use argosy_runtime::{ApiError, ApiRequest, Component, Resource};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Cluster, is_local_to_cluster};

#[derive(Clone, Default, clap::Args)]
#[group(id = "database-flags")]
pub(crate) struct Flags {
    /// Where this machine reaches the controller's database, as through `kubectl port-forward`
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) database: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The controller cannot log in either.
    #[error("{0}")]
    Broken(String),
    /// This machine cannot reach the database, but the controller may.
    #[error("{0}")]
    OutOfReach(String),
}

pub(crate) struct Connection {
    pub(crate) pool: Pool,
    login: Login,
}

impl Connection {
    /// A server's refusal may quote the user's name, which comes from a Secret.
    pub(crate) fn describe(&self, error: &sql::Error) -> String {
        let user = &self.login.user;
        error.to_string().replace(&format!("\"{user}\""), "(hidden)").replace(&format!("'{user}'"), "(hidden)")
    }
}

impl Cluster {
    /// Logs in with the Secrets of the controller's namespace, at `address` if there is one.
    pub(crate) async fn database(
        &self,
        namespace: &str,
        database: &Database,
        address: Option<&str>,
    ) -> Result<Connection, Error> {
        let user = self.secret(namespace, database.server.user_name_secret.as_ref()).await?;
        if database.azure_token().is_some() || database.aws_rds_token().is_some() {
            return Err(Error::OutOfReach("it takes a cloud token, which only the controller's account gets".into()));
        }
        let login = Login { user, password: self.secret(namespace, database.server.password_secret.as_ref()).await? };
        let mut server = database.server.clone();
        if let Some(address) = address {
            server.host = address.into();
        } else if is_local_to_cluster(database.host()) {
            let (host, port) = (database.host(), database.port());
            let advice = format!("Forward port {port}, and give --database HOST:PORT");
            return Err(Error::OutOfReach(format!("{host} means something only in the cluster. {advice}")));
        }
        let mut settings = Persistence { skip_migration: Some(true), ..Persistence::default() };
        let certificates = if database.dialect == Dialect::Postgres {
            settings.postgresql = Some(server);
            Certificates::for_postgres()
        } else {
            settings.mysql = Some(server);
            Certificates::default()
        };
        let postgres = self.postgres_variables(namespace).await;
        let pool = Pool::for_persistence(&settings, Access { logins: Arc::new(login.clone()), certificates, postgres });
        let connection = Connection { pool: pool.expect("the settings name a server"), login };
        connection.pool.prepare().await.map_err(|error| {
            let cause = connection.describe(&error);
            Error::OutOfReach(cause.trim_start_matches("cannot prepare the database: ").to_owned())
        })?;
        Ok(connection)
    }

    /// Reads the controller's `PG*` variables, because they may select the schema.
    async fn postgres_variables(&self, namespace: &str) -> PostgresVariables {
        let deployments = self.deployments(namespace).await.unwrap_or_default();
        let controller = deployments.into_iter().find(|deployment| deployment.plays(Component::Workflow));
        PostgresVariables::from_iter(controller.into_iter().flat_map(|controller| controller.environment)).portable()
    }

    async fn secret(&self, namespace: &str, place: Option<&SecretKey>) -> Result<String, Error> {
        let SecretKey { name, key, .. } =
            place.ok_or_else(|| Error::Broken("no Secret is named for its login".into()))?;
        let broken = |problem: &str| Error::Broken(format!("the Secret {namespace}/{name} {problem}"));
        let secret = match self.get::<Value>(&ApiRequest::get(Resource::SECRETS, namespace, name)).await {
            Ok(found) => found.ok_or_else(|| broken("does not exist"))?,
            // A decoder's error may quote the value.
            Err(ApiError::Invalid(_)) => return Err(broken("cannot be read")),
            Err(error) => return Err(Error::OutOfReach(error.to_string())),
        };
        let encoded = secret["data"][key.as_str()].as_str().ok_or_else(|| broken(&format!("has no key {key}")))?;
        let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| broken(&format!("has no text under {key}")))
    }
}
