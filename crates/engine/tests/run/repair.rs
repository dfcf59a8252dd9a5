//! A repaired workflow runs what its plan says, and nothing else.

use std::collections::BTreeSet;
use std::sync::Arc;

use argosy_core::{Workflow, WorkflowTemplate};
use argosy_engine::library::LibraryKey;
use argosy_repair::{Current, Names, Plan, Tree, Wishes};
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::sim::Sim;

/// `broken` fails until the parameter `code` is 0.
const LEAVES: &str = r#"
- {name: broken, container: {image: i, command: [c], args: ["exit={{workflow.parameters.code}}"]},
   outputs: {parameters: [{name: x, valueFrom: {path: /x}}]}}
- {name: stubborn, retryStrategy: {limit: 1}, container: {image: i, command: [c], args: ["exit={{workflow.parameters.code}}"]}}
- {name: server, daemon: true, container: {image: i, command: [c], args: [secs=99999999]}}"#;

fn finished(mut spec: Value) -> Sim {
    let leaves = argosy_core::yaml::parse(LEAVES).unwrap();
    spec["templates"].as_array_mut().unwrap().extend(leaves.as_array().unwrap().clone());
    spec["arguments"] = json!({"parameters": [{"name": "code", "value": "1"}]});
    Sim::finished(&spec.to_string())
}

fn failed(spec: &str) -> Sim {
    let sim = finished(argosy_core::yaml::parse(spec).unwrap());
    assert!(!sim.message().starts_with("invalid spec"), "{}", sim.message());
    sim
}

/// Takes flags as the command does, with `mend` for the parameter that mends the steps.
fn wishes(flags: &str) -> Wishes {
    let mut wishes = Wishes { user: Some("ada".into()), ..Wishes::default() };
    let mut words = flags.split_whitespace();
    while let Some(flag) = words.next() {
        let mut value = || words.next().unwrap().to_owned();
        let pair =
            |text: String| text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).unwrap();
        match flag {
            "mend" => wishes.parameters.push(("code".into(), "0".into())),
            "--skip" => wishes.skip.push(value()),
            "--from" => wishes.from.push(value()),
            "--output" => wishes.outputs.push(pair(value())),
            "--image" => wishes.images.push(pair(value())),
            "--refresh" => wishes.refreshes_templates = true,
            "--force" => wishes.is_forced = true,
            other => unreachable!("{other}"),
        }
    }
    wishes
}

fn stored(sim: &Sim) -> Workflow {
    serde_json::from_value(sim.workflow.clone()).unwrap()
}

/// Repairs the workflow, and runs it to its end. Gives the plan, and the steps that got a pod.
fn try_repair(sim: &mut Sim, wishes: &Wishes) -> Result<(Plan, Vec<String>), String> {
    let mut current = Current::default();
    for (key, object) in &sim.objects {
        if let Some(name) = key.strip_prefix("WorkflowTemplate/") {
            let template: WorkflowTemplate = serde_json::from_value(Value::clone(object)).unwrap();
            current.library.insert(LibraryKey { cluster: false, name: name.into() }, Some(Arc::new(template.spec)));
        }
    }
    sim.now += SignedDuration::from_hours(1);
    let repair =
        argosy_repair::repair(stored(sim), wishes, &current, sim.now).map_err(|refusal| refusal.to_string())?;
    let before = sim.plans.len();
    sim.edit(|workflow| *workflow = json!(repair.workflow));
    let after = stored(sim.finish());
    let tree = Tree::new(&after.status.as_ref().unwrap().nodes);
    let names = Names::new(&after.metadata, &tree);
    let linked = BTreeSet::from_iter(tree.nodes.iter().flat_map(|node| &node.children).map(String::as_str));
    for node in tree.nodes.iter().filter(|node| node.name != "wf" && node.name != "wf.onExit") {
        assert!(linked.contains(node.id.as_str()), "{} has no parent, which `argo retry` refuses", node.name);
    }
    let mut ran = Vec::from_iter(
        sim.plans[before..].iter().map(|plan| names.path(tree.with_id(&plan.node_id).unwrap()).to_owned()),
    );
    ran.sort();
    Ok((repair.plan, ran))
}

