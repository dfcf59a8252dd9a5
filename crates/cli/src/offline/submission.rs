//! Picks the object to run, and makes the Workflow that a client would submit for it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use argosy_core::keys::{annotation, label};
use argosy_core::{API_VERSION, Parameter, Workflow, WorkflowSpec, WorkflowTemplateRef};
use argosy_expr::spelling;
use jiff::Timestamp;
use serde_json::Value;

use crate::manifests::{Kind, Manifests, Object, Path, decode};
use crate::output::plain;

/// The same in every run, so that the output is too.
const USUAL_START: Timestamp = Timestamp::constant(1_735_689_600, 0);
const UID: &str = "00000000-0000-4000-8000-000000000000";
/// As long as what the API server adds to a `generateName`.
const NAME_SUFFIX: &str = "local";
/// The API server cuts a longer `generateName` to this.
const LONGEST_PREFIX: usize = 58;
const MOST_LISTED: usize = 10;

/// The one that is named, or else the only one of the likeliest sort in the first path that has any.
pub(crate) fn pick<'a>(manifests: &'a Manifests, wanted: Option<&str>) -> anyhow::Result<&'a Object> {
    let full_name = |object: &Object| format!("{}/{}", object.kind.as_str(), object.name());
    let can_run = |object: &&Object| !matches!(object.kind, Kind::ConfigMap | Kind::WorkflowEventBinding);
    let mut found: Vec<_> = manifests.objects.iter().filter(can_run).collect();
    if let Some(wanted) = wanted {
        let help = spelling::suggestion(wanted, found.iter().flat_map(|it| [it.name().to_owned(), full_name(it)]));
        let is_wanted = |name: &str| name.trim_end_matches('-').eq_ignore_ascii_case(wanted.trim_end_matches('-'));
        found.retain(|object| is_wanted(object.name()) || is_wanted(&full_name(object)));
        if found.is_empty() {
            bail!("nothing in the files is named {wanted}{}", help.map(|help| format!("; {help}")).unwrap_or_default());
        }
    }
    if wanted.is_none() && manifests.is_first_idle && !found.is_empty() {
        bail!("the first path holds no workflow. Give the file to run first, or name the workflow with --workflow");
    }
    let rank = |object: &Object| {
        let is_first = manifests.sources[..manifests.first_sources].iter().any(|it| Arc::ptr_eq(it, &object.source));
        (!is_first, object.kind.is_template(), object.kind.is_template() && object.spec_value()["entrypoint"].is_null())
    };
    let best = found.iter().map(|object| rank(object)).min();
    found.retain(|object| Some(rank(object)) == best);
    match found[..] {
        [] => bail!("the files hold no Workflow, CronWorkflow, WorkflowTemplate or ClusterWorkflowTemplate"),
        [only] => Ok(only),
        _ => {
            let mut lines: Vec<_> = found.iter().take(MOST_LISTED).map(|object| format!("  {object}")).collect();
            lines.extend((found.len() > MOST_LISTED).then(|| format!("  and {} more", found.len() - MOST_LISTED)));
            bail!("give the file to run first, or name one of these with --workflow:\n{}", lines.join("\n"))
        }
    }
}

/// What the command line and the case add to the object.
pub(crate) struct Submission<'a> {
    pub name: Option<&'a str>,
    pub entrypoint: Option<&'a str>,
    /// Of two with one name, the later counts.
    pub parameters: Vec<(&'a str, &'a str)>,
    pub identity: Identity,
}

/// What the API server would give a workflow.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Identity {
    pub uid: String,
    /// What is added to a `generateName`.
    pub suffix: String,
    pub created: Timestamp,
}

impl Identity {
    pub(crate) fn simulated(start: Option<Timestamp>) -> Self {
        Self { uid: UID.into(), suffix: NAME_SUFFIX.into(), created: start.unwrap_or(USUAL_START) }
    }

    pub(crate) fn random() -> Self {
        let uid = uuid::Uuid::new_v4().to_string();
        Self { suffix: uid[..NAME_SUFFIX.len()].to_owned(), uid, created: Timestamp::now() }
    }

    fn generated(&self, prefix: &str) -> String {
        format!("{}{}", &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], self.suffix)
    }
}

