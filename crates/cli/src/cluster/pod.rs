//! What keeps a pod from running, by its status and its events.

use std::collections::BTreeMap;

use argosy_core::{List, Text, Time};
use argosy_pods::observed::{ContainerStatus, Metadata, Resources, Status};
use argosy_runtime::{ApiError, ApiRequest, Resource};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Cluster;

const IMAGE_FAULTS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
];
const MAX_WARNINGS: usize = 3;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Text,
    pub(crate) node_selector: BTreeMap<String, String>,
    pub(crate) scheduler_name: Text,
    init_containers: List<Container>,
    containers: List<Container>,
    volumes: List<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Container {
    pub(crate) name: Text,
    pub(crate) image: Text,
    pub(crate) resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, displaydoc::Display)]
pub(crate) enum Obstacle {
    #[displaydoc("no node can take its pod")]
    Unschedulable(String),
    #[displaydoc("the image {image} cannot be pulled")]
    Image { image: String, message: String },
    #[displaydoc("the container {name} cannot start")]
    Container { name: String, message: String },
}

#[derive(Clone, Debug, Default, Deserialize, displaydoc::Display)]
#[displaydoc("Event {reason}: {message}")]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Event {
    #[serde(rename = "type")]
    pub(crate) kind: Text,
    pub(crate) reason: Text,
    pub(crate) message: Text,
    last_timestamp: Time,
    event_time: Time,
}

impl Pod {
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &str> {
        self.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim["claimName"].as_str())
    }

    /// When the first of the user's containers started.
    pub(crate) fn work_began(&self) -> Option<Timestamp> {
        let own = self.status.container_statuses.iter().filter(|one| !matches!(&*one.name, "wait" | "supervisor"));
        let mains: Vec<_> = own.clone().filter(|one| one.name == "main").collect();
        let chosen = if mains.is_empty() { own.collect() } else { mains };
        let states = chosen.into_iter().filter_map(|one| one.state.running.as_ref().or(one.state.terminated.as_ref()));
        // A container that could not be run has the year 1970.
        states.filter_map(|state| state.started_at.get()).filter(|start| start.as_second() > 0).min()
    }

    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        let mut conditions = self.status.conditions.iter();
        if let Some(refusal) = conditions.find(|one| matches!(&*one.reason, "Unschedulable" | "SchedulingGated")) {
            return Some(Obstacle::Unschedulable(refusal.message.to_string()));
        }
        let mut waiting = self.statuses().filter_map(|one| Some((&one.name, one.state.waiting.as_ref()?)));
        let (name, state) =
            waiting.find(|(_, state)| !matches!(&*state.reason, "PodInitializing" | "ContainerCreating"))?;
        let message = format!("{}: {}", state.reason, state.message);
        Some(match self.containers().find(|one| one.name == *name).filter(|_| IMAGE_FAULTS.contains(&&*state.reason)) {
            Some(container) => Obstacle::Image { image: container.image.to_string(), message },
            None => Obstacle::Container { name: name.to_string(), message },
        })
    }
}

impl Obstacle {
    /// In Kubernetes' words.
    pub(crate) fn message(&self) -> &str {
        match self {
            Self::Unschedulable(message) | Self::Image { message, .. } | Self::Container { message, .. } => message,
        }
    }
}

impl Event {
    pub(crate) fn time(&self) -> Time {
        self.last_timestamp.max(self.event_time)
    }
}

impl Cluster {
    /// An object's events, oldest first. An empty UID stands for any object of that name, and an empty type for any.
    pub(crate) async fn events(
        &self,
        namespace: &str,
        kind: &str,
        name: &str,
        uid: &str,
        of_type: &str,
    ) -> Result<Vec<Event>, ApiError> {
        let fields = [
            ("type", of_type),
            ("involvedObject.kind", kind),
            ("involvedObject.name", name),
            ("involvedObject.uid", uid),
        ];
        let fields =
            fields.iter().filter(|(_, value)| !value.is_empty()).map(|(field, value)| format!("{field}={value}"));
        let request =
            ApiRequest::list(Resource::EVENTS, namespace).query("fieldSelector", &Vec::from_iter(fields).join(","));
        let mut events: Vec<Event> = self.items(&request).await?;
        events.sort_by_key(Event::time);
        Ok(events)
    }

    /// The last few warnings about an object, oldest first.
    pub(crate) async fn warnings(
        &self,
        namespace: &str,
        kind: &str,
        name: &str,
        uid: &str,
    ) -> Result<Vec<Event>, ApiError> {
        let mut warnings = self.events(namespace, kind, name, uid, "Warning").await?;
        // The kubelet follows each failed pull with events that only repeat the name of the state.
        warnings.retain(|one| !one.message.strip_prefix("Error: ").is_some_and(|rest| IMAGE_FAULTS.contains(&rest)));
        warnings.dedup_by(|one, other| one.message == other.message);
        Ok(warnings.split_off(warnings.len().saturating_sub(MAX_WARNINGS)))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use argosy_core::yaml;

    use super::*;

    pub(crate) fn pod(text: &str) -> Pod {
        serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
    }

    #[test]
    fn the_container_that_is_stuck_is_named_and_not_those_behind_it() {
        let stuck = |init: &str, main: &str| {
            pod(&format!(
                "spec: {{initContainers: [{{name: init, image: ours}}], containers: [{{name: main, image: theirs}}]}}
status:
  initContainerStatuses: [{{name: init, state: {{waiting: {{reason: {init}}}}}}}]
  containerStatuses: [{{name: main, state: {{waiting: {{reason: {main}}}}}}}]"
            ))
            .obstacle()
            .map(|obstacle| obstacle.to_string())
        };
        assert_eq!(stuck("ErrImagePull", "PodInitializing").unwrap(), "the image ours cannot be pulled");
        assert_eq!(stuck("PodInitializing", "CreateContainerConfigError").unwrap(), "the container main cannot start");
        assert_eq!(stuck("PodInitializing", "ContainerCreating"), None);
    }
}
