//! A stand-in for a pod, in which the test plays the emissary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::{self, State};

pub(crate) const SUPERVISOR: &str = env!("CARGO_BIN_EXE_supervisor");
pub(crate) const FAST_PROGRESS: (&str, &str) = ("ARGO_PROGRESS_PATCH_TICK_DURATION", "10ms");

pub(crate) struct Pod {
    root: TempDir,
    server: Arc<Mutex<State>>,
}

pub(crate) struct Container(Child);

impl Pod {
    pub(crate) fn new(template: Value) -> Self {
        let pod = Self { root: TempDir::new().unwrap(), server: Arc::default() };
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server::start(pod.server.clone())}}],
        });
        pod.write("kubeconfig", &kubeconfig.to_string());
        pod.write("var/run/secrets/kubernetes.io/serviceaccount/namespace", "team");
        pod.write("var/run/argo/template", &template.to_string());
        pod.write("dev/termination-log", "");
        pod
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub(crate) fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub(crate) fn server(&self) -> MutexGuard<'_, State> {
        self.server.lock().unwrap()
    }

    pub(crate) fn result(&self) -> Value {
        self.server().result.clone()
    }

    /// The exit code in the result, which must be complete.
    pub(crate) fn reported_exit_code(&self) -> Value {
        let metadata = &self.result()["metadata"];
        assert_eq!(metadata["labels"]["workflows.argoproj.io/report-outputs-completed"], "true");
        metadata["annotations"]["argosy.io/exit-code"].clone()
    }

    pub(crate) fn reported_end(&self) -> Value {
        self.result()["metadata"]["annotations"]["argosy.io/command"].clone()
    }

    /// How the container's command has ended, as far as that is settled.
    pub(crate) fn settled_end(&self, container: &str) -> Option<PathBuf> {
        fs::read_link(self.path(&format!("var/run/argo/ctr/{container}/end"))).ok()
    }

    /// Starts the container. Dropping the file kills it.
    pub(crate) fn begin(&self, container: &str) -> File {
        let started = format!("var/run/argo/ctr/{container}/started");
        self.write(&started, "");
        let file = File::options().write(true).open(self.path(&started)).unwrap();
        file.lock().unwrap();
        std::os::unix::fs::symlink("begun", self.path(&format!("var/run/argo/ctr/{container}/beginning"))).unwrap();
        file
    }

    pub(crate) fn end(&self, container: &str, code: u8) {
        self.write(&format!("var/run/argo/ctr/{container}/exitcode"), &code.to_string());
    }

    /// Returns once a supervisor with [`FAST_PROGRESS`] has looked at the containers, and reported this.
    pub(crate) fn advance(&self, progress: &str) {
        self.write("var/run/argo/progress", progress);
        eventually(progress, || (self.result()["progress"] == progress).then_some(()));
    }

    pub(crate) fn start(&self, mode: &str, env: &[(&str, &str)]) -> Container {
        self.start_program(Path::new(SUPERVISOR), mode, env)
    }

    pub(crate) fn start_program(&self, program: &Path, mode: &str, env: &[(&str, &str)]) -> Container {
        let mut command = Command::new(program);
        command.args(mode.split(' ')).args([
            "--loglevel",
            "info",
            "--log-format",
            "json",
            "--gloglevel",
            "0",
            "--kubeconfig",
        ]);
        command.arg(self.path("kubeconfig")).env_clear().env("ARGOSY_ROOT", self.root.path());
        command.envs([("ARGO_NODE_ID", "wf-1"), ("ARGO_WORKFLOW_NAME", "wf"), ("ARGO_WORKFLOW_UID", "uid")]);
        let log = File::create(self.path(&format!("{mode}.log"))).unwrap();
        Container(command.envs(env.iter().copied()).stderr(log).spawn().unwrap())
    }

    /// Runs `wait` after a main container that has succeeded, and returns its exit code.
    pub(crate) fn wait_after_success(&self, env: &[(&str, &str)]) -> i32 {
        self.end("main", 0);
        self.start("wait", env).exit_code()
    }
}

impl Container {
    pub(crate) fn terminate(&self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
    }

    pub(crate) fn exit_code(&mut self) -> i32 {
        eventually("the supervisor's end", || self.0.try_wait().unwrap()).code().unwrap()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The limit only keeps a broken program from hanging the tests.
pub(crate) fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
