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
