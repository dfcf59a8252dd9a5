//! Narrows a problem down to the name that is wrong, and says which was meant.

use argosy_core::{Step, Template, TemplateRef, WorkflowTemplateRef};
use argosy_engine::library::LibraryKey;
use argosy_engine::validate::ProblemKind;
use argosy_expr::spelling::{nearest, suggestion};
use serde::Deserialize;
use serde_json::Value;

use crate::manifests::{Kind, Manifests, Mark, Object, Remark};

const WORKFLOW_VARIABLES: &str = "name namespace uid status failures duration priority mainEntrypoint \
    serviceAccountName creationTimestamp scheduledTime parameters labels annotations";
const STEP_VARIABLES: &str =
    "id ip status exitCode startedAt finishedAt hostNodeName outputs.result outputs.parameters";

#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub manifests: &'a Manifests,
    /// The object that is being checked.
    pub user: &'a Object,
    /// The object that has the problem's place.
    pub owner: &'a Object,
}

pub(super) fn improve(site: Site<'_>, kind: &ProblemKind, remark: Remark) -> Remark {
    let word = |name: &str| Mark::Word(name.to_owned());
    let values = remark.path.through(&site.owner.value);
    let here = values[values.len() - 1];
    // Points at the field that holds the wrong name, because the step's own name may be the same word.
    let within = |remark: Remark, keys: &[&str]| match keys.iter().find(|key| !here[key].is_null()) {
        Some(key) => Remark { path: remark.path.key(key), ..remark },
        None => remark,
    };
    match kind {
        ProblemKind::UndefinedTemplate(name) => {
            let templates = names(&site.manifests.home(site.owner).spec_value()["templates"]);
            within(remark, &["template"]).help(suggestion(name, templates))
        }
        ProblemKind::UndefinedTemplateRef => {
            let reference = TemplateRef::deserialize(&here["templateRef"]).unwrap_or_default();
            let (key, help) = site.fix_reference(&reference);
            Remark { path: remark.path.key("templateRef").key(key), ..remark }.help(help)
        }
        ProblemKind::UndefinedWorkflowTemplate => {
            let reference = WorkflowTemplateRef::deserialize(here).unwrap_or_default();
            within(remark, &["name"]).help(site.fix_library(&(&reference).into()))
        }
        ProblemKind::BadDependency(name) => {
            let siblings = values.iter().rev().find_map(|value| value.get("tasks").or(value.get("containers")));
            let help = suggestion(name, siblings.into_iter().flat_map(names));
            within(remark, &["depends", "dependencies"]).marking(word(name)).help(help)
        }
        ProblemKind::UndefinedVariable(name) => {
            let known = site.variables(&values);
            let help = suggestion(name, &known).or_else(|| {
                let whole =
                    known.iter().find_map(|it| it.strip_prefix(name.as_str())?.strip_prefix('-')?.split('.').next())?;
                let (map, start) = name.rsplit_once('.').filter(|_| remark.message.contains("expression"))?;
                Some(format!("a name with a dash needs brackets in an expression: {map}['{start}-{whole}']"))
            });
            remark.marking(word(name)).help(help)
        }
        ProblemKind::ReadTooEarly(name) => {
            let (root, step) = (name.split('.').next(), name.split('.').nth(1).unwrap_or_default());
            let help = match root {
                Some("tasks") => format!("add `{step}` to the task's `depends` or `dependencies`"),
                _ => "begin a new group for this step, with `- -`".to_owned(),
            };
            remark.marking(word(step)).help(help)
        }
        ProblemKind::MissingInput { list, name } => {
            let arguments = here.get("arguments").unwrap_or(&site.user.spec_value()["arguments"]);
            let given = nearest(name, names(&arguments[list]));
            remark.help(given.map(|given| format!("did you mean `{name}` for `{given}`?")))
        }
        ProblemKind::UnknownField(key) => Remark { path: remark.path.key(key), ..remark }.marking(Mark::Key),
        ProblemKind::WrongKey => remark.marking(Mark::Key),
        ProblemKind::BadName(name) if !here.is_string() => remark.marking(word(name)),
        ProblemKind::NotOneOf(choices) => remark.help(here.as_str().and_then(|given| suggestion(given, *choices))),
        ProblemKind::BadName(_) | ProblemKind::Invalid => remark,
    }
}

