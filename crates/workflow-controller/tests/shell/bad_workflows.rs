//! A workflow that cannot be read or stored harms no other.

use argosy_core::compression::Method;
use argosy_core::keys::annotation;
use serde_json::{Value, json};

use crate::api::{Api, Fault};
use crate::harness::{Controller, fan_out, work, workflow};

fn locking(name: &str) -> Value {
    let mut workflow = workflow(name, &[work()]);
    workflow["spec"]["synchronization"] = json!({"mutexes": [{"name": "m"}]});
    workflow
}

/// One whose status also says that it has the mutex.
fn holding(name: &str, status: Value) -> Value {
    let (mut workflow, held) = (locking(name), json!({"mutex": "argo/Mutex/m", "holder": format!("argo/{name}")}));
    workflow["status"] = status;
    workflow["status"]["synchronization"] = json!({"mutex": {"holding": [held]}});
    workflow
}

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
async fn one_whose_offloaded_nodes_are_out_of_reach_waits_and_keeps_its_lock() {
    let api = Api::start().await;
    api.create("workflows", locking("next"));
    api.create("workflows", holding("big", json!({"phase": "Running", "offloadNodeStatusVersion": "fnv:1"})));
    let controller = Controller::start(&api);
    let is_wait = |event: &&Value| event["reason"] == "WorkflowWaitingForDatabase";
    let event = api.until(|state| state.all("events").find(is_wait).cloned()).await;
    assert!(event["message"].as_str().unwrap().contains("offloaded"));
    let next = api.object("workflows", "next", |next| next["status"]["phase"].is_string()).await;
    assert_eq!(next["status"]["phase"], "Pending");
    controller.stop().await;
    assert_eq!(api.count("PATCH workflows/big"), 0);
}

#[tokio::test]
async fn one_whose_database_is_silent_keeps_its_lock_and_holds_up_no_other() {
    let (api, silent) = (Api::start().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    api.create("secrets", json!({"metadata": {"name": "db"}, "data": {"login": "YXJnbw=="}}));
    api.create("workflows", holding("big", json!({"phase": "Running", "offloadNodeStatusVersion": "fnv:1"})));
    api.create("workflows", locking("next"));
    api.create("workflows", workflow("free", &[work()]));
    let (port, login) = (silent.local_addr().unwrap().port(), json!({"name": "db", "key": "login"}));
    let server =
        json!({"host": "127.0.0.1", "port": port, "tableName": "t", "userNameSecret": login, "passwordSecret": login});
    let config = json!({"persistence": {"connectionTimeoutSeconds": 3600, "postgresql": server}});
    let _controller = Controller::with(&api, config, |_| {});
    api.pod("free").await;
    let _connection = silent.accept().await.unwrap();
    let next = api.object("workflows", "next", |next| next["status"]["phase"].is_string()).await;
    assert_eq!(next["status"]["phase"], "Pending");
}

#[tokio::test]
async fn one_that_is_failed_without_a_run_records_no_lock() {
    let api = Api::start().await;
    api.create("workflows", holding("wf", json!({"phase": "Running", "compressedNodes": "?"})));
    let _controller = Controller::start(&api);
    assert!(api.outcome("wf").await["synchronization"].is_null());
}

#[tokio::test]
async fn one_that_is_retried_waits_for_the_lock_that_its_last_attempt_recorded() {
    let api = Api::start().await;
    api.create("workflows", locking("holder"));
    let _controller = Controller::start(&api);
    api.pod("holder").await;
    api.create("workflows", holding("retried", json!({"startedAt": "2026-01-02T03:04:05Z"})));
    let retried = api.object("workflows", "retried", |retried| retried["status"]["phase"].is_string()).await;
    assert_eq!(retried["status"]["phase"], "Pending");
}

#[tokio::test]
async fn one_with_corrupt_nodes_ends_in_error_and_keeps_them() {
    let api = Api::start().await;
    let not_nodes = Method::default().compress("[1]");
    let cases = [("text", "?"), ("gzip", "H4sIAAAA"), ("zstd", "KLUv/QAA"), ("brotli", "AAAA"), ("json", &not_nodes)];
    for (name, text) in cases {
        let mut corrupt = workflow(name, &[work()]);
        corrupt["status"] = json!({"phase": "Running", "compressedNodes": text});
        api.create("workflows", corrupt);
    }
    let _controller = Controller::start(&api);
    for (name, text) in cases {
        let status = api.outcome(name).await;
        let message = status["message"].as_str().unwrap();
        assert!(message.starts_with("cannot read the workflow's nodes: status.compressedNodes: "), "{message}");
        assert!(status["phase"] == "Error" && status["compressedNodes"] == text && status["nodes"].is_null());
    }
    assert_eq!(api.count("POST pods"), 0);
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
async fn one_that_does_not_fit_even_compressed_runs_its_exit_handler_once_and_ends_in_argos_words() {
    let api = Api::start().await;
    let mut wide = fan_out("wf", 200);
    wide["spec"]["onExit"] = "work".into();
    api.create("workflows", wide);
    let start = || Controller::with(&api, json!({}), |options| options.nodes.max_size = 2000);
    let first = start();
    let handler = api.pods(1).await.remove(0);
    assert_eq!(handler["metadata"]["annotations"][annotation::NODE_NAME], "wf.onExit");
    first.stop().await;

    let _second = start();
    api.finish(&handler, 0);
    let status = api.outcome("wf").await;
    let message = status["message"].as_str().unwrap();
    assert!(message.starts_with("workflow is longer than maximum allowed size. compressed size "), "{message}");
    assert!(message.contains(" > maxSize 2000. Set persistence.nodeStatusOffLoad "), "{message}");
    assert!(status["phase"] == "Error" && api.count("POST pods") == 1);
}
