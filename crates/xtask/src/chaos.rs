//! Runs `e2e/chaos`, which starts a cluster of its own.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::binaries::{self, Profile};
use crate::cluster;
use crate::process::{self, Run};
use crate::project::Project;

pub(crate) fn run(project: &Project, arguments: &[OsString]) -> Result<()> {
    project.install("python")?;
    // A wrong argument should not cost a build.
    let profile = match command(project, Profile::Dev)?.arg("--plan").args(arguments).read()?.trim() {
        "dev" => Profile::Dev,
        "release" => Profile::Release,
        help => {
            println!("{help}");
            return Ok(());
        }
    };
    cluster::install(project)?;
    binaries::build(profile)?;
    command(project, profile)?.args(arguments).run()
}

pub(crate) fn command(project: &Project, profile: Profile) -> Result<Command> {
    let mut command = process::command(project.python_tool("python"));
    command.args(["-m", "chaos"]);
    command.env("ARGOSY_BIN", binaries::folder(project, profile)?).env("PYTHONPATH", project.path("e2e"));
    Ok(command)
}
