//! What a run shares with the outside: locks, the cache, volumes, agents' tasks and metrics.

use argosy_core::{NodeResult, Outputs, Phase};
use argosy_engine::SampleValue;
use serde_json::json;

use crate::sim::Sim;

#[test]
fn a_mutex_is_held_by_one_task_at_a_time_and_freed_by_a_failure() {
    let sim = Sim::finished(
        "templates: [{name: main, dag: {tasks: [{name: a, template: locked, withItems: [1, 2, 3]}]}},
          {name: locked, synchronization: {mutexes: [{name: m}]}, container: {image: i, command: [c], args: [exit=1]}}]",
    );
    assert_eq!((sim.plans.len(), sim.most_pods_at_once, sim.status().get("synchronization")), (3, 1, None));
}

#[test]
fn a_single_mutex_counts_beside_the_list_and_is_stored_as_it_was_spelt() {
    let locks = json!({"mutex": {"name": "one"}, "mutexes": [{"name": "listed"}]});
    let library = format!(
        "spec: {{entrypoint: main, synchronization: {locks},
          templates: [{{name: main, synchronization: {{mutex: {{name: '{{{{workflow.name}}}}'}}}}, suspend: {{}}}}]}}"
    );
    let mut sim = Sim::new("workflowTemplateRef: {name: old}").with("WorkflowTemplate/old", &library);
    let status = sim.run_for(10).status();
    let held = |name, holder| json!({"mutex": format!("ns/Mutex/{name}"), "holder": holder});
    assert_eq!(
        status["synchronization"]["mutex"]["holding"],
        json!([held("listed", "ns/wf"), held("one", "ns/wf"), held("wf", "ns/wf/wf")])
    );
    assert_eq!(status["storedWorkflowTemplateSpec"]["synchronization"], locks);
}

#[test]
fn a_waiting_node_names_its_lock_and_a_stop_ends_the_wait() {
    let mut sim = Sim::new(
        "templates: [{name: main, synchronization: {mutexes: [{name: 'm-{{workflow.name}}'}]}, container: {image: i, command: [c]}}]",
    );
    sim.hold_mutex("m-wf");
    sim.run_for(10);
    assert_eq!(
        (&sim.node("wf")["message"], &sim.node("wf")["synchronizationStatus"]["waiting"]),
        (&json!("Waiting for ns/Mutex/m-wf"), &json!("ns/Mutex/m-wf"))
    );
    sim.edit(|workflow| workflow["spec"]["shutdown"] = "Stop".into());
    assert_eq!((sim.finish().phase().to_owned(), sim.plans.len()), ("Failed".to_owned(), 0));
}

