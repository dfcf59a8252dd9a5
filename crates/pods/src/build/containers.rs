//! The pod's containers, the user's and ours, as a `podSpecPatch` finds them.

use argosy_core::layout::{command, container, env, path};
use argosy_core::{List, Object, ResourceTemplate, Template, yaml};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::spec::{Container, Mount, Reader, Spec, from_json, list_at, to_json};
use super::{BuildError, Layout, Plan, Staging, artifacts, invalid, plugins, users, variables, volumes};
use argosy_engine::merge::{self, Shape};

/// The containers that do the template's work, laid over the `mainContainer` setting.
pub(super) fn main_containers(plan: &Plan) -> Result<Vec<Container>, BuildError> {
    let template = &plan.template;
    let mut declared: Vec<Container> = Vec::new();
    if let Some(fields) = &template.container {
        declared.push(from_json("container", fields.clone())?);
    } else if let Some(set) = &template.container_set {
        let shared: Vec<Mount> = from_json("containerSet.volumeMounts", set.volume_mounts.to_vec())?;
        for fields in &set.containers {
            let mut member: Container = from_json("containerSet.containers", fields.clone())?;
            member.rest.remove("dependencies");
            member.volume_mounts.edit().extend(shared.iter().cloned());
            declared.push(member);
        }
    } else if let Some(fields) = &template.script {
        let mut main: Container = from_json("script", fields.clone())?;
        if main.rest.remove("source").is_some_and(|source| !merge::is_unset(&source)) {
            main.args.push(path::SCRIPT.to_owned());
        }
        declared.push(main);
    } else if let Some(resource) = &template.resource {
        declared.push(own_container(plan, container::MAIN, &["resource", &resource.action])?);
    } else if template.data.is_some() {
        declared.push(own_container(plan, container::MAIN, &["data"])?);
    }
    if declared.is_empty() {
        return Err(invalid("containerSet.containers must have at least one container"));
    }
    for main in &mut declared {
        if main.name.is_empty() || template.container_set.is_none() {
            main.name = container::MAIN.into();
        }
        if let Some(defaults) = &plan.workflow.settings.config.main_container {
            let mut merged = variables::filled(plan, defaults.clone().into())?;
            merge::overlay(&mut merged, to_json(main)?, Shape::Container);
            *main = from_json("mainContainer setting", merged)?;
        }
        // As in Argo, only a patch can ask for no arguments at all, in place of the image's.
        if main.args.is_empty() {
            main.args = List::default();
        }
    }
    Ok(declared)
}

/// Puts our containers, the main ones, and the user's init containers and sidecars in the spec, in Argo's order.
pub(super) fn arrange(
    plan: &Plan,
    layout: Layout,
    mut mains: Vec<Container>,
    spec: &mut Spec,
) -> Result<(), BuildError> {
    let has_init = layout.staging == Staging::Init;
    let mut init = has_init.then(|| own_container(plan, container::INIT, &[container::INIT])).transpose()?;
    let name = if layout.staging == Staging::ImageVolume { container::SUPERVISOR } else { container::WAIT };
    let mut supervisor = layout.supervised.then(|| own_container(plan, name, &[name])).transpose()?;

    artifacts::mount_inputs(&plan.template, init.as_mut().or(supervisor.as_mut()), &mut mains, spec);
    let data = mains.first_mut().filter(|_| plan.template.data.is_some());
    artifacts::mount_secrets(&plan.template, init.iter_mut().chain(supervisor.as_mut()).chain(data), spec);
    if plan.template.script.is_some() {
        spec.volumes.push(volumes::empty(volumes::STAGING));
        for user in mains.iter_mut().chain(init.as_mut().or(supervisor.as_mut())) {
            user.mount(Mount::new(volumes::STAGING, path::STAGING));
        }
    }
    let main = mains.iter().find(|main| main.name == container::MAIN);
    let main_mounts = main.map_or(&[][..], |main| &main.volume_mounts);
    if let Some(supervisor) = &mut supervisor {
        // The mirror of an input that is yet to be loaded would make a folder in its place.
        let mirrored = main_mounts.iter().filter(|mount| has_init || mount.name != artifacts::INPUTS);
        supervisor.mount_all(mirrored.map(volumes::for_supervisor));
        if layout.staging == Staging::ImageVolume {
            supervisor.add_variable(env::INITLESS_POD, "true");
        }
    }
    let init_containers = companions("initContainers", &plan.template.init_containers, main_mounts)?;
    let sidecars = companions("sidecars", &plan.template.sidecars, main_mounts)?;
    spec.init_containers = init.into_iter().chain(init_containers).collect();
    spec.containers = supervisor.into_iter().chain(mains).chain(sidecars).collect();
    plugins::add(plan, layout, spec)?;

    let template = template_json(plan)?;
    for init in spec.init_containers.iter_mut() {
        init.mount(Mount::new(volumes::SHARED, path::SHARED));
        add_variables(plan, init, Some(&template));
    }
    for each in spec.containers.iter_mut() {
        let needs_template = layout.lacks_template_file() || each.name == layout.loader();
        add_variables(plan, each, needs_template.then_some(&template));
    }
    Ok(())
}

