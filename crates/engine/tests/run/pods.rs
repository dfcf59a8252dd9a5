//! Pods that are refused or stuck, and container sets.

use argosy_pods::{PodEffect, PodEvent};
use serde_json::json;

use crate::sim::Sim;

fn pod(fields: &str, args: &str) -> Sim {
    Sim::new(&format!("templates: [{{name: main, {fields} container: {{image: i, command: [c], args: [{args}]}}}}]"))
}

#[test]
fn a_result_in_argos_shape_counts_in_a_new_workflow() {
    let mut sim = pod("outputs: {parameters: [{name: x, valueFrom: {path: /x}}]},", "argoexec, out.x=7");
    assert_eq!(sim.finish().phase(), "Succeeded");
    assert_eq!(sim.workflow["status"]["nodes"]["wf"]["outputs"]["parameters"][0]["value"], "7");
}

#[test]
fn a_result_that_argo_left_before_its_first_write_does_not_stand_for_the_step() {
    let mut sim = pod("", "");
    let labels = json!({"workflows.argoproj.io/report-outputs-completed": "true"});
    let metadata = json!({"name": "wf", "labels": labels, "ownerReferences": [{"kind": "Workflow", "uid": "uid-1"}]});
    sim.results.insert("wf".into(), serde_json::from_value(json!({"metadata": metadata})).unwrap());
    assert_eq!(sim.finish().phase(), "Succeeded");
    assert_eq!(sim.started(), ["wf"]);
}

#[test]
fn a_pod_that_never_starts_times_out_and_is_deleted() {
    for field in ["pendingTimeout: 10s,", "timeout: 10s,"] {
        let mut sim = pod(field, "pending");
        assert_eq!(sim.run_for(9).phase(), "Running");
        sim.finish();
        assert_eq!((sim.phase(), sim.message(), sim.pods.len()), ("Failed", "timeout", 0));
    }
}

#[test]
fn a_quota_keeps_the_node_pending_with_its_reason() {
    let mut sim = pod("", "");
    sim.quota = Some("exceeded quota: pods".into());
    assert_eq!(sim.run_for(100).node("wf")["message"], "exceeded quota: pods");
    sim.quota = None;
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn a_pod_that_leaves_while_it_is_being_read_is_read_again() {
    let mut sim = pod("", "secs=100");
    let pod = sim.run_for(10).pods["wf"].observed();
    let left = PodEvent::Left { name: "wf".into(), uid: pod.metadata.uid.to_string() };
    let mut reads_after = |event: PodEvent| {
        let now = sim.now;
        sim.backend.observe(event);
        sim.backend.advance(now).iter().filter(|effect| matches!(effect, PodEffect::Read { .. })).count()
    };
    let reply = PodEvent::Read("wf".into(), Some(pod.clone()));
    let events = [left.clone(), PodEvent::Applied(pod), left, reply];
    assert_eq!(events.map(&mut reads_after), [1, 0, 0, 1]);
}

#[test]
fn a_task_result_that_never_comes_is_waited_for_visibly_and_not_for_ever() {
    let mut sim = pod("outputs: {parameters: [{name: x, valueFrom: {path: /x}}]},", "silent");
    assert_eq!(sim.run_for(30).node("wf")["message"], "Waiting for the task result of the pod, which has ended");
    assert_eq!(sim.finish().phase(), "Error");
}

#[test]
fn resource_durations_add_up_from_pods_to_the_workflow() {
    let sim = Sim::finished(
        "templates: [{name: main, steps: [[{name: a, template: big, withItems: [1, 2]}]]},
          {name: big, container: {image: i, command: [c], args: [secs=10], resources: {limits: {cpu: '2', memory: 1Gi}}}}]",
    );
    assert_eq!(sim.node("wf[0].a(0:1)")["resourcesDuration"], serde_json::json!({"cpu": 21, "memory": 112}));
    assert_eq!(
        (&sim.status()["resourcesDuration"]["cpu"], &sim.node("wf")["resourcesDuration"]["cpu"]),
        (&42.into(), &42.into())
    );
}

#[test]
fn a_container_sets_members_are_nodes_and_its_last_ones_lead_on() {
    let sim = Sim::finished(
        "templates: [{name: main, steps: [[{name: s, template: set}], [{name: t, template: ok}]]},
          {name: set, containerSet: {containers: [{name: b, image: i, command: [c], dependencies: [a]}, {name: a, image: i, command: [c]}]}}]",
    );
    assert_eq!(
        (sim.linked("wf[0].s", "children"), sim.linked("wf[0].s.b", "children")),
        (vec!["wf[0].s.a"], vec!["wf[1]"])
    );
    sim.assert_phases(&[("wf[0].s.a", "Succeeded"), ("wf", "Succeeded")]);
}

