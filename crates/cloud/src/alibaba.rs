//! Keys for Alibaba Cloud: from variables, the role of the pod's service account (RRSA), a profile or the node's role.

use reqsign_aliyun_oss::{
    AssumeRoleWithOidcCredentialProvider, ConfigFileCredentialProvider, CredentialsFileCredentialProvider,
    CredentialsUriCredentialProvider, EcsRamRoleCredentialProvider, EnvCredentialProvider,
};
use reqsign_core::ProvideCredentialDyn;

use crate::attempt::Attempt;
use crate::{Cloud, Credential, Error, Fetched};

impl Cloud {
    pub async fn alibaba(&self) -> Result<Credential, Error> {
        self.credential(&["alibaba"], find).await
    }
}

async fn find(attempt: Attempt) -> Fetched {
    let sources: [&dyn ProvideCredentialDyn<Credential = _>; 6] = [
        &EnvCredentialProvider::new(),
        &AssumeRoleWithOidcCredentialProvider::new(),
        &ConfigFileCredentialProvider::new(),
        &CredentialsFileCredentialProvider::new(),
        &CredentialsUriCredentialProvider::new(),
        &EcsRamRoleCredentialProvider::new(),
    ];
    let context = attempt.context();
    for source in sources {
        if let Some(keys) = source.provide_credential_dyn(&context).await? {
            let id = keys.access_key_id;
            let secret = keys.access_key_secret;
            let token = keys.security_token.unwrap_or_default();
            return Ok(Some(Credential { id, secret, token, expires: keys.expires_in }));
        }
    }
    Ok(None)
}
