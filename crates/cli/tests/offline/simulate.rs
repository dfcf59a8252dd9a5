//! What `simulate` makes of a workflow and its mocks.

use argosy_core::yaml;
use serde_json::json;

use crate::{Folder, Ran, SOUND};

/// A folder with the workflow `wf`, whose spec gains the templates `work` and `give`, and with the file `mocks`.
pub(crate) fn folder(spec: &str, mocks: &str) -> Folder {
    let mut workflow = yaml::parse(SOUND).unwrap();
    workflow["spec"] = yaml::parse(spec).unwrap();
    workflow["spec"]["entrypoint"] = "main".into();
    let container = json!({"image": "busybox"});
    workflow["spec"]["templates"].as_array_mut().unwrap().extend([
        json!({"name": "work", "inputs": {"parameters": [{"name": "in", "default": ""}]}, "container": container}),
        json!({"name": "give", "outputs": {"parameters": [{"name": "out", "valueFrom": {"path": "/out"}}]}, "container": container}),
    ]);
    Folder::new().with("wf", format!("{workflow:#}")).with("mocks", if mocks.is_empty() { "{}" } else { mocks })
}

pub(crate) fn simulate(spec: &str, mocks: &str) -> Ran {
    folder(spec, mocks).run("simulate wf -m mocks")
}

#[track_caller]
pub(crate) fn passes(spec: &str, mocks: &str) {
    let ran = simulate(spec, mocks);
    assert!(!ran.says(0, &["PASS"]).out.contains("warning"), "{}", ran.out);
}

