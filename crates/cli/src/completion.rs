//! `argosy completion`: the script with which a shell completes commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Command, Outcome, output};

const EXAMPLES: &str = "\
Examples:
  source <(argosy completion bash)
  argosy completion zsh > \"${fpath[1]}/_argosy\"
  argosy completion fish > ~/.config/fish/completions/argosy.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    shell: Shell,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Command::command(), "argosy", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Outcome::Clean)
}
