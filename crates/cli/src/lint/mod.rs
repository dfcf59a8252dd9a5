//! `argosy lint`: finds the mistakes in workflow files, and in the controller's settings.

mod check;
mod hazards;
mod problems;
mod suggestions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::bail;
use serde::Serialize;

pub(crate) use self::check::{check, check_beforehand, place_faults};
use crate::manifests::{self, Finding, Kind, Manifests, Settings, in_parallel, render_all};
use crate::output::{self, Tone, count};
use crate::{Outcome, cluster};

const EXAMPLES: &str = "\
Examples:
  argosy lint workflow.yaml
  argosy lint workflows/ templates/       # references resolve across both
  argosy lint workflow.yaml --from-cluster -n etl
  argosy lint --config workflow-controller-configmap.yaml
  kustomize build . | argosy lint -
  argosy lint -o github --deny-warnings .

Exit status: 1 if there are errors, 2 if a path or the cluster cannot be read or there is nothing to lint.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("paths", |paths| paths.required(false).required_unless_present("config")))]
#[command(mut_group("connection", |flags| flags.requires("from_cluster")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    manifests: manifests::Flags,
    /// The format of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
    /// Exit with 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// Take the templates that the files lack from a cluster
    #[arg(long, help_heading = "Cluster")]
    from_cluster: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(Serialize)]
struct Report {
    files: usize,
    objects: usize,
    errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
    /// Whether the ConfigMap of `--config` is counted as one more object and file.
    #[serde(skip)]
    has_settings: bool,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let report = {
        let _progress = output::progress("Checking");
        let mut manifests = Manifests::read_with_any_settings(&arguments.manifests)?;
        let given = Given { files: manifests.sources.len(), objects: manifests.objects.len() };
        if arguments.from_cluster {
            arguments.cluster.run(async |cluster| manifests.fetch_templates(cluster).await)?;
        }
        Report::new(&manifests, given)
    };
    // Settings alone are something to lint only if nothing else was asked for.
    let settings = usize::from(report.has_settings && !arguments.manifests.paths.is_empty());
    if report.objects == settings && report.errors == 0 {
        let files = count(report.files - settings, "file");
        bail!("there is no Workflow, CronWorkflow, WorkflowTemplate or ClusterWorkflowTemplate in {files}");
    }
    match arguments.format {
        Format::Text => output::print(&(render_all(&report.findings) + &report.summary())),
        Format::Json => output::print_data(&output::json(&report)?),
        Format::Yaml => output::print_data(&output::yaml(&report)?),
        Format::Github => {
            output::print(&(String::from_iter(report.findings.iter().map(Finding::annotation)) + &report.summary()))
        }
    }?;
    Ok(Outcome::findings_if(report.errors > 0 || (arguments.deny_warnings && report.warnings > 0)))
}

/// How many of the sources and the objects are the user's. Those of a cluster are checked only where these use them.
#[derive(Clone, Copy)]
struct Given {
    files: usize,
    objects: usize,
}

impl Report {
    fn new(manifests: &Manifests, given: Given) -> Self {
        let objects = &manifests.objects[..given.objects];
        let is_twin = |map: &&manifests::Object| {
            objects.iter().any(|it| Settings::in_object(it).is_some() && it.value == map.value)
        };
        let config_map = manifests.config_map.as_ref().filter(|map| !is_twin(map));
        let checked = objects.iter().map(|object| (object, Settings::in_object(object)));
        let checked = checked.filter(|(object, settings)| object.kind != Kind::ConfigMap || settings.is_some());
        let checked = Vec::from_iter(checked.chain(config_map.map(|map| (map, Some(Settings::Argos)))));
        let found = in_parallel(&checked, |(object, settings)| match settings {
            Some(settings) => settings.check(object),
            None => check(manifests, object),
        });
        let findings = in_order(manifests, manifests.findings.iter().cloned().chain(found.concat()).collect());
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (files, has_settings) = (given.files + config_map.iter().len(), config_map.is_some());
        Self { files, objects: checked.len(), errors, warnings: findings.len() - errors, findings, has_settings }
    }

    fn summary(&self) -> String {
        let checked = format!("{} in {}", count(self.objects, "object"), count(self.files, "file"));
        let (errors, warnings) = (count(self.errors, "error"), count(self.warnings, "warning"));
        let verdict = match (self.errors, self.warnings) {
            (0, 0) => Tone::Good.paint("no problems"),
            (0, _) => Tone::Warning.paint(warnings),
            (_, 0) => Tone::Bad.paint(errors),
            _ => Tone::Bad.paint(format!("{errors}, {warnings}")),
        };
        format!("{checked}: {verdict}\n")
    }
}

/// By file and place, and each once: a template's own fault is found again through each of its users.
fn in_order(manifests: &Manifests, mut findings: Vec<Finding>) -> Vec<Finding> {
    let order: HashMap<_, _> = manifests.sources.iter().map(Arc::as_ptr).zip(0_usize..).collect();
    let place = |finding: &Finding| (order.get(&Arc::as_ptr(&finding.source)).copied(), finding.span.start);
    findings.sort_by_key(|finding| (place(finding), finding.used_by.is_some()));
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert((place(finding), finding.message.clone())));
    findings
}