#[test]
fn a_pod_whose_main_fails_before_its_supervisor_starts_is_left_to_end() {
    let mut sim = pod("", "pending");
    sim.run_for(1).pods.get_mut("wf").unwrap().json["status"] = serde_json::json!({"phase": "Pending", "containerStatuses": [
        {"name": "main", "state": {"terminated": {"exitCode": 1}}},
        {"name": "wait", "state": {"waiting": {"reason": "PodInitializing"}}},
    ]});
    sim.publish("wf");
    assert!(!sim.run_for(60).pods["wf"].has_ended());
}

#[test]
fn an_entrypoint_or_exit_handler_whose_pod_cannot_be_made_is_named_in_the_message() {
    let broken = "{name: broken, container: {image: i, command: [c], volumeMounts: [{name: foo, mountPath: /foo}]}}";
    for (fields, prefix) in [
        ("entrypoint: broken, onExit: ok", "error in entry template execution: "),
        ("entrypoint: broken, retryStrategy: {limit: 1}", "error in entry template execution: "),
        ("entrypoint: ok, onExit: broken", "error in exit template execution : "),
    ] {
        for seed in 0..10 {
            let mut sim = Sim::new(&format!("{{{fields}, templates: [{broken}]}}")).faults(seed);
            assert_eq!(sim.finish().phase(), "Error");
            assert_eq!(sim.message(), format!("{prefix}volume 'foo' not found in workflow spec"));
        }
    }
}

fn only_pod(fields: &str) -> serde_json::Value {
    Sim::finished(&format!("{{{fields}}}")).pods.pop_first().unwrap().1.json
}

#[test]
fn a_container_that_a_patch_adds_is_told_its_name() {
    let pod = only_pod(
        "entrypoint: ok, templates: [], podSpecPatch: 'containers: [{name: helper, image: i, command: [cat, -]}]'",
    );
    let helper = pod["spec"]["containers"].as_array().unwrap().iter().find(|it| it["name"] == "helper").unwrap();
    assert_eq!(helper["env"][0], serde_json::json!({"name": "ARGO_CONTAINER_NAME", "value": "helper"}));
}

#[test]
fn a_dollar_before_a_wide_character_is_escaped_for_the_kubelet() {
    let spec =
        only_pod("templates: [{name: main, script: {image: i, command: [$é], source: echo $€}}]")["spec"].to_string();
    assert!(spec.contains("echo $$€") && spec.contains("\"$$é\"") && !spec.contains(" $€"), "{spec}");
}

#[test]
fn what_exec_would_refuse_fails_with_its_cause() {
    for (fields, said) in [
        (r#"args: ["a\0b"]"#, "the command or an argument of container 'main' has a NUL character"),
        (r#"env: [{name: A, value: "\0"}]"#, "variable A of container 'main' has a NUL character"),
        (r#"env: [{name: A, value: "{{=repeat('a', 200000)}}"}]"#, "variable A of container 'main' has 200000 bytes"),
    ] {
        let sim =
            Sim::finished(&format!("templates: [{{name: main, container: {{image: i, command: [c], {fields}}}}}]"));
        assert!(sim.phase() == "Error" && sim.message().contains(said), "{}", sim.message());
    }
}

#[test]
fn an_output_that_no_status_has_room_for_fails_its_step_by_name() {
    let run = |value: &str| {
        let mut sim = Sim::new(&format!(
            r#"templates: [{{name: main, container: {{image: i, command: [c], args: ["out.report={{{{={value}}}}}"]}},
                outputs: {{parameters: [{{name: report, valueFrom: {{path: /r}}}}]}}}}]"#
        ));
        sim.settings.status_room = Some(argosy_engine::StatusRoom { bytes: 10_000, compression: Default::default() });
        sim.finish();
        sim
    };
    assert_eq!(run("repeat('a', 12000)").phase(), "Succeeded");
    let sim = run("sprig.randAlphaNum(12000)");
    assert_eq!((sim.phase(), &sim.node("wf")["outputs"]), ("Error", &serde_json::json!({"exitCode": "0"})));
    assert!(sim.message().starts_with("output report has 12000 bytes, too many for a workflow"), "{}", sim.message());
}

#[test]
fn a_delay_that_cannot_be_read_marks_no_pod_for_deletion() {
    for (delay, marked) in
        [("1h", Some("OnPodCompletion/1h0m0s")), ("''", Some("OnPodCompletion/5s")), ("1d", None), ("30", None)]
    {
        let pod = only_pod(&format!(
            "entrypoint: ok, templates: [], podGC: {{strategy: OnPodCompletion, deleteDelayDuration: {delay}}}"
        ));
        assert_eq!(pod["metadata"]["annotations"]["workflows.argoproj.io/pod-gc-strategy"].as_str(), marked, "{delay}");
    }
}
