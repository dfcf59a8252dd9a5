//! The agent against servers on loopback.

mod http;
mod plugin;
mod task_set;

use std::path::Path;
use std::sync::Mutex;

use argosy_core::{NodeResult, Phase};
use serde_json::{Value, json};

use super::http::Caller;
use super::plugin::Plugins;
use super::runner::{Runner, Workflow};
use crate::test_server::{Reply, Server};

fn workflow() -> Workflow {
    Workflow { name: "wf".into(), namespace: "team".into(), uid: "wf-uid".into() }
}

/// `api` stands for the API server. The plugins get the tokens `token-0`, `token-1` and so on.
fn runner(api: &Server, certificates: &Path, addresses: &[String]) -> Runner {
    let mut plugins = Plugins::new().unwrap();
    for (index, address) in addresses.iter().enumerate() {
        plugins.add(format!("plugin-{index}"), address, format!("token-{index}"));
    }
    Runner::new(Caller::new(api.client(), certificates).unwrap().into(), plugins.into(), 4)
}

/// A port of the test's own that refuses connections until it is told to listen.
fn closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

async fn results(runner: &Runner, template: Value) -> Vec<NodeResult> {
    let results = Mutex::new(Vec::new());
    runner.run(&workflow(), &template, |result| results.lock().unwrap().push(result)).await;
    results.into_inner().unwrap()
}

async fn result(runner: &Runner, template: Value) -> NodeResult {
    results(runner, template).await.pop().unwrap()
}
