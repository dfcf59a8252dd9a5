//! Splits a template's pod in two: the pod of a worker, which all steps of one pool share, and the step itself.

use std::path::Path;

use argosy_core::keys::{annotation, label};
use argosy_core::layout::{MAX_ARGUMENT_BYTES, container, env, path};
use argosy_core::worker::{MAX_STEP_BYTES, Name, Step, StepHeader, StepId};
use argosy_core::{Artifact, List, Object, Template, WorkerPool};
use argosy_engine::pod_spec::Variable;
use argosy_engine::worker_pool;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::spec::{Container, Mount, Spec, to_json};
use super::{BuildError, Layout, LookedUp, Plan, artifacts, containers, draft, invalid, placement, users, variables};
use super::{Draft, Staging, volumes, wrap};

const DEFAULT_NAME: &str = "worker";
const DEFAULT_MAX_REPLICAS: i64 = 10;
const DEFAULT_RETENTION_SECONDS: i64 = 300;
/// An idle worker keeps its claims from being deleted, or attached to another node.
const RETENTION_WITH_CLAIMS: i64 = 5;
/// The variables of our containers that belong to one step.
const STEP_VARIABLES: [&str; 7] = [
    env::NODE_ID,
    env::WORKFLOW_NAME,
    env::WORKFLOW_UID,
    env::STAMP,
    env::INCLUDE_SCRIPT_OUTPUT,
    env::DEADLINE,
    env::TEMPLATE,
];
const STEP_LABELS: [&str; 6] =
    [label::WORKFLOW, label::BUCKET, label::POOL, label::ATTEMPT, label::COMPLETED, label::ON_EXIT];
const STEP_ANNOTATIONS: [&str; 6] = [
    annotation::NODE_NAME,
    annotation::NODE_ID,
    annotation::POD_GC_STRATEGY,
    annotation::POD_GC_SELECTOR,
    annotation::LOCKS,
    annotation::WORKER_POOL,
];

