//! Follows one ConfigMap, and gives each of its readers the last settings that were good for that reader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use argosy_core::Dict;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::alarm::{self, Complaint};
use super::reading::{Fault, Format, Reader, Reading};
use crate::{ApiError, ApiRequest, Change, Client, Component, Header, Resource, Watch};

/// How soon a right that was missing is tried again.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(60);

/// One reader's settings.
#[derive(Clone)]
pub(crate) struct Feed<T> {
    pub(crate) settings: watch::Receiver<Arc<T>>,
    /// Cancelled once they have every key that the reader needs. Until then it must not act on them.
    pub(crate) complete: CancellationToken,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Header,
    data: Dict<String>,
}

/// Reads the ConfigMap, and keeps a feed for the metrics and for each component current from then on.
pub(crate) async fn follow<T: Format>(
    client: &Client,
    namespace: &str,
    name: &str,
    components: &[Component],
) -> Result<BTreeMap<Reader, Feed<T>>, ApiError> {
    let found: Option<ConfigMap> = match client.read(&ApiRequest::get(Resource::CONFIG_MAPS, namespace, name)).await {
        Err(error) if T::IS_OPTIONAL && error.is_forbidden() => {
            tracing::info!(namespace, configmap = name, "the ConfigMap may not be read, so its defaults apply");
            None
        }
        outcome => outcome?,
    };
    if found.is_none() && !T::IS_OPTIONAL {
        tracing::warn!(namespace, configmap = name, "the ConfigMap does not exist, so every setting has its default");
    }
    let mut follower = Follower::new(name, components, found.unwrap_or_default());
    let feeds = follower.feeds();
    if let Some(&source) = components.first() {
        let complaints = follower.complaint.subscribe();
        tokio::spawn(alarm::raise(client.clone(), source, namespace.to_owned(), name.to_owned(), complaints));
    }
    let watch = Watch::new(Resource::CONFIG_MAPS, namespace).fields(format!("metadata.name={name}"));
    let client = client.clone();
    tokio::spawn(async move {
        if !T::IS_OPTIONAL {
            return watch.run(client, |change| follower.take(change)).await;
        }
        loop {
            watch.clone().run_if_allowed(client.clone(), |change| follower.take(change)).await;
            follower.uid = None;
            tokio::time::sleep(FORBIDDEN_PAUSE).await;
        }
    });
    Ok(feeds)
}

struct Follower<T> {
    name: String,
    /// Of the ConfigMap that the watch has shown.
    uid: Option<String>,
    data: Dict<String>,
    reading: Reading<T>,
    /// What a component has last been given.
    running: Option<Arc<T>>,
    readers: BTreeMap<Reader, (watch::Sender<Arc<T>>, CancellationToken)>,
    complaint: watch::Sender<Option<Complaint>>,
}

impl<T: Format> Follower<T> {
    fn new(name: &str, components: &[Component], first: ConfigMap) -> Self {
        let reading = Reading::<T>::of(&first.data);
        let partial = Arc::new(reading.settings.clone());
        let readers = components.iter().copied().map(Reader::Component).chain([Reader::Metrics]);
        let readers = readers.map(|reader| (reader, (watch::Sender::new(partial.clone()), CancellationToken::new())));
        let mut follower = Self {
            name: name.to_owned(),
            uid: None,
            data: first.data,
            reading,
            running: None,
            readers: readers.collect(),
            complaint: watch::Sender::default(),
        };
        follower.hand_out();
        follower.complain(first.metadata.uid);
        follower
    }

    fn feeds(&self) -> BTreeMap<Reader, Feed<T>> {
        let feed = |(sender, complete): &(watch::Sender<_>, CancellationToken)| Feed {
            settings: sender.subscribe(),
            complete: complete.clone(),
        };
        self.readers.iter().map(|(reader, channel)| (*reader, feed(channel))).collect()
    }

