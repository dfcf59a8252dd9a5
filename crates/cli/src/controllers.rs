//! `argosy controllers`: any set of the controllers in one process.

use argosy_runtime::{CommonFlags, Part, Process};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The controllers to run, with commas between
    #[arg(
        long,
        env = "ARGOSY_ROLES",
        value_delimiter = ',',
        default_value = "workflow,cron,gc,webhook",
        ignore_case = true
    )]
    roles: Vec<Part>,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    workflow: argosy_workflow_controller::Flags,
    #[command(flatten)]
    cron: argosy_cron_controller::Flags,
    #[command(flatten)]
    gc: argosy_gc_controller::Flags,
    #[command(flatten)]
    webhook: argosy_webhook::Flags,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { roles, common, workflow, cron, gc, webhook } = arguments;
    let process = Process::new(common.clone());
    let plays = |part| roles.contains(&part);
    let roles = [
        plays(Part::Workflow).then(|| argosy_workflow_controller::role(workflow, &common)),
        plays(Part::Cron).then(|| argosy_cron_controller::role(cron, &common)),
        plays(Part::Gc).then(|| argosy_gc_controller::role(gc, &common)),
        plays(Part::Webhook).then(|| argosy_webhook::role(webhook, &common)),
    ];
    Ok(process.run(roles.into_iter().flatten().collect::<Result<_, _>>()?)?)
}
