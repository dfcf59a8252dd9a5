//! Calls HTTP templates, with the Secrets of their workflow's namespace.

use std::path::Path;

use argosy_core::{Http, NodeResult};
use argosy_inpod::api::{ApiRequest, escape};
use argosy_work::http::{HttpError, SecretError};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub(super) struct Caller {
    kubernetes: kube::Client,
    caller: argosy_work::http::Caller,
}

impl Caller {
    /// Trusts the system's certificate authorities and those in the files of `folder`.
    pub(super) fn new(kubernetes: kube::Client, folder: &Path) -> Result<Self, reqwest::Error> {
        Ok(Self { kubernetes, caller: argosy_work::http::Caller::new(Some(folder))? })
    }

    pub(super) async fn call(&self, namespace: &str, http: &Http) -> Result<NodeResult, HttpError> {
        let read_secret = |name: String, key: String| async move {
            let path = format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(&name));
            let secret = ApiRequest::get(path).send(&self.kubernetes).await;
            let secret =
                secret.map_err(|error| SecretError { is_missing: error.is_not_found(), cause: error.to_string() })?;
            Ok(secret["data"][&key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()))
        };
        self.caller.call(http, read_secret).await
    }
}
