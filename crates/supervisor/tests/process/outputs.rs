//! Output parameters and `result`.

use serde_json::{Value, json};

use crate::pod::Pod;

fn with_parameter(value_from: Value) -> Pod {
    Pod::new(json!({
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "outputs": {"parameters": [{"name": "p", "globalName": "g", "valueFrom": value_from}]},
    }))
}

#[test]
fn parameter_comes_from_its_file_or_default_less_one_newline() {
    for (path, file, value) in [
        ("/tmp/p", "var/run/argo/outputs/parameters/tmp/p", "found\n"),
        ("/data/p", "mainctrfs/data/p", "found\n"),
        ("/data/p", "var/run/argo/outputs/parameters/data/p", "found\n"),
        ("/tmp/p", "tmp/p", "fallback"),
    ] {
        let value_from = json!({"path": path, "default": "fallback\n"});
        let pod = with_parameter(value_from.clone());
        pod.write(file, "found\n\n");
        assert_eq!(pod.wait_after_success(&[]), 0);
        let parameter = json!({"name": "p", "globalName": "g", "valueFrom": value_from, "value": value});
        assert_eq!(pod.result()["outputs"], json!({"parameters": [parameter]}), "{file}");
    }
}

#[test]
fn missing_parameter_fails_the_supervisor_but_is_the_cause_only_after_a_success() {
    for (code, phase) in [(0, json!("Error")), (1, Value::Null)] {
        let pod = with_parameter(json!({"path": "/tmp/p"}));
        pod.end("main", code);
        assert_eq!(pod.start("wait", &[]).exit_code(), 64);
        let file = pod.path("var/run/argo/outputs/parameters/tmp/p");
        assert_eq!(pod.read("dev/termination-log"), format!("open {}: no such file or directory", file.display()));
        assert_eq!((pod.reported_exit_code(), pod.result()["phase"].take()), (json!(code.to_string()), phase));
    }
}

#[test]
fn oversized_parameter_is_refused_by_name() {
    let pod = with_parameter(json!({"path": "/data/p"}));
    pod.write("mainctrfs/data/p", &"x".repeat(4 << 20));
    assert_eq!(pod.wait_after_success(&[]), 64);
    assert_eq!(pod.result()["message"], "output parameter p is larger than the limit of 3145728 bytes");
}

#[test]
fn link_to_the_supervisors_own_files_is_not_followed() {
    let pod = with_parameter(json!({"path": "/data/p"}));
    pod.write("own", "not an output");
    std::fs::create_dir_all(pod.path("mainctrfs/data")).unwrap();
    std::os::unix::fs::symlink(pod.path("own"), pod.path("mainctrfs/data/p")).unwrap();
    assert_eq!(pod.wait_after_success(&[]), 64);
    assert!(pod.read("dev/termination-log").ends_with("a link leads out of the pod's volumes"));
    assert_eq!(pod.result()["outputs"]["parameters"][0]["value"], Value::Null);
}

#[test]
fn result_is_the_end_of_standard_output() {
    let kept = "y".repeat(256 * 1024);
    for (stdout, result) in [("", ""), ("a\n\n", "a\n"), (&format!("xx{kept}\n"), &kept), (&format!("xx{kept}"), &kept)]
    {
        let pod = Pod::new(json!({"script": {}}));
        pod.write("var/run/argo/ctr/main/stdout", stdout);
        assert_eq!(pod.wait_after_success(&[("ARGO_INCLUDE_SCRIPT_OUTPUT", "true")]), 0);
        assert!(pod.result()["outputs"] == json!({"result": result}), "{} bytes", stdout.len());
    }
}
