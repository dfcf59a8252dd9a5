//! The `cron-controller` program.

use argosy_runtime::{CommonFlags, Process};
use clap::Parser;

/// Starts the workflows of CronWorkflows.
#[derive(Parser)]
#[command(name = "cron-controller", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common } = Arguments::parse();
    Ok(Process::new(common).run(vec![argosy_cron_controller::role()?])?)
}
