//! The mistakes that people make are caught before a cluster, and what only looks like one is left alone.

use std::fs;
use std::path::{Path, PathBuf};

use argosy_core::yaml;
use serde_json::{Value, json};

use crate::{Folder, SOUND};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/offline").join(name)
}

fn table(name: &str) -> Vec<Value> {
    yaml::parse(&fs::read_to_string(fixture(name)).unwrap()).unwrap().as_array().unwrap().clone()
}

/// Whether `lint` or `simulate` objects to the pipeline after one edit, and all that they print.
fn check_pipeline(right: &str, wrong: &str) -> (bool, String) {
    let mut folder = Folder::new().with("mocks", fs::read(fixture("retraining/mocks.yaml")).unwrap());
    let mut is_planted = false;
    for name in ["churn.yaml", "config.yaml", "cron.yaml", "library.yaml"] {
        let text = fs::read_to_string(fixture("retraining/files").join(name)).unwrap();
        folder = folder.with(name, text.replacen(right, wrong, usize::from(!is_planted)));
        is_planted |= text.contains(right);
    }
    assert!(is_planted, "no file has {right}");
    let runs = ["lint --deny-warnings .", "simulate cron.yaml . --deny-warnings -o none -m mocks"]
        .map(|line| folder.run(line));
    (runs.iter().any(|ran| ran.status == 1), runs.map(|ran| ran.out + &ran.err).concat())
}

#[test]
fn each_of_forty_mistakes_in_a_pipeline_is_caught_and_named() {
    let (is_caught, printed) = check_pipeline("", "");
    assert!(!is_caught && printed.contains("PASS"), "{printed}");
    let mistakes = table("retraining/mistakes.yaml");
    let mut missed = Vec::new();
    for mistake in &mistakes {
        let [right, wrong, said] = ["right", "wrong", "said"].map(|key| mistake[key].as_str().unwrap());
        let (is_caught, printed) = check_pipeline(right, wrong);
        missed.extend((!is_caught || !printed.contains(said)).then(|| format!("{mistake}\n{printed}")));
    }
    assert!(mistakes.len() == 40 && missed.is_empty(), "{}", missed.join("\n"));
}

/// A workflow with a row's `spec`, `template`, `container` and `task` laid over its own.
fn workflow(row: &Value) -> Value {
    let over = |mut base: Value, key: &str| {
        base.as_object_mut().unwrap().extend(row[key].as_object().cloned().unwrap_or_default());
        base
    };
    let parameters =
        json!([{"name": "day", "value": "2026-01-31"}, {"name": "env", "value": "dev", "enum": ["dev", "prod"]}]);
    let container = over(json!({"image": "busybox"}), "container");
    let inputs = json!({"parameters": [{"name": "in", "default": "1"}]});
    let mut template = over(json!({"name": "work", "inputs": inputs, "container": container}), "template");
    if ["script", "http", "resource", "steps"].iter().any(|kind| !template[kind].is_null()) {
        template["container"].take();
    }
    let outputs = json!({"parameters": [{"name": "out", "valueFrom": {"path": "/out"}}], "artifacts": [{"name": "file", "path": "/f"}]});
    let tasks = [
        over(json!({"name": "a", "template": "give"}), "first"),
        over(json!({"name": "b", "template": "work"}), "task"),
    ];
    let mut give = over(json!({"name": "give", "outputs": outputs, "container": {"image": "a"}}), "give");
    if !give["script"].is_null() {
        give["container"].take();
    }
    let templates = json!([{"name": "main", "dag": {"tasks": tasks}}, template, give]);
    let spec =
        over(json!({"entrypoint": "main", "arguments": {"parameters": parameters}, "templates": templates}), "spec");
    let mut workflow = yaml::parse(SOUND).unwrap();
    workflow["spec"] = spec;
    if let Some(cron) = row["cron"].as_object() {
        workflow["kind"] = "CronWorkflow".into();
        workflow["spec"] = json!({"workflowSpec": workflow["spec"].take()});
        workflow["spec"].as_object_mut().unwrap().extend(cron.clone());
    }
    workflow
}

#[test]
fn each_hazard_gets_one_warning_and_its_harmless_neighbours_get_none() {
    let rows = table("hazards.yaml");
    let with_row = |folder: Folder, (index, row)| folder.with(&format!("{index}.json"), workflow(row).to_string());
    let report = rows.iter().enumerate().fold(Folder::new(), with_row).run("lint . -o json").json();
    let mut wrong = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let findings =
            report["findings"].as_array().unwrap().iter().filter(|it| it["file"] == format!("./{index}.json"));
        let words =
            |it: &Value| ["severity", "message", "help"].map(|key| it[key].as_str().unwrap_or_default()).join(" ");
        let findings = Vec::from_iter(findings.map(words));
        let is_right = match (row["said"].as_str(), &findings[..]) {
            (Some(said), [only]) => only.starts_with("warning") && only.contains(said),
            (said, findings) => said.is_none() && findings.is_empty(),
        };
        wrong.extend((!is_right).then(|| format!("{row}\n  {findings:?}")));
    }
    assert!(!rows.is_empty() && wrong.is_empty(), "{}", wrong.join("\n"));
}
