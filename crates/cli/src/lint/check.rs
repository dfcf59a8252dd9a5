//! Checks one object: its fields, its identity, its spec, and the hazards in it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use argosy_core::{API_VERSION, CronWorkflow, Parameter, WorkflowSpec};
use argosy_engine::library::Library;
use argosy_engine::validate::{
    cron_warnings, unsupported, validate_cron, validate_template, validate_workflow, variable_warnings, warnings,
};

use super::{hazards, problems};
use crate::manifests::rules::{Breach, SUBDOMAIN};
use crate::manifests::schema::Faults;
use crate::manifests::{Decoded, Finding, Kind, Manifests, Object, Path, Remark, Severity, decode};

/// What stands for a parameter's value that is to be given at submission. Rules pass over a value with a tag.
const GIVEN_LATER: &str = "{{submitted}}";

/// All that is wrong with an object, and with the templates that it uses.
pub(crate) fn check(manifests: &Manifests, object: &Object) -> Vec<Finding> {
    let mut faults = object.faults();
    let breaches = std::mem::take(&mut faults.breaches);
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
    let errors: HashSet<_> = findings.iter().filter(|it| it.is_error()).map(Finding::start).collect();
    let warnings = all_warnings(manifests, object, decoded, breaches).into_iter();
    findings.extend(warnings.filter(|warning| !errors.contains(&warning.start())));
    findings
}

/// What a simulation would not come upon by itself: the warnings, and the faults for which a cluster would not hold the
/// objects at all. With `is_renamed`, the subject is submitted under another name.
pub(crate) fn check_beforehand(manifests: &Manifests, subject: &Object, is_renamed: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for object in manifests.reached(subject) {
        let mut errors = check_identity(manifests, object);
        let keeps_name = !is_renamed || object.kind != Kind::Workflow;
        errors.retain(|it| it.severity == Severity::Error && (keeps_name || it.path.keys().next() != Some("metadata")));
        findings.extend(errors.into_iter().map(|remark| object.place(remark)));
        let Ok(decoded) = object.decoded() else { continue };
        if let Ok(Some(cron)) = cron_of(object, decoded) {
            let problems = validate_cron(&cron, &Library::default(), &manifests.config);
            let own = problems.iter().filter(|it| it.path.starts_with("metadata.") || problems::is_crons_own(&it.path));
            findings.extend(own.map(|problem| problems::place(manifests, object, problem)));
        }
        let breaches = object.faults().breaches;
        findings.extend(all_warnings(manifests, object, decoded, breaches));
    }
    super::in_order(manifests, findings)
}

/// Nothing for an object of another kind.
fn cron_of(object: &Object, decoded: &Decoded) -> Result<Option<CronWorkflow>, Remark> {
    if object.kind != Kind::CronWorkflow {
        return Ok(None);
    }
    let spec = decode(&object.value["spec"], Path::of(&["spec"]))?;
    Ok(Some(CronWorkflow { metadata: decoded.metadata.clone(), spec, ..CronWorkflow::default() }))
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
    let same = |other: &&Object| other.namespace() == object.namespace();
    if name.is_empty() {
        remarks.push(Remark::warning(path, "metadata has neither name nor generateName, so it must be given one"));
    } else if !SUBDOMAIN.fits(&format!("{name}{}", if has_name { "" } else { "x" })) {
        let message = format!("Kubernetes refuses the name {name:?}");
        remarks.push(Remark::error(path, message).help(SUBDOMAIN.help.to_owned()));
    } else if let Some(first) = manifests.named(object.kind, name).find(same).filter(|_| object.kind.is_template())
        && first.value != object.value
    {
        remarks.push(Remark::warning(path, format!("this has the name of {first}, and a cluster holds only one")));
    }
    remarks
}

/// The errors of the validator that the controller and the webhook use.
fn validate(manifests: &Manifests, object: &Object, decoded: &Decoded) -> Result<Vec<Finding>, Remark> {
    let (config, library) = (&manifests.config, manifests.library(object, &decoded.spec));
    let mut errors = match cron_of(object, decoded)? {
        Some(cron) => validate_cron(&cron, &library, config),
        None if object.kind.is_template() => validate_template(&decoded.metadata, &decoded.spec, &library, config),
        None => validate_workflow(&decoded.metadata, &with_all_values(manifests, object, decoded), &library, config),
    };
    errors.extend(unsupported(&decoded.spec, &library));
    Ok(errors.iter().map(|problem| problems::place(manifests, object, problem)).collect())
}

/// Those of the validator, of the schema's rules, and of the hazards.
fn all_warnings(manifests: &Manifests, object: &Object, decoded: &Decoded, breaches: Vec<Breach>) -> Vec<Finding> {
    let (spec, library) = (&decoded.spec, manifests.library(object, &decoded.spec));
    let mut problems = warnings(spec);
    let metadata = match cron_of(object, decoded) {
        Ok(Some(cron)) => {
            problems.extend(cron_warnings(&cron));
            cron.spec.and_then(|spec| spec.workflow_metadata).unwrap_or_default()
        }
        _ => decoded.metadata.clone(),
    };
    problems.extend(variable_warnings(&metadata, spec, &library, &manifests.config, object.kind.is_template()));
    let place = |problem| Finding { severity: Severity::Warning, ..problems::place(manifests, object, problem) };
    let remarks = breaches.into_iter().map(Breach::foretold).chain(hazards::check(manifests, object, decoded));
    problems.iter().map(place).chain(remarks.map(|remark| object.place(remark))).collect()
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
