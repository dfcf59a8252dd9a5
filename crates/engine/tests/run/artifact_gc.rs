//! The finalizer that keeps a workflow until its artifacts are deleted.

use argosy_core::artifact_gc::FINALIZER;
use serde_json::{Value, json};

use crate::sim::Sim;

/// A template with an output artifact that has this strategy of its own.
fn maker(strategy: &str) -> String {
    format!(
        "{{name: main, container: {{image: i, command: [c]}},
          outputs: {{artifacts: [{{name: a, path: /a, s3: {{key: a}}, artifactGC: {{strategy: '{strategy}'}}}}]}}}}"
    )
}

#[test]
fn only_a_workflow_with_something_to_delete_gets_the_finalizer() {
    for (shared, own, is_guarded) in [
        ("OnWorkflowDeletion", "", true),
        ("Never", "OnWorkflowCompletion", true),
        ("OnWorkflowDeletion", "Never", false),
        ("", "", false),
    ] {
        let mut sim = Sim::new(&format!("{{artifactGC: {{strategy: '{shared}'}}, templates: [{}]}}", maker(own)));
        sim.finish();
        let expected =
            if is_guarded { [json!([FINALIZER]), json!({})] } else { [Value::Null, json!({"notSpecified": true})] };
        assert_eq!([&sim.workflow["metadata"]["finalizers"], &sim.status()["artifactGCStatus"]], expected.each_ref());
    }
}

#[test]
fn a_queued_workflow_has_the_finalizer_once_it_starts() {
    let mut sim = Sim::new(&format!("templates: [{}]", maker("OnWorkflowDeletion"))).configured("parallelism: 1");
    sim.set_parallelism(0);
    assert_eq!(sim.run_for(5).phase(), "Pending");
    sim.set_parallelism(1);
    assert_eq!(sim.run_for(0).workflow["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(sim.finish().phase(), "Succeeded");
}

#[test]
fn a_referenced_template_adds_the_finalizer_to_the_others_once() {
    let steps =
        "[[{name: wait, inline: {suspend: {duration: '5'}}}], [{name: a, templateRef: {name: lib, template: main}}]]";
    let mut sim = Sim::new(&format!("templates: [{{name: main, steps: {steps}}}]"))
        .with("WorkflowTemplate/lib", &format!("spec: {{templates: [{}]}}", maker("OnWorkflowDeletion")));
    sim.run_for(1).edit(|workflow| workflow["metadata"]["finalizers"] = json!(["theirs"]));
    sim.run_for(5).crash();
    assert_eq!(sim.finish().workflow["metadata"]["finalizers"], json!(["theirs", FINALIZER]));
}

#[test]
fn a_workflow_that_is_being_deleted_can_take_no_finalizer() {
    let mut sim = Sim::new(&format!("templates: [{}]", maker("OnWorkflowDeletion")));
    sim.edit(|workflow| workflow["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into());
    assert_eq!(sim.finish().workflow["metadata"]["finalizers"], Value::Null);
}
