//! DAGs: dependencies, `depends`, targets and the DAG's own phase.

use crate::sim::Sim;

fn dag(tasks: &str) -> Sim {
    Sim::finished(&format!("templates: [{{name: main, dag: {tasks}}}]"))
}

#[test]
fn a_diamond_runs_in_order_and_links_its_tasks() {
    let sim = dag(
        "{tasks: [{name: d, template: ok, dependencies: [b, c]}, {name: a, template: ok}, {name: b, template: ok, dependencies: [a]}, {name: c, template: ok, dependencies: [a]}]}",
    );
    assert_eq!(sim.started(), ["wf.a", "wf.b", "wf.c", "wf.d"]);
    assert_eq!((sim.linked("wf", "children"), sim.linked("wf.a", "children")), (vec!["wf.a"], vec!["wf.b", "wf.c"]));
    assert_eq!(sim.linked("wf", "outboundNodes"), ["wf.d"]);
}

#[test]
fn a_failure_omits_its_dependents_and_fails_the_dag() {
    let sim = dag(
        "{tasks: [{name: a, template: bad}, {name: b, template: ok, depends: a}, {name: c, template: ok, depends: b}, {name: d, template: ok}]}",
    );
    sim.assert_phases(&[("wf", "Failed"), ("wf.b", "Omitted"), ("wf.c", "Omitted"), ("wf.d", "Succeeded")]);
    assert_eq!(sim.node("wf.b")["message"], "omitted: depends condition not met");
}

#[test]
fn a_handled_failure_lets_the_dag_succeed() {
    assert_eq!(
        dag("{tasks: [{name: a, template: bad}, {name: b, template: ok, depends: a.Failed}]}").phase(),
        "Succeeded"
    );
    assert_eq!(dag("{tasks: [{name: a, template: bad, continueOn: {failed: true}}, {name: b, template: ok, dependencies: [a]}]}").phase(), "Succeeded");
}

#[test]
fn omitted_is_neither_skipped_nor_a_bare_name() {
    let sim = dag(
        "{tasks: [{name: a, template: ok}, {name: b, template: ok, depends: a.Failed}, {name: c, template: ok, depends: b.Omitted}, {name: d, template: ok, depends: b.Skipped}, {name: e, template: ok, depends: b}]}",
    );
    sim.assert_phases(&[("wf", "Succeeded"), ("wf.c", "Succeeded"), ("wf.d", "Omitted"), ("wf.e", "Omitted")]);
}

#[test]
fn only_what_a_target_needs_is_run() {
    let sim = dag(
        "{target: b, tasks: [{name: a, template: ok}, {name: b, template: ok, depends: a}, {name: c, template: bad, depends: a}]}",
    );
    assert_eq!((sim.phase(), sim.started()), ("Succeeded", vec!["wf.a", "wf.b"]));
}

#[test]
fn depends_can_ask_about_a_loops_items() {
    let sim = dag(r#"{tasks: [
        {name: a, template: do, withItems: [exit=0, exit=1], arguments: {parameters: [{name: what, value: "{{item}}"}]}},
        {name: any, template: ok, depends: a.AnySucceeded}, {name: all, template: ok, depends: a.AllFailed}]}"#);
    sim.assert_phases(&[("wf.a", "Failed"), ("wf.any", "Succeeded"), ("wf.all", "Omitted")]);
    assert_eq!(sim.linked("wf.a(1:exit=1)", "children"), ["wf.all", "wf.any"]);
}

#[test]
fn a_daemon_unblocks_its_dependents_and_ends_with_its_dag() {
    let sim = Sim::finished(
        r#"templates:
        - name: main
          dag:
            tasks:
            - {name: server, template: server}
            - {name: client, template: do, depends: server, arguments: {parameters: [{name: what, value: "{{tasks.server.ip}} {{tasks.server.status}}"}]}}
        - {name: server, daemon: true, container: {image: i, command: [c], args: [secs=9999]}}"#,
    );
    sim.assert_phases(&[("wf", "Succeeded"), ("wf.server", "Succeeded")]);
    assert_eq!(sim.input("wf.client"), "10.0.0.7 Running");
    assert!(sim.pods[&sim.pod_of("wf.server")].has_ended());
}

#[test]
fn nodes_whose_ids_collide_each_get_their_own_pod() {
    let mut seen = std::collections::HashMap::new();
    let mut names = (0_u64..).map(|number| format!("t{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let (first, second) = names
        .find_map(|name| Some((seen.insert(argosy_core::names::hash(&format!("wf.{name}")), name.clone())?, name)))
        .unwrap();
    let spec = format!(
        "templates: [{{name: main, dag: {{tasks: [{{name: {first}, template: ok}}, {{name: {second}, template: ok}}]}}}}]"
    );
    for seed in 0..20 {
        let mut sim = Sim::new(&spec).faults(seed);
        sim.finish();
        assert_eq!((sim.phase(), sim.nodes().count(), sim.plans.len()), ("Succeeded", 3, 2), "seed {seed}");
        assert_ne!(sim.plans[0].pod_name, sim.plans[1].pod_name);
    }
}

#[test]
fn a_daemon_that_is_being_started_again_ends_with_its_dag() {
    let sim = Sim::finished(
        r#"templates:
        - {name: main, dag: {tasks: [{name: server, template: server}, {name: client, template: do, depends: server, arguments: {parameters: [{name: what, value: secs=20}]}}]}}
        - {name: server, daemon: true, retryStrategy: {limit: 1}, container: {image: i, command: [c], args: ["{{=retries == '0' ? 'exit=1' : 'pending'}}"]}}"#,
    );
    sim.assert_phases(&[("wf", "Succeeded"), ("wf.server(0)", "Failed"), ("wf.server", "Succeeded")]);
}

#[test]
fn a_task_waits_for_a_daemon_that_is_between_attempts() {
    let sim = Sim::finished(
        r#"templates:
        - name: main
          dag:
            tasks:
            - {name: server, template: server}
            - {name: first, template: do, depends: server, arguments: {parameters: [{name: what, value: secs=5}]}}
            - {name: second, template: do, depends: first, arguments: {parameters: [{name: what, value: "{{tasks.server.ip}}"}]}}
        - {name: server, daemon: true, retryStrategy: {limit: 1, backoff: {duration: 20s}}, container: {image: i, command: [c], args: ["{{=retries == '0' ? 'exit=1' : 'secs=999'}}"]}}"#,
    );
    assert_eq!(
        (sim.phase(), sim.started()),
        ("Succeeded", vec!["wf.server(0)", "wf.first", "wf.server(1)", "wf.second"])
    );
}