#[track_caller]
fn ran(sim: &mut Sim, flags: &str) -> String {
    let (_, ran) = try_repair(sim, &wishes(flags)).unwrap();
    assert_eq!(sim.phase(), "Succeeded", "{:#}", sim.status());
    ran.join(" ")
}

#[track_caller]
fn assert_refused(sim: &mut Sim, flags: &str, words: &str) {
    let refusal = try_repair(sim, &wishes(flags)).unwrap_err();
    assert!(refusal.contains(words), "{refusal}");
}

const READER: &str =
    r#"template: do, arguments: {parameters: [{name: what, value: "{{ROOT.b.outputs.parameters.x}}"}]}"#;

fn chains() -> [String; 2] {
    let (step, task) = (READER.replace("ROOT", "steps"), READER.replace("ROOT", "tasks"));
    [
        format!("steps: [[{{name: a, template: ok}}], [{{name: b, template: broken}}], [{{name: c, {step}}}]]"),
        format!("dag: {{tasks: [{{name: a, template: ok}}, {{name: b, template: broken, depends: a}}, {{name: c, {task}, depends: b.Succeeded}}]}}"),
    ]
    .map(|main| format!("{{onExit: ok, templates: [{{name: main, {main}}}]}}"))
}

#[test]
fn a_skipped_step_counts_as_succeeded_and_needs_the_outputs_that_are_read() {
    for spec in chains() {
        let mut sim = failed(&spec);
        assert_refused(&mut sim, "--skip b", "c reads its parameter x. Add --output x=VALUE");
        assert_refused(&mut sim, "--skip b --output y=1", "b has no output `y`. It has: x, result");
        assert_refused(&mut sim, "--skip a", "a has not");
        assert_refused(&mut sim, "--skip b --from a --output x=1", "cannot be skipped now");
        assert_eq!(ran(&mut sim, "--skip b --output x=secs=2"), "c onExit");
        let named = |name: &str| sim.nodes().find(|node| node["displayName"] == name).unwrap();
        assert_eq!(named("c")["inputs"]["parameters"][0]["value"], "secs=2");
        assert!(named("b")["message"].as_str().unwrap().starts_with("Skipped by ada, after it had failed"));
        assert_refused(&mut sim, "mend", "it has succeeded");
        assert_eq!(ran(&mut sim, "--from c"), "c onExit");
        assert_eq!(ran(&mut sim, "--skip b --output x=secs=3"), "c onExit");
        assert!(sim.nodes().any(|node| node["inputs"]["parameters"][0]["value"] == "secs=3"));
        assert_eq!(ran(&mut sim, "--from a mend"), "a b c onExit");
    }
}

#[test]
fn what_argos_retry_passes_over_runs_again_too() {
    for (main, again) in [
        ("steps: [[{name: a, template: broken, onExit: ok}]]", "a a.onExit"),
        (
            "dag: {tasks: [{name: a, template: broken}, {name: b, template: ok, depends: a}, {name: c, template: ok, depends: a.Failed}]}",
            "a b",
        ),
        ("failFast: true, parallelism: 1, steps: [[{name: a, template: broken, withItems: [1, 2]}]]", "a(0:1) a(1:2)"),
    ] {
        assert_eq!(ran(&mut failed(&format!("templates: [{{name: main, {main}}}]")), "mend"), again);
    }
    let mut sim = failed("{onExit: broken, entrypoint: ok, templates: []}");
    assert_eq!(ran(&mut sim, "mend"), "onExit");
}

