//! One request to the API server, as a value that can be sent again.

use std::borrow::Cow;

use argosy_core::CustomResource;
use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{ApiError, Priority};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const AGENT: &str = concat!("argosy/", env!("CARGO_PKG_VERSION"));

/// A kind of object, as the API server's paths have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub prefix: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const CONFIG_MAPS: Self = Self::core("configmaps");
    pub const EVENTS: Self = Self::core("events");
    pub const NAMESPACES: Self = Self::core("namespaces");
    pub const PODS: Self = Self::core("pods");
    pub const SECRETS: Self = Self::core("secrets");
    pub const SERVICE_ACCOUNTS: Self = Self::core("serviceaccounts");
    pub const VOLUME_CLAIMS: Self = Self::core("persistentvolumeclaims");
    pub const BUDGETS: Self = Self { prefix: "/apis/policy/v1", plural: "poddisruptionbudgets" };
    pub const LEASES: Self = Self { prefix: "/apis/coordination.k8s.io/v1", plural: "leases" };

    /// One of Argo's resources.
    pub const fn of<T: CustomResource>() -> Self {
        Self { prefix: "/apis/argoproj.io/v1alpha1", plural: T::PLURAL }
    }

    const fn core(plural: &'static str) -> Self {
        Self { prefix: "/api/v1", plural }
    }
}

/// A request. An empty namespace means the whole cluster.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub(super) resource: Resource,
    subresource: Option<&'static str>,
    pub(super) method: Method,
    /// As Argo's metrics name it.
    pub(super) verb: &'static str,
    pub(super) priority: Priority,
    /// The namespace that it counts against in its fair queue.
    pub(super) namespace: Box<str>,
    /// The path and query. The error is a name that cannot be part of a path.
    target: Result<String, String>,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
}

impl ApiRequest {
    pub fn get(resource: Resource, namespace: &str, name: &str) -> Self {
        Self::new(Method::GET, "Get", resource, namespace).segment(name)
    }

    pub fn list(resource: Resource, namespace: &str) -> Self {
        Self::new(Method::GET, "List", resource, namespace)
    }

    pub(crate) fn watch(resource: Resource, namespace: &str) -> Self {
        Self::new(Method::GET, "Watch", resource, namespace).query("watch", "true")
    }

    pub fn create(resource: Resource, namespace: &str, object: &Value) -> Self {
        Self::new(Method::POST, "Create", resource, namespace).json(JSON, object)
    }

    /// Replaces the object, on condition of the `resourceVersion` in it.
    pub fn update(resource: Resource, namespace: &str, name: &str, object: &Value) -> Self {
        Self::new(Method::PUT, "Update", resource, namespace).segment(name).json(JSON, object)
    }

    pub fn merge_patch(resource: Resource, namespace: &str, name: &str, patch: &Value) -> Self {
        Self::patch(resource, namespace, name).json("application/merge-patch+json", patch)
    }

    pub fn strategic_patch(resource: Resource, namespace: &str, name: &str, patch: &Value) -> Self {
        Self::patch(resource, namespace, name).json("application/strategic-merge-patch+json", patch)
    }

    pub fn json_patch(resource: Resource, namespace: &str, name: &str, patch: String) -> Self {
        Self {
            content_type: "application/json-patch+json",
            body: patch.into(),
            ..Self::patch(resource, namespace, name)
        }
    }

    /// Deletes the object only if it has this UID.
    pub fn delete(resource: Resource, namespace: &str, name: &str, uid: &str) -> Self {
        Self::delete_with(resource, namespace, name, &json!({"preconditions": {"uid": uid}}))
    }

    /// Deletes with these `DeleteOptions`.
    pub fn delete_with(resource: Resource, namespace: &str, name: &str, options: &Value) -> Self {
        Self::new(Method::DELETE, "Delete", resource, namespace).segment(name).json(JSON, options)
    }

    /// Deletes what the selectors in its query match, with these `DeleteOptions`.
    pub fn delete_collection(resource: Resource, namespace: &str, options: &Value) -> Self {
        Self::new(Method::DELETE, "DeleteCollection", resource, namespace).json(JSON, options)
    }

