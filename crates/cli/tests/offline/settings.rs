//! What `lint` finds in the ConfigMaps that hold settings.

use serde_json::json;

use crate::{Folder, SOUND};

const HEAD: &str = "kind: ConfigMap\nmetadata: {name: workflow-controller-configmap}\ndata:\n";

#[test]
fn a_bad_or_idle_setting_is_shown_at_its_place() {
    for (data, severity, line, column, said) in [
        ("  parallelism: ten", "error", 4, 3, "parallelism: "),
        ("  parallelism: 10", "error", 4, 16, "put it in quotes"),
        ("  paralelism: '10'", "warning", 4, 3, "did you mean `parallelism`?"),
        ("  telemetryConfig: 'port: 1'", "warning", 4, 3, "has no effect"),
        ("  metricsConfig: |\n    port: 1\n    disableLegacy: true", "warning", 6, 5, "has no effect"),
        ("  retentionPolicy: |\n    failed: 1\n    complete: 1", "error", 6, 5, "it must be completed"),
        (
            "  config: |\n    nodeEvents: {enabled: true}\n    workflowEvents:\n      enabled: 3",
            "error",
            7,
            7,
            "expected",
        ),
        (
            "  workflowDefaults: |\n    spec:\n      ttlStrategy: {secondsAfterSucess: 1}",
            "warning",
            6,
            21,
            "AfterSuccess",
        ),
        ("  artifactRepository: |\n    s3:\n      keyformat: a", "warning", 6, 7, "did you mean `keyFormat`?"),
        ("  executor: |\n    resources: {limits: {memory: 64m}}", "warning", 5, 26, "`64Mi`"),
        ("  executor: '['", "error", 4, 3, "executor: "),
    ] {
        let folder = Folder::new().with("map.yaml", format!("{HEAD}{data}\n"));
        for flags in ["map.yaml", "--config map.yaml", ". --config map.yaml"] {
            let report =
                folder.run(&format!("lint -o json {flags}")).says(i32::from(severity == "error"), &[said]).json();
            let findings = report["findings"].as_array().unwrap().iter();
            let places = Vec::from_iter(findings.map(|it| json!([it["severity"], it["line"], it["column"]])));
            assert_eq!((places, &report["objects"]), (vec![json!([severity, line, column])], &json!(1)), "{data}");
        }
    }
}

#[test]
fn the_sound_settings_count_beside_a_bad_one_and_a_simulation_needs_all() {
    let data = "  parallelism: ten\n  sso: 'a: b'\n  workflowDefaults: 'spec: {arguments: {parameters: [{name: a, value: b}]}}'";
    let workflow = SOUND.replace("[date]", "['{{workflow.parameters.a}}']");
    let folder = Folder::new().with("wf", workflow).with("map", format!("{HEAD}{data}"));
    folder.run("lint wf --config map").says(1, &["map:4:3", "2 objects in 2 files: 1 error\n"]);
    folder.run("simulate wf --config map").says(2, &["map:4:3", "the settings in map are invalid"]);
}

#[test]
fn settings_do_not_hide_that_the_paths_hold_nothing() {
    let folder = Folder::new().with("map", HEAD).with("other", "kind: Service");
    folder.run("lint other --config map").says(2, &["there is no Workflow"]);
}

#[test]
fn only_the_config_maps_of_settings_are_checked() {
    let lint = |name: &str, data: &str| {
        let map = HEAD.replace("workflow-controller-configmap", name) + data;
        Folder::new().with("wf.yaml", SOUND).with("map.yaml", map).run("lint .")
    };
    lint("argosy-config", "  autoscaler: 'minReplica: 1'").says(1, &["unknown field `minReplica`", "map.yaml:4:16"]);
    lint("artifact-repositories", "  default: 's3: {buckt: a}'").says(0, &["did you mean `bucket`?"]);
    lint("ingress-controller-configmap", "  parallelism: ten").says(0, &["1 object in 2 files: no problems"]);
}
