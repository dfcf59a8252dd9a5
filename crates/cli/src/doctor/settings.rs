//! What Argosy makes of the two ConfigMaps, and of the Deployments' flags and variables.

use argosy_core::Dict;
use argosy_core::config::ignored::{self, Ignored, Weight};
use argosy_core::config::{Config, OwnConfig};
use argosy_runtime::{Component, Fault, Format, Reader, Reading};
use clap::ValueEnum;

use super::Install;
use super::report::{Check, Status};
use crate::cluster::Cluster;
use crate::cluster::install::{Deployment, Product, USUAL_OWN_CONFIG_MAP};

pub(super) async fn check(cluster: &Cluster, install: &Install) -> Vec<Check> {
    let (namespace, name) = (&install.namespace, &install.config_map);
    let mut checks = match cluster.config_map(namespace, name).await {
        Ok(Some(data)) => argos(name, &data),
        Ok(None) => vec![Status::Note.says(format!("There is no ConfigMap {name}, so every setting has its default"))],
        Err(error) => vec![Check::unknown(name, error)],
    };
    let own =
        install.deployments.iter().find_map(|deployment| deployment.setting("argosy-configmap", "ARGOSY_CONFIGMAP"));
    let own = own.unwrap_or(USUAL_OWN_CONFIG_MAP);
    match cluster.config_map(namespace, own).await.map(|data| data.map(|data| Reading::<OwnConfig>::of(&data))) {
        Ok(None) => {}
        Ok(Some(reading)) if reading.faults.is_empty() => checks.push(Status::Ok.says(format!("{own} is valid"))),
        Ok(Some(reading)) => checks.push(invalid(own, &reading)),
        Err(error) => checks.push(Check::unknown(own, error)),
    }
    let config = install.config.clone().unwrap_or_default();
    checks.extend(install.deployments.iter().flat_map(|deployment| check_deployment(deployment, &config)));
    checks
}

fn argos(name: &str, data: &Dict<String>) -> Vec<Check> {
    let reading = Reading::<Config>::of(data);
    if !reading.faults.is_empty() {
        return vec![invalid(name, &reading)];
    }
    let Reading { settings: config, warnings, .. } = reading;
    let limit =
        |key: &str, limit: Option<u32>| limit.filter(|limit| *limit > 0).map(|limit| format!("{key} is {limit}"));
    let details = [
        config.instance_id.get().map(|id| format!("instanceID is {id}")),
        config.namespace.get().map(|namespace| format!("namespace is {namespace}")),
        limit("parallelism", config.parallelism),
        limit("namespaceParallelism", config.namespace_parallelism),
    ];
    let mut checks = vec![Status::Ok.says(format!("{name} is valid")).details(details.into_iter().flatten())];
    checks.extend(
        (!warnings.is_empty()).then(|| Status::Warning.says("Argosy passes over some settings").details(warnings)),
    );
    // The weightier ones are among the warnings.
    let notes = ignored::in_config(&config).into_iter().filter(|setting| setting.weight == Weight::Note);
    checks.extend(unhonoured(name, notes.collect()));
    checks
}

fn invalid<T: Format>(name: &str, reading: &Reading<T>) -> Check {
    let waits = |component: &&Component| reading.obstacles(Reader::Component(**component)).next().is_some();
    let waiting: Vec<_> = Component::value_variants().iter().filter(waits).map(Component::to_string).collect();
    let mut summary = format!("{name} is not valid");
    if !waiting.is_empty() {
        summary += &format!(", so these take no change and do not start: {}", waiting.join(", "));
    }
    Status::Problem.says(summary).details(reading.faults.iter().map(Fault::message))
}

/// One check for each weight that the settings have.
fn unhonoured(owner: &str, settings: Vec<Ignored>) -> Vec<Check> {
    let kinds = [
        (Weight::Refusal, Status::Problem, "flags with which Argosy does not start"),
        (Weight::Warning, Status::Warning, "settings that Argosy does not follow"),
        (Weight::Note, Status::Note, "tuning that Argosy ignores"),
    ];
    let check = |(weight, status, what): (Weight, Status, &str)| {
        let lines = Vec::from_iter(settings.iter().filter(|it| it.weight == weight).map(Ignored::to_string));
        (!lines.is_empty()).then(|| status.says(format!("{owner} has {what}")).details(lines))
    };
    kinds.into_iter().filter_map(check).collect()
}

/// The files that its variables name are in its pods, and so are left out.
fn telemetry(deployment: &Deployment) -> Option<Check> {
    let is_file = |name: &str| name.ends_with("_CERTIFICATE") || name.ends_with("_KEY");
    // Kubernetes fills these in from other variables.
    let known = deployment.environment.iter().filter(|(name, value)| !is_file(name) && !value.contains("$("));
    let bad = argosy_otlp::bad_variables(&known.collect());
    let status = if bad.iter().any(argosy_otlp::VariableError::is_fatal) { Status::Problem } else { Status::Warning };
    let summary = format!("{} has variables for OpenTelemetry that are not valid", deployment.name);
    (!bad.is_empty()).then(|| status.says(summary).details(bad.iter().map(ToString::to_string)))
}

