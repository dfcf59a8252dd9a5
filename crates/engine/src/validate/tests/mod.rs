//! The validator's verdicts.

mod examples;
mod resources;
mod scale;
mod tables;

use std::sync::Arc;

use argosy_core::yaml;
use serde::de::DeserializeOwned;

use super::Problem;
use crate::library::{Library, LibraryKey};

/// The WorkflowTemplate `tools`.
const TOOLS: &str = "
    templateDefaults: {script: {image: python}}
    templates:
    - {name: greet, inputs: {parameters: [{name: who}]}, script: {source: '{{inputs.parameters.who}}'}}
    - {name: outer, steps: [[{name: a, template: broken}]]}
    - {name: broken, container: {}}
    - name: pack
      container: {image: a}
      nodeSelector: {kubernetes.io/os: windows}";

fn read<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
}

/// Has `tools`, and knows that there is no `gone`.
fn library() -> Library {
    let mut library = Library::default();
    library.insert(LibraryKey { cluster: false, name: "tools".to_owned() }, Some(Arc::new(read(TOOLS))));
    library.insert(LibraryKey { cluster: false, name: "gone".to_owned() }, None);
    library
}

fn texts(problems: Vec<Problem>) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}
