//! `argosy doctor`: one report on an install, Argosy's or Argo's. It stores nothing: its only requests that are not
//! reads are access reviews and dry runs.

mod crds;
mod database;
mod deployments;
mod differences;
mod image_volumes;
mod replay;
mod report;
mod rights;
mod settings;
mod survey;
mod webhook;
mod workers;

use std::collections::BTreeMap;

use argosy_core::config::Config;
use argosy_runtime::{ApiError, Component};
use indicatif::ProgressBar;

pub(crate) use self::report::Status;
use self::report::{Check, Report, Section};
use crate::cluster::install::{Deployment, Product, USUAL_CONFIG_MAP};
use crate::cluster::store::Store;
use crate::cluster::{self, Cluster};
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  argosy doctor                          the cluster's only install, be it Argosy or Argo
  argosy doctor -n argosy-canary         the one whose controllers are in this namespace
  argosy doctor --workflows-in a,b       look at the workflows and templates of two namespaces only
  argosy doctor -o json | jq '.sections[].checks[] | select(.status == \"problem\")'
  argosy doctor --replay                 whether the last 1,000 finished workflows would have gone the same way
  argosy doctor --replay workflows.json  the same for what `kubectl get workflows -o json` wrote, with no cluster

Exit status: 0 if all is well, 1 for problems or warnings, 2 if the cluster cannot be reached. With --replay: 1 for a
difference that is not a listed one, 2 if the workflows cannot be read or none can be replayed.";

#[derive(Default, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The namespaces whose workflows and templates to look at [default: all that the controller serves]
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    workflows_in: Vec<String>,
    /// The controller's ConfigMap, which picks one of several instanceIDs [default: as its Deployment says]
    #[arg(long, value_name = "NAME")]
    configmap: Option<String>,
    #[command(flatten)]
    output: output::Flags,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    database: cluster::database::Flags,
    #[command(flatten)]
    replay: replay::Flags,
}

/// The controllers of one namespace and `instanceID`.
#[derive(Default)]
struct Install {
    namespace: String,
    deployments: Vec<Deployment>,
    /// Why the Deployments could not be listed.
    refusal: Option<ApiError>,
    config_map: String,
    /// `None` if the ConfigMap is forbidden or not valid.
    config: Option<Config>,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    if arguments.replay.is_wanted() {
        return replay::run(&arguments);
    }
    let report = arguments
        .cluster
        .run(async |cluster| examine(cluster, &arguments, output::progress("Looking at the install")).await)?;
    arguments.output.print(&report, || report.text())?;
    Ok(Outcome::findings_if(report.has_findings()))
}

pub(crate) async fn examine_for_page(cluster: &Cluster, store: &Store) -> anyhow::Result<Report> {
    let arguments =
        Arguments { configmap: store.configmap.clone(), database: store.database.clone(), ..Arguments::default() };
    examine(cluster, &arguments, ProgressBar::hidden()).await
}

async fn examine(cluster: &Cluster, arguments: &Arguments, progress: ProgressBar) -> anyhow::Result<Report> {
    let install = Install::find(cluster, arguments.configmap.as_deref()).await?;
    let (mut deployments, crds, mut rights, webhook, database, image_volumes, settings, survey) = tokio::join!(
        deployments::check(cluster, &install),
        crds::check(cluster),
        rights::check(cluster, &install),
        webhook::check(cluster, &install),
        database::check(cluster, &install, arguments.database.database.as_deref()),
        image_volumes::check(cluster, &install),
        settings::check(cluster, &install),
        survey::take(cluster, &install, &arguments.workflows_in, &progress),
    );
    deployments.extend(workers::check(cluster, &install).await);
    rights.extend(rights::check_workflow_accounts(cluster, &survey.accounts).await);
    let sections: [(_, Vec<Check>); 8] = [
        ("Components", deployments),
        ("CRDs", crds),
        ("RBAC", rights),
        ("Webhook", webhook),
        ("Database", database),
        ("Image volumes", image_volumes),
        ("Settings", settings),
        ("Differences from Argo", survey.into_checks()),
    ];
    Ok(Report {
        cluster: cluster.address.clone(),
        kubernetes: cluster.version.clone(),
        namespace: install.namespace,
        sections: sections.map(|(name, checks)| Section { name, checks }).into(),
    })
}

impl Install {
    async fn find(cluster: &Cluster, config_map: Option<&str>) -> anyhow::Result<Self> {
        let namespace = cluster.install_namespace().await?;
        let listed = cluster.deployments(&namespace).await;
        let (refusal, mut deployments) = (listed.as_ref().err().cloned(), listed.unwrap_or_default());
        let leader = deployments
            .iter()
            .min_by_key(|one| (!one.plays(Component::Workflow), one.wanted == 0, one.product != Product::Argosy));
        let config_map = config_map.or(leader.map(Deployment::config_map)).unwrap_or(USUAL_CONFIG_MAP).to_owned();
        let mut configs = BTreeMap::new();
        for name in deployments.iter().map(Deployment::config_map).chain([config_map.as_str()]) {
            if !configs.contains_key(name) {
                configs.insert(name.to_owned(), cluster.config(&namespace, name).await.ok().flatten());
            }
        }
        let instance = |name: &str| configs.get(name)?.as_ref()?.instance_id.get();
        deployments.retain(|deployment| instance(deployment.config_map()) == instance(&config_map));
        let config = configs.remove(&config_map).flatten();
        Ok(Self { namespace, deployments, refusal, config_map, config })
    }

    fn instance(&self) -> Option<&str> {
        self.config.as_ref()?.instance_id.get()
    }

    fn of_product(&self, product: Product) -> impl Iterator<Item = &Deployment> {
        self.deployments.iter().filter(move |deployment| deployment.product == product)
    }

    /// Whether the switch is yet to come.
    fn is_argo(&self) -> bool {
        self.of_product(Product::Argo).next().is_some()
            && self.of_product(Product::Argosy).all(|deployment| deployment.wanted == 0)
    }

    /// `None` means all.
    fn managed_namespace(&self) -> Option<&str> {
        let config = self.config.as_ref()?;
        let leader = self.deployments.iter().find(|deployment| deployment.plays(Component::Workflow));
        leader.map_or(config.namespace.get(), |leader| leader.managed_namespace(config))
    }
}
