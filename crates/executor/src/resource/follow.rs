//! Follows one object's changes: by a watch where the pod may, and otherwise by polling, which needs only `get`.

use std::time::Duration;

use argosy_net::Backoff;
use serde_json::Value;

use super::Result;
use super::target::Target;
use argosy_inpod::api::{ApiRequest, Change, Watcher, text};

/// Each pause is about a tenth of the wait so far, so short waits end promptly and long ones cost little.
const POLLING: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(5)).with_factor(1.1);

/// Returns the first state, from `object` on, that `accept` takes, or `None` if the object goes first.
pub(super) async fn until(
    client: &kube::Client,
    target: &Target,
    mut object: Value,
    accept: impl Fn(&Value) -> Result<bool>,
) -> Result<Option<Value>> {
    let name = target.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let request = ApiRequest::get(target.collection()).query("fieldSelector", &format!("metadata.name={name}"));
    let mut watcher = Watcher::new(client, request);
    let judge = |change| match change {
        Change::Applied(state) => accept(&state).map(|is_accepted| is_accepted.then_some(Some(state))).transpose(),
        Change::Deleted(state) => Some(accept(&state).map(|is_accepted| is_accepted.then_some(state))),
    };
    let mut polling = POLLING;
    let mut may_watch = target.subresource.is_empty();
    while !accept(&object)? {
        if may_watch {
            match watcher.run(text(&object, "/metadata/resourceVersion"), &judge).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(_) => may_watch = false,
            }
        } else {
            polling.wait().await;
        }
        match ApiRequest::get(target.path()?).send_once(client).await {
            Ok(state) => object = state,
            Err(error) if error.is_not_found() => return Ok(None),
            Err(error) if error.is_transient() => tracing::warn!(%error, resource = %target, "still waiting"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Some(object))
}
