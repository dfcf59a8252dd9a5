//! The commands that need no cluster, run as a user runs them.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bounds;
mod files;
mod habits;
mod judging;
mod lint;
mod mistakes;
mod remote;
mod replay;
mod settings;
mod simulate;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const SOUND: &str = "\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: wf
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
";

/// A folder to run in.
struct Folder(TempDir);

#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_argosy"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_clear();
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), out, err }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Checks the exit status, and that each piece is in one of the two streams.
    #[track_caller]
    fn says(&self, status: i32, pieces: &[&str]) -> &Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(self.status == status && pieces.iter().all(|piece| all.contains(piece)), "{}\n{all}", self.status);
        self
    }
}
