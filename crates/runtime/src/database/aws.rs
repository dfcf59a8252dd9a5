//! Makes the token that logs in to Amazon RDS: a request that is signed and never sent.

use std::sync::Mutex;

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use super::login::Variables;
use crate::lock;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(super) struct Aws {
    variables: Variables,
    /// It keeps temporary credentials until they near their end.
    provider: Mutex<Option<AwsCredentialProvider>>,
}

impl Aws {
    pub(super) fn new(mut variables: Variables) -> Self {
        variables.retain(|name, _| name.starts_with("AWS_"));
        Self { variables, provider: Mutex::default() }
    }

    pub(super) async fn token(&self, endpoint: &str, user: &str, region: Option<&str>) -> Result<String, String> {
        let variable = |name| self.variables.get(name).map(String::as_str);
        let region = region.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
        let region = region.ok_or("neither awsRDSToken.region nor AWS_REGION is set")?;
        let credential = self.provider(region)?.get_credential().await.map_err(|error| error.to_string())?;
        Ok(sign(endpoint, user, region, &credential, Timestamp::now()))
    }

    /// Keys in the environment, a web identity, the container's credentials, or the instance's.
    fn provider(&self, region: &str) -> Result<AwsCredentialProvider, String> {
        let mut known = lock(&self.provider);
        if let Some(provider) = &*known {
            return Ok(provider.clone());
        }
        crate::install_tls_provider();
        let mut builder = AmazonS3Builder::new();
        for (name, value) in &self.variables {
            let key = match name.as_str() {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT" => Some(AmazonS3ConfigKey::MetadataEndpoint),
                name => name.to_ascii_lowercase().parse().ok(),
            };
            if let Some(key) = key {
                builder = builder.with_config(key, value);
            }
        }
        let store =
            builder.with_bucket_name("unused").with_region(region).build().map_err(|error| error.to_string())?;
        Ok(known.insert(store.credentials().clone()).clone())
    }
}

/// Signature Version 4, in the query.
fn sign(endpoint: &str, user: &str, region: &str, credential: &AwsCredential, now: Timestamp) -> String {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/rds-db/aws4_request", now.strftime("%Y%m%d"));
    let identity = format!("{}/{scope}", credential.key_id);
    let sorted = [
        ("Action", Some("connect")),
        ("DBUser", Some(user)),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&identity)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some("900")),
        ("X-Amz-Security-Token", credential.token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pairs =
        sorted.iter().filter_map(|(name, value)| Some(format!("{name}={}", utf8_percent_encode((*value)?, RESERVED))));
    let query = pairs.collect::<Vec<_>>().join("&");
    let hash = |text: &str| HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let request = format!("GET\n/\n{query}\nhost:{endpoint}\n\nhost\n{}", hash(""));
    let summary = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hash(&request));
    let secret = format!("AWS4{}", credential.secret_key).into_bytes();
    let signature = scope.split('/').chain([summary.as_str()]).fold(secret, |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    format!("{endpoint}/?{query}&X-Amz-Signature={}", HEXLOWER.encode(&signature))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of botocore's own test of `generate_db_auth_token`.
    #[test]
    fn the_signature_is_that_of_awss_sdk() {
        let credential = AwsCredential { key_id: "akid".into(), secret_key: "skid".into(), token: None };
        let endpoint = "prod-instance.us-east-1.rds.amazonaws.com:3306";
        let token = sign(endpoint, "someusername", "us-east-1", &credential, "2016-11-07T17:39:33Z".parse().unwrap());
        assert!(token.starts_with(&format!("{endpoint}/?Action=connect&DBUser=someusername&")), "{token}");
        assert!(token.ends_with("=d1138cdbc0ca63eec012ec0fc6c2267e03642168f5884a7795320d4c18374c61"), "{token}");
    }

    #[tokio::test]
    async fn keys_and_the_region_come_from_the_environment() {
        let keys = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key"), ("AWS_SESSION_TOKEN", "a+b")];
        let aws = Aws::new(keys.map(|(name, value)| (name.into(), value.into())).into());
        assert!(aws.token("db:5432", "argo", None).await.unwrap_err().contains("AWS_REGION"));
        let token = aws.token("db:5432", "argo", Some("eu-west-1")).await.unwrap();
        assert!(
            token.contains("%2Feu-west-1%2Frds-db%2F") && token.contains("&X-Amz-Security-Token=a%2Bb&"),
            "{token}"
        );
    }
}
