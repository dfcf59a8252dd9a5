//! Hosts a run in memory, and answers it from the files.

use argosy_core::config::Config;
use argosy_core::{NodeResult, NodeStatus, Phase, Workflow};
use argosy_engine::validate::is_cache_key;
use argosy_engine::{Claim, Effect, Event, LockName, LockState, NodeId, Packing, Request, Settings, Zone};
use argosy_local::Host;
use argosy_runtime::{env_text, local_zone};
use serde_json::json;

use super::{Mock, MockBackend};
use crate::manifests::{Kind, Manifests, Object, schema};

pub(crate) struct FileHost<'a> {
    pub manifests: &'a Manifests,
    pub subject: &'a Object,
    pub host: Host,
    pub backend: MockBackend<'a>,
}

impl<'a> FileHost<'a> {
    /// `workflow` is what is submitted for `subject`.
    pub(crate) fn new(
        manifests: &'a Manifests,
        subject: &'a Object,
        workflow: Workflow,
        mocks: &'a [Mock],
        zone: Zone,
    ) -> Self {
        let mut backend = MockBackend::new(&workflow.metadata.name, mocks);
        backend.study(subject);
        let host = host_of(&workflow, manifests.config.clone(), zone);
        Self { manifests, subject, host, backend }
    }

    /// Gives back the effects that are for the caller, as [`Host::carry_out`] does.
    pub(crate) fn carry_out(&mut self, effect: Effect) -> Option<Effect> {
        match &effect {
            Effect::Request(id, request) => {
                if let Err(reason) = admit(request) {
                    self.host.events.push_back(Event::Reply(*id, Err(reason)));
                    return None;
                }
                self.load(request);
            }
            Effect::Acquire(claim) => {
                if let Err(reason) = self.set_limits(claim) {
                    let state = LockState::Refused(reason);
                    self.host.events.push_back(Event::Lock { holder: claim.holder.clone(), state });
                    return None;
                }
            }
            _ => {}
        }
        self.host.carry_out(effect)
    }

    pub(crate) fn suspend_nodes(&self, effect: &Effect) -> Vec<NodeStatus> {
        suspend_nodes(&self.host, effect)
    }

    pub(crate) fn take_workflow(&mut self) -> serde_json::Result<Workflow> {
        take_workflow(&mut self.host)
    }

    /// Takes in from the files the object that a request names, if that has yet to be done.
    fn load(&mut self, request: &Request) {
        let (kind, name) = match request {
            Request::ConfigMap { name } => (Kind::ConfigMap, name),
            Request::Template(key) if key.cluster => (Kind::ClusterWorkflowTemplate, &key.name),
            Request::Template(key) => (Kind::WorkflowTemplate, &key.name),
            _ => return,
        };
        if let Some(key) = Host::key_of(request).filter(|key| !self.host.objects.contains_key(key))
            && let Some(object) = self.manifests.find(self.subject, kind, name)
        {
            self.host.objects.insert(key, object.value.clone().into());
            self.backend.study(object);
        }
    }

    /// Reads the limits of the claim's semaphores from the files.
    fn set_limits(&mut self, claim: &Claim) -> Result<(), String> {
        for lock in &claim.locks {
            let LockName::Semaphore { config_map, key, .. } = lock else { continue };
            let found = self.manifests.find(self.subject, Kind::ConfigMap, config_map);
            let found =
                found.ok_or_else(|| format!("the semaphore's ConfigMap {config_map} is not among the files"))?;
            let limit = found.value["data"][key].as_str().and_then(|limit| limit.trim().parse().ok());
            let limit =
                limit.ok_or_else(|| format!("ConfigMap {config_map} has no number in quotes under the key {key}"))?;
            self.host.events.extend(self.host.locks.set_limit(lock.clone(), limit));
        }
        Ok(())
    }

    pub(crate) fn resume(&mut self) {
        resume(&mut self.host, self.backend.resumed.drain(..));
    }
}

/// The zone of this machine says nothing of the controller's, so only a `TZ` that is set counts.
pub(crate) fn given_zone() -> anyhow::Result<Option<Zone>> {
    Ok(env_text("TZ").map(|_| local_zone()).transpose()?.map(Zone))
}

/// A controller with these settings, at the moment when the workflow is created.
pub(crate) fn host_of(workflow: &Workflow, mut config: Config, zone: Zone) -> Host {
    config.node_events.get_or_insert_default().enabled = Some(false);
    let settings = Settings {
        config,
        namespace: "argo".into(),
        executor_image: concat!("argosy-supervisor:", env!("CARGO_PKG_VERSION")).into(),
        log_level: "info".into(),
        log_format: "text".into(),
        executor_plugins: true,
        workflow_level_executor_plugins: true,
        zone,
        // As in the controller, so that the bound on memory falls in the same place.
        packing: Packing::WHEN_LARGE,
        ..Settings::default()
    };
    let bucket = json!({"endpoint": "artifacts.invalid", "bucket": "simulated"});
    let stand_in = argosy_core::Object::from_iter([("s3".into(), bucket)]);
    Host {
        now: workflow.metadata.creation_timestamp.and_then(|time| time.get()).unwrap_or_default(),
        artifact_repository: settings.config.artifact_repository.clone().unwrap_or(stand_in),
        settings,
        workflow: json!(workflow),
        ..Host::default()
    }
}

/// The Suspend nodes that this effect writes. One is written as soon as it waits, which is how a person would hear of
/// it too. Looking at every node would unpack them all.
pub(crate) fn suspend_nodes(host: &Host, effect: &Effect) -> Vec<NodeStatus> {
    let Effect::Write(write) = effect else { return Vec::new() };
    let suspended = write.nodes.iter().filter(|(_, json)| json.contains(r#""type":"Suspend""#));
    suspended.filter_map(|(id, _)| host.run.as_ref()?.node(id).cloned()).collect()
}

pub(crate) fn take_workflow(host: &mut Host) -> serde_json::Result<Workflow> {
    let mut workflow: Workflow = serde_json::from_value(host.workflow.take())?;
    // A run that did not finish knows more than it has written.
    if let Some(run) = host.run.as_ref().filter(|_| !host.is_finished) {
        workflow.status.get_or_insert_default().nodes =
            run.nodes().map(|node| (node.id.to_string(), node.clone())).collect();
    }
    Ok(workflow)
}

/// Edits the stored nodes as `argo resume` does, and drops the run as the controller then does.
pub(crate) fn resume(host: &mut Host, resumed: impl IntoIterator<Item = (NodeId, NodeResult)>) {
    for (id, result) in resumed {
        if let Some(node) = host.run.as_ref().and_then(|run| run.node(&id)).filter(|node| node.phase == Phase::Running)
        {
            host.workflow["status"]["nodes"][&*id] = json!(NodeStatus {
                phase: result.phase,
                message: result.message,
                outputs: result.outputs.map(Box::new),
                finished_at: host.now.into(),
                ..node.clone()
            });
        }
    }
    host.drop_run();
}

/// Refuses the requests that the controller or the API server would.
fn admit(request: &Request) -> Result<(), String> {
    match request {
        Request::CacheEntry { key, .. } if !is_cache_key(key) => Err(format!("invalid cache key: {key}")),
        Request::CreateVolumeClaim(claim) => schema::ARGO.admit(claim),
        _ => Ok(()),
    }
}
