//! Templates, parameters, memoization and claims.

use argosy_core::keys::label;
use serde_json::{Value, json};

use crate::api::{Api, Fault};
use crate::harness::{Controller, fan_out, work, workflow};

fn memoized(name: &str, key: &str) -> Value {
    let mut template = work();
    template["memoize"] = json!({"key": key, "cache": {"configMap": {"name": "cache"}}});
    workflow(name, &[template])
}

#[tokio::test]
async fn a_template_is_seen_the_moment_it_changes() {
    let api = Api::start().await;
    let _controller = Controller::start(&api);
    api.create("workflowtemplates", workflow("shared", &[work()]));
    for name in ["first", "second"] {
        let mut template = work();
        template["container"]["image"] = json!(name);
        api.merge("workflowtemplates", "shared", &json!({"spec": {"templates": [template]}}));
        api.create(
            "workflows",
            json!({"metadata": {"name": name}, "spec": {"workflowTemplateRef": {"name": "shared"}}}),
        );
        let pod = api.pod(name).await;
        assert!(pod["spec"]["containers"].as_array().unwrap().iter().any(|container| container["image"] == name));
    }
}

#[tokio::test]
async fn a_config_map_without_the_label_gives_no_parameter() {
    let api = Api::start().await;
    api.create("configmaps", json!({"metadata": {"name": "private"}, "data": {"key": "value"}}));
    let mut template = work();
    let source = json!({"configMapKeyRef": {"name": "private", "key": "key"}});
    template["inputs"] = json!({"parameters": [{"name": "p", "valueFrom": source}]});
    api.create("workflows", workflow("wf", &[template]));
    let _controller = Controller::start(&api);
    assert!(api.outcome("wf").await["message"].as_str().unwrap().contains("needs to have the label"));
}

#[tokio::test]
async fn cache_entries_survive_concurrent_writers_and_spare_a_pod() {
    let api = Api::start().await;
    let _controller = Controller::start(&api);
    api.spoil("PUT configmaps/cache", Fault::Refuse(409, "Conflict"));
    for name in ["a", "b"] {
        api.create("workflows", memoized(name, name));
    }
    api.pods(2).await.iter().for_each(|pod| api.finish(pod, 0));
    let cache =
        api.object("configmaps", "cache", |it| it["data"]["a"].is_string() && it["data"]["b"].is_string()).await;
    assert_eq!(cache["metadata"]["labels"][label::CONFIG_MAP_TYPE], "Cache");

    api.create("workflows", memoized("again", "a"));
    assert_eq!(api.outcome("again").await["nodes"]["again"]["memoizationStatus"]["hit"], true);
    assert_eq!(api.count("POST pods"), 2);
}

/// A workflow of memoized steps at once, whose keys are their numbers.
fn memoized_loop(name: &str, count: usize) -> Value {
    let mut looping = fan_out(name, count);
    let templates = &mut looping["spec"]["templates"];
    templates[0]["steps"][0][0]["arguments"] = json!({"parameters": [{"name": "key", "value": "{{item}}"}]});
    templates[1]["inputs"] = json!({"parameters": [{"name": "key"}]});
    templates[1]["memoize"] = json!({"key": "{{inputs.parameters.key}}", "cache": {"configMap": {"name": "cache"}}});
    looping
}

#[tokio::test]
async fn steps_that_end_together_share_the_writes_of_their_cache() {
    let api = Api::start().await;
    let _controller = Controller::start(&api);
    api.create("workflows", memoized_loop("wf", 30));
    api.pods(30).await.iter().for_each(|pod| api.finish(pod, 0));
    assert_eq!(api.outcome("wf").await["phase"], "Succeeded");
    assert_eq!(api.object("configmaps", "cache", |_| true).await["data"].as_object().unwrap().len(), 30);
    assert!(api.count("PUT configmaps/cache") < 15);
}