/// A step, and the pool that it needs.
#[derive(Debug)]
pub struct Pooled {
    pub pool: PoolSpec,
    pub step: Box<Step>,
    /// The size of the step as JSON.
    pub bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub struct PoolSpec {
    /// The user's name for it, and a hash of `pod`.
    pub name: Name,
    /// A worker's pod, but for its name.
    pub pod: Value,
    pub initial_replicas: usize,
    pub max_replicas: usize,
}

/// [`BuildError::Invalid`] says why the step needs a pod of its own.
pub fn for_worker(plan: &Plan, looked_up: &LookedUp) -> Result<Pooled, BuildError> {
    let settings = worker_pool::settings(&plan.template).map_err(invalid)?;
    let plan = &*artifacts::complete(plan)?;
    variables::refuse_unresolved(plan)?;
    let layout = Layout { staging: Staging::Init, supervised: true };
    let Draft { mut metadata, mut spec, .. } = draft(plan, looked_up, layout)?;
    placement::avoid_failed_hosts(plan, &mut spec)?;
    placement::apply_timeout(plan, &mut spec)?;
    let retention = retention(plan, &settings, &spec);
    let Spec { init_containers, containers, volumes, rest, .. } = &mut spec;
    let ([init], [wait, main]) = (&mut init_containers[..], &mut containers[..]) else {
        return Err(invalid("its pod has further containers"));
    };
    if let Some(obstacle) = obstacle(plan, rest, [init, wait, main]) {
        return Err(invalid(obstacle));
    }
    wrap::complete_command(plan, looked_up, rest, main)?;
    let mut step = take_step(plan, main)?;
    adapt_main(plan, main, volumes, &step)?;
    adapt_own(init, wait, retention);
    step.active_seconds = spec.active_deadline_seconds.take();
    for (index, each) in spec.containers.iter_mut().enumerate() {
        wrap::connect(plan, index, spec.termination_grace_period_seconds, each);
    }
    users::suggest_for_step(plan, container::WAIT, &mut metadata, &mut spec);
    let bytes = serde_json::to_vec(&step).map_err(|error| invalid(error.to_string()))?.len();
    if bytes > MAX_STEP_BYTES {
        return Err(invalid(format!("it takes more than {MAX_STEP_BYTES} bytes")));
    }
    Ok(Pooled { pool: pool(&settings, metadata, &spec)?, step: Box::new(step), bytes })
}

fn obstacle(plan: &Plan, pod: &Object, [init, wait, main]: [&Container; 3]) -> Option<String> {
    if [&*init.name, &*wait.name, &*main.name] != [container::INIT, container::WAIT, container::MAIN] {
        return Some("a patch has moved its containers".to_owned());
    }
    if plan.workflow.spec.pod_disruption_budget.is_some() {
        return Some("its workflow has a podDisruptionBudget".to_owned());
    }
    let shared = ["shareProcessNamespace", "hostPID", "hostIPC"];
    let mount_fields = ["subPathExpr", "mountPropagation"];
    let is_in_mount = |field: &&str| main.volume_mounts.iter().any(|mount| mount.rest.contains_key(*field));
    let field = (shared.into_iter().find(|field| pod.get(*field).is_some_and(|value| *value == true)))
        .or_else(|| mount_fields.into_iter().find(is_in_mount))
        .or_else(|| placement::DEBUG_PAUSES.into_iter().find(|pause| main.has_variable(pause)));
    field.map(|field| format!("its pod has {field}")).or_else(|| worker_pool::container_obstacle(&main.rest))
}

fn retention(plan: &Plan, settings: &WorkerPool, spec: &Spec) -> i64 {
    let has_claim = spec.volumes.iter().any(|volume| volume.get("persistentVolumeClaim").is_some());
    let seconds = settings.retention_seconds;
    match (has_claim, plan.workflow.spec.volume_claim_templates.is_empty()) {
        (false, _) => seconds.unwrap_or(DEFAULT_RETENTION_SECONDS),
        (true, true) => seconds.unwrap_or(RETENTION_WITH_CLAIMS),
        (true, false) => seconds.unwrap_or(i64::MAX).min(RETENTION_WITH_CLAIMS),
    }
}

/// Takes out of the main container what differs from step to step.
fn take_step(plan: &Plan, main: &mut Container) -> Result<Step, BuildError> {
    let workflow = &plan.workflow;
    let command = [std::mem::take(&mut main.command).into_vec(), std::mem::take(&mut main.args).into_vec()].concat();
    let is_plain = |variable: &Variable| variable.rest.get("valueFrom").is_none_or(Value::is_null);
    let variables = main.env.iter().map(|it| (it.name.to_string(), is_plain(it).then(|| it.value.to_string())));
    let variables = Vec::from_iter(variables);
    main.env.edit().retain(|variable| !is_plain(variable));
    let values = variables.iter().filter_map(|(name, value)| Some((name.len() + 1, value.as_deref()?)));
    let mut texts = command.iter().map(|word| (0, word.as_str())).chain(values);
    if texts.any(|(prefix, text)| text.contains('\0') || prefix + text.len() >= MAX_ARGUMENT_BYTES) {
        return Err(invalid("an argument or variable cannot be passed to a program as it is"));
    }
    let inputs = main.volume_mounts.edit().extract_if(.., |mount| mount.name == artifacts::INPUTS);
    let name_of = |mount: &Mount| mount.rest.get("subPath").and_then(Value::as_str).unwrap_or_default().into();
    Ok(Step {
        header: StepHeader {
            id: StepId {
                workflow: workflow.uid.as_str().into(),
                attempt: workflow.attempt.as_str().into(),
                node: plan.node_id.as_str().into(),
            },
            workflow_name: workflow.name.as_str().into(),
            node_name: plan.node_name.clone(),
            stamp: containers::stamp(plan).into(),
            created: plan.now,
        },
        template: needed_by_worker(&plan.template),
        command,
        variables,
        inputs: inputs.map(|mount| (name_of(&mount), mount.mount_path.as_str().into())).collect(),
        captures_result: plan.captures_result,
        deadline: containers::deadline(plan),
        active_seconds: None,
    })
}

fn needed_by_worker(template: &Template) -> Template {
    let needed = |fields: &Object| {
        let kept = fields.iter().filter(|(field, _)| ["volumeMounts", "source"].contains(&field.as_str()));
        kept.map(|(field, value)| (field.clone(), value.clone())).collect()
    };
    let mut inputs = template.inputs.clone().filter(|inputs| !inputs.artifacts.is_empty());
    if let Some(inputs) = &mut inputs {
        inputs.parameters = List::default();
    }
    Template {
        inputs,
        outputs: template.outputs.clone(),
        archive_location: template.archive_location.clone(),
        container: template.container.as_ref().map(needed),
        script: template.script.as_ref().map(needed),
        ..Template::default()
    }
}

/// Has the main container run steps, and tells it which of its volumes begin empty in a pod.
fn adapt_main(plan: &Plan, main: &mut Container, volumes: &[Value], step: &Step) -> Result<(), BuildError> {
    let mut words = vec![path::COPIED_EXECUTOR.to_owned(), "steps".to_owned()];
    words.extend(containers::log_flags(plan).map(String::from));
    main.mount(Mount::new(volumes::SHARED, path::SHARED));
    for mount in &main.volume_mounts {
        let volume = volumes.iter().find(|volume| volume["name"] == *mount.name).unwrap_or(&Value::Null);
        let is_scratch = ["emptyDir", "ephemeral"].iter().any(|kind| volume.get(kind).is_some());
        if !is_scratch && step.inputs.iter().any(|(_, path)| Path::new(&**path).starts_with(&*mount.mount_path)) {
            return Err(invalid(format!("an input is mounted inside the volume {}", mount.name)));
        }
        let has_input = |input: &Artifact| Path::new(&*input.path).starts_with(&*mount.mount_path);
        if is_scratch
            && mount.rest.get("readOnly") == Some(&Value::Bool(true))
            && plan.template.input_artifacts().iter().any(has_input)
        {
            return Err(invalid(format!("an input cannot be removed from the read-only volume {}", mount.name)));
        }
        // The kubelet would take `$(` in a path for a variable.
        let flag = if is_scratch { "--scratch" } else { "--keep" };
        words.push(format!("{flag}={}", mount.mount_path.replace('$', "$$")));
    }
    if main.rest.get("envFrom").and_then(Value::as_array).is_some_and(|sources| !sources.is_empty()) {
        words.push("--has-env-from".to_owned());
    }
    if !plan.template.input_artifacts().is_empty() {
        main.mount(Mount::new(artifacts::INPUTS, path::INPUT_ARTIFACTS).read_only());
    }
    main.command = words.into();
    Ok(())
}

/// Leaves `init` only the copying of the executor, and has `wait` do the rest of its work for each step.
fn adapt_own(init: &mut Container, wait: &mut Container, retention: i64) {
    for own in [&mut *init, &mut *wait] {
        own.env.edit().retain(|variable| !STEP_VARIABLES.contains(&&*variable.name));
    }
    init.add_variable(env::TEMPLATE, "{}");
    // Its mirrors of the inputs' mounts would make a folder in the place of each.
    wait.volume_mounts.edit().retain(|mount| mount.name != artifacts::INPUTS);
    wait.mount_all(init.volume_mounts.edit().extract_if(.., |mount| mount.name == artifacts::INPUTS));
    if let Some(verb) = wait.command.iter_mut().find(|word| *word == container::WAIT) {
        "worker".clone_into(verb);
    }
    wait.command.push(format!("--retention-seconds={retention}"));
    if !wait.has_variable(env::POD_UID) {
        let source = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.uid"}});
        let rest = Object::from_iter([("valueFrom".to_owned(), source)]);
        wait.env.push(Variable { name: env::POD_UID.into(), rest, ..Variable::default() });
    }
}

fn pool(settings: &WorkerPool, mut metadata: Value, spec: &Spec) -> Result<PoolSpec, BuildError> {
    for (field, keys) in [("labels", STEP_LABELS), ("annotations", STEP_ANNOTATIONS)] {
        if let Some(entries) = metadata[field].as_object_mut() {
            entries.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|field, _| field != "name" && field != "ownerReferences");
    }
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    pod["metadata"] = metadata;
    pod["spec"] = to_json(spec)?;
    let digest = Sha256::digest(serde_json::to_vec(&pod).map_err(|error| invalid(error.to_string()))?);
    let name = format!("{}-{digest:.16x}", settings.name.get().unwrap_or(DEFAULT_NAME));
    pod["metadata"]["labels"][label::WORKER_POOL] = name.as_str().into();
    let initial = settings.initial_replicas.unwrap_or(1);
    let most = settings.max_replicas.unwrap_or(DEFAULT_MAX_REPLICAS.max(initial));
    let [initial_replicas, max_replicas] = [initial, most].map(|count| usize::try_from(count).unwrap_or(1));
    Ok(PoolSpec { name: name.into(), pod, initial_replicas, max_replicas })
}
