//! Finds out, once, whether the cluster has the image volumes that init-less pods need.
//!
//! An API server without them takes such a pod and drops the volume, so the probe is a dry run of the first one.

use argosy_runtime::{ApiError, ApiRequest, Client, Priority, Resource};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::handle::RunHandle;
use crate::notices::Notices;

const FALLBACK: &str = "initlessPod is enabled, but the cluster has no image volumes (feature gate ImageVolume), so \
                        pods get a wait container";

pub(super) struct ImageVolumes {
    client: Client,
    notices: Notices,
    are_missing: OnceCell<bool>,
}

impl ImageVolumes {
    pub(super) fn new(client: Client, notices: Notices) -> Self {
        Self { client, notices, are_missing: OnceCell::new() }
    }

    pub(super) fn are_known_missing(&self) -> bool {
        self.are_missing.get() == Some(&true)
    }

    /// Whether the pod must be built again without its image volume. An error is the one that creating it would meet.
    pub(super) async fn are_missing_for(&self, run: &RunHandle, pod: &Value) -> Result<bool, ApiError> {
        if !has_executor_volume(pod) {
            return Ok(false);
        }
        let probe = async || {
            let request = ApiRequest::create(Resource::PODS, &run.workflow().namespace, pod).query("dryRun", "All");
            let are_missing = match self.client.send(&request.priority(Priority::PodCreation)).await {
                Ok(reply) => serde_json::from_slice(&reply).is_ok_and(|stored| !has_executor_volume(&stored)),
                Err(error) if error.to_string().contains("must specify a volume type") => true,
                Err(error) => return Err(error),
            };
            if are_missing {
                tracing::warn!("{FALLBACK}");
                self.notices.warn(run.workflow(), "InitlessPodUnavailable", FALLBACK.to_owned());
            }
            Ok(are_missing)
        };
        match self.are_missing.get_or_try_init(probe).await {
            Err(error) if error.is_already_exists() => Ok(false),
            verdict => verdict.copied(),
        }
    }
}

fn has_executor_volume(pod: &Value) -> bool {
    let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.any(|volume| volume["name"] == argosy_pods::build::EXECUTOR_VOLUME && volume["image"].is_object())
}
