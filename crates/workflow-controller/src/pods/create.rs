//! Builds a pod, looking up what that needs, and creates it.

use argosy_engine::pod::{BuildError, Built, Facts, Need};
use argosy_engine::{Creation, Event, PodRequest};
use argosy_runtime::{ApiError, Call, Lane, Rate, Resource};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::driver::guard;
use crate::handle::RunHandle;
use crate::requests::service_account;
use crate::shared::Shared;
use crate::trace::PodSpan;
use crate::{images, metrics};

/// Each container may lack a fact, and no pod has this many.
const MAX_NEEDS: usize = 1000;
const RATE_LIMITED: &str = "resource creation rate-limit reached";

/// Returns `None` if the run was dropped, or its bucket had to go, before anything was sent. After that it sees the
/// creation through, since the next run must know of the pod.
pub(crate) async fn create(
    shared: &Shared,
    ending: &CancellationToken,
    run: &RunHandle,
    slots: &Semaphore,
    request: &PodRequest,
) -> Option<Creation> {
    let (namespace, span) = (&run.workflow().namespace, PodSpan::begin(request));
    let prepare = async {
        wait_for_rate(shared, run, request.name()).await;
        let slot = slots.acquire().await;
        // Boxed, so that a pod that waits for its turn is small.
        (slot, Box::pin(build(shared, run, request)).await)
    };
    let prepare = ending.run_until_cancelled(prepare);
    let (_slot, built) = run.dropped().run_until_cancelled(prepare).await.flatten()?;
    let outcome = match built {
        Ok(mut built) => {
            span.iter().for_each(|span| span.mark(&mut built.pod));
            Box::pin(submit(shared, namespace, request.name(), built)).await.unwrap_or_else(failure)
        }
        Err(outcome) => outcome,
    };
    match &outcome {
        Creation::Exists(_) => tracing::debug!(pod = request.name(), "created a pod"),
        Creation::Delayed(reason) | Creation::Failed(reason) => tracing::info!(pod = request.name(), reason, "waiting"),
        Creation::Refused(reason) => tracing::warn!(pod = request.name(), reason, "cannot create a pod"),
    }
    if let Some(span) = span {
        span.end(match &outcome {
            Creation::Exists(_) => None,
            Creation::Delayed(reason) | Creation::Failed(reason) | Creation::Refused(reason) => Some(reason),
        });
    }
    Some(outcome)
}

async fn wait_for_rate(shared: &Shared, run: &RunHandle, name: &str) {
    let rate = shared
        .settings()
        .config
        .resource_rate_limit
        .as_ref()
        .and_then(|rate| Some(Rate { per_second: rate.limit?, burst: rate.burst.unwrap_or(1) }));
    let Some(rate) = rate else { return };
    let _timer = metrics::POD_RATE_SECONDS.start_timer();
    if !shared.pods.limiter.try_take(rate) {
        run.send(Event::PodCreation { name: name.to_owned(), outcome: Creation::Delayed(RATE_LIMITED.to_owned()) });
        shared.pods.limiter.take_in_turn(&run.workflow().namespace, rate).await;
    }
}

async fn build(shared: &Shared, run: &RunHandle, request: &PodRequest) -> Result<Built, Creation> {
    let (namespace, image_volumes) = (&run.workflow().namespace, &shared.pods.image_volumes);
    let mut facts = Facts { lacks_image_volumes: image_volumes.are_known_missing(), ..Facts::default() };
    for _ in 0..MAX_NEEDS {
        match guard(|| request.build(&facts)).map_err(Creation::Refused)? {
            Ok(built) if facts.lacks_image_volumes => return Ok(built),
            Ok(built) => match image_volumes.are_missing_for(shared, run, &built.pod).await.map_err(failure)? {
                true => facts.lacks_image_volumes = true,
                false => return Ok(built),
            },
            Err(BuildError::Invalid(message)) => return Err(Creation::Refused(message)),
            Err(BuildError::Needs(need)) => supply(shared, namespace, need, &mut facts).await?,
        }
    }
    Err(Creation::Refused(format!("building the pod takes more than {MAX_NEEDS} look-ups")))
}

