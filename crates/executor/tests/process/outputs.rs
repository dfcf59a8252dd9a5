//! What the emissary leaves on the shared volume.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::pod::{IDLE, Pod};

const CAPTURE: [(&str, &str); 1] = [("ARGO_INCLUDE_SCRIPT_OUTPUT", "true")];

fn with_parameters(paths: &[&str]) -> Pod {
    let parameters: Vec<_> = paths.iter().map(|path| json!({"valueFrom": {"path": path}})).collect();
    Pod::new(json!({"outputs": {"parameters": parameters}}))
}

#[test]
fn output_is_captured_only_on_request() {
    let pod = Pod::new(json!({}));
    assert_eq!(pod.script("main", &[], "echo out").log(), "out\n");
    assert!(!pod.has("var/run/argo/ctr/main/stdout"));

    let mut main = pod.script("main", &CAPTURE, "echo problem >&2; seq 100000");
    let log = main.log();
    assert_eq!((main.exit_code(), log.lines().count()), (0, 100_000));
    assert_eq!(pod.read("var/run/argo/ctr/main/stdout"), log);
    assert_eq!(pod.read("var/run/argo/ctr/main/combined").replacen("problem\n", "", 1), log);
    assert_eq!(pod.read("var/run/argo/ctr/main/combined").len(), log.len() + "problem\n".len());
}

#[test]
fn background_process_does_not_hold_the_container_open() {
    let pod = Pod::new(json!({}));
    assert_eq!(pod.script("main", &CAPTURE, &format!("({IDLE}) & printf last")).exit_code(), 0);
    assert_eq!(pod.read("var/run/argo/ctr/main/stdout"), "last");
}

#[test]
fn parameters_are_copied_for_any_user_even_after_a_failure() {
    let pod = with_parameters(&["/private", "dev/../relative", "/missing"]);
    assert_eq!(pod.script("main", &[], "echo a > private; chmod 600 private; echo b > relative; false").exit_code(), 1);
    let copy = "var/run/argo/outputs/parameters/private";
    assert_eq!(pod.read(copy), "a\n");
    assert_eq!(pod.path(copy).metadata().unwrap().permissions().mode() & 0o777, 0o644);
    assert_eq!(pod.read("var/run/argo/outputs/parameters/relative"), "b\n");
}

#[test]
fn parameter_that_is_a_folder_fails_the_container() {
    let pod = with_parameters(&["dev"]);
    assert_eq!(pod.script("main", &[], "true").exit_code(), 64);
    assert_eq!(pod.read("dev/termination-log"), "failed to save an output parameter: read dev: is a directory");
}
