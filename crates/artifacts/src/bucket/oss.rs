//! Alibaba Cloud OSS: its credentials and signature, and the set-up of a bucket.

use argosy_core::location::Location;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, DATE};
use http::{Method, StatusCode};
use jiff::Timestamp;
use object_store::client::HttpRequest;
use quick_xml::escape::escape;
use ring::{digest, hmac};
use serde::Deserialize;

use super::parts::Parts;
use super::request::{Call, bucket_url};
use super::{Bucket, Service};
use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result};
use crate::web;

/// Those of the query's parameters that a signature covers, in order.
const SIGNED_PARAMETERS: [&str; 5] = ["continuation-token", "lifecycle", "partNumber", "uploadId", "uploads"];
const TOKEN_HEADER: &str = "x-oss-security-token";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    endpoint: String,
    bucket: String,
    key: String,
    access_key_secret: Option<SecretRef>,
    secret_key_secret: Option<SecretRef>,
    security_token: String,
    #[serde(rename = "useSDKCreds")]
    use_sdk_creds: bool,
    create_bucket_if_not_present: bool,
    lifecycle_rule: LifecycleRule,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LifecycleRule {
    mark_infrequent_access_after_days: u32,
    mark_deletion_after_days: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credentials {
    access_key_id: String,
    access_key_secret: String,
    security_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AssumedRole {
    credentials: Credentials,
}

pub(super) struct Oss {
    /// A public bucket needs none.
    credentials: Option<Credentials>,
    creates_bucket: bool,
    lifecycle: LifecycleRule,
}

pub(super) async fn open<'a>(location: &Location, environment: &'a Environment) -> Result<Bucket<'a>> {
    let settings: Settings = settings(location)?;
    let scheme = if settings.endpoint.contains("://") { "" } else { "http://" };
    let endpoint = web::parse_url("oss.endpoint", &format!("{scheme}{}", settings.endpoint))?;
    let url = bucket_url(&endpoint, &settings.bucket, endpoint.domain().is_some())?;
    let credentials = if settings.use_sdk_creds {
        Some(sdk_credentials(environment).await?)
    } else {
        let keys = environment.token(&settings.access_key_secret)?.zip(environment.token(&settings.secret_key_secret)?);
        let security_token = settings.security_token;
        keys.map(|(access_key_id, access_key_secret)| Credentials { access_key_id, access_key_secret, security_token })
    };
    let oss =
        Oss { credentials, creates_bucket: settings.create_bucket_if_not_present, lifecycle: settings.lifecycle_rule };
    let client = web::build(web::client_for(&url))?;
    Ok(Bucket {
        environment,
        client,
        url,
        name: settings.bucket,
        key: settings.key,
        service: Service::Oss(oss),
        parts: Parts::new(environment),
    })
}

/// Keys from the environment, or else the role of the pod's service account (RRSA).
async fn sdk_credentials(environment: &Environment) -> Result<Credentials> {
    let variable = |name: &str| environment.variable(&format!("ALIBABA_CLOUD_{name}"));
    if let (Some(id), Some(secret)) = (variable("ACCESS_KEY_ID"), variable("ACCESS_KEY_SECRET")) {
        let security_token = variable("SECURITY_TOKEN").unwrap_or_default().to_owned();
        return Ok(Credentials { access_key_id: id.to_owned(), access_key_secret: secret.to_owned(), security_token });
    }
    let (Some(role), Some(provider), Some(token_file)) =
        (variable("ROLE_ARN"), variable("OIDC_PROVIDER_ARN"), variable("OIDC_TOKEN_FILE"))
    else {
        let needed = "ALIBABA_CLOUD_ACCESS_KEY_ID and its secret, or ALIBABA_CLOUD_ROLE_ARN and its OIDC settings";
        return Err(Error::Failed(format!("oss.useSDKCreds needs {needed}")));
    };
    let token = std::fs::read_to_string(token_file).map_err(Error::file("read", token_file.as_ref()))?;
    let endpoint = variable("STS_ENDPOINT").unwrap_or("sts.aliyuncs.com");
    let scheme = if endpoint.contains("://") { "" } else { "https://" };
    let mut url = web::parse_url("ALIBABA_CLOUD_STS_ENDPOINT", &format!("{scheme}{endpoint}"))?;
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let action = [("Action", "AssumeRoleWithOIDC"), ("Format", "JSON"), ("Version", "2015-04-01"), ("Timestamp", &now)];
    url.query_pairs_mut().extend_pairs(action);
    let session = variable("ROLE_SESSION_NAME").unwrap_or("argosy");
    let form =
        [("RoleArn", role), ("OIDCProviderArn", provider), ("OIDCToken", token.trim()), ("RoleSessionName", session)];
    let client = web::build(web::client_for(&url))?;
    let attempt = || web::request_token::<AssumedRole>("Alibaba Cloud STS", client.post(url.clone()).form(&form));
    Ok(environment.retry(attempt).await?.credentials)
}

