//! The project's own cluster (`e2e/cluster`), and installing Argosy on it.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::process::{self, Run};
use crate::project::Project;
use crate::{binaries, images};

/// How Argosy is installed.
#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Setup {
    /// Use the init-less pod layout
    #[arg(long)]
    initless: bool,
    /// Run every controller in one Deployment
    #[arg(long)]
    all_in_one: bool,
}

const OURS: &str = "--selector=app.kubernetes.io/part-of=argosy";
const APPLY: [&str; 3] = ["apply", "--server-side", "--force-conflicts"];
/// The Deployments of the split install. The all-in-one install has the first alone.
const DEPLOYMENTS: [&str; 4] = ["workflow-controller", "cron-controller", "gc-controller", "webhook"];

pub(crate) struct Cluster<'a> {
    project: &'a Project,
    /// Whether this run started the cluster, and so takes it down.
    temporary: bool,
}

pub(crate) fn script(project: &Project, verb: &str) -> Command {
    let mut command = process::command(project.path("e2e/cluster"));
    command.arg(verb);
    command
}

/// Checks that this machine can run a cluster, and installs what it lacks. Call it ahead of a long build.
pub(crate) fn install(project: &Project) -> Result<()> {
    binaries::require_linux()?;
    script(project, "install").run()
}

/// Starts a cluster that outlives this run.
pub(crate) fn up(project: &Project) -> Result<()> {
    install(project)?;
    script(project, "up").run()
}

fn is_kept_running(project: &Project) -> Result<bool> {
    Ok(script(project, "status").read()?.trim() == "kept")
}

impl<'a> Cluster<'a> {
    /// The cluster that `cargo xtask cluster up` started.
    pub(crate) fn running(project: &'a Project) -> Result<Self> {
        ensure!(is_kept_running(project)?, "no cluster is up: run `cargo xtask cluster up` first");
        Ok(Self { project, temporary: false })
    }

    /// The cluster that is up, or else a new one that outlives this run.
    pub(crate) fn kept(project: &'a Project) -> Result<Self> {
        if !is_kept_running(project)? {
            script(project, "up").run()?;
        }
        Self::running(project)
    }

    /// The cluster that `cargo xtask cluster up` started, or else a new one that lasts as long as this value.
    pub(crate) fn start(project: &'a Project) -> Result<Self> {
        if is_kept_running(project)? {
            println!("Using the cluster that is already up");
            return Ok(Self { project, temporary: false });
        }
        let cluster = Self { project, temporary: true };
        cluster.owned("up").run()?;
        Ok(cluster)
    }

    pub(crate) fn exec(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = script(self.project, "exec");
        command.arg(program);
        command
    }

    pub(crate) fn import_images(&self) -> Result<()> {
        images::BINARIES.into_iter().try_for_each(|binary| self.import(binary))
    }

    /// Loads one image again, and restarts our Deployments that run it. New workflow pods need no restart to get it.
    pub(crate) fn reload(&self, binary: &str) -> Result<()> {
        self.import(binary)?;
        let list = ["get", "deployments", "--all-namespaces", OURS, "--output=json"];
        let found: Value = serde_json::from_str(&self.exec("kubectl").args(list).read()?)?;
        for deployment in found["items"].as_array().into_iter().flatten() {
            if deployment["spec"]["template"]["spec"]["containers"][0]["image"] == images::name(binary) {
                let [namespace, name] =
                    ["namespace", "name"].map(|key| deployment["metadata"][key].as_str().unwrap_or_default());
                let restart = ["--namespace", namespace, "rollout", "restart", "deployment", name];
                self.exec("kubectl").args(restart).run()?;
            }
        }
        Ok(())
    }

    fn import(&self, binary: &str) -> Result<()> {
        script(self.project, "import").arg(images::archive(self.project, binary)).run()
    }

    /// Installs the images that were last built, and waits until the controllers run them.
    pub(crate) fn deploy(&self, setup: Setup) -> Result<()> {
        self.import_images()?;
        // The settings go first, so that the controllers start with them.
        self.prepare()?;
        let patch = ["patch", "configmap/workflow-controller-configmap", "--type=merge"];
        let initless = setup.initless.then_some("enabled: true");
        self.kubectl().args(patch).arg(format!("--patch={}", json!({"data": {"initlessPod": initless}}))).run()?;
        if script(self.project, "engine").read()?.trim() == "lab" {
            self.kubectl().args(patch).arg("--patch-file").arg(self.project.path("e2e/stand-ins.yaml")).run()?;
        }

        // The tag stays `dev`, so only a new pod picks up a new build.
        let delete = ["delete", "deployment", "--ignore-not-found", "--cascade=foreground"];
        self.kubectl().args(delete).args(DEPLOYMENTS).run()?;
        self.apply(setup)?;
        self.wait_for_rollouts()?;
        self.allow_workflows("default")?;
        println!("Argosy is running in the namespace argo");
        Ok(())
    }

    pub(crate) fn apply(&self, setup: Setup) -> Result<()> {
        let overlay = if setup.all_in_one { "deploy/overlays/all-in-one" } else { "deploy/overlays/split" };
        self.kubectl().args(APPLY).arg("-k").arg(self.project.path(overlay)).run()
    }

    pub(crate) fn wait_for_rollouts(&self) -> Result<()> {
        let wait = ["rollout", "status", "deployment", OURS, "--timeout=3m"];
        self.kubectl().args(wait).run().inspect_err(|_| self.show_logs())
    }

    /// Gives the namespace's default service account the Role that workflow pods need.
    pub(crate) fn allow_workflows(&self, namespace: &str) -> Result<()> {
        let role = self.project.path("deploy/base/workflow-role");
        self.exec("kubectl").args(["apply", "--namespace", namespace, "-k"]).arg(role).stdout(Stdio::null()).run()
    }

    /// Prints the end of the controllers' logs, to explain a failure that is already being reported.
    pub(crate) fn show_logs(&self) {
        let _ = self.exec("kubectl").args(["--namespace=argo", "get", "pods"]).run();
        let logs = ["--namespace=argo", "logs", OURS, "--prefix", "--tail=40"];
        let _ = self.exec("kubectl").args(logs).run();
    }

    /// Applies what a controller needs before it starts.
    fn prepare(&self) -> Result<()> {
        for file in ["deploy/overlays/split/namespace.yaml", "deploy/base/workflow-controller/configmap.yaml"] {
            self.kubectl().args(APPLY).arg("-f").arg(self.project.path(file)).run()?;
        }
        self.kubectl().args(APPLY).arg("-k").arg(self.project.path("deploy/base/crds")).run()?;
        self.kubectl().args(["wait", "--for=condition=Established", "crd", "--all"]).run()
    }

    fn kubectl(&self) -> Command {
        let mut command = self.exec("kubectl");
        command.arg("--namespace=argo").stdout(Stdio::null());
        command
    }

    /// A command that acts only on a cluster of this process, or on one whose process is gone.
    fn owned(&self, verb: &str) -> Command {
        let mut command = script(self.project, verb);
        command.env("LAB_OWNER", std::process::id().to_string());
        command
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        // Not through `Run`, which starts nothing after an interrupt.
        if self.temporary && !self.owned("down").status().is_ok_and(|status| status.success()) {
            eprintln!("The cluster may still be running: run `cargo xtask cluster down`");
        }
    }
}
