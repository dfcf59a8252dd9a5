//! Makes a workflow of one step of a cluster's workflow, with that step's stored inputs. It only reads the cluster, and the
//! step's outputs go to the local store, so nothing there is overwritten.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use argosy_core::location::Location;
use argosy_core::{API_VERSION, Artifact, IntOrString, NodeKind, NodeStatus, Parameter, Template, WorkflowSpec};
use argosy_expr::spelling;
use argosy_runtime::Resource;
use serde_json::{Value, json};

use super::Arguments;
use crate::manifests::{Contents, Kind, Manifests};
use crate::offline::Identity;
use crate::output::{self, Tone, some_of};
use crate::why::{self, Subject};

/// The name of the one template.
const STEP: &str = "step";

/// Adds that workflow to the manifests as their last object, with the ConfigMaps and Secrets that the files lack. Returns
/// the identity of the cluster's workflow, or nothing if none was named.
pub(super) fn fetch(arguments: &Arguments, manifests: &mut Manifests) -> Result<Option<Identity>> {
    let (Some(name), Some(step)) = (&arguments.from_cluster, &arguments.step) else { return Ok(None) };
    arguments.cluster.run(async |cluster| {
        let subject = why::read(cluster, name, arguments.database.database.clone()).await?;
        let node = pick(&subject, step)?;
        let workflow = workflow_of(&subject, node, manifests)?;
        let mut wanted = BTreeSet::new();
        find_references(&workflow, &mut wanted);
        for (is_secret, name) in wanted {
            let is_given = match is_secret {
                true => manifests.secrets.iter().any(|secret| secret["metadata"]["name"] == name),
                false => manifests.named(Kind::ConfigMap, &name).next().is_some(),
            };
            let resource = if is_secret { Resource::SECRETS } else { Resource::CONFIG_MAPS };
            if is_given || name.contains("{{") {
                continue;
            }
            if let Err(error) = manifests.fetch(cluster, resource, &subject.metadata.namespace, &name).await {
                output::note(&format!("{} {error}. Give it in a file", Tone::Warning.paint("warning:")));
            }
        }
        manifests.add(Contents::decode(format!("step {step} of {name}"), output::json(&workflow)?.as_bytes()));
        let metadata = &subject.metadata;
        let created = metadata.creation_timestamp.and_then(|time| time.get()).unwrap_or_default();
        Ok(Some(Identity { uid: metadata.uid.to_string(), suffix: String::new(), created }))
    })
}

/// A step that was retried stands for its last attempt.
fn pick<'a>(subject: &'a Subject, step: &str) -> Result<&'a NodeStatus> {
    let nodes = &subject.status.nodes;
    let leaf = |node: &'a NodeStatus| {
        let mut attempts = node.children.iter().filter_map(|id| nodes.get(id)).filter(|_| node.kind == NodeKind::Retry);
        let node = attempts.rfind(|attempt| !attempt.is_hook()).unwrap_or(node);
        matches!(node.kind, NodeKind::Pod | NodeKind::Http).then_some(node)
    };
    let steps = Vec::from_iter(nodes.values().filter(|node| leaf(node).is_some()));
    let is_named = |node: &NodeStatus| node.name == step || node.id == step || subject.pod_name(node) == step;
    let mut found = Vec::from_iter(steps.iter().filter(|node| subject.label(node) == step || is_named(node)));
    if found.is_empty() {
        found.extend(steps.iter().filter(|node| node.display_name == step));
    }
    let labels =
        |nodes: &[&&NodeStatus]| Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|node| subject.label(node))));
    match found[..] {
        [only] => leaf(only).context("the step has no pod"),
        [] => {
            let all = labels(&Vec::from_iter(&steps));
            let help = spelling::suggestion(step, &all).unwrap_or_else(|| format!("it has {}", some_of(&all)));
            bail!("the workflow has no step {step} that does work itself; {help}")
        }
        _ => bail!("{step} could be any of these: {}", some_of(&labels(&found))),
    }
}

