//! Finds AWS credentials in Argo's order: the location's keys, its role, and then whatever the pod has.

use std::sync::Arc;

use http::Method;
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use serde::Deserialize;

use super::{DEFAULT_REGION, Settings};
use crate::bucket::request::{Refusal, credential_retries, no_credentials, parse, sendable, unsigned};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::web::{self, Payload};

/// The variables that AWS's own SDK finds credentials by.
const CHAIN_VARIABLES: [(&str, AmazonS3ConfigKey); 11] = [
    ("AWS_ACCESS_KEY_ID", AmazonS3ConfigKey::AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", AmazonS3ConfigKey::SecretAccessKey),
    ("AWS_SESSION_TOKEN", AmazonS3ConfigKey::Token),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", AmazonS3ConfigKey::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", AmazonS3ConfigKey::RoleArn),
    ("AWS_ROLE_SESSION_NAME", AmazonS3ConfigKey::RoleSessionName),
    ("AWS_ENDPOINT_URL_STS", AmazonS3ConfigKey::StsEndpoint),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", AmazonS3ConfigKey::ContainerCredentialsRelativeUri),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", AmazonS3ConfigKey::ContainerCredentialsFullUri),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", AmazonS3ConfigKey::ContainerAuthorizationTokenFile),
    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", AmazonS3ConfigKey::MetadataEndpoint),
];

pub(super) async fn find(settings: &Settings, environment: &Environment) -> Result<AwsCredentialProvider> {
    if let Some(key_id) = environment.token(&settings.access_key_secret)? {
        let missing = || Error::Failed("s3.accessKeySecret needs s3.secretKeySecret".into());
        let secret_key = environment.token(&settings.secret_key_secret)?.ok_or_else(missing)?;
        let token = environment.token(&settings.session_token_secret)?.filter(|token| !token.is_empty());
        return Ok(fixed(AwsCredential { key_id, secret_key, token }));
    }
    let declared = Some(settings.region.as_str()).filter(|region| !region.is_empty());
    let region = declared.or(environment.variable("AWS_REGION")).or(environment.variable("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or(DEFAULT_REGION);
    let own = chain(region, environment)?;
    match settings.role_arn.as_str() {
        "" => Ok(own),
        role => environment.retry(|| assume_role(&own, role, region, environment)).await.map(fixed),
    }
}

pub(super) async fn sign(
    credentials: &AwsCredentialProvider,
    service: &str,
    region: &str,
    request: &mut HttpRequest,
) -> Result<()> {
    let credential = credentials.get_credential().await.map_err(no_credentials)?;
    // The signer would panic on text that a header cannot hold.
    for text in [&credential.key_id, region, credential.token.as_deref().unwrap_or_default()] {
        web::header_value("Authorization", text)?;
    }
    // An object's content is covered by its MD5, which is signed.
    let signer = AwsAuthorizer::new(&credential, service, region).with_sign_payload(service != "s3");
    signer.try_authorize(request, None).map_err(no_credentials)
}

fn fixed(credential: AwsCredential) -> AwsCredentialProvider {
    Arc::new(StaticCredentialProvider::new(credential))
}

fn chain(region: &str, environment: &Environment) -> Result<AwsCredentialProvider> {
    let is_set = |name| environment.variable(name).is_some();
    if !is_set("AWS_ACCESS_KEY_ID")
        && !is_set("AWS_WEB_IDENTITY_TOKEN_FILE")
        && let Some(credential) = from_shared_file(environment)
    {
        return Ok(fixed(credential));
    }
    let mut builder = AmazonS3Builder::new().with_bucket_name("unused").with_region(region).with_imdsv1_fallback();
    for (name, key) in CHAIN_VARIABLES {
        if let Some(value) = environment.variable(name) {
            builder = builder.with_config(key, value.trim());
        }
    }
    Ok(builder.with_retry(credential_retries(environment)).build().map_err(no_credentials)?.credentials().clone())
}

/// A profile's keys in `~/.aws/credentials`.
fn from_shared_file(environment: &Environment) -> Option<AwsCredential> {
    let default = environment.variable("HOME").map(|home| format!("{home}/.aws/credentials"));
    let file =
        std::fs::read_to_string(environment.variable("AWS_SHARED_CREDENTIALS_FILE").or(default.as_deref())?).ok()?;
    let heading = format!("[{}]", environment.variable("AWS_PROFILE").unwrap_or("default"));
    let section = file.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    let fields: Vec<_> =
        section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('=')).collect();
    let field = |name| fields.iter().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned());
    Some(AwsCredential {
        key_id: field("aws_access_key_id")?,
        secret_key: field("aws_secret_access_key")?,
        token: field("aws_session_token"),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    assume_role_result: AssumeRoleResult,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AssumeRoleResult {
    credentials: Temporary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Temporary {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Denied {
    error: Refusal,
}

/// The credentials last an hour, which every role allows.
async fn assume_role(
    own: &AwsCredentialProvider,
    role: &str,
    region: &str,
    environment: &Environment,
) -> Result<AwsCredential> {
    let regional = format!("https://sts.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
    let url = web::parse_url("the STS endpoint", environment.variable("AWS_ENDPOINT_URL_STS").unwrap_or(&regional))?;
    let role_text = percent_encoding::utf8_percent_encode(role, percent_encoding::NON_ALPHANUMERIC);
    let form =
        format!("Action=AssumeRole&Version=2011-06-15&RoleSessionName=argosy&DurationSeconds=3600&RoleArn={role_text}");

    let mut request = unsigned(Method::POST, &url)?;
    request.headers_mut().insert("content-type", http::HeaderValue::from_static("application/x-www-form-urlencoded"));
    *request.body_mut() = form.clone().into();
    sign(own, "sts", region, &mut request).await?;
    let client = web::build(web::client_for(&url))?;
    let response = web::send(&client, sendable(request)?, &Payload::Bytes(form.into())).await?;
    let status = response.status();
    let body = web::read(response).await?;
    if !status.is_success() {
        let Refusal { code, message, .. } = parse::<Denied>(&body).unwrap_or_default().error;
        return Err(Error::of_status(status, format!("cannot assume role {role}: {status}: {code}: {message}")));
    }
    let assumed: Assumed = parse(&body).map_err(|_| Error::Failed(format!("STS gave no credentials for {role}")))?;
    let Temporary { access_key_id, secret_access_key, session_token } = assumed.assume_role_result.credentials;
    Ok(AwsCredential { key_id: access_key_id, secret_key: secret_access_key, token: Some(session_token) })
}
