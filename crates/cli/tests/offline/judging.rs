//! `simulate` passes nothing that a cluster would refuse, and a case can say what pods run and where artifacts go.

use crate::simulate::{folder, passes, simulate};
use crate::{Folder, SOUND};

#[test]
fn a_pod_that_a_cluster_would_refuse_or_never_start_ends_its_step_in_an_error() {
    for (fields, said) in [
        ("container: {image: 'Alpine:3.23'}", "is not a valid name of an image"),
        ("container: {image: a, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}", "cpu is above its limit of 1"),
        (
            "container: {image: a}, metadata: {labels: {at: '{{workflow.creationTimestamp}}'}}",
            "is invalid: metadata.labels.at",
        ),
        (
            "container: {image: a}, podSpecPatch: '{containers: [{name: main, resources: {limits: {cpu: {{workflow.name}} }}}]}'",
            "cpu",
        ),
        (
            "container: {image: a}, memoize: {key: '{{workflow.creationTimestamp}}', cache: {configMap: {name: c}}}",
            "invalid cache key",
        ),
    ] {
        simulate(&format!("templates: [{{name: main, {fields}}}]"), "").says(1, &["ends as Error", said]);
    }
}

#[test]
fn every_pod_is_built_however_many_came_before_it() {
    let spec = "
templates:
  - {name: main, steps: [[{name: many, template: work, withSequence: {count: 120}}], [{name: last, template: last}]]}
  - {name: last, inputs: {parameters: [{name: v, value: v}]}, container: {image: a, volumeMounts: [{name: '{{inputs.parameters.v}}', mountPath: /v}]}}";
    simulate(spec, "").says(1, &["volume 'v' not found"]);
}

#[test]
fn a_later_item_of_a_loop_is_judged_by_its_own_values() {
    let spec = "
templates:
  - {name: main, steps: [[{name: a, template: one, withItems: [p, q, r s], arguments: {parameters: [{name: v, value: '{{item}}'}]}}]]}
  - {name: one, inputs: {parameters: [{name: v}]}, metadata: {labels: {v: '{{inputs.parameters.v}}'}}, container: {image: a}}";
    passes(spec, "expect: {phase: Failed, pods: 2, steps: [{index: 2, message: metadata.labels.v}]}");
}

#[test]
fn the_warnings_of_lint_are_shown_once_and_fail_only_if_they_are_denied() {
    let workflow =
        SOUND.replace("[date]", "['{{workflow.name}']") + "  arguments: {parameters: [{name: a, value: 1.10}]}\n";
    let folder = Folder::new().with("wf", workflow).with("mocks", "name: a\n---\nname: b");
    assert_eq!(
        folder.run("simulate wf -m mocks").says(0, &["is not closed", "as 1.1"]).out.matches("warning").count(),
        2
    );
    folder.run("simulate wf --deny-warnings").says(1, &[]);
}

#[test]
fn an_object_that_a_cluster_would_not_hold_is_not_run() {
    let cron = "{apiVersion: argoproj.io/v1alpha1, kind: CronWorkflow, metadata: {name: c}, spec: {schedules: [daily], workflowSpec: {workflowTemplateRef: {name: wf}}}}";
    let template = SOUND.replace("kind: Workflow", "kind: WorkflowTemplate");
    let folder =
        Folder::new().with("wf", SOUND.replace("name: wf", "name: My_Wf")).with("cron", cron).with("t", template);
    folder.run("simulate wf").says(1, &["Kubernetes refuses the name"]);
    folder.run("simulate wf --name mine").says(0, &[]);
    folder.run("simulate t --name My_Wf").says(2, &["--name is not a valid name"]);
    folder.run("simulate cron t").says(1, &["is malformed"]);
}

#[test]
fn an_empty_file_does_not_pass_for_a_workflow_or_a_case() {
    let folder = Folder::new().with("wf", SOUND).with("empty", "# to do\n").with("map", "kind: ConfigMap");
    folder.run("simulate wf -m empty").says(2, &["holds no case"]);
    folder.run("simulate empty wf").says(2, &["the first path holds no workflow"]);
    folder.run("simulate map wf").says(0, &[]);
    folder.run("lint empty wf").says(0, &["the file is empty"]);
}

