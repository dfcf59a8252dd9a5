//! The terms of every Lease that a replica holds, and the requests that keep one.

use std::collections::BTreeMap;
use std::time::Duration;

use argosy_client::{ApiError, ApiRequest, Client, Priority, Resource};
use argosy_core::keys::label;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::membership::REPORT;
use crate::{GROUP_LABEL, Group, GroupLease, Membership};

/// Where the replicas of one installation keep their Leases.
#[derive(Clone)]
pub struct Installation {
    pub client: Client,
    pub namespace: String,
    pub instance_id: Option<String>,
}

impl Installation {
    /// The label selector for objects of this installation.
    pub fn instance_selector(&self) -> String {
        label::instance_selector(self.instance_id.as_deref())
    }

    /// Reads the Leases of every group.
    pub async fn memberships(&self) -> Result<BTreeMap<Group, Membership>, ApiError> {
        let selector = format!("{GROUP_LABEL},{}", self.instance_selector());
        let request = ApiRequest::list(Resource::LEASES, &self.namespace).query("labelSelector", &selector);
        let mut leases = Vec::new();
        self.client.list(&request, |object| leases.extend(GroupLease::parse(&object))).await?;
        Ok(Membership::gather(&leases))
    }

    /// Sends a request past the client's queues, which are longest just when Leases and replicas matter most.
    pub async fn send(&self, request: ApiRequest) -> Result<Value, ApiError> {
        let reply = self.client.send(&request.priority(Priority::Direct)).await?;
        serde_json::from_slice(&reply).map(Value::Object).map_err(|error| ApiError::Invalid(error.to_string()))
    }
}

#[derive(Clone, Debug)]
pub struct LeaseConfig {
    pub identity: String,
    /// How long others wait after a renewal.
    pub duration: Duration,
    /// How long we act after a renewal. The difference is the margin.
    pub renew_deadline: Duration,
    pub renew_period: Duration,
}

impl LeaseConfig {
    /// The duration, as a Lease states it.
    pub(crate) fn seconds(&self) -> u64 {
        self.duration.as_secs_f64().ceil() as u64
    }
}

/// Requests about the Leases of the controller's namespace. They never queue, and give up in time for another try.
pub(crate) struct Leases {
    pub installation: Installation,
    timeout: Duration,
}

/// The time, as a Lease states it.
pub(crate) fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

impl Leases {
    pub(crate) fn new(installation: &Installation, lease_config: &LeaseConfig) -> Self {
        let timeout = (lease_config.renew_deadline / 3).max(Duration::from_secs(1));
        Self { installation: installation.clone(), timeout }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.installation.namespace
    }

    pub(crate) async fn read(&self, name: &str) -> Result<Option<Value>, ApiError> {
        ApiError::optional(self.send(ApiRequest::get(Resource::LEASES, self.namespace(), name)).await)
    }

    pub(crate) async fn create(&self, lease: &Value) -> Result<Value, ApiError> {
        self.send(ApiRequest::create(Resource::LEASES, self.namespace(), lease)).await
    }

    pub(crate) async fn merge(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(ApiRequest::merge_patch(Resource::LEASES, self.namespace(), name, patch).metadata_only()).await
    }

    pub(crate) async fn delete(&self, name: &str, preconditions: Value) -> Result<Value, ApiError> {
        let options = json!({"preconditions": preconditions});
        self.send(ApiRequest::delete_with(Resource::LEASES, self.namespace(), name, &options)).await
    }

    pub(crate) async fn send(&self, request: ApiRequest) -> Result<Value, ApiError> {
        timeout(self.timeout, self.installation.send(request)).await.map_err(|error| ApiError::unreachable(&error))?
    }

    /// Whether any replica of the installation, of any component, has a Lease.
    pub(crate) async fn has_members(&self) -> Result<bool, ApiError> {
        let selector = format!("{GROUP_LABEL},{}", self.installation.instance_selector());
        let request = ApiRequest::list(Resource::LEASES, self.namespace()).query("labelSelector", &selector);
        let list = self.send(request).await?;
        let mut leases = list["items"].as_array().into_iter().flatten();
        Ok(leases.any(|lease| lease["metadata"]["annotations"][REPORT].is_string()))
    }
}