#[test]
fn a_workflow_is_pending_until_it_is_admitted_and_stores_its_holding_first() {
    let mut sim =
        Sim::new("{entrypoint: ok, activeDeadlineSeconds: 10, synchronization: {mutexes: [{name: m}]}, templates: []}");
    sim.set_parallelism(0);
    assert_eq!((sim.run_for(100).phase().to_owned(), sim.message()), ("Pending".to_owned(), "Waiting for parallelism"));
    sim.set_parallelism(1);
    assert_eq!(
        sim.run_for(0).status()["synchronization"],
        json!({"mutex": {"holding": [{"mutex": "ns/Mutex/m", "holder": "ns/wf"}]}})
    );
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn a_queued_workflow_is_written_once_however_late_it_hears_that_it_must_wait() {
    let mut sim = Sim::new("{entrypoint: ok, templates: []}");
    sim.set_parallelism(0);
    sim.late_answers = Some(Vec::new());
    for awaited in ["the artifact repository", "the limit"] {
        assert_eq!(sim.run_for(60).writes, 0, "while it waits for {awaited}");
        sim.give_late_answers();
    }
    assert_eq!((sim.run_for(60).phase().to_owned(), sim.writes), ("Pending".to_owned(), 1));
}

#[test]
fn the_first_running_status_shows_which_steps_wait_for_a_lock() {
    let mut sim = Sim::new(
        "templates: [{name: main, synchronization: {mutexes: [{name: m}]}, container: {image: i, command: [c]}}]",
    );
    sim.hold_mutex("m");
    sim.late_answers = Some(Vec::new());
    for awaited in ["the artifact repository", "the limit", "the mutex"] {
        assert_eq!(sim.run_for(0).writes, 0, "while it waits for {awaited}");
        sim.give_late_answers();
    }
    assert_eq!((sim.run_for(0).phase().to_owned(), sim.writes), ("Running".to_owned(), 1));
    assert_eq!(sim.node("wf")["message"], "Waiting for ns/Mutex/m");
}

#[test]
fn a_lock_that_gives_no_answer_delays_the_running_status_by_one_batch() {
    let mut sim = Sim::new(
        "templates: [{name: main, synchronization: {mutexes: [{name: m}]}, container: {image: i, command: [c]}}]",
    );
    sim.late_answers = Some(Vec::new());
    sim.run_for(0).give_late_answers();
    sim.run_for(0).give_late_answers();
    assert_eq!(sim.run_for(2).phase(), "Running");
}

#[test]
fn the_task_set_is_closed_after_the_last_answer_is_stored_and_before_the_workflow_ends() {
    let mut sim = Sim::new(r#"templates: [{name: main, http: {url: "http://server"}}]"#);
    let node_id = sim.run_for(1).id("wf");
    sim.late_answers = Some(Vec::new());
    sim.answer(&node_id, NodeResult { phase: Phase::Succeeded, ..NodeResult::default() });
    assert_eq!(sim.run_for(10).phase(), "Running");
    assert_eq!(sim.node("wf")["phase"], "Succeeded");
    sim.give_late_answers();
    assert_eq!(sim.run_for(0).phase(), "Succeeded");
}

#[test]
fn an_answered_task_is_released_at_once_if_others_wait_for_its_room() {
    let mut sim = Sim::new(
        r#"templates:
        - {name: main, steps: [[{name: a, template: get}, {name: b, template: get}]]}
        - {name: get, http: {url: "http://server"}}"#,
    );
    let node_id = sim.run_for(5).id("wf[0].a");
    sim.answer(&node_id, NodeResult { phase: Phase::Succeeded, ..NodeResult::default() });
    assert_eq!(sim.run_for(0).tasks.len(), 2);
    sim.reply(argosy_engine::Event::Crowded);
    assert_eq!(sim.run_for(0).tasks.len(), 1);
}

#[test]
fn a_memoized_template_runs_again_only_when_its_entry_is_too_old() {
    let sim = Sim::finished(
        "templates:
        - {name: main, steps: [[{name: a, template: cached}], [{name: b, template: cached}], [{name: nap, template: nap}], [{name: c, template: cached}]]}
        - {name: nap, suspend: {duration: 1m}}
        - name: cached
          memoize: {key: k, maxAge: 30s, cache: {configMap: {name: c}}}
          container: {image: i, command: [c], args: [out.x=1]}
          outputs: {parameters: [{name: x, valueFrom: {path: /x}}]}",
    );
    assert_eq!(sim.started(), ["wf[0].a", "wf[3].c"]);
    let hit = sim.node("wf[1].b");
    assert_eq!(
        (&hit["memoizationStatus"]["hit"], &hit["outputs"]["parameters"][0]["value"]),
        (&json!(true), &json!("1"))
    );
}

#[test]
fn volume_claims_go_with_success_and_the_budget_always() {
    for (entrypoint, keeps_claim) in [("ok", false), ("bad", true)] {
        let mut sim = Sim::new(&format!(
            "{{entrypoint: {entrypoint}, podDisruptionBudget: {{minAvailable: 9}}, volumeClaimTemplates: [{{metadata: {{name: work}}}}], templates: []}}"
        ));
        assert_eq!(sim.run_for(1).objects.keys().collect::<Vec<_>>(), ["Budget/wf", "Claim/wf-work"]);
        assert_eq!(sim.plans[0].volumes, [json!({"name": "work", "persistentVolumeClaim": {"claimName": "wf-work"}})]);
        sim.finish();
        assert_eq!(
            (sim.objects.contains_key("Claim/wf-work"), sim.objects.contains_key("Budget/wf")),
            (keeps_claim, false)
        );
    }
}

#[test]
fn an_unknown_strategy_keeps_the_volume_claims() {
    let sim = Sim::finished(
        "{entrypoint: ok, volumeClaimGC: {strategy: Never}, volumeClaimTemplates: [{metadata: {name: work}}], templates: []}",
    );
    assert_eq!((sim.phase().to_owned(), sim.objects.contains_key("Claim/wf-work")), ("Succeeded".to_owned(), true));
}

#[test]
fn a_workflow_that_is_stopped_while_it_waits_for_a_claim_deletes_the_others() {
    let spec = "{entrypoint: ok, shutdown: Terminate, volumeClaimGC: {strategy: OnWorkflowCompletion}, templates: [],
        volumeClaimTemplates: [{metadata: {name: made}}, {metadata: {name: awaited}}]}";
    let mut sim = Sim::new(spec).with("Claim/wf-made", "{}");
    sim.workflow["status"] =
        json!({"phase": "Running", "startedAt": sim.now, "message": "Waiting for a PVC to be created."});
    assert_eq!(sim.finish().phase(), "Failed");
    assert!(sim.objects.is_empty() && sim.plans.is_empty());
}

#[test]
fn an_http_task_goes_to_the_agent_and_its_reply_to_the_next_step() {
    let mut sim = Sim::new(
        r#"templates:
        - {name: main, steps: [[{name: a, template: get}], [{name: b, template: do, arguments: {parameters: [{name: what, value: "{{steps.a.outputs.result}}"}]}}]]}
        - {name: get, http: {url: "http://server/{{workflow.name}}"}}"#,
    );
    let node_id = sim.run_for(1).id("wf[0].a");
    assert_eq!(sim.tasks[&node_id].http.as_ref().unwrap().url, "http://server/wf");
    let outputs = Some(Outputs { result: Some("body".into()), ..Outputs::default() });
    sim.answer(&node_id, NodeResult { phase: Phase::Succeeded, outputs, ..NodeResult::default() });
    assert_eq!(
        (sim.finish().input("wf[1].b").to_owned(), sim.tasks.len(), sim.task_starts.len()),
        ("body".to_owned(), 0, 1)
    );
}

#[test]
fn metrics_are_emitted_at_the_end_and_a_bad_one_is_only_a_condition() {
    let sim = Sim::finished(
        r#"templates:
        - name: main
          container: {image: i, command: [c], args: [secs=5]}
          metrics:
            prometheus:
            - {name: took, help: h, labels: [{key: status, value: "{{status}}"}], gauge: {value: "{{duration}}", realtime: true}}
            - {name: failures, help: h, when: "{{status}} == Failed", counter: {value: "1"}}
            - {name: broken, help: h, counter: {value: "{{status}}"}}"#,
    );
    assert!(matches!(sim.samples[0].value, SampleValue::Elapsed { .. }));
    assert_eq!(
        (sim.samples.len(), &sim.samples[1].value, sim.samples[1].labels[0].1.as_str()),
        (2, &SampleValue::SetGauge(5.0), "Succeeded")
    );
    assert!(
        sim.phase() == "Succeeded"
            && sim.status()["conditions"].to_string().contains("'broken': 'Succeeded' is not a number")
    );
}
