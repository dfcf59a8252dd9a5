//! Runs one script of `e2e/benchmarks`, on the cluster that it asks for.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result, bail};

use crate::binaries::{self, Profile};
use crate::cluster::{self, Cluster, Setup};
use crate::images;
use crate::process::{self, Run};
use crate::project::Project;

const FOLDER: &str = "e2e/benchmarks";

pub(crate) fn run(project: &Project, name: &str, arguments: &[OsString], profile: Profile) -> Result<()> {
    let script = project.path(FOLDER).join(format!("{name}.py"));
    let Ok(text) = fs::read_to_string(&script) else { bail!("there is no benchmark {name}; try {}", names(project)?) };
    let needs = text.lines().find_map(|line| line.strip_prefix("CLUSTER = \"")?.split('"').next());
    project.install("python")?;
    cluster::install(project)?;
    binaries::build(profile)?;
    let cluster = match needs {
        Some("none") => None,
        Some("api") => Some(Cluster::start_api(project)?),
        Some("full") => {
            images::build(project, profile)?;
            let cluster = Cluster::start(project)?;
            cluster.deploy(Setup::default())?;
            Some(cluster)
        }
        _ => bail!("{} needs a line that sets CLUSTER to \"none\", \"api\" or \"full\"", script.display()),
    };
    let python = project.python_tool("python");
    let mut command = cluster.as_ref().map_or_else(|| process::command(&python), |cluster| cluster.exec(&python));
    command.env("ARGOSY_BIN", binaries::folder(project, profile)?).env("PYTHONPATH", project.path("e2e"));
    command.arg(script).args(arguments).run()
}

fn names(project: &Project) -> Result<String> {
    let files = fs::read_dir(project.path(FOLDER)).with_context(|| format!("cannot read {FOLDER}"))?;
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".py")?.to_owned())).collect();
    names.sort();
    Ok(names.join(", "))
}
