//! What `doctor --replay` makes of finished workflows in files. `simulate` makes the recordings, and the tests then edit
//! them as if another controller had run them.

use argosy_core::compression::{Algorithm, Method};
use serde_json::{Value, json};

use crate::simulate::folder;
use crate::{Folder, Ran};

const SAME: &str = "1 the same, 0 with only listed differences, 0 different, 0 not replayed";
const LISTED: &str = "0 the same, 1 with only listed differences, 0 different, 0 not replayed";

const PIPELINE: &str = "
arguments: {parameters: [{name: token, value: hunter2}]}
onExit: work
templates:
  - name: main
    dag:
      tasks:
        - {name: a, template: give}
        - {name: b, template: flaky, depends: a}
        - name: each
          template: work
          depends: b
          withItems: ['{{workflow.parameters.token}}', q]
          arguments: {parameters: [{name: in, value: '{{item}} {{tasks.a.outputs.parameters.out}} {{workflow.uid}}'}]}
        - {name: never, template: work, depends: a, when: '{{tasks.a.outputs.parameters.out}} == 1'}
  - {name: flaky, retryStrategy: {limit: 2, backoff: {duration: 10s}}, container: {image: busybox}}
";
const PIPELINE_MOCKS: &str = "mocks: [{step: a, outputs: {out: '7'}}, {step: b, attempt: 0, exitCode: 1}]";

fn record(spec: &str, mocks: &str) -> Value {
    folder(spec, mocks).run("simulate wf -m mocks -o json").json()
}

fn pipeline() -> Value {
    record(PIPELINE, PIPELINE_MOCKS)
}

/// Two steps, of which the second is given this value.
fn passing(value: &str) -> String {
    let second = format!("{{name: b, template: work, arguments: {{parameters: [{{name: in, value: '{value}'}}]}}}}");
    format!("templates: [{{name: main, steps: [[{{name: a, template: work}}], [{second}]]}}]")
}

fn replay(objects: &[Value], flags: &str) -> Ran {
    let list = json!({"kind": "List", "items": objects});
    Folder::new().with("list.json", list.to_string()).run(format!("doctor --replay list.json {flags}").trim_end())
}

fn node<'a>(workflow: &'a mut Value, name: &str) -> &'a mut Value {
    let mut nodes = workflow["status"]["nodes"].as_object_mut().unwrap().values_mut();
    nodes.find(|node| node["name"] == name).unwrap_or_else(|| panic!("there is no node {name}"))
}

fn remove_nodes(workflow: &mut Value, prefix: &str) {
    let nodes = workflow["status"]["nodes"].as_object_mut().unwrap();
    nodes.retain(|_, node| !node["name"].as_str().unwrap().starts_with(prefix));
}

fn edited(workflow: &Value, from: &str, to: &str) -> Value {
    assert!(workflow.to_string().contains(from), "{from} is not in {workflow}");
    serde_json::from_str(&workflow.to_string().replace(from, to)).unwrap()
}

#[test]
fn a_run_that_the_engine_would_repeat_is_the_same() {
    replay(&[pipeline()], "").says(0, &[SAME]);
    let deadline = format!("activeDeadlineSeconds: 30\nonExit: work\n{}", passing("x"));
    replay(&[record(&deadline, "mocks: [{step: a, duration: 1h}]")], "").says(0, &[SAME]);
}

#[test]
fn a_planted_input_is_found_and_its_value_is_hidden() {
    let mut workflow = pipeline();
    node(&mut workflow, "wf.each(0:hunter2)")["inputs"]["parameters"][0]["value"] = "hunter2 8".into();
    let workflows = [workflow];
    for flags in ["", "-o json"] {
        let ran = replay(&workflows, flags);
        assert!(!ran.says(1, &["A step gets another input", "wf.each(0:…)", "parameters.in"]).out.contains("hunter2"));
    }
    let report = replay(&workflows, "-o json --show-values").json();
    assert_eq!((&report["different"], &report["differences"][0]["kind"]), (&json!(1), &json!("input")));
    assert_eq!(report["differences"][0]["examples"][0]["argo"], "hunter2 8");
}

