//! Pods that something outside ends, in every way and in every order of events.

use serde_json::json;

use crate::sim::{How, Order, Sim};

const OUTPUT: &str = "outputs: {parameters: [{name: x, valueFrom: {path: /x}}]},";
const MUTEX: &str = "synchronization: {mutexes: [{name: m}]},";

fn pod(fields: &str, args: &str) -> Sim {
    Sim::new(&format!("templates: [{{name: main, {fields} container: {{image: i, command: [c], args: [{args}]}}}}]"))
}

/// Disrupts the pod `wf` after five seconds, in each of these ways and every order, and runs the workflow to its end.
fn in_every_order(ways: impl IntoIterator<Item = How>, make: impl Fn() -> Sim, check: impl Fn(&Sim, How) -> bool) {
    // A preemption differs from an eviction only in its words.
    for how in ways.into_iter().filter(|how| *how != How::Preemption) {
        for order in Order::all(how) {
            let mut sim = make();
            sim.run_for(5).disrupt_in("wf", how, order).finish();
            assert!(check(&sim, how), "{how:?} in {order:?}: {:#}", sim.status());
        }
    }
}

#[test]
fn work_that_is_cut_short_is_an_error_and_is_not_memoized_whatever_its_exit_code() {
    let memoized = "memoize: {key: k, cache: {configMap: {name: c}}},";
    for code in [0, 1, 143] {
        let make = || pod(memoized, &format!("secs=50, onterm={code}"));
        in_every_order(How::ALL, make, |sim, _| {
            sim.phase() == "Error" && sim.objects.is_empty() && sim.plans.len() == 1
        });
    }
}

#[test]
fn the_message_names_the_cause() {
    for (how, message) in [
        (How::Deletion, "pod deleted"),
        (How::ForcedDeletion, "pod deleted"),
        (How::Eviction, "pod deleted: EvictionByEvictionAPI"),
        (How::Preemption, "pod deleted: PreemptionByScheduler"),
        (How::NodeLoss, "pod deleted: DeletionByPodGC: PodGC: node no longer exists"),
        (How::NodeShutdown, "Terminated: imminent node shutdown"),
        (How::NodePressure, "Evicted: The node was low on memory"),
        (How::NodeRestart, "node host-0 has lost container wait, as after a restart"),
    ] {
        assert_eq!(pod("", "secs=50").run_for(5).disrupt("wf", how).finish().message(), message);
    }
    let mut clean_exit = pod("", "secs=50, onterm=0");
    clean_exit.run_for(5).disrupt("wf", How::NodeShutdown).finish();
    assert_eq!(clean_exit.message(), "TerminationByKubelet: imminent node shutdown");
}

#[test]
fn a_result_that_does_not_say_how_the_command_ended_is_judged_by_the_pod() {
    for code in [0, 1] {
        in_every_order(
            How::ALL,
            || pod("", &format!("secs=50, onterm={code}, argoexec")),
            |sim, _| sim.phase() == "Error",
        );
    }
}

#[test]
fn retry_on_error_mends_a_disruption() {
    for how in How::ALL {
        let mut sim = pod("retryStrategy: {retryPolicy: OnError, limit: 1},", "secs=50, onterm=1");
        let name = sim.run_for(5).pod_of("wf(0)");
        sim.disrupt(&name, how).finish().assert_phases(&[("wf(0)", "Error"), ("wf", "Succeeded")]);
    }
}

#[test]
fn a_pod_whose_command_had_not_begun_is_replaced_once() {
    let check = |sim: &Sim, _| sim.phase() == "Succeeded" && sim.plans.len() == 2 && sim.nodes().count() == 1;
    in_every_order(How::ALL, || pod("", "slow"), check);
    // Its containers run, as in an init-less pod, and only its supervisor knows better.
    let graceful = How::ALL.into_iter().filter(|how| how.is_graceful());
    in_every_order(
        graceful,
        || pod(OUTPUT, "staging, secs=50, out.x=7"),
        |sim, how| check(sim, how) && sim.node("wf")["outputs"]["parameters"][0]["value"] == "7",
    );
}

