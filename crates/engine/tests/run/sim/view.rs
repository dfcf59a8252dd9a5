//! Reads the stored status for assertions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Sim;

impl Sim {
    pub(crate) fn status(&self) -> &Value {
        &self.workflow["status"]
    }

    pub(crate) fn phase(&self) -> &str {
        self.status()["phase"].as_str().unwrap_or_default()
    }

    pub(crate) fn message(&self) -> &str {
        self.status()["message"].as_str().unwrap_or_default()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Value> {
        self.status()["nodes"].as_object().into_iter().flat_map(|nodes| nodes.values())
    }

    /// The node of this name, or `null`.
    pub(crate) fn node(&self, name: &str) -> &Value {
        self.nodes().find(|node| node["name"] == name).unwrap_or(&Value::Null)
    }

    pub(crate) fn id(&self, name: &str) -> String {
        self.node(name)["id"].as_str().unwrap().to_owned()
    }

    pub(crate) fn input(&self, name: &str) -> &str {
        let node = self.node(name);
        node["inputs"]["parameters"][0]["value"]
            .as_str()
            .unwrap_or_else(|| panic!("{name} has no input: {:#}", self.status()))
    }

    /// The names of the nodes that one of a node's lists refers to, sorted.
    pub(crate) fn linked(&self, name: &str, list: &str) -> Vec<&str> {
        let ids = self.node(name)[list].as_array().into_iter().flatten();
        let mut names: Vec<&str> =
            ids.map(|id| self.status()["nodes"][id.as_str().unwrap()]["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names
    }

    /// The names of the nodes whose pods were created, in order.
    pub(crate) fn started(&self) -> Vec<&str> {
        self.plans.iter().map(|plan| plan.node_name.as_str()).collect()
    }

    pub(crate) fn pod_of(&self, node: &str) -> String {
        self.plans.iter().rfind(|plan| plan.node_name == node).unwrap().pod_name.clone()
    }

    /// Checks the phases of some nodes, with `absent` for one that must not exist.
    #[track_caller]
    pub(crate) fn assert_phases(&self, expected: &[(&str, &str)]) {
        for (name, phase) in expected {
            assert_eq!(self.node(name)["phase"].as_str().unwrap_or("absent"), *phase, "{name} in {:#}", self.status());
        }
    }

    /// All that must not depend on timing.
    pub(crate) fn result(&self) -> Value {
        let nodes: BTreeMap<&str, Value> = self
            .nodes()
            .map(|node| {
                let name = node["name"].as_str().unwrap();
                let fields = [
                    "id",
                    "type",
                    "phase",
                    "message",
                    "displayName",
                    "boundaryID",
                    "inputs",
                    "outputs",
                    "progress",
                    "nodeFlag",
                ];
                (
                    name,
                    json!([
                        fields.map(|field| &node[field]),
                        self.linked(name, "children"),
                        self.linked(name, "outboundNodes")
                    ]),
                )
            })
            .collect();
        json!({"phase": self.phase(), "message": self.message(), "outputs": self.status()["outputs"], "progress": self.status()["progress"], "nodes": nodes})
    }
}
