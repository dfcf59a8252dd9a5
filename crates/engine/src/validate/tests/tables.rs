//! Runs the cases of `cases.yaml`.

use argosy_core::{ObjectMeta, Template, WorkflowSpec};
use serde::Deserialize;

use super::{library, read, texts};
use crate::validate::{unsupported, validate};

/// What every case may call.
const TEMPLATES: &str = "
    - {name: work, container: {image: a}, outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}}
    - {name: take, inputs: {parameters: [{name: in}]}, suspend: {}}";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    main: Option<Template>,
    spec: WorkflowSpec,
    problems: Vec<String>,
    unsupported: Vec<String>,
}

#[test]
fn each_case_has_exactly_its_problems() {
    let metadata: ObjectMeta = read("{name: wf, labels: {team: a}}");
    let library = library();
    let mut surprises = Vec::new();
    for (claim, case) in read::<std::collections::BTreeMap<String, Case>>(include_str!("cases.yaml")) {
        let mut spec = case.spec;
        if let Some(main) = case.main {
            spec.entrypoint = "main".into();
            spec.templates.push(Template { name: "main".into(), ..main });
        }
        spec.templates.edit().extend(read::<Vec<Template>>(TEMPLATES));
        let verdicts =
            [(validate(&metadata, &spec, &library), case.problems), (unsupported(&spec, &library), case.unsupported)];
        for (found, expected) in verdicts.map(|(found, expected)| (texts(found), expected)) {
            if found.len() != expected.len()
                || !found.iter().zip(&expected).all(|(found, start)| found.starts_with(start))
            {
                surprises.push(format!("{claim}: {found:#?}"));
            }
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}
