//! Signs requests with keys.

use std::time::Duration;

use data_encoding::HEXLOWER;
use http::request::Parts;
use reqsign_aws_v4::{PayloadHash, RequestSigner};
use reqsign_core::{Context, SignRequest};
use ring::digest;

use crate::crypto::Ring;
use crate::{Credential, Error};

/// The longest that RDS allows.
const RDS_TOKEN_LIFETIME: Duration = Duration::from_secs(900);

/// What Signature Version 4 covers beside the request's head.
#[derive(Clone, Copy)]
pub struct AwsRequest<'a> {
    pub service: &'a str,
    pub region: &'a str,
    /// Only S3 takes a request whose body is not signed.
    pub body: Option<&'a [u8]>,
}

impl AwsRequest<'_> {
    pub async fn sign(self, request: &mut Parts, keys: &Credential) -> Result<(), Error> {
        self.sign_by(self.signer(), request, keys, None).await.map_err(Error::refused)
    }

    pub(crate) fn signer(self) -> RequestSigner {
        RequestSigner::new(self.service, self.region)
    }

    /// With a `lifetime`, the signature goes in the query.
    pub(crate) async fn sign_by(
        self,
        signer: RequestSigner,
        request: &mut Parts,
        keys: &Credential,
        lifetime: Option<Duration>,
    ) -> reqsign_core::Result<()> {
        if let Some(body) = self.body {
            let hash = HEXLOWER.encode(digest::digest(&digest::SHA256, body).as_ref());
            request.extensions.insert(PayloadHash::new(hash)?);
        }
        let keys = reqsign_aws_v4::Credential {
            access_key_id: keys.id.clone(),
            secret_access_key: keys.secret.clone(),
            session_token: Some(keys.token.clone()).filter(|token| !token.is_empty()),
            expires_in: None,
        };
        signer.sign_request(&Context::new().with_crypto(Ring), request, Some(&keys), lifetime).await
    }
}

/// The password that logs in to Amazon RDS: a request that is signed and never sent.
pub async fn rds_token(endpoint: &str, user: &str, region: &str, keys: &Credential) -> Result<String, Error> {
    let request = AwsRequest { service: "rds-db", region, body: Some(b"") };
    presigned_login(request, request.signer(), endpoint, user, keys).await.map_err(Error::refused)
}

async fn presigned_login(
    request: AwsRequest<'_>,
    signer: RequestSigner,
    endpoint: &str,
    user: &str,
    keys: &Credential,
) -> reqsign_core::Result<String> {
    let user = argosy_net::escape(user);
    let url = format!("https://{endpoint}/?Action=connect&DBUser={user}");
    let (mut head, ()) = http::Request::get(url).body(())?.into_parts();
    request.sign_by(signer, &mut head, keys, Some(RDS_TOKEN_LIFETIME)).await?;
    Ok(head.uri.to_string().trim_start_matches("https://").to_owned())
}

/// `key` is the storage account's, in base64.
pub async fn sign_with_azure_key(request: &mut Parts, account: &str, key: &str) -> Result<(), Error> {
    let key = reqsign_azure_storage::Credential::with_shared_key(account, key);
    let signer = reqsign_azure_storage::RequestSigner::new();
    signer.sign_request(&Context::new().with_crypto(Ring), request, Some(&key), None).await.map_err(Error::refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of botocore's own test of `generate_db_auth_token`.
    #[tokio::test]
    async fn the_token_for_rds_is_that_of_awss_sdk() {
        let keys = Credential::keys("akid".into(), "skid".into(), String::new());
        let request = AwsRequest { service: "rds-db", region: "us-east-1", body: Some(b"") };
        let signer = request.signer().with_time("2016-11-07T17:39:33Z".parse().unwrap());
        let endpoint = "prod-instance.us-east-1.rds.amazonaws.com:3306";
        let token = presigned_login(request, signer, endpoint, "someusername", &keys).await.unwrap();
        assert!(token.starts_with(&format!("{endpoint}/?Action=connect&DBUser=someusername&")), "{token}");
        assert!(token.ends_with("=d1138cdbc0ca63eec012ec0fc6c2267e03642168f5884a7795320d4c18374c61"), "{token}");
    }
}
