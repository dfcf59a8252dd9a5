//! Judges one object, with no I/O. Only what is wrong for certain, and is new, can be refused.

use std::borrow::Cow;

use argosy_core::config::Config;
use argosy_core::{CronWorkflow, WorkflowSpec, WorkflowTemplate};
use argosy_engine::library::{Library, LibraryKey};
use argosy_engine::schedule::CATCH_UP;
use argosy_engine::validate::{self, Problem, unsupported, validate_cron, validate_template, validate_workflow};
use argosy_runtime::decode;

use crate::Mode;
use crate::review::{Answer, Kind, Undecoded};

/// An object without its status, or why it cannot be decoded.
pub(crate) enum Subject {
    Workflow(Box<WorkflowTemplate>),
    Template(Box<WorkflowTemplate>),
    Cron(Box<CronWorkflow>),
    Malformed(String),
}

/// Whether the validator could say anything of one that it would not say of the other.
pub(crate) fn differ(new: &Undecoded<'_>, old: &Undecoded<'_>) -> bool {
    new.spec() != old.spec() || new.metadata.annotations.get(CATCH_UP) != old.metadata.annotations.get(CATCH_UP)
}

impl Subject {
    pub(crate) fn new(kind: Kind, object: &Undecoded<'_>) -> Self {
        let (json, metadata) = (format!("{{\"spec\":{}}}", object.spec()), object.metadata.clone());
        let subject = if kind == Kind::CronWorkflow {
            decode(json.as_bytes()).map(|cron| Self::Cron(Box::new(CronWorkflow { metadata, ..cron })))
        } else {
            let variant = if kind == Kind::Workflow { Self::Workflow } else { Self::Template };
            decode(json.as_bytes()).map(|holder| variant(Box::new(WorkflowTemplate { metadata, ..holder })))
        };
        subject.unwrap_or_else(Self::Malformed)
    }

    pub(crate) fn spec(&self) -> Option<&WorkflowSpec> {
        match self {
            Self::Workflow(holder) | Self::Template(holder) => Some(&holder.spec),
            Self::Cron(cron) => cron.spec.as_ref().map(|spec| &spec.workflow_spec),
            Self::Malformed(_) => None,
        }
    }

    /// `library` has the templates that were found, and `absent` names those that were not.
    pub(crate) fn judge(
        &self,
        old: Option<&Self>,
        library: &Library,
        absent: &[LibraryKey],
        config: &Config,
        mode: Mode,
    ) -> Answer {
        let mut problems = self.problems(library, config);
        let mut refused = Vec::new();
        if mode == Mode::Enforce && !problems.is_empty() {
            // Any template may be changed by a later object of the same batch.
            let alone = self.problems(&Library::default(), config);
            let inherited = old.map(|old| old.problems(&Library::default(), config)).unwrap_or_default();
            let is_certain = |problem: &Problem| !problem.is_beyond_argo && alone.contains(problem);
            refused.extend(problems.extract_if(.., |problem| is_certain(problem) && !inherited.contains(problem)));
        }
        problems.extend(self.spec().into_iter().flat_map(|spec| unsupported(spec, library)));
        problems.extend(self.spec().into_iter().flat_map(validate::warnings));
        if let Self::Cron(cron) = self {
            problems.extend(validate::cron_warnings(cron));
        }
        let absences = absent.iter().map(|key| format!("{key} does not exist yet"));
        let refusal = (!refused.is_empty()).then(|| Vec::from_iter(refused.iter().map(Problem::to_string)).join("; "));
        let warnings = problems.iter().map(Problem::to_string).chain(absences).collect();
        Answer { refusal, warnings, patch: Vec::new() }
    }

