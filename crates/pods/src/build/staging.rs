//! What a pod without `init` gets in its place, once it is patched and its commands are wrapped.

use argosy_core::keys::annotation;
use argosy_core::layout::{command, env, path};
use serde_json::{Value, json};

use super::spec::{Mount, Spec};
use super::{Layout, Staging, volumes};

pub(super) fn apply(layout: Layout, metadata: &mut Value, spec: &mut Spec) {
    let [first, others @ ..] = &mut spec.containers[..] else { return };
    // The kubelet expands `$(NAME)` in the template from the variables before it. In `init` those are only the
    // `executor` setting's, which come with the pod's name.
    if matches!(layout.staging, Staging::Hook | Staging::Needless) && !first.has_variable(env::POD_NAME) {
        first.env.sort_by_key(|variable| variable.name != env::TEMPLATE);
    }
    match layout.staging {
        Staging::Hook => {
            first.command.push(command::STAGE_FLAG.to_owned());
            let hook = json!({"postStart": {"exec": {"command": [command::PROGRAM, command::AWAIT_STAGING]}}});
            first.rest.insert("lifecycle".to_owned(), hook);
            // The kubelet makes a folder for a `subPath` that is missing, and prepares mounts in their order. So if it
            // makes any container too early, the executor's place is taken, `wait` gives up, and no command ever runs.
            let name = path::COPIED_EXECUTOR.rsplit('/').next().unwrap_or_default();
            for each in others {
                each.volume_mounts.edit().insert(0, Mount::new(volumes::SHARED, path::COPIED_EXECUTOR).sub_path(name));
            }
        }
        // A controller would look for the executor's copy.
        Staging::Needless => {
            let key = format!("{}{}", annotation::KILL_COMMAND_PREFIX, first.name);
            let given = &mut metadata["annotations"][key];
            if given.is_null() {
                *given = json!(command::KILL).to_string().into();
            }
        }
        Staging::ImageVolume | Staging::Init => {}
    }
}
