//! What is in place before the user's containers begin.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::pod::{Pod, SUPERVISOR, eventually};

const SCRIPT: &str = r#"{"script": {"source": "echo hello"}}"#;

#[test]
fn init_places_the_executor_template_and_script_for_any_user() {
    let image = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let supervisor = image.path().join("supervisor");
    std::fs::hard_link(SUPERVISOR, &supervisor).unwrap();
    std::fs::write(image.path().join("executor"), "program").unwrap();
    let pod = Pod::new(json!({}));
    // The kubelet runs init containers again when it has to recreate the sandbox.
    for _ in 0..2 {
        assert_eq!(pod.start_program(&supervisor, "init", &[("ARGO_TEMPLATE", SCRIPT)]).exit_code(), 0);
    }
    for (path, content, mode) in [
        ("var/run/argo/argoexec", "program", 0o555),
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
