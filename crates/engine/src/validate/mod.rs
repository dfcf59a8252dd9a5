//! Finds what is wrong with a spec before anything runs.

use std::fmt;

use argosy_core::{ObjectMeta, WorkflowSpec};

use crate::library::{Call, Library, Reach, Target};

/// One thing that is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.path, self.message)
    }
}

/// The problems of an assembled spec.
pub fn validate(metadata: &ObjectMeta, spec: &WorkflowSpec, library: &Library) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut report = |path: &str, message: String| problems.push(Problem { path: path.to_owned(), message });
    if metadata.name.len() > 63 {
        report("metadata.name", "must not be more than 63 characters long".to_owned());
    }
    if spec.entrypoint.is_empty() {
        report("spec.entrypoint", "is required".to_owned());
    } else if Reach::new(spec, library).target(Reach::OWN, Call::local(&spec.entrypoint)) == Target::Undefined {
        report("spec.entrypoint", format!("template name '{}' undefined", spec.entrypoint));
    }
    problems
}

/// The fields that are valid but not honoured yet.
pub fn unsupported(spec: &WorkflowSpec, library: &Library) -> Vec<Problem> {
    let reach = Reach::new(spec, library);
    let data = reach.templates.iter().filter(|reached| reached.template.data.is_some());
    data.map(|reached| {
        let home = reach.key(reached.home).map(|key| format!("{key}.")).unwrap_or_default();
        Problem {
            path: format!("{home}templates.{}.data", reached.template.name),
            message: "is not supported yet".into(),
        }
    })
    .collect()
}
