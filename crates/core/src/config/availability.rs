//! The `availability` key of `argosy-config`: where workflows' pods run, and how many of them a drain must leave.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
pub struct Availability {
    pub workflow_pods: PodAvailability,
    /// What it leaves out is taken from `workflow_pods`.
    pub daemon_pods: PodAvailability,
}

/// Each field is Kubernetes' type of that name, with tags in its texts. An empty one sets nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
pub struct PodAvailability {
    pub affinity: Option<Value>,
    pub topology_spread_constraints: Option<Value>,
    /// A budget's `spec`.
    pub pod_disruption_budget: Option<Value>,
}

/// What the tags stand for.
#[derive(Clone, Copy, Debug)]
pub struct AvailabilityNames<'a> {
    pub workflow: &'a str,
    pub namespace: &'a str,
    pub uid: &'a str,
    pub template: &'a str,
}

impl Availability {
    /// One setting for one kind of pod, and the key of the part that has it.
    pub fn get(&self, is_daemon: bool, field: fn(&PodAvailability) -> &Option<Value>) -> Option<(&str, &Value)> {
        let parts = [("daemonPods", &self.daemon_pods), ("workflowPods", &self.workflow_pods)];
        let mut parts = parts.into_iter().skip(usize::from(!is_daemon));
        parts.find_map(|(key, part)| Some((key, field(part).as_ref()?))).filter(|(_, value)| match value {
            Value::Object(fields) => !fields.is_empty(),
            other => other.as_array().is_none_or(|items| !items.is_empty()),
        })
    }
}

impl AvailabilityNames<'_> {
    /// Fails with what is wrong with the first tag that is not known.
    pub fn fill(&self, mut text: &str) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("{{") {
            let (tag, after) = rest.split_once("}}").ok_or("a tag is not closed")?;
            filled += before;
            filled += match tag.trim() {
                "workflow.name" => self.workflow,
                "workflow.namespace" => self.namespace,
                "workflow.uid" => self.uid,
                "template.name" => self.template,
                _ => {
                    let known = "workflow.name, workflow.namespace, workflow.uid and template.name";
                    return Err(format!("the tag {{{{{tag}}}}} is none of {known}"));
                }
            };
            text = after;
        }
        Ok(filled + text)
    }
}
