//! Workflows run to their end, whatever the API server and other writers do meanwhile.

use argosy_core::keys::label;
use serde_json::{Value, json};

use crate::api::{Api, Fault};
use crate::harness::{Controller, fan_out, is_completed, work, workflow};

async fn submitted(workflow: Value) -> (Api, Controller) {
    let api = Api::start().await;
    api.create("workflows", workflow);
    let controller = Controller::start(&api);
    (api, controller)
}

#[tokio::test]
async fn a_workflow_runs_and_is_cleaned_up_without_one_read() {
    let mut hello = workflow("wf", &[work()]);
    hello["future"] = json!({"kept": null});
    let (api, _controller) = submitted(hello).await;
    api.finish(&api.pod("wf").await, 0);

    let done = api.object("workflows", "wf", is_completed).await;
    assert_eq!((&done["status"]["phase"], &done["future"]), (&json!("Succeeded"), &json!({"kept": null})));
    api.object("pods", "wf", is_completed).await;
    api.gone("workflowtaskresults", "wf").await;
    assert_eq!((api.count("POST pods"), api.count("GET workflows/wf"), api.count("GET pods/wf")), (1, 0, 0));
}

#[tokio::test]
async fn pod_gc_applies_to_a_pod_whose_end_the_watch_did_not_show() {
    let mut collected = workflow("wf", &[work()]);
    collected["spec"]["podGC"] = json!({"strategy": "OnPodCompletion"});
    let (api, _controller) = submitted(collected).await;
    api.pod("wf").await;
    api.merge("pods", "wf", &json!({"status": {"phase": "Running"}}));
    api.object("workflows", "wf", |workflow| workflow["status"]["nodes"]["wf"]["phase"] == "Running").await;
    let ended = json!({"metadata": {"labels": {label::COMPLETED: "true"}}, "status": {"phase": "Failed"}});
    api.merge("pods", "wf", &ended);
    api.object("pods", "wf", |pod| pod["metadata"]["labels"][label::POD_GC] == "OnPodCompletion").await;
}

#[tokio::test]
async fn a_namespaces_pool_reaches_its_pods() {
    let api = Api::start().await;
    api.merge("namespaces", "argo", &json!({"metadata": {"labels": {label::POOL: "gold"}}}));
    api.create("workflows", workflow("wf", &[work()]));
    let _controller = Controller::start(&api);
    assert_eq!(api.pod("wf").await["metadata"]["labels"][label::POOL], "gold");
}

#[tokio::test]
async fn lost_replies_and_a_quota_start_nothing_twice() {
    let api = Api::start().await;
    api.spoil("PATCH workflows", Fault::LoseReply);
    api.spoil("POST pods", Fault::LoseReply);
    api.spoil("POST pods", Fault::Refuse(403, "exceeded quota: pods"));
    api.create("workflows", fan_out("wf", 3));
    let _controller = Controller::start(&api);
    api.pods(3).await.iter().for_each(|pod| api.finish(pod, 0));
    assert_eq!(api.outcome("wf").await["phase"], "Succeeded");
    assert_eq!(api.edit(|state| state.all("pods").count()), 3);
}

#[tokio::test]
async fn an_invalid_pod_ends_its_workflow() {
    let api = Api::start().await;
    // It is sent again with `init`.
    for _ in 0..2 {
        api.spoil("POST pods", Fault::Refuse(422, "spec.containers[1].name: Invalid value"));
    }
    api.create("workflows", workflow("wf", &[work()]));
    let _controller = Controller::start(&api);
    assert!(api.outcome("wf").await["message"].as_str().unwrap().contains("Invalid value"));
}

#[tokio::test]
async fn terminating_deletes_a_pod_that_has_not_started() {
    let (api, _controller) = submitted(workflow("wf", &[work()])).await;
    api.pod("wf").await;
    api.merge("workflows", "wf", &json!({"spec": {"shutdown": "Terminate"}}));
    assert_eq!(api.outcome("wf").await["phase"], "Failed");
    api.gone("pods", "wf").await;
}

#[tokio::test]
async fn a_pod_that_vanishes_while_no_watch_is_open_is_noticed() {
    let (api, _controller) = submitted(workflow("wf", &[work()])).await;
    api.object("workflows", "wf", |workflow| workflow["status"]["nodes"]["wf"].is_object()).await;
    api.pod("wf").await;
    api.merge("pods", "wf", &json!({"status": {"phase": "Running"}}));
    api.object("workflows", "wf", |workflow| workflow["status"]["nodes"]["wf"]["phase"] == "Running").await;
    api.during_gap(|state| drop(state.put("pods", "wf", None)));
    assert_eq!(api.outcome("wf").await["message"], "pod deleted");
}

