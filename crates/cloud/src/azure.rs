//! Tokens from Microsoft Entra, by the sources of Azure's `DefaultAzureCredential` that a pod can have.

use reqsign_azure_storage::{
    ClientCertificateCredentialProvider, ClientSecretCredentialProvider, ImdsCredentialProvider,
    WorkloadIdentityCredentialProvider,
};
use reqsign_core::ProvideCredentialDyn;

use crate::attempt::Attempt;
use crate::{Cloud, Credential, Error, Fetched};

type Provider = Box<dyn ProvideCredentialDyn<Credential = reqsign_azure_storage::Credential>>;

impl Cloud {
    /// `scope` ends in `/.default`.
    pub async fn azure(&self, scope: &str) -> Result<String, Error> {
        Ok(self.credential(&["azure", scope], |attempt| self.ask_entra(attempt, scope)).await?.token)
    }

    async fn ask_entra(&self, attempt: Attempt, scope: &str) -> Fetched {
        match self.azure_source(scope).provide_credential_dyn(&attempt.context()).await? {
            Some(reqsign_azure_storage::Credential::BearerToken { token, expires_in }) => {
                Ok(Some(Credential::bearer(&token, expires_in)))
            }
            _ => Err(reqsign_core::Error::config_invalid(
                "AZURE_TENANT_ID or AZURE_CLIENT_ID is not set, or AZURE_FEDERATED_TOKEN_FILE cannot be read",
            )),
        }
    }

    fn azure_source(&self, scope: &str) -> Provider {
        let has = |name| self.variable(name).is_some();
        if has("AZURE_CLIENT_SECRET") {
            Box::new(ClientSecretCredentialProvider::new().with_scope(scope))
        } else if has("AZURE_CLIENT_CERTIFICATE_PATH") {
            Box::new(ClientCertificateCredentialProvider::new().with_scope(scope))
        } else if has("AZURE_FEDERATED_TOKEN_FILE") {
            Box::new(WorkloadIdentityCredentialProvider::new().with_scope(scope))
        } else {
            let managed = ImdsCredentialProvider::new().with_resource(scope.trim_end_matches("/.default"));
            Box::new(match self.variable("AZURE_POD_IDENTITY_AUTHORITY_HOST") {
                Some(host) => {
                    managed.with_endpoint(format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/')))
                }
                None => managed,
            })
        }
    }
}