    fn take(&mut self, change: Change) {
        match change {
            Change::Applied(object) => {
                self.uid = Some(object.header.uid);
                if let Ok(changed) = serde_json::from_slice(&object.body) {
                    self.reload(changed);
                }
                return;
            }
            Change::Left(header) => drop(self.uid.take_if(|uid| *uid == header.uid)),
            Change::Listed => {}
        }
        if T::IS_OPTIONAL && self.uid.is_none() {
            self.reload(ConfigMap::default());
        }
    }

    fn reload(&mut self, changed: ConfigMap) {
        if *changed.data != *self.data {
            self.reading = self.reading.then(&changed.data);
            self.data = changed.data;
            if self.hand_out() {
                tracing::info!(configmap = self.name, "reloaded the settings");
            }
        }
        self.complain(changed.metadata.uid);
    }

    /// Returns whether any component took the settings.
    fn hand_out(&mut self) -> bool {
        for warning in &self.reading.warnings {
            tracing::warn!("{warning}");
        }
        for Fault { error, .. } in &self.reading.faults {
            tracing::error!(configmap = self.name, %error, "a setting is not valid");
        }
        let mut settings = self.reading.settings.clone();
        if let Some(running) = &self.running {
            settings.keep_fixed(running);
        }
        let (settings, mut is_taken) = (Arc::new(settings), false);
        for (reader, (sender, complete)) in &self.readers {
            let Some(Fault { error, .. }) = self.reading.obstacles(*reader).next() else {
                if *sender.borrow() != settings {
                    sender.send_replace(settings.clone());
                }
                complete.cancel();
                is_taken |= *reader != Reader::Metrics;
                continue;
            };
            let Reader::Component(component) = reader else { continue };
            if complete.is_cancelled() {
                tracing::error!(configmap = self.name, part = %component, %error, "keeping the last good settings");
            } else {
                tracing::error!(configmap = self.name, part = %component, %error, "not starting until this is mended");
            }
        }
        if is_taken {
            self.running = Some(settings);
        }
        is_taken
    }

    fn complain(&self, uid: String) {
        let mut lines: Vec<_> = self.reading.faults.iter().map(Fault::message).collect();
        for (reader, (_, complete)) in &self.readers {
            if let Reader::Component(component) = reader
                && self.reading.obstacles(*reader).next().is_some()
            {
                let effect = if complete.is_cancelled() { "keeps its last good settings" } else { "does not start" };
                lines.push(format!("the {component} {effect}"));
            }
        }
        let complaint = (!lines.is_empty()).then(|| Complaint { uid, message: lines.join("; ") });
        if *self.complaint.borrow() != complaint {
            self.complaint.send_replace(complaint);
        }
    }
}

#[cfg(test)]
mod tests {
    use argosy_core::config::{Config, OwnConfig};
    use serde_json::{Value, json};

    use super::*;
    use crate::Object;

    const COMPONENTS: [Component; 4] = [Component::Workflow, Component::Cron, Component::Gc, Component::Webhook];

    fn object(uid: &str, data: Value) -> Object {
        Object::parse(json!({"metadata": {"uid": uid}, "data": data}).to_string().into()).unwrap()
    }

    fn start<T: Format>(data: Value) -> Follower<T> {
        Follower::new("settings", &COMPONENTS, serde_json::from_slice(&object("uid", data).body).unwrap())
    }

    fn waiting<T: Format>(follower: &Follower<T>) -> Vec<Component> {
        COMPONENTS
            .into_iter()
            .filter(|component| !follower.feeds()[&Reader::Component(*component)].complete.is_cancelled())
            .collect()
    }

    fn settings<T: Format>(follower: &Follower<T>, component: Component) -> Arc<T> {
        follower.feeds()[&Reader::Component(component)].settings.borrow().clone()
    }