#[test]
fn a_failure_that_the_workflow_got_past_is_kept() {
    let spec = "templates: [{name: main, steps: [[{name: a, template: bad, continueOn: {failed: true}}], [{name: b, template: ok}],
        [{name: c, template: broken}]]}]";
    let (plan, ran) = try_repair(&mut failed(spec), &wishes("mend")).unwrap();
    assert_eq!([plan.kept_failed, plan.kept, ran], [["a"], ["b"], ["c"]]);
}

#[test]
fn a_failure_for_which_a_task_was_omitted_is_not_past() {
    let spec =
        "templates: [{name: main, dag: {tasks: [{name: a, template: broken}, {name: b, template: ok, depends: a},
        {name: c, template: ok, depends: b || b.Omitted}, {name: d, template: broken, depends: c}]}}]";
    assert_eq!(ran(&mut failed(spec), "mend"), "a b c d");
}

#[test]
fn a_list_or_a_condition_that_reads_a_changed_parameter_is_decided_anew() {
    let passing = r#"template: inner, arguments: {parameters: [{name: v, value: "{{workflow.parameters.code}}"}]}"#;
    for (call, again) in [
        (r#"template: ok, withParam: "[{{workflow.parameters.code}}, 7]""#, "a(0:0) a(1:7) b c"),
        (r#"template: ok, when: "{{workflow.parameters.code}} == 0""#, "a b c"),
        (passing, "a.x(0:0) b c"),
        (r#"template: inner, arguments: {parameters: [{name: v, value: "5"}]}"#, "c"),
    ] {
        for main in [
            format!("steps: [[{{name: a, {call}}}], [{{name: b, template: ok}}], [{{name: c, template: broken}}]]"),
            format!(
                "dag: {{tasks: [{{name: a, {call}}}, {{name: b, template: ok, depends: a}}, {{name: c, template: broken, depends: b}}]}}"
            ),
        ] {
            let inner = r#"{name: inner, inputs: {parameters: [{name: v}]}, steps: [[{name: x, template: ok, withParam: "[{{inputs.parameters.v}}]"}]]}"#;
            assert_eq!(
                ran(&mut failed(&format!("templates: [{{name: main, {main}}}, {inner}]")), "mend"),
                again,
                "{main}"
            );
        }
    }
}

#[test]
fn the_plan_names_a_loop_that_was_cut_short_and_a_skip_must_give_a_loop_a_list() {
    let mut sim = failed(
        "templates: [{name: main, failFast: true, parallelism: 1, steps: [[{name: a, template: broken, withItems: [1, 2]}]]}]",
    );
    assert_eq!(try_repair(&mut sim, &wishes("mend")).unwrap().0.not_reached, ["a(any further items)"]);
    let mut sim = failed(
        r#"templates: [{name: main, steps: [[{name: a, template: broken}], [{name: b, template: ok, withParam: "{{steps.a.outputs.parameters.x}}"}]]}]"#,
    );
    assert_refused(&mut sim, "--skip a --output x=one", "must be a JSON list");
    assert_eq!(ran(&mut sim, "--skip a --output x=[1]"), "b(0:1)");
}

const NESTED: &str = "templates:
- {name: main, dag: {tasks: [{name: load, template: ok}, {name: each, template: inner, withItems: [p, q]}, {name: other, template: inner}]}}
- {name: inner, retryStrategy: {limit: 1, backoff: {duration: '1', maxDuration: 5m}}, steps: [[{name: get, template: ok}], [{name: load, template: stubborn}]]}";

#[test]
fn a_name_is_taken_as_argo_shows_it_and_an_unclear_one_lists_the_candidates() {
    let mut sim = failed(NESTED);
    assert_refused(&mut sim, "--skip load", "could be any of these steps: each.load, wf.load, other.load");
    assert_refused(
        &mut sim,
        "--skip lood",
        "Did you mean `load`? It has reached: each, each.get, each.load, load, other",
    );
    assert_eq!(ran(&mut sim, "--skip each(1).load --skip other.load mend"), "each(0:p).load");
    assert_eq!(ran(&mut sim, "--from wf.load"), "load");
    assert_eq!(ran(&mut sim, "--from each(1:q)"), "each(1:q).get each(1:q).load");
    assert_eq!(ran(&mut sim, "--from each.load"), "each(0:p).load each(1:q).load");
    let pod = sim.pod_of("wf.other(1)[0].get");
    assert_eq!(ran(&mut sim, &format!("--from {pod}")), "other.get other.load");
}

#[test]
fn an_image_is_given_to_the_named_step_alone() {
    let mut sim = failed(
        "templates: [{name: main, steps: [[{name: a, template: ok}], [{name: b, template: broken}, {name: c, template: broken}],
            [{name: d, template: ok}, {name: e, inline: {container: {image: i, command: [c]}}}]]}]",
    );
    assert_refused(&mut sim, "--image a=new", "a does not run again");
    assert_eq!(ran(&mut sim, "mend --image b=new:1 --image d=new:2 --image e=new:3"), "b c d e");
    let image = |name: &str| {
        let plan = sim.plans.iter().rfind(|plan| plan.node_name.ends_with(name)).unwrap();
        plan.template.container.as_ref().unwrap()["image"].clone()
    };
    assert_eq!([".b", ".c", ".d", ".e"].map(image), ["new:1", "i", "new:2", "new:3"]);
}

