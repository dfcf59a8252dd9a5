//! What `lint` finds, and where.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::{Folder, SOUND};

fn library(name: &str, namespace: &str, template: &str) -> String {
    let metadata = json!({"name": name, "namespace": namespace});
    let spec = json!({"templates": [{"name": template, "suspend": {}}]});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTemplate", "metadata": metadata, "spec": spec})
        .to_string()
}

fn caller() -> String {
    let step = "steps: [[{name: a, templateRef: {name: tools, template: build}}]]";
    SOUND.replace("container: {image: busybox, command: [date]}", step)
}

/// A line with a finding ends in `#! <severity> <the text at its column> | <part of its message or help>`.
#[test]
fn each_broken_file_has_the_findings_that_its_comments_say() {
    let mut wrong = Vec::new();
    let files: Vec<_> =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/offline/broken")).unwrap().collect();
    for path in files.iter().map(|entry| entry.as_ref().unwrap().path()) {
        let text = fs::read_to_string(&path).unwrap();
        let ran = Folder::new().with("a.yaml", &text).run("lint a.yaml -o json");
        let mut findings = ran.json()["findings"].as_array().unwrap().clone();
        for (line, number) in text.lines().zip(1..) {
            for (severity, rest) in line.split("#! ").skip(1).map(|note| note.split_once(' ').unwrap()) {
                let (marked, said) = rest.trim_end().split_once(" | ").unwrap();
                let position = findings.iter().position(|it| {
                    let words = format!("{} {}", it["message"].as_str().unwrap(), it["help"].as_str().unwrap_or(""));
                    (&it["line"], &it["severity"], &it["source"]) == (&json!(number), &json!(severity), &json!(line))
                        && line[it["column"].as_u64().unwrap() as usize - 1..].starts_with(marked)
                        && words.contains(said)
                });
                if position.map(|position| findings.remove(position)).is_none() {
                    wrong.push(format!("{}:{number} lacks its finding", path.display()));
                }
            }
        }
        wrong.extend(findings.iter().map(|finding| format!("{} also has {finding}", path.display())));
        assert_eq!(ran.status, i32::from(ran.json()["errors"] != 0));
    }
    assert!(!files.is_empty() && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_finding_shows_its_line_and_what_was_meant() {
    let ran = Folder::new().with("a.yaml", SOUND.replace("entrypoint: main", "entrypoint: mian")).run("lint a.yaml");
    let expected = "\
error: spec.entrypoint template name 'mian' undefined
 --> a.yaml:6:15
  |
6 |   entrypoint: mian
  |               ^^^^
  |
  = help: did you mean `main`?

1 object in 1 file: 1 error
";
    assert_eq!((ran.status, ran.out.as_str()), (1, expected));
}

#[test]
fn the_projects_examples_are_clean() {
    let mut command = Folder::new().command("lint --deny-warnings examples");
    crate::Ran::of(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))).says(0, &["no problems"]);
}

#[test]
fn references_resolve_across_files_and_to_the_nearest_of_one_name() {
    let folder = Folder::new()
        .with("a/tools.json", library("tools", "", "other"))
        .with("b/tools.json", library("tools", "", "build"))
        .with("b/wf.yaml", caller());
    folder.run("lint b/wf.yaml").says(1, &["give the file of WorkflowTemplate/tools too"]);
    folder.run("lint b/wf.yaml a").says(1, &["tools.build not found"]);
    folder.run("lint . b").says(0, &["a cluster holds only one", "3 objects in 3 files: 1 warning"]);
    folder.run("lint . --deny-warnings").says(1, &[]);
}

#[test]
fn a_template_in_another_namespace_is_not_found() {
    let workflow = caller().replace("name: wf", "name: wf\n  namespace: here");
    let folder = Folder::new().with("tools.json", library("tools", "there", "build")).with("wf.yaml", workflow);
    folder.run("lint .").says(1, &["is in another namespace, there"]);
}

