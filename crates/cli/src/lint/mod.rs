//! `argosy lint`: finds the mistakes in workflow files, with no cluster.

mod hazards;
mod problems;
mod size;
mod suggestions;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::bail;
use argosy_core::{API_VERSION, CronWorkflow, ObjectMeta, Parameter, WorkflowSpec};
use argosy_engine::validate::{
    cron_warnings, variable_warnings, unsupported, validate_cron, validate_template, validate_workflow, warnings,
};
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::manifests::schema::{self, Faults};
use crate::manifests::{
    self, Decoded, Finding, Kind, Manifests, Object, Path, Remark, Severity, decode, in_parallel, render_all,
};
use crate::output::{self, Tone, count};

const EXAMPLES: &str = "\
Examples:
  argosy lint workflow.yaml
  argosy lint workflows/ templates/       # references resolve across both
  kustomize build . | argosy lint -
  argosy lint -o json --deny-warnings .

Exit status: 1 if there are errors, 2 if a path cannot be read or there is nothing to lint.";

/// What stands for a parameter's value that is to be given at submission. Rules pass over a value with a tag.
const GIVEN_LATER: &str = "{{submitted}}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(flatten)]
    manifests: manifests::Flags,
    #[command(flatten)]
    output: output::Flags,
    /// Exit with 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
}

#[derive(Serialize)]
struct Report {
    files: usize,
    objects: usize,
    errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let report = {
        let _progress = output::progress("Checking");
        Report::new(&mut Manifests::read(&arguments.manifests)?)
    };
    if report.objects == 0 && report.errors == 0 {
        let files = count(report.files, "file");
        bail!("there is no Workflow, CronWorkflow, WorkflowTemplate or ClusterWorkflowTemplate in {files}");
    }
    arguments.output.print(&report, || report.text())?;
    Ok(Outcome::findings_if(report.errors > 0 || (arguments.deny_warnings && report.warnings > 0)))
}

impl Report {
    fn new(manifests: &mut Manifests) -> Self {
        let mut findings = std::mem::take(&mut manifests.findings);
        let objects: Vec<_> = manifests.objects.iter().filter(|object| object.kind != Kind::ConfigMap).collect();
        findings.extend(in_parallel(&objects, |object| check(manifests, object)).into_iter().flatten());

        // A template's own fault is found again through each of its users.
        let order: HashMap<_, _> = manifests.sources.iter().map(Arc::as_ptr).zip(0_usize..).collect();
        let place = |finding: &Finding| (order[&Arc::as_ptr(&finding.source)], finding.span.start);
        findings.sort_by_key(|finding| (place(finding), finding.used_by.is_some()));
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert((place(finding), finding.message.clone())));

        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let warnings = findings.len() - errors;
        Self { files: manifests.sources.len(), objects: objects.len(), errors, warnings, findings }
    }

    fn text(&self) -> String {
        let checked = format!("{} in {}", count(self.objects, "object"), count(self.files, "file"));
        let (errors, warnings) = (count(self.errors, "error"), count(self.warnings, "warning"));
        let verdict = match (self.errors, self.warnings) {
            (0, 0) => Tone::Good.paint("no problems"),
            (0, _) => Tone::Warning.paint(warnings),
            (_, 0) => Tone::Bad.paint(errors),
            _ => Tone::Bad.paint(format!("{errors}, {warnings}")),
        };
        format!("{}{checked}: {verdict}\n", render_all(&self.findings))
    }
}

/// All that is wrong with an object, and with the templates that it uses.
pub(crate) fn check(manifests: &Manifests, object: &Object) -> Vec<Finding> {
    let faults = schema::ARGO.check(object.kind.as_str(), &object.value);
    let is_decodable = !faults.has_wrong_type && object.kind != Kind::WorkflowEventBinding;
    let mut findings = place_faults(faults, |remark| object.place(remark));
    findings.extend(check_identity(manifests, object).into_iter().map(|remark| object.place(remark)));
    if !is_decodable {
        return findings;
    }
    let decoded = object.decoded().map_err(Remark::clone);
    let (decoded, mut found) = match decoded.and_then(|decoded| Ok((decoded, validate(manifests, object, decoded)?))) {
        Ok(validated) => validated,
        Err(remark) => {
            findings.push(object.place(remark));
            return findings;
        }
    };
    // The schema and the validator both refuse some keys. Keep the schema's finding only if it suggests a fix.
    let is_same = |one: &Finding, other: &Finding| one.span == other.span && Arc::ptr_eq(&one.source, &other.source);
    found.retain(|problem| {
        !findings.iter().any(|fault| fault.is_error() && fault.help.is_some() && is_same(fault, problem))
    });
    findings.retain(|fault| !found.iter().any(|problem| is_same(fault, problem)));
    findings.extend(found);
    findings.extend(hazards::check(manifests, object, decoded).into_iter().map(|remark| object.place(remark)));
    findings
}

