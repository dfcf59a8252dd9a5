//! The requests behind each step. What a reply shows goes into the state at once, ahead of the watch.

use std::collections::BTreeMap;
use std::sync::Arc;

use argosy_core::keys::label;
use argosy_core::{API_VERSION, CustomResource, Workflow, WorkflowTaskSet};
use argosy_engine::WorkflowContext;
use argosy_pods::build::agent::{self, Plugin, Tuning};
use argosy_pods::build::{BuildError, LookedUp, Need};
use argosy_runtime::{ApiError, ApiRequest, Change, Client, Object, Priority, Resource, Trouble, env_text};
use bytes::Bytes;
use serde_json::{Value, json};

use super::seen::{self, Agent, Content, Seen};
use super::state::{State, Step};
use crate::pods::token_secret;

pub(super) const TASK_SETS: Resource = Resource::of::<WorkflowTaskSet>();

#[derive(Debug)]
pub(super) enum Setback {
    /// The step may succeed later.
    Delay(String),
    /// It will not, so the open tasks fail.
    Refusal(String),
}

pub(super) async fn carry_out(
    client: &Client,
    namespace: &str,
    name: &str,
    state: &mut State,
    step: Step,
) -> Result<(), Setback> {
    let mut place = Place { client, namespace, name, state };
    let (action, outcome) = match step {
        Step::CheckOwner(uid) => ("read workflow", place.check_owner(uid).await),
        Step::CreateSet => ("create task set", place.create_set().await),
        Step::Offer(account) => ("patch task set", place.offer(account).await),
        Step::Edit { add, remove } => ("patch task set", place.edit(add, remove).await),
        Step::ClearResults(ids) => ("patch task set", place.clear_results(ids).await),
        Step::CompleteSet => ("complete task set", place.complete_set().await),
        Step::DeleteSet => ("delete old task set", place.delete_set().await),
        Step::CreatePod => ("create agent pod", place.create_pod().await),
        Step::ReadPod => ("read agent pod", place.read_pod().await),
        Step::DeletePod { hurry } => ("delete agent pod", place.delete_pod(hurry).await),
    };
    outcome.map_err(|error| {
        let message = format!("{action} failed with reason:\"{error}\"");
        if error.is_transient() { Setback::Delay(message) } else { Setback::Refusal(message) }
    })
}

struct Place<'a> {
    client: &'a Client,
    namespace: &'a str,
    /// Of the workflow, and so of its task set.
    name: &'a str,
    state: &'a mut State,
}

