//! What flows between templates: parameters, artifacts and results.

use serde_json::Value;

use crate::{AnyString, List, Object, Text};

wire! {
    pub struct Parameter {
        name: Text,
        default: Option<AnyString>,
        value: Option<AnyString>,
        value_from: Option<Box<ValueFrom>>,
        global_name: Text,
        choices as "enum": List<AnyString>,
        description: Option<AnyString>,
    }

    /// Where a parameter's value comes from.
    pub struct ValueFrom {
        path: Text,
        json_path: Text,
        jq_filter: Text,
        event: Text,
        parameter: Text,
        supplied: Option<Object>,
        config_map_key_ref: Option<KeySelector>,
        default: Option<AnyString>,
        expression: Text,
    }

    /// One key of a ConfigMap or Secret.
    pub struct KeySelector {
        name: Text,
        key: Text,
        optional: Option<bool>,
    }

    /// A file or folder. Its location (`s3`, `git`, ...) stays in `unknown`.
    pub struct Artifact {
        name: Text,
        path: Text,
        mode: Option<i32>,
        from: Text,
        from_expression: Text,
        global_name: Text,
        archive: Option<Value>,
        optional: Option<bool>,
        sub_path: Text,
        recurse_mode: Option<bool>,
        artifact_gc as "artifactGC": Option<Value>,
        deleted: Option<bool>,
    }

    /// What a caller passes, or what a template takes.
    pub struct Arguments {
        parameters: List<Parameter>,
        artifacts: List<Artifact>,
    }

    pub struct Outputs {
        parameters: List<Parameter>,
        artifacts: List<Artifact>,
        result: Option<String>,
        exit_code: Option<String>,
    }
}

/// A template's inputs have the shape of the arguments that fill them.
pub type Inputs = Arguments;

impl Parameter {
    pub fn new(name: &str, value: impl Into<AnyString>) -> Self {
        Self { name: name.into(), value: Some(value.into()), ..Self::default() }
    }
}

impl Arguments {
    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }
}

impl Outputs {
    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }
}
