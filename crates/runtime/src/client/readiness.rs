//! Tells a lack of rights from a server that has just started, which refuses everyone until it has read its roles.

use std::sync::Mutex;
use std::time::Duration;

use http::StatusCode;
use kube::client::Body;
use tokio::time::Instant;

use super::ApiError;
use crate::lock;

/// After this long a refusal counts anyway, since `/readyz` may be hidden from us, or fail for another reason.
pub(super) const LONGEST_START: Duration = Duration::from_secs(60);
/// Well above the longest wait between the tries of a request.
const SPELL_GAP: Duration = Duration::from_secs(30);

/// When the server was first and last found unready, in the latest spell of that.
#[derive(Default)]
pub(super) struct Readiness(Mutex<Option<(Instant, Instant)>>);

impl Readiness {
    /// Whether a refusal from now on can be believed.
    pub(super) async fn check(&self, kube: &kube::Client) -> Result<bool, ApiError> {
        let request = http::Request::get("/readyz").body(Body::empty());
        let response = kube.send(request.map_err(|error| ApiError::Invalid(error.to_string()))?).await;
        let (head, body) = response.map_err(|error| ApiError::unreachable(&error))?.into_parts();
        // Reading it frees the connection for the next request.
        drop(body.collect_bytes().await);
        let (mut spell, now) = (lock(&self.0), Instant::now());
        if head.status != StatusCode::FORBIDDEN && !head.status.is_server_error() {
            *spell = None;
            return Ok(true);
        }
        let began = spell.filter(|(_, last)| now - *last < SPELL_GAP).map_or(now, |(began, _)| began);
        *spell = Some((began, now));
        Ok(now - began >= LONGEST_START)
    }
}
