//! Init-less pods, on clusters with and without image volumes.

use serde_json::{Value, json};

use crate::api::Api;
use crate::harness::{Controller, fan_out};

/// Runs three pods, and returns the name of our container in each and the events about the layout.
async fn run(lacks_image_volumes: bool) -> (Vec<Value>, usize) {
    let api = Api::start().await;
    api.edit(|state| state.lacks_image_volumes = lacks_image_volumes);
    let _controller = Controller::with(&api, json!({"initlessPod": {"enabled": true}}), |_| {});
    api.create("workflows", fan_out("wf", 3));
    let pods = api.pods(3).await;
    assert_eq!(api.count("POST pods"), 1 + 3, "one dry run serves all pods");
    pods.iter().for_each(|pod| api.finish(pod, 0));
    let count = |state: &crate::api::State, reason| state.all("events").filter(|it| it["reason"] == reason).count();
    let told =
        api.until(|state| (count(state, "WorkflowSucceeded") > 0).then(|| count(state, "InitlessPodUnavailable")));
    (pods.iter().map(|pod| pod["spec"]["containers"][0]["name"].clone()).collect(), told.await)
}

#[tokio::test]
async fn a_cluster_with_image_volumes_gets_initless_pods() {
    assert_eq!(run(false).await, (vec![json!("supervisor"); 3], 0));
}

#[tokio::test]
async fn a_cluster_that_drops_image_volumes_gets_wait_and_one_event() {
    assert_eq!(run(true).await, (vec![json!("wait"); 3], 1));
}
