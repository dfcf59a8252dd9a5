//! Tokens for Google Cloud: from a given key, or by Application Default Credentials.

use std::time::Duration;

use http::header::AUTHORIZATION;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, ProvideCredential, SignRequest};
use reqsign_google::{
    EnvCredentialProvider, RequestSigner, SelfSignedJwtCredentialProvider, ServiceAccount,
    ServiceAccountTokenCredentialProvider, VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use crate::attempt::Attempt;
use crate::{Cloud, Credential, Error, Fetched};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const SELF_SIGNED_LIFETIME: Duration = Duration::from_secs(3600);

/// How a service account's key becomes a token.
#[derive(Clone, Copy, Debug)]
pub enum GoogleGrant {
    /// It signs its own, which Cloud Storage takes.
    SelfSigned,
    /// It asks Google's token service.
    Exchanged,
}

impl Cloud {
    /// `key` is the JSON of a service account's key.
    pub async fn google(&self, key: Option<&str>, grant: GoogleGrant) -> Result<String, Error> {
        // As in Argo, a Secret may hold no other kind of file: those name files and programs in the pod.
        let account = key.map(serde_json::from_str::<ServiceAccount>).transpose();
        let account =
            &account.map_err(|_| Error::refused("the secret does not hold a service account's key in JSON"))?;
        let fetch = |attempt: Attempt| async move {
            let context = attempt.context();
            let found = match account {
                Some(account) => Some(reqsign_google::Credential::with_service_account(account.clone())),
                None => application_default(&context).await?,
            };
            match found.as_ref().and_then(|found| found.service_account()) {
                Some(account) => grant.token_of(account.clone(), &context).await,
                None => Ok(access_token(found)),
            }
        };
        Ok(self.credential(&["google", key.unwrap_or_default(), &format!("{grant:?}")], fetch).await?.token)
    }
}

impl GoogleGrant {
    async fn token_of(self, account: ServiceAccount, context: &Context) -> Fetched {
        match self {
            Self::SelfSigned => {
                let signed =
                    SelfSignedJwtCredentialProvider::for_scope(account, SCOPE).provide_credential(context).await?;
                // The library shows such a token only in a request that it has signed.
                let (mut request, ()) = http::Request::get("https://storage.googleapis.com/").body(())?.into_parts();
                RequestSigner::new("storage").sign_request(context, &mut request, signed.as_ref(), None).await?;
                let header = request.headers.get(AUTHORIZATION);
                let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
                Ok(token.map(|token| Credential::bearer(token, Some(Timestamp::now() + SELF_SIGNED_LIFETIME))))
            }
            Self::Exchanged => {
                let url = account.token_uri().unwrap_or("https://oauth2.googleapis.com/token").to_owned();
                let provider =
                    ServiceAccountTokenCredentialProvider::new(account).with_scope(SCOPE).with_token_uri(url)?;
                Ok(access_token(provider.provide_credential(context).await?))
            }
        }
    }
}

fn access_token(found: Option<reqsign_google::Credential>) -> Option<Credential> {
    found?.token().map(|token| Credential::bearer(token.access_token(), token.expires_at()))
}

async fn application_default(context: &Context) -> reqsign_core::Result<Option<reqsign_google::Credential>> {
    if context.env_var("GOOGLE_APPLICATION_CREDENTIALS").is_some() {
        return EnvCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await;
    }
    if let Some(found) = WellKnownCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await? {
        return Ok(Some(found));
    }
    // The address, as in Google's own client: it needs no DNS, which a pod's settings may have replaced.
    let host = context.env_var("GCE_METADATA_HOST").or_else(|| context.env_var("GCE_METADATA_IP"));
    let server = VmMetadataCredentialProvider::new().with_endpoint(host.unwrap_or_else(|| "169.254.169.254".into()));
    server.with_scope(SCOPE).provide_credential(context).await
}
