//! Chooses how the executor and the inputs get into a pod. It goes without `init` only if no program could tell.

use std::path::Path;

use argosy_core::layout::container;
use argosy_core::location::Driver;
use argosy_core::{Artifact, Template, TemplateKind};
use serde_json::Value;

use super::spec::{Container, Mount, Spec, to_json};
use super::{BuildError, LookedUp, Plan, artifacts, containers, invalid};

/// In seconds. A step with less time than this may have none to lose on a pod that is replaced.
const SHORT_DEADLINE: i64 = 300;

/// Which of our containers a pod has.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub staging: Staging,
    /// There is a `wait` or `supervisor` container. Without one, the main container reports for itself.
    pub supervised: bool,
}

/// From the fastest to the one that always works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Staging {
    /// Argo's init-less pod: the executor is on an image volume, and `supervisor` stages while the others wait.
    ImageVolume,
    /// `wait` stages, and its `postStart` hook keeps the kubelet from making the other containers until then.
    Hook,
    /// There is nothing to stage: the only container has our image.
    Needless,
    Init,
}

impl Layout {
    /// Whether the pod has no container that writes the template to a file for the others.
    pub(super) fn lacks_template_file(self) -> bool {
        self.staging != Staging::Init && !self.supervised
    }

    /// The name of the container that loads the inputs, if there are any.
    pub(super) fn loader(self) -> &'static str {
        match self.staging {
            Staging::ImageVolume => container::SUPERVISOR,
            Staging::Hook => container::WAIT,
            Staging::Needless | Staging::Init => container::INIT,
        }
    }

    pub(super) fn with_init(template: &Template) -> Result<Self, BuildError> {
        let supervised = match template.kind() {
            Some(TemplateKind::Container | TemplateKind::Script | TemplateKind::ContainerSet) => true,
            Some(TemplateKind::Resource) => template.archives_logs(),
            Some(TemplateKind::Data) => false,
            _ => return Err(invalid(format!("template '{}' does not run in a pod", template.name))),
        };
        Ok(Self { staging: Staging::Init, supervised })
    }

    /// The layouts to try before this one, as far as the template shows. The patched spec may rule them out.
    pub(super) fn faster_ones(self, plan: &Plan, looked_up: &LookedUp) -> impl Iterator<Item = Self> {
        let (template, settings) = (&plan.template, &plan.workflow.settings);
        // A mount cannot be made once its container has started, and a link in its place is no file to `lstat` and
        // fails on a read-only root.
        let has_image_volume = settings.config.is_initless()
            && !looked_up.lacks_image_volumes
            && loaded(template).all(|input| template.is_on_volume(&input.path));
        // A replacement may be for a pod whose hook did not hold.
        let may_drop_init = !settings.keeps_init_container && !looked_up.needs_init && plan.replacements == 0;
        let choices = [
            (Staging::ImageVolume, has_image_volume),
            (Staging::Hook, may_drop_init && self.supervised),
            (Staging::Needless, may_drop_init && !self.supervised && template.input_artifacts().is_empty()),
        ];
        choices.into_iter().filter_map(move |(staging, is_open)| is_open.then_some(Self { staging, ..self }))
    }

    /// Whether the patched spec behaves as one with `init` would. `unpatched` is its first container before the patches.
    pub(super) fn suits(self, plan: &Plan, spec: &Spec, unpatched: &Container) -> bool {
        match (self.staging, &spec.containers[..]) {
            (Staging::ImageVolume, _) => !depends_on_init(&plan.template, spec),
            // The user's init containers may read the inputs, and a patch for `init` is among them.
            (Staging::Hook, [first, ..]) if spec.init_containers.is_empty() => {
                let starts_alike = first.name == container::WAIT
                    && (&first.image, &first.command, &first.args)
                        == (&unpatched.image, &unpatched.command, &unpatched.args)
                    && !first.rest.contains_key("lifecycle")
                    && spec.rest.get("restartPolicy") == Some(&"Never".into());
                // What a patch gives `wait`, such as credentials or a memory limit, is not meant for loading inputs.
                let may_load = || to_json(first) == to_json(unpatched) && inputs_suit_hook(plan, spec);
                starts_alike && (loaded(&plan.template).next().is_none() || may_load())
            }
            (Staging::Needless, [main]) if spec.init_containers.is_empty() => {
                main.image == containers::executor_image(plan)
            }
            (staging, _) => staging == Staging::Init,
        }
    }
}

