//! The `webhook` program.

use argosy_runtime::{CommonFlags, Process};
use argosy_webhook::Flags;
use clap::Parser;

/// Validates workflows and templates at admission.
#[derive(Parser)]
#[command(name = "webhook", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common, flags } = Arguments::parse();
    let process = Process::new(common.clone());
    Ok(process.run(vec![argosy_webhook::role(flags, &common)?])?)
}
