//! A mock file. Each of its documents is a case: what to submit, what the steps do, and what must come of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use argosy_core::{Dict, List, Template, Text};
use argosy_expr::spelling;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::address::{Datum, Selector};
use super::expect::Expectations;
use super::mocks::Mock;
use crate::lint::place_faults;
use crate::manifests::schema::Schema;
use crate::manifests::{Contents, Finding, Manifests, Mark, Path, Remark, Source, decode};

const FIELDS: &str = "\
Selector = step template item:datum index:int attempt:int
Case = name entrypoint parameters:{datum} artifacts:{datum} startsAt mocks:[Mock] expect:Expectations
Exit = exitCode:int message duration:count
Mock = +Selector +Exit inputs:{datum} call:int result:datum outputs:{datum} error pending:count containers:{Exit}
Expectations = phase message outputs:{datum} pods:int within:count steps:[StepExpectation]
StepExpectation = +Selector phase message inputs:{datum} outputs:{datum} result:datum count:int attempts:int
  command:any inputArtifacts:{datum} outputArtifacts:{datum}
";

/// What stands in a node's name for an exit handler, and before the name of a hook.
const HOOKS: [&str; 2] = ["onExit", "hooks"];
const PHASES: [&str; 7] = ["Succeeded", "Failed", "Error", "Skipped", "Omitted", "Running", "Pending"];

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::parse(FIELDS));

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Case {
    pub name: Text,
    pub entrypoint: Option<String>,
    pub parameters: Dict<Datum>,
    /// The keys of input artifacts.
    pub artifacts: Dict<Datum>,
    pub starts_at: Option<Timestamp>,
    pub mocks: List<Mock>,
    pub expect: Option<Expectations>,
    /// The file, and the number of the document.
    #[serde(skip)]
    origin: Option<(Arc<Source>, usize)>,
}

impl Case {
    /// Nothing, for the case that stands in when there is no mock file.
    pub(crate) fn place(&self, remark: Remark) -> Option<Finding> {
        self.origin.as_ref().map(|(source, document)| source.place(*document, remark))
    }

    pub(crate) fn title(&self) -> Option<String> {
        let (source, document) = self.origin.as_ref()?;
        Some(self.name.get().map_or_else(|| format!("{}, case {}", source.name, document + 1), String::from))
    }
}

/// The cases in a file, and what is wrong with it.
pub(crate) fn read(file: &std::path::Path, names: &Names<'_>) -> anyhow::Result<(Vec<Case>, Vec<Finding>)> {
    let Contents { source, documents, mut findings } = Contents::read(file)?;
    let mut cases = Vec::new();
    for (number, document) in documents.iter().enumerate() {
        let place = |remark| source.place(number, remark);
        let faults = SCHEMA.check("Case", document);
        let is_decodable = !faults.has_wrong_type;
        findings.extend(place_faults(faults, place));
        match is_decodable.then(|| decode::<Case>(document, Path::default())) {
            Some(Ok(case)) => {
                findings.extend(names.check(&case).into_iter().map(place));
                cases.push(Case { origin: Some((source.clone(), number)), ..case });
            }
            Some(Err(remark)) => findings.push(place(reworded(remark, document))),
            None => {}
        }
    }
    Ok((cases, findings))
}

/// Says what a field takes, in place of the decoder's types.
fn reworded(remark: Remark, document: &Value) -> Remark {
    let (path, given) = (&remark.path, remark.path.through(document).pop().and_then(Value::as_str));
    match path.to_string().rsplit('.').next() {
        Some("exitCode") => Remark { message: format!("{path} must be from 0 to 255"), ..remark },
        Some("phase") => {
            let message = format!("{path} must be one of {}", PHASES.join(", "));
            Remark { message, help: given.and_then(|given| spelling::suggestion(given, PHASES)), ..remark }
        }
        _ => remark,
    }
}