fn library(steps: &str, code: u8) -> String {
    format!(
        "spec: {{entrypoint: main, templates: [{{name: main, steps: {steps}}}, {{name: fine, container: {{image: i, command: [c]}}}},
            {{name: work, container: {{image: i, command: [c], args: [exit={code}]}}}}]}}"
    )
}

#[test]
fn refreshed_templates_run_if_the_kept_work_still_fits_them() {
    let (a, b) = ("{name: a, template: fine}", "{name: b, template: work}");
    let by_reference = "templates: [{name: main, dag: {tasks: [{name: t, templateRef: {name: lib, template: main}}]}}]";
    for (spec, within) in [("workflowTemplateRef: {name: lib}", ""), (by_reference, "t.")] {
        for image in ["", "--image b=new"] {
            let mut sim = Sim::new(spec).with("WorkflowTemplate/lib", &library(&format!("[[{a}], [{b}]]"), 1));
            sim.finish();
            let mut sim = sim.with(
                "WorkflowTemplate/lib",
                &library(&format!("[[{{name: first, template: fine}}], [{a}], [{b}]]"), 0),
            );
            assert_refused(&mut sim, "--refresh", "a now is in another group of steps");
            let mut sim = sim
                .with("WorkflowTemplate/lib", &library(&format!("[[{a}, {{name: added, template: fine}}], [{b}]]"), 0));
            try_repair(&mut sim, &wishes("")).unwrap();
            assert_eq!(sim.phase(), "Failed");
            assert_eq!(ran(&mut sim, &format!("--refresh {image}")), format!("{within}added {within}b"));
            let last = sim.plans.iter().rfind(|plan| plan.node_name.ends_with(".b")).unwrap();
            assert_eq!(last.template.container.as_ref().unwrap()["image"] == "new", !image.is_empty());
        }
    }
}

#[test]
fn what_a_refresh_adds_to_a_loop_or_before_a_task_counts() {
    let as_dag = |tasks: &str, code| library("[]", code).replace("steps: []", &format!("dag: {{tasks: [{tasks}]}}"));
    let refreshed = |before: &str, after: &str| {
        let mut sim = Sim::new("workflowTemplateRef: {name: lib}").with("WorkflowTemplate/lib", before);
        sim.finish();
        sim.with("WorkflowTemplate/lib", after)
    };
    let each = |items: &str| format!("{{name: a, template: fine, withItems: {items}}}");
    let steps = |items, code| {
        library(&format!("[[{}], [{{name: b, template: fine}}], [{{name: c, template: work}}]]", each(items)), code)
    };
    let later = "{name: b, template: fine, depends: a}, {name: c, template: work, depends: b}";
    let tasks = |items, code| as_dag(&format!("{}, {later}", each(items)), code);
    for (before, after) in [(steps("[p]", 1), steps("[p, q]", 0)), (tasks("[p]", 1), tasks("[p, q]", 0))] {
        assert_eq!(ran(&mut refreshed(&before, &after), "--refresh"), "a(1:q) b c");
    }
    let first = "{name: new, template: fine}, {name: a, template: fine, depends: new}";
    let mut sim = refreshed(
        &as_dag(&format!("{{name: a, template: fine}}, {later}"), 1),
        &as_dag(&format!("{first}, {later}"), 0),
    );
    let (plan, again) = try_repair(&mut sim, &wishes("--refresh")).unwrap();
    assert!(again == ["c", "new"] && plan.notes[0].contains("without the change: a."), "{again:?} {plan:?}");
    assert_eq!(ran(&mut sim, "--from new"), "a b c new");
}