fn workflow_of(subject: &Subject, node: &NodeStatus, manifests: &Manifests) -> Result<Value> {
    // A template of the same name in the files is the one that the user is mending.
    let mut specs = manifests.objects.iter().filter_map(|object| object.decoded().ok());
    let template = specs.find_map(|spec| spec.template(node.template())).or(subject.template(node));
    let mut template =
        template.context("the workflow has not stored the step's template, as for an inline one")?.clone();
    let store = subject.store(Some(&template));
    template.archive_location = None;
    give_inputs(&mut template, node, store.as_ref());
    for output in template.outputs.iter_mut().flat_map(|outputs| outputs.artifacts.iter_mut()) {
        *output = Artifact { unknown: Default::default(), artifact_gc: None, ..output.clone() };
    }
    let name = template.name.get().unwrap_or(STEP).to_owned();
    let mut template =
        Template { name: name.as_str().into(), memoize: None, synchronization: None, daemon: None, ..template };
    let stored = subject.specs().last().context("the workflow has no spec")?;
    let mut defaults = stored.template_defaults.clone();
    let inherited = defaults.as_mut().and_then(|defaults| {
        defaults.archive_location = None;
        defaults.retry_strategy.take()
    });
    // One attempt, in which `retries` still has a value.
    template.retry_strategy = template.retry_strategy.or(inherited).or(stored.retry_strategy.clone());
    if let Some(strategy) = &mut template.retry_strategy {
        strategy.limit = Some(IntOrString::Int(0));
    }
    let spec = WorkflowSpec {
        entrypoint: name.into(),
        templates: vec![template].into(),
        arguments: Some(arguments_of(stored, node)),
        template_defaults: defaults,
        volumes: stored.volumes.clone(),
        volume_claim_templates: stored.volume_claim_templates.clone(),
        pod_spec_patch: stored.pod_spec_patch.clone(),
        pod_metadata: stored.pod_metadata.clone(),
        security_context: stored.security_context.clone(),
        service_account_name: stored.service_account_name.clone(),
        host_aliases: stored.host_aliases.clone(),
        ..WorkflowSpec::default()
    };
    let mut spec = serde_json::to_string(&spec)?;
    let globals = subject.status.outputs.iter().flat_map(|outputs| outputs.values());
    let globals = globals.map(|(name, value)| (format!("outputs.parameters.{name}"), value));
    for (variable, value) in globals.chain([("status".to_owned(), subject.status.phase.as_str())]) {
        let quoted = Value::from(value).to_string();
        spec = spec.replace(&format!("{{{{workflow.{variable}}}}}"), &quoted[1..quoted.len() - 1]);
    }
    let own = &subject.metadata;
    let is_users =
        |(key, _): &(&String, &String)| !key.starts_with("workflows.argoproj.io/") && !key.starts_with("argosy.io/");
    let [labels, annotations] = [&own.labels, &own.annotations]
        .map(|map| Value::from_iter(map.iter().filter(is_users).map(|(key, value)| (key, value.clone()))));
    let metadata = json!({"name": own.name, "namespace": own.namespace, "labels": labels, "annotations": annotations});
    Ok(
        json!({"apiVersion": API_VERSION, "kind": "Workflow", "metadata": metadata, "spec": serde_json::from_str::<Value>(&spec)?}),
    )
}

/// An entrypoint takes its inputs from the workflow's parameters of the same names, so those that clash are the step's.
fn arguments_of(stored: &WorkflowSpec, node: &NodeStatus) -> argosy_core::Arguments {
    let inputs = node.inputs.as_deref();
    let parameter = |own: &Parameter| match inputs.and_then(|inputs| inputs.parameter(&own.name)?.value.clone()) {
        Some(value) => Parameter::new(&own.name, value),
        None => own.clone(),
    };
    argosy_core::Arguments { parameters: stored.parameters().iter().map(parameter).collect(), ..Default::default() }
}

/// `store` completes the artifacts that have only a key.
fn give_inputs(template: &mut Template, node: &NodeStatus, store: Option<&Location>) {
    let (Some(inputs), Some(stored)) = (&mut template.inputs, &node.inputs) else { return };
    for input in inputs.parameters.iter_mut() {
        if let Some(value) = stored.parameter(&input.name).and_then(|stored| stored.value.clone()) {
            *input = Parameter::new(&input.name, value);
        }
    }
    for input in inputs.artifacts.iter_mut() {
        let stored = stored.artifacts.iter().find(|stored| stored.name == input.name);
        if let Some(location) = stored.and_then(|stored| Location::of(&stored.unknown)?.completed(store)) {
            location.put_in(&mut input.unknown);
            input.sub_path = Default::default();
        }
    }
}

/// Gathers the name of each Secret (true) and ConfigMap (false) that the JSON refers to.
fn find_references(json: &Value, found: &mut BTreeSet<(bool, String)>) {
    for (field, value) in json.as_object().into_iter().flatten() {
        let is_secret = field.ends_with("Secret") || ["secret", "secretRef", "secretKeyRef"].contains(&field.as_str());
        if is_secret || ["configMap", "configMapRef", "configMapKeyRef"].contains(&field.as_str()) {
            let name = value["secretName"].as_str().or(value["name"].as_str());
            found.extend(name.map(|name| (is_secret, name.to_owned())));
        }
        find_references(value, found);
    }
    for item in json.as_array().into_iter().flatten() {
        find_references(item, found);
    }
}
