//! What this machine lacks for a kind of test. The whole suite leaves such tests out, and says so.

use std::path::Path;
use std::process::Stdio;

use crate::cluster;
use crate::process::{self, Run};
use crate::project::Project;

#[derive(Clone, Copy)]
pub(crate) enum Need {
    Python,
    Micromamba,
    Root,
    Browser,
    /// For the cluster and the container engines that the tests start in namespaces of their own.
    Lab,
    Cluster,
}

impl Need {
    /// Why the need is not met here.
    pub(crate) fn lack(self, project: &Project) -> Option<&'static str> {
        let runs = |program: &str, arguments: &[&str]| {
            let status = process::command(program).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).status();
            status.is_ok_and(|status| status.success())
        };
        let (is_met, what) = match self {
            Self::Python => {
                let check = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))";
                (runs("python3", &["-c", check]), "Python 3.11 with venv")
            }
            Self::Micromamba => (runs("micromamba", &["--version"]), "micromamba"),
            Self::Root => {
                let is_root = process::command("id").arg("-u").read().is_ok_and(|id| id.trim() == "0");
                (is_root && runs("apt-get", &["--version"]), "root on Debian")
            }
            Self::Browser => {
                (runs("chromium", &["--version"]) || Self::Root.lack(project).is_none(), "Chromium, or root on Debian")
            }
            Self::Lab => {
                let is_met = Self::Root.lack(project).is_none() && Path::new("/sys/fs/cgroup/memory").is_dir();
                (is_met, "root on Debian with cgroup v1")
            }
            Self::Cluster => {
                let has_kind = || cluster::script(project, "engine").read().is_ok_and(|engine| engine.trim() == "kind");
                let is_met = Self::Lab.lack(project).is_none() || cfg!(target_os = "linux") && has_kind();
                (is_met, "Linux with a Docker engine, or root on Debian with cgroup v1")
            }
        };
        (!is_met).then_some(what)
    }
}
