//! The `gc-controller` program.

use argosy_runtime::{CommonFlags, Process};
use clap::Parser;

/// Archives and cleans up what has finished.
#[derive(Parser)]
#[command(name = "gc-controller", version)]
struct Arguments {
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> anyhow::Result<()> {
    let Arguments { common } = Arguments::parse();
    Ok(Process::new(common.clone()).run(vec![argosy_gc_controller::role(&common)?])?)
}
