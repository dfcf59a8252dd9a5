//! Google Cloud Storage, through its XML API.

use argosy_core::location::{self, Location};
use http::header::AUTHORIZATION;
use object_store::client::HttpRequest;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use serde::Deserialize;

use super::parts::Parts;
use super::request::{bucket_url, credential_retries, no_credentials};
use super::{Bucket, Service};
use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::web;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    bucket: String,
    key: String,
    service_account_key_secret: Option<SecretRef>,
}

pub(super) struct Gcs {
    /// An emulator needs none.
    credentials: Option<GcpCredentialProvider>,
}

pub(super) fn open<'a>(location: &Location, environment: &'a Environment) -> Result<Bucket<'a>> {
    let settings: Settings = settings(location)?;
    let emulator = environment.variable("STORAGE_EMULATOR_HOST");
    let endpoint = match emulator {
        Some(url) if url.contains("://") => url.to_owned(),
        Some(host) => format!("http://{host}"),
        None => "https://storage.googleapis.com".to_owned(),
    };
    let url = bucket_url(&web::parse_url("STORAGE_EMULATOR_HOST", &endpoint)?, &settings.bucket, false)?;

    let builder = GoogleCloudStorageBuilder::new().with_bucket_name(&settings.bucket);
    let builder = builder.with_retry(credential_retries(environment));
    let key = environment.secret(&settings.service_account_key_secret)?;
    // A parser's message may quote what it was given.
    let invalid = |source: &str| Error::Failed(format!("{source} does not hold a service account's key in JSON"));
    let store = match (key, environment.variable("GOOGLE_APPLICATION_CREDENTIALS")) {
        (Some(key), _) => Some(builder.with_service_account_key(key).build().map_err(|_| invalid("the secret"))?),
        (None, Some(path)) => Some(builder.with_application_credentials(path).build().map_err(|_| invalid(path))?),
        (None, None) if emulator.is_some() => None,
        (None, None) => Some(builder.build().map_err(no_credentials)?),
    };
    let service = Service::Gcs(Gcs { credentials: store.map(|store| store.credentials().clone()) });

    let slash = if settings.key.ends_with('/') { "/" } else { "" };
    let key = location::clean(&settings.key) + slash;
    Ok(Bucket {
        environment,
        client: web::build(web::client_for(&url))?,
        url,
        name: settings.bucket,
        key,
        service,
        parts: Parts::new(environment),
    })
}

impl Gcs {
    pub(super) async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        if let Some(credentials) = &self.credentials {
            let bearer = format!("Bearer {}", credentials.get_credential().await.map_err(no_credentials)?.bearer);
            request.headers_mut().insert(AUTHORIZATION, web::header_value("Authorization", &bearer)?);
        }
        Ok(())
    }
}
