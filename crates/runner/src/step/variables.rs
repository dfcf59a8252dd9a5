//! A container's environment, as a kubelet works it out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use argosy_engine::execution::Plan;
use argosy_engine::pod_spec::Container;
use argosy_pods::build::Declared;
use argosy_work::variables::expand;
use serde_json::Value;

use crate::objects::{CONFIG_MAP, Objects, SECRET};

/// What stands for the name of the pod's node.
pub(super) const HOST_NAME: &str = "localhost";

pub(super) type Variables = BTreeMap<String, String>;

/// Where values come from.
pub(super) struct Sources<'a> {
    pub objects: &'a Objects,
    pub declared: &'a Declared,
    pub plan: &'a Plan,
}

impl Sources<'_> {
    /// Also gives the names of those that are from Secrets.
    pub(super) fn variables_of(&self, container: &Container) -> Result<(Variables, Vec<String>)> {
        let (mut variables, mut secrets) = (Variables::new(), Vec::new());
        for source in container.rest.get("envFrom").and_then(Value::as_array).into_iter().flatten() {
            let (kind, from) = match source.get("secretRef") {
                Some(from) => (SECRET, from),
                None => (CONFIG_MAP, &source["configMapRef"]),
            };
            for (key, value) in
                self.objects.entries(kind, text(&from["name"]), from["optional"] == true)?.into_iter().flatten()
            {
                let name = format!("{}{key}", text(&source["prefix"]));
                secrets.extend((kind == SECRET).then(|| name.clone()));
                variables.insert(name, String::from_utf8_lossy(value).into_owned());
            }
        }
        for variable in &container.env {
            let value = match variable.rest.get("valueFrom").filter(|from| !from.is_null()) {
                Some(from) => {
                    self.value_from(from, container).with_context(|| format!("variable {}", variable.name))?
                }
                None => Some(expand(&variable.value, &variables)),
            };
            let is_secret = variable.rest.get("valueFrom").is_some_and(|from| from["secretKeyRef"].is_object());
            secrets.extend(is_secret.then(|| variable.name.to_string()));
            variables.extend(value.map(|value| (variable.name.to_string(), value)));
        }
        Ok((variables, secrets))
    }

    /// `None` for an optional value that is missing.
    fn value_from(&self, from: &Value, container: &Container) -> Result<Option<String>> {
        for (field, kind) in [("configMapKeyRef", CONFIG_MAP), ("secretKeyRef", SECRET)] {
            if let Some(from) = from.get(field) {
                let found =
                    self.objects.entry(kind, text(&from["name"]), text(&from["key"]), from["optional"] == true)?;
                return Ok(found.map(|value| String::from_utf8_lossy(value).into_owned()));
            }
        }
        self.of_pod(from, Some(container)).map(Some)
    }

    /// The value of a `fieldRef` or a `resourceFieldRef`.
    pub(super) fn of_pod(&self, from: &Value, own: Option<&Container>) -> Result<String> {
        let Some(path) = from["fieldRef"]["fieldPath"].as_str() else {
            return self.resource(&from["resourceFieldRef"], own);
        };
        let (metadata, workflow) = (&self.declared.metadata, &self.plan.workflow);
        let keyed = path.strip_prefix("metadata.").and_then(|rest| rest.strip_suffix("']")?.split_once("['"));
        Ok(match (path, keyed) {
            (_, Some((map, key))) => text(&metadata[map][key]).to_owned(),
            ("metadata.labels" | "metadata.annotations", _) => {
                let entries = metadata[&path["metadata.".len()..]].as_object().into_iter().flatten();
                entries.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("\n")
            }
            ("metadata.name", _) => self.plan.pod_name.clone(),
            ("metadata.namespace", _) => workflow.namespace.clone(),
            ("metadata.uid", _) => format!("{}-{}", workflow.uid, self.plan.node_id),
            ("spec.serviceAccountName", _) => self
                .declared
                .spec
                .rest
                .get("serviceAccountName")
                .and_then(Value::as_str)
                .unwrap_or("default")
                .to_owned(),
            ("spec.nodeName", _) => HOST_NAME.to_owned(),
            // A container's own address is known only once it runs. This one leads to it from inside.
            ("status.podIP" | "status.podIPs" | "status.hostIP" | "status.hostIPs", _) => "127.0.0.1".to_owned(),
            _ => bail!("a pod has no field {path}"),
        })
    }

    fn resource(&self, from: &Value, own: Option<&Container>) -> Result<String> {
        let (side, name) =
            text(&from["resource"]).split_once('.').context("its valueFrom has no source that is known here")?;
        let named = self.declared.spec.containers.iter().find(|each| from["containerName"] == *each.name);
        let resources = named.or(own).and_then(|container| container.rest.get("resources")).unwrap_or(&Value::Null);
        let amount = |value: &Value| argosy_pods::quantity(value.to_string().trim_matches('"'));
        let given = amount(&resources[side][name]).or(amount(&resources["limits"][name]));
        let given = given.or((side == "requests").then_some(0.0));
        let given = given.with_context(|| format!("it reads {side}.{name}, which the container does not set"))?;
        Ok((given / amount(&from["divisor"]).filter(|divisor| *divisor > 0.0).unwrap_or(1.0)).ceil().to_string())
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
