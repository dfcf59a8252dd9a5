//! Decodes users' objects, with errors that name the field.

use serde::de::DeserializeOwned;

/// Tracking the path costs time, so only a failure is decoded again to find it.
pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|first| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)) {
            Ok(_) => first.to_string(),
            Err(error) => {
                // A position in the server's JSON means nothing to someone who wrote YAML.
                let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
                format!("{}: {}", error.path(), error.inner().to_string().trim_end_matches(&position))
            }
        }
    })
}
