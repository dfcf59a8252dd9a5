//! Amazon S3 and the stores that speak its protocol: endpoints, regions, encryption and the creation of buckets.

mod credentials;
mod customer_key;

use argosy_core::location::Location;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, Method};
use md5::{Digest, Md5};
use object_store::aws::AwsCredentialProvider;
use object_store::client::HttpRequest;
use quick_xml::escape::escape;
use reqwest::Url;
use serde::Deserialize;

use super::parts::Parts;
use super::request::{Call, Refusal, bucket_url, parse};
use super::upload::Encryption;
use super::{Bucket, Service};
use crate::environment::{Environment, SecretRef, settings};
use crate::error::{Error, Result, blocking};
use crate::web;

const DEFAULT_REGION: &str = "us-east-1";
const GLOBAL_HOST: &str = "s3.amazonaws.com";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    endpoint: String,
    bucket: String,
    key: String,
    region: String,
    insecure: bool,
    access_key_secret: Option<SecretRef>,
    secret_key_secret: Option<SecretRef>,
    session_token_secret: Option<SecretRef>,
    #[serde(rename = "roleARN")]
    role_arn: String,
    create_bucket_if_not_present: Option<BucketOptions>,
    encryption_options: EncryptionOptions,
    ca_secret: Option<SecretRef>,
    addressing_style: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BucketOptions {
    object_locking: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EncryptionOptions {
    enable_encryption: bool,
    kms_key_id: String,
    kms_encryption_context: String,
    server_side_customer_key_secret: Option<SecretRef>,
}

enum Cipher {
    None,
    Managed,
    Kms {
        key_id: String,
        context: String,
    },
    /// The password that each object's key is derived from.
    Customer(String),
}

pub(super) struct S3 {
    credentials: AwsCredentialProvider,
    region: String,
    cipher: Cipher,
    creation: Option<BucketOptions>,
}

pub(super) async fn open<'a>(location: &Location, environment: &'a Environment) -> Result<Bucket<'a>> {
    let mut settings: Settings = settings(location)?;
    if settings.endpoint.contains('/') {
        return Err(Error::Failed("s3.endpoint must be a host and port, without a scheme or path".into()));
    }
    let scheme = if settings.insecure { "http" } else { "https" };
    let endpoint = web::parse_url("s3.endpoint", &format!("{scheme}://{}", settings.endpoint))?;
    let mut client = web::client_for(&endpoint);
    if let Some(authority) = environment.secret(&settings.ca_secret)?.filter(|_| !settings.insecure) {
        client = client.tls_certs_only(web::certificates("s3.caSecret", authority.as_bytes())?);
    }
    let region = Some(settings.region.as_str()).filter(|region| !region.is_empty()).or(region_in(&endpoint));
    let s3 = S3 {
        cipher: cipher(&settings, environment)?,
        credentials: credentials::find(&settings, environment).await?,
        region: region.unwrap_or(DEFAULT_REGION).to_owned(),
        creation: settings.create_bucket_if_not_present.take(),
    };
    let mut bucket = Bucket {
        environment,
        client: web::build(client)?,
        url: url_of(&settings, endpoint.clone(), &s3.region)?,
        name: settings.bucket.clone(),
        key: settings.key.clone(),
        service: Service::S3(s3),
        parts: Parts::new(environment),
    };
    if region.is_none()
        && let Some(region) = environment.retry(|| ask_region(&bucket)).await?
        && let Service::S3(s3) = &mut bucket.service
    {
        bucket.url = url_of(&settings, endpoint, &region)?;
        s3.region = region;
    }
    Ok(bucket)
}

/// The region in a host such as `s3.eu-west-1.amazonaws.com` or `s3-eu-west-1.amazonaws.com`.
fn region_in(endpoint: &Url) -> Option<&str> {
    let host = endpoint.host_str()?.trim_end_matches(".cn").strip_suffix(".amazonaws.com")?;
    let label = host.trim_end_matches(".vpce").rsplit('.').next()?.trim_start_matches("s3-");
    Some(label).filter(|label| label.matches('-').count() >= 2)
}

