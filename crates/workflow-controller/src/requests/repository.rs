//! Finds a workflow's artifact repository, in the form that `status.artifactRepositoryRef` keeps it in.

use argosy_core::Object;
use argosy_engine::{Settings, repository};
use argosy_runtime::{ApiError, Resource};
use serde_json::{Value, json};

use crate::lookups::Lookups;

#[derive(Debug, thiserror::Error)]
pub(super) enum RepositoryError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("failed to find any artifact repository for artifact repository ref \"{config_map}#{key}\"")]
    NotFound { config_map: String, key: String },
    #[error("{0}")]
    Invalid(String),
}

/// `reference` is the workflow's `artifactRepositoryRef`.
pub(super) async fn find(
    lookups: &Lookups,
    settings: &Settings,
    namespace: &str,
    reference: Option<&Object>,
) -> Result<Value, RepositoryError> {
    let (config_map, key) = repository::named_by(reference);
    for namespace in [namespace].into_iter().chain(reference.map(|_| settings.namespace.as_str())) {
        let found = lookups.fresh(Resource::CONFIG_MAPS, namespace, config_map).await?;
        if let Some(status) =
            found.map(|found| repository::select(&found, key)).transpose().map_err(RepositoryError::Invalid)?.flatten()
        {
            return Ok(status);
        }
    }
    if reference.is_some() {
        return Err(RepositoryError::NotFound { config_map: config_map.into(), key: key.unwrap_or_default().into() });
    }
    Ok(json!({"default": true, "artifactRepository": settings.config.artifact_repository.clone().unwrap_or_default()}))
}
