//! Answers the API server's requests, each within limits of size and time.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use argosy_core::keys::label;
use argosy_engine::library::{Library, LibraryKey};
use argosy_runtime::metrics::counter;
use argosy_runtime::server::{Reply, readiness, reply};
use argosy_runtime::{Environment, NamespaceLabel, Templates};
use bytes::Bytes;
use clap::ValueEnum;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use prometheus::IntCounterVec;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::review::{Answer, Kind, Request, Review, Undecoded};
use crate::settings::ConfigMaps;
use crate::verdict::{self, Subject};
use crate::{Mode, stamp, types};

const MODE_LABEL: &str = "argosy.io/validation";
/// An update carries the object twice, and the API server takes none above 3 MiB.
const MAX_BODY: usize = 7 << 20;
/// Of all requests together. Others wait.
const MAX_BODIES: usize = 4 * MAX_BODY;
/// The API server has given up by then.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
const TEMPLATES_TIMEOUT: Duration = Duration::from_secs(1);
/// What a template says can cause only a warning, so an old copy does no harm.
const TEMPLATE_AGE: Duration = Duration::from_secs(5);

static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("webhook_requests_total", "Requests to the webhook.", &["outcome"]));

type Rejection = (StatusCode, String);

pub(crate) struct Endpoint {
    environment: Environment,
    default_mode: Mode,
    config_maps: ConfigMaps,
    pub(crate) pools: NamespaceLabel,
    pub(crate) modes: NamespaceLabel,
    templates: Templates,
    room: Semaphore,
}

/// How much of an object is this installation's to judge.
#[derive(Debug, PartialEq)]
enum Share {
    Whole,
    /// A ClusterWorkflowTemplate serves other namespaces too, but a wrong type in it harms them all.
    Types,
    Nothing,
}

impl Share {
    fn by_namespace(managed: &str, of_object: &str) -> Self {
        match of_object {
            _ if managed.is_empty() || managed == of_object => Self::Whole,
            "" => Self::Types,
            _ => Self::Nothing,
        }
    }
}

impl Endpoint {
    pub(crate) fn new(environment: Environment, default_mode: Mode, config_maps: ConfigMaps) -> Self {
        let default = if default_mode == Mode::Warn { "warn" } else { "enforce" };
        let (pools, modes) = (NamespaceLabel::pools(), NamespaceLabel::new(MODE_LABEL, default));
        let room = Semaphore::new(MAX_BODIES);
        Self { environment, default_mode, config_maps, pools, modes, templates: Templates::default(), room }
    }