impl Place<'_> {
    async fn check_owner(&mut self, uid: String) -> Result<(), ApiError> {
        let request = ApiRequest::get(Resource::of::<Workflow>(), self.namespace, self.name).metadata_only();
        let workflow: Value = self.client.read(&request.priority(Priority::Background)).await?.unwrap_or_default();
        if workflow["metadata"]["uid"] == uid && workflow["metadata"]["labels"][label::COMPLETED] != "true" {
            self.state.followed = Some(uid);
        } else {
            self.state.ended = Some(uid);
        }
        Ok(())
    }

    async fn create_set(&mut self) -> Result<(), ApiError> {
        let Some(workflow) = &self.state.workflow else { return Ok(()) };
        let offer = self.state.offer().map(|account| (label::STANDING, account.to_owned()));
        let labels: BTreeMap<_, _> = agent::labels(workflow).chain(offer).collect();
        let set = json!({
            "apiVersion": API_VERSION,
            "kind": WorkflowTaskSet::KIND,
            "metadata": {"name": self.name, "labels": labels, "ownerReferences": [workflow.owner_reference()]},
            "spec": {},
        });
        let get = ApiRequest::get(TASK_SETS, self.namespace, self.name);
        let reply = self.client.send(&ApiRequest::create(TASK_SETS, self.namespace, &set)).await;
        note_created(self.client, reply, get, &mut self.state.set).await
    }

    async fn offer(&mut self, account: Option<String>) -> Result<(), ApiError> {
        if account.is_none() {
            tracing::info!("taking the task set back from the standing agent");
        }
        self.patch_set(json!({"metadata": {"labels": {label::STANDING: account}}})).await
    }

    async fn edit(&mut self, add: BTreeMap<String, Value>, remove: Vec<String>) -> Result<(), ApiError> {
        let (first, changes) = (add.keys().next().cloned(), add.len() + remove.len());
        let tasks: Value = add.into_iter().chain(remove.into_iter().map(|id| (id, Value::Null))).collect();
        let outcome = self.patch_set(json!({"spec": {"tasks": tasks}})).await;
        let (Err(error), Some(id)) = (&outcome, first) else { return outcome };
        if error.is_transient() || error.is_forbidden() {
            return outcome;
        }
        self.state.cautious = true;
        let mut results = self.state.set.iter().flat_map(|set| set.content.results.values());
        let will_shrink = !self.state.keeps_results && results.any(|result| result.phase.is_final());
        if changes == 1 && will_shrink && error.trouble() == Trouble::TooLarge {
            return Err(not_yet("the task set is full of results that are not stored yet"));
        }
        if changes == 1 {
            self.state.fail(&id, &format!("the task set does not take this template: {error}"));
        }
        Ok(())
    }

    async fn clear_results(&mut self, ids: Vec<String>) -> Result<(), ApiError> {
        let nodes: Value = ids.into_iter().map(|id| (id, Value::Null)).collect();
        let request =
            ApiRequest::merge_patch(TASK_SETS, self.namespace, self.name, &json!({"status": {"nodes": nodes}}));
        match fetch(self.client, &request.subresource("status"), &mut self.state.set).await {
            Err(error) if !error.is_transient() => {
                tracing::warn!(%error, "cannot remove results from the task set, so they stay");
                self.state.keeps_results = true;
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn complete_set(&mut self) -> Result<(), ApiError> {
        self.patch_set(json!({"metadata": {"labels": {label::COMPLETED: "true"}}, "spec": {"tasks": null}})).await?;
        // A completed set is outside the watch, so no event would tell us when it goes.
        let results = self.state.set.take().is_some_and(|set| !set.content.results.is_empty());
        if results && !self.state.keeps_results {
            let request =
                ApiRequest::merge_patch(TASK_SETS, self.namespace, self.name, &json!({"status": {"nodes": null}}));
            if let Err(error) = self.client.send(&request.subresource("status").metadata_only()).await {
                tracing::debug!(%error, "the completed task set keeps its last results");
            }
        }
        Ok(())
    }

    async fn patch_set(&mut self, mut patch: Value) -> Result<(), ApiError> {
        let Some(set) = &self.state.set else { return Ok(()) };
        patch["metadata"]["uid"] = set.metadata.uid.as_str().into();
        let request = ApiRequest::merge_patch(TASK_SETS, self.namespace, self.name, &patch);
        match fetch(self.client, &request, &mut self.state.set).await {
            // Another set has the name by now.
            Err(error) if error.is_conflict() || error.to_string().contains("metadata.uid") => {
                self.state.set = None;
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn delete_set(&mut self) -> Result<(), ApiError> {
        let Some(set) = &self.state.set else { return Ok(()) };
        if set.is_leaving() {
            self.state.set = None;
            return Err(not_yet("a finalizer holds it"));
        }
        match self.client.send(&ApiRequest::delete(TASK_SETS, self.namespace, self.name, &set.metadata.uid)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
            _ => self.state.set = None,
        }
        // Its agent may be alive though no watch has shown it yet.
        self.state.pod_in_doubt = true;
        Ok(())
    }

    async fn read_pod(&mut self) -> Result<(), ApiError> {
        let request = ApiRequest::get(Resource::PODS, self.namespace, &agent::name(self.name));
        let outcome = fetch(self.client, &request, &mut self.state.pod).await;
        self.state.pod_in_doubt = outcome.as_ref().is_err_and(ApiError::is_transient);
        outcome
    }

    async fn delete_pod(&mut self, hurry: bool) -> Result<(), ApiError> {
        let Some(pod) = &self.state.pod else { return Ok(()) };
        if pod.metadata.labels.text(label::COMPONENT) != Some(agent::COMPONENT) {
            let name = pod.metadata.name.to_string();
            self.state.pod = None;
            return Err(ApiError::Invalid(format!("pod {name} has the agent's name, but is no agent")));
        }
        let options = json!({"preconditions": {"uid": pod.metadata.uid}, "gracePeriodSeconds": hurry.then_some(1)});
        let request = ApiRequest::delete_with(Resource::PODS, self.namespace, &pod.metadata.name, &options);
        match self.client.send(&request).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
            _ => self.state.exits = if pod.content == Agent::Exited { self.state.exits + 1 } else { 0 },
        }
        // A pod that had ended is gone at once, and any other lingers.
        self.state.pod_in_doubt = true;
        self.read_pod().await
    }

    async fn create_pod(&mut self) -> Result<(), ApiError> {
        let Some(workflow) = self.state.workflow.clone() else { return Ok(()) };
        let pod = self.build_pod(&workflow).await?;
        let reply =
            self.client.create_pod(self.namespace, pod, |request| request.priority(Priority::PodCreation)).await;
        let get = ApiRequest::get(Resource::PODS, self.namespace, &agent::name(self.name));
        note_created(self.client, reply, get, &mut self.state.pod).await
    }

    async fn build_pod(&self, workflow: &Arc<WorkflowContext>) -> Result<Value, ApiError> {
        let plugins = self.installed_plugins(workflow).await?;
        let tuning = Tuning {
            task_workers: env_text(argosy_core::layout::agent::TASK_WORKERS),
            cpu_limit: env_text("ARGO_AGENT_CPU_LIMIT"),
            memory_limit: env_text("ARGO_AGENT_MEMORY_LIMIT"),
        };
        let mut looked_up = LookedUp::default();
        loop {
            match agent::build(workflow, &plugins, &tuning, &looked_up) {
                Err(BuildError::Needs(Need::TokenSecret { service_account: name })) => {
                    let account =
                        self.client.read(&ApiRequest::get(Resource::SERVICE_ACCOUNTS, self.namespace, &name)).await?;
                    let account =
                        account.ok_or_else(|| ApiError::Invalid(format!("serviceaccounts \"{name}\" not found")))?;
                    looked_up.token_secrets.insert(name, token_secret(&account));
                }
                built => return built.map_err(|error| ApiError::Invalid(error.to_string())),
            }
        }
    }

    /// Those of the workflow's namespace first, and then the controller's. One that is invalid is left out.
    async fn installed_plugins(&self, workflow: &WorkflowContext) -> Result<Vec<Plugin>, ApiError> {
        let mut plugins = Vec::new();
        if !workflow.settings.executor_plugins || !workflow.spec.executor_plugins.is_empty() {
            return Ok(plugins);
        }
        let mut namespaces = vec![self.namespace, &workflow.settings.namespace];
        namespaces.dedup();
        for namespace in namespaces {
            let selector = format!("{}={}", label::CONFIG_MAP_TYPE, agent::CONFIG_MAP_TYPE);
            let request = ApiRequest::list(Resource::CONFIG_MAPS, namespace).query("labelSelector", &selector);
            let list: Value = self.client.read(&request).await?.unwrap_or_default();
            for config_map in list["items"].as_array().into_iter().flatten() {
                match Plugin::from_config_map(config_map) {
                    Ok(plugin) => plugins.push(plugin),
                    Err(error) => tracing::warn!(namespace, %error, "leaving out an executor plugin"),
                }
            }
        }
        Ok(plugins)
    }
}

/// Sends a request whose reply is the object. If there is no such object, the slot is emptied.
async fn fetch<T: Content>(client: &Client, request: &ApiRequest, slot: &mut Option<Seen<T>>) -> Result<(), ApiError> {
    match client.send(request).await {
        Err(error) if error.is_not_found() => *slot = None,
        reply => seen::note(slot, Change::Applied(Object::parse(reply?)?)),
    }
    Ok(())
}

/// Fills the slot with the new object, or with the one that has the name.
async fn note_created<T: Content>(
    client: &Client,
    reply: Result<Bytes, ApiError>,
    get: ApiRequest,
    slot: &mut Option<Seen<T>>,
) -> Result<(), ApiError> {
    match reply {
        Err(error) if error.is_already_exists() => fetch(client, &get, slot).await,
        reply => Object::parse(reply?).map(|object| seen::note(slot, Change::Applied(object))),
    }
}

/// An obstacle that we have found ourselves, in the form of a transient error.
fn not_yet(message: &str) -> ApiError {
    ApiError::Status { code: 503, reason: String::new(), message: message.to_owned() }
}
