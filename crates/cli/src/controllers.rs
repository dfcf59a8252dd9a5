//! `argosy controllers`: any set of the controllers in one process.

#[cfg(test)]
mod manual;

use std::path::Path;

use argosy_runtime::{CommonFlags, Component, Process, Query};
use clap::Parser;

/// The command of Argo's image, which its manifests and its Helm chart name.
const ARGOS_NAME: &str = "workflow-controller";

/// Runs Argo workflows, with every controller in one process.
#[derive(Parser)]
#[command(name = ARGOS_NAME, version)]
pub(crate) struct AsArgos {
    #[command(flatten)]
    arguments: Arguments,
    #[command(subcommand)]
    query: Option<Query>,
}

impl AsArgos {
    /// The arguments, if the program was called by the name of Argo's controller.
    pub(crate) fn if_called() -> Option<Self> {
        let program = std::env::args_os().next()?;
        Path::new(&program).ends_with(ARGOS_NAME).then(Self::parse)
    }

    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Some(query) = self.query else { return run(self.arguments) };
        println!("{}", query.answer());
        Ok(())
    }
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The controllers to run, with commas between
    #[arg(long, env = "ARGOSY_ROLES", default_value = "workflow,cron,gc,webhook")]
    #[arg(value_delimiter = ',', ignore_case = true)]
    roles: Vec<Component>,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    workflow: argosy_workflow_controller::Flags,
    #[command(flatten)]
    webhook: argosy_webhook::Flags,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { roles, common, workflow, webhook } = arguments;
    let process = Process::new(common.clone());
    let runs = |component| roles.contains(&component);
    let roles = [
        runs(Component::Workflow).then(|| argosy_workflow_controller::role(workflow, &common)),
        runs(Component::Cron).then(argosy_cron_controller::role),
        runs(Component::Gc).then(|| argosy_gc_controller::role(&common)),
        runs(Component::Webhook).then(|| argosy_webhook::role(webhook, &common)),
    ];
    Ok(process.run(roles.into_iter().flatten().collect::<Result<_, _>>()?)?)
}
