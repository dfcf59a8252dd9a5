//! Sizes and times of each algorithm and level, on the status of a finished pipeline.
//!
//! The pipeline loops over a DAG of three tasks: a pod, a retried pod that reads its artifact, and a task that is mostly
//! skipped. Each pod has parameters, an artifact and its log, a checksum for an output, and one of 200 hosts.
//!
//! The nodes that fit are those whose base64 takes 1 MiB, less 16 KiB for the rest of the workflow. They are estimated
//! from the sample, compressed at that number, and scaled by what little is left over.
//!
//! Arguments choose the rows whose label has one of them.

use std::collections::BTreeMap;
use std::time::Instant;

use argosy_core::compression::{Algorithm, Method};
use argosy_core::{NodeStatus, names, nodes_to_json};
use jiff::Timestamp;
use serde_json::{Value, json};

const WORKFLOW: &str = "nightly-ingest-7xk2p";
const SAMPLE: usize = 10_000;
const ROOM: usize = (1 << 20) - (16 << 10);
const NODES_PER_ITEM: usize = 5;

fn id(name: &str) -> String {
    names::node_id(WORKFLOW, name)
}

/// Stands in for chance.
fn noise(name: &str, purpose: u8) -> u32 {
    names::hash(&format!("{purpose}{name}{purpose}")).wrapping_mul(0x9e37_79b9).rotate_left(13)
}

fn node(name: &str, kind: &str, template: &str, boundary: &str, item: usize) -> Value {
    let start = 1_780_000_000 + item as i64 / 2 + i64::from(noise(name, 0) % 20);
    let time = |second| Timestamp::from_second(second).expect("the year is in range");
    json!({
        "id": id(name), "name": name, "displayName": name.strip_prefix(boundary).map(|rest| rest.trim_start_matches('.')),
        "type": kind, "templateName": template, "templateScope": format!("local/{WORKFLOW}"), "phase": "Succeeded",
        "boundaryID": id(boundary), "startedAt": time(start), "finishedAt": time(start + i64::from(noise(name, 1) % 90)),
        "progress": "1/1", "resourcesDuration": {"cpu": noise(name, 2) % 40, "memory": noise(name, 3) % 400},
        "inputs": {"parameters": [{"name": "shard", "value": format!("events/2026-05-28/part-{item:05}.parquet")}]},
    })
}

fn pod(name: &str, template: &str, boundary: &str, item: usize) -> Value {
    let mut node = node(name, "Pod", template, boundary, item);
    let folder = format!("{WORKFLOW}/{WORKFLOW}-{template}-{}", names::hash(name));
    let host = noise(name, 4) % 200;
    node["hostNodeName"] = format!("ip-10-42-{}-{}.eu-west-1.compute.internal", host % 7, host).into();
    node["taskResultSynced"] = true.into();
    node["outputs"] = json!({
        "parameters": [{"name": "checksum", "value": format!("{:08x}", noise(name, 5)), "valueFrom": {"path": "/tmp/sum"}}],
        "artifacts": [
            {"name": "rows", "path": "/tmp/rows", "s3": {"key": format!("{folder}/rows.tgz")}},
            {"name": "main-logs", "s3": {"key": format!("{folder}/main.log")}},
        ],
        "exitCode": "0",
    });
    node
}

fn item(number: usize) -> [Value; NODES_PER_ITEM] {
    let name = format!("{WORKFLOW}.ingest({number}:{number})");
    let [fetch, load, attempt, alert] = [".fetch", ".load", ".load(0)", ".alert"].map(|task| format!("{name}{task}"));
    let mut nodes = [
        node(&name, "DAG", "ingest", WORKFLOW, number),
        pod(&fetch, "fetch", &name, number),
        node(&load, "Retry", "load", &name, number),
        pod(&attempt, "load", &name, number),
        node(&alert, "Skipped", "alert", &name, number),
    ];
    for (node, next) in nodes.iter_mut().zip([&fetch, &load, &attempt, &alert]) {
        node["children"] = json!([id(next)]);
    }
    nodes[0]["outboundNodes"] = json!([id(&alert)]);
    nodes[2]["outputs"] = nodes[3]["outputs"].clone();
    nodes[3]["nodeFlag"] = json!({"retried": true});
    nodes[4]["phase"] = "Skipped".into();
    nodes[4]["message"] = "when 'false == true' evaluated false".into();
    nodes
}

fn status(count: usize) -> BTreeMap<String, NodeStatus> {
    let mut nodes: Vec<Value> = (0..count / NODES_PER_ITEM).flat_map(item).collect();
    let mut group = node(&format!("{WORKFLOW}.ingest"), "TaskGroup", "ingest", WORKFLOW, 0);
    group["children"] = nodes.iter().step_by(NODES_PER_ITEM).map(|item| item["id"].clone()).collect();
    nodes.push(group);
    let nodes = nodes.into_iter().map(|node| serde_json::from_value::<NodeStatus>(node).expect("it is a node"));
    nodes.map(|node| (node.id.to_string(), node)).collect()
}

fn by_name(count: usize) -> String {
    nodes_to_json(status(count).iter().map(|(id, node)| (id.as_str(), node)), 0)
}

fn by_id(count: usize) -> String {
    serde_json::to_string(&status(count)).expect("nodes serialize")
}

/// Prints a row of the table.
fn measure(label: &str, method: Method, json: fn(usize) -> String, baseline: usize) {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if !wanted.is_empty() && !wanted.iter().any(|text| label.contains(text)) {
        return;
    }
    let sample = json(SAMPLE);
    let started = Instant::now();
    let size = method.compress(&sample).len();
    let milliseconds = started.elapsed().as_millis();
    let estimate = SAMPLE * ROOM / size;
    let most = estimate * ROOM / method.compress(&json(estimate)).len();
    println!("| {label} | {} | {}% | {milliseconds} | {} |", size >> 10, 100 * size / baseline, most / 100 * 100);
}

fn main() {
    let sample = by_name(SAMPLE);
    let baseline = Method::default().compress(&sample).len();
    println!(
        "| {SAMPLE} nodes | KiB | Against gzip level 6 | Milliseconds | Most nodes that fit |\n|---|---|---|---|---|"
    );
    let plain = sample.len();
    println!(
        "| uncompressed | {} | {}% | | {} |",
        plain >> 10,
        100 * plain / baseline,
        SAMPLE * ROOM / plain / 100 * 100
    );
    measure("gzip level 6, in Argo's order", Method::default(), by_id, baseline);
    for algorithm in Algorithm::ALL {
        for method in algorithm.levels().filter_map(|level| Method::new(algorithm, level)) {
            measure(&method.to_string(), method, by_name, baseline);
        }
    }
}