impl Submission<'_> {
    /// The subject must be one that can be decoded.
    pub(crate) fn workflow(&self, manifests: &Manifests, subject: &Object) -> anyhow::Result<Workflow> {
        let decoded = subject.decoded().map_err(|remark| anyhow!("{}", remark.message))?;
        let start = self.identity.created;
        let mut workflow = Workflow { api_version: API_VERSION.into(), kind: "Workflow".into(), ..Workflow::default() };
        let Workflow { metadata, spec, .. } = &mut workflow;
        if subject.kind.is_template() {
            let cluster_scope = (subject.kind == Kind::ClusterWorkflowTemplate).then_some(true);
            spec.workflow_template_ref =
                Some(WorkflowTemplateRef { name: subject.name().into(), cluster_scope, ..Default::default() });
            metadata.name = self.identity.generated(&format!("{}-", subject.name())).into();
        } else if subject.kind == Kind::CronWorkflow {
            *metadata = decode(&subject.value["spec"]["workflowMetadata"], Path::default()).unwrap_or_default();
            metadata.name = format!("{}-{}", subject.name(), start.as_second()).into();
            metadata.labels.insert(label::CRON_WORKFLOW.into(), subject.name().into());
            metadata.annotations.insert(annotation::SCHEDULED_TIME.into(), start.to_string());
            *spec = WorkflowSpec::clone(&decoded.spec);
        } else {
            *metadata = decoded.metadata.clone();
            *spec = WorkflowSpec::clone(&decoded.spec);
            metadata.name =
                metadata.name.get().map_or_else(|| self.identity.generated(subject.name()), String::from).into();
        }
        if let Some(name) = self.name {
            metadata.name = name.into();
        }
        metadata.namespace = decoded.metadata.namespace.get().unwrap_or("default").into();
        metadata.uid = self.identity.uid.as_str().into();
        metadata.creation_timestamp = Some(start.into());
        // One that is submitted suspended is resumed at once.
        spec.suspend = None;
        if let Some(entrypoint) = self.entrypoint {
            spec.entrypoint = entrypoint.into();
        }
        let inherited = manifests.home(subject).decoded().map_or(&*decoded.spec, |home| &home.spec);
        self.set_parameters(manifests, spec, inherited)?;
        Ok(workflow)
    }

    /// A line that names what was submitted besides the files, since a fault may be there.
    pub(crate) fn changes(&self) -> String {
        let entrypoint = self.entrypoint.map(|name| format!("the entrypoint {name}"));
        let parameters = self.parameters.iter().map(|(name, value)| format!("{name}={value:?}"));
        let all = entrypoint.into_iter().chain(parameters).collect::<Vec<_>>().join(", ");
        if all.is_empty() { all } else { format!("It was submitted with {}\n", plain(&all)) }
    }

    fn set_parameters(
        &self,
        manifests: &Manifests,
        spec: &mut WorkflowSpec,
        inherited: &WorkflowSpec,
    ) -> anyhow::Result<()> {
        let entrypoint = inherited.template(spec.entrypoint.get().unwrap_or(&inherited.entrypoint));
        let defaults = manifests.config.workflow_defaults.iter().flat_map(|defaults| defaults.spec.parameters());
        let declared = spec.parameters().iter().chain(inherited.parameters()).chain(defaults);
        let inputs = entrypoint.iter().flat_map(|it| it.input_parameters());
        let known: Vec<_> = declared.chain(inputs).map(|it| it.name.to_string()).collect();
        for &(name, value) in &self.parameters {
            if !known.iter().any(|known| known == name)
                && !manifests.sources.iter().any(|it| it.may_read_parameter(name))
            {
                let help = spelling::suggestion(name, &known).map(|help| format!("; {help}"));
                bail!("the workflow has no parameter {name}{}", help.unwrap_or_default());
            }
            let parameters = &mut spec.arguments.get_or_insert_default().parameters;
            match parameters.iter_mut().find(|parameter| parameter.name == name) {
                Some(parameter) => {
                    parameter.value = Some(value.into());
                    parameter.value_from = None;
                }
                None => parameters.push(Parameter::new(name, value)),
            }
        }
        let all = || spec.parameters().iter().chain(inherited.parameters());
        let given = all().filter(|it| it.value.is_some() || it.value_from.is_some());
        let given: HashSet<&str> = given.map(|parameter| parameter.name.as_str()).collect();
        match all().find(|parameter| !given.contains(parameter.name.as_str())) {
            Some(Parameter { name, .. }) => bail!("the parameter {name} has no value: give it with -p {name}=VALUE"),
            None => Ok(()),
        }
    }
}

/// The subject with the submitted entrypoint and arguments, to find the faults for which the workflow was refused.
pub(crate) fn as_submitted(subject: &Object, submitted: &WorkflowSpec) -> Object {
    subject.with_spec(|spec| {
        if let Some(entrypoint) = submitted.entrypoint.get() {
            spec["entrypoint"] = entrypoint.into();
        }
        if !subject.kind.is_template() {
            spec["arguments"] = serde_json::to_value(&submitted.arguments).unwrap_or(Value::Null);
        }
    })
}