    /// Aims at a part of the object, such as `status`. It comes before any query.
    pub fn subresource(self, name: &'static str) -> Self {
        Self { subresource: Some(name), ..self.segment(name) }
    }

    /// As Argo's metrics name it, such as `pods` or `workflowtasksets/status`.
    pub(super) fn kind(&self) -> Cow<'static, str> {
        let plural = self.resource.plural;
        self.subresource.map_or(plural.into(), |part| format!("{plural}/{part}").into())
    }

    /// Adds a parameter, unless its value is empty.
    pub fn query(self, key: &'static str, value: &str) -> Self {
        if value.is_empty() { self } else { self.parameter(key, value) }
    }

    pub(super) fn parameter(mut self, key: &'static str, value: &str) -> Self {
        if let Ok(target) = &mut self.target {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(key);
            target.push('=');
            target.extend(utf8_percent_encode(value, ESCAPED));
        }
        self
    }

    /// Asks for a reply without the spec and status.
    pub fn metadata_only(mut self) -> Self {
        self.accept = if matches!(self.verb, "List" | "DeleteCollection") { METADATA_LIST } else { METADATA };
        self
    }

    /// Spares the server its search for unknown and repeated fields, of which it would only warn.
    pub fn without_warnings(self) -> Self {
        self.query("fieldValidation", "Ignore")
    }

    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    pub(super) fn to_http(&self) -> Result<http::Request<kube::client::Body>, ApiError> {
        let target = self.target.as_ref().map_err(|name| {
            ApiError::Invalid(format!("{name:?} is not a valid name in a request for {}", self.resource.plural))
        })?;
        http::Request::builder()
            .method(self.method.clone())
            .uri(target)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .header(USER_AGENT, AGENT)
            .body(self.body.clone().into())
            .map_err(|error| ApiError::Invalid(error.to_string()))
    }

    fn new(method: Method, verb: &'static str, resource: Resource, namespace: &str) -> Self {
        let target = Ok(resource.prefix.to_owned());
        let (content_type, accept, body) = (JSON, JSON, Bytes::new());
        let (priority, subresource, turn) = (Priority::Normal, None, namespace.into());
        let request =
            Self { resource, subresource, method, verb, priority, namespace: turn, target, content_type, accept, body };
        let request = if namespace.is_empty() { request } else { request.segment("namespaces").segment(namespace) };
        request.segment(resource.plural)
    }

    fn patch(resource: Resource, namespace: &str, name: &str) -> Self {
        Self::new(Method::PATCH, "Patch", resource, namespace).segment(name)
    }

    /// The server decodes a path before it splits it, so escaping alone would not keep a name in its segment.
    pub(super) fn segment(mut self, name: &str) -> Self {
        match &mut self.target {
            Ok(_) if matches!(name, "" | "." | "..") || name.contains(['/', '%']) => self.target = Err(name.to_owned()),
            Ok(target) => {
                target.push('/');
                target.extend(utf8_percent_encode(name, ESCAPED));
            }
            Err(_) => {}
        }
        self
    }

    fn json(self, content_type: &'static str, body: &Value) -> Self {
        Self { content_type, body: serde_json::to_vec(body).expect("a JSON value serializes").into(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_queries_stay_text() {
        let request =
            ApiRequest::get(Resource::PODS, "team", "a?b c").query("labelSelector", "x=y&z").query("limit", "");
        assert_eq!(request.to_http().unwrap().uri(), "/api/v1/namespaces/team/pods/a%3Fb%20c?labelSelector=x%3Dy%26z");
    }

    #[test]
    fn a_subresource_is_a_kind_of_its_own_in_metrics() {
        let request = ApiRequest::get(Resource::PODS, "team", "a");
        assert_eq!([request.kind(), request.subresource("log").kind()], ["pods", "pods/log"]);
    }

    #[test]
    fn a_name_cannot_reach_another_path() {
        for name in ["", "..", "a/log", "a%2Flog"] {
            let error = ApiRequest::get(Resource::PODS, "team", name).to_http().unwrap_err();
            assert!(error.to_string().contains("not a valid name"), "{name}");
        }
    }
}
