//! The last stage, which sets a Deployment's replicas through its `scale` subresource.

use argosy_client::{ApiError, ApiRequest, Resource};
use argosy_shard::{Group, Installation, Membership};
use serde_json::{Value, json};

const DEPLOYMENTS: Resource = Resource { prefix: "/apis/apps/v1", plural: "deployments" };
const HORIZONTAL_AUTOSCALERS: Resource =
    Resource { prefix: "/apis/autoscaling/v2", plural: "horizontalpodautoscalers" };
/// The characters that Kubernetes uses in a pod template's hash and in a pod name's suffix.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
/// A pod's name of this length may have been cut.
const LONGEST_NAME: usize = 63;

/// This process's Deployment, derived from the pod's name so that no right to read pods is needed.
pub(super) fn own_deployment() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    variable("ARGOSY_DEPLOYMENT").or_else(|| deployment_of(&variable("LEADER_ELECTION_IDENTITY")?).map(String::from))
}

fn deployment_of(pod: &str) -> Option<&str> {
    let (replica_set, suffix) = pod.rsplit_once('-')?;
    let (deployment, hash) = replica_set.rsplit_once('-')?;
    let is_generated = suffix.len() == 5 && hash.chars().chain(suffix.chars()).all(|letter| GENERATED.contains(letter));
    (is_generated && pod.len() < LONGEST_NAME).then_some(deployment)
}

/// A Deployment's replicas, as they were read.
pub(super) struct Scale {
    deployment: String,
    pub(super) replicas: u32,
    resource_version: Value,
}

impl Scale {
    pub(super) async fn read(installation: &Installation, deployment: Option<&str>) -> Result<Self, String> {
        let deployment = deployment.ok_or("the pod's name does not tell its Deployment; set ARGOSY_DEPLOYMENT")?;
        let request = ApiRequest::get(DEPLOYMENTS, &installation.namespace, deployment).subresource("scale");
        let mut scale = installation.send(request).await.map_err(|error| refusal("read", deployment, &error))?;
        // The API server omits the field when it is zero.
        let replicas = scale["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
        let resource_version = scale["metadata"]["resourceVersion"].take();
        Ok(Self { deployment: deployment.to_owned(), replicas, resource_version })
    }

    /// Gives the Deployment the replicas that the group has settled on, or more if another group in it has. Returns
    /// the new number, if there is one. Zero replicas mean that someone has stopped it, and so are left alone.
    pub(super) async fn set(
        &self,
        installation: &Installation,
        group: &Group,
        settled: u32,
    ) -> Result<Option<u32>, String> {
        if self.replicas == 0 || self.replicas == settled {
            return Ok(None);
        }
        let deployment = &self.deployment;
        let failed = |error| refusal("set", deployment, &error);
        if let Some(rival) = self.rival(installation).await.map_err(failed)? {
            return Err(format!("the HorizontalPodAutoscaler {rival} scales {deployment}, so it is left to that"));
        }
        let mut replicas = settled;
        if settled < self.replicas {
            let memberships = installation.memberships().await.map_err(failed)?;
            let others = memberships.iter().filter(|(other, _)| *other != group).map(|(_, membership)| membership);
            replicas = needed_by(others, deployment).clamp(settled, self.replicas);
        }
        if replicas == self.replicas {
            return Ok(None);
        }
        let patch = json!({"metadata": {"resourceVersion": self.resource_version}, "spec": {"replicas": replicas}});
        let request = ApiRequest::merge_patch(DEPLOYMENTS, &installation.namespace, deployment, &patch);
        match installation.send(request.subresource("scale")).await {
            Ok(_) => Ok(Some(replicas)),
            Err(error) if error.is_conflict() => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    /// The name of an HPA that has this Deployment for its target.
    async fn rival(&self, installation: &Installation) -> Result<Option<String>, ApiError> {
        let list = installation.send(ApiRequest::list(HORIZONTAL_AUTOSCALERS, &installation.namespace)).await?;
        let rival = list["items"].as_array().into_iter().flatten().find(|autoscaler| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            target["kind"] == "Deployment" && target["name"] == *self.deployment
        });
        Ok(rival.and_then(|autoscaler| autoscaler["metadata"]["name"].as_str()).map(String::from))
    }
}

/// The most replicas that any of these groups has settled on for the Deployment. `argosy controllers` has several.
fn needed_by<'a>(groups: impl Iterator<Item = &'a Membership>, deployment: &str) -> u32 {
    let published = groups.filter(|membership| !membership.members.is_empty()).filter_map(Membership::scaling);
    let binding = published.filter(|scaling| !scaling.dry_run && scaling.deployment.as_deref() == Some(deployment));
    binding.map(|scaling| scaling.settled).max().unwrap_or(0)
}

fn refusal(verb: &str, deployment: &str, error: &ApiError) -> String {
    let hint = if error.is_forbidden() { "; the Role in deploy/components/autoscaler must name it" } else { "" };
    format!("cannot {verb} the replicas of the Deployment {deployment}: {error}{hint}")
}

#[cfg(test)]
mod tests {
    use argosy_shard::SCALING;
    use argosy_shard::testing::membership;

    use super::*;

    #[test]
    fn only_a_whole_generated_name_tells_the_deployment() {
        assert_eq!(deployment_of("workflow-controller-team-a-7d9c5b6f48-x2kqz"), Some("workflow-controller-team-a"));
        let cut = format!("workflow-controller-{}-bcd-7d9c5", "a".repeat(33));
        for pod in ["", "workflow-controller-0", "workflow-controller-x2kqz", "argosy-00ff00ff00ff00ff", &cut] {
            assert_eq!(deployment_of(pod), None, "{pod}");
        }
    }

    #[test]
    fn only_live_groups_that_scale_the_same_deployment_hold_it_up() {
        let group = |deployment, settled, dry_run| {
            let (mut membership, scaling) =
                (membership(1), json!({"deployment": deployment, "settled": settled, "dryRun": dry_run}));
            membership.lease.as_mut().unwrap().annotations.insert(SCALING.to_owned(), scaling.to_string());
            membership
        };
        let gone = Membership { members: Vec::new(), ..group("all", 9, false) };
        let groups =
            [group("all", 2, false), group("all", 3, false), group("all", 7, true), group("gold", 8, false), gone];
        assert_eq!(needed_by(groups.iter(), "all"), 3);
    }
}