#[test]
fn a_replaced_pods_result_does_not_speak_for_the_next_pod() {
    let mut sim = pod("", "staging, secs=50");
    sim.run_for(5).disrupt("wf", How::Eviction).run_for(10).disrupt("wf", How::NodeLoss).finish();
    assert_eq!((sim.phase(), sim.plans.len()), ("Error", 2));
}

#[test]
fn pods_that_nodes_keep_turning_away_are_replaced_up_to_a_limit() {
    let replacements = |settings: &str| {
        let mut sim = pod("", "rejected").configured(settings);
        assert_eq!((sim.finish().phase().to_owned(), sim.message()), ("Error".into(), "OutOfcpu: the node is full"));
        sim.node("wf")["failedPodRestarts"].as_u64().unwrap_or(0)
    };
    assert_eq!(replacements("{}"), 10);
    assert_eq!(replacements("failedPodRestart: {enabled: true, maxRestarts: 2}"), 2);
    assert_eq!(replacements("failedPodRestart: {enabled: false}"), 0);
    for reason in ["VolumeAttachmentLimitExceeded", "PodFeatureUnsupported"] {
        let mut sim = pod("", &format!("rejected, reason={reason}"));
        assert_eq!(sim.finish().node("wf")["failedPodRestarts"], 10, "{reason}");
    }
}

#[test]
fn work_that_had_ended_by_itself_keeps_its_result() {
    for (code, phase, message) in [(0, "Succeeded", ""), (3, "Failed", "main: Error (exit code 3)")] {
        let make = || pod(OUTPUT, &format!("secs=1, exit={code}, out.x=7, onterm=1, lingers"));
        in_every_order(How::ALL, make, |sim, _| {
            (sim.phase(), sim.message()) == (phase, message)
                && sim.node("wf")["outputs"]["parameters"][0]["value"] == "7"
        });
    }
}

#[test]
fn work_that_had_ended_is_an_error_only_if_it_has_lost_outputs() {
    let outcome = |fields, code| {
        let mut sim = pod(fields, &format!("secs=1, exit={code}, lingers, silent"));
        sim.run_for(5).disrupt("wf", How::NodeLoss).finish().phase().to_owned()
    };
    assert_eq!([outcome("", 0), outcome(OUTPUT, 0), outcome(OUTPUT, 1)], ["Succeeded", "Error", "Failed"]);
}

#[test]
fn the_members_of_a_container_set_share_its_disruption() {
    let set = "templates: [{name: main, containerSet: {containers: [{name: main, image: i, command: [c], args: [secs=50, onterm=0]}]}}]";
    in_every_order(How::ALL, || Sim::new(set), |sim, _| sim.nodes().all(|node| node["phase"] == "Error"));
}