#[tokio::test]
async fn a_retried_workflow_runs_again() {
    let (api, _controller) = submitted(workflow("wf", &[work()])).await;
    api.finish(&api.pod("wf").await, 1);
    assert_eq!(api.outcome("wf").await["phase"], "Failed");

    api.delete("pods", "wf");
    let status = json!({"phase": null, "message": null, "finishedAt": null, "nodes": null, "conditions": null});
    api.merge("workflows", "wf", &json!({"metadata": {"labels": {label::COMPLETED: null}}, "status": status}));
    api.finish(&api.pod("wf").await, 0);
    assert_eq!(api.outcome("wf").await["phase"], "Succeeded");
}

#[tokio::test]
async fn a_workflow_created_again_does_not_take_its_predecessors_pod() {
    let (api, _controller) = submitted(workflow("wf", &[work()])).await;
    api.pod("wf").await;
    api.delete("workflows", "wf");
    let uid = api.create("workflows", workflow("wf", &[work()]))["metadata"]["uid"].take();
    api.finish(&api.object("pods", "wf", |pod| pod["metadata"]["ownerReferences"][0]["uid"] == uid).await, 0);
    assert_eq!(api.outcome("wf").await["phase"], "Succeeded");
}

#[tokio::test]
async fn shutdown_stores_compressed_nodes_from_which_the_next_controller_goes_on() {
    let api = Api::start().await;
    api.create("workflows", fan_out("wf", 40));
    let start = || Controller::with(&api, json!({}), |options| options.nodes.max_size = 6000);
    let first = start();
    let pods = api.pods(40).await;
    first.stop().await;
    let status = api.object("workflows", "wf", |_| true).await["status"].take();
    assert!(status["nodes"].is_null());
    let nodes = argosy_core::compression::decompress(status["compressedNodes"].as_str().unwrap()).unwrap();
    assert_eq!(serde_json::from_slice::<argosy_core::Object>(&nodes).unwrap().len(), 42);

    let _second = start();
    pods.iter().for_each(|pod| api.finish(pod, 0));
    assert_eq!(api.outcome("wf").await["phase"], "Succeeded");
    assert_eq!(api.count("POST pods"), 40);
}

#[tokio::test]
async fn a_pod_behind_the_rate_limit_says_so() {
    let api = Api::start().await;
    api.create("workflows", fan_out("wf", 3));
    let controller = Controller::with(&api, json!({"resourceRateLimit": {"limit": 0.0001, "burst": 2}}), |_| {});
    api.object("workflows", "wf", |workflow| workflow["status"].to_string().contains("rate-limit reached")).await;
    api.pods(2).await;
    controller.stop().await;
    assert_eq!(api.count("POST pods"), 2);
}

#[tokio::test]
async fn pods_that_never_take_their_label_hold_up_no_other() {
    let (api, _controller) = submitted(fan_out("wf", 24)).await;
    let pods = api.pods(24).await;
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    for pod in pods[..16].iter().cycle().take(1600) {
        api.spoil(&format!("PATCH pods/{}", name(pod)), Fault::Refuse(504, "Timeout"));
    }
    pods.iter().for_each(|pod| api.finish(pod, 0));
    for pod in &pods[16..] {
        api.object("pods", &name(pod), is_completed).await;
    }
    api.until(|state| state.requests.iter().filter(|seen| seen.starts_with("PATCH pods")).nth(8 + 2 * 16).map(drop))
        .await;
}

#[tokio::test]
async fn results_that_a_new_list_shows_again_change_nothing_and_go_with_the_workflow() {
    let (api, _controller) = submitted(fan_out("wf", 2)).await;
    let pods = api.pods(2).await;
    api.finish(&pods[0], 0);
    api.object("pods", pods[0]["metadata"]["name"].as_str().unwrap(), is_completed).await;
    api.during_gap(|state| state.merge("namespaces", "argo", &json!({})));
    api.finish(&pods[1], 0);
    assert_eq!(api.outcome("wf").await["progress"], "2/2");
    api.until(|state| state.all("workflowtaskresults").next().is_none().then_some(())).await;
    assert_eq!(api.count("POST pods"), 2);
}

/// What a controller draws for the one workflow, in a pod that is then taken away with the status.
async fn drawn_by_a_new_controller(api: &Api) -> Value {
    let controller = Controller::start(api);
    let pod = api.pod("wf").await;
    controller.stop().await;
    api.delete("pods", "wf");
    api.merge("workflows", "wf", &json!({"metadata": {"labels": null}, "status": null}));
    pod["spec"]["containers"][1]["args"][0].clone()
}

#[tokio::test]
async fn random_values_outlast_the_controller_and_depend_on_its_key() {
    let (api, mut template) = (Api::start().await, work());
    template["container"]["args"] = json!(["{{=sprig.uuidv4()}}"]);
    api.create("workflows", workflow("wf", &[template]));
    let first = drawn_by_a_new_controller(&api).await;
    assert_eq!(drawn_by_a_new_controller(&api).await, first);
    api.delete("leases", "argosy-random-key");
    assert_ne!(drawn_by_a_new_controller(&api).await, first);
}
