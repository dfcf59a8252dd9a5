//! Says which users a pod's containers should have if nothing else chooses one.
//!
//! A `runAsUser` of ours in the spec would override the pod's, and the one that an admission policy assigns. So these
//! are only annotations. The controller applies them once it has seen what admission makes of the pod.

use argosy_core::keys::annotation;
use argosy_core::layout::container;
use argosy_core::{Object, Template};
use serde_json::{Value, json};

use super::spec::Spec;
use super::{Plan, artifacts};

/// The user that the supervisor's image runs as.
const EXECUTOR_USER: u32 = 8737;
const ROOT: u32 = 0;

/// The security context of a pod that has only our containers, and plugins.
pub(super) fn least_pod_privilege() -> Value {
    json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
}

pub(super) fn least_privilege(read_only_root: bool) -> Value {
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "privileged": false,
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    if read_only_root {
        context["readOnlyRootFilesystem"] = true.into();
    }
    context
}

/// For the pod of a template or a worker. `loader` is the container that loads the inputs.
pub(super) fn suggest_for_step(plan: &Plan, loader: &str, metadata: &mut Value, spec: &mut Spec) {
    let template = &plan.template;
    let has_own_default =
        template.metadata.as_ref().is_some_and(|own| own.annotations.contains_key(annotation::DEFAULT_USER));
    // A template's context replaces the workflow's, and so the user that goes with it.
    if template.security_context.is_some() && !has_own_default {
        remove(metadata, annotation::DEFAULT_USER);
    }
    let executor = plan.workflow.settings.config.executor.as_ref();
    let has_setting = executor.and_then(|setting| setting.get("securityContext")).is_some_and(|it| !it.is_null());
    if template.resource.is_some() && !has_setting {
        let is_ours = |name: &str| {
            [container::INIT, container::WAIT, container::SUPERVISOR, container::MAIN].contains(&name)
                || name.starts_with(container::PLUGIN_INIT_PREFIX)
                || name.starts_with(container::PLUGIN_SIDECAR_PREFIX)
        };
        suggest_unprivileged(metadata, spec, is_ours);
    } else {
        suggest_root(template, loader, metadata, spec);
    }
}

/// For an agent's or an artifact GC pod. With [`least_pod_privilege`], plugins need a user too: their images may be root's.
pub(super) fn suggest_for_service(has_our_context: bool, metadata: &mut Value, spec: &mut Spec) {
    if has_our_context && context(&spec.rest, "runAsUser").is_null() {
        metadata["annotations"][annotation::DEFAULT_USER] = EXECUTOR_USER.to_string().into();
    }
    suggest_unprivileged(metadata, spec, |name| [container::INIT, container::MAIN].contains(&name));
}

/// For the containers that were given [`least_privilege`].
fn suggest_unprivileged(metadata: &mut Value, spec: &mut Spec, is_ours: impl Fn(&str) -> bool) {
    let (pods_user, mut names) = (context(&spec.rest, "runAsUser"), Vec::new());
    for each in spec.init_containers.iter_mut().chain(spec.containers.iter_mut()) {
        if !is_ours(&each.name) || !context(&each.rest, "runAsUser").is_null() {
            continue;
        }
        if pods_user.is_null() {
            names.push(each.name.as_str());
        } else if *pods_user == ROOT
            && let Some(Value::Object(own)) = each.rest.get_mut("securityContext")
        {
            // The kubelet would refuse to start it.
            own.insert("runAsNonRoot".to_owned(), false.into());
        }
    }
    suggest(metadata, &names, EXECUTOR_USER);
}

/// Those of our containers that move the user's files should be root, as Argo's are. The image's own user could not
/// write to a new volume or read a private file, and git distrusts a clone that another user owns.
fn suggest_root(template: &Template, loader: &str, metadata: &mut Value, spec: &Spec) {
    let names_user =
        |fields: &Object| !context(fields, "runAsUser").is_null() || context(fields, "runAsNonRoot") == true;
    let has_user = names_user(&spec.rest) || !metadata["annotations"][annotation::DEFAULT_USER].is_null();
    let loads = template.input_artifacts().iter().any(artifacts::is_supplied);
    let reads_volume = template.output_artifacts().iter().any(|output| template.is_on_volume(&output.path));
    let moves_files = |name: &str| match name {
        _ if name == loader && loads => true,
        container::WAIT | container::SUPERVISOR => reads_volume,
        _ => false,
    };
    let all = spec.init_containers.iter().chain(&spec.containers);
    let movers = all.filter(|each| !has_user && moves_files(&each.name) && !names_user(&each.rest));
    suggest(metadata, &Vec::from_iter(movers.map(|each| each.name.as_str())), ROOT);
}

fn suggest(metadata: &mut Value, containers: &[&str], user: u32) {
    if containers.is_empty() {
        return remove(metadata, annotation::CONTAINER_DEFAULT_USERS);
    }
    let entries: Vec<_> = containers.iter().map(|name| format!("{name}={user}")).collect();
    metadata["annotations"][annotation::CONTAINER_DEFAULT_USERS] = entries.join(",").into();
}

fn remove(metadata: &mut Value, key: &str) {
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove(key);
    }
}

/// A field of a pod's or a container's `securityContext`.
fn context<'a>(fields: &'a Object, key: &str) -> &'a Value {
    fields.get("securityContext").map_or(&Value::Null, |context| &context[key])
}
