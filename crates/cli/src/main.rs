//! The `argosy` program.

mod controllers;

use clap::Parser;

/// Runs Argo workflows.
#[derive(Parser)]
#[command(name = "argosy", version)]
enum Command {
    /// Run controllers in one process, with one health check
    Controllers(controllers::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Controllers(arguments) => controllers::run(arguments),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_controllers_flags_do_not_clash() {
        Command::command().debug_assert();
    }

    #[test]
    fn an_unknown_role_is_refused_with_the_known_ones() {
        assert!(Command::try_parse_from(["argosy", "controllers", "--roles=cron-controller,GC"]).is_ok());
        let error = Command::try_parse_from(["argosy", "controllers", "--roles=cron,crons"]).err().unwrap();
        assert!(error.to_string().contains("workflow, cron, gc, webhook"), "{error}");
    }
}
