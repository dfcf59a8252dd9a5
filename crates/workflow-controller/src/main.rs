//! The `workflow-controller` program.

use argosy_runtime::{CommonFlags, Process, Query};
use argosy_workflow_controller::Flags;
use clap::Parser;

/// Runs Argo workflows.
#[derive(Parser)]
#[command(name = "workflow-controller", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    query: Option<Query>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common, flags, query } = Arguments::parse();
    if let Some(query) = query {
        println!("{}", query.answer());
        return Ok(());
    }
    let process = Process::new(common.clone());
    Ok(process.run(vec![argosy_workflow_controller::role(flags, &common)?])?)
}
