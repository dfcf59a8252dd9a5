//! The end of one container's log, from wherever that is.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};

use anyhow::{Result, bail};
use argosy_core::NodeStatus;
use argosy_core::layout::container;
use argosy_runtime::{ApiError, ApiRequest, Resource};

use super::archive::Archive;
use super::workers::WorkerLogs;
use crate::cluster::Cluster;
use crate::why::Subject;

/// The last lines of a log that have some text in them, whatever its case.
pub(crate) struct Tail {
    pub lines: VecDeque<String>,
    /// Whether there were more before those.
    pub is_cut: bool,
    most: usize,
    search: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Pod,
    Worker,
    Archive,
}

impl Tail {
    pub(crate) fn new(most: usize, search: &str) -> Self {
        Self { lines: VecDeque::new(), is_cut: false, most, search: search.to_lowercase() }
    }

    /// Of a line that a progress bar has redrawn, it keeps what a terminal would show.
    fn push(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let last = line.rsplit(['\r', '\n']).find(|part| !part.is_empty()).unwrap_or_default();
        let last = anstream::adapter::strip_str(last).to_string();
        if self.search.is_empty() || last.to_lowercase().contains(&self.search) {
            self.lines.push_back(last);
        }
        if self.lines.len() > self.most {
            self.lines.pop_front();
            self.is_cut = true;
        }
    }

    pub(crate) fn read_file(&mut self, file: std::fs::File) -> std::io::Result<()> {
        BufReader::new(file).split(b'\n').try_for_each(|line| line.map(|line| self.push(&line)))
    }

    /// `None` if nothing has the log. `store` is where this machine reaches the cluster's S3 store.
    pub(crate) async fn read(
        &mut self,
        cluster: &Cluster,
        subject: &Subject,
        node: &NodeStatus,
        name: &str,
        store: Option<&str>,
    ) -> Result<Option<Source>> {
        let mut trouble = None;
        if subject.may_have_pod(node) {
            match self.read_pod(cluster, subject, node, name).await {
                Ok(()) => return Ok(Some(Source::Pod)),
                Err(error) => trouble = Some(error).filter(|error| !error.is_not_found()),
            }
        }
        let mut workers = WorkerLogs::default();
        workers.refresh(cluster, subject, &[node]).await;
        if let Some(log) = workers.of(node).filter(|_| name == container::MAIN) {
            log.lines.iter().for_each(|line| self.push(line));
            return Ok(Some(Source::Worker));
        }
        match (Archive::new(cluster, store).fetch(subject, node, name).await?, trouble) {
            (Some(file), _) => {
                self.lines.clear();
                self.read_file(file)?;
                Ok(Some(Source::Archive))
            }
            (None, Some(error)) => bail!(error),
            (None, None) => Ok(None),
        }
    }

    async fn read_pod(
        &mut self,
        cluster: &Cluster,
        subject: &Subject,
        node: &NodeStatus,
        name: &str,
    ) -> Result<(), ApiError> {
        let lines = if self.search.is_empty() { (self.most + 1).to_string() } else { String::new() };
        let request = ApiRequest::get(Resource::PODS, &subject.metadata.namespace, &subject.pod_name(node));
        let mut stream =
            cluster.text(&request.subresource("log").query("container", name).query("tailLines", &lines)).await?;
        while let Some(lines) = stream.next().await? {
            lines.iter().for_each(|line| self.push(line));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_lines_are_kept_without_colours_or_redrawn_parts() {
        let mut tail = Tail::new(2, "DONE");
        for line in ["done 1\n", "other\n", "10%\r\u{1b}[31mDo\u{1b}[0mne 2\r\n", "done 3"] {
            tail.push(line.as_bytes());
        }
        assert_eq!((Vec::from(tail.lines), tail.is_cut), (vec!["Done 2".to_owned(), "done 3".to_owned()], true));
    }
}
