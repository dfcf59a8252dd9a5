//! Parallelism, `failFast`, and the limits on a workflow's size.

use argosy_engine::Event;

use crate::sim::Sim;

#[test]
fn parallelism_bounds_the_pods_of_a_workflow_and_the_steps_of_a_template() {
    let spec = |workflow: &str, template: &str| {
        format!(
            "{{{workflow} templates: [{{name: main, {template} steps: [[{{name: a, template: pair, withSequence: {{count: 6}}}}]]}},
              {{name: pair, steps: [[{{name: x, template: ok}}, {{name: z, template: ok}}]]}}]}}"
        )
    };
    for (workflow, template, most) in
        [("parallelism: 3,", "", 3), ("", "parallelism: 2,", 4), ("parallelism: 3,", "parallelism: 1,", 2)]
    {
        let sim = Sim::finished(&spec(workflow, template));
        assert_eq!((sim.phase(), sim.plans.len(), sim.most_pods_at_once), ("Succeeded", 12, most));
    }
}

#[test]
fn work_that_waits_for_a_slot_says_so() {
    let mut sim = Sim::new("{entrypoint: ok, parallelism: 0, templates: []}");
    assert_eq!(sim.run_for(5).message(), "Waiting for a slot: the workflow's parallelism is 0");
}

#[test]
fn fail_fast_starts_nothing_new_and_lets_the_running_finish() {
    for body in [
        "steps: [[{name: a, template: bad}, {name: b, template: slow}, {name: c, template: ok}], [{name: d, template: ok}]]",
        "dag: {tasks: [{name: a, template: bad}, {name: b, template: slow}, {name: c, template: ok}, {name: d, template: ok, depends: c}]}",
    ] {
        let sim = Sim::finished(&format!(
            "templates: [{{name: main, parallelism: 2, failFast: true, {body}}}, {{name: slow, container: {{image: i, command: [c], args: [secs=20]}}}}]"
        ));
        assert_eq!(
            (sim.phase(), sim.message(), sim.plans.len()),
            ("Failed", "template has failed or errored children and failFast enabled", 2)
        );
        assert!(sim.nodes().any(|node| node["displayName"] == "b" && node["phase"] == "Succeeded"));
        assert!(sim.nodes().all(|node| node["phase"] == "Failed" || node["displayName"] == "b"), "{:#}", sim.status());
    }
}

#[test]
fn under_fail_fast_a_step_has_failed_only_when_its_retries_are_used_up() {
    let run = |succeeds_at: u32| {
        Sim::finished(&format!(
            r#"templates:
            - {{name: main, parallelism: 1, failFast: true, steps: [[{{name: a, template: flaky, withItems: [1, 2]}}]]}}
            - {{name: flaky, retryStrategy: {{limit: 2}}, container: {{image: i, command: [c], args: ["exit={{{{=retries == '{succeeds_at}' ? 0 : 1}}}}"]}}}}"#
        ))
    };
    let (recovers, fails) = (run(2), run(9));
    assert_eq!((recovers.phase(), recovers.plans.len()), ("Succeeded", 6));
    assert_eq!((fails.phase(), fails.plans.len()), ("Failed", 3));
    fails.assert_phases(&[("wf[0].a(0:1)", "Failed"), ("wf[0].a(1:2)", "absent")]);
}

#[test]
fn a_sequence_of_a_billion_fails_at_once_and_the_exit_handler_runs() {
    let sim = Sim::finished(
        "{onExit: ok, templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: 1000000000}}]]}]}",
    );
    assert_eq!((sim.phase(), sim.message()), ("Failed", "a has 1000000000 items, over the limit of 500000 for a loop"));
    assert_eq!(sim.started(), ["wf.onExit"]);
}

#[test]
fn recursion_that_branches_without_end_stops_at_the_depth_limit() {
    let sim =
        Sim::finished("templates: [{name: main, steps: [[{name: a, template: main}, {name: b, template: main}]]}]");
    assert!(
        sim.phase() == "Failed" && sim.message().starts_with("Maximum recursion depth exceeded"),
        "{}",
        sim.message()
    );
    assert!(sim.nodes().count() < 300);
}

