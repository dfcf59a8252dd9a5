//! `cargo xtask`: the project's own commands.

mod bench;
mod binaries;
mod bundle;
mod chaos;
mod cluster;
mod demo;
mod dev;
mod git;
mod images;
mod manifests;
mod means;
mod oci;
mod process;
mod project;
mod suite;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::binaries::Profile;
use crate::cluster::{Cluster, Setup};
use crate::process::Run;
use crate::project::Project;

/// Builds, runs and tests Argosy.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build Argosy, start a cluster, run a workflow on it, and clean up
    Demo {
        /// Workflows and what they need, as YAML or JSON [default: examples/report.yaml]
        file: Option<PathBuf>,
        #[command(flatten)]
        setup: Setup,
    },
    /// Keep a cluster up, and after each edit rebuild and reload what changed
    Dev {
        #[command(flatten)]
        setup: Setup,
    },
    /// Run the checks that CI runs, or one group of checks
    Test {
        #[command(subcommand)]
        only: Option<suite::Group>,
    },
    /// Measure Argosy, alone or beside Argo, with optimized binaries
    #[command(disable_help_flag = true)]
    Bench {
        /// Use unoptimized binaries, to try a benchmark out
        #[arg(long)]
        dev: bool,
        /// Scenarios and options, or the name of another benchmark and its options
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run workflows while replicas, or with --real their pods, keep failing, and check that nothing goes wrong
    #[command(disable_help_flag = true)]
    Chaos {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Build target/images/<binary>.tar, without Docker
    Images(images::Options),
    /// Write each install as one file. Needs kubectl
    Bundle(bundle::Options),
    /// Make the README's screenshot, docs/ui.png, from a local run
    Screenshot,
    /// Generate deploy/base/crds from the types in argosy-core
    Manifests {
        /// Change nothing, and fail if the files are out of date
        #[arg(long)]
        check: bool,
    },
    /// Keep a cluster of the project's own running. LAB_STATE names its folder
    #[command(subcommand)]
    Cluster(ClusterTask),
    /// Run files under Argo's controller and under ours, and print the differences
    #[command(disable_help_flag = true)]
    Compare {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

#[derive(Subcommand)]
enum ClusterTask {
    /// Install what is missing, and start it
    Up,
    /// Build the images, load them, install Argosy and wait for it
    Deploy {
        #[command(flatten)]
        setup: Setup,
        /// Use optimized binaries
        #[arg(long)]
        release: bool,
    },
    /// Run a command against it, with kubectl and argo on the PATH
    Exec {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Stop it and delete its state
    Down,
}

fn main() -> ExitCode {
    let task = Task::parse();
    match process::catch_interrupts().and_then(|()| run(task)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            process::exit_code(&error)
        }
    }
}

fn run(task: Task) -> Result<()> {
    let project = &Project::locate()?;
    match task {
        Task::Demo { file, setup } => demo::run(project, file, setup),
        Task::Dev { setup } => dev::run(project, setup),
        Task::Test { only } => suite::run(project, only),
        Task::Bench { dev, arguments } => bench::run(project, &arguments, Profile::new(!dev)),
        Task::Chaos { arguments } => chaos::run(project, &arguments),
        Task::Images(options) => images::release(project, &options),
        Task::Bundle(options) => bundle::write(project, options),
        Task::Screenshot => {
            project.install("python").and_then(|()| project.install("browser"))?;
            binaries::build(Profile::Dev)?;
            let mut python = process::command(project.python_tool("python"));
            python.args(["-m", "local.screenshot"]).current_dir(project.path("e2e"));
            python.env("ARGOSY_BIN", binaries::folder(project, Profile::Dev)?).run()
        }
        Task::Manifests { check: true } => manifests::check(project),
        Task::Manifests { check: false } => manifests::write(project),
        Task::Cluster(ClusterTask::Up) => cluster::up(project),
        Task::Cluster(ClusterTask::Deploy { setup, release }) => {
            let cluster = Cluster::running(project)?;
            images::build(project, Profile::new(release))?;
            cluster.deploy(setup)
        }
        Task::Cluster(ClusterTask::Exec { command }) => cluster::script(project, "exec").args(command).run(),
        Task::Cluster(ClusterTask::Down) => cluster::script(project, "down").run(),
        Task::Compare { arguments } => compare(project, &arguments),
    }
}

fn compare(project: &Project, arguments: &[OsString]) -> Result<()> {
    project.install("python")?;
    let (python, script) = (project.python_tool("python"), project.path("e2e/compare"));
    // A wrong argument should not cost a build and a cluster.
    let needs = process::command(&python).arg(&script).arg("--plan").args(arguments).read()?;
    let runs_ours = match needs.trim() {
        "argosy" => true,
        "argo" => false,
        help => {
            println!("{help}");
            return Ok(());
        }
    };
    cluster::install(project)?;
    if runs_ours {
        images::build(project, Profile::Dev)?;
    }
    let cluster = Cluster::start(project)?;
    if runs_ours {
        cluster.import_images()?;
    }
    cluster.exec(python).arg(script).args(arguments).env("ARGOSY_BIN", binaries::folder(project, Profile::Dev)?).run()
}