fn in_project(line: &str) -> Ran {
    Ran::of(Folder::new().command(line).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")))
}

const READER: &str = "
templates:
  - name: main
    dag:
      tasks:
        - {name: a, template: give, withItems: [p, q]}
        - {name: b, template: work}
        - {name: unread, template: give}
        - name: c
          depends: a && b
          template: work
          arguments: {parameters: [{name: in, value: \"{{=tasks['a'].outputs.parameters['out']}} {{tasks.b.outputs.result}}\"}]}";

#[test]
fn the_readme_shows_what_is_printed() {
    let line = "simulate examples/report.yaml --mocks examples/mocks/report.yaml";
    let shown = format!("$ argosy {line}\n{}```", in_project(line).says(0, &[]).out);
    let readme = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../README.md")).unwrap();
    assert!(readme.contains(&shown), "{shown}");
}

#[test]
fn each_document_of_a_mock_file_is_a_case() {
    let ran = in_project("simulate examples/release.yaml -o none -m examples/mocks/release.yaml");
    ran.says(0, &["PASS a sick one does not\n", "3 cases: all pass"]);
}

#[test]
fn an_output_that_is_read_and_not_mocked_is_asked_for() {
    let wanted = "mocks:\n  - step: a  # for every item, or add `item: p`\n    outputs:\n      out: \"\"\n  - step: b\n    result: \"\"\n";
    let ran = simulate(READER, "");
    assert!(ran.says(2, &["● b", "✔ unread"]).err.ends_with(wanted), "{}", ran.err);
    passes(READER, wanted);
}

#[test]
fn the_mock_that_asks_most_of_a_step_wins_field_by_field() {
    let mocks = r#"
mocks:
  - {duration: 1m}
  - {step: a, outputs: {out: all}}
  - {step: a, index: 1, outputs: {out: second}}
  - {step: b, result: {k: [1]}}
expect:
  pods: 5
  within: 2m
  steps: [{step: c, inputs: {in: '["all","second"] {"k":[1]}'}}]"#;
    passes(READER, mocks);
    simulate(READER, &mocks.replace("2m", "119")).says(1, &["the workflow takes 2m", "mocks:9:11", "FAIL"]);
    simulate(READER, &mocks.replace("pods: 5", "pods: 4")).says(1, &["has pods 5, and should have 4"]);
    simulate(READER, &mocks.replace("out: all", "out: any")).says(1, &["c has in = "]);
}

#[test]
fn a_mistake_in_the_mock_file_is_shown_at_its_place() {
    for (mocks, said) in [
        ("mocks: [{step: unraed}]", "did you mean `unread`?"),
        ("mocks: [{step: a, exitcode: 1}]", "did you mean `exitCode`?"),
        ("mocks: [{outputs: {ouy: 1}}]", "did you mean `out`?"),
        ("mocks: [{duration: soon}]", "soon is not a duration"),
        ("mocks: [{exitCode: 256}]", "mocks[0].exitCode must be from 0 to 255"),
        ("expect: {phase: succeeded}", "did you mean `Succeeded`?"),
        ("expect: {steps: [{step: b.a, count: 0}]}", "b has no step or task a within it"),
        ("[a]", "the document must be a map"),
    ] {
        simulate(READER, mocks).says(2, &[said, "mocks:1:"]);
    }
}

#[test]
fn a_failure_is_a_finding_unless_it_is_expected() {
    let spec = "templates: [{name: main, steps: [[{name: a, template: work}], [{name: b, template: work}]]}]";
    let mocks = "mocks: [{step: a, exitCode: 3, message: no disk}, {step: b, duration: 1}]\n";
    simulate(spec, mocks).says(1, &["main: Error (exit code 3): no disk", "ends as Failed", "no step used this mock"]);
    simulate(spec, &format!("{mocks}expect: {{phase: Failed, steps: [{{step: b, count: 0}}]}}")).says(0, &[]);
    simulate(spec, &format!("{mocks}expect: {{phase: Failed, steps: [{{step: b}}]}}")).says(1, &["picks 0 nodes"]);
}

#[test]
fn retries_back_off_on_the_simulated_clock_and_tell_errors_from_failures() {
    let spec = "templates: [{name: main, container: {image: a}, retryStrategy: {limit: 5, retryPolicy: OnError, backoff: {duration: 1h, factor: 2}}}]";
    let mocks = "mocks: [{error: node lost}, {attempt: 2, error: node lost, duration: 0}]\nexpect: {phase: Error, steps: [{template: main, attempts: 6}]}";
    simulate(spec, mocks).says(0, &["Duration:  1d7h"]);
    passes(spec, "mocks: [{exitCode: 1}]\nexpect: {phase: Failed, pods: 1}");
}

#[test]
fn a_retry_without_end_is_given_up() {
    let spec = "templates: [{name: main, container: {image: a}, retryStrategy: {}}]";
    folder(spec, "mocks: [{exitCode: 1}]")
        .run("simulate wf -m mocks -o none")
        .says(1, &["wf is still retried after 1000"]);
}

#[test]
fn recursion_is_steered_by_the_number_of_the_call() {
    let spec = "
templates:
  - name: main
    steps:
      - [{name: flip, template: work}]
      - [{name: again, template: main, when: '{{steps.flip.outputs.result}} == tails'}]";
    passes(spec, "mocks: [{step: flip, result: tails}, {step: flip, call: 2, result: heads}]\nexpect: {pods: 3}");
}

#[test]
fn deadlines_end_slow_steps() {
    let template = |field: &str| format!("templates: [{{name: main, container: {{image: a}}, {field}}}]");
    let expect = |message: &str| format!("expect: {{phase: Failed, within: 1m, message: {message}}}");
    passes(
        &template("activeDeadlineSeconds: 60"),
        &format!("mocks: [{{duration: 1h}}]\n{}", expect("specified deadline")),
    );
    passes(&template("pendingTimeout: 30s"), &format!("mocks: [{{pending: 1h}}]\n{}", expect("imeout")));
    passes(
        &(template("") + "\nactiveDeadlineSeconds: 60"),
        &format!("mocks: [{{duration: 1h}}]\n{}", expect("deadline")),
    );
}

#[test]
fn a_suspended_step_is_resumed_with_what_a_person_supplies() {
    let spec = "
synchronization: {mutexes: [{name: m}]}
templates:
  - name: main
    steps:
      - [{name: ask, template: ask}, {name: slow, template: work}, {name: nap, inline: {suspend: {duration: 3h}}}]
      - [{name: ship, template: work, when: '{{steps.ask.outputs.parameters.answer}} == go'}]
  - {name: ask, suspend: {}, outputs: {parameters: [{name: answer, valueFrom: {supplied: {}}}]}}";
    simulate(spec, "").says(2, &["step: ask\n    outputs:\n      answer:"]);
    let mocks =
        "mocks: [{step: ask, duration: 1h, outputs: {answer: go}}, {step: slow, duration: 2h}]\nexpect: {pods: 2}";
    simulate(spec, mocks).says(0, &["Duration:  3h"]);
    passes(spec, "mocks: [{step: ask, exitCode: 1}]\nexpect: {phase: Failed, pods: 1}");
}

#[test]
fn members_of_a_container_set_follow_their_dependencies() {
    let spec = "templates: [{name: main, containerSet: {containers: [{name: b, image: i, dependencies: [a]}, {name: a, image: i}]}}]";
    simulate(spec, "mocks: [{containers: {a: {duration: 1m}, b: {duration: 2m}}}]").says(0, &["Duration:  3m"]);
    passes(
        spec,
        "mocks: [{containers: {a: {exitCode: 2}}}]\nexpect: {phase: Failed, steps: [{step: b, phase: Error}]}",
    );
}

#[test]
fn http_results_artifacts_and_the_cache_pass_between_steps() {
    let spec = "
templates:
  - name: main
    steps:
      - [{name: get, inline: {http: {url: 'https://example.invalid'}}}]
      - [{name: make, template: make}]
      - [{name: cached, template: make}]
      - - name: use
          template: use
          when: '{{steps.get.outputs.result}} == ok'
          arguments: {artifacts: [{name: file, from: '{{steps.cached.outputs.artifacts.file}}'}]}
  - name: make
    memoize: {key: k, cache: {configMap: {name: c}}}
    outputs: {artifacts: [{name: file, path: /f}]}
    container: {image: a}
  - {name: use, inputs: {artifacts: [{name: file, path: /f}]}, container: {image: a}}";
    passes(spec, "mocks: [{step: get, result: ok}]\nexpect: {pods: 2, steps: [{step: use, phase: Succeeded}]}");
}

#[test]
fn a_semaphore_has_the_limit_in_its_config_map() {
    let spec = "
templates:
  - {name: main, steps: [[{name: each, template: held, withSequence: {count: 6}}]]}
  - {name: held, container: {image: a}, synchronization: {semaphores: [{configMapKeyRef: {name: limits, key: k}}]}}";
    let folder = folder(spec, "").with("map", "{kind: ConfigMap, metadata: {name: limits}, data: {k: '2'}}");
    folder.run("simulate wf map").says(0, &["Duration:  3s"]);
    folder.run("simulate wf").says(1, &["ConfigMap limits is not among the files"]);
}

#[test]
fn parameters_reach_the_pods() {
    let spec = "{arguments: {parameters: [{name: person}]}, templates: [{name: main, container: {image: a, command: [hi, '{{workflow.parameters.person}}']}}]}";
    let folder = folder(spec, "parameters: {person: case}");
    folder.run("simulate wf").says(2, &["-p person=VALUE"]);
    folder.run("simulate wf -p persno=x").says(2, &["did you mean `person`?"]);
    folder.run("simulate wf -m mocks -p somebody=x").says(2, &["mocks, case 1", "has no parameter somebody"]);
    for (flags, person) in [("-m mocks", "case"), ("-m mocks -p person=a=b", "a=b")] {
        let pod = yaml::parse(&folder.run(&format!("simulate wf -o pods {flags}")).out).unwrap();
        let main = pod["spec"]["containers"].as_array().unwrap().iter().find(|it| it["name"] == "main").unwrap();
        assert_eq!(main["command"].as_array().unwrap().last().unwrap(), person);
    }
}

#[test]
fn a_template_or_a_cron_workflow_runs_as_it_would_be_submitted() {
    let template = SOUND.replace("kind: Workflow", "kind: WorkflowTemplate");
    let cron = "{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow, metadata: {name: nightly}, spec: {schedules: ['@daily'], workflowSpec: {workflowTemplateRef: {name: wf}}}}";
    let folder = Folder::new().with("a.yaml", template).with("b.yaml", cron).with("c.yaml", SOUND);
    folder.run("simulate a.yaml").says(0, &["✔ wf-local"]);
    folder.run("simulate b.yaml .").says(0, &["✔ nightly-1735689600"]);
    folder.run("simulate .").says(2, &["--workflow", "CronWorkflow nightly in ./b.yaml"]);
    folder.run("simulate . --workflow workflowtemplate/wf --name mine").says(0, &["✔ mine"]);
}

#[test]
fn an_invalid_workflow_is_shown_as_lint_shows_it() {
    simulate("templates: [{name: main, steps: [[{name: a, template: wrok}]]}]", "").says(1, &["did you mean `work`?"]);
    simulate("templates: [{name: main, container: {image: a, volumeMounts: [{name: v, mountPath: /v}]}}]", "")
        .says(1, &["volume 'v' not found"]);
}

#[test]
fn an_invalid_workflow_fails_a_case_that_does_not_expect_its_very_refusal() {
    let spec =
        "{arguments: {parameters: [{name: env, value: dev, enum: [dev]}]}, templates: [{name: main, suspend: {}}]}";
    let case = "name: bad\nparameters: {env: qa}\nexpect: {phase: Failed";
    simulate(spec, &format!("{case}}}")).says(1, &["submitted with env=\"qa\"", "FAIL bad"]);
    passes(spec, &format!("{case}, message: enum}}"));
}

#[test]
fn a_misspelt_field_in_a_template_that_is_used_is_found() {
    let template = SOUND.replace("kind: Workflow", "kind: WorkflowTemplate").replace("command", "comand");
    let caller = "templates: [{name: main, steps: [[{name: a, templateRef: {name: wf, template: main}}]]}]";
    folder(caller, "").with("t", &template).run("simulate wf t").says(1, &["did you mean `command`?"]);
    Folder::new().with("wf", SOUND).with("t", &template).run("simulate wf t").says(0, &[]);
}

#[test]
fn a_pods_outputs_lose_their_last_newline_and_one_that_it_lacks_is_warned_of() {
    let mocks = r#"
mocks: [{step: a, outputs: {out: "x\n"}}, {step: b, result: "y\n\n", outputs: {out: z}}]
expect: {steps: [{step: c, inputs: {in: "[\"x\",\"x\"] y\n"}}]}"#;
    simulate(READER, mocks).says(0, &["PASS", "no step that this mock picks has the output out", "mocks:2:80"]);
}

#[test]
fn an_item_is_picked_as_it_is_given_or_as_it_is_shown() {
    let spec = "templates: [{name: main, steps: [[{name: a, template: give, withItems: [{os: x, v: '1'}, {os: z, v: '2'}]}]]}]";
    for item in ["{v: '2', os: z}", "'os:z,v:2'"] {
        let expect = "{phase: Failed, steps: [{index: 0, phase: Succeeded}]}";
        passes(spec, &format!("mocks: [{{item: {item}, exitCode: 1}}]\nexpect: {expect}"));
    }
}

#[test]
fn a_generated_name_is_cut_as_the_api_server_cuts_it() {
    let workflow = SOUND.replace("name: wf", &format!("generateName: {}", "a".repeat(62)));
    Folder::new().with("wf", workflow).run("simulate wf").says(0, &[&format!(" {}local", "a".repeat(58))]);
}

#[test]
fn a_folder_of_mock_files_is_searched() {
    let folder = Folder::new().with("wf", SOUND).with("tests/a.yaml", "name: a").with("tests/b/c.yml", "name: c");
    folder.run("simulate wf -o none -m tests").says(0, &["PASS a\nPASS c\n"]);
    folder.with("none/notes.txt", "").run("simulate wf -m none").says(2, &["holds no case"]);
}

#[test]
fn the_graph_is_drawn_with_its_labels_escaped() {
    let folder = folder("templates: [{name: main, steps: [[{name: a, template: work, withItems: ['<\"']}]]}]", "");
    folder
        .run("simulate wf -o mermaid")
        .says(0, &["flowchart TD", "n2[\"✔ a(0:#60;\\#34;)\"]:::Succeeded", "n1 --> n2"]);
    folder.run("simulate wf -o dot").says(0, &["digraph {", r#"label="✔ a(0:<\\\")""#, "n0 -> n1;"]);
}

#[test]
fn dates_are_in_the_zone_that_tz_names_or_else_in_utc() {
    let folder = Folder::new().with("wf", SOUND.replace("[date]", "['zone={{workflow.creationTimestamp.z}}']"));
    crate::Ran::of(folder.command("simulate wf -o pods").env("TZ", "Asia/Tokyo")).says(0, &["zone=+0900"]);
    crate::Ran::of(folder.command("simulate wf -o pods").env_remove("TZ")).says(0, &["zone=+0000"]);
}