/// With a warning for each number or boolean whose text is not what the file says, such as `1.10` or `no`.
pub(crate) fn place_faults(faults: Faults, place: impl Fn(Remark) -> Finding) -> Vec<Finding> {
    let retyped = faults.retyped.into_iter().filter_map(|(path, text)| {
        let finding = place(Remark::warning(path, "").help("put it in quotes to keep it as it is".to_owned()));
        let message = format!("YAML reads {} as {text}", finding.text());
        (finding.text() != text).then(|| Finding { message, ..finding })
    });
    faults.remarks.into_iter().map(&place).chain(retyped).collect()
}

/// What the API server asks of every object.
fn check_identity(manifests: &Manifests, object: &Object) -> Vec<Remark> {
    let mut remarks = Vec::new();
    if object.value["apiVersion"] != API_VERSION {
        remarks.push(Remark::error(Path::of(&["apiVersion"]), format!("apiVersion must be {API_VERSION}")));
    }
    let has_name = object.value["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
    let (name, path) = (object.name(), Path::of(&["metadata", if has_name { "name" } else { "generateName" }]));
    let is_label = |label: &str| {
        let is_allowed = |letter: u8| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == b'-';
        !label.is_empty() && label.bytes().all(is_allowed) && !label.starts_with('-') && !label.ends_with('-')
    };
    let same = |other: &&Object| other.namespace() == object.namespace();
    if name.is_empty() {
        remarks.push(Remark::warning(path, "metadata has neither name nor generateName, so it must be given one"));
    } else if !format!("{name}{}", if has_name { "" } else { "x" }).split('.').all(is_label) {
        let message = format!("Kubernetes refuses the name {name:?}");
        let help = "use lower-case letters, digits, `-` and `.`, with a letter or digit at each end";
        remarks.push(Remark::error(path, message).help(help.to_owned()));
    } else if let Some(first) = manifests.named(object.kind, name).find(same).filter(|_| object.kind.is_template())
        && first.value != object.value
    {
        remarks.push(Remark::warning(path, format!("this has the name of {first}, and a cluster holds only one")));
    }
    remarks
}

/// The errors and the warnings of the validator that the controller and the webhook use.
fn validate(manifests: &Manifests, object: &Object, decoded: &Decoded) -> Result<Vec<Finding>, Remark> {
    let (config, library) = (&manifests.config, manifests.library(object, &decoded.spec));
    let (mut errors, mut warnings) = match object.kind {
        Kind::Workflow => {
            let spec = with_all_values(manifests, object, decoded);
            (validate_workflow(&decoded.metadata, &spec, &library, config), warnings(&spec))
        }
        Kind::CronWorkflow => {
            let spec = decode(&object.value["spec"], Path::of(&["spec"]))?;
            let cron = CronWorkflow { metadata: decoded.metadata.clone(), spec, ..CronWorkflow::default() };
            (validate_cron(&cron, &library, config), [cron_warnings(&cron), warnings(&decoded.spec)].concat())
        }
        _ => (validate_template(&decoded.metadata, &decoded.spec, &library, config), warnings(&decoded.spec)),
    };
    errors.extend(unsupported(&decoded.spec, &library));
    if object.source.text.contains("{{=") {
        let of_runs = &object.value["spec"]["workflowMetadata"];
        let metadata = match object.kind {
            Kind::CronWorkflow => ObjectMeta::deserialize(of_runs).unwrap_or_default(),
            _ => decoded.metadata.clone(),
        };
        warnings.extend(variable_warnings(&metadata, &decoded.spec, &library, config, object.kind.is_template()));
    }
    let place = |problem| problems::place(manifests, object, problem);
    let warnings = warnings.iter().map(|warning| Finding { severity: Severity::Warning, ..place(warning) });
    Ok(errors.iter().map(place).chain(warnings).collect())
}

/// A Workflow's parameters may get their values from `argo submit -p`.
fn with_all_values<'a>(manifests: &Manifests, object: &Object, decoded: &'a Decoded) -> Cow<'a, WorkflowSpec> {
    let is_open = |parameter: &&Parameter| parameter.value.is_none() && parameter.value_from.is_none();
    let inherited = manifests.home(object).decoded().map_or(&[][..], |home| home.spec.parameters());
    let mut spec = Cow::Borrowed(&*decoded.spec);
    for open in decoded.spec.parameters().iter().chain(inherited).filter(is_open) {
        let parameters = &mut spec.to_mut().arguments.get_or_insert_default().parameters;
        match parameters.iter_mut().find(|own| own.name == open.name) {
            Some(own) if is_open(&&*own) => own.value = Some(GIVEN_LATER.into()),
            Some(_) => {}
            None => parameters.push(Parameter::new(&open.name, GIVEN_LATER)),
        }
    }
    spec
}
