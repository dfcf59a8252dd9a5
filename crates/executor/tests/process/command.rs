//! Starting the command, and how it ends.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::pod::{EXECUTOR, IDLE, Pod, eventually};

#[test]
fn exit_code_is_the_commands() {
    for (script, code) in [("true", 0), ("exit 3", 3), ("kill -9 $$", 137)] {
        let pod = Pod::new(json!({}));
        assert_eq!(pod.script("main", &[], script).exit_code(), code);
        assert_eq!(pod.read("var/run/argo/ctr/main/exitcode"), code.to_string());
        assert_eq!(pod.read("dev/termination-log"), "");
    }
}

#[test]
fn command_that_cannot_start_gives_64_and_says_why() {
    for (program, message) in [
        ("absent", r#"failed to find name in PATH: exec: "absent": executable file not found in $PATH"#),
        ("./absent", r#"failed to find name in PATH: exec: "./absent": stat ./absent: no such file or directory"#),
        ("./dev/termination-log", "failed to start command: fork/exec ./dev/termination-log: permission denied"),
    ] {
        let pod = Pod::new(json!({}));
        assert_eq!(pod.start("main", &[("ARGO_INCLUDE_SCRIPT_OUTPUT", "true")], &[program]).exit_code(), 64);
        assert_eq!(pod.read("var/run/argo/ctr/main/exitcode"), "64");
        assert_eq!(pod.read("dev/termination-log"), message);
    }
}

#[test]
fn arguments_reach_the_command_untouched() {
    let pod = Pod::new(json!({}));
    let mut main = pod.start("main", &[], &["printf", "[%s]", "--help", "--", "--loglevel", "", "a b"]);
    assert_eq!(main.log(), "[--help][--][--loglevel][][a b]");
}

#[test]
fn offloaded_arguments_are_added_and_a_huge_one_becomes_a_file() {
    let pod = Pod::new(json!({}));
    pod.write("argo/config/args", &json!(["small", "x".repeat(200_000)]).to_string());
    let mut main = pod.start("main", &[("ARGO_CONTAINER_ARGS_FILE", "/argo/config/args")], &["echo", "first"]);
    assert_eq!(main.log(), format!("first small @{}\n", pod.path("tmp/argo_arg_2.txt").display()));
    assert_eq!(pod.read("tmp/argo_arg_2.txt").len(), 200_000);
}

#[test]
fn orphans_are_reaped_while_the_command_runs() {
    let pod = Pod::new(json!({}));
    let _main = pod.script("main", &[], &format!("(sleep 0.1 & echo $! > orphan); {IDLE}"));
    pod.await_file("main.up");
    let orphan = std::path::Path::new("/proc").join(pod.read("orphan").trim());
    eventually("the orphan to be reaped", || (!orphan.exists()).then_some(()));
}

#[test]
fn supervisors_commands_go_to_the_program_beside_the_executor() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::hard_link(EXECUTOR, folder.path().join("executor")).unwrap();
    symlink("executor", folder.path().join("argoexec")).unwrap();
    // The shell takes the command's name for that of a script.
    symlink("/bin/sh", folder.path().join("supervisor")).unwrap();
    for name in ["init", "wait", "supervisor"] {
        let pod = Pod::new(json!({}));
        pod.write(name, r#"echo "$0 $*""#);
        let mut argoexec = Command::new(folder.path().join("argoexec"));
        argoexec.args([name, "--kubeconfig=file"]).current_dir(pod.path("")).env("ARGOSY_ROOT", pod.path(""));
        assert_eq!(argoexec.output().unwrap().stdout, format!("{name} --kubeconfig=file\n").as_bytes());
    }
}