#[test]
fn a_failure_has_its_cause_where_no_tree_is_shown() {
    let spec = "
retryStrategy: {limit: 1}
templates: [{name: main, retryStrategy: {limit: 0}, dag: {tasks: [{name: a, template: work}, {name: b, template: work}]}}]";
    let mocks = "mocks: [{step: a, exitCode: 3, message: no disk}, {step: b, attempt: 0, exitCode: 1}]";
    let ran = folder(spec, mocks).run("simulate wf -m mocks -o none");
    assert_eq!(ran.says(1, &[".a(1): main: Error (exit code 3): no disk"]).out.matches('✖').count(), 1, "{}", ran.out);
}

#[test]
fn an_entrypoint_is_given_its_artifact_by_a_flag_or_a_case() {
    let spec = "
templates:
  - {name: main, suspend: {}}
  - {name: load, inputs: {artifacts: [{name: table, path: /t}]}, container: {image: a}}";
    let case = "entrypoint: load\nartifacts: {table: in/t}\nexpect: {steps: [{template: load, inputArtifacts: {table: in/t}}]}";
    let folder = folder(spec, case);
    folder.run("simulate wf --entrypoint load").says(2, &["--artifact table=KEY"]);
    folder.run("simulate wf --entrypoint load --artifact tabel=k").says(2, &["did you mean `table`?"]);
    folder.run("simulate wf -m mocks").says(0, &["PASS"]);
    folder.run("simulate wf -m mocks --artifact table=other").says(1, &["has table = \"other\""]);
}

#[test]
fn a_command_is_expected_whole_or_in_part() {
    let spec = "
templates:
  - name: main
    steps: [[{name: a, template: tried}, {name: s, template: script}, {name: set, template: set}]]
  - {name: tried, retryStrategy: {limit: 1}, container: {image: a, command: [load], args: [--try, '{{retries}}']}}
  - {name: script, script: {image: a, command: [sh], source: 'echo {{workflow.name}}'}}
  - {name: set, containerSet: {containers: [{name: one, image: a, command: [first]}]}}";
    let expecting =
        |steps: &str| format!("mocks: [{{step: a, attempt: 0, exitCode: 1}}]\nexpect: {{steps: [{steps}]}}");
    let steps = "{step: a, command: [load, --try, 1]}, {step: a, attempt: 0, command: '--try 0'}, \
                 {step: s, command: [sh, echo wf]}, {step: one, command: [first]}";
    passes(spec, &expecting(steps));
    simulate(spec, &expecting("{step: a, command: [load]}"))
        .says(1, &[r#"runs ["load", "--try", "1"], and should run"#]);
    simulate(spec, &expecting("{step: s, command: date}")).says(1, &["which lacks \"date\""]);
    simulate(spec, &expecting("{template: main, command: a}")).says(1, &["runs no command"]);
    simulate(spec, &expecting("{step: a, command: {a: b}}")).says(2, &["expected a list of all the words"]);
}

#[test]
fn an_artifact_has_the_key_that_the_repository_would_give_it() {
    let spec = "
templates:
  - name: main
    container: {image: a}
    outputs:
      artifacts:
        - {name: own, path: /a, s3: {key: 'by/{{workflow.name}}.tgz'}}
        - {name: packed, path: /b}
        - {name: plain, path: /out/c.csv, archive: {none: {}}}";
    let case = "expect: {steps: [{template: main, outputArtifacts: {own: by/wf.tgz, packed: 2025/wf/packed.tgz, plain: 2025/wf/c.csv}}]}";
    let repository = "s3: {endpoint: e, bucket: b, keyFormat: \"{{workflow.creationTimestamp.Y}}/{{workflow.name}}\"}";
    let folder =
        folder(spec, case).with("map", format!("kind: ConfigMap\ndata: {{artifactRepository: '{repository}'}}"));
    folder.run("simulate wf --config map -m mocks").says(0, &["PASS"]);
    folder.run("simulate wf -m mocks").says(1, &["has packed = \"wf/wf/packed.tgz\""]);
}

#[test]
fn steps_that_write_one_key_together_are_warned_of() {
    let spec = |steps: &str| {
        let save = "{name: save, container: {image: a}, outputs: {artifacts: [{name: o, path: /o, s3: {key: k}}]}}";
        format!("templates: [{{name: main, steps: {steps}}}, {save}]")
    };
    simulate(&spec("[[{name: a, template: save}, {name: b, template: save}]]"), "").says(0, &["a and b both write k"]);
    passes(&spec("[[{name: a, template: save}], [{name: b, template: save}]]"), "");
}