fn url_of(settings: &Settings, mut endpoint: Url, region: &str) -> Result<Url> {
    let invalid = || Error::Failed(format!("{region:?} is not a valid region"));
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(invalid());
    }
    if endpoint.host_str() == Some(GLOBAL_HOST) && region != DEFAULT_REGION {
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        endpoint.set_host(Some(&format!("s3.{region}.amazonaws.com{country}"))).map_err(|_| invalid())?;
    }
    let host = endpoint.host_str().unwrap_or_default();
    let is_host = match settings.addressing_style.as_str() {
        "path" => false,
        "virtual-hosted" => true,
        // A wildcard certificate does not cover a name with a dot.
        _ if !settings.insecure && settings.bucket.contains('.') => false,
        _ if host.contains(".vpce.") => false,
        _ => [".amazonaws.com", ".amazonaws.com.cn", "storage.googleapis.com", ".aliyuncs.com"]
            .iter()
            .any(|end| host.ends_with(end)),
    };
    bucket_url(&endpoint, &settings.bucket, is_host)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LocationConstraint {
    /// Empty for the default region.
    #[serde(rename = "$text")]
    region: String,
}

/// A refusal is no failure here: a policy may forbid the question, or the bucket may be yet to be created.
async fn ask_region(bucket: &Bucket<'_>) -> Result<Option<String>> {
    let response = bucket.ask(&Call::new(Method::GET, "").query("location", "")).await?;
    let in_header = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let region = match in_header {
        Some(region) => region.to_owned(),
        None if response.status().is_success() => {
            parse::<LocationConstraint>(&web::read(response).await?).unwrap_or_default().region
        }
        None => Refusal::read(response).await.region,
    };
    Ok(Some(if region == "EU" { "eu-west-1".into() } else { region }).filter(|region| !region.is_empty()))
}

fn cipher(settings: &Settings, environment: &Environment) -> Result<Cipher> {
    let options = &settings.encryption_options;
    if !options.enable_encryption {
        return Ok(Cipher::None);
    }
    let refuse = |message: &str| Err(Error::Failed(message.to_owned()));
    match (environment.secret(&options.server_side_customer_key_secret)?, options.kms_key_id.as_str()) {
        (None, "") => Ok(Cipher::Managed),
        (None, key_id) => {
            Ok(Cipher::Kms { key_id: key_id.to_owned(), context: options.kms_encryption_context.clone() })
        }
        (Some(_), "") if settings.insecure => refuse("serverSideCustomerKeySecret cannot be used with insecure"),
        (Some(password), "") => Ok(Cipher::Customer(password)),
        (Some(_), _) => refuse("serverSideCustomerKeySecret and kmsKeyId cannot be set together"),
    }
}