/// Whether `wait` can do without a mount of each input, and the pod can be replaced in mid-download without a trace.
fn inputs_suit_hook(plan: &Plan, spec: &Spec) -> bool {
    let template = &plan.template;
    // An output on a volume may hold a link to such an input, which `wait` then follows.
    let may_be_linked = loaded(template).any(|input| !template.is_on_volume(&input.path))
        && template.output_artifacts().iter().any(|output| template.is_on_volume(&output.path));
    let is_scratch = |name: &&str| spec.volumes.iter().any(|it| it["name"] == *name && it.get("emptyDir").is_some());
    let timeouts =
        plan.timeout.into_iter().chain(plan.retry_deadline).map(|end| end.duration_since(plan.now).as_secs());
    let is_hurried = timeouts.chain(spec.active_deadline_seconds).any(|seconds| seconds < SHORT_DEADLINE);
    let may_be_slow = loaded(template).any(|input| !input.unknown.contains_key(Driver::Raw.field()));
    !may_be_linked && volumes_of_inputs(template, spec).iter().all(is_scratch) && !(is_hurried && may_be_slow)
}

fn volumes_of_inputs<'a>(template: &Template, spec: &'a Spec) -> Vec<&'a str> {
    let mounts = spec.containers.iter().flat_map(|each| &each.volume_mounts);
    let holds_input =
        |mount: &&Mount| loaded(template).any(|input| Path::new(&*input.path).starts_with(&*mount.mount_path));
    mounts.filter(holds_input).map(|mount| &*mount.name).collect()
}

/// Whether an init-less spec has a patch for a container that it lacks, or depends on its inputs before they are there.
fn depends_on_init(template: &Template, spec: &Spec) -> bool {
    let is_patch =
        |each: &Container| each.image.is_empty() && [container::INIT, container::WAIT].contains(&&*each.name);
    if spec.init_containers.iter().chain(&spec.containers).any(is_patch) {
        return true;
    }
    let volumes = volumes_of_inputs(template, spec);
    let is_early = |each: &Container| each.name != container::SUPERVISOR && acts_at_its_start(each, &volumes);
    // A daemon's dependents start as soon as its containers have.
    !volumes.is_empty()
        && (template.daemon == Some(true) || !spec.init_containers.is_empty() || spec.containers.iter().any(is_early))
}

/// Makes a patch that was written for `supervisor` apply to the containers that have taken its place.
pub(super) fn retarget(plan: &Plan, layout: Layout, patch: &mut Value) {
    if layout.staging == Staging::ImageVolume || !plan.workflow.settings.config.is_initless() {
        return;
    }
    let Some(Value::Array(containers)) = patch.get_mut("containers") else { return };
    let Some(position) = containers.iter().position(|each| each["name"] == container::SUPERVISOR) else { return };
    let mut init = containers[position].clone();
    init["name"] = container::INIT.into();
    if layout.supervised {
        containers[position]["name"] = container::WAIT.into();
    } else {
        containers.remove(position);
    }
    if let Some(fields) = init.as_object_mut() {
        // Kubernetes refuses these in an init container.
        fields.retain(|field, _| field != "lifecycle" && !field.ends_with("Probe"));
    }
    match &mut patch["initContainers"] {
        Value::Array(others) => others.insert(0, init),
        others => *others = vec![init].into(),
    }
}

fn loaded(template: &Template) -> impl Iterator<Item = &Artifact> {
    template.input_artifacts().iter().filter(|input| artifacts::is_supplied(input) || input.optional != Some(true))
}

/// The emissary holds back the command, but not the kubelet's hooks and probes, nor the runtime, which makes a missing
/// `subPath` or `workingDir` in the inputs' `volumes` as a folder that only root may write to.
fn acts_at_its_start(each: &Container, volumes: &[&str]) -> bool {
    let is_set = |value: Option<&Value>| value.is_some_and(|value| !value.is_null() && value != "");
    let folder = Path::new(each.rest.get("workingDir").and_then(Value::as_str).unwrap_or_default());
    let makes_folder = |mount: &Mount| {
        ["subPath", "subPathExpr"].iter().any(|field| is_set(mount.rest.get(*field)))
            || folder.parent().is_some_and(|parent| parent.starts_with(&*mount.mount_path))
    };
    ["startupProbe", "livenessProbe"].iter().any(|probe| is_set(each.rest.get(*probe)))
        || is_set(each.rest.get("lifecycle").and_then(|hooks| hooks.get("postStart")))
        || each.volume_mounts.iter().filter(|mount| volumes.contains(&&*mount.name)).any(makes_folder)
}
