//! What a crash between the final write and the cleanup leaves behind is cleaned up.

use argosy_core::keys::label;
use serde_json::{Value, json};

use crate::api::{Api, Fault};
use crate::harness::{Controller, is_completed};

fn child(name: &str, owner_uid: &Value, phase: &str) -> Value {
    let labels = json!({label::WORKFLOW: "wf", label::COMPLETED: "false"});
    let owner = json!({"kind": "Workflow", "name": "wf", "uid": owner_uid});
    json!({"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}, "status": {"phase": phase}})
}

fn finished_workflow(api: &Api) -> Value {
    let workflow = json!({"metadata": {"name": "wf", "labels": {label::COMPLETED: "true"}}});
    api.create("workflows", workflow)["metadata"]["uid"].take()
}

#[tokio::test]
async fn a_finished_workflows_pods_are_labelled_or_stopped_and_its_results_deleted() {
    let api = Api::start().await;
    let uid = finished_workflow(&api);
    api.create("pods", child("ended", &uid, "Succeeded"));
    api.create("pods", child("pending", &uid, "Pending"));
    let mut undecodable = child("odd", &uid, "Running");
    undecodable["spec"] = json!(7);
    api.create("pods", undecodable);
    api.create("workflowtaskresults", child("result", &uid, ""));
    api.spoil("GET workflows/", Fault::Refuse(503, "ServiceUnavailable"));
    api.spoil("PATCH pods/ended", Fault::Refuse(429, "TooManyRequests"));

    let _controller = Controller::start(&api);
    api.object("pods", "ended", is_completed).await;
    api.gone("pods", "pending").await;
    api.gone("workflowtaskresults", "result").await;
}

#[tokio::test]
async fn a_deleted_workflows_result_goes_without_its_successors() {
    let api = Api::start().await;
    let mut successor = json!({"metadata": {"name": "wf"}});
    successor["status"] = json!({"offloadNodeStatusVersion": "fnv:1"});
    let uid = api.create("workflows", successor)["metadata"]["uid"].take();
    api.create("workflowtaskresults", child("old", &json!("deleted"), ""));
    api.create("workflowtaskresults", child("new", &uid, ""));

    let controller = Controller::start(&api);
    api.gone("workflowtaskresults", "old").await;
    controller.stop().await;
    assert!(api.edit(|state| state.get("workflowtaskresults", "new").is_some()));
}

#[tokio::test]
async fn a_result_that_the_successor_takes_over_while_it_waits_to_be_deleted_stays() {
    let api = Api::start().await;
    let mut successor = json!({"metadata": {"name": "wf"}});
    successor["status"] = json!({"offloadNodeStatusVersion": "fnv:1"});
    let uid = api.create("workflows", successor)["metadata"]["uid"].take();
    api.create("workflowtaskresults", child("result", &json!("deleted"), ""));
    (0..2).for_each(|_| api.spoil("DELETE workflowtaskresults", Fault::Refuse(504, "Timeout")));
    let deletions = |count: usize| {
        api.until(move |state| state.requests.iter().filter(|seen| seen.starts_with("DELETE")).nth(count - 1).map(drop))
    };

    let _controller = Controller::start(&api);
    deletions(1).await;
    api.merge("workflowtaskresults", "result", &child("result", &uid, ""));
    deletions(3).await;
    assert!(api.edit(|state| state.get("workflowtaskresults", "result").is_some()));
}

#[tokio::test]
async fn another_installations_objects_are_left_alone() {
    let api = Api::start().await;
    api.create("pods", child("theirs", &json!("gone"), "Succeeded"));
    let mut ours = child("ours", &json!("gone"), "Succeeded");
    ours["metadata"]["labels"][label::INSTANCE_ID] = json!("blue");
    api.create("pods", ours);

    let controller = Controller::with(&api, json!({"instanceID": "blue"}), |_| {});
    api.object("pods", "ours", is_completed).await;
    controller.stop().await;
    assert_eq!(api.count("PATCH pods/theirs"), 0);
}