/// Gives a container what its emissary needs, if a patch has added it or has replaced its variables.
pub(super) fn complete_variables(plan: &Plan, layout: Layout, target: &mut Container) -> Result<(), BuildError> {
    if !target.has_variable(env::CONTAINER_NAME) {
        let template = layout.lacks_template_file().then(|| template_json(plan)).transpose()?;
        add_variables(plan, target, template.as_deref());
    }
    Ok(())
}

fn companions(place: &str, declared: &[Object], main_mounts: &[Mount]) -> Result<Vec<Container>, BuildError> {
    let read = |fields: &Object| {
        let mut companion: Container = from_json(place, fields.clone())?;
        if companion.rest.remove("mirrorVolumeMounts") == Some(Value::Bool(true)) {
            companion.mount_all(main_mounts.iter().cloned());
        }
        Ok(companion)
    };
    declared.iter().map(read).collect()
}

/// A container that runs a command of the supervisor's image.
pub(super) fn own_container(plan: &Plan, name: &str, command: &[&str]) -> Result<Container, BuildError> {
    let workflow = &plan.workflow;
    let config = &workflow.settings.config;
    let setting = variables::filled(plan, config.executor.clone().unwrap_or_default().into())?;
    let setting: Container = from_json("executor setting", setting)?;
    let mut own = executor_container(plan, name, &[command, &log_flags(plan)].concat());
    own.args = setting.args;
    if [container::INIT, container::WAIT, container::SUPERVISOR].contains(&name) {
        own.reader = if setting.env.is_empty() { Reader::OurProgram } else { Reader::OurProgramAndSetting };
    }
    let copied =
        |(field, value): &(String, Value)| !value.is_null() && ["resources", "securityContext"].contains(&&**field);
    own.rest.extend(setting.rest.into_iter().filter(copied));
    if plan.template.resource.is_some() {
        own.rest.entry("securityContext").or_insert_with(|| users::least_privilege(name == container::MAIN));
    }

    // Our programs read neither of these two, but the variables of the setting may refer to them.
    if !setting.env.is_empty() {
        for (name, field) in [(env::POD_NAME, "metadata.name"), (env::POD_UID, "metadata.uid")] {
            let source = json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": field}}});
            own.env.push(from_json(name, source)?);
        }
    }
    if name != container::INIT {
        own.add_variable(env::WORKFLOW_UID, workflow.uid.as_str());
        own.add_variable(env::STAMP, stamp(plan));
        if let Some(id) = config.instance_id.get() {
            own.add_variable(env::INSTANCE_ID, id);
        }
        for (name, value) in &workflow.settings.progress_variables {
            own.add_variable(name, value.as_str());
        }
    }
    own.env.edit().extend(setting.env.into_vec());

    if let Some(kubeconfig) = &config.kube_config {
        let file = kubeconfig.mount_path.get().unwrap_or("/kube/config");
        own.mount(Mount::new(volumes::kubeconfig(kubeconfig), file).read_only().sub_path(&kubeconfig.secret_key));
        own.args.push(format!("--kubeconfig={file}"));
    }
    if volumes::executor_service_account(plan).is_some() {
        own.mount(Mount::new(volumes::TOKEN, path::SERVICE_ACCOUNT).read_only());
    }
    Ok(own)
}

/// The value of [`env::STAMP`].
pub(super) fn stamp(plan: &Plan) -> String {
    let replaced = if plan.replacements > 0 { format!("/{}", plan.replacements) } else { String::new() };
    format!("{}/{}/{}{replaced}", plan.workflow.bucket, plan.workflow.pool, plan.workflow.attempt)
}

/// The value of [`env::DEADLINE`].
pub(super) fn deadline(plan: &Plan) -> Option<Timestamp> {
    plan.workflow_deadline.filter(|_| !plan.on_exit).into_iter().chain(plan.retry_deadline).min()
}

