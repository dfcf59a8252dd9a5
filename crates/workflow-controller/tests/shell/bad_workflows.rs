//! A workflow that cannot be read or stored harms no other.

use serde_json::json;

use crate::api::{Api, Fault};
use crate::harness::{Controller, work, workflow};

#[tokio::test]
async fn one_that_cannot_be_decoded_fails_with_the_path_of_the_fault() {
    let api = Api::start().await;
    for name in ["a", "b", "c"] {
        api.create("workflows", json!({"metadata": {"name": name}, "spec": {"templates": [{"steps": 7}]}}));
    }
    let _controller = Controller::start(&api);
    for name in ["a", "b", "c"] {
        let status = api.outcome(name).await;
        assert_eq!(status["phase"], "Failed");
        assert!(status["message"].as_str().unwrap().starts_with("invalid spec: spec.templates[0].steps: "), "{status}");
        assert!(status["startedAt"].is_string() && status["finishedAt"].is_string());
    }
}

#[tokio::test]
async fn one_with_offloaded_nodes_is_left_untouched() {
    let api = Api::start().await;
    let mut offloaded = workflow("big", &[work()]);
    offloaded["status"] = json!({"phase": "Running", "offloadNodeStatusVersion": "fnv:1"});
    api.create("workflows", offloaded);
    let controller = Controller::start(&api);
    let event = api.until(|state| state.all("events").next().cloned()).await;
    assert!(event["message"].as_str().unwrap().contains("offloaded"));
    controller.stop().await;
    assert_eq!(api.count("PATCH workflows"), 0);
}

#[tokio::test]
async fn one_whose_status_the_server_refuses_ends_in_error() {
    let api = Api::start().await;
    api.spoil("PATCH workflows/wf", Fault::Refuse(500, "etcdserver: request is too large"));
    api.create("workflows", workflow("wf", &[work()]));
    let _controller = Controller::start(&api);
    let status = api.outcome("wf").await;
    assert_eq!(status["phase"], "Error");
    assert!(status["message"].as_str().unwrap().ends_with("request is too large"));
}

#[tokio::test]
async fn one_that_does_not_fit_even_compressed_ends_in_argos_words() {
    let api = Api::start().await;
    api.create("workflows", workflow("wf", &[work()]));
    let _controller = Controller::with(&api, json!({}), |options| options.max_workflow_size = 100);
    let status = api.outcome("wf").await;
    assert!(status["message"].as_str().unwrap().starts_with("workflow is longer than maximum allowed size."));
}
