//! Exit handlers and lifecycle hooks.

use serde_json::Value;

use crate::sim::Sim;

#[test]
fn the_exit_handler_is_a_second_root_and_sees_the_failures() {
    let sim = Sim::finished(
        r#"{entrypoint: bad, onExit: exit, templates: [{name: exit, container: {image: i, command: [c], args: ["{{workflow.status}}", "{{workflow.failures}}"]}}]}"#,
    );
    assert_eq!((sim.phase(), sim.linked("wf", "children").len()), ("Failed", 0));
    let args = &sim.plans[1].template.container.as_ref().unwrap()["args"];
    let failures: Value =
        serde_json::from_str(&serde_json::from_str::<String>(args[1].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(
        (&args[0], &failures[0]["podName"], &failures[0]["finishedAt"]),
        (&"Failed".into(), &"wf".into(), &"2026-01-02T03:04:07Z".into())
    );
    assert!(sim.plans[1].on_exit);
}

#[test]
fn a_failing_exit_handler_fails_a_workflow_that_succeeded() {
    assert_eq!(Sim::finished("{entrypoint: ok, onExit: bad, templates: []}").phase(), "Failed");
}

#[test]
fn the_exit_handler_outlives_the_deadline() {
    let sim = Sim::finished(
        "{activeDeadlineSeconds: 10, onExit: slow, templates: [{name: main, steps: [[{name: a, template: slow}], [{name: b, template: ok}]]}, {name: slow, container: {image: i, command: [c], args: [secs=60]}}]}",
    );
    sim.assert_phases(&[("wf", "Failed"), ("wf[1].b", "absent"), ("wf.onExit", "Succeeded")]);
    assert_eq!(sim.node("wf[0].a")["message"], "Step exceeded its deadline");
}

#[test]
fn a_steps_exit_hook_reads_its_outputs_and_holds_back_what_follows() {
    let sim = Sim::finished(
        r#"templates:
        - name: main
          steps:
          - [{name: a, template: make, hooks: {exit: {template: do, arguments: {parameters: [{name: what, value: "{{steps.a.outputs.parameters.x}}"}]}}}}]
          - [{name: b, template: ok}]
        - {name: make, container: {image: i, command: [c], args: [out.x=secs=9]}, outputs: {parameters: [{name: x, valueFrom: {path: /x}}]}}"#,
    );
    assert_eq!(
        (sim.input("wf[0].a.onExit"), sim.linked("wf[0].a", "children")),
        ("secs=9", vec!["wf[0].a.onExit", "wf[1]"])
    );
    assert!(sim.plans[2].now.as_second() - sim.plans[1].now.as_second() >= 9);
}

#[test]
fn a_hook_that_outlasts_its_retried_step_makes_it_run_no_more() {
    let sim = Sim::finished(
        r#"templates:
        - name: main
          steps: [[{name: a, template: flaky, hooks: {go: {expression: 'steps.a.status == "Running"', template: slow}}}], [{name: b, template: ok}]]
        - {name: flaky, retryStrategy: {limit: 3}, container: {image: i, command: [c], args: ["exit={{=retries == '1' ? 0 : 1}}"]}}
        - {name: slow, container: {image: i, command: [c], args: [secs=60]}}"#,
    );
    assert_eq!(sim.linked("wf[0].a", "children"), ["wf[0].a(0)", "wf[0].a(1)", "wf[0].a.hooks.go"]);
    assert_eq!((sim.plans.len(), sim.linked("wf[0].a(1)", "children")), (4, vec!["wf[1]"]));
}

#[test]
fn a_failure_hook_runs_once_on_a_retried_a_looped_and_a_nested_task() {
    for how in ["template: flaky", "template: bad, withItems: [1, 2]", "template: nested"] {
        let sim = Sim::finished(&format!(
            r#"templates:
            - {{name: main, dag: {{tasks: [{{name: a, {how}, hooks: {{oops: {{expression: 'tasks.a.status == "Failed"', template: ok}}}}}}]}}}}
            - {{name: flaky, retryStrategy: {{limit: 2}}, container: {{image: i, command: [c], args: [exit=1]}}}}
            - {{name: nested, steps: [[{{name: x, template: bad}}]]}}"#
        ));
        let hooks: Vec<&str> = sim.started().into_iter().filter(|name| name.contains("hooks")).collect();
        assert_eq!((hooks, sim.started().pop()), (vec!["wf.a.hooks.oops"], Some("wf.a.hooks.oops")), "{how}");
    }
}

#[test]
fn a_task_with_hooks_runs_its_own_template() {
    let sim = Sim::finished(
        r#"templates: [{name: main, dag: {tasks: [{name: a, template: ok}, {name: b, template: bad, hooks: {h: {expression: "false", template: ok}}}]}}]"#,
    );
    sim.assert_phases(&[("wf.a", "Succeeded"), ("wf.b", "Failed")]);
}

#[test]
fn workflow_hooks_follow_its_status() {
    let sim = Sim::finished(
        r#"{entrypoint: bad, templates: [], hooks: {
            running: {expression: 'workflow.status == "Running"', template: ok},
            failed: {expression: 'workflow.status == "Failed"', template: ok},
            never: {expression: 'workflow.status == "Succeeded"', template: ok},
            exit: {template: ok}}}"#,
    );
    assert_eq!(sim.linked("wf", "children"), ["wf.hooks.failed", "wf.hooks.running"]);
    assert_eq!(sim.started().pop(), Some("wf.onExit"));
}

#[test]
fn a_hook_that_did_not_fire_is_not_asked_again_after_a_restore() {
    let mut sim = Sim::new(
        r#"templates:
        - name: main
          steps:
          - [{name: a, template: ok, withItems: [p, q], hooks: {exit: {expression: '"{{item}}" != "p"', template: ok}}}]
          - [{name: b, template: do, arguments: {parameters: [{name: what, value: secs=60}]}}]"#,
    );
    sim.run_for(30).crash();
    sim.finish().assert_phases(&[("wf[0].a(0:p).onExit", "absent"), ("wf[0].a(1:q).onExit", "Succeeded")]);
}