#[test]
fn planted_nodes_phases_and_results_are_found() {
    let workflow = pipeline();
    let mut fewer = workflow.clone();
    remove_nodes(&mut fewer, "wf.each(1");
    replay(&[fewer], "").says(1, &["Only Argosy has a node (1 place", "wf.each(1:…)"]);
    replay(&[edited(&workflow, r#""limit":2"#, r#""limit":0"#)], "").says(
        1,
        &["The workflow ends in another phase", "Only Argo has a node", "wf.b(1)", "A node ends in another phase"],
    );
    replay(&[edited(&workflow, "}} == 1", "}} == 7")], "").says(1, &["wf.never", "Skipped", "1 different"]);
    replay(&[edited(&workflow, "(1:q)", "(1:r)")], "").says(1, &["A loop has another item (1 place"]);
    replay(&[edited(&workflow, r#""depends":"b""#, r#""depends":"b &&""#)], "")
        .says(1, &["Argosy refuses the workflow"]);
    let patched = edited(&workflow, r#""onExit":"work""#, r#""onExit":"work","podSpecPatch":"{\"containers\": 1}""#);
    replay(&[patched], "").says(1, &["1 different"]);
}

#[test]
fn supplied_values_and_cache_hits_are_as_recorded() {
    let spec = "
templates:
  - name: main
    steps:
      - [{name: ask, template: ask}]
      - [{name: a, template: cached}]
      - [{name: b, template: cached, when: '{{steps.ask.outputs.parameters.go}} == sure'}]
  - {name: ask, suspend: {}, outputs: {parameters: [{name: go, valueFrom: {supplied: {}}}]}}
  - {name: cached, memoize: {key: k, cache: {configMap: {name: c}}}, steps: [[{name: inner, template: work}]]}
";
    let mut workflow = record(spec, "mocks: [{step: ask, outputs: {go: sure}}]");
    replay(std::slice::from_ref(&workflow), "").says(0, &[SAME]);
    remove_nodes(&mut workflow, "wf[1].a[");
    node(&mut workflow, "wf[1].a")["memoizationStatus"]["hit"] = true.into();
    replay(&[workflow], "").says(0, &[SAME]);
}

#[test]
fn a_stop_comes_when_it_was_recorded() {
    let spec = format!("activeDeadlineSeconds: 30\nonExit: work\n{}", passing("x"));
    let workflow = record(&spec, "mocks: [{step: b, duration: 1h}]");
    let workflow = edited(&workflow, r#""activeDeadlineSeconds":30"#, r#""shutdown":"Stop""#);
    let mut workflow = edited(&workflow, "Step exceeded its deadline", "workflow shutdown with strategy:  Stop");
    replay(std::slice::from_ref(&workflow), "").says(0, &[SAME]);
    // A slower controller had yet to start the second step.
    remove_nodes(&mut workflow, "wf[1]");
    replay(std::slice::from_ref(&workflow), "").says(0, &["depends on timing", LISTED]);
    remove_nodes(&mut workflow, "wf.onExit");
    replay(&[workflow], "").says(1, &["Only Argosy has a node", "wf.onExit"]);
}

#[test]
fn a_hook_that_argo_missed_is_a_listed_difference() {
    let hook = r#"{up: {template: work, expression: 'steps.a.status == "Running"'}}"#;
    let mut workflow =
        record(&format!("templates: [{{name: main, steps: [[{{name: a, template: work, hooks: {hook}}}]]}}]"), "");
    remove_nodes(&mut workflow, "wf[0].a.hooks");
    replay(&[workflow], "").says(0, &["listed: Only Argosy has a node", "A hook for Running", LISTED]);
}

#[test]
fn a_group_that_argo_gave_up_for_want_of_a_pod_is_a_listed_difference() {
    let spec = "templates: [{name: main, steps: [[{name: a, template: work}, {name: b, template: work}]]}]";
    let mut run = record(spec, "{mocks: [{step: a, error: no such image}], expect: {phase: Failed}}");
    let name = run["metadata"]["name"].as_str().unwrap().to_owned();
    remove_nodes(&mut run, &format!("{name}[0].b"));
    let pod = node(&mut run, &format!("{name}[0].a"));
    pod["hostNodeName"] = "".into();
    pod["message"] = "no such image".into();
    replay(std::slice::from_ref(&run), "").says(1, &["Only Argosy has a node", "1 different"]);
    let group = node(&mut run, &format!("{name}[0]"));
    group["phase"] = "Error".into();
    group["message"] = format!("step group deemed errored due to child {name}[0].a error: no such image").into();
    replay(&[run], "").says(2, &["Argo gives up its group", "no recorded outcome", "0 different"]);
}

#[test]
fn an_escaped_item_and_an_open_tag_are_listed_differences() {
    let mut workflow = record(&PIPELINE.replace(", q]", r#", "q\"\n"]"#), PIPELINE_MOCKS);
    let mut nodes = workflow["status"]["nodes"].as_object_mut().unwrap().values_mut();
    let item = nodes.find(|node| node["name"].as_str().unwrap().starts_with("wf.each(1:")).unwrap();
    let input = &mut item["inputs"]["parameters"][0]["value"];
    *input = input.as_str().unwrap().replace("\"\n", r#"\"\n"#).into();
    replay(&[workflow], "").says(0, &["JSON's escapes", LISTED]);
    let mut workflow = record(&passing("x"), "");
    node(&mut workflow, "wf[1].b")["inputs"]["parameters"][0]["value"] = "{{steps.a.outputs.result}}".into();
    replay(&[workflow], "").says(0, &["never given", LISTED]);
}

#[test]
fn chance_and_the_clock_are_no_alarm_and_hide_no_other_input() {
    for value in ["{{=sprig.uuidv4()}}", "{{=sprig.randInt(0, 2)}}", "{{=now().Unix()}}", "{{workflow.duration}}"] {
        let mut workflow = record(&passing(value), "");
        node(&mut workflow, "wf[1].b")["inputs"]["parameters"][0]["value"] = "drawn".into();
        replay(std::slice::from_ref(&workflow), "").says(2, &["random values, the clock", "0 different, 1 not"]);
        node(&mut workflow, "wf[0].a")["inputs"]["parameters"][0]["value"] = "planted".into();
        replay(&[workflow], "").says(1, &["A step gets another input (1 place", "wf[0].a"]);
    }
}

#[test]
fn a_branch_is_put_down_to_chance_only_where_chance_can_reach_it() {
    let skipped = |when: &str, value: &str| {
        let spec = passing(value).replace("name: a,", &format!("name: a, when: '{when}',"));
        let mut workflow = record(&spec, "");
        for field in ["type", "phase"] {
            node(&mut workflow, "wf[0].a")[field] = "Skipped".into();
        }
        replay(&[workflow], "")
    };
    skipped("{{=sprig.randInt(0, 1000000)}} >= 1", "x").says(2, &["sprig.randInt", "0 different"]);
    skipped("true", "{{=sprig.uuidv4()}}").says(1, &["A node has another type", "wf[0].a"]);
}

#[test]
fn a_missing_artifact_driver_is_no_alarm() {
    let spec = "templates: [{name: main, container: {image: busybox}, inputs: {artifacts: [{name: a, path: /a, s3: {key: k}}]}}]";
    replay(&[edited(&record(spec, ""), r#""s3":{"key""#, r#""plugin":{"name":"p","key""#)], "").says(0, &[SAME]);
}

#[test]
fn templates_and_config_maps_come_from_the_status() {
    let library = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTemplate", "metadata": {"name": "library"},
        "spec": {"templates": [{"name": "read", "container": {"image": "busybox"}, "inputs": {"parameters": [
            {"name": "size", "valueFrom": {"configMapKeyRef": {"name": "sizes", "key": "small"}}}
        ]}}]}
    });
    let mut sizes = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"small": "1", "large": "9"},
        "metadata": {"name": "sizes", "labels": {"workflows.argoproj.io/configmap-type": "Parameter"}}
    });
    let record = |spec: &str| {
        let files = folder(spec, "").with("library", library.to_string()).with("sizes", sizes.to_string());
        files.run("simulate wf library sizes -o json").json()
    };
    let mut referring =
        record("templates: [{name: main, steps: [[{name: a, templateRef: {name: library, template: read}}]]}]");
    let argument = "arguments: {parameters: [{name: p, valueFrom: {configMapKeyRef: {name: sizes, key: large}}}]}";
    let reading = record(&format!("{argument}\n{}", passing("{{workflow.parameters.p}}")));

    replay(std::slice::from_ref(&referring), "").says(0, &[SAME]);
    referring["status"]["storedTemplates"] = json!({});
    replay(&[referring], "").says(2, &["no copy of a template"]);
    replay(std::slice::from_ref(&reading), "").says(2, &["ConfigMap that is gone", "sizes"]);
    replay(&[reading.clone(), sizes.clone()], "").says(0, &[SAME]);
    sizes["data"]["large"] = "10".into();
    replay(&[reading, sizes], "").says(2, &["may have changed since", "0 different"]);
}

#[test]
fn one_bad_workflow_harms_no_other() {
    let good = pipeline();
    let variant = |name: &str, edit: &dyn Fn(&mut Value)| {
        let mut workflow = good.clone();
        workflow["metadata"]["uid"] = name.into();
        edit(&mut workflow);
        workflow
    };
    let mut compressed = good.clone();
    let nodes = compressed["status"]["nodes"].take().to_string();
    compressed["status"]["compressedNodes"] = Method::from(Algorithm::Gzip).compress(&nodes).into();
    let workflows = [
        variant("retried", &|it| it["status"]["startedAt"] = it["status"]["finishedAt"].clone()),
        variant("mistyped", &|it| it["spec"]["parallelism"] = "hunter2".into()),
        variant("offloaded", &|it| it["status"]["offloadNodeStatusVersion"] = "fnv:1".into()),
        variant("running", &|it| it["status"]["phase"] = "Running".into()),
        compressed,
    ];
    let ran = replay(&workflows, "");
    ran.says(0, &["It was retried", "spec.parallelism", "in a database", "1 the same", "0 different, 3 not replayed"]);
    assert!(!ran.out.contains("hunter2"));
    let files = Folder::new().with("in/good.json", good.to_string()).with("in/cut.json", "{\"items\": [");
    files.run("doctor --replay in").says(2, &["not read: in/cut.json", SAME]);
}

#[test]
fn the_newest_of_the_selected_workflows_are_taken() {
    let good = pipeline();
    let mut bad = edited(&good, "}} == 1", "}} == 7");
    bad["metadata"]["namespace"] = "other".into();
    bad["metadata"]["labels"]["team"] = "data".into();
    let mut newer = good;
    newer["status"]["finishedAt"] = "2200-01-01T00:00:00Z".into();
    let workflows = [bad, newer];
    replay(&workflows, "--limit 1").says(0, &[SAME]);
    replay(&workflows, "-l team!=data").says(0, &[SAME]);
    replay(&workflows, "--workflows-in other --limit 1").says(1, &["0 the same"]);
    replay(&workflows, "-l team=none").says(2, &["found no finished workflow"]);
}