#[test]
fn a_value_that_doubles_with_each_call_meets_a_limit() {
    let sim = Sim::finished(
        r#"templates: [{name: main, inputs: {parameters: [{name: p, default: xxxxxxxx}]}, steps: [[{name: a, template: main, arguments: {parameters: [{name: p, value: "{{inputs.parameters.p}}{{inputs.parameters.p}}{{inputs.parameters.p}}{{inputs.parameters.p}}"}]}}]]}]"#,
    );
    assert!(
        sim.nodes().count() < 40
            && sim.nodes().any(|node| node["message"].as_str().is_some_and(|message| message.contains("limit")))
    );
}

#[test]
fn a_wide_loop_is_stored_in_few_writes() {
    let sim = Sim::finished(
        "{parallelism: 100, templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: 400}}]]}]}",
    );
    assert_eq!((sim.phase(), &sim.status()["progress"]), ("Succeeded", &"400/400".into()));
    assert!(sim.writes < 15, "{} writes", sim.writes);
}

#[test]
fn a_slow_api_server_gets_fewer_writes_but_none_later_than_ten_seconds() {
    let run = |milliseconds| {
        let mut sim = Sim::new(
            "{parallelism: 1, templates: [{name: main, steps: [[{name: a, template: ok, withSequence: {count: 30}}]]}]}",
        );
        let start = sim.now;
        sim.latency = std::time::Duration::from_millis(milliseconds);
        assert_eq!(sim.finish().phase(), "Succeeded");
        (sim.writes, sim.now.duration_since(start).as_secs() as usize)
    };
    let ((writes, seconds), (fewer, same_seconds)) = (run(0), run(5000));
    assert_eq!((run(30).0, same_seconds), (writes, seconds));
    assert!((seconds / 12..writes / 3).contains(&fewer), "{fewer} against {writes} writes, in {seconds} s");
}

#[test]
fn a_memoized_step_has_no_node_to_time_out_while_it_waits_for_a_slot() {
    let sim = Sim::finished(
        r#"{parallelism: 1, templates: [{name: main, steps: [[{name: a, template: cached, withSequence: {count: 6}, arguments: {parameters: [{name: k, value: "{{=asInt(item) % 5}}"}]}}]]},
            {name: cached, timeout: 8s, inputs: {parameters: [{name: k}]}, memoize: {key: "{{inputs.parameters.k}}", cache: {configMap: {name: c}}}, container: {image: i, command: [c]}}]}"#,
    );
    assert_eq!((sim.phase(), sim.plans.len()), ("Succeeded", 5));
}

#[test]
fn the_failed_attempts_of_a_wide_loop_do_not_each_cost_a_write() {
    let sim = Sim::finished(
        r#"{parallelism: 10, templates: [{name: main, steps: [[{name: a, template: flaky, withSequence: {count: 100}}]]},
            {name: flaky, retryStrategy: {limit: 1}, container: {image: i, command: [c], args: ["secs=0", "exit={{=retries == '1' ? 0 : 1}}"]}}]}"#,
    );
    assert_eq!((sim.phase(), sim.plans.len()), ("Succeeded", 200));
    assert!(sim.writes < 10, "{} writes", sim.writes);
}

#[test]
fn urgent_writes_of_a_large_status_keep_their_distance() {
    let value = "x".repeat(100_000);
    let mut sim = Sim::new(&format!(
        r#"templates:
        - {{name: main, steps: [[{{name: a, template: nap, withSequence: {{count: 20}}}}]]}}
        - {{name: nap, inputs: {{parameters: [{{name: p, value: {value}}}]}}, suspend: {{}}}}"#
    ));
    let writes = sim.run_for(0).writes;
    sim.reply(Event::SizeWarning("nearly".into()));
    assert_eq!(sim.run_for(0).writes, writes);
    assert_eq!(sim.run_for(1).writes, writes + 1);
}

#[test]
fn a_status_that_is_too_large_warns_once_and_then_leaves_only_the_exit_handler() {
    let mut sim = Sim::new(
        "{onExit: ok, templates: [{name: main, steps: [[{name: a, template: ok}], [{name: b, template: ok}]]}]}",
    );
    for event in
        [Event::SizeWarning("nearly".into()), Event::SizeWarning("again".into()), Event::TooLarge("full".into())]
    {
        sim.run_for(0).reply(event);
    }
    sim.finish();
    assert_eq!((sim.message(), sim.started()), ("full", vec!["wf[0].a", "wf.onExit"]));
    let warnings = sim.notices.iter().filter(|notice| notice.reason == "WorkflowSizeWarning");
    assert_eq!(warnings.map(|notice| notice.message.as_str()).collect::<Vec<_>>(), ["nearly"]);
}