#[test]
fn a_step_whose_volume_is_gone_is_not_kept_unless_forced() {
    let mut sim = failed(
        "{volumeClaimTemplates: [{metadata: {name: work}}], templates: [{name: main, steps: [[{name: a, template: t}], [{name: b, template: t}]]},
            {name: t, container: {image: i, command: [c], volumeMounts: [{name: work, mountPath: /work}]}}]}",
    );
    assert_refused(&mut sim, "--from b", "its volume work was deleted when it ended, with all that a had written");
    assert_eq!((ran(&mut sim, "--from b --force"), ran(&mut sim, "--from a")), ("b".into(), "a b".into()));
}

#[test]
fn a_step_whose_artifact_is_gone_is_not_kept() {
    let mut sim = failed(
        r#"templates:
        - {name: main, steps: [[{name: a, template: make}], [{name: b, template: broken}],
            [{name: c, template: ok, arguments: {artifacts: [{name: f, from: "{{steps.a.outputs.artifacts.f}}"}]}}]]}
        - {name: make, container: {image: i, command: [c]}, outputs: {artifacts: [{name: f, path: /f, s3: {bucket: b, endpoint: e, key: k}}]}}"#,
    );
    let id = sim.id("wf[0].a");
    sim.workflow["status"]["nodes"][&id]["outputs"] =
        json!({"artifacts": [{"name": "f", "s3": {"key": "k"}, "deleted": true}]});
    assert_refused(&mut sim, "mend", "c reads an artifact of a that artifact GC has deleted: k. Add --from a");
}

#[test]
fn a_global_output_of_a_step_that_runs_again_is_withdrawn() {
    let mut sim = failed(
        r#"templates:
        - {name: main, steps: [[{name: a, template: set, arguments: {parameters: [{name: v, value: "1"}]}}],
            [{name: b, template: do, arguments: {parameters: [{name: what, value: "secs={{workflow.outputs.parameters.g}}"}]}}],
            [{name: c, template: set, arguments: {parameters: [{name: v, value: "2"}]}}]]}
        - {name: set, inputs: {parameters: [{name: v}]}, container: {image: i, command: [c], args: ["out.x={{inputs.parameters.v}}"]},
           outputs: {parameters: [{name: x, globalName: g, valueFrom: {path: /x}}]}}"#,
    );
    assert_eq!((ran(&mut sim, "--from b").as_str(), sim.input("wf[1].b")), ("b c", "secs=1"));
}

