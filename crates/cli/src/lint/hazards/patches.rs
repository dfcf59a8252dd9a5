//! A `podSpecPatch` that does not parse, or does not fit a pod.

use argosy_core::{Template, yaml};
use argosy_expr::spelling::suggestion;
use serde_json::Value;

use super::{Warnings, is_fixed};
use crate::manifests::rules::Breach;
use crate::manifests::{Mark, Path, Remark, Trail, schema, with_samples};

/// The containers that Argo or Argosy may add to a pod.
const OWN_CONTAINERS: [&str; 3] = ["wait", "init", "supervisor"];
/// What stands for a tag.
pub(super) const TAG: &str = "__tag__";

/// `template` is the one that has the patch, unless the workflow does.
pub(super) fn check(patch: &str, template: Option<&Template>, holder: &Trail<'_>, out: &mut Warnings) {
    if patch.is_empty() {
        return;
    }
    let at = holder.key("podSpecPatch");
    let value = match yaml::parse(&with_samples(patch, |_| TAG)) {
        Ok(value) if value.is_object() || value.is_null() => value,
        _ if is_fixed(patch) => {
            return out.add(&at, "the patch is not a map in JSON or YAML, so its pods cannot be made", None);
        }
        _ => return,
    };
    check_pod_spec(patch, &value, &Path::of(&["podSpecPatch"]), &at, out);
    let Some(template) = template else { return };
    let mut known = template.main_containers();
    known.extend(template.sidecars.iter().filter_map(|sidecar| sidecar.get("name")?.as_str()).chain(OWN_CONTAINERS));
    for container in value["containers"].as_array().into_iter().flatten().filter(|it| it["image"].is_null()) {
        let name = container["name"].as_str().unwrap_or_default();
        if !known.contains(&name) && !name.contains(TAG) && !name.starts_with("artifact-plugin-") {
            let message = format!("the pod has no container named {name:?}, so this adds one that has no image");
            let help = suggestion(name, &known).unwrap_or_else(|| format!("the step's own is named {}", known[0]));
            out.add_at_word(&at, name, message, help);
        }
    }
}

/// Checks a pod's spec that was parsed from `text`, with [`TAG`] for each tag. `within` begins with the text's own field.
pub(super) fn check_pod_spec(text: &str, spec: &Value, within: &Path, at: &Trail<'_>, out: &mut Warnings) {
    let faults = schema::ARGO.check_at("PodSpec", spec, within);
    // A directive such as `$patch` is no field, and a tag may stand for any key or value.
    let is_certain = |remark: &Remark| {
        let place = remark.path.to_string();
        !place.contains('$') && !place.contains(TAG) && (remark.mark == Mark::Key || is_fixed(text))
    };
    let breaches = faults.breaches.into_iter().filter(|_| !text.contains("$patch")).map(Breach::foretold);
    for Remark { path, message, help, .. } in faults.remarks.into_iter().chain(breaches).filter(is_certain) {
        let keys = path.keys().skip(1).map(String::from).collect();
        out.0.push(Remark::warning(at.path(), message).marking(Mark::Nested(keys)).help(help));
    }
}