    #[test]
    fn only_the_components_that_read_a_bad_key_wait_at_the_start_and_only_until_it_is_mended() {
        use Component::{Cron, Gc, Webhook, Workflow};
        for (data, readers) in [
            (json!({"parallelism": "many"}), &[Workflow][..]),
            (json!({"config": "Parallelism: many"}), &[Workflow]),
            (json!({"retentionPolicy": "{failed: "}), &[Gc]),
            (json!({"persistence": "archive: true"}), &[Workflow, Gc]),
            (json!({"workflowDefaults": "spec: 7"}), &[Workflow, Cron, Webhook]),
            (json!({"metricsConfig": "port: any", "telemetryConfig": "7", "unknown": "{a: "}), &[]),
            (json!({"instanceId": "[a]"}), &COMPONENTS),
            (json!({"config": "{a: "}), &COMPONENTS),
            (json!({"config": "", "parallelism": "1"}), &COMPONENTS),
        ] {
            let mut follower = start::<Config>(data.clone());
            assert_eq!(waiting(&follower), readers, "{data}");
            assert!(follower.complaint.borrow().is_some(), "{data}");
            follower.take(Change::Applied(object("uid", json!({}))));
            assert!(waiting(&follower).is_empty() && follower.complaint.borrow().is_none(), "{data}");
        }
        assert_eq!(waiting(&start::<OwnConfig>(json!({"availability": "7"}))), [Workflow]);
        assert_eq!(waiting(&start::<OwnConfig>(json!({"autoscaler": "7", "autoscalr": "{}"}))), []);
    }

    #[test]
    fn a_bad_change_is_kept_from_the_components_that_read_the_bad_key() {
        let mut follower = start::<Config>(json!({"podGCGracePeriodSeconds": "1"}));
        follower.take(Change::Applied(object("uid", json!({"podGCGracePeriodSeconds": "2", "parallelism": "many"}))));
        let grace = |component| settings(&follower, component).pod_gc_grace_period_seconds;
        assert_eq!([Component::Workflow, Component::Gc].map(grace), [Some(1), Some(2)]);
        let message = follower.complaint.borrow().clone().unwrap().message;
        assert!(
            message.starts_with("parallelism: ")
                && message.ends_with("workflow-controller keeps its last good settings")
        );
    }

    #[test]
    fn the_instance_id_is_fixed_once_a_component_has_started_with_it() {
        let mut follower = start::<Config>(json!({"instanceID": "[a]", "parallelism": "many"}));
        follower.take(Change::Applied(object("uid", json!({"instanceID": "blue", "parallelism": "many"}))));
        follower.take(Change::Applied(object("uid", json!({"instanceID": "green", "parallelism": "2"}))));
        let late = settings(&follower, Component::Workflow);
        assert_eq!((late.instance_id.as_str(), late.parallelism), ("blue", Some(2)));
    }

    #[test]
    fn deleting_argos_config_map_starts_nothing_on_defaults() {
        let mut follower = start::<Config>(json!({"instanceID": "[a]"}));
        follower.take(Change::Left(object("uid", json!({})).header));
        follower.take(Change::Listed);
        assert_eq!(waiting(&follower), COMPONENTS);
    }

    #[test]
    fn a_bad_change_of_our_own_keeps_the_key_and_only_a_deletion_brings_the_defaults() {
        let mut follower = start::<OwnConfig>(json!({}));
        let mut after = |change| {
            follower.take(change);
            settings(&follower, Component::Cron).autoscaler.max_replicas
        };
        let object = |uid, autoscaler| object(uid, json!({"autoscaler": autoscaler}));
        assert_eq!(after(Change::Applied(object("old", "maxReplicas: 3"))), Some(3));
        assert_eq!(after(Change::Applied(object("old", "maxReplicas: many"))), Some(3));
        assert_eq!(after(Change::Applied(object("new", "maxReplicas: 5"))), Some(5));
        assert_eq!(after(Change::Left(object("old", "").header)), Some(5));
        assert_eq!(after(Change::Listed), Some(5));
        assert_eq!(after(Change::Left(object("new", "").header)), None);
    }
}