/// Adds the fact that building lacks, or says how that failed.
pub(crate) async fn supply(shared: &Shared, namespace: &str, need: Need, facts: &mut Facts) -> Result<(), Creation> {
    match need {
        Need::ImageCommand { image, service_account, pull_secrets } => {
            let found = images::command(shared, namespace, &image, &service_account, &pull_secrets).await;
            let command = found.map_err(|error| {
                let message = format!(
                    "failed to look-up entrypoint/cmd for image {image:?}: {error}; give the container a command, or \
                     list the image under images in the controller's ConfigMap"
                );
                if error.is_transient() { Creation::Failed(message) } else { Creation::Refused(message) }
            })?;
            facts.image_commands.insert(image, command);
        }
        Need::TokenSecret { service_account: name } => {
            let account = service_account(shared, namespace, &name).await.map_err(failure)?;
            let account = account.ok_or_else(|| Creation::Refused(format!("serviceaccounts {name:?} not found")))?;
            facts.token_secrets.insert(name, token_secret(&account));
        }
    }
    Ok(())
}

/// As Argo's `TokenNameForServiceAccount`.
pub(crate) fn token_secret(account: &Value) -> String {
    let metadata = &account["metadata"];
    account["secrets"][0]["name"]
        .as_str()
        .or(metadata["annotations"]["workflows.argoproj.io/service-account-token.name"].as_str())
        .map_or_else(
            || format!("{}.service-account-token", metadata["name"].as_str().unwrap_or_default()),
            String::from,
        )
}

async fn submit(shared: &Shared, namespace: &str, name: &str, built: Built) -> Result<Creation, ApiError> {
    let Built { pod, config_map } = built;
    if let Some(config_map) = config_map
        && !put_config_map(shared, namespace, &config_map).await?
    {
        return Ok(Creation::Failed(format!(
            "waiting for ConfigMap {name}, which is not this workflow's, to be deleted"
        )));
    }
    let call = Call::create(Resource::PODS, namespace, &pod).without_warnings();
    let call = call.metadata_only().in_protobuf().lane(Lane::Creation);
    drop(pod);
    let reply = match shared.client.send(&call).await {
        Err(error) if error.is_already_exists() => {
            match shared.client.send(&Call::get(Resource::PODS, namespace, name)).await {
                Err(gone) if gone.is_not_found() => return Ok(Creation::Failed(error.to_string())),
                reply => reply?,
            }
        }
        reply => reply?,
    };
    let pod = super::decode(&reply);
    Ok(pod.map_or_else(
        |error| Creation::Failed(format!("cannot decode pod {name}: {error}")),
        |pod| Creation::Exists(pod.into()),
    ))
}

/// Returns false if another owns the name, such as a deleted workflow whose objects are yet to be collected.
async fn put_config_map(shared: &Shared, namespace: &str, wanted: &Value) -> Result<bool, ApiError> {
    let (client, name) = (&shared.client, wanted["metadata"]["name"].as_str().unwrap_or_default());
    let create = Call::create(Resource::CONFIG_MAPS, namespace, wanted).metadata_only().lane(Lane::Creation);
    match client.send(&create).await {
        Err(error) if error.is_already_exists() => {}
        reply => return reply.map(|_| true),
    }
    let found: Value = client.read(&Call::get(Resource::CONFIG_MAPS, namespace, name)).await?.unwrap_or_default();
    let owner = "/metadata/ownerReferences/0/uid";
    if found.pointer(owner) != wanted.pointer(owner) {
        return Ok(false);
    }
    // An earlier attempt's may have other contents.
    if found["data"] != wanted["data"] {
        client.send(&Call::update(Resource::CONFIG_MAPS, namespace, name, wanted).metadata_only()).await?;
    }
    Ok(true)
}

fn failure(error: ApiError) -> Creation {
    if error.is_transient() { Creation::Failed(error.to_string()) } else { Creation::Refused(error.to_string()) }
}
