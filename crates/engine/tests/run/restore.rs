//! Dropping a run at any moment and restoring it gives the same result, and starts no step twice.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::sim::Sim;

/// A call, less its name: a leaf or a nested template, with or without a loop, a condition, hooks and a way on.
fn call(callees: Vec<String>) -> impl Strategy<Value = Value> {
    let leaves = ["ok", "make", "flaky", "locked", "cached", "nap", "random", "bad"].map(String::from);
    let template = prop_oneof![3 => proptest::sample::select(leaves.to_vec()), 1 => proptest::sample::select(callees)];
    (template, 0..12_u8, any::<[u8; 2]>()).prop_map(|(template, shape, [skip, lenient])| {
        let mut call = json!({"template": template});
        match shape {
            0 => call["withItems"] = json!(["a", {"k": "b"}, 3]),
            1 => call["withSequence"] = json!({"count": 2}),
            2 => call["onExit"] = "ok".into(),
            3 => call["hooks"] = json!({"h": {"template": "ok", "expression": "SELF.status == 'Running'"}}),
            4 => call["hooks"] = json!({"h": {"template": "ok", "expression": "SELF.status == 'Failed'"}}),
            _ => {}
        }
        if skip % 8 == 0 {
            call["when"] = "1 == 2".into();
        }
        if lenient % 4 != 0 {
            call["continueOn"] = json!({"failed": true});
        }
        call
    })
}

/// A steps or DAG template whose calls read the status of an earlier one.
fn template(name: &'static str, callees: &[&str]) -> impl Strategy<Value = Value> {
    let calls = proptest::collection::vec((call(callees.iter().map(ToString::to_string).collect()), any::<u8>()), 1..5);
    (calls, any::<bool>(), proptest::option::of(1..3_i64)).prop_map(move |(calls, is_dag, parallelism)| {
        let root = if is_dag { "tasks" } else { "steps" };
        let mut groups: Vec<Vec<Value>> = Vec::new();
        for (index, (mut call, links)) in calls.into_iter().enumerate() {
            call = serde_json::from_str(&call.to_string().replace("SELF", &format!("{root}.c{index}"))).unwrap();
            call["name"] = format!("c{index}").into();
            let earlier: Vec<String> = match is_dag {
                true => (0..index).filter(|other| links >> other & 1 == 1).map(|other| format!("c{other}")).collect(),
                false if links % 2 == 0 => groups.iter().flatten().map(|step| step["name"].as_str().unwrap().to_owned()).collect(),
                false => Vec::new(),
            };
            let seen = earlier.last().map(|other| format!("{{{{{root}.{other}.status}}}}")).unwrap_or_default();
            call["arguments"] = json!({"parameters": [{"name": "seen", "value": seen}]});
            if is_dag {
                call["dependencies"] = json!(earlier);
            }
            match groups.last_mut().filter(|_| is_dag || earlier.is_empty()) {
                Some(group) => group.push(call),
                None => groups.push(vec![call]),
            }
        }
        let body = if is_dag { json!({"dag": {"tasks": groups[0]}}) } else { json!({"steps": groups}) };
        let mut template = json!({"name": name, "parallelism": parallelism, "inputs": {"parameters": [{"name": "seen", "default": ""}]}});
        template.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
        template
    })
}

