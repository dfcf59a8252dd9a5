//! The `workflow-controller` program.

use argosy_runtime::{CommonFlags, Process};
use argosy_workflow_controller::Flags;
use clap::{Parser, Subcommand};

/// Runs Argo workflows.
#[derive(Parser)]
#[command(name = "workflow-controller", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the version
    Version,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common, flags, command } = Arguments::parse();
    if let Some(Command::Version) = command {
        println!("workflow-controller {}", env!("CARGO_PKG_VERSION"));
        return Ok(());
    }
    let process = Process::new(common.clone());
    Ok(process.run(vec![argosy_workflow_controller::role(flags, &common)?])?)
}
