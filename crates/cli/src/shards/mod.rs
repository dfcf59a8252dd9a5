//! `argosy shards`: who serves what, under what load, and what the autoscaler makes of it.

mod report;
#[cfg(test)]
mod tests;
mod text;

use anyhow::Context;
use jiff::Timestamp;

use self::report::Report;
use crate::cluster::install::USUAL_CONFIG_MAP;
use crate::cluster::{self, Cluster};
use crate::{Outcome, output};

const EXAMPLES: &str = "Examples:
  argosy shards
  argosy shards -n argo --buckets
  argosy shards -o json | jq '.groups[] | {group, demand: .autoscaler.demand}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// List each bucket that has a load, too
    #[arg(long)]
    buckets: bool,
    /// The install's instanceID [default: the one in workflow-controller-configmap]
    #[arg(long, value_name = "ID")]
    instanceid: Option<String>,
    #[command(flatten)]
    output: output::Flags,
    #[command(flatten)]
    cluster: cluster::Flags,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let report = arguments.cluster.run(async |cluster| read(cluster, arguments.instanceid.clone()).await)?;
    arguments.output.print(&report, || text::render(&report, arguments.buckets))?;
    Ok(Outcome::findings_if(!report.problems.is_empty()))
}

pub(crate) async fn read(cluster: &Cluster, instance: Option<String>) -> anyhow::Result<Report> {
    let namespace = cluster.install_namespace().await?;
    let instance = match instance {
        Some(given) => Some(given).filter(|given| !given.is_empty()),
        None => configured_instance(cluster, &namespace).await,
    };
    let (leases, now) = (cluster.leases(&namespace, instance.as_deref()).await, Timestamp::now());
    let leases = leases.with_context(|| format!("cannot read the Leases in the namespace {namespace}"))?;
    // There are none for a user who may not list namespaces.
    let tenants = cluster.tenants(instance.as_deref(), &leases.pools(now)).await.unwrap_or_default();
    Ok(Report::new(namespace, instance, &leases, tenants, now))
}

/// The right to read Leases is enough for this command, so a ConfigMap that cannot be read counts as naming none.
async fn configured_instance(cluster: &Cluster, namespace: &str) -> Option<String> {
    cluster.config(namespace, USUAL_CONFIG_MAP).await.ok()??.instance_id.get().map(String::from)
}