    pub(crate) async fn respond(self: Arc<Self>, request: http::Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let outcome = match (head.uri.path(), head.method == Method::POST) {
            ("/readyz", _) => return readiness(),
            (path @ ("/validate" | "/stamp"), true) => self.review(path == "/validate", body).await,
            ("/validate" | "/stamp", false) => Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into())),
            _ => Err((StatusCode::NOT_FOUND, "only /validate, /stamp and /readyz are served here".into())),
        };
        outcome.unwrap_or_else(|(status, message)| {
            REQUESTS.with_label_values(&["malformed"]).inc();
            reply(status, "text/plain; charset=utf-8", message)
        })
    }

    async fn review(&self, validates: bool, body: Incoming) -> Result<Reply, Rejection> {
        let late = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took more than {BODY_TIMEOUT:?}"));
        let (json, _room) = timeout(BODY_TIMEOUT, self.receive(body)).await.map_err(late)??;
        let Review { request } = serde_json::from_slice(&json).map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("this is not an AdmissionReview: {:.300}", error.to_string()))
        })?;
        let answer = match request.object.as_ref().map(|object| (object, self.share_in(&request, object))) {
            Some((object, _)) if validates && request.kind() == Kind::ConfigMap => {
                self.config_maps.judge(&self.environment.namespace, &request, object)
            }
            Some((object, Share::Whole)) if validates => self.validate(&request, object).await,
            Some((object, Share::Types)) if validates => {
                types::judge(request.kind(), object, request.old_object.as_ref())
            }
            Some((object, Share::Whole)) if request.candidate().is_some() => Answer {
                patch: stamp::patch(&request, object, &self.pools.of(&request.namespace)),
                ..Answer::default()
            },
            _ => Answer::default(),
        };
        let outcome = match &answer {
            Answer { refusal: Some(_), .. } => "refused",
            Answer { warnings, .. } if !warnings.is_empty() => "warned",
            Answer { patch, .. } if !patch.is_empty() => "stamped",
            _ => "allowed",
        };
        REQUESTS.with_label_values(&[outcome]).inc();
        Ok(reply(StatusCode::OK, "application/json", answer.to_json(&request.uid).to_string()))
    }

    async fn receive(&self, body: Incoming) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Rejection> {
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body has more than {MAX_BODY} bytes"));
        let size = body.size_hint().exact().unwrap_or(MAX_BODY as u64);
        if size > MAX_BODY as u64 {
            return Err(too_large());
        }
        let room = self.room.acquire_many(size as u32).await.ok();
        match Limited::new(body, MAX_BODY).collect().await {
            Ok(whole) => Ok((whole.to_bytes(), room)),
            Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
            Err(error) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
        }
    }

    /// Another installation, or Argo, has its own defaults and rules.
    fn share_in(&self, request: &Request<'_>, object: &Undecoded<'_>) -> Share {
        if object.metadata.labels.text(label::INSTANCE_ID) != self.environment.config.borrow().instance_id.get() {
            return Share::Nothing;
        }
        Share::by_namespace(&self.environment.managed_namespace, &request.namespace)
    }

    async fn validate(&self, request: &Request<'_>, object: &Undecoded<'_>) -> Answer {
        let old = request.old_object.as_ref();
        let by_types = types::judge(request.kind(), object, old);
        let is_settled = by_types.refusal.is_some() || !by_types.warnings.is_empty();
        if is_settled || request.candidate().is_none() || old.is_some_and(|old| !verdict::differ(object, old)) {
            return by_types;
        }
        let subject = Subject::new(request.kind(), object);
        let mut library = self.library(request, &object.metadata.name, &subject).await.unwrap_or_default();
        let mut absent = library.take_absent();
        // A ClusterWorkflowTemplate finds those in the namespace of each workflow that uses it.
        absent.retain(|key| key.cluster || !request.namespace.is_empty());
        let mode = Mode::from_str(&self.modes.of(&request.namespace), true).unwrap_or(self.default_mode);
        let old = old.filter(|_| mode == Mode::Enforce).map(|old| Subject::new(request.kind(), old));
        let config = self.environment.config.borrow().clone();
        subject.judge(old.as_ref(), &library, &absent, &config, mode)
    }

    /// The templates that the subject refers to, if they can be read in time.
    async fn library(&self, request: &Request<'_>, name: &str, subject: &Subject) -> Option<Library> {
        let spec = subject.spec()?;
        let fetch = |key: LibraryKey| async move {
            let kind = if key.cluster { Kind::ClusterWorkflowTemplate } else { Kind::WorkflowTemplate };
            let namespace = if key.cluster { "" } else { request.namespace.as_str() };
            if kind == request.kind() && key.name == name {
                Ok(Some(Arc::new(spec.clone())))
            } else if !key.cluster && namespace.is_empty() {
                Ok(None)
            } else {
                self.templates.spec(&self.environment.client, namespace, &key.name, TEMPLATE_AGE).await
            }
        };
        let library = timeout(TEMPLATES_TIMEOUT, Library::gather(spec, fetch)).await.ok()?;
        library.inspect_err(|error| tracing::debug!(%error, "validating without the templates")).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_of_one_namespace_still_checks_the_types_of_cluster_templates() {
        let shares = |managed| ["a", "", "b"].map(|namespace| Share::by_namespace(managed, namespace));
        assert_eq!(shares("a"), [Share::Whole, Share::Types, Share::Nothing]);
        assert_eq!(shares(""), [Share::Whole, Share::Whole, Share::Whole]);
    }
}