/// The names in the workflow's files. A mock with any other would silently do nothing.
#[derive(Default)]
pub(crate) struct Names<'a> {
    steps: BTreeSet<&'a str>,
    templates: BTreeSet<&'a str>,
    inputs: BTreeSet<&'a str>,
    outputs: BTreeSet<&'a str>,
    containers: BTreeSet<&'a str>,
    /// By step, the templates that it calls. An inline one goes by its step's name.
    callees: BTreeMap<&'a str, Vec<&'a str>>,
    /// Each template with each of its steps.
    members: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Names<'a> {
    pub(crate) fn of(manifests: &'a Manifests) -> Self {
        let mut names = Self { steps: HOOKS.into(), ..Self::default() };
        for decoded in manifests.objects.iter().filter_map(|object| object.decoded().ok()) {
            names.steps.extend(decoded.spec.hooks.keys().map(String::as_str));
            let defaults = decoded.spec.template_defaults.as_deref();
            for template in decoded.spec.templates.iter().chain(defaults) {
                names.add(&template.name, template);
            }
        }
        names
    }

    fn add(&mut self, name: &'a str, template: &'a Template) {
        let members = template.container_set.iter().flat_map(|set| &set.containers);
        let members = members.filter_map(|member| member.get("name")?.as_str());
        self.templates.insert(&template.name);
        self.containers.extend(members.clone());
        self.members.extend(members.clone().map(|member| (name, member)));
        self.steps.extend(members);
        self.inputs.extend(template.input_parameters().iter().map(|input| input.name.as_str()));
        self.outputs.extend(template.output_parameters().iter().map(|output| output.name.as_str()));
        for step in template.calls() {
            self.steps.extend(step.hooks.keys().map(String::as_str).chain([step.name.as_str()]));
            self.members.insert((name, &step.name));
            let callee = step.template_ref.as_ref().map_or(&step.template, |reference| &reference.template);
            self.callees.entry(&step.name).or_default().push(callee.get().unwrap_or(&step.name));
            if let Some(inline) = &step.inline {
                self.add(&step.name, inline);
            }
        }
    }

    fn may_hold(&self, outer: &str, inner: &str) -> bool {
        let has_it = |callee: &&str| callee.contains("{{") || self.members.contains(&(*callee, inner));
        HOOKS.contains(&inner) || self.callees.get(outer).is_none_or(|callees| callees.iter().any(has_it))
    }

    fn check(&self, case: &Case) -> Vec<Remark> {
        let mut remarks = Vec::new();
        for (index, mock) in case.mocks.iter().enumerate() {
            let path = Path::of(&["mocks"]).index(index);
            self.check_selector(&mock.selector, &path, &mut remarks);
            for (list, noun, keys, known) in [
                ("inputs", "input parameter", Vec::from_iter(mock.inputs.keys()), &self.inputs),
                ("outputs", "output parameter", Vec::from_iter(mock.outputs.keys()), &self.outputs),
                ("containers", "member of a container set", Vec::from_iter(mock.containers.keys()), &self.containers),
            ] {
                let unknown =
                    keys.into_iter().filter_map(|key| unknown(noun, key, known, path.clone().key(list).key(key)));
                remarks.extend(unknown.map(|remark| remark.marking(Mark::Key)));
            }
        }
        for (index, expected) in case.expect.iter().flat_map(|expect| &expect.steps).enumerate() {
            self.check_selector(&expected.selector, &Path::of(&["expect", "steps"]).index(index), &mut remarks);
        }
        remarks
    }

    fn check_selector(&self, selector: &Selector, path: &Path, remarks: &mut Vec<Remark>) {
        let steps: Vec<_> = selector.step.iter().flat_map(|steps| steps.split('.')).collect();
        let (at, before) = (path.clone().key("step"), remarks.len());
        remarks.extend(steps.iter().filter_map(|step| unknown("step or task", step, &self.steps, at.clone())));
        if let Some([outer, inner]) = steps.array_windows().find(|[outer, inner]| !self.may_hold(outer, inner))
            && remarks.len() == before
        {
            remarks.push(Remark::error(at, format!("{outer} has no step or task {inner} within it")));
        }
        let template = selector.template.as_deref();
        remarks
            .extend(template.and_then(|name| unknown("template", name, &self.templates, path.clone().key("template"))));
    }
}

fn unknown(noun: &str, name: &str, known: &BTreeSet<&str>, path: Path) -> Option<Remark> {
    if known.contains(name) || known.iter().any(|known| known.contains("{{")) {
        return None;
    }
    let remark = Remark::error(path, format!("no {noun} is named {name}"));
    Some(remark.marking(Mark::Word(name.to_owned())).help(spelling::suggestion(name, known)))
}
