//! Azure Blob Storage: account keys, shared access signatures and identities, listings and blocks.

use std::sync::Arc;

use argosy_core::location::Location;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, Method};
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureConfigKey, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder,
};
use object_store::client::HttpRequest;
use object_store::{ClientOptions, StaticCredentialProvider};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;

use super::parts::Parts;
use super::request::{Call, bucket_url, credential_retries, no_credentials, parse};
use super::upload::content_type;
use super::{Bucket, Page, Service};
use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::web::{self, Payload};

/// Marks a blob that stands for a folder, as in an account with a hierarchical namespace.
pub(super) const FOLDER_HEADER: &str = "x-ms-meta-hdi_isfolder";

/// The variables that Azure's own SDK finds an identity by.
const IDENTITY_VARIABLES: [(&str, AzureConfigKey); 6] = [
    ("AZURE_CLIENT_ID", AzureConfigKey::ClientId),
    ("AZURE_CLIENT_SECRET", AzureConfigKey::ClientSecret),
    ("AZURE_TENANT_ID", AzureConfigKey::AuthorityId),
    ("AZURE_AUTHORITY_HOST", AzureConfigKey::AuthorityHost),
    ("AZURE_FEDERATED_TOKEN_FILE", AzureConfigKey::FederatedTokenFile),
    ("IDENTITY_ENDPOINT", AzureConfigKey::MsiEndpoint),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    endpoint: String,
    container: String,
    blob: String,
    account_key_secret: Option<SecretRef>,
    #[serde(rename = "useSDKCreds")]
    use_sdk_creds: bool,
}

pub(super) struct Azure {
    account: String,
    credentials: AzureCredentialProvider,
}

pub(super) fn open<'a>(location: &Location, environment: &'a Environment) -> Result<Bucket<'a>> {
    let settings: Settings = settings(location)?;
    let endpoint = web::parse_url("azure.endpoint", &settings.endpoint)?;
    let mut url = bucket_url(&endpoint, &settings.container, false)?;
    let account = account_of(&endpoint);
    let credentials = if settings.use_sdk_creds {
        identity(&account, &settings.container, environment)?
    } else {
        let missing = || Error::Failed("azure.accountKeySecret is required unless useSDKCreds is true".into());
        let key = environment.token(&settings.account_key_secret)?.ok_or_else(missing)?;
        let credential = if key.contains('&') {
            // A shared access signature is a query, and is encoded already.
            url.set_query(Some(key.trim_start_matches('?')));
            AzureCredential::SASToken(Vec::new())
        } else {
            let invalid = |_| Error::Failed("the account key is neither base64 nor a shared access signature".into());
            AzureCredential::AccessKey(AzureAccessKey::try_new(&key).map_err(invalid)?)
        };
        Arc::new(StaticCredentialProvider::new(credential))
    };
    let client = web::build(web::client_for(&url))?;
    let service = Service::Azure(Azure { account, credentials });
    Ok(Bucket {
        environment,
        client,
        url,
        name: settings.container,
        key: settings.blob,
        service,
        parts: Parts::new(environment),
    })
}

/// An emulator has the account in its path, and Azure in its host.
fn account_of(endpoint: &Url) -> String {
    let in_path = endpoint.path().split('/').find(|part| !part.is_empty());
    in_path.or_else(|| endpoint.host_str()?.split('.').next()).unwrap_or_default().to_owned()
}

fn identity(account: &str, container: &str, environment: &Environment) -> Result<AzureCredentialProvider> {
    let mut builder = MicrosoftAzureBuilder::new().with_account(account).with_container_name(container);
    for (name, key) in IDENTITY_VARIABLES {
        if let Some(value) = environment.variable(name) {
            let value = if key == AzureConfigKey::AuthorityHost { value.trim_end_matches('/') } else { value };
            builder = builder.with_config(key, value);
        }
    }
    let builder = builder.with_client_options(ClientOptions::new().with_allow_http(true));
    Ok(builder.with_retry(credential_retries(environment)).build().map_err(no_credentials)?.credentials().clone())
}

impl Azure {
    pub(super) async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        let credential = self.credentials.get_credential().await.map_err(no_credentials)?;
        if let AzureCredential::BearerToken(token) = &*credential {
            // The signer would panic on it.
            web::header_value("Authorization", token)?;
        }
        AzureAuthorizer::new(&credential, &self.account).try_authorize(request).map_err(no_credentials)
    }
}

pub(super) fn is_folder(headers: &HeaderMap) -> bool {
    headers.get(FOLDER_HEADER).is_some_and(|value| value == "true")
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listing {
    blobs: Blobs,
    next_marker: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blob {
    name: Name,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    #[serde(rename = "$text")]
    text: String,
    #[serde(rename = "@Encoded")]
    is_encoded: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    hdi_isfolder: String,
}

pub(super) async fn page(bucket: &Bucket<'_>, prefix: &str, marker: Option<&str>) -> Result<Page> {
    let mut call = Call::new(Method::GET, "").query("restype", "container").query("comp", "list");
    call = call.query("include", "metadata").query("maxresults", 1000);
    call.query.extend((!prefix.is_empty()).then(|| ("prefix", prefix.to_owned())));
    call.query.extend(marker.map(|marker| ("marker", marker.to_owned())));
    let listing: Listing = parse(&bucket.call(&call).await?.body)?;
    let key_of = |Blob { name, metadata }| {
        let key = if name.is_encoded { percent_decode_str(&name.text).decode_utf8_lossy().into() } else { name.text };
        if metadata.hdi_isfolder == "true" { key + "/" } else { key }
    };
    let next = Some(listing.next_marker).filter(|marker| !marker.is_empty());
    Ok(Page { keys: listing.blobs.blob.into_iter().map(key_of).collect(), next })
}

/// Blocks that are never committed stay invisible, and Azure removes them after a week.
pub(super) async fn upload_blocks(bucket: &Bucket<'_>, key: &str, parts: Vec<Payload>) -> Result<()> {
    // Two writers of one blob must not share IDs, and all of a blob's IDs must be of one length.
    let writer = jiff::Timestamp::now().as_nanosecond();
    let id = |number: usize| BASE64_STANDARD.encode(format!("{writer:030}{number:06}"));
    let list: String = (1..=parts.len()).map(|number| format!("<Latest>{}</Latest>", id(number))).collect();
    let block = |number| Call::new(Method::PUT, key).query("comp", "block").query("blockid", id(number));
    bucket.send_parts(parts, block).await?;
    let document = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>{list}</BlockList>");
    let commit = Call::new(Method::PUT, key).query("comp", "blocklist");
    bucket.call(&commit.header("x-ms-blob-content-type", content_type(key)).xml(document).await?).await.map(drop)
}
