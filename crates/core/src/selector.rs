//! Kubernetes' label selectors, in the form that objects and settings hold them.

use serde::{Deserialize, Serialize};

use crate::{AnyString, Dict, List};

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Dict<AnyString>,
    match_expressions: List<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: List<AnyString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// `label` gives the value of one of the object's labels.
    pub fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let holds = |requirement: &Requirement| {
            let found = label(&requirement.key);
            let is_listed = requirement.values.iter().any(|value| Some(value.as_str()) == found);
            match requirement.operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => found.is_some(),
                Operator::DoesNotExist => found.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value.as_str()))
            && self.match_expressions.iter().all(holds)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selects(selector: Value) -> bool {
        LabelSelector::deserialize(selector).unwrap().selects(|key| (key == "team").then_some("blue"))
    }

    #[test]
    fn every_requirement_must_hold() {
        let test = |key, operator, values: &[&str]| {
            selects(json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]}))
        };
        assert!(selects(json!({})) && selects(json!({"matchLabels": {"team": "blue"}})));
        assert!(!selects(json!({"matchLabels": {"team": "blue", "tier": ""}})));
        assert!(test("team", "In", &["red", "blue"]) && !test("team", "In", &["red"]) && !test("tier", "In", &[""]));
        assert!(
            test("team", "NotIn", &["red"]) && test("tier", "NotIn", &["red"]) && !test("team", "NotIn", &["blue"])
        );
        assert!(test("team", "Exists", &[]) && !test("tier", "Exists", &[]));
        assert!(test("tier", "DoesNotExist", &[]) && !test("team", "DoesNotExist", &[]));
    }

    #[test]
    fn an_unknown_operator_is_refused() {
        assert!(LabelSelector::deserialize(json!({"matchExpressions": [{"key": "a", "operator": "Is"}]})).is_err());
    }
}
