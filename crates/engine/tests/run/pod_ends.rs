//! Steps that end on their task result, ahead of the kubelet, and pods that `wait` could not stage.

use serde_json::{Value, json};

use crate::sim::Sim;

/// Two steps in a row. The first has its result at 2.5 s, and its pod ends a second later.
fn row(spec: &str, main: &str, first: &str, args: &str) -> Sim {
    Sim::new(&format!(
        "
{spec}
templates:
- {{name: main, {main} steps: [[{{name: a, template: first}}], [{{name: b, template: ok}}]]}}
- {{name: first, {first} container: {{image: i, command: [c], args: [{args}]}}}}"
    ))
}

#[test]
fn the_next_step_starts_on_a_successful_result_unless_that_could_change_anything() {
    let mutex = "synchronization: {mutexes: [{name: m}]}";
    let gpu = "podSpecPatch: 'containers: [{name: main, resources: {limits: {example.com/gpu: \"1\"}}}]',";
    let pre_stop = "podSpecPatch: 'containers: [{name: main, lifecycle: {preStop: {sleep: {seconds: 1}}}}]',";
    for (spec, main, first, is_early) in [
        ("", "", "", true),
        ("", "", "retryStrategy: {limit: 1},", true),
        ("", "", "volumes: [{name: v, configMap: {name: c}}],", true),
        ("", "", "initContainers: [{name: before, image: i}],", true),
        ("parallelism: 2", "", "", true),
        (mutex, "", "", true),
        ("parallelism: 1", "", "", false),
        ("", "parallelism: 5,", "", false),
        ("", &format!("{mutex},"), "", false),
        ("", "", &format!("{mutex}, retryStrategy: {{limit: 1}},"), false),
        ("", "", "sidecars: [{name: side, image: i, command: [c]}],", false),
        ("", "", "initContainers: [{name: side, image: i, restartPolicy: Always}],", false),
        ("", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}],", false),
        ("", "", gpu, false),
        ("resourceClaims: [{name: gpu, resourceClaimName: gpu}]", "", "", false),
        ("", "", pre_stop, false),
    ] {
        let mut sim = row(spec, main, first, "late");
        assert_eq!(sim.run_for(3).started().len(), if is_early { 2 } else { 1 }, "{spec} {main} {first}");
        assert_eq!(sim.finish().phase(), "Succeeded");
    }
}

#[test]
fn a_failure_and_a_result_of_argos_executor_wait_for_the_kubelet() {
    for args in ["late, exit=1", "late, argoexec"] {
        row("", "", "", args).run_for(3).assert_phases(&[("wf[0].a", "Running"), ("wf[1].b", "absent")]);
    }
}

#[test]
fn the_result_is_the_same_and_no_pod_is_stopped_whenever_the_controller_dies() {
    let outputs = "outputs: {parameters: [{name: x, valueFrom: {path: /x}}]},";
    let expected = row("", "", outputs, "out.x=7").finish().result();
    for (seed, args) in (0..200).zip(["late, out.x=7", "unseen, out.x=7"].into_iter().cycle()) {
        let mut sim = row("", "", outputs, args).faults(seed);
        assert_eq!(sim.finish().result(), expected, "seed {seed}");
        assert_eq!(sim.started(), ["wf[0].a", "wf[1].b"], "seed {seed}");
    }
}

#[test]
fn a_restored_run_leaves_alone_a_pending_pod_whose_step_has_succeeded() {
    let mut sim = row("", "", "", "unseen");
    let pod = sim.run_for(1).pod_of("wf[0].a");
    sim.pods.get_mut(&pod).unwrap().freeze();
    sim.run_for(1).assert_phases(&[("wf[0].a", "Succeeded")]);
    sim.crash();
    assert_eq!(sim.finish().phase(), "Succeeded");
    let left = &sim.pods[&pod].json;
    assert!(left["status"]["phase"] == "Pending" && left["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_workflow_ends_after_its_last_pod_but_does_not_wait_long_for_a_silent_kubelet() {
    let mut sim = row("", "", "", "unseen");
    let pod = sim.run_for(1).pod_of("wf[0].a");
    sim.pods.get_mut(&pod).unwrap().freeze();
    sim.run_for(25).assert_phases(&[("wf", "Succeeded")]);
    assert_eq!(sim.phase(), "Running");
    assert_eq!(sim.run_for(10).phase(), "Succeeded");
}

#[test]
fn a_deadline_that_passes_after_the_result_changes_nothing_for_a_restored_run() {
    let mut sim = row("", "", "", "unseen");
    let pod = sim.run_for(1).pod_of("wf[0].a");
    let states = ["wait", "main"].map(|name| json!({"name": name, "state": terminated(0, "Completed")}));
    let status =
        json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": "late", "containerStatuses": states});
    let ended = sim.pods.get_mut(&pod).unwrap();
    ended.json["status"] = status;
    ended.freeze();
    sim.publish(&pod);
    sim.crash();
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn a_hook_for_running_fires_for_a_container_set_that_was_never_seen_to_run() {
    let mut sim = Sim::new(
        r#"
templates:
- name: main
  steps: [[{name: a, template: set, hooks: {started: {template: ok, expression: 'steps.a.status == "Running"'}}}]]
- {name: set, containerSet: {containers: [{name: only, image: i, command: [c], args: [unseen]}]}}"#,
    );
    sim.finish().assert_phases(&[("wf[0].a.only", "Succeeded"), ("wf[0].a.hooks.started", "Succeeded")]);
}

fn terminated(code: i32, reason: &str) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": "1970-01-01T00:00:00Z"}})
}

#[test]
fn a_pod_that_wait_could_not_stage_is_replaced_by_one_with_init() {
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    let (running, unstarted) = (json!({"running": {}}), terminated(128, "StartError"));
    for (phase, wait, main, is_replaced) in [
        ("Failed", terminated(66, "Error"), unstarted.clone(), true),
        ("Pending", terminated(66, "Error"), waiting("ImagePullBackOff"), true),
        ("Failed", terminated(0, "Completed"), unstarted.clone(), false),
        ("Pending", waiting("ImagePullBackOff"), unstarted, true),
        ("Pending", terminated(137, "OOMKilled"), waiting("CreateContainerError"), true),
        ("Pending", running, waiting("CreateContainerError"), false),
        ("Pending", terminated(137, "OOMKilled"), waiting("ContainerCreating"), false),
    ] {
        let mut sim = row("", "", "", "slow").configured("failedPodRestart: {enabled: false}");
        let pod = sim.run_for(1).pod_of("wf[0].a");
        let states = json!([{"name": "wait", "state": wait}, {"name": "main", "state": main}]);
        sim.pods.get_mut(&pod).unwrap().json["status"] = json!({"phase": phase, "containerStatuses": states});
        sim.publish(&pod);
        assert_eq!(sim.run_for(200).phase() == "Succeeded", is_replaced, "{states}");
        assert_eq!(sim.pods[&pod].json["spec"]["initContainers"][0]["name"] == "init", is_replaced);
        assert_eq!(sim.needing_init == ["first"], is_replaced);
    }
}
