//! What is in place before the user's containers begin.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use crate::pod::{Pod, SUPERVISOR, eventually};

const SCRIPT: &str = r#"{"script": {"source": "echo hello"}}"#;

const EXECUTOR: &str = "var/run/argo/argoexec";
/// The exit code of a `wait` that gives up staging.
const NOT_STAGED: i32 = 66;

/// A folder with both programs, and the supervisor's path in it.
fn image() -> (TempDir, PathBuf) {
    let image = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let supervisor = image.path().join("supervisor");
    std::fs::hard_link(SUPERVISOR, &supervisor).unwrap();
    std::fs::write(image.path().join("executor"), "program").unwrap();
    (image, supervisor)
}

#[test]
fn wait_stages_the_executor_last_and_goes_on_to_report() {
    let ((_image, supervisor), pod) = (image(), Pod::new(json!({})));
    let input = json!({"name": "in", "path": "/in", "raw": {"data": "text"}});
    let template = json!({"script": {"source": "echo hello"}, "inputs": {"artifacts": [input]}}).to_string();
    let mut wait = pod.start_program(&supervisor, "wait --stage", &[("ARGO_TEMPLATE", &template)]);
    eventually("the executor", || pod.path(EXECUTOR).exists().then_some(()));
    assert_eq!([pod.read("argo/staging/script"), pod.read("argo/inputs/artifacts/in")], ["echo hello", "text"]);
    pod.end("main", 0);
    assert_eq!((wait.exit_code(), pod.reported_exit_code()), (0, json!("0")));
}

#[test]
fn wait_that_cannot_stage_leaves_no_executor_and_no_result() {
    let ((_image, supervisor), pod) = (image(), Pod::new(json!({})));
    let template = ("ARGO_TEMPLATE", r#"{"inputs": {"artifacts": [{"name": "a"}]}}"#);
    assert_eq!(pod.start_program(&supervisor, "wait --stage", &[template]).exit_code(), NOT_STAGED);
    assert!(pod.read("dev/termination-log").starts_with("artifact a failed to load"));
    assert!(!pod.path(EXECUTOR).exists() && pod.server().methods.is_empty());
}

#[test]
fn wait_gives_up_once_the_kubelet_has_made_another_container() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let input =
        json!({"name": "in", "path": "/in", "http": {"url": format!("http://{}", silent.local_addr().unwrap())}});
    for template in [json!({"inputs": {"artifacts": [input]}}).to_string(), SCRIPT.to_owned()] {
        let ((_image, supervisor), pod) = (image(), Pod::new(json!({})));
        std::fs::create_dir(pod.path(EXECUTOR)).unwrap();
        let mut wait = pod.start_program(&supervisor, "wait --stage", &[("ARGO_TEMPLATE", &template)]);
        assert_eq!(wait.exit_code(), NOT_STAGED);
        assert!(pod.read("dev/termination-log").contains("before its inputs were in place"));
    }
}

#[test]
fn init_places_the_executor_template_and_script_for_any_user() {
    let (_image, supervisor) = image();
    let pod = Pod::new(json!({}));
    // The kubelet runs init containers again when it has to recreate the sandbox.
    for _ in 0..2 {
        assert_eq!(pod.start_program(&supervisor, "init", &[("ARGO_TEMPLATE", SCRIPT)]).exit_code(), 0);
    }
    for (path, content, mode) in [
        (EXECUTOR, "program", 0o555),
        ("var/run/argo/template", SCRIPT, 0o444),
        ("argo/staging/script", "echo hello", 0o755),
    ] {
        assert_eq!(pod.read(path), content);
        assert_eq!(pod.path(path).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    assert!(pod.server().methods.is_empty());
}

#[test]
fn initless_supervisor_stages_an_offloaded_script_and_then_says_ready() {
    let pod = Pod::new(json!({}));
    pod.write("argo/config/ARGO_TEMPLATE", SCRIPT);
    let mut supervisor = pod.start("supervisor", &[("ARGO_TEMPLATE", "offloaded")]);
    eventually("readiness", || (pod.read("var/run/argo/status") == "READY\n").then_some(()));
    assert_eq!(pod.read("argo/staging/script"), "echo hello");
    pod.end("main", 0);
    assert_eq!(supervisor.exit_code(), 0);
    assert_eq!(pod.reported_exit_code(), "0");
}

#[test]
fn failure_to_prepare_reaches_the_other_containers() {
    for (variable, message) in [
        (("ARGO_TEMPLATE", r#"{"inputs": {"artifacts": [{"name": "a"}]}}"#), "artifact a failed to load"),
        (("ARGO_TEMPLATE", "{"), "decode ARGO_TEMPLATE: EOF"),
        (("ARGO_DEADLINE", "soon"), "the environment variable ARGO_DEADLINE is invalid"),
        (("ARGO_NODE_ID", ""), "the environment variable ARGO_NODE_ID is not set"),
    ] {
        let pod = Pod::new(json!({}));
        assert_eq!(pod.start("supervisor", &[variable]).exit_code(), 64);
        let reason = pod.read("dev/termination-log");
        assert!(reason.starts_with(message), "{reason}");
        assert_eq!(pod.read("var/run/argo/status"), format!("FAILED\n{reason}"));
    }
}
