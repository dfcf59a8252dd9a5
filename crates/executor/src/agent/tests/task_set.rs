//! The bookkeeping around tasks.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::{Barrier, Notify, mpsc};
use tokio::task::JoinHandle;

use super::*;
use crate::agent::AgentError;

struct Agent {
    events: mpsc::UnboundedSender<(&'static str, Value)>,
    written: mpsc::UnboundedReceiver<(String, Value)>,
    stop: Arc<Notify>,
    ended: JoinHandle<Result<(), AgentError>>,
}

impl Agent {
    /// The API server refuses, with this code, each patch that holds this text.
    async fn start(code: u16, refused: &'static str) -> Self {
        let (events, mut unwatched) = mpsc::unbounded_channel();
        let (writes, written) = mpsc::unbounded_channel();
        let mut watch = Some(stream::poll_fn(move |context| unwatched.poll_recv(context)));
        let api = Server::start(move |request| match request.line.split_once(' ').unwrap() {
            ("GET", _) => Reply::watch(watch.take().unwrap()),
            _ if request.json().to_string().contains(refused) => Reply::refusal(code, "Refused"),
            (_, path) => {
                assert_eq!(path, "/apis/argoproj.io/v1alpha1/namespaces/team/workflowtasksets/wf/status");
                let nodes = request.json()["status"]["nodes"].as_object().cloned();
                nodes.into_iter().flatten().for_each(|node| writes.send(node).unwrap());
                Reply::new(200, "{}")
            }
        })
        .await;
        let (runner, stop) = (Arc::new(runner(&api, Path::new(""), &[])), Arc::new(Notify::new()));
        let signal = stop.clone();
        let ended = tokio::spawn(async move {
            let stopped = async {
                signal.notified().await;
                runner.drain().await;
            };
            crate::agent::task_set::serve(&api.client(), &runner, workflow(), None, stopped).await
        });
        Self { events, written, stop, ended }
    }

    /// Shows a task set in which each task calls the path of its own ID, and `done` has been answered.
    fn show(&self, web: &Server, ids: &[&str]) {
        let task = |id: &&str| (id.to_string(), json!({"http": {"url": format!("{}/{id}", web.url())}}));
        let tasks: Value = ids.iter().map(task).collect();
        let set = json!({"spec": {"tasks": tasks}, "status": {"nodes": {"done": {"phase": "Failed"}}}});
        self.events.send(("MODIFIED", set)).unwrap();
    }

    async fn next(&mut self) -> (String, Value) {
        self.written.recv().await.unwrap()
    }
}

/// Answers with the request's line, but only when so many requests have come.
async fn gated(requests: usize) -> Server {
    let barrier = Arc::new(Barrier::new(requests));
    Server::start(move |request| {
        let (barrier, line) = (barrier.clone(), request.line.clone());
        Reply(200, stream::once(async move { (barrier.wait().await, line).1 }).boxed())
    })
    .await
}

#[tokio::test]
async fn tasks_run_together_and_once_until_the_set_is_completed() {
    let web = gated(2).await;
    let mut agent = Agent::start(422, "nothing").await;
    agent.show(&web, &["a", "done"]);
    agent.show(&web, &["a", "b", "done"]);
    let mut ids = [agent.next().await.0, agent.next().await.0];
    ids.sort();
    assert_eq!((ids, web.requests("GET").len()), (["a".to_owned(), "b".to_owned()], 2));
    let completed = json!({"metadata": {"labels": {"workflows.argoproj.io/completed": "true"}}});
    agent.events.send(("MODIFIED", completed)).unwrap();
    agent.ended.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_result_that_is_refused_fails_only_its_own_node() {
    let web = gated(3).await;
    let mut agent = Agent::start(422, "GET /b").await;
    agent.show(&web, &["a", "b", "c"]);
    for _ in 0..3 {
        let (id, result) = agent.next().await;
        assert_eq!(result["phase"], if id == "b" { "Error" } else { "Succeeded" });
    }
}

#[tokio::test]
async fn an_agent_that_may_not_report_makes_no_call() {
    let web = gated(1).await;
    let agent = Agent::start(403, "").await;
    agent.show(&web, &["a"]);
    assert!(matches!(agent.ended.await.unwrap(), Err(AgentError::Publish(_))));
    assert!(web.requests("GET").is_empty());
}

#[tokio::test]
async fn a_stopping_agent_finishes_and_reports_its_calls() {
    let mut agent = Agent::start(422, "nothing").await;
    let stop = agent.stop.clone();
    let web = Server::start(move |_| {
        stop.notify_one();
        Reply::new(200, "late")
    })
    .await;
    agent.show(&web, &["a"]);
    assert_eq!(agent.next().await.1["outputs"]["result"], "late");
    agent.ended.await.unwrap().unwrap();
}
