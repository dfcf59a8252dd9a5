//! The steps of `cargo xtask test`, and how long each took.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::binaries::{self, Profile};
use crate::cluster::{self, Cluster, Setup};
use crate::means::Need;
use crate::process::{self, Run};
use crate::project::{Project, cargo};
use crate::{bench, chaos, images, manifests};

const SHELL_SCRIPTS: [&str; 7] =
    [".ci/run", "e2e/build-images", "e2e/chaos/real/step.sh", "e2e/cluster", "e2e/engine", "e2e/install", "e2e/lab.sh"];

/// The last release.
const RELEASE: &str = "7807584";

/// Between them, these run every image, and the git and ssh in the supervisor's.
const IMAGE_TESTS: &str = "test_the_example_succeeds or test_a_combination or test_the_supervisors_image or test_the_manifests_and_restricted";

/// A container engine, and the names of its two steps.
type Engine = (&'static str, &'static str, &'static str);
const DOCKER: Engine = ("docker", "local runs on Docker", "Argo's examples on Docker");
const PODMAN: Engine = ("podman", "local runs on Podman", "Argo's examples on Podman");

/// A step's name, and the options of `cargo xtask chaos`.
type ChaosRun = (&'static str, &'static [&'static str]);
const SIMULATED_PODS: ChaosRun = ("chaos", &["--seed=1", "--workflows=200", "--lease=5"]);
const REAL_PODS: ChaosRun = ("chaos with real pods", &["--real", "--seed=1", "--steps=40"]);
const WORKERS: ChaosRun = ("chaos with workers", &["--real", "--pooled", "--seed=1", "--steps=40"]);

/// The test targets that need servers: what they test, their group in `e2e/install`, and what installing that takes.
const SERVED_TESTS: [(&str, &str, &str, Need); 2] = [
    ("drivers", "the tests of the storage drivers", "servers", Need::Micromamba),
    ("sql", "the tests of the databases", "databases", Need::Root),
];

#[derive(clap::Subcommand)]
pub(crate) enum Group {
    /// Format, clippy, shellcheck, ruff, mypy, generated manifests, actionlint, and crates' licences and bans
    Lint,
    /// Unit and property tests
    Unit,
    /// End-to-end tests and cases, on a cluster
    E2e {
        /// Passed to pytest
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        pytest: Vec<OsString>,
    },
    /// `argosy run`, on the host and on Docker and Podman. The whole suite leaves Podman out
    Local {
        /// Also run Argo's examples on both engines. Not part of the whole suite
        #[arg(long)]
        examples: bool,
    },
    /// Each scenario of the side-by-side benchmark, at a small size. Not part of the whole suite
    Bench,
    /// Small runs of `cargo xtask chaos`: plain, --real, and --pooled, which the whole suite leaves out
    Chaos,
    /// Upgrade an older build to this one, with workflows, locks and crons in flight. Not part of the whole suite
    Upgrade {
        /// The git revision to build and install first
        #[arg(default_value = RELEASE)]
        old: String,
    },
    /// The tests of the databases, with MySQL in place of MariaDB. Not part of the whole suite
    Mysql,
    /// Build each Dockerfile with Docker, and run workflows on the images. Not part of the whole suite
    Images,
    /// Cross-build for ARM64, and run the programs under qemu-user. Not part of the whole suite
    Arm64,
    /// Argo's examples, from the folder that ARGOSY_SHARED names [default: ../shared]
    Examples {
        #[command(flatten)]
        setup: Setup,
    },
}

pub(crate) fn run(project: &Project, only: Option<Group>) -> Result<()> {
    let mut suite = Suite { project, steps: Vec::new(), left_out: Vec::new() };
    let outcome = match only {
        None => suite.everything(),
        Some(Group::Lint) => suite.lint(),
        Some(Group::Unit) => suite.unit(),
        Some(Group::E2e { pytest }) => {
            let programs = binaries::folder(project, Profile::Dev)?;
            suite.deploy(Setup::default()).and_then(|cluster| suite.end_to_end(&cluster, &programs, &pytest))
        }
        Some(Group::Local { examples }) => suite.local(&[DOCKER, PODMAN], examples),
        Some(Group::Bench) => suite.images().and_then(|()| suite.bench()),
        Some(Group::Chaos) => suite.images().and_then(|()| suite.chaos(&[SIMULATED_PODS, REAL_PODS, WORKERS])),
        Some(Group::Upgrade { old }) => suite.upgrade(&old),
        Some(Group::Mysql) => suite.mysql(),
        Some(Group::Images) => suite.dockerfiles(),
        Some(Group::Arm64) => suite.arm64(),
        Some(Group::Examples { setup }) => {
            let runner = examples_runner(project)?;
            ensure!(runner.exists(), "there is no {}; set ARGOSY_SHARED", runner.display());
            suite.deploy(setup).and_then(|cluster| suite.examples(&cluster))
        }
    };
    suite.summarize();
    outcome
}

fn examples_runner(project: &Project) -> Result<PathBuf> {
    let folder = env::var_os("ARGOSY_SHARED").map_or_else(|| project.path("../shared"), PathBuf::from);
    Ok(path::absolute(folder)?.join("lab/conform"))
}

struct Suite<'a> {
    project: &'a Project,
    /// The name, duration and success of each step so far.
    steps: Vec<(&'static str, Duration, bool)>,
    /// What this machine cannot run, and what it lacks for that.
    left_out: Vec<(&'static str, &'static str)>,
}

impl<'a> Suite<'a> {
    fn everything(&mut self) -> Result<()> {
        self.lint()?;
        self.unit()?;
        self.local(&[DOCKER], false)?;
        if !self.can_run("the tests on a cluster", &[Need::Cluster, Need::Micromamba, Need::Python]) {
            return Ok(());
        }
        let cluster = self.deploy(Setup::default())?;
        self.end_to_end(&cluster, &binaries::folder(self.project, Profile::Dev)?, &[])?;
        if examples_runner(self.project)?.exists() {
            self.examples(&cluster)?;
        }
        drop(cluster);
        self.chaos(&[SIMULATED_PODS, REAL_PODS])
    }

    fn lint(&mut self) -> Result<()> {
        let project = self.project;
        if self.can_run("the linters other than rustfmt and clippy", &[Need::Micromamba, Need::Python]) {
            self.other_linters()?;
        }
        self.step("rustfmt", || cargo().args(["fmt", "--all", "--check"]).run())?;
        self.step("manifests", || manifests::check(project))?;
        self.step("clippy", || binaries::workspace("clippy")?.args(["--all-targets", "--", "-D", "warnings"]).run())
    }

    fn other_linters(&mut self) -> Result<()> {
        let project = self.project;
        let tool = |name: &str, arguments: &[&str]| {
            process::command(project.python_tool(name)).args(arguments).current_dir(&project.root).run()
        };
        self.step("lint tools", || project.install("lint"))?;
        self.step("shellcheck", || tool("shellcheck", &SHELL_SCRIPTS))?;
        self.step("ruff", || {
            tool("ruff", &["check", "e2e"]).and_then(|()| tool("ruff", &["format", "--check", "e2e"]))
        })?;
        self.step("mypy", || tool("mypy", &["--config-file=e2e/pyproject.toml"]))?;
        self.step("actionlint", || {
            let shellcheck = format!("-shellcheck={}", project.python_tool("shellcheck").display());
            let workflows = fs::read_dir(project.path(".github/workflows"))?.map(|entry| Ok(entry?.path()));
            let workflows = workflows.collect::<Result<Vec<_>>>()?;
            process::command(project.python_tool("actionlint")).arg(shellcheck).args(workflows).run()
        })?;
        self.step("cargo deny", || tool("cargo-deny", &["--locked", "check", "licenses", "bans", "sources"]))
    }

    fn unit(&mut self) -> Result<()> {
        let project = self.project;
        let mut unserved = Vec::new();
        for (target, what, group, need) in SERVED_TESTS {
            match self.can_run(what, &[need]) {
                true => self.step(group, || project.install(group))?,
                false => unserved.push(target),
            }
        }
        let mut test = binaries::workspace("test")?;
        if !unserved.is_empty() {
            let targets = project.test_targets()?.into_iter().filter(|target| !unserved.contains(&target.as_str()));
            test.args(["--lib", "--bins"]).args(targets.map(|target| format!("--test={target}")));
        }
        // The tests that are ignored read Argo's examples.
        let with_examples = examples_runner(project)?.exists().then_some(["--", "--include-ignored"]);
        self.step("unit tests", || test.arg("--no-fail-fast").args(with_examples.into_iter().flatten()).run())
    }

    fn local(&mut self, engines: &[Engine], with_examples: bool) -> Result<()> {
        let project = self.project;
        if !self.can_run("the tests of local runs", &[Need::Python]) {
            return Ok(());
        }
        self.step("programs", || project.install("python").and_then(|()| binaries::build_for_tests()))?;
        let folder = binaries::folder(project, Profile::Dev)?;
        let run = |engine: Option<&str>, arguments: &[&str]| {
            let python = project.python_tool("python");
            let mut command = process::command(engine.map_or_else(|| python.clone(), |_| project.path("e2e/engine")));
            if let Some(engine) = engine {
                command.arg(engine).arg(python);
            }
            command.args(arguments).env("ARGOSY_BIN", &folder).current_dir(project.path("e2e")).run()
        };
        let left_out = self.browser("local/test_ui.py")?;
        self.step("local runs on the host", || {
            run(None, &Vec::from_iter(["-m", "pytest", "local"].into_iter().chain(left_out.as_deref())))
        })?;
        if !self.can_run("local runs in containers", &[Need::Lab, Need::Micromamba]) {
            return Ok(());
        }
        self.step("container engines", || project.install("engines"))?;
        for &(engine, tests, examples) in engines {
            self.step(tests, || run(Some(engine), &["-m", "pytest", "local"]))?;
            if with_examples {
                self.step(examples, || run(Some(engine), &["-m", "local.examples"]))?;
            }
        }
        Ok(())
    }

    /// Installs Chromium, or gives the flag that has pytest leave this file out.
    fn browser(&mut self, file: &'static str) -> Result<Option<String>> {
        let project = self.project;
        match self.can_run(file, &[Need::Browser]) {
            true => self.step("browser", || project.install("browser")).map(|()| None),
            false => Ok(Some(format!("--ignore={file}"))),
        }
    }

    /// Notes what is left out, if the machine lacks any of these.
    fn can_run(&mut self, what: &'static str, needs: &[Need]) -> bool {
        let lack = needs.iter().find_map(|need| need.lack(self.project));
        self.left_out.extend(lack.map(|lack| (what, lack)));
        lack.is_none()
    }

    fn images(&mut self) -> Result<()> {
        let project = self.project;
        self.step("cluster tools", || cluster::install(project).and_then(|()| project.install("python")))?;
        self.step("images", || images::build(project, Profile::Dev))
    }

    fn deploy(&mut self, setup: Setup) -> Result<Cluster<'a>> {
        self.images()?;
        self.install(setup)
    }

    /// Starts a cluster, and installs the images that were last built.
    fn install(&mut self, setup: Setup) -> Result<Cluster<'a>> {
        let project = self.project;
        self.step("cluster", || {
            let cluster = Cluster::start(project)?;
            cluster.deploy(setup)?;
            Ok(cluster)
        })
    }

    fn end_to_end(&mut self, cluster: &Cluster, programs: &Path, arguments: &[OsString]) -> Result<()> {
        // For sshd.
        self.project.install("servers")?;
        self.project.install("databases")?;
        self.project.install("prometheus")?;
        let mut pytest = cluster.exec(self.project.python_tool("pytest"));
        pytest.args(self.browser("tests/test_ui.py")?).args(arguments).current_dir(self.project.path("e2e"));
        pytest.env("ARGOSY_BIN", programs);
        if let Some(source) = env::var_os("ARGO_SOURCE") {
            pytest.env("ARGO_SOURCE", path::absolute(source)?);
        }
        if let Some(chart) = env::var_os("ARGO_CHART") {
            self.project.install("helm")?;
            pytest.env("ARGO_CHART", path::absolute(chart)?);
        }
        self.step("end-to-end tests", || pytest.run().inspect_err(|_| cluster.show_logs()))
    }

    fn upgrade(&mut self, old: &str) -> Result<()> {
        let project = self.project;
        let (source, programs) = self.step("older build", || binaries::older(project, old))?;
        project.install("databases")?;
        let cluster = self.deploy(Setup::default())?;
        let mut pytest = cluster.exec(project.python_tool("pytest"));
        pytest.args(["--numprocesses=2", "tests/test_upgrade.py"]).current_dir(project.path("e2e"));
        pytest.env("ARGOSY_BIN", binaries::folder(project, Profile::Dev)?);
        pytest.env("ARGOSY_OLD_BIN", programs).env("ARGOSY_OLD_DEPLOY", source.join("deploy"));
        self.step("upgrade", || pytest.run())
    }

    fn mysql(&mut self) -> Result<()> {
        let project = self.project;
        self.step("databases", || project.install("databases").and_then(|()| project.install("mysql")))?;
        let programs = project.python_tool("");
        let mut test = binaries::workspace("test")?;
        self.step("unit tests", || test.arg("--test=sql").env("ARGOSY_MYSQL", &programs).run())?;
        let cluster = self.deploy(Setup::default())?;
        let mut pytest = cluster.exec(project.python_tool("pytest"));
        pytest.args(["-k", "mysql"]).current_dir(project.path("e2e")).env("ARGOSY_MYSQL", programs);
        pytest.env("ARGOSY_BIN", binaries::folder(project, Profile::Dev)?);
        self.step("end-to-end tests", || pytest.run())
    }

    fn dockerfiles(&mut self) -> Result<()> {
        let (project, work) = (self.project, self.project.target.join("dockerfiles"));
        self.step("tools", || {
            cluster::install(project)?;
            ["python", "engines", "builder"].into_iter().try_for_each(|group| project.install(group))
        })?;
        let mut build = process::command(project.path("e2e/build-images"));
        self.step("Dockerfiles", || build.arg(&work).arg(project.target.join("images")).run())?;
        let cluster = self.install(Setup::default())?;
        self.end_to_end(&cluster, &work.join("bin"), &["-k".into(), IMAGE_TESTS.into()])
    }

    /// A step's pod would need a kernel that hands ARM64 programs to the emulator, so the steps run as processes.
    fn arm64(&mut self) -> Result<()> {
        let project = self.project;
        self.step("tools", || project.install("arm64").and_then(|()| project.install("python")))?;
        let folder = self.step("build", || binaries::emulated_arm64(project))?;
        self.step("starts", || {
            let start = |name| process::command(folder.join(name)).arg("--help").read().map(drop);
            images::BINARIES.into_iter().try_for_each(start)
        })?;
        let mut pytest = process::command(project.python_tool("pytest"));
        pytest.args(["local/test_cases.py", "local/test_artifacts.py"]).current_dir(project.path("e2e"));
        self.step("local runs", || pytest.env("ARGOSY_BIN", &folder).run())
    }

    fn examples(&mut self, cluster: &Cluster) -> Result<()> {
        let mut conform = cluster.exec(self.project.python_tool("python"));
        conform.arg("-B").arg(examples_runner(self.project)?).arg("--examples");
        self.step("Argo's examples", || conform.run().inspect_err(|_| cluster.show_logs()))
    }

    /// It checks the workflows' results, and at this size no time.
    fn bench(&mut self) -> Result<()> {
        if !self.has_lab("the benchmark")? {
            return Ok(());
        }
        let mut small = bench::command(self.project, Profile::Dev)?;
        small.args(["dags", "fanout", "chain", "backlog", "steps", "wide", "dags-takeover"]);
        self.step("benchmark", || small.args(["--runs=1", "--scale=0.02"]).run())
    }

    fn chaos(&mut self, runs: &[ChaosRun]) -> Result<()> {
        if !self.has_lab("the chaos runs")? {
            return Ok(());
        }
        for &(name, options) in runs {
            let mut chaos = chaos::command(self.project, Profile::Dev)?;
            self.step(name, || chaos.args(options).run())?;
        }
        Ok(())
    }

    fn has_lab(&mut self, what: &'static str) -> Result<bool> {
        let has_lab = cluster::script(self.project, "engine").read()?.trim() == "lab";
        self.left_out.extend((!has_lab).then_some((what, "the lab")));
        Ok(has_lab)
    }

    fn step<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        println!("==> {name}");
        let start = Instant::now();
        let outcome = work();
        self.steps.push((name, start.elapsed(), outcome.is_ok()));
        outcome
    }

    fn summarize(&self) {
        let clock = |time: Duration| format!("{:>3}m {:02}s", time.as_secs() / 60, time.as_secs() % 60);
        println!();
        for &(name, time, succeeded) in &self.steps {
            println!("{}  {:<6}  {name}", clock(time), if succeeded { "ok" } else { "FAILED" });
        }
        println!("{}  in all", clock(self.steps.iter().map(|step| step.1).sum()));
        for (what, lack) in &self.left_out {
            println!("Left out: {what}, for want of {lack}");
        }
    }
}