#[test]
fn a_templates_fault_is_told_once_however_many_use_it() {
    let broken = library("tools", "", "build").replace(r#""suspend":{}"#, r#""container":{}"#);
    let folder = Folder::new().with("a.yaml", caller()).with("b.yaml", caller()).with("tools.json", broken);
    let report = folder.run("lint . -o json").json();
    let finding = &report["findings"][0];
    assert_eq!(
        (&report["errors"], &finding["file"], &finding["usedBy"]),
        (&json!(1), &json!("./tools.json"), &json!(null))
    );
}

#[test]
fn the_controllers_settings_count() {
    let settings =
        "kind: ConfigMap\ndata:\n  workflowDefaults: 'spec: {arguments: {parameters: [{name: a, value: b}]}}'";
    let folder =
        Folder::new().with("wf.yaml", SOUND.replace("[date]", "['{{workflow.parameters.a}}']")).with("map", settings);
    folder.run("lint wf.yaml").says(1, &["failed to resolve"]);
    folder.run("lint wf.yaml --config map").says(0, &["no problems"]);
    folder.run("lint wf.yaml --config wf.yaml").says(2, &["must hold one ConfigMap"]);
}

#[test]
fn a_spec_that_leaves_no_room_for_a_status_is_warned_of() {
    let folder = Folder::new().with("wf.yaml", SOUND.replace("date", &"x".repeat(600 << 10)));
    folder.run("lint wf.yaml").says(0, &["the spec takes 600 KiB"]);
}

#[test]
fn a_broken_library_is_one_error_and_not_one_for_each_reference() {
    let template = SOUND.replace("kind: Workflow", "kind: WorkflowTemplate").replace("name: wf", "name: tools");
    let hooked = caller() + "  hooks: {exit: {templateRef: {name: tools, template: main}}}\n";
    for (right, wrong) in [("  entrypoint", "\tentrypoint"), ("WorkflowTemplate", "WorkflowTemplat")] {
        let folder = Folder::new().with("a.yaml", &hooked).with("tools.yaml", template.replace(right, wrong));
        folder.run("lint .").says(1, &["tools.yaml:", ": 1 error\n"]);
        folder.with("b.yaml", caller().replace("tools", "others")).run("lint .").says(1, &["others.build not found"]);
    }
}

#[test]
fn an_unknown_field_that_is_null_says_nothing() {
    let workflow = SOUND.replace("[date]}", "[date], env_from: null}\n      mutex: null") + "  podPriority: null\n";
    let folder = Folder::new().with("wf", &workflow).with("set", workflow.replace("env_from: null", "env_from: []"));
    folder.run("lint wf").says(0, &["no problems"]);
    folder.run("simulate wf").says(0, &["Succeeded"]);
    folder.run("lint set").says(1, &["did you mean `envFrom`?"]);
}

#[test]
fn a_parameter_that_the_template_neither_has_nor_reads_is_warned_of() {
    let template =
        SOUND.replace("kind: Workflow", "kind: WorkflowTemplate").replace("date", "'{{workflow.parameters.own}}'")
            + "  arguments: {parameters: [{name: day, value: today}]}\n";
    let parameters = json!([{"name": "days", "value": "1"}, {"name": "own", "value": "1"}]);
    let spec = json!({"workflowTemplateRef": {"name": "wf"}, "arguments": {"parameters": parameters}});
    let cron = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "CronWorkflow", "metadata": {"name": "c"},
        "spec": {"schedules": ["@daily"], "workflowSpec": spec},
    });
    let folder = Folder::new().with("t.yaml", template).with("c.json", cron.to_string());
    folder.run("lint .").says(0, &["wf has no parameter days", "did you mean `day`?", "1 warning"]);
}

#[test]
fn github_gets_one_escaped_line_for_each_finding() {
    let workflow = SOUND.replace("entrypoint: main", "entrypoint: mian").replace("busybox", "'1%'");
    let folder = Folder::new().with("a,b:c.yaml", workflow);
    let ran = folder.run("lint . -o github");
    let lines = Vec::from_iter(ran.says(1, &["1 error, 1 warning"]).out.lines());
    let first = "::error file=a%2Cb%3Ac.yaml,line=6,col=15,endColumn=18::\
                 spec.entrypoint template name 'mian' undefined%0Ahelp: did you mean `main`?";
    assert!(lines.len() == 3 && lines[0] == first, "{}", ran.out);
    assert!(lines[1].starts_with("::warning file=") && lines[1].contains("\"1%25\""), "{}", ran.out);
    let piped = fs::File::open(folder.0.path().join("a,b:c.yaml")).unwrap();
    crate::Ran::of(folder.command("lint - -o github").stdin(piped)).says(1, &["::error::spec.", "%0Aat <stdin>:6:15"]);
}
