//! Reads Argosy's own ConfigMap, which is optional, and follows it as it changes.

use std::sync::Arc;
use std::time::Duration;

use argosy_core::Dict;
use argosy_core::config::OwnConfig;
use tokio::sync::watch;

use super::{ConfigMap, SettingsError, changes, fields, typed};
use crate::shard::autoscaler;
use crate::{Call, Change, Client, Resource};

/// How soon a right that was missing is tried again.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(60);

/// A ConfigMap that is absent, deleted or forbidden gives the defaults. After a bad change the last good settings stay.
pub(crate) async fn follow(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<watch::Receiver<Arc<OwnConfig>>, SettingsError> {
    let found: Option<ConfigMap> = match client.read(&Call::get(Resource::CONFIG_MAPS, namespace, name)).await {
        Err(error) if error.is_forbidden() => {
            tracing::info!(namespace, configmap = name, "the ConfigMap may not be read, so its defaults apply");
            None
        }
        outcome => outcome?,
    };
    let (sender, receiver) = watch::channel(Arc::new(parse(&found.unwrap_or_default().data)?));
    let (watch, client) = (changes(namespace, name), client.clone());
    let mut follower = Follower { name: name.to_owned(), sender, uid: None };
    tokio::spawn(async move {
        loop {
            watch.clone().run_if_allowed(client.clone(), |change| follower.take(change)).await;
            follower.uid = None;
            tokio::time::sleep(FORBIDDEN_PAUSE).await;
        }
    });
    Ok(receiver)
}

struct Follower {
    name: String,
    sender: watch::Sender<Arc<OwnConfig>>,
    /// Of the ConfigMap that the watch has shown.
    uid: Option<String>,
}

impl Follower {
    fn take(&mut self, change: Change) {
        match change {
            Change::Applied(object) => {
                self.uid = Some(object.header.uid);
                let Ok(changed) = serde_json::from_slice::<ConfigMap>(&object.body) else { return };
                match parse(&changed.data) {
                    Ok(config) => self.adopt(config),
                    Err(error) => tracing::error!(configmap = self.name, %error, "keeping the last good settings"),
                }
                return;
            }
            Change::Left(header) => drop(self.uid.take_if(|uid| *uid == header.uid)),
            Change::Listed => {}
        }
        if self.uid.is_none() {
            self.adopt(OwnConfig::default());
        }
    }

    fn adopt(&self, config: OwnConfig) {
        if **self.sender.borrow() != config {
            self.sender.send_replace(Arc::new(config));
            tracing::info!(configmap = self.name, "reloaded the settings");
        }
    }
}

/// The settings in the data of `argosy-config`.
pub fn parse(data: &Dict<String>) -> Result<OwnConfig, SettingsError> {
    let mut fields = fields(data)?;
    fields.retain(|_, value| !value.is_null());
    let config: OwnConfig = typed(fields)?;
    super::availability::check(&config.availability)?;
    autoscaler::check(&config.autoscaler)?;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Object;

    fn object(uid: &str, autoscaler: &str) -> Object {
        Object::parse(json!({"metadata": {"uid": uid}, "data": {"autoscaler": autoscaler}}).to_string().into()).unwrap()
    }

    #[test]
    fn a_bad_key_or_value_is_named() {
        for (key, text, place) in [
            ("autoscalr", "enabled: true", "autoscalr: "),
            ("availability", "daemonPod: {}", "availability.daemonPod: "),
            ("availability", "daemonPods: {affinity: []}", "availability.daemonPods.affinity: "),
            ("autoscaler", "{a: ", "autoscaler: "),
            ("autoscaler", "maxReplica: 3", "autoscaler.maxReplica: "),
            ("autoscaler", "period: often", "autoscaler.period: "),
            ("autoscaler", "metrics: {events: {weight: heavy}}", "autoscaler.metrics.events.weight: "),
        ] {
            let error = parse(&Dict::from_iter([(key.to_owned(), text.to_owned())])).unwrap_err().to_string();
            assert!(error.starts_with(place), "{error}");
        }
    }

    #[test]
    fn a_bad_change_keeps_the_settings_and_only_a_deletion_brings_the_defaults() {
        let (sender, config) = watch::channel(Arc::default());
        let mut follower = Follower { name: String::new(), sender, uid: None };
        let mut after = |change| {
            follower.take(change);
            config.borrow().autoscaler.max_replicas
        };
        assert_eq!(after(Change::Applied(object("old", "maxReplicas: 3"))), Some(3));
        assert_eq!(after(Change::Applied(object("old", "maxReplicas: many"))), Some(3));
        assert_eq!(after(Change::Applied(object("new", "maxReplicas: 5"))), Some(5));
        assert_eq!(after(Change::Left(object("old", "").header)), Some(5));
        assert_eq!(after(Change::Listed), Some(5));
        assert_eq!(after(Change::Left(object("new", "").header)), None);
    }
}
