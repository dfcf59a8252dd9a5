//! What the command waits for: the supervisor, its dependencies, a debug pause, and its own retries.

use rustix::process::Signal;
use serde_json::json;

use crate::pod::{IDLE, Pod};

const WAIT_FOR_READY: [(&str, &str); 1] = [("ARGO_WAIT_FOR_READY", "true")];

fn chain() -> Pod {
    let members = json!([{"name": "a"}, {"name": "b", "dependencies": ["a"]}, {"name": "c", "dependencies": ["b"]}]);
    Pod::new(json!({"containerSet": {"containers": members}}))
}

fn retrying(retries: &str) -> Pod {
    let strategy = json!({"retries": retries, "duration": "10ms"});
    Pod::new(json!({"containerSet": {"containers": [{"name": "a"}], "retryStrategy": strategy}}))
}

#[test]
fn command_starts_when_the_supervisor_is_ready() {
    let pod = Pod::new(json!({}));
    pod.write("var/run/argo/status", "RUNNING\n");
    let mut main = pod.script("main", &WAIT_FOR_READY, "cat var/run/argo/status");
    pod.await_file("var/run/argo/ctr/main/started");
    pod.write("var/run/argo/status", "READY\n");
    assert_eq!(main.log(), "READY\n");
}

#[test]
fn failed_or_silent_supervisor_gives_65() {
    for (status, message) in [
        ("FAILED\nno room", "supervisor reported pre-main failure: no room"),
        ("RUNNING\n", "supervisor presumed dead: no status update within 30s"),
    ] {
        let pod = Pod::new(json!({}));
        pod.write("var/run/argo/status", status);
        std::fs::File::open(pod.path("var/run/argo/status")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(pod.script("main", &WAIT_FOR_READY, "true").exit_code(), 65);
        assert_eq!(pod.read("dev/termination-log"), message);
    }
}

#[test]
fn members_run_after_their_dependencies() {
    let pod = chain();
    let members = ["c", "b", "a"].map(|name| {
        let member = pod.script(name, &[], &format!("printf {name} >> order"));
        pod.await_file(&format!("var/run/argo/ctr/{name}/started"));
        member
    });
    assert_eq!(members.map(|mut member| member.exit_code()), [0, 0, 0]);
    assert_eq!(pod.read("order"), "abc");
}

#[test]
fn failure_passes_down_the_dependencies() {
    let pod = chain();
    assert_eq!(["a", "b", "c"].map(|name| pod.script(name, &[], "exit 3").exit_code()), [3, 64, 64]);
    assert_eq!(pod.read("dev/termination-log"), r#"dependency "b" exited with non-zero code: 3"#);
}

#[test]
fn waiting_member_stops_on_sigterm() {
    let pod = chain();
    let mut member = pod.script("b", &[], "true");
    pod.await_file("var/run/argo/ctr/b/started");
    member.signal(Signal::TERM);
    assert_eq!(member.exit_code(), 143);
    assert_eq!(pod.read("var/run/argo/ctr/b/exitcode"), "143");
}

#[test]
fn retries_follow_the_first_run_until_one_succeeds() {
    for (retries, code, runs) in [("0", 1, "x"), ("1", 1, "xx"), ("9", 0, "xxx")] {
        let pod = retrying(retries);
        assert_eq!(pod.script("a", &[], "printf x >> runs; grep -q xxx runs").exit_code(), code);
        assert_eq!(pod.read("runs"), runs);
    }
}

#[test]
fn stopped_command_is_not_retried() {
    let pod = retrying("9");
    let mut member = pod.script("a", &[], IDLE);
    pod.await_file("a.up");
    member.signal(Signal::TERM);
    assert_eq!(member.exit_code(), 143);
}

#[test]
fn debug_pauses_last_until_their_files_exist() {
    let pod = Pod::new(json!({"outputs": {"parameters": [{"name": "p", "valueFrom": {"path": "/out"}}]}}));
    let pauses = [("ARGO_DEBUG_PAUSE_BEFORE", "true"), ("ARGO_DEBUG_PAUSE_AFTER", "true")];
    let mut main = pod.script("main", &pauses, "test -e var/run/argo/ctr/main/before && touch ran");
    pod.await_file("var/run/argo/ctr/main/started");
    pod.write("var/run/argo/ctr/main/before", "");
    pod.await_file("ran");
    pod.write("out", "written in the pause");
    pod.write("var/run/argo/ctr/main/after", "");
    assert_eq!(main.exit_code(), 0);
    assert_eq!(pod.read("var/run/argo/outputs/parameters/out"), "written in the pause");
}
