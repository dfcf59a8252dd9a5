//! A stand-in for a pod, whose containers are shell scripts under the emissary.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const EXECUTOR: &str = env!("CARGO_BIN_EXE_executor");

/// Keeps a script alive, in steps short enough for its traps to run, until its test has removed the pod.
pub(crate) const IDLE: &str = "touch $ARGO_CONTAINER_NAME.up; while [ -d $ARGOSY_ROOT ]; do sleep 0.05; done";

pub(crate) struct Pod(TempDir);

pub(crate) struct Container(Child);

impl Pod {
    pub(crate) fn new(template: Value) -> Self {
        let pod = Self(TempDir::new().unwrap());
        pod.write("var/run/argo/template", &template.to_string());
        pod.write("dev/termination-log", "");
        pod
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub(crate) fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub(crate) fn await_file(&self, path: &str) {
        eventually(path, || self.has(path).then_some(()));
    }

    pub(crate) fn start(&self, name: &str, env: &[(&str, &str)], command: &[&str]) -> Container {
        let mut emissary = Command::new(EXECUTOR);
        emissary.args(["emissary", "--loglevel", "info", "--log-format", "text", "--gloglevel", "0", "--"]);
        emissary.args(command).current_dir(self.0.path()).stdin(Stdio::null()).stdout(Stdio::piped());
        emissary.env("ARGOSY_ROOT", self.0.path()).env("ARGO_CONTAINER_NAME", name).envs(env.iter().copied());
        Container(emissary.stderr(Stdio::null()).spawn().unwrap())
    }

    pub(crate) fn script(&self, name: &str, env: &[(&str, &str)], script: &str) -> Container {
        self.start(name, env, &["sh", "-c", script])
    }
}

impl Container {
    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn exit_code(&mut self) -> i32 {
        eventually("the container's end", || self.0.try_wait().unwrap()).code().unwrap()
    }

    pub(crate) fn log(&mut self) -> String {
        let mut log = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut log).unwrap();
        log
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