impl Oss {
    /// Version 1 of the signature, which is the one that Argo uses.
    pub(super) fn sign(&self, request: &mut HttpRequest, bucket: &str, call: &Call) -> Result<()> {
        let Some(credentials) = &self.credentials else { return Ok(()) };
        let date = Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let headers = request.headers_mut();
        headers.insert(DATE, web::header_value("Date", &date)?);
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut text = format!("{}\n{}\n{}\n{date}\n", call.method, header("content-md5"), header("content-type"));
        if !credentials.security_token.is_empty() {
            headers.insert(TOKEN_HEADER, web::header_value(TOKEN_HEADER, &credentials.security_token)?);
            text += &format!("{TOKEN_HEADER}:{}\n", credentials.security_token);
        }
        text += &format!("/{bucket}/{}", call.key);
        let signed = SIGNED_PARAMETERS.iter().filter_map(|signed| call.query.iter().find(|(name, _)| name == signed));
        for (index, (name, value)) in signed.enumerate() {
            text.extend([if index == 0 { "?" } else { "&" }, name, if value.is_empty() { "" } else { "=" }, value]);
        }
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, credentials.access_key_secret.as_bytes());
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes()));
        let authorization = format!("OSS {}:{signature}", credentials.access_key_id);
        headers.insert(AUTHORIZATION, web::header_value("Authorization", &authorization)?);
        Ok(())
    }

    /// Creates the bucket and sets its lifecycle, where the location asks for them.
    pub(super) async fn prepare(&self, bucket: &Bucket<'_>) -> Result<()> {
        if self.creates_bucket {
            let probe = Call::new(Method::GET, "").query("max-keys", 1);
            if bucket.environment.retry(|| bucket.ask(&probe)).await?.status() == StatusCode::NOT_FOUND {
                bucket.call(&Call::new(Method::PUT, "")).await?;
            }
        }
        if let Some(document) = self.lifecycle.document(&bucket.key)? {
            bucket.call(&Call::new(Method::PUT, "").query("lifecycle", "").xml(document).await?).await?;
        }
        Ok(())
    }
}

impl LifecycleRule {
    fn document(&self, key: &str) -> Result<Option<String>> {
        let (infrequent, deletion) = (self.mark_infrequent_access_after_days, self.mark_deletion_after_days);
        if infrequent > deletion {
            return Err(Error::Failed(
                "markInfrequentAccessAfterDays cannot be larger than markDeletionAfterDays".into(),
            ));
        }
        if deletion == 0 {
            return Ok(None);
        }
        let hash = digest::digest(&digest::SHA256, key.as_bytes());
        let id: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let transition = match infrequent {
            0 => String::new(),
            days => format!("<Transition><Days>{days}</Days><StorageClass>IA</StorageClass></Transition>"),
        };
        Ok(Some(format!(
            "<LifecycleConfiguration><Rule><ID>{id}</ID><Prefix>{}</Prefix><Status>Enabled</Status>\
             <Expiration><Days>{deletion}</Days></Expiration>{transition}\
             <AbortMultipartUpload><Days>{deletion}</Days></AbortMultipartUpload></Rule></LifecycleConfiguration>",
            escape(key)
        )))
    }
}
