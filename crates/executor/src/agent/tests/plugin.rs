//! The executor plugin protocol.

use super::*;

fn template() -> Value {
    json!({"name": "main", "plugin": {"hello": {}}})
}

fn node(phase: &str, requeue: Value) -> Reply {
    Reply::new(200, json!({"node": {"phase": phase}, "requeue": requeue}))
}

async fn scripted<const N: usize>(replies: [Reply; N]) -> (Server, Runner) {
    let mut replies = replies.into_iter();
    let server = Server::start(move |_| replies.next().unwrap()).await;
    let runner = runner(&server, Path::new(""), &[server.url()]);
    (server, runner)
}

#[tokio::test]
async fn a_template_passes_on_until_a_plugin_takes_it() {
    let absent = Server::start(|_| Reply::new(404, "")).await;
    let other = Server::start(|_| Reply::new(200, "{}")).await;
    let taker = Server::start(|_| node("Succeeded", Value::Null)).await;
    let runner = runner(&absent, Path::new(""), &[absent.url(), other.url(), taker.url()]);
    for _ in 0..2 {
        assert_eq!(result(&runner, template()).await.phase, Phase::Succeeded);
    }
    let calls = [&absent, &other, &taker].map(|server| server.requests("POST /api/v1/template.execute").len());
    assert_eq!(calls, [1, 2, 2]);
    let request = &taker.requests("POST")[0];
    assert_eq!(request.headers["authorization"], "Bearer token-2");
    assert_eq!(request.json()["workflow"], json!({"metadata": {"name": "wf", "namespace": "team", "uid": "wf-uid"}}));
    assert_eq!(request.json()["template"]["plugin"], template()["plugin"]);
}

#[tokio::test]
async fn a_plugin_is_called_again_after_503_and_on_requeue_until_it_ends() {
    let again = || node("Running", json!("1ms"));
    let (server, runner) = scripted([Reply::new(503, "busy"), again(), again(), node("Failed", json!("1ms"))]).await;
    let phases: Vec<Phase> = results(&runner, template()).await.iter().map(|result| result.phase).collect();
    assert_eq!((phases, server.requests("POST").len()), (vec![Phase::Running, Phase::Failed], 4));
}

#[tokio::test]
async fn a_sidecar_that_is_not_yet_listening_is_awaited() {
    let (socket, api) = (closed_port(), Server::start(|_| Reply::new(200, "{}")).await);
    let runner = runner(&api, Path::new(""), &[format!("http://{}", socket.local_addr().unwrap())]);
    let mut call = std::pin::pin!(result(&runner, template()));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut call).await.is_err());
    Server::on(socket.listen(8).unwrap(), None, |_| node("Succeeded", Value::Null));
    assert_eq!(call.await.phase, Phase::Succeeded);
}

#[tokio::test]
async fn a_bad_reply_fails_the_node_with_its_cause() {
    let replies =
        [Reply::new(500, "boom"), node("Done", Value::Null), node("Running", json!(5)), Reply::new(200, "{}")];
    let (_server, runner) = scripted(replies).await;
    for start in [
        "500 Internal Server Error: boom",
        "plugin plugin-0 gave an invalid reply: node: unknown variant `Done`",
        "plugin plugin-0 gave an invalid reply: requeue",
        "no plugin executed the template",
    ] {
        let result = result(&runner, template()).await;
        assert!(result.phase == Phase::Failed && result.message.starts_with(start), "{result:?}");
    }
}
