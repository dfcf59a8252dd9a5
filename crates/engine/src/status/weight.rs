//! A node's *weight*: about how many bytes it takes, as JSON and in memory alike. Weighing reads no long text through.

use argosy_core::{Artifact, NodeStatus, Object, Parameter};
use serde_json::Value;

/// The fields of a node that are never long.
const NODE_BYTES: usize = 320;
const PARAMETER_BYTES: usize = 48;
const ARTIFACT_BYTES: usize = 96;
/// An object in memory, however few fields it has, spread over a node's three copies.
const OBJECT_BYTES: usize = 192;
const VALUE_BYTES: usize = 16;
const SAMPLES: usize = 32;

/// The weights of a run's nodes, added up.
#[derive(Default)]
pub(super) struct Weights {
    pub total: usize,
    pub at_last_write: usize,
    /// Of the nodes that have changed since then.
    pub changed: usize,
}

impl Weights {
    pub(super) fn reweigh(&mut self, before: usize, now: usize, has_changed: bool) {
        self.total = self.total + now - before;
        if has_changed {
            self.changed = self.changed + now - before;
        }
    }

    pub(super) fn note_write(&mut self) {
        self.at_last_write = self.total;
        self.changed = 0;
    }
}

pub(super) fn of_node(node: &NodeStatus) -> usize {
    let links = (node.children.len() + node.outbound_nodes.len()) * (node.id.len() + VALUE_BYTES);
    let texts = [&node.name, &node.display_name, &node.template_name, &node.message, &node.usage];
    let texts = texts.into_iter().chain(node.memoization_status.as_ref().map(|status| &status.key));
    let inputs = node.inputs.as_deref().map_or(0, |inputs| of_data(&inputs.parameters, &inputs.artifacts));
    let outputs = node.outputs.as_deref().map_or(0, |outputs| {
        of_data(&outputs.parameters, &outputs.artifacts) + outputs.result.as_deref().map_or(0, of_text)
    });
    NODE_BYTES + links + texts.map(|text| of_text(text)).sum::<usize>() + inputs + outputs
}

pub(crate) fn of_data(parameters: &[Parameter], artifacts: &[Artifact]) -> usize {
    let of_parameter = |parameter: &Parameter| {
        let texts = [&parameter.value, &parameter.default, &parameter.description].into_iter().flatten();
        let texts = texts.chain(&parameter.choices).map(|text| VALUE_BYTES + of_text(text));
        let fallback = parameter.value_from.as_ref().and_then(|from| from.default.as_deref()).map_or(0, of_text);
        PARAMETER_BYTES + parameter.name.len() + texts.sum::<usize>() + fallback + of_object(&parameter.unknown)
    };
    let of_artifact = |artifact: &Artifact| {
        let texts = [&artifact.name, &artifact.path, &artifact.from, &artifact.from_expression, &artifact.sub_path];
        ARTIFACT_BYTES + texts.map(|text| text.len()).iter().sum::<usize>() + of_object(&artifact.unknown)
    };
    parameters.iter().map(of_parameter).chain(artifacts.iter().map(of_artifact)).sum()
}

fn of_object(fields: &Object) -> usize {
    fields.iter().map(|(key, value)| key.len() + of_json(value)).sum()
}

fn of_json(json: &Value) -> usize {
    match json {
        Value::String(text) => VALUE_BYTES + of_text(text),
        Value::Array(items) => VALUE_BYTES + items.iter().map(of_json).sum::<usize>(),
        Value::Object(fields) => OBJECT_BYTES + of_object(fields),
        _ => VALUE_BYTES,
    }
}

/// JSON spells most control characters with six bytes. A sample tells how many of them a long text has.
fn of_text(text: &str) -> usize {
    if text.len() < SAMPLES * SAMPLES {
        return text.len();
    }
    let stride = (text.len() / SAMPLES) | 1;
    let escapes = text.as_bytes().iter().step_by(stride).map(|byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        ..b' ' => 5,
        _ => 0,
    });
    text.len() + stride * escapes.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_estimate_is_near_the_json_wherever_the_bulk_lies() {
        for bulk in ["x".repeat(100_000), "\u{1}".repeat(100_000), "\"".repeat(100_000)] {
            for node in [
                json!({"name": bulk}),
                json!({"message": bulk}),
                json!({"inputs": {"parameters": [{"name": "p", "value": bulk, "default": bulk, "enum": [bulk]}]}}),
                json!({"inputs": {"artifacts": [{"name": "a", "raw": {"data": bulk}}]}}),
                json!({"outputs": {"result": bulk, "parameters": [{"name": "p", "valueFrom": {"default": bulk}}]}}),
            ] {
                let (size, estimate) = (node.to_string().len(), of_node(&serde_json::from_value(node).unwrap()));
                assert!(estimate.abs_diff(size) < size / 10, "{estimate} for {size}");
            }
        }
    }
}