impl Site<'_> {
    /// The field of the reference that is wrong, and what to do.
    pub(super) fn fix_reference(self, reference: &TemplateRef) -> (&'static str, Option<String>) {
        match self.manifests.find_template(self.user, &reference.into()) {
            Some(library) => ("template", suggestion(&reference.template, names(&library.spec_value()["templates"]))),
            None => ("name", Some(self.fix_library(&reference.into()))),
        }
    }

    fn fix_library(self, key: &LibraryKey) -> String {
        let (kind, manifests) = (Kind::of_library(key), self.manifests);
        let other_scope = LibraryKey { cluster: !key.cluster, name: key.name.clone() };
        if let Some(elsewhere) = manifests.named(kind, &key.name).next() {
            format!("{elsewhere} is in another namespace, {}", elsewhere.namespace())
        } else if let Some(other) = manifests.find_template(self.user, &other_scope) {
            format!("for {other}, set `clusterScope: {}`", other_scope.cluster)
        } else {
            let known = manifests.of_kind(kind).map(Object::name);
            suggestion(&key.name, known).unwrap_or_else(|| match manifests.has_asked_cluster {
                true => format!("neither the files nor the cluster have {key}"),
                false => format!("give the file of {key} too"),
            })
        }
    }

    /// The variables that can be read at the end of these values.
    fn variables(self, values: &[&Value]) -> Vec<String> {
        let mut variables: Vec<_> = WORKFLOW_VARIABLES.split(' ').map(|name| format!("workflow.{name}")).collect();
        variables.push("pod.name".to_owned());
        for object in [self.user, self.manifests.home(self.user)] {
            let Ok(decoded) = object.decoded() else { continue };
            variables.extend(decoded.spec.parameters().iter().map(|it| format!("workflow.parameters.{}", it.name)));
            variables.extend(decoded.metadata.labels.keys().map(|key| format!("workflow.labels.{key}")));
            variables.extend(decoded.metadata.annotations.keys().map(|key| format!("workflow.annotations.{key}")));
            for template in &decoded.spec.templates {
                let parameters = template.output_parameters().iter().map(|it| ("parameters", &it.global_name));
                let artifacts = template.output_artifacts().iter().map(|it| ("artifacts", &it.global_name));
                variables
                    .extend(parameters.chain(artifacts).map(|(list, name)| format!("workflow.outputs.{list}.{name}")));
            }
        }
        for value in values {
            for list in ["parameters", "artifacts"] {
                variables.extend(names(&value["inputs"][list]).map(|name| format!("inputs.{list}.{name}")));
            }
            let fields = value["withItems"][0].as_object().into_iter().flat_map(|item| item.keys());
            variables.extend(fields.map(|field| format!("item.{field}")));
            if value["steps"].is_array() || value["dag"].is_object() {
                let template = Template::deserialize(*value).unwrap_or_default();
                let root = if template.dag.is_some() { "tasks" } else { "steps" };
                variables.extend(template.calls().flat_map(|step| self.step_variables(root, step)));
            }
        }
        variables
    }

    fn step_variables(self, root: &str, step: &Step) -> Vec<String> {
        let named = || Some(self.manifests.callee(self.owner, &step.template, step.template_ref.as_ref())?.1);
        let mut fields: Vec<_> = STEP_VARIABLES.split(' ').map(String::from).collect();
        if let Some(callee) = step.inline.as_deref().or_else(named) {
            fields.extend(callee.output_parameters().iter().map(|it| format!("outputs.parameters.{}", it.name)));
            fields.extend(callee.output_artifacts().iter().map(|it| format!("outputs.artifacts.{}", it.name)));
        }
        fields.iter().map(|field| format!("{root}.{}.{field}", step.name)).collect()
    }
}

pub(super) fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(|item| item["name"].as_str())
}
