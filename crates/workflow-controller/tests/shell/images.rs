//! A container without a command gets its image's, from a registry that the test starts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Request, Response};
use hyper::body::Incoming;
use serde_json::json;

use crate::api::{Api, Body, reply, serve};
use crate::harness::{Controller, workflow};

/// Serves one private image for two platforms, behind a token service.
async fn registry(request: Request<Incoming>) -> Response<Body> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap()).unwrap_or_default();
    if request.uri().path() == "/token" {
        assert!(request.uri().query().unwrap().contains("scope=repository%3Ateam%2Fapp%3Apull"));
        let known = header("authorization") == format!("Basic {}", BASE64_STANDARD.encode("user:secret"));
        return reply(if known { 200 } else { 401 }, &json!({"token": "granted"}));
    }
    if header("authorization") != "Bearer granted" {
        let mut refusal = reply(401, &json!({}));
        let challenge = format!(r#"Bearer realm="http://{}/token",service="test""#, header("host"));
        refusal.headers_mut().insert("www-authenticate", challenge.parse().unwrap());
        return refusal;
    }
    let index = json!({"manifests": [
        {"digest": "sha256:00", "platform": {"os": "unknown", "architecture": "unknown"}},
        {"digest": "sha256:01", "platform": {"os": "windows", "architecture": "amd64"}},
        {"digest": "sha256:02", "platform": {"os": "linux", "architecture": "amd64"}},
    ]});
    match request.uri().path() {
        "/v2/team/app/manifests/v1" => reply(200, &index),
        "/v2/team/app/manifests/sha256:02" => reply(200, &json!({"config": {"digest": "sha256:03"}})),
        "/v2/team/app/blobs/sha256:03" => reply(200, &json!({"config": {"Entrypoint": ["/app"], "Cmd": null}})),
        _ => reply(404, &json!({})),
    }
}

/// Submits a workflow that runs this tag, under a service account that may have the pull secret.
async fn run(tag: &str, has_secret: bool) -> (Api, Controller) {
    let (api, host) = (Api::start().await, serve(registry).await);
    let config = json!({"auths": {&host: {"username": "user", "password": "secret"}}});
    let data = json!({".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())});
    api.create("secrets", json!({"metadata": {"name": "pull"}, "data": data}));
    let secret = if has_secret { "pull" } else { "missing" };
    api.create("serviceaccounts", json!({"metadata": {"name": "default"}, "imagePullSecrets": [{"name": secret}]}));
    let template = json!({"name": "work", "container": {"image": format!("{host}/team/app:{tag}")}});
    api.create("workflows", workflow("wf", &[template]));
    let controller = Controller::start(&api);
    (api, controller)
}

#[tokio::test]
async fn the_command_comes_through_an_index_with_the_service_accounts_secret() {
    let (api, _controller) = run("v1", true).await;
    let pod = api.pod("wf").await;
    let main = pod["spec"]["containers"].as_array().unwrap().iter().find(|container| container["name"] == "main");
    assert_eq!(main.unwrap()["command"].as_array().unwrap().last().unwrap(), "/app");
}

#[tokio::test]
async fn a_refusal_or_a_missing_tag_fails_the_workflow_with_its_cause() {
    for (tag, has_secret, cause) in
        [("v1", false, "pull secret missing does not exist"), ("v2", true, "does not have it")]
    {
        let (api, _controller) = run(tag, has_secret).await;
        let status = api.outcome("wf").await;
        assert!(status["message"].as_str().unwrap().contains(cause), "{status}");
    }
}
