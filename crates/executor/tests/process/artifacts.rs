//! The executor's part in artifacts.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::pod::{EXECUTOR, IDLE, Pod, eventually};

#[test]
fn outputs_off_the_volumes_are_packed_and_the_log_is_kept() {
    let pod = Pod::new(json!({
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "archiveLocation": {"archiveLogs": true},
        "outputs": {"artifacts": [
            {"name": "tar", "path": "/out"},
            {"name": "plain", "path": "out", "archive": {"none": {}}},
            {"name": "mounted", "path": "/data"},
            {"name": "missing", "path": "/missing"},
        ]},
    }));
    assert_eq!(pod.script("main", &[], "mkdir out data; echo text > out/file; echo spoken").exit_code(), 0);
    let packed = |name| format!("var/run/argo/outputs/artifacts/{name}");
    assert_eq!(
        Command::new("tar").arg("-tzf").arg(pod.path(&packed("tar"))).output().unwrap().stdout,
        b"out\nout/file\n"
    );
    assert_eq!(pod.read(&packed("plain/file")), "text\n");
    assert!(!pod.has(&packed("mounted")) && !pod.has(&packed("missing")));
    assert_eq!(pod.read("var/run/argo/ctr/main/combined"), "spoken\n");
}

#[test]
fn inputs_are_linked_in_an_initless_pod_of_argos() {
    let pod =
        Pod::new(json!({"inputs": {"artifacts": [{"name": "a", "path": "/new/a"}, {"name": "b", "path": "/b"}]}}));
    pod.write("argo/inputs/artifacts/a", "text");
    pod.write("var/run/argo/status", "READY\n");
    assert_eq!(pod.script("main", &[("ARGO_WAIT_FOR_READY", "true")], "cat new/a; ls b").log(), "text");
}

#[test]
fn a_plugin_outlives_sigterm_and_ends_with_the_supervisor() {
    let pod = Pod::new(json!({}));
    let script = format!("trap 'cp var/run/argo/ctr/supervisor/exitcode seen; exit 1' TERM; {IDLE}");
    let mut sidecar = Command::new(EXECUTOR);
    sidecar.args(["artifact-plugin-sidecar", "--", "sh", "-c", &script]).current_dir(pod.path(""));
    let mut sidecar = sidecar.env("ARGOSY_ROOT", pod.path("")).env("ARGO_CONTAINER_NAME", "plugin").spawn().unwrap();
    pod.await_file("plugin.up");
    kill_process(Pid::from_child(&sidecar), Signal::TERM).unwrap();
    pod.write("var/run/argo/ctr/supervisor/exitcode", "0");
    eventually("the plugin's end", || pod.has("seen").then_some(()));
    assert!(sidecar.wait().unwrap().success());
}
