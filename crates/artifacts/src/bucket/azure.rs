//! Azure Blob Storage: account keys, shared access signatures and identities, listings and blocks.

use argosy_core::location::Location;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;

use super::request::{BucketRequest, bucket_url, parse};
use super::upload::content_type;
use super::{Bucket, Entry, Page, Service, http_date};
use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::web::{self, Payload};

/// Marks a blob that stands for a folder, as in an account with a hierarchical namespace.
pub(super) const FOLDER_HEADER: &str = "x-ms-meta-hdi_isfolder";

const API_VERSION: &str = "2023-11-03";
const SCOPE: &str = "https://storage.azure.com/.default";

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

/// How requests are authorized.
pub(super) enum Azure {
    Key {
        account: String,
        key: String,
    },
    /// By a shared access signature in the container's URL.
    Signature,
    Identity,
}

pub(super) fn open<'a>(location: &Location, environment: &'a Environment) -> Result<Bucket<'a>> {
    let settings: Settings = settings(location)?;
    let endpoint = web::parse_url("azure.endpoint", &settings.endpoint)?;
    let mut url = bucket_url(&endpoint, &settings.container, false)?;
    let azure = if settings.use_sdk_creds {
        Azure::Identity
    } else {
        let missing = || Error::Failed("azure.accountKeySecret is required unless useSDKCreds is true".into());
        let key = environment.token(&settings.account_key_secret)?.ok_or_else(missing)?;
        if key.contains('&') {
            // It is a query, and is encoded already.
            url.set_query(Some(key.trim_start_matches('?')));
            Azure::Signature
        } else if BASE64_STANDARD.decode(&key).is_ok() {
            Azure::Key { account: account_of(&endpoint), key }
        } else {
            return Err(Error::Failed("the account key is neither base64 nor a shared access signature".into()));
        }
    };
    let service = Service::Azure(azure);
    Bucket::new(environment, environment.network().tls(), url, settings.container, &settings.blob, service)
}

/// An emulator has the account in its path, and Azure in its host.
fn account_of(endpoint: &Url) -> String {
    let in_path = endpoint.path().split('/').find(|part| !part.is_empty());
    in_path.or_else(|| endpoint.host_str()?.split('.').next()).unwrap_or_default().to_owned()
}

impl Azure {
    pub(super) async fn sign(&self, request: &mut Parts, environment: &Environment) -> Result<()> {
        request.headers.insert("x-ms-version", HeaderValue::from_static(API_VERSION));
        match self {
            Self::Key { account, key } => argosy_cloud::sign_with_azure_key(request, account, key).await?,
            Self::Signature => {}
            Self::Identity => {
                let bearer = format!("Bearer {}", environment.cloud.azure(SCOPE).await?);
                request.headers.insert(AUTHORIZATION, web::header_value("Authorization", &bearer)?);
                request.headers.insert("x-ms-date", web::date_header()?);
            }
        }
        Ok(())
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
    properties: Properties,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Properties {
    #[serde(rename = "Last-Modified")]
    last_modified: String,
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
    let mut call = BucketRequest::new(Method::GET, "").query("restype", "container").query("comp", "list");
    call = call.query("include", "metadata").query("maxresults", 1000);
    call.query.extend((!prefix.is_empty()).then(|| ("prefix", prefix.to_owned())));
    call.query.extend(marker.map(|marker| ("marker", marker.to_owned())));
    let listing: Listing = parse(&bucket.call(&call).await?.body)?;
    let entry = |Blob { name, properties, metadata }| {
        let key = if name.is_encoded { percent_decode_str(&name.text).decode_utf8_lossy().into() } else { name.text };
        let is_azure_folder = metadata.hdi_isfolder == "true";
        let key = if is_azure_folder { key + "/" } else { key };
        Entry { key, is_azure_folder, modified: http_date(&properties.last_modified) }
    };
    let next = Some(listing.next_marker).filter(|marker| !marker.is_empty());
    Ok(Page { entries: listing.blobs.blob.into_iter().map(entry).collect(), next })
}

/// Blocks that are never committed stay invisible, and Azure removes them after a week.
pub(super) async fn upload_blocks(bucket: &Bucket<'_>, key: &str, parts: Vec<Payload>) -> Result<()> {
    // Two writers of one blob must not share IDs, and all of a blob's IDs must be of one length: that of Argo's.
    let writer = jiff::Timestamp::now().as_nanosecond();
    let id = |number: usize| BASE64_STANDARD.encode(format!("{writer:030}{number:06}"));
    let list: String = (1..=parts.len()).map(|number| format!("<Latest>{}</Latest>", id(number))).collect();
    let block = |number| BucketRequest::new(Method::PUT, key).query("comp", "block").query("blockid", id(number));
    bucket.send_parts(parts, block).await?;
    let document = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>{list}</BlockList>");
    let commit =
        BucketRequest::new(Method::PUT, key).query("comp", "blocklist").headers(bucket.creation(key).await?.creating);
    bucket.call(&commit.header("x-ms-blob-content-type", content_type(key)).xml(document).await?).await.map(drop)
}