/// Random workflows in which many steps fail, with daemons, and with or without retries around their templates.
fn broken_workflow() -> impl Strategy<Value = Value> {
    (crate::restore::workflow(), any::<[bool; 3]>()).prop_map(
        |(spec, [is_strict, retries_inner, has_steps_on_exit])| {
            let mut text = spec.to_string();
            for (old, new) in [("bad", "broken"), ("locked", "broken"), ("nap", "stubborn"), ("random", "server")] {
                text = text.replace(&format!(r#""template":"{old}""#), &format!(r#""template":"{new}""#));
            }
            let mut spec: Value =
                serde_json::from_str(&text.replace(r#""failed":true"#, &format!(r#""failed":{}"#, !is_strict)))
                    .unwrap();
            // A daemon holds a slot for as long as its template runs.
            spec["parallelism"] = Value::Null;
            (0..3).for_each(|template| spec["templates"][template]["parallelism"] = Value::Null);
            spec["templates"][2]["retryStrategy"] = json!(retries_inner.then(|| json!({"limit": 1})));
            if has_steps_on_exit && !spec["onExit"].is_null() {
                spec["onExit"] = "inner".into();
            }
            spec
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 120, rng_seed: RngSeed::Fixed(23), failure_persistence: None, max_shrink_iters: 40, ..Config::default() })]

    #[test]
    fn exactly_the_steps_that_the_plan_names_run_again(
        spec in broken_workflow(),
        stop_after in proptest::option::weighted(0.2, 1..8_i64),
        (skip, from) in any::<(Option<Index>, Option<Index>)>(),
        seed in any::<u64>(),
    ) {
        let mut sim = finished(spec);
        if let Some(seconds) = stop_after {
            let mut spec = sim.workflow["spec"].clone();
            spec["templates"].as_array_mut().unwrap().retain(|template| !["ok", "bad", "do"].contains(&template["name"].as_str().unwrap()));
            sim = Sim::new(&spec.to_string());
            if !sim.run_for(seconds).is_finished {
                sim.edit(|workflow| workflow["spec"]["shutdown"] = "Stop".into());
                sim.finish();
            }
        }
        let before = stored(&sim);
        let tree = Tree::new(&before.status.as_ref().unwrap().nodes);
        let names = Names::new(&before.metadata, &tree);
        let is_last = |at: usize| tree.outwards(at).all(|outer| !tree.is_attempt(outer) || tree.last_attempt(tree.call(outer)) == outer);
        let steps = Vec::from_iter(tree.all().filter(|&at| is_last(at) && tree.kind(at) != argosy_core::NodeKind::StepGroup));
        let failures = Vec::from_iter(steps.iter().copied().filter(|&at| tree.nodes[at].phase.is_unsuccessful()));
        let pick = |index: Option<Index>, among: &[usize]| index.filter(|_| !among.is_empty()).map(|index| names.unique(&tree, *index.get(among)));
        let from = from.or(skip.filter(|_| sim.phase() == "Succeeded"));
        let wishes = Wishes { skip: Vec::from_iter(pick(skip, &failures)), from: Vec::from_iter(pick(from, &steps)), ..wishes("mend") };
        let had_run = BTreeSet::from_iter(sim.plans.iter().filter_map(|plan| tree.with_id(&plan.node_id)).filter(|&at| is_last(at)).map(|at| names.path(at)));

        let mut sim = sim.faults(seed);
        let (plan, ran) = match try_repair(&mut sim, &wishes) {
            Ok(outcome) => outcome,
            Err(refusal) => {
                prop_assert!(["it has succeeded", "cannot be skipped now", "has not"].iter().any(|words| refusal.contains(words)), "{refusal}");
                return Ok(());
            }
        };
        prop_assert_eq!(sim.phase(), "Succeeded", "{:?} {:?}", wishes, plan);
        let ran = BTreeSet::from_iter(ran.iter().map(String::as_str));
        let named = plan.run_again.iter().filter(|rerun| !rerun.conditional || ran.contains(rerun.step.as_str()));
        let named = BTreeSet::from_iter(named.map(|rerun| rerun.step.as_str()));
        // A stop fails some steps before they have a pod.
        let again = BTreeSet::from_iter(ran.iter().copied().filter(|step| had_run.contains(step) || named.contains(step)));
        prop_assert_eq!(again, named, "{:?} {:?}", wishes, plan);
        prop_assert!(plan.kept.iter().chain(&plan.kept_failed).chain(plan.skipped.iter().map(|skip| &skip.step)).all(|step| !ran.contains(step.as_str())));
    }
}
