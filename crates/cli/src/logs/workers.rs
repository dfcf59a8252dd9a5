//! Picks one workflow's steps out of the logs of the workers that it shares with others.

use std::collections::HashMap;

use argosy_core::layout::container;
use argosy_core::worker::LogMark;
use argosy_core::{NodeStatus, Text};
use argosy_runtime::{ApiError, ApiRequest, Resource};
use jiff::{SignedDuration, Timestamp};

use super::log::split_time;
use crate::cluster::Cluster;
use crate::why::Subject;

/// A node's start is by the controller's clock, and a line's time by its kubelet's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// Each worker's log is read once, however many steps it has run.
#[derive(Default)]
pub(super) struct WorkerLogs {
    /// By the UID of the worker's pod.
    places: HashMap<String, Place>,
    /// By node ID.
    steps: HashMap<String, StepLog>,
}

/// How far a worker's log has been read.
#[derive(Default)]
struct Place {
    time: Option<Timestamp>,
    /// The node whose lines come next.
    node: Option<String>,
}

pub(super) struct StepLog {
    began: Timestamp,
    /// Those that have not been printed.
    pub lines: Vec<Vec<u8>>,
    pub is_whole: bool,
}

impl WorkerLogs {
    /// Reads what is new. A step on a worker that cannot be read is then looked for in the archive.
    pub(super) async fn refresh(&mut self, cluster: &Cluster, subject: &Subject, nodes: &[&NodeStatus]) {
        let nodes = Vec::from_iter(nodes.iter().filter(|node| subject.is_on_worker(node)));
        let Some(start) = nodes.iter().filter_map(|node| node.started_at.get()).min() else { return };
        let is_near = |host: &Text| nodes.iter().any(|node| node.host_node_name.get().is_none_or(|its| host == its));
        for pod in subject.workers.iter().filter(|pod| is_near(&pod.spec.node_name)) {
            let place = self.places.entry(pod.metadata.uid.to_string()).or_default();
            let since = place.time.unwrap_or(start - CLOCK_SKEW);
            let request = ApiRequest::get(Resource::PODS, &subject.metadata.namespace, &pod.metadata.name)
                .subresource("log")
                .query("container", container::MAIN)
                .query("timestamps", "true")
                .query("sinceTime", &since.to_string());
            let read = async {
                let mut stream = cluster.text(&request).await?;
                while let Some(lines) = stream.next().await? {
                    for (time, text) in
                        lines.iter().filter_map(|line| split_time(line)).filter(|(time, _)| *time > since)
                    {
                        place.take(time, text, &subject.metadata.uid, &mut self.steps);
                    }
                }
                Ok::<_, ApiError>(())
            };
            drop(read.await);
        }
    }

    /// `None` if no worker's log has this attempt at the node.
    pub(super) fn of(&mut self, node: &NodeStatus) -> Option<&mut StepLog> {
        let start = node.started_at.get()? - CLOCK_SKEW;
        self.steps.get_mut(node.id.as_str()).filter(|step| step.began >= start)
    }
}

impl Place {
    fn take(&mut self, time: Timestamp, line: &[u8], workflow: &str, steps: &mut HashMap<String, StepLog>) {
        self.time = Some(time);
        let found = LogMark::find(line);
        // A step's last line may lack its line break, and then the mark follows at once.
        let text = found.as_ref().map_or(Some(line), |(before, _)| Some(*before).filter(|text| !text.is_empty()));
        if let Some(step) = self.node.as_ref().and_then(|node| steps.get_mut(node)) {
            step.lines.extend(text.map(<[u8]>::to_vec));
            step.is_whole = found.is_some();
        }
        let Some((_, mark)) = found else { return };
        let is_latest = steps.get(mark.node).is_none_or(|known| known.began < time);
        self.node = (mark.is_beginning && mark.workflow == workflow && is_latest).then(|| mark.node.to_owned());
        if let Some(node) = &self.node {
            steps.insert(node.clone(), StepLog { began: time, lines: Vec::new(), is_whole: false });
        }
    }
}