pub(crate) fn workflow() -> impl Strategy<Value = Value> {
    let templates =
        (template("main", &["middle", "inner"]), template("middle", &["inner"]), template("inner", &["ok"]));
    (templates, proptest::option::of(1..4_i64), any::<bool>()).prop_map(|((main, middle, inner), parallelism, has_exit)| {
        let pod = |args: Value| json!({"image": "i", "command": ["c"], "args": args});
        let seen = json!({"parameters": [{"name": "seen"}]});
        let templates = json!([
            main, middle, inner,
            {"name": "make", "inputs": seen, "container": pod(json!(["out.x={{inputs.parameters.seen}}", "secs=3"])),
             "outputs": {"parameters": [{"name": "x", "valueFrom": {"path": "/x"}}]}},
            {"name": "flaky", "retryStrategy": {"limit": 2, "backoff": {"duration": "2"}}, "container": pod(json!(["exit={{=retries == '1' ? 0 : 1}}"]))},
            {"name": "locked", "synchronization": {"mutexes": [{"name": "m"}]}, "container": pod(json!([]))},
            {"name": "cached", "memoize": {"key": "{{=sprig.sha1sum(node.name)}}", "cache": {"configMap": {"name": "c"}}}, "container": pod(json!([]))},
            {"name": "nap", "suspend": {"duration": "3"}},
            {"name": "random", "inputs": {"parameters": [{"name": "r", "value": "{{=sprig.randAlpha(8)}}"}]}, "container": pod(json!([]))},
        ]);
        json!({"templates": templates, "parallelism": parallelism, "onExit": has_exit.then_some("ok")})
    })
}

fn sorted(names: Vec<&str>) -> Vec<&str> {
    let mut names = names;
    names.sort_unstable();
    names
}

proptest! {
    #![proptest_config(Config { cases: 120, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 20, ..Config::default() })]

    #[test]
    fn faults_change_no_result(spec in workflow(), seed in any::<u64>(), pauses in proptest::collection::vec(1..9_i64, 0..3)) {
        let calm = Sim::finished(&spec.to_string());
        prop_assert!(!calm.message().starts_with("invalid spec"), "{}", calm.message());
        let mut stormy = Sim::new(&spec.to_string()).faults(seed);
        for seconds in pauses {
            // As `argo suspend` and `argo resume`, which refuse a workflow that has ended.
            for suspend in [json!(true), Value::Null] {
                if !stormy.run_for(seconds).is_finished {
                    stormy.edit(|workflow| workflow["spec"]["suspend"] = suspend);
                }
            }
        }
        stormy.finish();
        prop_assert_eq!(sorted(stormy.started()), sorted(calm.started()));
        let (got, wanted) = (stormy.result(), calm.result());
        for (name, node) in wanted["nodes"].as_object().unwrap() {
            prop_assert_eq!(&got["nodes"][name], node, "{}", name);
        }
        prop_assert_eq!(got, wanted);
        if let Some(limit) = spec["parallelism"].as_u64() {
            prop_assert!(stormy.most_pods_at_once as u64 <= limit);
        }
    }

    #[test]
    fn a_stop_at_any_moment_leaves_nothing_running(spec in workflow(), seed in any::<u64>(), after in 0..15_i64, terminate in any::<bool>()) {
        let mut sim = Sim::new(&spec.to_string()).faults(seed);
        if !sim.run_for(after).is_finished {
            sim.edit(|workflow| workflow["spec"]["shutdown"] = if terminate { "Terminate" } else { "Stop" }.into());
        }
        sim.finish();
        let mut started = sorted(sim.started());
        prop_assert!(started.iter().all(|name| !sim.node(name).is_null()), "a pod has no node");
        prop_assert!(sim.nodes().all(|node| node["phase"] != "Running" && node["phase"] != "Pending"));
        prop_assert!(sim.pods.values().all(|pod| pod.has_ended()));
        started.dedup();
        prop_assert_eq!(started.len(), sim.plans.len());
    }
}

#[test]
fn a_restored_run_lets_go_of_the_results_of_stored_nodes_only() {
    let mut sim = Sim::new(
        "templates: [{name: main, steps: [[{name: a, template: ok}], [{name: b, template: nap}]]}, {name: nap, suspend: {}}]",
    );
    assert!(sim.run_for(60).forgotten.is_empty());
    sim.crash();
    sim.run_for(1);
    assert_eq!((sim.results.len(), &sim.forgotten), (1, &sim.results.keys().cloned().collect()));
}
