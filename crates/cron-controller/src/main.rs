//! The `cron-controller` program.

use argosy_cron_controller::Flags;
use argosy_runtime::{CommonFlags, Process};
use clap::Parser;

/// Starts the workflows of CronWorkflows.
#[derive(Parser)]
#[command(name = "cron-controller", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common, flags } = Arguments::parse();
    let process = Process::new(common.clone());
    Ok(process.run(vec![argosy_cron_controller::role(flags, &common)?])?)
}