/// Only the names of variables are shown: their values may be secret.
fn check_deployment(deployment: &Deployment, config: &Config) -> Vec<Check> {
    let name = &deployment.name;
    let given = ignored::in_process(&deployment.arguments, |variable| deployment.environment.get(variable).cloned());
    let mut checks = unhonoured(name, given);
    checks.extend(telemetry(deployment));
    if !deployment.plays(Component::Workflow) {
        return checks;
    }
    let from_settings = config.executor.as_ref().and_then(|executor| executor.get("image")?.as_str());
    let executor = deployment.setting("executor-image", "ARGO_EXECUTOR_IMAGE").or(from_settings);
    let remedy = "Give --executor-image the image of Argosy's supervisor";
    match (deployment.product, executor) {
        (Product::Argosy, Some(image)) if image.contains("argoproj/argoexec") => {
            checks.push(Status::Problem.says(format!("{name} gives pods Argo's executor, {image}")).advice(remedy));
        }
        (Product::Argosy, Some(image)) => checks.push(Status::Ok.says(format!("{name} gives pods the image {image}"))),
        (Product::Argosy, None) => {}
        (Product::Argo, image) => {
            let summary = format!("Argosy cannot use Argo's executor, {}", image.unwrap_or("argoexec"));
            checks.push(Status::Note.says(summary).advice(remedy));
        }
    }
    if deployment.product == Product::Argo && !deployment.elects() {
        let check = Status::Warning.says(format!("{name} has LEADER_ELECTION_DISABLE, so no Lease keeps Argosy out"));
        checks.push(check.advice("Stop it before Argosy starts"));
    }
    if deployment.product == Product::Argo && deployment.is_from_helm {
        let summary = format!("Helm manages {name}, and would put it back. Switch through the chart's values");
        checks.push(Status::Note.says(summary));
    }
    let algorithm = deployment.environment.get("WORKFLOW_COMPRESSION_ALGORITHM");
    if algorithm.is_some_and(|algorithm| matches!(algorithm.as_str(), "zstd" | "brotli")) {
        let summary = format!("{name} does not compress with gzip, so clients must be Argo 4.1 or later");
        checks.push(Status::Note.says(summary));
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::install::tests::deployment;

    #[test]
    fn argos_executor_is_a_problem_under_argosy_and_no_variable_shows_its_value() {
        let container = "image: r/argosy
args: [--executor-image=r/argoproj/argoexec:v4, --workflow-workers, '64']
env: [{name: DEFAULT_REQUEUE_TIME, value: hush}, {name: PASSWORD, value: hush}]";
        let checks = check_deployment(&deployment(container).unwrap(), &Config::default());
        let named = checks[0].details.iter().map(|line| line.split(' ').next().unwrap());
        assert_eq!(Vec::from_iter(named), ["--workflow-workers", "DEFAULT_REQUEUE_TIME"]);
        assert_eq!(checks[1].status, Status::Problem);
        assert!(!format!("{checks:?}").contains("hush"));
    }

    #[test]
    fn each_setting_that_is_not_honoured_is_reported_by_its_weight() {
        let container = "image: r/argosy
args: [--token=hush]
env:
- {name: EXPRESSION_TEMPLATES, value: 'false'}
- {name: PGTZ, value: hush}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: 'http://collector:4317'}
- {name: OTEL_EXPORTER_OTLP_CLIENT_KEY, value: /only/in/the/pod}
- {name: OTEL_TRACES_SAMPLER, value: hush}";
        let mut checks = check_deployment(&deployment(container).unwrap(), &Config::default());
        checks.extend(argos("settings", &Dict::from_iter([("metricsConfig".into(), "disableLegacy: true".into())])));
        let found =
            checks.iter().flat_map(|check| check.details.iter().map(|line| (check.status, line.split(' ').next())));
        let wanted = [
            (Status::Problem, "--token"),
            (Status::Warning, "EXPRESSION_TEMPLATES"),
            (Status::Note, "PGTZ"),
            (Status::Warning, "OTEL_TRACES_SAMPLER"),
            (Status::Note, "metricsConfig.disableLegacy"),
        ];
        assert_eq!(Vec::from_iter(found), wanted.map(|(status, name)| (status, Some(name))));
        assert!(!format!("{checks:?}").contains("hush"));
    }

    #[test]
    fn a_broken_setting_is_named_and_not_quoted() {
        let data = Dict::from_iter([("executor".to_owned(), "env: [{name: KEY, value: hush}\nimage: [".to_owned())]);
        let checks = argos("settings", &data);
        assert_eq!(checks[0].status, Status::Problem);
        assert!(
            checks[0].details[0].starts_with("executor: ") && !format!("{checks:?}").contains("hush"),
            "{checks:?}"
        );
    }
}
