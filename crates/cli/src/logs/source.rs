//! Reads one container's log from wherever that is.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use argosy_core::NodeStatus;
use argosy_core::layout::container;
use argosy_runtime::{ApiError, ApiRequest, Resource};

use super::archive::Archive;
use super::workers::WorkerLogs;
use crate::cluster::Cluster;
use crate::why::Subject;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Pod,
    Worker,
    Archive,
}

/// What a log is read into.
pub(crate) trait Sink {
    /// How many of the last lines are enough. `None` if it needs all.
    fn enough(&self) -> Option<usize>;

    fn push(&mut self, line: &[u8]) -> io::Result<()>;

    /// Takes the whole log, in place of any lines so far.
    fn replace(&mut self, log: File) -> io::Result<()>;
}

impl Sink for BufWriter<File> {
    fn enough(&self) -> Option<usize> {
        None
    }

    fn push(&mut self, line: &[u8]) -> io::Result<()> {
        self.write_all(line)
    }

    fn replace(&mut self, log: File) -> io::Result<()> {
        *self = Self::new(log);
        Ok(())
    }
}

/// `None` if nothing has the log. `store` is where this machine reaches the cluster's S3 store.
pub(crate) async fn read(
    sink: &mut impl Sink,
    cluster: &Cluster,
    subject: &Subject,
    node: &NodeStatus,
    name: &str,
    store: Option<&str>,
) -> Result<Option<Source>> {
    let mut trouble = None;
    if subject.may_have_pod(node) {
        match read_pod(sink, cluster, subject, node, name).await {
            Ok(()) => return Ok(Some(Source::Pod)),
            Err(error) => trouble = Some(error).filter(|it| !it.downcast_ref().is_some_and(ApiError::is_not_found)),
        }
    }
    let mut workers = WorkerLogs::default();
    workers.refresh(cluster, subject, &[node]).await;
    if let Some(log) = workers.of(node).filter(|_| name == container::MAIN) {
        log.lines.iter().try_for_each(|line| sink.push(line))?;
        return Ok(Some(Source::Worker));
    }
    match (Archive::new(cluster, store).fetch(subject, node, name).await?, trouble) {
        (Some(file), _) => {
            sink.replace(file)?;
            Ok(Some(Source::Archive))
        }
        (None, Some(error)) => Err(error),
        (None, None) => Ok(None),
    }
}

async fn read_pod(
    sink: &mut impl Sink,
    cluster: &Cluster,
    subject: &Subject,
    node: &NodeStatus,
    name: &str,
) -> Result<()> {
    let lines = sink.enough().map(|lines| lines.to_string()).unwrap_or_default();
    let request = ApiRequest::get(Resource::PODS, &subject.metadata.namespace, &subject.pod_name(node));
    let mut stream =
        cluster.text(&request.subresource("log").query("container", name).query("tailLines", &lines)).await?;
    while let Some(lines) = stream.next().await? {
        lines.iter().try_for_each(|line| sink.push(line))?;
    }
    Ok(())
}