#[tokio::test]
async fn hits_share_a_write_and_each_is_noted() {
    let api = Api::start().await;
    let old = json!({"creationTimestamp": "2020-01-01T00:00:00Z", "lastHitTimestamp": "2020-01-01T00:00:00Z"});
    let data: Value = (0..30).map(|key| (key.to_string(), old.to_string())).collect();
    let metadata = json!({"name": "cache", "labels": {label::CONFIG_MAP_TYPE: "Cache"}});
    api.create("configmaps", json!({"metadata": metadata, "data": data}));
    api.create("workflows", memoized_loop("wf", 30));
    let _controller = Controller::start(&api);
    let is_noted = |entry: &Value| entry.as_str().unwrap().matches("2020-").count() == 1;
    api.object("configmaps", "cache", |it| it["data"].as_object().unwrap().values().all(is_noted)).await;
    assert!(api.count("PUT configmaps/cache") < 15 && api.count("POST pods") == 0);
}

#[tokio::test]
async fn a_change_to_a_cache_is_seen_and_kept_just_after_our_own() {
    let api = Api::start().await;
    let _controller = Controller::start(&api);
    for name in ["a", "b"] {
        api.create("workflows", memoized(name, name));
    }
    let (first, second) = (api.pod("a").await, api.pod("b").await);
    api.finish(&first, 0);
    api.outcome("a").await;
    api.merge("configmaps", "cache", &json!({"data": {"a": null, "theirs": "{}"}}));
    api.create("workflows", memoized("again", "a"));
    api.pod("again").await;
    api.finish(&second, 0);
    let cache = api.object("configmaps", "cache", |it| it["data"]["b"].is_string()).await;
    assert_eq!(cache["data"].as_object().unwrap().len(), 2);
    assert_eq!(cache["data"]["theirs"], "{}");
}

#[tokio::test]
async fn a_write_that_is_refused_fails_one_step_at_most() {
    let api = Api::start().await;
    api.create("configmaps", json!({"metadata": {"name": "cache", "labels": {label::CONFIG_MAP_TYPE: "Cache"}}}));
    api.spoil("PUT configmaps/cache", Fault::Refuse(422, "Invalid"));
    let _controller = Controller::start(&api);
    api.create("workflows", memoized_loop("wf", 10));
    api.pods(10).await.iter().for_each(|pod| api.finish(pod, 0));
    api.outcome("wf").await;
    assert!(api.object("configmaps", "cache", |_| true).await["data"].as_object().unwrap().len() >= 9);
}

#[tokio::test]
async fn a_config_map_that_is_no_cache_is_not_used_as_one() {
    let api = Api::start().await;
    api.create("configmaps", json!({"metadata": {"name": "cache"}}));
    api.create("workflows", memoized("wf", "key"));
    let _controller = Controller::start(&api);
    assert!(api.outcome("wf").await["message"].as_str().unwrap().contains("refusing to use it"));
}

#[tokio::test]
async fn a_claim_outlasts_a_quota_and_ends_with_its_workflow() {
    let api = Api::start().await;
    api.spoil("POST persistentvolumeclaims", Fault::Refuse(403, "exceeded quota: storage"));
    let mut claiming = workflow("wf", &[work()]);
    claiming["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    api.create("workflows", claiming);
    let _controller = Controller::start(&api);
    api.object("persistentvolumeclaims", "wf-data", |_| true).await;
    api.finish(&api.pod("wf").await, 0);
    api.gone("persistentvolumeclaims", "wf-data").await;
}

#[tokio::test]
async fn the_named_artifact_repository_reaches_the_pod_and_an_unknown_one_is_an_error() {
    let api = Api::start().await;
    let repository = "s3: {endpoint: e, bucket: b, keyFormat: '{{workflow.name}}/{{workflow.mainEntrypoint}}'}";
    api.create("configmaps", json!({"metadata": {"name": "artifact-repositories"}, "data": {"known": repository}}));
    for name in ["known", "unknown"] {
        let mut workflow = workflow(name, &[work()]);
        workflow["spec"]["archiveLogs"] = true.into();
        workflow["spec"]["artifactRepositoryRef"] = json!({"key": name});
        api.create("workflows", workflow);
    }
    let _controller = Controller::start(&api);
    let key = format!("known/{}", work()["name"].as_str().unwrap());
    assert!(api.pod("known").await.to_string().contains(&key));
    api.object("workflows", "known", |it| it["status"]["artifactRepositoryRef"]["key"] == "known").await;
    assert!(
        api.outcome("unknown").await["message"].as_str().unwrap().starts_with("failed to resolve artifact repository")
    );
}
