//! The `argosy` program: a module for each command.

mod backfill;
mod cluster;
mod completion;
mod controllers;
mod cost;
mod cron;
mod dates;
mod doctor;
mod lint;
mod logs;
mod manifests;
mod offline;
mod output;
mod retry;
mod run;
mod shards;
mod simulate;
mod ui;
mod why;

use std::process::ExitCode;

use clap::Parser;

use crate::output::Tone;

/// The status of a command that was misused, or could not do its job. clap has the same.
const MISUSE: u8 = 2;

/// Checks, simulates, explains and runs Argo workflows.
#[derive(Parser)]
#[command(name = "argosy", version)]
#[command(after_help = "Exit status: 0 if all is well, 1 for findings, 2 if the command could not do its job.")]
enum Command {
    /// Run a workflow on this machine, with no cluster
    Run(Box<run::Arguments>),
    /// Find the mistakes in workflow files, with no cluster
    Lint(lint::Arguments),
    /// Run a workflow with mocked steps, with no cluster
    Simulate(simulate::Arguments),
    /// Say what a workflow waits for, why it failed, or where its time went
    Why(why::Arguments),
    /// Show what steps have printed, live or from the archive
    Logs(logs::Arguments),
    /// Run a finished workflow's failed steps again, skip them, or go back to an earlier step
    Retry(Box<retry::Arguments>),
    /// Add up the CPU, memory and GPU time that workflows have requested
    Cost(Box<cost::Arguments>),
    /// Run a CronWorkflow's ticks in a range of the past
    Backfill(backfill::Arguments),
    /// See workflows and local runs in a browser, and repair them there
    Ui(Box<ui::Arguments>),
    /// Check an install, or what would change on a cluster that runs Argo
    Doctor(doctor::Arguments),
    /// Show pools, replicas, buckets and load, and the autoscaler's plan
    Shards(shards::Arguments),
    /// Run controllers in one process, with one health check
    Controllers(Box<controllers::Arguments>),
    /// Print the script that completes this program's commands in a shell
    Completion(completion::Arguments),
}

/// How a command ends that has done its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Clean,
    Findings,
}

impl Outcome {
    fn findings_if(has_findings: bool) -> Self {
        if has_findings { Self::Findings } else { Self::Clean }
    }
}

impl Command {
    fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Run(arguments) => run::run(*arguments),
            Self::Lint(arguments) => lint::run(arguments),
            Self::Simulate(arguments) => simulate::run(arguments),
            Self::Why(arguments) => why::run(arguments),
            Self::Logs(arguments) => logs::run(arguments),
            Self::Retry(arguments) => retry::run(*arguments),
            Self::Cost(arguments) => cost::run(*arguments),
            Self::Backfill(arguments) => backfill::run(arguments),
            Self::Ui(arguments) => ui::run(*arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            // A controller's error exits with 1, as it does when the controller runs as its own program.
            Self::Controllers(arguments) => {
                Ok(Outcome::findings_if(controllers::run(*arguments).inspect_err(report).is_err()))
            }
            Self::Shards(arguments) => shards::run(arguments),
            Self::Completion(arguments) => completion::run(arguments),
        }
    }
}

fn main() -> ExitCode {
    if let Some(arguments) = controllers::AsArgos::if_called() {
        return arguments.run().inspect_err(report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    match Command::parse().run().inspect_err(report) {
        Ok(Outcome::Clean) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::FAILURE,
        Err(_) => ExitCode::from(MISUSE),
    }
}

fn report(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(|line| output::plain(line).into_owned()).collect();
    output::note(&format!("{} {}", Tone::Bad.paint("error:"), lines.join("\n")));
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_commands_flags_clash() {
        Command::command().debug_assert();
    }

    #[test]
    fn an_unknown_role_is_refused_with_the_known_ones() {
        assert!(Command::try_parse_from(["argosy", "controllers", "--roles=cron-controller,GC"]).is_ok());
        let error = Command::try_parse_from(["argosy", "controllers", "--roles=cron,crons"]).err().unwrap();
        assert!(error.to_string().contains("workflow, cron, gc, webhook"), "{error}");
    }
}
