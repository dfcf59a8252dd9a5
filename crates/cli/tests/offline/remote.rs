//! `lint --from-cluster`, against a server that stands in for the API server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::{Folder, SOUND};

const API: &str = "/apis/argoproj.io/v1alpha1";

fn template(kind: &str, metadata: Value, step: Value) -> Value {
    let templates = json!([{"name": "main", "steps": [[step]]}, {"name": "nap", "suspend": {}}]);
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": {"templates": templates}})
}

fn answer(path: &str) -> (u16, Value) {
    let shared = json!({"name": "a", "templateRef": {"name": "shared", "template": "main", "clusterScope": true}});
    match path.strip_prefix(API).unwrap_or(path) {
        "/version" => (200, json!({"gitVersion": "v1.34.0"})),
        "/namespaces/etl/workflowtemplates/tools" => {
            (200, template("WorkflowTemplate", json!({"name": "tools", "namespace": "etl"}), shared))
        }
        "/clusterworkflowtemplates/shared" => (
            200,
            template("ClusterWorkflowTemplate", json!({"name": "shared"}), json!({"name": "a", "template": "nap"})),
        ),
        "/namespaces/closed/workflowtemplates/tools" => {
            (403, json!({"kind": "Status", "code": 403, "message": "not for you"}))
        }
        _ => (404, json!({"kind": "Status", "code": 404, "reason": "NotFound"})),
    }
}

/// A folder with a kubeconfig and a workflow that calls this template of `tools`, and the requests that are made.
fn folder(template: &str) -> (Folder, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "etl"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head =
                Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let Some((method, rest)) = head.first().and_then(|line| line.split_once(' ')) else { continue };
            let path = rest.split([' ', '?']).next().unwrap();
            log.send(format!("{method} {path}")).ok();
            let (code, body) = answer(path);
            write!(
                stream,
                "HTTP/1.1 {code} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.to_string().len()
            )
            .ok();
        }
    });
    let step = format!("steps: [[{{name: a, templateRef: {{name: tools, template: {template}}}}}]]");
    let workflow = SOUND.replace("container: {image: busybox, command: [date]}", &step);
    (
        Folder::new().with("kubeconfig", kubeconfig.to_string()).with("a.yaml", &workflow).with("b.yaml", workflow),
        requests,
    )
}

const LINT: &str = "lint . --from-cluster --kubeconfig kubeconfig";

#[test]
fn each_template_that_is_reached_is_read_once() {
    let (folder, requests) = folder("main");
    folder.run(LINT).says(0, &["2 objects in 2 files: no problems"]);
    let paths = ["/namespaces/etl/workflowtemplates/tools", "/clusterworkflowtemplates/shared"];
    assert_eq!(Vec::from_iter(requests.try_iter().skip(1)), paths.map(|path| format!("GET {API}{path}")));
}

#[test]
fn a_call_is_checked_against_the_clusters_template_unless_the_files_have_one() {
    let (folder, _) = folder("mian");
    folder.run(LINT).says(1, &["did you mean `main`?"]);
    let mut own = template("WorkflowTemplate", json!({"name": "tools"}), json!({"name": "a", "template": "nap"}));
    own["spec"]["templates"][0]["name"] = "mian".into();
    folder.with("tools.json", own.to_string()).run(LINT).says(0, &["3 objects"]);
}

#[test]
fn an_absent_template_is_a_finding_and_a_forbidden_one_is_a_failure_to_check() {
    let (folder, _) = folder("main");
    folder.run(&format!("{LINT} -n other")).says(1, &["neither the files nor the cluster have WorkflowTemplate/tools"]);
    folder.run(&format!("{LINT} -n closed")).says(2, &["cannot read WorkflowTemplate/tools", "not for you"]);
    folder.run("lint . -n etl").says(2, &["--from-cluster"]);
}