    fn problems(&self, library: &Library, config: &Config) -> Vec<Problem> {
        match self {
            Self::Workflow(workflow) => {
                let mut config = Cow::Borrowed(config);
                // Which fields may go with a reference also depends on the workflow-controller's environment.
                if workflow.spec.workflow_template_ref.is_some() && config.workflow_restrictions.is_some() {
                    config.to_mut().workflow_restrictions = None;
                }
                validate_workflow(&workflow.metadata, &workflow.spec, library, &config)
            }
            Self::Template(template) => validate_template(&template.metadata, &template.spec, library, config),
            Self::Cron(cron) => validate_cron(cron, library, config),
            Self::Malformed(error) => {
                let (path, message) = error.split_once(' ').unwrap_or(("spec", error));
                // Go's decoder goes far deeper.
                let is_beyond_argo = message.contains("recursion limit");
                let kind = validate::ProblemKind::Invalid;
                vec![Problem { kind, path: path.to_owned(), message: message.to_owned(), is_beyond_argo }]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use argosy_core::yaml;
    use serde_json::json;

    use super::*;

    const SOUND: &str = "{entrypoint: t, templates: [{name: t, suspend: {}}]}";
    const BROKEN: &str = "{entrypoint: other, templates: [{name: t, suspend: {}}]}";

    fn subject(kind: Kind, spec: &str) -> Subject {
        let object = json!({"metadata": {"name": "a"}, "spec": yaml::parse(spec).unwrap(), "status": {"active": 7}});
        Subject::new(kind, &serde_json::from_str(&object.to_string()).unwrap())
    }

    /// The refusal, and the number of warnings. The WorkflowTemplate `tools` has a template `t`.
    fn judge(kind: Kind, spec: &str, old: Option<&str>, mode: Mode) -> (Option<String>, usize) {
        let mut library = Library::default();
        let tools = subject(Kind::WorkflowTemplate, SOUND).spec().cloned().map(Arc::new);
        library.insert(LibraryKey { cluster: false, name: "tools".to_owned() }, tools);
        let old = old.map(|old| subject(kind, old));
        let answer = subject(kind, spec).judge(old.as_ref(), &library, &[], &Config::default(), mode);
        (answer.refusal, answer.warnings.len())
    }

    #[test]
    fn a_mistake_in_any_kind_is_refused_or_warned_of_by_mode() {
        for kind in [Kind::Workflow, Kind::WorkflowTemplate, Kind::ClusterWorkflowTemplate, Kind::CronWorkflow] {
            let wrap = |spec: &str| match kind {
                Kind::CronWorkflow => format!("{{schedule: '@daily', workflowSpec: {spec}}}"),
                _ => spec.to_owned(),
            };
            let message = "spec.entrypoint template name 'other' undefined".to_owned();
            assert_eq!(judge(kind, &wrap(SOUND), None, Mode::Enforce), (None, 0));
            assert_eq!(judge(kind, &wrap(BROKEN), None, Mode::Enforce), (Some(message), 0));
            assert_eq!(judge(kind, &wrap(BROKEN), None, Mode::Warn), (None, 1));
        }
    }

    #[test]
    fn a_delay_or_a_condition_that_cannot_work_is_warned_of() {
        let spec = SOUND.replacen('{', "{podGC: {deleteDelayDuration: 1d}, ", 1);
        assert_eq!(judge(Kind::Workflow, &spec, None, Mode::Enforce), (None, 1));
        let cron =
            format!("{{schedule: '@daily', when: '1 <', stopStrategy: {{expression: failed}}, workflowSpec: {spec}}}");
        assert_eq!(judge(Kind::CronWorkflow, &cron, None, Mode::Enforce), (None, 3));
    }

    #[test]
    fn a_field_of_the_wrong_type_is_named() {
        let (refusal, _) = judge(Kind::Workflow, "{templates: [{name: []}]}", None, Mode::Enforce);
        assert_eq!(refusal.unwrap(), "spec.templates[0].name: invalid type: sequence, expected a string");
    }

    #[test]
    fn what_depends_on_another_object_or_would_run_in_argo_is_only_warned_of() {
        for (template, warnings) in [
            ("steps: [[{name: a, templateRef: {name: tools, template: added-later}}]]", 1),
            ("steps: [[{name: a, templateRef: {name: applied-later, template: t}}]]", 0),
            ("suspend: {}, synchronization: {mutex: {name: m}}", 0),
            ("container: {image: a}, nodeSelector: {kubernetes.io/os: windows}", 1),
        ] {
            let spec = format!("{{entrypoint: t, templates: [{{name: t, {template}}}]}}");
            assert_eq!(judge(Kind::Workflow, &spec, None, Mode::Enforce), (None, warnings), "{template}");
        }
    }

    #[test]
    fn an_update_is_refused_only_for_a_mistake_that_it_adds() {
        let cron = |fields: &str| format!("{{{fields}, workflowSpec: {BROKEN}}}");
        let old = cron("schedule: '@daily'");
        assert_eq!(
            judge(Kind::CronWorkflow, &cron("schedule: '@daily', suspend: true"), Some(&old), Mode::Enforce),
            (None, 1)
        );
        let (refusal, _) = judge(Kind::CronWorkflow, &cron("schedule: '@never'"), Some(&old), Mode::Enforce);
        assert_eq!(
            refusal.unwrap(),
            "spec.schedule cron schedule @never is malformed: unrecognized descriptor: @never"
        );
    }
}