impl S3 {
    pub(super) async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        credentials::sign(&self.credentials, "s3", &self.region, request).await
    }

    pub(super) fn has_customer_key(&self) -> bool {
        matches!(self.cipher, Cipher::Customer(_))
    }

    pub(super) async fn encryption(&self, bucket: &str, key: &str) -> Result<Encryption> {
        const KIND: &str = "x-amz-server-side-encryption";
        let mut fields = Vec::new();
        match &self.cipher {
            Cipher::None => {}
            Cipher::Managed => fields.push((KIND, "AES256".to_owned())),
            Cipher::Kms { key_id, context } => {
                fields.push((KIND, "aws:kms".to_owned()));
                fields.push(("x-amz-server-side-encryption-aws-kms-key-id", key_id.clone()));
                if !context.is_empty() {
                    fields.push(("x-amz-server-side-encryption-context", BASE64_STANDARD.encode(context)));
                }
            }
            Cipher::Customer(password) => {
                let (password, salt) = (password.clone(), format!("{bucket}{key}"));
                let key = blocking(move || Ok(customer_key::derive(password.as_bytes(), salt.as_bytes()))).await?;
                fields.push(("x-amz-server-side-encryption-customer-algorithm", "AES256".to_owned()));
                fields.push(("x-amz-server-side-encryption-customer-key", BASE64_STANDARD.encode(key)));
                fields
                    .push(("x-amz-server-side-encryption-customer-key-md5", BASE64_STANDARD.encode(Md5::digest(key))));
            }
        }
        let mut creating = HeaderMap::new();
        for (name, value) in fields {
            creating.insert(name, web::header_value(name, &value)?);
        }
        let reading = if self.has_customer_key() { creating.clone() } else { HeaderMap::new() };
        Ok(Encryption { creating, reading })
    }

    /// Creates the bucket, if the location asks for that and there is none.
    pub(super) async fn prepare(&self, bucket: &Bucket<'_>) -> Result<()> {
        let Some(options) = &self.creation else { return Ok(()) };
        let mut create = Call::new(Method::PUT, "");
        if options.object_locking {
            create = create.header("x-amz-bucket-object-lock-enabled", "true");
        }
        if self.region != DEFAULT_REGION {
            let constraint = format!("<LocationConstraint>{}</LocationConstraint>", self.region);
            create = create.xml(document("CreateBucketConfiguration", &constraint)).await?;
        }
        let attempt = || async {
            let response = bucket.exchange(&create).await?;
            let status = response.status();
            let refusal = Refusal::read(response).await;
            match refusal.code.as_str() {
                _ if status.is_success() => Ok(true),
                "BucketAlreadyExists" | "BucketAlreadyOwnedByYou" => Ok(false),
                _ => Err(bucket.refused(&create, status, &refusal)),
            }
        };
        let is_new = bucket.environment.retry(attempt).await?;
        let default = match &self.cipher {
            Cipher::Managed if is_new => "<SSEAlgorithm>AES256</SSEAlgorithm>".to_owned(),
            Cipher::Kms { key_id, .. } if is_new => {
                format!("<SSEAlgorithm>aws:kms</SSEAlgorithm><KMSMasterKeyID>{}</KMSMasterKeyID>", escape(key_id))
            }
            _ => return Ok(()),
        };
        let rule =
            format!("<Rule><ApplyServerSideEncryptionByDefault>{default}</ApplyServerSideEncryptionByDefault></Rule>");
        let call = Call::new(Method::PUT, "").query("encryption", "");
        bucket.call(&call.xml(document("ServerSideEncryptionConfiguration", &rule)).await?).await.map(drop)
    }
}

fn document(root: &str, content: &str) -> String {
    format!("<{root} xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">{content}</{root}>")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(endpoint: &str, bucket: &str, style: &str, region: &str) -> String {
        let settings = Settings { bucket: bucket.into(), addressing_style: style.into(), ..Settings::default() };
        url_of(&settings, format!("https://{endpoint}").parse().unwrap(), region).unwrap().into()
    }

    #[test]
    fn the_bucket_is_in_the_host_where_the_service_expects_it() {
        assert_eq!(url(GLOBAL_HOST, "b", "", "eu-west-1"), "https://b.s3.eu-west-1.amazonaws.com/");
        assert_eq!(url(GLOBAL_HOST, "a.b", "", DEFAULT_REGION), "https://s3.amazonaws.com/a.b");
        assert_eq!(url(GLOBAL_HOST, "b", "path", DEFAULT_REGION), "https://s3.amazonaws.com/b");
        assert_eq!(url("minio:9000", "b", "", DEFAULT_REGION), "https://minio:9000/b");
        assert_eq!(url("minio:9000", "b", "virtual-hosted", DEFAULT_REGION), "https://b.minio:9000/");
    }

    #[test]
    fn a_regional_endpoint_gives_its_region() {
        for (host, region) in [
            ("s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("s3-us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("s3.dualstack.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("s3-accelerate.amazonaws.com", None),
            (GLOBAL_HOST, None),
        ] {
            assert_eq!(region_in(&format!("https://{host}").parse().unwrap()), region);
        }
    }
}