#[test]
fn a_pod_on_a_node_that_is_cut_off_is_given_up_after_its_grace_period() {
    let mut sim = pod("", "secs=500");
    sim.run_for(5).cut_off("wf");
    assert_eq!(sim.run_for(55).node("wf")["message"], "Waiting for pod wf to stop: it is being deleted");
    assert_eq!(sim.finish().message(), "pod deleted: DeletionByTaintManager");
    let mut sim = pod("", "slow");
    sim.run_for(5).cut_off("wf");
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn a_lock_outlasts_a_pod_that_may_still_run() {
    let holds = |sim: &Sim| sim.status()["synchronization"]["mutex"]["holding"].is_array();
    for how in [How::ForcedDeletion, How::NodeLoss] {
        let mut sim = pod(MUTEX, "secs=500");
        assert!(holds(sim.run_for(5).disrupt("wf", how).run_for(34)));
        assert!(sim.node("wf")["message"].as_str().unwrap().starts_with("Waiting out the grace period"));
        assert_eq!(sim.run_for(2).phase(), "Error");
    }
    let mut sim = pod(MUTEX, "secs=500");
    sim.run_for(5).cut_off("wf");
    assert!(holds(sim.run_for(3600)));
    assert!(sim.node("wf")["message"].as_str().unwrap().contains("node host-0 does not answer"));
    assert_eq!(sim.disrupt("wf", How::NodeLoss).finish().phase(), "Error");
}

#[test]
fn a_terminated_step_holds_its_lock_until_its_pod_has_ended() {
    let mut sim = pod(MUTEX, "secs=500, deaf");
    sim.run_for(5).edit(|workflow| workflow["spec"]["shutdown"] = json!("Terminate"));
    assert_eq!(sim.run_for(400).phase(), "Running");
    let why = "workflow shutdown with strategy:  Terminate";
    assert_eq!(sim.node("wf")["message"], format!("{why}. Waiting for pod wf to stop"));
    assert_eq!(sim.finish().node("wf")["message"], why);
}

#[test]
fn a_step_that_argo_3_6_has_ended_ahead_of_its_task_result_is_awaited() {
    let mut sim = pod(OUTPUT, "secs=500, deaf, out.x=7");
    sim.run_for(5).edit(|workflow| workflow["spec"]["shutdown"] = json!("Terminate"));
    sim.run_for(5).edit(|workflow| {
        workflow["status"]["nodes"]["wf"].as_object_mut().unwrap().remove("taskResultSynced").unwrap();
        workflow["status"]["taskResultsCompletionStatus"] = json!({"wf": false, "gone": false});
    });
    assert_eq!(sim.run_for(60).phase(), "Running");
    assert_eq!(sim.status().get("taskResultsCompletionStatus"), None);
    assert_eq!(sim.finish().node("wf")["outputs"]["parameters"][0]["value"], "7");
}

#[test]
fn a_lock_around_a_daemon_is_held_until_the_daemon_has_stopped() {
    let (steps, daemon) = (
        "steps: [[{name: d, template: d}], [{name: a, template: ok}]]",
        "daemon: true, container: {image: i, command: [c], args: [secs=60, deaf]}",
    );
    for (on_workflow, on_steps, on_daemon) in [(MUTEX, "", ""), ("", MUTEX, ""), ("", "", MUTEX)] {
        let spec = format!(
            "{{{on_workflow} templates: [{{name: main, {on_steps} {steps}}}, {{name: d, {on_daemon} {daemon}}}]}}"
        );
        for crashes in [false, true] {
            let mut sim = Sim::new(&spec);
            sim.run_for(30);
            if crashes {
                sim.crash();
            }
            assert!(sim.run_for(20).status()["synchronization"]["mutex"]["holding"].is_array(), "{spec} {crashes}");
            sim.finish().assert_phases(&[("wf", "Succeeded"), ("wf[0].d", "Succeeded")]);
        }
    }
}

#[test]
fn a_pod_that_outlasts_its_work_says_what_it_waits_for() {
    let mut sim = pod("", "secs=1, lingers, silent");
    let message = sim.run_for(20).node("wf")["message"].as_str().unwrap().to_owned();
    assert!(message.starts_with("Waiting for container wait to save the outputs"), "{message}");
}

#[test]
fn an_unfinished_result_shows_that_a_pod_which_left_no_other_trace_had_begun() {
    let mut sim = pod("", "slow");
    sim.run_for(5).crash();
    let labels = json!({"argosy.io/attempt": "1"});
    let metadata = json!({"name": "wf", "labels": labels, "ownerReferences": [{"kind": "Workflow", "uid": "uid-1"}]});
    sim.results.insert("wf".into(), serde_json::from_value(json!({"metadata": metadata})).unwrap());
    sim.remove_pod("wf");
    assert_eq!((sim.finish().message().to_owned(), sim.plans.len()), ("pod deleted".into(), 1));
}

#[test]
fn a_member_that_exits_cleanly_when_it_is_cut_short_has_not_succeeded_although_another_had_failed() {
    let members =
        "[{name: main, image: i, command: [c], args: [secs=50, onterm=0]}, {name: a, image: i, command: [c]}]";
    for is_evicted in [false, true] {
        let mut sim = Sim::new(&format!("templates: [{{name: main, containerSet: {{containers: {members}}}}}]"));
        let statuses = &mut sim.run_for(5).pods.get_mut("wf").unwrap().json["status"]["containerStatuses"];
        let a = statuses.as_array_mut().unwrap().iter_mut().find(|status| status["name"] == "a").unwrap();
        a["state"] = json!({"terminated": {"exitCode": 3, "reason": "Error"}});
        sim.publish("wf");
        if is_evicted {
            sim.disrupt("wf", How::Eviction);
        }
        assert_ne!(sim.finish().node("wf.main")["phase"], "Succeeded");
    }
}
