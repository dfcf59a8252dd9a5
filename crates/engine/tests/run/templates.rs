//! Templates from elsewhere, defaults, and a workflow's metadata.

use serde_json::json;

use crate::sim::Sim;

const LIBRARY: &str = "spec:
  entrypoint: outer
  arguments: {parameters: [{name: p, value: theirs}]}
  templates:
  - {name: outer, steps: [[{name: x, template: ok}], [{name: z, template: ok}]]}
  - {name: ok, container: {image: library, command: [c], args: ['{{workflow.name}}']}}";

#[test]
fn names_inside_a_referenced_template_resolve_there_and_later_edits_change_nothing() {
    let mut sim =
        Sim::new("templates: [{name: main, steps: [[{name: a, templateRef: {name: lib, template: outer}}]]}]")
            .with("WorkflowTemplate/lib", LIBRARY);
    sim.run_for(1).objects.clear();
    sim.crash();
    sim.finish();
    assert!(
        sim.phase() == "Succeeded"
            && sim.plans.iter().all(|plan| plan.template.container.as_ref().unwrap()["image"] == "library")
    );
    assert_eq!(
        (&sim.node("wf[0].a")["templateScope"], &sim.node("wf[0].a[0].x")["templateScope"]),
        (&json!("local/wf"), &json!("namespaced/lib"))
    );
    assert_eq!(
        sim.status()["storedTemplates"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["namespaced/lib/ok", "namespaced/lib/outer"]
    );
}

/// One task for each of so many WorkflowTemplates, in a row.
fn row_of_references(count: usize) -> Sim {
    let task = |number: usize| {
        let depends = number.checked_sub(1).map(|before| format!("t{before}")).unwrap_or_default();
        json!({"name": format!("t{number}"), "depends": depends, "templateRef": {"name": format!("lib{number}"), "template": "ok"}})
    };
    let tasks: Vec<_> = (0..count).map(task).collect();
    let sim = Sim::new(&json!({"templates": [{"name": "main", "dag": {"tasks": tasks}}]}).to_string());
    (0..count).fold(sim, |sim, number| sim.with(&format!("WorkflowTemplate/lib{number}"), LIBRARY))
}

#[test]
fn every_template_that_can_run_is_stored_before_the_first_step_and_no_other() {
    let mut sim = row_of_references(3);
    assert_eq!(
        sim.run_for(1).status()["storedTemplates"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["namespaced/lib0/ok", "namespaced/lib1/ok", "namespaced/lib2/ok"]
    );
    assert_eq!(sim.plans.len(), 1);
    sim.objects.clear();
    sim.crash();
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn many_references_are_fetched_in_groups_and_each_once() {
    let mut sim = row_of_references(150);
    sim.late_answers = Some(Vec::new());
    for group in [64, 64, 22] {
        assert_eq!(sim.run_for(1).late_answers.as_ref().unwrap().len(), group);
        sim.give_late_answers();
    }
    sim.late_answers = None;
    assert_eq!(sim.finish().phase(), "Succeeded");
    assert_eq!(sim.plans.len(), 150);
}

#[test]
fn a_workflow_from_a_template_stores_its_spec_and_still_hears_of_a_stop() {
    let mut sim = Sim::new(
        "{workflowTemplateRef: {name: lib, clusterScope: true}, arguments: {parameters: [{name: p, value: mine}]}}",
    )
    .with("ClusterWorkflowTemplate/lib", LIBRARY);
    assert_eq!(sim.run_for(1).status()["storedWorkflowTemplateSpec"]["arguments"]["parameters"][0]["value"], "mine");
    sim.edit(|workflow| workflow["spec"]["shutdown"] = "Terminate".into());
    assert_eq!(
        (sim.finish().message().to_owned(), &sim.node("wf")["templateScope"]),
        ("Stopped with strategy 'Terminate'".to_owned(), &json!("local/"))
    );
    assert_eq!(sim.workflow["metadata"]["labels"]["workflows.argoproj.io/cluster-workflow-template"], "lib");
}

#[test]
fn a_missing_template_is_named() {
    assert_eq!(
        Sim::finished("workflowTemplateRef: {name: lib}").message(),
        r#"workflowtemplates.argoproj.io "lib" not found"#
    );
}

#[test]
fn under_secure_referencing_the_template_may_not_change() {
    let mut sim = Sim::new("workflowTemplateRef: {name: lib}")
        .with("WorkflowTemplate/lib", LIBRARY)
        .configured("workflowRestrictions: {templateReferencing: Secure}");
    // The CLI writes out empty fields.
    sim.run_for(1)
        .edit(|workflow| workflow["status"]["storedWorkflowTemplateSpec"]["templates"][0]["inputs"] = json!({}));
    assert_eq!(sim.run_for(1).phase(), "Running");
    std::sync::Arc::make_mut(sim.objects.get_mut("WorkflowTemplate/lib").unwrap())["spec"]["serviceAccountName"] =
        "admin".into();
    sim.crash();
    assert!(sim.finish().message().starts_with("WorkflowSpec may not change during execution"));
}

#[test]
fn an_inline_template_sees_its_callers_item() {
    let sim = Sim::finished(
        r#"templates: [{name: main, dag: {tasks: [{name: a, withItems: [x], inline: {container: {image: "{{item}}", command: [c]}}}]}}]"#,
    );
    assert_eq!(sim.plans[0].template.container.as_ref().unwrap()["image"], "x");
}

#[test]
fn defaults_apply_to_the_workflow_and_to_each_template() {
    let mut sim = Sim::new("{entrypoint: bad, templateDefaults: {retryStrategy: {limit: 1}}, templates: []}")
        .configured("workflowDefaults: {metadata: {labels: {team: a}}, spec: {serviceAccountName: runner}}");
    sim.finish();
    assert_eq!((sim.plans.len(), &sim.workflow["spec"]["serviceAccountName"]), (2, &json!("runner")));
    assert_eq!(sim.workflow["metadata"]["labels"]["team"], "a");
}

#[test]
fn workflow_metadata_sets_labels_that_templates_can_read() {
    let sim = Sim::finished(
        r#"{arguments: {parameters: [{name: p, value: v}]}, workflowMetadata: {labelsFrom: {l: {expression: workflow.parameters.p}}},
            templates: [{name: main, inputs: {parameters: [{name: i, value: "{{workflow.labels.l}} {{workflow.creationTimestamp.Y}}"}]}, container: {image: i, command: [c]}}]}"#,
    );
    assert_eq!((&sim.workflow["metadata"]["labels"]["l"], sim.input("wf")), (&json!("v"), "v 2026"));
}

#[test]
fn durations_are_estimated_from_the_last_run_of_the_same_template() {
    let baseline =
        "{metadata: {name: old}, status: {startedAt: '2026-01-01T00:00:00Z', finishedAt: '2026-01-01T00:01:00Z',
        nodes: {id: {name: 'old[0].x', startedAt: '2026-01-01T00:00:00Z', finishedAt: '2026-01-01T00:00:20Z'}}}}";
    let mut sim = Sim::new("workflowTemplateRef: {name: lib}")
        .with("WorkflowTemplate/lib", LIBRARY)
        .with("Baseline/lib", baseline);
    sim.finish();
    assert_eq!(
        (&sim.status()["estimatedDuration"], &sim.node("wf[0].x")["estimatedDuration"]),
        (&json!(60), &json!(20))
    );
}

#[test]
fn a_deadline_of_zero_ends_a_workflow_from_a_template_without_being_stored() {
    let mut sim = Sim::new("workflowTemplateRef: {name: lib}").with("WorkflowTemplate/lib", LIBRARY);
    sim.run_for(1).edit(|workflow| workflow["spec"]["activeDeadlineSeconds"] = 0.into());
    assert_eq!(sim.finish().phase(), "Failed");
    assert_eq!(sim.status()["storedWorkflowTemplateSpec"].get("activeDeadlineSeconds"), None);
}
