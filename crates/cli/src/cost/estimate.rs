//! What a pod asked for, by its template, where its node does not say.

use std::collections::BTreeMap;

use argosy_core::{NodeStatus, Parameter, Template, WorkflowSpec};
use argosy_engine::merge::{self, Shape};
use argosy_expr::{Context, Tagged, Unresolved, Value as Variable};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

/// It cannot know what the controller's settings, a LimitRange or an admission webhook have added.
pub(super) fn requests(spec: &WorkflowSpec, template: &Template, node: &NodeStatus) -> BTreeMap<String, f64> {
    let with_defaults =
        spec.template_defaults.as_ref().and_then(|it| argosy_engine::with_template_defaults(template, it).ok());
    let template = with_defaults.as_ref().unwrap_or(template);
    let part = |name: Option<&str>, container: &argosy_core::Object| {
        let name = name.map(Value::from).or_else(|| container.get("name").cloned());
        json!({"name": name, "resources": container.get("resources").unwrap_or(&json!({})), "restartPolicy": container.get("restartPolicy")})
    };
    let main = template.container.iter().chain(&template.script).map(|main| part(Some("main"), main));
    let others = template.container_set.iter().flat_map(|set| &set.containers).chain(&template.sidecars);
    let mut pod = json!({
        "containers": Vec::from_iter(main.chain(others.map(|other| part(None, other)))),
        "initContainers": Vec::from_iter(template.init_containers.iter().map(|first| part(None, first))),
        "resources": template.pod_resources.as_ref().or(spec.pod_resources.as_ref()).unwrap_or(&json!({})),
    });
    for patch in [&spec.pod_spec_patch, &template.pod_spec_patch].into_iter().filter_map(|patch| patch.get()) {
        if let Some(patch) = filled(patch, spec, node).and_then(|text| argosy_core::yaml::parse(&text).ok()) {
            let _ = merge::strategic(&mut pod, &patch, Shape::PodSpec);
        }
    }
    numbers_to_text(&mut pod);
    argosy_pods::observed::Spec::deserialize(pod).map(|pod| argosy_pods::requests_of(&pod)).unwrap_or_default()
}

/// Whether [`requests`] gives the same for every node of the template.
pub(super) fn is_fixed(spec: &WorkflowSpec, template: &Template) -> bool {
    let patches = spec.template_defaults.as_deref().into_iter().chain([template]).map(|it| &it.pod_spec_patch);
    !patches.chain([&spec.pod_spec_patch]).any(|patch| patch.contains("inputs"))
}

fn filled(text: &str, spec: &WorkflowSpec, node: &NodeStatus) -> Option<String> {
    let variable =
        |owner: &str, it: &Parameter| Some((format!("{owner}.parameters.{}", it.name), it.value.as_deref()?.into()));
    let inputs = node.inputs.iter().flat_map(|inputs| &inputs.parameters).filter_map(|it| variable("inputs", it));
    let scope: BTreeMap<String, Variable> =
        spec.parameters().iter().filter_map(|it| variable("workflow", it)).chain(inputs).collect();
    Tagged::parse(text).ok()?.render(&scope, Unresolved::Keep, &mut Context::new(Timestamp::UNIX_EPOCH, 0)).ok()
}

/// A template may have `cpu: 2`, which the API server would make text of.
fn numbers_to_text(pod: &mut Value) {
    match pod {
        Value::Object(fields) => {
            fields.retain(|key, _| !matches!(key.as_str(), "terminationGracePeriodSeconds" | "lifecycle" | "volumes"));
            fields.values_mut().for_each(numbers_to_text);
        }
        Value::Array(items) => items.iter_mut().for_each(numbers_to_text),
        Value::Number(number) => *pod = number.to_string().into(),
        _ => {}
    }
}