/// For an agent's or an artifact GC pod. It takes only the image and its pull policy from the `executor` setting.
pub(super) fn service_container(plan: &Plan, name: &str, command: [&str; 2], resources: Value) -> Container {
    let mut own = executor_container(plan, name, &[]);
    own.args = command.into_iter().chain(log_flags(plan)).map(str::to_owned).collect();
    own.rest.insert("securityContext".to_owned(), users::least_privilege(true));
    own.rest.insert("resources".to_owned(), resources);
    own
}

fn executor_container(plan: &Plan, name: &str, words: &[&str]) -> Container {
    let command = [command::PROGRAM].iter().chain(words).map(|&word| word.to_owned()).collect();
    let policy = executor_pull_policy(plan).map(|policy| ("imagePullPolicy".to_owned(), policy.into()));
    let rest = Object::from_iter(policy);
    Container { name: name.into(), image: executor_image(plan).into(), command, rest, ..Container::default() }
}

pub(super) fn executor_image(plan: &Plan) -> &str {
    flag_or_setting(plan, &plan.workflow.settings.executor_image, "image").unwrap_or_default()
}

pub(super) fn executor_pull_policy(plan: &Plan) -> Option<&str> {
    flag_or_setting(plan, &plan.workflow.settings.executor_image_pull_policy, "imagePullPolicy")
}

fn flag_or_setting<'a>(plan: &'a Plan, flag: &'a str, field: &str) -> Option<&'a str> {
    let setting = plan.workflow.settings.config.executor.as_ref().and_then(|executor| executor.get(field)?.as_str());
    [Some(flag), setting].into_iter().flatten().find(|value| !value.is_empty())
}

pub(super) fn log_flags(plan: &Plan) -> [&str; 6] {
    let settings = &plan.workflow.settings;
    let level = if settings.log_level.is_empty() { "info" } else { &settings.log_level };
    let format = if settings.log_format.is_empty() { "text" } else { &settings.log_format };
    ["--loglevel", level, "--log-format", format, "--gloglevel", "0"]
}

/// Adds the variables that every container has. Those that would hold their default are left out.
fn add_variables(plan: &Plan, target: &mut Container, template: Option<&str>) {
    let is_lean = target.reader == Reader::OurProgram;
    let names_node = !is_lean || target.name != container::INIT;
    if !is_lean {
        target.add_variable(env::CONTAINER_NAME, target.name.clone());
    }
    if names_node {
        target.add_variable(env::NODE_ID, plan.node_id.as_str());
    }
    if plan.captures_result && plan.template.resource.is_none() {
        target.add_variable(env::INCLUDE_SCRIPT_OUTPUT, "true");
    }
    if let Some(deadline) = deadline(plan) {
        target.add_variable(env::DEADLINE, format!("{deadline:.0}"));
    }
    if names_node {
        target.add_variable(env::WORKFLOW_NAME, plan.workflow.name.as_str());
    }
    if target.reader == Reader::Anyone {
        target.add_variable(env::PROGRESS_FILE, path::PROGRESS);
    }
    if let Some(template) = template {
        target.add_variable(env::TEMPLATE, template);
    }
}

/// The template as the pod's programs get it: without its input parameters, which are put in already.
fn template_json(plan: &Plan) -> Result<String, BuildError> {
    let mut template = Template { inputs: None, ..plan.template.clone() };
    if let Some(inputs) = plan.template.inputs.as_ref().filter(|inputs| !inputs.artifacts.is_empty()) {
        template.inputs.get_or_insert_default().artifacts = inputs.artifacts.clone();
    }
    if let Some(resource) = template.resource.as_mut().filter(|resource| resource.set_owner_reference == Some(true)) {
        resource.manifest = owned_manifest(plan, resource)?.into();
    }
    serde_json::to_string(&template).map_err(|error| invalid(format!("cannot encode the template: {error}")))
}

/// The manifest with the workflow as an owner of each of its objects, as JSON documents, which are also YAML.
fn owned_manifest(plan: &Plan, resource: &ResourceTemplate) -> Result<String, BuildError> {
    let refuse = |reason: &str| invalid(format!("cannot set the owner reference in resource.manifest: {reason}"));
    let mut documents = Vec::new();
    for mut document in yaml::embedded_documents(&resource.manifest).map_err(|error| refuse(&error.to_string()))? {
        let owners = list_at(&mut document, &["metadata"], "ownerReferences");
        owners.ok_or_else(|| refuse("it is not a Kubernetes object"))?.push(to_json(&plan.workflow.owner_reference())?);
        documents.push(document.to_string());
    }
    Ok(documents.join("\n---\n"))
}
